"""`tmagent test`: directories, lists, report files, and worker crashes."""

import csv
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing
from itertools import islice
from unittest.mock import Mock
from xml.etree import ElementTree

import pytest

import tmagent
from tmagent.files import MAX_FILE_BYTES
from tmagent.formats.load import get_bundled_directory
from tmagent.grading.batch import run_batch
from tmagent.grading.grader import Grader
from tmagent.machine.model import Case
from tmagent.machine.reference import Interpreter

ENDLESS_MACHINE = "1RB1RA_1LA1LB"


def write_random_list(path, count):
    """Write `count` five-state machines with one halting transition each, and return them."""
    rng = random.Random(5)

    def generate_machine():
        rules = ["".join(map(rng.choice, ("01", "LR", "ABCDE"))) for _ in range(10)]
        rules[rng.randrange(1, 10)] = "1RZ"
        return "_".join(rules[index] + rules[index + 1] for index in range(0, 10, 2))

    strings = [generate_machine() for _ in range(count)]
    path.write_text("\n".join(strings))
    return strings


def assert_matches_reference(reports, strings, max_steps):
    assert [report.machine for report in reports] == strings
    for report in reports:
        reference = Interpreter(tmagent.load(report.machine))
        [outcome] = report.outcomes
        assert (outcome.verdict, outcome.steps) == (reference.run(max_steps), reference.steps)
        assert outcome.marks == sum(symbol is not None for symbol in reference.tapes[0])


@pytest.fixture
def submissions(tmp_path):
    directory = tmp_path / "class"
    (directory / "late").mkdir(parents=True)
    shutil.copy(get_bundled_directory() / "palindrome.tm", directory / "s2.txt")
    shutil.copy(get_bundled_directory() / "anbncn.tm", directory / "s10.tm")
    (directory / "late" / "broken.jff").write_text("<structure><type>turing")
    (directory / "late" / "endless.tm").write_text("q * -> q * R")
    (directory / "README.md").write_text("Hand in one file each.")
    (directory / "._s10.tm").write_bytes(b"\0\5")
    (directory / "cases.csv").write_text("input,verdict\nabba,accept\nab,reject\n,accept\n")
    return directory


def test_directory_is_graded_into_every_report_format(cli, submissions):
    files = ["-o", "class/r.csv", "-o", "r.xml", "-o", "r.json"]
    options = ["--cases", "class/cases.csv", "--max-steps", 50, "--engine", "numpy"]
    stdout = cli("test", "class", *options, *files, status=1).stdout
    assert 'input "abba": expected accept, got reject' in stdout
    assert "expected accept, but it loops, period 1" in stdout
    assert "4 machines: 1 passed, 2 failed, 1 could not run (5 of 9 cases passed)" in stdout
    expected = [
        ("class/late/broken.jff", "error", 0),
        ("class/late/endless.tm", "failed", 0),
        ("class/README.md", "skipped", 0),
        ("class/s2.txt", "passed", 3),
        ("class/s10.tm", "failed", 2),
    ]
    machines = json.loads((submissions.parent / "r.json").read_text())["machines"]
    assert [(row["machine"], row["status"], row["passed"]) for row in machines] == expected
    rows = csv.DictReader((submissions / "r.csv").read_text("utf-8-sig").splitlines())
    assert [(row["machine"], row["status"], int(row["passed"] or 0)) for row in rows] == expected
    suites = ElementTree.parse(submissions.parent / "r.xml").getroot()
    counts = [[int(suite.get(key)) for key in ("tests", "failures", "errors")] for suite in suites]
    assert counts == [[1, 0, 1], [3, 3, 0], [1, 0, 0], [3, 0, 0], [3, 1, 0]]


def test_user_text_is_escaped_in_reports(cli, tmp_path):
    name = "=1+[red]<&\x1b.tm"
    (tmp_path / name).write_text("q * -> halt * R\ntest: ']]>\x07' -> reject")
    stdout = cli("test", name, "-o", "r.csv", "-o", "r.xml", status=1).stdout
    assert "=1+[red]<&\\x1b.tm" in stdout
    assert not {"\x1b", "\x07"} & set(stdout)
    assert (tmp_path / "r.csv").read_text().splitlines()[1].startswith("'=1+")
    test = ElementTree.parse(tmp_path / "r.xml").find("*/testcase")
    assert test.get("name") == '1: input "]]>\\x07"'


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["bb2", "nothing.tm"], "no file or bundled machine"),
        (["."], "there is no machine in"),
        (["bb2", "-o", "r.xlsx"], "unknown kind of report"),
    ],
)
def test_invalid_arguments_write_no_output(cli, tmp_path, arguments, message):
    process = cli("test", *arguments, "-o", "r.json", "--json", status=2)
    assert message in process.stderr
    assert not process.stdout
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("tape", "passed"), [("0100", True), ("_0100□", True), ("100", False), ("", False)]
)
def test_tapes_are_compared_without_outer_blanks(tape, passed):
    [report] = run_batch("binary_inc", [Case("0011", "accept", tape)], engine="numpy")
    assert (report.outcomes[0].passed, report.outcomes[0].tape) == (passed, "0100")


