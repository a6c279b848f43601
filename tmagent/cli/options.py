"""Arguments and options that several commands share."""

import copy
import functools
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

import tmagent
from tmagent.errors import InputError, SourceLocation
from tmagent.files import read_text
from tmagent.options import DEFAULTS, Options
from tmagent.tapes.url import parse_tape_url

_MACHINE_HELP = "A machine file, a Python program, a bundled name or a bbchallenge string."
_FORMAT_HELP = (
    "The machine's format: tm, turingmachine-io, morphett, jflap, tmsimulator, automatarium "
    "or bbchallenge. By default it is detected from the content."
)
_ENGINE_HELP = (
    "What computes each step: numpy, native, auto (native on long runs), or the base URL of a "
    "server that runs this machine as a language model."
)
_ORACLE_HELP = (
    "Bind an oracle to a built-in, machine:FILE, python:MODULE:FUNCTION, cmd:COMMAND "
    "or mcp:COMMAND#TOOL."
)

MachineArgument = Annotated[str, Argument(metavar="MACHINE", help=_MACHINE_HELP)]
FormatOption = Annotated[str | None, Option(metavar="NAME", help=_FORMAT_HELP)]
LeftEndOption = Annotated[
    Literal["stay", "reject"] | None,
    Option(help="Make the tape one-way: a move left from the first cell stays, or rejects."),
]
InputOption = Annotated[
    str | None,
    Option("--input", "-i", metavar="TEXT", help="The input. By default the machine's own."),
]
InputFileOption = Annotated[
    Path | None, Option(metavar="FILE", help="Read the input from this file.")
]
WeightsOption = Annotated[Path | None, Option(metavar="FILE", help="Use the weights in this file.")]
WindowOption = Annotated[
    int | None, Option(min=1, metavar="L", help="Use 4L + rules + 2 tokens instead of six.")
]
LiveOption = Annotated[
    bool | None, Option(help="Show the run as it goes. By default, on a terminal.")
]
TraceOption = Annotated[Path | None, Option(metavar="F.jsonl", help="Write every event to a file.")]
JsonOption = Annotated[bool, Option("--json", help="Print the result as one JSON value.")]

# The command-line flag of each field of `Options`.
_FLAGS: dict[str, Any] = {
    "encoding": Annotated[
        Literal["compact", "paper"] | None,
        Option(help="How tokens are embedded. By default compact."),
    ],
    "window": WindowOption,
    "policy": Annotated[
        Literal["fixed", "lazy"] | None,
        Option(help="Refill the window every L steps (fixed) or only when needed."),
    ],
    "engine": Annotated[str, Option(metavar="NAME|URL", help=_ENGINE_HELP)],
    "model": Annotated[str | None, Option(metavar="NAME", help="The model's name at that server.")],
    "tape": Annotated[
        str, Option(metavar="URL", help="memory, vector, sqlite:FILE or redis://HOST:PORT/DB.")
    ],
    "max_steps": Annotated[
        int, Option(min=0, metavar="N", help="Stop after N steps; 0 is no limit.")
    ],
    "oracles": Annotated[
        list[str] | None, Option("--oracle", metavar="NAME=SPEC", help=_ORACLE_HELP)
    ],
    "max_calls": Annotated[
        int | None, Option(min=0, metavar="T", help="Allow at most T oracle calls.")
    ],
    "max_query": Annotated[
        int | None, Option(min=0, metavar="N", help="Allow queries of up to N characters.")
    ],
    "oracle_timeout": Annotated[
        float, Option(min=0, metavar="SECONDS", help="The timeout of one oracle call.")
    ],
}

# Groups of fields that commands accept together.
CONTEXT = "encoding", "window", "policy"
ENGINE = "engine", "model"
BUDGETS = "max_calls", "max_query", "oracle_timeout"
ORACLES = "oracles", *BUDGETS

type CommandFunction = Callable[..., None]
type Files = Iterable[Path | str | None]


