"""A batch on the terminal: a table of machines, their failures, and the totals."""

from collections import Counter
from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple, override

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tmagent.grading.messages import describe_outcome, format_score, list_problems
from tmagent.grading.report_files import ReportWriter
from tmagent.grading.results import Outcome, Report, Status, Summary
from tmagent.grading.submissions import count_common_directories
from tmagent.view.text import format_count, make_literal_text

MAX_ROWS = 500

_STYLES = {"passed": "green", "failed": "bold red", "error": "bold red", "ran": "", "skipped": ""}
_STATUS_PHRASES = {
    "passed": "passed",
    "failed": "failed",
    "error": "could not run",
    "ran": "ran with no cases to check",
}
_HEADINGS = "result", "score", "passed", "accepted", "rejected", "cases", "steps", "marks"
_TEXT_HEADINGS = "result", "cases"
_MAX_PROBLEMS = 3  # for each machine
_MAX_CASE_SYMBOLS = 20
_MAX_SKIPPED_NAMES = 10


class _Row(NamedTuple):
    """What is shown of a report. The report itself may have too many runs to keep."""

    machine: str
    submitter: str | None
    status: Status
    cells: dict[str, Text | str]  # by heading
    notes: list[str]


class TerminalWriter(ReportWriter):
    """Shows every machine of a small batch, and the first problems of a large one."""

    def __init__(self, console: Console, summary: Summary) -> None:
        self._console = console
        self._summary = summary
        self._first_rows: list[_Row] = []
        self._problem_rows: list[_Row] = []
        self._skipped_names: list[str] = []

    @override
    def add_report(self, report: Report) -> None:
        if report.status == "skipped":
            if len(self._skipped_names) < _MAX_SKIPPED_NAMES:
                self._skipped_names.append(report.machine)
            return
        if len(self._first_rows) < MAX_ROWS:
            self._first_rows.append(_build_row(report, self._summary.has_solution))
        has_problem = report.status in ("failed", "error") or report.flags
        if has_problem and len(self._problem_rows) < MAX_ROWS:
            self._problem_rows.append(_build_row(report, self._summary.has_solution))

    @override
    def finish_batch(self) -> None:
        is_small = self._summary.machine_count <= MAX_ROWS
        rows = self._first_rows if is_small else self._problem_rows
        if rows:
            self._console.print(_build_table(rows), "")
        for row in rows:
            lines = [f"  {line}" for note in row.notes for line in note.split("\n")]
            if lines:
                name = make_literal_text(row.machine, _STYLES[row.status])
                block = Text("\n").join([name, *map(make_literal_text, lines), Text()])
                self._console.print(block, soft_wrap=True)
        for footer_line in self._iterate_footer(len(rows)):
            self._console.print(footer_line, soft_wrap=True)

    def _iterate_footer(self, row_count: int) -> Iterator[Text]:
        summary = self._summary
        if skipped_count := summary.status_counts["skipped"]:
            names = ", ".join(_strip_common_directory(self._skipped_names))
            if skipped_count > len(self._skipped_names):
                names += f" and {skipped_count - len(self._skipped_names):,} more"
            yield make_literal_text(f"skipped: {names}", "yellow")
        if comparison := summary.describe_comparison():
            yield make_literal_text(comparison)
        if row_count < summary.machine_count:
            omitted = format_count(summary.machine_count - row_count, "machine")
            yield Text(f"{omitted} not shown; -o results.csv lists them all", "dim")
        if summary.status_counts["ran"]:
            counts = summary.verdict_counts.most_common()
            verdicts = ", ".join(f"{count:,} {verdict}" for verdict, count in counts)
            loops = f"; {summary.loop_count:,} proved to loop" if summary.loop_count else ""
            yield Text(f"verdicts: {verdicts}{loops}")
            if summary.longest_run:
                step_count, machine = summary.longest_run
                steps = format_count(step_count, "step")
                yield make_literal_text(f"longest run that ended: {steps}, {machine}")
        style = "bold red" if summary.problem_count or summary.interrupted else "bold green"
        yield Text(_format_totals(summary), style)


