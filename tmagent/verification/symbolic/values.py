"""Exact numbers as functions of a circuit's variables.

Nothing here rounds: coefficients are integers or fractions. `compute_float_sum` checks that float32
arithmetic gives the same result.
"""

from collections import defaultdict
from collections.abc import Iterable
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tmagent.transformer.model import Floats
from tmagent.verification.symbolic.circuit import (
    FALSE,
    TRUE,
    Assignment,
    Circuit,
    InconclusiveError,
    Literal,
)
from tmagent.verification.symbolic.integers import Integer

type Number = int | Fraction
type Monomial = frozenset[Literal]  # 1 if all its literals are true, and otherwise 0
type Polynomial = dict[Monomial, Number]  # a sum of monomials, each times a non-zero coefficient

INEXACT = "the weights are not exact: a sum may round in float32"

_SIGNIFICAND_RANGE = 2**24  # float32 holds every integer up to this
_MIN_EXPONENT = -100  # well above float32's subnormal numbers, which some processors flush to 0
_ZERO_EXPONENT = 1000  # 0 is a multiple of every power of two
_MAX_PRODUCT_TERMS = 2**20
_ONE: Monomial = frozenset()


class Value(NamedTuple):
    """A number. In every context it is a multiple of 2^`exponent` from `low` to `high`."""

    polynomial: Polynomial
    low: Number
    high: Number
    exponent: int

    @property
    def is_zero(self) -> bool:
        """Whether the value is known to be 0 in every context."""
        return not self.polynomial


ZERO = Value({}, 0, 0, _ZERO_EXPONENT)


@lru_cache(maxsize=4096)
def create_constant(number: float | Number) -> Value:
    """Return the value that is `number` in every context."""
    if not number:
        return ZERO
    numerator, denominator = number.as_integer_ratio()
    exact = numerator if denominator == 1 else Fraction(numerator, denominator)
    exponent = (numerator & -numerator).bit_length() - denominator.bit_length()
    return Value({_ONE: exact}, exact, exact, exponent)


def convert_literal(literal: Literal) -> Value:
    """Return the value that is 1 where `literal` is true, and otherwise 0."""
    if abs(literal) == TRUE:
        return create_constant(int(literal == TRUE))
    # Writing ¬v as 1 − v gives equal functions of the same bits equal polynomials, which cancel.
    variable = frozenset([abs(literal)])
    return Value({variable: 1} if literal > 0 else {_ONE: 1, variable: -1}, 0, 1, 0)


def convert_integer(integer: Integer) -> Value:
    """Return the value that equals the id `integer`."""
    value = compute_sum(
        multiply_values(convert_literal(bit), create_constant(1 << index))
        for index, bit in enumerate(integer.bits)
    )
    return _build_value(value.polynomial, 0, integer.limit - 1, 0)


def multiply_values(first: Value, second: Value) -> Value:
    """Return the product of two values."""
    if len(first.polynomial) * len(second.polynomial) > _MAX_PRODUCT_TERMS:
        raise InconclusiveError("the formula is too large for the solver")
    polynomial: Polynomial = {}
    for first_monomial, first_coefficient in first.polynomial.items():
        for second_monomial, second_coefficient in second.polynomial.items():
            monomial = first_monomial | second_monomial
            coefficient = first_coefficient * second_coefficient
            polynomial[monomial] = polynomial.get(monomial, 0) + coefficient
    corners = [x * y for x in (first.low, first.high) for y in (second.low, second.high)]
    return _build_value(polynomial, min(corners), max(corners), first.exponent + second.exponent)


def compute_sum(terms: Iterable[Value]) -> Value:
    """Return the mathematical sum of `terms`."""
    polynomial: Polynomial = {}
    low: Number = 0
    high: Number = 0
    exponent = _ZERO_EXPONENT
    for term in terms:
        for monomial, coefficient in term.polynomial.items():
            polynomial[monomial] = polynomial.get(monomial, 0) + coefficient
        low += term.low
        high += term.high
        exponent = min(exponent, term.exponent)
    return _build_value(polynomial, low, high, exponent)


def subtract_values(first: Value, second: Value) -> Value:
    """Return `first` minus `second`."""
    negated = {monomial: -coefficient for monomial, coefficient in second.polynomial.items()}
    return compute_sum([first, Value(negated, -second.high, -second.low, second.exponent)])


