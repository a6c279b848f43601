"""The exported Llama in real transformers, llama-server and Ollama, with default sampling."""

import json
import random
import subprocess

import pytest
from llama_runtimes import (
    OLLAMA_MAX_EQUAL_EVENTS,
    assert_matches_reference,
    build_transcript,
    count_longest_repeat,
    require_program,
    run_llama_server,
    run_ollama,
)
from model_server import ModelServer
from strategies import random_machine

import tmagent
from tmagent import Machine, load
from tmagent.engines.remote import RemoteEngine
from tmagent.errors import EndpointError
from tmagent.llama.export import to_llama
from tmagent.machine.reference import Interpreter
from tmagent.machine.rule import Rule

pytestmark = pytest.mark.slow

NUMBER = 0b10110011100011110000111110111111


@pytest.fixture(scope="module")
def export_gguf(tmp_path_factory):
    def export_machine(machine, quantization=None, **limits):
        path = tmp_path_factory.mktemp("gguf") / "model.gguf"
        quantize = require_program("llama-quantize")
        to_llama(machine, **limits).save_gguf(path)
        if quantization is None:
            return path
        command = [quantize, path, path.with_stem(quantization), quantization, "1"]
        subprocess.run(command, check=True, capture_output=True)
        return path.with_stem(quantization)

    return export_machine


def build_walker(states, symbols, **fields):
    """Return a machine that uses every one of these names."""
    rules = [
        Rule(state, (symbol,), states[state_index - 1], (symbols[index - 1],), ("R",))
        for state_index, state in enumerate(states)
        for index, symbol in enumerate(symbols)
    ]
    return Machine(start=states[0], rules=rules, **fields)


MARKUP_STATES = ["{{ 7*7 }}", "{% x %}", "</s>", "<|im_end|>", "<think>", "<|channel|>", "a, on 1"]
MARKUP_STATES += ['"""', "\\n", "\n", "*", "é▁😀", "[TOOL_CALLS]"]
MARKUP_MACHINES = {
    "characters": build_walker(MARKUP_STATES, '{}#%"\\*,é<▁😀 ', input='{{#%"\\*,é<▁😀 }}'),
    "words": build_walker(
        "12", ["1", "11", "{{x}}", "</s>", "a,"], input=" 11  1 </s>\t{{x}} a,\n"
    ),
    "unspaced": build_walker("12", ["#", "0", "é", "#'"], input="#0é#\n"),
    "one long symbol": build_walker("12", ["#", "0", "#'"], input="#'"),
    "space symbol": build_walker("12", ["a", " ", "b'"], input="a  a"),
    "morphett": build_walker("a", "0é", input_style="morphett", input="0é *0é 0"),
}


def test_llama_server_increments_32_bits(export_gguf):
    path = export_gguf("binary_inc")
    assert path.stat().st_size < 25e6
    with run_llama_server(path) as server:
        for number in (NUMBER, 2**32 - 1):
            assert server.chat(f"{number:b}\n").endswith(f"\naccept {number + 1:b}")
        assert server.chat("102").startswith("\nerror: unknown symbol")
        assert server.chat("1" * 300).endswith("\nlimit")
        edited = to_llama("binary_inc").prompt("1011").replace("put 0 L", "put 1 L")
        assert server.request_json("/completion", prompt=edited)["content"].endswith(
            "\naccept 1111"
        )


@pytest.mark.parametrize("layer", range(3))
def test_zeroing_a_layer_breaks_the_run(tmp_path, layer):
    require_program("llama-server")
    exported = to_llama("binary_inc", steps=20, cells=20)
    for part in ("attn_output", "ffn_down"):
        exported.llama.tensors[f"blk.{layer}.{part}.weight"][:] = 0
    exported.save_gguf(tmp_path / "broken.gguf")
    with run_llama_server(tmp_path / "broken.gguf") as server:
        assert "accept 1100" not in server.chat("1011", 100)


def create_pipeline_chat(machine, directory, **options):
    transformers = pytest.importorskip("transformers")
    to_llama(machine).save_hf(directory)
    pipeline = transformers.pipeline("text-generation", str(directory), **options)
    assert type(pipeline.model) is transformers.LlamaForCausalLM
    assert pipeline.model.config.num_hidden_layers <= 6

    def chat(message, _=None):
        return chat.send_messages([{"role": "user", "content": message}])

    chat.send_messages = lambda messages: pipeline(messages)[0]["generated_text"][-1]["content"]
    return chat


@pytest.mark.parametrize("options", [{}, {"dtype": "float16"}, {"dtype": "bfloat16"}], ids=str)
def test_a_pipeline_increments_32_bits(tmp_path, options):
    chat = create_pipeline_chat("binary_inc", tmp_path, **options)
    assert chat(f"{NUMBER:b}").endswith(f"\naccept {NUMBER + 1:b}")


def create_parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


