"""Building a model in the architecture of section A.4 from named attention heads and gates.

A value is a stack of linear forms over the residual stream, [n, d], so adding or scaling values
needs no layer. Bits are 0 or 1.

Every sublayer reads RMSNorm(mask ⊙ stream) and has no bias. Its mask weights one constant
dimension, the anchor, so heavily that the norm is a division by `_ANCHOR_SCALE`, which the
sublayer's input weights undo. Because the width is a square and the scales are powers of two, none
of these operations rounds.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np
from numpy.typing import DTypeLike

from tmagent.errors import InputError, WeightsError
from tmagent.transformer.assembly import Head, Units, build_attention, build_feed_forward
from tmagent.transformer.frame import TOLERANCE
from tmagent.transformer.model import Attention, Floats, Integers, Layer, Layout, Model
from tmagent.transformer.on_demand import compute_slot

FLAG_WEIGHT = 2.0**16  # exceeds every position, so that a flag outweighs a position in a score
LAST_TOKEN = range(-1, 0)  # the token from which an answer is read

_ANCHOR_SCALE = 2.0**56
_SCORE_SCALE = 1024.0  # exp(-1024) is exactly 0, so a score that is 1 lower gets no attention

type FormPairs = Sequence[tuple[Floats, Floats]]


@dataclass
class _Stage:
    """The attention heads, or the ReLU units, that will share a sublayer."""

    name: str
    is_attention: bool
    written_dimensions: Floats  # [d], non-zero in each dimension that the stage writes
    descriptions: list[str] = field(default_factory=list)
    heads: list[Head] = field(default_factory=list)
    units: list[Units] = field(default_factory=list)


class Circuit:
    """A builder of models. Each operation fills a new slot, in the earliest possible sublayer.

    An operation takes the `name` of its slot, and a `description` that is stored with its layer.

    Args:
        width: The minimum width of the residual stream. It is rounded up to a square.
        dtype: The type of the weights.

    Attributes:
        one: The value that is 1 at every token.
    """

    def __init__(self, width: int, dtype: DTypeLike = np.float64) -> None:
        self._width = (math.isqrt(width - 1) + 1) ** 2
        self._dtype = dtype
        self._slot_widths: dict[str, int] = {}
        self._stages: list[_Stage] = []
        self._first_open_stage = 0  # earlier stages take no more operations
        self._layer_prefix = ""
        self._scratch_start = 0
        self._anchor = self.slot("anchor")
        self.one = self.slot("one")

    def slot(self, name: str, width: int = 1) -> Floats:
        """Allocate the slot `name` with `width` dimensions, and return its value.

        Raises:
            InputError: The name is taken, or the residual stream is full.
        """
        start = self._count_used_dimensions()
        if name in self._slot_widths or name == "spare":
            raise InputError(f"the circuit already has a slot named {name!r}")
        if start + width > self._width:
            cause = f"a width of {self._width} is too small for the slot {name!r}"
            raise InputError(cause, hint="give the circuit a larger width")
        self._slot_widths[name] = width
        return np.eye(width, self._width, start)

    def add_head(
        self,
        name: str,
        description: str,
        scores: FormPairs,
        value: Floats,
        *,
        causal: bool = False,
        destination: Floats | None = None,
    ) -> Floats:
        """Add a head that averages `value` over the tokens with the highest score.

        Args:
            name: The name of the result's slot.
            description: What the head does.
            scores: Pairs (query, key). The score, Σ query · key, must be an integer.
            value: What the head copies.
            causal: Whether a token attends only to itself and to earlier tokens.
            destination: An existing slot to add the result to, instead of a new one.

        Returns:
            The slot that holds the result.
        """
        result = self.slot(name, len(value)) if destination is None else destination
        inputs = [value, *(form for pair in scores for form in pair)]
        scaled_scores = [(_SCORE_SCALE * query, key) for query, key in scores]
        stage = self._assign_stage(name, description, inputs, [result], is_attention=True)
        stage.heads.append(Head(scaled_scores, [(value, result)], causal))
        return result

    def add_relu(self, name: str, description: str, *terms: tuple[Floats, float]) -> Floats:
        """Return a new slot that holds Σ weight · ReLU(value) over the `terms` (value, weight)."""
        result = self.slot(name)
        self._add_units(name, description, [(value, weight * result) for value, weight in terms])
        return result

    def add_gate(
        self, name: str, description: str, function: Callable[..., object], *bits: Floats
    ) -> Floats:
        """Return a new slot that holds the Boolean `function` of each token's `bits`.

        The gate has one unit for each assignment that makes `function` true.
        """
        terms = []
        for assignment in product((0, 1), repeat=len(bits)):
            if function(*assignment):
                mismatches = [
                    self.one - bit if expected else bit
                    for expected, bit in zip(assignment, bits, strict=True)
                ]
                terms.append((self.one - sum(mismatches), 1.0))
        return self.add_relu(name, description, *terms)

    def add_sign_test(self, name: str, description: str, value: Floats) -> Floats:
        """Return a new slot that is 1 where `value` ≥ 1 / FLAG_WEIGHT, and 0 where it is ≤ 0."""
        scaled = FLAG_WEIGHT * value
        return self.add_relu(name, description, (scaled, 1), (scaled - self.one, -1))

    def update_slots(self, name: str, description: str, units: FormPairs) -> None:
        """Append a sublayer that adds ReLU(value) to existing slots, for `units` (value, slots)."""
        self._close_stages()
        self._add_units(name, description, units)
        self._close_stages()

    def begin_part(self, part: str) -> None:
        """Start the layers of a looped model's `part`: "initial", "block" or "final"."""
        self._layer_prefix = f"{part}."
        self._close_stages()
        self._scratch_start = self._count_used_dimensions()

    def end_iteration(self, *assignments: tuple[Floats, Floats]) -> None:
        """Apply `assignments` (slot, value), and erase this part's slots so it can run again."""
        scratch_width = self._count_used_dimensions() - self._scratch_start
        scratch = np.eye(scratch_width, self._width, self._scratch_start)
        changes = [(value - slot, slot) for slot, value in assignments] + [(-scratch, scratch)]
        units = [(sign * change, sign * slot) for change, slot in changes for sign in (1, -1)]
        self.update_slots("loop_back", "keep the new state and erase the rest", units)

    def model(self) -> Model:
        """Return the model that computes all operations added so far."""
        spare_width = self._width - self._count_used_dimensions()
        layout = Layout(self._slot_widths | ({"spare": spare_width} if spare_width else {}))
        return Model(layout, tuple(map(self._build_layer, self._stages)))

    def _count_used_dimensions(self) -> int:
        return sum(self._slot_widths.values())

    def _close_stages(self) -> None:
        self._first_open_stage = len(self._stages)

    def _add_units(self, name: str, description: str, units: FormPairs) -> None:
        inputs, outputs = zip(*units, strict=True)
        stage = self._assign_stage(name, description, inputs, outputs, is_attention=False)
        stage.units += [Units(*unit) for unit in units]

    def _assign_stage(
        self,
        name: str,
        description: str,
        inputs: Sequence[Floats],
        outputs: Sequence[Floats],
        is_attention: bool,
    ) -> _Stage:
        """Return the earliest open stage of the right type after all that write to `inputs`."""
        read_dimensions = _compute_support(inputs)
        earliest_index = self._first_open_stage
        for index, earlier_stage in enumerate(self._stages):
            if earlier_stage.written_dimensions @ read_dimensions:
                earliest_index = max(earliest_index, index + 1)
        candidates = self._stages[earliest_index:]
        stage = next((stage for stage in candidates if stage.is_attention == is_attention), None)
        if stage is None:
            stage = _Stage(self._layer_prefix + name, is_attention, np.zeros(self._width))
            self._stages.append(stage)
        stage.written_dimensions = stage.written_dimensions + _compute_support(outputs)
        stage.descriptions.append(description)
        return stage

    def _build_layer(self, stage: _Stage) -> Layer:
        description = "; ".join(stage.descriptions)
        layer: Layer
        if stage.is_attention:
            layer = build_attention(stage.name, description, stage.heads, self._dtype)
        else:
            layer = build_feed_forward(stage.name, description, stage.units, self._dtype)
        input_names = ("query", "key", "value") if isinstance(layer, Attention) else ("input",)
        input_matrices = {name: getattr(layer, name) * _ANCHOR_SCALE for name in input_names}
        mask = _compute_support([matrix.T for matrix in input_matrices.values()])
        mask += self._anchor[0] * _ANCHOR_SCALE * math.isqrt(self._width)
        return replace(layer, norm=mask.astype(self._dtype), **input_matrices)


