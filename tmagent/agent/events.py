"""The events of a run, and the listeners that receive them."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from tmagent.agent.layout import (
    LOG_ACCESS,
    LOG_NEXT_STATE,
    LOG_STATE,
    LOG_TAPES,
    TAPE_COLUMN_COUNT,
    TAPE_COLUMNS,
    Int64Array,
)
from tmagent.agent.result import Result
from tmagent.compiler.program import Program
from tmagent.machine.model import MOVES, Move
from tmagent.oracles.protocol import OracleCall


@dataclass(frozen=True)
class Access:
    """The environment filled the context with tape cells.

    Attributes:
        step: The number of the first step that uses these cells.
        cells: For each tape, the (start, stop) positions of the cells.
    """

    step: int
    cells: tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Step:
    """One forward pass and its effect. Each tuple has an item for each tape.

    Attributes:
        step: The step's number, counted from 1.
        state: The state before the step.
        heads: The positions of the heads before the move.
        read: The symbols under the heads.
        next_state: The state after the step.
        write: The symbols written.
        move: The moves: `L`, `S` or `R`.
    """

    step: int
    state: str
    heads: tuple[int, ...]
    read: tuple[str, ...]
    next_state: str
    write: tuple[str, ...]
    move: tuple[Move, ...]


@dataclass(frozen=True, eq=False)
class Steps:
    """A block of consecutive steps, as arrays of ids.

    The arrays are fast to process. Iterating over the block gives `Access` and `Step` events, and
    `len` gives the number of steps.

    Attributes:
        program: The program, whose `states` and `symbols` the ids index.
        steps_before: The number of steps taken before the first of these.
        window_cell_count: The number of cells that an access fetches from each tape.
        log: [steps, columns], the array that the other arrays are views of.
    """

    program: Program
    steps_before: int
    window_cell_count: int
    log: Int64Array

    def __len__(self) -> int:
        return len(self.log)

    @property
    def states(self) -> Int64Array:
        """[steps], the state before each step, as an index into `program.states`."""
        return self.log[:, LOG_STATE]

    @property
    def next_states(self) -> Int64Array:
        """[steps], the state after each step, as an index into `program.states`."""
        return self.log[:, LOG_NEXT_STATE]

    @property
    def accessed(self) -> Int64Array:
        """[steps], 1 where the context was filled for that step, and otherwise 0."""
        return self.log[:, LOG_ACCESS]

    def get_tape_column(self, column: str) -> Int64Array:
        """Return one value for each step and tape, as an array [steps, tapes].

        Args:
            column: `head` (the position before the move), `read` or `write` (an index into
                `program.symbols`), `move` (-1, 0 or 1), or `start` (the window's first position).
        """
        return self.log[:, LOG_TAPES + TAPE_COLUMNS.index(column) :: TAPE_COLUMN_COUNT]

    def __iter__(self) -> Iterator[Access | Step]:
        states = self.program.states
        symbols = self.program.symbols
        width = self.window_cell_count
        tape_columns = map(self.get_tape_column, TAPE_COLUMNS)
        columns = self.states, self.next_states, self.accessed, *tape_columns
        rows = zip(*(column.tolist() for column in columns), strict=True)
        for step_number, row in enumerate(rows, self.steps_before + 1):
            state, next_state, accessed, heads, read, write, moves, starts = row
            if accessed:
                yield Access(step_number, tuple((start, start + width) for start in starts))
            yield Step(
                step_number,
                states[state],
                tuple(heads),
                tuple(symbols[symbol] for symbol in read),
                states[next_state],
                tuple(symbols[symbol] for symbol in write),
                tuple(MOVES[move + 1] for move in moves),
            )


Event = Access | Step | OracleCall
Listener = Callable[[Steps | OracleCall], object]


class Observer:
    """A listener with a method for each kind of event. Append an instance to `Agent.listeners`.

    A subclass overrides the methods that it needs. They are called in the order of the events.

    Attributes:
        wants_steps: Whether to call `on_steps`. If no listener needs steps, none are logged.
        latest_steps_only: Whether the last 64 steps of each block are enough, which is faster. The
            observer still gets every step if another listener needs them all.
        breakpoints: Indices into `program.states`. A step into one of these states is the last of
            its block.
    """

    wants_steps = True
    latest_steps_only = False
    breakpoints: Collection[int] = ()

    def __call__(self, event: Steps | OracleCall) -> None:
        if isinstance(event, Steps):
            self.on_steps(event)
        else:
            self.on_oracle_call(event)

    def on_steps(self, steps: Steps) -> None:
        """Handle a block of `steps` that the agent has just taken."""

    def on_oracle_call(self, call: OracleCall) -> None:
        """Handle an oracle's `call`, whose answer has just replaced the last tape."""

    def on_finish(self, result: Result) -> None:
        """Handle the `result` of a run that has a verdict, the first time that it is requested."""