def with_options(*fields: str, **defaults: Any) -> Callable[[CommandFunction], CommandFunction]:
    """Return a decorator that expands each dataclass parameter of a command into flags.

    The command is called with the dataclasses, built from the flags' values. Any dataclass but
    `Options` contributes one flag for each of its fields.

    Args:
        fields: The fields of `Options` that become flags.
        defaults: More fields of `Options` that become flags, with this command's default values.
    """
    default_options = copy.replace(DEFAULTS, **defaults)

    def list_flags(group_type: Any) -> list[Parameter]:
        if group_type is not Options:
            return list(signature(group_type).parameters.values())
        return [
            Parameter(
                name,
                Parameter.KEYWORD_ONLY,
                default=getattr(default_options, name),
                annotation=_FLAGS[name],
            )
            for name in (*defaults, *fields)
        ]

    def build_options(oracles: list[str] | None = None, **values: Any) -> Options:
        return copy.replace(default_options, oracles=_parse_oracle_bindings(oracles), **values)

    def decorator(command: CommandFunction) -> CommandFunction:
        parameters = signature(command).parameters
        flag_groups = {
            name: list_flags(parameter.annotation)
            for name, parameter in parameters.items()
            if is_dataclass(parameter.annotation)
        }

        @functools.wraps(command)
        def wrapper(**arguments: Any) -> None:
            for name, flags in flag_groups.items():
                group_type = parameters[name].annotation
                build_group = build_options if group_type is Options else group_type
                values = {flag.name: arguments.pop(flag.name) for flag in flags}
                arguments[name] = build_group(**values)
            command(**arguments)

        all_flags = [
            flag.replace(kind=Parameter.KEYWORD_ONLY)
            for name, parameter in parameters.items()
            for flag in flag_groups.get(name, [parameter])
        ]
        vars(wrapper)["__signature__"] = Signature(all_flags)
        wrapper.__annotations__ = {flag.name: flag.annotation for flag in all_flags}
        return wrapper

    return decorator


@dataclass
class MachineArguments:
    """The arguments that select a machine, its weights and its input."""

    machine: MachineArgument
    input: InputOption = None
    input_file: InputFileOption = None
    weights: WeightsOption = None
    format: FormatOption = None
    left_end: LeftEndOption = None

    @property
    def files(self) -> Files:
        """The paths that `read` may open."""
        return [self.machine, self.input_file, self.weights]

    def read(self) -> tuple[tmagent.Machine | tmagent.Program, str | None]:
        """Return the machine, or its program if weights are given, and the input text."""
        text = read_input_text(self.input, self.input_file)
        machine = load_machine(self.machine, self.format, self.left_end)
        return tmagent.load_weights(self.weights, machine) if self.weights else machine, text


def load_machine(name: str, format: str | None, left_end: str | None = None) -> tmagent.Machine:
    """Return the machine that MACHINE (`name`), `--format` and `--left-end` select."""
    machine = tmagent.load(name, format)
    return machine if left_end is None else machine.replace(left_end=left_end)


def read_input_text(text: str | None, file: Path | None) -> str | None:
    """Return the input from `--input` (`text`) or `--input-file` (`file`), or None."""
    if file is not None and text is not None:
        raise InputError("--input and --input-file cannot be used together")
    return text if file is None else read_text(file).rstrip("\n")


def parse_windows(values: list[str] | None) -> list[int]:
    """Return the window sizes in the `values` of a repeatable, comma-separated `--window`."""
    text = ",".join(values or ())
    words = text.replace(",", " ").split()
    if (values and not words) or not all(re.fullmatch(r"[1-9][0-9]{0,8}", word) for word in words):
        hint = "write --window 8 or --window 1,2,4,8, without thousands separators"
        raise InputError(f"--window takes positive integers, not {text!r}", hint=hint)
    return list(map(int, words))


def _parse_oracle_bindings(bindings: list[str] | None) -> dict[str, str]:
    specs = {}
    for binding in bindings or ():
        name, equals, spec = binding.partition("=")
        if not (name and equals and spec):
            raise InputError("--oracle takes NAME=SPEC", hint="such as: --oracle f=python:tools:f")
        if name in specs:
            raise InputError(f"oracle {name!r} is bound twice")
        specs[name] = spec
    return specs


def check_file_conflicts(inputs: Files, outputs: Files, options: Options = DEFAULTS) -> None:
    """Raise `InputError` if an output would overwrite an input or another output.

    The files of the oracles in `options` count as inputs, and its SQLite tape as an output.
    """
    oracle_specs = (options.oracles or {}).values()
    input_paths = [*inputs, *(path for spec in oracle_specs for path in _list_oracle_files(spec))]
    tape_path = parse_tape_url(options.tape).path
    hint = "give each output a file of its own"
    output_paths = set()
    for output in map(Path, filter(None, [tape_path, *outputs])):
        output_location = SourceLocation(str(output))
        for input_path in filter(None, input_paths):
            with suppress(OSError, ValueError):
                if output.is_file() and output.samefile(input_path):
                    raise InputError("this file is both read and written", output_location, hint)
        with suppress(OSError, ValueError):
            if output.is_file() or not output.exists():  # several outputs can share a device
                if output.resolve() in output_paths:
                    raise InputError("this file would be written twice", output_location, hint)
                output_paths.add(output.resolve())


def _list_oracle_files(spec: object) -> list[str]:
    """Return the paths that the oracle `spec` may read."""
    from tmagent.oracles.spec import list_input_files, parse_oracle_spec  # which loads numpy

    with suppress(InputError):  # opening the oracle reports a malformed spec
        return list_input_files(parse_oracle_spec(str(spec)))
    return []
