"""The verdict that a run gets in a grade, if the machine's format cannot express every verdict."""

from collections.abc import Collection

from tmagent.errors import InputError
from tmagent.grading.cases import GradingCase, SymbolString
from tmagent.machine.model import Machine, Verdict
from tmagent.machine.names import infer_verdict


class VerdictResolver:
    """Resolves the verdicts of one machine's runs.

    Args:
        machine: The machine.
        accept: The states that the user named with --accept.
        reject: The states that the user named with --reject.

    Attributes:
        has_no_verdicts: Whether the machine's format can only say `halt`. The name of a state,
            such as `qAccept`, then counts as a verdict.
        can_accept: Whether any run can resolve to `accept`.
    """

    def __init__(self, machine: Machine, accept: Collection[str], reject: Collection[str]) -> None:
        self.has_no_verdicts = machine.stuck == "halt" and not machine.accept and not machine.reject
        self._cannot_halt = machine.stuck == "reject" and not machine.halt  # as in JFLAP
        self._state_verdicts: dict[str, Verdict] = {}
        for state in machine.states:
            if state in accept:
                self._state_verdicts[state] = "accept"
            elif state in reject:
                self._state_verdicts[state] = "reject"
            elif self.has_no_verdicts and (verdict := infer_verdict(state)):
                self._state_verdicts[state] = verdict
        self._has_accepting_state = (
            bool(machine.accept) or "accept" in self._state_verdicts.values()
        )
        self._rejects_in_other_states = self._has_accepting_state and not machine.accept
        self.can_accept = self._has_accepting_state or machine.stuck == "accept"

    def resolve_verdict(self, verdict: Verdict, state: str, case: GradingCase) -> Verdict:
        """Return the verdict of a run that ended in `state`, in the terms that `case` expects.

        Raises:
            InputError: `case` expects accept or reject, and no state is known to accept.
        """
        # A solution's output decides the case, however the submission signals that it is done.
        expects_solution_output = isinstance(case.tape, SymbolString)
        if case.verdict == "halt":
            success_verdict = "accept" if self._has_accepting_state else "reject"
            if verdict == success_verdict and (self._cannot_halt or expects_solution_output):
                return "halt"
            return verdict
        if verdict != "halt":
            return verdict
        if state in self._state_verdicts:
            return self._state_verdicts[state]
        if self._rejects_in_other_states:
            return "reject"  # as in textbooks, where a missing rule rejects
        expects_output = case.verdict == "accept" and case.tape is not None
        if expects_output and (self.has_no_verdicts or expects_solution_output):
            return "accept"  # it computes a function, and its tape decides
        if self.has_no_verdicts and case.verdict in ("accept", "reject"):
            raise InputError(
                f"its verdicts are unknown: the format has none, and it ends in state {state!r}",
                hint="name the states that accept with --accept STATE",
            )
        return verdict
