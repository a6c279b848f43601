"""Warnings about machines and inputs that can run but are probably mistaken."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from tmagent.errors import SourceLocation, format_diagnostic, truncate_text, warn
from tmagent.machine.model import Machine

_MAX_LISTED_NAMES = 5
_MAX_NAME_LENGTH = 30


def find_reachable_states(
    machine: Machine, call_targets: Mapping[str, Sequence[str]] | None = None
) -> set[str]:
    """Return the states that rules and `call_targets` lead to from the start, on any tapes."""
    targets: dict[str, list[str]] = defaultdict(list)
    for state, states in (call_targets or {}).items():
        targets[state] += states
    final_states = machine.final_states
    for rule in machine.rules:
        if rule.next is not None and rule.state not in final_states:
            targets[rule.state].append(rule.next)
    reachable_states = set()
    pending_states = [machine.start]
    while pending_states:
        state = pending_states.pop()
        if state not in reachable_states:
            reachable_states.add(state)
            pending_states += targets[state]
    return reachable_states


def warn_about_unreachable_states(
    machine: Machine,
    locate_state: Callable[[str], SourceLocation],
    call_targets: Mapping[str, Sequence[str]],
) -> None:
    """Warn if `machine` has states that cannot be reached.

    Args:
        machine: The machine, without the rules of any machines that it calls.
        locate_state: Returns where a state is defined.
        call_targets: For each state that calls a machine, the states that follow the call.
    """
    # A rejecting state is often declared and unused, since a missing rule rejects too.
    expected = find_reachable_states(machine, call_targets).union(machine.reject)
    if states := [state for state in machine.states if state not in expected]:
        cause = f"{_format_names('state', states)} cannot be reached from {machine.start!r}"
        warn(cause, locate_state(states[0]), "check the start state and the rules' next states")


def warn_about_input(machine: Machine, text: str | None = None) -> None:
    """Issue the warning of `get_input_warning`, if there is one."""
    if warning := get_input_warning(machine, text):
        warn(warning)


def get_input_warning(machine: Machine, text: str | None = None) -> str | None:
    """Return a warning if no rule reads some symbol of `text` (by default the machine's input)."""
    read_symbols = {rule.read[0] for rule in machine.rules}
    unread_symbols = sorted(set(machine.parse_input(text)[0]) - read_symbols - {machine.blank})
    unknown_words = [
        symbol for symbol in unread_symbols if len(symbol) > 1 and symbol not in machine.alphabet
    ]
    if unknown_words:
        long_symbol = max(machine.alphabet, key=len)
        return format_diagnostic(
            f"no rule reads the input's {_format_names('symbol', unknown_words)}",
            hint=f"the machine has longer symbols, such as {long_symbol!r}, "
            "so in an input with spaces each word is one symbol",
        )
    if not unread_symbols or None in read_symbols:
        return None
    known_symbols = [symbol for symbol in machine.alphabet if symbol in read_symbols]
    hint = f"the machine reads {_format_names('symbol', known_symbols)}" if known_symbols else None
    cause = f"no rule reads the input's {_format_names('symbol', unread_symbols)}"
    return format_diagnostic(cause, hint=hint)


def _format_names(noun: str, names: Sequence[str]) -> str:
    """Return text such as "states 'a', 'b' and 3 more"."""
    listed = [repr(truncate_text(name, _MAX_NAME_LENGTH)) for name in names[:_MAX_LISTED_NAMES]]
    text = f"{noun}s {', '.join(listed)}" if len(names) > 1 else f"{noun} {listed[0]}"
    omitted_count = len(names) - len(listed)
    return f"{text} and {omitted_count:,} more" if omitted_count else text