def test_an_oracle_is_bound_only_where_it_is_called():
    [(_, name)] = tmagent.load("next_prime").queries
    cases = [Case("111", "accept", "1000")]
    reports = run_batch(["next_prime", "binary_inc"], cases, oracles={name: lambda _: True})
    assert [report.status for report in reports] == ["passed", "passed"]


def test_invalid_list_line_does_not_stop_the_batch(tmp_path):
    lines = b"machine\tsteps\r\n# champions\r\n1RB1LB_1LA1RZ\t6\r\n1RB1XB\r\n\xff\r\n\r\n1rz---\r\n"
    (tmp_path / "list").write_bytes(lines)
    reports = list(run_batch(tmp_path / "list"))
    assert [report.status for report in reports] == ["ran", "error", "error", "ran"]
    assert "list:4:4" in reports[1].error


def test_invalid_first_list_line_is_not_taken_for_a_header(tmp_path):
    (tmp_path / "list").write_text("```\n1XB1LB_1LA1RZ\n" + "1RB1LB_1LA1RZ\n" * 2 + "```\n")
    assert [report.status for report in run_batch(tmp_path / "list")] == ["error", "ran", "ran"]


@pytest.mark.slow
def test_other_processes_grade_against_a_solution():
    reports = run_batch(["palindrome_two_tapes", "anbncn"], against="palindrome", up_to=3, jobs=2)
    assert [report.counterexample for report in reports] == [None, "a"]


def test_a_list_past_the_file_limit_streams(tmp_path):
    with (tmp_path / "list").open("w") as file:
        file.write("1RB1LB_1LA1RZ\n" * 10)
        file.truncate(4 * MAX_FILE_BYTES)
    with closing(run_batch(tmp_path / "list")) as reports:
        assert [report.outcomes[0].steps for report in islice(reports, 10)] == [6] * 10


def test_machines_of_one_size_share_a_kernel(tmp_path, monkeypatch):
    from tmagent.transformer.native import kernel

    compile_module = Mock(wraps=kernel.compile_module)
    monkeypatch.setattr(kernel, "compile_module", compile_module)
    strings = write_random_list(tmp_path / "list", 200)
    reports = list(run_batch(tmp_path / "list", max_steps=100, engine="native"))
    assert_matches_reference(reports, strings, 100)
    assert compile_module.call_count <= 1


@pytest.mark.slow
def test_the_bundled_machines_pass(cli):
    summary = cli.json("test", get_bundled_directory(), "--jobs", 2)["summary"]
    assert summary["passed"] == summary["machines"] == len(tmagent.bundled_names())


@pytest.mark.slow
def test_worker_crash_fails_only_the_machine_that_caused_it(tmp_path):
    strings = write_random_list(tmp_path / "list", 20)
    [(_, name)] = tmagent.load("next_prime").queries
    paths = [tmp_path / "list", "next_prime", tmp_path / "list"]
    reports = list(
        run_batch(paths, max_steps=50, jobs=2, engine="numpy", oracles={name: crash_process})
    )
    assert "process died" in reports.pop(20).error
    assert_matches_reference(reports, strings * 2, 50)


@pytest.mark.slow
def test_a_list_gives_the_same_reports_on_two_processes(tmp_path):
    strings = write_random_list(tmp_path / "list", 500)
    (tmp_path / "list").write_text("\n".join([*strings[:250], "1RB1XB_1LA1RZ", *strings[250:]]))
    paths = [tmp_path / "list", "binary_inc"]
    local_reports, worker_reports = (
        list(run_batch(paths, max_steps=100, jobs=jobs)) for jobs in (1, 2)
    )
    assert [report.to_dict() for report in worker_reports] == [
        report.to_dict() for report in local_reports
    ]
    assert (worker_reports.pop().status, worker_reports.pop(250).status) == ("passed", "error")
    assert_matches_reference(worker_reports, strings, 100)


def crash_process(_):
    os._exit(9)


