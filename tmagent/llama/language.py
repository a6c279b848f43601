"""The text that an exported model reads and writes. A field, with its comma, is one token.

    tmagent 5f0c21aa                                      the header
    rule right, on 1, put * R, to right                   a line for each rule
    rule done, on *, ends accept
    , cell 0, cell 1, cell 2 …                            a ruler, which numbers the input's cells
    input:1011
    start, cell 0, -, -, state right                      has the layout of a step
    step 1, cell 0, read 1, write 1 R, state right        the model generates from here on

An agent writes its window as `, cell 3, read 1` and so on, instead of the ruler and the input.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tmagent.errors import InputError
from tmagent.machine.lowering import lower_machine
from tmagent.machine.model import Machine
from tmagent.machine.rule import MOVES, Move, Rule

WILDCARD = "*"
INPUT = "\ninput:"
START = "\nstart"
FILLER = ", -"
STOP = ", stop"
ORACLE = "\nasks an oracle"

# Only the start of a token has ", " or a line feed, so no name can split or join tokens.
# Tokenizers read ▁ as a space.
_RESERVED_CHARACTERS = " ,\\▁"


def escape_name(name: str | None) -> str:
    r"""Return a state or symbol as one word, with the escapes of `.tm` files. None is the wildcard.

    >>> print(escape_name("a b"), escape_name("*"), escape_name(None))
    a\x20b \x2a *
    """
    if name is None:
        return WILDCARD
    if name == WILDCARD:
        return _escape_character(name)
    return "".join(
        _escape_character(character)
        if character in _RESERVED_CHARACTERS or not character.isprintable()
        else character
        for character in name
    )


def _escape_character(character: str) -> str:
    code = ord(character)
    if code < 2**8:
        return f"\\x{code:02x}"
    return f"\\u{code:04x}" if code < 2**16 else f"\\U{code:08x}"


class StepLine(NamedTuple):
    """A step as the model wrote it. The last line of a reply may end after `read`.

    Each tuple has one entry per tape. `is_final` means that the model says that the run is over.
    """

    heads: tuple[int, ...]
    read: tuple[str, ...]
    is_final: bool
    write: tuple[str, ...] = ()
    move: tuple[Move, ...] = ()
    next_state: str | None = None


class Language:
    """Formats prompts and parses replies for one machine.

    Attributes:
        machine: The machine, lowered to two-way tapes, with the symbols of its own input.
        tape_indices: The indices of its tapes.
        header: The prompt's first token. It has a hash of the names that the vocabulary depends on.
        tokens_per_step: The number of tokens in a step's line.

    Raises:
        InputError: The machine is nondeterministic.
    """

    def __init__(self, machine: Machine) -> None:
        if machine.nondeterministic:
            cause = "a language model follows one run, and this machine is nondeterministic"
            raise InputError(cause, hint="a plain `tmagent run` searches its branches")
        machine = lower_machine(machine)
        machine = machine.extend_alphabet(machine.parse_input()[0])
        self.machine = machine
        self.tape_indices = range(machine.tapes)
        signature = ascii((machine.tapes, sorted(machine.states), sorted(machine.alphabet)))
        self.header = f"tmagent {hashlib.sha256(signature.encode()).hexdigest()[:8]}"
        self.tokens_per_step = 2 + 3 * machine.tapes
        self._unescaped = {escape_name(name): name for name in (*machine.states, *machine.alphabet)}
        self._step_pattern = self._build_step_pattern()

    def get_kind(self, word: str, tape: int | None = None) -> str:
        """Return the name of the field `word`, with the number of `tape` if there are several."""
        return word if tape is None or self.machine.tapes == 1 else f"{word}{tape + 1}"

    def format_field(self, word: str, value: object, tape: int | None = None) -> str:
        """Return the token for the field `word` of `tape`, with `value`."""
        prefix = "\n" if word in ("rule", "step") else ", "
        return f"{prefix}{self.get_kind(word, tape)} {value}"

    def format_rules(self, rules: Iterable[Rule] | None = None) -> str:
        """Return the header and `rules`: by default all, and one for each final state."""
        machine = self.machine
        actions = {
            (rule.state, rule.read): self._format_action(rule)
            for rule in (machine.rules if rules is None else rules)
            if rule.state not in machine.final_states
        }
        if rules is None:
            for state, verdict in machine.final_states.items():
                actions[state, (None,) * machine.tapes] = self.format_field("ends", verdict)
        return self.header + "".join(
            self.format_field("rule", escape_name(state))
            + self._format_tape_fields("on", map(escape_name, read))
            + action
            for (state, read), action in actions.items()
        )

    def format_window(self, tape: int, first_cell: int, symbols: Iterable[str]) -> str:
        """Return the `symbols` of `tape`, in cells numbered from `first_cell`.

        The head is on cell 0, which the first step states. That cell and blank cells are omitted.
        """
        return "".join(
            self._format_cell(tape, cell, symbol)
            for cell, symbol in enumerate(symbols, first_cell)
            if cell != 0 and symbol != self.machine.blank
        )

    def format_start(self, state: str) -> str:
        """Return the line that precedes the first step: in `state`, with every head on cell 0."""
        heads = "".join(self.format_field("cell", 0, tape) + FILLER for tape in self.tape_indices)
        writes = FILLER * self.machine.tapes
        return START + heads + writes + self.format_field("state", escape_name(state))

    def format_first_read(self, read: Sequence[str]) -> str:
        """Return the first step's line up to its action, with the symbols `read`."""
        cells = (self._format_cell(tape, 0, symbol) for tape, symbol in enumerate(read))
        return self.format_field("step", 1) + "".join(cells)

    def parse_steps(self, reply: str) -> Iterator[StepLine]:
        """Yield the steps at the start of `reply`, up to the first incomplete or other line."""
        read_field_count = 2 * self.machine.tapes
        for text in reply.removeprefix("\n").split("\n"):
            if not (match := re.fullmatch(self._step_pattern, text)):
                return
            *fields, state = match.groups()
            read_fields = fields[:read_field_count]
            stop, *write_fields = fields[read_field_count:]
            heads = tuple(map(int, read_fields[::2]))
            read = tuple(self._unescaped[symbol] for symbol in read_fields[1::2])
            line = StepLine(heads, read, is_final=stop is not None)
            if state is None:
                yield line
                return
            write = tuple(self._unescaped[symbol] for symbol in write_fields[::2])
            move = tuple(MOVES[MOVES.index(letter)] for letter in write_fields[1::2])
            yield line._replace(write=write, move=move, next_state=self._unescaped[state])

    def _build_step_pattern(self) -> str:
        states, symbols = (
            "|".join(re.escape(escape_name(name)) for name in names)
            for names in (self.machine.states, self.machine.alphabet)
        )
        reads = writes = ""
        for tape in self.tape_indices:
            reads += self.format_field("cell", r"(-?\d{1,9})", tape)
            reads += self.format_field("read", f"({symbols})", tape)
            writes += self.format_field("write", f"({symbols}) ([LSR])", tape)
        action = writes + self.format_field("state", f"({states})")
        return rf"step \d+{reads}(?:({STOP})(?:, .*)?|{action}|, .*)?"

    def _format_action(self, rule: Rule) -> str:
        if rule.next is None:
            return self.format_field("ends", self.machine.stuck_verdict)
        write = rule.write
        if None in rule.read:  # such rules can tie, and must then agree token for token
            pairs = zip(rule.read, write, strict=True)
            write = tuple(None if written == read else written for read, written in pairs)
        tape_actions = (
            f"{escape_name(symbol)} {move}" for symbol, move in zip(write, rule.move, strict=True)
        )
        next_state = self.format_field("to", escape_name(rule.next))
        return self._format_tape_fields("put", tape_actions) + next_state

    def _format_tape_fields(self, word: str, values: Iterable[object]) -> str:
        return "".join(self.format_field(word, value, tape) for tape, value in enumerate(values))

    def _format_cell(self, tape: int, cell: int, symbol: str) -> str:
        read = self.format_field("read", escape_name(symbol), tape)
        return self.format_field("cell", cell, tape) + read
