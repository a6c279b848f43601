"""Records, the circuit, and ONNX graphs under ONNX Runtime."""

import json

import numpy as np
import pytest

import tmagent
from tmagent.export.circuit import circuit
from tmagent.export.record import record_run
from tmagent.machine.reference import Interpreter
from tmagent.transformer.forward import forward


def record_arrays(path, program, **options):
    with tmagent.start(program, engine="numpy", **options) as agent:
        record_run(agent, path)
    return np.load(path)


def create_onnx_session(program, directory):
    onnx = pytest.importorskip("onnx")
    runtime = pytest.importorskip("onnxruntime")
    from tmagent.export.onnx import save_onnx

    path = directory / "model.onnx"
    save_onnx(program, path)
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 17)]
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    return runtime.InferenceSession(path, options)


@pytest.mark.parametrize("options", [{}, {"encoding": "paper"}, {"window": 20, "policy": "lazy"}])
def test_a_record_has_each_step(tmp_path, options):
    record = record_arrays(tmp_path / "run.npz", "bb3", **options)
    with tmagent.start("bb3", engine="numpy", **options) as agent:
        assert len(record["context"]) == len(record["output"]) == 21
        assert record["roles"].tolist() == agent.roles
        for context, output in zip(record["context"], record["output"], strict=True):
            assert np.array_equal(context, agent.context())
            assert np.array_equal(output, forward(agent.program.model, context)[-1])
            agent.advance()


def test_record_stops_at_its_size_limit_and_keeps_earlier_steps(tmp_path):
    path = tmp_path / "run.npz"
    step_bytes = 7 * 4 * tmagent.compile("bb5").layout.width
    with (
        pytest.raises(tmagent.TmagentError, match="--max-steps 700") as caught,
        tmagent.start("bb5", engine="numpy") as agent,
    ):
        record_run(agent, path, 700 * step_bytes)
    assert caught.value.exit_status == 2
    program = agent.program
    reference = Interpreter(agent.machine)
    states = [program.states.index(reference.step().next_state) for _ in range(700)]
    actual = np.load(path)["output"][:, program.layout["state"]]
    assert np.array_equal(actual, program.network.state_codes[states])


@pytest.mark.parametrize("error", [KeyboardInterrupt(), tmagent.TapeError("gone")])
def test_a_stopped_run_keeps_its_record(tmp_path, error):
    def raise_at_fifth_step(steps):
        if steps.steps_before == 4:
            raise error

    with (
        pytest.raises(type(error)),
        tmagent.start("bb4", engine="numpy") as agent,
    ):
        agent.listeners.append(raise_at_fifth_step)
        record_run(agent, tmp_path / "run.npz")
    assert [path.name for path in tmp_path.iterdir()] == ["run.npz"]
    assert len(np.load(tmp_path / "run.npz")["output"]) == 5


def test_a_run_that_never_starts_leaves_the_old_record(tmp_path):
    (path := tmp_path / "run.npz").write_text("old")
    with pytest.raises(tmagent.InputError):
        record_arrays(path, "bb3", tape="nowhere:")
    assert path.read_text() == "old"


@pytest.mark.parametrize(
    ("name", "window"), [("bb4", None), ("next_prime", None), ("universal", None), ("bb4", 16)]
)
def test_onnx_runtime_reproduces_a_record_bit_for_bit(tmp_path, name, window):
    program = tmagent.compile(name, window=window)
    session = create_onnx_session(program, tmp_path)
    record = record_arrays(tmp_path / "r.npz", program, max_steps=150)
    outputs = [
        session.run(["output"], {"context": context})[0][-1] for context in record["context"]
    ]
    assert np.stack(outputs).tobytes() == record["output"].tobytes()


@pytest.mark.parametrize("encoding", ["compact", "paper"])
def test_a_machine_runs_to_its_halt_on_onnx_runtime(tmp_path, encoding):
    program = tmagent.compile("bb4", encoding=encoding)
    session = create_onnx_session(program, tmp_path)
    frame = program.frame("six")

    def engine(ids, carry):
        output = session.run(None, {"context": frame.embed(ids, carry[0], program.tokens)})[0][-1]
        for readout in frame.readouts:
            ids[readout.address] = readout.nearest(output)
        carry[1] = output[list(frame.carried)]
        return 0

    result = tmagent.run(program, engine=engine, max_steps=200)
    assert (result.verdict, result.steps, result.marks) == ("halt", 107, 13)
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["dimensions"]) == program.layout.get_dimension_names()
    assert json.loads(metadata["circuit"]) == circuit(program)


@pytest.mark.parametrize("options", [{"softness": 1}, {"rotation": 2, "softness": 0.5}])
def test_soft_and_rotated_weights_run_on_onnx_runtime(tmp_path, options):
    program = tmagent.compile("bb4", **options)
    session = create_onnx_session(program, tmp_path)
    schema = program.schema()

    def engine(ids, carry):
        output = session.run(None, {"context": schema.embed(ids, carry)})[0][-1]
        return int(schema.decode(output, ids, carry))

    assert tmagent.run(program, engine=engine, max_steps=200).steps == 107
    metadata = session.get_modelmeta().custom_metadata_map
    record = record_arrays(tmp_path / "r.npz", program)
    assert json.loads(metadata["circuit"]) == circuit("bb4")
    if "rotation" in options:
        assert np.array_equal(json.loads(metadata["rotation"]), record["rotation"])
        is_next = (record["context"][0] @ record["rotation"].T)[:, program.layout["is_next"]]
        assert is_next.ravel().round(3).tolist() == [0, 0, 0, 0, 0, 1]


def test_circuit_is_derived_from_the_weights():
    program = tmagent.compile("palindrome_two_tapes")

    def get_edge_slots(program):
        return {
            (edge["source"], edge["target"], edge["input"]): edge["slots"]
            for edge in circuit(program)["edges"]
        }

    edge_slots = get_edge_slots(program)
    assert edge_slots["move", "read.1", "query"] == ["target2"]
    assert edge_slots["lookahead.0", "resolve", "input"] == ["ahead"]
    assert [source for source, target, _ in edge_slots if target == "unembed"] == ["copy.0"]
    remaining_edges = get_edge_slots(program.edited({"read.output": 0}))
    assert not [source for source, _, _ in remaining_edges if source.startswith("read")]


def test_compiled_onnx_file_reproduces_the_record_of_the_run_command(cli, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnx")
    cli("compile", "binary_inc", "-o", "inc.onnx")
    steps = cli.json("run", "binary_inc", "--record", "run.npz")["steps"]
    record = np.load(tmp_path / "run.npz")
    session = runtime.InferenceSession(tmp_path / "inc.onnx")
    assert record["context"].shape == (steps, 6, len(record["dimensions"]))
    [output] = session.run(None, {"context": record["context"][-1]})
    assert output[-1].tobytes() == record["output"][-1].tobytes()
