"""Windows, tools, random machines, jobs and the cache, with models whose scores are known."""

import json
import re
import threading
from copy import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from model_server import ModelServer, answer_correctly, build_tool_call

pytest.importorskip("openai")
pytest.importorskip("scipy")

from tmagent.errors import EndpointError, OracleError
from tmagent.machine.random import random_machine
from tmagent.machine.reference import Interpreter
from tmagent.studies.evaluation import CallCapError, Endpoint, Evaluation, ModelCall
from tmagent.studies.evaluation.evaluation import TrialStart

STEPWISE = {"full": {"memory": ["full"]}, "retrieval": {"memory": ["retrieval"]}}
STEPWISE["window"] = {"memory": ["window"], "windows": [4]}


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with ModelServer() as server:
        yield server


@pytest.fixture
def evaluate(server):
    def run_evaluation(
        machine="binary_inc", inputs=("1011",), endpoint=(), listener=None, **options
    ):
        with Endpoint("m", server.url, **dict(endpoint)) as opened:
            run_evaluation.study = Evaluation(machine, opened, inputs, **options)
            run_evaluation.study.listeners += [listener] if listener else []
            return run_evaluation.study.run()

    return run_evaluation


def get_counts(row):
    return row.right_answers, row.right_steps, row.steps, row.calls


def remove_timings(rows):
    return [replace(row, usage=replace(row.usage, seconds=0)) for row in rows]


def test_a_window_gives_its_steps_in_one_call(evaluate, server):
    *rows, _, _ = evaluate("bb4", [""], memory=["window"], windows=[16, 4, 200])  # 107 steps
    assert [row.window for row in rows] == [4, 16, 200]
    assert [get_counts(row) for row in rows] == [(1, 107, 107, calls) for calls in (27, 7, 1)]
    assert evaluate.study.planned_call_count == len(server.requests) == 35
    assert rows[1].max_prompt_tokens - rows[0].max_prompt_tokens == 2 * (16 - 4)  # more cells
    assert rows[0].usage.reply_tokens == 9 * 27
    assert server.requests[0]["messages"][0]["content"].count("\nrule: ") == 8
    assert server.requests[-1]["max_tokens"] > 30 * 200


def test_error_inside_a_window_is_one_wrong_step(evaluate, server):
    def model(request):
        reply = answer_correctly(request)
        if len(server.requests) == 1:
            reply["steps"][2]["write"] = "0"  # so the sum is 1001 + 1
        return reply

    server.model = model
    row, *_ = evaluate(**STEPWISE["window"])
    trial = evaluate.study.trials[-1]
    assert get_counts(row) == (0, 6, 7, 2)
    assert trial.first_error == 3
    assert "".join(trial.answer.tape) == "1010"


def test_too_few_steps_end_the_run_where_they_stop(evaluate, server):
    server.model = lambda request: {"steps": answer_correctly(request)["steps"][:3]}
    row, *_ = evaluate(**STEPWISE["window"])
    assert get_counts(row) == (0, 3, 4, 1)
    assert row.outcomes == {"unreadable": 1}
    assert row.unreadable_replies == 1


def test_correct_model_calls_its_tool_and_uses_the_answer(evaluate, server):
    direct, full, retrieval, window, *_ = evaluate("product", ["10x11"], windows=[4])
    assert (get_counts(direct), direct.right_oracle_calls) == ((1, 0, 0, 3), 2)
    steps = evaluate.study.trials[0].steps
    assert get_counts(full) == get_counts(retrieval) == (1, steps, steps, steps + 2)
    assert all(
        (row.right_oracle_calls, row.answers_used) == (2, 2) for row in (full, retrieval, window)
    )
    assert get_counts(window)[:3] == (1, steps, steps)
    assert evaluate.study.planned_call_count == len(server.requests)
    *_, second = (request for request in server.requests if len(request["messages"]) == 3)
    _, call_message, answer_message = second["messages"]
    assert json.loads(call_message["tool_calls"][0]["function"]["arguments"]) == {"query": "10#11"}
    assert answer_message == {"role": "tool", "tool_call_id": "c1", "content": "110"}
    assert all(request["tools"][0]["function"]["name"] == "multiply" for request in server.requests)
    assert not any("response_format" in request for request in server.requests)


@pytest.fixture
def oracle_machine(tmp_path):
    """A machine that calls its oracle after step 1, and reads the answer at step 2."""
    rules = "go * -> ask * S\nask 1 -> ask 1 R\nask _ -> accept * S\nask 0 -> reject * S"
    (tmp_path / "m.tm").write_text(f"oracle: ask prime\n{rules}")
    return tmp_path / "m.tm"


