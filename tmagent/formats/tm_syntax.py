"""The lexical syntax of `.tm`: words, quotes and the fields of a rule, and errors in them.

A well-formed rule is matched by one pattern, which keeps large files fast. Only a line that fails
to match is split into fields, to find the cause.
"""

import re
import sys
from typing import NamedTuple

from tmagent.errors import InputError, SourceLocation

QUOTED_WORD = r"""(?>'(?:[^'\\]++|\\.)*'|"(?:[^"\\]++|\\.)*")"""
_BARE_WORD = r"""(?!['"])(?>(?:[^\s,|-]++|-(?!>))+)"""
_WORD = rf"(?:{QUOTED_WORD}|{_BARE_WORD})"
_MOVES = r"(?>[LRSlrs](?:\s*+,\s*+[LRSlrs])*)"


def _build_rule_pattern(word: str, arrow: str) -> str:
    """Return the pattern of a rule. `next`, `write` and `move` are absent in `... -> stuck`."""
    return (
        rf"\s*+(?P<state>{word})\s++(?P<read>(?>{word}(?:\s*+[,|]\s*+{word})*))\s*+{arrow}\s*+"
        rf"(?:(?P<next>{word})\s++(?P<write>(?>{word}(?:\s*+,\s*+{word})*))\s++(?P<move>{_MOVES})"
        r"|(?i:stuck)(?!\S))\s*+(?:#.*)?"
    )


RULE = re.compile(_build_rule_pattern(_WORD, "->"))
HEADER = re.compile(r"\s*+([A-Za-z][\w-]*+)\s*+:")
TOKEN = re.compile(rf"{_WORD}|->|\S")

# The patterns below are rarely needed, so `re` compiles them on first use.
_UNICODE_ARROW_RULE = _build_rule_pattern(_WORD.replace(r"[^\s,", r"[^\s→,"), "→")
_FIELD = rf"(?>{_WORD}(?:\s*+[,|]\s*+{_WORD})*)|->|\S"
_SAFE_WORD = rf"""(?![#‘“])(?!\*\Z)(?!.*:){_BARE_WORD}"""
_SAFE_TEXT = r"""(?!.*(->|['"‘“]|(?<!\S)#))\S(.*\S)?"""
_ESCAPE = r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)"

_CONTROL_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_RULE_HINT = "a rule is: STATE READ -> NEXT WRITE MOVE, as in: q0 1 -> q1 0 R"
_QUOTE_HINT = """to use it as a symbol, put it in quotes, as in "'" or ',' or '|'"""


class Token(NamedTuple):
    """A word as it is typed, with any quotes, and its offset in the line."""

    text: str
    offset: int


class Line(NamedTuple):
    """One line of a `.tm` file. `number` is 1-based."""

    file: str
    number: int
    text: str

    def get_location(self, offset: int | None = None) -> SourceLocation:
        """Return the location of `offset`, by default that of the first non-space character."""
        if offset is None:
            offset = len(self.text) - len(self.text.lstrip())
        return SourceLocation(self.file, self.number, offset + 1, self.text)

    def create_error(self, offset: int | None, cause: str, hint: str | None = None) -> InputError:
        """Return an error that points at `offset` in this line."""
        return InputError(cause, self.get_location(offset), hint)

    def unquote(self, word: str, offset: int) -> str:
        """Return the state or symbol that `word`, which starts at `offset`, stands for."""
        if word[0] not in "'\"‘“":
            return word
        if word[0] in "‘“":
            if word[-1] in "’”":
                hint = "use plain ones: ' or \""
                raise self.create_error(offset, "these are typographic quotes", hint)
            return word
        if len(word) == 1:
            raise self.create_error(offset, "this quote is never closed", _QUOTE_HINT)

        def decode_escape(match: re.Match[str]) -> str:
            code = match[1]
            if len(code) > 1 and (code_point := int(code[1:], 16)) <= sys.maxunicode:
                return chr(code_point)
            if code in _CONTROL_ESCAPES or not code.isalnum():
                return _CONTROL_ESCAPES.get(code, code)
            hint = r"the escapes are \n \r \t \xNN \uNNNN \UNNNNNNNN; write a backslash as '\\'"
            raise self.create_error(offset + 1 + match.start(), f"unknown escape {match[0]}", hint)

        return re.sub(_ESCAPE, decode_escape, word[1:-1])


