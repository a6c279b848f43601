"""`inspect`: one step's forward pass, against the dense pass and the reference interpreter."""

import numpy as np
import pytest

import tmagent
from tmagent.machine.reference import Interpreter
from tmagent.transformer.forward import iter_activations
from tmagent.view.inspection.steps import inspect

CONTEXT_OPTIONS = [{}, {"encoding": "paper"}, {"window": 3}, {"window": 2, "policy": "lazy"}]


@pytest.mark.parametrize("options", CONTEXT_OPTIONS)
def test_arrays_equal_the_dense_forward_pass(options):
    inspection = inspect("palindrome_two_tapes", step=5, engine="numpy", **options)
    for layer, _, attention, residual in iter_activations(
        inspection.program.model, inspection.context
    ):
        np.testing.assert_allclose(inspection.residual(layer.name), residual, atol=1e-9)
        if attention is not None:
            np.testing.assert_allclose(inspection.attention(layer.name), attention, atol=1e-9)


@pytest.mark.parametrize("options", CONTEXT_OPTIONS)
def test_output_decodes_to_the_reference_transition(options):
    reference = Interpreter(tmagent.load("bb3"))
    while transition := reference.step():
        inspection = inspect("bb3", step=reference.steps, engine="numpy", **options)
        slots = inspection.decode(inspection.residual("copy")[-1])
        assert (slots["state"], (slots["write"],), (slots["move"],)) == transition
        assert (slots["position"], slots["symbol"]) == (*reference.heads, *reference.read)


def test_the_command_shows_each_layer(cli):
    assert "new.state=carry" in cli("inspect", "binary_inc", "--step", 5).stdout
    layers = cli.json("inspect", "binary_inc", "--step", 5)["layers"]
    assert layers[1]["attention"] == [[0, 1, 0, 0, 0, 0]]
    assert layers[2]["changed"] == ["target"] and layers[2]["slots"]["target"] == 3


def test_a_step_that_overflows_can_be_inspected(cli, tmp_path):
    overflowing_program = tmagent.compile("binary_inc").edited(
        {"transition.output": 3e38, "read.key": 3e38}
    )
    tmagent.save_weights(overflowing_program, tmp_path / "broken.npz")
    arguments = "inspect", "binary_inc", "--weights", "broken.npz"
    assert "NaN" in cli(*arguments).stdout
    assert None in cli.json(*arguments)["layers"][-1]["residual"]


def test_a_long_context_is_inspected_by_rows():
    inspection = inspect("bb2", step=2, window=4096, engine="numpy")
    assert inspection.attention("read", [-2]).shape == (1, 1, len(inspection.roles))
    with pytest.raises(tmagent.InputError, match="limit"):
        inspection.attention("read")


@pytest.mark.parametrize("step", [0, 9, 1000])
def test_a_step_outside_the_run_is_refused(step):
    with pytest.raises(tmagent.InputError, match="no step"):
        inspect("binary_inc", step=step)


def test_layer_unlike_the_compiled_one_is_described_as_trained():
    program = tmagent.compile("binary_inc")
    tensors = program.tensors()
    random_matrix = np.random.default_rng(0).normal(size=tensors["move.input"].shape)
    changes = {
        "read.query": tensors["read.query"] / 32,
        "lookahead.output": 0,
        "move.input": random_matrix,
    }
    inspection = inspect(program.edited(changes), engine="numpy")
    jobs = {layer.name: layer.job for layer in program.model.layers}
    assert {name: inspection.describe_layer(name) for name in jobs} == jobs | {"move": "trained"}
    assert inspection.program._repr_html_().count("trained") == 1
