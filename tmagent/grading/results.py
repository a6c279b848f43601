"""The results of grading: one run, one machine, and a whole batch."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from tmagent.agent import Loop
from tmagent.grading.cases import GradingCase
from tmagent.machine.model import Verdict

type Status = Literal["passed", "failed", "error", "ran", "skipped"]

_STATUSES = "passed", "failed", "error", "ran", "skipped"


class Outcome(NamedTuple):
    """The result of one machine on one case.

    Attributes:
        case: The input and what was expected.
        passed: Whether the run met the expectation. None if the case has none.
        verdict: The run's verdict. None after an error.
        steps: The number of steps.
        marks: The number of non-blank cells on the first tape.
        tape: The first tape, truncated if it is long. It is kept only if the case checks it.
        error: Why the run failed, if it raised an error.
        loop: The period and shift, if the run was proved to repeat forever.
        is_endless: Whether the run was proved never to halt in another way, with no period.
    """

    case: GradingCase
    passed: bool | None
    verdict: Verdict | None = None
    steps: int | None = None
    marks: int | None = None
    tape: str | None = None
    error: str | None = None
    loop: Loop | None = None
    is_endless: bool = False

    def to_dict(self) -> dict[str, Any]:
        """Return the run as JSON values."""
        return {
            "input": self.case.input,
            "expected_verdict": self.case.verdict,
            "expected_tape": self.case.tape,
            "passed": self.passed,
            "verdict": self.verdict,
            "steps": self.steps,
            "marks": self.marks,
            "tape": self.tape,
            "error": self.error,
            "loop": self.loop and self.loop._asdict(),
            "never_halts": self.loop is not None or self.is_endless,
        }


class PassCounts(NamedTuple):
    """How many cases a machine passed, among the inputs to accept and among the others."""

    accepted_passed: int
    accepted_cases: int
    rejected_passed: int
    rejected_cases: int

    @classmethod
    def from_outcomes(cls, outcomes: Sequence[Outcome]) -> PassCounts:
        """Count `outcomes`. If no case expects `accept`, those that must halt take its role."""
        counts = Counter((outcome.case.verdict, outcome.passed) for outcome in outcomes)
        expects_accept = any(verdict == "accept" for verdict, _ in counts)
        accepting_verdicts = ("accept", None) if expects_accept else ("halt", None)
        totals: Counter[tuple[bool, bool | None]] = Counter()
        for (verdict, passed), count in counts.items():
            totals[verdict in accepting_verdicts, passed] += count
        return cls(
            accepted_passed=totals[True, True],
            accepted_cases=totals[True, True] + totals[True, False],
            rejected_passed=totals[False, True],
            rejected_cases=totals[False, True] + totals[False, False],
        )

    @property
    def case_count(self) -> int:
        """The number of cases that have an expectation."""
        return self.accepted_cases + self.rejected_cases

    @property
    def score(self) -> float:
        """The mean of the two pass rates, or the one rate if a class has no cases."""
        classes = (
            (self.accepted_passed, self.accepted_cases),
            (self.rejected_passed, self.rejected_cases),
        )
        rates = [passed_count / case_count for passed_count, case_count in classes if case_count]
        return sum(rates) / len(rates)


class Configuration(NamedTuple):
    """A run after `step` steps. Each of `tapes` is text, with the head's symbol in brackets."""

    step: int
    state: str
    tapes: tuple[str, ...]


class Diagnosis(NamedTuple):
    """Why a machine fails on its shortest counterexample.

    Attributes:
        configurations: The last configurations of the run.
        unmatched_symbols: The symbols under the heads, if the run ended for lack of a rule.
        likely_causes: Sentences that name a probable mistake.
    """

    configurations: tuple[Configuration, ...]
    unmatched_symbols: tuple[str, ...] | None
    likely_causes: tuple[str, ...]


