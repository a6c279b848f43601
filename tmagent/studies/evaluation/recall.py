"""Finding the steps that need memory.

A recall step moves a head onto a cell that no longer holds its initial symbol, so that the next
symbol cannot be inferred from the rules and input. Its age is the number of steps since the cell
was last written. A model that sees the last K steps can therefore get exactly those recall steps
right whose age is at most K.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tmagent.machine.model import Machine

MOVE_OFFSETS = {"L": -1, "S": 0, "R": 1}


class _Write(NamedTuple):
    step: int
    symbol: str


class RecallTracker:
    """Records the latest write to each cell during one run."""

    def __init__(self, machine: Machine, input: str) -> None:
        symbols, head = machine.parse_input(input)
        self._machine = machine
        self._input_cells = dict(enumerate(symbols, -head))
        self._latest_writes: list[dict[int, _Write]] = [{} for _ in range(machine.tapes)]
        self._step = 1  # the number of the next step

    def get_initial_symbol(self, tape: int, cell: int) -> str:
        """Return the symbol that `cell` of `tape` held before the first step."""
        blank = self._machine.blank
        return self._input_cells.get(cell, blank) if tape == 0 else blank

    def get_recall_age(self, heads: Sequence[int], moves: Sequence[str]) -> int | None:
        """Return the age of the next step, if it makes `moves` from `heads` and is a recall step.

        With several tapes, this is the greatest age over the tapes.
        """
        age = 0
        for tape, move in enumerate(moves):
            cell = heads[tape] + MOVE_OFFSETS[move]
            write = self._latest_writes[tape].get(cell)
            if move != "S" and write and write.symbol != self.get_initial_symbol(tape, cell):
                age = max(age, self._step - write.step)
        return age or None

    def record_step(self, heads: Sequence[int], symbols: Sequence[str]) -> None:
        """Record a step that wrote `symbols` at `heads`."""
        for tape, symbol in enumerate(symbols):
            self._latest_writes[tape][heads[tape]] = _Write(self._step, symbol)
        self._step += 1

    def record_oracle_answer(self, answer: str, head: int) -> None:
        """Record that `answer` replaced the last tape, as a write by the next step."""
        machine = self._machine
        cells = dict.fromkeys(self._input_cells if machine.tapes == 1 else (), machine.blank)
        cells.update(enumerate(machine.split_symbols(answer), head))
        self._latest_writes[-1] = {cell: _Write(self._step, cells[cell]) for cell in cells}


def get_age_range(age: int) -> tuple[int, int]:
    """Return the bucket of `age` in reports: 1 to 2, 3 to 4, 5 to 8, 9 to 16 and so on."""
    if age <= 2:
        return 1, 2
    max_age = 1 << (age - 1).bit_length()
    return max_age // 2 + 1, max_age
