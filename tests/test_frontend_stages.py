"""The stages of the Python front end, each without the others."""

import ast
import operator
import random

import pytest

from tmagent.frontend.backend.codegen import generate_machine
from tmagent.frontend.ir import Block, Branch, Call, Function, Halt, Jump, Primitive
from tmagent.frontend.linker import link_blocks
from tmagent.frontend.lowering.entry_point import EntryPoint
from tmagent.frontend.lowering.functions import lower_definition
from tmagent.frontend.lowering.program import Program
from tmagent.frontend.scopes import find_static_globals, resolve_names
from tmagent.frontend.words import WORD_LENGTH, Tag, Word
from tmagent.machine.reference import Interpreter
from tmagent.machine.source_map import SourceMap

FALLBACK = Function("fallback", lambda: Block("fallback", [], Halt("fallback", "reject")))


def test_only_variables_that_change_after_their_capture_are_cells():
    module = ast.parse("""\
def outer(fixed, changed):
    early = 1
    def inner():
        return fixed + changed + early + late
    late = changed = unused = 2
""")
    scopes = resolve_names(module).scopes
    outer = module.body[0]
    variables = scopes[outer].variables.values()
    assert {variable.name for variable in variables if variable.is_cell} == {"changed", "late"}
    captured_names = [variable.name for variable in scopes[outer.body[1]].captured]
    assert captured_names == ["fixed", "changed", "early", "late"]


def test_global_that_may_be_read_before_its_definition_is_not_static():
    module = ast.parse("def f(): return LATE\nEARLY = 1\nf()\nLATE = 2\nTWICE = 3\nTWICE = 4")
    static_globals = find_static_globals(module, resolve_names(module))
    assert {variable.name for variable in static_globals} == {"f", "EARLY"}


def list_linked_functions(expression):
    source = SourceMap("program.py", f"def main(text): return str({expression})")
    module = ast.parse(source.text)
    program = Program(module, source, lower_definition)
    entry_point = EntryPoint(program, module, module.body[0])
    return {block.function_name for block in link_blocks(entry_point.entry, program.static_words)}


def test_library_code_is_linked_only_for_the_types_that_a_program_creates():
    assert "are_equal_dicts" in list_linked_functions("{} == text")
    assert "are_equal_dicts" not in list_linked_functions("[] == text")


def test_branch_on_a_tag_that_nothing_creates_becomes_a_jump():
    dead = Block("test", [], Halt("dead", "reject"))
    live = Block("test", [], Halt("live", "accept"))
    entry = Block("test", [], Branch(Call(Primitive("has_tag", (Tag.SET,))), dead, live))
    assert link_blocks(entry, []) == [entry, live]
    assert entry.terminator == Jump(live)


def push(number):
    return Primitive("push", (Word.from_integer(number),))


def run_primitives(primitives):
    """Run `primitives` on the reference interpreter, and return the final state and the stack."""
    entry = Block("test", [Call(primitive) for primitive in primitives], Halt("done", "accept"))
    machine = generate_machine(link_blocks(entry, []), "0123456789abcdef", SourceMap("test", ""))
    interpreter = Interpreter(machine, "")
    while interpreter.step():
        pass
    cells = "".join(interpreter.cells[0][index] for index in range(2, interpreter.heads[0] + 1))
    words = [cells[start : start + WORD_LENGTH] for start in range(0, len(cells), WORD_LENGTH)]
    return interpreter.state, [
        Word(Tag(word[-1]), int(word[:-1], 16)).to_integer() for word in words
    ]


@pytest.mark.parametrize(
    ("primitive", "function", "lowest", "highest"),
    [
        (Primitive("add", (False, FALLBACK, FALLBACK)), operator.add, -(2**23), 2**23 - 1),
        (Primitive("add", (True, FALLBACK, FALLBACK)), operator.sub, -(2**23), 2**23 - 1),
        (Primitive("bitwise", ("xor", FALLBACK)), operator.xor, -(2**24), 2**24 - 1),
        (Primitive("multiply", (FALLBACK, FALLBACK)), operator.mul, 0, 4095),
        (Primitive("divide", ("quotient", FALLBACK)), operator.floordiv, 1, 2**24 - 1),
        (Primitive("divide", ("remainder", FALLBACK)), operator.mod, 1, 2**24 - 1),
    ],
    ids=["add", "subtract", "xor", "multiply", "quotient", "remainder"],
)
def test_arithmetic_primitive_agrees_with_cpython(primitive, function, lowest, highest):
    generator = random.Random(0)
    pairs = [(highest, highest), (lowest, highest), (highest, lowest)]
    pairs += [(generator.randint(lowest, highest), generator.randint(1, 300)) for _ in range(3)]
    primitives = [part for pair in pairs for part in (*map(push, pair), primitive)]
    assert run_primitives(primitives) == ("done", [function(*pair) for pair in pairs])


def test_division_by_zero_passes_both_operands_to_the_fallback():
    primitives = [push(7), push(0), Primitive("divide", ("both", FALLBACK))]
    assert run_primitives(primitives) == ("fallback", [7, 0])


def test_heap_words_are_read_back_after_seeking_both_ways():
    seek, read, write = Primitive("seek"), Primitive("read"), Primitive("write")
    primitives = [push(-5), push(40), seek, write, push(6), push(3), seek, write]
    primitives += [push(39), seek, read, read, push(2), seek, read]
    assert run_primitives(primitives) == ("done", [-5, None, 6])
