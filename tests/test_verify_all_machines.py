"""One network for every machine of a size: its proof, and weights that serve any of them."""

from copy import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from strategies import machines

import tmagent
from tmagent.verification.all_machines import build_all_machines_space
from tmagent.verification.contexts import ContextSpace

BB2 = tmagent.compile("bb2")


def hash_contexts(contexts):
    """Return a hash of each embedded context with its expected step."""
    schema = contexts.schema
    return [
        hash((context.tobytes(), step.tobytes()))
        for ids, carry in contexts.iter_batches(4096)
        for context, step in zip(
            schema.embed(ids, carry), ids[:, schema.output_addresses], strict=True
        )
    ]


def assert_covers_machine(space, machine):
    hashes = hash_contexts(space)
    assert len(hashes) == len(set(hashes)) == space.count
    assert set(hash_contexts(ContextSpace(tmagent.compile(machine)))) <= set(hashes)


def test_wildcards_gaps_and_missing_rules_are_enumerated():
    machine = tmagent.parse("a 1 -> b 1 R\na * -> a * L\nb 1 -> a _ S\n")
    assert_covers_machine(build_all_machines_space(tmagent.compile(machine), 10**5, 0), machine)


@pytest.mark.slow
@settings(max_examples=15)
@given(machines(max_tapes=1))
def test_every_context_of_any_machine_is_enumerated(machine):
    space = build_all_machines_space(tmagent.compile(machine), 250_000, 0)
    assume(space.is_enumerable)
    assert_covers_machine(space, machine)


def test_the_command_proves_compiled_weights(cli):
    result = cli.json("verify", "bb2", "--all-machines")
    # 3 states by 2 symbols. Ranks 1 and 2 of 18 actions or a gap; a wildcard's 27 or a gap; none.
    assert result["contexts"] == result["right"] == 3 * 2 * (2 * 19 + 28 + 1) * 12
    assert (result["status"], result["engines"]) == ("proved", ["numpy", "native"])
    assert "--window" in cli("verify", "bb2", "--all-machines", "--window", 1, status=2).stderr


def test_weights_that_serve_only_their_own_machine_fail():
    value = BB2.tensors()["transition.value"].copy()
    value[BB2.layout["keep"]] = 0  # bb2 has no wildcard, and a rule for every condition
    edited = BB2.edited({"transition.value": value})
    assert tmagent.verify(edited, engine="numpy").status == "proved"
    result = tmagent.verify(edited, all_machines=True, engine="numpy")
    assert result.status == "failed" and result.right < result.contexts
    assert result.right_by_field["move"] == result.contexts > result.right_by_field["write"]


def test_edited_rule_tokens_are_not_overlooked():
    tokens = BB2.tensors()["rule_tokens"].copy()
    tokens[0, BB2.layout["move"]] = 0, 1, 0
    result = tmagent.verify(BB2.edited({"rule_tokens": tokens}), all_machines=True, engine="numpy")
    assert (result.status, result.contexts - result.right) == ("failed", 12)


def test_edited_codes_of_general_weights_are_not_overlooked():
    edited = replace(BB2.edited({"position_codes": 0}), general=True)
    assert tmagent.verify(edited, all_machines=True, engine="numpy").status == "failed"


def test_a_large_size_can_be_sampled():
    result = tmagent.verify(
        "palindrome_two_tapes", all_machines=True, max_contexts=500, method="sampling"
    )
    assert (result.status, result.right) == ("sampled", 500)


def test_general_weights_take_any_machine_of_their_size(cli, tmp_path):
    general = replace(BB2.edited({"copy.query": BB2.tensors()["copy.query"] / 8}), general=True)
    tmagent.save_weights(general, path := tmp_path / "w.npz")
    other = tmagent.load_weights(path, tmagent.load("bb3"))
    assert np.array_equal(other.tensors()["copy.query"], general.tensors()["copy.query"])
    assert tmagent.run(other).steps == tmagent.run("bb3").steps
    assert tmagent.verify(general, all_machines=True, engine="numpy").all_machines.states == 4
    arguments = "--tape", "sqlite:run.db", "--max-steps", 3
    cli("run", "bb3", "--weights", "w.npz", *arguments, status=3)
    assert (
        cli.json("resume", "sqlite:run.db", "--max-steps", 0)["steps"] == tmagent.run("bb3").steps
    )
    with pytest.raises(tmagent.InputError, match=r"bb2 \(3 states.*bb5 \(6 states"):
        tmagent.load_weights(path, tmagent.load("bb5"))
    with pytest.raises(tmagent.InputError, match="3 symbols"):
        general.bind_machine(BB2.machine.extend_alphabet("2"))
