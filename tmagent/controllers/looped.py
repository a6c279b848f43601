"""Theorem 2: a looped transformer is a controller with a block as its oracle, and conversely.

A looped model is a `Model` whose layers are named `initial.*`, `block.*` and `final.*`. A
controller over the residual stream has the same form: its block, if any, runs after each answer.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tmagent.errors import InputError
from tmagent.oracles.builtin import format_bits, parse_bits
from tmagent.oracles.protocol import Oracle
from tmagent.transformer.forward import forward
from tmagent.transformer.model import Floats, Model


def select_parts(model: Model, *parts: str) -> Model:
    """Return a model with only those layers of the looped `model` that belong to `parts`."""
    layers = (layer for layer in model.layers if layer.name.partition(".")[0] in parts)
    return Model(model.layout, tuple(layers))


def run_looped(model: Model, context: Floats, loops: int, oracle: Oracle | None = None) -> Floats:
    """Run a looped model: its initial layers, its block repeatedly, and its final layers.

    Args:
        model: A model whose layers are named `initial.*`, `block.*` and `final.*`.
        context: The input, [tokens, d].
        loops: How many times the block runs.
        oracle: If given, it maps the encoded stream to a new one before each run of the block.

    Returns:
        The final residual stream, [tokens, d].
    """
    block = select_parts(model, "block")
    stream = forward(select_parts(model, "initial"), context)
    for _ in range(loops):
        if oracle is not None:
            stream = _decode_stream(str(oracle(_encode_stream(stream))), model)
        stream = forward(block, stream)
    return forward(select_parts(model, "final"), stream)


def split(looped: Model) -> tuple[Model, Model]:
    """Split the model `looped` into a fixed-depth controller and the block that is its oracle."""
    return select_parts(looped, "initial", "final"), select_parts(looped, "block")


def fold(controller: Model, block: Model) -> Model:
    """Return one looped model that computes what `controller` does with `block_oracle(block)`.

    Raises:
        InputError: The two differ in layout or type, or a layer of `controller` is in no part.
    """
    if controller.layout.spans() != block.layout.spans() or controller.dtype != block.dtype:
        raise InputError("a controller and a block can be folded only if they share a layout")
    before = select_parts(controller, "initial").layers
    after = select_parts(controller, "block", "final").layers
    if len(before) + len(after) != len(controller.layers):
        raise InputError("a controller's layers must be named initial.*, block.* or final.*")
    oracle = (replace(layer, name=f"block.oracle.{layer.name}") for layer in block.layers)
    return Model(controller.layout, (*before, *oracle, *after))


def block_oracle(block: Model) -> Callable[[str], str]:
    """Return the oracle Enc(H) ↦ Enc(F_B(H)), which runs `block` on an encoded residual stream."""

    def block_transition(query: str) -> str:  # traces show this function's name
        return _encode_stream(forward(block, _decode_stream(query, block)))

    return block_transition


def _encode_stream(stream: Floats) -> str:
    """Return Enc(`stream`): each number's IEEE 754 bits, m·N·p in all (Proposition 1)."""
    big_endian = stream.astype(stream.dtype.newbyteorder(">"), order="C")
    return format_bits(np.unpackbits(big_endian.view(np.uint8)))


def _decode_stream(text: str, model: Model) -> Floats:  # [tokens, d]
    numbers = np.packbits(parse_bits(text)).view(model.dtype.newbyteorder(">"))
    return numbers.astype(model.dtype).reshape(-1, model.layout.width)
