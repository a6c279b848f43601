"""The compiled batch driver: for each run it loads the input, takes the steps, and cleans up."""

from collections.abc import Callable
from functools import cache
from typing import Any

from tmagent.agent import layout
from tmagent.agent.batch.plan import (
    FIRST_BLOCK,
    INPUT_START,
    INPUT_STOP,
    MARK_COUNT,
    PERIOD,
    SHIFTS,
    STEPS_PER_CALL,
)
from tmagent.agent.layout import Int64Array
from tmagent.agent.runtime.cycles import compute_head_shift, find_cycle_period
from tmagent.agent.runtime.loop import PAUSED, StepLoop
from tmagent.compiler.cells import pack_written_cell, unpack_symbol
from tmagent.compiler.context import get_addresses
from tmagent.compiler.rule_index import RuleIndex
from tmagent.tapes.protocol import Cells
from tmagent.transformer.frame import Carry

_BLANK = pack_written_cell(0)  # the higher of a blank's two packed forms


@cache
def build_driver(tape_count: int) -> Callable[..., int]:
    """Return the driver, to be compiled. Its first argument is the compiled six-token loop."""
    read_address = get_addresses(tape_count).symbol

    def run_plan(
        step_loop: StepLoop,
        engine: Any,
        carry: Carry,
        pages: tuple[Cells, ...],  # blank before and after each run
        rule_index: RuleIndex,
        input_cells: Cells,
        check_intervals: Int64Array,  # [intervals, 2], each a `CycleCheckInterval`
        log: Int64Array,
        scratch: Int64Array,  # [tapes + log rows]
        stop_at_loop: bool,
        plan: Int64Array,
        all_ids: Int64Array,  # [runs, addresses]: each run's initial ids, then its final ones
        all_counters: Int64Array,  # [runs, counters], likewise
        summaries: Int64Array,
        output_cells: Cells,  # empty if the tapes are discarded
    ) -> int:
        """Execute the first runs of `plan`, for about STEPS_PER_CALL steps. Return their count."""
        origin = -all_counters[0, layout.PAGE_STARTS]  # the index of cell 0 in each page
        total_work = 0
        output_length = 0
        for run in range(len(plan)):
            ids = all_ids[run]
            counters = all_counters[run]
            rules = rule_index.skip_states(plan[run, FIRST_BLOCK])
            input = input_cells[plan[run, INPUT_START] : plan[run, INPUT_STOP]]
            for cell in range(len(input)):
                pages[0][origin + cell] = input[cell]
            ids[read_address] = unpack_symbol(pages[0][origin])

            status = PAUSED
            period = 0
            reachable = pages  # for each tape, the cells that the run can have reached
            for interval in range(len(check_intervals)):
                start = check_intervals[interval, 0]
                stop = check_intervals[interval, 1]
                cycle_log = log[: 0 if period else stop - start]
                if counters[layout.STEPS] < stop - len(cycle_log):
                    counters[layout.STOP_STEP] = stop - len(cycle_log)
                    status = step_loop(engine, ids, carry, counters, pages, rules, None, None)
                if status == PAUSED and counters[layout.STEPS] < stop:
                    counters[layout.STOP_STEP] = stop
                    status = step_loop(engine, ids, carry, counters, pages, rules, cycle_log, None)
                step_count = counters[layout.STEPS]
                reachable_stop = origin + max(step_count, len(input)) + 1
                reachable = tuple([page[origin - step_count : reachable_stop] for page in pages])
                for tape in range(tape_count):
                    scratch[tape] = -step_count  # the position of its first cell
                if status == PAUSED and len(cycle_log):
                    page_starts = scratch[:tape_count]
                    borders = scratch[tape_count:]
                    period = find_cycle_period(cycle_log, reachable, page_starts, borders)
                    if period:
                        for tape in range(tape_count):
                            shift = compute_head_shift(cycle_log[-period:], tape)
                            summaries[run, SHIFTS + tape] = shift
                if status != PAUSED or (period and stop_at_loop):
                    break
            if status == PAUSED:  # this takes no step, but decides whether a rule applies
                step_loop(engine, ids, carry, counters, pages, rules, None, None)

            if len(output_cells):
                for tape in range(tape_count):
                    output_length += _copy_trimmed(reachable[tape], output_cells[output_length:])
                    summaries[run, SHIFTS + tape_count + tape] = output_length
            summaries[run, PERIOD] = period
            summaries[run, MARK_COUNT] = _clear_cells(reachable[0])
            for tape in range(1, tape_count):
                _clear_cells(reachable[tape])
            total_work += counters[layout.STEPS] + len(input)
            if total_work >= STEPS_PER_CALL:
                return run + 1
        return len(plan)

    return run_plan


def _copy_trimmed(cells: Cells, destination: Cells) -> int:
    """Copy the symbol ids between the outer blanks of `cells`, and return their count."""
    start = 0
    stop = len(cells)
    while start < stop and cells[start] <= _BLANK:
        start += 1
    while start < stop and cells[stop - 1] <= _BLANK:
        stop -= 1
    for index in range(start, stop):
        destination[index - start] = unpack_symbol(cells[index])
    return stop - start


def _clear_cells(cells: Cells) -> int:
    """Make all `cells` blank, and return how many were not."""
    mark_count = 0
    for index in range(len(cells)):
        mark_count += cells[index] > _BLANK
        cells[index] = 0
    return mark_count
