"""`tmagent dataset`."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

import tmagent
from tmagent.cli import options as flags
from tmagent.cli.output import print_result
from tmagent.cli.study import RulesOption, TaskOptions, WindowsOption, split_modes
from tmagent.errors import InputError
from tmagent.files import write_atomically
from tmagent.options import Options
from tmagent.view.text import format_count

_DEFAULT_MAX_PAIRS = 20_000


@dataclass
class PromptOptions:
    """The options that select the prompts of a .jsonl data set."""

    all_contexts: Annotated[
        bool, Option("--all-contexts", help="Write every six-token prompt, instead of runs.")
    ] = False
    memory: Annotated[
        list[str] | None, Option(metavar="MODES", help="As in `eval`. By default retrieval.")
    ] = None
    rules: RulesOption = "all"
    window: WindowsOption = None


@dataclass
class ArrayOptions:
    """The options of a .npz data set and of its circuit."""

    circuit: Annotated[
        Path | None, Option(metavar="F.json", help="Write the causal circuit on the pairs.")
    ] = None
    weights: flags.WeightsOption = None
    max_pairs: Annotated[
        int, Option(min=1, metavar="N", help="With more than N pairs, sample.")
    ] = _DEFAULT_MAX_PAIRS


@flags.with_options("encoding", "oracles", "oracle_timeout")
def dataset(
    machine: flags.MachineArgument,
    *,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="F", help="F.npz for arrays, or F.jsonl for chat rows."),
    ] = None,
    prompts: PromptOptions,
    tasks: TaskOptions,
    arrays: ArrayOptions,
    options: Options,
    seed: Annotated[int, Option(min=0, metavar="N", help="Chooses the sample.")] = 0,
    format: flags.FormatOption = None,
    as_json: flags.JsonOption = False,
) -> None:
    """Write training data: contexts with their labels, or prompts with their right replies.

    Example: tmagent dataset binary_inc --lengths 1-8 -o inc.jsonl
    """
    inputs = [machine, arrays.weights, tasks.inputs_file]
    flags.check_file_conflicts(inputs, [output, arrays.circuit], options)
    if output and output.suffix.lower() == ".jsonl":
        if arrays != ArrayOptions() or options.encoding:
            cause = "--circuit, --weights, --max-pairs and --encoding do not apply to chat rows"
            raise InputError(cause, hint="write F.npz, or remove these options")
        source = tmagent.load(machine, format)
        row_count = _write_chat_rows(source, output, prompts, tasks, options, seed)
        summary = f"{source.name}: wrote {format_count(row_count, 'row')} to {output}"
        print_result({"machine": source.name, "rows": row_count} if as_json else summary)
        return
    if prompts != PromptOptions() or tasks != TaskOptions() or options.oracles:
        cause = "options such as --memory, --lengths and --all-contexts select chat rows"
        raise InputError(cause, hint="add -o F.jsonl")
    _write_arrays(machine, format, output, arrays, options, seed, as_json)


def _write_chat_rows(
    machine: tmagent.Machine,
    output: Path,
    prompts: PromptOptions,
    tasks: TaskOptions,
    options: Options,
    seed: int,
) -> int:
    from tmagent.studies.evaluation.training_rows import (
        iter_context_rows,
        iter_run_rows,
        write_rows,
    )

    modes = split_modes(prompts.memory)
    if not prompts.all_contexts:
        rows = iter_run_rows(
            memory=modes,
            rules=prompts.rules,
            windows=flags.parse_windows(prompts.window),
            seed=seed,
            **tasks.to_arguments(machine),
            **options.select_fields("oracles", "oracle_timeout"),
        )
        return write_rows(output, rows)
    if prompts.window or any(mode.lower() != "retrieval" for mode in modes or ()):
        cause = "--all-contexts lists the prompts of the mode `retrieval` only"
        raise InputError(cause, hint="for other modes, draw runs with --lengths")
    if tasks != TaskOptions():
        cause = "--all-contexts makes no runs, so it takes no options for inputs or steps"
        raise InputError(cause, hint="remove one or the other")
    return write_rows(output, iter_context_rows(machine, prompts.rules))


def _write_arrays(
    machine: str,
    format: str | None,
    output: Path | None,
    arrays: ArrayOptions,
    options: Options,
    seed: int,
    as_json: bool,
) -> None:
    from tmagent.agent import prepare_program

    source, _ = flags.MachineArguments(machine, weights=arrays.weights, format=format).read()
    program = prepare_program(source, None, options.encoding)
    data = tmagent.dataset(program, max_pairs=arrays.max_pairs, seed=seed)
    result = {
        "machine": program.machine.name,
        "contexts": len(data.tokens),
        "complete": data.complete,
        "pairs": len(data.pairs),
        "edges": None,
    }
    coverage = "all" if data.complete else "a sample of"
    contexts = format_count(len(data.tokens), "context")
    pairs = format_count(len(data.pairs), "pair")
    lines = [f"{program.machine.name}: {coverage} {contexts}, and {pairs}"]
    if output:
        data.save(output)
        lines.append(f"wrote {output}")
    if arrays.circuit:
        with write_atomically(arrays.circuit) as temporary_path:
            circuit = tmagent.causal_circuit(program, max_pairs=arrays.max_pairs, seed=seed)
            temporary_path.write_text(json.dumps(circuit, indent=1) + "\n")
        edge_count = len(circuit["edges"])
        result |= {key: circuit[key] for key in ("faithfulness", "ground_truth")}
        result["edges"] = edge_count
        lines.append(f"wrote {arrays.circuit} ({format_count(edge_count, 'causal edge')})")
        percentage = math.floor(10_000 * circuit["faithfulness"]) / 100
        conclusion = "passes" if circuit["ground_truth"] else "fails, so it is not a ground truth"
        lines.append(f"the circuit alone gives {percentage:g}% of sampled steps: it {conclusion}")
    for line in [result] if as_json else lines:
        print_result(line)
