"""What decides the steps of a scored run: a language model, or the baseline with no memory."""

import json
from collections import Counter, deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from tmagent.client import Json, Reply, ToolCall
from tmagent.compiler.schema import Action, Context
from tmagent.oracles.protocol import OracleCall
from tmagent.studies.evaluation.prompt_builder import PromptBuilder, build_direct_prompt
from tmagent.studies.evaluation.prompts import get_tool_names
from tmagent.studies.evaluation.recall import MOVE_OFFSETS, RecallTracker
from tmagent.studies.evaluation.replies import (
    Answer,
    get_final_text,
    parse_actions,
    parse_answer,
    parse_query,
    parse_symbols,
)
from tmagent.studies.evaluation.scores import Trial
from tmagent.studies.evaluation.scoring_engine import compute_expected_action
from tmagent.studies.evaluation.study import NoAnswerError, Outcome, Prompt, TrialSession
from tmagent.studies.evaluation.tasks import Task


class _Vote[Decision](NamedTuple):
    decision: Decision | None
    right_call_count: int
    tool_error: Outcome | None = None


class ModelCaller:
    """Gets decisions from one trial's model: it takes the votes and answers the tool calls."""

    def __init__(self, session: TrialSession, trial: Trial, task: Task, vote_count: int) -> None:
        self._session = session
        self._trial = trial
        self._task = task
        self._vote_count = vote_count
        self._tool_names = get_tool_names(task.machine)
        self._latest_text = ""

    def request_answer(self, max_steps: int) -> Answer:
        """Ask for the result of the whole run. Raises `NoAnswerError` if there is none."""
        task = self._task
        prompt = build_direct_prompt(task.machine, task.input, max_steps)
        parse = partial(parse_answer, task.machine)
        return self._take_votes(prompt, parse, task.oracle_calls)

    def request_actions(self, prompt: Prompt, due_calls: Sequence[OracleCall]) -> Sequence[Action]:
        """Ask for the steps of one call. Raises `NoAnswerError` if there are none."""
        parse = partial(parse_actions, self._task.machine, self._trial.window)
        return self._take_votes(prompt, parse, due_calls)

    def record_unreadable_reply(self) -> None:
        """Count the latest reply as unreadable, and keep its text."""
        self._trial.unreadable_replies += 1
        self._trial.last_unreadable = self._session.model.redact_api_key(self._latest_text)

    def _take_votes[Decision](
        self,
        prompt: Prompt,
        parse: Callable[[str], Decision | None],
        due_calls: Sequence[OracleCall],
    ) -> Decision:
        """Return the most frequent decision among readable replies, and in a tie the earliest."""
        votes: Counter[_Vote[Decision]] = Counter()
        for _ in range(self._vote_count):
            first_reply = self._session.send_prompt(prompt)
            reply, call_count, tool_error = self._answer_tool_calls(prompt, first_reply, due_calls)
            self._latest_text = reply.text
            decision = None if tool_error else parse(get_final_text(reply))
            if decision or tool_error:
                votes[_Vote(decision, call_count, tool_error)] += 1
            else:
                self.record_unreadable_reply()
        self._trial.record_prompt(prompt.instructions + prompt.text, first_reply.prompt_tokens)
        winner = votes.most_common(1)[0][0] if votes else _Vote(None, call_count)
        self._trial.right_oracle_calls += winner.right_call_count
        if winner.decision is None:
            raise NoAnswerError(winner.tool_error or "unreadable")
        return winner.decision

    def _answer_tool_calls(
        self, prompt: Prompt, reply: Reply, due_calls: Sequence[OracleCall]
    ) -> tuple[Reply, int, Outcome | None]:
        """Answer the model's calls while they equal `due_calls`.

        A model's text never reaches an oracle: a wrong query is scored, and is not sent.

        Returns:
            The last reply, the number of right calls, and the misuse of a tool, if any.
        """
        messages: list[Json] = []
        call_count = 0
        while reply.tool_calls:
            messages.append(json.loads(reply.message))
            for call in reply.tool_calls:
                if call_count == len(due_calls):
                    return reply, call_count, "needless_call"
                due = due_calls[call_count]
                if not self._is_right_call(call, due):
                    return reply, call_count, "wrong_query"
                messages.append({"role": "tool", "tool_call_id": call.id, "content": due.answer})
                call_count += 1
            reply = self._session.send_prompt(prompt, messages)
        missed_call = call_count < len(due_calls) and not reply.cut_off
        return reply, call_count, "missed_call" if missed_call else None

    def _is_right_call(self, call: ToolCall, due: OracleCall) -> bool:
        """Return whether `call` names the oracle of `due`, and its query has the same symbols."""
        query = parse_query(call.arguments)
        if call.name != self._tool_names[due.oracle] or not isinstance(query, str):
            return False
        machine = self._task.machine
        return parse_symbols(machine, query) == parse_symbols(machine, due.query)


class ModelPolicy:
    """A `StepPolicy` that asks a language model for each step, or for each window of steps.

    Attributes:
        called_oracle: Whether the latest step directly followed an oracle call.
    """

    def __init__(self, caller: ModelCaller, builder: PromptBuilder) -> None:
        self.called_oracle = False
        self._caller = caller
        self._builder = builder
        self._queued_actions: deque[Action] = deque()

    def handle_event(self, event: object) -> None:
        """Pass one of the agent's events to the prompt builder."""
        self._builder.handle_event(event)

    def choose_action(self, context: Context) -> Action:
        """Return the model's step from `context`. Raises `NoAnswerError` if it gave none."""
        due_calls = self._builder.pending_calls
        self.called_oracle = bool(due_calls)
        if not context.since:
            prompt = self._builder.build_prompt(context)
            self._queued_actions = deque(self._caller.request_actions(prompt, due_calls))
        if not self._queued_actions:  # the reply had too few steps for the window
            self._caller.record_unreadable_reply()
            raise NoAnswerError("unreadable")
        action = self._queued_actions.popleft()
        self._builder.record_step(context, action)
        return action


class NoMemoryPolicy:
    """The baseline: it applies the right rule, and assumes that every other cell is unchanged.

    It is wrong on exactly the recall steps.
    """

    def __init__(self, task: Task) -> None:
        self._table = task.table
        self._initial_tapes = RecallTracker(task.machine, task.input)
        self._follows_oracle_call = False

    def handle_event(self, event: object) -> None:
        """Record an oracle call, whose answer is visible for one step."""
        self._follows_oracle_call |= isinstance(event, OracleCall)

    def choose_action(self, context: Context) -> Action:
        """Return the right step from `context`, but with the initial symbols as `next_read`."""
        action = compute_expected_action(self._table, context)
        next_read = list(action.next_read)
        for tape, move in enumerate(action.move):
            shows_answer = self._follows_oracle_call and tape == len(action.move) - 1
            if move != "S" and not shows_answer:
                cell = context.heads[tape] + MOVE_OFFSETS[move]
                next_read[tape] = self._initial_tapes.get_initial_symbol(tape, cell)
        self._follows_oracle_call = False
        return action._replace(next_read=tuple(next_read))
