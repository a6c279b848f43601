"""The weights decide: edits change a run, alike on both engines, and files keep them."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import tmagent
from tmagent.transformer.forward import forward
from tmagent.transformer.on_demand import compute_rows

ENGINES = ["numpy", "native"]
LAYERS = ["lookahead", "transition", "move", "read", "resolve", "copy"]
INCREMENT = tmagent.compile("binary_inc")


def record_run(program, engine, input=None, **options):
    """Return every step, the verdict or "undecodable", and the engine that the run ended on."""
    steps = []
    agent = tmagent.start(program, input, engine=engine, max_steps=40, **options)
    try:
        steps.extend(agent)
    except tmagent.WeightsError:
        return steps, "undecodable", agent.engine
    return steps, agent.verdict, agent.engine


def assert_engines_agree(program, **options):
    *expected, _ = record_run(program, "numpy", **options)
    assert record_run(program, "native", **options) == (*expected, "native")
    return expected


@pytest.mark.parametrize("layer", LAYERS)
def test_zeroing_a_layers_output_breaks_the_run(layer):
    broken = assert_engines_agree(INCREMENT.edited({f"{layer}.output": 0}))
    assert tuple(broken) != record_run(INCREMENT, "numpy")[:2]


@pytest.mark.parametrize("engine", ENGINES)
def test_editing_a_rule_token_changes_what_is_written(engine):
    tokens = INCREMENT.tensors()["rule_tokens"].copy()
    write = INCREMENT.layout["write"]
    carry_on_one = [
        INCREMENT.schema().decode_rule(1 + row)[:2] for row in range(len(INCREMENT.rules))
    ].index(("carry", ("1",)))
    tokens[carry_on_one, write] = INCREMENT.network.symbol_codes[INCREMENT.symbols.index("1")]
    result = tmagent.run(INCREMENT.edited({"rule_tokens": tokens}), "1011", engine=engine)
    assert (result.engine, result.tape) == (engine, "1111")


@pytest.mark.parametrize(("window", "policy"), [(None, None), (5, "fixed"), (5, "lazy")])
@pytest.mark.parametrize(("factor", "is_accepted"), [(1 / 32, True), (1 / 1024, False)])
def test_a_softer_softmax_is_computed_in_full(window, policy, factor, is_accepted):
    program = tmagent.compile("binary_inc", window=window)
    layers = ["lookahead", "transition", "read"] + ["copy"] * (window is None)
    queries = {f"{name}.query": program.tensors()[f"{name}.query"] * factor for name in layers}
    _, verdict = assert_engines_agree(program.edited(queries), policy=policy)
    assert (verdict == "accept") == is_accepted


def edit_at_random(program, random):
    name = random.choice([name for name in program.tensors() if not name.endswith("codes")])
    tensor = program.tensors()[name].copy()
    indices = np.argwhere(tensor) if random.random() < 0.7 else np.argwhere(tensor == 0)
    if len(indices):
        tensor[tuple(random.choice(indices))] += random.gauss(0, random.choice([0.03, 0.3, 3]))
    return program.edited({name: tensor})


@settings(max_examples=15)
@given(st.randoms(use_true_random=True))
def test_engines_agree_on_edited_weights(random):
    assert_engines_agree(edit_at_random(edit_at_random(INCREMENT, random), random))


@pytest.mark.slow
@settings(max_examples=100)
@given(
    st.randoms(use_true_random=True),
    st.sampled_from(["binary_inc", "bb4", "palindrome_two_tapes"]),
    st.sampled_from(["compact", "paper"]),
)
def test_engines_agree_on_many_edits(random, name, encoding):
    assert_engines_agree(edit_at_random(tmagent.compile(name, encoding=encoding), random))


@pytest.mark.slow
def test_engines_agree_with_noise_on_every_weight():
    noise = np.random.default_rng(0)
    noisy = {
        name: matrix + noise.normal(0, 1e-6, matrix.shape)
        for name, matrix in INCREMENT.model.tensors().items()
    }
    assert assert_engines_agree(INCREMENT.edited(noisy))[1] == "accept"


def test_other_codes_and_a_soft_last_layer_run_natively():
    windowed = tmagent.compile("binary_inc", window=5)
    for program in (
        INCREMENT.edited({"state_codes": INCREMENT.network.state_codes * 1.1}),
        windowed.edited({"copy.query": windowed.tensors()["copy.query"] / 16}),
    ):
        assert assert_engines_agree(program)[1] == "accept"


def test_weights_that_no_kernel_supports_run_on_numpy_with_a_warning():
    with pytest.warns(tmagent.TmagentWarning, match="numpy engine, since they may overflow"):
        program = INCREMENT.edited({"read.query": INCREMENT.tensors()["read.query"] * 1e34})
        result = tmagent.run(program, engine="native")
    assert result.engine == "numpy"


def test_rows_on_demand_equal_the_dense_pass():
    agent = tmagent.start("bb5", window=20)
    agent.advance(33)
    context = agent.context()
    model = agent.program.model
    last = np.array([len(context) - 1])
    assert np.array_equal(compute_rows(model, context, last), forward(model, context)[-1:])


@pytest.mark.parametrize("suffix", ["safetensors", "npz"])
@pytest.mark.parametrize("options", [{}, {"encoding": "paper", "window": 3}])
def test_a_file_holds_the_whole_program(tmp_path, suffix, options):
    program = tmagent.compile("palindrome_two_tapes", **options)
    tmagent.save_weights(program, tmp_path / f"w.{suffix}")
    loaded = tmagent.load_weights(tmp_path / f"w.{suffix}")
    assert loaded.tensors().keys() == program.tensors().keys()
    assert all(
        np.array_equal(tensor, program.tensors()[name]) for name, tensor in loaded.tensors().items()
    )
    assert record_run(loaded, "numpy") == record_run(program, "numpy")


def test_a_file_of_format_1_still_runs():
    program = tmagent.load_weights(Path(__file__).parent / "data" / "weights_format_1.npz")
    assert tmagent.run(program, "10111").tape == "11000"


def test_run_uses_a_file_edited_with_safetensors(cli, tmp_path):
    cli("compile", "binary_inc", "-o", "w.safetensors")
    assert cli.json("run", "binary_inc", "--weights", "w.safetensors")["tapes"] == [list("1100")]
    tensors = safetensors.numpy.load_file(tmp_path / "w.safetensors")
    tensors["read.output"] = tensors["read.output"] * 0
    safetensors.numpy.save_file(tensors, tmp_path / "w.safetensors")
    assert "step 1" in cli("run", "binary_inc", "--weights", "w.safetensors", status=4).stderr


def test_a_stored_run_keeps_its_edited_weights(tmp_path):
    tokens = INCREMENT.tensors()["rule_tokens"].copy()
    tokens[:, INCREMENT.layout["write"]] = INCREMENT.network.symbol_codes[
        INCREMENT.symbols.index("1")
    ]
    edited = INCREMENT.edited({"rule_tokens": tokens})
    url = f"sqlite:{tmp_path}/run.db"
    assert tmagent.run(edited, "0000", tape=url, max_steps=1).verdict == "limit"
    assert tmagent.resume(url).tape == tmagent.run(edited, "0000").tape != "0001"


def test_files_that_do_not_fit_are_refused(tmp_path):
    path = tmp_path / "w.safetensors"
    tmagent.save_weights(tmagent.compile("1RB1LB_1LA1RZ"), path)
    with pytest.raises(tmagent.InputError, match="its rules"):
        tmagent.load_weights(path, tmagent.load("1RB1LB_0LA1RZ"))
    with pytest.raises(tmagent.InputError, match="no code for the input symbol 'x'"):
        tmagent.run(tmagent.load_weights(path), "1x")
    with pytest.raises(tmagent.InputError, match="six tokens"):
        tmagent.run(tmagent.load_weights(path), window=4)
    tensors = safetensors.numpy.load_file(path)
    for name in tensors:
        for damaged in ({}, {name: tensors[name][:-1]}):
            kept = {other: tensor for other, tensor in tensors.items() if other != name}
            safetensors.numpy.save_file(kept | damaged, path)
            with pytest.raises(tmagent.InputError, match=r"w\.safetensors"):
                tmagent.load_weights(path)


def test_one_narrowed_tensor_does_not_round_the_others(tmp_path):
    tmagent.save_weights(tmagent.compile("bb4", encoding="paper"), path := tmp_path / "w.npz")
    tensors = dict(np.load(path))
    np.savez(path, **tensors | {"move.bias": tensors["move.bias"].astype(np.float32)})
    assert tmagent.run(tmagent.load_weights(path), engine="numpy").steps == 107


def test_a_window_is_any_kind_of_integer_and_a_policy_is_a_known_one(tmp_path):
    program = tmagent.compile("bb2", window=np.int64(7))
    tmagent.save_weights(program, tmp_path / "w.npz")
    assert tmagent.load_weights(tmp_path / "w.npz").window == 7
    for invalid in (2.5, "4"):
        with pytest.raises(tmagent.InputError, match="a window must be from 1"):
            tmagent.compile("bb2", window=invalid)
    with pytest.raises(tmagent.InputError, match="unknown policy 'lzy'"):
        program.schema("lzy")


def test_a_misspelt_tensor_is_named_and_the_machine_may_be_a_name(tmp_path):
    tmagent.save_weights("bb2", path := tmp_path / "w.npz")
    np.savez(path, **dict(np.load(path)), **{"read.ouput": np.zeros(3)})
    with pytest.warns(tmagent.TmagentWarning, match="did you mean 'read.output'"):
        assert tmagent.run(tmagent.load_weights(path, "bb2")).steps == 6
