"""Test cases, and the reader of case tables: an input, and optionally a verdict and a tape."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple, Self

from tmagent.errors import InputError, SourceLocation, warn
from tmagent.files import PathLike, read_text
from tmagent.formats.source_file import quote_excerpt
from tmagent.machine.model import Verdict

MAX_CASES = 100_000

_SEPARATORS = ",;\t|"
_LEADING_ROW_COUNT = 50  # the header or the first case must be among these rows
_EMPTY_TEXT_SPELLINGS = "ε", "ϵ", "λ", "Λ", '""', "(empty)", "<empty>"
_VERDICT_SPELLINGS: dict[Verdict, str] = {
    "accept": "accept accepts accepted yes true",
    "reject": "reject rejects rejected no false",
    "halt": "halt halts halted",
    "limit": "limit loop loops",
}
_VERDICTS = {
    word: verdict for verdict, words in _VERDICT_SPELLINGS.items() for word in words.split()
}
# A heading names the first column that it shares a word with: "Expected output" is the tape.
_HEADING_WORDS = {
    "input": {"input", "inputs"},
    "tape": {"tape", "output"},
    "verdict": {"verdict", "result", "expected", "outcome", "accept", "accepts", "accepted"},
    "notes": {"note", "notes", "comment", "comments", "description", "name", "id", "case"},
}
_DEFAULT_COLUMNS = {"input": 0, "verdict": 1, "tape": 2}
_ROUNDED_NUMBER = re.compile(r"\d([.,]\d+)?E\+\d\d+")
_MARKDOWN_LINE = re.compile(r"```\w*|\|?(\s*:?---+:?\s*\|)+\s*:?---+:?\s*\|?")
_FORMAT_HINT = "the columns are input, verdict and optionally tape, as in: 0110,accept"

type _Row = tuple[int, list[str]]  # the line number and the cells


class SymbolString(str):
    """Text whose symbols are known, so that it means the same to every machine."""

    symbols: Sequence[str]

    @classmethod
    def from_symbols(cls, symbols: Sequence[str], text: str | None = None) -> Self:
        """Return `text`, by default `symbols` joined, with `symbols` attached."""
        if text is None:
            separator = " " if any(len(symbol) > 1 for symbol in symbols) else ""
            text = separator.join(symbols)
        string = cls(text)
        string.symbols = symbols
        return string


class GradingCase(NamedTuple):
    """An input and what is expected of its run. Unlike in a `Case`, every field is optional.

    Attributes:
        input: The input. None is the machine's own.
        verdict: The expected verdict. None does not check it.
        tape: The expected first tape. None does not check it.
    """

    input: str | None = None
    verdict: Verdict | None = None
    tape: str | None = None

    @property
    def input_length(self) -> int:
        """The input's length: in symbols if they are known, and otherwise in characters."""
        return len(self.input.symbols if isinstance(self.input, SymbolString) else self.input or "")

    @property
    def has_expectation(self) -> bool:
        """Whether a run can fail this case."""
        return self.verdict is not None or self.tape is not None


class _Layout(NamedTuple):
    """How a table is written. The lines above its header are a title."""

    separator: str
    header_line: int  # 0 if there is no header
    header: list[str]


def read_cases(path: PathLike) -> tuple[GradingCase, ...]:
    """Return the cases in the table at `path`. Raise `InputError` if it is invalid."""
    return parse_cases(read_text(path), str(path))


