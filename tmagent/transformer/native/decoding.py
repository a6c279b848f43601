"""The end of a kernel: outputs become ids, or the kernel jumps to `undecodable`."""

from collections.abc import Callable

import numpy as np

from tmagent.transformer.frame import CARRY_LIMIT, TOLERANCE, Frame, Output, Readout
from tmagent.transformer.model import Floats
from tmagent.transformer.native.algebra import Algebra
from tmagent.transformer.native.expressions import (
    ZERO,
    AffineExpression,
    Variable,
    combine_linearly,
    create_term,
    subtract,
)

# Once a one-hot code has decoded, `IrBuilder.known[ONE_HOT, bit]` lists its bits: exactly one is 1.
ONE_HOT = "one-hot"

_MAX_BINARY_WIDTH = 62  # an index is an i64


def encodes_own_index(codebook: Floats) -> bool:
    """Return whether each code is its index, one-hot or in binary, so that no search is needed."""
    code_count, width = codebook.shape
    if _is_one_hot(codebook):
        return True
    if width > _MAX_BINARY_WIDTH:
        return False
    digits = np.arange(code_count)[:, None] >> np.arange(width) & 1
    return any(np.array_equal(codebook, np.where(digits, 1, low)) for low in (0, -1))


def get_output_type(output: Output) -> str:
    """Return the LLVM type of `output`'s decoded value."""
    return "i64" if isinstance(output, Readout) else "double"


def _is_one_hot(codebook: Floats) -> bool:
    code_count, width = codebook.shape
    return code_count == width and np.array_equal(codebook, np.eye(width))


class Decoder:
    """Emits the decoding of a frame's outputs."""

    def __init__(self, algebra: Algebra, frame: Frame) -> None:
        self._algebra = algebra
        self._builder = algebra.builder
        self._carried = frame.carried

    def decode_output(
        self, output: Output, get_dimension: Callable[[int], AffineExpression]
    ) -> str:
        """Return a readout's id or a carried value, given the dimensions of the last row.

        A readout's codebook must satisfy `encodes_own_index`.
        """
        if isinstance(output, Readout):
            values = list(map(get_dimension, range(output.slot.start, output.slot.stop)))
            return self._algebra.emit_integer(self._decode_index(output.codebook, values))
        value = self._algebra.collapse_terms(get_dimension(output))
        self.require_within(value, -CARRY_LIMIT, CARRY_LIMIT)
        return self._algebra.emit_double(value)

    def store_output(self, output: Output, value: str) -> None:
        """Store `output`'s decoded `value` in the ids, or in row 1 of the carry."""
        if isinstance(output, Readout):
            self._builder.store_element("%ids", "i64", output.address, value)
        else:
            index = len(self._carried) + self._carried.index(output)
            self._builder.store_element("%carry", "double", index, value)

    def require_within(self, expression: AffineExpression, low: float, high: float) -> None:
        """Jump to `undecodable` unless low ≤ expression ≤ high."""
        self._algebra.require_at_least(expression, low, "undecodable")
        self._algebra.require_at_least(subtract(ZERO, expression), -high, "undecodable")

    def _decode_index(self, codebook: Floats, values: list[AffineExpression]) -> AffineExpression:
        if _is_one_hot(codebook):
            bits = [self._decode_bit(value, 0, 1) for value in values]
            self.require_within(combine_linearly([(1, bit) for bit in bits]), 1, 1)
            variables = [each for bit in bits for each in bit.terms if bit == create_term(each)]
            if len(set(variables)) == len(bits):
                self._builder.known |= {(ONE_HOT, variable): variables for variable in variables}
            return combine_linearly(enumerate(bits))
        low = float(codebook[0, 0])
        bits = [self._decode_bit(value, low, 1) for value in values]
        index = combine_linearly([(2**position, bit) for position, bit in enumerate(bits)])
        self.require_within(index, 0, len(codebook) - 1)
        return index

    def _decode_bit(self, value: AffineExpression, low: float, high: float) -> AffineExpression:
        """Return 0 if `value` is within the tolerance of `low`, and 1 if within that of `high`."""
        algebra = self._algebra
        scaled = combine_linearly([(1 / (high - low), value)], -low / (high - low))
        smallest, largest = scaled.bounds
        if scaled.is_integer and scaled.magnitude < 2**32:
            if smallest >= 0 and largest <= 1:
                return scaled
            name = algebra.emit_integer(scaled)
            self._builder.require_condition(
                self._builder.compute_value(f"icmp ule i64 {name}, 1"), "undecodable"
            )
            return create_term(Variable(name, 0, 1, True))
        scaled = algebra.collapse_terms(scaled)
        bit = algebra.convert_to_bit(algebra.emit_at_least(scaled, 0.5))
        tolerance = TOLERANCE / (high - low)
        self.require_within(subtract(scaled, bit), -tolerance, tolerance)
        return bit
