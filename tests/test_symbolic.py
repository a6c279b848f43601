"""The symbolic proof: what it proves, what it refutes, and where it falls back to a sample."""

import math
from collections import Counter
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import machines
from weight_edits import compare_methods

import tmagent
from tmagent.compiler.rules import ANY
from tmagent.verification import retrieval
from tmagent.verification.contexts import ContextSpace
from tmagent.verification.symbolic.circuit import Circuit
from tmagent.verification.symbolic.context import SymbolicContext
from tmagent.verification.symbolic.integers import build_is_number
from tmagent.verification.symbolic.values import evaluate_value


def build_large_machine(state_count, symbol_count=12, tape_count=5):
    """Return a machine in which each state names symbols on one tape, and has no other rule."""
    symbols = ["_", *(f"s{number}" for number in range(1, symbol_count))]
    rules = []
    for state, symbol in product(range(state_count), range(1, symbol_count)):
        read = [None] * tape_count
        write = [None] * tape_count
        read[state % tape_count] = symbols[symbol]
        write[symbol % tape_count] = symbols[(state + symbol) % symbol_count]
        moves = ["LSR"[(state + symbol * tape) % 3] for tape in range(tape_count)]
        rules.append((f"q{state}", read, f"q{(state + symbol) % state_count}", write, moves))
    return tmagent.Machine(start="q0", tapes=tape_count, rules=rules)


# This unit of the `move` layer moves a head right from an even position. With six tokens the head
# is always at position 1.
UNUSED_UNIT = 5

INC = tmagent.compile("binary_inc")
LARGE = tmagent.compile(build_large_machine(40))


def run_solver(program, **options):
    return tmagent.verify(program, method="symbolic", max_contexts=100, **options)


def edit_tensor(program, name, index, value):
    tensor = program.tensors()[name].copy()
    tensor[index] = value
    return program.edited({name: tensor})


def insert_unit(program, codes_by_slot):
    """Return `program` with a unit that corrupts the next state where slots have these codes."""
    inputs, bias, outputs = (
        program.tensors()[f"move.{part}"].copy() for part in ("input", "bias", "output")
    )
    inputs[:, UNUSED_UNIT] = outputs[UNUSED_UNIT] = 0
    for slot, code in codes_by_slot.items():
        inputs[program.layout[slot], UNUSED_UNIT] = code
    bias[UNUSED_UNIT] = 1 - np.abs(inputs[:, UNUSED_UNIT]).sum()
    outputs[UNUSED_UNIT, program.layout["new.state"].start] = 1
    return program.edited({"move.input": inputs, "move.bias": bias, "move.output": outputs})


def get_codes(program, state, symbols):
    network = program.network
    codes = {"state": network.state_codes[program.states.index(state)]}
    for tape, symbol in enumerate(symbols, 1):
        codes[f"symbol{tape}"] = network.symbol_codes[program.symbols.index(symbol)]
    return codes


def test_a_machine_with_too_many_contexts_is_proved():
    result = tmagent.verify(LARGE)
    assert (result.status, result.method, result.sampled_because) == ("proved", "symbolic", None)
    assert result.contexts == result.right == 2 * 40 * 12**14 * 13
    assert result.rules_met == result.rules == 40 * 11


def test_all_machines_of_a_large_size_are_proved():
    result = tmagent.verify(LARGE, all_machines=True, max_contexts=100)
    assert (result.status, result.method, result.all_machines.tapes) == ("proved", "symbolic", 5)


@pytest.mark.slow
@pytest.mark.parametrize("name", tmagent.bundled_names())
def test_every_bundled_machine_is_proved(name):
    result = run_solver(name)
    assert (result.status, result.method) == ("proved", "symbolic")


def test_added_tapes_for_choices_and_the_left_end_are_covered():
    source = "nondeterministic: yes\nleft-end: stay\naccept: yes\na 1 -> a 1 L\na 1 -> yes _ R\n"
    program = tmagent.compile(tmagent.parse(source))
    assert run_solver(program).status == "proved"
    result = run_solver(program.edited({"read.output": 0}))
    assert (result.status, result.method) == ("failed", "symbolic")