def compute_float_sum(products: Iterable[tuple[Value, Value]]) -> Value:
    """Return the sum of `products`, after checking that float32 computes it without rounding.

    If every product is a multiple of 2^e and their magnitudes sum to at most 2^(e + 24), then every
    partial sum is a float32, in any order and with or without fused multiplication.

    Raises:
        InconclusiveError: The bounds of the factors do not show this.
    """
    pairs = [pair for pair in products if not (pair[0].is_zero or pair[1].is_zero)]
    if not pairs:
        return ZERO
    exponent = min(first.exponent + second.exponent for first, second in pairs)
    magnitude = sum(_get_magnitude(first) * _get_magnitude(second) for first, second in pairs)
    factor_exponent = min(factor.exponent for pair in pairs for factor in pair)
    is_normal = min(exponent, factor_exponent) >= _MIN_EXPONENT
    if not is_normal or magnitude > _SIGNIFICAND_RANGE * _get_power_of_two(exponent):
        raise InconclusiveError(INEXACT)
    return compute_sum(multiply_values(first, second) for first, second in pairs)


def select_value(options: Iterable[tuple[Literal, Value]]) -> Value:
    """Return the value whose literal is true. Exactly one must be, in every context."""
    options = [(literal, value) for literal, value in options if literal != FALSE]
    if not options:
        return ZERO
    if all(value.polynomial == options[0][1].polynomial for _, value in options):
        options = [(TRUE, value) for _, value in options]
        polynomial = options[0][1].polynomial
    else:
        # A negated literal is not expanded here, so that the other options' terms are plainly 0.
        polynomial = {}
        for literal, value in options:
            for monomial, coefficient in value.polynomial.items():
                gated = monomial | {literal}
                polynomial[gated] = polynomial.get(gated, 0) + coefficient
    low = min(value.low for _, value in options)
    high = max(value.high for _, value in options)
    return _build_value(polynomial, low, high, min(value.exponent for _, value in options))


def merge_options(
    circuit: Circuit, options: Iterable[tuple[Literal, Value]]
) -> list[tuple[Literal, Value]]:
    """Return equivalent options for `select_value`, with only one for each constant.

    An option that has two possible values is first split into two constants. Selecting a bit among
    many tokens then takes a disjunction, which is easier for the solver than a long sum.
    """
    literals_by_number: dict[Number, list[Literal]] = defaultdict(list)
    other_options = []
    for literal, value in options:
        if value.low == value.high:
            literals_by_number[value.low].append(literal)
        elif _has_one_literal(value):
            is_high = build_at_least(circuit, value, value.high)
            literals_by_number[value.high].append(circuit.build_and([literal, is_high]))
            literals_by_number[value.low].append(circuit.build_and([literal, -is_high]))
        else:
            other_options.append((literal, value))
    constant_options = [
        (circuit.build_or(literals), create_constant(number))
        for number, literals in literals_by_number.items()
    ]
    return constant_options + other_options


def look_up_row(table: Floats, index: Integer) -> list[Value]:
    """Return row `index` of `table` [entries, width], whatever numbers the table holds.

    The Möbius transform of a column gives the coefficients of the polynomial in the bits of `index`
    that equals the column. For a binary code, only those of single bits are not 0.

    Raises:
        InconclusiveError: A column's entries are not small multiples of one power of two.
    """
    assert index.limit <= len(table)
    entries = table[: index.limit].astype(np.float64)
    coefficients = np.zeros((1 << len(index.bits), table.shape[1]))
    coefficients[: index.limit] = entries
    for position in range(len(index.bits)):
        halves = coefficients.reshape(-1, 2, 1 << position, table.shape[1])
        halves[:, 1] -= halves[:, 0]
    # Row i of the table depends only on coefficients up to i, so later ones can be dropped.
    coefficients = coefficients[: index.limit]
    row = []
    for column, column_coefficients in zip(entries.T, coefficients.T, strict=True):
        constants = [create_constant(number) for number in np.unique(column).tolist()]
        low = constants[0].low
        high = constants[-1].high
        exponent = min(constant.exponent for constant in constants)
        # Within this range, the transform above was exact in float64.
        if max(-low, high) > _SIGNIFICAND_RANGE * _get_power_of_two(exponent):
            raise InconclusiveError(INEXACT)
        terms = []
        for subset in np.flatnonzero(column_coefficients).tolist():
            term = create_constant(column_coefficients.item(subset))
            for position, bit in enumerate(index.bits):
                if subset >> position & 1:
                    term = multiply_values(term, convert_literal(bit))
            terms.append(term)
        row.append(_build_value(compute_sum(terms).polynomial, low, high, exponent))
    return row


