"""An exported model's tokens: the text of each, and the kind and value that it represents."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from tmagent.errors import InputError, truncate_text
from tmagent.llama.language import (
    FILLER,
    INPUT,
    ORACLE,
    START,
    STOP,
    WILDCARD,
    Language,
    escape_name,
)
from tmagent.machine.rule import MOVES, Move

END = "<|end of run|>"
UNKNOWN = "<|unknown|>"
SILENT_PREFIX = "<|silent "

# Ollama aborts a reply after 31 equal stream events. See `network.py` for how these avoid that.
PAIR_PERIOD_BITS = 4  # at every 16th cell, two equal symbols are printed as one token
PROGRESS_PERIOD = 8  # a long scan over blanks prints the number of every 8th cell

# "prompt" tokens are matched in text; "reply" tokens are only generated; "silent" tokens print
# nothing; "special" and "byte" tokens are those that the tokenizers require.
type TokenType = Literal["prompt", "reply", "silent", "special", "byte"]


class Token(NamedTuple):
    """One entry of the vocabulary.

    Attributes:
        text: Its text, which is unique.
        kind: The field or the operation that it represents.
        value: The index of a state, symbol or verdict; a cell; or a step's number.
        move: A head's move, or the direction in which to count from `value`.
        type: How the tokenizers treat it.
        replaces: The kind of token that it is generated instead of, or the alarm that triggers it.
    """

    text: str
    kind: str
    value: int | None = None
    move: Move = "S"
    type: TokenType = "prompt"
    replaces: str | None = None


def build_vocabulary(language: Language, max_steps: int, max_cell: int) -> list[Token]:
    """Return the tokens of a model for `max_steps` steps on the cells -`max_cell` to `max_cell`.

    Raises:
        InputError: A name in the machine equals one of the model's own tokens.
    """
    tokens = [
        Token(UNKNOWN, "unknown", type="special"),
        Token(END, "end", type="special"),
        *(Token(f"<0x{byte:02X}>", "unknown", type="byte") for byte in range(256)),
        Token(language.header, "header"),
        Token(INPUT, "input"),
        Token(START, "start", 0, "R"),
        Token(FILLER, "filler"),
        Token(ORACLE, "oracle"),
        *_generate_name_tokens(language),
        *_generate_number_tokens(language, max_steps, max_cell),
        *_generate_scan_tokens(max_cell),
        *_generate_notice_tokens(language, max_steps, max_cell),
    ]
    text_counts = Counter(token.text for token in tokens)
    [(text, count)] = text_counts.most_common(1)
    if count > 1:
        raise InputError(f"the name {text!r} is also a token of the model's own", hint="rename it")
    return tokens + [token for token in _generate_pairs(language) if token.text not in text_counts]


def _generate_name_tokens(language: Language) -> Iterator[Token]:
    machine = language.machine

    def create_token(
        word: str, text: str, tape: int, value: int | None = None, move: Move = "S"
    ) -> Token:
        kind = language.get_kind(word, tape)
        return Token(language.format_field(word, text, tape), kind, value, move)

    for index, state in enumerate(machine.states):
        for word in ("rule", "to", "state"):
            yield Token(language.format_field(word, escape_name(state)), word, index)
    # The verdict where no rule applies has value 0, like the blank: the header represents both.
    verdicts = dict.fromkeys([machine.stuck_verdict, "accept", "reject", "halt"])
    space = "" if machine.separator else " "
    for index, verdict in enumerate(verdicts):
        yield Token(language.format_field("ends", verdict), "ends", index)
        yield Token(f"{SILENT_PREFIX}{verdict}|>", "outcome", index, type="silent")
        yield Token(f"\n{verdict}{space}", "verdict", index, type="reply")
    for tape in language.tape_indices:
        yield create_token("on", WILDCARD, tape)
        for move in MOVES:
            yield create_token("put", f"{WILDCARD} {move}", tape, None, move)
        for index, symbol in enumerate(map(escape_name, machine.alphabet)):
            for word in ("on", "read"):
                yield create_token(word, symbol, tape, index)
            for word in ("put", "write"):
                for move in MOVES:
                    yield create_token(word, f"{symbol} {move}", tape, index, move)
    for index, symbol in enumerate(machine.alphabet):  # as in the input and the final tape
        is_one_word = symbol.split() == [symbol]
        can_be_typed = is_one_word or symbol == " " or (len(symbol) == 1 and not machine.separator)
        token_type: TokenType = "prompt" if can_be_typed else "reply"
        yield Token(machine.separator + symbol, "symbol", index, type=token_type)
        yield Token(f"{SILENT_PREFIX}hold {index}|>", "hold", index, "R", "silent")


def _generate_pairs(language: Language) -> Iterator[Token]:
    """Yield a token that prints a symbol twice. A symbol without one is printed singly."""
    machine = language.machine
    for index, symbol in enumerate(machine.alphabet):
        if "▁" not in symbol:  # llama.cpp prints a space for that character in a "reply" token
            yield Token(2 * (machine.separator + symbol), "pair", index, "R", "reply", "symbol")


def _generate_number_tokens(language: Language, max_steps: int, max_cell: int) -> Iterator[Token]:
    """Yield the steps and the cells. A cell's value is 0 at the first cell left of the range."""
    for step in range(1, max_steps + 2):  # the line after the last step finds that the run is over
        token_type: TokenType = "prompt" if step == 1 else "reply"
        yield Token(language.format_field("step", step), "step", step, "R", token_type)
    for tape in language.tape_indices:
        kind = language.get_kind("cell", tape)
        for value, cell in enumerate(range(-max_cell, max_cell + 1), 1):
            yield Token(language.format_field("cell", cell, tape), kind, value)


