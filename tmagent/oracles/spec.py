"""Oracle specs, such as `python:tools:is_even`. This is the only module that parses one."""

import shlex
from dataclasses import dataclass

from tmagent.errors import InputError
from tmagent.oracles.builtin import BUILTINS


@dataclass(frozen=True)
class BuiltinSpec:
    """The name of a built-in oracle."""

    name: str


@dataclass(frozen=True)
class MachineSpec:
    """`machine:SOURCE`, where SOURCE is a file, a bundled name or a bbchallenge string."""

    source: str


@dataclass(frozen=True)
class PythonSpec:
    """`python:MODULE:FUNCTION`, where MODULE is an importable name or the path of a `.py` file."""

    module: str
    function: str


@dataclass(frozen=True)
class CommandSpec:
    """`cmd:COMMAND`, with the command split into its program and arguments."""

    argv: tuple[str, ...]


@dataclass(frozen=True)
class McpSpec:
    """`mcp:COMMAND#TOOL`, with the server's command split into its program and arguments."""

    argv: tuple[str, ...]
    tool: str


type OracleSpec = BuiltinSpec | MachineSpec | PythonSpec | CommandSpec | McpSpec


def parse_oracle_spec(text: str) -> OracleSpec:
    """Parse the SPEC of `--oracle NAME=SPEC`. No file is read and no process is started.

    >>> parse_oracle_spec("mcp:python 'my server.py'#is_even")
    McpSpec(argv=('python', 'my server.py'), tool='is_even')

    Raises:
        InputError: `text` is of no known kind, or is malformed.
    """
    if text in BUILTINS:
        return BuiltinSpec(text)
    kind, separator, target = text.partition(":")
    match kind.lower():
        case "machine" if separator:
            return MachineSpec(target)
        case "python":
            return _parse_python_target(target)
        case "cmd":
            return CommandSpec(_split_command(target))
        case "mcp":
            return _parse_mcp_target(target)
    raise InputError(
        f"unknown oracle {text!r}",
        hint=f"use a built-in ({', '.join(BUILTINS)}), machine:FILE, python:MODULE:FUNCTION, "
        "cmd:COMMAND or mcp:COMMAND#TOOL",
    )


def list_input_files(spec: OracleSpec) -> list[str]:
    """Return each path that the oracle of `spec` may read, whether or not it exists."""
    match spec:
        case MachineSpec(source):
            return [source]
        case PythonSpec(module):
            return [module, f"{module.replace('.', '/')}.py"]
        case CommandSpec(argv) | McpSpec(argv):
            return list(argv)
        case BuiltinSpec():
            return []


def _parse_python_target(target: str) -> PythonSpec:
    module, _, function = target.rpartition(":")
    if not module or not function:
        hint = "write python:MODULE:FUNCTION, such as python:tools:is_even for tools.py"
        raise InputError(f"{target!r} does not name a module and a function", hint=hint)
    return PythonSpec(module, function)


def _parse_mcp_target(target: str) -> McpSpec:
    command, separator, tool = target.rpartition("#")
    if not separator or not tool.strip():
        hint = "write mcp:COMMAND#TOOL, such as 'mcp:python server.py#is_even'"
        raise InputError("an MCP oracle needs a command and a tool's name", hint=hint)
    return McpSpec(_split_command(command), tool.strip())


def _split_command(command: str) -> tuple[str, ...]:
    """Split `command` by a shell's quoting rules. No other shell syntax applies."""
    try:
        argv = shlex.split(command)
    except ValueError as error:
        raise InputError(f"cannot read the oracle's command: {str(error).lower()}") from error
    if not argv:
        raise InputError("the oracle's command is empty")
    return tuple(argv)
