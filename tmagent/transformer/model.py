"""A transformer as plain weights over a residual stream whose dimensions have names.

Tokens are rows, so every matrix multiplies from the right. Scores are not divided by √d_head.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise, starmap
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]


def find_span(mask: NDArray[np.bool_]) -> slice:
    """Return the slice from the first True in `mask` to the last, or everything if there is none.

    Unlike the mask itself, a slice indexes an array without copying it.
    """
    return slice(int(mask.argmax()), len(mask) - int(mask[::-1].argmax()))


class Layout(dict[str, slice]):
    """The slots of the residual stream by name: consecutive slices that cover all of it.

    Attributes:
        width: The number of dimensions, d.
    """

    def __init__(self, widths: Mapping[str, int]) -> None:
        bounds = list(accumulate(widths.values(), initial=0))
        super().__init__(zip(widths, starmap(slice, pairwise(bounds)), strict=True))
        self.width = bounds[-1]

    def basis(self, *names: str) -> Floats:  # [the slots' total width, d]
        """Return a unit row for each dimension of the named slots, to build linear maps from."""
        slots = [self[name] for name in names]
        return np.vstack([np.eye(slot.stop - slot.start, self.width, slot.start) for slot in slots])

    def get_slot_names(self, dimensions: NDArray[np.bool_]) -> list[str]:
        """Return the names of the slots that contain any dimension in the mask `dimensions` [d]."""
        return [name for name, slot in self.items() if dimensions[slot].any()]

    def spans(self) -> dict[str, tuple[int, int]]:
        """Return each slot's (start, stop), by name."""
        return {name: (slot.start, slot.stop) for name, slot in self.items()}

    def get_dimension_names(self) -> list[str]:
        """Return a name for each dimension: `slot[index]`, or `slot` if it has one dimension."""
        return [
            name if slot.stop - slot.start == 1 else f"{name}[{index}]"
            for name, slot in self.items()
            for index in range(slot.stop - slot.start)
        ]


@dataclass(frozen=True, eq=False, kw_only=True)
class Sublayer:
    """A function that reads the residual stream and adds its result to it."""

    MATRICES: ClassVar[tuple[str, ...]]

    name: str
    job: str  # a description for reports
    output: Floats  # [heads × d_value, d] or [units, d]
    norm: Floats | None = None  # [d]: if present, the layer reads RMSNorm(norm ⊙ stream)

    def get_matrices(self) -> dict[str, Floats]:
        """Return the layer's weights by field name."""
        matrices = {field: getattr(self, field) for field in ("norm", *self.MATRICES)}
        return {field: matrix for field, matrix in matrices.items() if matrix is not None}

    @cached_property
    def written_dimensions(self) -> NDArray[np.bool_]:  # [d]
        """A mask of the dimensions that the layer can change."""
        return np.asarray(self.output.any(axis=0))


@dataclass(frozen=True, eq=False, kw_only=True)
class Attention(Sublayer):
    """Softmax attention. Head h owns the h-th block of columns, and of `output`'s rows."""

    MATRICES = ("query", "key", "value", "output")

    query: Floats  # [d, heads × d_key]
    key: Floats  # [d, heads × d_key]
    value: Floats  # [d, heads × d_value]
    causal: tuple[bool, ...]  # per head

    @property
    def head_count(self) -> int:
        """The number of heads."""
        return len(self.causal)

    @property
    def head_width(self) -> int:
        """The greater of d_key and d_value."""
        return int(max(self.key.shape[1], self.value.shape[1])) // self.head_count

    def get_head_matrices(self, index: int) -> tuple[Floats, Floats, Floats, Floats]:
        """Return views of the query, key, value and output matrices of head `index`."""
        key_width = self.key.shape[1] // self.head_count
        value_width = self.value.shape[1] // self.head_count
        keys = slice(index * key_width, (index + 1) * key_width)
        values = slice(index * value_width, (index + 1) * value_width)
        return self.query[:, keys], self.key[:, keys], self.value[:, values], self.output[values]


@dataclass(frozen=True, eq=False, kw_only=True)
class FeedForward(Sublayer):
    """ReLU(stream @ input + bias) @ output."""

    MATRICES = ("input", "bias", "output")

    input: Floats  # [d, units]
    bias: Floats  # [units]


Layer = Attention | FeedForward


@dataclass(frozen=True, eq=False)
class Model:
    """Sublayers over a layout. The weights are read-only: `edited` returns a modified copy."""

    layout: Layout
    layers: tuple[Layer, ...]

    def __post_init__(self) -> None:
        # Compiled kernels and equally sized machines share a model, so it must not change.
        for matrix in self.tensors().values():
            matrix.setflags(write=False)

    @property
    def dtype(self) -> np.dtype[np.floating[Any]]:
        """The type of every weight."""
        return self.layers[0].output.dtype

    @property
    def attention_layers(self) -> list[Attention]:
        """The attention sublayers, in order."""
        return [layer for layer in self.layers if isinstance(layer, Attention)]

    @property
    def parameter_count(self) -> int:
        """The number of weights, zeros included."""
        return sum(matrix.size for matrix in self.tensors().values())

    def tensors(self) -> dict[str, Floats]:
        """Return every matrix, named `LAYER.MATRIX`."""
        return {
            f"{layer.name}.{field}": matrix
            for layer in self.layers
            for field, matrix in layer.get_matrices().items()
        }

    def edited(self, changes: Mapping[str, Floats | float]) -> Model:
        """Return a copy with the matrices named in `changes` replaced. A scalar fills a matrix.

        Raises:
            KeyError: A name is not one of `tensors()`.
        """
        if unknown := sorted(set(changes) - set(self.tensors())):
            raise KeyError(f"no matrix {unknown[0]!r}; the model has {', '.join(self.tensors())}")
        return self._map_tensors(
            lambda name, matrix: np.full_like(matrix, changes.get(name, matrix))
        )

    def change_basis(self, basis: Floats, inverse: Floats) -> Model:  # [d, d] each
        """Return the model that computes the same function on rows `x @ basis`.

        The model must have no norms, because they weight individual dimensions.
        """
        return self.edited(
            {
                name: matrix @ basis if name.endswith(".output") else inverse @ matrix
                for name, matrix in self.tensors().items()
                if matrix.ndim == 2
            }
        )

    def astype(self, dtype: DTypeLike) -> Model:
        """Return a copy with every weight cast to `dtype`."""
        return self._map_tensors(lambda _, matrix: matrix.astype(dtype))

    def _map_tensors(self, transform: Callable[[str, Floats], Any]) -> Model:
        """Return a copy in which each matrix is replaced by `transform(name, matrix)`."""

        def transform_layer(layer: Layer) -> Layer:
            matrices = {
                field: transform(f"{layer.name}.{field}", matrix)
                for field, matrix in layer.get_matrices().items()
            }
            return replace(layer, **matrices)

        return Model(self.layout, tuple(map(transform_layer, self.layers)))
