"""`run --trace F.txt`."""

import io

import pytest

import tmagent
from tmagent.errors import TmagentWarning
from tmagent.machine.reference import Interpreter
from tmagent.view import text_trace


def get_trace_lines(agent):
    file = io.StringIO()
    agent.listeners.append(text_trace.TextTraceWriter(agent, file))
    agent.finish()
    return file.getvalue().splitlines()


def test_the_command_lists_configurations_as_textbooks_do(cli, tmp_path):
    cli("run", "binary_inc", "--input", "11", "--trace", "run.TXT")
    assert (tmp_path / "run.TXT").read_text(encoding="utf-8").splitlines() == [
        *("right 11", "1 right 1", "11 right _", "1 carry 1", "carry 10", "carry _00", "done 100")
    ]


@pytest.mark.parametrize(
    ("name", "skipped_step_count"), [("bb3", 0), ("bb4", 60), ("palindrome_two_tapes", 3)]
)
def test_each_line_equals_the_reference_configuration(name, skipped_step_count):
    agent = tmagent.start(name, engine="numpy")
    reference = Interpreter(agent.machine)
    blank = agent.machine.blank
    reference.run(agent.advance(skipped_step_count))
    for line in get_trace_lines(agent):
        for part, cells, head in zip(
            line.split("  |  "), reference.cells, reference.heads, strict=True
        ):
            marks = [position for position, symbol in cells.items() if symbol != blank]
            left = "".join(cells.get(index, blank) for index in range(min(0, head, *marks), head))
            right = "".join(cells.get(index, blank) for index in range(head, 99)).rstrip(blank)
            assert part == f"{left} {reference.state} {right or blank}".strip()
        transition = reference.step()
    assert not transition


def test_a_blank_written_on_the_first_cell_is_kept():
    machine = tmagent.parse("left-end: stay\nq1 0 -> q2 _ R\nq2 0 -> accept x R")
    lines = get_trace_lines(tmagent.start(machine, "000", engine="numpy"))
    assert lines == ["q1 000", "_ q2 00", "_x accept 0"]


def test_an_oracles_answer_has_a_line():
    agent = tmagent.start("next_prime", "11", engine="numpy")
    lines = get_trace_lines(agent)
    assert len(lines) == 1 + agent.steps + agent.oracle_calls
    assert lines[-1].split("  |  ")[0].replace(agent.state, "").replace(" ", "").strip("_") == "101"


def test_a_branch_is_listed_without_its_choices():
    lines = get_trace_lines(tmagent.start("contains_square", "abb", engine="numpy"))
    assert lines[0] == "skip abb  |  skip _" and lines[-1] == "abb accept _  |  b accept _"


def test_long_symbols_are_separated_and_a_long_trace_is_truncated(monkeypatch):
    machine = tmagent.Machine(start="q", rules=[("q", ("_",), "q", ("a b\n",), ("R",))])
    monkeypatch.setattr(text_trace, "MAX_CHARACTERS", 40)
    with pytest.warns(TmagentWarning, match="limit"):
        lines = get_trace_lines(agent := tmagent.start(machine, max_steps=50, engine="numpy"))
    assert lines == ["[q] _", r"a␣b\n [q] _", r"a␣b\n a␣b\n [q] _", "…"] and agent.steps == 50
