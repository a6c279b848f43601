"""Reading a graph from a file, whose content determines its format."""

import os

from tmagent.errors import InputError, SourceLocation
from tmagent.files import read_text
from tmagent.formats.graphs.builder import Graph, GraphBuilder
from tmagent.formats.graphs.edge_list import read_edge_list
from tmagent.formats.graphs.header import Columns
from tmagent.formats.graphs.readers import detect_reader
from tmagent.formats.load import get_bundled_directory


def read_graph(name: str, columns: Columns | None, has_header: bool | None) -> Graph:
    """Return the graph in the file `name`, or else the bundled graph `name`.

    `columns` and `has_header` are as in `read_edge_list`.

    Raises:
        InputError: The file is missing, malformed or ambiguous, or `columns` or `has_header` is
            given for a file that is not an edge list.
    """
    path = _resolve_path(name)
    text = read_text(path)
    location = SourceLocation(path)
    if "\0" in text:
        raise InputError("this is binary data, not UTF-8 text", location, "save it as UTF-8")
    builder = GraphBuilder(path)
    if (read_format := detect_reader(text)) is None:
        read_edge_list(text, builder, columns, has_header)
    elif columns is None and has_header is None:
        read_format(text, builder)
    else:
        hint = "leave out --columns, --header and --no-header"
        raise InputError("this file is not an edge list, so it has no columns", location, hint)
    return builder.build_graph()


def _resolve_path(name: str) -> str:
    """Return `name` if that file exists, and otherwise the path of the bundled graph `name`."""
    if os.path.exists(name):  # noqa: PTH110 (pathlib raises on a name that is too long)
        return name
    paths = {path.stem: path for path in sorted((get_bundled_directory() / "graphs").iterdir())}
    if name not in paths:
        hint = f"the bundled graphs are {', '.join(paths)}"
        raise InputError(f"there is no file or bundled graph named {name!r}", hint=hint)
    return str(paths[name])
