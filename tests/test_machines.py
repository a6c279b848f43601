"""The bundled machines, run by the reference interpreter against independent answers."""

from collections import defaultdict
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tmagent
from tmagent.formats.load import get_bundled_paths, load
from tmagent.machine.model import MOVES, Machine, Rule
from tmagent.machine.reference import Interpreter

pytestmark = pytest.mark.filterwarnings("error::tmagent.errors.TmagentWarning")


def run_machine(machine, text, max_steps=1_000_000):
    run = Interpreter(machine, text)
    return run.run(max_steps), machine.join_symbols(run.tapes[0])


@pytest.mark.parametrize(
    "name", [name for name, path in get_bundled_paths().items() if path.suffix == ".tm"]
)
def test_each_bundled_machine_passes_its_own_tests(name):
    machine = load(name)
    assert machine.name == name
    assert machine.tests and machine.input_alphabet and machine.compare
    for case in () if machine.queries or machine.nondeterministic else machine.tests:
        verdict, tape = run_machine(machine, case.input)
        assert verdict == case.verdict
        assert case.tape in (None, tape)


def is_balanced(word):
    shorter = word.replace("()", "").replace("[]", "")
    return not word or (shorter != word and is_balanced(shorter))


@pytest.mark.parametrize(
    ("name", "alphabet", "max_length", "is_member"),
    [
        ("palindrome", "ab", 7, lambda word: word == word[::-1]),
        ("palindrome_two_tapes", "ab", 7, lambda word: word == word[::-1]),
        (
            "anbncn",
            "abc",
            6,
            lambda word: word == "".join(symbol * (len(word) // 3) for symbol in "abc"),
        ),
        ("balanced_brackets", "()[]", 5, is_balanced),
    ],
)
def test_deciders_on_every_short_word(name, alphabet, max_length, is_member):
    machine = load(name)
    for length in range(max_length + 1):
        for word in map("".join, product(alphabet, repeat=length)):
            assert run_machine(machine, word)[0] == ("accept" if is_member(word) else "reject"), (
                word
            )


def test_arithmetic_machines_agree_with_python():
    increment, add, multiply = map(load, ("binary_inc", "binary_add", "unary_multiply"))
    for a, b in product(range(18), repeat=2):
        assert run_machine(increment, f"{a * b:b}") == ("accept", f"{a * b + 1:b}")
        assert run_machine(add, f"{a:b}+{b:b}") == ("accept", f"{a + b:b}")
    for a, b in product(range(5), repeat=2):
        assert run_machine(multiply, f"{'1' * a}x{'1' * b}") == ("accept", "1" * a * b)


@pytest.mark.parametrize(
    ("name", "steps", "ones"), [("bb2", 6, 4), ("bb3", 21, 5), ("bb4", 107, 13)]
)
def test_busy_beavers_give_the_published_step_counts(name, steps, ones):
    run = Interpreter(load(name))
    assert (run.run(1000), run.steps, run.tapes[0].count("1")) == ("halt", steps, ones)


def interpret_brainfuck(program, text):
    """Translate `program` to Python and run that."""
    statements = {
        "+": "cells[head] = (cells[head] + 1) % 256",
        "-": "cells[head] = (cells[head] - 1) % 256",
        ">": "head += 1",
        "<": "head -= 1",
        ".": "output.append(cells[head])",
        ",": "cells[head] = ord(next(text, chr(0)))",
        "[": "while cells[head]:",
        "]": "pass",
    }
    lines = []
    depth = 0
    for command in filter(statements.__contains__, program):
        lines.append(" " * depth + statements[command])
        depth += {"[": 1, "]": -1}.get(command, 0)
    variables = {"cells": defaultdict(int), "head": 0, "output": [], "text": iter(text)}
    exec("\n".join(lines), variables)
    return bytes(variables["output"]).decode("latin-1")


@pytest.mark.parametrize(
    ("program", "text"),
    [
        (">,[>,]<[.<]", "a_b! é"),
        ("[ a comment! [-]. ]-.<++[>--<-]>.", ""),
        (",>,<[>[>+>+<<-]>>[<<+>>-]<<<-]>>.", "\x05\x0d"),
    ],
)
def test_brainfuck_agrees_with_a_translation_to_python(program, text):
    expected = interpret_brainfuck(program, text)
    assert run_machine(load("brainfuck"), f"{program}!{text}") == ("accept", expected)


def test_brainfuck_prints_hello_world_in_under_60_lines():
    result = tmagent.run("brainfuck", engine="numpy")
    assert (result.verdict, result.tape) == ("accept", "Hello World!")
    assert len(get_bundled_paths()["brainfuck"].read_text("utf-8").splitlines()) < 60


def test_bb5_matches_its_published_counts():
    assert load("bb5").rules == load("1RB1LC_1RC1RB_1RD0LE_1LA1LD_1RZ0LA").rules


def test_the_universal_machine_runs_binary_inc_by_default():
    universal = load("universal")
    increment = load("binary_inc")
    program = universal.input.partition(":")[0]
    assert run_machine(universal, None) == run_machine(increment, None)
    for number in range(16):
        assert run_machine(universal, f"{program}:{number:b}") == run_machine(
            increment, f"{number:b}"
        )


@settings(max_examples=30)
@given(st.randoms(use_true_random=True), st.text("01", max_size=5))
def test_the_universal_machine_simulates_random_machines(random, text):
    states = ["a", "b", "ab", "aab"]
    rules = [
        Rule(
            state,
            (read,),
            random.choice([*states * 3, *"YNH"]),
            (random.choice("01_"),),
            (random.choice(MOVES),),
        )
        for state, read in random.sample(list(product(states, "01_")), 11)
    ]
    simulated = Machine(start="a", rules=rules, accept=["Y"], reject=["N"], halt=["H"])
    program = ";".join(
        "".join([rule.state, *rule.read, rule.next, *rule.write, *rule.move]) for rule in rules
    )
    encoded = f"{program.replace('_', '.')}:{text}"
    expected = run_machine(simulated, text, 12)
    if expected[0] == "limit":
        assert run_machine(load("universal"), encoded, 150)[0] == "limit"
    else:
        assert run_machine(load("universal"), encoded) == expected
