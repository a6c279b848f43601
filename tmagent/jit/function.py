"""Functions that are compiled on their first call with each signature of arguments."""

import ctypes
import struct
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from tmagent.jit.operations import Operations
from tmagent.jit.translator import translate_call
from tmagent.jit.values import (
    CompiledCallable,
    Scalar,
    TranslationError,
    TupleType,
    Value,
    flatten_value,
    list_word_types,
    unflatten_value,
)
from tmagent.transformer.native.kernel import Kernel, KernelPart
from tmagent.transformer.native.machine_code import Optimisation, compile_module

_ENTRY_TYPE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p)
_MAX_CACHED_VARIANTS = 64  # each keeps its kernel alive


class _Argument(NamedTuple):
    value: Any
    signature: Hashable
    words: bytes


class CompiledFunction(CompiledCallable):
    """Calls `function` as machine code, without the GIL. It must return integers or None.

    Another compiled function calls this one through a pointer, instead of inlining it.
    """

    _last_call: tuple[list[_Argument], _Variant] | None = None

    def __call__(self, *values: Any) -> Any:
        # A caller that takes one step at a time passes mostly the same objects, and flattening them
        # would take far longer than the step. So the last call's arguments are kept.
        previous, variant = self._last_call or ([], None)
        if len(previous) != len(values):
            previous = [_flatten_argument(None)] * len(values)
            variant = None
        arguments = previous.copy()
        for index, value in enumerate(values):
            if value is not previous[index].value:
                arguments[index] = _flatten_argument(value)
                if arguments[index].signature != previous[index].signature:
                    variant = None
        if variant is None:
            signature = TupleType(tuple, tuple(argument.signature for argument in arguments))
            variant = _compile_variant(self.function, signature)
        self._last_call = arguments, variant
        return variant.run(b"".join([argument.words for argument in arguments]))


def _flatten_argument(value: Any) -> _Argument:
    words: list[int] = []
    signature = flatten_value(value, words)
    return _Argument(value, signature, struct.pack(f"{len(words)}q", *words))


def compile_function[Function: Callable[..., Any]](function: Function) -> Function:
    """Return a replacement for `function` that runs as machine code; see the package's docstring.

    A call raises `TranslationError` if the function or its arguments are outside the subset.
    """
    assert isinstance(function, FunctionType)
    return CompiledFunction(function)  # type: ignore[return-value]


class _Variant:
    """The machine code of `function` for one `signature` of its arguments.

    It is `void run(ptr links, ptr result, words...)`. The addresses of its callees are in the table
    `links` instead of in the code, so that variants which differ only in a callee share their code.
    Python calls it through `run_packed`, which takes the words in one buffer.
    """

    def __init__(self, function: FunctionType, signature: Hashable) -> None:
        self._operations = operations = Operations()
        self._calls_kernel = False
        self._inlined_text = ""
        self._callees: list[Kernel | _Variant] = []  # which must stay alive
        self._link_addresses: list[int] = []
        parameters = [
            Scalar(f"%word{index}", type_name)
            for index, type_name in enumerate(list_word_types(signature))
        ]
        arguments = unflatten_value(signature, iter(parameters))
        result = translate_call(operations, self._call_external, function, arguments)
        result_words: list[Any] = []
        self._result_signature = flatten_value(result, result_words)
        if "ptr" in list_word_types(self._result_signature):
            raise TranslationError(f"{function.__name__} cannot return an array")
        for index, word in enumerate(result_words):
            operations.builder.store_element("%result", "i64", index, str(word))

        optimisation = Optimisation.QUICK if self._calls_kernel else Optimisation.FULL
        self._machine_code = compile_module(self._format_module(parameters), optimisation)
        self._links = np.array(self._link_addresses, np.int64)
        self._links_address = self._links.ctypes.data
        self._address = self._machine_code.get_address("run")
        self._result_type = ctypes.c_int64 * len(result_words)
        self._run = _ENTRY_TYPE(self._machine_code.get_address("run_packed"))
        del self._operations

    def run(self, words: bytes) -> Any:
        """Call the machine code on the flattened arguments, and return its result."""
        result = self._result_type()
        self._run(self._links_address, result, words)
        if self._result_signature is int:
            return result[0]
        return unflatten_value(self._result_signature, iter(result))

    def _format_module(self, parameters: list[Scalar]) -> str:
        declarations = [
            f"ptr noalias {word}" if word.type_name == "ptr" else f"i64 {word}"
            for word in (Scalar("%links", "ptr"), Scalar("%result", "ptr"), *parameters)
        ]
        return "\n".join(
            [
                self._inlined_text,
                f"define void @run({', '.join(declarations)}) noinline nounwind {{",
                "entry:",
                *self._operations.allocations,
                *self._operations.builder.lines,
                "ret void }",
                "define void @run_packed(ptr %links, ptr %result, ptr %words) nounwind {",
                *(
                    f"{word}.address = getelementptr i64, ptr %words, i64 {index}\n"
                    f"{word} = load {word.type_name}, ptr {word}.address, align 1"
                    for index, word in enumerate(parameters)
                ),
                f"call void @run({', '.join(declarations)})",
                "ret void }",
            ]
        )

    def _call_external(self, callee: Any, arguments: Sequence[Value]) -> Value:
        if isinstance(callee, Kernel | KernelPart):
            return self._call_kernel(callee, arguments)
        if isinstance(callee, CompiledFunction):
            return self._call_compiled(callee, arguments)
        raise TranslationError(f"cannot compile a call of {callee!r}")

    def _call_kernel(self, kernel: Kernel | KernelPart, arrays: Sequence[Value]) -> Scalar:
        self._calls_kernel = True
        if isinstance(kernel, KernelPart):
            if self._inlined_text not in ("", kernel.text):
                raise TranslationError("a function can inline only one kernel")
            self._inlined_text = kernel.text
            target = f"@{kernel.name}"
        else:
            self._callees.append(kernel)
            target = self._link_address(kernel.address)
        pointers = ", ".join(f"ptr {array.pointer}" for array in arrays)
        return self._operations.emit_scalar(f"call i64 {target}({pointers})")

    def _call_compiled(self, callee: CompiledFunction, arguments: Sequence[Value]) -> Value:
        operations = self._operations
        words: list[Any] = []
        signature = flatten_value(tuple(arguments), words)
        variant = _compile_variant(callee.function, signature)
        self._callees.append(variant)
        word_count = len(list_word_types(variant._result_signature))
        result = operations.allocate_array(word_count, np.int64)
        operands = [
            f"ptr {self._link_address(variant._links_address)}",
            f"ptr {result.pointer}",
            *map("{} {}".format, list_word_types(signature), words, strict=True),
        ]
        target = self._link_address(variant._address)
        operations.builder.emit_line(f"call void {target}({', '.join(operands)})")
        result_words = [operations.get_item(result, [index]) for index in range(word_count)]
        return unflatten_value(variant._result_signature, iter(result_words))

    def _link_address(self, address: int) -> str:
        """Add `address` to the links, and return the pointer that the code loads from there."""
        builder = self._operations.builder
        offset = 8 * len(self._link_addresses)
        self._link_addresses.append(address)
        entry = builder.recompute_value(f"getelementptr i8, ptr %links, i64 {offset}")
        return builder.recompute_value(f"load ptr, ptr {entry}")


_compile_variant = lru_cache(maxsize=_MAX_CACHED_VARIANTS)(_Variant)
