"""An `Engine` that delegates each step to a policy and compares it with the reference step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, override

from tmagent.compiler.schema import Action, Context, Schema
from tmagent.engines.engine import Engine
from tmagent.engines.weights import CompiledWeightsEngine
from tmagent.machine.reference import TransitionTable
from tmagent.oracles.protocol import OracleCall
from tmagent.studies.evaluation.recall import MOVE_OFFSETS, RecallTracker
from tmagent.studies.evaluation.study import SERVER_OUTCOMES, NoAnswerError
from tmagent.studies.evaluation.tasks import Task
from tmagent.transformer.frame import DECODED, Carry, Ids


class StepPolicy(Protocol):
    """Whatever decides the steps of a scored run."""

    def choose_action(self, context: Context) -> Action:
        """Return the step from `context`. Raises `NoAnswerError` if there is none."""

    def handle_event(self, event: object) -> None:
        """Receive one of the agent's events."""


@dataclass(frozen=True)
class Judgement:
    """An event: one step, compared with the right step from the same configuration.

    Attributes:
        step: The step's number, from 1.
        right: Whether every field is right.
        given: The model's step, or None if its reply had none.
        expected: The right step.
        right_fields: Whether each field that applies is right. `next_read` is compared with the
            cell that the model's own move reaches, so that a wrong rule is not a memory error.
        recall_age: The age of the write that `next_read` depends on, in a recall step.
    """

    step: int
    right: bool
    given: dict[str, object] | None
    expected: dict[str, object]
    right_fields: dict[str, bool]
    recall_age: int | None


def get_next_symbols(
    context: Context, write: Sequence[str], moves: Sequence[str]
) -> tuple[str, ...]:
    """Return the symbols under the heads after a step from `context` with `write` and `moves`."""
    symbols = []
    for tape, move in enumerate(moves):
        index = context.heads[tape] - context.starts[tape] + MOVE_OFFSETS[move]
        symbols.append(write[tape] if move == "S" else context.cells[tape][index])
    return tuple(symbols)


def compute_expected_action(table: TransitionTable, context: Context) -> Action:
    """Return the reference interpreter's step from `context`."""
    transition = table.get_transition(context.state, context.read)
    if transition is None:
        return Action(None)
    return Action(*transition, get_next_symbols(context, transition.write, transition.move))


class ScoringEngine(Engine):
    """Takes the steps of one task from `policy`, or with None from the compiled weights.

    `on_judgement` receives each step's `Judgement` and context. Give it the agent's events through
    `handle_event`.
    """

    def __init__(
        self,
        name: str,
        task: Task,
        policy: StepPolicy | None,
        on_judgement: Callable[[Judgement, Context], None],
    ) -> None:
        self.name = name
        self._step_limit = task.step_limit
        self._table = task.table
        self._tracker = RecallTracker(task.machine, task.input)
        self._policy = policy
        self._on_judgement = on_judgement
        self._weights = CompiledWeightsEngine("numpy")
        self._step = 0
        self._oracle_answer: str | None = None

    @override
    def bind_schema(self, schema: Schema) -> None:
        super().bind_schema(schema)
        if self._policy is None:
            self._weights.bind_schema(schema)

    def handle_event(self, event: object) -> None:
        """Record an oracle's answer, and pass `event` to the policy."""
        if isinstance(event, OracleCall):
            self._oracle_answer = event.answer
        if self._policy:
            self._policy.handle_event(event)

    @override
    def __call__(self, ids: Ids, carry: Carry) -> int:
        self._step += 1
        context = self.schema.context(ids)
        if self._step > self._step_limit:
            # The agent only asks whether the run would continue, which is not worth a call.
            stay = Action(context.state, context.read, ("S",) * len(context.read), context.read)
            self.schema.put(ids, stay)
            return DECODED
        if self._oracle_answer is not None:
            self._tracker.record_oracle_answer(self._oracle_answer, context.heads[-1])
            self._oracle_answer = None
        if self._policy:
            self.schema.put(ids, self._request_action(self._policy, context))
        elif status := self._weights(ids, carry):
            return status
        action = self.schema.decode_action(ids)
        self._score_action(context, action)
        self._tracker.record_step(context.heads, action.write)
        return DECODED

    def _request_action(self, policy: StepPolicy, context: Context) -> Action:
        try:
            return policy.choose_action(context)
        except NoAnswerError as error:
            if error.outcome not in SERVER_OUTCOMES:
                self._score_action(context, None)
            raise

    def _score_action(self, context: Context, given: Action | None) -> None:
        expected = compute_expected_action(self._table, context)
        # Where no rule applies, only `next_state` has a right value.
        fields = ("next_state", "write", "move") if expected.move else ("next_state",)
        right_fields = {
            field: given is not None and getattr(given, field) == getattr(expected, field)
            for field in fields
        }
        moves = (given or expected).move
        if moves:
            right_fields["next_read"] = given is not None and given.next_read == get_next_symbols(
                context, given.write, moves
            )
        judgement = Judgement(
            step=self._step,
            right=given == expected,
            given=given._asdict() if given else None,
            expected=expected._asdict(),
            right_fields=right_fields,
            recall_age=self._tracker.get_recall_age(context.heads, moves),
        )
        self._on_judgement(judgement, context)
