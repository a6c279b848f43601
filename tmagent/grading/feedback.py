"""A text report for each submission, written for its author. It never shows the solution."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import override

from tmagent.errors import InputError, SourceLocation
from tmagent.files import check_writable, write_atomically
from tmagent.grading.archive import is_archive_name
from tmagent.grading.messages import describe_input, describe_outcome, format_score, quote_text
from tmagent.grading.report_files import ReportWriter
from tmagent.grading.results import Configuration, Diagnosis, Outcome, Report
from tmagent.view.text import escape_control_characters, format_count

_MAX_OTHER_FAILURES = 4
_MAX_WARNINGS = 5
_MAX_QUOTED_LENGTH = 2_000
_MAX_NAME_BYTES = 200  # file systems allow 255, and a number and a suffix are added


class FeedbackWriter(ReportWriter):
    """Writes NAME.txt for each graded machine, in a directory tree that mirrors the submissions.

    Args:
        directory: The output directory. It is created when the first report is written.
        paths: The paths that are being graded.
        comparison: What is compared and on which inputs, in words that students may see.

    Raises:
        InputError: `directory` is not writable, or is one of `paths`.
    """

    def __init__(self, directory: Path, paths: Sequence[str], comparison: str | None) -> None:
        self._directory = directory
        self._comparison = comparison
        self._root = _find_common_root(paths)
        # Case-folded, since some file systems ignore letter case.
        self._used_paths = {os.path.realpath(path).casefold() for path in paths}
        if os.path.realpath(directory).casefold() in self._used_paths:
            hint = "give --feedback a directory of its own"
            raise InputError("this is both read and written", SourceLocation(str(directory)), hint)
        existing_directory = next(filter(Path.exists, [directory, *directory.absolute().parents]))
        check_writable(existing_directory / ".feedback")

    @override
    def add_report(self, report: Report) -> None:
        if report.status in ("ran", "skipped"):
            return
        path = self._choose_path(report.machine)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            cause = f"cannot create it: {error.strerror or error}"
            raise InputError(cause, SourceLocation(str(path.parent))) from error
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(format_feedback(report, self._comparison), encoding="utf-8")

    def _choose_path(self, machine_name: str) -> Path:
        """Return a path below the output directory that no input and no other report has."""
        machine_path = _make_absolute(machine_name)
        names = [machine_path.name]
        if machine_path.parent.is_relative_to(self._root):
            names = list(machine_path.relative_to(self._root).parts)
        *directories, name = map(_sanitize_name, names)
        paths = (
            self._directory.joinpath(*directories, f"{name} ({number}).txt") for number in count(2)
        )
        path = self._directory.joinpath(*directories, f"{name}.txt")
        while os.path.realpath(path).casefold() in self._used_paths:
            path = next(paths)
        self._used_paths.add(os.path.realpath(path).casefold())
        return path


def _make_absolute(path: str) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (unlike `resolve`, it keeps links)


def _find_common_root(paths: Sequence[str]) -> Path:
    """Return the deepest directory or archive that holds every submission in `paths`."""
    roots = [
        path if os.path.isdir(path) or is_archive_name(path.name) else path.parent  # noqa: PTH112
        for path in map(_make_absolute, paths)
    ]
    return Path(os.path.commonpath(roots))


def _sanitize_name(name: str) -> str:
    """Return `name`, which may come from an archive, as a valid name on any file system."""
    name = re.sub(r'[<>:"\\|?*]', "_", escape_control_characters(name))
    return name.encode()[:_MAX_NAME_BYTES].decode(errors="ignore")


def format_feedback(report: Report, comparison: str | None) -> str:
    """Return the feedback on `report`. `comparison` says what was compared, on which inputs."""
    sections = [list(_format_overview(report, comparison))]
    if report.error:
        # The teacher's directories mean nothing to a student.
        error = report.error.replace(report.machine, Path(report.machine).name)
        sections.append(["The file could not be run", *_indent_lines(error)])
    if report.status == "failed":
        shortest_failure, *other_failures = report.failures
        sections.append(["A shortest counterexample", *_format_counterexample(shortest_failure)])
        if report.diagnosis:
            sections += _format_diagnosis(report.diagnosis)
        if other_failures:
            sections.append(["Other inputs that fail", *_format_failures(other_failures)])
    if report.flags:
        sections.append(["Differences from the assignment", *_indent_lines(*report.flags)])
    if report.warnings:
        warnings = [
            warning.replace(report.machine, Path(report.machine).name)
            for warning in report.warnings[:_MAX_WARNINGS]
        ]
        sections.append(["Warnings", *_indent_lines(*warnings)])
    blocks = ("\n".join(map(escape_control_characters, lines)) for lines in sections)
    return "\n\n".join(blocks) + "\n"


def _indent_lines(*texts: str) -> list[str]:
    return [f"  {line}" for text in texts for line in text.split("\n")]


def _format_overview(report: Report, comparison: str | None) -> Iterator[str]:
    yield f"Feedback on {Path(report.machine).name}"
    if report.submitter:
        yield f"  Submitted by: {report.submitter}"
    yield f"  Result: {report.status}"
    if report.score is not None:
        yield f"  Score: {format_score(report.score)} of 1"
    if counts := report.pass_counts:
        yield f"  Cases passed: {report.passed:,} of {counts.case_count:,}"
        if counts.accepted_cases and counts.rejected_cases:
            accepted = f"{counts.accepted_passed:,} of {counts.accepted_cases:,}"
            rejected = f"{counts.rejected_passed:,} of {counts.rejected_cases:,}"
            yield f"    inputs to accept: {accepted} (half of the score)"
            yield f"    inputs to reject: {rejected} (half of the score)"
        yield f"  Method: {comparison or 'compared with its own test: lines'}"


def _format_counterexample(failure: Outcome) -> list[str]:
    input, expected_verdict, expected_tape = failure.case
    expected: str = expected_verdict or "any verdict"
    if expected_verdict == "limit":
        expected = "it never halts"
    steps = format_count(failure.steps or 0, "step")
    actual = f"{failure.verdict} after {steps}"
    if failure.error:
        actual = f"an error: {failure.error}"
    elif failure.is_endless:
        actual = f"it never halts; the run was stopped after {steps}"
    elif failure.verdict == "limit":
        actual = f"it {failure.loop}" if failure.loop else f"still running after {steps}"
    if expected_tape is not None:
        expected += f", with the tape {quote_text(expected_tape, _MAX_QUOTED_LENGTH)}"
    if failure.tape is not None and failure.verdict != "limit":
        actual += f", with the tape {quote_text(failure.tape, _MAX_QUOTED_LENGTH)}"
    quoted_input = quote_text(input, _MAX_QUOTED_LENGTH) if input else '"" (the empty input)'
    return _indent_lines(
        f"Input:        {quoted_input}", f"Expected:     {expected}", f"Your machine: {actual}"
    )


def _format_diagnosis(diagnosis: Diagnosis) -> Iterator[list[str]]:
    """Yield the sections on the end of the run and on the likely causes."""
    if diagnosis.configurations:
        lines = _format_configurations(diagnosis.configurations)
        if diagnosis.unmatched_symbols:
            state = diagnosis.configurations[-1].state
            symbols = ", ".join(map(repr, diagnosis.unmatched_symbols))
            lines.append(f"It stops here, because state {state!r} has no rule for {symbols}.")
        yield ["The last configurations (the head is on the [symbol])", *_indent_lines(*lines)]
    if diagnosis.likely_causes:
        yield ["Likely cause", *_indent_lines(*diagnosis.likely_causes)]


def _format_configurations(configurations: Sequence[Configuration]) -> list[str]:
    rows = [("step", "state", "tape" if len(configurations[0].tapes) == 1 else "tapes")]
    rows += [(f"{step:,}", state, "  |  ".join(tapes)) for step, state, tapes in configurations]
    step_width = max(len(step) for step, _, _ in rows)
    state_width = max(len(state) for _, state, _ in rows)
    return [f"{step:>{step_width}}  {state:<{state_width}}  {tapes}" for step, state, tapes in rows]


def _format_failures(failures: Sequence[Outcome]) -> list[str]:
    listed = failures[:_MAX_OTHER_FAILURES]
    lines = [f"{describe_input(run)}: {describe_outcome(run)}" for run in listed]
    if len(failures) > len(listed):
        lines.append(f"and {len(failures) - len(listed):,} more")
    return _indent_lines(*lines)
