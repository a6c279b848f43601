"""Reading Automatarium's JSON."""

import json

import pytest
from foreign_runs import assert_refused, run_source

import tmagent


def create_project(*transitions, **fields):
    """Return a project whose state 0 is initial and whose state 1 is final."""
    keys = "from", "read", "write", "direction", "to"
    project = {
        "projectType": "TM",
        "states": [{"id": 0, "x": 1, "y": 1, "isFinal": False}, {"id": 1, "isFinal": True}],
        "transitions": [dict(zip(keys, values, strict=True)) for values in transitions],
        "initialState": 0,
        "config": {"type": "TM", "statePrefix": "s"},
    }
    return json.dumps(project | fields, indent=1)


def test_an_empty_label_is_the_blank_and_a_missing_rule_rejects():
    text = create_project((0, "a", "", "R", 0), (0, "_", "b", "R", 0), (0, "", "c", "S", 1))
    assert run_source(text, "_a") == ("accept", 3, "b·c")
    assert run_source(text, "_b") == ("reject", 1, "bb")
    assert tmagent.parse(text).states == ("s0", "s1")


@pytest.mark.parametrize(
    ("label", "matched"),
    [("ab", "ab"), ("a[8-b]", "9ab"), ("!a", "9bz"), ("!(a&b)", "9z"), ("![a-y]", "9z")],
)
def test_labels_list_or_exclude_symbols(label, matched):
    text = create_project((0, label, "x", "R", 1))
    assert (
        "".join(symbol for symbol in "9abz" if run_source(text, symbol)[0] == "accept") == matched
    )


def test_overlapping_transitions_are_choices():
    machine = tmagent.parse(create_project((0, "a", "x", "R", 0), (0, "!b", "y", "R", 1)))
    result = tmagent.run(machine, "a", engine="numpy")
    assert (machine.nondeterministic, result.verdict, result.tape) == (True, "accept", "y")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (create_project(projectType="FSA"), "a finite automaton"),
        (create_project(initialState=None), "no state is marked initial"),
        (create_project((0, "a", "b", "R", 7)), "not in the file"),
        (create_project((0, "a", "b", "up", 1)), "transitions.0.direction"),
        (create_project((0, "a", "bc", "R", 1)), "not one character"),
        (create_project((0, "a!b", "c", "R", 1)), "not supported"),
        (create_project()[:-9], "not JSON"),
    ],
    ids=lambda value: value[-20:],
)
def test_invalid_projects_are_refused(text, message):
    assert_refused(text, message)
