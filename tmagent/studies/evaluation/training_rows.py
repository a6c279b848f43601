"""Training data: `eval`'s prompts with their right replies, as the `messages` rows of TRL."""

import copy
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tmagent.agent import start
from tmagent.client import Json
from tmagent.compiler.schema import Action, Context
from tmagent.files import PathLike, write_atomically
from tmagent.formats.load import load
from tmagent.machine.model import Machine
from tmagent.options import DEFAULTS, Options
from tmagent.oracles.protocol import Oracle, OracleCall
from tmagent.studies.evaluation.contexts import ContextPrompt, iter_context_prompts
from tmagent.studies.evaluation.modes import (
    Mode,
    ModeSpecs,
    RuleDisplay,
    check_rule_display,
    parse_modes,
)
from tmagent.studies.evaluation.prompt_builder import PromptBuilder, build_direct_prompt
from tmagent.studies.evaluation.prompts import format_value, get_tool_names
from tmagent.studies.evaluation.scoring_engine import ScoringEngine, compute_expected_action
from tmagent.studies.evaluation.study import Prompt
from tmagent.studies.evaluation.tasks import DEFAULT_SAMPLES, Task, TaskSettings, iter_tasks


def iter_run_rows(
    machine: Machine | PathLike,
    inputs: Sequence[str] | None = None,
    *,
    memory: ModeSpecs | None = None,
    rules: RuleDisplay = "all",
    windows: Sequence[int] = (),
    max_steps: int | None = None,
    oracles: Mapping[str, str | Oracle] | None = None,
    oracle_timeout: float = DEFAULTS.oracle_timeout,
    random: int = 0,
    rename: bool = False,
    lengths: Sequence[int] = (),
    samples: int = DEFAULT_SAMPLES,
    seed: int = 0,
) -> Iterator[Json]:
    """Yield a row for each prompt that `Evaluation` would send to a model that makes no error.

    The arguments are those of `Evaluation`, but `memory` defaults to `retrieval`, or with
    `windows` to those alone.

    Raises:
        InputError: An argument is invalid.
    """
    check_rule_display(rules)
    if memory is None:
        memory = "window" if windows else "retrieval"
    modes = parse_modes(memory, windows)
    settings = TaskSettings(max_steps, random, rename, seed, lengths, samples)
    options = Options(oracles=oracles, oracle_timeout=oracle_timeout)
    for task in iter_tasks(load(machine), inputs, settings, options):
        for mode in modes:
            if mode.memory == "direct":
                yield _build_direct_row(task, settings.step_limit)
            else:
                yield from _iter_step_rows(task, mode, rules, options)


def iter_context_rows(machine: Machine | PathLike, rules: RuleDisplay = "all") -> Iterator[Json]:
    """Yield a row for each distinct six-token prompt: those that `ModelProof` asks.

    Args:
        machine: A deterministic machine with no oracle, its file, or a bundled machine's name.
        rules: Whether a prompt shows `all` rules, or only the `matching` one.

    Raises:
        InputError: The machine's prompts cannot be enumerated.
    """
    return map(build_context_row, iter_context_prompts(load(machine), rules))


def build_context_row(case: ContextPrompt) -> Json:
    """Return the row for one six-token prompt."""
    return _build_row(case.prompt, _encode_action(case.context, case.expected))


def write_rows(path: PathLike, rows: Iterable[Json]) -> int:
    """Write `rows` to `path` as JSON lines, atomically, and return their number."""
    row_count = 0
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8") as file,
    ):
        for row in rows:
            file.write(json.dumps(row) + "\n")
            row_count += 1
    return row_count


@dataclass
class _RecordedCall:
    """One prompt, with the oracle calls and the steps that its reply must contain."""

    prompt: Prompt
    oracle_calls: Sequence[OracleCall]
    steps: list[Json] = field(default_factory=list)


class _RecordingPolicy:
    """A `StepPolicy` that takes the reference steps, and records each as a reply to its prompt."""

    def __init__(self, task: Task, builder: PromptBuilder) -> None:
        self.calls: list[_RecordedCall] = []
        self._table = task.table
        self._builder = builder

    def handle_event(self, event: object) -> None:
        self._builder.handle_event(event)

    def choose_action(self, context: Context) -> Action:
        if not context.since:
            prompt = self._builder.build_prompt(context)
            self.calls.append(_RecordedCall(prompt, self._builder.pending_calls))
        action = compute_expected_action(self._table, context)
        self.calls[-1].steps.append(_encode_action(context, action))
        self._builder.record_step(context, action)
        return action


def _iter_step_rows(task: Task, mode: Mode, rules: RuleDisplay, options: Options) -> Iterator[Json]:
    policy = _RecordingPolicy(task, PromptBuilder(task.machine, task.input, mode, rules))
    # A window that starts within the step limit must still be answered in full.
    extended_task = copy.copy(task)
    extended_task.step_limit += (mode.window or 1) - 1
    engine = ScoringEngine("reference", extended_task, policy, lambda *_: None)
    options = copy.replace(
        options, engine=engine, window=mode.window, max_steps=extended_task.step_limit
    )
    step_count = 0
    with start(task.program, task.input, options) as agent:
        agent.listeners.append(engine.handle_event)
        is_running = True
        while is_running:
            agent.advance()
            is_running = agent.verdict is None
            # While the run continues, the latest call may still gain steps.
            while len(policy.calls) > is_running and step_count < task.step_limit:
                call = policy.calls.pop(0)
                step_count += len(call.steps)
                reply = {"steps": call.steps} if mode.window else call.steps[0]
                tool_messages = _build_tool_messages(task.machine, call.oracle_calls)
                yield _build_row(call.prompt, reply, tool_messages)


def _build_direct_row(task: Task, max_steps: int) -> Json:
    return _build_row(
        build_direct_prompt(task.machine, task.input, max_steps),
        {"tape": list(task.expected.tape), "verdict": task.expected.verdict},
        _build_tool_messages(task.machine, task.oracle_calls),
    )


def _encode_action(context: Context, action: Action) -> Json:
    """Return `action` as a reply. The JSON schema needs all four keys even if no rule applies."""
    if action.next_state is None:
        action = Action(None, context.read, ("S",) * len(context.read), context.read)
    return action._asdict()


def _build_tool_messages(machine: Machine, calls: Sequence[OracleCall]) -> list[Json]:
    """Return the assistant's call and the tool's result for each of `calls`."""
    tool_names = get_tool_names(machine)
    messages: list[Json] = []
    for number, call in enumerate(calls, 1):
        call_id = f"call_{number}"
        function = {"name": tool_names[call.oracle], "arguments": {"query": call.query}}
        tool_call = {"id": call_id, "type": "function", "function": function}
        messages.append({"role": "assistant", "content": "", "tool_calls": [tool_call]})
        messages.append({"role": "tool", "tool_call_id": call_id, "content": call.answer})
    return messages


def _build_row(prompt: Prompt, reply: Json, tool_messages: Sequence[Json] = ()) -> Json:
    reply_message = {"role": "assistant", "content": format_value(reply)}
    row: Json = {"messages": [prompt.to_message(), *tool_messages, reply_message]}
    if prompt.tools:
        row["tools"] = prompt.tools
    return row
