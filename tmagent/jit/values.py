"""The values of a function while it is being translated, and their flattening into machine words.

A value is a Python constant, a `Scalar`, an `Array`, or a tuple of values. Its *signature* holds
all that compiled code may assume about it, and its *words* are the rest.
"""

import ctypes
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from tmagent.transformer.native.kernel import Kernel

type Value = Any
type Integer = int | Scalar

_ELEMENT_TYPES = {
    np.dtype(np.int64): "i64",
    np.dtype(np.int32): "i32",
    np.dtype(np.uint16): "i16",
    np.dtype(np.bool_): "i8",
    np.dtype(np.float64): "double",
}
# In numpy's ABI the data pointer follows the object header. Reading it there is several times
# faster than `array.ctypes.data`, which matters when a call takes only one step.
_DATA_POINTER_OFFSET = object.__basicsize__
_read_word = ctypes.c_int64.from_address


class TranslationError(TypeError):
    """A function or an argument is outside the subset that can be compiled."""


@dataclass(frozen=True)
class CompiledCallable:
    """The identity of a compiled function. As an argument it is a constant, as a kernel is."""

    function: FunctionType


@dataclass(frozen=True)
class Scalar:
    """A run-time value. It formats as its LLVM name, just as an `int` formats as its literal."""

    name: str
    type_name: str = "i64"

    def __str__(self) -> str:
        return self.name


class ArrayType(NamedTuple):
    """The signature of an array: everything but its address and its length."""

    dtype: np.dtype[Any]
    row_shape: tuple[int, ...]  # the sizes of the axes after the first
    strides: tuple[int, ...]  # in bytes

    @property
    def element_type(self) -> str:
        """The LLVM type of an element."""
        if self.dtype not in _ELEMENT_TYPES:
            raise TranslationError(f"arrays of {self.dtype} cannot be compiled")
        return _ELEMENT_TYPES[self.dtype]


@dataclass(frozen=True)
class Array:
    """A run-time view of memory."""

    type: ArrayType
    pointer: Scalar
    length: Integer


class TupleType(NamedTuple):
    """The signature of a tuple or a named tuple."""

    tuple_class: type[tuple[Any, ...]]
    items: tuple[Hashable, ...]


def flatten_value(value: Value, words: list[Any]) -> Hashable:
    """Append the words of a real or symbolic `value` to `words`, and return its signature."""
    if isinstance(value, np.ndarray):
        words += _read_word(id(value) + _DATA_POINTER_OFFSET).value, len(value)
        return ArrayType(value.dtype, value.shape[1:], value.strides)
    if isinstance(value, tuple):
        items = tuple([flatten_value(item, words) for item in value])
        return TupleType(type(value), items)
    if value is None or isinstance(value, (Kernel, CompiledCallable)):
        return value
    if isinstance(value, Array):
        words += value.pointer, value.length
        return value.type
    if isinstance(value, int | np.integer | np.bool_):
        words.append(int(value))
        return int
    if isinstance(value, Scalar) and value.type_name == "i64":
        words.append(value)
        return int
    raise TranslationError(f"a value of type {type(value).__name__} cannot be stored or passed")


def unflatten_value(signature: Hashable, words: Iterator[Any]) -> Value:
    """Return the value of this `signature`, taking its words from `words`."""
    if isinstance(signature, ArrayType):
        return Array(signature, next(words), next(words))
    if isinstance(signature, TupleType):
        items = [unflatten_value(item, words) for item in signature.items]
        return tuple.__new__(signature.tuple_class, items)
    return next(words) if signature is int else signature


def list_word_types(signature: Hashable) -> list[str]:
    """Return the LLVM type of each word of a value of this `signature`."""
    if isinstance(signature, ArrayType):
        return ["ptr", "i64"]
    if isinstance(signature, TupleType):
        return [type_name for item in signature.items for type_name in list_word_types(item)]
    return ["i64"] if signature is int else []
