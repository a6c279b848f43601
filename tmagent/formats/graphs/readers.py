"""The graph formats that have a signature: GraphML, GML, Pajek, Matrix Market and DIMACS.

networkx parses GML. Its other readers are unsuitable: it refuses mixed GraphML, and silently drops
or redirects Pajek's edges when a file has several sections or leaves nodes unlabelled.
"""

import re
from collections.abc import Callable, Iterator
from itertools import combinations
from xml.etree.ElementTree import Element

from tmagent.formats.graphs.builder import MAX_NODES, GraphBuilder, Line

_DIMACS_PROBLEM_LINE = r"(?im)^[ \t]*p[ \t]+[a-z]+[ \t]+(\d{1,99})[ \t]+(\d{1,99})[ \t]*$"
_GML_GRAPH_START = (
    r'(?m)^[ \t]*(\w+[ \t]+("[^"\n]*"|[\d.]+)[ \t]+)*+'  # pairs such as Creator "x" or Version 1
    r"graph\s*\[(?!\s*\w+\s*=)"  # DOT's `graph [rankdir=LR]` has the =
)


def detect_reader(text: str) -> Callable[[str, GraphBuilder], None] | None:
    """Return the reader of the format whose signature `text` has, or None if it has none."""
    readers = {
        r"\A\s*<[?!]|<(\w+:)?graphml[\s>]": _read_graphml,
        r"(?i)\A\s*%%?MatrixMarket": _read_matrix_market,
        r"(?im)^[ \t]*\*vertices\s": _read_pajek,
        _GML_GRAPH_START: _read_gml,
        _DIMACS_PROBLEM_LINE: _read_dimacs,
    }
    return next((read for signature, read in readers.items() if re.search(signature, text)), None)


def _read_graphml(text: str, builder: GraphBuilder) -> None:
    """Read all the graphs in the file, nested or not, as one. A port counts as its node."""
    root = _parse_graphml(text, builder)
    _add_graphml_nodes(root, builder)

    def get_node(element: Element, attribute: str) -> str:
        name = element.get(attribute)
        if name is None or name not in builder.nodes:
            raise builder.create_error(f"node {name!r} is in an edge, but is not declared")
        return name

    hyperedge_pair_count = 0
    for graph in root.findall(".//{*}graph"):
        default = "true" if graph.get("edgedefault", "").strip() == "directed" else "false"
        for edge in graph.iterfind("{*}edge"):
            directed = edge.get("directed", default).strip().lower() in ("true", "1")
            builder.add_edge(get_node(edge, "source"), get_node(edge, "target"), directed)
        for hyperedge in graph.iterfind("{*}hyperedge"):
            endpoints = hyperedge.findall("{*}endpoint")
            if any(endpoint.get("type", "").strip() in ("in", "out") for endpoint in endpoints):
                cause = "a hyperedge has `in` or `out` endpoints, whose direction is ambiguous"
                raise builder.create_error(cause, "write it as directed edges")
            hyperedge_pair_count += len(endpoints) * (len(endpoints) - 1) // 2
            if hyperedge_pair_count > MAX_NODES**2:
                cause = f"the hyperedges are over the limit of {MAX_NODES**2:,} pairs of nodes"
                raise builder.create_error(cause)
            nodes = [get_node(endpoint, "node") for endpoint in endpoints]
            for source, target in combinations(nodes, 2):
                builder.add_edge(source, target, directed=False)


def _parse_graphml(text: str, builder: GraphBuilder) -> Element:
    from defusedxml import DefusedXmlException, ElementTree

    try:
        root: Element = ElementTree.fromstring(text.lstrip())
    except DefusedXmlException as error:
        cause = "XML entities and references to other files are not supported"
        raise builder.create_error(cause) from error
    except SyntaxError as error:
        raise builder.create_error(f"invalid GraphML: {error}") from error
    if root.tag.rpartition("}")[2] != "graphml":
        raise builder.create_error("this is XML, but not GraphML", "export the graph as GraphML")
    if root.find(".//{*}locator") is not None:
        cause = "a <locator> puts a part of the graph in another file, which is not read"
        raise builder.create_error(cause)
    return root