@pytest.mark.slow
@pytest.mark.parametrize("jobs", ["1", "2"])
def test_sigint_stops_an_endless_run_and_keeps_partial_results(tmp_path, jobs):
    (tmp_path / "r.json").write_text("older")
    command = [sys.executable, "-u", "-m", "tmagent", "test", "bb2", ENDLESS_MACHINE, "--json"]
    command += ["--max-steps", "0", "--jobs", jobs, "-o", "r.json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True, **pipes) as process:
        try:
            process.stdout.readline()
            time.sleep(1)
            os.killpg(process.pid, signal.SIGINT)  # as a terminal does
            _, errors = process.communicate(timeout=60)  # the workers hold these pipes too
        finally:
            process.kill()
    assert process.returncode == 130
    assert b"Traceback" not in errors
    assert (tmp_path / "r.json").read_text() == "older"
    summary = json.loads((tmp_path / "r.partial.json").read_text())["summary"]
    assert (summary["passed"], summary["interrupted"]) == (1, True)


@pytest.fixture
def cluster(tmp_path):
    """A scheduler and two worker processes on loopback: its address, and the workers."""
    distributed = pytest.importorskip("distributed")
    processes = []

    def start_process(role, *options):
        command = [sys.executable, "-m", "dask", role, "--host", "127.0.0.1", "--no-dashboard"]
        command += ["--dashboard-address", "127.0.0.1:0", "--scheduler-file", "cluster.json"]
        processes.append(subprocess.Popen([*command, *options], cwd=tmp_path))

    try:
        start_process("scheduler", "--port", "0")
        for _ in range(2):
            start_process("worker", "--nthreads", "1", "--no-nanny", "--local-directory", ".")
        with distributed.Client(scheduler_file=str(tmp_path / "cluster.json")) as client:
            client.wait_for_workers(2, timeout=120)
            address = client.scheduler.address
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.mark.slow
def test_killed_dask_worker_loses_and_duplicates_no_report(tmp_path, cluster):
    address, workers = cluster
    strings = (
        write_random_list(tmp_path / "list", 300) * 20
    )  # equal chunks must not be merged either
    (tmp_path / "list").write_text("\n".join(strings))
    stream = run_batch(tmp_path / "list", max_steps=50, scheduler=address)
    reports = list(islice(stream, 1000))
    workers[0].kill()
    assert_matches_reference([*reports, *stream], strings, 50)


@pytest.mark.slow
def test_closing_a_batch_cancels_its_dask_tasks(cluster):
    import distributed

    address, _ = cluster
    paths = ["bb2", *["1RB1LA_0LA0RB"] * 4]  # a counter, which never repeats itself
    with closing(run_batch(paths, max_steps=0, scheduler=address)) as reports:
        next(reports)
        time.sleep(1)
    with distributed.Client(address) as client:
        for worker in client.nthreads():
            assert client.submit(abs, -1, workers=worker, pure=False).result(timeout=60) == 1


@pytest.mark.slow
def test_a_missing_scheduler_is_a_clear_error(cli):
    pytest.importorskip("distributed")
    assert "address" in cli("test", "bb2", "--scheduler", "foo://x", status=2).stderr
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unlistening_socket.getsockname()[1]}"
        assert "no Dask scheduler" in cli("test", "bb2", "--scheduler", address, status=4).stderr


@pytest.mark.slow
def test_a_list_is_run_as_arrays_whatever_its_shapes(tmp_path, monkeypatch):
    rng = random.Random(1)

    def generate_machine(state_count, symbol_count):
        choices = "0123456789"[:symbol_count], "LRlr", "ABCDEFGH"[:state_count] * 4 + "HZz"
        rules = ["".join(map(rng.choice, choices)) for _ in range(9 * state_count * symbol_count)]
        return "_".join(
            "".join(rng.sample([*rules, "---"], symbol_count)) for _ in range(state_count)
        )

    shapes = [(5, 2), (2, 3), (2, 10)]  # the last is too wide to share rule tokens
    strings = ["1RB" + generate_machine(*rng.choice(shapes))[3:] for _ in range(300)]
    (tmp_path / "list").write_text("\n".join(strings))
    monkeypatch.setattr(Grader, "_grade_entry", lambda _, entry: pytest.fail(f"{entry} was parsed"))
    reports = list(run_batch(tmp_path / "list", max_steps=300, engine="native"))
    assert_matches_reference(reports, strings, 300)
    looping = [report.machine for report in reports if report.outcomes[0].loop]
    assert len(looping) > 30
    assert {Interpreter(tmagent.load(string)).run(1000) for string in looping} == {"limit"}