def test_a_unit_that_sampling_misses_is_refuted():
    read = ("s3", "s1", "s4", "_", "s9")
    program = insert_unit(LARGE, get_codes(LARGE, "q17", read))
    result = tmagent.verify(program, max_contexts=1000)
    assert (result.status, result.method) == ("failed", "symbolic")
    assert result.right == result.contexts == 1000
    assert (result.counterexample.state, result.counterexample.read) == ("q17", read)
    assert result.counterexample.engine == "numpy"
    assert run_solver(program, all_machines=True).status == "failed"


@pytest.mark.parametrize(("next_state", "status"), [("q20", "failed"), ("q21", "proved")])
def test_a_unit_counts_only_if_a_real_rule_activates_it(next_state, status):
    codes = get_codes(LARGE, "q17", ("s3", "s1", "s3"))  # the rule for these goes to q20
    codes["new.state"] = LARGE.network.state_codes[LARGE.states.index(next_state)]
    program = insert_unit(LARGE, codes)
    result = run_solver(program)
    assert (result.status, result.method) == (status, "symbolic")
    assert run_solver(program, all_machines=True).status == "failed"


def test_weights_specific_to_one_machine_are_proved_only_for_it():
    program = tmagent.compile(tmagent.random_machine(20, 2))  # no wildcard and no missing rule
    edited = edit_tensor(program, "transition.value", program.layout["keep"], 0)
    assert run_solver(edited).status == "proved"
    assert run_solver(edited, all_machines=True).status == "failed"


def test_updates_of_the_cell_tokens_are_covered():
    """A unit that is active at the cell tokens alone changes what the read head fetches."""
    assert run_solver(insert_unit(INC, {"state": 1, "is_cell": 1})).status == "proved"
    program = insert_unit(INC, {"is_cell": 1})
    program = edit_tensor(program, "move.output", (UNUSED_UNIT, INC.layout["write"].start), 1)
    assert (run_solver(program).status, run_solver(program).method) == ("failed", "symbolic")


def test_the_no_rule_case_is_covered():
    token = LARGE.tensors()["no_rule_token"].copy()
    token[0, LARGE.layout["rank"]] = 1000
    token[0, LARGE.layout["applies"]] = 1
    result = run_solver(LARGE.edited({"no_rule_token": token}))
    assert (result.method, result.counterexample.expected) == ("symbolic", {"applies": "no"})


@pytest.mark.parametrize(
    ("slot", "value", "status"),
    [("applies", 0, "failed"), ("symbol3", 1, "failed"), ("age", -1, "proved")],
)
def test_each_real_rule_token_is_covered(slot, value, status):
    result = run_solver(edit_tensor(LARGE, "rule_tokens", (300, LARGE.layout[slot]), value))
    assert (result.status, result.method) == (status, "symbolic")


def test_a_wildcard_token_that_outranks_the_others_is_refuted():
    machine = LARGE.machine
    catch_all = ("q7", (None,) * 5, "q0", (None,) * 5, ("S",) * 5)
    program = tmagent.compile(machine.replace(rules=(*machine.rules, catch_all)))
    [row] = np.flatnonzero((program.rules["symbol"] == ANY).all(axis=1))
    index = row, program.layout["rank"]
    rank = program.tensors()["rule_tokens"][index]
    result = run_solver(edit_tensor(program, "rule_tokens", index, rank + 13))
    assert (result.method, result.counterexample.state) == ("symbolic", "q7")


@pytest.mark.parametrize("program", [INC, LARGE], ids=["direct index", "mask index"])
def test_an_index_of_other_conditions_is_not_proved(program, monkeypatch):
    build_rule_index = retrieval.build_rule_index

    def build_faulty_index(rules, *counts):
        rules = rules.copy()
        rules["symbol"][-1, 0] = (rules["symbol"][-1, 0] + 1) % len(program.symbols)
        return build_rule_index(rules, *counts)

    monkeypatch.setattr(retrieval, "build_rule_index", build_faulty_index)
    result = run_solver(program)
    assert result.status != "proved"
    assert "rule index" in result.sampled_because


