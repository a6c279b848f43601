"""`cmd:` and `python:` oracles: long-lived processes that read one query from each line."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tmagent.errors import InputError, OracleError
from tmagent.oracles.process import start_process
from tmagent.oracles.protocol import Oracle
from tmagent.oracles.spec import CommandSpec, PythonSpec

_PROTOCOL_HINT = "the command must keep reading lines, and print and flush a line for each"
_WORKER_SCRIPT = Path(__file__).with_name("function_worker.py")


@contextmanager
def open_command_oracle(spec: CommandSpec, timeout: float) -> Iterator[Oracle]:
    """Start the command of `spec`, and yield an oracle that waits `timeout` seconds for a line."""
    # Most programs buffer their output to a pipe, but flush each line to a terminal.
    with start_process(spec.argv, use_terminal=True) as process:

        def send_query(query: str) -> str:
            if "\n" in query or "\r" in query:
                raise OracleError("a command cannot be sent a query that has a line break")
            answer = process.request_line(query.encode(), timeout, _PROTOCOL_HINT)
            return answer.decode("utf-8-sig").removesuffix("\r")

        yield send_query
        process.wait_for_exit(timeout)


@contextmanager
def open_python_oracle(spec: PythonSpec, timeout: float) -> Iterator[Oracle]:
    """Load the function of `spec` in a worker process, and yield an oracle that calls it.

    In its own process, the function can be stopped after `timeout` seconds and cannot crash this
    one.
    """
    directory = Path.cwd()
    module = spec.module
    if module.endswith(".py"):
        directory /= Path(module).parent
        module = Path(module).stem
    with start_process([sys.executable, "-P", str(_WORKER_SCRIPT)]) as process:

        def send_request(request: object) -> Any:
            reply = json.loads(process.request_line(json.dumps(request).encode(), timeout))
            if "error" in reply:
                raise OracleError(reply["error"])
            return reply["answer"]

        search_path = [str(directory), *map(str, sys.path)]
        try:
            send_request([search_path, module, spec.function])
        except OracleError as error:
            cause = f"cannot load the oracle python:{spec.module}:{spec.function}: {error.cause}"
            error_type = OracleError if process.stopped else InputError  # a crash, or a bad name
            raise error_type(cause, hint=error.hint) from error
        yield send_request
