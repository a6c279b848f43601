"""Lemma 3 and Proposition 2, against Python's integers."""

import random
from itertools import product

import numpy as np
import pytest

from tmagent.controllers import Arithmetic, Reading, arithmetic, embed_numbers, evaluate
from tmagent.errors import InputError
from tmagent.transformer.forward import forward


@pytest.fixture(scope="module")
def model():
    circuit = Arithmetic()
    x, y = circuit.slot("x"), circuit.slot("y")
    for name in ("any", "all", "majority"):
        getattr(circuit, name)(name, x)
        getattr(circuit, name)(f"{name}_among", x, y)
    circuit.add("add", x, y)
    circuit.add("add_one", x, y, plus_one=True)
    circuit.choose("larger", circuit.geq("geq", x, y), x, y)
    circuit.dec("dec", x)
    circuit.shr("shr", x)
    return circuit.model()


def assert_matches_python(reading, x, y):
    bits = reading.bits
    numbers = {"add": (x + y) % 2**bits, "add_one": (x + y + 1) % 2**bits}
    numbers |= {"dec": max(x - 1, 0), "shr": x // 2, "larger": max(x, y)}
    flags = {"geq": x >= y}
    for suffix, among in (("", 2**bits - 1), ("_among", y)):
        flags[f"any{suffix}"] = x & among > 0
        flags[f"all{suffix}"] = x & among == among
        flags[f"majority{suffix}"] = 2 * (x & among).bit_count() >= among.bit_count()
    assert {name: reading.number(name) for name in numbers} == numbers
    assert {name: reading.flag(name) for name in flags} == flags
    results = reading.model.layout.basis(*numbers, *flags) @ reading.stream.T
    assert ((results == 0) | (results == 1)).all()  # nothing was rounded


@pytest.mark.parametrize("bits", range(6))
def test_blocks_are_exact_for_every_pair_of_short_numbers(model, bits):
    pairs = list(product(range(2**bits), repeat=2))
    contexts = np.array([embed_numbers(model, bits, x=x, y=y) for x, y in pairs])
    for stream, (x, y) in zip(forward(model, contexts), pairs, strict=True):
        assert_matches_python(Reading(model, stream, bits), x, y)


@pytest.mark.parametrize("bits", [256, pytest.param(arithmetic.MAX_BITS, marks=pytest.mark.slow)])
def test_blocks_are_exact_for_long_numbers_and_carries(model, bits):
    generator = random.Random(0)
    maximum = 2**bits - 1
    pairs = [
        (maximum, 1),
        (maximum, maximum),
        (0, 0),
        (2 ** (bits - 1), 2 ** (bits - 1) + 1),
        (maximum // 3, maximum),
    ]
    pairs += [(generator.getrandbits(bits), generator.getrandbits(bits)) for _ in range(12)]
    for x, y in pairs:
        assert_matches_python(evaluate(model, bits, x=x, y=y), x, y)


@pytest.mark.parametrize("yes_count", [1000, 1001])
def test_one_vote_decides_the_majority_at_max_votes(yes_count):
    circuit = Arithmetic(16)
    circuit.majority("won", circuit.votes, circuit.voters)
    votes = [vote < yes_count for vote in range(arithmetic.MAX_VOTES)]
    assert evaluate(circuit.model(), 1, votes).flag("won") == (yes_count == 1001)


def test_invalid_arguments_raise_input_errors(model):
    with pytest.raises(InputError, match="from 0 to 2"):
        evaluate(model, 3, x=8)
    with pytest.raises(InputError, match="no slot named 'z'"):
        evaluate(model, 3, z=1)
    with pytest.raises(InputError, match="up to 1,024 digits"):
        evaluate(model, 10**9)
    with pytest.raises(InputError, match="already has"):
        Arithmetic().slot("start")
    with pytest.raises(InputError, match="too small"):
        Arithmetic().slot("wide", 100)


MIXED_TYPE_CASES = {  # a block on a number x and a flag, and the same in Python
    "add": (lambda circuit, x, flag: circuit.add("r", x, flag), lambda x, flag: (x + flag) % 8),
    "add flags": (
        lambda circuit, x, flag: circuit.add("r", flag, circuit.one),
        lambda x, flag: flag + 1,
    ),
    "add not": (
        lambda circuit, x, flag: circuit.add("r", circuit.one - flag, x),
        lambda x, flag: (x + 1 - flag) % 8,
    ),
    "geq": (lambda circuit, x, flag: circuit.geq("r", flag, x), lambda x, flag: flag >= x),
    "dec": (lambda circuit, x, flag: circuit.dec("r", flag), lambda x, flag: 0),
    "shr": (lambda circuit, x, flag: circuit.shr("r", flag), lambda x, flag: 0),
    "choose by a number": (
        lambda circuit, x, flag: circuit.choose("r", x, flag, x),
        lambda x, flag: flag if x else 0,
    ),
    "any": (lambda circuit, x, flag: circuit.any("r", flag), lambda x, flag: flag),
    "all": (lambda circuit, x, flag: circuit.all("r", flag), lambda x, flag: flag),
    "majority": (lambda circuit, x, flag: circuit.majority("r", flag), lambda x, flag: flag),
    "any zero": (
        lambda circuit, x, flag: circuit.any("r", circuit.one - x),
        lambda x, flag: x != 7,
    ),
    "gate": (
        lambda circuit, x, flag: circuit.add(
            "r", x, circuit.add_gate("not", "", lambda bit: not bit, flag)
        ),
        lambda x, flag: (x + 1 - flag) % 8,
    ),
}


@pytest.mark.parametrize("case", MIXED_TYPE_CASES)
def test_a_flag_counts_as_0_or_1_and_a_number_as_whether_it_is_not_0(case):
    build, expected = MIXED_TYPE_CASES[case]
    circuit = Arithmetic(36)
    build(circuit, circuit.slot("x"), circuit.any("flag", circuit.slot("y")))
    model = circuit.model()
    for x in range(8):
        for flag in (0, 1):
            reading = evaluate(model, 3, [True, False], x=x, y=6 * flag)
            assert (reading.number("r"), reading.number("flag")) == (expected(x, flag), flag)
            assert reading.flag("r") == bool(expected(x, flag))


def test_values_that_are_neither_number_nor_flag_are_refused():
    circuit = Arithmetic()
    x, y = circuit.slot("x"), circuit.slot("y")
    inverted = circuit.add_gate("inverted", "", lambda bit: not bit, x)
    for value in (x + y, 2 * x, x + circuit.one, circuit.votes, inverted):
        with pytest.raises(InputError, match="neither a number nor a flag"):
            circuit.add("sum", x, value)
