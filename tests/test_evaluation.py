"""Scoring the runs of an evaluation, and its behaviour when an endpoint fails."""

import json
import threading
from itertools import pairwise

import pytest
from model_server import ModelServer, answer_correctly, build_completion, count_tokens

pytest.importorskip("openai")
pytest.importorskip("scipy")

from tmagent.agent import resume
from tmagent.errors import EndpointError, InputError, TmagentWarning
from tmagent.formats.load import load
from tmagent.studies.evaluation import CallCapError, Endpoint, Evaluation, Trial
from tmagent.studies.evaluation.replies import Action, Answer, parse_actions, parse_answer
from tmagent.studies.evaluation.scores import estimate_steps_before_error, estimate_survival

STEPWISE = "full", "retrieval"


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with ModelServer() as server:
        yield server


@pytest.fixture
def create_evaluation(server):
    """By default binary_inc on 1011, which takes 8 steps: 4 right, 1 back, 2 carries, 1 last."""
    endpoints = []

    def create(machine="binary_inc", inputs=("1011",), endpoint=(), **options):
        endpoints.append(Endpoint("m", server.url, **dict(endpoint)))
        return Evaluation(machine, endpoints[-1], inputs, **options)

    yield create
    for endpoint in endpoints:
        endpoint.close()


def create_faulty_model(server, calls, **wrong_fields):
    return lambda request: (
        answer_correctly(request) | (wrong_fields if len(server.requests) in calls else {})
    )


def get_counts(row):
    return row.right_answers, row.finished, row.right_steps, row.steps, row.calls


def test_correct_model_scores_like_the_transformer(create_evaluation, server):
    evaluation = create_evaluation(inputs=None)  # the four tests take 8, 8, 3 and 2 steps
    assert (evaluation.planned_call_count, server.requests) == (46, [])
    direct, full, retrieval, _, transformer = evaluation.run()
    assert get_counts(direct) == (4, 4, 0, 0, 4)
    assert get_counts(full) == get_counts(retrieval) == (4, 4, 21, 21, 21)
    assert get_counts(transformer) == (4, 4, 21, 21, 0)
    assert transformer.mean_prompt_tokens == 6
    assert full.steps_before_error.estimate is None
    assert full.steps_before_error.low == pytest.approx(1 / (1 - 0.025 ** (1 / 21)) - 1)
    assert evaluation.complete and len(server.requests) == 46
    assert all(request["response_format"]["type"] == "json_schema" for request in server.requests)
    assert "1100" not in json.dumps(server.requests)  # the tests' answers stay hidden


