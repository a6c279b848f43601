"""Builders of sublayers from rows of `Layout.basis`, so that a construction uses slot names."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from tmagent.transformer.model import Attention, FeedForward, Floats


class Head(NamedTuple):
    """One attention head. Each array is a stack of linear forms, of shape [n, d].

    Attributes:
        scores: (query, key) pairs. A token's score is the sum of their products.
        copies: (source, destination) pairs. The source is read from the attended token, and is
            added to the destination in the querying token.
        causal: Whether later tokens are masked.
    """

    scores: Sequence[tuple[Floats, Floats]]
    copies: Sequence[tuple[Floats, Floats]]
    causal: bool = True


class Units(NamedTuple):
    """ReLU units, each of which adds ReLU(reads · stream + bias) × writes. The arrays broadcast."""

    reads: Floats  # [n, d]
    writes: Floats  # [n, d]
    bias: float = 0.0


def build_gated_units(
    value: Floats, gates: Floats, destination: Floats, signed: bool = True
) -> list[Units]:
    """Return units that add `value` to `destination` if every gate is 1.

    Args:
        value: [n, d]. Dimensions that hold 0 or ±1.
        gates: [gates, d]. Dimensions that hold 0 or 1.
        destination: [n, d].
        signed: Whether `value` can be negative, which takes twice as many units.
    """
    signs = (1, -1) if signed else (1,)
    gate_sum = gates.sum(axis=0)
    return [Units(sign * value + gate_sum, sign * destination, -len(gates)) for sign in signs]


def build_attention(name: str, job: str, heads: Sequence[Head], dtype: DTypeLike) -> Attention:
    """Return an attention layer with these `heads`, padded with zeros to equal widths."""

    def stack_heads(pairs_by_head: list[Sequence[tuple[Floats, Floats]]], side: int) -> Floats:
        """Stack element `side` of every pair, as [heads × height, d]."""
        blocks = [np.vstack([pair[side] for pair in pairs]) for pairs in pairs_by_head]
        height = max(len(block) for block in blocks)
        padded = [np.pad(block, ((0, height - len(block)), (0, 0))) for block in blocks]
        return np.vstack(padded).astype(dtype)

    scores = [head.scores for head in heads]
    copies = [head.copies for head in heads]
    return Attention(
        name=name,
        job=job,
        query=stack_heads(scores, 0).T.copy(),
        key=stack_heads(scores, 1).T.copy(),
        value=stack_heads(copies, 0).T.copy(),
        output=stack_heads(copies, 1),
        causal=tuple(head.causal for head in heads),
    )


def build_feed_forward(
    name: str, job: str, units: Sequence[Units], dtype: DTypeLike
) -> FeedForward:
    """Return a ReLU network with these `units`, omitting any unit that writes nothing."""
    pairs = [np.broadcast_arrays(unit.reads, unit.writes) for unit in units]
    reads, writes = (np.vstack(side) for side in zip(*pairs, strict=True))  # [units, d] each
    bias = np.repeat([unit.bias for unit in units], [len(pair[0]) for pair in pairs])
    is_used = writes.any(axis=1)
    return FeedForward(
        name=name,
        job=job,
        input=reads[is_used].T.astype(dtype, order="C"),
        bias=bias[is_used].astype(dtype),
        output=writes[is_used].astype(dtype),
    )
