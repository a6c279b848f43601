"""The transformer agent against the reference interpreter, step for step."""

from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import machines

import tmagent
from tmagent.agent import run_many
from tmagent.machine.reference import Interpreter
from tmagent.oracles.builtin import BUILTINS
from tmagent.oracles.protocol import Meter
from tmagent.tapes.registry import open_tape

MAX_STEPS = 60


def assert_matches_reference(machine, max_steps=MAX_STEPS, **options):
    reference = Interpreter(machine)
    with tmagent.start(machine, max_steps=max_steps, **options) as agent:
        for step in agent:
            expected = reference.state, tuple(reference.heads), reference.read
            assert (step.state, step.heads, step.read) == expected
            assert (step.next_state, step.write, step.move) == reference.step()
        result = agent.result()
    assert result.verdict == reference.run(max_steps)
    assert (result.steps, result.state) == (reference.steps, reference.state)
    assert result.tapes == reference.tapes
    assert result.engine == options["engine"]
    return result


@settings(max_examples=40)
@given(machines())
@pytest.mark.parametrize("engine", ["numpy", "native"])
def test_six_token_run_matches_reference(engine, machine):
    result = assert_matches_reference(machine, engine=engine)
    assert (result.context_tokens, result.accesses) == (6, result.steps)


contexts = st.sampled_from(
    [(None, None), *((window, policy) for window in (1, 2, 5, 13) for policy in ("fixed", "lazy"))]
)
encodings = st.sampled_from(["compact", "paper"])


