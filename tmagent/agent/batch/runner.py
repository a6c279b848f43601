"""Runs that share one kernel and one set of pages, thousands of them in each native call."""

import copy
import sys
import time
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tmagent.agent import layout
from tmagent.agent.batch.driver import build_driver
from tmagent.agent.batch.plan import (
    INPUT_START,
    INPUT_STOP,
    MARK_COUNT,
    PERIOD,
    PROGRAM_INDEX,
    SHIFTS,
    STEPS_PER_CALL,
)
from tmagent.agent.layout import Int64Array
from tmagent.agent.result import Loop
from tmagent.agent.run_state import RunState
from tmagent.agent.runtime.cycles import CycleCheckInterval, get_next_check_interval
from tmagent.agent.runtime.stepper import jit_compile_if, select_loop
from tmagent.compiler.context import APPLIES, STATE
from tmagent.compiler.program import Program
from tmagent.compiler.rule_index import RuleIndex
from tmagent.compiler.rules import Rules, build_rule_tokens
from tmagent.compiler.schema import Schema
from tmagent.engines.factory import create_engine
from tmagent.engines.spec import Backend
from tmagent.machine.model import Verdict
from tmagent.options import Options
from tmagent.tapes.protocol import Cells

MAX_BATCHED_STEPS = 2**20  # a longer run needs an `Agent`
MIN_RUNS_TO_COMPILE = 64  # for fewer, compiling costs more than it saves


class BatchResults(NamedTuple):
    """The results of consecutive runs of a plan. Each list has an item for each run.

    Attributes:
        verdicts: The verdict, or None if the run needs more than `MAX_BATCHED_STEPS` steps.
        states: The last state.
        steps: The number of steps taken.
        marks: The number of cells of the first tape that are not blank.
        loops: The proof that the run never halts, if there is one.
        tapes: The run's `Result.cells`. This list is empty if the tapes were discarded.
        seconds: The time that these runs took together.
    """

    verdicts: list[Verdict | None]
    states: list[str]
    steps: list[int]
    marks: list[int]
    loops: list[Loop | None]
    tapes: list[list[Cells]]
    seconds: float


def run_on_shared_kernel(
    programs: Sequence[Program],
    rules: Rules,
    rule_index: RuleIndex,
    plan: Int64Array,
    input_cells: Cells,
    options: Options,
    discard_tapes: bool = False,
) -> Iterator[BatchResults]:
    """Execute the runs of `plan` in order, and yield their results in batches.

    This yields nothing if the runs would not use the native engine, since their steps would then
    cost more than creating an `Agent` for each.

    Args:
        programs: Programs that share one network, with six tokens and no oracles.
        rules: The rules of all the machines, which become one table of rule tokens.
        rule_index: The index of those tokens.
        plan: The runs, from `build_plan`.
        input_cells: The packed cells of all inputs, concatenated.
        options: The options. Only `engine`, `max_steps` and `stop_at_loop` apply.
        discard_tapes: Whether to return no tapes. Cycles are then proved early, which is cheaper
            than proving them at the step limit.
    """
    if options.engine not in (Backend.AUTO, Backend.NATIVE):
        return
    if len(plan) >= MIN_RUNS_TO_COMPILE:
        options = copy.replace(options, engine=Backend.NATIVE)
    first_program = programs[0]
    rule_tokens = build_rule_tokens(first_program.network, rules)
    schema = copy.replace(first_program.schema(), tokens=rule_tokens)
    engine = create_engine(options, schema)
    engine.prepare()
    if not engine.machine_code:
        return

    tape_count = first_program.machine.tapes
    step_limit = options.max_steps or sys.maxsize
    intervals = _list_check_intervals(step_limit, discard_tapes or options.stop_at_loop)
    margin = intervals[-1].stop + 2  # cells on each side of the input
    initial_states = [_create_initial_state(schema, program, margin) for program in programs]
    program_indices = plan[:, PROGRAM_INDEX]
    ids = np.array([state.ids for state in initial_states])[program_indices]
    counters = np.array([state.counters for state in initial_states])[program_indices]
    summaries = np.zeros((len(plan), SHIFTS + 2 * tape_count), np.int64)
    max_input_length = int((plan[:, INPUT_STOP] - plan[:, INPUT_START]).max())
    pages = np.zeros((tape_count, 2 * margin + max_input_length), np.uint16)
    log = layout.allocate_log(max(stop - start for start, stop in intervals), tape_count)
    scratch = np.empty(tape_count + len(log), np.int64)
    output_capacity = 0 if discard_tapes else tape_count * STEPS_PER_CALL + pages.size
    visible_counts = np.array([program.machine.visible_tape_count for program in programs])

    step_loop, loop_engine = select_loop(engine, schema)
    run_plan = jit_compile_if(True, build_driver(tape_count))
    carry = initial_states[0].carry
    step_arguments = step_loop, loop_engine, carry, tuple(pages), rule_index, input_cells
    proof_arguments = np.array(intervals), log, scratch, options.stop_at_loop
    first_run = 0
    while first_run < len(plan):
        output_cells = np.empty(output_capacity, np.uint16)
        run_arguments = [table[first_run:] for table in (plan, ids, counters, summaries)]
        start_time = time.perf_counter()
        run_count = run_plan(*step_arguments, *proof_arguments, *run_arguments, output_cells)
        seconds = time.perf_counter() - start_time
        runs = slice(first_run, first_run + run_count)
        periods = summaries[runs, PERIOD]
        shifts, tape_stops = np.hsplit(summaries[runs, SHIFTS:], 2)
        run_visible_counts = visible_counts[program_indices[runs]].tolist()
        loop_columns = periods.tolist(), run_visible_counts, *shifts.T.tolist()
        verdicts, states = _get_verdicts_and_states(
            initial_states, program_indices[runs], ids[runs], counters[runs], periods, options
        )
        yield BatchResults(
            verdicts,
            states,
            steps=counters[runs, layout.STEPS].tolist(),
            marks=summaries[runs, MARK_COUNT].tolist(),
            loops=list(map(_create_loop, *loop_columns, strict=True)),
            tapes=_split_tapes(output_cells, tape_stops, run_visible_counts),
            seconds=seconds,
        )
        first_run += run_count


