"""`tmagent eval`."""

from functools import partial
from typing import Annotated

from typer import Option

import tmagent
from tmagent.cli import options as flags
from tmagent.cli.output import create_console
from tmagent.cli.study import (
    BaseUrlOption,
    ModelsOption,
    RequestOptions,
    RulesOption,
    StructuredOption,
    StudyOptions,
    TaskOptions,
    WindowsOption,
    split_modes,
)
from tmagent.options import Options

_MODES_HELP = (
    "Some of direct, full, retrieval, last:K and python:MODULE:FUNCTION. "
    "By default the first three."
)


@flags.with_options("tape", "oracles", "oracle_timeout")
def eval(
    machine: flags.MachineArgument,
    *,
    models: ModelsOption,
    base_url: BaseUrlOption,
    memory: Annotated[list[str] | None, Option(metavar="MODES", help=_MODES_HELP)] = None,
    rules: RulesOption = "all",
    window: WindowsOption = None,
    tasks: TaskOptions,
    seed: Annotated[int, Option(metavar="N", help="For --lengths, --random and --rename.")] = 0,
    votes: Annotated[
        int, Option(min=1, metavar="N", help="Ask N times a step and take the majority.")
    ] = 1,
    structured: StructuredOption = True,
    requests: RequestOptions,
    run: StudyOptions,
    live: Annotated[bool, Option(help="Show each of a model's runs as it goes.")] = False,
    options: Options,
    format: flags.FormatOption = None,
) -> None:
    """Have a language model take a machine's steps, and measure how long it stays correct.

    Example: tmagent eval binary_add --model smollm2 --base-url http://127.0.0.1:8080/v1
    """
    from tmagent.studies.evaluation import Evaluation, plot, report, summary
    from tmagent.view.live.playback import run_live_view

    outputs = [requests.cache, run.trace, run.plot]
    flags.check_file_conflicts([machine, tasks.inputs_file], outputs, options)
    task_arguments = tasks.to_arguments(tmagent.load(machine, format))
    console = create_console(stderr=True)
    with requests.open_endpoints(models, base_url, structured=structured) as endpoints:
        study = Evaluation(
            models=endpoints,
            memory=split_modes(memory),
            rules=rules,
            windows=flags.parse_windows(window),
            votes=votes,
            temperature=run.temperature,
            seed=seed,
            jobs=run.jobs,
            **task_arguments,
            **options.select_fields("tape", "oracles", "oracle_timeout"),
        )
        study.listeners.append(partial(report.print_trial_outcome, console, study))
        with run.open_outputs(study, report.render_evaluation, plot.draw_evaluation):
            console.print(summary.render_plan(study), soft_wrap=True)
            if not study.recall_step_count:
                console.print(report.NO_RECALL_NOTE, style="yellow", soft_wrap=True)
            if live:
                study.run(lambda agent: run_live_view(agent, console))
            else:
                with summary.show_call_progress(study, console):
                    study.run()
