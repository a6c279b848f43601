"""A builder for the body of one LLVM function, as text."""

import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

type Index = int | str  # an i64: a constant, or the name of a value
type TypedValues = Sequence[tuple[str, str]]  # (LLVM type, value) pairs

_LIKELY_WEIGHTS = ', !prof !{!"branch_weights", i32 2000, i32 1}'


class UnsupportedError(Exception):
    """The weights cannot be compiled to this kind of kernel. The message gives the reason."""


class NeedsBranchError(Exception):
    """Control flow was requested inside `IrBuilder.open_guard`, where code is straight-line."""


def format_double(value: float) -> str:
    """Return the LLVM literal with exactly the bits of `value`."""
    return "0x" + struct.pack(">d", value).hex()


class IrBuilder:
    """Emits instructions, and raises `UnsupportedError` after `max_line_count` of them.

    Attributes:
        lines: The instructions and labels. They follow a label named `entry`.
        known: The values and assumptions that are available at the current point of control.
    """

    def __init__(self, max_line_count: int) -> None:
        self.lines: list[str] = []
        self.known: dict[Hashable, Any] = {}
        self._max_line_count = max_line_count
        self._block = "entry"
        self._guard: str | None = None
        self._numbers = count()

    def emit_line(self, instruction: str) -> None:
        """Append one line."""
        if len(self.lines) > self._max_line_count:
            raise UnsupportedError(f"the kernel would exceed {self._max_line_count:,} instructions")
        self.lines.append(instruction)

    def compute_value(self, expression: str) -> str:
        """Return the name of a pure `expression`. Equal expressions are emitted only once."""
        if expression not in self.known:
            self.known[expression] = self.recompute_value(expression)
        name: str = self.known[expression]
        return name

    def recompute_value(self, expression: str) -> str:
        """Emit an `expression` whose value can change, such as a load, and return its name."""
        name = f"%v{next(self._numbers)}"
        self.emit_line(f"{name} = {expression}")
        return name

    def compute_index(self, number: Index, factor: int, offset: Index = 0) -> Index:
        """Return number × factor + offset, folding constants."""
        if not factor:
            number = 0
        elif isinstance(number, int):
            number *= factor
        elif factor != 1:
            number = self.compute_value(f"mul nsw i64 {number}, {factor}")
        if isinstance(number, int) and isinstance(offset, int):
            return number + offset
        if number and offset:
            return self.compute_value(f"add nsw i64 {number}, {offset}")
        return number or offset

    def select_value(self, condition: str, type_name: str, if_true: Index, if_false: Index) -> str:
        """Return one of two values. LLVM is told not to turn the choice into a branch."""
        if if_true == if_false:
            return str(if_true)
        operands = f"i1 {condition}, {type_name} {if_true}, {type_name} {if_false}"
        return self.compute_value(f"select {operands}, !unpredictable !{{}}")

    def get_element(self, array: str, type_name: str, index: Index) -> str:
        """Return a pointer to `array[index]`."""
        return self.compute_value(f"getelementptr inbounds {type_name}, ptr {array}, i64 {index}")

    def load_element(self, array: str, type_name: str, index: Index) -> str:
        """Return `array[index]`, which must not have been stored to since it was last loaded."""
        return self.compute_value(
            f"load {type_name}, ptr {self.get_element(array, type_name, index)}"
        )

    def store_element(self, array: str, type_name: str, index: Index, value: str) -> None:
        """Assign `value` to `array[index]`."""
        self.emit_line(
            f"store {type_name} {value}, ptr {self.get_element(array, type_name, index)}"
        )

    def create_label(self) -> str:
        """Return an unused label."""
        return f"b{next(self._numbers)}"

    def emit_jump(self, target: str, next_label: str) -> None:
        """End the current block with a jump to `target`, and begin the block `next_label`."""
        if self._guard is not None:
            raise NeedsBranchError
        self.emit_line(f"br label %{target}")
        self.begin_block(next_label)

    def require_condition(self, condition: str, failure_label: str, is_likely: bool = True) -> None:
        """Jump to `failure_label` unless `condition` holds, or the current guard is false.

        With `is_likely`, LLVM lays out the code and allocates registers for the other path.
        """
        if condition == "true":
            return
        if self._guard is not None:
            condition = self.select_value(self._guard, "i1", condition, "true")
        success_label = self.create_label()
        weights = _LIKELY_WEIGHTS if is_likely else ""
        self.emit_line(
            f"br i1 {condition}, label %{success_label}, label %{failure_label}{weights}"
        )
        self.begin_block(success_label)

    @contextmanager
    def open_scope(self) -> Iterator[None]:
        """Emit code that may not run: what it adds to `known` is forgotten afterwards."""
        outer_known = self.known
        self.known = dict(outer_known)
        try:
            yield
        finally:
            self.known = outer_known

    @contextmanager
    def open_guard(self, condition: str) -> Iterator[None]:
        """Emit pure code that always runs, but whose results are used only if `condition` holds."""
        outer_guard = self._guard
        if outer_guard is not None:
            condition = self.select_value(outer_guard, "i1", condition, "false")
        self._guard = condition
        try:
            with self.open_scope():
                yield
        finally:
            self._guard = outer_guard

    def create_checkpoint(self) -> Callable[[], None]:
        """Return a function that discards all code emitted after this call."""
        line_count = len(self.lines)
        block = self._block
        known = dict(self.known)

        def roll_back() -> None:
            del self.lines[line_count:]
            self._block = block
            self.known = known

        return roll_back

    @contextmanager
    def emit_if(self, condition: str) -> Iterator[None]:
        """Emit code that runs only if `condition` holds."""
        if self._guard is not None:
            raise NeedsBranchError
        end_label = self.create_label()
        with self.open_scope():
            self.require_condition(condition, end_label, is_likely=False)
            yield
        self.emit_jump(end_label, end_label)

    def update_if(
        self, condition: str, variables: TypedValues, update: Callable[[], Sequence[str]]
    ) -> list[str]:
        """Return the results of `update` if `condition` holds, and otherwise `variables`."""
        entry_block = self._block
        with self.emit_if(condition):
            results = update()
            update_block = self._block
        return [
            self.recompute_value(
                f"phi {type_name} [{value}, %{entry_block}], [{result}, %{update_block}]"
            )
            for (type_name, value), result in zip(variables, results, strict=True)
        ]

    def emit_while(
        self,
        variables: TypedValues,
        condition: Callable[[list[str]], str],
        update: Callable[[list[str]], Sequence[str]],
    ) -> list[str]:
        """Emit `while condition(variables): variables = update(variables)`, and return them."""
        entry_block = self._block
        test_label = self.create_label()
        end_label = self.create_label()
        self.emit_jump(test_label, test_label)
        phi_position = len(self.lines)
        names = [f"%v{next(self._numbers)}" for _ in variables]
        with self.open_scope():
            self.require_condition(condition(names), end_label, is_likely=False)
            results = update(names)
        self.lines[phi_position:phi_position] = [
            f"{name} = phi {type_name} [{initial}, %{entry_block}], [{result}, %{self._block}]"
            for name, (type_name, initial), result in zip(names, variables, results, strict=True)
        ]
        self.emit_jump(test_label, end_label)
        return names

    def emit_for(
        self,
        iteration_count: int,
        variables: TypedValues,
        update: Callable[[Index, list[str]], Sequence[str]],
    ) -> list[str]:
        """Emit a counted loop of `variables = update(counter, variables)`, and return them."""
        if iteration_count == 1:
            return list(update(0, [value for _, value in variables]))
        return self.emit_while(
            [("i64", "0"), *variables],
            lambda names: self.compute_value(f"icmp ult i64 {names[0]}, {iteration_count}"),
            lambda names: [str(self.compute_index(names[0], 1, 1)), *update(names[0], names[1:])],
        )[1:]

    def emit_blocks(
        self, item_count: int, block_size: int, emit_block: Callable[[Index, int], object]
    ) -> None:
        """Cover the items by `emit_block(first, count)`: a loop over full blocks, then the rest."""

        def emit_full_block(block: Index, _: list[str]) -> list[str]:
            emit_block(self.compute_index(block, block_size), block_size)
            return []

        block_count, remainder = divmod(item_count, block_size)
        if block_count:
            self.emit_for(block_count, [], emit_full_block)
        if remainder:
            emit_block(item_count - remainder, remainder)

    def begin_block(self, label: str) -> None:
        """Begin the block `label`. The previous block must have ended."""
        self.emit_line(f"{label}:")
        self._block = label
