"""Sampling a machine's valid inputs of a given length, uniformly."""

import math
from collections.abc import Sequence
from random import Random

import numpy as np

from tmagent.errors import InputError, check_limit
from tmagent.grading.pattern import PatternAutomaton, State
from tmagent.machine.model import Machine

_MAX_TABLE_ENTRIES = 20_000_000  # the pattern's states times the input's length


class InputSampler:
    """Draws strings over `input_alphabet` that match `input_pattern`, if the machine has one.

    Rejection sampling cannot find a long input with exactly one separator, such as an adder's. The
    pattern is therefore converted to a DFA, and each symbol is drawn in proportion to the number of
    accepted strings that continue with it.

    Raises:
        InputError: The machine declares no input alphabet, or its pattern is not a regular one.
    """

    def __init__(self, machine: Machine) -> None:
        if not machine.input_alphabet:
            raise InputError(
                f"--lengths needs to know which inputs of {machine.name} are valid",
                hint="add a header such as `input-alphabet: 0 1`, or give --alphabet; restrict the "
                "inputs further with `input-pattern:` or --input-pattern",
            )
        self._machine = machine
        self._symbols = tuple(dict.fromkeys(machine.input_alphabet))
        transitions, accepting = _build_dfa(machine.input_pattern, self._symbols)
        self._transitions = np.array(transitions)  # [states, symbols]; state 0 is the start
        # Entry n has, for each state, the logarithm of the number of accepted strings of n symbols.
        self._log_counts = [np.where(accepting, 0.0, -np.inf)]

    def sample_inputs(self, length: int, count: int, seed: object) -> list[str]:
        """Return `count` distinct inputs of `length` symbols, or all of them if there are fewer.

        Raises:
            InputError: No valid input has that length.
        """
        entry_count = len(self._transitions) * length
        check_limit("drawing from the pattern needs", entry_count, "counts", _MAX_TABLE_ENTRIES)
        while len(self._log_counts) <= length:
            by_symbol = self._log_counts[-1][self._transitions]
            self._log_counts.append(np.logaddexp.reduce(by_symbol, axis=1))
        log_count = self._log_counts[length][0]
        if log_count == -np.inf:
            cause = f"no input of length {length:,} matches {self._machine.input_pattern}"
            raise InputError(cause, hint="remove that length from --lengths")
        if log_count < math.log(count):
            count = round(math.exp(log_count))
        random = Random(f"{seed} {length}")
        inputs: dict[str, None] = {}
        while len(inputs) < count:
            inputs[self._sample_input(length, random)] = None
        return list(inputs)

    def _sample_input(self, length: int, random: Random) -> str:
        state = 0
        symbols = []
        for remaining in reversed(range(length)):
            log_weights = self._log_counts[remaining][self._transitions[state]]
            weights = np.exp(log_weights - log_weights.max()).tolist()
            [index] = random.choices(range(len(weights)), weights)
            symbols.append(self._symbols[index])
            state = self._transitions[state, index]
        return self._machine.join_symbols(symbols)


def _build_dfa(pattern: str | None, symbols: Sequence[str]) -> tuple[list[list[int]], list[bool]]:
    """Return the next state for each state and symbol, and whether each state accepts."""
    if pattern is None:
        return [[0] * len(symbols)], [True]
    automaton = PatternAutomaton(pattern)
    # As in grading, the pattern sees spaces between the symbols if any has several characters.
    separator = " " if any(len(symbol) > 1 for symbol in symbols) else ""
    states = [automaton.start_state]  # state 0 is never entered again: no separator follows it
    indices: dict[State, int] = {}
    transitions: list[list[int]] = []
    for state in states:  # the list grows as states are found
        prefix = separator if transitions else ""
        targets = [automaton.consume_text(state, prefix + symbol) for symbol in symbols]
        for target in targets:
            if target not in indices:
                indices[target] = len(states)
                states.append(target)
        transitions.append([indices[target] for target in targets])
    return transitions, [automaton.matches_empty_text, *map(automaton.is_accepting, states[1:])]
