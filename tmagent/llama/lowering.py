"""Lowering heads and ReLU units to the Llama architecture. This is independent of Turing machines.

Llama has rotary positions, RMS norms and SwiGLU, and no biases; each is converted into what a
construction needs. If the stream holds only 0 and ±1, and a head's best score has a margin of 1,
then 16-bit or 8-bit weights and a 16-bit cache round nothing that matters.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tmagent.transformer.assembly import Head, Units, build_attention, build_feed_forward
from tmagent.transformer.model import Floats

# With this base, the slower half of a head's dimensions do not rotate, and can match content.
ROPE_BASE = 2.0**80
# This dominates the mean square, so the norm divides by a constant, which its weight restores.
NORM_EPSILON = 2.0**24

_SCORE_SCALE = 32.0  # what a margin of 1 becomes before a softmax or a SiLU
_QUANTIZATION_BLOCK_SIZE = 32  # Q8_0 rounds this many adjacent weights with one scale


class LookbackHead(NamedTuple):
    """A head that copies from a fixed distance back, or from its own token if no gate is 1."""

    distances: Sequence[tuple[Floats, int]]  # (gate [1, d], distance); at most one gate is 1
    copies: Sequence[tuple[Floats, Floats]]  # as in `Head`


class Block(NamedTuple):
    """One layer: attention heads, followed by ReLU units."""

    heads: Sequence[Head | LookbackHead]
    units: Sequence[Units] = ()


class Network(NamedTuple):
    """A language model in which the correct token's logit exceeds every other by at least 2."""

    embeddings: Floats  # [tokens, d]
    blocks: Sequence[Block]
    logits: Floats  # [tokens, d]
    logit_bias: Floats  # [tokens]
    one: Floats  # [1, d]: a form that is 1 at every token


@dataclass(frozen=True, eq=False)
class Llama:
    """A Llama's dimensions, and its tensors under GGUF's names, each [outputs, inputs].

    As in GGUF, adjacent rows of a query or key matrix form a rotary pair.
    """

    tensors: dict[str, Floats]
    layer_count: int
    width: int
    head_count: int
    head_width: int
    unit_count: int
    context_length: int

    @property
    def parameter_count(self) -> int:
        """The number of weights."""
        return sum(tensor.size for tensor in self.tensors.values())


