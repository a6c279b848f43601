"""The routine for each operator: a fast path, and the library function that handles the rest.

A stub is a function without a frame, written directly in the intermediate representation. In the
comments, `[a b]` is the top of the stack, with `b` topmost.
"""

import ast

from tmagent.frontend.ir import Block, Function, Primitive, Return, Routine, Switch, TailCall
from tmagent.frontend.lowering.emitter import Emitter, has_tag
from tmagent.frontend.lowering.program import Unsupported
from tmagent.frontend.words import MISSING, SMALL_TAGS, Register, Tag, Word

_FALLBACK_NAMES: dict[type[ast.operator], str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "modulo",
    ast.Pow: "power",
    ast.LShift: "shift_left",
    ast.RShift: "shift_right",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.BitXor: "bitwise_xor",
}
_BITWISE_NAMES: dict[type[ast.operator], str] = {
    ast.BitAnd: "and_",
    ast.BitOr: "or_",
    ast.BitXor: "xor",
}
_MUTATING_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.BitAnd, ast.BitOr, ast.BitXor)
_COMPARISON_FALLBACKS = {
    "eq": "are_equal",
    "lt": "is_less",
    "le": "is_less_or_equal",
    "gt": "is_greater",
    "ge": "is_greater_or_equal",
}

# The first word of a generator's record is one of these, or the CODE word of its resume point.
GENERATOR_FINISHED = Word(Tag.NONE)
_GENERATOR_RUNNING = MISSING


def get_binary_routine(emitter: Emitter, operator: ast.operator, in_place: bool = False) -> Routine:
    """Return the routine for `operator`, or for its augmented assignment if `in_place`."""
    get_function = emitter.program.get_library_function
    suffix = "_in_place" if in_place and isinstance(operator, _MUTATING_OPERATORS) else "_values"
    fallback = get_function(_FALLBACK_NAMES[type(operator)] + suffix)
    match operator:
        case ast.Add() | ast.Sub():
            is_subtraction = isinstance(operator, ast.Sub)
            return Primitive("add", (is_subtraction, fallback, get_function("extend_sum")))
        case ast.Mult():
            return Primitive("multiply", (fallback, get_function("combine_words")))
        case ast.FloorDiv():
            return Primitive("divide", ("quotient", fallback))
        case ast.Mod():
            return Primitive("divide", ("remainder", fallback))
        case ast.BitAnd() | ast.BitOr() | ast.BitXor():
            return Primitive("bitwise", (_BITWISE_NAMES[type(operator)], fallback))
    return fallback


def get_increment_routine(
    emitter: Emitter, operator: ast.Add | ast.Sub, operand: int, in_place: bool = False
) -> Routine:
    """Return the routine that adds or subtracts the constant `operand`, from 1 to 15."""
    amount = operand if isinstance(operator, ast.Add) else -operand
    general_routine = get_binary_routine(emitter, operator, in_place)

    def build(stub: Emitter) -> None:
        stub.push(operand)
        stub.terminate(TailCall(general_routine))

    fallback = emitter.get_stub(f"add{amount:+}{'_in_place' if in_place else ''}", build)
    if_overflow = emitter.program.get_library_function("extend_sum")
    return Primitive("add_constant", (amount, fallback, if_overflow))


def get_divmod_routine(emitter: Emitter) -> Routine:
    """Return the routine that replaces [dividend divisor] with [quotient remainder]."""
    return Primitive("divide", ("both", emitter.program.get_library_function("push_divmod")))


def get_truth_predicate(emitter: Emitter) -> Routine:
    """Return the predicate that pops a value and tests its truth."""
    return Primitive("is_true", (_get_library_predicate(emitter, "is_nonempty"),))


def get_comparison_predicate(emitter: Emitter, operator_name: str) -> Routine:
    """Return the predicate for `operator_name`: "eq", "lt", "le", "gt" or "ge"."""
    fallback = _get_library_predicate(emitter, _COMPARISON_FALLBACKS[operator_name])
    return Primitive("compare", (operator_name, fallback))


def _get_library_predicate(emitter: Emitter, name: str) -> Function:
    """Return a predicate that tests the result of the library function `name`."""

    def build(stub: Emitter) -> None:
        stub.call_library(name)
        stub.terminate(TailCall(get_truth_predicate(stub)))

    return emitter.get_stub(f"test_{name}", build)


