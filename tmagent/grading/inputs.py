"""Enumeration of an assignment's valid inputs, shortest first."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from typing import NamedTuple

from tmagent.errors import InputError, check_range
from tmagent.formats.source_file import quote_excerpt
from tmagent.grading.cases import MAX_CASES
from tmagent.grading.pattern import PatternAutomaton, State

MAX_INPUT_LENGTH = 1000
MAX_TOTAL_SYMBOLS = 5_000_000  # in all inputs together

_DEFAULT_LENGTH_COUNT = 11  # without a pattern, the lengths 0 to 10
_DEFAULT_INPUT_COUNT = 5_000
_ANY_TEXT = "(?s).*"


class _Level(NamedTuple):
    """The strings of one length, grouped by the automaton's state after them."""

    # For each state: each state of the previous level, and symbol index, that lead to it.
    predecessors: dict[State, list[tuple[State, int]]]
    accepting_states: list[State]
    match_count: int


def enumerate_inputs(
    alphabet: Sequence[str], pattern: str | None, up_to: int | None
) -> tuple[list[tuple[str, ...]], int]:
    """List the strings over `alphabet` that match `pattern`, by length and then alphabet order.

    Args:
        alphabet: The input symbols. If any has several characters, `pattern` sees the symbols
            with spaces between them.
        pattern: A regular expression that an input must match in full. None or "" admits all.
        up_to: The maximum number of symbols. None takes the 11 shortest lengths that have a
            match, or fewer to stay within 5,000 inputs.

    Returns:
        The symbols of each input, and the maximum length that was used.

    Raises:
        InputError: No input matches, the inputs exceed a limit, or `pattern` is unsupported.
    """
    if up_to is not None:
        check_range("--up-to", up_to, 0, MAX_INPUT_LENGTH)
    all_levels = _iterate_levels(alphabet, PatternAutomaton(pattern or _ANY_TEXT))
    selected = _take_default_levels(all_levels) if up_to is None else islice(all_levels, up_to + 1)
    levels = _take_within_limits(selected)
    inputs = [
        tuple(alphabet[index] for index in indices)
        for length in range(len(levels))
        for indices in _list_matches(levels[: length + 1])
    ]
    if not inputs:
        length_limit = MAX_INPUT_LENGTH if up_to is None else up_to
        cause = (
            f"no input of up to {length_limit:,} symbols from {quote_excerpt(' '.join(alphabet))} "
            f"matches the input pattern {quote_excerpt(pattern or '')}"
        )
        hint = "check the pattern, in which + * . ( ) need a backslash to stand for themselves"
        raise InputError(cause, hint=hint if up_to is None else f"raise --up-to, or {hint}")
    return inputs, len(inputs[-1]) if up_to is None else up_to


def _iterate_levels(alphabet: Sequence[str], automaton: PatternAutomaton) -> Iterator[_Level]:
    """Yield the level of each length from 0, until no string can match or the length limit."""
    separator = " " if any(len(symbol) > 1 for symbol in alphabet) else ""
    consume_text = cache(automaton.consume_text)
    is_accepting = cache(automaton.is_accepting)
    string_counts = Counter([automaton.start_state])
    accepting_states = [automaton.start_state] if automaton.matches_empty_text else []
    yield _Level({}, accepting_states, len(accepting_states))
    for length in range(1, MAX_INPUT_LENGTH + 1):
        automaton.count_operations(len(string_counts) * len(alphabet))
        prefix = separator if length > 1 else ""
        predecessors = defaultdict(list)
        next_counts: Counter[State] = Counter()
        for state, string_count in string_counts.items():
            for index, symbol in enumerate(alphabet):
                if next_state := consume_text(state, prefix + symbol):
                    predecessors[next_state].append((state, index))
                    next_counts[next_state] += string_count
        if not next_counts:
            return
        string_counts = next_counts
        accepting_states = list(filter(is_accepting, string_counts))
        match_count = sum(string_counts[state] for state in accepting_states)
        yield _Level(predecessors, accepting_states, match_count)


def _take_default_levels(levels: Iterator[_Level]) -> Iterator[_Level]:
    """Yield the levels that are used when --up-to is absent."""
    input_count = 0
    length_count = 0
    for level in levels:
        # One input tests next to nothing, so the next length is taken whatever its size.
        if input_count > 1 and input_count + level.match_count > _DEFAULT_INPUT_COUNT:
            return
        yield level
        input_count += level.match_count
        length_count += level.match_count > 0
        if length_count == _DEFAULT_LENGTH_COUNT:
            return


def _take_within_limits(levels: Iterator[_Level]) -> list[_Level]:
    """Return `levels` as a list. Raise `InputError` if their matches exceed a limit."""
    taken = []
    input_count = 0
    symbol_count = 0
    for length, level in enumerate(levels):
        hint = "list the inputs in a table for --cases"
        if input_count:
            hint = f"--up-to can be {length - 1}"
        input_count += level.match_count
        symbol_count += level.match_count * length
        if input_count > MAX_CASES or symbol_count > MAX_TOTAL_SYMBOLS:
            cause = (
                f"the inputs of up to {length} symbols are over the limit of {MAX_CASES:,} inputs "
                f"or {MAX_TOTAL_SYMBOLS:,} symbols in all"
            )
            raise InputError(cause, hint=hint)
        taken.append(level)
    return taken


def _list_matches(levels: Sequence[_Level]) -> list[tuple[int, ...]]:
    """Return the symbol indices of the last level's matches, sorted.

    The search goes backwards from the accepting states, so it meets no dead end.
    """
    suffixes: list[tuple[State, tuple[int, ...]]]
    suffixes = [(state, ()) for state in levels[-1].accepting_states]
    for level in reversed(levels[1:]):
        suffixes = [
            (previous_state, (index, *suffix))
            for state, suffix in suffixes
            for previous_state, index in level.predecessors[state]
        ]
    return sorted(indices for _, indices in suffixes)