def _list_check_intervals(step_limit: int, check_early: bool) -> list[CycleCheckInterval]:
    """Return where an `Agent` would try to prove a cycle. The last interval ends a batched run."""
    last_step = min(step_limit, MAX_BATCHED_STEPS)
    intervals = []
    step = 0
    while step < last_step:
        start, stop = get_next_check_interval(step, step_limit, check_early)
        if stop <= last_step:
            intervals.append(CycleCheckInterval(max(step, start), stop))
        else:
            intervals.append(CycleCheckInterval(last_step, last_step))
        step = stop
    return intervals


def _create_initial_state(shared_schema: Schema, program: Program, margin: int) -> RunState:
    """Return step 0 of `program` on the empty input, for pages that start at cell -`margin`."""
    schema = copy.replace(shared_schema, machine=program.machine, states=program.states)
    run_state = RunState.create_initial(schema)
    run_state.counters[layout.DIRECT_ACCESS] = True
    run_state.counters[layout.PAGE_STARTS :] = -margin
    return run_state


def _get_verdicts_and_states(
    initial_states: Sequence[RunState],
    program_indices: Int64Array,
    ids: Int64Array,
    counters: Int64Array,
    periods: Int64Array,
    options: Options,
) -> tuple[list[Verdict | None], list[str]]:
    """Return each run's verdict and last state.

    Runs are grouped by everything that those depend on, and each group calls `get_verdict` once.
    """
    step_counts = counters[:, layout.STEPS]
    stopped_at_cycle = options.stop_at_loop & (periods > 0)
    step_limits = np.where(stopped_at_cycle, step_counts, min(options.max_steps, 2**62))
    flags = 4 * (step_counts == step_limits) + 2 * counters[:, layout.DECIDED] + ids[:, APPLIES]
    keys = 8 * (ids[:, STATE] * len(initial_states) + program_indices) + flags
    _, representatives, group_indices = np.unique(keys, return_index=True, return_inverse=True)
    outcomes = np.empty((len(representatives), 2), object)  # each group's verdict and state
    for outcome, run in zip(outcomes, representatives, strict=True):
        initial_state = initial_states[program_indices[run]]
        final_state = initial_state._replace(ids=ids[run], counters=counters[run])
        outcome[:] = final_state.get_verdict(step_limits[run]), final_state.state
    return outcomes[group_indices, 0].tolist(), outcomes[group_indices, 1].tolist()


@lru_cache(maxsize=1024)  # a long list of machines has few distinct loops
def _create_loop(period: int, visible_tape_count: int, *shifts: int) -> Loop | None:
    return Loop.from_shifts(period, list(shifts[:visible_tape_count])) if period else None


def _split_tapes(
    output_cells: Cells, tape_stops: Int64Array, visible_counts: list[int]
) -> list[list[Cells]]:
    """Split `output_cells` at `tape_stops` [runs, tapes] into each run's visible tapes."""
    if not len(output_cells):  # the tapes were discarded
        return []
    bounds = [0, *tape_stops.ravel().tolist()]
    cells = output_cells[: bounds[-1]].copy()  # so that the results do not keep the large buffer
    tapes = [cells[start:stop] for start, stop in pairwise(bounds)]
    first_tapes = range(0, len(tapes), tape_stops.shape[1])
    return [
        tapes[first : first + count]
        for first, count in zip(first_tapes, visible_counts, strict=True)
    ]
