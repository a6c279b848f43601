"""The controllers, against networkx and the paper's budgets."""

import math
import signal
import threading
from itertools import product

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tmagent import controllers
from tmagent.controllers import ControllerPass, clique, maximize, stcon, unroll
from tmagent.controllers.circuit import create_context
from tmagent.controllers.cliques import MaxSatSearch
from tmagent.errors import InputError, OracleError, WeightsError
from tmagent.oracles.builtin import square_relation
from tmagent.oracles.protocol import OracleCall
from tmagent.transformer.forward import forward
from tmagent.transformer.on_demand import compute_rows, compute_slot
from tmagent.transformer.storage import load_model, save_model

slow = pytest.mark.slow


def create_threshold_oracle(optimum):
    return lambda query: int(query) <= optimum


@st.composite
def draw_reachability_question(draw):
    node_count = draw(st.integers(1, 20))
    graph = nx.gnp_random_graph(
        node_count, 1.5 / node_count, draw(st.integers(0, 999)), directed=True
    )
    source, target, loop_node = (draw(st.integers(0, node_count - 1)) for _ in range(3))
    graph.add_edge(loop_node, loop_node)
    return graph, source, target


@settings(max_examples=40)
@given(draw_reachability_question())
def test_reachability_agrees_with_networkx(question):
    node_count = len(question[0])
    unrolled = unroll(*question)
    for solution in (stcon(*question), stcon(*question, oracle="transformer"), unrolled):
        assert solution.answer is nx.has_path(*question)
        assert solution.oracle_calls == solution.rounds == math.ceil(math.log2(node_count))
    assert unrolled.agree and unrolled.looped_answer == unrolled.answer
    assert unrolled.stream_bits == unrolled.d_model * unrolled.context_tokens * 32
    assert unrolled.longest_query == (unrolled.stream_bits if node_count > 1 else 0)


@pytest.mark.parametrize("node_count", [2, 32, 33, pytest.param(512, marks=slow)])
@pytest.mark.parametrize("solve", [stcon, unroll])
def test_longest_path_is_reachable_in_one_direction_only(solve, node_count):
    path = nx.path_graph(node_count, nx.DiGraph)
    assert solve(path, 0, node_count - 1).answer
    assert not solve(path, node_count - 1, node_count - 2).answer


@slow
def test_adjacent_cells_are_distinguished_in_the_largest_graph():
    graph = nx.empty_graph(2048, nx.DiGraph)
    graph.add_edges_from([(2046, 2044), (2046, 2047), (2047, 2047)])
    assert stcon(graph, 2046, 2047, oracle=lambda query: query).answer
    assert not stcon(graph, 2047, 2046, oracle=lambda query: query).answer


@given(st.integers(1, 6).flatmap(lambda size: st.text("01", min_size=size**2, max_size=size**2)))
def test_the_block_computes_step_for_any_relation(relation):
    assert controllers.transformer_step(relation) == square_relation(relation)


@pytest.mark.parametrize("parallel", [False, True])
def test_maximize_finds_every_optimum_at_every_small_bound(parallel):
    for bound in range(33):
        for optimum in range(bound + 1):
            solution = maximize(create_threshold_oracle(optimum), bound, parallel=parallel)
            assert solution.answer == optimum
            if parallel:
                assert (solution.oracle_calls, solution.rounds) == (bound, min(bound, 1))
            else:
                assert solution.oracle_calls == solution.rounds <= math.ceil(math.log2(bound + 1))


@pytest.mark.parametrize("optimum", [0, 2**63, 0xDEADBEEF12345678, 2**64 - 1])
def test_64_bit_bound_takes_64_calls(optimum):
    solution = maximize(create_threshold_oracle(optimum), 2**64 - 1)
    assert (solution.answer, solution.oracle_calls) == (optimum, 64)


@slow
@pytest.mark.parametrize(
    ("bound", "options"),
    [(2**512 - 1, {}), (4096, {"parallel": True}), (2048, {"parallel": True, "noise": 0.2})],
    ids=["bisection", "parallel", "noisy"],
)
def test_maximize_is_exact_at_the_largest_bounds(bound, options):
    assert (
        maximize(create_threshold_oracle(bound - 1), bound, seed=0, **options).answer == bound - 1
    )


@settings(max_examples=30)
@given(st.integers(1, 25), st.floats(0, 1), st.integers(0, 999), st.booleans(), st.booleans())
def test_clique_agrees_with_enumeration(node_count, density, seed, directed, parallel):
    graph = nx.gnp_random_graph(node_count, density, seed, directed)
    expected = max(map(len, nx.find_cliques(graph.to_undirected())))
    graph.add_edge(0, 0)
    assert clique(graph, parallel=parallel).answer == expected