def _compute_support(forms: Sequence[Floats]) -> Floats:  # [d]
    """Return 1 in each dimension in which any of `forms` is non-zero, and 0 elsewhere."""
    return np.asarray(np.any([form.any(axis=0) for form in forms], axis=0), float)


def create_context(model: Model, token_count: int) -> tuple[Floats, dict[str, Floats]]:
    """Return a context [tokens, d] with only constants, and a view of each slot's first column."""
    constants = model.layout.basis("anchor", "one").sum(axis=0)
    context = np.tile(constants.astype(model.dtype), (token_count, 1))
    return context, {name: context[:, span.start] for name, span in model.layout.items()}


def compute_output(
    model: Model, context: Floats, tokens: range, slot: str, maximum: int = 1
) -> Integers:
    """Return the integer, up to `maximum`, that a forward pass writes to `slot` at each token."""
    rows = np.arange(tokens.start, tokens.stop) % len(context)
    return decode_integers(compute_slot(model, context, rows, slot), slot, maximum).ravel()


def decode_integers(values: Floats, slot: str, maximum: int = 1) -> Integers:
    """Round `values`, which were read from `slot`, to integers from 0 to `maximum`.

    Raises:
        WeightsError: A value is not within `TOLERANCE` of such an integer.
    """
    nearest = np.clip(np.rint(values), 0, maximum)
    is_invalid = ~(np.abs(values - nearest) <= TOLERANCE)  # true of NaN too
    if is_invalid.any():
        raise WeightsError(
            f"the weights wrote {values[is_invalid][0]:g} to {slot!r}, which is not within "
            f"{TOLERANCE} of an integer from 0 to {maximum}"
        )
    return nearest.astype(np.min_scalar_type(maximum))


def select_model(model: Model | None, default: Model) -> Model:
    """Return the user's `model`, or `default` if it is None.

    Raises:
        InputError: `model` does not have the layout of `default`.
    """
    if model is None:
        return default
    if model.layout.spans() != default.layout.spans() or not model.layers:
        raise InputError(
            "these weights were made for another controller, or for a graph of another size",
            hint="write compatible weights with --save-weights on this same command",
        )
    return model