def get_subscript_routine(emitter: Emitter, is_store: bool) -> Function:
    """Return the routine for [container key] -> [item], or for [item container key] -> []."""

    def build(stub: Emitter) -> None:
        tags = (Tag.LIST,) if is_store else (Tag.LIST, Tag.TUPLE, Tag.STRING)
        with stub.emit_if(has_tag(Tag.NATURAL)), stub.emit_if(Primitive("second_has_tag", tags)):
            _emit_indexing(stub, is_store)
        if is_store:
            stub.call_library("set_item")
            stub.terminate(TailCall(Primitive("drop")))
        else:
            stub.terminate(TailCall(stub.program.get_library_function("get_item")))

    return emitter.get_stub("store_subscript" if is_store else "load_subscript", build)


def _emit_indexing(stub: Emitter, is_store: bool) -> None:
    """Handle [sequence index], if the index is in range."""
    stub.emit("copy", 1)
    stub.emit("load_register", Register.CACHED_SEQUENCE)
    with stub.emit_if(Primitive("is_same_word"), expected=False):
        stub.emit("copy", 1)
        stub.call(stub.get_stub("cache_header", _emit_header_caching))
    stub.emit("copy", 0)
    stub.emit("load_register", Register.CACHED_LENGTH)
    with stub.emit_if(get_comparison_predicate(stub, "lt")):
        stub.emit("load_register", Register.CACHED_ITEMS)
        stub.call(get_binary_routine(stub, ast.Add()))  # [sequence address]
        stub.seek(1 if is_store else 0)
        stub.emit("drop")
        stub.terminate(TailCall(Primitive("write" if is_store else "read")))


def _emit_header_caching(stub: Emitter) -> None:
    """Pop a sequence into the registers that describe it."""
    stub.emit("copy", 0)
    stub.seek()
    stub.emit("read")
    stub.emit("store_register", Register.CACHED_LENGTH)
    is_list, is_inline, end = (stub.create_block() for _ in range(3))
    stub.branch(has_tag(Tag.LIST), is_list, is_inline)
    stub.block = is_list
    stub.emit("read")
    stub.jump(end, is_inline)
    stub.emit("copy", 0)
    stub.emit("add_offset", 1)
    stub.fall_through(end)
    stub.emit("store_register", Register.CACHED_ITEMS)
    stub.terminate(TailCall(Primitive("store_register", (Register.CACHED_SEQUENCE,))))


def get_advance_predicate(emitter: Emitter) -> Function:
    """Return the predicate that replaces [iterator] with [item iterator], or pops it at its end."""

    def build(stub: Emitter) -> None:
        with stub.emit_if(has_tag(Tag.GENERATOR)):
            _emit_resume(stub)
        read_item = stub.create_block()
        stub.fall_through(read_item)
        stub.seek()
        stub.emit("read")
        with stub.emit_if(has_tag(Tag.MISSING, Tag.MOVED), expected=False):
            stub.terminate(TailCall(Primitive("push_cursor")))
        with stub.emit_if(has_tag(Tag.MOVED)):
            stub.jump(read_item)
        _emit_exhaustion(stub)

    return emitter.get_stub("advance", build)


def _emit_resume(stub: Emitter) -> None:
    """Mark [generator] as running, and jump to its resume point, which returns for the stub."""
    stub.seek()
    stub.emit("read")
    with stub.emit_if(has_tag(GENERATOR_FINISHED.tag)):
        _emit_exhaustion(stub)
    with stub.emit_if(has_tag(_GENERATOR_RUNNING.tag)):
        stub.raise_class(Unsupported("resuming an iterator that is running or has raised"))
    stub.push(_GENERATOR_RUNNING)
    stub.emit("write")

    def find_resume_point(code: int) -> Block | None:
        target = stub.program.code_targets[code]
        return target if isinstance(target, Block) else None

    stub.terminate(Switch(find_resume_point, {}))


def _emit_exhaustion(stub: Emitter) -> None:
    stub.emit("drop")
    stub.terminate(TailCall(Primitive("set_flag", (False,))))


def get_index_routine(emitter: Emitter) -> Function:
    """Return the routine that converts a bool to an int, and raises TypeError for other types."""

    def build(stub: Emitter) -> None:
        with stub.emit_if(has_tag(*SMALL_TAGS)):
            stub.terminate(Return())
        stub.terminate(TailCall(stub.program.get_library_function("convert_to_integer")))

    return emitter.get_stub("require_integer", build)
