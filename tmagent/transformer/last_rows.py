"""The last two rows of the forward pass for a batch of contexts, without computing the others.

The batch is the last axis, so every operation runs over long vectors. Sums are taken in another
order than in `forward`, so the results are equal only for weights that never round.
"""

import numpy as np

from tmagent.transformer.model import Attention, Floats, Model, find_span


def compute_last_rows(model: Model, contexts: Floats) -> tuple[Floats, list[Floats]] | None:
    """Return the last row's outputs [batch, d], and each attention layer's scores.

    Args:
        model: The weights.
        contexts: [batch, tokens, d], preferably in Fortran order. It is overwritten.

    Returns:
        The outputs and the scores [batch, heads, 2, tokens], or None if a layer has a norm or
        reads a dimension that an earlier layer would have updated in one of the skipped rows.
    """
    stream = contexts.transpose(1, 2, 0)  # [tokens, d, batch]
    last_rows = stream[-2:]
    is_stale = np.zeros(model.layout.width, bool)  # in the skipped rows
    layer_scores = []
    for layer in model.layers:
        if layer.norm is not None:
            return None
        if isinstance(layer, Attention):
            queries = _project_heads(layer, last_rows, layer.query)
            keys = _project_heads(layer, stream, layer.key)
            scores = np.einsum("qhkn,thkn->qhtn", queries, keys)
            scores[0, list(layer.causal), -1] = -np.inf
            weights = np.exp(scores - scores.max(axis=2, keepdims=True))
            weights /= weights.sum(axis=2, keepdims=True)
            if layer is model.layers[-1]:
                weights[0] = 0  # no later layer reads the second-to-last row
            attended = find_span(weights.any(axis=(0, 1, 3)))
            attends_to_skipped = attended.start < len(stream) - 2
            if layer.key[is_stale].any() or (layer.value[is_stale].any() and attends_to_skipped):
                return None
            values = _project_heads(layer, stream[attended], layer.value)
            head_outputs = np.einsum("qhtn,thvn->qhvn", weights[:, :, attended], values)
            hidden = head_outputs.reshape(2, -1, len(contexts))
            layer_scores.append(scores.transpose(3, 1, 0, 2))
        else:
            hidden = np.maximum(_project_rows(last_rows, layer.input) + layer.bias[:, None], 0)
        written = find_span(layer.written_dimensions)
        last_rows[:, written] += _project_rows(hidden, layer.output[:, written])
        is_stale |= layer.written_dimensions
    return last_rows[-1].T, layer_scores


def _project_heads(layer: Attention, rows: Floats, matrix: Floats) -> Floats:
    """Multiply `rows` [rows, d, batch] by `matrix`, giving [rows, heads, width, batch]."""
    return _project_rows(rows, matrix).reshape(len(rows), layer.head_count, -1, rows.shape[-1])


def _project_rows(rows: Floats, matrix: Floats) -> Floats:
    """Multiply `rows` [rows, inputs, batch] by `matrix`, giving [rows, outputs, batch]."""
    used_inputs = find_span(np.asarray(matrix.any(axis=1)))
    return matrix[used_inputs].T @ rows[:, used_inputs]
