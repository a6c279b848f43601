"""`tmagent compile`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from typer import Option

import tmagent
from tmagent.cli import options as flags
from tmagent.cli.output import print_result
from tmagent.errors import InputError
from tmagent.files import get_output_suffix
from tmagent.options import Options
from tmagent.view.figures import prepare_plot

_SUFFIXES = ".safetensors", ".npz", ".onnx", ".gguf"


@flags.with_options("encoding", "window")
def compile(
    machine: flags.MachineArgument,
    *,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="Write F.safetensors, F.npz, F.onnx, or a Llama as F.gguf."),
    ] = None,
    hf: Annotated[
        Path | None, Option(metavar="DIR", help="Write a Llama as a Hugging Face directory.")
    ] = None,
    steps: Annotated[
        int | None, Option(metavar="N", help="A Llama's longest run. By default 2,000.")
    ] = None,
    cells: Annotated[
        int | None, Option(metavar="N", help="A Llama's cells are -N to N. By default 256.")
    ] = None,
    options: Options,
    softness: Annotated[
        float, Option(min=0, max=1, metavar="S", help="Softer attention, 0 to 1.")
    ] = 0,
    rotation: Annotated[
        int | None, Option(min=0, metavar="SEED", help="Rotate the residual stream.")
    ] = None,
    plot: Annotated[Path | None, Option(metavar="F.png", help="Draw the weight matrices.")] = None,
    weights: flags.WeightsOption = None,
    format: flags.FormatOption = None,
    left_end: flags.LeftEndOption = None,
    as_json: flags.JsonOption = False,
) -> None:
    """Compile a machine, and show or save its weights.

    Example: tmagent compile binary_inc -o inc.safetensors
    """
    from tmagent.agent import prepare_program
    from tmagent.view.inspection.matrices import draw_weights
    from tmagent.view.inspection.overview import render_overview, summarize_program

    suffix = output and get_output_suffix(output, "weight file", _SUFFIXES)
    flags.check_file_conflicts([machine, weights], [output, plot])
    gguf = output if suffix == ".gguf" else None
    requested_limits = {"steps": steps, "cells": cells}
    limits = {name: value for name, value in requested_limits.items() if value is not None}
    context = options.select_fields("encoding", "window")
    variants = {"softness": softness or None, "rotation": rotation}
    if hf or gguf:
        others = {"weights": weights, "plot": plot, f"output {output}": None if gguf else output}
        _reject_options(context | others | variants, "a Llama")
        _export_llama(
            tmagent.to_llama(flags.load_machine(machine, format, left_end), **limits),
            hf,
            gguf,
            as_json,
        )
        return
    if limits:
        raise InputError(
            "--steps and --cells apply only to a Llama", hint="add --hf DIR or -o F.gguf"
        )
    save_plot = prepare_plot(plot)
    loaded = flags.load_machine(machine, format, left_end)
    if weights:
        _reject_options(variants, "--weights")
        compiled = tmagent.load_weights(weights, loaded)
    else:
        compiled = tmagent.compile(loaded, **context, softness=softness, rotation=rotation)
    program = prepare_program(compiled, **context)  # with the symbols of its own input
    if output:
        (tmagent.save_onnx if suffix == ".onnx" else tmagent.save_weights)(program, output)
    save_plot(draw_weights, program)
    if (output or plot) and not as_json:
        written = " and ".join(str(path) for path in (output, plot) if path)
        size = f"d = {program.layout.width:,}, {program.model.parameter_count:,} weights"
        print_result(f"wrote {written} ({size})")
    else:
        print_result(summarize_program(program) if as_json else render_overview(program))


def _reject_options(options: Mapping[str, object], conflict: str) -> None:
    """Raise `InputError` if one of `options` is set, since none can be combined with `conflict`."""
    for name, value in options.items():
        if value is not None:
            raise InputError(f"--{name} is not for {conflict}", hint="compile it separately")


def _export_llama(
    llama: tmagent.LlamaExport, hf: Path | None, gguf: Path | None, as_json: bool
) -> None:
    written = [str(gguf), str(llama.save_gguf(gguf))] if gguf else []
    if hf:
        llama.save_hf(hf)
        written.append(str(hf))
    if as_json:
        print_result(llama.to_dict() | {"files": written})
        return
    print_result(f"wrote {', '.join(written)}")
    print_result(f"a Llama of {llama.format_summary()}")
    if llama.language.machine.queries:
        print_result("The machine asks an oracle, so this runs only under `run --engine URL`.")
