"""One run of a compiled machine: it drives the step loop, calls oracles and reports the result."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any, Self

from tmagent.agent.environment import Environment, trim_blanks
from tmagent.agent.events import Event, Listener, Observer, Step, Steps
from tmagent.agent.inspection import Inspection
from tmagent.agent.result import Loop, Result
from tmagent.agent.runtime.cycles import CycleDetector, get_next_check_interval
from tmagent.agent.runtime.interrupts import defer_sigint
from tmagent.agent.runtime.stepper import Stepper
from tmagent.compiler.cells import pack_written_cell, unpack_symbol
from tmagent.compiler.program import Program
from tmagent.engines.engine import Engine
from tmagent.engines.spec import Backend
from tmagent.errors import InputError, OracleError, WeightsError
from tmagent.machine.model import Machine, Verdict
from tmagent.machine.source_map import UNSUPPORTED_PREFIX, create_unsupported_error
from tmagent.options import Options
from tmagent.oracles.protocol import Meter, OracleCall, create_call_error
from tmagent.tapes.protocol import Page, Span
from tmagent.transformer.frame import Carry, Ids
from tmagent.transformer.model import Floats

_UNLIMITED_STEPS = 2**62

# An oracle as an agent calls it: with the calling machine and the symbols of the query.
type BoundOracle = Callable[[Machine, Sequence[str]], str | bool]


class Agent:
    """A run in progress. `tmagent.start` and `tmagent.reopen` create one.

    Iterate over it to get each `Step`, or call `finish` to run at full speed. Use it in a `with`
    block, so that its tape and oracles are closed. After Ctrl-C or any other exception it is
    between two steps, and can continue.

    Attributes:
        program: The compiled program.
        machine: The program's machine.
        schema: What the ids of a context mean.
        engine_instance: The `Engine` that takes the steps.
        max_steps: The step limit, counted from the start of the run. 0 disables it.
        listeners: Functions and `Observer`s. Each gets every `Steps` block and `OracleCall`.
        loop: The proof that the run never halts, once one is found.
    """

    def __init__(
        self,
        program: Program,
        options: Options,
        engine: Engine,
        environment: Environment,
        oracles: Mapping[str, BoundOracle],
    ) -> None:
        self.program = program
        self.machine = program.machine
        self.schema = environment.run_state.schema
        self.engine_instance = engine
        self.max_steps = options.max_steps
        self.listeners: list[Listener] = []
        self.loop: Loop | None = None
        self.resources = ExitStack()  # closed with the agent
        self._options = options
        self._environment = environment
        self._oracles = oracles
        self._stepper = Stepper(program, engine, environment)
        self._elapsed_seconds = 0.0
        self._finish_reported = False
        # A cycle proves an endless run only if steps depend on nothing but the state and symbols.
        has_exact_weights = engine.uses_program_weights and not program.custom
        can_prove_cycles = has_exact_weights and not self.machine.nondeterministic
        self._cycle_detector = CycleDetector() if can_prove_cycles else None

    @property
    def state(self) -> str:
        """The name of the machine's current state."""
        return self._environment.run_state.state

    @property
    def steps(self) -> int:
        """The number of steps taken since the start of the run."""
        return self._environment.run_state.step_count

    @property
    def accesses(self) -> int:
        """The number of times that the context was filled from the environment."""
        return self._environment.run_state.access_count

    @property
    def oracle_calls(self) -> int:
        """The number of answered oracle calls."""
        return self._environment.run_state.oracle_call_count

    @property
    def heads(self) -> list[int]:
        """The position of each tape's head. Every head starts on cell 0."""
        return self._environment.run_state.heads

    @property
    def engine(self) -> str:
        """The name of the engine in use, such as `numpy` or `native`."""
        return self.engine_instance.name

    @property
    def roles(self) -> list[str]:
        """The role of each token in the context, such as `rule` or `current`."""
        return self.schema.frame.roles

    @property
    def verdict(self) -> Verdict | None:
        """How the run ended, or None while it can continue.

        That no rule applies is known only once a step has been tried; see `peek_step`.
        """
        if self.loop and self._options.stop_at_loop:
            return "limit"
        return self._environment.run_state.get_verdict(self.max_steps)

    def advance(self, steps: int = 1) -> int:
        """Take steps at full speed, with the oracle calls that they lead to.

        Args:
            steps: The maximum number of steps to take.

        Returns:
            The number of steps taken, which is lower if the run ended.

        Raises:
            RunError: The tape backend, an oracle or the weights failed.
        """
        steps_before = self.steps
        start_time = time.perf_counter()
        target_step = min(steps_before + steps, self._step_limit)
        try:
            while self.verdict is None and (self._oracle_pending or self.steps < target_step):
                self._advance_toward(target_step)
        finally:
            self._elapsed_seconds += time.perf_counter() - start_time
        if self.steps >= self._step_limit:
            self.peek_step()  # a run in which no rule applies has halted, even at the limit
        return self.steps - steps_before

    def peek_step(self) -> bool:
        """Have the engine decide the next step without taking it, and return whether one exists."""
        environment = self._environment
        while not (self.state in self.machine.final_states or environment.run_state.decided):
            self._advance_toward(self.steps)
        return self.verdict in (None, "limit")

    def finish(self) -> Result:
        """Run until the machine halts or reaches the step limit, and return the `Result`.

        Raises:
            RunError: The tape backend, an oracle or the weights failed.
        """
        self.advance(_UNLIMITED_STEPS)
        return self.result()

    def events(self) -> Iterator[Event]:
        """Run to the end one step at a time, and yield each `Access`, `Step` and `OracleCall`."""
        queue: deque[Steps | OracleCall] = deque()
        self.listeners.append(queue.append)
        try:
            while self.verdict is None:
                self.advance()
                while queue:
                    event = queue.popleft()
                    yield from event if isinstance(event, Steps) else [event]
        finally:
            self.listeners.remove(queue.append)

    def __iter__(self) -> Iterator[Step]:
        return (event for event in self.events() if isinstance(event, Step))

    def get_context_ids(self) -> tuple[Ids, Carry]:
        """Return copies of the next step's `ids` and `carry`, as an `Engine` gets them.

        The output ids hold the step if the engine's output decodes, and -1 if not.

        Raises:
            InputError: The run is in a final state, so no step follows.
        """
        if self.state in self.machine.final_states:
            raise InputError(f"the run ended after {self.steps:,} steps, so no context follows")
        with suppress(WeightsError):  # taking the step reports it
            self.peek_step()
        run_state = self._environment.run_state.copy()
        if not run_state.decided:
            run_state.ids[self.schema.output_addresses] = -1
        elif self.engine_instance.machine_code and self.schema.policy == "six":
            self.engine_instance(run_state.ids, run_state.carry)  # the loop kept it in registers
        return run_state.ids, run_state.carry

    def context(self) -> Floats:
        """Return the input of the next forward pass, [tokens, d], whose rows `roles` names.

        Raises:
            InputError: The run is in a final state.
        """
        return self.schema.embed(*self.get_context_ids())

    def inspect(self) -> Inspection:
        """Return the next forward pass through the program's weights, with its activations.

        Raises:
            InputError: The run is in a final state.
        """
        return Inspection(self.program, self.schema, self.steps + 1, *self.get_context_ids())

    def cells(self, tape: int, start: int, stop: int) -> list[str]:
        """Return the symbols in some cells. This does not count as an access.

        Args:
            tape: The tape's index, from 0.
            start: The position of the first cell, which may be negative.
            stop: The position after the last cell.
        """
        symbol_ids = unpack_symbol(self._environment.read_span(Span(tape, start, stop)))
        return [self.program.symbols[symbol_id] for symbol_id in symbol_ids.tolist()]

    def get_page(self, tape: int) -> Page:
        """Return the used cells of `tape`, packed. They are valid only until the next step."""
        return self._environment.read_tape(tape)

    def result(self) -> Result:
        """Commit the run and return its `Result`. Before the end, the verdict is `interrupted`."""
        result = self._build_result()
        if result.state.startswith(UNSUPPORTED_PREFIX):
            source_map = self.machine.source_map
            raise create_unsupported_error(self.state, result.tape, self.machine.name, source_map)
        if self.verdict and not self._finish_reported:
            self._finish_reported = True
            for listener in self.listeners:
                if isinstance(listener, Observer):
                    listener.on_finish(result)
        return result

    def close(self) -> None:
        """Commit the run, and release its tape and oracles."""
        self.resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: Any) -> None:
        self.resources.__exit__(*exception_info)

    @property
    def _step_limit(self) -> int:
        return min(self.max_steps or _UNLIMITED_STEPS, _UNLIMITED_STEPS)

    @property
    def _oracle_pending(self) -> bool:
        return self._environment.run_state.oracle_pending

    def _build_result(self) -> Result:
        visible_tapes = range(self.machine.visible_tape_count)
        cells = [trim_blanks(self.get_page(tape).cells) for tape in visible_tapes]
        return Result(
            verdict=self.verdict or "interrupted",
            state=self.state,
            steps=self.steps,
            accesses=self.accesses,
            oracle_calls=self.oracle_calls,
            longest_query=self._environment.run_state.longest_query,
            context_tokens=self.program.context_tokens,
            engine=self.engine,
            seconds=self._elapsed_seconds,
            machine=self.machine,
            cells=cells,
            loop=self.loop,
        )

    def _advance_toward(self, target_step: int) -> None:
        """Make the pending oracle call, or else run one short burst of steps."""
        if self._oracle_pending:
            self._call_oracle()
            return
        listeners = [
            listener
            for listener in self.listeners
            if not isinstance(listener, Observer) or listener.wants_steps
        ]
        detector = self._cycle_detector
        if detector is None or target_step == self.steps:
            self._stepper.run_burst(target_step, listeners)
            return
        interval = get_next_check_interval(self.steps, self._step_limit, self._options.stop_at_loop)
        if self.steps < interval.start:
            self._stepper.run_burst(min(target_step, interval.start), listeners)
            return
        self._stepper.run_burst(min(target_step, interval.stop), [detector, *listeners])
        if self.steps == interval.stop and self.verdict is None and not self._oracle_pending:
            pages = [self.get_page(tape) for tape in range(self.machine.tapes)]
            is_native = self.engine == Backend.NATIVE
            if proof := detector.prove_cycle(self.steps, pages, native=is_native):
                period, shifts = proof
                self.loop = Loop.from_shifts(period, shifts[: self.machine.visible_tape_count])

    def _call_oracle(self) -> None:
        """Send the last tape to the current state's oracle, and replace it by the answer."""
        machine = self.machine
        name = dict(machine.queries)[self.state]
        oracle = self._oracles[name]
        symbol_ids = trim_blanks(self.get_page(machine.tapes - 1).cells)
        symbols = [machine.alphabet[symbol_id] for symbol_id in symbol_ids.tolist()]
        meter = Meter(self._options.max_calls, self._options.max_query, self.oracle_calls)
        try:
            call = meter.ask(
                name, lambda _: oracle(machine, symbols), machine.join_symbols(symbols)
            )
        except OracleError as error:
            self._environment.record_error(error)
            raise
        answer_cells = _encode_answer(machine, call)
        with defer_sigint():
            self._environment.record_answer(call.query, answer_cells)
            if self._cycle_detector:
                self._cycle_detector.on_oracle_call(call)
            for listener in self.listeners:
                listener(call)
        self._environment.commit_state()


def _encode_answer(machine: Machine, call: OracleCall) -> list[int]:
    """Return the answer of `call` as packed cells in the alphabet of `machine`."""
    symbol_ids = {symbol: index for index, symbol in enumerate(machine.alphabet)}
    try:
        symbols = machine.split_symbols(call.answer)
        return [pack_written_cell(symbol_ids[symbol]) for symbol in symbols]
    except KeyError as error:
        cause = f"its answer has the symbol {error}, which is not in the machine's alphabet"
        hint = "list it under `symbols:`"
        raise create_call_error(call.oracle, call.query, cause, hint) from None
    except InputError as error:  # the answer can be split into symbols in two ways
        cause = f"its answer is ambiguous: {error.cause}"
        raise create_call_error(call.oracle, call.query, cause, error.hint) from None
