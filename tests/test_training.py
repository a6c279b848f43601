"""Training, and the forward pass in torch. All of it is slow, since torch is slow to import."""

import numpy as np
import pytest

import tmagent
from tmagent.machine.reference import Interpreter
from tmagent.transformer.forward import forward
from tmagent.transformer.model import Attention, FeedForward, Layout, Model

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True, scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def five_state_training(tmp_path_factory, torch):
    """Train on random five-state machines, and return the `Training` and its weight file."""
    training = tmagent.train("bb5", random=200)
    path = tmp_path_factory.mktemp("five") / "w.safetensors"
    tmagent.save_weights(training.program, path)
    return training, path


def test_torch_forward_pass_equals_numpy(torch):
    normal = np.random.default_rng(0).normal
    attention_shapes = {"query": (5, 6), "key": (5, 6), "value": (5, 4), "output": (4, 5)}
    relu_shapes = {"input": (5, 7), "bias": 7, "output": (7, 5), "norm": 5}

    def build_layer(kind, name, shapes, **fields):
        tensors = {tensor_name: normal(size=shape) for tensor_name, shape in shapes.items()}
        return kind(name=name, job="", **tensors, **fields)

    layers = (
        build_layer(Attention, "first", attention_shapes | {"norm": 5}, causal=(True, False)),
        build_layer(FeedForward, "with.a dot", relu_shapes),
        build_layer(Attention, "train", attention_shapes, causal=(False, True)),
    )
    model = Model(Layout({"x": 5}), layers)
    context = normal(size=(3, 8, 5))
    context[0, 0] = 0
    network = tmagent.TorchModel(model)
    expected = forward(model, context)
    for row_count in (8, 2):
        actual = network(torch.tensor(context), row_count).detach()
        np.testing.assert_allclose(actual, expected[:, -row_count:], atol=1e-9)
    assert np.array_equal(forward(network.to_model(), context), expected)


def test_weights_trained_on_random_machines_are_proved_for_all_machines(five_state_training, cli):
    training, path = five_state_training
    assert training.verification.status == "proved"
    assert training.verification.all_machines.states == 8
    assert cli.json("verify", "bb5", "--weights", path, "--all-machines")["status"] == "proved"
    assert "size" in cli("run", "binary_inc", "--weights", path, status=2).stderr


@pytest.mark.parametrize(
    "name",  # with one, zero and two final states, and with one state fewer
    ["bb5", "1RB1LC_1RC1RB_1RD0LE_1LA1LD_1RA0LA", "1RB1LC_1RC1RY_1RD0LE_1LA1LD_1RZ0LA", "bb4"],
)
def test_trained_weights_run_any_machine_of_their_size(five_state_training, name):
    machine = tmagent.load(name)
    result = tmagent.run(tmagent.load_weights(five_state_training[1], machine), max_steps=2000)
    reference = Interpreter(machine)
    assert result.verdict == reference.run(2000)
    assert (result.steps, result.tapes) == (reference.steps, reference.tapes)


def test_trained_weights_run_bb5_to_its_halt(five_state_training):
    result = tmagent.run(five_state_training[0].program, max_steps=0, engine="native")
    assert (result.verdict, result.steps, result.marks) == ("halt", 47_176_870, 4098)


def test_inspect_and_onnx_export_accept_trained_weights(five_state_training, cli):
    training, path = five_state_training
    report = cli("inspect", "bb5", "--weights", path).stdout
    assert "trained" in report and "fetch" not in report
    runtime = pytest.importorskip("onnxruntime")
    tmagent.save_onnx(training.program, onnx_path := path.with_suffix(".onnx"))
    context = tmagent.dataset("bb5").context[7]
    [output] = runtime.InferenceSession(onnx_path).run(None, {"context": context})
    np.testing.assert_allclose(output, forward(training.program.model, context), atol=1e-3)


