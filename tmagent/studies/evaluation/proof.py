"""Proving a chat model right at every length, by asking it every six-token prompt.

The agent keeps the tape, so a prompt holds only the state and the cells around the heads. There
are finitely many such prompts. If the model answers each with the right step, then by induction
on the steps it is right on every input over the machine's alphabet, provided that the server
always gives the same reply to the same request.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from typing import Literal, override

from tmagent.agent import prepare_program
from tmagent.client import Json
from tmagent.errors import EndpointError
from tmagent.files import PathLike
from tmagent.formats.load import load
from tmagent.machine.model import Machine
from tmagent.studies.evaluation.contexts import ContextPrompt, iter_context_prompts
from tmagent.studies.evaluation.modes import RuleDisplay
from tmagent.studies.evaluation.replies import get_final_text, parse_actions
from tmagent.studies.evaluation.study import (
    BaseTrial,
    Model,
    NoAnswerError,
    PlannedTrial,
    Study,
    TrialSession,
)
from tmagent.studies.evaluation.training_rows import build_context_row

ASSUMPTION = "the server is deterministic: it always gives the same reply to the same request"


@dataclass
class PromptTrial(BaseTrial):
    """One prompt. `input` is its text without the instructions, and `expected` the right reply."""

    index: int
    expected: str
    reply: str | None = None


class ModelProof(Study[PromptTrial]):
    """Asks one model every distinct prompt of the mode `retrieval`, at temperature 0.

    Args:
        machine: A deterministic machine with no oracle, its file, or a bundled machine's name.
        model: An `Endpoint`, or a function from a list of messages to text.
        rules: Whether a prompt shows `all` rules, or only the `matching` one. The proof holds for
            evaluations with the same setting.
        jobs: The number of calls in flight.

    Raises:
        InputError: The machine's prompts cannot be enumerated.
    """

    sends_schema = True

    def __init__(
        self,
        machine: Machine | PathLike,
        model: Model,
        *,
        rules: RuleDisplay = "all",
        jobs: int = 1,
    ) -> None:
        super().__init__([model], 0.0, jobs)
        source = load(machine)
        self.cases = list(iter_context_prompts(source, rules))
        self.machine = prepare_program(source).machine  # with the alphabet that the prompts use
        self.subject = self.machine.name
        self.rules = rules

    @property
    def failures(self) -> list[PromptTrial]:
        """The prompts so far that did not get the right step."""
        return [trial for trial in self.trials if trial.outcome not in ("right", "unfinished")]

    @property
    def right_count(self) -> int:
        """The number of prompts so far that got the right step."""
        return sum(trial.outcome == "right" for trial in self.trials)

    @property
    def status(self) -> Literal["proved", "failed", "incomplete"]:
        """`proved` once every prompt is right, and `failed` as soon as one is not."""
        if self.failures:
            return "failed"
        return "proved" if self.complete else "incomplete"

    def run(self) -> bool:
        """Ask every prompt, and return whether the model is proved.

        Raises:
            CallCapError: The endpoint's `max_calls` was reached.
            EndpointError: The endpoint failed, or refused temperature 0.
        """
        self._run_trials()
        return self.status == "proved"

    def iter_failure_rows(self) -> Iterator[Json]:
        """Yield a training row, with the right reply, for each of `failures`."""
        return (build_context_row(self.cases[trial.index]) for trial in self.failures)

    @override
    def to_dict(self) -> Json:
        """Return the result as JSON values, with the keys of `verify --json` where they apply."""
        failures = self.failures
        return {
            "status": self.status,
            "method": "enumeration",
            "assumption": ASSUMPTION,
            "machine": self.machine.name,
            "alphabet": self.machine.alphabet,
            "rules_shown": self.rules,
            "contexts": len(self.cases),
            "right": self.right_count,
            "outcomes": dict(Counter(trial.outcome for trial in self.trials)),
            "counterexample": asdict(failures[0]) if failures else None,
            **super().to_dict(),
        }

    @property
    @override
    def planned_call_count(self) -> int:
        return len(self.cases)

    @override
    def _plan_trials(self) -> Iterator[PlannedTrial[PromptTrial]]:
        for index, case in enumerate(self.cases):
            expected = build_context_row(case)["messages"][-1]["content"]
            name = self.first_model.model
            trial = PromptTrial("retrieval", case.prompt.text, index, expected, model=name)
            yield PlannedTrial(trial, "proof", 1, partial(self._check_prompt, trial, case))

    def _check_prompt(self, trial: PromptTrial, case: ContextPrompt, session: TrialSession) -> bool:
        reply = session.send_prompt(case.prompt)
        if "temperature" in session.model.dropped:
            cause = f"{session.model.address} refuses temperature 0, so its replies prove nothing"
            raise EndpointError(cause, hint="measure this model with `tmagent eval`")
        trial.reply = session.model.redact_api_key(reply.text)
        if reply.tool_calls:
            raise NoAnswerError("needless_call")
        actions = parse_actions(self.machine, None, get_final_text(reply))
        if not actions:
            raise NoAnswerError("unreadable")
        return actions == (case.expected,)
