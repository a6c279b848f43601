"""The busy beaver community's one-line notation, such as `1RB1LB_1LA1RZ`."""

import re
from collections.abc import Iterator
from functools import lru_cache
from io import StringIO
from itertools import chain, dropwhile, islice
from string import ascii_uppercase, digits
from typing import TextIO, cast

from tmagent.errors import InputError, SourceLocation
from tmagent.machine.model import Machine, Move, Rule

_MAX_LINE_LENGTH = 2**16  # in a list; the notation itself has at most 805 characters
_LEADING_ROW_COUNT = 8  # these rows decide whether a file is a list
_TRANSITION_LENGTH = 3

_FLAGS = re.IGNORECASE | re.ASCII
_DEFINED = r"[0-9][LR][A-Z]"
_ANY_TRANSITION = rf"(?:{_DEFINED}|---)"
_TRANSITION = re.compile(_ANY_TRANSITION, _FLAGS)
_FOUR_TRANSITIONS = re.compile(rf"{_DEFINED}(_?{_ANY_TRANSITION}){{3}}", _FLAGS)
# These are loose after the first transition, so that a typo is reported and not cut off.
_COMPACT = re.compile(
    rf"(?<![\w-]){_ANY_TRANSITION}++_[\w-]++(?![\w-]| (?!{_ANY_TRANSITION}{{2,}}+_){_DEFINED})",
    _FLAGS,
)
_SPACED = re.compile(
    rf"\b{_DEFINED}(?:[\w \t-]*(?:\b[0-9][A-Z]|{_ANY_TRANSITION}))?[\w-]*+|^---[\w-]*$", _FLAGS
)
_BARE_LINE = re.compile(r"[0-9A-Z_-]++\n")
_URL = r"(?i)(?:https?://)?(?:www\.|wiki\.)?bbchallenge\.org/(?:wiki/)?([\w-]++)/?(?:[&?#]\S*)?"
_HINT = "each state has, for each symbol, the digit to write, L or R, and the next state: 1RB"
_TEMPLATE = Machine.model_construct(start="A", blank="0", rules=())

type Row = tuple[int, str]  # a line number, and a machine's string or else the line's text


def normalize_bbchallenge(text: str) -> str | None:
    """Return `text` in the standard spelling if all of it is meant as a machine, even a faulty one.

    The text may be the machine's URL on bbchallenge.org.
    """
    text = text.strip()
    if len(text) >= _MAX_LINE_LENGTH:
        return None
    if url := re.fullmatch(_URL, text):
        text = url[1]
    return _normalize_spacing(text) if _SPACED.fullmatch(text) else None


def read_machine_list(stream: TextIO) -> Iterator[Row] | None:
    """Return the line number and string of each machine in `stream`, or None if it is no list."""
    rows = _iter_rows(stream)
    leading_rows = list(dropwhile(_is_heading, islice(rows, _LEADING_ROW_COUNT)))
    # Most rows under the heading must be machines, since any file may mention one.
    strings = [string for _, string in leading_rows if _SPACED.match(string)]
    if 2 * len(strings) > len(leading_rows) and any(map(_FOUR_TRANSITIONS.match, strings)):
        return chain(leading_rows, rows)
    return None


def _is_heading(row: Row) -> bool:
    """Return whether a row is a heading. One that has a transition is a mistyped machine."""
    _, text = row
    return not (_SPACED.match(text) or re.search(_DEFINED, text))


def _iter_rows(stream: TextIO) -> Iterator[Row]:
    """Yield a row for each machine in any column of a line, or else one with all of its text."""
    line_number = 0
    is_line_start = True
    while chunk := stream.readline(_MAX_LINE_LENGTH):
        if not line_number and "\0" in chunk:  # binary, and perhaps endless, as /dev/zero is
            return
        line_number += is_line_start
        if not is_line_start:
            if _FOUR_TRANSITIONS.search(chunk):  # an invalid string, so that it is reported
                yield line_number, f"(past character {_MAX_LINE_LENGTH:,} of the line)"
        elif _BARE_LINE.fullmatch(chunk):  # the common case, which needs no search
            yield line_number, chunk[:-1]
        elif text := chunk.partition("#")[0].strip(' \t\n,;|"`\xa0'):
            for string in _find_strings(text.replace("\xa0", " ")) or [text]:
                yield line_number, string
        is_line_start = chunk[-1] == "\n"


