"""Append instructions to the blocks of one function, and manage the slots of its frame."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tmagent.frontend.ir import (
    Block,
    Branch,
    Call,
    Function,
    Jump,
    Primitive,
    Routine,
    Terminator,
)
from tmagent.frontend.lowering.program import Program, Unsupported
from tmagent.frontend.words import Tag, Word

_LOOP_WEIGHT = 4  # the assumed number of iterations, for ordering slots

# These never raise an exception, so their calls need no landing pad.
_SAFE_PRIMITIVES = frozenset(
    {"add_offset", "copy", "drop", "enter", "has_tag", "leave", "pop_has_tag", "push", "read"}
    | {"seek", "set_tag", "store", "write"}
)


@dataclass(eq=False)
class Slot:
    """A word of the frame. `weight` estimates how often it is accessed."""

    weight: int = 0
    index: int = 0


@dataclass(frozen=True)
class Deferred:
    """An argument of a primitive that is known only when the frame's layout is."""

    compute: Callable[[], Hashable]


class Emitter:
    """A cursor in a function under construction.

    Attributes:
        program: The program that the function belongs to.
        entry: The function's first block.
        line: The source line of the instructions that are emitted next, or 0.
        handler: The block that exceptions go to, with the line on the stack. None propagates them.
        starts_statement: Whether the next instruction is the first of a statement.
        loop_depth: The number of enclosing loops.
        slots: The frame.
    """

    def __init__(self, program: Program, name: str) -> None:
        self.program = program
        self.name = name
        self._blocks: list[Block] = []
        self.entry = self.block = self.create_block()
        self.line = 0
        self.handler: Block | None = None
        self.starts_statement = False
        self.loop_depth = 0
        self.slots: list[Slot] = []
        self._free_slots: list[Slot] = []
        self._landing_pads: dict[tuple[Block, int], Block] = {}

    def finish(self) -> Block:
        """Lay out the frame, with the most used slots nearest the head, and return `entry`."""
        for index, slot in enumerate(sorted(self.slots, key=lambda slot: -slot.weight)):
            slot.index = index
        for block in self._blocks:
            block.calls = [_resolve_deferred(call) for call in block.calls]
        return self.entry

    # Blocks

    def create_block(self) -> Block:
        """Return a new, empty block."""
        self._blocks.append(Block(self.name))
        return self._blocks[-1]

    def terminate(self, terminator: Terminator | None, following: Block | None = None) -> None:
        """End the current block, and continue in `following` or in an unreachable block."""
        self.block.terminator = terminator
        self.block = following or self.create_block()

    def jump(self, target: Block, following: Block | None = None) -> None:
        """Jump to `target`, and continue in `following`."""
        self.terminate(Jump(target), following)

    def fall_through(self, target: Block) -> None:
        """Jump to `target`, and continue there."""
        self.jump(target, target)

    def branch(self, predicate: Routine, if_true: Block, if_false: Block) -> None:
        """Call `predicate`, and jump to one of two blocks."""
        self.terminate(Branch(self._create_call(predicate), if_true, if_false))

    @contextmanager
    def emit_if(self, predicate: Routine, expected: bool = True) -> Iterator[None]:
        """Make the instructions of the `with` body conditional on the result of `predicate`."""
        body = self.create_block()
        end = self.create_block()
        self.branch(predicate, *((body, end) if expected else (end, body)))
        self.block = body
        yield
        self.fall_through(end)

    @contextmanager
    def emit_into(self, block: Block) -> Iterator[None]:
        """Append the instructions of the `with` body to `block`, and then return to this one."""
        current = self.block
        self.block = block
        yield
        self.block = current

    # Instructions

    def call(self, routine: Routine) -> None:
        """Emit a call of `routine`."""
        self.block.calls.append(self._create_call(routine))

    def emit(self, primitive_name: str, *arguments: Hashable) -> None:
        """Emit a call of a primitive."""
        self.call(Primitive(primitive_name, arguments))

    def call_library(self, name: str) -> None:
        """Emit a call of a library function, with all of its arguments on the stack."""
        self.call(self.program.get_library_function(name))

    def push(self, word: Word | int) -> None:
        """Push a constant word or small integer."""
        self.emit("push", word if isinstance(word, Word) else Word.from_integer(word))

    def seek(self, offset: int = 0) -> None:
        """Pop a word, and make its payload plus `offset` the heap's current address."""
        while offset:
            self.emit("add_offset", min(offset, 15))
            offset -= min(offset, 15)
        self.emit("seek")

    def raise_class(self, exception_class: type[BaseException] | Unsupported) -> None:
        """Raise an exception whose message is not known."""
        self.push(self.program.get_code(exception_class))
        self.call_library("raise_class")
        self.terminate(None)

    def get_stub(self, name: str, build: Callable[[Emitter], None]) -> Function:
        """Return the one function called `name`, whose instructions `build` emits."""

        def build_blocks() -> Block:
            emitter = Emitter(self.program, name)
            build(emitter)
            return emitter.finish()

        return self.program.get_generated_function(name, name, build_blocks)

    def _create_call(self, routine: Routine) -> Call:
        call = Call(routine, self.line, self._get_landing_pad(routine), self.starts_statement)
        self.starts_statement = False
        return call

    def _get_landing_pad(self, routine: Routine) -> Block | None:
        is_safe = isinstance(routine, Primitive) and routine.name in _SAFE_PRIMITIVES
        if self.handler is None or is_safe:
            return None
        key = (self.handler, self.line)
        if key not in self._landing_pads:
            push_line = Call(Primitive("push", (Word.from_integer(self.line),)), self.line)
            self._landing_pads[key] = Block(self.name, [push_line], Jump(self.handler))
        return self._landing_pads[key]

    # Slots

    def create_slot(self) -> Slot:
        """Return a slot that nothing else has used."""
        self.slots.append(Slot())
        return self.slots[-1]

    @contextmanager
    def reserve_slots(self, slot_count: int) -> Iterator[list[Slot]]:
        """Yield slots for temporary values, which are reused after the `with` body."""
        slots = [
            self._free_slots.pop() if self._free_slots else self.create_slot()
            for _ in range(slot_count)
        ]
        yield slots
        self._free_slots += reversed(slots)

    def enter_frame(self, is_user_frame: bool = False) -> None:
        """Create the frame. Exceptions skip frames that are not the user's."""
        self.emit("enter", Deferred(lambda: len(self.slots)), is_user_frame)

    def load(self, *slots: Slot) -> None:
        """Push the word in each of `slots`."""
        if_unbound = self.program.get_library_function("raise_unbound_local")
        for slot in slots:
            self.emit("load", self._use_slot(slot), if_unbound)

    def store(self, *slots: Slot) -> None:
        """Pop a word into each of `slots`. The top word goes to the last."""
        for slot in reversed(slots):
            self.emit("store", self._use_slot(slot))

    def _use_slot(self, slot: Slot) -> Deferred:
        slot.weight += _LOOP_WEIGHT**self.loop_depth
        return Deferred(lambda: slot.index)


def has_tag(*tags: Tag) -> Primitive:
    """Return the predicate that tests the top word for `tags`, and keeps it."""
    return Primitive("has_tag", tags)


def _resolve_deferred(call: Call) -> Call:
    match call.routine:
        case Primitive(name, (Deferred() as deferred, *others)):
            return call._replace(routine=Primitive(name, (deferred.compute(), *others)))
    return call