def _add_graphml_nodes(root: Element, builder: GraphBuilder) -> None:
    key_names = {key.get("id"): key.get("attr.name") for key in root.iterfind("{*}key")}
    for node in root.iterfind(".//{*}graph/{*}node"):
        name = node.get("id")
        if name is None or name in builder.nodes:
            raise builder.create_error(f"a node's id is missing or used twice: {name!r}")
        builder.add_node(name)
        for data in node.iterfind("{*}data"):
            key = key_names.get(data.get("key")) or data.get("key")
            if yed_label := data.findtext(".//{*}NodeLabel", "").strip():
                builder.nodes[name]["label"] = yed_label
            elif key in ("label", "name"):
                builder.nodes[name][key] = (data.text or "").strip()


def _read_gml(text: str, builder: GraphBuilder) -> None:
    import networkx as nx

    # Published files repeat edges, which networkx allows only in a multigraph.
    text = re.sub(_GML_GRAPH_START, r"\g<0> multigraph 1 ", text, count=1)
    # igraph writes NaN and Inf, which networkx reads only in uppercase. Strings stay unchanged.
    text = re.sub(
        r'("[^"]*"|#.*)|\b(?:NaN|Inf)\b', lambda match: match[1] or match[0].upper(), text
    )
    try:
        graph = nx.parse_gml(text, label="id")
    except Exception as error:  # on bad input it raises many types besides its own
        raise builder.create_error(f"invalid GML: {str(error)[:200]}") from error
    labels = {}
    for node, attributes in graph.nodes.items():
        builder.add_node(str(node))
        if label := str(attributes.get("label", "")) or str(attributes.get("name", "")):
            labels[str(node)] = label
    for source, target in graph.edges():
        builder.add_edge(str(source), str(target), graph.is_directed())
    builder.apply_labels(labels)


def _read_pajek(text: str, builder: GraphBuilder) -> None:
    section = "*network"
    labels = {}
    first_mode_count = 0  # the nodes in the first part of a two-mode (bipartite) network
    matrix_row = 0
    for words in _split_lines(text, builder, comment_characters="%#"):
        first, *rest = words
        if first.startswith("*"):
            section = first.lower()
            matrix_row = 0
            if section == "*vertices" and not builder.nodes:
                _add_numbered_nodes(rest[0] if rest else "", builder)
                if len(rest) > 1 and rest[1].isdigit():
                    first_mode_count = _parse_count(rest[1], builder)
            elif not re.fullmatch(r"\*(network|matrix|(arcs|edges)(list)?)", section):
                cause = "expected one network: *Vertices, then *Arcs, *Edges or *Matrix"
                raise builder.create_error(cause)
        elif section == "*vertices":
            labels[_parse_node_number(first, builder)] = rest[0].strip('"') if rest else first
        elif section == "*matrix":
            matrix_row += 1
            _add_pajek_matrix_row(matrix_row, words, first_mode_count, builder)
        else:
            # In a network with several relations, a line may start with one's number, as in `1:`.
            source, *targets = re.sub(r"^\d+ ?:", "", " ".join(words)).split() or [""]
            if not section.endswith("list"):
                targets = targets[:1] or [""]
            for target in targets:
                builder.add_edge(
                    _parse_node_number(source, builder),
                    _parse_node_number(target, builder),
                    directed=section.startswith("*arcs"),
                )
    builder.apply_labels(labels)


def _add_pajek_matrix_row(
    row: int, entries: list[str], first_mode_count: int, builder: GraphBuilder
) -> None:
    """Add the edges in the 1-based `row` of a `*Matrix`.

    A two-mode matrix has a row for each node of the first mode and a column for each node of the
    second. It cannot express the opposite direction, so its edges are undirected.
    """
    column_offset = 0 if len(entries) == len(builder.nodes) else first_mode_count
    if column_offset + len(entries) != len(builder.nodes):
        column_count = len(builder.nodes) - first_mode_count
        raise builder.create_error(f"expected a row of {column_count} numbers")
    if row > (row_count := column_offset or len(builder.nodes)):
        raise builder.create_error(f"expected a matrix of {row_count} rows")
    for column, entry in enumerate(entries, column_offset + 1):
        if _is_nonzero([entry], builder):
            builder.add_edge(str(row), str(column), directed=not column_offset)


