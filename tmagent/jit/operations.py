"""The LLVM instructions for Python's operations on integers and arrays, with constants folded."""

import ast
import operator
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from tmagent.jit.values import (
    Array,
    ArrayType,
    Integer,
    Scalar,
    TranslationError,
    Value,
    flatten_value,
    list_word_types,
    unflatten_value,
)
from tmagent.transformer.native.ir_builder import IrBuilder

# By syntax: the function that folds constants, and the LLVM instruction.
_OPERATORS: dict[type[ast.AST], tuple[Callable[[Any, Any], int], str]] = {
    ast.Add: (operator.add, "add"),
    ast.Sub: (operator.sub, "sub"),
    ast.Mult: (operator.mul, "mul"),
    ast.LShift: (operator.lshift, "shl"),
    ast.RShift: (operator.rshift, "ashr"),
    ast.BitAnd: (operator.and_, "and"),
    ast.BitOr: (operator.or_, "or"),
    ast.BitXor: (operator.xor, "xor"),
    ast.Eq: (operator.eq, "icmp eq"),
    ast.NotEq: (operator.ne, "icmp ne"),
    ast.Lt: (operator.lt, "icmp slt"),
    ast.LtE: (operator.le, "icmp sle"),
    ast.Gt: (operator.gt, "icmp sgt"),
    ast.GtE: (operator.ge, "icmp sge"),
}


class Operations:
    """Emits the body of one function.

    Attributes:
        builder: The body.
        allocations: The `alloca` instructions, which must come before the body.
    """

    def __init__(self) -> None:
        self.builder = IrBuilder(sys.maxsize)
        self.allocations: list[str] = []

    def emit_scalar(self, expression: str, type_name: str = "i64") -> Scalar:
        """Emit an instruction, and return its result."""
        return Scalar(self.builder.recompute_value(expression), type_name)

    def allocate_stack(self, type_name: str, count: int = 1) -> Scalar:
        """Return a pointer to stack memory for `count` values. LLVM moves it to registers."""
        name = f"%local{len(self.allocations)}"
        self.allocations.append(f"{name} = alloca {type_name}, i64 {count}")
        return Scalar(name, "ptr")

    def allocate_array(self, length: int, dtype: Any) -> Array:
        """Return `np.empty(length, dtype)`, on the stack."""
        array_type = ArrayType(np.dtype(dtype), (), (np.dtype(dtype).itemsize,))
        return Array(array_type, self.allocate_stack(array_type.element_type, length), length)

    def apply_operator(self, syntax: type[ast.AST], left: Value, right: Value) -> Integer:
        """Return the result of a binary operator or a comparison."""
        if syntax is ast.Is or syntax is ast.IsNot:
            if right is not None:
                raise TranslationError("`is` can only compare with None")
            return (left is None) == (syntax is ast.Is)
        if syntax not in _OPERATORS:
            raise TranslationError(f"the operator {syntax.__name__} cannot be compiled")
        fold, instruction = _OPERATORS[syntax]
        if not isinstance(left, Scalar) and not isinstance(right, Scalar):
            return fold(left, right)
        result = self.emit_scalar(
            f"{instruction} i64 {_format_operand(left)}, {_format_operand(right)}"
        )
        is_comparison = issubclass(syntax, ast.cmpop)
        return self.emit_scalar(f"zext i1 {result} to i64") if is_comparison else result

    def emit_condition(self, value: Integer) -> str:
        """Return the truth of `value` as an i1."""
        return self.builder.recompute_value(f"icmp ne i64 {_format_operand(value)}, 0")

    def choose_extreme(self, choose: Callable[..., int], left: Integer, right: Integer) -> Integer:
        """Return `choose(left, right)`, where `choose` is `min` or `max`."""
        if isinstance(left, int) and isinstance(right, int):
            return choose(left, right)
        operands = f"i64 {_format_operand(left)}, i64 {_format_operand(right)}"
        return self.emit_scalar(f"call i64 @llvm.s{choose.__name__}.i64({operands})")

    def count_bits(self, value: Integer) -> Scalar:
        """Return `value.bit_count()`, for a nonnegative `value`."""
        return self.emit_scalar(f"call i64 @llvm.ctpop.i64(i64 {_format_operand(value)})")

    def get_item(self, array: Array, indices: Sequence[Integer]) -> Value:
        """Return `array[*indices]`, which is an element or a view."""
        dtype, row_shape, strides = array.type
        pointer = self._locate_item(array, indices)
        depth = len(indices)
        if depth < len(strides):
            view_type = ArrayType(dtype, row_shape[depth:], strides[depth:])
            return Array(view_type, pointer, row_shape[depth - 1])
        element_type = array.type.element_type
        element = self.emit_scalar(f"load {element_type}, ptr {pointer}", element_type)
        if element_type in ("i64", "double"):
            return element
        extension = "sext" if dtype.kind == "i" else "zext"
        return self.emit_scalar(f"{extension} {element_type} {element} to i64")

    def set_item(self, array: Array, indices: Sequence[Integer], value: Integer) -> None:
        """Emit `array[*indices] = value`, for one element."""
        if len(indices) != len(array.type.strides):
            raise TranslationError("only single elements can be assigned")
        element_type = array.type.element_type
        if element_type == "double":
            if not isinstance(value, Scalar) or value.type_name != "double":
                raise TranslationError("floats can only be copied between arrays")
            operand = value.name
        elif element_type == "i64":
            operand = _format_operand(value)
        else:
            operand = self.builder.recompute_value(
                f"trunc i64 {_format_operand(value)} to {element_type}"
            )
        pointer = self._locate_item(array, indices)
        self.builder.emit_line(f"store {element_type} {operand}, ptr {pointer}")

    def get_slice(self, array: Array, start: Integer, stop: Integer) -> Array:
        """Return `array[start:stop]`, for nonnegative bounds. Only run-time bounds are clamped."""
        if isinstance(start, Scalar) or isinstance(stop, Scalar):
            stop = self.choose_extreme(min, stop, array.length)
            start = self.choose_extreme(min, start, stop)
        pointer = self._locate_item(array, [start])
        return Array(array.type, pointer, self.apply_operator(ast.Sub, stop, start))

    def _locate_item(self, array: Array, indices: Sequence[Integer]) -> Scalar:
        pointer = array.pointer
        for index, stride in zip(indices, array.type.strides, strict=False):
            offset = _format_operand(self.apply_operator(ast.Mult, index, stride))
            pointer = self.emit_scalar(f"getelementptr i8, ptr {pointer}, i64 {offset}", "ptr")
        return pointer