def _build_row(report: Report, has_solution: bool) -> _Row:
    result = Text(report.status, _STYLES[report.status])
    if report.flags:
        result.append(" ⚑", "yellow")
    cells: dict[str, Text | str] = {"result": result}
    if report.status == "ran" and len(report.outcomes) == 1:
        [run] = report.outcomes
        verdict = describe_outcome(run) if run.loop else str(run.verdict)
        cells["result"] = Text(verdict, "yellow" if run.verdict == "limit" else "")
        cells["steps"] = f"{run.steps:,}"
        cells["marks"] = f"{run.marks:,}"
    elif counts := report.pass_counts:
        cells["score"] = format_score(counts.score)
        cells["passed"] = f"{report.passed}/{counts.case_count}"
        if not has_solution:  # a solution gives thousands of cases, too many for a symbol each
            cells["cases"] = _render_case_symbols(report)
        elif counts.accepted_cases and counts.rejected_cases:
            cells["accepted"] = f"{counts.accepted_passed}/{counts.accepted_cases}"
            cells["rejected"] = f"{counts.rejected_passed}/{counts.rejected_cases}"
    notes = list_problems(report, _MAX_PROBLEMS)
    notes += [f"⚑ {flag}" for flag in report.flags]
    notes += [f"warning: {warning}" for warning in report.warnings[:_MAX_PROBLEMS]]
    return _Row(report.machine, report.submitter, report.status, cells, notes)


def _build_table(rows: list[_Row]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    table.add_column("machine", overflow="fold")
    headings = [heading for heading in _HEADINGS if any(heading in row.cells for row in rows)]
    for heading in headings:
        is_text = heading in _TEXT_HEADINGS
        table.add_column(heading, justify="left" if is_text else "right", no_wrap=True)
    paths = _strip_common_directory([row.machine for row in rows])
    submitter_counts = Counter(row.submitter for row in rows)
    for path, row in zip(paths, rows, strict=True):
        # A course site's paths are long, and the submitter's name is enough if it is unique.
        name = row.submitter if row.submitter and submitter_counts[row.submitter] == 1 else path
        table.add_row(make_literal_text(name), *map(row.cells.get, headings))
    return table


def _strip_common_directory(paths: list[str]) -> list[str]:
    """Return `paths` without the leading directories that they all share, if there are several."""
    if len(paths) == 1:
        return paths
    depth = count_common_directories([PurePath(path) for path in paths])
    return [str(PurePath(*PurePath(path).parts[depth:])) for path in paths]


def _render_case_symbols(report: Report) -> Text:
    """Return a symbol for each of the first cases of `report`, the failures first."""
    outcomes = sorted(report.outcomes, key=lambda run: run.passed is not False)
    symbols = [_render_case_symbol(outcome) for outcome in outcomes[:_MAX_CASE_SYMBOLS]]
    if len(outcomes) > _MAX_CASE_SYMBOLS:
        symbols[-1] = Text("…")
    return Text().join(symbols)


def _render_case_symbol(outcome: Outcome) -> Text:
    if outcome.passed is not False:
        return Text("✓", "green")
    if outcome.error:
        return Text("!", "bold red")
    return Text("∞" if outcome.verdict == "limit" else "✗", "bold red")


def _format_totals(summary: Summary) -> str:
    text = format_count(summary.machine_count, "machine")
    parts = [
        f"{summary.status_counts[status]:,} {phrase}"
        for status, phrase in _STATUS_PHRASES.items()
        if summary.status_counts[status]
    ]
    if parts:
        text += f": {', '.join(parts)}"
    if summary.case_count:
        cases = format_count(summary.case_count, "case")
        text += f" ({summary.passed_case_count:,} of {cases} passed)"
    if summary.flagged_count:
        text += f"; {summary.flagged_count:,} flagged"
    return f"interrupted after {text}" if summary.interrupted else text
