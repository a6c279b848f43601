"""The agent's inner loop: perceive, infer, act, remember.

It is written once. With a Python engine it runs as Python, and with the native engine `tmagent.jit`
compiles it together with the kernel, so it uses only integers and arrays. It returns whenever it
needs the environment.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tmagent.agent.layout import (
    ACCESSES,
    DECIDED,
    DIRECT_ACCESS,
    ENTERED_SPECIAL_STATE,
    LOG_ACCESS,
    LOG_NEXT_STATE,
    LOG_STATE,
    LOG_TAPES,
    ORDINARY_STATE_COUNT,
    PAGE_STARTS,
    STALE,
    STEPS,
    STEPS_SINCE_REFILL,
    STOP_STEP,
    TAPE_COLUMN_COUNT,
    WINDOW,
    Int64Array,
)
from tmagent.agent.refill import get_refill_offset, needs_refill
from tmagent.compiler.cells import pack_written_cell
from tmagent.compiler.context import APPLIES, NEXT_STATE, RULE, STATE, Policy, get_addresses
from tmagent.compiler.rule_index import RuleIndex
from tmagent.tapes.protocol import Cells
from tmagent.transformer.frame import STAGED, Carry, Ids

# Why the loop returned. An engine's failure statuses, which it also returns, are positive.
PAUSED = -1  # it reached STOP_STEP or a breakpoint
NEEDS_CELLS = -2  # the pages do not cover the next window
STOPPED = -3  # no rule applies, or the run entered a halting state or a query state
_DECIDED = 0  # within the loop: the engine decided a step that was not taken

type StepLoop = Callable[..., int]


@cache
def build_loop(
    tape_count: int, policy: Policy, absolute_positions: bool, is_native: bool
) -> StepLoop:
    """Return the step loop for one kind of run. In compiled code, these arguments are constants.

    Args:
        tape_count: The number of tapes.
        policy: How the context is filled.
        absolute_positions: Whether the weights carry absolute positions, as in the paper's
            encoding.
        is_native: Whether the loop will be compiled, with a `NativeEngine` as its engine.
    """
    # Each of these is the address in `ids` of the first tape's value.
    READ, START, OFFSET, WRITE, MOVE, NEXT_READ, CELLS = get_addresses(tape_count)
    is_six = policy == "six"
    is_fixed = policy == "fixed"
    is_lazy = policy == "lazy"
    history_stride = 1 + 2 * tape_count  # an age, then each tape's position and written symbol
    carried_count = 2 * tape_count if absolute_positions else 0
    # Six tokens have so few ids that compiled code keeps a copy of them in registers.
    uses_registers = is_native and is_six
    six_token_id_count = CELLS + 3 * tape_count

    def measure_margin(pages: tuple[Cells, ...], first_cells: Ids, width: int) -> int:
        """Return the fewest cells between a window and an end of its page. It can be negative."""
        margin = first_cells[0]
        for tape in range(tape_count):
            margin = min(margin, first_cells[tape], len(pages[tape]) - width - first_cells[tape])
        return int(margin)

    def copy_cells(ids: Ids, page: Cells, first_cell: int, width: int, tape: int) -> None:
        for cell in range(width):
            ids[CELLS + tape * width + cell] = page[first_cell + cell]

    def fill_window(ids: Ids, pages: tuple[Cells, ...], first_cells: Ids, width: int) -> None:
        for tape in range(tape_count):
            copy_cells(ids, pages[tape], first_cells[tape], width, tape)
        if is_fixed:
            for age_address in range(CELLS + tape_count * width, len(ids), history_stride):
                ids[age_address] = 0

    def retrieve_rule(ids: Ids, rule_index: RuleIndex | None) -> None:
        if rule_index is not None:
            ids[RULE] = rule_index.retrieve_token(ids[STATE], ids[READ : READ + tape_count])

    def log_step(row: Int64Array, ids: Ids, is_access: bool) -> None:
        """Log the step that `apply_step` has just taken."""
        row[LOG_STATE] = ids[STATE]
        row[LOG_NEXT_STATE] = ids[NEXT_STATE]
        row[LOG_ACCESS] = is_access
        for tape in range(tape_count):  # in the order of TAPE_COLUMNS
            column = LOG_TAPES + tape * TAPE_COLUMN_COUNT
            offset = 1 if is_six else ids[OFFSET + tape] - (ids[MOVE + tape] - 1)
            row[column] = ids[START + tape] + offset
            row[column + 1] = ids[READ + tape]
            row[column + 2] = ids[WRITE + tape]
            row[column + 3] = ids[MOVE + tape] - 1
            row[column + 4] = ids[START + tape]

    def record_step(ids: Ids, window: int, width: int, steps_since_refill: int) -> None:
        """Record in a window what the step writes: in its cells if lazy, or else as history."""
        entry = CELLS + tape_count * width + steps_since_refill * history_stride
        for tape in range(tape_count):
            offset = ids[OFFSET + tape]
            if is_lazy:
                ids[CELLS + tape * width + offset] = pack_written_cell(ids[WRITE + tape])
            elif steps_since_refill + 1 < window:
                ids[entry] = steps_since_refill + 2  # its age; the window's cells have age 1
                ids[entry + 1 + tape] = offset + ids[START + tape] if absolute_positions else offset
                ids[entry + 1 + tape_count + tape] = ids[WRITE + tape]

    def apply_step(ids: Ids, pages: tuple[Cells, ...], first_cells: Ids, tape: int) -> None:
        """Write to one tape, and move its head. With six tokens the window moves with it."""
        offset = 1 if is_six else ids[OFFSET + tape]
        pages[tape][first_cells[tape] + offset] = pack_written_cell(ids[WRITE + tape])
        if is_six:
            first_cells[tape] += ids[MOVE + tape] - 1
        else:
            ids[OFFSET + tape] = offset + ids[MOVE + tape] - 1

    def move_windows(ids: Ids, first_cells: Ids, window: int, steps_since_refill: int) -> bool:
        """If the policy now refills the windows, move them to the heads and return True."""
        must_refill = False
        for tape in range(tape_count):
            must_refill |= needs_refill(is_lazy, window, steps_since_refill + 1, ids[OFFSET + tape])
        if must_refill:
            for tape in range(tape_count):
                offset = get_refill_offset(is_lazy, window, ids[OFFSET + tape])
                first_cells[tape] += ids[OFFSET + tape] - offset
                ids[OFFSET + tape] = offset
        return must_refill

    def update_starts(ids: Ids, first_cells: Ids, counters: Int64Array) -> None:
        for tape in range(tape_count):
            ids[START + tape] = first_cells[tape] + counters[PAGE_STARTS + tape]

    def run_steps(
        engine: Any,
        stored_ids: Ids,
        carry: Carry,
        counters: Int64Array,
        pages: tuple[Cells, ...],
        rule_index: RuleIndex | None,
        log: Int64Array | None,
        is_breakpoint: NDArray[np.bool_] | None,
    ) -> int:
        """Take steps in place, and return the reason for stopping.

        Args:
            engine: A `NativeEngine`, or a function of the ids and the carry that returns a status.
            stored_ids: The context's ids, and the step if `counters[DECIDED]` is set. Of a step
                that was decided in registers, only `APPLIES` is stored.
            carry: The carried dimensions.
            counters: See `layout`.
            pages: For each tape, packed cells from the position in `counters[PAGE_STARTS:]` on.
            rule_index: With six tokens, the index to retrieve rules from, unless the caller has.
            log: A row for each step. If it has too few rows, it is used as a ring buffer.
            is_breakpoint: For each state, whether entering it pauses the loop.
        """
        ids = np.empty(six_token_id_count, np.int64) if uses_registers else stored_ids
        for address in range(six_token_id_count if uses_registers else 0):
            ids[address] = stored_ids[address]
        window = 1 if is_six else counters[WINDOW]
        width = 4 * window if is_lazy else 2 * window + 1
        first_cells = np.empty(tape_count, np.int64)  # each window's index in its page
        for tape in range(tape_count):
            first_cells[tape] = ids[START + tape] - counters[PAGE_STARTS + tape]
        max_steps = counters[STOP_STEP] - counters[STEPS]
        if is_six and not counters[DIRECT_ACCESS]:
            max_steps = min(max_steps, 1)
        step_count = 0
        access_count = 0
        steps_since_refill = counters[STEPS_SINCE_REFILL]
        next_bounds_check = 0
        log_row = 0
        indexed_count = -1  # the history tokens that the engine saw in its last pass
        while True:
            # Perceive: fill the window from the pages, and with six tokens retrieve a rule.
            if is_six or steps_since_refill == STALE:
                if step_count >= next_bounds_check:
                    margin = measure_margin(pages, first_cells, width)
                    if margin < 0:
                        status = NEEDS_CELLS
                        break
                    # With six tokens a window moves by at most one cell in each step.
                    next_bounds_check = step_count + margin + 1 if is_six else 0
                fill_window(ids, pages, first_cells, width)
                update_starts(ids, first_cells, counters)
                steps_since_refill = 0
                indexed_count = -1
            retrieve_rule(ids, rule_index)

            # Infer: one forward pass. A kernel is deterministic, so it may repeat a decided step,
            # but any other engine is called only once for each step.
            status = 0
            if is_native:
                if is_fixed:
                    engine.set_growth_range(indexed_count, steps_since_refill)
                    indexed_count = steps_since_refill
                status = engine.call_function(engine.kernel.begin_pass, ids, carry)
            elif step_count or not counters[DECIDED]:
                status = engine(ids, carry)

            # Act on the tapes, and remember the step in the context.
            if (
                is_native
                and len(engine.kernel.stages)
                and status == STAGED
                and ids[APPLIES]
                and max_steps
            ):
                for tape in range(tape_count):
                    # The cells are unchanged, but loading them only now keeps registers free.
                    copy_cells(ids, pages[tape], first_cells[tape], width, tape)
                    engine.call_function(engine.kernel.stages[tape], ids, carry)
                    apply_step(ids, pages, first_cells, tape)
            elif status != 0 and status != STAGED:
                break
            elif not ids[APPLIES] or not max_steps:
                stored_ids[APPLIES] = ids[APPLIES]
                status = _DECIDED
                break
            else:
                if not is_six:
                    record_step(ids, window, width, steps_since_refill)
                    access_count += steps_since_refill == 0
                for tape in range(tape_count):
                    apply_step(ids, pages, first_cells, tape)
            if log is not None:
                log_step(log[log_row], ids, steps_since_refill == 0)
                log_row = log_row + 1 if log_row + 1 < len(log) else 0
            must_refill = is_six or move_windows(ids, first_cells, window, steps_since_refill)
            for tape in range(tape_count):
                ids[READ + tape] = ids[NEXT_READ + tape]
            for dimension in range(carried_count):
                carry[0, dimension] = carry[1, dimension]
            steps_since_refill = STALE if must_refill else steps_since_refill + 1
            step_count += 1
            previous_state = ids[STATE]
            state = ids[STATE] = ids[NEXT_STATE]

            if state >= counters[ORDINARY_STATE_COUNT] and state != previous_state:
                counters[ENTERED_SPECIAL_STATE] = 1
                status = STOPPED
                break
            if is_breakpoint is not None and is_breakpoint[state] and state != previous_state:
                status = PAUSED
                break
            if step_count == max_steps:
                status = PAUSED
                break
            if not is_six and must_refill and not counters[DIRECT_ACCESS]:
                status = NEEDS_CELLS
                break

        counters[STEPS] += step_count
        counters[ACCESSES] += step_count if is_six else access_count
        counters[STEPS_SINCE_REFILL] = steps_since_refill
        counters[DECIDED] = status == _DECIDED
        update_starts(stored_ids, first_cells, counters)
        if uses_registers:
            stored_ids[STATE] = ids[STATE]
            for tape in range(tape_count):
                stored_ids[READ + tape] = ids[READ + tape]
            if status >= 0:  # the last pass took no step, and the caller may inspect its context
                fill_window(stored_ids, pages, first_cells, width)
                retrieve_rule(stored_ids, rule_index)
        if status == _DECIDED:
            return PAUSED if stored_ids[APPLIES] else STOPPED
        return status

    return run_steps