class MutableSlot:
    """A variable that can be assigned on several paths. All its values need the same signature."""

    def __init__(self, operations: Operations) -> None:
        self._operations = operations
        self._signature: Hashable = None
        self._pointers: list[Scalar] | None = None

    def store_value(self, value: Value) -> None:
        """Emit an assignment of `value`."""
        words: list[Any] = []
        signature = flatten_value(value, words)
        word_types = list_word_types(signature)
        if self._pointers is None:
            self._signature = signature
            self._pointers = list(map(self._operations.allocate_stack, word_types))
        if signature != self._signature:
            raise TranslationError(f"a variable changes from {self._signature} to {signature}")
        for word, type_name, pointer in zip(words, word_types, self._pointers, strict=True):
            self._operations.builder.emit_line(f"store {type_name} {word}, ptr {pointer}")

    def load_value(self) -> Value:
        """Return the current value, or None if there has been no assignment."""
        words = [
            self._operations.emit_scalar(f"load {type_name}, ptr {pointer}", type_name)
            for type_name, pointer in zip(
                list_word_types(self._signature), self._pointers or (), strict=True
            )
        ]
        return unflatten_value(self._signature, iter(words))


def _format_operand(value: Value) -> str:
    """Return the integer `value` as an LLVM operand."""
    if isinstance(value, Scalar) and value.type_name == "i64":
        return value.name
    if isinstance(value, int):
        return str(int(value))
    raise TranslationError(f"expected an integer, got {value!r}")