class Report(NamedTuple):
    """The result of one machine on all of its cases.

    Attributes:
        machine: The file's path, or the string of a bbchallenge list.
        status: `passed`, `failed`, `error`, `ran` (nothing was expected) or `skipped`.
        outcomes: One `Outcome` for each case.
        error: Why the machine could not run at all, or why it was skipped.
        warnings: The reader's warnings, and one about input symbols that no rule reads.
        flags: The ways in which the machine uses more than the assignment provides.
        submitter: The student's name, if the path or a course site's metadata gives it.
        diagnosis: For a machine that failed, if feedback was requested.
        is_ungraded: Whether the machine is valid but could not be graded, so that its `error`
            says nothing about its correctness.
    """

    machine: str
    status: Status
    outcomes: tuple[Outcome, ...] = ()
    error: str | None = None
    warnings: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    submitter: str | None = None
    diagnosis: Diagnosis | None = None
    is_ungraded: bool = False

    @property
    def passed(self) -> int:
        """The number of cases that passed."""
        return sum(outcome.passed is True for outcome in self.outcomes)

    @property
    def pass_counts(self) -> PassCounts | None:
        """The counts behind `score`. None unless the status is `passed` or `failed`."""
        is_checked = self.status in ("passed", "failed")
        return PassCounts.from_outcomes(self.outcomes) if is_checked else None

    @property
    def score(self) -> float | None:
        """A mark from 0 to 1, in which the inputs to accept and the others weigh equally.

        It is 0 for a file that is unreadable or invalid, and None if nothing was checked.
        """
        if counts := self.pass_counts:
            return counts.score
        return 0.0 if self.status == "error" and not self.is_ungraded else None

    @property
    def failures(self) -> list[Outcome]:
        """The runs that failed their case or raised an error, the shortest input first."""
        failures = [run for run in self.outcomes if run.error or run.passed is False]
        return sorted(failures, key=lambda run: run.case.input_length)

    @property
    def counterexample(self) -> str | None:
        """A shortest input that failed, if any."""
        return self.failures[0].case.input if self.status == "failed" else None

    def to_dict(self) -> dict[str, Any]:
        """Return the report as JSON values."""
        counts = self.pass_counts
        return {
            "machine": self.machine,
            "status": self.status,
            "passed": self.passed,
            "score": self.score,
            **(counts._asdict() if counts else {}),
            "counterexample": self.counterexample,
            "runs": [outcome.to_dict() for outcome in self.outcomes],
            "error": self.error,
            "warnings": self.warnings,
            "flags": self.flags,
            "submitter": self.submitter,
        }


@dataclass
class Summary:
    """Totals over the reports of a batch.

    Attributes:
        comparison: What the machines are compared with, and on which inputs. None if each runs
            its own tests.
        has_solution: Whether the comparison is with a solution.
        status_counts: The number of machines with each status.
        verdict_counts: The number of runs with each verdict.
        loop_count: The number of runs that were proved never to halt.
        case_count: The number of runs that had an expectation.
        passed_case_count: The number of those that met it.
        flagged_count: The number of machines with a flag.
        longest_run: The steps and the machine of the longest run that ended.
        interrupted: Whether the batch stopped before its last machine.
    """

    comparison: str | None = None
    has_solution: bool = False
    status_counts: Counter[str] = field(default_factory=Counter)
    verdict_counts: Counter[str] = field(default_factory=Counter)
    loop_count: int = 0
    case_count: int = 0
    passed_case_count: int = 0
    flagged_count: int = 0
    longest_run: tuple[int, str] | None = None
    interrupted: bool = False

    @property
    def machine_count(self) -> int:
        """The number of reports, without the skipped files."""
        return self.status_counts.total() - self.status_counts["skipped"]

    @property
    def problem_count(self) -> int:
        """The number of machines that failed or could not run."""
        return self.status_counts["failed"] + self.status_counts["error"]

    def add_reports(self, reports: Sequence[Report]) -> None:
        """Add `reports` to the totals."""
        runs = [run for report in reports for run in report.outcomes]
        self.status_counts.update([report.status for report in reports])
        self.verdict_counts.update([run.verdict or "error" for run in runs])
        self.loop_count += sum([run.loop is not None or run.is_endless for run in runs])
        pass_counts = Counter([run.passed for run in runs])
        self.case_count += pass_counts[True] + pass_counts[False]
        self.passed_case_count += pass_counts[True]
        max_steps = self.longest_run[0] if self.longest_run else 0
        for report in reports:
            if report.flags:
                self.flagged_count += 1
            for run in report.outcomes:
                if run.verdict != "limit" and run.steps and run.steps > max_steps:
                    max_steps = run.steps
                    self.longest_run = run.steps, report.machine

    def describe_comparison(self) -> str | None:
        """Return what the machines so far were compared with, or None if nothing was checked."""
        if self.comparison is None and self.case_count:
            return "compared each machine with its own test: lines"
        return self.comparison

    def to_dict(self) -> dict[str, Any]:
        """Return the totals as JSON values."""
        longest_run = self.longest_run
        return {
            "machines": self.machine_count,
            **{status: self.status_counts[status] for status in _STATUSES},
            "flagged": self.flagged_count,
            "cases": self.case_count,
            "cases_passed": self.passed_case_count,
            "verdicts": dict(self.verdict_counts),
            "loops": self.loop_count,
            "longest": longest_run and {"machine": longest_run[1], "steps": longest_run[0]},
            "interrupted": self.interrupted,
            "against": self.comparison if self.has_solution else None,
            "compared": self.describe_comparison(),
        }
