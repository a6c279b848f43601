"""The result of a run: where it ended, or where it was when it was interrupted."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tmagent import markup
from tmagent.machine.model import Machine, Verdict
from tmagent.tapes.protocol import Cells

_MAX_DISPLAYED_CELLS = 160


class Loop(NamedTuple):
    """A proof that a run never halts.

    Attributes:
        period: The number of steps after which the run repeats itself.
        shift: How many cells further right it repeats. With several tapes, a number for each.
    """

    period: int
    shift: int | list[int]

    @classmethod
    def from_shifts(cls, period: int, shifts: list[int]) -> Loop:
        """Return the loop of `period` steps that has one of `shifts` for each tape."""
        return cls(period, shifts[0] if len(shifts) == 1 else shifts)

    def __str__(self) -> str:
        shifts = [self.shift] if isinstance(self.shift, int) else self.shift
        shift_list = ", ".join(f"{shift:+,}" for shift in shifts)
        movement = f"shifted by {shift_list}" if any(shifts) else "in place"
        interval = "step" if self.period == 1 else f"{self.period:,} steps"
        return f"never halts: it repeats every {interval}, {movement}"


@dataclass(frozen=True, eq=False)
class Result:
    """The outcome of a run. It has the fields of `tmagent run --json`.

    Attributes:
        verdict: `accept`, `reject`, `halt`, `limit` or `interrupted`.
        state: The last state.
        steps: The number of rules applied.
        accesses: The number of times that the context was filled from the environment.
        oracle_calls: The number of answered oracle calls.
        longest_query: The length of the longest query, in characters.
        context_tokens: The number of tokens in the context.
        engine: The name of the last engine used.
        seconds: The time spent taking steps, including any switch to the native engine.
        machine: The machine that ran, with the input's symbols in its alphabet.
        cells: For each tape, an array of indices into `machine.alphabet`, without outer blanks.
        loop: The proof that the run never halts, if one was found.
    """

    verdict: Verdict
    state: str
    steps: int
    accesses: int
    oracle_calls: int
    longest_query: int
    context_tokens: int
    engine: str
    seconds: float
    machine: Machine = field(repr=False)
    cells: list[Cells] = field(repr=False)
    loop: Loop | None = None

    @cached_property
    def tapes(self) -> list[list[str | None]]:
        """The symbols of each tape, without its outer blanks. An inner blank is None."""
        symbols = np.array([None, *self.machine.alphabet[1:]], object)
        return [symbols[cells].tolist() for cells in self.cells]

    @property
    def tape(self) -> str:
        """The first tape as text, written as an input is."""
        return self.machine.join_symbols(self.tapes[0])

    @property
    def marks(self) -> int:
        """The number of cells of the first tape that are not blank: a busy beaver's score."""
        return int(np.count_nonzero(self.cells[0]))

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON values, without the tapes, which can be huge."""
        values = {item.name: getattr(self, item.name) for item in fields(self) if item.repr}
        return values | {"marks": self.marks, "loop": self.loop and self.loop._asdict()}

    def _repr_html_(self) -> str:
        rows = [
            (tape_number, f"{len(cells):,}", self.machine.format_tape(cells, _MAX_DISPLAYED_CELLS))
            for tape_number, cells in enumerate(self.cells, 1)
        ]
        note = (
            f"{self.machine.name}, in state {self.state}. Steps: {self.steps:,}; "
            f"accesses: {self.accesses:,}; oracle calls: {self.oracle_calls:,}."
        )
        if self.loop:
            note += f" It {self.loop}."
        headers = "tape", "cells", "contents"
        return markup.render_table(self.verdict, note, headers, rows, len(rows))
