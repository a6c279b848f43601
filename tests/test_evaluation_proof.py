"""`verify --model`: the prompts that are asked, and what a proof needs."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from model_server import ModelServer, answer_correctly, answer_messages

import tmagent
from tmagent.errors import EndpointError, InputError, TmagentWarning
from tmagent.studies.evaluation import (
    Endpoint,
    Evaluation,
    ModelProof,
    iter_context_rows,
    iter_run_rows,
)

FAILING_PROMPT = 'input: null\nleft: "1"\nright: "0"\ncurrent: {"state": "carry", "read": "_"}'


@pytest.fixture
def server(monkeypatch):
    pytest.importorskip("openai")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with ModelServer() as server:
        server.options = "--model", "m", "--base-url", server.url
        yield server


def answer_with_one_error(request):
    is_affected = request["messages"][0]["content"].endswith(FAILING_PROMPT)
    return answer_correctly(request) | ({"next_read": "0"} if is_affected else {})


@pytest.mark.parametrize("rules", ["all", "matching"])
def test_correct_model_is_proved_on_every_distinct_prompt(rules):
    proof = ModelProof("binary_inc", answer_messages, rules=rules)
    assert (proof.status, proof.run(), proof.status) == ("incomplete", True, "proved")
    # 2 states, 3 symbols in each of 3 cells, and whether the right cell has been written.
    assert len({trial.input for trial in proof.trials}) == proof.sent_call_count == 2 * 3**3 * 2


def test_proof_covers_symbols_that_only_the_default_input_has():
    proof = ModelProof(tmagent.parse("input: x\na * -> halt * R"), answer_messages)
    assert proof.run() and proof.to_dict()["alphabet"] == ("_", "x")


@pytest.mark.parametrize("bad_reply", ["no idea", '{"next_state": null}'])
def test_one_wrong_reply_fails_the_proof(bad_reply):
    def answer(messages):
        is_affected = messages[0]["content"].endswith(FAILING_PROMPT)
        return bad_reply if is_affected else answer_messages(messages)

    proof = ModelProof("binary_inc", answer)
    assert not proof.run()
    assert (proof.status, proof.right_count) == ("failed", 107)
    [row] = proof.iter_failure_rows()
    assert row in list(iter_context_rows("binary_inc"))
    assert row["messages"][0]["content"].endswith(FAILING_PROMPT)


@pytest.mark.slow
@settings(max_examples=10)
@given(st.integers(), st.sampled_from(["all", "matching"]), st.text("01", max_size=30))
def test_every_prompt_of_a_run_is_among_those_proved(seed, rules, input):
    machine = tmagent.random_machine(2, 2, 1 + seed % 2, seed=seed, irregular=True, halts=False)
    proved_rows = {json.dumps(row) for row in iter_context_rows(machine, rules)}
    run_rows = {json.dumps(row) for row in iter_run_rows(machine, [input], rules=rules)}
    assert run_rows and run_rows <= proved_rows


@pytest.mark.parametrize(
    ("source", "input"),
    [
        ("left-end: stay\na 1 -> b 1 L\nb 1 -> b _ R", "11"),
        ("input-style: morphett\na 1 -> a 0 L\na _ -> b * R\nb 0 -> b * R", "11*11"),
    ],
)
@pytest.mark.slow
def test_one_way_tapes_and_offset_heads_stay_within_the_proof(source, input):
    machine = tmagent.parse(source)
    proved_rows = {json.dumps(row) for row in iter_context_rows(machine)}
    run_rows = {json.dumps(row) for row in iter_run_rows(machine, [input])}
    assert len(run_rows) > 2 and run_rows <= proved_rows


@pytest.mark.slow
def test_proof_and_evaluation_send_identical_requests(server):
    with Endpoint("m", server.url, max_calls=None) as endpoint:
        assert ModelProof("binary_inc", endpoint).run()
        proved_requests = set(map(json.dumps, server.requests))
        Evaluation("binary_inc", endpoint, memory="retrieval", lengths=[0, 1, 60], samples=2).run()
    assert len(server.requests) > 108 + 120
    assert set(map(json.dumps, server.requests)) == proved_requests


@pytest.mark.parametrize(
    ("machine", "message"),
    [
        ("product", "cannot be enumerated"),
        ("contains_square", "nondeterministic"),
        (tmagent.random_machine(2, 4, 4), "the limit is 1,000,000"),
    ],
)
def test_machines_without_a_small_finite_set_of_prompts_are_refused(machine, message):
    with pytest.raises(InputError, match=message):
        ModelProof(machine, answer_messages)


def test_server_that_refuses_temperature_0_proves_nothing(server):
    refusal = 400, {"error": {"message": "Unsupported value: 'temperature'"}}
    server.model = lambda request: (
        refusal if "temperature" in request else answer_correctly(request)
    )
    with Endpoint("m", server.url) as endpoint, pytest.warns(TmagentWarning):
        proof = ModelProof("binary_inc", endpoint)
        with pytest.raises(EndpointError, match="prove nothing"):
            proof.run()
    assert proof.status == "incomplete"


@pytest.mark.slow
def test_cli_reports_the_cost_and_resumes_after_the_cap(cli, server):
    command = "verify", "binary_inc", *server.options, "--cache", "c", "--jobs", 4
    process = cli(*command, "--max-calls", 100, status=3)
    assert "108 calls, one for each six-token prompt" in process.stderr
    assert process.stdout.startswith("incomplete: m is right on 100 of the 108")
    process = cli(*command)
    assert process.stdout.startswith("proved: ") and "server is deterministic" in process.stdout
    assert len(server.requests) == 108


@pytest.mark.slow
def test_cli_writes_failing_prompts_as_training_rows(cli, server, tmp_path):
    server.model = answer_with_one_error
    result = cli.json("verify", "binary_inc", *server.options, "--failures", "f.jsonl", status=1)
    assert (result["status"], result["right"], result["contexts"]) == ("failed", 107, 108)
    assert result["counterexample"]["input"] == FAILING_PROMPT
    reply = json.loads((tmp_path / "f.jsonl").read_text())["messages"][1]["content"]
    assert json.loads(reply) == {"next_state": "done", "write": "1", "move": "S", "next_read": "1"}
    assert "--base-url" in cli("verify", "binary_inc", "--cache", "c", status=2).stderr
    assert "--base-url" in cli("verify", "binary_inc", "--model", "m", status=2).stderr
    assert "weights" in cli("verify", "bb2", *server.options, "--window", 2, status=2).stderr