CONVERSATIONS = [  # in each, the input is 1011
    [("system", "You are a helpful assistant."), ("user", "1011")],
    [("user", create_parts("1011"))],
    [("system", create_parts("Be brief.")), ("user", create_parts("1011\n"))],
    [("system", "Be brief."), ("user", "1"), ("assistant", "accept 10"), ("user", "1011\n")],
]


def assert_answers_conversations(runtime, conversations=CONVERSATIONS):
    for conversation in conversations:
        messages = [{"role": role, "content": content} for role, content in conversation]
        assert runtime.send_messages(messages).endswith("\naccept 1100"), conversation


def test_system_messages_and_text_parts_are_understood(export_gguf, tmp_path):
    conversations = [*CONVERSATIONS, [("user", create_parts("10", "11"))]]
    with run_llama_server(export_gguf("binary_inc")) as server:
        assert_answers_conversations(server, conversations)
        assert server.chat(to_llama("binary_inc").prompt("1011")).endswith("\naccept 1100")
    assert_answers_conversations(create_pipeline_chat("binary_inc", tmp_path), conversations)


REPETITIVE_INPUTS = ["1" * 70, "_" + "1" * 40 + "_" * 70]


def test_real_ollama_answers_chats_and_serves_as_an_engine(export_gguf):
    pytest.importorskip("openai")
    with run_ollama(export_gguf("binary_inc")) as server:
        assert_answers_conversations(server)
        for input in REPETITIVE_INPUTS:
            assert_matches_reference(server.chat, load("binary_inc"), input)
        options = {"engine": server.url, "model": "test", "window": 3, "policy": "lazy"}
        assert tmagent.run("binary_inc", "1" * 20, **options).tapes == [list("1" + "0" * 20)]


def test_llama_server_stream_stays_under_ollamas_repeat_limit(export_gguf):
    """From version 0.30, Ollama applies its limit to this stream, with the Modelfile's stops."""
    path = export_gguf("binary_inc")
    assert "PARAMETER stop" not in path.with_suffix(".Modelfile").read_text()
    with run_llama_server(path) as server:

        def chat(input, _):
            prompt = to_llama("binary_inc").prompt(input)
            stream = server.send_request("/completion", prompt=prompt, stream=True)
            lines = filter(None, stream.split("\n"))
            events = [json.loads(line.removeprefix("data: "))["content"] for line in lines]
            assert count_longest_repeat(events) <= OLLAMA_MAX_EQUAL_EVENTS
            return "".join(events)

        for input in REPETITIVE_INPUTS:
            assert_matches_reference(chat, load("binary_inc"), input)


@pytest.mark.parametrize("tape_count", [1, 2, 3])
def test_lazy_policy_works_within_vllms_limits(export_gguf, tape_count):
    """A proxy adds vLLM's limits to llama-server: four stop strings, and a context of 512."""
    pytest.importorskip("openai")
    rules = [
        Rule(state, (None,) * tape_count, next_state, ("1",) * tape_count, moves[:tape_count])
        for state, next_state, moves in [("a", "b", tuple("RSL")), ("b", "a", tuple("SRL"))]
    ]
    machine = Machine(start="a", rules=rules, tapes=tape_count)
    options = {"window": 3, "policy": "lazy", "max_steps": 60}
    with run_llama_server(export_gguf(machine)) as server, ModelServer() as proxy:

        def enforce_limits(request):
            if len(request["stop"]) > 4:
                message = "{'loc': ('body', 'stop'), 'msg': 'List should have at most 4 items'}"
                return 400, {"error": {"message": message}}
            tokens = server.request_json("/tokenize", content=request["prompt"])["tokens"]
            if len(tokens) + request["max_tokens"] > 512:
                message = "This model's maximum context length is 512 tokens."
                return 400, {"error": {"message": message}}
            return 200, server.request_json("/v1/completions", **request)

        proxy.model = enforce_limits
        result = tmagent.run(machine, engine=proxy.url, **options)
    expected = tmagent.run(machine, **options)
    assert result.engine == "served"
    assert (result.steps, result.accesses) == (60, expected.accesses)
    assert result.tapes == expected.tapes


@pytest.mark.parametrize("machine", MARKUP_MACHINES.values(), ids=MARKUP_MACHINES)
def test_special_names_are_escaped(export_gguf, tmp_path, machine):
    with run_llama_server(export_gguf(machine)) as server:
        assert_matches_reference(server.chat, machine)
    assert_matches_reference(create_pipeline_chat(machine, tmp_path), machine)


@pytest.mark.parametrize("quantization", [None, "F16", "BF16", "Q8_0"])
@pytest.mark.parametrize("tapes", [1, 2, 3])
def test_random_machines_agree_with_the_reference(export_gguf, tapes, quantization):
    generator = random.Random(f"{tapes} {quantization}")
    machine = random_machine(generator, tapes)
    while build_transcript(machine, max_steps=10)[1]:  # one that runs for a while
        machine = random_machine(generator, tapes)
    with run_llama_server(export_gguf(machine, quantization)) as server:
        assert_matches_reference(server.chat, machine, max_steps=50)