def _find_strings(text: str) -> list[str]:
    """Return the distinct machines on one line. A link often repeats the string beside it."""
    strings = _COMPACT.findall(text)
    remainder = _COMPACT.sub(",", text)
    if "  " in remainder:  # spaces separate the states, so a tab separates columns
        remainder = re.sub(r"(?<=\w)\t(?=\w)", ",", remainder)
    spaced_strings = [_normalize_spacing(string) for string in _SPACED.findall(remainder)]
    # Beside a machine, a word such as "3rd" is a note.
    strings += [string for string in spaced_strings if _FOUR_TRANSITIONS.match(string)]
    return list(dict.fromkeys(strings)) or spaced_strings[:1]


def _normalize_spacing(string: str) -> str:
    """Convert from older lists, which put a space between transitions and two between states."""
    if " " not in string and "\t" not in string:
        return string
    states = re.split(r"\s*_\s*|\s\s+|\t", string)
    if len(states) == 1:
        states = string.split()
    if all(len(state) == _TRANSITION_LENGTH for state in states):
        # These are single transitions, so only the digits tell where a state ends.
        symbol_count = 1 + int(max("1", *re.findall("[0-9]", string)))
        starts = range(0, len(states), symbol_count)
        states = ["".join(states[start : start + symbol_count]) for start in starts]
    return "_".join(states).replace(" ", "")


def read_bbchallenge(text: str, file: str = "<text>") -> Machine:
    """Return the one machine in `text`, which may be laid out as a list."""
    rows = list(islice(read_machine_list(StringIO(text)) or _iter_rows(StringIO(text)), 2))
    if not rows:
        raise InputError("there is no machine in it", SourceLocation(file), _HINT)
    line_number, string = rows[-1]
    if len(rows) > 1:
        cause = "expected one machine but there are more"
        hint = "to run a list of machines, use: tmagent test FILE"
        raise InputError(cause, SourceLocation(file, line_number), hint)
    return parse_bbchallenge(string, file, line_number)


def parse_bbchallenge(string: str, file: str = "<text>", line: int = 1) -> Machine:
    """Return the machine that `string` spells. `file` and `line` locate it in errors."""

    def create_error(offset: int, cause: str, hint: str = _HINT) -> InputError:
        return InputError(cause, SourceLocation(file, line, offset + 1, string), hint)

    rows = string.split("_")
    width = len(rows[0])
    if len(rows) > len(ascii_uppercase) or width > _TRANSITION_LENGTH * len(digits):
        hint = "separate states with _, and write a larger machine as .tm"
        raise create_error(0, "this notation has at most 26 states and 10 symbols", hint)
    state_count = len(rows)
    symbol_count = (width + _TRANSITION_LENGTH - 1) // _TRANSITION_LENGTH
    rules: list[Rule] = []
    for state, row in enumerate(rows):
        row_offset = state * (width + 1)
        for symbol, offset in enumerate(range(0, len(row) or 1, _TRANSITION_LENGTH)):
            transition = row[offset : offset + _TRANSITION_LENGTH]
            rule = _parse_transition(state, symbol, transition, state_count, symbol_count)
            if isinstance(rule, str):
                raise create_error(row_offset + offset, rule)
            rules.append(rule)
        if len(row) != width:
            count = len(row) // _TRANSITION_LENGTH
            cause = f"state {ascii_uppercase[state]} has {count} transitions, A has {symbol_count}"
            raise create_error(row_offset, cause)
    halting_states = {str(rule.next) for rule in rules}.difference(ascii_uppercase[:state_count])
    # There is one rule per state and symbol, so nothing is left for validation to find.
    fields = {"name": string, "rules": tuple(rules), "halt": tuple(sorted(halting_states))}
    return _TEMPLATE.model_copy(update=fields)


@lru_cache(maxsize=2**14)  # a long list of machines is made of few distinct rules
def _parse_transition(
    state: int, symbol: int, transition: str, state_count: int, symbol_count: int
) -> Rule | str:
    """Return the rule, or else an error message."""
    if not _TRANSITION.fullmatch(transition):
        return f"{transition!r} is not a transition"
    if symbol >= len(digits):
        return "this notation has at most 10 symbols"
    undefined = ("1", "R", "Z" if state_count < len(ascii_uppercase) else "halt")
    write, move, target = undefined if transition == "---" else tuple(transition.upper())
    if int(write) >= symbol_count and target in ascii_uppercase[:state_count]:
        return f"{transition!r} writes {write}, but the symbols are 0 to {symbol_count - 1}"
    return Rule(ascii_uppercase[state], (digits[symbol],), target, (write,), (cast(Move, move),))
