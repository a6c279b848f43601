"""Encoding a machine and its input for the bundled machine `universal`.

That machine simulates one tape over 0, 1 and the blank. Any other machine is first reduced to one
tape. Each of its symbols then becomes a block of binary digits, and its blank a block of blanks.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import batched
from typing import NamedTuple

from tmagent.errors import InputError, truncate_text
from tmagent.files import MAX_FILE_BYTES
from tmagent.machine.model import Machine
from tmagent.machine.reference import TransitionTable
from tmagent.machine.rule import MOVES, Move
from tmagent.machine.single_tape import reduce_to_one_tape

_BLANK = "_"  # on the simulated tape
_PROGRAM_BLANK = "."  # in the program
_DIGITS = "01" + _BLANK
_VERDICT_LETTERS = {"accept": "Y", "reject": "N", "halt": "H"}


@dataclass(frozen=True)
class UniversalEncoding:
    """A machine and its input, as an input for the bundled machine `universal`.

    Attributes:
        input: The text to run `universal` on. The verdict is then the encoded machine's.
        codes: The block of cells that stands for each symbol on the first tape of `universal`.
        machine: The one-tape machine that is encoded.
    """

    input: str
    codes: dict[str, str]
    machine: Machine

    def decode_tape(self, tape: str) -> str:
        """Return the encoded machine's first tape, given the final `tape` of `universal`.

        Raises:
            InputError: `tape` is not made of this encoding's blocks.
        """
        symbols_by_code = {code: symbol for symbol, code in self.codes.items()}
        width = len(self.codes[self.machine.blank])
        blocks = list(map("".join, batched(tape, width, strict=False)))
        if not symbols_by_code.keys() >= set(blocks):
            raise InputError(f"{truncate_text(tape, 40)!r} is not a tape in this encoding")
        return self.machine.join_symbols(map(symbols_by_code.__getitem__, blocks))


class _Operation(NamedTuple):
    """One step on one cell of a block. With `digit` None, the cell is kept."""

    digit: str | None
    move: Move


class _State(NamedTuple):
    """A state of the encoded program.

    Attributes:
        state: The simulated state.
        prefix: The digits of the current block that have been read.
        operations: The steps that remain before `state` starts to read a block.
    """

    state: str
    prefix: str = ""
    operations: tuple[_Operation, ...] = ()


def encode_for_universal(machine: Machine, input: str | None = None) -> UniversalEncoding:
    """Return the input on which the bundled machine `universal` simulates `machine`.

    Args:
        machine: A deterministic machine with no oracles, and any number of tapes and symbols.
        input: The input of `machine`. The default is its own.

    Raises:
        InputError: The machine is nondeterministic or calls an oracle, the input does not start
            under the head, or the result is longer than an input file may be.
    """
    if machine.nondeterministic:
        raise InputError("`universal` cannot simulate a nondeterministic machine")
    if machine.queries:
        raise InputError("`universal` cannot simulate a machine that calls an oracle")
    symbols, head = machine.parse_input(input)
    if head:
        raise InputError("in `universal` the head starts on the first symbol", hint="remove the *")
    machine = machine.extend_alphabet(symbols).replace(input="", input_style="plain", tests=())
    # The input is known, so declaring its symbols spares the reduction's warning about `*`.
    machine = reduce_to_one_tape(machine.replace(input_alphabet=machine.alphabet))
    codes = _assign_codes(machine)
    rules = []
    length = 0
    for rule in _ProgramBuilder(machine, codes).iter_rules():
        rules.append(rule)
        length += len(rule) + 1
        if length > MAX_FILE_BYTES:
            raise InputError(f"the encoding is over the limit of {MAX_FILE_BYTES // 2**20} MiB")
    tape = "".join(map(codes.__getitem__, symbols))
    return UniversalEncoding(f"{';'.join(rules)}:{tape}", codes, machine)


def _assign_codes(machine: Machine) -> dict[str, str]:
    """Return each symbol's block. A machine over 0 and 1 keeps its symbols."""
    blank, *symbols = machine.alphabet
    if set(symbols) <= {"0", "1"}:
        return {blank: _BLANK} | {symbol: symbol for symbol in symbols}
    width = max(1, (len(symbols) - 1).bit_length())
    codes = {symbol: f"{index:0{width}b}" for index, symbol in enumerate(sorted(symbols))}
    return {blank: _BLANK * width} | codes


