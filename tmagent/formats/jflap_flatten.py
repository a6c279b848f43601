"""Flattening JFLAP's diagrams, whose states may hold diagrams of their own, into plain rules."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import NamedTuple

from tmagent.errors import InputError, SourceLocation
from tmagent.formats.source_file import LocatedRule, SourceFile, quote_excerpt
from tmagent.machine.model import MAX_RULES
from tmagent.machine.names import NameAllocator
from tmagent.machine.rule import Move, Pattern, Rule, create_gap


class Edge(NamedTuple):
    """A transition, without the state that it leaves and the pattern that it reads."""

    excluded: str | None  # `!x` reads any symbol, with x excluded
    target: State
    write: Pattern
    move: tuple[Move, ...]
    location: SourceLocation


@dataclass(eq=False)
class State:
    """A state as it is drawn. It is a building block if it has an `inner` diagram."""

    name: str
    location: SourceLocation
    is_final: bool
    inner: Diagram | None
    edges: dict[Pattern, list[Edge]] = field(default_factory=dict)


@dataclass(eq=False)
class Diagram:
    """The top level of a machine, or the definition of a building block."""

    states: list[State]
    initial: State | None

    @cached_property
    def depth(self) -> int:
        """The number of levels of blocks inside."""
        return max((state.inner.depth + 1 for state in self.states if state.inner), default=0)

    @cached_property
    def flat_state_count(self) -> int:
        """The number of states once every block is flattened, the blocks included."""
        inner_count = sum(state.inner.flat_state_count for state in self.states if state.inner)
        return len(self.states) + inner_count

    @cached_property
    def flat_rule_count(self) -> int:
        """An estimate of the rules. Each state in a block also gets the edges that leave it."""
        rule_count = 0
        for state in self.states:
            edge_count = sum(map(len, state.edges.values()))
            rule_count += edge_count
            if state.inner:
                rule_count += state.inner.flat_rule_count
                rule_count += state.inner.flat_state_count * edge_count
        return rule_count


class _Instance(NamedTuple):
    """One use of a diagram: the flat name of each plain state, and the instance in each block."""

    names: dict[State, str]
    blocks: dict[State, _Instance]

    def resolve_entry(self, state: State) -> str:
        """Return the flat state that entering `state` leads to. Entering a block takes no step."""
        if state.inner is None or state not in self.blocks:
            return self.names[state]
        if state.inner.initial is None:
            cause = f"the building block {quote_excerpt(state.name)} has no initial state"
            raise InputError(cause, state.location, "in JFLAP, edit the block and mark one")
        return self.blocks[state].resolve_entry(state.inner.initial)


# A state and then the blocks around it, each with the instance of the diagram that it is drawn in.
type _Scopes = list[tuple[State, _Instance]]


class FlatMachine:
    """The top diagram, with no blocks left.

    Attributes:
        start: The start state.
        accept: The final states.
        rules: The rules, with their locations.
        choice_location: The location of an edge that overlaps another, if there is one.
    """

    def __init__(self, source: SourceFile, top: Diagram, initial: State) -> None:
        self._source = source
        self._work_count = 0
        self._names = NameAllocator()
        self.choice_location: SourceLocation | None = None
        instance = self._create_instance(top, None)
        self.start = instance.resolve_entry(initial)
        self.accept = [instance.names[state] for state in top.states if state.is_final]
        self.rules: list[LocatedRule] = []
        for state in top.states:
            if not state.is_final:
                self.rules += self._iter_rules([(state, instance)])

    def _create_instance(self, diagram: Diagram, block: State | None) -> _Instance:
        instance = _Instance({}, {})
        for state in diagram.states:
            # A final block at the top accepts without being run; further in, final means nothing.
            if state.inner and (block or not state.is_final):
                instance.blocks[state] = self._create_instance(state.inner, state)
            else:
                name = f"{block.name}.{state.name}" if block else state.name
                instance.names[state] = self._names.allocate(name)
        return instance

    def _iter_rules(self, scopes: _Scopes) -> Iterator[LocatedRule]:
        """Yield the rules of the innermost state of `scopes`, or of all the states inside it."""
        state, instance = scopes[0]
        if state.inner:
            for inner_state in state.inner.states:
                yield from self._iter_rules([(inner_state, instance.blocks[state]), *scopes])
            return
        name = instance.names[state]
        for read in self._find_patterns(scopes):
            edges, owner = self._find_matching_edges(scopes, read)
            locations = {
                Rule(name, read, owner.resolve_entry(target), write, move): location
                for _, target, write, move, location in edges
            }
            if len(locations) > 1:
                self.choice_location = self.choice_location or edges[-1].location
            yield from locations.items() or [(create_gap(name, read), state.location)]

    def _find_patterns(self, scopes: _Scopes) -> dict[Pattern, None]:
        """Return the patterns that are read or excluded, and the overlaps of any of them.

        JFLAP gives no edge priority, while in a `Machine` the most specific rule wins. The two
        agree once each of these patterns has a rule for every edge that matches it.
        """
        patterns: dict[Pattern, None] = {}
        for state, _ in scopes:
            for read, edges in state.edges.items():
                patterns[read] = None
                patterns |= dict.fromkeys((edge.excluded,) for edge in edges if edge.excluded)
        patterns_by_mask: dict[tuple[bool, ...], list[Pattern]] = defaultdict(list)
        for read in [read for read in patterns if None in read]:
            mask = _get_wildcard_mask(read)  # two patterns with the same mask cannot overlap
            others = [
                other
                for other_mask, group in patterns_by_mask.items()
                if other_mask != mask
                for other in group
            ]
            self._count_work(len(others))
            patterns_by_mask[mask].append(read)
            for other in others:
                overlap = _find_overlap(read, other)
                if overlap and overlap not in patterns:
                    patterns[overlap] = None
                    patterns_by_mask[_get_wildcard_mask(overlap)].append(overlap)
        return patterns

    def _find_matching_edges(self, scopes: _Scopes, read: Pattern) -> tuple[list[Edge], _Instance]:
        """Return a state's own edges, or if none matches, those that leave the nearest block."""
        generalizations = list(product(*(dict.fromkeys([symbol, None]) for symbol in read)))
        for state, instance in scopes:
            edges = [edge for pattern in generalizations for edge in state.edges.get(pattern, ())]
            self._count_work(len(edges))
            edges = [edge for edge in edges if edge.excluded is None or (edge.excluded,) != read]
            if edges:
                return edges, instance
        return [], instance

    def _count_work(self, count: int) -> None:
        self._work_count += count
        self._source.check_limit(self._work_count, MAX_RULES, "rules, with ~ and !x expanded")


def _get_wildcard_mask(read: Pattern) -> tuple[bool, ...]:
    return tuple(symbol is None for symbol in read)


def _find_overlap(first: Pattern, second: Pattern) -> Pattern | None:
    """Return the pattern that matches what both match, or None if nothing does."""
    pairs = list(zip(first, second, strict=True))
    if any(left and right and left != right for left, right in pairs):
        return None
    return tuple(left or right for left, right in pairs)
