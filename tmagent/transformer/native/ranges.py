"""Interval arithmetic over the whole pass: how large each value can get, in any context."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tmagent.transformer.frame import CARRY_LIMIT, SUPPLIED, Frame
from tmagent.transformer.model import Attention, Floats, Layer, Model
from tmagent.transformer.native.ir_builder import UnsupportedError
from tmagent.transformer.on_demand import MAX_DENSE_TOKENS

# The most that one rounding may change a dimension of the stream, or an attention score.
_MAX_STREAM_ERROR = 2**-6
_MAX_SCORE_ERROR = 16.0


class Intervals(NamedTuple):
    """Each value is within `radius` of `center`. There is a row for each group of tokens."""

    center: Floats
    radius: Floats

    @staticmethod
    def from_bounds(low: Floats, high: Floats) -> Intervals:
        """Return the intervals [low, high]."""
        return Intervals(low / 2 + high / 2, high / 2 - low / 2)

    @property
    def low(self) -> Floats:
        """The lower bounds."""
        return self.center - self.radius

    @property
    def high(self) -> Floats:
        """The upper bounds."""
        return self.center + self.radius

    @property
    def magnitude(self) -> Floats:
        """Upper bounds on the absolute values."""
        return np.asarray(np.abs(self.center) + self.radius)


class LayerRows(NamedTuple):
    """The first row whose update by a layer is needed, and the first row that those attend to."""

    first_written: int
    first_read: int


def get_saturating_gap(model: Model) -> int:
    """Return the difference of scores at which exp underflows to exactly 0 in the model's type."""
    return math.ceil(math.log(2) - math.log(np.finfo(model.dtype).smallest_subnormal))


