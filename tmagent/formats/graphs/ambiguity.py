"""Checks that refuse a table which could be read as an edge list, but may mean another graph."""

import re
from collections import defaultdict

from tmagent.formats.graphs.builder import GraphBuilder, Line
from tmagent.formats.graphs.fields import Row, is_number, normalize_node_name
from tmagent.formats.graphs.header import HEADER_HINT, create_columns_error

_COLUMNS_HINT = "if each line is an edge, add --columns 1,2"


def check_other_formats(rows: list[Row], builder: GraphBuilder) -> None:
    """Raise `InputError` if `rows` may be DIMACS edges, an adjacency matrix or adjacency lists."""
    edge_rows = [row for row in rows if len(row) > 1]
    if rows and all(len(row) > 2 and row[0] == "e" for row in rows[-2:]):
        cause = "DIMACS edges need a line `p edge NODES EDGES` above them"
    elif _is_adjacency_matrix(edge_rows):
        cause = "this looks like an adjacency matrix, not a list of edges"
    elif len({row[1] for row in edge_rows}) == 1 and all(map(_is_word_between_numbers, edge_rows)):
        cause = f"{edge_rows[0][1]!r} may be a node, or a word between two nodes"
    elif _is_adjacency_list(edge_rows):
        cause = "each line may be an edge, or a node and its neighbours"
    else:
        return
    raise builder.create_error(cause, _COLUMNS_HINT)


def check_size_line(rows: list[Row], is_truncated: bool, builder: GraphBuilder) -> None:
    """Raise `InputError` if the first of `rows` may be the node count and the edge count.

    `is_truncated` says that the file may have more rows.
    """
    fields = [field for row in rows for field in row[:2]]
    if len(rows) < 3 or len(rows[0]) != 2:
        return
    if not all(re.fullmatch(r"\d{1,9}", field) for field in fields):
        return
    node_count, edge_count, *nodes = map(int, fields)
    if is_truncated:
        edge_count_fits = edge_count >= max(len(rows) - 1, node_count + 1)
    else:
        edge_count_fits = edge_count == len(rows) - 1
    if edge_count_fits and max(*nodes, len(set(nodes))) <= node_count:
        cause = "this line may be an edge, or a header with the numbers of nodes and edges"
        raise builder.create_error(cause, HEADER_HINT)


def _is_adjacency_matrix(rows: list[Row]) -> bool:
    if len(rows) < 3 or any(len(row) < len(rows) for row in rows[1:]):
        return False
    # The first row and column may hold names. A small weighted matrix resembles a weighted edge
    # list, and is recognized only by its zero diagonal.
    entries = {normalize_node_name(field) for row in rows[1:] for field in row[1:]}
    diagonal = {normalize_node_name(row[index]) for index, row in enumerate(rows)}
    is_weighted = all(map(is_number, entries)) and (len(rows) > 4 or diagonal == {"0"})
    return is_weighted or entries <= {"0", "1"}


def _is_adjacency_list(rows: list[Row]) -> bool:
    """Return whether each row starts with a different node, and continues with several others."""
    nodes = {row[0] for row in rows}
    return 0 < len(nodes) == len(rows) and all(2 < len(row) == len(nodes & {*row}) for row in rows)


def _is_word_between_numbers(row: Row) -> bool:
    """Return whether `row` is like `1 to 2`."""
    return [field.isdigit() for field in row] == [True, False, True] and row[1].isalpha()


class HeaderlessTable:
    """The distinct values in each column of an edge list in which no header was recognized.

    The checks need the whole file, since a sorted list may repeat a name only near its end.
    """

    def __init__(self) -> None:
        self._first_line: Line | None = None
        self._first_row: Row = []
        self._values: defaultdict[int, set[str]] = defaultdict(set)  # without the first row's

    def add_row(self, line: Line, row: Row) -> None:
        """Record `row`, which has the fields of `line`."""
        if not self._first_row and len(row) > 1:
            self._first_line = line
            self._first_row = row
        elif self._first_row and row != self._first_row:  # concatenated files repeat a header
            for index, field in enumerate(row):
                self._values[index].add(field)

    def check_first_row(self, builder: GraphBuilder) -> None:
        """Raise `InputError` if the first row may be a header with unknown column names."""
        if not self._values[1]:
            return
        builder.line = self._first_line
        for index, field in enumerate(self._first_row[2:], 2):
            values = self._values[index] - {""}
            is_text = field and not is_number(field) and field.lower() not in ("na", "nan", "inf")
            if is_text and values and all(map(is_number, values)):
                cause = f"this line may be a header or an edge: {field!r} stands above numbers"
                raise builder.create_error(cause, HEADER_HINT)
        # Names that differ only in their digits, such as 1 and 25 or n1 and n25, are all nodes.
        patterns = set(map(_mask_digits, self._values[0] | self._values[1]))
        if patterns.isdisjoint(map(_mask_digits, self._first_row[:2])):
            cause = "this line may be a header or an edge: neither of its names occurs again"
            raise builder.create_error(cause, HEADER_HINT)

    def check_columns(self, builder: GraphBuilder) -> None:
        """Raise `InputError` if a column after the first two may hold nodes."""
        builder.line = self._first_line
        for index, field in enumerate(self._first_row):
            self._values[index].add(field)
        columns = [self._values[index] - {""} for index in range(len(self._values))]
        for index in range(2, len(columns)):
            if _may_hold_nodes(columns, index):
                raise create_columns_error(f"column {index + 1} may hold nodes", [], builder)


def _mask_digits(field: str) -> str:
    return "0" if is_number(field) else re.sub(r"\d+", "0", normalize_node_name(field))


def _may_hold_nodes(columns: list[set[str]], index: int) -> bool:
    """Return whether the column `index` is as plausible an end of the edges as the first two."""
    first, second = columns[:2]
    values = columns[index]
    first_two_are_disjoint = first.isdisjoint(second)
    if all(map(is_number, values)):  # by convention a weight, unless the first column is a time
        return first_two_are_disjoint and len(first) > 1 and len(values & second) > 1
    names = {value for value in values if not is_number(value)}
    if any(not names.isdisjoint(other) for other in columns[:index]):
        return True
    return first_two_are_disjoint and len(names) > 1 and not all(map(is_number, first | second))