def _read_matrix_market(text: str, builder: GraphBuilder) -> None:
    """Read each non-zero entry as an edge from its row to its column."""
    banner = text.lstrip().partition("\n")[0].lower().split()
    directed = not {"symmetric", "skew-symmetric", "hermitian"} & set(banner)
    is_dense = "array" in banner
    entries = _split_lines(text, builder, comment_characters="%")
    size = next(entries, [])
    if len(size) != (2 if is_dense else 3) or size[0] != size[1]:
        raise builder.create_error("expected the size of a square matrix")
    _add_numbered_nodes(size[0], builder)
    if is_dense:  # values in column-major order; if symmetric, only the lower triangle
        end = len(builder.nodes) + 1
        diagonal_offset = int("skew-symmetric" in banner)
        rows_by_column = {
            column: range(1 if directed else column + diagonal_offset, end)
            for column in range(1, end)
        }
        declared_count = sum(map(len, rows_by_column.values()))
        coordinates = (
            [str(row), str(column)] for column, rows in rows_by_column.items() for row in rows
        )
        entries = (next(coordinates, ["", ""]) + values for values in entries)
    else:
        declared_count = _parse_count(size[2], builder)
    entry_count = 0
    for fields in entries:
        entry_count += 1
        source, target = (_parse_node_number(field, builder) for field in [*fields, ""][:2])
        if len(fields) == 2 or _is_nonzero(fields[2:], builder):
            builder.add_edge(source, target, directed)
    _check_entry_count(entry_count, declared_count, builder)


def _read_dimacs(text: str, builder: GraphBuilder) -> None:
    """Read `e` lines as undirected edges, and `a` lines as directed edges."""
    node_count, declared_count = re.findall(_DIMACS_PROBLEM_LINE, text)[0]
    _add_numbered_nodes(node_count, builder)
    edge_count = 0
    for kind, *fields in _split_lines(text, builder, comment_characters="cC#%"):
        if kind.lower() in ("e", "a") and len(fields) >= 2:
            edge_count += 1
            source, target = (_parse_node_number(field, builder) for field in fields[:2])
            builder.add_edge(source, target, directed=kind.lower() == "a")
        elif kind.lower() not in ("p", "n", "v", "d", "x"):
            raise builder.create_error("expected `e U V` or `a U V`")
    if int(declared_count) != 2 * edge_count:  # some published files count each edge twice
        _check_entry_count(edge_count, int(declared_count), builder)


def _split_lines(text: str, builder: GraphBuilder, comment_characters: str) -> Iterator[list[str]]:
    """Yield the words of each line that is not blank or a comment. Quoted text is one word."""
    for number, line in enumerate(text.split("\n"), 1):
        builder.line = Line(number, line)
        words = re.findall(r'"[^"]*"|\S+', line) if '"' in line else line.split()
        if words and words[0][0] not in comment_characters:
            yield words
    builder.line = None


def _parse_count(word: str, builder: GraphBuilder) -> int:
    if not re.fullmatch("[0-9]{1,99}", word):
        raise builder.create_error("expected a count")
    return int(word)


def _add_numbered_nodes(node_count: str, builder: GraphBuilder) -> None:
    for node in range(1, _parse_count(node_count, builder) + 1):
        builder.add_node(str(node))


def _parse_node_number(word: str, builder: GraphBuilder) -> str:
    if (node := word.lstrip("0")) not in builder.nodes:
        raise builder.create_error(f"expected nodes from 1 to {len(builder.nodes)}")
    return node


def _is_nonzero(components: list[str], builder: GraphBuilder) -> bool:
    """Return whether the real or complex value with these `components` is not 0."""
    try:
        return any(map(float, components))
    except ValueError as error:
        raise builder.create_error("expected numbers") from error


def _check_entry_count(entry_count: int, declared_count: int, builder: GraphBuilder) -> None:
    if entry_count < declared_count:
        cause = f"the file declares {declared_count:,} entries, but has {entry_count:,}"
        raise builder.create_error(cause, "if the file is not truncated, correct that count")
