"""The intermediate representation: a control-flow graph of calls, for a stack machine.

Every instruction is a call, either of a `Primitive` or of a `Function`. Both take their operands
from the stack and leave their results on it. A predicate sets a flag instead, which `Branch` tests.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from tmagent.machine.model import FinalVerdict


class Primitive(NamedTuple):
    """A routine that the back end implements as rules.

    Attributes:
        name: The name of the back end's function that generates the rules.
        arguments: That function's arguments. A `Function` among them is a fallback, which the
            primitive tail-calls for the operands that it does not handle.
    """

    name: str
    arguments: tuple[Hashable, ...] = ()


@dataclass(eq=False)
class Function:
    """A routine made of blocks. `build` creates them when `entry` is first read."""

    name: str
    build: Callable[[], Block]

    @cached_property
    def entry(self) -> Block:
        """The first block."""
        return self.build()


type Routine = Primitive | Function


class Call(NamedTuple):
    """One instruction.

    Attributes:
        routine: What is called.
        line: The line in the user's program, or 0 in the runtime library.
        landing_pad: Where execution continues if the routine raises an exception. With None, the
            exception propagates to the caller.
        starts_statement: Whether this is the first instruction of a statement of the program.
    """

    routine: Routine
    line: int = 0
    landing_pad: Block | None = None
    starts_statement: bool = False


class Jump(NamedTuple):
    """Continue at `target`."""

    target: Block


class Branch(NamedTuple):
    """Call a predicate, and continue at one of two blocks."""

    call: Call
    if_true: Block
    if_false: Block


class TailCall(NamedTuple):
    """Call `routine` so that it returns to this function's caller."""

    routine: Routine


@dataclass(frozen=True)
class Return:
    """Return to the caller."""


class Switch(NamedTuple):
    """Pop a CODE word, and continue at the block for its payload.

    The linker fills `cases`, by calling `find_case` with each payload that the program can create.
    """

    find_case: Callable[[int], Block | None]
    cases: dict[int, Block]


class Halt(NamedTuple):
    """End the run in `state`, with `verdict`."""

    state: str
    verdict: FinalVerdict


type Terminator = Jump | Branch | TailCall | Return | Switch | Halt


@dataclass(eq=False)
class Block:
    """A basic block of the function `function_name`. It has no terminator if it always raises."""

    function_name: str
    calls: list[Call] = field(default_factory=list)
    terminator: Terminator | None = None
