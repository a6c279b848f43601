"""The tasks of an evaluation: a machine, an input, and the reference interpreter's run."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice, pairwise
from random import Random

from tmagent.agent import open_bound_oracles, prepare_program
from tmagent.compiler.program import Program
from tmagent.errors import InputError, check_limit, check_range
from tmagent.machine.model import Machine
from tmagent.machine.reference import Interpreter, TransitionTable
from tmagent.options import Options
from tmagent.oracles.protocol import Meter, OracleCall
from tmagent.studies.evaluation.inputs import InputSampler
from tmagent.studies.evaluation.recall import RecallTracker
from tmagent.studies.evaluation.replies import create_answer
from tmagent.studies.evaluation.study import assign_sample_keys
from tmagent.studies.evaluation.variants import iter_random_machines, rename_machine

DEFAULT_MAX_STEPS = 200
DEFAULT_SAMPLES = 5
MAX_STEPS = 100_000
MAX_LENGTH = 100_000
MAX_SAMPLES = 100_000
MAX_DRAWN_SYMBOLS = 10_000_000
MAX_RANDOM_MACHINES = 10_000

_RANDOM_INPUT_LENGTH = 8


@dataclass(frozen=True)
class TaskSettings:
    """Which tasks to create. `Evaluation` documents the fields."""

    max_steps: int | None = None
    random: int = 0
    rename: bool = False
    seed: int = 0
    lengths: Sequence[int] = ()
    samples: int = DEFAULT_SAMPLES

    def __post_init__(self) -> None:
        check_range("an evaluation's step limit", self.step_limit, 1, MAX_STEPS)
        check_range("the number of random machines", self.random, 0, MAX_RANDOM_MACHINES)
        check_range("the number of inputs for each length", self.samples, 1, MAX_SAMPLES)
        for length in self.lengths:
            check_range("an input's length", length, 0, MAX_LENGTH)
        symbol_count = sum(self.lengths) * self.samples * max(1, self.random)
        check_limit("the drawn inputs would have", symbol_count, "symbols", MAX_DRAWN_SYMBOLS)

    @property
    def step_limit(self) -> int:
        """`max_steps` or its default. Inputs drawn by length run to the end, if they have one."""
        if self.max_steps is not None:
            return self.max_steps
        return MAX_STEPS if self.lengths and not self.random else DEFAULT_MAX_STEPS


class Task:
    """One input, with the result of the reference interpreter.

    Attributes:
        program: The compiled machine, whose alphabet includes the input's symbols.
        input: The input as it is run, after any renaming.
        label: The input as it was given or drawn.
        length: The input's length, if it was drawn by length.
        sample_key: Distinguishes this task's cached replies from those of equal tasks.
        expected: The right answer.
        oracle_calls: The oracle calls of the right run.
        recall_step_count: The number of recall steps in the right run.
        step_limit: The number of steps after which a run that has diverged is stopped.
    """

    def __init__(
        self,
        program: Program,
        input: str,
        *,
        label: str,
        length: int | None,
        sample_key: tuple[str, int],
        max_steps: int,
        options: Options,
    ) -> None:
        self.program = program
        self.machine = program.machine
        self.table = TransitionTable(self.machine)
        self.input = input
        self.label = label
        self.length = length
        self.sample_key = sample_key
        self.oracle_calls: list[OracleCall] = []
        self.recall_step_count = 0
        self._oracle_call_steps: list[int] = []
        interpreter = self._run_reference(max_steps, options)
        verdict = interpreter.verdict or "limit"
        self.expected = create_answer(interpreter.tapes[0], verdict, self.machine.blank)
        # Deciding that no rule applies is one more step for a model.
        is_stuck = verdict != "limit" and interpreter.state not in self.machine.final_states
        self._decision_count = interpreter.steps + is_stuck
        self.step_limit = max(self._decision_count, min(max_steps, 2 * self._decision_count + 10))

    def count_calls(self, steps_per_call: int | None) -> int:
        """Return the calls that a model with no error needs. With None, one call takes all steps.

        Each use of a tool costs one more call.
        """
        if steps_per_call is None:
            return 1 + len(self.oracle_calls)
        boundaries = [0, *self._oracle_call_steps, self._decision_count]
        segment_lengths = [end - start for start, end in pairwise(boundaries)]
        tool_call_count = sum(length > 0 for length in segment_lengths[1:])
        return tool_call_count + sum(math.ceil(steps / steps_per_call) for steps in segment_lengths)

    def _run_reference(self, max_steps: int, options: Options) -> Interpreter:
        machine = self.machine
        tracker = RecallTracker(machine, self.input)

        def call_oracle(name: str, query: str) -> str:
            symbols = [machine.blank if cell is None else cell for cell in interpreter.tapes[-1]]
            call = Meter().ask(name, lambda _: oracles[name](machine, symbols), query)
            self.oracle_calls.append(call)
            self._oracle_call_steps.append(interpreter.steps)
            return call.answer

        with open_bound_oracles(machine, options) as oracles:
            functions = {name: partial(call_oracle, name) for name in oracles}
            interpreter = Interpreter(machine, self.input, functions)
            while interpreter.steps < max_steps:
                heads = tuple(interpreter.heads)
                transition = interpreter.step()
                if transition is None:
                    break
                self.recall_step_count += tracker.get_recall_age(heads, transition.move) is not None
                tracker.record_step(heads, transition.write)
                if self._oracle_call_steps[-1:] == [interpreter.steps]:
                    answer = self.oracle_calls[-1].answer
                    tracker.record_oracle_answer(answer, interpreter.heads[-1])
        return interpreter


def check_deterministic(machine: Machine) -> None:
    """Raise `InputError` if a step of `machine` can have several right answers."""
    if machine.nondeterministic:
        cause = f"{machine.name} is nondeterministic, so a step has no one right answer"
        raise InputError(cause, hint="use a deterministic machine")


def iter_tasks(
    machine: Machine, inputs: Sequence[str] | None, settings: TaskSettings, options: Options
) -> Iterator[Task]:
    """Yield the tasks that `settings` describe, with the oracles that `options` bind.

    Without `inputs` or lengths, the inputs are those of the machine's tests, or else its own.

    Raises:
        InputError: The machine is nondeterministic, or the inputs cannot be drawn.
    """
    check_deterministic(machine)
    given_inputs = [inputs] if isinstance(inputs, str) else inputs or []
    if given_inputs and settings.lengths:
        raise InputError("--lengths draws the inputs, so it cannot be combined with given ones")
    compile_once = cache(prepare_program)
    cases = _iter_cases(machine, given_inputs, settings)
    keyed_cases = assign_sample_keys(cases, lambda case: f"{case[0].name} {case[1]}")
    for (source, label), sample_key in keyed_cases:
        length = len(source.parse_input(label)[0]) if settings.lengths else None
        input = label
        if settings.rename:
            source, input = rename_machine(source, label, Random(f"{settings.seed} {sample_key}"))
        yield Task(
            prepare_program(compile_once(source), input),
            input,
            label=label,
            length=length,
            sample_key=sample_key,
            max_steps=settings.step_limit,
            options=options,
        )


def _iter_cases(
    machine: Machine, inputs: Sequence[str], settings: TaskSettings
) -> Iterator[tuple[Machine, str]]:
    """Yield each machine to run with each of its inputs."""

    def get_inputs(source: Machine) -> Sequence[str]:
        if inputs:
            return inputs
        if settings.lengths:
            sampler = InputSampler(source)
            seed = source.name if settings.random else settings.seed
            return [
                input
                for length in sorted(set(settings.lengths))
                for input in sampler.sample_inputs(length, settings.samples, seed)
            ]
        if settings.random:
            symbols = Random(source.name).choices(source.alphabet, k=_RANDOM_INPUT_LENGTH)
            return [source.join_symbols(symbols)]
        return [case.input for case in source.tests] or [source.input]

    if not settings.random:
        yield from ((machine, input) for input in get_inputs(machine))
        return
    candidates = iter_random_machines(machine, get_inputs, settings.seed, settings.step_limit)
    for source, source_inputs in islice(candidates, settings.random):
        yield from ((source, input) for input in source_inputs)
