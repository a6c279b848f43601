"""Conditions that hold for every row of an embedding table, which a kernel need not test.

For example, every compiled rule token has exactly one `move` dimension set. Such a condition is
evaluated on the table's actual rows while the kernel is compiled. If the table is the supplied one,
the condition is also recorded, and the kernel is reused only for tables that satisfy it. An edited
table that violates it gets a kernel that tests the condition on every pass.
"""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tmagent.transformer.native.expressions import (
    ONE,
    ZERO,
    AffineExpression,
    Variable,
    combine_linearly,
    create_term,
    subtract,
)

type Words = NDArray[np.int64]  # [rows, words]: a bit-packed table


class WordSource(NamedTuple):
    """The table entry that a run-time word comes from."""

    table: Words
    column: int
    row: Hashable  # equal for words that come from the same row number, even of different tables
    used_bits: int  # a mask of the bits that can be set
    is_supplied: bool


class Invariant(NamedTuple):
    """The condition constant + Σ coefficient × field ≥ 0, over fields of a supplied table's row."""

    constant: float
    fields: tuple[tuple[int, int, int, float], ...]  # (column, shift, mask, coefficient)

    def holds_for(self, table: Words) -> bool:
        """Return whether every row of `table` satisfies the condition."""
        return _is_nonnegative(self, [table] * len(self.fields))


class Invariants:
    """The origins of a kernel's bit fields, and the conditions on them that the kernel relies on.

    Attributes:
        sources: The origin of each word that comes from a table, by its name.
        ternary_bits: For either bit of a column with values −1, 0 and 1: (positive, negative).
        assumed: The conditions that a supplied table must satisfy.
    """

    def __init__(self) -> None:
        self.sources: dict[str, WordSource] = {}
        self.ternary_bits: dict[Variable, tuple[Variable, Variable]] = {}
        self.assumed: set[Invariant] = set()
        self._results: dict[Hashable, bool] = {}

    def get_used_bits(self, word: str) -> int:
        """Return a mask of the bits that can be set in `word`."""
        return self.sources[word].used_bits if word in self.sources else -1

    def assume_nonnegative(self, *expressions: AffineExpression) -> bool:
        """Return whether all `expressions` read one table row, and are ≥ 0 whichever row that is.

        If so, the kernel may rely on it.
        """
        invariants = []
        for constant, terms in expressions:
            if not self._share_row(terms):
                return False
            sources = [self.sources[variable.word] for variable in terms]
            fields = tuple(
                (source.column, variable.shift, variable.field_mask, terms[variable])
                for source, variable in zip(sources, terms, strict=True)
            )
            invariant = Invariant(constant, fields)
            tables = [source.table for source in sources]
            key = invariant, *map(id, tables)
            if key not in self._results:
                self._results[key] = _is_nonnegative(invariant, tables)
            if not self._results[key]:
                return False
            if sources[0].is_supplied:
                invariants.append(invariant)
        self.assumed.update(invariants)
        return True

    def infer_bit(self, bit: Variable, gate: Variable, gate_value: int) -> AffineExpression | None:
        """Return a simpler expression for `bit` where `gate` equals `gate_value`, or None."""
        if not bit.is_bit or not self._share_row([bit, gate]):
            return None
        if bit in self.ternary_bits:
            # A wildcard's code is zero, and a flag in the same row says so.
            positive, negative = self.ternary_bits[bit]
            excess = AffineExpression(-1.0, {positive: 1.0, negative: 1.0, gate: 1.0})
            if not self.assume_nonnegative(excess, subtract(ZERO, excess)):
                return None
            if gate_value:
                return ZERO
            return subtract(ONE, create_term(positive)) if bit == negative else None
        # In a supplied table any other correlation is a coincidence, and relying on it would keep
        # other tables from sharing the kernel.
        if self.sources[bit.word].is_supplied:
            return None
        is_other_case = subtract(ONE, create_term(gate)) if gate_value else create_term(gate)
        if self.assume_nonnegative(subtract(is_other_case, create_term(bit))):
            return ZERO
        if self.assume_nonnegative(
            combine_linearly([(1, is_other_case), (1, create_term(bit))], -1)
        ):
            return ONE
        return None

    def _share_row(self, variables: Iterable[Variable]) -> bool:
        rows = set()
        for variable in variables:
            if variable.word not in self.sources:
                return False
            source = self.sources[variable.word]
            rows.add((source.row, source.is_supplied))
        return len(rows) == 1


def _is_nonnegative(invariant: Invariant, tables: list[Words]) -> bool:
    """Evaluate `invariant` with each field taken from its own table."""
    row_count = min(map(len, tables))  # a row number is valid in all the tables that it indexes
    total = np.full(row_count, invariant.constant)
    for table, (column, shift, mask, coefficient) in zip(tables, invariant.fields, strict=True):
        total += coefficient * (table[:row_count, column] >> shift & mask)
    return bool(total.min() >= 0)
