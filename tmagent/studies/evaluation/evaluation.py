"""An evaluation: each input with the two reference engines, then with each model in each mode."""

import copy
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import product
from typing import override

from tmagent.agent import Agent, prepare_program, start
from tmagent.client import FunctionModel, Json
from tmagent.compiler.schema import Context
from tmagent.errors import InputError, OracleError, require_extra
from tmagent.files import PathLike
from tmagent.formats.load import load
from tmagent.machine.model import Machine
from tmagent.options import DEFAULTS, Options
from tmagent.oracles.protocol import Oracle
from tmagent.studies.evaluation.modes import (
    Mode,
    ModeSpecs,
    RuleDisplay,
    check_rule_display,
    parse_modes,
)
from tmagent.studies.evaluation.policies import ModelCaller, ModelPolicy, NoMemoryPolicy
from tmagent.studies.evaluation.prompt_builder import PromptBuilder
from tmagent.studies.evaluation.prompts import format_six_tokens
from tmagent.studies.evaluation.replies import Answer, create_answer
from tmagent.studies.evaluation.scores import Row, RowKey, Trial, summarize_trials
from tmagent.studies.evaluation.scoring_engine import Judgement, ScoringEngine, StepPolicy
from tmagent.studies.evaluation.study import (
    DEFAULT_MODES,
    Models,
    PlannedTrial,
    Study,
    TrialSession,
)
from tmagent.studies.evaluation.tasks import DEFAULT_SAMPLES, Task, TaskSettings, iter_tasks
from tmagent.tapes.registry import open_tape
from tmagent.tapes.url import parse_tape_url

# The reference rows, which make no call.
NO_MEMORY = Mode("no memory")
TRANSFORMER = Mode("transformer")

_VOTING_TEMPERATURE = 0.7  # at 0, every vote would be the same


@dataclass(frozen=True)
class TrialStart:
    """An event: a run starts."""

    memory: str
    input: str
    model: str | None
    window: int | None


