"""A frame's embedding over symbolic values: the input of the sparse kernel's first layer."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from tmagent.transformer.frame import CARRY_LIMIT, SUPPLIED, Frame, Lookup
from tmagent.transformer.native.algebra import Algebra
from tmagent.transformer.native.expressions import (
    AffineExpression,
    Variable,
    combine_linearly,
    create_term,
)
from tmagent.transformer.native.tables import TableReader


class Row(NamedTuple):
    """A token: its group's index, and its index within the group."""

    group: int
    member: int | Variable


class Embedding:
    """Emits the lookups of `frame`, given a reader for each of its `tables` and the supplied one.

    Attributes:
        id_read_count: How often an id or a carried value has been read so far.
    """

    def __init__(self, frame: Frame, tables: Mapping[str, TableReader]) -> None:
        self._frame = frame
        self._tables = tables
        self.id_read_count = 0
        # By group and dimension: the lookups that add to it.
        self._lookups: dict[tuple[int, int], list[Lookup]] = defaultdict(list)
        for index, group in enumerate(frame.groups):
            for lookup in group.lookups:
                for dimension in range(lookup.slot.start, lookup.slot.stop):
                    self._lookups[index, dimension].append(lookup)

    def embed_dimension(self, algebra: Algebra, row: Row, dimension: int) -> AffineExpression:
        """Return one dimension of the token `row`, emitting its loads into `algebra`."""
        group = self._frame.groups[row.group]
        if isinstance(row.member, int):
            member = AffineExpression(row.member, {})
        else:
            member = create_term(row.member)
        parts = []
        for table, slot, address, stride, step, offset in self._lookups[row.group, dimension]:
            table_row = combine_linearly([(step, member)], offset)
            column = dimension - slot.start
            if address is not None:
                self.id_read_count += 1
                id_index = algebra.emit_integer(combine_linearly([(stride, member)], address))
                loaded_id = Variable(
                    algebra.builder.load_element("%ids", "i64", id_index), -math.inf, math.inf, True
                )
                table_row = combine_linearly([(1, table_row), (1, create_term(loaded_id))])
            if table_row.terms or table == SUPPLIED:
                parts.append(self._tables[table].read_entry(algebra, table_row, column))
            else:
                entry = self._frame.tables[table][int(table_row.constant), column]
                parts.append(AffineExpression(float(entry), {}))
        if group.carries and dimension in self._frame.carried:
            self.id_read_count += 1
            name = algebra.builder.load_element(
                "%carry", "double", self._frame.carried.index(dimension)
            )
            parts.append(create_term(Variable(name, -CARRY_LIMIT, CARRY_LIMIT, False)))
        return combine_linearly([(1, part) for part in parts], float(group.constant[dimension]))