@pytest.mark.parametrize("mode", STEPWISE)
def test_prompt_does_not_leak_the_oracles_answer(evaluate, server, oracle_machine, mode):
    prompts = []
    for answer in "01":
        server.requests.clear()
        assert evaluate(
            oracle_machine, ["101"], oracles={"prime": lambda _, a=answer: a}, **STEPWISE[mode]
        )[0].right_answers
        prompts.append(server.requests[1]["messages"])
    assert prompts[0] == prompts[1]


@pytest.mark.parametrize("mode", STEPWISE)
@pytest.mark.parametrize(
    ("call", "bad_call", "outcome", "first_error", "right_calls"),
    [
        (1, ("prime", "101"), "needless_call", 1, 0),
        (2, ("prime", "110"), "wrong_query", 2, 0),
        (2, ("other", "101"), "wrong_query", 2, 0),
        (2, None, "missed_call", 2, 0),
        (3, ("prime", "101"), "needless_call", 2, 1),
        (3, None, "wrong", 2, 1),  # it goes on as if the answer were 0
    ],
)
def test_each_misuse_of_a_tool_has_its_outcome(
    evaluate, server, oracle_machine, mode, call, bad_call, outcome, first_error, right_calls
):
    def model(request):
        if len(server.requests) != call:
            return answer_correctly(request)
        negative_answer = [request["messages"][0], {"role": "tool", "content": "0"}]
        return (
            build_tool_call(request, *bad_call)
            if bad_call
            else answer_correctly({"messages": negative_answer})
        )

    server.model = model
    queries = []
    row, *_ = evaluate(
        oracle_machine,
        ["101"],
        oracles={"prime": lambda q: not queries.append(q)},
        **STEPWISE[mode],
    )
    assert (row.outcomes, evaluate.study.trials[-1].first_error) == ({outcome: 1}, first_error)
    assert get_counts(row) == (0, first_error - 1, first_error, call)
    assert (row.right_oracle_calls, row.answers_used, set(queries)) == (right_calls, 0, {"101"})


def test_oracle_error_is_suppressed_only_after_a_wrong_step(evaluate, server):
    wrong_fields = {"write": ["1", "1"]}  # at step 2, in place of the #
    server.model = lambda request: (
        answer_correctly(request) | wrong_fields
        if len(server.requests) == 2
        else answer_correctly(request)
    )
    row, *_ = evaluate("product", ["1"], memory=["retrieval"])
    assert (row.outcomes, evaluate.study.trials[-1].first_error) == ({"wrong": 1}, 2)
    answers = iter(["1"] * 3)  # for the interpreter and the two reference rows
    server.model = answer_correctly
    with pytest.raises(OracleError):
        evaluate(
            "product", ["1"], memory=["retrieval"], oracles={"multiply": lambda _: next(answers)}
        )


def test_repeated_inputs_do_not_narrow_the_interval_but_renamed_ones_do(evaluate, server):
    once, *_ = evaluate(memory=["retrieval"])
    distinct_count = len({str(request) for request in server.requests})
    thrice, *_ = evaluate(inputs=["1011"] * 3, memory=["retrieval"])
    assert (thrice.prompts, thrice.distinct_prompts) == (24, distinct_count)
    assert thrice.steps_before_error == once.steps_before_error
    assert once.steps_before_error.low == pytest.approx(1 / (1 - 0.025 ** (1 / 8)) - 1)
    server.requests.clear()
    renamed, *_ = evaluate(inputs=["1011"] * 3, memory=["retrieval"], rename=True)
    assert (get_counts(renamed), renamed.distinct_prompts) == ((3, 24, 24, 24), 3 * distinct_count)
    assert renamed.steps_before_error.low == pytest.approx(1 / (1 - 0.025 ** (1 / 24)) - 1)
    assert "carry" not in str(server.requests)


def test_random_machines_follow_the_seed(evaluate, server):
    def collect_prompts(seed):
        server.requests.clear()
        rows = evaluate(
            "bb4", None, memory=["direct", "retrieval"], random=3, seed=seed, max_steps=4
        )
        assert [get_counts(row) for row in rows[:2]] == [(3, 0, 0, 3), (3, 12, 12, 12)]
        return [request["messages"][0]["content"] for request in server.requests]

    first = collect_prompts(1)
    assert first == collect_prompts(1) != collect_prompts(2)
    assert len({first[0], first[5], first[10]}) == 3 and first[0].count("\nrule: ") == 8


