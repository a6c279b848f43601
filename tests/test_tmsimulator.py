"""The reader of the format of turingmachinesimulator.com."""

import pytest
from foreign_runs import FIXTURES, assert_refused, run_source

from tmagent.errors import TmagentWarning

pytestmark = pytest.mark.filterwarnings("error")
PARITY = FIXTURES["parity.tmsimulator"]


def test_two_tapes_accept_and_reject():
    assert run_source(PARITY, "0110") == ("accept", 5, "0110", "11")
    assert run_source(PARITY, "010") == ("reject", 3, "010", "1")


@pytest.mark.parametrize("state", ["accept", "halt", "qAccept"])
def test_without_an_accept_line_every_halt_rejects(state):
    assert run_source(f"init: q\nq,_\n{state},1,>", "") == ("reject", 1, "1")


@pytest.mark.parametrize("symbol", "#|:./-<>*;'")
def test_punctuation_is_ordinary(symbol):
    text = f"init: init\naccept: a#1, b\ninit,{symbol}\na#1,{symbol},-"
    assert run_source(text, symbol) == ("accept", 1, symbol)
    assert run_source(text, "x") == ("reject", 0, "x")


def test_rules_of_an_accepting_state_cause_a_warning():
    with pytest.warns(TmagentWarning, match=":5: the rules of 'f' never apply"):
        assert run_source("init: q\naccept: f\nq,_\nf,1,>\nf,_\nf,2,>", "") == ("accept", 1, "1")


def test_a_mistyped_start_state_causes_a_warning():
    with pytest.warns(TmagentWarning, match="did you mean 'q0'"):
        assert run_source("init: Q0\nq0,_\nq0,1,>", "") == ("reject", 0, "")


@pytest.mark.parametrize(
    ("rest", "cause", "line"),
    [
        ("q,1\nq,1,>\nq,1\nq,1,<", "line 2 and line 4", 4),
        ("import: other.txt", "no header 'import'", 2),
        ("# first this\nq,1\nq,1,>", "only // opens a comment", 2),
        ("# first this, then that\nq,1\nq,1,>", "only // opens a comment", 2),
        ("q,1\nq,1,R", "'R' is not a move", 3),
        ("q,1\nq,10,>", "'10' is not one character", 3),
        ("q,1\n,1,>", "state is missing", 3),
        ("q,1\nq,1,>\nq,0,_\nq,0,_,>,>", "3 fields.* needs 2", 4),
        ("q,1\nq,1,>\nq,0", "lacks its second line", 4),
        ("init: r", "already given on line 1", 2),
    ],
)
def test_invalid_files_are_refused_at_their_line(rest, cause, line):
    assert assert_refused(f"init: q\n{rest}", cause).line == line


def test_the_start_state_is_required():
    assert_refused("q,1\nq,1,>", "no start state")
