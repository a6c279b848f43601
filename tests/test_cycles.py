"""Proofs that a run never halts."""

import random
from itertools import batched

import pytest
from hypothesis import given, settings
from strategies import machines

import tmagent
from tmagent.machine.reference import Interpreter


@pytest.mark.parametrize("engine", ["numpy", "native"])
@pytest.mark.parametrize(
    ("text", "input", "loop"),
    [
        ("a * -> a * S", "", (1, 0)),
        ("a * -> b * R\nb * -> a * L", "1", (2, 0)),
        ("a * -> a 1 L", "00", (1, -1)),
        ("a _ -> b 1 R\nb _ -> c 1 L\nc 1 -> d 1 R\nd 1 -> a 0 R", "", (4, 2)),
        ("a *,* -> a 1,1 R,L", "", (1, [1, -1])),
        ("a 0 -> a 0 R", "0" * 200, None),  # it repeats, but the end of the input lies ahead
        ("a _ -> a _ R\na 0 -> a 0 R", "0" + "_" * 200 + "1", None),
    ],
)
def test_loop_has_expected_period_and_shift(text, input, loop, engine):
    result = tmagent.run(tmagent.parse(text), input, max_steps=60, engine=engine)
    assert (result.verdict, result.steps, result.loop) == ("limit", 60, loop)
    assert result.engine == engine


def assert_proof_is_sound(machine, engine):
    result = tmagent.run(machine, max_steps=300, stop_at_loop=True, engine=engine)
    if not result.loop:
        return
    reference = Interpreter(machine)
    shifts = result.loop.shift
    reference.run(result.steps)
    for _ in range(40):
        state = reference.state
        heads = list(reference.heads)
        assert reference.run(reference.steps + result.loop.period) == "limit"
        head_shifts = [
            head - previous_head for head, previous_head in zip(reference.heads, heads, strict=True)
        ]
        assert (reference.state, head_shifts) == (state, shifts if machine.tapes > 1 else [shifts])
    assert reference.run(3000) == "limit"


@settings(max_examples=30)
@given(machines())
def test_proved_loop_repeats_in_reference(machine):
    assert_proof_is_sound(machine, "numpy")


@pytest.mark.slow
def test_proved_five_state_machines_do_not_halt():
    rng = random.Random(0)
    proved_count = 0
    for _ in range(1500):
        rules = [f"{rng.choice('01')}{rng.choice('LR')}{rng.choice('ABCDE')}" for _ in range(10)]
        rules[rng.randrange(1, 10)] = "1RZ"
        machine = tmagent.load("_".join(map("".join, batched(rules, 2, strict=True))))
        if tmagent.run(machine, max_steps=1100, stop_at_loop=True, engine="native").loop:
            proved_count += 1
            assert Interpreter(machine).run(4000) == "limit"
    assert proved_count > 500


def test_halting_run_has_no_loop():
    for limit in range(1, 108):
        assert tmagent.run("bb4", max_steps=limit, engine="native").loop is None
    assert tmagent.run("bb5", stop_at_loop=True).steps == 47_176_870


def test_stop_at_loop_ends_the_run_early():
    result = tmagent.run(tmagent.parse("a * -> a 1 R"), stop_at_loop=True)
    assert (result.verdict, result.steps, result.loop) == ("limit", 64, (1, 1))


def test_no_loop_is_proved_with_oracles_or_edited_weights():
    oracle_machine = tmagent.parse(
        "oracle: ask f\ngo * -> ask * S\nask 0 -> go 0 S\nask 1 -> halt 1 S"
    )
    assert tmagent.run(oracle_machine, oracles={"f": lambda _: "0"}, max_steps=50).loop is None
    edited = tmagent.compile(tmagent.parse("a * -> a * S")).edited({})
    assert tmagent.run(edited, max_steps=50).loop is None


def test_cli_reports_the_loop(cli):
    looping = "1RA1RA_1LB1LB"
    assert cli.json("run", looping, "--max-steps", 9, status=3)["loop"] == {"period": 1, "shift": 1}
    assert "never halts" in cli("run", looping, "--max-steps", 9, status=3).stdout
    assert cli.json("run", "bb4", "--max-steps", 9, status=3)["loop"] is None
