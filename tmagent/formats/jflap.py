"""Turing machines saved by JFLAP 6 and 7: several tapes, `~`, `!x` and building blocks."""

from typing import cast
from xml.etree.ElementTree import Element

from tmagent.errors import InputError, SourceLocation
from tmagent.formats.jflap_flatten import Diagram, Edge, FlatMachine, State
from tmagent.formats.source import NotAMachineError
from tmagent.formats.source_file import LocatedRule, SourceFile, quote_excerpt
from tmagent.formats.xml_tree import parse_xml
from tmagent.machine.model import MAX_RULES, Machine
from tmagent.machine.rule import MOVES, Move, Pattern

MAX_BLOCK_DEPTH = 32
MAX_FLAT_STATES = 200_000

_BLANK = "□"
_WILDCARD = "~"
_TAPE_NUMBERS = ["1", "2", "3", "4", "5"]
_MAX_NAME_LENGTH = 100  # names are repeated in every instance of a block
_OTHER_KINDS = {
    "fa": "a finite automaton",
    "pda": "a pushdown automaton",
    "mealy": "a Mealy machine",
    "moore": "a Moore machine",
    "grammar": "a grammar",
    "re": "a regular expression",
    "lsystem": "an L-system",
}
_EXPAND_HINT = "draw one transition for each symbol"


def read_machine(source: SourceFile) -> Machine:
    """Return the machine in `source`, with its building blocks flattened."""
    root, locations = parse_xml(source)
    _check_kind(root, locations[next(root.iterfind("type"), root)])
    reader = _DiagramReader(root, locations)
    automaton = next(root.iterfind("automaton"), root)  # early versions have no such wrapper
    top = reader.read_diagram(automaton)
    if top.initial is None:
        hint = "in JFLAP, right-click a state and choose Initial"
        raise InputError("no state is marked initial", locations[automaton], hint)
    source.check_limit(top.flat_state_count, MAX_FLAT_STATES, "states, with its blocks flattened")
    source.check_limit(top.flat_rule_count, MAX_RULES, "rules, with its blocks flattened")
    flat = FlatMachine(source, top, top.initial)
    located_rules = flat.rules
    if flat.choice_location:
        located_rules = _get_nondeterministic_rules(source, flat, reader.written_wildcard_locations)
    return source.build_machine(
        located_rules,
        tapes=reader.tape_count,
        start=flat.start,
        accept=flat.accept,
        stuck="reject",
        blank=_BLANK,
        nondeterministic=flat.choice_location is not None,
    )


def _get_nondeterministic_rules(
    source: SourceFile, flat: FlatMachine, written_wildcard_locations: set[SourceLocation]
) -> list[LocatedRule]:
    """Return the rules as JFLAP 7.1's nondeterministic simulator has them: it writes `~` itself.

    That simulator also matches no `~` or `!x`. Here they match, so a file that both reads and
    writes wildcards would run neither as JFLAP runs it nor as it was meant, and is refused.
    """
    reads_wildcard = any(None in rule.read for rule, _ in flat.rules)
    prefix = "the machine is nondeterministic, and then JFLAP"
    located_rules = []
    warning_location = None
    for rule, location in flat.rules:
        if location in written_wildcard_locations:
            if reads_wildcard:
                cause = f"{prefix} writes ~ as an ordinary symbol and matches no ~ or !x"
                raise InputError(cause, location, _EXPAND_HINT)
            warning_location = warning_location or location
            rule = rule._replace(write=tuple(symbol or _WILDCARD for symbol in rule.write))
        located_rules.append((rule, location))
    if warning_location:
        hint = "to keep the symbol that was read, write that symbol"
        source.emit_warning(f"{prefix} writes ~ as an ordinary symbol", warning_location, hint)
    if reads_wildcard and flat.choice_location:
        hint = "they have no priority, and here they match as usual"
        source.emit_warning(f"{prefix} itself matches no ~ or !x", flat.choice_location, hint)
    return located_rules


def _check_kind(root: Element, location: SourceLocation) -> None:
    kind = root.findtext("type", "").strip() or root.get("type")
    if root.tag != "structure" or not kind:
        error_type = InputError if root.tag == "structure" else NotAMachineError
        cause = "this XML is not a JFLAP file: it has no <structure> with a <type>"
        raise error_type(cause, location)
    if root.find("type") is None:
        hint = "only the files of JFLAP 6 and 7 are read: draw it again in JFLAP 7.1"
        raise InputError("this file has the layout of JFLAP 8", location, hint)
    if kind not in ("turing", "turingbb"):
        description = _OTHER_KINDS.get(kind, f"of the type {quote_excerpt(kind)}")
        raise InputError(f"this JFLAP file is {description}, not a Turing machine", location)