def check_configuration(machine, context, encoding, tape, engine):
    window, policy = context
    options = {"window": window, "policy": policy, "encoding": encoding, "tape": tape}
    result = assert_matches_reference(machine, engine=engine, **options)
    max_accesses = -(-result.steps // (window or 1))
    assert result.accesses <= max_accesses if policy == "lazy" else result.accesses == max_accesses
    if window:
        assert result.context_tokens <= 4 * window + len(machine.rules) + 2


@settings(max_examples=80)
@given(machines(), contexts, encodings, st.sampled_from(["memory", "vector", "sqlite"]))
def test_encodings_windows_and_backends_match_reference(
    tmp_path_factory, machine, context, encoding, tape
):
    if tape == "sqlite":
        tape = f"sqlite:{tmp_path_factory.mktemp('run')}/run.db"
    check_configuration(machine, context, encoding, tape, "numpy")


@settings(max_examples=10)
@given(machines(max_tapes=1), contexts, encodings)
def test_native_windows_match_reference(machine, context, encoding):
    check_configuration(machine, context, encoding, "memory", "native")


@pytest.mark.slow
@settings(max_examples=70)
@given(machines(), contexts, encodings, st.sampled_from(["memory", "vector"]))
def test_native_engine_matches_reference_in_every_configuration(machine, context, encoding, tape):
    check_configuration(machine, context, encoding, tape, "native")


def test_five_state_busy_beaver_matches_published_counts():
    result = tmagent.run("1RB1LC_1RC1RB_1RD0LE_1LA1LD_1RZ0LA")
    assert (result.steps, result.marks, result.engine) == (47_176_870, 4098, "native")


@pytest.mark.parametrize("window", [None, pytest.param(16, marks=pytest.mark.slow)])
def test_paper_encoding_is_exact_for_a_million_steps(window):
    paper = tmagent.run("bb5", encoding="paper", window=window, max_steps=10**6, engine="native")
    compact = tmagent.run("bb5", max_steps=10**6)
    assert (paper.verdict, paper.state, paper.tapes) == ("limit", compact.state, compact.tapes)


@pytest.mark.parametrize("rules", ["a * -> a 1 R", "a * -> a 1 L", "a * -> b 1 R\nb * -> a 1 L"])
def test_paper_encoding_stops_at_its_horizon(rules):
    agent = tmagent.start(tmagent.parse(rules), encoding="paper", engine="native")
    with pytest.raises(tmagent.WeightsError, match="exact only for"):
        agent.finish()
    assert agent.steps in agent.program.horizon[:2]


def build_chain_machine(state_count):
    """Return a machine that moves right and writes the parity of each state's number."""
    rules = [f"q{n} * -> q{n + 1} {n % 2} R" for n in range(state_count)]
    return tmagent.parse("\n".join([f"halt: q{state_count}", *rules]))


def test_machine_with_ten_thousand_states_runs():
    machine = build_chain_machine(10_000)
    program = tmagent.compile(machine)
    assert program.layout.width < 100
    assert tmagent.run(program, engine="native").tape == "01" * 5000
    with pytest.raises(tmagent.InputError, match="one-hot"):
        tmagent.compile(machine, encoding="paper")


@pytest.mark.parametrize("window", [None, 2])
def test_state_with_hundreds_of_rules_matches_reference(window):
    rules = [f"q s{n} -> q s{n + 1} S" for n in range(200)]
    machine = tmagent.parse("\n".join(["input: s0", *rules, "q * -> halt * R"]))
    assert assert_matches_reference(machine, 300, engine="numpy", window=window).steps == 201


def call_builtin(name, query):
    return Meter().ask(name, BUILTINS[name], query).answer


@pytest.mark.parametrize("engine", ["numpy", "native"])
@pytest.mark.parametrize(("window", "policy"), [(None, None), (3, "fixed"), (3, "lazy")])
@pytest.mark.parametrize("name", ["next_prime", "product"])
def test_oracle_machines_match_reference(name, window, policy, engine):
    machine = tmagent.load(name)
    oracles = {name: partial(call_builtin, name) for name in BUILTINS}
    reference = Interpreter(machine, oracles=oracles)
    result = tmagent.run(machine, window=window, policy=policy, engine=engine)
    assert result.verdict == reference.run(10**4)
    assert (result.steps, result.tapes) == (reference.steps, reference.tapes)
    assert result.oracle_calls > 0
    assert result.engine == engine


def test_machine_oracle_nesting_is_limited(tmp_path):
    path = tmp_path / "self.tm"
    path.write_text("oracle: ask again\ns * -> ask * S\nask * -> halt * S")
    with pytest.raises(tmagent.OracleError, match="8 deep"):
        tmagent.run(path, oracles={"again": f"machine:{path}"})


def test_events_are_in_order():
    event_types = [
        type(event).__name__ for event in tmagent.start("next_prime", "1", window=4).events()
    ]
    assert event_types[:2] == ["Access", "Step"]
    assert event_types[event_types.index("OracleCall") + 1] == "Access"


def test_halt_on_last_allowed_step_is_not_a_limit():
    machine = tmagent.parse("a _ -> b 1 R\nb 1 -> b 1 R")
    assert tmagent.run(machine, max_steps=1).verdict == "halt"
    assert tmagent.run("bb2", max_steps=6).verdict == "halt"
    assert tmagent.run("bb2", max_steps=5).verdict == "limit"


@settings(max_examples=8)
@given(st.lists(machines(max_tapes=1), min_size=5, max_size=12), st.sampled_from([1, 40, 3000]))
def test_run_many_equals_single_runs(machine_list, max_steps):
    jobs = [(machine, input) for machine in machine_list for input in (None, "", "az")]
    for job, result in zip(jobs, run_many(jobs, engine="native", max_steps=max_steps), strict=True):
        expected = tmagent.run(*job, engine="native", max_steps=max_steps)
        assert result.to_dict() | {"seconds": 0} == expected.to_dict() | {"seconds": 0}
        assert result.tapes == expected.tapes


@pytest.mark.parametrize("url", ["memory", "vector"])
def test_reused_tape_object_starts_blank(url):
    store = open_tape(url)
    tmagent.run("binary_inc", "11111111", tape=store)
    assert tmagent.run("binary_inc", "1", tape=store).tape == "10"


@pytest.mark.parametrize("leading_blanks", [0, 2**16 - 1, 2**16, 200_000])
@pytest.mark.parametrize("trailing_blanks", [0, 2**16, 200_000])
@pytest.mark.parametrize("contents", ["", "1", "1" + "_" * 150_000 + "11"], ids=len)
def test_only_outer_blanks_are_trimmed(leading_blanks, contents, trailing_blanks):
    input = "_" * leading_blanks + contents + "_" * trailing_blanks
    result = tmagent.run(tmagent.parse("a * -> halt * S"), input)
    assert result.tape == contents


@pytest.mark.parametrize("engine", ["numpy", "native"])
@pytest.mark.parametrize("steps", [63, 64, 65, 1000])
def test_latest_steps_observer_receives_correct_final_steps(engine, steps):
    class LatestStepsObserver(tmagent.Observer):
        latest_steps_only = True

        def on_steps(self, block):
            received_steps.extend(event for event in block if isinstance(event, tmagent.Step))

    received_steps = []
    expected_steps = list(tmagent.start("bb5", engine="native", max_steps=steps))
    with tmagent.start("bb5", engine=engine, max_steps=steps) as agent:
        agent.listeners.append(LatestStepsObserver())
        agent.finish()
    assert received_steps[-60:] == expected_steps[-60:]
    assert all(step == expected_steps[step.step - 1] for step in received_steps)
