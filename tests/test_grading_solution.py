"""Grading against a solution, which declares the assignment."""

import csv
import json
from xml.etree import ElementTree

import pytest

import tmagent
from tmagent.grading.cases import GradingCase
from tmagent.grading.plot import StepPlot
from tmagent.view.figures import prepare_plot

DECLARATIONS = "input-alphabet: a b\ncompare: verdicts\n"
ONLY_A = "q a -> q a R\nq _ -> accept _ S\n"
ONLY_A_RECOGNISER = ONLY_A + "q b -> run b R\nrun * -> run * R\n"
# After a b it widens a block of marks forever, in a way that never repeats.
SWEEPS = "r * -> r * R\nr _ -> l 1 L\nl * -> l * L\nl _ -> r 1 R\n"
ONLY_A_SWEEPING = ONLY_A + "q b -> r b R\n" + SWEEPS

UNARY_SUM = "a 1 -> a 1 R\na + -> b 1 R\nb 1 -> b 1 R\nb _ -> c _ L\nc 1 -> accept _ S\n"
UNARY_ERASER = "a 1 -> a _ R\na + -> b _ R\nb 1 -> b _ R\nb _ -> accept _ S\n"

MORPHETT_INCREMENT = "0 * * r 0\n0 _ _ l 1\n1 1 0 l 1\n1 * 1 * halt\n"

# Both accept the inputs that start with a, after a move left from the first cell.
STARTS_WITH_A_ONE_WAY = "q a -> p a L\np a -> accept a S\n"
STARTS_WITH_A_TWO_WAY = "q a -> p a L\np _ -> accept _ S\n"


@pytest.fixture
def grade_text(tmp_path):
    def grade_one_file(text, solution, cases=None, **options):
        (tmp_path / "machine.txt").write_text(text)
        against = tmagent.parse(solution) if "\n" in solution else solution
        options = {"engine": "numpy", "up_to": 2} | options
        [report] = tmagent.run_batch(tmp_path, cases, against=against, **options)
        return report

    return grade_one_file


def list_solution_cases(solution, **options):
    batch = tmagent.run_batch([], against=tmagent.parse(solution), engine="numpy", **options)
    return batch.solution.cases


@pytest.mark.parametrize(
    ("headers", "missing", "present"),
    [
        ("", ["input-alphabet: ", "compare: "], []),
        ("compare: tapes\ntest: a -> accept\n", ["input-alphabet: "], ["compare: "]),
        ("input-alphabet: a b\n", ["compare: "], ["input-alphabet: "]),
    ],
)
def test_missing_declaration_is_refused_with_the_line_to_add(headers, missing, present):
    with pytest.raises(tmagent.InputError, match="does not declare") as raised:
        list_solution_cases(headers + ONLY_A)
    assert all(line in raised.value.hint for line in missing)
    assert not any(line in raised.value.hint for line in present)


@pytest.mark.parametrize("alphabet", [None, "ab", "a,b", "a b", "a, b"])
def test_inputs_include_symbols_that_the_solution_never_reads(alphabet):
    headers = DECLARATIONS if alphabet is None else "input-alphabet: x\ncompare: verdicts\n"
    cases = list_solution_cases(headers + ONLY_A, up_to=2, alphabet=alphabet)
    assert [case.input for case in cases] == ["", "a", "b", "aa", "ab", "ba", "bb"]


def test_tapes_are_compared_only_if_declared(grade_text):
    headers = "input-alphabet: 1 +\ninput-pattern: 1+\\+1+\ncompare: tapes\n"
    report = grade_text(UNARY_ERASER, headers + UNARY_SUM, up_to=4)
    assert [run.case.input for run in report.outcomes] == ["1+1", "11+1", "1+11"]
    assert (report.score, report.counterexample) == (0, "1+1")
    assert grade_text(UNARY_ERASER, headers + UNARY_SUM, up_to=4, compare="verdicts").score == 1


def test_table_of_verdicts_gets_its_tapes_from_the_solution(grade_text):
    cases = [GradingCase("1+1", "accept")]
    report = grade_text(UNARY_ERASER, "compare: tapes\n" + UNARY_SUM, cases, up_to=None)
    assert [(run.case.tape, run.passed) for run in report.outcomes] == [("11", False)]


