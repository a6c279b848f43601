"""Stored runs through the real command: however one is stopped, it resumes to the same result."""

import json
import random
import resource
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from oracle_tools import SOURCES, assert_processes_exit, build_spec, wait_until

from tmagent.formats.load import load
from tmagent.machine.reference import Interpreter

BB5 = "1RB1LC_1RC1RB_1RD0LE_1LA1LD_1RZ0LA"  # halts after 47 million steps
REDIS_KEY = "tmagent:run:default"
SQLITE_URL = "sqlite:run.db"
slow = pytest.mark.slow


def select_outcome(result):
    return {key: result[key] for key in ("verdict", "state", "steps", "tapes", "oracle_calls")}


@pytest.fixture(params=["sqlite", "redis"])
def url(request):
    return SQLITE_URL if request.param == "sqlite" else request.getfixturevalue("redis_url")


@pytest.fixture
def start_command(tmp_path):
    """Start the command without waiting for it."""
    processes = []

    def spawn_process(*arguments):
        command = [sys.executable, "-m", "tmagent", *map(str, arguments), "--json"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen(command, cwd=tmp_path, **pipes))
        return processes[-1]

    yield spawn_process
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def start_committing(start_command, tmp_path):
    """Start the command, and return once it has been seen to commit several times."""

    def read_commit_marker(url):
        if url == SQLITE_URL:
            try:
                return (tmp_path / "run.db-wal").stat().st_mtime_ns
            except FileNotFoundError:
                return None
        with pytest.importorskip("redis").Redis.from_url(url) as client:
            return client.hget(REDIS_KEY, "registers")

    def start_and_wait(url, *arguments):
        process = start_command(*arguments)
        markers = set()

        def is_committing():
            assert process.poll() is None, process.communicate()
            markers.add(read_commit_marker(url))
            return len(markers) > 4

        wait_until(is_committing)
        return process

    return start_and_wait


def wait_for_status(process, status):
    output, errors = process.communicate(timeout=60)
    assert process.returncode == status, output + errors
    assert "Traceback" not in errors
    return output, errors


def assert_resumes(cli, url):
    """Continue the stored BB5, compare it with uninterrupted runs, and return its stored step."""
    stored_steps = cli.json("resume", url, "--max-steps", 1, status=3)["steps"]
    resumed = cli.json("resume", url, "--max-steps", stored_steps + 500, status=3)
    uninterrupted = cli.json("run", BB5, "--max-steps", stored_steps + 500, status=3)
    assert select_outcome(resumed) == select_outcome(uninterrupted)
    reference = Interpreter(load(BB5))
    reference.run(stored_steps + 500)
    assert (resumed["state"], resumed["tapes"]) == (reference.state, reference.tapes)
    assert stored_steps > 0
    return stored_steps


def test_run_resumes_after_step_limit_and_is_not_overwritten(cli, url):
    assert cli.json("run", "product", "--tape", url, "--max-steps", 20, status=3)["steps"] == 20
    assert "already stored" in cli("run", "binary_inc", "--tape", url, status=2).stderr
    result = cli.json("resume", url)
    assert select_outcome(result) == select_outcome(cli.json("run", "product"))
    assert result["accesses"] == result["steps"]


@slow
@pytest.mark.parametrize(
    "options",
    [
        ("--window", 3),
        ("--window", 3, "--policy", "lazy"),
        ("--encoding", "paper"),
        ("--engine", "native"),
    ],
    ids=str,
)
def test_settings_are_kept_across_resumes(cli, url, options):
    uninterrupted = cli.json("run", "product", *options)
    started = cli.json("run", "product", *options, "--tape", url, "--max-steps", 4, status=3)
    assert (started["engine"] == "native") == ("native" in options)
    for steps in (5, 17):
        assert cli.json("resume", url, "--max-steps", steps, status=3)["steps"] == steps
    for _ in ("to its end", "after its end"):
        result = cli.json("resume", url)
        assert select_outcome(result) == select_outcome(uninterrupted)
        assert result["context_tokens"] == uninterrupted["context_tokens"]


@slow
def test_ctrl_c_stores_the_reported_step(cli, url, start_committing):
    process = start_committing(url, "run", BB5, "--tape", url)
    process.send_signal(signal.SIGINT)
    result = json.loads(wait_for_status(process, 130)[0])
    assert result["verdict"] == "interrupted"
    assert assert_resumes(cli, url) == result["steps"]


@slow
@pytest.mark.parametrize("window", [(), ("--window", 8, "--policy", "lazy")], ids=str)
def test_second_writer_is_rejected_until_first_is_killed(cli, url, start_committing, window):
    process = start_committing(url, "run", BB5, "--tape", url, *window)
    assert "another process" in cli("resume", url, status=2).stderr
    assert "another process" in cli("run", BB5, "--tape", url, status=2).stderr
    process.kill()
    wait_for_status(process, -9)
    assert_resumes(cli, url)


@slow
def test_run_resumes_after_30_random_kills(cli, start_command, start_committing):
    rng = random.Random(0)
    cli("run", BB5, "--tape", SQLITE_URL, "--max-steps", 1, status=3)
    for _ in range(30):
        process = start_committing(SQLITE_URL, "resume", SQLITE_URL)
        time.sleep(rng.uniform(0, 0.2))
        process.kill()
        wait_for_status(process, -9)
        if rng.random() < 0.3:  # and once more, while it starts and recovers the log
            process = start_command("resume", SQLITE_URL)
            time.sleep(rng.uniform(0, 0.8))
            process.kill()
            wait_for_status(process, -9)
    assert assert_resumes(cli, SQLITE_URL) > 30


