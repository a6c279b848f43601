"""Proving from a run's last steps that it never halts.

Suppose that the last p steps began and ended in one state, and shifted a head by s cells. If the
symbols that they read are now s cells further on, and all cells beyond them in that direction are
blank, then the next p steps do the same, and so on forever.

`find_cycle_period` and the functions that it calls run as Python while the step loop does, and are
compiled once the run uses the native engine.
"""

from collections.abc import Sequence
from typing import NamedTuple, override

import numpy as np

from tmagent.agent.events import Observer, Steps
from tmagent.agent.layout import (
    LOG_NEXT_STATE,
    LOG_STATE,
    LOG_TAPES,
    TAPE_COLUMN_COUNT,
    TAPE_COLUMNS,
    Int64Array,
)
from tmagent.agent.runtime.stepper import jit_compile_if
from tmagent.compiler.cells import unpack_symbol
from tmagent.oracles.protocol import OracleCall
from tmagent.tapes.protocol import Cells, Page

MAX_PERIOD = 2**16

_FIRST_CHECK_STEP = 64
_CHECK_GROWTH_FACTOR = 4
_MAX_INTERPRETED_ROWS = 32  # a shorter log is not worth compiling for

# The first tape's columns in the step log.
_HEAD = LOG_TAPES + TAPE_COLUMNS.index("head")
_READ = LOG_TAPES + TAPE_COLUMNS.index("read")
_MOVE = LOG_TAPES + TAPE_COLUMNS.index("move")


def find_cycle_period(
    log: Int64Array, pages: tuple[Cells, ...], page_starts: Int64Array, scratch: Int64Array
) -> int:
    """Return the period of a proved cycle, or 0 if there is no proof.

    Args:
        log: The step log, up to the current step.
        pages: For each tape, packed cells that include all that are not blank.
        page_starts: The position of each page's first cell.
        scratch: Working memory, with an element for each row of `log`.
    """
    period = _find_candidate_period(log, len(pages), scratch)
    if not period or log[-period, LOG_STATE] != log[-1, LOG_NEXT_STATE]:
        return 0
    for tape in range(len(pages)):
        if not _will_repeat(log[-period:], tape, pages[tape], page_starts[tape]):
            return 0
    return period


def compute_head_shift(log: Int64Array, tape: int) -> int:
    """Return how far the steps in `log` moved the head of `tape` to the right."""
    column = tape * TAPE_COLUMN_COUNT
    return int(log[-1, _HEAD + column] + log[-1, _MOVE + column] - log[0, _HEAD + column])


def _find_candidate_period(log: Int64Array, tape_count: int, borders: Int64Array) -> int:
    """Return the period of the longest suffix of `log` that repeats at least twice, or 0.

    `borders` receives the Knuth-Morris-Pratt failure function of the reversed log.
    """
    period = border = borders[0] = 0
    last = len(log) - 1
    for distance in range(1, len(log)):
        while border and not _have_same_condition(log, last - distance, last - border, tape_count):
            border = borders[border - 1]
        border += _have_same_condition(log, last - distance, last - border, tape_count)
        borders[distance] = border
        if 2 * border > distance:
            period = distance + 1 - border
    return int(period)


def _have_same_condition(log: Int64Array, row: int, other_row: int, tape_count: int) -> bool:
    """Return whether two logged steps began in the same state and read the same symbols."""
    is_same: bool = log[row, LOG_STATE] == log[other_row, LOG_STATE]
    for tape in range(tape_count):
        column = _READ + tape * TAPE_COLUMN_COUNT
        is_same = is_same and log[row, column] == log[other_row, column]
    return is_same


def _will_repeat(log: Int64Array, tape: int, cells: Cells, page_start: int) -> bool:
    """Return whether `tape` will show every later period the symbols that those in `log` read."""
    head_column = _HEAD + tape * TAPE_COLUMN_COUNT
    read_column = _READ + tape * TAPE_COLUMN_COUNT
    shift = compute_head_shift(log, tape)
    # The indices of the cells visited so far, inclusive. The range starts empty.
    low = log[0, head_column] - page_start
    high = low - 1
    for row in range(len(log)):
        index = log[row, head_column] - page_start
        if not low <= index <= high:
            low = min(low, index)
            high = max(high, index)
            in_page = 0 <= index + shift < len(cells)
            shifted_symbol = unpack_symbol(cells[index + shift]) if in_page else 0
            if shifted_symbol != log[row, read_column]:
                return False
    if shift == 0:
        return True
    # Every cell beyond the visited ones, in the direction of the shift, must be blank.
    start = high + 1 if shift > 0 else 0
    stop = len(cells) if shift > 0 else low
    for index in range(start, stop):  # noqa: SIM110 (a generator expression cannot be compiled)
        if unpack_symbol(cells[index]):
            return False
    return True


class CycleCheckInterval(NamedTuple):
    """The steps after step `start` are logged, and at step `stop` a proof is tried."""

    start: int
    stop: int


def get_next_check_interval(step: int, step_limit: int, check_early: bool) -> CycleCheckInterval:
    """Return the first interval that ends after `step`, or the one that ends at `step_limit`.

    With `check_early`, the checks are at geometrically growing steps. Otherwise the only check is
    at the limit, and it logs so few steps that the run is not slowed.
    """
    stop = _FIRST_CHECK_STEP if check_early else step_limit
    while stop <= step < step_limit:
        stop *= _CHECK_GROWTH_FACTOR
    stop = min(stop, step_limit)
    logged_count = stop // 2 if stop < step_limit else max(stop // 256, min(stop // 8, 4096), 512)
    return CycleCheckInterval(stop - min(logged_count, 2 * MAX_PERIOD), stop)


class CycleDetector(Observer):
    """Keeps the latest consecutive steps that it receives, until the next `prove_cycle`."""

    def __init__(self) -> None:
        self._logs: list[Int64Array] = []
        self._last_logged_step = 0

    @override
    def on_steps(self, steps: Steps) -> None:
        if steps.steps_before != self._last_logged_step:
            self._logs.clear()
        self._logs.append(steps.log)
        self._last_logged_step = steps.steps_before + len(steps)

    @override
    def on_oracle_call(self, call: OracleCall) -> None:
        self._logs.clear()  # an oracle need not give the same answer again

    def prove_cycle(
        self, step: int, pages: Sequence[Page], native: bool
    ) -> tuple[int, list[int]] | None:
        """Return the period and each tape's shift if the logged steps prove a cycle, or None.

        Args:
            step: The run's current step count.
            pages: The used cells of each tape.
            native: Whether the run has loaded LLVM, so that the proof can be compiled.
        """
        if not self._logs or self._last_logged_step != step:
            return None
        log = np.concatenate(self._logs)
        self._logs = []
        period = jit_compile_if(native and len(log) > _MAX_INTERPRETED_ROWS, find_cycle_period)(
            log,
            tuple(page.cells for page in pages),
            np.array([page.start for page in pages]),
            np.empty(len(log), np.int64),
        )
        if not period:
            return None
        return period, [compute_head_shift(log[-period:], tape) for tape in range(len(pages))]
