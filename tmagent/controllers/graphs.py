"""A controller's input graph: loading it, and converting its nodes and edges to indices."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tmagent.errors import InputError, suggest_name
from tmagent.files import PathLike
from tmagent.formats.graphs.builder import Graph, check_node_count
from tmagent.formats.graphs.fields import normalize_node_name
from tmagent.formats.graphs.header import Columns
from tmagent.formats.graphs.load import read_graph

type GraphSource = Graph | PathLike


def load_graph(
    source: GraphSource,
    *,
    undirected: bool = False,
    columns: Columns | None = None,
    header: bool | None = None,
) -> Graph:
    """Load a graph as a networkx graph. A file's content determines its format.

    Args:
        source: A file's path, the name of a bundled graph, or a networkx graph.
        undirected: Whether to make every edge go both ways. An edge list is otherwise directed,
            unless it says that it is not.
        columns: The source and target columns of an edge list, each a name in the header or a
            1-based number. By default they are inferred.
        header: Whether an edge list has a header. By default this is inferred.

    Returns:
        The graph. The nodes of a graph from a file are strings.

    Raises:
        InputError: The file is missing, malformed or ambiguous; the graph has more than 2,048
            nodes; or `columns` or `header` is given for anything but an edge list.
    """
    if isinstance(source, str | os.PathLike):
        graph = read_graph(os.fspath(source), columns, header)
    elif columns is None and header is None:
        graph = source
    else:
        raise InputError("columns and header apply only to an edge list, not to a networkx graph")
    check_node_count(len(graph))
    return graph.to_undirected() if undirected else graph


def find_node_index(graph: Graph, name: object) -> int:
    """Return the index in `graph` of the node `name`, matched as is, as text, or by label or id.

    Raises:
        InputError: No node or more than one node matches.
    """
    nodes = list(graph)
    if name in graph:
        return nodes.index(name)
    text = normalize_node_name(str(name).strip())
    names = [normalize_node_name(str(node)) for node in nodes]
    alternative_names: list[list[Any]] = [
        [data.get(key) for data in graph.nodes.values()] for key in ("label", "name", "id")
    ]
    for candidates in (names, *alternative_names):
        if candidates.count(text) > 1:
            raise InputError(f"several nodes are named {text!r}", hint="give the node's id")
        if text in candidates:
            return candidates.index(text)
    examples = ", ".join(names if len(names) < 7 else [*names[:5], "…", names[-1]])
    suggestion = None if text.isdigit() else suggest_name(text, names)
    hint = suggestion or f"it has {examples[:200]}"
    raise InputError(f"the graph has no node {text!r}", hint=hint)


def build_adjacency_matrix(graph: Graph) -> NDArray[np.uint8]:  # [nodes, nodes]
    """Return the matrix with a 1 at [source, target] for each edge of `graph`."""
    indices = {node: index for index, node in enumerate(graph)}
    matrix = np.zeros((len(indices), len(indices)), np.uint8)
    for node, neighbours in graph.adjacency():
        matrix[indices[node], [indices[neighbour] for neighbour in neighbours]] = 1
    return matrix