def match_unicode_arrow_rule(text: str) -> re.Match[str] | None:
    """Match a rule that has → for its arrow. In a rule with `->`, → is an ordinary character."""
    return re.fullmatch(_UNICODE_ARROW_RULE, text) if "→" in text else None


def quote(word: str) -> str:
    """Return `word` as it must be written to mean itself anywhere in a file."""
    # Python's own quoting uses exactly the escapes that `Line.unquote` reads.
    return word if word.isprintable() and re.fullmatch(_SAFE_WORD, word) else repr(word)


def quote_text(text: str) -> str:
    """Quote a name, an input or a tape, in which spaces and commas are ordinary characters."""
    return text if text.isprintable() and re.fullmatch(_SAFE_TEXT, text) else repr(text)


def create_rule_error(line: Line) -> InputError:
    """Return the error that explains why `line` does not match `RULE`."""
    fields: list[Token] = []
    end = 0
    for match in re.finditer(_FIELD, line.text):
        field = match[0]
        if len(fields) > 6 or (len(fields) > 4 and field.startswith("#")):
            break  # one field too many has been seen, or a comment is where the move should be
        if field in ("'", '"'):
            return line.create_error(match.start(), "this quote is never closed", _QUOTE_HINT)
        if field in (",", "|"):
            cause = f"{field!r} needs a symbol on each side"
            return line.create_error(match.start(), cause, _QUOTE_HINT)
        if fields and end == match.start() and "->" not in (field, fields[-1].text):
            return line.create_error(end, "a space is missing after the closing quote")
        is_arrow = field == "→" and "->" not in line.text
        fields.append(Token("->" if is_arrow else field, match.start()))
        end = match.end()
    return _find_condition_error(line, fields) or _create_action_error(line, fields[3:], end)


def _find_condition_error(line: Line, fields: list[Token]) -> InputError | None:
    """Return the error in the arrow, the fields before it or the next state, if there is one."""
    words = [field.text for field in fields]
    if "->" not in words:
        if len(words) < 3:
            return line.create_error(None, "this line is neither a rule nor a header", _RULE_HINT)
        if words[2] in ("=>", "-", ">", "–>", "—>"):
            return line.create_error(fields[2].offset, "write the arrow as -> or →", _RULE_HINT)
        cause = "expected -> after the state and the symbol"
        return line.create_error(fields[2].offset, cause, _RULE_HINT)
    arrow_index = words.index("->")
    if arrow_index < 2:
        cause = "a state and the symbol that it reads must come before ->, with a space between"
        return line.create_error(fields[arrow_index].offset, cause, _RULE_HINT)
    if arrow_index > 2:
        hint = "join alternatives with | and the tapes' symbols with commas; comments start with #"
        return line.create_error(fields[2].offset, f"expected -> but found {words[2]!r}", hint)
    if "->" in words[3:]:
        second_arrow = fields[words.index("->", 3)]
        return line.create_error(second_arrow.offset, "a rule has only one ->", _RULE_HINT)
    for state in [fields[0], *fields[3:4]]:  # the state and, if it is there, the next state
        if not re.fullmatch(_WORD, state.text):
            cause = f"expected one state but found {state.text!r}"
            return line.create_error(state.offset, cause, _RULE_HINT)
    return None


def _create_action_error(line: Line, fields: list[Token], end: int) -> InputError:
    """Return the error in the `fields` after the arrow, which stop at offset `end`."""
    keep_hint = "write * to keep the symbol that was read"
    if len(fields) == 2 and re.fullmatch(_MOVES, fields[1].text):
        cause = "the symbol to write, or the move, is missing"
        return line.create_error(fields[1].offset, cause, keep_hint)
    if len(fields) < 3:
        missing_field = ("next state", "symbol to write", "move")[len(fields)]
        return line.create_error(end, f"the {missing_field} is missing", _RULE_HINT)
    write, move = fields[1:3]
    if "|" in TOKEN.findall(write.text):
        hint = f"{keep_hint}, or use a rule for each symbol"
        return line.create_error(write.offset, "a rule cannot write alternatives", hint)
    if not re.fullmatch(_MOVES, move.text):
        is_swapped = re.fullmatch(_MOVES, write.text)
        hint = _RULE_HINT if is_swapped else "the moves are L (left), R (right) and S (stay)"
        return line.create_error(move.offset, f"{move.text!r} is not a move", hint)
    cause = "unexpected text after the move"
    return line.create_error(fields[-1].offset, cause, "start comments with #")
