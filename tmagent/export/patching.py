"""Exact edge patching: forward passes in which some edges carry another context's values.

`clean` and `corrupt` are batches of contexts, both [pairs, tokens, d].
"""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import NamedTuple

import numpy as np

from tmagent.export.circuit import split_into_nodes
from tmagent.transformer.forward import apply_relu_network, compute_masked_scores, forward, softmax
from tmagent.transformer.frame import Ids
from tmagent.transformer.model import Attention, Floats, Layer, Model


class Edge(NamedTuple):
    """What the node `source` writes, as read by one `input` of the node `target`."""

    source: str
    target: str
    input: str  # query, key, value or input


def list_edges(model: Model) -> list[Edge]:
    """Return every edge between the nodes of `model`, ordered by target."""
    edges = []
    sources = ["embed"]
    for layer in model.layers:
        nodes = split_into_nodes(layer)
        for target, input_name, source in product(nodes, sorted(_get_inputs(layer)), sources):
            edges.append(Edge(source, target, input_name))
        sources += nodes
    return edges + [Edge(source, "unembed", "input") for source in sources]


def iter_patched_outputs(
    model: Model, clean: Floats, corrupt: Floats
) -> Iterator[tuple[Edge, Ids, Floats]]:
    """Patch one edge at a time, and compute the rest of the clean pass again.

    Yield the edge, the indices of the pairs in which it changes its target's output, and the last
    rows [indices, d] of their final streams.
    """
    differences = {"embed": corrupt - clean}  # in the output of each source so far
    for depth, layer in enumerate(model.layers):
        nodes = split_into_nodes(layer)
        later_layers = Model(model.layout, model.layers[depth + 1 :])
        clean_outputs = {name: _run_node(node, clean) for name, node in nodes.items()}
        corrupt_outputs = {name: _run_node(node, corrupt) for name, node in nodes.items()}
        next_clean = clean + sum(clean_outputs.values())
        for target, input_name, source in product(nodes, _get_inputs(layer), differences):
            node = nodes[target]
            difference = differences[source]
            rows = np.flatnonzero((difference @ getattr(node, input_name)).any(axis=(1, 2)))
            patched_inputs = {input_name: clean[rows] + difference[rows]}
            change = _run_node(node, clean[rows], patched_inputs) - clean_outputs[target][rows]
            is_changed = change.any(axis=(1, 2))
            if is_changed.any():
                stream = forward(later_layers, next_clean[rows[is_changed]] + change[is_changed])
                yield Edge(source, target, input_name), rows[is_changed], stream[:, -1]
        differences |= {name: corrupt_outputs[name] - clean_outputs[name] for name in nodes}
        clean = next_clean
        corrupt = corrupt + sum(corrupt_outputs.values())
    for source, difference in differences.items():
        yield Edge(source, "unembed", "input"), np.arange(len(clean)), (clean + difference)[:, -1]


class AblationBatch:
    """Pairs of contexts on which circuits can be run alone. It keeps the corrupt pass."""

    def __init__(self, model: Model, clean: Floats, corrupt: Floats) -> None:
        self._embedding_difference = clean - corrupt
        # For each node: its weights, and its input stream and output in the corrupt pass.
        self._nodes: dict[str, tuple[Layer, Floats, Floats]] = {}
        stream = corrupt
        for layer in model.layers:
            layer_input = stream
            for name, node in split_into_nodes(layer).items():
                output = _run_node(node, layer_input)
                self._nodes[name] = node, layer_input, output
                stream = stream + output
        self._final_stream = stream

    def run_circuit(self, edges: set[Edge]) -> Floats:
        """Return the last rows [pairs, d] when only `edges` carry what the clean context causes."""
        differences = {"embed": self._embedding_difference}  # from each source's corrupt output

        def build_input(target: str, input_name: str, corrupt_stream: Floats) -> Floats:
            sources = (name for name in differences if Edge(name, target, input_name) in edges)
            return sum(map(differences.__getitem__, sources), corrupt_stream)

        for name, (node, stream, output) in self._nodes.items():
            inputs = {kind: build_input(name, kind, stream) for kind in _get_inputs(node)}
            differences[name] = _run_node(node, stream, inputs) - output
        return build_input("unembed", "input", self._final_stream)[:, -1]


def _get_inputs(layer: Layer) -> tuple[str, ...]:
    return ("query", "key", "value") if isinstance(layer, Attention) else ("input",)


def _run_node(node: Layer, stream: Floats, inputs: Mapping[str, Floats] | None = None) -> Floats:
    """Return what `node` adds to `stream`. `inputs` gives some of its inputs another stream."""
    streams = [(inputs or {}).get(name, stream) for name in _get_inputs(node)]
    if not isinstance(node, Attention):
        return apply_relu_network(node, streams[0])
    matrices = node.query, node.key, node.value
    queries, keys, values = (  # each [pairs, 1 head, tokens, width]
        (rows @ matrix)[:, None] for rows, matrix in zip(streams, matrices, strict=True)
    )
    weights = softmax(compute_masked_scores(node, queries, keys, np.arange(stream.shape[1])))
    return np.asarray((weights @ values)[:, 0] @ node.output)
