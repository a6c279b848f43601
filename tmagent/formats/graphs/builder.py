"""The nodes and edges that a reader has found so far, and its position in the file."""

from typing import TYPE_CHECKING, Any, NamedTuple

from tmagent.errors import InputError, SourceLocation

if TYPE_CHECKING:  # networkx is slow to import, and `maximize` needs no graph
    import networkx

type Graph = networkx.Graph[Any]

MAX_NODES = 2048


class Line(NamedTuple):
    """A line of a file. `number` is 1-based."""

    number: int
    text: str


def check_node_count(node_count: int, location: SourceLocation | None = None) -> None:
    """Raise `InputError` if `node_count` exceeds `MAX_NODES`."""
    if node_count > MAX_NODES:
        raise InputError(f"the graph is over the limit of {MAX_NODES:,} nodes", location)


class GraphBuilder:
    """Collects the contents of one graph file.

    Attributes:
        file: The file's name, for error messages.
        line: The line that is being read, if any. Errors point to it.
        nodes: Each node's name, mapped to its alternative names (`id`, `label` or `name`).
    """

    def __init__(self, file: str) -> None:
        self.file = file
        self.line: Line | None = None
        self.nodes: dict[str, dict[str, str]] = {}
        self._undirected_edges: list[tuple[str, str]] = []
        self._directed_edges: list[tuple[str, str]] = []

    def get_location(self) -> SourceLocation:
        """Return the location of the current line, or of the whole file if there is none."""
        number, text = self.line or (None, None)
        return SourceLocation(self.file, number, text=text)

    def create_error(self, cause: str, hint: str | None = None) -> InputError:
        """Return an `InputError` with `cause` and `hint` that points to the current line."""
        return InputError(cause, self.get_location(), hint)

    def add_node(self, name: str) -> None:
        """Add the node `name` if it is new. Raise `InputError` if that exceeds `MAX_NODES`."""
        if name not in self.nodes:
            self.nodes[name] = {}
            check_node_count(len(self.nodes), SourceLocation(self.file))

    def add_edge(self, source: str, target: str, directed: bool) -> None:
        """Add an edge from `source` to `target`, and either node if it is new."""
        self.add_node(source)
        self.add_node(target)
        (self._directed_edges if directed else self._undirected_edges).append((source, target))

    def apply_labels(self, labels: dict[str, str]) -> None:
        """Rename each node to its entry in `labels`, unless two nodes would get the same name.

        In both cases the node keeps its other name as an alternative.
        """
        names = {node: labels.get(node, node) for node in self.nodes}
        if len(set(names.values())) < len(names):
            self.nodes = {node: {"label": label} for node, label in names.items()}
            return
        self.nodes = {label: {"id": node} for node, label in names.items()}
        for edges in (self._undirected_edges, self._directed_edges):
            edges[:] = [(names[source], names[target]) for source, target in edges]

    def build_graph(self) -> Graph:
        """Return the graph. If any edge is directed, each undirected edge becomes two edges.

        Raises:
            InputError: The file has no nodes.
        """
        import networkx as nx

        if not self.nodes:
            hint = "write one edge on each line: SOURCE TARGET"
            raise InputError("the file contains no graph", SourceLocation(self.file), hint)
        graph: Graph = nx.DiGraph() if self._directed_edges else nx.Graph()
        graph.add_nodes_from(self.nodes.items())
        graph.add_edges_from(self._undirected_edges)
        if self._directed_edges:
            graph.add_edges_from(self._directed_edges)
            graph.add_edges_from((target, source) for source, target in self._undirected_edges)
        return graph
