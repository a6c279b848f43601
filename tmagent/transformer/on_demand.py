"""The numpy forward pass for a few rows of a long context, skipping work that cannot affect them.

A layer is evaluated at a row only if it writes a dimension that is read there, and a row's value
only if its attention weight is not exactly zero. In an unmasked layer, rows with equal queries are
evaluated once. The result equals `forward`'s at those rows.
"""

import numpy as np
from numpy.typing import NDArray

from tmagent.transformer.forward import (
    apply_attention_weights,
    apply_relu_network,
    apply_rms_norm,
    compute_masked_scores,
    forward,
    softmax,
    split_heads,
)
from tmagent.transformer.model import Attention, FeedForward, Floats, Integers, Model

MAX_DENSE_TOKENS = 48  # above this, computing every row costs more than finding the needed ones

_SCORES_PER_BLOCK = 2**22  # bounds memory when many rows attend over many tokens
_NUMBERS_PER_BLOCK = 2**16  # keeps row-wise work in the CPU cache, and single-threaded in BLAS


@np.errstate(all="ignore")  # edited weights may overflow, and then nothing decodes
def compute_last_row(model: Model, context: Floats) -> Floats:  # [tokens, d] to [d]
    """Return the last row of `forward(model, context)`."""
    if len(context) <= MAX_DENSE_TOKENS:
        return np.asarray(forward(model, context)[-1])
    return np.asarray(compute_rows(model, context, np.array([len(context) - 1]))[0])


def compute_rows(model: Model, context: Floats, rows: Integers) -> Floats:  # [len(rows), d]
    """Return `forward(model, context)[rows]`."""
    all_dimensions = np.ones(model.layout.width, bool)
    return LazyPass(model, context).compute_stream(len(model.layers), rows, all_dimensions)


def compute_slot(model: Model, context: Floats, rows: Integers, slot: str) -> Floats:
    """Return one `slot` of `compute_rows`, skipping the layers that it does not depend on."""
    lazy_pass = LazyPass(model, context)
    dimensions = np.asarray(model.layout.basis(slot).any(axis=0))
    return np.concatenate(
        [
            lazy_pass.compute_stream(len(model.layers), block, dimensions)[:, dimensions]
            for block in lazy_pass.split_rows(rows)
        ]
    )


class LazyPass:
    """One forward pass over `context` [tokens, d], memoised by layer and row."""

    def __init__(self, model: Model, context: Floats) -> None:
        self._layers = model.layers
        self._context = context
        # Per layer: what it adds to its written dimensions, and the rows where that is computed.
        self._updates = [
            np.empty((len(context), layer.written_dimensions.sum()), context.dtype)
            for layer in model.layers
        ]
        self._is_computed = np.zeros((len(model.layers), len(context)), bool)
        self._keys: dict[int, Floats] = {}
        self._rows_by_query: list[dict[bytes, int]] = [{} for _ in model.layers]

    def compute_stream(self, depth: int, rows: Integers, dimensions: NDArray[np.bool_]) -> Floats:
        """Return the stream at `rows` after `depth` layers. Only `dimensions` are up to date."""
        stream = self._context[rows]
        for index, layer in enumerate(self._layers[:depth]):
            if (layer.written_dimensions & dimensions).any():
                missing_rows = rows[~self._is_computed[index, rows]]
                if len(missing_rows):
                    self._evaluate_layer(index, missing_rows)
                stream[:, layer.written_dimensions] += self._updates[index][rows]
        return stream

    def split_rows(self, rows: Integers) -> list[Integers]:
        """Split `rows` into blocks that fit in the CPU cache."""
        return _split_blocks(rows, _NUMBERS_PER_BLOCK // self._context.shape[1])

    def compute_scores(self, depth: int, rows: Integers, queries: Floats | None = None) -> Floats:
        """Return the scores [heads, len(rows), tokens] of attention layer `depth`.

        `queries` are those of `rows`, if the caller has already computed them.
        """
        if queries is None:
            queries = self._project_rows(depth, rows, "query")
        layer = self._layers[depth]
        assert isinstance(layer, Attention)
        if depth not in self._keys:
            all_rows = np.arange(len(self._context))
            self._keys[depth] = split_heads(layer, self._project_rows(depth, all_rows, "key"))
        return compute_masked_scores(layer, split_heads(layer, queries), self._keys[depth], rows)

    def _project_rows(self, depth: int, rows: Integers, matrix_name: str) -> Floats:
        """Return layer `depth`'s inputs at `rows` times a matrix, as [len(rows), heads × n]."""
        matrix = self._layers[depth].get_matrices()[matrix_name]
        return np.concatenate(
            [self._compute_inputs(depth, block, matrix) @ matrix for block in self.split_rows(rows)]
        )

    def _compute_inputs(self, depth: int, rows: Integers, matrix: Floats) -> Floats:
        """Return layer `depth`'s inputs at `rows`, up to date wherever `matrix` reads them."""
        layer = self._layers[depth]
        dimensions = np.asarray(matrix.any(axis=1)) if layer.norm is None else layer.norm != 0
        return apply_rms_norm(layer, self.compute_stream(depth, rows, dimensions))

    def _deduplicate_queries(self, depth: int, rows: Integers, queries: Floats) -> Integers:
        """Return, for each row, the first row that had an equal query in this layer."""
        first_rows = self._rows_by_query[depth]
        query_bytes = queries.view(f"V{queries[0].nbytes}").ravel().tolist()
        return np.array(list(map(first_rows.setdefault, query_bytes, rows.tolist(), strict=True)))

    def _evaluate_layer(self, depth: int, rows: Integers) -> None:
        layer = self._layers[depth]
        if isinstance(layer, FeedForward):
            update = apply_relu_network(layer, self._compute_inputs(depth, rows, layer.input))
            self._updates[depth][rows] = update[:, layer.written_dimensions]
        else:
            self._evaluate_attention(layer, depth, rows)
        self._is_computed[depth, rows] = True

    def _evaluate_attention(self, layer: Attention, depth: int, rows: Integers) -> None:
        updates = self._updates[depth]
        queries = self._project_rows(depth, rows, "query")
        first_rows = rows if any(layer.causal) else self._deduplicate_queries(depth, rows, queries)
        block_size = _SCORES_PER_BLOCK // (layer.head_count * len(self._context))
        for block in _split_blocks(np.flatnonzero(first_rows == rows), block_size):
            weights = softmax(self.compute_scores(depth, rows[block], queries[block]))
            attended = np.flatnonzero(weights.any(axis=(0, 1)))
            inputs = self._compute_inputs(depth, attended, layer.value)
            update = apply_attention_weights(layer, weights[:, :, attended], inputs)
            updates[rows[block]] = update[:, layer.written_dimensions]
        updates[rows] = updates[first_rows]


def _split_blocks(rows: Integers, block_size: int) -> list[Integers]:
    block_size = max(1, block_size)
    return [rows[start : start + block_size] for start in range(0, len(rows), block_size)]
