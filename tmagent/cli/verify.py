"""`tmagent verify`."""

from dataclasses import asdict
from typing import Annotated, Literal

from typer import Exit, Option

import tmagent
from tmagent.cli import options as flags
from tmagent.cli.output import create_console, print_result
from tmagent.cli.study import RequestOptions
from tmagent.cli.verify_model import ChatModelOptions, is_chat_model_selected, verify_chat_model
from tmagent.errors import InputError
from tmagent.options import DEFAULTS, Options


@flags.with_options("encoding", "window", *flags.ENGINE)
def verify(
    machine: flags.MachineArgument,
    options: Options,
    weights: flags.WeightsOption = None,
    all_machines: Annotated[
        bool, Option("--all-machines", help="Prove the weights for every machine of this size.")
    ] = False,
    dtype: Annotated[
        Literal["float16", "bfloat16", "float32"] | None,
        Option(help="Compute in this type. By default, as a run does."),
    ] = None,
    max_contexts: Annotated[
        int,
        Option(
            min=1, metavar="N", help="Enumerate up to N contexts, and prove more with a solver."
        ),
    ] = 2_000_000,
    method: Annotated[
        Literal["enumeration", "symbolic", "sampling"] | None,
        Option(help="Try only this method. If it gives no answer, a sample is tested."),
    ] = None,
    solver_timeout: Annotated[
        float, Option(min=0, metavar="SECONDS", help="The solver's time limit. 0 disables it.")
    ] = 30,
    seed: Annotated[int, Option(min=0, help="The seed of the sample.")] = 0,
    format: flags.FormatOption = None,
    as_json: flags.JsonOption = False,
    *,
    chat: ChatModelOptions,
    requests: RequestOptions,
) -> None:
    """Prove that the weights, or a chat model, run the machine on every context.

    Example: tmagent verify bb5
    """
    if is_chat_model_selected(chat, requests):
        has_run_options = options.encoding or options.window or options.engine != DEFAULTS.engine
        if weights or all_machines or dtype or method or has_run_options:
            cause = "--base-url proves a chat model, so the options for weights do not apply"
            raise InputError(cause, hint="remove --weights, --window, --method and the like")
        is_proved = verify_chat_model(machine, format, options.model, chat, requests, as_json)
        raise Exit(0 if is_proved else 1)
    if options.model is not None and "://" not in str(options.engine):
        # Proving the compiled weights instead would look like a proof of that model.
        raise InputError("--model needs the address of its server", hint="add --base-url URL")

    from tmagent.verification.report import format_verification
    from tmagent.view.progress import show_progress

    source, _ = flags.MachineArguments(machine, weights=weights, format=format).read()
    with show_progress(create_console(stderr=True), "contexts") as progress:
        result = tmagent.verify(
            source,
            options,
            all_machines=all_machines,
            dtype=dtype,
            max_contexts=max_contexts,
            method=method,
            solver_timeout=solver_timeout,
            seed=seed,
            progress=progress.update,
        )
    print_result(asdict(result) if as_json else format_verification(result))
    raise Exit(1 if result.counterexample else 0)
