"""The data set, the causal circuit, and models from token ids to logits."""

import json

import numpy as np
import pytest

import tmagent
from tmagent.export import causal
from tmagent.export.patching import AblationBatch, Edge, list_edges
from tmagent.machine.reference import TransitionTable
from tmagent.transformer.forward import forward


def get_edges(circuit):
    return {(edge["source"], edge["target"], edge["input"]) for edge in circuit["edges"]}


def test_labels_equal_the_reference_transitions():
    machine = tmagent.load("anbncn")
    data = tmagent.dataset(machine, max_pairs=1)
    table = TransitionTable(machine)
    arrays = data.to_arrays()
    assert data.complete and len(np.unique(data.tokens, axis=0)) == len(data.tokens) == 5 * 7 * 112
    for row, tokens in enumerate(data.tokens):
        [ahead], _, [left], [right], (state, read), _ = (
            data.vocabulary[token].split()[1:] for token in tokens
        )
        step = table.get_transition(state, (read,))
        target, [write], [move] = step or (state, [read], "S")
        next_symbols = {"L": machine.blank if left == "(unwritten)" else left, "S": write}
        next_symbols["R"] = ahead if right == "(unwritten)" else right
        actual = [arrays[f"values_{name}"][arrays[f"label_{name}"][row]] for name in data.fields]
        assert actual == ["yes" if step else "no", target, write, move, next_symbols[move]]


@pytest.mark.parametrize(
    ("name", "max_pairs"), [("binary_inc", 2000), ("binary_inc", 100), ("universal", 100)]
)
def test_a_pair_differs_in_the_field_that_it_names(name, max_pairs):
    data = tmagent.dataset(name, max_pairs=max_pairs)
    # binary_inc has 2 states that step, 3 symbols, and 4 left and 6 right neighbours.
    if max_pairs == 2000:
        assert len(data.pairs) == 144 * (1 + 2 + 3 + 5)
    else:
        assert 90 < len(data.pairs) <= 100
    assert data.complete == (name == "binary_inc")
    token_indices = {"state": {1, 4}, "read": {1, 4}, "left": {2}, "right": {0, 3}}
    for (clean, corrupt), field in zip(data.tokens[data.pairs], data.pair_field, strict=True):
        differing = set(np.flatnonzero(clean != corrupt))
        assert differing and differing <= token_indices[field.rstrip("123")]
    assert np.array_equal(data.pairs, tmagent.dataset(name, max_pairs=max_pairs).pairs)


@pytest.mark.parametrize("options", [{}, {"encoding": "paper"}, {"rotation": 3, "softness": 1}])
def test_the_compiled_network_gives_the_labels(options):
    program = tmagent.compile("bb3", **options)
    data = tmagent.dataset(program)
    outputs = forward(program.model, data.context)[:, -1] @ data.rotation.T
    moves = outputs[:, [data.dimensions.index(f"move[{index}]") for index in range(3)]]
    np.testing.assert_allclose(moves, np.eye(3)[data.labels["move"]], atol=0.1)


def test_the_causal_circuit_has_only_what_the_machine_uses():
    increment_edges = get_edges(tmagent.causal_circuit("binary_inc"))
    assert len(increment_edges) == 14 and increment_edges < get_edges(tmagent.circuit("binary_inc"))
    # A machine that goes one way has one target, and one that never goes right reads no input.
    right_only = get_edges(tmagent.causal_circuit("1RB0RA_0RA1RB"))
    assert ("move", "read.0", "query") in increment_edges - right_only
    left_only = get_edges(tmagent.causal_circuit("1LB0LA_0LA1LB"))
    assert ("lookahead.0", "resolve", "input") not in left_only


@pytest.mark.slow
@pytest.mark.parametrize("name", ["binary_inc", "balanced_brackets"])
def test_noise_softness_and_rotation_keep_the_circuits(name):
    program = tmagent.compile(name)
    random = np.random.default_rng(0)
    expected = get_edges(tmagent.causal_circuit(program, max_pairs=600))
    tensors = program.model.tensors().items()
    noisy = program.edited(
        {key: tensor + random.normal(0, 1e-9, tensor.shape) for key, tensor in tensors}
    )
    assert get_edges(tmagent.causal_circuit(noisy, max_pairs=600)) == expected
    for options in {"softness": 1}, {"rotation": 1}, {"softness": 0.5, "rotation": 2}:
        changed = tmagent.compile(name, **options)
        assert get_edges(tmagent.causal_circuit(changed, max_pairs=600)) == expected
        assert tmagent.circuit(changed) == tmagent.circuit(program)


def test_a_compiled_circuit_passes_its_check_and_each_edge_has_a_continuous_effect():
    small, large = (tmagent.causal_circuit("binary_inc", max_pairs=count) for count in (50, 1000))
    assert small["ground_truth"] and large["faithfulness"] == 1
    assert get_edges(small) == get_edges(large)
    for estimate, precise in zip(small["edges"], large["edges"], strict=True):
        assert precise["logit_change"] > 2 * precise["standard_error"] > 0
        if estimate["logit_change"]:
            assert (
                abs(estimate["logit_change"] - precise["logit_change"])
                < 4 * estimate["standard_error"]
            )


@pytest.mark.slow
def test_a_circuit_without_a_necessary_edge_is_not_called_a_ground_truth(monkeypatch):
    removed_edge = Edge("move", "read.0", "query")
    monkeypatch.setattr(
        causal, "_remove_disconnected_edges", lambda edges, _: edges - {removed_edge}
    )
    result = tmagent.causal_circuit("binary_inc", max_pairs=50)
    assert not result["ground_truth"] and 0 < result["faithfulness"] < 1


def test_running_all_edges_or_none_gives_the_clean_or_the_corrupt_pass():
    model = tmagent.compile("palindrome_two_tapes").model
    data = tmagent.dataset("palindrome_two_tapes", max_pairs=20)
    clean, corrupt = data.context[data.pairs.T]
    batch = AblationBatch(model, clean, corrupt)
    assert np.array_equal(batch.run_circuit(set(list_edges(model))), forward(model, clean)[:, -1])
    assert np.array_equal(batch.run_circuit(set()), forward(model, corrupt)[:, -1])


@pytest.mark.slow
def test_the_command_writes_both_files(cli, tmp_path):
    summary = cli.json("dataset", "bb3", "-o", "d.npz", "--circuit", "c.json")
    saved = np.load(tmp_path / "d.npz")
    data = tmagent.dataset("bb3")
    assert saved["context"].shape == (summary["contexts"], 6, len(saved["dimensions"]))
    assert all(np.array_equal(saved[name], array) for name, array in data.to_arrays().items())
    assert json.loads((tmp_path / "c.json").read_text()) == tmagent.causal_circuit("bb3")


def test_window_machine_without_steps_and_wrong_suffix_are_refused(tmp_path):
    with pytest.raises(tmagent.InputError, match="six-token"):
        tmagent.dataset(tmagent.compile("bb2", window=2))
    with pytest.raises(tmagent.InputError, match="takes no step"):
        tmagent.dataset(tmagent.Machine(start="a", halt=["a"], rules=[]))
    with pytest.raises(tmagent.InputError, match="npz"):
        tmagent.dataset("bb2").save(tmp_path / "data.csv")


def test_logits_of_the_wrong_shape_raise_an_input_error():
    with pytest.raises(tmagent.InputError, match="logits have shape"):
        tmagent.verify("bb2", engine=tmagent.TokenEngine(lambda tokens: tokens))