@pytest.mark.parametrize(
    ("submission", "solution"), [(ONLY_A, ONLY_A_RECOGNISER), (ONLY_A_RECOGNISER, ONLY_A)]
)
def test_language_comparison_equates_rejecting_and_looping(grade_text, submission, solution):
    assert grade_text(submission, DECLARATIONS + solution, up_to=1).counterexample == "b"
    assert grade_text(submission, DECLARATIONS + solution, up_to=1, compare="language").score == 1


def test_recogniser_may_reach_a_step_limit_far_above_its_accepting_runs(grade_text):
    options = {"up_to": 1, "compare": "language"}
    assert grade_text(ONLY_A, DECLARATIONS + ONLY_A_SWEEPING, max_steps=200, **options).score == 1
    with pytest.raises(tmagent.InputError, match="solution is still running"):
        grade_text(ONLY_A, DECLARATIONS + ONLY_A_SWEEPING, max_steps=199, **options)


def test_solution_tests_are_always_among_the_cases(grade_text):
    at_most_two = "p a -> q a R\nq a -> r a R\np _ -> accept _ S\nq _ -> accept _ S\n"
    at_most_two += "r _ -> accept _ S"
    solution = DECLARATIONS + ONLY_A + "test: aaaaa -> accept\ntest: a -> accept"
    report = grade_text(at_most_two, solution)
    assert (report.passed, len(report.outcomes), report.counterexample) == (7, 8, "aaaaa")
    assert grade_text(at_most_two, solution, [GradingCase("a")], up_to=None).status == "failed"


@pytest.mark.parametrize(
    ("text", "counterexample"),
    [
        (MORPHETT_INCREMENT, None),
        (MORPHETT_INCREMENT.replace("1 1 0 l", "1 1 1 l"), "1"),
        ("q 0|1 -> q * R\nq _ -> c _ L\nc 1 -> c 0 L\nc 0|_ -> halt 1 S\nc mark -> c 0 L", None),
    ],
    ids=["morphett", "wrong", "long symbols"],
)
def test_function_is_graded_by_its_tape_in_any_format(grade_text, text, counterexample):
    report = grade_text(text, "binary_inc", up_to=3)
    assert report.counterexample == counterexample
    assert report.status == ("failed" if counterexample else "passed")


def test_counterexample_reproduces_in_run(grade_text):
    """The symbol `aa` makes the text `aa` mean something else to this submission."""
    text = "q a -> p a R\nq _ -> accept _ S\np _ -> accept _ S\nq aa -> accept aa S"
    report = grade_text(text, DECLARATIONS + ONLY_A)
    assert report.counterexample == "a a"
    assert tmagent.run(tmagent.parse(text), "a a", engine="numpy").verdict == "reject"


@pytest.mark.parametrize(
    ("solution", "options", "message"),
    [
        (DECLARATIONS + ONLY_A, {"max_steps": 2}, "solution is still running"),
        (DECLARATIONS + ONLY_A + "test: b -> accept", {}, 'fails its own test on input "b"'),
        (DECLARATIONS + "q a -> halt a R", {"compare": "language"}, "no accepting state"),
        ("0 a a * good\n0 b b * bad", {"alphabet": "ab", "compare": "verdicts"}, "are unknown"),
        (DECLARATIONS + ONLY_A, {"compare": "tape"}, "unknown comparison"),
    ],
)
def test_unusable_solution_is_refused(solution, options, message):
    with pytest.raises(tmagent.InputError, match=message):
        list_solution_cases(solution, up_to=2, **options)


def test_solution_options_need_a_solution():
    with pytest.raises(tmagent.InputError, match="need a solution"):
        tmagent.run_batch("binary_inc", input_pattern="1*")


def test_solution_that_accepts_no_input_gives_a_warning():
    with pytest.warns(tmagent.TmagentWarning, match="accepts none"):
        list_solution_cases(DECLARATIONS + ONLY_A, input_pattern="b+", up_to=2)