@slow
def test_run_reconnects_after_lost_connection(cli, redis_url, start_committing):
    process = start_committing(redis_url, "run", BB5, "--tape", redis_url)
    with pytest.importorskip("redis").Redis.from_url(redis_url) as client:
        client.client_kill_filter(_type="normal")
        commits = set()
        wait_until(lambda: commits.add(client.hget(REDIS_KEY, "registers")) or len(commits) > 4)
    process.send_signal(signal.SIGINT)
    wait_for_status(process, 130)
    assert_resumes(cli, redis_url)


@slow
def test_run_resumes_after_server_restart(cli, redis_server, start_committing):
    redis_server.kill()
    redis_server.start("--appendonly", "yes", "--requirepass", "hunter2")
    url = redis_server.url.replace("//", "//:hunter2@")
    process = start_committing(url, "run", BB5, "--tape", url)
    redis_server.kill()
    assert "hunter2" not in "".join(wait_for_status(process, 4))
    assert "hunter2" not in cli("resume", url, status=4).stderr
    redis_server.start("--appendonly", "yes", "--requirepass", "hunter2")
    stopped = cli("resume", url, "--max-steps", 1, status=3)
    assert "hunter2" not in stopped.stdout + stopped.stderr
    assert_resumes(cli, url)


@slow
def test_run_resumes_after_full_disk(cli):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    failed = cli("run", BB5, "--tape", SQLITE_URL, status=4, preexec_fn=limit_file_size)
    assert "disk" in failed.stderr
    assert_resumes(cli, SQLITE_URL)


@pytest.mark.parametrize("source", SOURCES)
def test_each_oracle_source_answers_a_machine(cli, source):
    result = cli.json("run", "next_prime", "--oracle", f"prime={build_spec(source, 'prime')}")
    assert (result["tapes"][0], result["oracle_calls"]) == (list(f"{127:b}"), 127 - 113)


@slow
def test_machine_oracle_answers_a_machine(cli, tmp_path):
    rules = "end 0|1 -> end * R\nend _ -> last * L\nlast 0 -> accept * S\n"
    (tmp_path / "even.tm").write_text(rules)
    result = cli.json("run", "next_prime", "--input", "100", "--oracle", "prime=machine:even.tm")
    assert (result["tapes"][0], result["oracle_calls"]) == (list("110"), 2)


@slow
def test_oracle_output_stays_out_of_json(cli, tmp_path):
    (tmp_path / "loud.py").write_text("print('hello')\ndef f(query): return not print(query)")
    assert cli.json("run", "next_prime", "--oracle", "prime=python:loud:f")["oracle_calls"] == 1


@slow
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--oracle", "prime=cmd:false"), "status 1"),
        (("--oracle", "prime=cmd:sleep 99", "--oracle-timeout", 0.2), "no answer"),
        (("--oracle", "prime=cmd:sed s/.*/maybe/"), "alphabet"),
        (("--max-query", 3), "--max-query"),
        (("--max-calls", 0), "--max-calls"),
    ],
)
def test_failed_oracle_call_is_repeated_on_resume(cli, url, options, cause):
    message = cli("run", "next_prime", "--tape", url, *options, status=4).stderr
    assert all(part in message for part in ("'prime'", "'1110010'", cause)), message
    # The run remembers its limits and that an oracle was bound, so no built-in replaces it.
    assert options[0] in cli("resume", url, status=2 if "--oracle" in options else 4).stderr
    fixed_options = "--oracle", "prime=prime", "--max-calls", 99, "--max-query", 99
    assert select_outcome(cli.json("resume", url, *fixed_options)) == select_outcome(
        cli.json("run", "next_prime")
    )


@slow
@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(("signal_number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_run_resumes_after_signal_during_oracle_call(
    cli, start_command, tmp_path, source, signal_number, status
):
    oracle = f"prime={build_spec(source, 'hang_with_child')}"
    process = start_command("run", "next_prime", "--tape", SQLITE_URL, "--oracle", oracle)
    wait_until((tmp_path / "pids").exists)
    process.send_signal(signal_number)
    wait_for_status(process, status)
    assert_processes_exit((tmp_path / "pids").read_text())
    assert not any(b"tools.py" in path.read_bytes() for path in tmp_path.glob("run.db*"))
    resumed = cli.json("resume", SQLITE_URL, "--oracle", "prime=prime")
    assert select_outcome(resumed) == select_outcome(cli.json("run", "next_prime"))


@pytest.mark.parametrize("version", [1, 2])
def test_run_in_released_format_resumes(cli, tmp_path, version):
    sample = Path(__file__).parent / "data" / f"run_format_{version}.sql"
    with closing(sqlite3.connect(tmp_path / "run.db")) as database:
        database.executescript(sample.read_text())
    if version == 2:
        assert "budget of 3" in cli("resume", SQLITE_URL, status=4).stderr
    budget = ["--max-calls", 4] if version == 2 else []
    result = cli.json("resume", SQLITE_URL, *budget)
    assert (result["tapes"][0], result["oracle_calls"]) == (list(f"{2 * 3 * 5 * 7:b}"), 4)
