"""The sentences about runs that the terminal, the report files and the feedback share."""

import math

from tmagent.errors import truncate_text
from tmagent.grading.results import Outcome, Report
from tmagent.view.text import escape_control_characters, format_count

_MAX_LISTED_RUNS = 500
_MAX_QUOTED_LENGTH = 60


def quote_text(text: str, max_length: int = _MAX_QUOTED_LENGTH) -> str:
    """Return an input or a tape in double quotes, truncated to `max_length` characters."""
    return f'"{escape_control_characters(truncate_text(text, max_length))}"'


def format_score(score: float) -> str:
    """Return `score` with two decimals, rounded down so that only a full score shows as 1.00."""
    return f"{math.floor(round(score * 100, 9)) / 100:.2f}"


def describe_input(outcome: Outcome) -> str:
    """Return a phrase that names the input of `outcome`."""
    input = outcome.case.input
    return "its own input" if input is None else f"input {quote_text(input)}"


def describe_outcome(outcome: Outcome) -> str:
    """Return why `outcome` failed its case, or how the run ended if nothing was expected."""
    if outcome.error:
        return outcome.error
    _, expected_verdict, expected_tape = outcome.case
    steps = format_count(outcome.steps or 0, "step")
    loop = "never halts" if outcome.is_endless else None
    if outcome.loop:
        loop = f"loops, period {outcome.loop.period:,}"
    if outcome.passed is None:
        return loop or f"{outcome.verdict} after {steps}"
    if has_expected_verdict(outcome):
        actual_tape = quote_text(outcome.tape or "")
        return f"expected tape {quote_text(expected_tape or '')}, got {actual_tape}"
    if outcome.verdict == "limit":
        behavior = loop or f"was still running after {steps}"
        return f"expected {expected_verdict or 'an end'}, but it {behavior}"
    return f"expected {expected_verdict}, got {outcome.verdict} after {steps}"


def has_expected_verdict(outcome: Outcome) -> bool:
    """Return whether the verdict is right, so that a failure of `outcome` is due to its tape."""
    if outcome.case.verdict is None:
        return outcome.verdict != "limit"
    return outcome.verdict == outcome.case.verdict


def list_problems(report: Report, max_count: int) -> list[str]:
    """Return a line for each of the first `max_count` failures of `report`, or its error.

    If the inputs had no expectations, the lines give their results instead.
    """
    if report.error:
        return [report.error]
    outcomes = report.failures
    if report.status == "ran" and report.outcomes[0].case.input is not None:
        outcomes = list(report.outcomes)
        max_count = _MAX_LISTED_RUNS
    lines = [f"{describe_input(run)}: {describe_outcome(run)}" for run in outcomes[:max_count]]
    if len(outcomes) > max_count:
        lines.append(f"and {len(outcomes) - max_count:,} more")
    return lines
