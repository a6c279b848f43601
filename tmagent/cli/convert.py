"""`tmagent convert` and `tmagent machines`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

import tmagent
from tmagent.cli import options as flags
from tmagent.cli.output import print_diagnostic, print_result
from tmagent.errors import InputError, SourceLocation
from tmagent.files import read_text, write_atomically

# The writers are looked up by name, so that only the one in use is imported.
_WRITER_NAMES = {
    ".jff": "write_jflap",
    ".yaml": "write_turingmachine_io",
    ".yml": "write_turingmachine_io",
}
_READ_ONLY_SUFFIXES = ".morphett", ".tmsimulator", ".xml", ".json", ".py"


def convert(
    machine: flags.MachineArgument,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="F", help="Write F.tm, F.jff or F.yaml.")
    ] = None,
    one_tape: Annotated[
        bool, Option("--one-tape", help="Reduce it to one tape, with the same results.")
    ] = False,
    universal: Annotated[
        bool,
        Option("--universal", help="Encode it and its input as an input for `universal`."),
    ] = False,
    input: flags.InputOption = None,
    input_file: flags.InputFileOption = None,
    format: flags.FormatOption = None,
    left_end: flags.LeftEndOption = None,
    json: flags.JsonOption = False,
) -> None:
    """Write a machine as .tm, JFLAP .jff or turingmachine.io .yaml.

    Example: tmagent convert 1RB1LB_1LA1RZ -o beaver.jff
    """
    suffix = output.suffix.lower() if output else ""
    if universal and suffix in (".tm", *_WRITER_NAMES, *_READ_ONLY_SUFFIXES):
        cause = "--universal writes an input, not a machine"
        raise InputError(cause, SourceLocation(str(output)), "end the name in .txt")
    if suffix in _READ_ONLY_SUFFIXES:
        hint = "end the name in .tm, .jff (JFLAP) or .yaml (turingmachine.io)"
        raise InputError("this format cannot be written", SourceLocation(str(output)), hint)
    flags.check_file_conflicts([machine, input_file], [output])
    loaded = flags.load_machine(machine, format, left_end)
    if (input_text := flags.read_input_text(input, input_file)) is not None:
        loaded = loaded.replace(input=input_text)
    if universal:
        encoding = tmagent.encode_for_universal(loaded)
        text = encoding.input + "\n"
        summary = {"name": loaded.name, "input": encoding.input, "codes": encoding.codes}
        if not json:
            _print_codes(encoding.codes, loaded)
    else:
        if one_tape:
            loaded = tmagent.reduce_to_one_tape(loaded)
        text = getattr(tmagent, _WRITER_NAMES.get(suffix, "write_tm"))(loaded)
        summary = {"name": loaded.name, "tm": tmagent.write_tm(loaded)} if json else {}
    if output:
        with write_atomically(output) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8")
    if json:
        print_result(summary)
    elif not output:
        sys.stdout.buffer.write(text.encode())  # a .tm file is UTF-8, whatever the locale


def _print_codes(codes: dict[str, str], machine: tmagent.Machine) -> None:
    """Print how the symbols of `machine` appear on the tape of `universal`, if they differ."""
    symbols = machine.extend_alphabet(machine.parse_input()[0]).alphabet
    if any(codes[symbol] != symbol for symbol in symbols):
        entries = ", ".join(f"{symbol!r} is {codes[symbol]}" for symbol in symbols)
        print_diagnostic("note", f"on the tape of universal, {entries}", "dim")


def machines(json: flags.JsonOption = False) -> None:
    """List the bundled machines, which every command takes by name.

    Example: tmagent machines
    """
    from rich.table import Column, Table

    from tmagent.formats.load import get_bundled_paths, load

    rows = []
    for name, path in get_bundled_paths().items():
        machine = load(path)
        first_line = read_text(path).partition("\n")[0]
        rows.append(
            {
                "name": name,
                "tapes": machine.tapes,
                "states": len(machine.states),
                "symbols": len(machine.alphabet),
                "summary": first_line.lstrip('# "').removesuffix('"""'),
                "input": machine.input,
                "file": str(path),
            }
        )
    number_columns = (Column(header, justify="right") for header in ("tapes", "states"))
    table = Table(
        Column("name", no_wrap=True), *number_columns, "summary", box=None, pad_edge=False
    )
    for row in rows:
        table.add_row(*(str(row[str(column.header)]) for column in table.columns))
    print_result(rows if json else table)
