"""The exact CLIQUE oracle of Theorem 6.

Two exact solvers complement each other. networkx's branch and bound is fast on sparse graphs and
at medium density, but its colouring bound is weak on dense graphs, such as the complement of odd
cycles. z3's core-guided MaxSAT solver is fast on exactly those. Branch and bound starts first; if
it has not finished after a short delay, z3 starts in a thread, and the first result is used.
"""

import math
import time
from collections.abc import Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from itertools import combinations, islice
from typing import override

from tmagent.formats.graphs.builder import Graph
from tmagent.oracles.protocol import Oracle, create_timeout_error

type Neighbours = dict[Hashable, set[Hashable]]

_INITIAL_CLIQUE_COUNT = 100  # maximal cliques that are listed to get a lower bound
_MAXSAT_MIN_DENSITY = 0.7  # below this, branch and bound usually wins, and gets the longer delay
_DENSE_DELAY_SECONDS = 0.05
_SPARSE_DELAY_SECONDS = 2.0
_MAX_CLAUSE_COUNT = 500_000  # z3 needs one clause for each pair of non-adjacent nodes


def create_clique_oracle(graph: Graph, timeout: float) -> Oracle:
    """Return an oracle that decides whether `graph` has a clique whose size is the query.

    The oracle raises `OracleError` after `timeout` seconds. A `timeout` of 0 means no limit.
    """
    # Refuting one size takes a full search, which determines the answer for every size.
    get_clique_number = cache(lambda: _compute_clique_number(graph, timeout))

    def clique(query: str) -> bool:  # traces show this function's name
        return int(query) <= get_clique_number()

    return clique


class _MaxSatFinishedError(Exception):
    """Aborts branch and bound, because z3 has the result."""


class MaxSatSearch:
    """A search for the clique number of the graph `neighbours`, by z3 in a background thread."""

    def __init__(self, neighbours: Neighbours) -> None:
        import z3

        self._context = z3.Context()
        executor = ThreadPoolExecutor(1, "maxsat")
        self.future: Future[int | None] = executor.submit(self._run_solver, neighbours)
        executor.shutdown(wait=False)

    def get_result(self) -> int | None:
        """Return the clique number, or None if z3 is still running or has given up."""
        return self.future.result() if self.future.done() else None

    def stop_solver(self) -> None:
        """Stop the search, and wait for its thread."""
        while not self.future.done():  # z3 ignores an interrupt that arrives between two calls
            self._context.interrupt()
            wait([self.future], timeout=0.01)

    def _run_solver(self, neighbours: Neighbours) -> int | None:
        import z3

        # Select as many nodes as possible, but never two that are not adjacent.
        nodes = list(enumerate(neighbours))
        commands = [f"(declare-const x{index} Bool)(assert-soft x{index})" for index, _ in nodes]
        commands += [
            f"(assert (not (and x{first_index} x{second_index})))"
            for (first_index, first), (second_index, second) in combinations(nodes, 2)
            if second not in neighbours[first]
        ]
        optimizer = z3.Optimize(ctx=self._context)
        optimizer.set(maxsat_engine="rc2", ctrl_c=False)  # Ctrl-C must reach the main thread
        try:
            optimizer.from_string("".join(commands))
            if optimizer.check() != z3.sat:
                return None
            excluded_count: int = optimizer.model().eval(optimizer.objectives()[0]).as_long()
        except z3.Z3Exception:  # cancelled, or out of memory
            return None
        return len(nodes) - excluded_count


def _compute_clique_number(graph: Graph, timeout: float) -> int:
    import networkx as nx

    deadline = time.monotonic() + (timeout or math.inf)
    neighbours: Neighbours = {node: set(nx.all_neighbors(graph, node)) - {node} for node in graph}
    maxsat: MaxSatSearch | None = None
    next_poll_time = deadline

    def poll_solvers() -> None:
        """Enforce the deadline, start z3 on the first call, and check whether it has finished."""
        nonlocal maxsat, next_poll_time
        if time.monotonic() > deadline:
            raise create_timeout_error(timeout)
        if maxsat is None:
            maxsat = MaxSatSearch({node: neighbours[node] for node in candidates})
        elif maxsat.get_result() is not None:
            raise _MaxSatFinishedError
        next_poll_time = time.monotonic() + 0.01

    class PollingGraph(nx.Graph):  # type: ignore[type-arg, unused-ignore]
        """networkx's search has no callback, so the clock is read whenever it tests an edge."""

        @override
        def has_edge(self, u: Hashable, v: Hashable) -> bool:
            if time.monotonic() > next_poll_time:
                poll_solvers()
            return v in neighbours[u]

    candidates = PollingGraph(neighbours)
    lower_bound = _prune_by_lower_bound(candidates)
    density = nx.density(candidates)
    if (1 - density) * math.comb(len(candidates), 2) <= _MAX_CLAUSE_COUNT:
        delay = _DENSE_DELAY_SECONDS if density >= _MAXSAT_MIN_DENSITY else _SPARSE_DELAY_SECONDS
        next_poll_time = min(deadline, time.monotonic() + delay)
    try:
        _, size = nx.max_weight_clique(candidates, weight=None)
    except _MaxSatFinishedError:
        assert maxsat is not None
        size = maxsat.get_result() or 0
    finally:
        if maxsat is not None:
            maxsat.stop_solver()
    return max(lower_bound, int(size))


def _prune_by_lower_bound(graph: Graph) -> int:
    """Return the size of some large clique, and remove the nodes that are in no larger one.

    Branch and bound is slow to confirm a large clique. This finds one quickly in the densest core,
    and keeps only the nodes with enough neighbours to improve on it.
    """
    import networkx as nx

    core_numbers = nx.core_number(graph)
    densest_core = nx.k_core(graph, max(core_numbers.values(), default=0), core_numbers)
    cliques = islice(nx.find_cliques(densest_core), _INITIAL_CLIQUE_COUNT)
    lower_bound = max(map(len, cliques), default=0)
    graph.remove_nodes_from([node for node, core in core_numbers.items() if core < lower_bound])
    return lower_bound