def parse_cases(text: str, file: str = "<text>") -> tuple[GradingCase, ...]:
    """Return the cases in the table `text`. Every cell is text, so leading zeros are kept.

    Raises:
        InputError: The table is empty, ambiguous or invalid. `file` names it in the message.
    """
    if "\0" in text:
        raise InputError("this is not UTF-8 text", SourceLocation(file), "save it as CSV UTF-8")
    layout = _detect_layout(text, file)
    separator, header_line, header = layout
    header_location = SourceLocation(file, header_line)
    columns = _map_columns(header, header_location) if header else _DEFAULT_COLUMNS
    # Extra cells are notes, except after an input or a tape, where they may be the rest of it.
    text_columns = columns["input"], columns.get("tape")
    forbids_extra_cells = separator == " " or len(header) - 1 in text_columns
    cases = []
    for line, cells in _iterate_rows(text, separator, file):
        if line <= header_line or cells == header:
            continue
        location = SourceLocation(file, line)
        if separator == " " and cells[0].lower() in _VERDICTS and not any(cells[1:]):
            cells = ["", *cells]  # between spaces, an empty input is invisible
        if header and len(columns) > 1:
            _check_separator(cells, layout, location)
        if forbids_extra_cells and any(cells[len(header or columns) :]):
            hint = f"put an input or tape that holds {separator!r} in quotes; {_FORMAT_HINT}"
            raise InputError("this row has more cells than there are columns", location, hint)
        cases.append(_parse_case(cells, columns, location))
        if len(cases) > MAX_CASES:
            raise InputError(f"there are over {MAX_CASES:,} cases, which is the limit", location)
    if not cases:
        raise InputError("there are no cases in it", SourceLocation(file), _FORMAT_HINT)
    if "verdict" not in columns and "tape" in columns:
        return _interpret_outputs(cases, header[columns["tape"]], header_location)
    return tuple(cases)


def _check_separator(cells: list[str], layout: _Layout, location: SourceLocation) -> None:
    """Raise `InputError` if a row seems to use another separator than the header does."""
    # The text in which another separator would be, if the row used one.
    suspect_text = ""
    if len(cells) == 1:
        suspect_text = cells[0]
    elif layout.separator == " ":
        suspect_text = cells[0][-1:] + cells[1][:1]  # as in "1, 10"
    for separator in _SEPARATORS + " ":
        if separator in suspect_text and separator != layout.separator:
            cause = (
                f"the header on line {layout.header_line} separates its columns with "
                f"{layout.separator!r}, but this row seems to use {separator!r}"
            )
            raise InputError(cause, location, "use commas in the header and in every row")


def _interpret_outputs(
    cases: list[GradingCase], heading: str, location: SourceLocation
) -> tuple[GradingCase, ...]:
    """Return `cases`, with their outputs as verdicts if the column `heading` holds verdicts.

    Under a heading such as "Expected output", teachers often write accept and reject.
    """
    if all(case.tape is None for case in cases):
        cause = f"the column {heading!r} is empty in every row, so nothing would be checked"
        raise InputError(cause, location, "separate each row's cells as the header does")
    outputs = [(case.tape or "").lower() for case in cases]
    if "tape" in heading.lower() or _VERDICTS.keys().isdisjoint(outputs):
        return tuple(cases)
    # A machine may well write yes or no on its tape.
    if set(outputs) - _VERDICTS.keys() or set(outputs) <= {"yes", "no", "true", "false"}:
        cause = f"the column {heading!r} may hold verdicts or tapes"
        raise InputError(cause, location, "to say which, call it verdict or tape")
    pairs = zip(cases, outputs, strict=True)
    return tuple(GradingCase(case.input, _VERDICTS[output]) for case, output in pairs)


def _iterate_rows(text: str, separator: str, file: str) -> Iterator[_Row]:
    """Yield the rows of `text` that hold anything but Markdown's fences and rules."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells) and not _MARKDOWN_LINE.fullmatch("|".join(row)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        hint = 'a cell in quotes must end in one, and doubles those inside: "a ""b"""'
        raise InputError(f"this is not CSV: {error}", SourceLocation(file, line), hint) from None


def _iterate_leading_rows(text: str, separator: str, file: str) -> Iterator[_Row]:
    return islice(_iterate_rows(text, separator, file), _LEADING_ROW_COUNT)


def _detect_layout(text: str, file: str) -> _Layout:
    """Return the layout with the separator under which a header or a case comes first.

    Spaces are tried last, since titles and notes are full of them.
    """
    for separators in (_SEPARATORS, " "):
        candidates = [
            (row[0], separator, row[1])
            for separator in separators
            if (row := _find_header_or_case(text, separator, file))
        ]
        if candidates:
            line, separator, cells = min(candidates)
            if _is_header(cells):
                return _Layout(separator, line, cells)
            return _Layout(separator, 0, [])
    return _detect_input_list_layout(text, file)


