"""`tmagent test`."""

import sys
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from tmagent.cli.options import JsonOption, check_file_conflicts, with_options
from tmagent.cli.output import create_console
from tmagent.errors import InputError, RunError
from tmagent.options import Options
from tmagent.view.figures import prepare_plot

_MAX_STEPS_HELP = (
    "Stop each case after N steps; 0 is no limit. By default 1,000,000, or 100,000,000 for a "
    "Python program."
)


@dataclass
class GradingFlags:
    """The flags that say what is expected of a machine. Each is a keyword of `run_batch`."""

    cases: Annotated[
        Path | None, Option(metavar="F.csv", help="A table of input, verdict and tape.")
    ] = None
    against: Annotated[
        str | None, Option(metavar="MACHINE", help="A solution to match on short inputs.")
    ] = None
    up_to: Annotated[
        int | None, Option(metavar="N", help="Try all valid inputs of up to N symbols.")
    ] = None
    alphabet: Annotated[
        str | None,
        Option(metavar="TEXT", help="The input symbols, such as 01. By default the solution's."),
    ] = None
    input_pattern: Annotated[
        str | None,
        Option(metavar="REGEX", help="What valid inputs match in full. By default the solution's."),
    ] = None
    compare: Annotated[
        Literal["verdicts", "tapes", "language"] | None,
        Option(help="What must equal the solution's. By default what the solution declares."),
    ] = None
    left_end: Annotated[
        Literal["stay", "reject"] | None,
        Option(help="Give every machine a one-way tape, whose left end does this."),
    ] = None


@with_options("engine", "oracles")
def test(
    paths: Annotated[
        list[str],
        Argument(
            metavar="PATH",
            help="Machines, directories, zip archives, or lists of bbchallenge strings.",
        ),
    ],
    *,
    grading: GradingFlags,
    accept: Annotated[
        list[str] | None, Option(metavar="STATE", help="Halting in this state means accept.")
    ] = None,
    reject: Annotated[
        list[str] | None, Option(metavar="STATE", help="Halting in this state means reject.")
    ] = None,
    output: Annotated[
        list[Path] | None,
        Option("--output", "-o", metavar="F", help="Write F.csv, F.json or F.xml (JUnit)."),
    ] = None,
    feedback: Annotated[
        Path | None, Option(metavar="DIR", help="Write a report for each submission's author.")
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="F.png", help="Draw most steps against input length.")
    ] = None,
    jobs: Annotated[
        int, Option("--jobs", "-j", metavar="N", help="Use N processes of this computer.")
    ] = 1,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Use a Dask cluster.")] = None,
    max_steps: Annotated[int | None, Option(min=0, metavar="N", help=_MAX_STEPS_HELP)] = None,
    options: Options,
    as_json: JsonOption = False,
) -> None:
    """Grade many machines by their tests, a table or a solution.

    Example: tmagent test submissions.zip --against solution.tm -o grades.csv --feedback feedback
    """
    from tmagent.grading.batch import run_batch
    from tmagent.grading.feedback import FeedbackWriter
    from tmagent.grading.plot import StepPlot
    from tmagent.grading.report_files import JsonWriter, ReportWriter, open_report_file
    from tmagent.grading.results import Summary
    from tmagent.grading.terminal import TerminalWriter
    from tmagent.view.progress import show_progress

    if scheduler is not None:  # Dask logs a traceback for each failure that it also raises
        import logging

        logging.disable(logging.ERROR)
    report_paths = output or []
    check_file_conflicts([*paths, grading.cases, grading.against], [*report_paths, plot], options)
    run_options = options.select_fields("engine", "oracles")
    if max_steps is not None:
        run_options["max_steps"] = max_steps
    batch = run_batch(
        paths,
        **vars(grading),
        accept=accept or (),
        reject=reject or (),
        diagnose=feedback is not None,
        jobs=jobs,
        scheduler=scheduler,
        ignore=[*report_paths, *filter(None, [plot, feedback])],
        **run_options,
    )
    summary = Summary(batch.description, has_solution=batch.solution is not None)
    stdout_writer = (
        JsonWriter(sys.stdout, summary) if as_json else TerminalWriter(create_console(), summary)
    )
    writers: list[ReportWriter] = [stdout_writer]
    save_plot = prepare_plot(plot)
    step_plot = StepPlot()
    if plot:
        writers.append(step_plot)
    if feedback:
        comparison = batch.solution.public_description if batch.solution else batch.description
        writers.append(FeedbackWriter(feedback, paths, comparison))
    try:
        with ExitStack() as stack:
            for path in report_paths:
                writers.append(stack.enter_context(open_report_file(path, summary)))
            progress_console = create_console(stderr=True)
            progress_console.quiet = as_json and sys.stdout.isatty()  # they would share a screen
            progress = stack.enter_context(show_progress(progress_console, "machines"))
            for reports in stack.enter_context(closing(batch)).chunks:
                summary.add_reports(reports)
                for writer, report in product(writers, reports):
                    writer.add_report(report)
                progress.update(summary.machine_count, note=f"{summary.problem_count:,} wrong")
            if not summary.machine_count:
                hint = "give machines, a directory or zip of them, or a list of bbchallenge strings"
                raise InputError(f"there is no machine in {', '.join(paths)}", hint=hint)
        save_plot(step_plot.draw_curves, batch.solution)
    except KeyboardInterrupt, RunError:
        summary.interrupted = True
        raise
    finally:
        if summary.status_counts:
            stdout_writer.finish_batch()
    raise Exit(1 if summary.problem_count else 0)
