"""Grading by a table: a correct machine passes in any format, and an incorrect one is told why."""

import pytest

import tmagent
from tmagent.grading.cases import GradingCase
from tmagent.machine.model import Case

EVEN_LENGTH_CASES = [Case("11", "accept"), Case("1", "reject")]

# Replaces the first a by b. Its marker a' is a symbol of two characters.
MARKING_MACHINE = """
q a -> back a' R
back a -> back a R
back _ -> undo _ L
undo a -> undo a L
undo a' -> accept b S
"""


@pytest.fixture
def grade_text(tmp_path):
    def grade_one_file(text, cases=None, **options):
        (tmp_path / "machine.txt").write_text(text)
        [report] = tmagent.run_batch(tmp_path, cases, engine="numpy", **options)
        return report

    return grade_one_file


def make_parity_machine(even_state, odd_state=None):
    """Return Morphett's notation. Without `odd_state`, no rule applies after an odd input."""
    text = f"0 1 1 r 1\n1 1 1 r 0\n0 _ _ * {even_state}\n"
    return f"{text}1 _ _ * {odd_state}" if odd_state else text


@pytest.mark.parametrize(
    "states", [("halt-accept", "halt-reject"), ("qAccept", "q_rej"), ("yes", "no"), ("ACCEPTED",)]
)
def test_final_state_name_gives_the_verdict(grade_text, states):
    text = make_parity_machine(*states)
    assert grade_text(text, EVEN_LENGTH_CASES).status == "passed"
    assert grade_text(text, [Case("11", "halt"), Case("1", "halt")]).status == "passed"
    assert grade_text(text, [Case("11", "reject"), Case("1", "accept")]).passed == 0


@pytest.mark.parametrize("states", [("good", "bad"), ("good", "not_accepted"), ("good", "reject")])
def test_unknown_verdicts_are_an_error_until_a_state_is_named(grade_text, states):
    text = make_parity_machine(*states)
    report = grade_text(text, EVEN_LENGTH_CASES)
    assert report.status == "error"
    assert "--accept" in report.error
    assert grade_text(text, EVEN_LENGTH_CASES, accept="good").status == "passed"


def test_format_without_halt_verdict_satisfies_it_by_accepting(grade_text):
    cases = [Case("1", "halt", "0"), Case("0", "halt")]
    report = grade_text("init: q\naccept: f\nq,1\nf,0,-", cases)
    assert [outcome.passed for outcome in report.outcomes] == [True, False]


def test_inputs_without_expectations_are_run_and_not_scored(grade_text):
    report = grade_text(make_parity_machine("accept"), [GradingCase("11"), GradingCase("1")])
    assert (report.status, report.score) == ("ran", None)
    assert [run.verdict for run in report.outcomes] == ["accept", "reject"]


def test_failure_has_the_warning_that_explains_it(grade_text):
    [warning] = grade_text("q 0 -> accept 0 R\ntest: O -> accept").warnings
    assert "no rule reads the input's symbol 'O'" in warning


def test_long_marker_does_not_change_what_a_table_means(grade_text):
    table = [Case("aaa", "accept", "baa"), Case("a a", "accept", "b a"), Case("ab", "reject")]
    report = grade_text(MARKING_MACHINE, table)
    assert (report.status, report.outcomes[0].case.input) == ("passed", "aaa")
    assert grade_text(MARKING_MACHINE, [Case("aaa", "accept", "aaa")]).status == "failed"


def test_invalid_machine_is_an_error_whatever_its_suffix(grade_text):
    assert grade_text("q 0 -> q 0 R\nq 1 -> q 1").status == "error"


def test_proved_loop_ends_its_run_early(grade_text):
    report = grade_text("q * -> p * R\np * -> q * L", [Case("1", "halt")], max_steps=0)
    [run] = report.outcomes
    assert (run.passed, run.verdict, run.loop.period) == (False, "limit", 2)


@pytest.mark.parametrize(
    ("verdicts", "expected_score"),
    [
        (["accept"] + ["reject"] * 9, 0.5),
        (["accept"] * 9 + ["reject"], 0.5),
        (["accept", "reject", "reject", "reject", "limit"], 0.375),
        (["reject"] * 3, 1),
        (["accept"] * 3, 0),
    ],
)
def test_score_weighs_accepted_and_rejected_inputs_equally(grade_text, verdicts, expected_score):
    cases = [Case("a" * length, verdict) for length, verdict in enumerate(verdicts)]
    assert grade_text("q * -> reject * S", cases).score == expected_score


def test_left_end_option_overrides_the_machine(grade_text):
    text = "left-end: reject\nq a -> p a L\np a -> accept a S"
    assert grade_text(text, [Case("a", "accept")]).status == "failed"
    assert grade_text(text, [Case("a", "accept")], left_end="stay").status == "passed"
