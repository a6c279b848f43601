"""The `key: value` lines of a `.tm` file."""

import re
from collections.abc import Sequence
from typing import NamedTuple, cast, get_args

from tmagent.errors import InputError, SourceLocation, suggest_name
from tmagent.formats.subroutines import Call
from tmagent.formats.tm_syntax import TOKEN, Line, Token
from tmagent.formats.tm_variables import Variables
from tmagent.machine.model import (
    MAX_RULES,
    MAX_TAPES,
    Case,
    Comparison,
    FinalVerdict,
    LeftEnd,
    Verdict,
    check_input_pattern,
)

FINAL_VERDICTS = get_args(FinalVerdict)
KEYS = (
    *("name", "start", *FINAL_VERDICTS, "blank", "symbols", "input", "input-style"),
    *("stuck", "tapes", "oracle", "test", "nondeterministic", "left-end", "variable", "call"),
    *("input-alphabet", "input-pattern", "compare"),
)

_FREE_TEXT_KEYS = ("name", "input", "input-pattern", "test")
_LIST_KEYS = (*FINAL_VERDICTS, "symbols", "input-alphabet")
_ALLOWED_VALUES = {
    "stuck": FINAL_VERDICTS,
    "nondeterministic": ("yes", "no", "true", "false"),
    "input-style": ("plain", "morphett"),
    "tapes": tuple(str(count) for count in range(1, MAX_TAPES + 1)),
    "compare": get_args(Comparison),
    "left-end": get_args(LeftEnd),
}
_COMMENT = re.compile(r"(?<=\s)#(?!\S)")
# In free text, such as an input, a comma or a bar does not start a new word to quote.
_TEXT_TOKEN = re.compile(rf"""(?P<literal>(?<=[,|'"])['"])|{TOKEN.pattern}""")
_HASH_HINT = "a # that stands alone starts a comment; the symbol is written '#'"

type _Matches = Sequence[re.Match[str]]


class Declaration(NamedTuple):
    """A header's value, and where it is written."""

    value: str
    location: SourceLocation


class Headers:
    """The headers of one file.

    Attributes:
        settings: The headers that take one value, by key.
        verdicts: The verdict of each state that is declared final.
        oracles: The oracle of each query state.
        symbols: The values of `symbols:`.
        input_alphabet: The values of `input-alphabet:`.
        tests: The `test:` lines.
        calls: The `call:` lines, by state.
        variables: The `variable:` lines, which must be parsed before any line that uses them.
    """

    def __init__(self) -> None:
        self.settings: dict[str, Declaration] = {}
        self.verdicts: dict[str, Declaration] = {}
        self.oracles: dict[str, Declaration] = {}
        self.symbols: list[str] = []
        self.input_alphabet: list[str] = []
        self.tests: list[Case] = []
        self.calls: dict[str, Call] = {}
        self.variables = Variables()
        self._expanded_word_count = 0

    def parse_header(self, key: str, line: Line, start: int) -> None:
        """Record the header `key`, whose value begins at offset `start` of `line`."""
        matches = []
        for match in (_TEXT_TOKEN if key in _FREE_TEXT_KEYS else TOKEN).finditer(line.text, start):
            if _COMMENT.match(line.text, match.start()):
                break
            matches.append(match)
        if key == "test":
            self.tests.append(_parse_test(line, matches, start))
        elif key in _FREE_TEXT_KEYS:
            self._set_text(key, _join_text(line, matches), line.get_location(start))
        elif key == "variable":
            self.variables.add_values(line, start, matches[-1].end() if matches else start)
        elif key == "call":
            self._add_call(line, matches, start)
        else:
            self._parse_words(key, line, _get_list_tokens(line, matches), start)

    def add_list(self, key: str, line: Line, tokens: Sequence[Token]) -> None:
        """Add `tokens`, with their variables expanded, to the list header `key`."""
        for token in tokens:
            template = self.variables.parse_word(line, token)
            self._expanded_word_count += self.variables.count_bindings([template])
            if self._expanded_word_count > MAX_RULES:
                cause = f"the headers' lists exceed the limit of {MAX_RULES:,} words"
                raise line.create_error(token.offset, cause)
            for binding in self.variables.iter_bindings([template]):
                word = self.variables.substitute(template, binding)
                if key == "symbols":
                    self.symbols.append(word)
                elif key == "input-alphabet":
                    self.input_alphabet.append(word)
                else:
                    declaration = Declaration(key, line.get_location(token.offset))
                    _add_declaration(self.verdicts, word, declaration, f"state {word!r}")

    def set_value(self, key: str, value: str, location: SourceLocation) -> None:
        """Record the single `value` of the header `key`, unless it already has another."""
        _add_declaration(self.settings, key, Declaration(value, location), key)

    def _set_text(self, key: str, text: str, location: SourceLocation) -> None:
        if key == "input-pattern":
            if not text:
                raise InputError(f"{key} has no value", location, "give it one, or remove the line")
            try:
                check_input_pattern(text)
            except InputError as error:
                raise InputError(error.cause, location, error.hint) from error
        self.set_value(key, text, location)

    def _parse_words(self, key: str, line: Line, tokens: list[Token], start: int) -> None:
        if key == "input-alphabet":
            _check_input_alphabet(line, tokens, start)
        if key in _LIST_KEYS:
            self.add_list(key, line, tokens)
            return
        words = [line.unquote(*token) for token in tokens]
        if key == "oracle":
            if len(words) != 2:
                cause = "expected a state and an oracle"
                raise line.create_error(start, cause, "oracle: STATE NAME")
            state, oracle = words
            declaration = Declaration(oracle, line.get_location(tokens[0].offset))
            _add_declaration(self.oracles, state, declaration, f"the oracle of {state!r}")
        elif not words:
            hint = _HASH_HINT if "#" in line.text else "give it one, or remove the line"
            raise line.create_error(start, f"{key} has no value", hint)
        elif len(words) > 1:
            hint = "quote a value that has spaces; a comment starts with # and a space"
            raise line.create_error(tokens[1].offset, f"{key} takes one value", hint)
        else:
            value = words[0]
            if key in _ALLOWED_VALUES:
                value = _parse_choice(line, Token(value, tokens[0].offset), _ALLOWED_VALUES[key])
            self.set_value(key, value, line.get_location(tokens[0].offset))

    def _add_call(self, line: Line, matches: _Matches, start: int) -> None:
        if len(matches) not in (4, 5) or matches[2][0] not in ("->", "→"):
            hint = "as in: call: add_one binary_inc -> done"
            cause = "a call is: STATE MACHINE -> NEXT [OTHERWISE]"
            raise line.create_error(start, cause, hint)
        tokens = _get_list_tokens(line, [*matches[:2], *matches[3:]])
        words = [line.unquote(*token) for token in tokens]
        if len(words) < 3:
            raise line.create_error(start, "the next state is missing")
        state, machine_name, next_state, *otherwise = words
        location = line.get_location(tokens[1].offset)
        call = Call(state, machine_name, next_state, next(iter(otherwise), None), location)
        if (first := self.calls.setdefault(state, call)) is not call:
            cause = f"state {state!r} already has a call, on line {first.location.line}"
            raise line.create_error(tokens[0].offset, cause, "give each call a state of its own")


