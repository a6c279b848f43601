"""The native engine against numpy, and what its kernels cost."""

import gc
import re
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from copy import replace
from functools import partial
from pathlib import Path
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tmagent
from tmagent import controllers
from tmagent.engines.weights import CompiledWeightsEngine, create_kernel_engines
from tmagent.transformer import repeated
from tmagent.transformer.forward import forward
from tmagent.transformer.frame import CARRY_LIMIT
from tmagent.transformer.model import Attention, FeedForward, Layout, Model
from tmagent.transformer.native import vectors
from tmagent.transformer.native.kernel import create_native_engine, run_native_forward

INCREMENT = tmagent.compile("binary_inc")
UNDECODABLE_FIRST_STEP = (0, "undecodable")


def run_to_end(program, engine, **options):
    """Return how a run ends, the engine that it ended on, and the warnings that it gave.

    The run is not single-stepped, so that a kernel keeps its key index between passes.
    """
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", tmagent.TmagentWarning)
        agent = tmagent.start(program, engine=engine, **{"max_steps": 60} | options)
        try:
            result = agent.finish()
            outcome = result.steps, result.verdict, result.state, result.tapes
        except tmagent.WeightsError:
            outcome = agent.steps, "undecodable"
    return outcome, agent.engine, [str(warning.message) for warning in caught]


def compare_engines(program, **options):
    """Assert that a native kernel ran and agreed with numpy, and return the outcome."""
    expected, engine, _ = run_to_end(program, "numpy", **options)
    assert engine == "numpy"
    assert run_to_end(program, "native", **options)[:2] == (expected, "native")
    return expected


def assert_native_engine_refuses(program, reason):
    """Assert that the run falls back to numpy with a warning that matches `reason`."""
    outcome, engine, [message] = run_to_end(program, "native")
    assert engine == "numpy"
    assert re.search(reason, message)
    return outcome


def set_entries(program, *entries):
    """Return `program` with each (tensor name, index, value) assigned."""
    tensors = {name: program.tensors()[name].copy() for name, _, _ in entries}
    for name, index, value in entries:
        tensors[name][index] = value
    return program.edited(tensors)


def get_dimension(slot):
    return INCREMENT.layout[slot].start


def test_weights_that_overflow_in_an_unattended_row_are_refused():
    """In numpy the infinity reaches the output, but a kernel would skip its row."""
    program = set_entries(
        INCREMENT,
        ("move.input", (get_dimension("is_input"), 0), 1e30),
        ("move.output", (0, get_dimension("rank")), 1e30),
    )
    assert assert_native_engine_refuses(program, "overflow float32") == UNDECODABLE_FIRST_STEP


def test_weights_whose_large_terms_absorb_small_ones_are_refused():
    """Two layers add and subtract 2^30, which is harmless in a kernel's integers only."""
    layers = list(INCREMENT.model.layers)
    for depth, sign in ((2, 1), (4, -1)):
        layer = layers[depth]
        row = np.zeros((1, INCREMENT.layout.width), np.float32)
        row[:, INCREMENT.layout["new.state"]] = sign * 2**30
        layers[depth] = replace(
            layer,
            input=np.pad(layer.input, ((0, 0), (0, 1))),
            bias=np.pad(layer.bias, (0, 1), constant_values=1),
            output=np.vstack([layer.output, row]),
        )
    network = replace(INCREMENT.network, model=Model(INCREMENT.layout, tuple(layers)))
    program = replace(INCREMENT, network=network, custom_tokens=INCREMENT.tokens)
    assert assert_native_engine_refuses(program, "float32 rounds") == UNDECODABLE_FIRST_STEP


def test_a_carried_position_beyond_the_limit_stops_both_engines():
    program = tmagent.compile("1RA1RA", encoding="paper")
    output = program.tensors()["copy.output"].copy()
    output[:, program.layout["position"]] *= 2 * CARRY_LIMIT
    assert compare_engines(program.edited({"copy.output": output})) == UNDECODABLE_FIRST_STEP


def choose_index(tensor, random, nonzero_probability):
    """Return a random index of `tensor`, which with this probability is that of a nonzero entry."""
    wants_nonzero = tensor.any() and random.random() < nonzero_probability
    return tuple(random.choice(np.argwhere(tensor if wants_nonzero else np.ones_like(tensor))))


@pytest.mark.slow
def test_huge_weights_are_refused_or_agree_with_numpy():
    engine_counts = Counter()
    for seed in range(80):
        random = Random(seed)
        program = tmagent.compile("binary_inc", window=random.choice([None, None, 5]))
        max_exponent = random.choice([12, 16, 126])  # the limits of exactness, and of float32
        for _ in range(random.randint(1, 2)):
            name, tensor = random.choice(list(program.model.tensors().items()))
            value = random.choice([-1, 1, 0.625]) * 2.0 ** random.randint(7, max_exponent)
            program = set_entries(program, (name, choose_index(tensor, random, 0.5), value))
        outcome, engine, messages = run_to_end(program, "native")
        assert outcome == run_to_end(program, "numpy")[0], seed
        assert engine == "native" or re.search("overflow|rounds", messages[0]), seed
        engine_counts[engine] += 1
    assert engine_counts["native"] >= 30, engine_counts
    assert engine_counts["numpy"] >= 10, engine_counts


