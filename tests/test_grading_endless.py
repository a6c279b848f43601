"""Proofs that a run never halts, against the reference interpreter."""

import random
import warnings
from itertools import product

import pytest

import tmagent
from tmagent.grading import endless
from tmagent.grading.endless import EndlessResult, run_with_proofs
from tmagent.machine.reference import Interpreter

pytestmark = pytest.mark.slow

INPUTS = ["".join(symbols) for symbols in product("01", repeat=6)]
COUNTER = "r 0|1 -> r * R\nr _ -> c _ L\nc 1 -> c 0 L\nc 0|_ -> r 1 R\n"
SWEEPS = "r * -> r * R\nr _ -> l 1 L\nl * -> l * L\nl _ -> r 1 R\n"
ONE_WAY_SWEEPS = "left-end: stay\ns * -> r x R\nr * -> r * R\nr _ -> l 1 L\nl * -> l * L\n"
ONE_WAY_SWEEPS += "l x -> s x L\n"
TWO_TAPE_SWEEPS = """
copy 0|1,_ -> copy *,1 R,R
copy _,_ -> l _,1 S,L
l _,1 -> l _,1 S,L
l _,_ -> r _,1 S,R
r _,1 -> r _,1 S,R
r _,_ -> l _,1 S,L
"""


def run_machine(machine, max_steps):
    options = tmagent.Options(max_steps=max_steps, stop_at_loop=True)
    return list(run_with_proofs(tmagent.compile(machine), INPUTS, options))


@pytest.mark.parametrize("text", [COUNTER, SWEEPS, ONE_WAY_SWEEPS, TWO_TAPE_SWEEPS])
def test_counters_and_sweeps_are_proved_endless(text):
    results = run_machine(tmagent.parse(text), 100_000)
    assert {(type(result), result.verdict) for result in results} == {(EndlessResult, "limit")}


def test_counter_that_overflows_runs_to_its_end():
    """It looks like an endless counter, except that the blank at its left end stops it."""
    padding = "s 0|1 -> s * R\ns _ -> p0 0 R\np4 _ -> r 0 R\n"
    padding += "".join(f"p{index} _ -> p{index + 1} 0 R\n" for index in range(4))
    machine = tmagent.parse(padding + COUNTER.replace("c 0|_", "c _ -> accept _ S\nc 0"))
    results = run_machine(machine, 100_000)
    assert {result.verdict for result in results} == {"accept"}
    assert max(result.steps for result in results) > 5 * endless.PROBE_STEPS


@pytest.mark.parametrize(
    ("left_end", "tape_count"), [(None, 1), ("stay", 1), ("reject", 1), (None, 2), ("stay", 2)]
)
def test_random_machines_get_the_reference_verdicts(monkeypatch, left_end, tape_count):
    """With a very short probe, a proof is tried on many runs that do halt later."""
    monkeypatch.setattr(endless, "PROBE_STEPS", 12)
    rng = random.Random(1)
    proved_count = 0
    late_halt_count = 0
    for _ in range(40 // tape_count):
        rules = [
            tmagent.Rule(
                state,
                read,
                rng.choice("abc"),
                tuple(rng.choices("01_", k=tape_count)),
                tuple(rng.choices("LRRLS", k=tape_count)),
            )
            for state, read in product("abc", product("01_", repeat=tape_count))
        ]
        del rules[rng.randrange(len(rules))]
        machine = tmagent.Machine(
            start="a", tapes=tape_count, rules=rules, symbols=("0", "1"), left_end=left_end
        )
        for input, result in zip(INPUTS, run_machine(machine, 400), strict=True):
            assert result.verdict == Interpreter(machine, input).run(400)
            proved_count += isinstance(result, EndlessResult)
            late_halt_count += result.verdict != "limit" and result.steps > 12
    assert proved_count > 20
    assert late_halt_count > 20


def test_search_drops_a_branch_that_moves_over_blanks_forever():
    text = "nondeterministic: yes\ns * -> r * S\ns * -> c * S\nr * -> r 1 R\n"
    text += "c 0 -> c 0 R\nc _ -> accept _ S"
    accepted, *others = run_machine(tmagent.parse(text), 10_000)
    assert (accepted.verdict, accepted.loop) == ("accept", None)
    assert {(result.verdict, result.loop) for result in others} == {("limit", (1, 1))}
    assert max(result.steps for result in others) < 10


def test_dropping_branches_keeps_the_verdicts_of_random_searches():
    rng = random.Random(2)
    loop_count = 0
    for _ in range(30):
        lines = ["nondeterministic: yes", "a 0 -> b 0 R", "b 1 -> accept 1 S"]
        for state, read in product("abc", "01_"):
            if rng.random() < 0.7 or read == "0":
                target, write, move = map(rng.choice, ("abc", "01_", "LRS"))
                lines.append(f"{state} {read} -> {target} {write} {move}")
        with warnings.catch_warnings(action="ignore"):  # about unreachable states
            program = tmagent.compile(tmagent.parse("\n".join(lines)))
        pruned, complete = (
            list(
                run_with_proofs(
                    program, INPUTS[::8], tmagent.Options(max_steps=25, stop_at_loop=flag)
                )
            )
            for flag in (True, False)
        )
        assert [result.verdict for result in pruned] == [result.verdict for result in complete]
        loop_count += sum(result.loop is not None for result in pruned)
    assert loop_count > 10
