"""The validated machine and the reference interpreter."""

from itertools import combinations, product

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from strategies import machines

from tmagent.errors import InputError
from tmagent.machine.model import Case, Machine, Rule
from tmagent.machine.reference import Interpreter, TransitionTable
from tmagent.machine.rule import RuleConflictError


def create_rule(state, read, target, write, move):
    read, write = (
        tuple(None if symbol == "*" else symbol for symbol in entries) for entries in (read, write)
    )
    return Rule(state, read, target, write, tuple(move))


def matches_symbols(rule, symbols):
    return all(
        expected in (None, actual) for expected, actual in zip(rule.read, symbols, strict=True)
    )


def test_a_machine_is_frozen_and_lists_its_start_and_blank_first():
    machine = Machine(
        start="s", rules=[create_rule("q", "a", "s", "b", "R")], symbols=["c"], halt=["h"]
    )
    assert machine.states == ("s", "q", "h")
    assert machine.alphabet == ("_", "a", "b", "c")
    assert machine.extend_alphabet("adc").alphabet == ("_", "a", "b", "c", "d")
    with pytest.raises(ValidationError):
        machine.start = "q"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tapes": 0}, "at least one tape"),
        ({"tapes": 17}, "the limit is 16"),
        ({"symbols": [str(n) for n in range(2**15)]}, "the limit is 32,768"),
        ({"rules": [create_rule("q", "ab", "q", "ab", "RR")]}, "not for 1 tape"),
        ({"accept": ["q"], "halt": ["q"]}, "both accept and halt"),
        ({"tests": [Case("", "interrupted")]}, "cannot expect"),
    ],
)
def test_invalid_machines_are_refused(fields, message):
    with pytest.raises(InputError, match=message):
        Machine(**{"start": "q", "rules": []} | fields)


def test_grading_headers_change_nothing_that_is_stored():
    machine = Machine(start="q", rules=[create_rule("q", "*", "q", "a", "R")], symbols=["b"])
    declared = machine.replace(input_alphabet=["b", "a"], input_pattern="a*", compare="tapes")
    assert declared.dump_stored_fields() == machine.dump_stored_fields()
    extended = machine.replace(input_alphabet=["c"])
    assert Machine(**extended.dump_stored_fields()).alphabet == ("_", "a", "b", "c")


def test_too_many_wildcard_patterns_are_refused():
    reads = (
        ["a" if n in named else "*" for n in range(10)] for named in combinations(range(10), 5)
    )
    rules = [create_rule("q", read, "q", "*" * 10, "S" * 10) for read in reads]
    with pytest.raises(InputError, match="252 ways"):
        Machine(start="q", tapes=10, rules=rules)


@given(st.lists(st.tuples(st.text("ab*", min_size=3, max_size=3), st.sampled_from("pq"))))
def test_conflicts_equal_those_of_a_pairwise_comparison(lines):
    rules = [create_rule("q", read, target, "***", "SSS") for read, target in lines]
    conflicts = [
        (i, j)
        for (i, a), (j, b) in combinations(enumerate(rules), 2)
        if a.specificity == b.specificity and a.next != b.next
        if any(
            matches_symbols(a, read) and matches_symbols(b, read)
            for read in product("ab", repeat=3)
        )
    ]
    try:
        Machine(start="q", tapes=3, rules=rules)
    except RuleConflictError as error:
        assert error.indices in conflicts
    else:
        assert not conflicts


def test_writing_the_symbol_read_does_not_conflict_with_keeping_it():
    rules = [create_rule("q", "a", "q", "a", "R"), create_rule("q", "a", "q", "*", "R")]
    assert Interpreter(Machine(start="q", rules=rules), "aa").run(9) == "halt"


@given(machines(max_tapes=2))
def test_the_most_specific_rule_applies(machine):
    table = TransitionTable(machine)
    for state, read in product(machine.states, product(machine.alphabet, repeat=machine.tapes)):
        matching = [
            rule for rule in machine.rules if rule.state == state and matches_symbols(rule, read)
        ]
        best = max(matching, key=lambda rule: rule.specificity, default=None)
        if best is None or best.next is None:
            assert table.get_transition(state, read) is None
        else:
            write = tuple(
                written or symbol for written, symbol in zip(best.write, read, strict=True)
            )
            assert table.get_transition(state, read) == (best.next, write, best.move)


@pytest.mark.parametrize(
    ("fields", "verdict"),
    [({}, "halt"), ({"accept": ["y"]}, "reject"), ({"accept": ["y"], "stuck": "halt"}, "halt")],
)
def test_the_verdict_where_no_rule_applies(fields, verdict):
    assert Interpreter(Machine(start="q", rules=[], **fields)).run(9) == verdict


def test_a_run_that_ends_on_its_last_allowed_step_is_not_at_the_limit():
    machine = Machine(start="q", rules=[create_rule("q", "a", "q", "b", "R")])
    assert Interpreter(machine, "aaa").run(3) == "halt"
    assert Interpreter(machine, "aaa").run(2) == "limit"


def test_inputs_split_by_the_alphabet_and_the_style():
    machine = Machine(start="q", rules=[], blank="blank")
    assert list(machine.parse_input("a b")[0]) == ["a", " ", "b"]
    assert machine.extend_alphabet(["ab"]).parse_input(" ab  c ") == (["ab", "c"], 0)
    run = Interpreter(machine.replace(input_style="morphett"), " a *b ")
    assert (run.read, run.tapes) == (("b",), [["a", None, "b"]])


def test_an_oracle_is_asked_once_on_entry_and_costs_no_step():
    rules = [create_rule("q", "_", "ask", "c", "R"), create_rule("ask", "x", "ask", "y", "R")]
    rules.append(create_rule("q", "a", "q", "a", "R"))
    queries = []
    machine = Machine(start="q", rules=rules, queries=[("ask", "o")])
    run = Interpreter(machine, "aa", {"o": lambda query: queries.append(query) or "xx"})
    assert (run.run(99), run.steps, run.tapes, queries) == ("halt", 5, [["y", "y"]], ["aac"])