@pytest.mark.slow
@settings(max_examples=25)
@given(st.integers(), st.integers(1, 2), st.text("012", max_size=5), st.integers(1, 6))
def test_correct_model_is_right_on_random_machines(evaluate, seed, tapes, input, window):
    machine = random_machine(3, 3, tapes, seed=seed, irregular=True)
    rows = evaluate(
        machine, [input], windows=[window], rename=True, seed=seed, max_steps=12, jobs=4
    )
    del rows[-2]  # the baseline
    assert all(row.right_answers == 1 and row.right_steps == row.steps for row in rows)
    assert evaluate.study.sent_call_count == evaluate.study.planned_call_count
    interpreter = Interpreter(machine, input)
    verdict = interpreter.run(12)
    answer = evaluate.study.trials[-1].answer
    assert (answer.verdict, len(answer.tape)) == (verdict, len(interpreter.tapes[0]))


def answer_with_prompt_dependent_error(request):
    """Make an error that depends only on the prompt, and not on the order of the calls."""
    is_affected = re.search(r'current: .*"carry".*"read": "0"', request["messages"][0]["content"])
    return answer_correctly(request) | ({"write": "0"} if is_affected else {})


def test_concurrent_jobs_give_the_same_rows_and_events(evaluate, server):
    server.model = answer_with_prompt_dependent_error
    sequential_events = []
    concurrent_events = []
    inputs = ["10", "1", "0", "11"]
    options = {"memory": ["retrieval"], "windows": [2]}
    expected = remove_timings(evaluate(inputs=inputs, listener=sequential_events.append, **options))
    assert 0 < expected[0].right_answers < 4
    first_calls = threading.Barrier(8, timeout=30)
    server.requests.clear()

    def model(request):
        if any(request is early_request for early_request in server.requests[:8]):
            first_calls.wait()
        return answer_with_prompt_dependent_error(request)

    server.model = model
    assert (
        remove_timings(
            evaluate(inputs=inputs, listener=concurrent_events.append, jobs=8, **options)
        )
        == expected
    )

    def split_into_runs(events):
        kinds = " ".join(
            f"|{event}"
            if isinstance(event, TrialStart)
            else event.prompt
            if isinstance(event, ModelCall)
            else "e"
            for event in events
        )
        return sorted(map(str.strip, kinds.split("|")))

    assert split_into_runs(concurrent_events) == split_into_runs(
        sequential_events
    )  # each run's events are contiguous


@pytest.mark.parametrize("jobs", [1, 4])
def test_evaluation_resumes_from_the_cache_after_the_cap(evaluate, server, tmp_path, jobs):
    options = {"inputs": ["0", "0"], "memory": ["direct", "retrieval"], "votes": 2, "jobs": jobs}
    expected = remove_timings(evaluate(**options))
    server.requests.clear()
    options |= {"endpoint": {"max_calls": 6, "cache": tmp_path / "c"}}
    for call_count in 6, 12:
        with pytest.raises(CallCapError):
            evaluate(**options)
        assert (len(server.requests), evaluate.study.complete) == (call_count, False)
    assert remove_timings(evaluate(**options)) == expected
    assert (
        len(server.requests) == evaluate.study.planned_call_count == 16
    )  # each vote was its own sample


def test_a_stored_tape_does_not_stop_a_rerun(evaluate, tmp_path, monkeypatch):
    for timestamp in "12":
        monkeypatch.setattr("time.strftime", lambda *_, timestamp=timestamp: timestamp)
        tape = f"sqlite:{tmp_path}/r.db"
        cache = {"cache": tmp_path / "c"}
        assert evaluate(inputs=["0"], memory=["full"], tape=tape, endpoint=cache)[0].right_answers
    assert sorted(path.name for path in tmp_path.glob("*.db")) == ["r-full-1-1.db", "r-full-1-2.db"]


def test_one_failure_stops_every_job_and_keeps_their_replies(evaluate, server):
    server.model = lambda request: (
        (401, {}) if len(server.requests) == 5 else answer_correctly(request)
    )
    with pytest.raises(EndpointError, match="401"):
        evaluate("bb4", [""] * 4, memory=["retrieval"], jobs=2)
    assert evaluate.study.usage.calls == evaluate.study.sent_call_count < 107


def test_each_model_has_its_rows(server):
    server.model = lambda request: answer_correctly(request) if request["model"] == "good" else "hm"
    with Endpoint("good", server.url) as correct_endpoint:
        study = Evaluation(
            "binary_inc",
            [correct_endpoint, correct_endpoint.with_model("bad")],
            ["0"],
            memory=["full"],
        )
        rows = [(row.model, *get_counts(row)) for row in study.run()]
    assert rows == [("good", 1, 3, 3, 3), ("bad", 0, 0, 1, 1), *[(None, 1, 3, 3, 0)] * 2]