class Evaluation(Study[Trial]):
    """Measures how long language models simulate a machine correctly, in several memory modes.

    Nothing is sent before `run`. However that ends, `rows` and `trials` hold what was done.
    `listeners` also receive the agents' events.

    Args:
        machine: A deterministic machine, its file, or a bundled machine's name.
        models: An `Endpoint`, or a function from a list of messages to text. For several models,
            a list of those, or a mapping from names to functions.
        inputs: By default those of the machine's tests, or else the machine's own.
        memory: The modes: names as in `--memory`, and functions of a `History`. By default
            `direct`, `full` and `retrieval`; with `rules="matching"`, only the last two.
        rules: Whether a prompt for one step shows `all` rules, or only the `matching` one.
        windows: Adds a `window` mode for each of these sizes.
        votes: The calls for each step, of which the majority counts.
        temperature: By default 0, or 0.7 with several votes.
        max_steps: The step limit of a run. By default 200, or 100,000 for inputs of `machine`
            that `lengths` draws.
        tape: The URL of the tape backend for the models' runs.
        oracles: The oracles' specs or functions, by name.
        oracle_timeout: The seconds allowed for one oracle call.
        random: The number of random machines, of the size of `machine`, to run in its place.
        rename: Whether to give states and symbols new names for each input.
        lengths: Draws valid inputs of these lengths, and gives a row for each length.
        samples: The number of inputs of each length.
        seed: Determines random machines, new names and drawn inputs.
        jobs: The number of runs that are in progress at once.

    Raises:
        InputError: An argument is invalid.
    """

    def __init__(
        self,
        machine: Machine | PathLike,
        models: Models,
        inputs: Sequence[str] | None = None,
        *,
        memory: ModeSpecs | None = None,
        rules: RuleDisplay = "all",
        windows: Sequence[int] = (),
        votes: int = 1,
        temperature: float | None = None,
        max_steps: int | None = None,
        tape: str = "memory",
        oracles: Mapping[str, str | Oracle] | None = None,
        oracle_timeout: float = DEFAULTS.oracle_timeout,
        random: int = 0,
        rename: bool = False,
        lengths: Sequence[int] = (),
        samples: int = DEFAULT_SAMPLES,
        seed: int = 0,
        jobs: int = 1,
    ) -> None:
        if temperature is None:
            temperature = _VOTING_TEMPERATURE if votes > 1 else 0.0
        super().__init__(models, temperature, jobs)
        if memory is None:
            memory = DEFAULT_MODES if rules == "all" else ("full", "retrieval")
        self.machine = load(machine)
        self.modes = parse_modes(memory, windows)
        self.rules = rules
        self.votes = votes
        self.windows = sorted(set(windows))
        self.lengths = sorted(set(lengths))
        self.settings = TaskSettings(max_steps, random, rename, seed, self.lengths, samples)
        self.subject = f"random machines like {self.machine.name}" if random else self.machine.name
        self.sends_schema = not self.machine.queries
        self._options = Options(tape=tape, oracles=oracles, oracle_timeout=oracle_timeout)
        self._check_arguments()
        self.tasks = list(iter_tasks(self.machine, inputs, self.settings, self._options))
        for window in self.windows:  # one that is too large is refused before any call
            prepare_program(self.machine, None, None, window)

    @property
    def rows(self) -> list[Row]:
        """A row for each model, mode and length, then the rows `no memory` and `transformer`."""
        return self.summarize_trials(by_length=bool(self.lengths))

    @property
    def recall_step_count(self) -> int:
        """The recall steps in the right runs. With none, no mode needs memory."""
        return sum(task.recall_step_count for task in self.tasks)

    def run(self, run_agent: Callable[[Agent], object] | None = None) -> list[Row]:
        """Run every trial, and return `rows`.

        Args:
            run_agent: Runs each of a model's agents to its end, in this thread: a live view, say.

        Raises:
            CallCapError: An endpoint's `max_calls` was reached.
            RunError: An endpoint, an oracle, a tape or a memory policy failed.
        """
        if run_agent and self.jobs > 1:
            raise InputError("a live view shows one run at a time", hint="leave out --jobs")
        self._run_agent = run_agent or Agent.finish
        self._start_time = time.strftime("%Y%m%dT%H%M%S")
        self._run_trials(in_this_thread=run_agent is not None)
        return self.rows

    def summarize_trials(self, *, by_length: bool) -> list[Row]:
        """Return a row for each model and mode, and with `by_length` for each length."""
        trials_by_key: dict[RowKey, list[Trial]] = defaultdict(list)
        for trial in self.trials:
            length = trial.length if by_length else None
            trials_by_key[RowKey(trial.model, trial.memory, trial.window, length)].append(trial)
        series = [*product(self.models, self.modes), (None, NO_MEMORY), (None, TRANSFORMER)]
        lengths: Sequence[int | None] = self.lengths if by_length else [None]
        keys = [
            RowKey(model, mode.memory, mode.window, length)
            for (model, mode), length in product(series, lengths)
        ]
        return [summarize_trials(key, trials_by_key[key]) for key in keys]

    @override
    def to_dict(self) -> Json:
        """Return the settings, the rows and the trials as JSON values."""
        return {
            "machine": self.machine.name,
            "rules": self.rules,
            "votes": self.votes,
            **asdict(self.settings),
            "max_steps": self.settings.step_limit,
            "recall_steps": self.recall_step_count,
            **super().to_dict(),
            "rows": [asdict(row) for row in self.rows],
            "trials": [asdict(trial) for trial in self.trials],
        }

    def _check_arguments(self) -> None:
        check_rule_display(self.rules)
        if self.votes < 1:
            raise InputError(f"a step needs at least one vote, not {self.votes}")
        has_function = any(isinstance(model, FunctionModel) for model in self.models.values())
        if has_function and self.machine.queries:
            cause = f"{self.machine.name} calls an oracle, and a function cannot make a tool call"
            raise InputError(cause, hint="serve the model, and pass an Endpoint")
        open_tape(self._options.tape).close()
        with require_extra("eval", "scipy"):  # the intervals need it, after the calls are paid for
            import scipy.special  # noqa: F401

    @override
    def _plan_trials(self) -> Iterator[PlannedTrial[Trial]]:
        """Yield the trials input by input, so that modes are comparable after an early stop."""
        series = [(None, TRANSFORMER), (None, NO_MEMORY), *product(self.models, self.modes)]
        first_numbers: dict[tuple[Machine, str], int] = {}
        for number, task in enumerate(self.tasks, 1):
            first_number = first_numbers.setdefault((task.machine, task.input), number)
            for model, mode in series:
                trial = Trial(
                    mode.memory,
                    task.label,
                    task.expected,
                    machine=task.machine.name,
                    window=mode.window,
                    length=task.length,
                    task=first_number,
                    model=model,
                )
                steps_per_call = None if mode.memory == "direct" else mode.window or 1
                call_count = 0 if model is None else task.count_calls(steps_per_call) * self.votes
                run = partial(self._run_task, trial, task, mode, number)
                yield PlannedTrial(trial, task.sample_key, call_count, run)

    def _run_task(
        self, trial: Trial, task: Task, mode: Mode, number: int, session: TrialSession
    ) -> bool:
        session.emit_event(TrialStart(trial.memory, trial.input, trial.model, trial.window))
        caller = ModelCaller(session, trial, task, self.votes)
        if mode.memory == "direct":
            trial.answer = caller.request_answer(self.settings.step_limit)
            return trial.answer == trial.expected
        policy: StepPolicy | None = None
        if mode == NO_MEMORY:
            policy = NoMemoryPolicy(task)
        elif mode != TRANSFORMER:
            policy = ModelPolicy(caller, PromptBuilder(task.machine, task.input, mode, self.rules))
        try:
            trial.answer = self._run_steps(trial, task, number, session, policy)
        except OracleError:
            if not trial.first_error:  # after a wrong step, the query may well be invalid
                raise
        return trial.answer == trial.expected

    def _run_steps(
        self,
        trial: Trial,
        task: Task,
        number: int,
        session: TrialSession,
        policy: StepPolicy | None,
    ) -> Answer:
        def record_judgement(judgement: Judgement, context: Context) -> None:
            if policy is None:
                text = format_six_tokens(task.machine, context, "matching")
                trial.record_prompt(text, task.program.context_tokens)
            trial.record_judgement(judgement)
            if isinstance(policy, ModelPolicy) and policy.called_oracle:
                trial.answers_used += judgement.right
            if judgement.given:
                session.emit_event(judgement)
            session.scheduler.raise_if_cancelled()

        is_model = trial.model is not None
        name = f"{trial.model}, {trial.mode}" if is_model else trial.mode
        engine = ScoringEngine(name, task, policy, record_judgement)
        options = copy.replace(
            self._options,
            engine=engine,
            tape=self._get_tape_url(trial, number) if is_model else "memory",
            window=trial.window,
            max_steps=task.step_limit,
        )
        run_agent = self._run_agent if is_model else Agent.finish
        with start(task.program, task.input, options) as agent:
            agent.listeners += [session.emit_event, engine.handle_event]
            run_agent(agent)
            result = agent.result()
        if result.verdict == "interrupted":
            raise KeyboardInterrupt
        return create_answer(result.tapes[0], result.verdict, task.machine.blank)

    def _get_tape_url(self, trial: Trial, number: int) -> str:
        """Return the tape for one run. A durable store holds one run, so each gets its own."""
        url = parse_tape_url(str(self._options.tape))
        run_name = f"{re.sub(r'\W', '', trial.mode)}-{number}"
        if len(self.models) > 1:
            run_name += f"-model{[*self.models].index(str(trial.model)) + 1}"
        if self.first_model.cache:  # the same command will be run again
            run_name += f"-{self._start_time}"
        return url.add_run_suffix(run_name, default_name="eval")