def _generate_scan_tokens(max_cell: int) -> Iterator[Token]:
    """Yield the tokens that scan the final tape."""
    yield Token(STOP, "stop", type="reply")
    yield Token(f"{SILENT_PREFIX}leftmost|>", "leftmost", type="silent")
    directions: dict[str, Move] = {"trim": "L", "skip": "R"}
    for value, cell in enumerate(range(-max_cell - 1, max_cell + 2)):
        for kind, move in directions.items():
            yield Token(f"{SILENT_PREFIX}{kind} {cell}|>", kind, value, move, "silent")
            if cell % PROGRESS_PERIOD == 0:
                yield Token(f", {kind} {cell}", kind, value, move, "reply", replaces=kind)
        yield Token(f"{SILENT_PREFIX}print {cell}|>", "print", value, "R", "silent")
        if value % 2**PAIR_PERIOD_BITS == 0:
            yield Token(f"{SILENT_PREFIX}peek {cell}|>", "peek", value, type="silent")


def _generate_notice_tokens(language: Language, max_steps: int, max_cell: int) -> Iterator[Token]:
    """Yield the messages that the model generates when it cannot give an answer."""
    machine = language.machine

    def create_notice(text: str, replaces: str, value: int | None = None) -> Token:
        return Token(f"\n{text}", "notice", value, type="reply", replaces=replaces)

    steps_advice = "Export the model again with more --steps.\nlimit"
    cells_advice = "Export the model again with more --cells.\nlimit"
    text = f"The run is past {max_steps:,} steps. {steps_advice}"
    yield create_notice(text, "step", max_steps + 2)
    for tape in language.tape_indices:
        for value, cell in ((0, -max_cell), (2 * max_cell + 2, max_cell)):
            text = f"The head of tape {tape + 1} is past cell {cell}. {cells_advice}"
            yield create_notice(text, language.get_kind("cell", tape), value)
    yield create_notice(f"The input is past cell {max_cell}. {cells_advice}", "input_too_long")
    symbols = truncate_text(" ".join(map(escape_name, machine.alphabet)), 60)
    name = truncate_text(escape_name(machine.name), 40)
    model = f"{name} ({language.header}, cells -{max_cell} to {max_cell})"
    text = f"error: unknown symbol or rule. {model} knows the symbols {symbols}"
    yield create_notice(text, "syntax_error")
    text = "error: this machine asks an oracle; use tmagent run --engine URL"
    yield create_notice(text, "oracle")
    causes = "its chat template is not in use, the context is too small, or numbers are too coarse"
    yield create_notice(f"error: the model cannot see its rules: {causes}", "header_missing")