class _DiagramReader:
    """Reads each diagram of a document once, however many blocks use it.

    Attributes:
        tape_count: The number of tapes.
        written_wildcard_locations: The locations of the transitions that write `~`.
    """

    def __init__(self, root: Element, locations: dict[Element, SourceLocation]) -> None:
        self._locations = locations
        self._first_element_by_tag = {element.tag: element for element in reversed(locations)}
        self._diagrams: dict[Element, Diagram] = {}
        self._stack: list[Element] = []  # the diagrams that are being read
        count_text = root.findtext("tapes", "1").strip()
        if count_text not in _TAPE_NUMBERS:
            location = locations[root.findall("tapes")[0]]
            raise InputError("the number of tapes must be 1 to 5", location)
        self.tape_count = int(count_text)
        self.written_wildcard_locations: set[SourceLocation] = set()

    def read_diagram(self, element: Element) -> Diagram:
        """Return the diagram whose states and transitions are the children of `element`."""
        if element in self._diagrams:
            return self._diagrams[element]
        self._stack.append(element)
        states: dict[str, State] = {}
        initial = None
        for child in element:
            if child.tag not in ("state", "block"):
                continue
            location = self._locations[child]
            state_id = child.get("id", "").strip()
            if not state_id or state_id in states:
                raise InputError("each state needs an id of its own", location)
            name = (child.get("name", "").strip() or f"q{state_id}")[:_MAX_NAME_LENGTH]
            is_final = child.find("final") is not None
            states[state_id] = State(name, location, is_final, self._read_inner_diagram(child))
            if child.find("initial") is not None:
                if initial:
                    names = f"{quote_excerpt(initial.name)} and {quote_excerpt(name)}"
                    raise InputError(f"both {names} are marked initial", location)
                initial = states[state_id]
        for child in element.findall("transition"):
            read, edge = self._read_transition(child, self._get_endpoint(child, "to", states))
            self._get_endpoint(child, "from", states).edges.setdefault(read, []).append(edge)
        self._stack.pop()
        self._diagrams[element] = Diagram(list(states.values()), initial)
        return self._diagrams[element]

    def _read_inner_diagram(self, block: Element) -> Diagram | None:
        """Return the diagram inside a block. Plain states are often saved as empty blocks."""
        tag = block.findtext("tag", "").strip()
        if block.tag != "block" or not tag:
            return None
        location = self._locations[block]
        if (element := self._first_element_by_tag.get(tag)) is None:
            raise InputError(f"the file lacks the building block {quote_excerpt(tag)}", location)
        if element in self._stack:
            raise InputError(f"the building block {quote_excerpt(tag)} contains itself", location)
        if len(element) == 0:
            return None
        depth = len(self._stack)
        if depth > MAX_BLOCK_DEPTH or depth + self.read_diagram(element).depth > MAX_BLOCK_DEPTH:
            cause = f"building blocks are nested past the limit of {MAX_BLOCK_DEPTH} levels"
            raise InputError(cause, location)
        inner = self.read_diagram(element)
        return inner if inner.states else None

    def _get_endpoint(self, transition: Element, tag: str, states: dict[str, State]) -> State:
        state_id = transition.findtext(tag, "").strip()
        if state_id not in states:
            cause = f"no state has the id {quote_excerpt(state_id)} given in <{tag}>"
            raise InputError(cause, self._locations[transition])
        return states[state_id]

    def _read_transition(self, element: Element, target: State) -> tuple[Pattern, Edge]:
        location = self._locations[element]
        write: Pattern = (None,) * self.tape_count
        moves = (_parse_move("S", location),) * self.tape_count
        if element.get("block") != "true":  # which leaves the tapes and heads as they are
            move_labels = self._get_labels(element, "move", "R")
            moves = tuple(_parse_move(label, location) for label in move_labels)
            write_labels = self._get_labels(element, "write", "")
            write = tuple(_parse_symbol(label, location) for label in write_labels)
            if None in write:
                self.written_wildcard_locations.add(location)
        labels = self._get_labels(element, "read", "")
        for label in labels:
            self._check_read_label(label, location)
        if self.tape_count == 1 and labels[0].startswith("!"):
            return (None,), Edge(labels[0][1:2] or _BLANK, target, write, moves, location)
        read = tuple(
            "!" if label[:1] == "!" else _parse_symbol(label, location) for label in labels
        )
        return read, Edge(None, target, write, moves, location)

    def _check_read_label(self, label: str, location: SourceLocation) -> None:
        # With several tapes JFLAP takes a lone } or ! for an ordinary symbol.
        if "}" in label and (self.tape_count == 1 or len(label) > 1):
            cause = f"{quote_excerpt(label)} uses JFLAP's variables, which are not supported"
            raise InputError(cause, location, _EXPAND_HINT)
        if label.startswith("!") and self.tape_count > 1 and label not in ("!", "!" + _BLANK):
            cause = f"{quote_excerpt(label)} is a negation, which JFLAP has only for one tape"
            raise InputError(cause, location, _EXPAND_HINT)

    def _get_labels(self, transition: Element, tag: str, default: str) -> list[str]:
        """Return, for each tape, the text of the child `tag` of `transition`."""
        labels = dict.fromkeys(_TAPE_NUMBERS[: self.tape_count], default)
        for element in transition.findall(tag):
            tape = element.get("tape") or "1"
            if tape not in labels:
                cause = f"there is no tape {quote_excerpt(tape)}: the machine has {self.tape_count}"
                raise InputError(cause, self._locations[element])
            labels[tape] = element.text or ""
        return list(labels.values())


def _parse_symbol(label: str, location: SourceLocation) -> str | None:
    if len(label) > 1:
        raise InputError(f"the symbol {quote_excerpt(label)} is not one character", location)
    return None if label == _WILDCARD else label or _BLANK


def _parse_move(label: str, location: SourceLocation) -> Move:
    if label.strip() not in MOVES:
        raise InputError(f"{quote_excerpt(label)} is not a move, which is L, R or S", location)
    return cast(Move, label.strip())