@pytest.mark.parametrize(
    ("source", "input"),
    [
        ("palindrome_two_tapes", "ab"),
        ("left-end: stay\na 1 -> a 0 L\na 0 -> b 1 R\nb * -> halt * S", "11"),
        ("a 1 -> a * R\na 0 -> stuck\na * -> a * L", "110"),
        ("a * -> b '\"{' L\nb * -> c '[x] y' R\nc '\"{' -> halt * S", "new"),
        ("input-style: morphett\na 1 -> a 0 L\na _ -> halt * S", "11*1"),
    ],
)
@pytest.mark.parametrize("rename", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_prompts_contain_everything_that_the_answer_needs(
    create_evaluation, tmp_path, source, input, rename
):
    if "->" in source:
        (tmp_path / "m.tm").write_text(source)
        source = tmp_path / "m.tm"
    evaluation = create_evaluation(source, [input], windows=[3], rename=rename)
    rows = [row for row in evaluation.run() if row.memory != "no memory"]
    assert all(row.right_answers == 1 and row.right_steps == row.steps for row in rows)
    assert evaluation.sent_call_count == evaluation.planned_call_count


def test_prompt_size_is_constant_with_retrieval_and_grows_with_full(create_evaluation, server):
    evaluation = create_evaluation(inputs=["1", "11111"], memory=STEPWISE)
    evaluation.run()
    _, short, full, long = (trial.prompt_tokens for trial in evaluation.trials if trial.model)
    assert len(long) == 12 and len(set(short + long)) == 1
    assert {after - before for before, after in pairwise(full)} == {11}
    assert full + long == [count_tokens(request) for request in server.requests[-24:]]


@pytest.mark.parametrize("memory", STEPWISE)
@pytest.mark.parametrize(
    ("step", "wrong_fields", "steps", "tape"),
    [
        (3, {"write": "0"}, 7, "1010"),  # 1001 + 1
        (1, {"next_read": "1"}, 10, "10000"),  # it copies the 1 that it believes it reads
        (4, {"next_state": None}, 4, "1011"),
    ],
)
def test_one_error_is_one_wrong_step(
    create_evaluation, server, memory, step, wrong_fields, steps, tape
):
    server.model = create_faulty_model(server, [step], **wrong_fields)
    evaluation = create_evaluation(memory=[memory])
    row, *_ = evaluation.run()
    assert get_counts(row) == (0, 1, steps - 1, steps, steps)
    assert row.steps_before_error.estimate == step - 1
    trial = evaluation.trials[-1]
    assert (trial.first_error, "".join(trial.answer.tape)) == (step, tape)


def test_diverged_run_stops_at_its_step_limit(create_evaluation, server):
    server.model = lambda _: {"next_state": "right", "write": "1", "move": "R", "next_read": "1"}
    evaluation = create_evaluation(inputs=[""], memory=["retrieval"])
    evaluation.run()
    assert (evaluation.trials[-1].answer.verdict, len(server.requests)) == ("limit", 2 * 2 + 10)


def test_peeking_at_a_step_costs_no_extra_call(create_evaluation):
    def run_agent(agent):
        while agent.verdict is None:
            agent.peek_step(), agent.context(), agent.advance()

    direct, full, retrieval, *_ = create_evaluation("bb5", [""], max_steps=5).run(run_agent)
    assert get_counts(direct) == (1, 1, 0, 0, 1)
    assert get_counts(full) == get_counts(retrieval) == (1, 1, 5, 5, 5)


def test_unreadable_reply_is_an_error_and_is_recorded(create_evaluation, server):
    server.model = lambda _: "As a {language} model"
    evaluation = create_evaluation(inputs=["1", "0"])
    direct, full, retrieval, *_ = evaluation.run()
    assert get_counts(direct) == (0, 2, 0, 0, 2)
    assert get_counts(full) == get_counts(retrieval) == (0, 2, 0, 2, 2)
    assert full.outcomes == {"unreadable": 2} and full.steps_before_error.estimate == 0
    assert evaluation.trials[-1].last_unreadable == "As a {language} model"


def test_majority_vote_overrides_wrong_and_unreadable_replies(create_evaluation, server):
    faulty_model = create_faulty_model(server, [1, 5], move="L")
    server.model = lambda request: "hm" if len(server.requests) in (7, 8) else faulty_model(request)
    row, *_ = create_evaluation(inputs=["0"], memory=["retrieval"], votes=3).run()
    assert (get_counts(row), row.unreadable_replies) == ((1, 1, 3, 3, 9), 2)
    assert server.requests[0]["temperature"] == 0.7


def test_rate_limit_is_retried(create_evaluation, server):
    rate_limit = 429, {"error": {"message": "slow down"}}, {"retry-after-ms": "1"}
    server.model = lambda request: (
        rate_limit if len(server.requests) in (2, 3) else answer_correctly(request)
    )
    row, *_ = create_evaluation(memory=["retrieval"]).run()
    assert (get_counts(row), len(server.requests)) == ((1, 1, 8, 8, 8), 10)
    server.model = lambda _: rate_limit
    with pytest.raises(EndpointError, match=r"429.*slow down"):
        create_evaluation(endpoint={"retries": 1}).run()
    assert len(server.requests) == 12


@pytest.mark.parametrize(
    "overflow",
    [
        lambda _: (400, {"error": {"code": "context_length_exceeded", "message": "Too long."}}),
        lambda _: (400, {"error": {"message": "request exceeds the available context size"}}),
        lambda request: (200, build_completion(request, '{"next', "length", reply_tokens=3)),
    ],
)
def test_a_prompt_past_the_context_is_not_a_wrong_step(create_evaluation, server, overflow):
    def model(request):
        return (overflow if str(request).count("step: {") == 3 else answer_correctly)(request)

    server.model = model
    full, retrieval, *_ = create_evaluation(memory=STEPWISE).run()
    assert (get_counts(full), full.outcomes) == ((0, 1, 3, 3, 4), {"past_context": 1})
    assert full.steps_before_error.estimate is None and not full.unreadable_replies
    assert retrieval.right_answers == 1


def test_context_tokens_applies_when_the_server_has_no_limit(create_evaluation):
    row, *_ = create_evaluation(memory=["full"], endpoint={"context_tokens": 10}).run()
    assert (row.steps, row.outcomes) == (0, {"past_context": 1})


def test_unsupported_parameters_are_sent_only_once(create_evaluation, server):
    refusals = {
        "response_format": "response_format is not supported",
        "temperature": "Unsupported value: 'temperature'",
        "max_tokens": "Use 'max_completion_tokens' instead.",
    }

    def model(request):
        if refused := [message for name, message in refusals.items() if name in request]:
            return 400, {"error": {"message": refused[0]}}
        return f"Let me think {{ hard }}.\n```json\n{json.dumps(answer_correctly(request))}\n```"

    server.model = model
    evaluation = create_evaluation(inputs=["0"], memory=["retrieval"])
    with pytest.warns(TmagentWarning, match="refused"):
        row, *_ = evaluation.run()
    assert (get_counts(row), len(server.requests)) == ((1, 1, 3, 3, 3), 6)
    result = evaluation.to_dict()
    assert (result["structured"], result["temperature"]) == (False, None)


def test_a_content_filter_is_not_a_wrong_step(create_evaluation, server):
    server.model = lambda request: (200, build_completion(request, None, "content_filter"))
    row, *_ = create_evaluation(memory=["full"]).run()
    assert (row.steps, row.outcomes) == (0, {"filtered": 1})


def test_call_cap_keeps_partial_results(create_evaluation, server):
    evaluation = create_evaluation(endpoint={"max_calls": 11})
    with pytest.raises(CallCapError):
        evaluation.run()
    assert [get_counts(row) for row in evaluation.rows[1:3]] == [(1, 1, 8, 8, 8), (0, 0, 2, 2, 2)]
    assert len(server.requests) == 11 and not evaluation.complete


def test_timeout_and_malformed_response_are_endpoint_errors(create_evaluation, server):
    released = threading.Event()
    server.model = lambda _: str(released.wait(30))
    with pytest.raises(EndpointError, match="in time"):
        create_evaluation(endpoint={"timeout": 0.05, "retries": 0}).run()
    released.set()
    server.model = lambda _: (200, {"choices": []})
    with pytest.raises(EndpointError, match="no chat completion"):
        create_evaluation().run()


def test_only_the_base_url_is_contacted(create_evaluation, server, monkeypatch):
    with ModelServer() as other:
        for variable in ("http_proxy", "HTTP_PROXY", "ALL_PROXY", "OPENAI_BASE_URL"):
            monkeypatch.setenv(variable, other.url.removesuffix("/v1"))
        for variable in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(variable, raising=False)
        server.model = lambda _: (307, {}, {"Location": f"{other.url}/chat/completions"})
        with pytest.raises(EndpointError, match="redirects are not followed"):
            create_evaluation().run()
        assert (len(server.requests), other.requests) == (1, [])


def test_each_run_gets_its_own_durable_tape(create_evaluation, tmp_path):
    create_evaluation(inputs=["0", "1"], memory=STEPWISE, tape=f"sqlite:{tmp_path}/r.db").run()
    assert len(list(tmp_path.glob("*.db"))) == 4
    assert resume(f"sqlite:{tmp_path}/r-full-2.db").tape == "10"


def test_vector_and_redis_tapes_work(create_evaluation, redis_url):
    for tape in ("vector", redis_url, f"{redis_url}?name=x"):
        rows = create_evaluation(inputs=["0"], memory=STEPWISE, tape=tape).run()
        assert [row.right_answers for row in rows] == [1, 1, 1, 1]
    assert resume(f"{redis_url}?name=x-retrieval-1").tape == "1"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memory": ["retreival"]}, "did you mean 'retrieval'"),
        ({"memory": []}, "unknown memory"),
        ({"votes": 0}, "one vote"),
        ({"max_steps": 10**9}, "100,000"),
        ({"temperature": float("nan")}, "temperature"),
        ({"tape": "floppy"}, "unknown tape"),
        ({"machine": "product", "random": 1}, "calls no oracle"),
        ({"oracles": {"f": "prime"}}, "no oracle named 'f'"),
        ({"memory": ["window"]}, "needs a size"),
        ({"windows": [4, 0]}, "a window must be from 1"),
        ({"machine": "contains_square"}, "nondeterministic"),
        ({"memory": ["last"]}, "number of steps"),
        ({"memory": ["last:-1"]}, "number of steps"),
        ({"memory": ["python:no_such_module:f"]}, "cannot import the memory policy"),
        ({"memory": ["python:math:pi"]}, "not a function"),
        ({"memory": [lambda _: "", lambda _: ""]}, "same name"),
        ({"rules": "some"}, "all or matching"),
        ({"lengths": [4]}, "cannot be combined"),
        ({"jobs": 0}, "jobs"),
        ({"endpoint": {"key_variable": "NOT_SET_ANYWHERE"}}, "not set"),
    ],
)
def test_invalid_options_are_refused_before_any_call(create_evaluation, options, message):
    with pytest.raises(InputError, match=message):
        create_evaluation(**options)