def _add_declaration(
    known: dict[str, Declaration], key: str, new: Declaration, subject: str
) -> None:
    first = known.setdefault(key, new)
    if first.value != new.value:
        cause = (
            f"{subject} is given as {new.value!r} here "
            f"but as {first.value!r} on line {first.location.line}"
        )
        raise InputError(cause, new.location, "remove one of them")


def _check_input_alphabet(line: Line, tokens: list[Token], start: int) -> None:
    """Refuse a list that has lost its `#` to a comment, which would change grades silently."""
    if comment := _COMMENT.search(line.text, tokens[-1].offset if tokens else start):
        comment_words = line.text[comment.end() :].replace(",", " ").split()
        if all(len(word) == 1 for word in comment_words):
            raise line.create_error(comment.start(), "this # may be a symbol", _HASH_HINT)
    if not tokens:
        raise line.create_error(start, "input-alphabet has no value", "as in: input-alphabet: 0 1")


def _get_list_tokens(line: Line, matches: _Matches) -> list[Token]:
    """Return the words of a list, without its commas."""
    for match in matches:
        if match[0] in ("|", "->"):
            hint = f"lists split at commas or spaces; the symbol is written {match[0]!r}"
            raise line.create_error(match.start(), f"unexpected {match[0]}", hint)
    return [Token(match[0], match.start()) for match in matches if match[0] != ","]


def _join_text(line: Line, matches: _Matches) -> str:
    """Return the text from the first match to the last as typed, with its words unquoted."""
    pieces = []
    end = matches[0].start() if matches else 0
    for match in matches:
        is_literal = match.lastgroup == "literal"
        pieces.append(line.text[end : match.start()])
        pieces.append(match[0] if is_literal else line.unquote(match[0], match.start()))
        end = match.end()
    return "".join(pieces)


def _parse_choice(line: Line, token: Token, allowed_values: Sequence[str]) -> str:
    if token.text.lower() not in allowed_values:
        cause = f"expected one of {', '.join(allowed_values)} but found {token.text!r}"
        raise line.create_error(token.offset, cause, suggest_name(token.text, allowed_values))
    return token.text.lower()


def _parse_test(line: Line, matches: _Matches, start: int) -> Case:
    words = [match[0] for match in matches[:-1]]
    arrow = "->" if "->" in words else "→"
    if arrow not in words:
        hint = _HASH_HINT if _COMMENT.search(line.text) else "as in: test: 1011 -> accept 1100"
        raise line.create_error(start, "a test is: INPUT -> VERDICT [FIRST TAPE]", hint)
    arrow_index = words.index(arrow)
    verdict_match, *tape_matches = matches[arrow_index + 1 :]
    verdict_token = Token(verdict_match[0], verdict_match.start())
    verdict = cast(Verdict, _parse_choice(line, verdict_token, (*FINAL_VERDICTS, "limit")))
    tape = _join_text(line, tape_matches) if tape_matches else None
    return Case(_join_text(line, matches[:arrow_index]), verdict, tape)
