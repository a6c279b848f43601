"""Ids in binary, as functions of a circuit's variables."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from tmagent.verification.symbolic.circuit import FALSE, TRUE, Assignment, Circuit, Literal


class Integer(NamedTuple):
    """An id in binary, with the lowest bit first. In every context it is below `limit`."""

    bits: tuple[Literal, ...]
    limit: int

    def evaluate(self, assignment: Assignment) -> int:
        """Return the id under `assignment`."""
        return sum(assignment.is_true(bit) << index for index, bit in enumerate(self.bits))


def create_integer(circuit: Circuit, limit: int) -> Integer:
    """Return a new id that takes every value below `limit`."""
    bit_count = max(limit - 1, 0).bit_length()
    integer = Integer(tuple(circuit.create_variable() for _ in range(bit_count)), limit)
    circuit.add_clause(build_is_below(circuit, integer, limit))
    return integer


def create_constant_integer(number: int) -> Integer:
    """Return the id that is `number` in every context."""
    bits = (TRUE if number >> index & 1 else FALSE for index in range(number.bit_length()))
    return Integer(tuple(bits), number + 1)


def build_is_below(circuit: Circuit, integer: Integer, limit: int) -> Literal:
    """Return the literal for `integer` < `limit`."""
    if limit >> len(integer.bits):
        return TRUE
    is_below = FALSE  # in the bits so far
    for index, bit in enumerate(integer.bits):
        combine = circuit.build_or if limit >> index & 1 else circuit.build_and
        is_below = combine([-bit, is_below])
    return is_below


def build_is_number(circuit: Circuit, integer: Integer, number: int) -> Literal:
    """Return the literal for `integer` = `number`."""
    if not 0 <= number < integer.limit:
        return FALSE
    return circuit.build_and(
        bit if number >> index & 1 else -bit for index, bit in enumerate(integer.bits)
    )


def build_is_equal(circuit: Circuit, first: Integer, second: Integer) -> Literal:
    """Return the literal for `first` = `second`."""
    return circuit.build_and(circuit.build_if(x, y, -y) for x, y in _pair_bits(first, second))


def choose_integer(
    circuit: Circuit, condition: Literal, if_true: Integer, if_false: Integer
) -> Integer:
    """Return the id that equals `if_true` where `condition` holds, or else `if_false`."""
    bits = tuple(circuit.build_if(condition, x, y) for x, y in _pair_bits(if_true, if_false))
    return Integer(bits, max(if_true.limit, if_false.limit))


def _pair_bits(first: Integer, second: Integer) -> Sequence[tuple[Literal, Literal]]:
    return list(zip_longest(first.bits, second.bits, fillvalue=FALSE))
