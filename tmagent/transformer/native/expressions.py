"""Symbolic values: affine expressions over run-time variables with known bounds.

Linear maps only change coefficients here, so they cost no instructions.
"""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from tmagent.transformer.native.ir_builder import UnsupportedError


class Variable(NamedTuple):
    """A run-time value in [low, high]: an i64 if `is_integer`, and otherwise a double.

    It is either the LLVM value `name`, or the bit field at `shift` of the i64 named `word`.
    """

    name: str
    low: float
    high: float
    is_integer: bool
    word: str = ""
    shift: int = 0

    @property
    def is_bit(self) -> bool:
        """Whether the only possible values are 0 and 1."""
        return self.is_integer and self.low >= 0 and self.high <= 1

    @property
    def field_mask(self) -> int:
        """The bits that a field occupies after it has been shifted down."""
        return (1 << int(self.high).bit_length()) - 1


class AffineExpression(NamedTuple):
    """constant + Σ coefficient × variable."""

    constant: float
    terms: dict[Variable, float]

    @property
    def bounds(self) -> tuple[float, float]:
        """A lower and an upper bound on the value."""
        low = high = self.constant
        for variable, coefficient in self.terms.items():
            low += coefficient * (variable.low if coefficient > 0 else variable.high)
            high += coefficient * (variable.high if coefficient > 0 else variable.low)
        return low, high

    @property
    def magnitude(self) -> float:
        """An upper bound on the absolute value."""
        low, high = self.bounds
        return max(-low, high)

    @property
    def is_integer(self) -> bool:
        """Whether the constant, all coefficients and all variables are integers."""
        return self.constant % 1 == 0 and all(
            variable.is_integer and coefficient % 1 == 0
            for variable, coefficient in self.terms.items()
        )


ZERO = AffineExpression(0.0, {})
ONE = AffineExpression(1.0, {})


def create_field(word: str, shift: int, max_value: int) -> Variable:
    """Return the variable for the bit field of `word` at `shift`."""
    return Variable("", 0, max_value, True, word, shift)


def create_term(variable: Variable, coefficient: float = 1.0) -> AffineExpression:
    """Return coefficient × variable."""
    return AffineExpression(0.0, {variable: coefficient})


def combine_linearly(
    parts: Iterable[tuple[float, AffineExpression]], constant: float = 0.0
) -> AffineExpression:
    """Return constant + Σ weight × expression, over the (weight, expression) pairs in `parts`."""
    terms: dict[Variable, float] = {}
    for weight, expression in parts:
        constant += weight * expression.constant
        for variable, coefficient in expression.terms.items():
            terms[variable] = terms.get(variable, 0.0) + weight * coefficient
    if not math.isfinite(constant + sum(terms.values())):
        raise UnsupportedError("the weights overflow")
    if not all(terms.values()):
        terms = {variable: coefficient for variable, coefficient in terms.items() if coefficient}
    return AffineExpression(constant, terms)


def subtract(left: AffineExpression, right: AffineExpression) -> AffineExpression:
    """Return left − right."""
    return combine_linearly([(1, left), (-1, right)])


def get_sign_bit(expression: AffineExpression) -> Variable | None:
    """Return the bit b if `expression` is constant × (1 − 2b), and otherwise None."""
    if len(expression.terms) == 1:
        [(variable, coefficient)] = expression.terms.items()
        if variable.is_bit and coefficient == -2 * expression.constant:
            return variable
    return None


def compute_granularity(parts: Iterable[tuple[float, AffineExpression]]) -> float:
    """Return the largest power of two that always divides every weight × expression.

    The result is 0 if a variable is not an integer.
    """
    numbers = []
    for weight, expression in parts:
        numbers.append(weight * expression.constant)
        for variable, coefficient in expression.terms.items():
            if not variable.is_integer:
                return 0.0
            numbers.append(weight * coefficient)
    return min(map(_get_lowest_bit, filter(None, numbers)), default=1.0)


@lru_cache(maxsize=1024)
def _get_lowest_bit(number: float) -> float:
    numerator, denominator = float(number).as_integer_ratio()
    return (numerator & -numerator) / denominator


def compute_gcd(numbers: Iterable[float]) -> float:
    """Return the greatest common divisor of floats, which are dyadic fractions, or 1 for zeros."""
    ratios = [float(number).as_integer_ratio() for number in set(numbers)]
    common_denominator = max(denominator for _, denominator in ratios)
    numerators = (
        numerator * (common_denominator // denominator) for numerator, denominator in ratios
    )
    return math.gcd(*numerators) / common_denominator or 1.0
