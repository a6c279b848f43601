"""Running the step loop in short bursts, and supplying it with cells, rules and a log."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tmagent.agent import layout
from tmagent.agent.environment import Environment
from tmagent.agent.events import Listener, Observer, Steps
from tmagent.agent.layout import Int64Array
from tmagent.agent.runtime import loop
from tmagent.agent.runtime.interrupts import defer_sigint
from tmagent.batch_size import AdaptiveBatchSize
from tmagent.compiler.program import Program
from tmagent.compiler.rule_index import RuleIndex, build_rule_index, sort_by_priority
from tmagent.compiler.schema import Schema
from tmagent.engines.engine import Engine
from tmagent.errors import WeightsError
from tmagent.tapes.protocol import Page, RuleStore, Span
from tmagent.transformer.frame import TOLERANCE, Ids
from tmagent.transformer.on_demand import compute_last_row

_BURST_SECONDS = 0.03  # keeps Ctrl-C and the live view responsive
_MAX_LOG_ROWS = 2**14  # so that a log stays in the processor's cache
_RING_BUFFER_ROWS = 64  # for observers with `latest_steps_only`


def select_loop(engine: Engine, schema: Schema) -> tuple[loop.StepLoop, object]:
    """Return the step loop that suits `engine`, compiled or not, and its `engine` argument."""
    is_native = engine.machine_code is not None
    has_carry = bool(schema.frame.carried)
    step_loop = loop.build_loop(schema.machine.tapes, schema.policy, has_carry, is_native)
    return jit_compile_if(is_native, step_loop), engine.machine_code or engine.run_checked


def jit_compile_if[Function: Callable[..., Any]](native: bool, function: Function) -> Function:
    """Return `function` compiled by `tmagent.jit` if `native`, or else unchanged.

    Code that follows a run uses this to stay in Python until the run has loaded LLVM.
    """
    if not native:
        return function
    from tmagent.jit import compile_function

    return compile_function(function)


class Stepper:
    """Advances the run in `environment` with `engine`, one burst at a time."""

    def __init__(self, program: Program, engine: Engine, environment: Environment) -> None:
        schema = environment.run_state.schema
        self._program = program
        self._engine = engine
        self._environment = environment
        self._schema = schema
        self._burst_size = AdaptiveBatchSize(_BURST_SECONDS)
        self._is_logging = False
        # With six tokens, either the store or the loop retrieves each rule token.
        self._rule_store: RuleStore | None = None
        self._rule_index: RuleIndex | None = None
        if schema.policy != "six":
            return
        store = environment.store
        counts = len(schema.states), len(schema.symbols)
        if hasattr(store, "store_rules") and isinstance(store, RuleStore):
            self._rule_store = store
            self._stored_rule_rows = sort_by_priority(schema.rules)
            rules = schema.rules[self._stored_rule_rows]
            store.store_rules(np.column_stack([rules["state"], rules["symbol"]]), *counts)
        else:
            self._rule_index = build_rule_index(schema.rules, *counts)

    def run_burst(self, target_step: int, listeners: Sequence[Listener]) -> None:
        """Take steps toward `target_step` for a few hundredths of a second.

        If the run is already at `target_step`, only have the engine decide the next step.

        Raises:
            WeightsError: The engine gave no step, or the run reached its encoding's horizon.
        """
        engine = self._engine
        environment = self._environment
        if engine.schema is not self._schema:  # another run has used the engine since
            engine.bind_schema(self._schema)
        engine.prepare()
        step_loop, loop_engine = select_loop(engine, self._schema)
        exact_steps = self._count_remaining_exact_steps()
        start_time = time.perf_counter()
        start_step = environment.run_state.step_count
        stop_step = min(target_step, start_step + min(self._burst_size.size, exact_steps))
        # Listeners get every step that was taken, unless Ctrl-C comes twice.
        with defer_sigint(engine.uses_program_weights) as pending_signals:
            status = self._call_loop(step_loop, loop_engine, stop_step, listeners)
            while (
                status in (loop.NEEDS_CELLS, loop.PAUSED)
                and environment.run_state.step_count < stop_step
            ):
                if pending_signals:
                    return
                status = self._call_loop(step_loop, loop_engine, stop_step, listeners)
        if status > 0 and not engine.recover(status):
            raise self._create_decoding_error()
        if not exact_steps and target_step > start_step and status == loop.PAUSED:
            raise self._create_horizon_error()
        if environment.run_state.step_count - start_step == self._burst_size.size:
            self._burst_size.record_batch(self._burst_size.size, time.perf_counter() - start_time)

    def _call_loop(
        self,
        step_loop: loop.StepLoop,
        loop_engine: object,
        stop_step: int,
        listeners: Sequence[Listener],
    ) -> int:
        """Call `step_loop` once, give its steps to `listeners`, and return its status."""
        environment = self._environment
        is_interpreted = callable(loop_engine)
        direct_access = not is_interpreted and environment.has_direct_access
        pages = self._load_pages(direct_access)
        run_state = environment.run_state
        start_step = run_state.step_count
        if is_interpreted:
            # Python can raise at any line, so it takes only one step, and on a copy.
            run_state = run_state.copy()
            pages = run_state.pages
            stop_step = min(stop_step, start_step + 1)
        counters = run_state.counters
        log = is_breakpoint = None
        # Each of the logged and the unlogged loop is compiled on first use, so a call that takes
        # no step uses the same one as the call before.
        if stop_step > start_step:
            self._is_logging = bool(listeners)
        if self._is_logging:
            step_count = max(1, stop_step - start_step)
            if all(map(_needs_only_latest_steps, listeners)):
                log = layout.allocate_log(min(step_count, _RING_BUFFER_ROWS), len(pages))
            else:
                log = layout.allocate_log(min(step_count, _MAX_LOG_ROWS), len(pages))
                stop_step = min(stop_step, start_step + len(log))
            is_breakpoint = self._build_breakpoint_flags(listeners)
        if self._rule_store:
            self._retrieve_stored_rule(self._rule_store, run_state.ids)
        counters[layout.STOP_STEP] = stop_step
        counters[layout.DIRECT_ACCESS] = direct_access
        counters[layout.PAGE_STARTS :] = [page.start for page in pages]
        cells = tuple(page.cells for page in pages)
        status = step_loop(
            loop_engine,
            run_state.ids,
            run_state.carry,
            counters,
            cells,
            self._rule_index,
            log,
            is_breakpoint,
        )
        if is_interpreted:
            environment.record_step(run_state)
        if log is not None and run_state.step_count > start_step:
            self._emit_steps(listeners, log, start_step, run_state.step_count)
        return status

    def _build_breakpoint_flags(self, listeners: Sequence[Listener]) -> NDArray[np.bool_]:
        """Return, for each state, whether it is a breakpoint of one of `listeners`."""
        is_breakpoint = np.zeros(len(self._schema.states), bool)
        for listener in listeners:
            if isinstance(listener, Observer) and listener.breakpoints:
                is_breakpoint[list(listener.breakpoints)] = True
        return is_breakpoint

    def _load_pages(self, direct_access: bool) -> tuple[Page, ...]:
        """Return a page for each tape that covers its window, making an access if one is due."""
        environment = self._environment
        run_state = environment.run_state
        is_stale = run_state.counters[layout.STEPS_SINCE_REFILL] == layout.STALE
        if run_state.pages and not is_stale and not direct_access:
            return run_state.pages
        starts = run_state.ids[self._schema.addresses.start].tolist()
        width = self._schema.window_cell_count
        windows = [Span(tape, start, start + width) for tape, start in enumerate(starts)]
        return environment.map_pages(windows) if direct_access else environment.fetch_pages(windows)

    def _retrieve_stored_rule(self, rule_store: RuleStore, ids: Ids) -> None:
        """Write to `ids` the rule token that `rule_store` retrieves for them."""
        addresses = self._schema.addresses
        row = rule_store.retrieve_rule(int(ids[addresses.state]), ids[addresses.read].tolist())
        ids[addresses.rule] = 0 if row is None else self._stored_rule_rows[row] + 1

    def _emit_steps(
        self, listeners: Sequence[Listener], log: Int64Array, start_step: int, stop_step: int
    ) -> None:
        step_count = stop_step - start_step
        has_wrapped = step_count > len(log)
        log = np.roll(log, -step_count, axis=0) if has_wrapped else log[:step_count]
        steps = Steps(self._program, stop_step - len(log), self._schema.window_cell_count, log)
        for listener in listeners:
            listener(steps)

    def _count_remaining_exact_steps(self) -> int:
        """Return how many more steps are certain to be exact, or a whole burst's if all are."""
        horizon = self._program.horizon
        if horizon is None:
            return self._burst_size.size
        run_state = self._environment.run_state
        remaining_steps = horizon.steps - run_state.step_count
        remaining_cells = horizon.cells - max(map(abs, run_state.heads))
        return max(0, min(remaining_steps, remaining_cells))

    def _create_horizon_error(self) -> WeightsError:
        horizon = self._program.horizon
        assert horizon is not None
        step_count = self._environment.run_state.step_count
        return WeightsError(
            f"stopped after {step_count:,} steps: the paper's encoding is exact "
            f"only for {horizon.steps:,} steps, within {horizon.cells:,} cells of the start",
            hint="--encoding compact is exact without end",
        )

    def _create_decoding_error(self) -> WeightsError:
        run_state = self._environment.run_state
        schema = self._schema
        step = run_state.step_count + 1
        if not self._engine.uses_program_weights:
            return WeightsError(f"the {self._engine.name} engine gave no step {step:,}")
        output = compute_last_row(self._program.model, schema.embed(run_state.ids, run_state.carry))
        output = schema.network.to_layout_basis(output)
        cause = f"at step {step:,} the output is not within {TOLERANCE} of any code"
        for readout in schema.frame.readouts:
            if readout.nearest(output) < 0:
                cause += f": {readout.name} = {np.array2string(output[readout.slot], precision=3)}"
                break
        hint = f"`tmagent inspect --step {step}` shows where these weights go wrong"
        return WeightsError(cause, hint=hint)


def _needs_only_latest_steps(listener: Listener) -> bool:
    return isinstance(listener, Observer) and listener.latest_steps_only
