"""The operations on affine expressions that emit code: products, ReLUs and comparisons.

Where an expression is a multiple of an integer, the code uses integers, and so is exact.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from itertools import product
from typing import NamedTuple

from tmagent.transformer.native.expressions import (
    ZERO,
    AffineExpression,
    Variable,
    combine_linearly,
    compute_gcd,
    create_field,
    create_term,
    get_sign_bit,
)
from tmagent.transformer.native.invariants import Invariants
from tmagent.transformer.native.ir_builder import IrBuilder, UnsupportedError, format_double

_MAX_EXACT_INTEGER = 2**52  # integers up to this are also exact as doubles


class _SignProduct(NamedTuple):
    """(1 − 2 × query_bit) × (1 − 2 × key_bit), or 0 if the key is ternary and is 0."""

    query_bit: Variable
    key_bit: Variable  # for a ternary key, whether it is positive
    negative_bit: Variable | None  # for a ternary key, whether it is negative


class Algebra:
    """Emits arithmetic into `builder`.

    Attributes:
        invariants: What is known about the variables that come from embedding tables.
    """

    def __init__(self, builder: IrBuilder) -> None:
        self.builder = builder
        self.invariants = Invariants()

    def evaluate_expression(self, expression: AffineExpression) -> tuple[float, Variable]:
        """Return a positive unit and a single variable whose product is `expression`."""
        low, high = expression.bounds
        constant, terms = expression
        if all(variable.is_integer for variable in terms):
            unit = compute_gcd([constant, *terms.values()])
            max_partial_sum = abs(constant) + sum(
                abs(coefficient) * max(1, -variable.low, variable.high)
                for variable, coefficient in terms.items()
            )
            if max_partial_sum / unit < _MAX_EXACT_INTEGER:
                scaled = {variable: coefficient / unit for variable, coefficient in terms.items()}
                name = self.emit_integer(AffineExpression(constant / unit, scaled))
                return unit, Variable(name, low / unit, high / unit, True)
        return 1.0, Variable(self.emit_double(expression), low, high, False)

    def emit_integer(self, expression: AffineExpression) -> str:
        """Return an integer `expression` as an i64."""
        parts = [
            str(self.builder.compute_index(name, int(coefficient)))
            for name, coefficient in self._merge_fields(expression.terms)
        ]
        if expression.constant or not parts:
            parts.append(str(int(expression.constant)))
        return self._emit_sum("add nsw i64", parts)

    def emit_double(self, expression: AffineExpression) -> str:
        """Return any `expression` as a double."""
        parts = []
        for variable, coefficient in expression.terms.items():
            name = self._emit_variable(variable)
            if variable.is_integer:
                name = self.builder.compute_value(f"sitofp i64 {name} to double")
            if coefficient != 1:
                name = self.builder.compute_value(
                    f"fmul double {name}, {format_double(coefficient)}"
                )
            parts.append(name)
        if expression.constant or not parts:
            parts.append(format_double(expression.constant))
        return self._emit_sum("fadd double", parts)

    def collapse_terms(self, expression: AffineExpression) -> AffineExpression:
        """Return an equal expression with at most one term."""
        if len(expression.terms) <= 1:
            return expression
        unit, variable = self.evaluate_expression(expression)
        return create_term(variable, unit)

    def compute_product(self, left: AffineExpression, right: AffineExpression) -> AffineExpression:
        """Return left × right."""
        if not left.terms:
            return combine_linearly([(left.constant, right)])
        if not right.terms:
            return combine_linearly([(right.constant, left)])
        left_bit, right_bit = get_sign_bit(left), get_sign_bit(right)
        if left_bit and right_bit:
            if_equal = left.constant * right.constant
            if left_bit == right_bit:
                return AffineExpression(if_equal, {})
            differs = self._emit_bitwise("xor", left_bit, right_bit)
            return AffineExpression(if_equal, {differs: -2 * if_equal})
        left_unit, x = self.evaluate_expression(left)
        right_unit, y = self.evaluate_expression(right)
        unit = left_unit * right_unit
        if x.is_bit and y.is_bit:
            return create_term(x if x == y else self._emit_bitwise("and", x, y), unit)
        # A bound may be infinite, and 0 × ∞ must count as 0.
        corners = [a * b if a and b else 0 for a in (x.low, x.high) for b in (y.low, y.high)]
        is_integer = x.is_integer and y.is_integer and max(map(abs, corners)) < _MAX_EXACT_INTEGER
        if is_integer:
            name = self.builder.compute_value(f"mul nsw i64 {x.name}, {y.name}")
        else:
            factors = self.emit_double(create_term(x)), self.emit_double(create_term(y))
            name = self.builder.compute_value(f"fmul double {', '.join(factors)}")
        return create_term(Variable(name, min(corners), max(corners), is_integer), unit)

    def compute_dot_product(
        self, pairs: Iterable[tuple[AffineExpression, AffineExpression]]
    ) -> AffineExpression:
        """Return Σ query × key over `pairs`.

        Products of ±1 codes with ±1 or ternary codes take one population count per word of the key.
        """
        parts = []
        by_word: dict[tuple[str, float], dict[int, _SignProduct]] = defaultdict(dict)
        for query, key in pairs:
            if match := self._match_sign_product(query, key):
                weight, sign_product = match
                by_shift = by_word[sign_product.key_bit.word, weight]
                if by_shift.setdefault(sign_product.key_bit.shift, sign_product) is sign_product:
                    continue
            parts.append((1.0, self.compute_product(query, key)))
        for (_, weight), by_shift in by_word.items():
            parts.append((weight, self._sum_sign_products(list(by_shift.values()))))
        return combine_linearly(parts)

    def apply_relu(self, expression: AffineExpression) -> AffineExpression:
        """Return max(expression, 0)."""
        low, high = expression.bounds
        if low >= 0:
            return expression
        if high <= 0:
            return ZERO
        terms = expression.terms
        if all(variable.is_bit for variable in terms):
            if len(terms) <= 2:
                return self._apply_relu_to_bits(expression)
            words = {bit.word for bit in terms}
            if len(words) == 1 and all(words) and min(map(abs, terms.values())) >= high:
                return combine_linearly([(high, self._emit_and_gate(expression))])
        unit, variable = self.evaluate_expression(expression)
        type_name, is_less, zero = (
            ("i64", "icmp slt", "0") if variable.is_integer else ("double", "fcmp olt", "0.0")
        )
        is_negative = self.builder.compute_value(f"{is_less} {type_name} {variable.name}, {zero}")
        name = self.builder.select_value(is_negative, type_name, zero, variable.name)
        return create_term(Variable(name, 0, variable.high, variable.is_integer), unit)

    def emit_at_least(self, expression: AffineExpression, threshold: float) -> str:
        """Return the i1 `expression` ≥ `threshold`, which is false for NaN."""
        low, high = expression.bounds
        if low >= threshold:
            return "true"
        if high < threshold:
            return "false"
        unit, variable = self.evaluate_expression(AffineExpression(0.0, expression.terms))
        limit = (threshold - expression.constant) / unit
        if variable.is_integer:
            return self.builder.compute_value(f"icmp sge i64 {variable.name}, {math.ceil(limit)}")
        return self.builder.compute_value(
            f"fcmp oge double {variable.name}, {format_double(limit)}"
        )

    def emit_bits_equal(self, values: Mapping[Variable, int]) -> str:
        """Return an i1: whether each of the bit fields in `values` has its value."""
        compute = self.builder.compute_value
        condition = "true"
        for word in dict.fromkeys(bit.word for bit in values):
            mask = sum(1 << bit.shift for bit in values if bit.word == word)
            pattern = sum(value << bit.shift for bit, value in values.items() if bit.word == word)
            is_equal = compute(f"icmp eq i64 {self._extract_bits(word, 0, mask)}, {pattern}")
            condition = compute(f"and i1 {condition}, {is_equal}")
        return condition

    def require_at_least(
        self, expression: AffineExpression, threshold: float, failure_label: str
    ) -> None:
        """Jump to `failure_label` unless `expression` ≥ `threshold`.

        No code is needed if that depends on one row of a table only, and holds for every row.
        """
        low, high = expression.bounds
        excess = AffineExpression(expression.constant - threshold, expression.terms)
        if not (low < threshold <= high and self.invariants.assume_nonnegative(excess)):
            self.builder.require_condition(self.emit_at_least(expression, threshold), failure_label)

    def pack_signs(
        self, expressions: Mapping[int, AffineExpression], failure_label: str
    ) -> dict[int, AffineExpression]:
        """Rewrite expressions that should each be ± their unit in terms of the bits of one word.

        The code jumps to `failure_label` if any has another value.
        """
        compute = self.builder.compute_value
        units = []
        word = all_doubled_bits = "0"
        for shift, expression in enumerate(expressions.values()):
            unit, sign = self.evaluate_expression(expression)
            if not sign.is_integer:
                raise UnsupportedError("a query is too large to be a code")
            units.append(unit)
            doubled_bit = compute(f"add i64 {sign.name}, 1")
            word = compute(f"or i64 {word}, {compute(f'shl i64 {doubled_bit}, {shift}')}")
            all_doubled_bits = compute(f"or i64 {all_doubled_bits}, {doubled_bit}")
        stray_bits = compute(f"and i64 {all_doubled_bits}, {~2}")
        self.builder.require_condition(compute(f"icmp eq i64 {stray_bits}, 0"), failure_label)
        word = compute(f"lshr i64 {word}, 1")
        return {
            column: AffineExpression(-unit, {create_field(word, shift, 1): 2 * unit})
            for shift, (column, unit) in enumerate(zip(expressions, units, strict=True))
        }

    def convert_to_bit(self, condition: str) -> AffineExpression:
        """Return the i1 `condition` as 0 or 1."""
        name = self.builder.compute_value(f"zext i1 {condition} to i64")
        return create_term(Variable(name, 0, 1, True))

    def _match_sign_product(
        self, query: AffineExpression, key: AffineExpression
    ) -> tuple[float, _SignProduct] | None:
        """Write query × key as weight × a product of bit fields' signs, if it has that form."""
        query_bit = get_sign_bit(query)
        if not query_bit or not query_bit.word:
            return None
        if key_bit := get_sign_bit(key):
            if not key_bit.word or key_bit == query_bit:
                return None
            return query.constant * key.constant, _SignProduct(query_bit, key_bit, None)
        if key.constant == 0 and len(key.terms) == 2:
            (positive, unit), (negative, negative_unit) = key.terms.items()
            is_ternary = self.invariants.ternary_bits.get(positive) == (positive, negative)
            if is_ternary and negative_unit == -unit:
                return -query.constant * unit, _SignProduct(query_bit, positive, negative)
        return None

    def _sum_sign_products(self, products: list[_SignProduct]) -> AffineExpression:
        """Sum products whose keys share a word, as nonzero keys − 2 × mismatched signs."""
        compute = self.builder.compute_value
        key_word = products[0].key_bit.word
        query_masks: Counter[tuple[str, int]] = Counter()  # by word, and distance to the key's bit
        ternary_masks: Counter[str] = Counter()  # by the word of the negative bits
        binary_mask = 0
        for query_bit, key_bit, negative_bit in products:
            query_masks[query_bit.word, key_bit.shift - query_bit.shift] += 1 << query_bit.shift
            if negative_bit:
                ternary_masks[negative_bit.word] += 1 << key_bit.shift
            else:
                binary_mask += 1 << key_bit.shift

        def emit_union(words: list[str]) -> str:
            return reduce(lambda left, right: compute(f"or i64 {left}, {right}"), words)

        def align(word: str, distance: int, mask: int) -> str:
            operation = "shl" if distance >= 0 else "lshr"
            return compute(f"{operation} i64 {self._extract_bits(word, 0, mask)}, {abs(distance)}")

        query_word = emit_union([align(*source, mask) for source, mask in query_masks.items()])
        nonzero_bits = emit_union(
            [
                compute(f"and i64 {emit_union([key_word, word])}, {mask}")
                for word, mask in ternary_masks.items()
            ]
            + [str(binary_mask)]
        )
        different_bits = compute(f"xor i64 {query_word}, {key_word}")
        mismatches = self._count_bits(compute(f"and i64 {different_bits}, {nonzero_bits}"))
        terms = {Variable(mismatches, 0, len(products), True): -2.0}
        if not ternary_masks:
            return AffineExpression(len(products), terms)
        nonzero_count = self._count_bits(nonzero_bits)
        terms[Variable(nonzero_count, binary_mask.bit_count(), len(products), True)] = 1.0
        return AffineExpression(0.0, terms)

    def _apply_relu_to_bits(self, expression: AffineExpression) -> AffineExpression:
        """Write the ReLU's truth table as a sum of a, b and a∧b. Such sums often cancel."""
        bits = list(expression.terms)
        table = [
            max(0.0, expression.constant + math.sumprod(expression.terms.values(), values))
            for values in product((0, 1), repeat=len(bits))
        ]
        if len(bits) == 1:
            return combine_linearly([(table[1] - table[0], create_term(bits[0]))], table[0])
        neither, second_only, first_only, both = table
        conjunction = self._emit_bitwise("and", *bits)
        parts = [
            (first_only - neither, create_term(bits[0])),
            (second_only - neither, create_term(bits[1])),
            (both - first_only - second_only + neither, create_term(conjunction)),
        ]
        return combine_linearly(parts, neither)

    def _emit_and_gate(self, expression: AffineExpression) -> AffineExpression:
        """Return 1 if every bit, all of one word, has the value that maximises `expression`."""
        values = {bit: int(coefficient > 0) for bit, coefficient in expression.terms.items()}
        return self.convert_to_bit(self.emit_bits_equal(values))

    def _merge_fields(self, terms: dict[Variable, float]) -> Iterator[tuple[str, float]]:
        """Yield (i64, coefficient) pairs with the same sum as `terms`, but fewer.

        Bits of one word with equal coefficients become a population count, and bits whose
        coefficients double from each position to the next become one binary number.
        """
        equal_counts = Counter(
            (variable.word, coefficient)
            for variable, coefficient in terms.items()
            if variable.is_bit
        )
        groups: dict[tuple[str, bool, float], list[Variable]] = defaultdict(list)
        for variable, coefficient in terms.items():
            if variable.word and variable.is_bit:
                is_counted = equal_counts[variable.word, coefficient] > 1
                scale = coefficient if is_counted else coefficient / 2**variable.shift
                groups[variable.word, is_counted, scale].append(variable)
            else:
                yield self._emit_variable(variable), coefficient
        for (word, is_counted, _), bits in groups.items():
            lowest = min(bits, key=lambda bit: bit.shift)
            mask = sum(1 << (bit.shift - lowest.shift) for bit in bits)
            name = self._extract_bits(word, lowest.shift, mask)
            yield self._count_bits(name) if is_counted else name, terms[lowest]

    def _emit_variable(self, variable: Variable) -> str:
        """Return a variable's name. A field is extracted only here, and many never are."""
        if variable.word:
            return self._extract_bits(variable.word, variable.shift, variable.field_mask)
        return variable.name

    def _extract_bits(self, word: str, shift: int, mask: int) -> str:
        """Return (word >> shift) & mask."""
        shifted = self.builder.compute_value(f"lshr i64 {word}, {shift}") if shift else word
        if self.invariants.get_used_bits(word) >> shift & ~mask:
            return self.builder.compute_value(f"and i64 {shifted}, {mask}")
        return shifted

    def _count_bits(self, word: str) -> str:
        return self.builder.compute_value(f"call i64 @llvm.ctpop.i64(i64 {word})")

    def _emit_bitwise(self, operation: str, left: Variable, right: Variable) -> Variable:
        compute = self.builder.compute_value
        if left.word and right.word:  # on whole words, so that the codes' other bits reuse it
            lower, higher = sorted((left, right), key=lambda bit: (bit.shift, bit.word))
            aligned = compute(f"lshr i64 {higher.word}, {higher.shift - lower.shift}")
            return create_field(compute(f"{operation} i64 {lower.word}, {aligned}"), lower.shift, 1)
        operands = ", ".join(sorted((self._emit_variable(left), self._emit_variable(right))))
        return Variable(compute(f"{operation} i64 {operands}"), 0, 1, True)

    def _emit_sum(self, add: str, parts: list[str]) -> str:
        """Add `parts` as a balanced tree, so that the processor can add in parallel."""
        if len(parts) == 1:
            return parts[0]
        middle = len(parts) // 2
        left = self._emit_sum(add, parts[:middle])
        right = self._emit_sum(add, parts[middle:])
        return self.builder.compute_value(f"{add} {left}, {right}")