def _detect_input_list_layout(text: str, file: str) -> _Layout:
    """Return the layout of a table in which no row is a full header or has a verdict."""
    separator = max(_SEPARATORS, key=text.count)
    rows = list(_iterate_leading_rows(text, separator, file))
    for line, cells in rows:
        if cells[0].lower() in ("input", "inputs") and not any(cells[1:]):
            return _Layout(separator, line, ["input"])
    for line, cells in rows[:1]:
        if _is_header(re.findall(r"[A-Za-z]+", cells[0])):
            cause = f"the header {quote_excerpt(cells[0])} has no known separator"
            raise InputError(cause, SourceLocation(file, line), _FORMAT_HINT)
    if separator not in text:
        separator = " "
        rows = list(_iterate_leading_rows(text, separator, file))
    # A second column with no verdict in it is more likely a typo than a list of inputs.
    has_second_column = any(any(cells[1:]) for _, cells in rows)
    return _Layout(separator, 0, [] if has_second_column else ["input"])


def _find_header_or_case(text: str, separator: str, file: str) -> _Row | None:
    with suppress(InputError):
        for line, cells in _iterate_leading_rows(text, separator, file):
            is_title = separator == " " and not all(map(_classify_heading, filter(None, cells)))
            if _is_case(cells) or (_is_header(cells) and not is_title):
                return line, cells
    return None


def _classify_heading(cell: str) -> str | None:
    """Return the column that the heading `cell` names, if any."""
    words = set(re.findall(r"[a-z]+", cell.lower()))
    if words & {"word", "string"} and not words & _HEADING_WORDS["tape"]:  # not "Output string"
        return "input"
    return next((column for column, names in _HEADING_WORDS.items() if words & names), None)


def _is_header(cells: list[str]) -> bool:
    """Return whether `cells` is a header. "Input,Accepted" is one, though it could be a case."""
    columns = set(map(_classify_heading, cells))
    names_columns = "input" in columns and not columns.isdisjoint({"verdict", "tape"})
    return names_columns and (cells[0].lower() == "input" or not _is_case(cells))


def _is_case(cells: list[str]) -> bool:
    return len(cells) > 1 and cells[1].lower() in _VERDICTS


def _map_columns(header: list[str], location: SourceLocation) -> dict[str, int]:
    """Return the index in `header` of the input, verdict and tape columns that it has."""
    columns: dict[str, int] = {}
    for index, cell in enumerate(header):
        column = _classify_heading(cell)
        if column is None and cell:
            warn(f"column {cell!r} is not used", location, _FORMAT_HINT)
        elif column in columns:
            cause = f"both {header[columns[column]]!r} and {cell!r} name the {column} column"
            raise InputError(cause, location, _FORMAT_HINT)
        elif column and column != "notes":
            columns[column] = index
    return columns


def _parse_case(cells: list[str], columns: dict[str, int], location: SourceLocation) -> GradingCase:
    values = {column: cells[index] for column, index in columns.items() if index < len(cells)}
    verdict = values.get("verdict", "")
    if "verdict" in columns and verdict.lower() not in _VERDICTS:
        cause = "this row has no verdict"
        if verdict:
            cause = f"{quote_excerpt(verdict)} is not a verdict"
        hint = f"the verdicts are {', '.join(_VERDICT_SPELLINGS)}; {_FORMAT_HINT}"
        raise InputError(cause, location, hint)
    input = _parse_text_cell(values.get("input", ""), location)
    tape = _parse_text_cell(values["tape"], location) if values.get("tape") else None
    return GradingCase(input, _VERDICTS.get(verdict.lower()), tape)


def _parse_text_cell(cell: str, location: SourceLocation) -> str:
    if _ROUNDED_NUMBER.fullmatch(cell):
        hint = "format the column as text, and type the value again"
        raise InputError(f"the spreadsheet rounded a long number to {cell}", location, hint)
    if cell.startswith('="') and cell.endswith('"'):  # this makes a spreadsheet keep leading zeros
        return cell[2:-1]
    return "" if cell in _EMPTY_TEXT_SPELLINGS else cell