def lower_network(network: Network, context_length: int) -> Llama:
    """Return a Llama that computes `network` on texts of up to `context_length` tokens."""
    blocks = network.blocks
    stream_width = network.one.shape[1]
    all_heads = [head for block in blocks for head in block.heads]
    max_score_rows = max(_count_rows(head.scores) for head in all_heads if isinstance(head, Head))
    max_copy_rows = max(_count_rows(head.copies) for head in all_heads)
    head_width = _round_to_power_of_two(max(64, 2 * max_score_rows, max_copy_rows))
    # The number of heads must divide the width.
    head_count = _round_to_power_of_two(max(len(block.heads) for block in blocks))
    max_unit_count = max(sum(len(units.reads) for units in block.units) for block in blocks)
    unit_count = _round_to_block_size(max_unit_count)
    # The constant that carries the biases has a quantization block to itself, so that large biases
    # do not reduce the precision of other weights.
    width = _round_to_block_size(stream_width) + _QUANTIZATION_BLOCK_SIZE
    rotary = _RotaryEncoder(head_width, context_length, network.one)

    def pad_matrix(forms: Floats, row_count: int, bias: Floats | float = 0.0) -> Floats:
        padded = np.zeros((row_count, width), np.float32)
        padded[: len(forms), :stream_width] = forms
        padded[: len(forms), -1] = bias
        return padded

    def pad_heads(forms: Floats, used_head_count: int) -> Floats:  # [heads × head_width, width]
        matrices = [pad_matrix(part, head_width) for part in np.split(forms, used_head_count)]
        unused_row_count = (head_count - used_head_count) * head_width
        return np.pad(np.vstack(matrices), ((0, unused_row_count), (0, 0)))

    token_count = len(network.embeddings)
    norm = np.full(width, NORM_EPSILON**0.5, np.float32)
    tensors = {
        "token_embd": pad_matrix(network.embeddings, token_count, 1.0),
        "output_norm": norm,
        "output": _SCORE_SCALE * pad_matrix(network.logits, token_count, network.logit_bias),
    }
    zero_units = [Units(0 * network.one, network.one)]
    for index, block in enumerate(blocks):
        heads = [rotary.encode_head(head) for head in block.heads]
        attention = build_attention("", "", heads, np.float32)
        feed_forward = build_feed_forward("", "", block.units or zero_units, np.float32)
        unit_inputs = feed_forward.input.T
        layer = {
            "attn_norm": norm,
            "attn_q": pad_heads(attention.query.T, len(heads)),
            "attn_k": pad_heads(attention.key.T, len(heads)),
            "attn_v": pad_heads(attention.value.T, len(heads)),
            "attn_output": pad_heads(attention.output, len(heads)).T,
            "ffn_norm": norm,
            # SiLU(32x) / 32 equals ReLU(x) wherever x is an integer.
            "ffn_gate": _SCORE_SCALE * pad_matrix(unit_inputs, unit_count, feed_forward.bias),
            "ffn_up": pad_matrix(0 * unit_inputs, unit_count, 1 / _SCORE_SCALE),
            "ffn_down": pad_matrix(feed_forward.output, unit_count).T,
        }
        tensors |= {f"blk.{index}.{name}": tensor for name, tensor in layer.items()}
    tensors = {f"{name}.weight": np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    return Llama(tensors, len(blocks), width, head_count, head_width, unit_count, context_length)


class _RotaryEncoder:
    """Puts distances in the dimensions of a head that rotate, and content in those that do not."""

    def __init__(self, head_width: int, context_length: int, one: Floats) -> None:
        self._head_width = head_width
        self._one = one
        frequencies = ROPE_BASE ** (-np.arange(0, head_width, 2) / head_width)  # radians per token
        self._frequencies = frequencies[frequencies * context_length > 0.25]
        distance_errors = np.arange(1, context_length + 1)[:, None]
        self._margin = float((1 - np.cos(distance_errors * self._frequencies)).sum(axis=1).min())
        assert self._margin > 0.25, "rounding to bfloat16 could confuse two distances"

    def encode_head(self, head: Head | LookbackHead) -> Head:
        """Return `head` with its queries and keys in the dimensions that Llama's rotation needs."""
        if isinstance(head, LookbackHead):
            query, key = self._encode_distances(head.distances)
        else:
            rotating_rows = ((self._head_width // 2, 0), (0, 0))
            sides = zip(*head.scores, strict=True)
            query, key = (np.pad(np.vstack(side), rotating_rows) for side in sides)
        query = query * _SCORE_SCALE * _round_to_power_of_two(self._head_width**0.5)
        # Each side takes half of the gain, as a power of two, so that both fit in float16.
        key_gain = 2.0 ** (np.frexp(np.abs(query).max(axis=1, keepdims=True))[1] // 2)
        return Head([(query / key_gain, key * key_gain)], head.copies)

    def _encode_distances(self, distances: Sequence[tuple[Floats, int]]) -> tuple[Floats, Floats]:
        """Return a query and key that score Σ cos(frequency × (actual − expected distance))."""

        def rotate_back(distance: int) -> Floats:  # [2 × frequencies, 1]
            angles = -distance * self._frequencies
            return np.stack([np.cos(angles), np.sin(angles)], axis=1).reshape(-1, 1)

        key = rotate_back(0) @ self._one
        shifts = [(rotate_back(distance) - rotate_back(0)) @ gate for gate, distance in distances]
        return (key + sum(shifts)) / self._margin, key


def _count_rows(pairs: Sequence[tuple[Floats, Floats]]) -> int:
    return sum(len(first) for first, _ in pairs)


def _round_to_power_of_two(minimum: float) -> int:
    return 1 << math.ceil(math.log2(minimum))


def _round_to_block_size(minimum: int) -> int:
    return math.ceil(minimum / _QUANTIZATION_BLOCK_SIZE) * _QUANTIZATION_BLOCK_SIZE
