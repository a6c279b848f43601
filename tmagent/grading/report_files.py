"""A batch's reports as JSON, CSV or JUnit XML. Each report is written as it arrives."""

import csv
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO, override
from xml.etree.ElementTree import Element, SubElement, tostring

from tmagent.errors import RunError, warn
from tmagent.files import get_output_suffix, write_atomically
from tmagent.grading.messages import describe_input, describe_outcome, list_problems
from tmagent.grading.results import PassCounts, Report, Summary
from tmagent.view.text import escape_control_characters

_MAX_CSV_PROBLEMS = 10  # for each machine, since a spreadsheet limits the length of a cell
_CSV_COLUMNS = (
    *("machine", "status", "passed", "cases", "verdict", "steps", "marks", "notes"),
    *("score", *PassCounts._fields, "flags", "submitter", "compared"),
)
_NO_PASS_COUNTS = (None,) * len(PassCounts._fields)


class ReportWriter:
    """A consumer of a batch's reports."""

    def add_report(self, report: Report) -> None:
        """Take the next report."""

    def finish_batch(self) -> None:
        """Complete the output, after the last report or an interruption."""


class JsonWriter(ReportWriter):
    """Writes one object, with a line for each machine. An early error leaves `stream` empty."""

    def __init__(self, stream: TextIO, summary: Summary) -> None:
        self._stream = stream
        self._summary = summary
        self._has_started = False

    @override
    def add_report(self, report: Report) -> None:
        prefix = ",\n" if self._has_started else '{"machines": [\n'
        line = prefix + json.dumps(report.to_dict())
        self._has_started = True
        self._stream.write(line)

    @override
    def finish_batch(self) -> None:
        prefix = "" if self._has_started else '{"machines": ['
        self._stream.write(f'{prefix}\n], "summary": {json.dumps(self._summary.to_dict())}}}\n')


class CsvWriter(ReportWriter):
    """Writes a row for each machine, as in a grade book."""

    def __init__(self, stream: TextIO, summary: Summary) -> None:
        stream.write("\ufeff")  # without a BOM, Excel reads UTF-8 as another encoding
        self._summary = summary
        self._write_row = csv.writer(stream).writerow
        self._write_row(_CSV_COLUMNS)

    @override
    def add_report(self, report: Report) -> None:
        outcomes = report.outcomes
        counts = report.pass_counts
        score = counts.score if counts else report.score
        only_run = outcomes[0] if len(outcomes) == 1 else None
        notes = [note.partition("\n")[0] for note in list_problems(report, _MAX_CSV_PROBLEMS)]
        if notes:
            notes += [warning.replace("\n", " ") for warning in report.warnings[:1]]
        elif only_run and only_run.loop and not counts:
            notes = [describe_outcome(only_run)]
        comparison = _describe_comparison(report, self._summary)
        self._write_row(
            [
                _escape_formula(report.machine),
                report.status,
                *((report.passed, counts.case_count) if counts else (None, None)),
                *((only_run.verdict, only_run.steps, only_run.marks) if only_run else (None,) * 3),
                _escape_formula("; ".join(notes)),
                None if score is None else f"{score:.6g}",
                *(counts or _NO_PASS_COUNTS),
                _escape_formula("; ".join(report.flags)) if report.flags else None,
                report.submitter and _escape_formula(report.submitter),
                comparison and _escape_formula(comparison),
            ]
        )


class JunitWriter(ReportWriter):
    """Writes a test suite for each machine, with a test for each case."""

    def __init__(self, stream: TextIO, summary: Summary) -> None:
        self._stream = stream
        self._summary = summary
        stream.write('<?xml version="1.0" encoding="utf-8"?>\n<testsuites name="tmagent">\n')

    @override
    def add_report(self, report: Report) -> None:
        name = escape_control_characters(report.machine)  # XML cannot hold most of them at all
        tests = list(_iterate_test_elements(report, name))
        suite = Element("testsuite", name=name, tests=str(len(tests)))
        for total, tag in ("failures", "failure"), ("errors", "error"), ("skipped", "skipped"):
            suite.set(total, str(sum(test[0].tag == tag for test in tests)))
        if comparison := _describe_comparison(report, self._summary):
            properties = SubElement(suite, "properties")
            values = [("compared", comparison), ("score", str(report.score))]
            for key, value in values + [("flag", flag) for flag in report.flags]:
                SubElement(properties, "property", name=key, value=escape_control_characters(value))
        suite.extend(tests)
        self._stream.write(tostring(suite, encoding="unicode") + "\n")

    @override
    def finish_batch(self) -> None:
        self._stream.write("</testsuites>\n")


_WRITER_CLASSES: dict[str, Callable[[TextIO, Summary], ReportWriter]] = {
    ".json": JsonWriter,
    ".csv": CsvWriter,
    ".xml": JunitWriter,
}


@contextmanager
def open_report_file(path: Path, summary: Summary) -> Iterator[ReportWriter]:
    """Yield a writer for the format that the suffix of `path` names.

    If the batch is interrupted, its reports go to NAME.partial.SUFFIX, and `path` is unchanged.

    Raises:
        InputError: The suffix is unknown, or `path` cannot be written.
    """
    suffix = get_output_suffix(path, "report (.xml is JUnit)", _WRITER_CLASSES)
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as stream,
    ):
        writer = _WRITER_CLASSES[suffix](stream, summary)
        try:
            yield writer
        except KeyboardInterrupt, RunError:
            summary.interrupted = True
            writer.finish_batch()
            stream.close()
            if summary.machine_count and temporary_path != path:
                partial_path = temporary_path.with_name(f"{path.stem}.partial{path.suffix}")
                temporary_path.replace(partial_path)
                warn(f"the results so far are in {partial_path}")
            raise
        writer.finish_batch()


def _describe_comparison(report: Report, summary: Summary) -> str | None:
    """Return what `report` was compared with, or None if it was not graded."""
    if report.status in ("ran", "skipped"):
        return None
    return summary.comparison if report.status == "error" else summary.describe_comparison()


def _escape_formula(text: str) -> str:
    """Return `text` as a cell that no spreadsheet evaluates as a formula."""
    text = escape_control_characters(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _iterate_test_elements(report: Report, class_name: str) -> Iterator[Element]:
    if report.error:
        test = Element("testcase", classname=class_name, name="load")
        _add_message(test, "skipped" if report.status == "skipped" else "error", report.error)
        yield test
    for number, outcome in enumerate(report.outcomes, 1):
        test = Element(
            "testcase", classname=class_name, name=f"{number}: {describe_input(outcome)}"
        )
        if outcome.error or outcome.passed is False:
            _add_message(test, "error" if outcome.error else "failure", describe_outcome(outcome))
        else:
            SubElement(test, "system-out").text = f"{outcome.verdict}, {outcome.steps} steps"
        yield test


def _add_message(test: Element, tag: str, message: str) -> None:
    lines = [escape_control_characters(line) for line in message.split("\n")]
    SubElement(test, tag, message=lines[0]).text = "\n".join(lines)
