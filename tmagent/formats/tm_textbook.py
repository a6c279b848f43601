"""The textbook notations of `.tm`: equations, transition tables, and sets such as `F = {q4}`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tmagent.errors import truncate_text
from tmagent.formats.tm_rules import TextbookRule
from tmagent.formats.tm_syntax import QUOTED_WORD, Line, Token
from tmagent.machine.names import get_conventional_verdict
from tmagent.machine.rule import Move

_MOVES: dict[str, Move] = {"L": "L", "R": "R", "S": "S", "N": "S", "←": "L", "→": "R"}

# A name may be a tuple in square brackets, such as [q1,a]. A lone parenthesis is a symbol.
_BRACKETED_NAME = r"\[[^][(),]++(?:,[^][(),]++)++\]"
_BARE_NAME = r"""(?!['"])[^\s,|()]++"""
_ITEM = rf"(?:{QUOTED_WORD}|{_BRACKETED_NAME}|{_BARE_NAME}|[()](?=\s*+[,|)]))"
_ITEMS = rf"{_ITEM}(?:\s*+[,|]\s*+{_ITEM})*+"
_TUPLE = rf"\(\s*+{_ITEMS}\s*+\)"
_TUPLE_SET = rf"\{{\s*+(?:{_TUPLE}\s*+,?\s*+)*+\}}"
_DASH = r"(?:[-–—−]++|∅)"
_END = r"[\s,.;]*+(?:and\b\s*+)?(?:#.*)?"

_EQUATION_START = r"\s*+(?:δ|𝛿|\\?delta|d)?\s*+(?=\()"
_EQUATION = (
    rf"{_EQUATION_START}(?P<condition>{_TUPLE})\s*+(?:=|->|→|↦)\s*+"
    rf"(?P<action>{_TUPLE}|{_TUPLE_SET}|{_DASH}){_END}"
)
_SET_ITEM = rf"""(?:{QUOTED_WORD}|(?!['"])(?:[^\s,{{}}]|\{{\w++\}})++)"""
_SET = rf"\s*+(?P<name>[QΣΓF])\s*+=\s*+\{{(?P<items>(?:[\s,]*+{_SET_ITEM})*+)\s*+\}}{_END}"
_SET_KEYS = {"Q": "states", "Σ": "input-alphabet", "Γ": "symbols", "F": "accept"}
_DEFINITION_START = r"\s*+M\w*+\s*+=\s*+\("
_COMPONENT = rf"\{{(?:[\s,]*+{_SET_ITEM})*+\s*+\}}|{QUOTED_WORD}|{_BARE_NAME}"
_DEFINITION = (
    _DEFINITION_START + ",".join([rf"\s*+({_COMPONENT})\s*+"] * 7) + rf"\)(?:[\s,]*+where\b)?{_END}"
)

_DELIMITERS = "|;,\t"
_ROW_STATE = (
    r"[\s|;,]*+(?P<marks>(?:(?:->|[→>*])\s*+)*+)"
    rf"""(?P<state>{QUOTED_WORD}|{_BRACKETED_NAME}|(?!['"])[^\s,;|()]++)"""
)
_BARE_TUPLE = rf"{_BARE_NAME}(?:, *+{_BARE_NAME})+?, *+[LRSlrs](?:, *+[LRSlrs](?![^\s,|]))*+"
_GAP = r'(?:[\s|;,]|"")*+'  # between cells; a spreadsheet may quote the empty ones
_CELL = (
    rf"""(?P<gap>{_GAP})(?P<quote>"?)"""
    rf"(?P<cell>{_TUPLE}|{_TUPLE_SET}|{_DASH}(?![^\s|;,\"])|{_BARE_TUPLE})(?P=quote)"
)
_ROW_END = rf"{_GAP}(?:#.*)?"
_CORNER = r'(?i:states?|δ|𝛿|\\?delta|q|\w+[\\/]\w+|"(?:states?|δ|)")'
_DECORATION = r"(?i:[\s|;,]*+(?:(?:tape |input )?symbols?[\s|;,]*+|```\w*+\s*+|[-=─━+┼:|\s]{3,}+)?)"
_ACTION = r"->|\([^(),]++,[^(),]++,\s*+[LRS]\b"  # which no row of symbols has

_EQUATION_HINT = "an equation is: δ(q0, 0) = (q1, X, R); quote a comma or a bar, as in ','"
_DEFINITION_HINT = (
    "write M = (Q, Σ, Γ, δ, q0, B, F) or M = (Q, Σ, Γ, δ, q0, qaccept, qreject), "
    "or use the headers start:, accept: and blank:"
)
_TABLE_HINT = "a table has a row of symbols, then for each state a row of cells: (q1, X, R) or -"


class SetDefinition(NamedTuple):
    """A set such as `Σ = {a, b}`. `key` is the equivalent header's, or `states`."""

    key: str
    line: Line
    tokens: list[Token]


class Row(NamedTuple):
    """One row of a transition table.

    Attributes:
        line: The row's line.
        state: Its state.
        marks: What stands before the state: an arrow for the start, `*` if it accepts.
        cells: The cells that are not empty.
        gaps: The text before each of `cells`.
    """

    line: Line
    state: Token
    marks: str
    cells: list[Token]
    gaps: list[str]


def parse_equations(line: Line) -> list[list[TextbookRule]] | None:
    """Return the alternatives of each equation on `line`, or None if it does not start like one.

    Raises:
        InputError: The line starts like an equation but is malformed.
    """
    matches = _match_all(_EQUATION, line.text)
    if matches is None:
        if re.match(_EQUATION_START, line.text):
            raise line.create_error(None, "this equation is malformed", _EQUATION_HINT)
        return None
    equations = []
    for match in matches:
        condition = Token(match["condition"], match.start("condition"))
        states, *read = _split_tuple(condition)
        if len(states) > 1 or not read:
            cause = "expected one state, and then a symbol for each tape"
            raise line.create_error(condition.offset, cause, _EQUATION_HINT)
        action = Token(match["action"], match.start("action"))
        gap = TextbookRule(line, states[0], read, None, (), (), condition.offset)
        equations.append(_parse_actions(line, states[0], read, action) or [gap])
    return equations


def parse_sets(line: Line) -> list[SetDefinition] | None:
    """Return the sets that `line` defines, or None if it is not made of such definitions.

    The line may be the machine's 7-tuple, whose start state and blank are returned as sets of one.

    Raises:
        InputError: The line starts like a 7-tuple, but its components are in no known order.
    """
    if re.match(_DEFINITION_START, line.text):
        return _parse_definition(line)
    if (matches := _match_all(_SET, line.text)) is None:
        return None
    return [_parse_set(_SET_KEYS[match["name"]], line, *match.span("items")) for match in matches]


def _parse_set(key: str, line: Line, start: int, stop: int) -> SetDefinition:
    items = re.compile(_SET_ITEM).finditer(line.text, start, stop)
    return SetDefinition(key, line, [Token(item[0], item.start()) for item in items])


def _parse_definition(line: Line) -> list[SetDefinition]:
    """Return the components of `M = (Q, Σ, Γ, δ, q0, B, F)`, or of Sipser's form of it."""
    match = re.fullmatch(_DEFINITION, line.text)
    error = line.create_error(None, "this is not a 7-tuple in a known order", _DEFINITION_HINT)
    if not match or not re.fullmatch(r"(?:δ|𝛿|\\?delta|d)\w*", match[4]):
        raise error
    if match[5].startswith("{") or match[6].startswith("{"):
        raise error
    set_keys = {1: "states", 2: "input-alphabet", 3: "symbols"}  # by group of `match`
    word_keys = {5: "start"}
    if match[7] == "F" or match[7].startswith("{"):
        word_keys[6] = "blank"
        set_keys[7] = "accept"
    elif list(map(get_conventional_verdict, match.group(6, 7))) != ["accept", "reject"]:
        raise error
    definitions = [
        SetDefinition(key, line, [Token(match[group], match.start(group))])
        for group, key in word_keys.items()
    ]
    return definitions + [
        _parse_set(key, line, match.start(group) + 1, match.end(group) - 1)
        for group, key in set_keys.items()
        if match[group].startswith("{")  # otherwise it names a set that another line defines
    ]


def is_table_decoration(text: str) -> bool:
    """Return whether `text` is a horizontal rule, a fence, an empty row or the title "Symbol"."""
    return bool(re.fullmatch(_DECORATION, text))


def parse_row(line: Line) -> Row | None:
    """Return the table row on `line`, which may have no cells, or None if it is not one."""
    if not (head := re.match(_ROW_STATE, line.text)):
        return None
    row = Row(line, _create_token(head["state"], head.start("state")), head["marks"], [], [])
    position = head.end()
    cell_pattern = re.compile(_CELL)
    while match := cell_pattern.match(line.text, position):
        row.cells.append(Token(match["cell"], match.start("cell")))
        row.gaps.append(match["gap"])
        position = match.end()
    return row if re.fullmatch(_ROW_END, line.text[position:]) else None


class Table:
    """The columns of a transition table."""

    def __init__(self, heading: Line, first_row: Row) -> None:
        """Read the symbols in `heading`, with the delimiter that `first_row` uses."""
        self._heading = heading
        gaps = "".join(first_row.gaps)
        self._delimiter = next((mark for mark in _DELIMITERS if mark in gaps), "")
        separators = rf"\s{re.escape(self._delimiter)}"
        pattern = rf"{_TUPLE}(?![^{separators}])|(?:{QUOTED_WORD}|[^{separators}])++"
        words = [Token(word[0], word.start()) for word in re.finditer(pattern, heading.text)]
        if words and re.fullmatch(_CORNER, words[0].text):
            del words[0]
        self._column_names = " ".join(word.text for word in words)
        self._columns = [self._parse_column(word) for word in words]
        # An empty cell has a column only if one delimiter separates each symbol from the next.
        self._allows_empty_cells = bool(self._delimiter) and all(
            heading.text.count(self._delimiter, left.offset + len(left.text), right.offset) == 1
            for left, right in zip(words, words[1:], strict=False)  # noqa: RUF007
        )

    def parse_cells(self, row: Row) -> Iterator[list[TextbookRule]]:
        """Yield the alternatives in each cell of `row`. A dash has none."""
        for index, cell in zip(self._get_column_indices(row), row.cells, strict=True):
            yield _parse_actions(row.line, row.state, self._columns[index], cell)

    def _parse_column(self, word: Token) -> list[list[Token]]:
        if word.text in ("(", ")"):
            return [[word]]
        if not re.fullmatch(f"{_TUPLE}|{_ITEMS}", word.text):
            cause = f"{word.text!r} is not a symbol"
            raise self._heading.create_error(word.offset, cause, "put it in quotes")
        column = _split_tuple(word)
        for alternatives in column:
            for token in alternatives:
                self._heading.unquote(*token)  # an error must point at this line, not at a row
        return column

    def _get_column_indices(self, row: Row) -> Sequence[int]:
        if len(row.cells) == len(self._columns):
            return range(len(row.cells))
        if self._allows_empty_cells and all(self._delimiter in gap for gap in row.gaps):
            indices = [-1]
            for gap in row.gaps:
                indices.append(indices[-1] + gap.count(self._delimiter))
            # A spreadsheet writes every delimiter, so a short row may have lost a cell anywhere.
            end = row.cells[-1].offset + len(row.cells[-1].text) if row.cells else row.state.offset
            reached_index = indices[-1] + row.line.text.count(self._delimiter, end)
            if indices[-1] < len(self._columns) <= reached_index + (self._delimiter != "|"):
                return indices[1:]
        if not row.cells:
            return ()
        cause = (
            f"this row has {len(row.cells)} cell(s), but line {self._heading.number} "
            f"has {len(self._columns)} symbol(s): {truncate_text(self._column_names, 60)}"
        )
        hint = "write - where there is no rule; the first column's heading is `state`, or nothing"
        raise row.line.create_error(None, cause, hint)


def parse_heading(line: Line, following_lines: Iterable[Line], is_first: bool) -> Table | None:
    """Return the table whose row of symbols is `line`, or None if no row of cells follows it.

    Unless the table `is_first` in its file, the heading must start with a word such as `state`, so
    that a malformed row of the table above is never taken for one.
    """
    has_corner = bool(re.match(rf"[\s|;,]*+{_CORNER}[\s|;,]", line.text))
    if re.search(_ACTION, line.text) or not (is_first or has_corner):
        return None
    for following in following_lines:
        if not is_table_decoration(following.text):
            if (row := parse_row(following)) and row.cells:
                return Table(line, row)
            if has_corner and "," in following.text and not parse_equations(following):
                check_row_syntax(following, has_table=True)
            break
    return None


def check_row_syntax(line: Line, has_table: bool) -> None:
    """Raise `InputError` if `line`, which is not a valid row, was probably meant as one."""
    row = parse_row(line)
    if row and row.cells and not has_table:
        raise line.create_error(None, "this row has no row of symbols above it", _TABLE_HINT)
    head = re.match(_ROW_STATE, line.text)
    if head and (has_table or re.compile(_CELL).match(line.text, head.end())):
        if "->" in line.text[head.end() :] or ":" in head["state"]:
            return
        position = head.end()
        while cell := re.compile(_CELL).match(line.text, position):
            position = cell.end()
        offset = len(line.text) - len(line.text[position:].lstrip(f" {_DELIMITERS}"))
        raise line.create_error(offset, "this cell is malformed", _TABLE_HINT)


def _match_all(pattern: str, text: str) -> list[re.Match[str]] | None:
    """Return the consecutive matches of `pattern` that cover `text`, or None if they do not."""
    matches = []
    position = 0
    while position < len(text):
        if not (match := re.compile(pattern).match(text, position)):
            return None
        matches.append(match)
        position = match.end()
    return matches


def _create_token(text: str, offset: int) -> Token:
    """Return a token in which `[q, a]` and `[q,a]` are the same name."""
    return Token("".join(text.split()) if text[0] == "[" else text, offset)


def _split_tuple(written: Token) -> list[list[Token]]:
    """Return the alternatives of each item of a tuple, which may be without its parentheses."""
    start = 1 if re.fullmatch(_TUPLE, written.text) else 0
    items: list[list[Token]] = []
    separator = ","
    item_pattern = re.compile(rf"\s*+({_ITEM})\s*+([,|]?)")
    while separator and (match := item_pattern.match(written.text, start)):
        if separator == ",":
            items.append([])
        items[-1].append(_create_token(match[1], written.offset + match.start(1)))
        separator = match[2]
        start = match.end()
    return items


def _parse_actions(
    line: Line, state: Token, read: list[list[Token]], written: Token
) -> list[TextbookRule]:
    """Return a rule for each tuple in `written`: a tuple, a set of them, or a dash."""
    if re.fullmatch(_DASH, written.text):
        return []
    tuples = [written]
    if re.fullmatch(_TUPLE_SET, written.text):
        matches = re.finditer(_TUPLE, written.text)
        tuples = [Token(match[0], written.offset + match.start()) for match in matches]
    return [_parse_action(line, state, read, action) for action in tuples]


def _parse_action(line: Line, state: Token, read: list[list[Token]], action: Token) -> TextbookRule:
    items = _split_tuple(action)
    tape_count = len(read)
    if len(items) != 1 + 2 * tape_count or any(len(item) > 1 for item in items):
        cause = f"expected the next state, {tape_count} symbol(s) and {tape_count} move(s)"
        raise line.create_error(action.offset, cause, "as in: (q1, X, R)")
    target, *entries = (item[0] for item in items)
    moves = []
    for move in entries[tape_count:]:
        if move.text.upper() not in _MOVES:
            hint = "the order is (next state, symbol, move), and the moves are L, R and S (stay)"
            raise line.create_error(move.offset, f"{move.text!r} is not a move", hint)
        moves.append(_MOVES[move.text.upper()])
    write = entries[:tape_count]
    first_read = read[0][0].text
    reads_one_symbol = tape_count == len(read[0]) == 1 and not re.search(r"^\*$|\{", first_read)
    if reads_one_symbol and write[0].text == "*":  # textbooks use it as a marker
        cause = "this * may be a symbol, or may keep the symbol that was read"
        hint = f"write the symbol as '*' wherever it occurs, or write {first_read} to keep that"
        raise line.create_error(write[0].offset, cause, hint)
    return TextbookRule(line, state, read, target, write, tuple(moves), action.offset)
