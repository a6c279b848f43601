"""`tmagent draw`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from tmagent.cli import options as flags
from tmagent.cli.output import print_result
from tmagent.files import get_output_suffix, write_atomically
from tmagent.options import Options
from tmagent.view.figures import PICTURE_SUFFIXES
from tmagent.view.text import format_count

_DOT_SUFFIXES = ".dot", ".gv"
_PAGE_SUFFIXES = ".html", ".htm"
_OUTPUT_HELP = (
    "F.png, F.svg or F.pdf for a space-time diagram; F.dot for a state diagram; "
    "F.html for a page that runs the machine."
)


@flags.with_options("max_steps", *flags.ENGINE, *flags.ORACLES)
def draw(
    arguments: flags.MachineArguments,
    output: Annotated[Path, Option("--output", "-o", help=_OUTPUT_HELP)],
    options: Options,
    as_json: flags.JsonOption = False,
) -> None:
    """Draw a run or a state diagram, or write a page that runs the machine.

    Example: tmagent draw bb4 -o bb4.png
    """
    flags.check_file_conflicts(arguments.files, [output], options)
    suffixes = *PICTURE_SUFFIXES, *_DOT_SUFFIXES, *_PAGE_SUFFIXES
    suffix = get_output_suffix(output, "diagram", suffixes)
    if suffix in _DOT_SUFFIXES:
        from tmagent.formats.dot_writer import write_dot

        machine = flags.load_machine(arguments.machine, arguments.format, arguments.left_end)
        with write_atomically(output) as temporary_path:
            temporary_path.write_text(write_dot(machine), encoding="utf-8")
        summary = {"states": len(machine.states)}
        description = "a state diagram for Graphviz"
    elif suffix in _PAGE_SUFFIXES:
        from tmagent.export.html.page import write_page

        page = write_page(*arguments.read(), options.max_steps, arguments.machine).encode()
        with write_atomically(output) as temporary_path:
            temporary_path.write_bytes(page)
        summary = {"bytes": len(page)}
        description = "a page that runs the machine in a browser"
    else:
        from tmagent.view.spacetime.diagram import draw_space_time

        source, text = arguments.read()
        history = draw_space_time(source, output, text, options)
        result = history.result
        summary = result.to_dict() | {"rows": len(history.rows), "interval": history.interval}
        description = f"{result.verdict} after {format_count(result.steps, 'step')}"
    print_result(
        {"output": str(output), **summary} if as_json else f"wrote {output} ({description})"
    )
