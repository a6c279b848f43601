"""A looped transformer whose block computes STEP, run in both forms of Theorem 2.

After a start token comes one token for each node, which holds that node's row of the relation. The
depth is therefore fixed, and the width is about 3n.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from tmagent.controllers.circuit import (
    FLAG_WEIGHT,
    Circuit,
    create_context,
    decode_integers,
    select_model,
)
from tmagent.controllers.graphs import (
    GraphSource,
    build_adjacency_matrix,
    find_node_index,
    load_graph,
)
from tmagent.controllers.looped import block_oracle, run_looped, select_parts, split
from tmagent.controllers.session import ControllerSession, Solution
from tmagent.errors import check_limit
from tmagent.oracles.builtin import format_bits, parse_square_matrix
from tmagent.transformer.forward import forward
from tmagent.transformer.model import Floats, Integers, Model

MAX_UNROLL_NODES = 512


@dataclass(frozen=True)
class Unrolling(Solution[bool]):
    """The result of `unroll`. Its `answer` is the controller's.

    Attributes:
        looped_answer: The looped model's answer.
        agree: Whether both runs end with the same residual stream, bit for bit.
        precision: The bits in a number, the paper's p. Its m is `d_model`, its N `context_tokens`.
        stream_bits: The length of a query, m·N·p.
    """

    looped_answer: bool
    agree: bool
    precision: int
    stream_bits: int


def check_unroll_size(node_count: int) -> None:
    """Raise `InputError` if `node_count` exceeds `MAX_UNROLL_NODES`."""
    subject = "for the STEP transformer, the graph has"
    hint = "`oracle stcon` with its built-in oracle takes larger graphs"
    check_limit(subject, node_count, "nodes", MAX_UNROLL_NODES, hint)


@lru_cache(maxsize=2)
def unroll_model(node_count: int) -> Model:
    """Return the looped model for graphs of `node_count` nodes. Raise `InputError` above 512."""
    check_unroll_size(node_count)
    circuit = Circuit(3 * node_count + 6, np.float32)
    one = circuit.one
    start, source, target = map(circuit.slot, ("start", "source", "target"))
    node, reach, fetched = (circuit.slot(name, node_count) for name in ("node", "reach", "fetched"))

    circuit.begin_part("initial")
    circuit.update_slots("self_loops", "let each node reach itself", [(node - reach, reach)])

    circuit.begin_part("block")
    successors = [(2 * reach, node), (one, start)]  # the start token wins if there are none
    description = "average the successors' rows"
    circuit.add_head("compose", description, successors, reach, destination=fetched)
    # The first unit sets every missing bit, and the second clears those that no successor has.
    missing = one - reach
    units = [(missing, reach), (missing - FLAG_WEIGHT * fetched, -reach), (fetched, -fetched)]
    circuit.update_slots("merge", "add what they reach, and erase the average", units)

    circuit.begin_part("final")
    description = "fetch the source's row"
    circuit.add_head("source_row", description, [(one, source)], reach, destination=fetched)
    scores = [(2 * fetched, node), (one, 2 * target + 3 * start)]  # 4 only at a reached target
    circuit.add_head("answer", "look for the target in it", scores, target)
    return circuit.model()


def unroll(
    graph: GraphSource,
    source: object,
    target: object,
    *,
    model: Model | None = None,
    **options: Any,
) -> Unrolling:
    """Decide STCON twice: by a controller whose oracle is the STEP block, and by looping it.

    Args:
        graph: Anything that `load_graph` takes, with up to 512 nodes.
        source: The first node, by name, label or id.
        target: The last node, likewise.
        model: Weights to use instead of those of `unroll_model`.
        options: `max_calls`, `max_query`, `oracle_timeout` and `listeners`.

    Returns:
        Both answers, whether the runs agree, and the resources that the controller took.

    Raises:
        InputError: The graph, a node or `model` is invalid.
        OracleError: A budget was exceeded.
        WeightsError: The weights' output cannot be decoded.
    """
    graph = load_graph(graph)
    model = select_model(model, unroll_model(len(graph)))
    context = _embed_relation(model, build_adjacency_matrix(graph))
    for slot, node in (("source", source), ("target", target)):
        context[1 + find_node_index(graph, node), model.layout[slot]] = 1
    loop_count = (len(graph) - 1).bit_length()
    controller, block = split(model)
    session = ControllerSession("unroll", model, loop_count, **options)
    with session.open_oracle(block_oracle(block), lambda _, answer: answer) as call_oracle:

        def call_block(query: str) -> str:
            session.report_pass(len(context), stream_bits=len(query))
            return call_oracle([query])[0]

        controller_stream = run_looped(controller, context, loop_count, call_block)
    answer = _decode_answer(model, controller_stream)
    session.report_pass(len(context), answer=answer)
    looped_stream = run_looped(model, context, loop_count)
    return Unrolling(
        answer,
        **session.get_usage(),
        looped_answer=_decode_answer(model, looped_stream),
        agree=looped_stream.tobytes() == controller_stream.tobytes(),
        precision=8 * looped_stream.itemsize,
        stream_bits=8 * looped_stream.nbytes,
    )


def transformer_step(query: str) -> str:
    """Compute STEP of the relation `query`, n² bits, with one forward pass of the block.

    This makes one transformer the oracle of another.
    """
    relation = parse_square_matrix(query)
    block = select_parts(unroll_model(len(relation)), "block")
    stream = forward(block, _embed_relation(block, relation))
    return format_bits(decode_integers(stream[1:, block.layout["reach"]], "reach"))


def _embed_relation(model: Model, relation: Integers) -> Floats:  # [n, n] to [1 + n, d]
    context, columns = create_context(model, 1 + len(relation))
    columns["start"][0] = 1
    context[1:, model.layout["node"]] = np.eye(len(relation))
    context[1:, model.layout["reach"]] = relation
    return context


def _decode_answer(model: Model, stream: Floats) -> bool:
    return bool(decode_integers(stream[-1, model.layout["answer"]], "answer").item())
