"""The meter, the built-in oracles and the bundled oracle machines."""

import math
import sys

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tmagent.errors import OracleError
from tmagent.formats.load import load
from tmagent.machine.reference import Interpreter
from tmagent.oracles.builtin import (
    BUILTINS,
    add_binary,
    are_equal,
    is_prime,
    multiply_binary,
    square_relation,
)
from tmagent.oracles.protocol import Meter


def is_prime_by_trial_division(n):
    return n > 1 and all(n % divisor for divisor in range(2, math.isqrt(n) + 1))


def run_with_reference(name, text):
    machine = load(name)
    meter = Meter()
    [(_, oracle)] = machine.queries
    oracles = {oracle: lambda query: meter.ask(oracle, BUILTINS[oracle], query).answer}
    run = Interpreter(machine, text, oracles)
    return run.run(10**5), machine.join_symbols(run.tapes[0]), meter.calls


def test_meter_counts_answered_calls_and_enforces_both_limits():
    meter = Meter(max_calls=2, max_query=3)
    assert meter.ask("prime", is_prime, "101").answer == "1"
    with pytest.raises(OracleError, match=r"(?s)'prime' failed on query '1011'.*--max-query"):
        meter.ask("prime", is_prime, "1011")
    with pytest.raises(OracleError, match="expected a binary number"):
        meter.ask("prime", is_prime, "2")
    assert meter.ask("add", add_binary, "1#1").answer == "10"
    with pytest.raises(OracleError, match="--max-calls"):
        meter.ask("prime", is_prime, "1")
    assert (meter.calls, meter.longest_query) == (2, 3)


@pytest.mark.parametrize(
    ("oracle", "message"), [(len, "returned int"), (float, "ValueError"), (sys.exit, "SystemExit")]
)
def test_any_failure_is_an_oracle_error(oracle, message):
    with pytest.raises(OracleError, match=rf"\(1,000 characters\).*{message}"):
        Meter().ask("tool", oracle, "x" * 1000)


def test_prime_matches_trial_division_and_rejects_strong_pseudoprimes():
    assert all(is_prime(f"{n:b}") == is_prime_by_trial_division(n) for n in range(3000))
    assert not any(is_prime(f"{n:b}") for n in (3215031751, 341550071728321, 3825123056546413051))
    assert all(is_prime(f"{n:b}") for n in (2**61 - 1, 2**64 - 59))


@given(st.integers(0, 2**200), st.integers(0, 2**200))
def test_arithmetic_builtins_match_python(a, b):
    query = f"{a:b}#{b:b}"
    assert int(add_binary(query), 2) == a + b
    assert int(multiply_binary(query), 2) == a * b
    assert are_equal(query) == (a == b)


@pytest.mark.parametrize("seed", range(5))
def test_step_joins_nodes_up_to_two_edges_apart(seed):
    graph = nx.gnp_random_graph(9, 0.2, seed, directed=True)
    graph.add_edges_from((node, node) for node in graph)
    reachable = dict(nx.all_pairs_shortest_path_length(graph, cutoff=2))
    query = "".join(str(int(graph.has_edge(i, j))) for i in graph for j in graph)
    assert square_relation(query) == "".join(
        str(int(j in reachable[i])) for i in graph for j in graph
    )


@pytest.mark.parametrize(
    ("oracle", "query"),
    [
        (is_prime, ""),
        (is_prime, "1" * 65),
        (is_prime, "1_1"),
        (add_binary, "1"),
        (are_equal, "##"),
        (square_relation, "101"),
    ],
)
def test_builtin_rejects_invalid_query(oracle, query):
    with pytest.raises(OracleError):
        oracle(query)


@pytest.mark.parametrize("name", ["next_prime", "product"])
def test_bundled_oracle_machines_pass_their_cases(name):
    for case in load(name).tests:
        verdict, tape, _ = run_with_reference(name, case.input)
        assert verdict == case.verdict
        assert case.tape in (None, tape)


@given(st.integers(0, 10**6))
def test_next_prime_matches_trial_division(n):
    expected = next(filter(is_prime_by_trial_division, range(n + 1, 2 * n + 3)))
    assert run_with_reference("next_prime", f"{n:b}") == ("accept", f"{expected:b}", expected - n)


@given(st.lists(st.integers(0, 999), max_size=5))
def test_product_matches_python(factors):
    text = "x".join(f"{factor:b}" for factor in factors)
    actual = run_with_reference("product", text)
    assert actual == ("accept", f"{math.prod(factors):b}", len(factors))