def create_random_model(random, dtype):
    width, head_count, key_width, value_width, unit_count = random.integers(
        1, [70, 4, 20, 20, 90]
    ).tolist()

    def sample_matrices(**shapes):
        if random.random() < 0.5:
            shapes["norm"] = (width,)
        return {name: random.normal(0, 0.3, shape).astype(dtype) for name, shape in shapes.items()}

    key_shape = width, head_count * key_width
    value_shape = width, head_count * value_width
    attention = sample_matrices(
        query=key_shape, key=key_shape, value=value_shape, output=value_shape[::-1]
    )
    network = sample_matrices(
        input=(width, unit_count), bias=(unit_count,), output=(unit_count, width)
    )
    causal = tuple((random.random(head_count) < 0.5).tolist())
    layers = (
        Attention(name="attention", job="", causal=causal, **attention),
        FeedForward(name="network", job="", **network),
    )
    return Model(Layout({"all": width}), layers)


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 16))]
)
def test_the_dense_kernel_computes_any_model(seed, monkeypatch):
    if seed % 4 > 1:  # as on a processor with narrower vectors
        monkeypatch.setattr(vectors, "get_vector_registers", lambda: (16, 32))
    random = np.random.default_rng(seed)
    dtype = [np.float32, np.float64][seed % 2]
    model = create_random_model(random, dtype)
    context = random.normal(0, 1, (random.integers(1, 60), model.layout.width)).astype(dtype)
    context[0] = 0  # which a norm leaves as it is
    expected = forward(model, context)
    actual = run_native_forward(model, context)
    assert np.abs(actual - expected).max() <= 200 * np.finfo(dtype).eps * np.abs(expected).max()
    assert not np.array_equal(actual, expected)  # it is not numpy's own result


@pytest.mark.parametrize("options", [{}, {"window": 5}])
def test_dense_weights_run_natively(options):
    program = tmagent.compile("bb4", **options)
    noise = np.random.default_rng(0)
    noisy = {
        name: matrix + noise.normal(0, 1e-7, matrix.shape)
        for name, matrix in program.model.tensors().items()
    }
    result = tmagent.run(program.edited(noisy), engine="native")
    assert (result.engine, result.steps, result.marks) == ("native", 107, 13)


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["fixed", "lazy"])
@pytest.mark.parametrize("window", [4, 100, 16384])
def test_the_index_finds_the_winner_in_any_window(window, policy, monkeypatch):
    monkeypatch.setattr(CompiledWeightsEngine, "recover", lambda *_: pytest.fail("a bound failed"))
    run = partial(tmagent.run, "bb5", max_steps=300_000, engine="native")
    result = run(window=window, policy=policy)
    assert (result.engine, result.tapes, result.state) == ("native", run().tapes, run().state)


@pytest.mark.slow
@settings(max_examples=30)
@given(
    st.randoms(use_true_random=True),
    st.sampled_from(["binary_inc", "bb4", "palindrome_two_tapes"]),
    st.sampled_from(["fixed", "lazy"]),
)
def test_engines_agree_on_edits_that_change_the_index(random, name, policy):
    """Whole numbers keep the weights on the sparse kernel, until a bound fails."""
    program = tmagent.compile(name, window=random.choice([5, 8, 13]))
    heads = [
        f"{layer}.{part}"
        for layer in ("lookahead", "transition", "read")
        for part in ("query", "key")
    ]
    name = random.choice([*heads, "rule_tokens", "position_codes", "move.output"])
    tensor = program.tensors()[name]
    index = choose_index(tensor, random, 0.6)
    value = random.choice([-1, 0, 2]) * tensor[index] or random.choice([-1, 0, 1, 256])
    compare_engines(set_entries(program, (name, index, value)), policy=policy)


# Three tapes, with every mixture of wildcards, kept symbols and moves.
WILDCARDS = tmagent.parse("""
input: abcab
start: s
s a,*,* -> t *,a,* R,R,S
s b,*,_ -> t c,*,b R,S,L
s c,*,* -> s *,*,* R,L,R
s _,a,* -> t a,c,* L,S,S
s *,*,* -> t b,*,* L,R,S
t *,*,b -> s *,b,* S,L,S
t *,_,_ -> s *,*,c S,S,R
t *,*,* -> s *,*,* S,S,S
""")
FIRST_RULE_ROW = 2  # of the rule that reads a,*,*, which the first step applies


def count_stages(program):
    return len(
        create_native_engine(program.model, program.frame("six"), program.tokens).kernel.stages
    )


