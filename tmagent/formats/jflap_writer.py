"""Writing a machine as a JFLAP 7 file that takes the same steps there."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from tmagent.errors import warn
from tmagent.files import PathLike
from tmagent.formats.writing import (
    WildcardExpander,
    compute_layout,
    create_conversion_error,
    group_active_rules,
    prepare_for_export,
)
from tmagent.machine.model import Machine, Rule
from tmagent.machine.names import infer_verdict

_SIMULATOR = "JFLAP"


def write_jflap(machine: Machine | PathLike) -> str:
    """Return the text of a `.jff` file for JFLAP 7.

    Args:
        machine: A machine, or anything that `load` accepts.

    Raises:
        InputError: JFLAP cannot express what the machine does.
    """
    machine = prepare_for_export(machine, _SIMULATOR, max_tapes=5, reserved_symbols="~!}□")
    root = Element("structure")
    SubElement(root, "type").text = "turing"
    if machine.tapes > 1:
        SubElement(root, "tapes").text = str(machine.tapes)
    automaton = SubElement(root, "automaton")
    final_states = _get_final_states(machine)
    state_ids = {state: str(index) for index, state in enumerate(machine.states)}
    for state, (x, y) in compute_layout(machine).items():
        element = SubElement(automaton, "state", id=state_ids[state], name=state)
        SubElement(element, "x").text = f"{x}.0"
        SubElement(element, "y").text = f"{y}.0"
        if state == machine.start:
            SubElement(element, "initial")
        if state in final_states:
            SubElement(element, "final")
    transitions = dict.fromkeys(_iter_transitions(machine))
    conditions = {(rule.state, rule.read) for rule in transitions}
    if machine.nondeterministic and len(conditions) == len(transitions):
        cause = "no two of its rules overlap, so in JFLAP's format it is deterministic"
        warn(cause, hint="a run that repeats itself then never ends, where here it rejects")
    special_labels = {None: "~", machine.blank: ""}
    for rule in transitions:
        element = SubElement(automaton, "transition")
        SubElement(element, "from").text = state_ids[rule.state]
        SubElement(element, "to").text = state_ids[str(rule.next)]
        for tape in range(machine.tapes):
            attributes = {"tape": str(tape + 1)} if machine.tapes > 1 else {}
            for tag, symbol in (("read", rule.read[tape]), ("write", rule.write[tape])):
                SubElement(element, tag, attributes).text = special_labels.get(symbol, symbol)
            SubElement(element, "move", attributes).text = rule.move[tape]
    indent(root, "\t")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _get_final_states(machine: Machine) -> set[str]:
    """Return the states to mark as final, which in JFLAP means accepting.

    JFLAP only accepts or rejects, so a halting state accepts unless its name implies rejection.
    """
    if machine.stuck_verdict == "accept":
        hint = "add rules that lead to an accepting state"
        raise create_conversion_error(_SIMULATOR, "it accepts where no rule applies", hint)
    if machine.nondeterministic:  # a branch that only halts does not accept
        return set(machine.accept)
    if machine.accept and (machine.halt or machine.stuck_verdict == "halt"):
        raise create_conversion_error(_SIMULATOR, "it tells halting from accepting and rejecting")
    candidates = set(machine.halt)
    if machine.stuck == "halt":  # in Morphett's format, a state with no rules need not be listed
        candidates |= set(machine.states) - group_active_rules(machine).keys() - set(machine.reject)
    named_accepting = {state for state in candidates if infer_verdict(state) == "accept"}
    neutral_halting = {state for state in machine.halt if not infer_verdict(state)}
    return set(machine.accept) or named_accepting or neutral_halting


def _iter_transitions(machine: Machine) -> Iterator[Rule]:
    """Use `~` and `!x` where they overlap nothing. JFLAP's search for a branch ignores both."""
    expander = WildcardExpander(machine)
    for rules in group_active_rules(machine).values():
        named_symbols = [
            {rule.read[tape] for rule in rules} - {None} for tape in range(machine.tapes)
        ]
        if machine.nondeterministic:
            yield from expander.expand_rules(rules)
        elif machine.tapes == 1 and len(named_symbols[0]) == 1:
            [symbol] = named_symbols[0]
            negation = "!" if symbol == machine.blank else f"!{symbol}"
            for rule in expander.expand_rules(rules, wildcard_tapes=[0]):
                yield rule._replace(read=(rule.read[0] or negation,))
        else:
            unread_tapes = [tape for tape, symbols in enumerate(named_symbols) if not symbols]
            yield from expander.expand_rules(rules, unread_tapes)
