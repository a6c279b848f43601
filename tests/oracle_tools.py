"""Specs for the oracles of data/tools.py, and helpers that wait for their processes."""

import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest

TOOLS = Path(__file__).parent / "data" / "tools.py"
SOURCES = ["python", "cmd", pytest.param("mcp", marks=pytest.mark.slow)]


def build_spec(source, function):
    command = shlex.join([sys.executable, str(TOOLS)])
    if source == "mcp":
        pytest.importorskip("mcp")
        return f"mcp:{command} mcp#{function}"
    return f"cmd:{command} {function}" if source == "cmd" else f"python:{TOOLS}:{function}"


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the condition is still false after 60 s"
        time.sleep(0.01)


def assert_processes_exit(pids):
    """Wait for the processes in the text `pids` to exit. An orphan may linger as a zombie."""

    def get_process_states():
        command = ["ps", "-o", "stat=", "-p", ",".join(pids.split())]
        return subprocess.run(command, capture_output=True, text=True).stdout.split()

    wait_until(lambda: all(state.startswith("Z") for state in get_process_states()))
