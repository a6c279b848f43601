"""The client against what real providers send, simulated by a server on loopback."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from model_server import ModelServer, build_completion, build_tool_call

from tmagent.client import CallCapError, Endpoint, Reply
from tmagent.errors import EndpointError, InputError, TmagentWarning

pytest.importorskip("openai")

RETRY_AT_ONCE = {"retry-after-ms": "1"}


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with ModelServer() as server:
        yield server


def build_error(message, **fields):
    return {"error": {"message": message, **fields}}


def build_choice(**fields):
    return {"choices": [{"message": {"content": '{"ne'}, **fields}]}


def send_prompt(endpoint, **options):
    return endpoint.chat(
        [{"role": "user", "content": "Say yes"}], schema={"type": "string"}, **options
    )


@pytest.mark.parametrize(
    ("status", "body", "reported"),
    [
        (200, build_choice(finish_reason="error"), 502),
        (200, build_choice(finish_reason="insufficient_system_resource"), 502),
        (200, build_choice(**build_error("upstream went away", code=503)), 503),
        (200, build_error("Provider returned error", code=429), 429),
        (200, {"error": "overloaded"}, 502),
        (
            413,
            build_error("Request too large on tokens per minute", code="rate_limit_exceeded"),
            429,
        ),
    ],
)
def test_provider_failure_is_retried_and_never_returned(server, status, body, reported):
    server.model = lambda _: "yes" if len(server.requests) == 2 else (status, body, RETRY_AT_ONCE)
    with Endpoint("m", server.url, retries=1) as endpoint:
        assert send_prompt(endpoint).text == "yes"
        with pytest.raises(EndpointError, match=f"answered {reported}"):
            send_prompt(endpoint)
    assert (endpoint.calls, len(server.requests)) == (1, 4)


@pytest.mark.parametrize(
    ("status", "body", "flag"),
    [
        (422, {"error": "`inputs` must have less than 1024 tokens. Given: 1872"}, "past_context"),
        (413, "Payload Too Large", "past_context"),
        (500, build_error("the request exceeds the available context size"), "past_context"),
        (
            200,
            build_error("This endpoint's maximum context length is 8192", code=400),
            "past_context",
        ),
        (
            400,
            build_error("Could not finish: max_tokens or model output limit was reached."),
            "cut_off",
        ),
        (200, {"choices": [{"finish_reason": "SAFETY"}]}, "filtered"),
        (200, {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]}, "filtered"),
        (200, build_choice(finish_reason="error", native_finish_reason="RECITATION"), "filtered"),
        (400, build_error("This violates our usage policy", code="invalid_prompt"), "filtered"),
        (403, build_error("m requires moderation. Your input was flagged for x"), "filtered"),
        (400, build_error("The response was filtered", code="content_filter"), "filtered"),
    ],
)
def test_refusal_of_one_prompt_is_returned_as_a_reply(server, status, body, flag):
    server.model = lambda _: (status, body)
    with Endpoint("m", server.url) as endpoint:
        call = send_prompt(endpoint)
    assert [name for name, value in vars(call).items() if value is True] == [flag]
    assert len(server.requests) == 1 and endpoint.structured


def test_max_tokens_is_lowered_to_the_servers_limit(server):
    refusal = build_error(
        "max_tokens is too large: 1024. This model supports at most 512 completion"
    )
    server.model = lambda request: (400, refusal) if request["max_tokens"] > 512 else "yes"
    with Endpoint("m", server.url) as endpoint, pytest.warns(TmagentWarning, match="512"):
        assert send_prompt(endpoint).text == send_prompt(endpoint).text == "yes"
    assert len(server.requests) == 3 and endpoint.structured


def test_content_parts_are_joined_without_reasoning(server):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "no"}]}
    summary = {"type": "reasoning", "text": "maybe"}
    chunks = [thought, summary, {"type": "text", "text": "y"}, {"type": "text", "text": "es"}]
    server.model = lambda request: (200, build_completion(request, chunks))
    with Endpoint("m", server.url) as endpoint:
        assert send_prompt(endpoint).text == "yes"


def test_text_completion_needs_no_model_name(server):
    usage = {"prompt_tokens": 2, "completion_tokens": 1}
    server.model = lambda _: (200, {"choices": [{"text": " 3"}], "usage": usage})
    with Endpoint(None, server.url, max_calls=None) as endpoint:
        reply = endpoint.complete_text("1 2", max_tokens=5, stop=["\n"])
    assert (reply.text, reply.prompt_tokens, reply.reply_tokens) == (" 3", 2, 1)
    expected = {"prompt": "1 2", "max_tokens": 5, "temperature": 0, "stop": ["\n"]}
    assert (server.path, server.requests) == ("/v1/completions", [expected])


def test_threads_respect_the_cap_and_drop_only_the_refused_parameter(server):
    barrier = threading.Barrier(4, timeout=30)

    def model(request):
        barrier.wait()
        return (400, build_error("no 'temperature' here")) if "temperature" in request else "yes"

    server.model = model
    with (
        pytest.warns(TmagentWarning) as warnings,
        Endpoint("m", server.url, max_calls=4) as endpoint,
        ThreadPoolExecutor(6) as pool,
    ):
        failures = [
            call.exception() for call in [pool.submit(send_prompt, endpoint) for _ in range(6)]
        ]
    assert [type(failure) for failure in failures if failure] == [CallCapError] * 2
    assert (endpoint.calls, endpoint.dropped, len(warnings)) == (4, {"temperature"}, 1)


def test_cache_replays_only_the_same_sample_of_the_same_request(server, tmp_path):
    server.model = lambda _: str(len(server.requests))
    with Endpoint("m", server.url, cache=tmp_path / "c") as endpoint:
        assert [send_prompt(endpoint, sample=sample).text for sample in "ab"] == ["1", "2"]
    with (tmp_path / "c").open("a") as file:
        file.write('\n{"request": "cut short by a ki')
    for _ in range(2):
        with Endpoint("m", f"{server.url}/", cache=tmp_path / "c") as endpoint:
            assert [send_prompt(endpoint, sample=sample).text for sample in "bac"] == [
                "2",
                "1",
                "3",
            ]
            assert send_prompt(endpoint, sample="a", temperature=1).text == "4"
            assert send_prompt(endpoint.with_model("other"), sample="a").text == "5"
    with Endpoint("m", server.url, cache=tmp_path / "c", max_tokens=5) as endpoint:
        assert send_prompt(endpoint, sample="a").text == "6"


def test_cache_stores_dropped_parameters_but_not_the_key(server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "hush-1")
    echo = lambda request: build_tool_call(request, "f", server.authorization)  # noqa: E731
    server.model = lambda request: (
        (400, build_error("temperature")) if "temperature" in request else echo(request)
    )
    with Endpoint("m", server.url, cache=tmp_path / "c") as first, pytest.warns(TmagentWarning):
        reply = send_prompt(first)
    assert "hush-1" in reply.tool_calls[0].arguments and "hush" not in (tmp_path / "c").read_text()
    with Endpoint("m", server.url, cache=tmp_path / "c", max_calls=0) as second:
        assert (send_prompt(second), second.dropped) == (reply, {"temperature"})


def test_context_overflow_is_not_cached(server, tmp_path):
    server.model = lambda _: "yes" if server.requests[1:] else (400, build_error("context size"))
    for past_context in True, False:
        with Endpoint("m", server.url, cache=tmp_path / "c") as endpoint:
            assert send_prompt(endpoint).past_context == past_context


def test_file_that_is_not_a_cache_is_refused_and_unchanged(server, tmp_path):
    (tmp_path / "notes").write_text("mine")
    for path in tmp_path / "notes", tmp_path, tmp_path / "missing" / "directory":
        with pytest.raises(InputError, match="replies"):
            Endpoint("m", server.url, cache=path)
    assert (tmp_path / "notes").read_text() == "mine"


def test_cache_of_format_1_is_replayed(tmp_path):
    cache_file = shutil.copy(Path(__file__).parent / "data" / "replies_format_1.jsonl", tmp_path)
    with Endpoint("m", "http://127.0.0.1:8080/v1", cache=cache_file, max_calls=0) as endpoint:
        assert send_prompt(endpoint).text == "yes"  # at a cap of 0, nothing can be sent


def test_models_at_one_endpoint_share_its_cap(server):
    server.model = lambda request: request["model"]
    with Endpoint("a", server.url, max_calls=2) as first:
        second = first.with_model("b")
        assert (send_prompt(first).text, send_prompt(second).text) == ("a", "b")
        with pytest.raises(CallCapError):
            send_prompt(second)


def test_403_without_a_content_filter_is_an_error(server):
    server.model = lambda _: (403, build_error("Your account was flagged; check your key"))
    with Endpoint("m", server.url) as endpoint, pytest.raises(EndpointError, match="403"):
        send_prompt(endpoint)


@pytest.mark.parametrize(("total_tokens", "past_context"), [(1324, False), (338, True)])
def test_reasoning_tokens_count_towards_max_tokens(server, total_tokens, past_context):
    usage = {"prompt_tokens": 300, "completion_tokens": 38, "total_tokens": total_tokens}
    server.model = lambda _: (200, build_choice(finish_reason="length") | {"usage": usage})
    with Endpoint("m", server.url) as endpoint:
        reply = send_prompt(endpoint)
    assert (reply.cut_off, reply.past_context) == (True, past_context)
    assert reply.reply_tokens == total_tokens - 300


@pytest.mark.parametrize(
    ("wording", "retry_limit"),
    [
        ("you requested {output} output tokens and your prompt contains {input} input tokens", 900),
        ("you requested too much ({input} in the messages, {output} in the completion)", 900),
        ("'max_tokens' is too large: {output}; your request has {input} input tokens", 900),
        ("you requested {output} output tokens and your prompt contains at least 177 input", None),
    ],
)
def test_max_tokens_is_lowered_when_only_the_prompt_fits(server, wording, retry_limit):
    def answer_like_vllm(request):
        output_tokens = request.get("max_tokens", 0)
        if prompt_tokens + output_tokens <= 1200:
            return 200, build_completion(request, "yes", finish_reason, 900)
        detail = wording.format(input=prompt_tokens, output=output_tokens)
        return 400, build_error(f"This model's maximum context length is 1200 tokens: {detail}")

    server.model = answer_like_vllm
    with Endpoint("m", server.url) as endpoint:
        for prompt_tokens, finish_reason in (300, "stop"), (300, "length"), (1300, "stop"):
            fits = prompt_tokens == 300 and finish_reason == "stop"
            assert send_prompt(endpoint).past_context != fits
    limits = [request.get("max_tokens") for request in server.requests[:3]]
    assert (limits, endpoint.calls) == ([1024, retry_limit, 1024], 3)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<think>no</think>\nyes", "yes"),
        ("no, wait</think>yes", "yes"),
        ("[THINK]no[/THINK]yes", "yes"),
        ("<Thinking>no</Thinking>yes", "yes"),
        ("<seed:think>no</seed:think>yes", "yes"),
        ("<|channel|>analysis<|message|>no<|end|><|channel|>final<|message|>yes", "yes"),
        ("<think>perhaps yes", ""),
        ("<think>hm</think>yes<think>or perhaps", ""),
        ('{"write": "</think>"}', '{"write": "</think>"}'),
    ],
)
def test_answer_excludes_reasoning(text, expected):
    assert Reply(text).answer == expected


def test_request_json_is_sent_and_is_part_of_the_cache_key(server, tmp_path):
    refusal = build_error("Function tools with reasoning_effort are not supported")
    server.model = lambda request: request.get("reasoning_effort") or (400, refusal)
    tools = [{"type": "function"}]
    with Endpoint("m", server.url) as endpoint, pytest.raises(EndpointError, match="request-json"):
        send_prompt(endpoint, tools=tools)
    for effort in "none", "low":
        fields = f'{{"reasoning_effort": "{effort}"}}'
        with Endpoint("m", server.url, cache=tmp_path / "c", request_json=fields) as endpoint:
            assert send_prompt(endpoint, tools=tools).text == effort


@pytest.mark.parametrize(
    ("fields", "message"),
    [("{a: 1}", "not valid JSON"), ("[]", "not a JSON object"), ({"temperature": 1}, "use --temp")],
)
def test_invalid_request_json_is_refused(server, fields, message):
    with pytest.raises(InputError, match=message):
        Endpoint("m", server.url, request_json=fields)


def test_cache_never_replays_a_swapped_model(server, tmp_path):
    def send_prompts(served_model, **options):
        server.served_model = served_model
        with Endpoint("m", server.url, cache=tmp_path / "c", **options) as endpoint:
            texts = {send_prompt(endpoint, sample=sample).text for sample in range(3)}
        return texts, endpoint.served_model, endpoint.calls

    server.model = lambda _: f"from {server.served_model}"
    assert send_prompts("a.gguf") == ({"from a.gguf"}, "a.gguf", 3)
    assert send_prompts("b.gguf") == ({"from b.gguf"}, "b.gguf", 1 + 3)  # one call identifies it
    assert send_prompts("a.gguf") == ({"from a.gguf"}, "a.gguf", 1)
    with pytest.warns(TmagentWarning, match=r"replaying b\.gguf without checking"):
        assert send_prompts("c.gguf", max_calls=0) == ({"from b.gguf"}, "b.gguf", 0)


def test_model_swapped_during_a_study_is_an_error(server):
    server.model = lambda _: "yes"
    with Endpoint("m", server.url) as endpoint:
        server.served_model = "a.gguf"
        send_prompt(endpoint)
        server.served_model = "b.gguf"
        with pytest.raises(EndpointError, match=r"changed its model: a\.gguf .* b\.gguf"):
            send_prompt(endpoint)
