"""Embedding tables in the bit-packed form that a sparse kernel reads.

A constant column takes no space. A column of integers is stored as `low + unit × field`, with the
fields side by side in 64-bit words, so a ±1 code takes one bit per dimension. A ternary column
(−u, 0 or u) takes two bits at the same position of two words: positive and negative. Other columns
are stored as doubles.
"""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tmagent.transformer.model import Floats
from tmagent.transformer.native.algebra import Algebra
from tmagent.transformer.native.expressions import (
    AffineExpression,
    Variable,
    combine_linearly,
    create_field,
    create_term,
)
from tmagent.transformer.native.invariants import Words, WordSource

_MAX_INTEGER = 2**24
_USABLE_BITS = 63  # words stay nonnegative


class KernelMemory(NamedTuple):
    """The two arrays that a kernel takes besides the ids and the carry."""

    words: NDArray[np.int64]
    doubles: NDArray[np.float64]


class PackedTable(NamedTuple):
    """One table in a `TableFormat`."""

    words: Words
    doubles: Floats  # [rows, non-integer columns]

    def append_to(self, memory: KernelMemory) -> KernelMemory:
        """Return a copy of `memory` with this table at the end."""
        return KernelMemory(
            np.append(memory.words, self.words), np.append(memory.doubles, self.doubles)
        )


class _Field(NamedTuple):
    """Where an integer column is stored."""

    word: int
    shift: int
    max_value: int


class TableFormat:
    """The layout of any table whose columns take values like those of `sample`.

    Args:
        sample: [rows, width].
        slot_starts: The first columns of groups that should not be split between words.
    """

    def __init__(self, sample: Floats, slot_starts: Iterable[int] = ()) -> None:
        self.low = low = sample.min(axis=0)
        self.high = high = sample.max(axis=0)
        is_extreme = (sample == low) | (sample == high)
        has_integer_bounds = _is_small_integer(low) & _is_small_integer(high)
        is_binary = is_extreme.all(axis=0) & has_integer_bounds
        is_ternary = (is_extreme | (sample == 0)).all(axis=0) & has_integer_bounds
        self.is_ternary = is_ternary & (low == -high) & ~is_binary
        self.unit = np.where(self.is_ternary, high, high - low)

        max_values = ((is_binary | self.is_ternary) & (low < high)).astype(np.int64)
        self._is_bit = max_values == 1
        others = np.flatnonzero((low < high) & ~self._is_bit)
        is_integer = _is_small_integer(sample[:, others]).all(axis=0)
        self._wide_columns = others[is_integer]
        self.double_columns = others[~is_integer]
        for column in self._wide_columns:
            offsets = sample[:, column].astype(np.int64) - int(low[column])
            self.unit[column] = unit = np.gcd.reduce(offsets)
            max_values[column] = offsets.max() // unit

        self.fields = _allocate_fields(max_values.tolist(), slot_starts)
        self.word_count = 1 + max((field.word for field in self.fields.values()), default=-1)
        self.negative_words: dict[int, int] = {}  # by the word that has the positive bits
        for column, field in self.fields.items():
            if self.is_ternary[column] and field.word not in self.negative_words:
                self.negative_words[field.word] = self.word_count
                self.word_count += 1

        # For each bit of a row: its column in [is high, is low, a column of zeros].
        width = sample.shape[1]
        self._bit_columns = np.full((self.word_count, 64), 2 * width)
        self.used_bits = [0] * self.word_count
        for column, (word, shift, max_value) in self.fields.items():
            self.used_bits[word] |= ((1 << max_value.bit_length()) - 1) << shift
            if self._is_bit[column]:
                self._bit_columns[word, shift] = column
            if self.is_ternary[column]:
                self._bit_columns[self.negative_words[word], shift] = width + column
                self.used_bits[self.negative_words[word]] |= 1 << shift

    def pack_table(self, table: Floats) -> PackedTable | None:
        """Return `table` [rows, width] in this format, or None if it has values that do not fit."""
        is_high = table == self.high
        is_low = table == self.low
        fits = (is_high | is_low | ((table == 0) & self.is_ternary)).all(axis=0)
        for columns in (self._wide_columns, self.double_columns):
            values = table[:, columns]
            fits[columns] = ((self.low[columns] <= values) & (values <= self.high[columns])).all(0)
        if not fits.all():
            return None
        flags = np.hstack([is_high, is_low, np.zeros((len(table), 1), bool)])
        bits = flags.take(self._bit_columns.ravel(), axis=1)
        packed_bits = np.packbits(bits, bitorder="little").view("<i8")
        words = packed_bits.astype(np.int64).reshape(len(table), self.word_count)
        for column in self._wide_columns.tolist():
            offsets = table[:, column].astype(np.float64) - self.low[column]
            values, remainders = np.divmod(offsets, self.unit[column])
            if remainders.any():
                return None
            word, shift, _ = self.fields[column]
            words[:, word] |= values.astype(np.int64) << shift
        return PackedTable(words, table[:, self.double_columns])