def test_clique_handles_a_planted_clique_and_an_empty_graph():
    graph = nx.compose(nx.complete_graph(150), nx.gnp_random_graph(400, 0.02, seed=0))
    assert clique(graph).answer == 150
    assert clique(nx.Graph()).answer == 0


@settings(max_examples=15)
@given(st.integers(1, 25), st.floats(0, 1), st.integers(0, 999))
def test_maxsat_search_agrees_with_enumeration(node_count, density, seed):
    graph = nx.gnp_random_graph(node_count, density, seed)
    search = MaxSatSearch({node: set(graph[node]) for node in graph})
    assert search.future.result() == max(map(len, nx.find_cliques(graph)))


@pytest.mark.parametrize(("cycle_length", "cycle_count"), [(5, 10), (7, 12)])
def test_clique_solves_the_complement_of_odd_cycles(cycle_length, cycle_count):
    graph = nx.complement(nx.disjoint_union_all([nx.cycle_graph(cycle_length)] * cycle_count))
    assert clique(graph).answer == cycle_count * (cycle_length // 2)


@slow
@pytest.mark.parametrize("error", [OracleError, KeyboardInterrupt])
def test_timeout_and_sigint_stop_both_clique_solvers(error):
    graph = nx.gnp_random_graph(300, 0.9, seed=0)
    if error is KeyboardInterrupt:
        threading.Timer(2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(error):
        clique(graph, oracle_timeout=2 if error is OracleError else 0)
    for thread in threading.enumerate():
        if thread.name.startswith("maxsat"):
            thread.join(10)
            assert not thread.is_alive()


def test_root_two_oracle_gives_the_integer_square_root():
    assert maximize("root_two", 10**7).answer == math.isqrt(2 * 10**12)


def test_karate_club_has_a_clique_of_five():
    assert clique("karate").answer == clique(nx.karate_club_graph()).answer == 5


@slow
def test_clique_agrees_with_enumeration_on_200_nodes():
    graph = nx.gnp_random_graph(200, 0.5, seed=1)
    assert clique(graph).answer == max(map(len, nx.find_cliques(graph)))


def test_clique_oracle_stops_at_its_timeout():
    with pytest.raises(OracleError, match=r"'clique' failed on query '30'.*no answer"):
        clique(nx.gnp_random_graph(60, 0.5, seed=0), oracle_timeout=1e-9)


@pytest.mark.parametrize("parallel", [False, pytest.param(True, marks=slow)])
def test_the_failure_rate_under_noise_is_within_the_bound(parallel):
    calls = []
    options = {"noise": 0.2, "parallel": parallel, "listeners": [calls.append]}
    runs = [maximize(create_threshold_oracle(5), 15, seed=seed, **options) for seed in range(200)]
    assert sum(run.answer != 5 for run in runs) / 200 <= runs[0].failure_bound <= 0.01
    flips = [
        (call.answer == "1") != (int(call.query) <= 5)
        for call in calls
        if isinstance(call, OracleCall)
    ]
    assert np.mean(flips) == pytest.approx(0.2, abs=0.01)
    assert runs[0].repeats % 2 and runs[0].oracle_calls == runs[0].repeats * (15 if parallel else 4)


def test_a_seed_repeats_the_noise():
    def collect_answers(seed):
        events = []
        maximize(create_threshold_oracle(5), 15, noise=0.3, seed=seed, listeners=[events.append])
        return [event.answer for event in events if isinstance(event, OracleCall)]

    assert collect_answers(1) == collect_answers(1) != collect_answers(2)


def test_events_follow_the_bisection():
    events = []
    maximize(create_threshold_oracle(5), 10, listeners=[events.append])
    passes = events[::2]
    calls = events[1::2]
    assert [(call.query, call.answer) for call in calls] == [("5", "1"), ("8", "0"), ("6", "0")]
    assert all(isinstance(event, ControllerPass) for event in passes)
    assert [tuple(event.read_out.values()) for event in passes] == [
        (0, 10, 5),
        (5, 10, 8),
        (5, 7, 6),
        (5, 5, 5),
    ]


def create_path_checker(solve):
    path = nx.path_graph(4, nx.DiGraph)
    return lambda model: all(
        solve(path, source, target, model=model).answer == (source <= target)
        for source, target in product(path, repeat=2)
    )


def create_search_checker(parallel):
    return lambda model: all(
        maximize(create_threshold_oracle(k), 7, parallel=parallel, model=model).answer == k
        for k in range(8)
    )


CONTROLLERS = {
    "stcon": (controllers.stcon_model, create_path_checker(stcon)),
    "unroll": (lambda: controllers.unroll_model(4), create_path_checker(unroll)),
    "bisection": (controllers.maximize_model, create_search_checker(False)),
    "parallel": (lambda: controllers.maximize_model(parallel=True), create_search_checker(True)),
}


@pytest.fixture(params=CONTROLLERS)
def controller(request):
    build, answers_correctly = CONTROLLERS[request.param]
    return build(), answers_correctly


def test_zeroing_any_layer_breaks_the_answers(controller):
    model, answers_correctly = controller
    for layer in model.layers:
        try:
            survives = answers_correctly(model.edited({f"{layer.name}.output": 0}))
        except WeightsError:
            survives = False
        assert not survives, layer.name


@pytest.mark.parametrize("suffix", [".safetensors", ".npz"])
def test_saved_weights_give_the_same_answers(controller, suffix, tmp_path):
    model, answers_correctly = controller
    save_model(tmp_path / f"weights{suffix}", model)
    assert answers_correctly(load_model(tmp_path / f"weights{suffix}").model)


def test_the_architecture_is_that_of_section_a4(controller):
    model, _ = controller
    assert all(layer.norm is not None for layer in model.layers)
    assert not any(matrix.any() for name, matrix in model.tensors().items() if ".bias" in name)
    for layer in model.attention_layers:
        assert max(layer.key.shape[1], layer.value.shape[1]) <= model.layout.width


def test_rows_on_demand_equal_the_dense_pass(controller):
    model, _ = controller
    generator = np.random.default_rng(0)
    context, _ = create_context(model, 30)
    context[:, 2:] = generator.integers(0, 2, (6, model.layout.width - 2))[
        generator.integers(0, 6, 30)
    ]
    rows = np.array([29, 3, 3, 0, 17])
    dense = forward(model, context)
    np.testing.assert_allclose(compute_rows(model, context, rows), dense[rows], atol=1e-2)
    for slot, span in model.layout.items():
        sparse = compute_slot(model, context, rows, slot)
        np.testing.assert_allclose(sparse, dense[rows, span], atol=1e-2)


@pytest.mark.parametrize(("bound", "secret"), [(1, 0), (1, 1), (20, 13), (31, 31), (2**40, 12345)])
def test_a_controller_and_its_block_oracle_fold_into_one_loop(bound, secret):
    controller, block = controllers.search_with_geq()
    loops = bound.bit_length()
    bits = loops + 1
    context = controllers.embed_numbers(controller, bits, high=bound, secret=secret)
    called = controllers.run_looped(controller, context, loops, controllers.block_oracle(block))
    folded = controllers.fold(controller, block)
    looped = controllers.run_looped(folded, context, loops)
    assert looped.tobytes() == called.tobytes()
    assert controllers.Reading(folded, looped, bits).number("low") == secret


def test_only_a_shared_layout_folds():
    controller, _ = controllers.split(controllers.unroll_model(3))
    with pytest.raises(InputError, match="share a layout"):
        controllers.fold(controller, controllers.search_with_geq()[1])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: clique("karate", max_calls=2), OracleError, "budget of 2"),
        (lambda: stcon("karate", 0, 1, max_query=1155), OracleError, "1,156, is over"),
        (lambda: stcon("karate", 0, 1, oracle=lambda _: "01"), OracleError, "not 1,156 char"),
        (lambda: stcon("karate", 0, 1, oracle=lambda _: "é" * 1156), OracleError, "0 or 1"),
        (lambda: maximize(lambda _: "maybe", 9), OracleError, "query '5'.*'maybe'"),
        (lambda: maximize(create_threshold_oracle(1), -1), InputError, "from 0 to"),
        (lambda: maximize(create_threshold_oracle(1), 2**512), InputError, "from 0 to"),
        (
            lambda: maximize(create_threshold_oracle(1), 2**511, parallel=True),
            InputError,
            "up to 4,096",
        ),
        (lambda: maximize(create_threshold_oracle(1), 9, noise=0.5), InputError, "below 0.5"),
        (
            lambda: maximize(create_threshold_oracle(1), 9, noise=0.499),
            InputError,
            "limit is 2,001",
        ),
        (lambda: maximize(create_threshold_oracle(1), 9, failure_rate=0), InputError, "above 0"),
        (lambda: clique("karate", model=controllers.stcon_model()), InputError, "another"),
        (lambda: stcon(nx.empty_graph(2049), 0, 1), InputError, "2,048 nodes"),
        (lambda: unroll(nx.empty_graph(513), 0, 1), InputError, "the limit is 512"),
        (
            lambda: stcon(nx.empty_graph(513), 0, 1, oracle="transformer"),
            InputError,
            "the limit is 512",
        ),
    ],
)
def test_exceeded_limits_and_invalid_answers_raise_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_misspelt_option_is_not_ignored():
    with pytest.raises(TypeError, match="max_call"):
        clique("karate", max_call=2)


def test_output_between_two_integers_is_an_error():
    model = controllers.stcon_model()
    halved = model.edited({"answer.output": model.tensors()["answer.output"] / 2})
    with pytest.raises(WeightsError, match=r"0\.5 to 'answer'"):
        stcon("karate", 0, 1, model=halved)
