"""The prompts of one run. `eval`, `dataset` and `verify --model` all get their prompts here."""

from tmagent.compiler.schema import Action, Context
from tmagent.machine.model import Machine
from tmagent.oracles.protocol import OracleCall
from tmagent.studies.evaluation import prompts
from tmagent.studies.evaluation.modes import History, HistoryStep, Mode, RuleDisplay
from tmagent.studies.evaluation.replies import build_answer_schema, build_step_schema
from tmagent.studies.evaluation.study import Prompt

_REPLY_TOKENS_PER_STEP = 40  # for each tape


def build_direct_prompt(machine: Machine, input: str, max_steps: int) -> Prompt:
    """Return the prompt that asks for the result of a whole run."""
    return Prompt(
        prompts.format_direct_instructions(machine, max_steps),
        prompts.format_input(machine, input),
        build_answer_schema(machine),
        prompts.build_tools(machine),
    )


class PromptBuilder:
    """Builds the prompt for each step of one run, in any mode but `direct`.

    Give it the agent's events through `handle_event`, and each step through `record_step`.

    Attributes:
        pending_calls: The oracle call that the model must make before its next step, if any. The
            agent has already made it. The model is shown the last tape as it was before the call,
            so that it can learn the answer only from its own call.
    """

    def __init__(self, machine: Machine, input: str, mode: Mode, rules: RuleDisplay) -> None:
        self.pending_calls: list[OracleCall] = []
        self._machine = machine
        self._mode = mode
        self._rules = rules
        self._input_lines = prompts.format_input(machine, input)
        self._steps: list[HistoryStep] = []
        self._previous_state: str | None = None
        self._previous_action = Action(None)
        symbols, head = machine.parse_input(input if machine.tapes == 1 else "")
        self._last_tape = dict(enumerate(symbols, -head))
        self._template = Prompt(
            instructions=self._format_instructions(),
            text="",
            schema=build_step_schema(machine, mode.window),
            tools=prompts.build_tools(machine),
            extra_tokens=_REPLY_TOKENS_PER_STEP * machine.tapes * ((mode.window or 1) - 1),
        )

    def handle_event(self, event: object) -> None:
        """Record an oracle call that the agent has made."""
        if isinstance(event, OracleCall):
            self.pending_calls = [event]

    def build_prompt(self, context: Context) -> Prompt:
        """Return the prompt for the step, or the window of steps, that starts at `context`."""
        if self.pending_calls:
            context = self._hide_oracle_answer(context)
        lines = self._format_history(context) if self._mode.policy else self._format_cells(context)
        return self._template._replace(text="\n".join(lines))

    def record_step(self, context: Context, action: Action) -> None:
        """Add the step `action`, taken from `context`, to the history."""
        head = context.heads[-1]
        lines = []
        for call in self.pending_calls:
            self._last_tape = dict(enumerate(self._machine.split_symbols(call.answer), head))
            lines.append(prompts.format_oracle_call(call, head))
        if action.next_state is not None:
            self._last_tape[head] = action.write[-1]
        if self._mode.policy:
            step = HistoryStep(
                number=len(self._steps) + 1,
                state=context.state,
                cell=context.heads,
                read=context.read,
                write=action.write,
                move=action.move,
                text="\n".join([*lines, prompts.format_step(context, action)]),
            )
            self._steps.append(step)
        self.pending_calls = []
        self._previous_state = context.state
        self._previous_action = action

    def _format_instructions(self) -> str:
        mode = self._mode
        if mode.window:
            return prompts.format_window_instructions(self._machine, mode.window)
        if mode.policy:
            description = mode.history_description
            return prompts.format_history_instructions(self._machine, self._rules, description)
        return prompts.format_retrieval_instructions(self._machine, self._rules)

    def _format_history(self, context: Context) -> list[str]:
        """Return the input and the model's own steps. No cell of the tape is shown."""
        history = History(self._steps, context.state, context.heads, context.read)
        lines = [self._input_lines, *self._mode.render_history(history)]
        if self._rules == "matching":
            lines += prompts.format_matching_rules(self._machine, context)
        return [*lines, prompts.format_step(context)]

    def _format_cells(self, context: Context) -> list[str]:
        machine = self._machine
        if self._mode.window:
            lines = [prompts.format_window(context)]
        else:
            lines = [prompts.format_six_tokens(machine, context, self._rules)]
        if machine.queries:
            lines.append(prompts.format_query_lines(machine, self._previous_state, self._last_tape))
        return lines

    def _hide_oracle_answer(self, context: Context) -> Context:
        """Return `context` as it was before the oracle's answer replaced the last tape."""
        span = range(context.starts[-1], context.starts[-1] + len(context.cells[-1]))
        cells = tuple(self._last_tape.get(cell, self._machine.blank) for cell in span)
        return context._replace(
            read=self._previous_action.next_read,
            cells=(*context.cells[:-1], cells),
            written=(*context.written[:-1], (True,) * len(cells)),
        )
