"""Counting the accesses that each policy would make, from the head moves of one run.

The counting loops run as Python while the agent does, and are compiled once it runs natively.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import override

import numpy as np

from tmagent.agent import (
    Int64Array,
    Observer,
    Steps,
    get_refill_offset,
    jit_compile_if,
    needs_refill,
)
from tmagent.compiler.context import Policy, count_window_cells
from tmagent.oracles.protocol import OracleCall

# Columns of a table of counters. _SIZE is the window size for a policy, and the number of cells
# for an optimum. The columns from _HEADS on are per tape.
_ACCESSES, _STEPS_SINCE_ACCESS, _SIZE, _LAZY, _HEADS = range(5)


class AccessCounter(Observer):
    """Counts accesses for each (policy, window) in `contexts`, in constant memory.

    `is_native` returns whether the agent has switched to the native engine, and so loaded LLVM.
    """

    def __init__(
        self, tape_count: int, contexts: Sequence[tuple[Policy, int]], is_native: Callable[[], bool]
    ) -> None:
        self._tape_count = tape_count
        self._is_native = is_native
        self._cell_counts = [count_window_cells(*context) for context in contexts]
        self._distinct_cell_counts = sorted(set(self._cell_counts))
        self._policies = np.zeros((len(contexts), _HEADS + tape_count), np.int64)
        self._policies[:, _SIZE] = [window for _, window in contexts]
        self._policies[:, _LAZY] = [policy == "lazy" for policy, _ in contexts]
        self._optima = np.zeros(
            (len(self._distinct_cell_counts), _HEADS + 2 * tape_count), np.int64
        )
        self._optima[:, _SIZE] = self._distinct_cell_counts
        self._reset_windows()

    @property
    def accesses(self) -> list[int]:
        """The accesses so far, for each context."""
        return [int(count) for count in self._policies[:, _ACCESSES]]

    @property
    def optima(self) -> list[int]:
        """For each context, the fewest accesses for as many cells if every move is known ahead."""
        rows = map(self._distinct_cell_counts.index, self._cell_counts)
        return [int(self._optima[row, _ACCESSES]) for row in rows]

    @override
    def on_oracle_call(self, call: OracleCall) -> None:
        self._reset_windows()

    @override
    def on_steps(self, steps: Steps) -> None:
        count_accesses = jit_compile_if(self._is_native(), _make_counting_loop(self._tape_count))
        count_accesses(
            np.ascontiguousarray(steps.get_tape_column("move")), self._policies, self._optima
        )

    def _reset_windows(self) -> None:
        for row in self._policies:
            row[_STEPS_SINCE_ACCESS] = 0
            row[_HEADS:] = get_refill_offset(row[_LAZY], row[_SIZE], 1)
        self._optima[:, _STEPS_SINCE_ACCESS] = self._optima[:, _HEADS:] = 0


@cache
def _make_counting_loop(tape_count: int) -> Callable[[Int64Array, Int64Array, Int64Array], None]:
    def count_accesses(moves: Int64Array, policies: Int64Array, optima: Int64Array) -> None:
        """Add the head `moves` [steps, tapes] to the counters in `policies` and `optima`."""
        # A policy keeps each head's offset in its window, as the agent's loop does.
        for row in policies:
            access_count = row[_ACCESSES]
            steps_since_access = row[_STEPS_SINCE_ACCESS]
            window = row[_SIZE]
            lazy = row[_LAZY] != 0
            for step in range(len(moves)):
                access_count += steps_since_access == 0
                steps_since_access += 1
                refill = False
                for tape in range(tape_count):
                    row[_HEADS + tape] += moves[step, tape]
                    refill = refill or needs_refill(
                        lazy, window, steps_since_access, row[_HEADS + tape]
                    )
                if refill:
                    steps_since_access = 0
                    for tape in range(tape_count):
                        row[_HEADS + tape] = get_refill_offset(lazy, window, row[_HEADS + tape])
            row[_ACCESSES] = access_count
            row[_STEPS_SINCE_ACCESS] = steps_since_access
        # An optimum keeps how many of the cells visited since its access lie left and right of
        # each head. When they no longer fit, the step that did it begins the next window.
        for row in optima:
            access_count = row[_ACCESSES] + (row[_STEPS_SINCE_ACCESS] == 0)
            cell_count = row[_SIZE]
            for step in range(len(moves)):
                overflows = False
                for tape in range(tape_count):
                    column = _HEADS + 2 * tape
                    move = moves[step, tape]
                    left = max(0, row[column] + move)
                    right = max(0, row[column + 1] - move)
                    row[column] = left
                    row[column + 1] = right
                    overflows = overflows or left + right >= cell_count
                if overflows:
                    access_count += 1
                    for tape in range(tape_count):
                        column = _HEADS + 2 * tape
                        move = moves[step, tape]
                        row[column] = max(0, move)
                        row[column + 1] = max(0, -move)
            row[_ACCESSES] = access_count
            row[_STEPS_SINCE_ACCESS] = 1

    return count_accesses
