"""`tmagent tradeoff`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import tmagent
from tmagent.cli import options as flags
from tmagent.cli.output import create_console, print_result
from tmagent.options import Options
from tmagent.view.figures import prepare_plot

_MAX_STEPS_HELP = (
    "Stop after N steps; 0 is no limit. By default 100,000,000; 100,000 with --tape, "
    "and 500 with --engine URL."
)


@flags.with_options(*flags.ENGINE, "oracles")
def tradeoff(
    machine: flags.MachineArgument = "bb4",
    *,
    window: Annotated[
        list[str] | None, Option(metavar="L[,L...]", help="The windows. By default 1,2,4,8.")
    ] = None,
    input: flags.InputOption = None,
    input_file: flags.InputFileOption = None,
    max_steps: Annotated[int | None, Option(min=0, metavar="N", help=_MAX_STEPS_HELP)] = None,
    tape: Annotated[
        str | None,
        Option(metavar="URL", help="Time a real run of each row there, keeping nothing."),
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="F.png", help="Also draw it: PNG, SVG or PDF.")
    ] = None,
    options: Options,
    format: flags.FormatOption = None,
    as_json: flags.JsonOption = False,
) -> None:
    """Show how many accesses a longer context saves.

    Example: tmagent tradeoff bb5 --window 4,16,64
    """
    from tmagent.machine.lint import warn_about_input
    from tmagent.studies.tradeoff.report import draw_tradeoff, render_tradeoff_table
    from tmagent.studies.tradeoff.rows import DEFAULT_WINDOWS
    from tmagent.view.progress import show_progress

    flags.check_file_conflicts([machine, input_file], [plot], options)
    windows = flags.parse_windows(window) or DEFAULT_WINDOWS
    loaded = tmagent.load(machine, format)
    text = flags.read_input_text(input, input_file)
    warn_about_input(loaded, text)
    settings = options.select_fields(*flags.ENGINE, "oracles")
    settings.update(max_steps=max_steps, tape=tape)
    save_plot = prepare_plot(plot)
    with show_progress(create_console(stderr=True), "rows") as progress:
        rows = tmagent.tradeoff(loaded, text, windows=windows, progress=progress.update, **settings)
    save_plot(draw_tradeoff, loaded.name, rows)
    print_result(
        [row.to_dict() for row in rows]
        if as_json
        else render_tradeoff_table(loaded.name, rows, create_console().width)
    )