def test_a_thousand_steps_of_bb5_in_one_generation(export_gguf):
    with run_llama_server(export_gguf("bb5")) as server:
        assert_matches_reference(server.chat, load("bb5"), max_steps=1000)


@pytest.mark.parametrize(
    "options", [["-ctk", "q8_0", "-ctv", "q8_0"], ["-c", 512, "--context-shift"]], ids=str
)
def test_a_server_that_loses_the_context_gives_no_wrong_step(export_gguf, options):
    with run_llama_server(export_gguf("bb5"), *options) as server:
        steps, _, last = server.chat("", 1000).rpartition("\n")
    assert last.startswith("error: the model cannot see its rules")
    assert build_transcript(load("bb5"), max_steps=200)[0].startswith(steps)


@pytest.fixture(scope="module")
def bb5_server(export_gguf):
    pytest.importorskip("openai")
    with run_llama_server(export_gguf("bb5"), "--ctx-size", 2048) as server:
        yield server.url


def test_five_thousand_steps_of_bb5_in_a_context_of_2048(cli, bb5_server):
    run = "run", "bb5", "--engine", bb5_server, "--window", 50, "--max-steps", 5000, "--check"
    result = cli.json(*run, status=3, timeout=900)
    assert (result["steps"], result["accesses"], result["engine"]) == (5000, 100, "served")


@pytest.mark.parametrize(("window", "policy"), [(None, None), (3, "fixed"), (3, "lazy")])
@pytest.mark.parametrize("name", ["next_prime", "palindrome_two_tapes", "balanced_brackets"])
def test_an_access_is_one_request(export_gguf, name, window, policy):
    pytest.importorskip("openai")
    machine = load(name)
    input = "111" if machine.queries else None
    options = {"window": window, "policy": policy}
    if machine.queries:
        options["oracles"] = {"prime": lambda bits: int(bits, 2) == 11}
    expected = tmagent.run(machine, input, **options)
    with run_llama_server(export_gguf(machine)) as server:
        engine = RemoteEngine(server.url)
        result = tmagent.run(machine, input, engine=engine, **options)
    for field in ("verdict", "steps", "accesses", "oracle_calls", "tapes"):
        assert getattr(result, field) == getattr(expected, field)
    # Finding that no rule applies can take one more request.
    extra_request_count = int(result.state not in machine.final_states)
    assert result.accesses <= engine.usage.requests <= result.accesses + extra_request_count


@pytest.mark.parametrize("backend", ["sqlite", "redis"])
def test_a_stored_run_resumes(cli, bb5_server, backend, request):
    tape = "sqlite:run.db" if backend == "sqlite" else request.getfixturevalue("redis_url")
    remote_options = "--engine", bb5_server, "--model", "any", "--check", "--max-steps"
    cli("run", "bb5", "--tape", tape, "--window", 8, *remote_options, 21, status=3)
    result = cli.json("resume", tape, *remote_options, 50, status=3)
    reference = Interpreter(load("bb5"))
    reference.run(50)
    assert (result["steps"], result["tapes"]) == (50, reference.tapes)


def test_error_reports_that_the_server_has_another_model(cli, bb5_server):
    assert "serves another model" in cli("run", "bb4", "--engine", bb5_server, status=4).stderr


def test_a_nondeterministic_machine_is_refused(cli, bb5_server):
    refusal = cli("run", "contains_square", "--engine", bb5_server, status=2).stderr
    assert "nondeterministic" in refusal


def test_remote_engine_runs_on_the_vector_tape(cli, bb5_server):
    run = "run", "bb5", "--engine", bb5_server, "--tape", "vector", "--max-steps", 20, "--check"
    assert cli.json(*run, status=3)["steps"] == 20


def test_a_window_past_the_model_or_the_context_is_named_as_the_cause(export_gguf):
    pytest.importorskip("openai")
    with run_llama_server(export_gguf("binary_inc", cells=200), "--ctx-size", 512) as server:
        for bits, cause in ((210, "too few cells"), (400, "too small a context")):
            with pytest.raises(EndpointError, match=cause):
                tmagent.run("binary_inc", "1" * bits, window=bits, engine=server.url)


def test_the_trade_off_ends_with_the_run_in_one_generation(cli, export_gguf):
    pytest.importorskip("openai")
    with run_llama_server(export_gguf("bb4")) as server:
        rows = cli.json("tradeoff", "bb4", "--window", 4, "--engine", server.url)
        table = cli("tradeoff", "bb4", "--window", 4, "--max-steps", 9, "--engine", server.url)
    assert [row["policy"] for row in rows] == ["six", "fixed", "lazy", "alone"]
    assert [row["requests"] for row in rows] == [107, 27, 2, 1]
    assert {(row["steps"], row["verdict"]) for row in rows} == {(107, "halt")}
    assert rows[0]["prompt_tokens"] > rows[1]["prompt_tokens"] > rows[3]["prompt_tokens"]
    assert all(row["generated_tokens"] >= 5 * 106 and row["seconds"] > 0 for row in rows)
    assert "alone" in table.stdout and "ran out" not in table.stdout
