"""A trace in textbook notation: a line for each configuration, with the state left of the head."""

from collections import deque
from typing import TextIO, override

from tmagent.agent import Agent, Observer, Step, Steps
from tmagent.compiler.cells import unpack_symbol
from tmagent.errors import warn
from tmagent.machine.model import MOVES
from tmagent.oracles.protocol import OracleCall
from tmagent.view.text import escape_control_characters

MAX_CHARACTERS = 2**24  # every line has the whole tape, so a long run would fill a disk


class TextTraceWriter(Observer):
    """Writes `agent`'s configuration to `file`: now, after each step and after each oracle call."""

    def __init__(self, agent: Agent, file: TextIO) -> None:
        self._machine = agent.machine
        self._file = file
        self._remaining_character_count = MAX_CHARACTERS
        self._labels = {symbol: _format_name(symbol) for symbol in agent.machine.alphabet}
        self._blank = self._labels[agent.machine.blank]
        self._state = agent.state
        self._tapes = []
        labels = list(self._labels.values())
        for tape, head in enumerate(agent.heads[: agent.machine.visible_tape_count]):
            _, start, cells = agent.get_page(tape)
            symbols = [labels[symbol_id] for symbol_id in unpack_symbol(cells).tolist()]
            self._tapes.append(_TapeCopy(symbols, start, head, self._blank))
        self._write_configuration()

    @override
    def on_steps(self, steps: Steps) -> None:
        for step in steps:
            if isinstance(step, Step) and self.wants_steps:
                self._state = step.next_state
                for tape, symbol, move in zip(self._tapes, step.write, step.move, strict=False):
                    tape.apply_step(self._labels[symbol], MOVES.index(move) - 1)
                self._write_configuration()

    @override
    def on_oracle_call(self, call: OracleCall) -> None:
        if self.wants_steps:
            symbols = [self._labels[symbol] for symbol in self._machine.split_symbols(call.answer)]
            self._tapes[-1] = _TapeCopy(symbols, 0, 0, self._blank)
            self._write_configuration()

    def _write_configuration(self) -> None:
        separator = self._machine.separator
        state = _format_name(self._state)
        if separator:  # spaces also separate the symbols, so they cannot set the state apart
            state = f"[{state}]"
        line = "  |  ".join(tape.format_configuration(state, separator) for tape in self._tapes)
        self._remaining_character_count -= len(line)
        if self._remaining_character_count < 0:
            self.wants_steps = False
            line = "…"
            cause = f"the text trace stops at its limit of {MAX_CHARACTERS:,} characters"
            warn(cause, hint="--trace F.jsonl has no limit")
        self._file.write(line + "\n")


class _TapeCopy:
    """The cells of one tape that a line shows: those from cell 0, the head, and every mark."""

    def __init__(self, symbols: list[str], start: int, head: int, blank: str) -> None:
        self._symbols = deque(symbols)
        self._start = start  # the position of `_symbols[0]`
        self._head = head
        self._blank = blank
        self._fit_span()

    def apply_step(self, symbol: str, head_offset: int) -> None:
        self._symbols[self._head - self._start] = symbol
        self._head += head_offset
        self._fit_span()

    def format_configuration(self, state: str, separator: str) -> str:
        symbols = list(self._symbols)
        head_index = self._head - self._start
        left = separator.join(symbols[:head_index])
        right = separator.join(symbols[head_index:])
        return f"{left} {state} {right}".lstrip()

    def _fit_span(self) -> None:
        """Add and remove outer blanks, so that exactly the cells to show remain."""
        symbols = self._symbols
        required_start = min(0, self._head)
        while self._start > required_start:
            symbols.appendleft(self._blank)
            self._start -= 1
        while self._start + len(symbols) <= self._head:
            symbols.append(self._blank)
        while self._start < required_start and symbols[0] == self._blank:
            symbols.popleft()
            self._start += 1
        while self._start + len(symbols) > self._head + 1 and symbols[-1] == self._blank:
            symbols.pop()


def _format_name(name: str) -> str:
    return escape_control_characters(name).replace(" ", "␣")
