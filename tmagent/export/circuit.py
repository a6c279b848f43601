"""The structural circuit: the dimensions that each head and ReLU network reads and writes."""

from copy import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tmagent.agent import MachineSource, prepare_program
from tmagent.compiler.program import Program
from tmagent.errors import InputError
from tmagent.transformer.frame import SUPPLIED
from tmagent.transformer.model import Attention, Floats, Layer, Model

type Dimensions = NDArray[np.bool_]  # [d]


class _Node(NamedTuple):
    """A head, a ReLU network, the embedding or the unembedding. The fields are JSON keys."""

    name: str
    layer: str | None
    block: int | None
    head: int | None
    reads: dict[str, Dimensions]  # by input
    writes: Dimensions


def assign_blocks(model: Model) -> list[int]:
    """Return each sublayer's block in a standard transformer: attention, then a ReLU network.

    Raises:
        InputError: A layer has a norm.
    """
    blocks = []
    block = -1
    follows_attention = False
    for layer in model.layers:
        if layer.norm is not None:
            raise InputError(f"layer {layer.name!r} has a norm, which exports do not support")
        if isinstance(layer, Attention) or not follows_attention:
            block += 1
        follows_attention = isinstance(layer, Attention)
        blocks.append(block)
    return blocks


def split_into_nodes(layer: Layer) -> dict[str, Layer]:
    """Return the nodes of `layer` by name: a ReLU network, or each head as a one-head layer."""
    if not isinstance(layer, Attention):
        return {layer.name: layer}
    nodes: dict[str, Layer] = {}
    for head, causal in enumerate(layer.causal):
        matrices: dict[str, Any] = dict(
            zip(layer.MATRICES, layer.get_head_matrices(head), strict=True)
        )
        nodes[f"{layer.name}.{head}"] = replace(layer, causal=(causal,), **matrices)
    return nodes


def circuit(machine: MachineSource) -> dict[str, list[dict[str, Any]]]:
    """Return the structural circuit of a program, which is read from its non-zero weights.

    Args:
        machine: A machine, or a program whose weights may be edited or trained.

    Returns:
        JSON values: `nodes` in order of execution, and `edges`. An edge means that its source
        writes a dimension that one input of its target reads.

    Raises:
        InputError: The machine cannot be loaded, or a layer has a norm.
    """
    program = prepare_program(machine).remove_rotation()
    get_slot_names = program.layout.get_slot_names
    nodes = _list_nodes(program)
    edges = []
    for index, target in enumerate(nodes):
        for source, (input_name, dimensions) in product(nodes[:index], target.reads.items()):
            slots = get_slot_names(source.writes & dimensions)
            # The heads of one layer run in parallel, and `embed` does not write the output token.
            if slots and source.layer != target.layer:
                edge = {"source": source.name, "target": target.name, "input": input_name}
                edges.append(edge | {"slots": slots})
    serialized_nodes = [
        node._asdict()
        | {"reads": {name: get_slot_names(dimensions) for name, dimensions in node.reads.items()}}
        | {"writes": get_slot_names(node.writes)}
        for node in nodes
    ]
    return {"nodes": serialized_nodes, "edges": edges}


def _list_nodes(program: Program) -> list[_Node]:
    model = program.model
    embedded, decoded = _get_boundary_dimensions(program)
    nodes = [_Node("embed", None, None, None, {}, embedded)]
    for layer, block in zip(model.layers, assign_blocks(model), strict=True):
        for head, (name, node) in enumerate(split_into_nodes(layer).items()):
            if isinstance(node, Attention):
                reads = {
                    "query": _get_used_dimensions(node.query, node.key),
                    "key": _get_used_dimensions(node.key, node.query),
                    "value": _get_used_dimensions(node.value, node.output.T),
                }
                writes = _get_used_dimensions(node.output.T, node.value)
                nodes.append(_Node(name, layer.name, block, head, reads, writes))
            else:
                reads = {"input": _get_used_dimensions(node.input, node.output.T)}
                nodes.append(_Node(name, layer.name, block, None, reads, node.written_dimensions))
    return [*nodes, _Node("unembed", None, None, None, {"input": decoded}, np.zeros_like(decoded))]


def _get_boundary_dimensions(program: Program) -> tuple[Dimensions, Dimensions]:
    """Return the dimensions that the embedding writes, and those that the decoding reads."""
    frame = program.schema().frame
    embedded = np.asarray(program.tokens.any(axis=0))
    for group in frame.groups:
        embedded |= group.constant != 0
        for lookup in group.lookups:
            embedded[lookup.slot] |= lookup.table != SUPPLIED
    return embedded, frame.decoded_dimensions


def _get_used_dimensions(matrix: Floats, partner: Floats) -> Dimensions:  # both [d, n]
    """Return the non-zero rows of `matrix`, ignoring columns that are all zeros in `partner`."""
    return np.asarray(matrix[:, partner.any(axis=0)].any(axis=1))
