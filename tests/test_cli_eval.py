"""`tmagent eval` as a process: its outputs, exit statuses and interruption."""

import itertools
import json
import os
import re
import signal
import subprocess
import sys
import threading

import pytest
from model_server import ModelServer, answer_correctly

pytest.importorskip("openai")
pytest.importorskip("scipy")

KEY = "sk-test/0123456789abcdef"


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with ModelServer() as server:
        server.command = "eval", "binary_inc", "--model", "[bold]$m^$", "--base-url", server.url
        yield server


def read_events(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_there_is_no_default_endpoint(cli, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    assert "base-url" in cli(*server.command[:4], status=2).stderr
    assert not server.requests


@pytest.mark.slow
def test_key_is_redacted_and_a_failure_keeps_the_results(server, tmp_path):
    def model(request):
        if len(server.requests) == 1:
            return f"I was sent {server.authorization}, or " + KEY.replace("/", "\\/")
        if len(server.requests) == 2:
            return 400, {"error": {"message": f"context length exceeded by {KEY}"}}
        if len(server.requests) == 6:
            return 401, {"error": {"message": "x" * 370 + f"Bad key {KEY}"}}
        return answer_correctly(request)

    server.model = model
    options = "-i", "0", "-i", "1", "--trace", "t.jsonl", "--json"
    command = [sys.executable, "-m", "tmagent", *server.command, *options]
    logging = os.environ | {"OPENAI_LOG": "debug"}
    process = subprocess.run(command, cwd=tmp_path, env=logging, capture_output=True, text=True)
    assert process.returncode == 4
    assert server.authorization == f"Bearer {KEY}"
    all_output = process.stdout + process.stderr + (tmp_path / "t.jsonl").read_text()
    assert "sk-test" not in all_output and "0123456789" not in all_output
    assert "The cap is 1,000 calls" in process.stderr and "answered 401" in process.stderr
    outcomes = [trial["outcome"] for trial in json.loads(process.stdout)["trials"]]
    assert outcomes == [
        *("right", "right", "unreadable", "past_context", "right"),
        *("right", "right", "unfinished"),
    ]
    trace = read_events(tmp_path / "t.jsonl")
    calls = [event["reply"] for event in trace if event["event"] == "model_call"]
    assert calls[0] == "I was sent Bearer ***, or ***" and len(calls) == 5
    kinds = {"trial_start", "model_call", "judgement", "access", "step", "trial"}
    assert {event["event"] for event in trace} == kinds


@pytest.mark.slow
def test_table_plot_and_live_view_work_together(cli, server, tmp_path):
    pytest.importorskip("matplotlib")
    (tmp_path / "inputs").write_bytes(b'\xef\xbb\xbf1011 \r\n\r\n""\r\n')
    process = cli(*server.command, "--inputs-file", "inputs", "--plot", "p.png", "--live")
    assert process.stdout.startswith("[bold]$m^$ on binary_inc: 2 inputs, 22 calls")
    rows = [" ".join(line.split()) for line in process.stdout.splitlines()]
    assert "transformer 2/2 10/10 100% no error (over 2.2) 6 (6)" in rows
    assert re.fullmatch(r"[\d,]+ prompt and 198 reply tokens in all, .* s a call", rows[-1])
    assert sum("2/2 10/10 100%" in row for row in rows) == 4
    assert "no recall steps" in process.stdout
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_invalid_outputs_cost_no_call_and_the_cap_exits_with_3(cli, server):
    cli(*server.command, "--trace", "missing/t.jsonl", status=2)
    cli(*server.command, "--plot", "p.txt", status=2)
    assert not server.requests
    result = cli.json(*server.command, "--memory", "Full, direct", "--max-calls", 9, status=3)
    assert [row["right_answers"] for row in result["rows"]] == [1, 1, 2, 2]
    assert (result["calls"], result["complete"]) == (9, False)


@pytest.mark.slow
@pytest.mark.parametrize("live", ["--no-live", "--live"])
def test_an_interrupt_keeps_the_results(server, tmp_path, live):
    waiting = threading.Event()
    released = threading.Event()

    def model(request):
        if len(server.requests) == 12:
            waiting.set()
            released.wait(60)
        return answer_correctly(request)

    server.model = model
    command = [sys.executable, "-m", "tmagent", *server.command, live, "--json", "--trace", "t"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        assert waiting.wait(60)
        process.send_signal(signal.SIGINT)
        rows = json.loads(process.communicate(timeout=30)[0])["rows"]
    released.set()
    assert process.returncode == 130
    assert [(row["right_answers"], row["steps"]) for row in rows[:3]] == [(1, 0), (1, 8), (0, 2)]
    assert sum(event["event"] == "model_call" for event in read_events(tmp_path / "t")) == 11


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_evaluation_resumes_from_the_cache(cli, server, tmp_path, stop):
    all_waiting = threading.Barrier(4 + 1, timeout=60)
    released = threading.Event()
    numbers = itertools.count(1)

    def model(request):
        if next(numbers) > 10 and not released.is_set():
            all_waiting.wait()
            released.wait(60)
        return answer_correctly(request)

    server.model = model
    arguments = *server.command, "--jobs", "4", "--cache", "c"
    command = [sys.executable, "-m", "tmagent", *arguments]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        all_waiting.wait()
        process.send_signal(stop)
        any("replies in flight" in line for line in process.stderr)
        released.set()
        process.communicate(timeout=60)
    assert process.returncode == (130 if stop == signal.SIGINT else -stop)
    result = cli.json(*arguments)
    assert [row["right_answers"] for row in result["rows"]] == [4] * 5
    received = 14 if stop == signal.SIGINT else 10  # a kill cannot wait for the four in flight
    assert (result["usage"]["calls"], result["calls"]) == (46, 46 - received)
    assert KEY not in (tmp_path / "c").read_text()


@pytest.mark.slow
def test_models_and_windows_share_a_table_and_a_plot(cli, server, tmp_path):
    pytest.importorskip("matplotlib")
    (tmp_path / "matplotlibrc").write_text("svg.fonttype: none")
    options = "--model", "b", "--window", "2,8", "--memory", "direct", "-i", "1011", "-i", "1"
    process = cli(*server.command, *options, "--plot", "p.svg", "--max-calls", 13, status=3)
    rows = [" ".join(line.split()) for line in process.stdout.splitlines()]
    assert rows[0] == "2 models on binary_inc: 2 inputs, 13 calls, stopped early"
    assert sum(row.startswith("window 2 1/1 8/8 100% no error (over 1.7) 4") for row in rows) == 2
    svg = (tmp_path / "p.svg").read_text()
    assert "stopped early" in svg and svg.count('id="legend_') == 2


@pytest.mark.slow
def test_report_names_the_first_error(cli, server):
    server.model = lambda request: (
        "no idea" if len(server.requests) == 3 else answer_correctly(request)
    )
    process = cli(*server.command, "--memory", "retrieval", "-i", "1011")
    assert "stopped by a reply that cannot be read; first error at step 3" in process.stderr
    rows = [" ".join(line.split()) for line in process.stdout.splitlines()]
    assert any(row.startswith("retrieval 0/1 2/3 66.6% 2.0 (") for row in rows)
    assert "retrieval: 1 of 3 replies could not be read" in rows
