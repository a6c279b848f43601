"""Oracle specs, and the oracles that run in other processes."""

import asyncio
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from oracle_tools import SOURCES, assert_processes_exit, build_spec, wait_until

from tmagent.controllers import maximize
from tmagent.errors import InputError, OracleError, TmagentWarning
from tmagent.oracles.protocol import Meter
from tmagent.oracles.sources import open_oracle
from tmagent.oracles.spec import (
    BuiltinSpec,
    CommandSpec,
    MachineSpec,
    McpSpec,
    PythonSpec,
    parse_oracle_spec,
)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build_script_spec(code):
    return "cmd:" + shlex.join([sys.executable, "-S", "-c", code])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("prime", BuiltinSpec("prime")),
        ("Machine:C:/my machines/a.tm", MachineSpec("C:/my machines/a.tm")),
        ("PYTHON:C:/tools.py:Numbers.is_even", PythonSpec("C:/tools.py", "Numbers.is_even")),
        ("cmd:grep -c 'a: #b'", CommandSpec(("grep", "-c", "a: #b"))),
        ("mcp:serve --tag '#1' # is_even ", McpSpec(("serve", "--tag", "#1"), "is_even")),
    ],
)
def test_spec_is_parsed_into_its_parts(text, expected):
    assert parse_oracle_spec(text) == expected


@pytest.mark.parametrize("source", ["python", "cmd", "mcp"])
def test_one_process_answers_every_query_and_exits(source):
    with open_oracle(build_spec(source, "reverse_or_fail")) as oracle:
        pid = oracle("pid")
        for query in ["", "10", " a b ", "é漢\t\x03\x04", "$(date); 'x\"", "eurt", "01" * 200_000]:
            assert oracle(query) == query[::-1]
        assert oracle("pid") == pid
    assert_processes_exit(pid)


@pytest.mark.parametrize("source", SOURCES)
def test_decision_is_1_or_0(source):
    with open_oracle(build_spec(source, "prime"), timeout=0) as oracle:
        assert [Meter().ask("p", oracle, query).answer for query in ("111", "1001")] == ["1", "0"]


@pytest.mark.parametrize("source", SOURCES)
def test_crash_error_names_oracle_and_query(source):
    message = "'tool' failed on query 'crash'.*status 7"
    with (
        open_oracle(build_spec(source, "reverse_or_fail")) as oracle,
        pytest.raises(OracleError, match=message),
    ):
        Meter().ask("tool", oracle, "crash")


@pytest.mark.parametrize("source", SOURCES)
def test_timeout_kills_process_and_children(source):
    with open_oracle(
        build_spec(source, "reverse_or_fail"), timeout=15 if source == "mcp" else 1.5
    ) as oracle:
        with pytest.raises(OracleError, match=r"(?s)no answer within.*--oracle-timeout"):
            oracle("hang")
        assert_processes_exit(Path("pids").read_text())
        with pytest.raises(OracleError, match="stopped"):
            oracle("10")


CALLER_SCRIPT = """
import sys
from tmagent.oracles.sources import open_oracle
try:
    with open_oracle(sys.argv[1]) as oracle:
        oracle("hang")
except KeyboardInterrupt:
    sys.exit(130)
"""


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(("signal_number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_stopping_the_caller_leaves_no_process(source, signal_number, status):
    with subprocess.Popen(
        [sys.executable, "-c", CALLER_SCRIPT, build_spec(source, "reverse_or_fail")]
    ) as caller:
        wait_until(Path("pids").exists)
        caller.send_signal(signal_number)
    assert caller.returncode == status
    assert_processes_exit(Path("pids").read_text())


def test_function_output_goes_to_standard_error(capfd):
    with open_oracle(build_spec("python", "reverse_or_fail")) as oracle:
        assert oracle("print") == "tnirp"
    assert tuple(capfd.readouterr()) == ("", "from Python\nfrom C\n")


def test_function_exception_gives_its_line_and_worker_survives():
    with open_oracle(build_spec("python", "reverse_or_fail")) as oracle:
        with pytest.raises(OracleError, match=r"ValueError: no such luck \(.*tools\.py:\d+\)"):
            oracle("raise")
        assert oracle("a\nb") == "b\na"


@pytest.mark.parametrize("module", ["mine", "mine.py", "token", "protocol"])
def test_modules_are_found_in_working_directory(module):
    Path(module).with_suffix(".py").write_text("print('loading')\ndef f(q): return q == 'x'")
    with open_oracle(f"python:{module}:f") as oracle:
        assert oracle("x") is True


def test_function_must_return_str_or_bool():
    Path("mine.py").write_text("import numpy\ndef f(q): return numpy.True_ if q else 1")
    with open_oracle("python:mine:f") as oracle:
        assert oracle("x") is True
        with pytest.raises(OracleError, match="returned int, not str or bool"):
            oracle("")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("primes", "unknown oracle"),
        ("machine:bb2", "cannot open a machine"),
        ("python:math", "MODULE:FUNCTION"),
        ("python:no_such_module:f", "No module named"),
        ("python:math:nothing", "no attribute"),
        ("python:math:pi", "not a function"),
        ("cmd: ", "empty"),
        ("cmd:echo 'x", "no closing quotation"),
        ("cmd:./nothing", "cannot start './nothing'"),
    ],
)
def test_bad_spec_is_explained(text, message):
    with pytest.raises(InputError, match=message), open_oracle(text):
        pass


def test_command_need_not_flush():
    with open_oracle("cmd:sed y/01/10/") as oracle:
        assert oracle("0010") == "1101"
    with open_oracle("cmd:cat") as oracle:
        assert oracle("1" * 10**6) == "1" * 10**6
        with pytest.raises(OracleError, match="line break"):
            oracle("1\n0")