@pytest.mark.parametrize(
    "form", ["", "{}", "ftp://{}", "http://me:hush@{}", "http://{}x", "http://"]
)
def test_invalid_base_url_is_refused_without_echoing_it(server, form):
    with pytest.raises(InputError, match="base URL") as caught:
        Endpoint("m", form.format(f"127.0.0.1:{server.server_port}"))
    assert "hush" not in str(caught.value)


def test_reply_parsing_accepts_variants_and_rejects_invalid_steps():
    machine = load("binary_inc")
    valid_step = {"next_state": "carry", "write": 1, "move": "l", "next_read": ["_"]}
    text = f'First {{"next_state": null}}, no: {json.dumps(valid_step)} Done.'
    action = Action("carry", ("1",), ("L",), ("_",))
    assert parse_actions(machine, None, text) == (action,)
    assert parse_actions(machine, 2, json.dumps({"steps": [valid_step] * 3})) == (action, action)
    actual = parse_actions(machine, 3, json.dumps({"steps": [valid_step, 7, valid_step]}))
    assert actual == (action,)
    assert len(parse_actions(machine, 2000, json.dumps({"steps": [valid_step] * 2000}))) == 2000
    for wrong_fields in (
        {"write": "2"},
        {"move": "up"},
        {"next_state": []},
        {"next_read": ["0", "1"]},
    ):
        assert not parse_actions(machine, None, json.dumps(valid_step | wrong_fields))
    assert not parse_actions(machine, None, '{"next_state":' * 3000)
    answer = parse_answer(machine, '{"tape": "_1_0_", "verdict": "Accept"}')
    assert answer == Answer(("1", "_", "0"), "accept")
    assert parse_answer(machine, '{"tape": null, "verdict": "accept"}') is None