def test_the_command_trains_one_machine_with_wider_layers(cli, tmp_path):
    pytest.importorskip("matplotlib")
    width_options = "--head-width", 24, "--units", 48
    report = cli.json("train", "binary_inc", "-o", "inc.npz", "--plot", "loss.png", *width_options)
    assert (report["status"], report["contexts"]) == ("proved", 144)
    tensors = tmagent.load_weights(tmp_path / "inc.npz").tensors()
    assert (tensors["read.key"].shape[1], len(tensors["move.bias"])) == (24, 48)
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")
    assert "1100" in cli("run", "binary_inc", "--weights", "inc.npz", "-i", "1011").stdout
    cli("run", "palindrome", "--weights", "inc.npz", status=2)


def test_seed_determines_the_weights_and_too_few_updates_fail_verification():
    trainings = [tmagent.train("bb2", seed=seed, max_updates=20) for seed in (1, 1, 2)]
    queries = [training.program.tensors()["read.query"] for training in trainings]
    assert np.array_equal(queries[0], queries[1])
    assert not np.allclose(queries[0], queries[2], atol=0.01)
    assert trainings[0].verification.status == "failed"
    assert trainings[0].rounds[-1].updates == 20


def test_windowed_training_on_one_machine_does_not_generalize():
    training = tmagent.train("bb2", window=1)
    assert training.verification.status == "proved" and training.unseen < 0.5


def test_windowed_training_on_random_machines_generalizes():
    training = tmagent.train("bb3", window=1, random=200)
    assert training.verification.status == "proved" and training.unseen > 0.99


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"window": 100}, "tokens"),
        ({"window": 62, "random": 5}, "tokens"),
        ({"units": 10**6}, "units"),
        ({"random": 10**7}, "rules"),
        ({"learning_rate": float("nan")}, "learning_rate"),
    ],
)
def test_out_of_range_options_are_refused(options, cause):
    with pytest.raises(tmagent.InputError, match=cause):
        tmagent.train("bb2", **options)


def test_nondeterministic_window_and_paper_encoding_are_refused():
    with pytest.raises(tmagent.InputError, match="nondeterministic"):
        tmagent.train("contains_square", window=1)
    with pytest.raises(tmagent.InputError, match="carried position"):
        tmagent.train(tmagent.compile("bb2", encoding="paper"))


def test_a_gpt2_is_trained_and_proved_through_the_public_api(torch):
    transformers = pytest.importorskip("transformers")
    data = tmagent.dataset("bb3")
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=len(data.vocabulary) + len(data.outputs),
        n_positions=6,
        n_embd=32,
        n_layer=2,
        n_head=2,
        bos_token_id=None,
        eos_token_id=None,
    )
    model = transformers.GPT2LMHeadModel(config).eval()  # eval: no dropout

    def predict(tokens):
        return model(torch.tensor(tokens)).logits[:, -1, len(data.vocabulary) :]

    engine = tmagent.TokenEngine(torch.no_grad()(predict))
    assert tmagent.verify("bb3", engine=engine).status == "failed"
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(400):
        logits = predict(data.tokens)
        optimizer.zero_grad()
        sum(
            torch.nn.functional.cross_entropy(
                logits[:, logit_slice], torch.tensor(data.labels[name])
            )
            for name, logit_slice in data.fields.items()
        ).backward()
        optimizer.step()
    assert tmagent.verify("bb3", engine=engine).status == "proved"
    assert tmagent.run("bb3", engine=engine).steps == 21


def test_a_failed_training_replaces_no_file(cli, tmp_path):
    tmagent.save_weights("bb2", weights_path := tmp_path / "w.npz")
    original_bytes = weights_path.read_bytes()
    process = cli(
        "train", "bb2", "--learning-rate", 1e9, "--max-updates", 50, "-o", weights_path, status=1
    )
    assert (
        weights_path.read_bytes() == original_bytes
        and "diverged before update 50" in process.stdout
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["w.failed.npz", "w.npz"]
    with pytest.raises(tmagent.InputError, match=r"(?s)trained on.*train again"):
        tmagent.load_weights(tmp_path / "w.failed.npz", "1RB1LB_0LA1RZ")
    assert "cannot write" in cli("train", "bb2", "-o", "no/w.npz", status=2).stderr
