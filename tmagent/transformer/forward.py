"""The forward pass in numpy: the definition that every other engine must agree with."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tmagent.transformer.model import Attention, FeedForward, Floats, Integers, Layer, Model


class Activation(NamedTuple):
    """The intermediate results of one sublayer. Leading batch axes of the context are kept."""

    layer: Layer
    scores: Floats | None  # [heads, tokens, tokens], -inf where masked; None for a ReLU network
    attention: Floats | None  # [heads, tokens, tokens]
    residual: Floats  # [tokens, d], after the layer


def forward(model: Model, context: Floats) -> Floats:  # [..., tokens, d] in and out
    """Return the residual stream after `model`'s last layer."""
    stream = context
    for activation in iter_activations(model, context):
        stream = activation.residual
    return stream


def iter_activations(model: Model, context: Floats) -> Iterator[Activation]:
    """Run `model` on `context` [..., tokens, d], and yield each sublayer's activation."""
    stream = context
    rows = np.arange(context.shape[-2])
    for layer in model.layers:
        inputs = apply_rms_norm(layer, stream)
        if isinstance(layer, FeedForward):
            stream = stream + apply_relu_network(layer, inputs)
            yield Activation(layer, None, None, stream)
            continue
        queries = split_heads(layer, inputs @ layer.query)
        keys = split_heads(layer, inputs @ layer.key)
        scores = compute_masked_scores(layer, queries, keys, rows)
        weights = softmax(scores)
        stream = stream + apply_attention_weights(layer, weights, inputs)
        yield Activation(layer, scores, weights, stream)


def apply_rms_norm(layer: Layer, stream: Floats) -> Floats:
    """Apply the layer's masked RMS pre-norm, if it has one. A row of zeros stays zero."""
    if layer.norm is None:
        return stream
    masked = stream * layer.norm
    rms = np.sqrt(np.mean(masked * masked, axis=-1, keepdims=True))
    return np.asanyarray(masked / np.where(rms == 0, 1, rms))


def apply_relu_network(layer: FeedForward, inputs: Floats) -> Floats:  # [..., d] in and out
    """Return what `layer` adds to the residual stream."""
    return np.asarray(np.maximum(inputs @ layer.input + layer.bias, 0) @ layer.output)


def split_heads(layer: Attention, projected: Floats) -> Floats:
    """Reshape `projected` from [..., tokens, heads × n] to [..., heads, tokens, n]."""
    return projected.reshape(*projected.shape[:-1], layer.head_count, -1).swapaxes(-2, -3)


def compute_masked_scores(
    layer: Attention, queries: Floats, keys: Floats, rows: Integers
) -> Floats:
    """Return the scores [..., heads, len(rows), tokens] of the tokens at `rows` for all tokens."""
    scores = queries @ keys.swapaxes(-1, -2)
    if any(layer.causal):
        is_later = np.arange(keys.shape[-2]) > rows[:, None]
        np.copyto(scores, -np.inf, where=is_later & np.array(layer.causal)[:, None, None])
    return scores


def softmax(scores: Floats) -> Floats:
    """Return the softmax of `scores` along the last axis."""
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def apply_attention_weights(layer: Attention, weights: Floats, inputs: Floats) -> Floats:
    """Return what `layer` adds [..., rows, d], given `weights` [..., heads, rows, tokens]."""
    values = (weights @ split_heads(layer, inputs @ layer.value)).swapaxes(-2, -3)
    return values.reshape(*values.shape[:-2], -1) @ layer.output
