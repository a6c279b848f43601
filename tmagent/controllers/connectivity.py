"""Lemma 1: a fixed-depth controller decides STCON with ⌈log₂ n⌉ calls to STEP.

The context is n + 2 rows of n tokens: the relation, then s and t in unary. A position is encoded
by its row, its column and their squares. Each answer replaces the relation's tokens.
"""

from functools import cache
from typing import Any

import numpy as np

from tmagent.controllers.circuit import (
    FLAG_WEIGHT,
    LAST_TOKEN,
    Circuit,
    compute_output,
    create_context,
    select_model,
)
from tmagent.controllers.graphs import (
    GraphSource,
    build_adjacency_matrix,
    find_node_index,
    load_graph,
)
from tmagent.controllers.session import ControllerSession, Solution
from tmagent.controllers.unrolling import check_unroll_size, transformer_step
from tmagent.errors import OracleError
from tmagent.oracles.builtin import format_bits, parse_bits
from tmagent.oracles.protocol import Oracle, quote_truncated
from tmagent.transformer.model import Floats, Model


@cache
def stcon_model() -> Model:
    """Return the weights of `stcon`, which serve for every graph.

    They are exact in float32 while 4n² ≤ 2²⁴, which is what limits a graph to 2,048 nodes.
    """
    circuit = Circuit(16, np.float32)
    one = circuit.one
    edge = circuit.slot("edge")
    row = circuit.slot("row")
    column = circuit.slot("column")
    squares = circuit.slot("row_squared") + circuit.slot("column_squared")
    unary_digits = {name: circuit.slot(f"{name}_unary") for name in ("source", "target")}

    # These three units sum to 1 where `offset` is 0: at a diagonal cell that has no edge yet.
    offset = row - column + FLAG_WEIGHT * edge
    self_loop = [(offset + one, 1), (offset, -2), (offset - one, 1)]
    query = circuit.add_relu("query", "copy the relation and add self-loops", (edge, 1), *self_loop)
    source, target = (
        circuit.add_head(
            name, f"count the {name}'s unary digits", [(one, FLAG_WEIGHT * digits + column)], column
        )
        for name, digits in unary_digits.items()
    )
    scores = [(2 * source, row), (2 * target, column), (-one, squares)]
    circuit.add_head("answer", "read the cell (source, target)", scores, query)
    return circuit.model()


def stcon(
    graph: GraphSource,
    source: object,
    target: object,
    *,
    oracle: str | Oracle = "step",
    model: Model | None = None,
    **options: Any,
) -> Solution[bool]:
    """Decide whether `target` can be reached from `source`.

    Args:
        graph: Anything that `load_graph` takes.
        source: The first node, by name, label or id.
        target: The last node, likewise.
        oracle: What computes STEP: "step" for the built-in, "transformer" for a second
            transformer, or any function or oracle spec.
        model: Weights to use instead of `stcon_model()`.
        options: `max_calls`, `max_query`, `oracle_timeout` and `listeners`.

    Returns:
        The answer, and the resources that it took.

    Raises:
        InputError: The graph, a node or `model` is invalid.
        OracleError: The oracle failed, or exceeded a budget.
        WeightsError: The weights' output cannot be decoded.
    """
    graph = load_graph(graph)
    node_count = len(graph)
    model = select_model(model, stcon_model())
    source_index = find_node_index(graph, source)
    target_index = find_node_index(graph, target)
    context = _embed_question(model, node_count, source_index, target_index)
    relation = context[: node_count**2, model.layout["edge"].start]
    relation[:] = build_adjacency_matrix(graph).ravel()
    round_count = (node_count - 1).bit_length()
    session = ControllerSession("stcon", model, round_count, **options)
    if oracle == "transformer":
        check_unroll_size(node_count)
        oracle = transformer_step
    with session.open_oracle(oracle, _validate_relation) as call_oracle:
        for _ in range(round_count):
            query = compute_output(model, context, range(node_count**2), "query")
            session.report_pass(len(context), connected_pairs=int(np.count_nonzero(query)))
            [new_relation] = call_oracle([format_bits(query)])
            relation[:] = parse_bits(new_relation)
    answer = bool(compute_output(model, context, LAST_TOKEN, "answer").item())
    session.report_pass(len(context), answer=answer)
    return Solution(answer, **session.get_usage())


def _validate_relation(query: str, answer: str | bool) -> str:
    """Return `answer`, or raise `OracleError` unless it has as many bits as `query`."""
    if not isinstance(answer, str) or len(answer) != len(query) or parse_bits(answer).max() > 1:
        expected = f"{len(query):,} characters, each 0 or 1"
        raise OracleError(f"it answered {quote_truncated(str(answer))}, not {expected}")
    return answer


def _embed_question(model: Model, node_count: int, source: int, target: int) -> Floats:
    """Return the context, [(nodes + 2) · nodes, d], with an empty relation."""
    row_count = node_count + 2
    context, columns = create_context(model, row_count * node_count)
    grids = {name: column.reshape(row_count, node_count) for name, column in columns.items()}
    for name, index in zip(("row", "column"), np.ogrid[:row_count, :node_count], strict=True):
        grids[name][:] = index
        grids[f"{name}_squared"][:] = index**2
    grids["source_unary"][node_count, : source + 1] = 1
    grids["target_unary"][node_count + 1, : target + 1] = 1
    return context
