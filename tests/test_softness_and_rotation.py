"""Softer attention and a rotated stream change the weights, and no step."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import machines

import tmagent
from tmagent.transformer.forward import forward
from tmagent.verification.contexts import ContextSpace

SOFT_AND_ROTATED = tmagent.compile("binary_inc", softness=1, rotation=7)


def test_soft_rotated_weights_are_proved_on_every_engine():
    result = tmagent.verify(SOFT_AND_ROTATED)
    assert (result.status, result.engines) == ("proved", ("numpy", "native"))
    assert 6 < result.margin < 7 and 0 < result.error < 0.05
    result = tmagent.run(SOFT_AND_ROTATED, "1011", engine="native")
    assert (result.engine, result.tape) == ("native", "1100")


@settings(max_examples=10)
@given(machines(), st.sampled_from([None, 1, 6]), st.floats(0, 1), st.none() | st.integers(0, 9))
def test_random_machines_have_no_counterexample(machine, window, softness, rotation):
    program = tmagent.compile(machine, window=window, softness=softness, rotation=rotation)
    assert tmagent.verify(program, max_contexts=20, engine="numpy").counterexample is None


@pytest.mark.parametrize("softness", [0, 1])
def test_only_soft_attention_has_query_and_key_gradients(softness):
    program = tmagent.compile("bb2", softness=softness)
    model = program.model.astype(np.float64)
    batch = next(ContextSpace(program).iter_batches(48))
    contexts = program.schema().embed(*batch).astype(np.float64)
    random = np.random.default_rng(0)
    before = forward(model, contexts)[:, -1]
    for name, matrix in model.tensors().items():
        if name.endswith((".query", ".key")):
            perturbed = model.edited({name: matrix + 1e-6 * random.normal(size=matrix.shape)})
            slope = abs(forward(perturbed, contexts)[:, -1] - before).max() / 1e-6
            assert slope > 1e-3 if softness else slope < 1e-30, name


def test_a_rotation_spreads_each_feature_and_keeps_the_circuit():
    plain = tmagent.compile("bb2")
    rotated = tmagent.compile("bb2", rotation=0)
    with tmagent.start(plain) as plain_agent, tmagent.start(rotated) as rotated_agent:
        assert rotated_agent.context().all()
        assert np.allclose(
            plain_agent.context() @ rotated.tensors()["rotation"], rotated_agent.context()
        )
        inspections = [agent.inspect() for agent in (plain_agent, rotated_agent)]
    assert inspections[0].decode(inspections[0].residual("copy")[-1]) == pytest.approx(
        inspections[1].decode(inspections[1].residual("copy")[-1]), abs=1e-4
    )
    for name, matrix in rotated.remove_rotation().model.tensors().items():
        assert np.allclose(matrix, plain.tensors()[name], atol=0), name
    other = tmagent.compile("bb2", rotation=1)
    assert not np.allclose(other.tensors()["rotation"], rotated.tensors()["rotation"])


def test_softness_and_rotation_survive_files_stored_runs_and_new_symbols(tmp_path):
    tmagent.save_weights(SOFT_AND_ROTATED, tmp_path / "w.safetensors")
    loaded = tmagent.load_weights(tmp_path / "w.safetensors")
    for index, program in enumerate((SOFT_AND_ROTATED, loaded)):
        url = f"sqlite:{tmp_path}/{index}.db"
        tmagent.run(program, "1011", tape=url, max_steps=2)
        with tmagent.reopen(url, max_steps=0) as agent:
            stored_tensors = agent.program.tensors()
            assert all(
                (stored_tensors[name] == tensor).all()
                for name, tensor in SOFT_AND_ROTATED.tensors().items()
            )
            assert agent.finish().tape == "1100"
    with tmagent.start(SOFT_AND_ROTATED, "1x") as agent:
        assert (agent.program.softness, agent.program.rotation) == (1, 7)


def test_only_a_rotation_needs_format_2(tmp_path):
    for version, options in ((1, {"softness": 1}), (2, {"rotation": 0})):
        tmagent.save_weights(tmagent.compile("bb2", **options), tmp_path / "w.npz")
        with np.load(tmp_path / "w.npz") as file:
            assert f'"format_version": {version}'.encode() in file["description"].tobytes()
    sample = tmagent.load_weights(Path(__file__).parent / "data" / "weights_format_2.npz")
    assert (sample.rotation, tmagent.verify(sample, engine="numpy").status) == (0, "proved")


@pytest.mark.parametrize(
    "options",
    [
        {"softness": 1.5},
        {"softness": float("nan")},
        {"rotation": -1},
        {"rotation": 0.5},
        {"rotation": 0, "window": 257},
        {"softness": 1, "encoding": "paper"},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(tmagent.InputError, match=r"softness|rotat"):
        tmagent.compile("bb2", **options)
