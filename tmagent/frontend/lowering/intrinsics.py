"""The functions through which the runtime library reaches the primitives.

    is_list(value), is_small(value), ...    test the tag; see `TAG_TESTS`
    is_same_word(first, second)             compare two words, tags included
    as_list(word), as_natural(word), ...    replace the tag
    peek(address, offset=0)                 read a heap word
    poke(value, address, offset=0)          write a heap word
    seek(address, offset=0)                 set the heap's current address
    read()                                  read at the current address, and advance
    get_cursor()                            the current address
    read_words(count), write_words(count)   move words between the heap and the stack
    push(value), pop()                      use the stack, across statements and calls
    push_literal("text")                    push each character
    get_register(NAME), set_register(NAME, value)
    unsupported("operation")                end the run with an error
    get_class_name(code)                    the name of an exception class
    unwind()                                raise the exception in the register EXCEPTION
    read_input(), write_query()             move text between a tape and the heap

An address may have any tag. `pop()` works only as the right side of an assignment, and a function
that leaves words on the stack must be called with no operands of its expression below them.
"""

import ast

from tmagent.frontend.ir import Block, Primitive, Return, Switch
from tmagent.frontend.lowering import operators
from tmagent.frontend.lowering.emitter import Emitter
from tmagent.frontend.lowering.expressions import ExpressionLowering
from tmagent.frontend.lowering.program import Unsupported
from tmagent.frontend.words import SMALL_TAGS, TYPE_TAGS, Register, Tag

TAG_TESTS: dict[str, tuple[Tag, ...]] = {
    **{f"is_{tag.name.lower()}": (tag,) for tag in Tag},
    "is_small": SMALL_TAGS,
    "is_bool": TYPE_TAGS[bool],
    "is_int": TYPE_TAGS[int],
    "is_str": TYPE_TAGS[str],
    "is_function": (Tag.CODE, Tag.CLOSURE),
    "is_iterator": (Tag.CURSOR, Tag.GENERATOR),
    "is_sequence": (*TYPE_TAGS[str], Tag.TUPLE, Tag.LIST),
}
_CASTS = {f"as_{tag.name.lower()}": tag for tag in Tag}

# The primitives that take their operands from the stack, and whether each leaves a result.
_STACK_PRIMITIVES = {
    "read": (Primitive("read"), True),
    "get_cursor": (Primitive("push_cursor"), True),
    "read_words": (Primitive("transfer_words", (False,)), False),
    "write_words": (Primitive("transfer_words", (True,)), False),
    "read_input": (Primitive("read_input"), False),
    "write_query": (Primitive("write_query"), False),
}


def find_predicate(name: str | None) -> Primitive | None:
    """Return the primitive for the intrinsic `name`, if that is a test."""
    if name in TAG_TESTS:
        return Primitive("pop_has_tag", TAG_TESTS[name])
    return Primitive("is_same_word") if name == "is_same_word" else None


def lower_intrinsic(lowering: ExpressionLowering, name: str, arguments: list[ast.expr]) -> bool:
    """Emit a call of the intrinsic `name`, and return whether it leaves a result."""
    match name, arguments:
        case _ if name in _STACK_PRIMITIVES:
            primitive, has_result = _STACK_PRIMITIVES[name]
            lowering.lower_expressions(arguments)
            lowering.call(primitive)
            return has_result
        case _, [word] if name in _CASTS:
            lowering.lower_expression(word)
            lowering.emit("set_tag", _CASTS[name])
            return True
        case "peek", _:
            _lower_seek(lowering, arguments, 0)
            lowering.emit("read")
            return True
        case "poke", [value, *location]:
            lowering.lower_expression(value)
            _lower_seek(lowering, location, 1)
            lowering.emit("write")
        case "seek", _:
            _lower_seek(lowering, arguments, 0)
        case "push", [value]:
            lowering.lower_expression(value)
        case "pop", []:
            return True
        case "push_literal", [ast.Constant(str(text))]:
            lowering.lower_expressions([ast.Constant(character) for character in text])
        case "get_register", [ast.Name(register_name)]:
            lowering.emit("load_register", Register[register_name])
            return True
        case "set_register", [ast.Name(register_name), value]:
            lowering.lower_expression(value)
            lowering.emit("store_register", Register[register_name])
        case "unsupported", [ast.Constant(str(operation))]:
            lowering.raise_class(Unsupported(operation))
        case "get_class_name", [exception_class]:
            lowering.lower_expression(exception_class)
            lowering.call(lowering.get_stub("get_class_name", _emit_class_name_lookup))
            return True
        case "unwind", []:
            lowering.emit("unwind")
            lowering.terminate(None)
        case _:
            raise AssertionError(f"{lowering.name} calls {name}, which is not in the library")
    return False


def _emit_class_name_lookup(stub: Emitter) -> None:
    def find_case(code: int) -> Block | None:
        exception_class = stub.program.code_targets[code]
        if not isinstance(exception_class, type):
            return None
        case = Emitter(stub.program, stub.name)
        case.push(stub.program.get_string(exception_class.__name__))
        case.terminate(Return())
        return case.finish()

    stub.terminate(Switch(find_case, {}))


def _lower_seek(lowering: ExpressionLowering, location: list[ast.expr], extra_offset: int) -> None:
    address, offset = location if len(location) == 2 else (location[0], ast.Constant(0))
    lowering.lower_expression(address)
    constant_offset = lowering.find_small_integer(offset)
    if constant_offset is None:
        lowering.emit("set_tag", Tag.NATURAL)
        lowering.lower_expression(offset)
        lowering.call(operators.get_binary_routine(lowering, ast.Add()))
    lowering.seek((constant_offset or 0) + extra_offset)
