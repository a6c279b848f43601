"""`tmagent train`."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import tmagent
from tmagent.cli import options as flags
from tmagent.cli.output import create_console, print_result
from tmagent.errors import InputError, SourceLocation, warn
from tmagent.files import check_writable, get_output_suffix
from tmagent.view.figures import prepare_plot


@dataclass
class TrainingOptions:
    """The flags that are passed to `tmagent.train` under the same names."""

    seed: Annotated[int, Option(min=0, help="The seed of everything random.")] = 0
    window: flags.WindowOption = None
    head_width: Annotated[int | None, Option(min=1, metavar="N", help="Dimensions of a head.")] = (
        None
    )
    units: Annotated[int | None, Option(min=1, metavar="N", help="Units of a ReLU network.")] = None
    learning_rate: Annotated[float, Option(metavar="RATE", help="The peak learning rate.")] = 0.004
    max_updates: Annotated[int, Option(min=1, metavar="N", help="Stop after N updates.")] = 21_000


@flags.with_options()
def train(
    machine: Annotated[
        str | None, Argument(metavar="MACHINE", help="Learn from this machine's contexts.")
    ] = None,
    *,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write F.safetensors or F.npz.")
    ] = None,
    random: Annotated[
        int | None, Option(min=1, metavar="N", help="Learn from N random machines.")
    ] = None,
    like: Annotated[
        str | None, Option(metavar="MACHINE", help="The size of the random machines.")
    ] = None,
    training_options: TrainingOptions,
    plot: Annotated[Path | None, Option(metavar="F.png", help="Draw the loss.")] = None,
    format: flags.FormatOption = None,
    as_json: flags.JsonOption = False,
) -> None:
    """Learn the weights by gradient descent, and verify them.

    Example: tmagent train --random 200 --like bb5 -o five.safetensors
    """
    source = like if machine is None else machine
    if source is None or (like is not None and (machine is not None or not random)):
        raise InputError("give either MACHINE, or --random N --like MACHINE")
    flags.check_file_conflicts([source], [output, plot])
    if output:
        get_output_suffix(output, "weight file", (".safetensors", ".npz"))
        check_writable(output)
    loaded = tmagent.load(source, format)
    save_plot = prepare_plot(plot)

    from tmagent.training.report import draw_loss, render_training, summarize_training
    from tmagent.view.progress import Progress, show_progress

    @cache
    def get_progress(unit: str) -> Progress:
        """Replace the previous stage's display on the first call with a new `unit`."""
        display_stack.close()
        return display_stack.enter_context(show_progress(create_console(stderr=True), unit))

    with ExitStack() as display_stack:
        training = tmagent.train(
            loaded,
            random=random or 0,
            **vars(training_options),
            watch=lambda round: get_progress("updates").update(
                round.updates, round.planned, f"largest error {round.error:.3f}"
            ),
            progress=lambda done, total: get_progress("contexts verified").update(done, total),
        )
    if output and output.is_file() and training.verification.counterexample:
        failed_path = output.with_stem(f"{output.stem}.failed")
        warn(
            f"training failed, so its weights go to {failed_path.name} instead",
            SourceLocation(str(output)),
        )
        output = failed_path
    if output:
        tmagent.save_weights(training.program, output)
    save_plot(draw_loss, training)
    print_result(summarize_training(training) if as_json else render_training(training))
    for path in () if as_json else filter(None, (output, plot)):
        print_result(f"wrote {path}")
    if not (output or as_json):
        print_result(
            "the weights were not saved; the same command with -o F.safetensors saves them"
        )
    raise Exit(1 if training.verification.counterexample else 0)
