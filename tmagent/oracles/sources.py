"""From an oracle spec to an oracle that can be called."""

from contextlib import AbstractContextManager, nullcontext

from tmagent.errors import InputError, check_range
from tmagent.options import DEFAULTS
from tmagent.oracles.builtin import BUILTINS
from tmagent.oracles.programs import open_command_oracle, open_python_oracle
from tmagent.oracles.protocol import Oracle
from tmagent.oracles.spec import (
    BuiltinSpec,
    CommandSpec,
    MachineSpec,
    McpSpec,
    OracleSpec,
    PythonSpec,
    parse_oracle_spec,
)

MAX_TIMEOUT = 10**6


def open_oracle(
    spec: str | OracleSpec, timeout: float = DEFAULTS.oracle_timeout
) -> AbstractContextManager[Oracle]:
    """Return a context manager for the oracle that `spec` names.

    Entering it starts the oracle's process, if it has one, and exiting stops that process.

    Args:
        spec: Any SPEC that `--oracle` takes except `machine:`, as text or parsed.
        timeout: The seconds allowed for starting and for each call. 0 disables the timeout.

    Raises:
        InputError: `spec` is unusable, or `timeout` is out of range.
    """
    check_range("an oracle's timeout in seconds", timeout, 0, MAX_TIMEOUT, "0 is no limit")
    if isinstance(spec, str):
        spec = parse_oracle_spec(spec)
    match spec:
        case BuiltinSpec(name):
            return nullcontext(BUILTINS[name])
        case PythonSpec():
            return open_python_oracle(spec, timeout)
        case CommandSpec():
            return open_command_oracle(spec, timeout)
        case McpSpec():
            from tmagent.oracles.mcp_tool import open_mcp_oracle

            return open_mcp_oracle(spec, timeout)
        case MachineSpec():
            hint = "bind it to a run: tmagent.run(..., oracles={NAME: SPEC})"
            raise InputError("open_oracle cannot open a machine: spec", hint=hint)