def build_at_least(circuit: Circuit, value: Value, threshold: Number) -> Literal:
    """Return the literal for `value` ≥ `threshold`."""
    if not value.low < threshold <= value.high:
        return TRUE if threshold <= value.low else FALSE
    # The value is a multiple of its step, so the threshold can be rounded up to one.
    step = _get_power_of_two(value.exponent)
    threshold = -(-threshold // step) * step
    scale = max(number.denominator for number in (threshold, *value.polynomial.values()))
    weights: dict[Literal, int] = {}
    for monomial, coefficient in value.polynomial.items():
        literal = circuit.build_and(monomial)
        weights[literal] = weights.get(literal, 0) + int(coefficient * scale)
    return circuit.build_threshold(weights, int(threshold * scale))


def build_at_most(circuit: Circuit, value: Value, threshold: Number) -> Literal:
    """Return the literal for `value` ≤ `threshold`."""
    step = _get_power_of_two(value.exponent)
    return -build_at_least(circuit, value, (threshold // step + 1) * step)


def build_is_positive(circuit: Circuit, value: Value) -> Literal:
    """Return the literal for `value` > 0."""
    return -build_at_most(circuit, value, 0)


def build_is_zero(circuit: Circuit, value: Value) -> Literal:
    """Return the literal for `value` = 0."""
    is_non_negative = build_at_least(circuit, value, 0)
    return circuit.build_and([is_non_negative, -build_is_positive(circuit, value)])


def apply_relu(circuit: Circuit, value: Value) -> Value:
    """Return max(`value`, 0)."""
    if value.low >= 0:
        return value
    is_positive = build_is_positive(circuit, value)
    step = _get_power_of_two(value.exponent)
    if value.high <= step:  # it has only one positive value
        return multiply_values(convert_literal(is_positive), create_constant(step))
    gated = select_value([(is_positive, value), (-is_positive, ZERO)])
    return _build_value(gated.polynomial, 0, value.high, value.exponent)


def simplify_value(circuit: Circuit, value: Value) -> Value:
    """Return `value` with a single literal, if the solver shows that it has at most two values.

    This also tightens its bounds, and makes a product with it much smaller.
    """
    if len(value.polynomial) <= 2:
        return value
    numbers: list[Number] = []
    differences: list[Literal] = []
    while assignment := circuit.find_assignment(*differences):
        if len(numbers) == 2:
            return value
        numbers.append(evaluate_value(value, assignment))
        difference = subtract_values(value, create_constant(numbers[-1]))
        differences.append(-build_is_zero(circuit, difference))
    if not numbers:  # there is no context at all
        return value
    low = min(numbers)
    high = max(numbers)
    is_high = convert_literal(build_at_least(circuit, value, high))
    excess = multiply_values(is_high, create_constant(high - low))
    return compute_sum([create_constant(low), excess])


def simplify_product(circuit: Circuit, first: Value, second: Value) -> tuple[Value, Value]:
    """Return two factors with the same product, which use a single literal where possible.

    The product of two values that are ±a and ±b is ±ab. A dot product of binary codes then counts
    equal bits, which is far easier for the solver than the expanded polynomial.
    """
    if not all(value.low == -value.high and _has_one_literal(value) for value in (first, second)):
        return first, second
    first_sign, second_sign = (build_is_positive(circuit, value) for value in (first, second))
    is_equal = convert_literal(circuit.build_if(first_sign, second_sign, -second_sign))
    sign = compute_sum([is_equal, is_equal, create_constant(-1)])
    return sign, create_constant(first.high * second.high)


def _has_one_literal(value: Value) -> bool:
    """Return whether `value` is its lower or its upper bound, depending on one monomial."""
    coefficients = [number for monomial, number in value.polynomial.items() if monomial]
    return coefficients in ([value.high - value.low], [value.low - value.high])


def evaluate_value(value: Value, assignment: Assignment) -> Number:
    """Return the number that `value` is under `assignment`."""
    return sum(
        coefficient
        for monomial, coefficient in value.polynomial.items()
        if all(map(assignment.is_true, monomial))
    )


def _get_magnitude(value: Value) -> Number:
    return max(-value.low, value.high)


def _get_power_of_two(exponent: int) -> Number:
    return 1 << exponent if exponent >= 0 else Fraction(1, 1 << -exponent)


def _build_value(polynomial: Polynomial, low: Number, high: Number, exponent: int) -> Value:
    """Return a value whose bounds are also within those that the coefficients imply."""
    polynomial = {monomial: number for monomial, number in polynomial.items() if number}
    constant = polynomial.get(_ONE, 0)
    coefficients = [number for monomial, number in polynomial.items() if monomial]
    if not coefficients:
        return create_constant(constant)
    low = max(low, constant + sum(number for number in coefficients if number < 0))
    high = min(high, constant + sum(number for number in coefficients if number > 0))
    return create_constant(low) if low == high else Value(polynomial, low, high, exponent)
