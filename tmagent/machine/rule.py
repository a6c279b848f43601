"""One transition of a machine, and the check that a set of them is deterministic."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations
from typing import Literal, NamedTuple

from tmagent.errors import InputError, check_limit

MAX_WILDCARD_PATTERNS = 128  # checking a state for conflicts compares each pair of them

Move = Literal["L", "S", "R"]
Pattern = tuple[str | None, ...]  # one entry per tape; None is the wildcard `*`

MOVES: tuple[Move, ...] = ("L", "S", "R")  # a move's index, minus 1, is its change of position


class Rule(NamedTuple):
    """One transition. `read`, `write` and `move` have one entry per tape.

    Attributes:
        state: The state in which the rule applies.
        read: The symbols under the heads. None matches any symbol.
        next: The next state. None makes the rule a gap: where it matches, no rule applies, not
            even a less specific one.
        write: The symbols to write. None keeps the symbol that was read.
        move: `L`, `R` or `S` (stay) for each head.
    """

    state: str
    read: tuple[str | None, ...]
    next: str | None
    write: tuple[str | None, ...]
    move: tuple[Move, ...]

    @property
    def specificity(self) -> int:
        """The number of entries of `read` that are not wildcards. The highest match applies."""
        return len(self.read) - self.read.count(None)

    def matches_symbols(self, symbols: Pattern) -> bool:
        """Return whether `read` matches `symbols`, the symbols under the heads."""
        pairs = zip(self.read, symbols, strict=True)
        return all(expected in (None, actual) for expected, actual in pairs)


class TypedRules(tuple[Rule, ...]):
    """Rules whose fields are known to have the right types, so `Machine` need not copy them."""


class RuleConflictError(InputError):
    """Two rules are equally specific, overlap and differ.

    Attributes:
        indices: The indices of the two rules, which readers map to lines.
    """

    indices: tuple[int, int]


def create_gap(state: str, read: Pattern) -> Rule:
    """Return the rule which says that no rule applies in `state` on the symbols `read`."""
    return Rule(state, read, None, (None,) * len(read), MOVES[1:2] * len(read))


def format_field(entries: Iterable[str | None], format_entry: Callable[[str], str] = str) -> str:
    """Return a field of a rule or a step as `.tm` writes it: comma-separated, with `*` for None."""
    return ",".join("*" if entry is None else format_entry(entry) for entry in entries)


def group_by_state(rules: Iterable[Rule]) -> dict[str, list[Rule]]:
    """Return the `rules` of each state, in their original order."""
    rules_by_state = defaultdict(list)
    for rule in rules:
        rules_by_state[rule.state].append(rule)
    return dict(rules_by_state)


def check_determinism(rules: Sequence[Rule]) -> None:
    """Check that no two equally specific `rules` overlap and differ, without comparing all pairs.

    Raises:
        RuleConflictError: Two rules conflict.
        InputError: One state has more than `MAX_WILDCARD_PATTERNS` placements of wildcards.
    """
    conditions = {rule[:2] for rule in rules}
    # A generated machine has far fewer distinct patterns than rules.
    named_tapes_by_read = {
        read: frozenset(tape for tape, symbol in enumerate(read) if symbol is not None)
        for read in {read for _, read in conditions}
    }
    placements = {(state, named_tapes_by_read[read]) for state, read in conditions}
    levels = {(state, len(named_tapes)) for state, named_tapes in placements}
    if len(conditions) == len(rules) and len(levels) == len(placements):
        return  # equally specific rules name the same tapes, and differ in what they read there
    first_indices: dict[tuple[str, Pattern], int] = {}
    # By state and specificity, then by the tapes whose symbols are named: the rules' indices.
    groups: dict[tuple[str, int], dict[frozenset[int], list[int]]] = defaultdict(dict)
    for index, rule in enumerate(rules):
        first_index = first_indices.setdefault(rule[:2], index)
        if first_index != index and _get_action(rules[first_index]) != _get_action(rule):
            raise _create_conflict_error(rules, first_index, index)
        named_tapes = named_tapes_by_read[rule.read]
        groups[rule.state, len(named_tapes)].setdefault(named_tapes, []).append(index)
    for (state, _), indices_by_tapes in groups.items():
        if len(indices_by_tapes) == 1:
            continue
        subject = f"equally specific rules of state {state!r} place their wildcards in"
        check_limit(subject, len(indices_by_tapes), "ways", MAX_WILDCARD_PATTERNS)
        for first_tapes, second_tapes in combinations(indices_by_tapes, 2):
            shared_tapes = sorted(first_tapes & second_tapes)
            _check_overlaps(
                rules, indices_by_tapes[first_tapes], indices_by_tapes[second_tapes], shared_tapes
            )


def _check_overlaps(
    rules: Sequence[Rule], first_group: list[int], second_group: list[int], shared_tapes: list[int]
) -> None:
    """Compare two groups of rules. Two rules overlap if they agree on `shared_tapes`."""
    actions_by_symbols: dict[Pattern, dict[object, int]] = defaultdict(dict)
    for index in first_group:
        symbols = tuple(rules[index].read[tape] for tape in shared_tapes)
        actions_by_symbols[symbols].setdefault(_get_action(rules[index]), index)
    for index in second_group:
        symbols = tuple(rules[index].read[tape] for tape in shared_tapes)
        action = _get_action(rules[index])
        for other_action, other_index in actions_by_symbols[symbols].items():
            if other_action != action:
                raise _create_conflict_error(rules, *sorted((index, other_index)))


def _get_action(rule: Rule) -> object:
    """Return what `rule` does. Writing the symbol that was read is the same as keeping it."""
    pairs = zip(rule.read, rule.write, strict=True)
    write = tuple(None if written == read else written for read, written in pairs)
    return rule.next, write, rule.move


def _create_conflict_error(
    rules: Sequence[Rule], first_index: int, second_index: int
) -> RuleConflictError:
    pairs = zip(rules[first_index].read, rules[second_index].read, strict=True)
    overlap = format_field((second if first is None else first for first, second in pairs), repr)
    error = RuleConflictError(
        f"state {rules[first_index].state!r} has two different rules for reading {overlap}",
        hint="remove one rule or make it more specific; or, to let a .tm file choose, add the "
        "header `nondeterministic: yes`",
    )
    error.indices = first_index, second_index
    return error
