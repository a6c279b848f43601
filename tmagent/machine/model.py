"""A Turing machine with any number of tapes, validated once and then frozen."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, field_validator, model_validator

from tmagent import markup
from tmagent.errors import InputError, check_limit
from tmagent.machine.rule import MOVES as MOVES
from tmagent.machine.rule import Move as Move
from tmagent.machine.rule import Rule as Rule
from tmagent.machine.rule import TypedRules, check_determinism
from tmagent.machine.rule import format_field as format_field
from tmagent.machine.source_map import UNSUPPORTED_PREFIX, SourceMap
from tmagent.machine.text import SymbolCodec

MAX_TAPES = 16
MAX_SYMBOLS = 2**15
MAX_RULES = 500_000

FinalVerdict = Literal["accept", "reject", "halt"]
Verdict = Literal["accept", "reject", "halt", "limit", "interrupted"]
Comparison = Literal["verdicts", "tapes", "language"]
LeftEnd = Literal["stay", "reject"]

# No run depends on these, so weight files and stored runs leave them out.
_GRADING_FIELDS = frozenset({"tests", "input_alphabet", "input_pattern", "compare"})


class Case(NamedTuple):
    """A test of a machine.

    Attributes:
        input: The input text.
        verdict: The expected verdict.
        tape: The expected first tape, written as an input is. None leaves it unchecked.
    """

    input: str
    verdict: Verdict
    tape: str | None = None


class Query(NamedTuple):
    """Entering `state` from another state sends the last tape to the oracle called `oracle`."""

    state: str
    oracle: str


class Machine(BaseModel):
    """An immutable Turing machine. Invalid fields raise `InputError`.

    Attributes:
        name: The name shown in results and reports.
        tapes: The number of tapes.
        start: The start state.
        rules: The transitions. Where several match, the most specific applies.
        accept: The states that end a run with the verdict `accept` as soon as they are entered.
        reject: The same for `reject`.
        halt: The same for `halt`.
        stuck: The verdict where no rule applies. See `stuck_verdict` for the default.
        blank: The symbol of every cell that has not been written.
        symbols: The symbols of the alphabet that the rules do not mention.
        input: The default input.
        input_style: With `morphett`, a space in an input is the blank, and the first `*` puts the
            head on the symbol after it.
        queries: The states that call oracles.
        tests: The cases that `tmagent test` runs.
        input_alphabet: The symbols that inputs are made of, for grading against this machine.
        input_pattern: A regular expression that valid inputs match in full, for the same purpose.
        compare: What a submission must share with this machine: `verdicts`, `tapes`, or
            `language` (only whether an input is accepted).
        nondeterministic: Whether equally specific rules may differ.
        choices: In a compiled nondeterministic machine, the symbols of the added last tape.
        left_end: Makes the tapes one-way. A move left from the first cell then does this: `stay`
            or `reject`.
        marker_tapes: In a compiled one-way machine, the number of tapes that were added to
            recognise the first cell.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    # The field names are keys in weight files and stored runs.
    name: str = "machine"
    tapes: int = 1
    start: str
    rules: tuple[Rule, ...]
    accept: tuple[str, ...] = ()
    reject: tuple[str, ...] = ()
    halt: tuple[str, ...] = ()
    stuck: FinalVerdict | None = None
    blank: str = "_"
    symbols: tuple[str, ...] = ()
    input: str = ""
    input_style: Literal["plain", "morphett"] = "plain"
    queries: tuple[Query, ...] = ()
    tests: tuple[Case, ...] = ()
    input_alphabet: tuple[str, ...] = ()
    input_pattern: str | None = None
    compare: Comparison | None = None
    nondeterministic: bool = False
    choices: tuple[str, ...] = ()
    left_end: LeftEnd | None = None
    marker_tapes: int = 0

    @field_validator("rules", mode="wrap")
    @classmethod
    def _convert_rules(cls, rules: object, convert: Callable[[object], object]) -> object:
        return tuple(rules) if isinstance(rules, TypedRules) else convert(rules)

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        self._check_sizes()
        self._check_declarations()
        if not self.nondeterministic:
            check_determinism(self.rules)
        return self

    def _check_sizes(self) -> None:
        if self.tapes < 1 or not 1 <= self.visible_tape_count <= self.tapes:
            raise InputError("a machine needs at least one tape")
        check_limit("the machine has", self.tapes, "tapes", MAX_TAPES)
        check_limit("the machine has", len(self.rules), "rules", MAX_RULES)
        # Input symbols join `symbols`, so that the stored fields alone determine the alphabet.
        known_symbols = set(self.alphabet)
        if missing := [symbol for symbol in self.input_alphabet if symbol not in known_symbols]:
            vars(self)["symbols"] = (*self.symbols, *dict.fromkeys(missing))
            del vars(self)["alphabet"]
        check_limit("the machine has", len(self.alphabet), "symbols", MAX_SYMBOLS)
        tape_count = self.tapes
        for state, read, _, write, move in self.rules:
            if not len(read) == len(write) == len(move) == tape_count:
                raise InputError(f"a rule of state {state!r} is not for {tape_count} tape(s)")

    def _check_declarations(self) -> None:
        for verdict, states in (("accept", self.accept), ("reject", self.reject)):
            for state in states:
                if (other := self.final_states[state]) != verdict:
                    raise InputError(f"state {state!r} is listed under both {verdict} and {other}")
        if any(case.verdict == "interrupted" for case in self.tests):
            raise InputError("a test cannot expect the verdict interrupted")
        if self.nondeterministic and self.queries:
            raise InputError("a nondeterministic machine cannot call an oracle")
        if self.left_end and self.queries:
            raise InputError("a machine with a one-way tape cannot call an oracle")
        if self.input_pattern is not None:
            check_input_pattern(self.input_pattern)

    @cached_property
    def lines(self) -> tuple[int, ...]:
        """Each rule's line in its source file, or empty if unknown. Equality ignores this."""
        return ()

    def set_lines(self, lines: Iterable[int]) -> Self:
        """Record `lines` on a machine that has just been created, and return the machine."""
        vars(self)["lines"] = tuple(lines)
        return self

    @cached_property
    def source_map(self) -> SourceMap | None:
        """The Python source that the machine was compiled from, if known. Equality ignores this."""
        return None

    def set_source_map(self, source_map: SourceMap | None) -> Self:
        """Record `source_map` on a machine that has just been created, and return the machine."""
        vars(self)["source_map"] = source_map
        return self

    @cached_property
    def is_python_program(self) -> bool:
        """Whether the machine was compiled from Python. Stored copies of it know this too."""
        return any(state.startswith(UNSUPPORTED_PREFIX) for state in self.reject)

    @cached_property
    def final_states(self) -> dict[str, FinalVerdict]:
        """The verdict of each state that ends a run."""
        verdicts: dict[str, FinalVerdict] = dict.fromkeys(self.accept, "accept")
        verdicts.update((state, "reject") for state in self.reject)
        verdicts.update((state, "halt") for state in self.halt)
        return verdicts

    @property
    def stuck_verdict(self) -> FinalVerdict:
        """The verdict where no rule applies: by default `reject` if any state accepts."""
        return self.stuck or ("reject" if self.accept else "halt")

    @property
    def visible_tape_count(self) -> int:
        """The number of tapes that the author wrote. Tapes that compiling adds come after them."""
        return self.tapes - self.marker_tapes - bool(self.choices)

    @cached_property
    def states(self) -> tuple[str, ...]:
        """Every state, with the start state first."""
        sources = [rule.state for rule in self.rules]
        targets = [rule.next for rule in self.rules if rule.next is not None]
        return tuple(dict.fromkeys([self.start, *sources, *targets, *self.final_states]))

    @cached_property
    def alphabet(self) -> tuple[str, ...]:
        """Every symbol, with the blank first."""
        patterns = dict.fromkeys(
            [field for rule in self.rules for field in (rule.read, rule.write)]
        )
        entries = dict.fromkeys(chain([self.blank], *patterns, self.symbols))
        return tuple(entry for entry in entries if entry is not None)

    @cached_property
    def _codec(self) -> SymbolCodec:
        return SymbolCodec(self.alphabet)

    @property
    def separator(self) -> str:
        """A space if a symbol other than the blank is not one character long, otherwise empty.

        This is for layouts that must not depend on the tape's contents. Use `join_symbols` for
        text that is to be read again.
        """
        return self._codec.separator

    def split_symbols(self, text: str) -> Sequence[str]:
        """Return the symbols of `text`: its characters, except for the machine's longer symbols.

        If the machine has such symbols, spaces may separate the symbols of `text`.

        Raises:
            InputError: `text` can be read as more than one sequence of symbols.
        """
        if self.is_python_program and self.blank in text:  # it would end the text early
            raise InputError(f"the character {self.blank!r} is outside the program's alphabet")
        return self._codec.split(text)

    def join_symbols(self, symbols: Iterable[str | None]) -> str:
        """Return the text that `split_symbols` reads as `symbols`. None stands for the blank."""
        blank = self.blank
        return self._codec.join([blank if symbol is None else symbol for symbol in symbols])

    def format_tape(self, symbol_ids: Any, max_length: int | None = None) -> str:
        """Return an array of indices into `alphabet` as text, cut with … after `max_length`."""
        shown_ids = symbol_ids[:max_length].tolist()
        text = self._codec.join(map(self.alphabet.__getitem__, shown_ids))
        return text + "…" if len(shown_ids) < len(symbol_ids) else text

    def parse_input(self, text: str | None = None) -> tuple[Sequence[str], int]:
        """Return the symbols of the input `text`, and the index of the one under the head.

        Args:
            text: The input. The default is the machine's own.

        Raises:
            InputError: `text` is ambiguous, or has symbols left of a one-way tape's first cell.
        """
        text = self.input if text is None else text
        if self.is_python_program and (unknown := set(text).difference(self.alphabet[1:])):
            cause = f"the input character {min(unknown)!r} is outside the program's alphabet"
            raise InputError(
                cause, hint="a program reads ASCII, and what its string literals contain"
            )
        if self.input_style != "morphett":
            return self.split_symbols(text), 0
        head = max(0, text.find("*"))
        if head and self.left_end:
            cause = "on a one-way tape the head starts on the first cell"
            raise InputError(cause, hint="remove the * from the input")
        characters = text.replace("*", "")
        return [self.blank if character == " " else character for character in characters], head

    def extend_alphabet(self, symbols: Iterable[str]) -> Machine:
        """Return this machine with `symbols` in its alphabet: itself, if it has them all."""
        if isinstance(symbols, str):  # deleting the known ones is ten times faster than a set
            known_codes = [ord(symbol) for symbol in self.alphabet if len(symbol) == 1]
            symbols = symbols.translate(dict.fromkeys(known_codes))
        if new_symbols := sorted(set(symbols).difference(self.alphabet)):
            return self.replace(symbols=(*self.symbols, *new_symbols))
        return self

    def include_own_inputs(self) -> Machine:
        """Return this machine with the symbols of its `input` and its `tests` in its alphabet."""
        inputs = [self.input, *(case.input for case in self.tests)]
        return self.extend_alphabet(
            symbol for text in inputs for symbol in self.parse_input(text)[0]
        )

    def replace(self, **changes: object) -> Machine:
        """Return a validated copy with the fields in `changes` replaced."""
        fields = {name: getattr(self, name) for name in Machine.model_fields}
        fields["rules"] = TypedRules(self.rules)
        changed = Machine.model_validate(fields | changes)
        if changed.rules != self.rules:
            return changed
        return changed.set_lines(self.lines).set_source_map(self.source_map)

    def dump_stored_fields(self) -> dict[str, Any]:
        """Return the fields that a weight file or a stored run keeps, as JSON values.

        The keys of a feature that the machine does not use are left out, so that such a file stays
        readable by versions that lack the feature. Those versions refuse keys they do not know.
        """
        excluded = set(_GRADING_FIELDS)
        if not self.nondeterministic:
            excluded |= {"nondeterministic", "choices"}
        if not self.left_end:
            excluded |= {"left_end", "marker_tapes"}
        return self.model_dump(mode="json", exclude=excluded)

    def _repr_html_(self) -> str:
        roles = {"start": [self.start], "accept": self.accept, "reject": self.reject}
        roles |= {"halt": self.halt, "blank": [self.blank]}
        roles |= {f"oracle at {state}": [oracle] for state, oracle in self.queries}
        note = "; ".join(f"{role}: {' '.join(names)}" for role, names in roles.items() if names)
        rows = (
            (state, format_field(read), target or "(stuck)", *map(format_field, (write, move)))
            for state, read, target, write, move in self.rules
        )
        return markup.render_table(self.name, note, Rule._fields, rows, len(self.rules))


def check_input_pattern(pattern: str) -> None:
    """Raise `InputError` unless `pattern` is a regular expression."""
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        cause = f"the input pattern is not a regular expression: {error}"
        raise InputError(cause, hint=r"put \ before a symbol such as + or (") from error