@pytest.mark.parametrize(
    ("text", "flag"),
    [
        (ONLY_A, None),
        ("nondeterministic: yes\n" + ONLY_A, None),
        ("nondeterministic: yes\nq a -> reject a R\n" + ONLY_A, "nondeterministic choices"),
        ("q a,_ -> q a,a R,R\nq _,_ -> accept _,_ S,S", "2 tapes, where the assignment has 1"),
    ],
)
def test_stronger_model_is_flagged_and_keeps_its_score(grade_text, text, flag):
    report = grade_text(text, DECLARATIONS + ONLY_A)
    assert report.score == 1
    assert [flag in message for message in report.flags] == ([True] if flag else [])


@pytest.mark.parametrize(
    ("text", "left_end", "status", "flag_count"),
    [
        (STARTS_WITH_A_ONE_WAY, None, "passed", 0),
        (STARTS_WITH_A_TWO_WAY, None, "passed", 1),
        (STARTS_WITH_A_TWO_WAY, "stay", "failed", 0),
        ("left-end: reject\n" + STARTS_WITH_A_ONE_WAY, None, "failed", 1),
    ],
)
def test_submission_may_use_either_tape_unless_one_is_imposed(
    grade_text, text, left_end, status, flag_count
):
    solution = DECLARATIONS + "left-end: stay\n" + STARTS_WITH_A_ONE_WAY
    report = grade_text(text, solution, left_end=left_end)
    assert (report.status, len(report.flags)) == (status, flag_count)


@pytest.mark.slow
def test_slow_correct_runs_count_after_many_endless_ones(grade_text):
    """Inputs that start with a never end. The others count down from 4 ** length, and accept."""
    text = "s a -> r a R\ns b -> z 0 R\ns _ -> accept _ S\n" + SWEEPS
    text += "z a|b -> z 0 R\nz _ -> c _ L\nc 0 -> e 1 R\nc 1 -> e 2 R\nc 2 -> e 3 R\n"
    text += "c 3 -> c 0 L\nc _ -> accept _ S\ne 0 -> e 0 R\ne _ -> c _ L"
    solution = DECLARATIONS + "q * -> accept * S"
    report = grade_text(text, solution, up_to=7, max_steps=60_000, engine="native")
    assert (report.passed, len(report.outcomes)) == (128, 255)
    assert max(run.steps for run in report.outcomes if run.passed) > 40_000


@pytest.mark.slow
def test_every_report_says_what_was_compared(cli, tmp_path):
    (tmp_path / "class").mkdir()
    (tmp_path / "class" / "key.tm").write_text(DECLARATIONS + ONLY_A + "test: aaaa -> accept")
    (tmp_path / "class" / "rejects_all.tm").write_text("q * -> reject * S")
    outputs = ["-o", "r.json", "-o", "r.csv", "-o", "r.xml"]
    process = cli("test", "class", "--against", "class/key.tm", "--up-to", 3, *outputs, status=1)
    expected = (
        "compared verdicts with key on all inputs of up to 3 symbols from 'a' 'b' "
        "and the solution's 1 test: line"
    )
    assert expected in process.stdout
    assert "failed 0.50 11/16 0/5 11/11" in " ".join(process.stdout.split())
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["summary"]["against"] == expected
    assert [machine["score"] for machine in report["machines"]] == [0.5]
    [row] = csv.DictReader((tmp_path / "r.csv").read_text("utf-8-sig").splitlines())
    assert (row["compared"], row["score"], row["accepted_cases"]) == (expected, "0.5", "5")
    element = ElementTree.parse(tmp_path / "r.xml").find(".//property[@name='compared']")
    assert element.get("value") == expected


@pytest.mark.slow
def test_plot_has_the_maximum_steps_of_each_length(tmp_path, monkeypatch):
    figure = pytest.importorskip("matplotlib.figure").Figure
    lines = []
    monkeypatch.setattr(figure, "savefig", lambda self, *_, **__: lines.extend(self.axes[0].lines))
    batch = tmagent.run_batch("binary_inc", against="binary_inc", up_to=3, engine="numpy")
    plot = StepPlot()
    plot.add_report(next(batch))
    prepare_plot(tmp_path / "steps.png")(plot.draw_curves, batch.solution)
    assert [line.get_label() for line in lines] == ["binary_inc", "the solution"]
    # The longest run goes to the end of the input and back.
    assert [list(line.get_ydata()[:4]) for line in lines] == [[2, 4, 6, 8]] * 2
