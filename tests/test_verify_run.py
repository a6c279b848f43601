"""`run --check` stops at the first step that is not the reference interpreter's."""

import pytest
from hypothesis import given, settings
from strategies import machines

import tmagent
from tmagent.compiler.schema import Action
from tmagent.machine.reference import Interpreter
from tmagent.verification import run_checker
from tmagent.verification.run_checker import RunChecker

INC = tmagent.compile("binary_inc")


def run_checked(program, input=None, **options):
    with tmagent.start(program, input, engine="numpy", **options) as agent:
        agent.listeners.append(RunChecker(agent))
        return agent.finish()


def edit_rule_token(row, slot, value):
    tokens = INC.tensors()["rule_tokens"].copy()
    tokens[row, INC.layout[slot]] = value
    return INC.edited({"rule_tokens": tokens})


@settings(max_examples=25)
@given(machines())
def test_correct_weights_pass(machine):
    assert run_checked(machine, max_steps=40).steps <= 40


def test_oracles_are_asked_once():
    machine = tmagent.load("next_prime")
    queries = []

    def is_prime(query):
        queries.append(int(query, 2))
        return queries[-1] == 11

    result = run_checked(machine, "111", oracles={machine.queries[0].oracle: is_prime})
    assert (queries, result.tape) == ([8, 9, 10, 11], "1011")


def test_a_wrong_move_is_reported():
    with pytest.raises(tmagent.WeightsError, match=r"(?s)step 2 .*expected.*move R.*got.*move L"):
        run_checked(edit_rule_token(0, "move", (1, 0, 0)), "1011")


def test_a_wrong_symbol_read_is_reported():
    negated = INC.edited({"lookahead.output": -INC.tensors()["lookahead.output"]})
    with pytest.raises(tmagent.WeightsError, match=r"(?s)step 2 .*read '0'.*got.*read '1'"):
        run_checked(negated, "1011")


@pytest.mark.parametrize("max_steps", [0, 1])
def test_a_false_claim_that_no_rule_applies_is_reported(max_steps):
    with pytest.raises(tmagent.WeightsError, match=r"(?s)step 2 .*got +no rule"):
        run_checked(edit_rule_token(0, "applies", 0), "1011", max_steps=max_steps)


def test_checking_can_start_in_the_middle_of_a_run():
    with tmagent.start(edit_rule_token(0, "applies", 0), "0011", engine="numpy") as agent:
        agent.listeners.append(RunChecker(agent))
        with pytest.raises(tmagent.WeightsError, match="differs"):
            agent.finish()
    with tmagent.start("bb4") as agent:
        agent.advance(50)
        agent.listeners.append(RunChecker(agent))
        assert agent.finish().steps == 107


@pytest.mark.slow
@pytest.mark.parametrize("column", ["read", "write", "move"])
def test_one_late_wrong_step_is_found_in_a_native_run(column):
    def corrupt_step(steps):
        if steps.steps_before < 100_000 <= steps.steps_before + len(steps):
            steps.get_tape_column(column)[99_999 - steps.steps_before] ^= 1

    with tmagent.start("bb5", engine="native", max_steps=200_000) as agent:
        agent.listeners += corrupt_step, RunChecker(agent)
        with pytest.raises(tmagent.WeightsError, match="step 100,000 differs"):
            agent.finish()


@pytest.mark.slow
@settings(max_examples=15)
@given(machines(max_tapes=3))
def test_long_native_runs_pass(machine):
    reference = Interpreter(machine)
    with tmagent.start(machine, engine="native", max_steps=5000) as agent:
        agent.listeners.append(RunChecker(agent))
        assert agent.finish().verdict == reference.run(5000)


def test_a_full_table_of_checked_steps_is_cleared(monkeypatch):
    monkeypatch.setattr(run_checker, "_MAX_TABLE_ROWS", 4)
    assert run_checked("bb4").steps == 107


def test_a_custom_engine_is_checked():
    class ConstantEngine(tmagent.Engine):
        def __call__(self, ids, carry):
            self.schema.put(ids, Action("right", ("1",), ("R",), ("0",)))
            return 0

    with tmagent.start(INC, "1011", engine=ConstantEngine()) as agent:
        agent.listeners.append(RunChecker(agent))
        with pytest.raises(tmagent.WeightsError, match=r"(?s)step 2 .*write '0'.*got.*write '1'"):
            agent.finish()


def test_resumed_and_nondeterministic_runs_are_checked(cli):
    cli("run", "bb4", "--tape", "sqlite:run.db", "--max-steps", 50, status=3)
    assert cli.json("resume", "sqlite:run.db", "--max-steps", 0, "--check")["steps"] == 107
    machine = tmagent.parse(
        "nondeterministic: yes\naccept: yes\na 1 -> a 1 R\na 1 -> b 1 R\nb 0 -> yes 0 S\n"
    )
    assert [run_checked(machine, text).verdict for text in ("110", "111")] == ["accept", "reject"]


def test_the_check_option_exits_with_status_4_on_a_divergence(cli, tmp_path):
    assert cli.json("run", "bb4", "--check", "--window", 3)["steps"] == 107
    tmagent.save_weights(edit_rule_token(0, "applies", 0), tmp_path / "w.npz")
    process = cli("run", "binary_inc", "--weights", "w.npz", "--check", status=4)
    assert "step 2 differs" in process.stderr
