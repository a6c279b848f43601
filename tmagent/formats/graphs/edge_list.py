"""Edge lists: one table, with a source and a target in each row.

The first rows determine the separator and the header. Every later row must then be consistent with
them, so that a file in another format is refused instead of being read as a different graph.
"""

import re
from collections.abc import Iterator
from itertools import chain, islice

from tmagent.errors import warn
from tmagent.formats.graphs.ambiguity import HeaderlessTable, check_other_formats, check_size_line
from tmagent.formats.graphs.builder import GraphBuilder, Line
from tmagent.formats.graphs.fields import (
    FORMATS_HINT,
    MAX_LINE_LENGTH,
    Row,
    check_unquoted_name,
    detect_separator,
    is_number,
    normalize_node_name,
    split_line,
    strip_comments,
)
from tmagent.formats.graphs.header import Columns, TableLayout, detect_layout

_SAMPLE_ROW_COUNT = 200
_UNDIRECTED_COMMENT = re.compile(r'(?im)^[ \t"]*(#[ \t]*undirected|% *sym)\b')
_ROW_HINT = "quote names with spaces, start a title with #, or choose the columns with --columns"


def read_edge_list(
    text: str, builder: GraphBuilder, columns: Columns | None, has_header: bool | None
) -> None:
    """Add the nodes and edges of the edge list `text` to `builder`.

    Args:
        text: The file's contents.
        builder: Receives the graph.
        columns: The source and target columns, each a name or a 1-based number. None infers them.
        has_header: Whether the file has a header. None infers it.

    Raises:
        InputError: The text is not an edge list, or its header or its columns are ambiguous.
    """
    hashtag_lines: list[Line] = []
    lines = strip_comments(text, builder, hashtag_lines)
    sample = list(islice(lines, _SAMPLE_ROW_COUNT))
    separator = detect_separator(sample or hashtag_lines)
    sample_rows = [split_line(line, separator, builder) for line in sample]
    layout = detect_layout(sample, sample_rows, builder, columns, has_header)
    data_start = layout.header_index + 1
    if columns is None and not layout.has_known_names:
        check_other_formats(sample_rows[data_start:], builder)
    if has_header is None and not layout.header:
        check_size_line(sample_rows, len(sample) == _SAMPLE_ROW_COUNT, builder)

    directed = not _UNDIRECTED_COMMENT.search(text)
    reader = _RowReader(builder, separator, layout, directed, has_explicit_columns=bool(columns))
    table = HeaderlessTable()
    hashtag_edges = _select_hashtag_edges(hashtag_lines, separator, builder)
    for line in chain(sample[data_start:], lines, hashtag_edges):
        row = split_line(line, separator, builder)
        if row == layout.header:  # concatenated files repeat it
            continue
        reader.add_row(line, row)
        if not layout.header:
            table.add_row(line, row if columns is None else reader.get_nodes(row))
    if len(builder.nodes) > 1 and not reader.has_edges:
        raise builder.create_error("no line has a source and a target", FORMATS_HINT)
    if has_header is None:
        table.check_first_row(builder)
    table.check_columns(builder)


class _RowReader:
    """Validates the rows below the header, and adds each to a builder as a node or an edge."""

    def __init__(
        self,
        builder: GraphBuilder,
        separator: str,
        layout: TableLayout,
        directed: bool,
        has_explicit_columns: bool,
    ) -> None:
        self.has_edges = False
        self._builder = builder
        self._separator = separator
        self._layout = layout
        self._directed = directed
        self._has_explicit_columns = has_explicit_columns
        self._max_used_field_count = 0
        self._min_field_count = MAX_LINE_LENGTH  # counts trailing empty fields too

    def get_nodes(self, row: Row) -> Row:
        """Return the source and the target in `row`, or its only field, or else one empty name."""
        if len(row) == 1 and 0 in self._layout.columns:
            return row
        source, target = self._layout.columns
        return [row[source], row[target]] if max(source, target) < len(row) else [""]

    def add_row(self, line: Line, row: Row) -> None:
        """Add `row`, which has the fields of `line`. Raise `InputError` if it is malformed."""
        builder = self._builder
        nodes = self.get_nodes(row)
        if not all(nodes):
            raise builder.create_error("expected a source and a target", _ROW_HINT)
        for node in nodes:
            if node not in builder.nodes and f'"{node}"' not in line.text:
                check_unquoted_name(node, len(row) == 1, self._separator, builder)
        if len(nodes) == 1:
            builder.add_node(normalize_node_name(nodes[0]))
            return
        self._check_field_count(line, row)
        directed = self._directed and "undirected" not in map(str.lower, row[2:])
        builder.add_edge(normalize_node_name(nodes[0]), normalize_node_name(nodes[1]), directed)
        self.has_edges = True

    def _check_field_count(self, line: Line, row: Row) -> None:
        """Refuse a row with surplus fields, as a name with an unquoted separator would produce."""
        header_length = len(self._layout.header)
        field_count = max(len(row), header_length)
        if self._separator != " ":
            field_count = max(field_count, line.text.count(self._separator) + 1)
        elif len(row) > 2 and not self._has_explicit_columns:
            unnamed_fields = row[max(2, header_length) :]
            if len(unnamed_fields) > 2 or not all(map(is_number, unnamed_fields)):
                cause = "expected a source, a target and at most a weight"
                raise self._builder.create_error(cause, _ROW_HINT)
        self._max_used_field_count = max(self._max_used_field_count, len(row))
        self._min_field_count = min(self._min_field_count, field_count)
        if self._max_used_field_count > self._min_field_count:
            cause = "the lines differ in length; expected one edge on each line"
            raise self._builder.create_error(cause, _ROW_HINT)


def _select_hashtag_edges(
    hashtag_lines: list[Line], separator: str, builder: GraphBuilder
) -> Iterator[Line]:
    """Yield the lines that start with a hashtag, if some target is a hashtag too.

    Otherwise they are comments. Iterate only after all other rows have been added to `builder`.
    """
    rows = {
        line: [field.strip() for field in line.text.split(separator)]
        for line in hashtag_lines
        if separator in line.text
    }
    targets = (row[1] for row in rows.values())
    if any(name.startswith("#") for name in chain(builder.nodes, targets)):
        yield from rows
        return
    for line, (source, target, *_) in rows.items():
        if target in builder.nodes and source[1:] not in builder.nodes:
            builder.line = line
            hint = 'if it is an edge, quote its name, as in "#cats"'
            warn("this line is skipped as a comment", builder.get_location(), hint)
            return
