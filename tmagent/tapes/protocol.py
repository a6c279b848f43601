"""The protocol between an agent and the backend that stores its tapes.

A backend stores numbered tapes of 16-bit cells, which are unbounded in both directions and 0 where
never written. It also stores two texts that it does not interpret: the settings and the registers.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from tmagent.errors import InputError

Cells = NDArray[np.uint16]


class Span(NamedTuple):
    """A range of positions on one tape.

    Attributes:
        tape: The tape's index, from 0.
        start: The first position, which may be negative.
        stop: The position after the last.
    """

    tape: int
    start: int
    stop: int


class Page(NamedTuple):
    """The contents of consecutive cells of one tape.

    Attributes:
        tape: The tape's index, from 0.
        start: The position of the first cell.
        cells: The cells, as an array of `uint16`.
    """

    tape: int
    start: int
    cells: Cells

    @property
    def span(self) -> Span:
        """The positions of the cells."""
        return Span(self.tape, self.start, self.start + len(self.cells))


class Tape(Protocol):
    """A tape backend. A run calls `create` or `load`, then `exchange` many times, then `close`.

    Attributes:
        durable: Whether a run outlasts its process. If not, `load` cannot work, and the settings
            and registers are empty strings.
    """

    durable: bool

    def create(self, settings: str, registers: str, pages: Sequence[Page]) -> None:
        """Store a new run atomically, and become its only writer.

        Args:
            settings: The text that never changes during the run.
            registers: The text that each `exchange` replaces.
            pages: The initial cells.

        Raises:
            InputError: Something is already stored there.
        """

    def load(self) -> tuple[str, str]:
        """Become the stored run's only writer.

        Returns:
            The settings, and the registers of the last commit.

        Raises:
            InputError: The run is missing, damaged or in use.
        """

    def exchange(
        self, writes: Sequence[Page], registers: str, reads: Sequence[Span]
    ) -> list[Cells]:
        """Make one access: commit atomically, and then read.

        After any exception, it must be possible to repeat the same call.

        Args:
            writes: The cells to commit. Where pages overlap, the later one counts.
            registers: The text to commit with them.
            reads: The spans to read after the commit.

        Returns:
            An array for each of `reads`. The caller owns these arrays, and writes to them.

        Raises:
            TapeError: The store failed.
        """

    def close(self) -> None:
        """Release the store. This never raises an exception."""


class TransientTape:
    """The base class of backends that keep their tapes in this process."""

    durable = False

    def load(self) -> tuple[str, str]:
        """Raise `InputError`, since no earlier run can be stored here."""
        hint = "run with --tape sqlite:FILE or --tape redis://HOST to be able to resume"
        raise InputError("this kind of tape does not outlast its run", hint=hint)

    def close(self) -> None:
        """Do nothing, since there is no resource to release."""


@runtime_checkable
class DirectAccessTape(Protocol):
    """An in-process backend whose arrays the compiled step loop can work on directly."""

    def get_buffer(self, span: Span) -> Page:
        """Return the whole array of `span.tape`, grown to cover `span`.

        An array that was returned earlier for that tape is no longer valid.
        """


@runtime_checkable
class ScratchTapeProvider(Protocol):
    """A durable backend that can also hold a temporary run, such as one that is only timed."""

    def scratch(self) -> AbstractContextManager[Tape]:
        """Return a context manager for an empty store beside this one, which it deletes on exit."""


@runtime_checkable
class RuleStore(Protocol):
    """A backend that also retrieves the rule token of a six-token context."""

    def store_rules(
        self, conditions: NDArray[np.integer], state_count: int, symbol_count: int
    ) -> None:
        """Store the conditions of a machine's rules.

        Args:
            conditions: [rules, 1 + tapes]: a state, and for each tape a symbol or -1 for any. If
                several rules match, the first has priority.
            state_count: The number of states.
            symbol_count: The number of symbols.
        """

    def retrieve_rule(self, state: int, read_symbols: Sequence[int]) -> int | None:
        """Return the row of the first rule that matches `state` and `read_symbols`, or None."""