class TableReader:
    """Emits the loads from one table.

    Args:
        table_format: The table's layout.
        table: The values. If `is_supplied`, the kernel may later run on others.
        preceding: The memory that comes before the table.
        is_supplied: Whether this is the frame's supplied table.
    """

    def __init__(
        self, table_format: TableFormat, table: Floats, preceding: KernelMemory, is_supplied: bool
    ) -> None:
        packed = table_format.pack_table(table)
        assert packed is not None  # a table fits a format that was derived from it
        self.packed = packed
        self._format = table_format
        self._first_word = len(preceding.words)
        self._first_double = len(preceding.doubles)
        self._is_supplied = is_supplied
        # A binary code is often its own row number, or part of it, and then no load is needed.
        self._formulas = {
            word: formulas
            for word in range(0 if is_supplied else table_format.word_count)
            if (formulas := _find_formulas(packed.words[:, word]))
        }

    def read_entry(self, algebra: Algebra, row: AffineExpression, column: int) -> AffineExpression:
        """Return the entry at `row` and `column`."""
        table_format = self._format
        low = float(table_format.low[column])
        high = float(table_format.high[column])
        if low == high:
            return AffineExpression(low, {})
        if column not in table_format.fields:
            doubles = table_format.double_columns
            first = self._first_double + int(np.searchsorted(doubles, column))
            index = algebra.emit_integer(combine_linearly([(len(doubles), row)], first))
            name = algebra.builder.load_element("%doubles", "double", index)
            return create_term(Variable(name, low, high, False))
        word, shift, max_value = table_format.fields[column]
        unit = float(table_format.unit[column])
        field = create_field(self._read_word(algebra, row, word), shift, max_value)
        if not table_format.is_ternary[column]:
            return AffineExpression(low, {field: unit})
        negative_word = self._read_word(algebra, row, table_format.negative_words[word])
        bits = field, create_field(negative_word, shift, 1)
        algebra.invariants.ternary_bits |= dict.fromkeys(bits, bits)
        return AffineExpression(0.0, {bits[0]: unit, bits[1]: -unit})

    def _read_word(self, algebra: Algebra, row: AffineExpression, word: int) -> str:
        builder = algebra.builder
        row_key = row.constant, *row.terms.items()
        if (self, row_key, word) in builder.known:
            name: str = builder.known[self, row_key, word]
            return name
        row_name = algebra.emit_integer(row)
        if word in self._formulas:
            if_even, if_odd = (
                builder.compute_value(formula.format(row=row_name))
                for formula in self._formulas[word]
            )
            is_odd = builder.compute_value(f"trunc i64 {row_name} to i1")
            # A name of its own, since `sources` is by name.
            name = builder.recompute_value(
                f"or i64 {builder.select_value(is_odd, 'i64', if_odd, if_even)}, 0"
            )
        else:
            index = builder.compute_index(
                row_name, self._format.word_count, self._first_word + word
            )
            pointer = builder.get_element("%words", "i64", index)
            name = builder.recompute_value(f"load i64, ptr {pointer}")
        algebra.invariants.sources[name] = WordSource(
            self.packed.words, word, row_key, self._format.used_bits[word], self._is_supplied
        )
        builder.known[self, row_key, word] = name
        return name


def pack_tables(
    tables: Mapping[str, Floats], header_size: int
) -> tuple[dict[str, TableReader], KernelMemory]:
    """Return a reader for each table, and memory with `header_size` zero words and the tables."""
    readers = {}
    memory = KernelMemory(np.zeros(header_size, np.int64), np.zeros(0))
    for name, table in tables.items():
        readers[name] = TableReader(TableFormat(table), table, memory, is_supplied=False)
        memory = readers[name].packed.append_to(memory)
    return readers, memory


def _find_formulas(words: NDArray[np.int64]) -> tuple[str, str] | None:
    """Return instructions that give `words[row]` for even and for odd rows, if there are any."""
    rows = np.arange(len(words))
    candidates = {
        "lshr i64 {row}, 0": rows,
        "lshr i64 {row}, 1": rows >> 1,
        "or i64 0, 0": np.zeros_like(rows),
        "or i64 0, 1": np.ones_like(rows),
    }
    if_even, if_odd = (
        [text for text, values in candidates.items() if (values == words)[parity::2].all()]
        for parity in (0, 1)
    )
    if common := [text for text in if_even if text in if_odd]:
        return common[0], common[0]
    return (if_even[0], if_odd[0]) if if_even and if_odd else None


def _is_small_integer(values: Floats) -> NDArray[np.bool_]:
    return np.asarray((values == values.round()) & (np.abs(values) < _MAX_INTEGER))


def _allocate_fields(max_values: list[int], slot_starts: Iterable[int]) -> dict[int, _Field]:
    """Assign a field to each column whose maximum value is not 0."""
    fields = {}
    word = shift = 0
    for start, stop in pairwise(sorted({0, *slot_starts, len(max_values)})):
        slot_bits = sum(max_value.bit_length() for max_value in max_values[start:stop])
        for column in range(start, stop):
            bit_count = max_values[column].bit_length()
            needed = slot_bits if column == start and slot_bits <= _USABLE_BITS else bit_count
            if shift + needed > _USABLE_BITS:
                word += 1
                shift = 0
            if bit_count:
                fields[column] = _Field(word, shift, max_values[column])
                shift += bit_count
    return fields
