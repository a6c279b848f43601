"""A machine's contexts as a data set: labelled, and in pairs that differ in one field."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tmagent.agent import MachineSource, prepare_program
from tmagent.compiler.program import Program
from tmagent.compiler.vocabulary import Vocabulary
from tmagent.errors import InputError, check_range
from tmagent.files import PathLike, get_output_suffix, write_atomically
from tmagent.transformer.frame import Ids
from tmagent.transformer.model import Floats
from tmagent.verification.contexts import ContextSpace, enumerate_coordinates

DEFAULT_PAIR_COUNT = 20_000
MAX_PAIRS = 1_000_000
MAX_CONTEXT_ELEMENTS = 2**26  # in `context`


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """The six-token contexts of a machine, with the step that each must give.

    Attributes:
        context: The embedded contexts, [n, 6, d].
        tokens: The contexts as indices into `vocabulary`, [n, 6].
        labels: For each field of the step, the index of its correct value, [n].
        pairs: The rows of a clean context and of a corrupt one, [pairs, 2].
        pair_field: The field in which each pair differs, [pairs].
        complete: Whether every context is included.
        vocabulary: The name of each token id.
        outputs: The name of each logit.
        fields: For each field of the step, the slice of `outputs` that has its values.
        roles: The role of each of the six tokens.
        dimensions: The name of each dimension of the residual stream.
        rotation: The direction of each of `dimensions`, [d, d]. By default it is the identity.
    """

    context: Floats
    tokens: Ids
    labels: dict[str, Ids]
    pairs: Ids
    pair_field: NDArray[np.str_]
    complete: bool
    vocabulary: list[str]
    outputs: list[str]
    fields: dict[str, slice]
    roles: list[str]
    dimensions: list[str]
    rotation: Floats

    def __repr__(self) -> str:
        return f"<Dataset of {len(self.tokens):,} contexts and {len(self.pairs):,} pairs>"

    def to_arrays(self) -> dict[str, Any]:
        """Return the arrays that `save` writes, by name."""
        attributes = vars(self).items()
        arrays = {name: np.asarray(value) for name, value in attributes if type(value) is not dict}
        for name, span in self.fields.items():
            values = [output.removeprefix(f"{name} ") for output in self.outputs[span]]
            arrays[f"label_{name}"] = self.labels[name]
            arrays[f"values_{name}"] = np.array(values)
        return arrays

    def save(self, path: PathLike) -> None:
        """Write the data set to `path`, which must end in `.npz`."""
        get_output_suffix(path, "data set", [".npz"])
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez_compressed(file, **self.to_arrays())


def dataset(
    machine: MachineSource, *, max_pairs: int = DEFAULT_PAIR_COUNT, seed: int = 0
) -> Dataset:
    """Return every six-token context of a machine, with its step and with pairs for patching.

    >>> dataset("bb2")
    <Dataset of 48 contexts and 336 pairs>

    Args:
        machine: A machine or a six-token program.
        max_pairs: The maximum number of pairs. If there are more, they are sampled.
        seed: The seed of that sample.

    Returns:
        A `Dataset`. If all contexts would be too large, it has only those of the sampled pairs.

    Raises:
        InputError: The program has a window or takes no step, or an argument is out of range.
    """
    check_range("max_pairs", max_pairs, 1, MAX_PAIRS)
    if seed < 0:
        raise InputError(f"seed must be at least 0, got {seed}")
    program = prepare_program(machine)
    check_takes_steps(program)
    schema = program.schema()
    space = ContextSpace(program)
    vocabulary = Vocabulary(schema)
    max_context_count = MAX_CONTEXT_ELEMENTS // (6 * program.layout.width)
    complete = space.count <= max_context_count
    pair_count = max_pairs if complete else min(max_pairs, max_context_count // 2)
    pair_points = _sample_pairs(space.shape, pair_count, np.random.default_rng(seed))
    if complete:
        points = enumerate_coordinates(space.shape)
        pairs = np.ravel_multi_index(tuple(np.moveaxis(pair_points, 2, 0)), space.shape)
    else:
        all_points = pair_points.reshape(-1, len(space.shape))
        points, pairs = np.unique(all_points, axis=0, return_inverse=True)
    ids = space.build_batch(points).ids
    config = program.network.config
    cell_axes = [
        config.get_slot_name(cell, tape)
        for tape in range(config.tape_count)
        for cell in ("left", "read", "right")
    ]
    differing_axes = (pair_points[:, 0] != pair_points[:, 1]).argmax(axis=1)
    tokens = vocabulary.encode(ids)
    return Dataset(
        context=vocabulary.build_embedding()[tokens],
        tokens=tokens,
        labels={field.name: ids[:, field.address].copy() for field in schema.fields},
        pairs=np.asarray(pairs, np.int64).reshape(-1, 2),
        pair_field=np.take(["state", *cell_axes], differing_axes),
        complete=complete,
        vocabulary=vocabulary.tokens,
        outputs=vocabulary.outputs,
        fields=vocabulary.fields,
        roles=schema.frame.roles,
        dimensions=program.layout.get_dimension_names(),
        rotation=vocabulary.rotation,
    )


def check_takes_steps(program: Program) -> None:
    """Raise `InputError` if every state of `program` is final, so that it has no context."""
    if len(program.states) == len(program.machine.final_states):
        raise InputError(f"{program.machine.name} takes no step: all its states end the run")


def _sample_pairs(shape: tuple[int, ...], max_count: int, random: np.random.Generator) -> Ids:
    """Return pairs [pairs, 2, axes] of grid points that differ along one axis: all, or a sample."""
    sizes = np.array(shape)
    unit_vectors = np.eye(len(shape), dtype=np.int64)
    if math.prod(shape) * sum(size - 1 for size in shape) <= max_count:
        points = enumerate_coordinates(shape)
        offsets = np.vstack(
            [np.arange(1, size)[:, None] * unit_vectors[axis] for axis, size in enumerate(shape)]
        )
        clean = np.repeat(points, len(offsets), axis=0)
        shifts = np.tile(offsets, (len(points), 1))
    else:
        clean = random.integers(shape, size=(max_count, len(shape)))
        axes = random.choice(np.flatnonzero(sizes > 1), max_count)
        shifts = unit_vectors[axes] * random.integers(1, sizes[axes])[:, None]
    return np.unique(np.stack([clean, (clean + shifts) % sizes], axis=1), axis=0)
