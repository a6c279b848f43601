"""Finding an edge list's header, and the columns that hold the sources and the targets."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tmagent.errors import InputError, format_alternatives, truncate_text
from tmagent.formats.graphs.builder import GraphBuilder, Line
from tmagent.formats.graphs.fields import Row, is_number

type Columns = Sequence[str | int]

HEADER_HINT = (
    "if it is a header, add --header; if it is an edge, add --no-header; start a title with #"
)

_MAX_HEADER_INDEX = 4  # the number of title rows that may precede a header
_SOURCE = re.compile(r"(source|src|from|start|origin|tail)(node)?(id)?|u|(node|vertex|id)[1a]")
_TARGET = re.compile(r"(target|dst|dest(ination)?|to|end|head)(node)?(id)?|v|(node|vertex|id)[2b]")
_ATTRIBUTE = re.compile(
    r"(edge)?(weight|w|value|cost|capacity|distance|length|count|score|rating|type|label)s?"
    r"|time(stamp)?|date|year"
)


@dataclass(frozen=True)
class TableLayout:
    """Where an edge list has its edges.

    Attributes:
        header_index: The index of the header among the rows, or -1 if there is none.
        header: The header's fields, if there is one.
        columns: The 0-based indices of the source column and the target column.
    """

    header_index: int
    header: Row
    columns: tuple[int, int]

    @property
    def has_known_names(self) -> bool:
        """Whether the header names a source and a target, which only an edge list would."""
        return all(_match_column_names(self.header))


def create_columns_error(cause: str, header: Row, builder: GraphBuilder) -> InputError:
    """Return an error with `cause`, and a hint on how to choose among the columns of `header`."""
    hint = "choose them with --columns SOURCE,TARGET, by name or by number, such as --columns 1,2"
    if header:
        hint += f"; the header has {truncate_text(', '.join(filter(None, header)), 200)}"
    return builder.create_error(f"the source and target columns are ambiguous: {cause}", hint)


def detect_layout(
    lines: list[Line],
    rows: list[Row],
    builder: GraphBuilder,
    columns: Columns | None,
    has_header: bool | None,
) -> TableLayout:
    """Return the layout that the user's options and the first rows determine.

    Args:
        lines: The first lines of the file.
        rows: The fields of each of those lines.
        builder: Supplies the location of errors.
        columns: The source and target columns, each a name or a 1-based number, if the user
            gave them.
        has_header: Whether the file has a header, if the user said so.

    Raises:
        InputError: The header or the columns are ambiguous, or `columns` is invalid.
    """
    if columns is not None and (isinstance(columns, str) or len(columns) != 2):
        hint = "give a source and a target, such as --columns sender,receiver or columns=(2, 3)"
        raise InputError(f"expected two columns, got {columns!r}", hint=hint)
    names = [column for column in columns or () if isinstance(column, str)]
    if has_header is False:
        header_index = -1
    elif names:
        header_index = _find_header_with_names(rows, names)
    else:
        header_index = _find_header(lines, rows, builder, has_header)
    header = rows[header_index] if header_index >= 0 else []
    builder.line = lines[max(header_index, 0)] if lines else None
    if columns is not None:
        column_count = max(map(len, rows), default=2)
        source, target = (_get_index(column, header, column_count, builder) for column in columns)
        if source == target:
            raise InputError(f"the source and the target are both column {source + 1}")
    elif header:
        source, target = _infer_columns(header, rows[header_index + 1 :], builder)
    else:
        source, target = 0, 1
    return TableLayout(header_index, header, (source, target))


def _normalize_names(row: Row) -> list[str]:
    """Return the fields of `row` in lowercase, without spaces and punctuation."""
    return [re.sub(r"[\W_]", "", field.lower()) for field in row]


def _match_column_names(row: Row) -> tuple[list[int], list[int]]:
    """Return the indices of the fields that are known names of a source, and of a target."""
    names = _normalize_names(row)
    sources = [index for index, name in enumerate(names) if _SOURCE.fullmatch(name)]
    targets = [index for index, name in enumerate(names) if _TARGET.fullmatch(name)]
    return sources, targets


def _find_header_with_names(rows: list[Row], names: list[str]) -> int:
    """Return the index of the row that has most of the column `names`, or -1 if there is no row."""
    expected = {name.casefold() for name in names}

    def rank_row(index: int) -> tuple[int, bool]:
        return len(expected.intersection(map(str.casefold, rows[index]))), len(rows[index]) > 1

    return max(range(len(rows[: _MAX_HEADER_INDEX + 1])), key=rank_row, default=-1)


def _find_header(
    lines: list[Line], rows: list[Row], builder: GraphBuilder, has_header: bool | None
) -> int:
    """Return the index of a row that has known column names, or is text above numbers, or -1."""
    numeric_flags = [list(map(is_number, row[:2])) for row in rows]
    for index, row in enumerate(rows[: _MAX_HEADER_INDEX + 1]):
        sources, targets = _match_column_names(row)
        flags_below = numeric_flags[index + 1 :]
        if sources and targets:
            other_fields = {field for other in rows if other != row for field in other}
            names_are_nodes = row[sources[0]] in other_fields or row[targets[0]] in other_fields
            is_typical = index == 0 and _normalize_names(row)[sources[0]] in ("source", "from")
            if names_are_nodes and not is_typical:
                continue  # an edge between nodes such as u and v
        elif flags_below and all(map(all, flags_below)) and not any(numeric_flags[index]):
            names_are_nodes = False
        else:
            continue
        follows_edge = any(len(title) == len(row) > 1 and all(title) for title in rows[:index])
        if follows_edge and has_header:
            break
        if (names_are_nodes or follows_edge) and not has_header:
            builder.line = lines[index]
            raise builder.create_error("this line may be a header or an edge", HEADER_HINT)
        return index
    if has_header:
        return next((index for index, row in enumerate(rows) if len(row) > 1), -1)
    return -1


def _get_index(column: str | int, header: Row, column_count: int, builder: GraphBuilder) -> int:
    """Return the 0-based index of `column`, which is a name in `header` or a 1-based number."""
    if isinstance(column, int):
        if not 1 <= column <= column_count:
            cause = f"a column's number must be from 1 to {column_count}, got {column}"
            raise builder.create_error(cause)
        return column - 1
    indices = [index for index, name in enumerate(header) if name.casefold() == column.casefold()]
    if len(indices) != 1:
        cause = f"{'several columns are' if indices else 'no column is'} named {column!r}"
        choices = [*filter(None, header), f"a number from 1 to {column_count}"]
        raise builder.create_error(cause, f"use {format_alternatives(choices)}")
    return indices[0]


def _infer_columns(header: Row, rows: list[Row], builder: GraphBuilder) -> tuple[int, int]:
    """Return the source and target columns that `header` names, above the data in `rows`."""
    names = _normalize_names(header)
    sources, targets = _match_column_names(header)
    is_wider_than_header = len(rows) > 1 and all(len(row) > len(header) > 1 for row in rows)
    if is_wider_than_header and all(row[0] == str(number) for number, row in enumerate(rows, 1)):
        # R's write.table numbers the rows in a column that the header omits.
        raise create_columns_error("the first column may number the rows", [], builder)
    if names.count("source") == names.count("target") == 1:
        return names.index("source"), names.index("target")
    if not sources or not targets:
        candidates = [index for index, name in enumerate(names) if not _ATTRIBUTE.fullmatch(name)]
        has_index_column = names[0] in ("", "id", "index")
        if len(header) <= 2 or (candidates == [0, 1] and not has_index_column):
            return 0, 1
        raise create_columns_error("the header does not name them", header, builder)
    if len(sources) > 1 or len(targets) > 1:
        raise create_columns_error("the header has several candidates", header, builder)
    [source], [target] = sources, targets
    if target < source and names[target].startswith("head"):
        cause = "graph theory directs an edge from tail to head, and knowledge graphs the reverse"
        raise create_columns_error(cause, header, builder)
    # `start` and `end`, or `from` and `to` after other columns, are often times.
    may_be_times = names[source] == "start" or (names[source] == "from" and source > 1)
    unknown_names = [
        name
        for index, name in enumerate(names)
        if name and index not in (source, target) and not _ATTRIBUTE.fullmatch(name)
    ]
    if may_be_times and len(unknown_names) > 1:
        cause = f"{header[source]!r} and {header[target]!r} may be nodes or times"
        raise create_columns_error(cause, header, builder)
    return source, target
