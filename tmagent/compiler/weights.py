"""Saving a `Program` as a self-contained weight file, and loading it."""

from copy import replace
from typing import Any

from tmagent.compiler.program import Program, assemble_program, compile
from tmagent.compiler.trained import TRAINED, get_layer_jobs
from tmagent.errors import InputError, SourceLocation, suggest_name, warn
from tmagent.files import PathLike
from tmagent.formats.load import load
from tmagent.machine.lowering import lower_machine
from tmagent.machine.model import Machine
from tmagent.transformer.model import Model
from tmagent.transformer.storage import WeightFile, load_model, save_model


def save_weights(source: Program | Model | Machine | PathLike, path: PathLike) -> None:
    """Write a weight file.

    Args:
        source: A program, a controller's model, or anything that `compile` accepts.
        path: The file to write. Its suffix, `.safetensors` or `.npz`, selects the format.

    Raises:
        InputError: `source` cannot be compiled, or `path` cannot be written.
    """
    if isinstance(source, Model):
        save_model(path, source)
    else:
        file = to_weight_file(source if isinstance(source, Program) else compile(source))
        save_model(path, file.model, file.tensors, file.about)


def load_weights(path: PathLike, machine: Machine | PathLike | None = None) -> Program:
    """Read the program in a weight file, with any edits that were made to its tensors.

    Args:
        path: A `.safetensors` or `.npz` file that `save_weights` wrote.
        machine: The machine to run. The file must have been made for it, or trained for every
            machine of its size. By default, the machine that is stored in the file.

    Returns:
        The program.

    Raises:
        InputError: The file is not a complete weight file, or is for another machine.
    """
    file = load_model(path)
    location = SourceLocation(str(path))
    requested_machine = None if machine is None else load(machine)
    try:
        program = from_weight_file(file)
        if requested_machine is not None:
            program = _adapt_to_machine(program, lower_machine(requested_machine))
    except InputError as error:
        raise InputError(error.cause, location, error.hint) from error
    if unused_names := sorted(file.tensors.keys() - program.tensors().keys()):
        cause = f"tensor {unused_names[0]!r} is no part of the network, and has no effect"
        warn(cause, location, suggest_name(unused_names[0], program.tensors()))
    return program


def describe_program(program: Program) -> dict[str, Any]:
    """Return the JSON values from which `recompile_program` rebuilds the unedited `program`."""
    description: dict[str, Any] = {
        "machine": program.machine.dump_stored_fields(),
        "encoding": program.encoding,
        "window": program.window,
    }
    if program.softness or program.rotation is not None:
        description |= {"softness": program.softness, "rotation": program.rotation}
    if program.general:
        description |= {"general": True, "ranks": program.network.config.rank_count}
    return description


def recompile_program(description: dict[str, Any]) -> Program:
    """Compile the program that `description` records. Raise `InputError` if it is malformed."""
    try:
        machine = Machine.model_validate(description["machine"])
        settings = {name: description[name] for name in ("encoding", "window")}
        for name in description.keys() & {"softness", "rotation"}:
            settings[name] = description[name]
        # Weights keep their numbering of the states, even for a machine that starts elsewhere.
        states = description.get("states", ())
        if sorted(states) == sorted(machine.states):
            rank_count = int(description.get("ranks", 0))
            program = assemble_program(machine, states, **settings, min_rank_count=rank_count)
            return replace(program, general=bool(description.get("general")))
        return compile(machine, **settings)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError("it does not describe a compiled Turing machine") from error


def to_weight_file(program: Program) -> WeightFile:
    """Return the contents of the weight file of `program`."""
    names = {"states": list(program.states), "symbols": list(program.symbols)}
    return WeightFile(program.model, program.get_embeddings(), describe_program(program) | names)


def from_weight_file(file: WeightFile) -> Program:
    """Return the program in `file`. Raise `InputError` if it is incomplete or inconsistent."""
    compiled = recompile_program(file.about)
    actual = file.about.get("states"), file.about.get("symbols"), file.model.layout.spans()
    expected = list(compiled.states), list(compiled.symbols), compiled.layout.spans()
    if actual != expected:
        raise InputError("its states, symbols or layout are not those of the machine in it")
    if missing_names := sorted(compiled.get_embeddings().keys() - file.tensors.keys()):
        hint = "keep all the tensors when editing"
        raise InputError(f"not a whole weight file: it has no {missing_names[0]!r}", hint=hint)
    network = replace(compiled.network, model=file.model.astype(compiled.model.dtype))
    embeddings = {name: file.tensors[name] for name in compiled.get_embeddings()}
    return replace(compiled, network=network, stored_as=file.stored_as).edited(embeddings)


def _adapt_to_machine(program: Program, machine: Machine) -> Program:
    """Return `program` with the fields of `machine` that no weight depends on, such as `input`."""
    stored = program.machine
    difference = _find_difference(machine, stored)
    if difference is None:
        return replace(program, machine=machine.replace(rules=stored.rules, symbols=stored.symbols))
    if program.general:
        return program.bind_machine(machine)
    if TRAINED in get_layer_jobs(program.network).values():
        origin = "trained on"
        hint = "train again; with --random N --like MACHINE, one file serves all of a size"
    else:
        origin = "compiled from"
        hint = "write the file again with: tmagent compile MACHINE -o FILE"
    cause = f"the file was {origin} a machine ({stored.name}) that differs from"
    raise InputError(f"{cause} {machine.name} in its {difference}", hint=hint)


def _find_difference(machine: Machine, stored: Machine) -> str | None:
    """Return the first property in which `machine` is incompatible with the weights of `stored`."""
    compatibility = {
        "number of tapes": machine.tapes == stored.tapes,
        "states": set(machine.states) == set(stored.states),
        "blank": machine.blank == stored.blank,
        "symbols": set(machine.alphabet) <= set(stored.alphabet),
        "rules": set(machine.rules) == set(stored.rules),
        "final states": machine.final_states.keys() == stored.final_states.keys(),
        "oracle states": dict(machine.queries).keys() == dict(stored.queries).keys(),
    }
    return next((name for name, is_compatible in compatibility.items() if not is_compatible), None)