def test_the_interval_is_clopper_and_pearsons():
    interval = estimate_steps_before_error(5, 20, 20)  # tables give 0.0866 to 0.4910 for 5 of 20
    bounds = [1 / (1 + steps) for steps in (interval.high, interval.low)]
    assert (interval.estimate, bounds) == (3, pytest.approx([0.0866, 0.4910], abs=1e-4))
    assert estimate_steps_before_error(4, 4, 4).low == 0
    assert (
        estimate_steps_before_error(50, 200, 20) == interval
    )  # ten times over is no more evidence
    assert (
        estimate_steps_before_error(1, 1000, 10).high
        == estimate_steps_before_error(1, 1000, 1000).high
    )


def test_survival_estimate_censors_short_runs():
    runs = [(0, None), (1, None), (3, 2), (3, None)]
    trials = [Trial("full", "", None, steps=steps, first_error=error) for steps, error in runs]
    assert estimate_survival(trials) == [1, 1, 0.5, 0.5]


@pytest.mark.parametrize(
    ("template", "finish_reason", "outcome"),
    [
        ("<think>A first guess is ANSWER, but", "length", "unreadable"),
        ("A first guess is ANSWER", "length", "unreadable"),
        ("<think>ANSWER? No.</think>I cannot work it out.", "stop", "unreadable"),
        ('ANSWER No: {"tape": ["1"], "verdict": ', "stop", "unreadable"),
        ("<think>Let me see.</think>ANSWER", "stop", "right"),
        ("ANSWER\n\n\n", "length", "right"),
    ],
)
def test_only_the_final_answer_is_scored(
    create_evaluation, server, template, finish_reason, outcome
):
    text = template.replace("ANSWER", '{"tape": ["1", "0"], "verdict": "accept"}')
    server.model = lambda request: (200, build_completion(request, text, finish_reason, 1024))
    row, *_ = create_evaluation(inputs=["1"], memory="direct").run()
    assert row.outcomes == {outcome: 1}


def test_one_model_under_two_names_is_refused(server):
    server.served_model = "only.gguf"
    with Endpoint("a", server.url) as endpoint:
        single = Evaluation("binary_inc", endpoint, ["1"], memory="direct")
        single.run()
        assert single.to_dict()["models"]["a"]["served_model"] == "only.gguf"
        pair = Evaluation(
            "binary_inc", [endpoint, endpoint.with_model("b")], ["1"], memory="direct"
        )
        with pytest.raises(InputError, match=r"a and b are one model.*only\.gguf"):
            pair.run()
    assert pair.trials == []