class RangeAnalysis:
    """Bounds on every value of a pass, given rows that span the `supplied` table.

    Raises:
        UnsupportedError: The weights are so large that a kernel might disagree with numpy. In
            numpy one infinity propagates to the output, since 0 × ∞ is NaN, while a kernel skips
            zero weights. And where large terms absorb small ones, the order of a sum matters.
    """

    @np.errstate(all="ignore")
    def __init__(self, model: Model, frame: Frame, supplied: Floats) -> None:
        self._model = model
        self._frame = frame
        self._float_info = np.finfo(model.dtype)
        self._attended: dict[Layer, NDArray[np.bool_]] = {}  # [querying groups, groups]
        self._max_score = 0.0
        # With no zeros to skip, as after training, an overflow propagates as it does in numpy.
        has_zeros = not all(each.all() for each in model.tensors().values() if each.ndim == 2)
        self._skips_work = has_zeros or len(frame.roles) > MAX_DENSE_TOKENS
        stream = _compute_embedding_bounds(frame, supplied)
        # Intervals widen from layer to layer, so rounding is judged on inputs of typical size.
        typical = np.maximum(stream.magnitude.max(axis=0), 1, dtype=np.float64)
        for layer in model.layers:
            self._check_overflow(stream.magnitude)
            if layer.norm is not None:
                self._check_overflow(((stream.magnitude * layer.norm) ** 2).sum(axis=1))
            inputs = _compute_norm_bounds(layer, stream)
            if isinstance(layer, Attention):
                hidden = self._compute_attention_bounds(layer, inputs)
                typical_hidden = typical @ np.abs(layer.value)
                score = (typical @ np.abs(layer.query)) @ (typical @ np.abs(layer.key))
                self._max_score = max(self._max_score, score)
            else:
                totals = self._compute_product_bounds(inputs, layer.input)
                hidden = Intervals.from_bounds(
                    np.maximum(totals.low + layer.bias, 0), np.maximum(totals.high + layer.bias, 0)
                )
                typical_hidden = typical @ np.abs(layer.input) + np.abs(layer.bias)
            update = self._compute_product_bounds(hidden, layer.output)
            stream = Intervals(stream.center + update.center, stream.radius + update.radius)
            self._check_rounding((typical_hidden @ np.abs(layer.output)).max(), _MAX_STREAM_ERROR)
        self._check_overflow(stream.magnitude)

    def find_needed_rows(self) -> list[LayerRows | None]:
        """Return the rows of each layer that the outputs depend on, if any, for a dense kernel."""
        self._check_rounding(self._max_score, _MAX_SCORE_ERROR)
        frame = self._frame
        is_needed = np.zeros((len(frame.groups), self._model.layout.width), bool)
        is_needed[-1] = frame.decoded_dimensions
        layer_rows: list[LayerRows | None] = []
        for layer in reversed(self._model.layers):
            written_groups = (is_needed & layer.written_dimensions).any(axis=1)
            if not written_groups.any():
                layer_rows.append(None)
                continue
            first_written = first_read = int(written_groups.argmax())
            if isinstance(layer, Attention):
                attended_groups = self._attended[layer][first_written:].any(axis=0)
                first_read = min(first_written, int(attended_groups.argmax()))
                is_needed[first_written:] |= layer.query.any(axis=1)
                is_needed[first_read:] |= layer.key.any(axis=1) | layer.value.any(axis=1)
            else:
                is_needed[first_written:] |= layer.input.any(axis=1)
            if layer.norm is not None:
                is_needed[first_read:] |= layer.norm != 0
            rows = frame.group_rows
            layer_rows.append(LayerRows(rows[first_written].start, rows[first_read].start))
        return layer_rows[::-1]

    def _compute_attention_bounds(self, layer: Attention, inputs: Intervals) -> Intervals:
        """Bound the heads' outputs, and record which groups can attend to which."""
        group_count = len(self._frame.groups)
        attended = self._attended[layer] = np.zeros((group_count, group_count), bool)
        for head, is_causal in enumerate(layer.causal):
            query_matrix, key_matrix, _, _ = layer.get_head_matrices(head)
            query = self._compute_product_bounds(inputs, query_matrix)
            key = self._compute_product_bounds(inputs, key_matrix)
            magnitude = query.magnitude @ key.magnitude.T
            self._check_overflow(magnitude)
            rounding_error = 16 * magnitude.max() * float(self._float_info.eps)
            gap = get_saturating_gap(self._model) + rounding_error
            radius = query.magnitude @ key.radius.T + query.radius @ np.abs(key.center).T
            scores = Intervals(query.center @ key.center.T, radius)
            is_visible = np.tri(group_count, dtype=bool) | (not is_causal)
            best = np.where(is_visible, scores.low, -np.inf).max(axis=1, keepdims=True)
            attended |= is_visible & ~(scores.high < best - gap)
        # A weighted mean of the values lies between their extremes.
        values = self._compute_product_bounds(inputs, layer.value)
        return Intervals.from_bounds(values.low.min(axis=0)[None], values.high.max(axis=0)[None])

    def _compute_product_bounds(self, rows: Intervals, matrix: Floats) -> Intervals:
        self._check_overflow(rows.magnitude)
        self._check_overflow(rows.magnitude @ np.abs(matrix))
        return Intervals(rows.center @ matrix, rows.radius @ np.abs(matrix))

    def _check_overflow(self, magnitude: Floats) -> None:
        if self._skips_work and not magnitude.max(initial=0) < float(self._float_info.max) / 4:
            raise UnsupportedError(f"they may overflow {self._float_info.dtype}")

    def _check_rounding(self, magnitude: float, max_error: float) -> None:
        if magnitude * float(self._float_info.eps) > max_error:
            dtype = self._float_info.dtype
            raise UnsupportedError(f"they are so large that {dtype} rounds them coarsely")


def _compute_embedding_bounds(frame: Frame, supplied: Floats) -> Intervals:  # [groups, d]
    center = np.array([group.constant for group in frame.groups], np.float64)
    radius = np.zeros_like(center)
    for index, group in enumerate(frame.groups):
        for lookup in group.lookups:
            table = supplied if lookup.table == SUPPLIED else frame.tables[lookup.table]
            low, high = np.array([table.min(axis=0), table.max(axis=0)], np.float64)
            entries = Intervals.from_bounds(low, high)
            center[index, lookup.slot] += entries.center
            radius[index, lookup.slot] += entries.radius
        if group.carries:
            radius[index, list(frame.carried)] += CARRY_LIMIT
    return Intervals(center, radius)


def _compute_norm_bounds(layer: Layer, stream: Intervals) -> Intervals:
    if layer.norm is None:
        return stream
    radius = np.sqrt(len(layer.norm)) * (stream.magnitude * layer.norm != 0)
    return Intervals(np.zeros_like(radius), radius)
