"""Theorems 5 and 6: an optimum from a threshold oracle, and the largest clique from CLIQUE."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tmagent.controllers.arithmetic import Reading, embed_numbers
from tmagent.controllers.circuit import LAST_TOKEN, compute_output, select_model
from tmagent.controllers.cliques import create_clique_oracle
from tmagent.controllers.graphs import GraphSource, load_graph
from tmagent.controllers.noise import (
    compute_failure_bound,
    compute_vote_count,
    create_decision_parser,
)
from tmagent.controllers.search import (
    STATE_SLOTS,
    build_bisection_model,
    build_parallel_model,
    embed_votes,
)
from tmagent.controllers.session import ControllerSession, Solution
from tmagent.errors import InputError, WeightsError
from tmagent.options import DEFAULTS
from tmagent.oracles.protocol import Oracle
from tmagent.transformer.model import Model
from tmagent.transformer.repeated import run_repeated_forward

MAX_BOUND_BITS = 512
MAX_PARALLEL_BOUND = 4096
MAX_PARALLEL_CALLS = 2**18

# Runs one round of queries, and returns the votes on each threshold in order.
type _VoteCollector = Callable[[Sequence[int]], list[bool]]


@dataclass(frozen=True)
class Optimum(Solution[int]):
    """The result of `maximize` or `clique`.

    Attributes:
        bound: The largest possible answer.
        repeats: The number of votes on each threshold.
        failure_bound: An upper bound on the probability that noise made the answer wrong.
    """

    bound: int
    repeats: int
    failure_bound: float


def maximize_model(parallel: bool = False) -> Model:
    """Return the weights of `maximize` and `clique` for any bound: bisection, or `parallel`."""
    return build_parallel_model() if parallel else build_bisection_model()


def maximize(
    oracle: str | Oracle,
    bound: int,
    *,
    parallel: bool = False,
    noise: float = 0,
    failure_rate: float = 0.01,
    seed: int | None = None,
    model: Model | None = None,
    **options: Any,
) -> Optimum:
    """Find the largest k from 0 to `bound` that a threshold oracle accepts.

    Args:
        oracle: A function or an oracle spec. It gets k in decimal, never 0.
        bound: The largest possible answer, below 2^512.
        parallel: Whether to query all thresholds in one round, instead of bisecting.
        noise: The probability with which each answer is flipped.
        failure_rate: The acceptable probability that noise makes the result wrong.
        seed: The seed of the noise.
        model: Weights to use instead of `maximize_model(parallel)`.
        options: `max_calls`, `max_query`, `oracle_timeout` and `listeners`.

    Returns:
        The optimum, and the resources that it took.

    Raises:
        InputError: An argument is out of range, or `model` has another layout.
        OracleError: The oracle failed, or exceeded a budget.
        WeightsError: The weights' output cannot be decoded, or the search does not end.
    """
    bound = operator.index(bound)
    if not 0 <= bound < 2**MAX_BOUND_BITS:
        raise InputError(f"bound must be from 0 to 2^{MAX_BOUND_BITS} − 1")
    decision_count = bound if parallel else bound.bit_length()
    vote_count = compute_vote_count(decision_count, noise, failure_rate)
    if parallel and (bound > MAX_PARALLEL_BOUND or bound * vote_count > MAX_PARALLEL_CALLS):
        raise InputError(
            f"one round takes a bound of up to {MAX_PARALLEL_BOUND:,} and up to "
            f"{MAX_PARALLEL_CALLS:,} calls, and this needs {bound:,} × {vote_count:,}",
            hint="leave out --parallel",
        )
    if oracle == "root_two":
        oracle = root_two
    model = select_model(model, maximize_model(parallel))
    max_rounds = min(decision_count, 1) if parallel else decision_count
    session = ControllerSession("maximize", model, max_rounds, **options)
    search = _search_in_parallel if parallel else _search_by_bisection
    with session.open_oracle(oracle, create_decision_parser(noise, seed)) as call_oracle:

        def collect_votes(thresholds: Sequence[int]) -> list[bool]:
            queries = [str(threshold) for threshold in thresholds for _ in range(vote_count)]
            return [answer == "1" for answer in call_oracle(queries)]

        answer = search(model, bound, session, collect_votes)
    return Optimum(
        answer,
        **session.get_usage(),
        bound=bound,
        repeats=vote_count,
        failure_bound=compute_failure_bound(decision_count, noise, vote_count),
    )


def root_two(query: str) -> bool:
    """Decide whether `query` ≤ √2 · 10⁶. This is the example oracle of the same name."""
    return int(query) ** 2 <= 2 * 10**12


def clique(graph: GraphSource, **options: Any) -> Optimum:
    """Find the size of the largest clique. Directions and self-loops are ignored.

    Args:
        graph: Anything that `load_graph` takes.
        options: The keyword arguments of `maximize`.

    Returns:
        The size, and the resources that it took.

    Raises:
        InputError: The graph or an option is invalid.
        OracleError: The CLIQUE oracle timed out, or exceeded a budget.
    """
    graph = load_graph(graph)
    oracle = create_clique_oracle(graph, options.get("oracle_timeout", DEFAULTS.oracle_timeout))
    return maximize(oracle, len(graph), **options)


def _search_by_bisection(
    model: Model, bound: int, session: ControllerSession, collect_votes: _VoteCollector
) -> int:
    max_rounds = bound.bit_length()
    digit_count = max_rounds + 1
    state = {"low": 0, "high": bound, "middle": 0}
    votes: list[bool] = []
    while True:
        context = embed_numbers(model, digit_count, votes, **state)
        pass_count = max_rounds if votes else 1  # expected passes with contexts of this length
        reading = Reading(model, run_repeated_forward(model, context, pass_count), digit_count)
        state = {name: reading.number(f"next_{name}") for name in STATE_SLOTS}
        session.report_pass(len(reading.stream), **state)
        if reading.flag("done"):
            return state["low"]
        if session.round_count == max_rounds:
            raise WeightsError(f"the weights have not ended the search after {max_rounds} round(s)")
        votes = collect_votes([state["middle"]])


def _search_in_parallel(
    model: Model, bound: int, session: ControllerSession, collect_votes: _VoteCollector
) -> int:
    context = embed_votes(model, [False] * bound, 1)  # the bound in unary
    if bound:
        thresholds = compute_output(model, context, range(1, bound + 1), "query", bound).tolist()
        session.report_pass(len(context), thresholds=len(thresholds))
        votes = collect_votes(thresholds)
        context = embed_votes(model, votes, len(votes) // bound)
    answer = int(compute_output(model, context, LAST_TOKEN, "answer", bound).item())
    session.report_pass(len(context), answer=answer)
    return answer