def test_command_runs_without_shell():
    with open_oracle("cmd:sed s/x/$HOME*>out/") as oracle:
        assert oracle("x") == "$HOME*>out"


def test_byte_order_mark_and_carriage_return_are_stripped():
    with open_oracle(
        build_script_spec(r"import os; input(); os.write(1, b'\xef\xbb\xbf1\r\n')")
    ) as oracle:
        assert oracle("") == "1"


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (r"import os; input(); os.write(1, b'1\n0\n')", "more lines"),
        (r"import os; input(); os.write(1, b'10')", r"(?s)status 0.*keep reading"),
        (r"import os; input(); os.write(1, b'\xff\n')", "can't decode"),
        ("import os; os.kill(os.getpid(), 9)", "died: Killed"),
        ("import os\nwhile True: os.write(1, b'1' * 4096)", "over the limit|more lines"),
    ],
)
def test_protocol_violation_is_an_error(code, message, monkeypatch):
    monkeypatch.setattr("tmagent.oracles.process.MAX_ANSWER_BYTES", 2**20)
    with open_oracle(build_script_spec(code)) as oracle, pytest.raises(OracleError, match=message):
        Meter().ask("tool", oracle, "1")


@pytest.mark.parametrize("delay", [0.05, pytest.param(2.5, marks=pytest.mark.slow)])
def test_line_after_last_query_is_an_error(delay):
    code = f"import time; print(input(), flush=True); time.sleep({delay}); print(0)"
    with (
        pytest.raises(OracleError, match="more lines"),
        open_oracle(build_script_spec(code)) as oracle,
    ):
        oracle("1")


def test_command_that_does_not_exit_is_stopped_with_warning():
    spec = "cmd:sh -c 'read q; echo $$; sleep 99'"
    with pytest.warns(TmagentWarning, match="not exited"), open_oracle(spec, 0.5) as oracle:
        pid = oracle("")
    assert_processes_exit(pid)


def test_async_function_is_awaited_on_one_loop():
    code = "import asyncio\nasync def f(q): return str(id(asyncio.get_running_loop()))"
    Path("mine.py").write_text(code)
    with open_oracle("python:mine:f") as oracle:
        assert oracle("") == oracle("") != ""

    async def is_small(query):
        await asyncio.sleep(0)
        return int(query) <= 5

    async def run_notebook_cell():
        return Meter().ask("small", is_small, "7").answer, maximize(is_small, 9).answer

    assert asyncio.run(run_notebook_cell()) == ("0", 5)


def test_modules_import_without_sigkill():
    code = "import signal; del signal.SIGKILL; import tmagent.oracles.programs"
    subprocess.run([sys.executable, "-c", code], check=True)


LEGACY_SERVER_SCRIPT = """
import json, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit(open("terminated", "w").close()))
for request in map(json.loads, sys.stdin):
    given = request.get("params") or {}
    schema = {"type": "object", "properties": {"query": True}}
    result = {  # like old servers, it crashes on a method that it does not know
        "initialize": {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "odd", "version": "1"}},
        "notifications/initialized": None,
        "tools/list": {"tools": [{"name": "f", "inputSchema": schema}]} if "cursor" in given
                      else {"tools": [], "nextCursor": ""},
        "tools/call": {"content": [{"type": "text", "text": "true"}]},
    }[request["method"]]
    if result:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
time.sleep(99)
"""


@pytest.mark.slow
def test_legacy_mcp_server_is_used_and_terminated():
    pytest.importorskip("mcp")
    Path("odd.py").write_text(LEGACY_SERVER_SCRIPT)
    with open_oracle(f"mcp:sh -c '{sys.executable} odd.py; :'#f") as oracle:
        assert oracle("1") is True
    assert Path("terminated").exists()


@pytest.mark.slow
def test_mcp_server_that_rejects_handshake_is_reached_without_it():
    refusal = {"jsonrpc": "2.0", "error": {"code": -32601, "message": "no handshake"}}
    Path("new.py").write_text(f"""
import json, os, sys
if not os.path.exists("refused"):
    open("refused", "w").close()
    print(json.dumps({refusal} | {{"id": json.loads(input())["id"]}}), flush=True)
    sys.exit(sys.stdin.read())
os.execv(sys.argv[1], sys.argv[1:])""")
    target = build_spec("mcp", "prime").replace("mcp:", f"mcp:{sys.executable} new.py ", 1)
    with open_oracle(target) as oracle:
        assert oracle("111") is True


@pytest.mark.slow
def test_mcp_tool_may_take_integer_print_or_fail():
    with open_oracle(build_spec("mcp", "is_at_most_41")) as oracle:
        assert (oracle("41"), oracle("42")) == (True, False)
        with pytest.raises(OracleError, match="not a decimal integer"):
            oracle("x")
    with open_oracle(build_spec("mcp", "reverse_or_fail")) as oracle:
        with pytest.raises(OracleError, match="Error executing tool"):
            oracle("raise")
        assert oracle("print") == "tnirp"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tool", "message"),
    [("", "COMMAND#TOOL"), ("nothing", "its tools are: prime"), ("pair", "takes 2 arguments")],
)
def test_unusable_mcp_tool_is_explained(tool, message):
    with pytest.raises(InputError, match=message), open_oracle(build_spec("mcp", tool)):
        pass


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "message"), [("false", "status 1"), ("sleep 99", "no answer"), ("cat", "")]
)
def test_program_that_is_not_an_mcp_server_is_an_error(command, message):
    pytest.importorskip("mcp")
    with (
        pytest.raises(OracleError, match=f"cannot reach the MCP tool 'f'.*{message}"),
        open_oracle(f"mcp:{command}#f", timeout=2),
    ):
        pass