def test_weights_that_are_correct_only_without_rounding_are_not_proved():
    """Two layers add 2^25 to the next state's first bit and subtract it again."""
    program = insert_unit(INC, {"is_current": 1})
    dimension = INC.layout["new.state"].start
    program = edit_tensor(program, "move.output", (UNUSED_UNIT, dimension), 2**25)
    is_current = INC.layout["is_current"].start
    program = edit_tensor(program, "copy.value", (is_current, 0), -(2**25))
    result = run_solver(program)
    assert (result.status, result.method) == ("failed", "sampling")
    assert "may round" in result.sampled_because


@pytest.mark.parametrize(
    ("program", "options", "reason"),
    [
        (LARGE, {"solver_timeout": 1e-9}, "timed out"),
        (tmagent.compile("bb2", softness=1), {}, "not exact"),
        (tmagent.compile("bb2", rotation=0), {}, "rotation"),
        (tmagent.compile("bb2", encoding="paper"), {}, "horizon"),
        (INC.edited({"copy.query": INC.tensors()["copy.query"] / 32}), {}, "layer copy"),
        (tmagent.compile("bb2", window=65), {}, "window of at most 64"),
        (INC, {"dtype": "float16"}, "float16"),
        (INC, {"engine": "native"}, "chosen engine"),
    ],
)
def test_a_timeout_or_inexact_weights_give_only_a_sample(program, options, reason):
    result = run_solver(program, **options)
    assert (result.status, result.method) == ("sampled", "sampling")
    assert reason in result.sampled_because


def test_an_overflow_in_an_unused_dimension_is_not_proved():
    program = insert_unit(INC, {"is_input": 2.0**100})
    program = edit_tensor(program, "move.bias", UNUSED_UNIT, 0)
    program = edit_tensor(program, "move.output", (UNUSED_UNIT, INC.layout["rank"].start), 2.0**100)
    result = run_solver(program)
    assert result.status == "failed"
    assert "overflow" in result.sampled_because


def test_a_window_is_proved_under_both_policies():
    program = tmagent.compile("binary_inc", window=4)
    result = tmagent.verify(program)
    assert (result.status, result.method) == ("proved", "symbolic")
    key = program.tensors()["read.key"].copy()
    key[program.layout["age"]] *= -1  # the oldest write wins
    result = run_solver(program.edited({"read.key": key}))
    assert (result.status, result.method) == ("failed", "symbolic")


@settings(max_examples=8)
@given(machines(), st.sampled_from([(None, "six"), (None, "six"), (3, "fixed"), (2, "lazy")]))
def test_the_formula_admits_real_contexts_with_their_embedding_and_step(machine, kind):
    """A constraint that excluded a real context would make the proof vacuous for it."""
    window, policy = kind
    space = ContextSpace(tmagent.compile(machine, window=window), policy)
    circuit = Circuit(math.inf)
    context = SymbolicContext(circuit, space)
    tokens = context.embed_tokens()
    for state in sorted(context.rule.unconstrained_states):
        context.rule.constrain_state(state)
    [batch] = space.sample_batches(4, 4, seed=0)
    for ids, expected in zip(batch.ids, space.schema.embed(*batch), strict=True):
        literals = [
            build_is_number(circuit, integer, int(ids[address]))
            for address, integer in context.ids.items()
        ]
        assignment = circuit.find_assignment(*literals)
        assert assignment is not None
        actual = [[evaluate_value(value, assignment) for value in row] for row in tokens]
        assert actual == expected.tolist()


@pytest.mark.parametrize(
    "seeds", [range(12), pytest.param(range(12, 600), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_the_solver_and_enumeration_agree_on_random_edits(seeds):
    outcomes = Counter(map(compare_methods, seeds))
    assert outcomes["failed", "proved"] == outcomes["proved", "failed"] == 0
    assert min(outcomes["proved", "proved"], outcomes["failed", "failed"]) >= len(seeds) // 5


@pytest.mark.slow
def test_the_command_names_the_method(cli):
    output = cli("verify", "universal").stdout
    assert output.startswith("proved: universal is right on all ")
    assert "method: symbolic" in output
