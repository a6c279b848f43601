"""The feedback that a student gets."""

import re
import zipfile
from pathlib import Path

import pytest

import tmagent
from tmagent.grading import grader
from tmagent.grading.feedback import FeedbackWriter, format_feedback
from tmagent.machine.model import Case

EVEN_LENGTH = "even a -> odd a R\nodd a -> even a R\neven _ -> accept _ S\n"
EVEN_LENGTH_CASES = [Case("a" * count, "reject" if count % 2 else "accept") for count in range(4)]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def get_feedback(text, cases=EVEN_LENGTH_CASES, **options):
    Path("machine.tm").write_text(text)
    [report] = tmagent.run_batch("machine.tm", cases, diagnose=True, engine="numpy", **options)
    return format_feedback(report, "compared verdicts")


def test_feedback_shows_counterexample_configurations_and_missing_rule():
    text = "even a -> odd x R\nodd a -> next x R\nnext a -> odd x R\neven _ -> accept _ S"
    assert get_feedback(text).splitlines() == [
        "Feedback on machine.tm",
        "  Result: failed",
        "  Score: 0.75 of 1",
        "  Cases passed: 3 of 4",
        "    inputs to accept: 1 of 2 (half of the score)",
        "    inputs to reject: 2 of 2 (half of the score)",
        "  Method: compared verdicts",
        "",
        "A shortest counterexample",
        '  Input:        "aa"',
        "  Expected:     accept",
        "  Your machine: reject after 2 steps",
        "",
        "The last configurations (the head is on the [symbol])",
        "  step  state  tape",
        "     0  even   [a] a",
        "     1  odd    x [a]",
        "     2  next   x x [_]",
        "  It stops here, because state 'next' has no rule for '_'.",
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (EVEN_LENGTH.replace("_", "B"), "If 'B' is meant as the blank"),
        ("init: q\naccept: done\nq,_\ndon,_,-", "no rules at all.*did you mean 'done'"),
        (EVEN_LENGTH.replace("even _", "odd _"), "opposite"),
        (EVEN_LENGTH + "odd _ -> accept _ S", "accepts every input"),
        (EVEN_LENGTH + "odd _ -> odd _ R", "moves right forever"),
        (EVEN_LENGTH + "odd _ -> odd _ S", "repeat forever"),
        ("accept: yes\nq a -> q a R", "no rule leads to an accepting state"),
        ("start a -> odd a R\n" + EVEN_LENGTH, "Only the empty input fails"),
        ("left-end: reject\nstart * -> even * L\n" + EVEN_LENGTH, "left from the first cell"),
    ],
)
def test_feedback_names_the_likely_cause(text, cause):
    likely_causes = get_feedback(text).partition("Likely cause\n")[2].partition("\n\n")[0]
    assert re.search(cause, likely_causes)


@pytest.mark.parametrize(
    ("written_symbol", "cause"),
    [("_", "erases its tape"), ("X", "holds X, which no output"), ("a", "is still the input")],
)
def test_feedback_describes_a_wrong_output(written_symbol, cause):
    text = f"q a -> q {written_symbol} R\nq _ -> accept _ S"
    feedback = get_feedback(text, [Case("aa", "accept", "ab")])
    assert 'Expected:     accept, with the tape "ab"' in feedback
    assert cause in feedback


def test_configurations_keep_erased_cells_so_that_the_head_visibly_moves():
    feedback = get_feedback("accept: yes\nq a -> q _ R", [Case("aa", "accept")])
    assert "q      [a] a\n     1  q      _ [a]\n     2  q      _ _ [_]\n" in feedback


def test_long_run_shows_its_last_steps_and_the_cells_near_the_head():
    feedback = get_feedback("accept: yes\nq a -> q b R", [Case("a" * 40, "accept")])
    assert f"    32  q      … {'b ' * 24}[a] {'a ' * 6}a\n" in feedback
    assert "    31  q" not in feedback


def test_endless_nondeterministic_machine_gets_no_score(monkeypatch):
    monkeypatch.setattr(grader, "_MAX_UNENDED_SEARCH_STEPS", 20)
    text = "nondeterministic: yes\nq * -> q a R\nq * -> reject a R"
    feedback = get_feedback(text, max_steps=10)
    assert "lower --max-steps" in feedback
    assert "Score" not in feedback


def test_reports_have_distinct_paths_inside_the_output_directory(tmp_path):
    with zipfile.ZipFile("class.zip", "w") as zip_file:
        for name in "ada/m.tm", "alan/m.tm", "alan/M.tm", "../../outside.tm", "a?b.tm":
            zip_file.writestr(name, EVEN_LENGTH)
    writer = FeedbackWriter(Path("out/feedback"), ["class.zip"], None)
    for report in tmagent.run_batch("class.zip", EVEN_LENGTH_CASES[:1], engine="numpy"):
        writer.add_report(report)
    names = "ada/m.tm", "alan/M.tm", "alan/m.tm (2)", "outside.tm", "a_b.tm"
    assert set(tmp_path.rglob("*.txt")) == {tmp_path / f"out/feedback/{name}.txt" for name in names}


def test_submissions_directory_is_refused_as_the_output_directory():
    with pytest.raises(tmagent.InputError, match="both read and written"):
        FeedbackWriter(Path("class"), ["class/"], None)


@pytest.mark.slow
def test_feedback_does_not_reveal_the_solution(cli):
    Path("class").mkdir()
    Path("class/secret.tm").write_text("input-alphabet: a\ncompare: verdicts\n" + EVEN_LENGTH)
    Path("class/ada.tm").write_text("q * -> accept * S")
    Path("class/alan.docx").write_bytes(b"PK\3\4\xff")
    for _ in range(2):  # the second run must not take the feedback for submissions
        arguments = ["--against", "class/secret.tm", "--feedback", "class/feedback", "--jobs", 2]
        assert cli.json("test", "class", *arguments, status=1)["summary"]["machines"] == 2
    texts = {path.name: path.read_text() for path in Path("class/feedback").iterdir()}
    assert 'Input:        "a"' in texts["ada.tm.txt"]
    assert "alan.docx: this is a document" in texts["alan.docx.txt"]
    assert not re.search("secret|even|odd", "".join(texts.values()))


@pytest.mark.slow
def test_an_explicit_step_limit_applies_to_python_programs():
    [by_default] = tmagent.run_batch("sudoku")
    [limited] = tmagent.run_batch("sudoku", max_steps=1_000_000)
    assert (by_default.status, limited.status) == ("passed", "failed")


@pytest.mark.slow
def test_python_program_gets_its_exception_and_no_configurations():
    Path("first.py").write_text("def main(text: str) -> bool:\n    return text[0] == 'a'\n")
    feedbacks = [
        format_feedback(report, None)
        for input in ("", "b")
        for report in tmagent.run_batch("first.py", [Case(input, "accept")], diagnose=True)
    ]
    assert re.search("The program raises IndexError.*line 2", feedbacks[0])
    assert "Likely cause" not in feedbacks[1]
    assert "configurations" not in "".join(feedbacks)