class _ProgramBuilder:
    """Generates the rules that simulate a one-tape machine on blocks of cells."""

    def __init__(self, machine: Machine, codes: dict[str, str]) -> None:
        self._machine = machine
        self._table = TransitionTable(machine)
        self._codes = codes
        self._width = len(codes[machine.blank])
        self._symbols_by_code = {code: symbol for symbol, code in codes.items()}
        self._prefixes = {code[:end] for code in codes.values() for end in range(self._width + 1)}

    def iter_rules(self) -> Iterator[str]:
        """Yield each reachable rule as `universal` reads it: state, read, next, write, move."""
        start = _State(self._machine.start)
        names = {start: "a"}
        pending_states = deque([start])
        while pending_states:
            state = pending_states.popleft()
            for digit in _DIGITS:
                if not (action := self._get_action(state, digit)):
                    continue
                target, operation = action
                if isinstance(target, _State) and target not in names:
                    names[target] = _format_state_number(len(names))
                    pending_states.append(target)
                next_name = names[target] if isinstance(target, _State) else target
                rule = f"{names[state]}{digit}{next_name}{operation.digit or digit}{operation.move}"
                yield rule.replace(_BLANK, _PROGRAM_BLANK)

    def _get_action(self, state: _State, digit: str) -> tuple[_State | str, _Operation] | None:
        """Return the next state or verdict letter, and the operation, on reading `digit`."""
        if state.operations:
            return self._start_operations(state.state, state.operations)
        if state.state in self._machine.final_states:  # only the start state is entered like this
            return self._start_operations(state.state, (_Operation(None, "S"),))
        prefix = state.prefix + digit
        if prefix not in self._prefixes:
            return None
        if len(prefix) < self._width:
            return _State(state.state, prefix), _Operation(None, "R")
        transition = self._table.get_transition(state.state, (self._symbols_by_code[prefix],))
        if transition is None:
            verdict = self._machine.stuck_verdict  # with no rule, `universal` rejects
            return (
                None if verdict == "reject" else (_VERDICT_LETTERS[verdict], _Operation(None, "S"))
            )
        operations = self._build_operations(
            prefix, self._codes[transition.write[0]], transition.move[0]
        )
        return self._start_operations(transition.next_state, operations)

    def _build_operations(self, old_code: str, new_code: str, move: Move) -> tuple[_Operation, ...]:
        """Return the steps from a block's last cell that rewrite it and reach the next block."""
        last_index = self._width - 1
        changed_indices = (i for i in range(self._width) if old_code[i] != new_code[i])
        first_index = next(changed_indices, last_index)
        operations = [_Operation(digit, "L") for digit in reversed(new_code[first_index + 1 :])]
        distance = (MOVES.index(move) - 1) * self._width - first_index
        direction: Move = "R" if distance > 0 else "L" if distance < 0 else "S"
        operations.append(_Operation(new_code[first_index], direction))
        operations += [_Operation(None, direction)] * (abs(distance) - 1)
        return tuple(operations)

    def _start_operations(
        self, next_state: str, operations: tuple[_Operation, ...]
    ) -> tuple[_State | str, _Operation]:
        """Return the state that follows the first of `operations`, and that operation."""
        verdict = self._machine.final_states.get(next_state)
        if verdict and len(operations) == 1:
            return _VERDICT_LETTERS[verdict], operations[0]
        return _State(next_state, operations=operations[1:]), operations[0]


def _format_state_number(index: int) -> str:
    """Return the word at `index` in a, b, aa, ab, ba, ..."""
    return f"{index + 2:b}"[1:].replace("0", "a").replace("1", "b")