def test_a_stage_computes_what_edited_weights_say():
    """Swapping two moves in the output makes an idle tape's head move, on the same fast path."""
    program = tmagent.compile(WILDCARDS)
    output = program.tensors()["copy.output"].copy()
    output[:, program.layout["move3"]] = output[:, program.layout["move3"]][:, [0, 2, 1]]
    edited = program.edited({"copy.output": output})
    assert (count_stages(program), count_stages(edited)) == (3, 3)
    assert compare_engines(edited) != compare_engines(program)


@pytest.mark.parametrize(
    ("slot", "values", "is_decodable"),
    [
        ("move2", [1, 0, 0], True),
        ("move2", [1, 0, 1], False),  # not one-hot
        ("write3", [1, -1], None),  # a symbol to write, although `keep3` is set
        ("keep3", 0, False),  # nothing to write
        ("write2", [0, 1], False),  # half a wildcard
        ("symbol2", [1, 0], None),
        ("rank", 0, None),
    ],
)
def test_an_edited_rule_token_is_not_assumed_to_be_well_formed(slot, values, is_decodable):
    """The unedited tokens' kernel comes first, and relies on conditions that these edits break."""
    program = tmagent.compile(WILDCARDS)
    unedited = compare_engines(program)
    # The model stays the same object, so that the cached kernel is a candidate.
    tokens = program.tokens.copy()
    tokens[1 + FIRST_RULE_ROW, program.layout[slot]] = values
    outcome = compare_engines(replace(program, custom_tokens=tokens))
    assert outcome != unedited
    assert is_decodable in (None, outcome[1] != "undecodable")


@pytest.mark.slow
@settings(max_examples=60)
@given(st.randoms(use_true_random=True), st.sampled_from([None, None, None, 5]))
def test_engines_agree_on_integer_edits_with_wildcards(random, window):
    program = tmagent.compile(WILDCARDS, window=window)
    names = [name for name in program.tensors() if not name.endswith("codes")]
    name = random.choice([random.choice(names), "rule_tokens"])
    tensor = program.tensors()[name]
    index = choose_index(tensor, random, 0.6)
    value = random.choice([-1, 0, 2]) * tensor[index] if tensor[index] else random.choice([-1, 1])
    compare_engines(set_entries(program, (name, index, value)))


def test_a_batch_passes_only_its_ties_to_the_full_softmax():
    """The current token's rank is raised to that of some rules, which then tie with it."""
    tied = set_entries(INCREMENT, ("transition.key", (get_dimension("is_current"), 4), 2))
    schema = tied.schema("six")
    ids = schema.allocate_ids(len(schema.rules))
    parts = schema.parts(ids)
    parts.state[:], parts.read[:] = schema.rules["state"], schema.rules["symbol"]
    parts.rule[:] = 1 + np.arange(len(ids))
    numpy_engine = CompiledWeightsEngine("numpy")
    carry = np.zeros((len(ids), 2, 0))
    numpy_engine.bind_schema(schema)
    statuses = numpy_engine.batch(expected := ids.copy(), carry)
    engines = create_kernel_engines(schema)
    assert (set(statuses), len(engines)) == ({0, 1}, 2)
    for engine in engines:
        assert (engine.batch(actual := ids.copy(), carry) == statuses).all()
        assert (actual == expected)[statuses == 0].all()


@pytest.mark.slow
def test_a_controller_finds_a_wide_optimum_on_the_dense_kernel(monkeypatch):
    passes = []
    monkeypatch.setattr(
        repeated, "forward", lambda *arguments: passes.append(1) or forward(*arguments)
    )
    found = controllers.maximize(lambda query: int(query) <= 3**300, bound=2**512 - 1)
    assert (found.answer, found.rounds, len(passes)) == (3**300, 512, 1)


def sharpen_read_head(factor):
    """Return a program that takes the same steps but needs its own kernel."""
    return INCREMENT.edited({"read.query": INCREMENT.tensors()["read.query"] * factor})


def test_kernels_compile_from_several_threads_at_once():
    programs = [sharpen_read_head(2), sharpen_read_head(3)] * 2
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda program: tmagent.run(program, engine="native"), programs)
        assert [(result.engine, result.tape) for result in results] == [("native", "1100")] * 4


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads Linux's /proc")
def test_kernels_are_freed():
    def count_resident_pages_after(factors):
        for factor in factors:
            program = INCREMENT.edited(
                {"copy.value": INCREMENT.tensors()["copy.value"] * (1 + factor / 1024)}
            )
            assert tmagent.run(program, engine="native", max_steps=1).engine == "native"
        gc.collect()
        return int(Path("/proc/self/statm").read_text().split()[1])

    before = count_resident_pages_after(range(80))  # enough to fill the caches
    assert (count_resident_pages_after(range(80, 120)) - before) * 4096 < 4 * 2**20
