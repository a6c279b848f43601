"""Equations, transition tables, sets and variables in `.tm`."""

import pytest

from tmagent.errors import InputError, TmagentWarning
from tmagent.formats.load import parse
from tmagent.machine.reference import Interpreter

pytestmark = pytest.mark.filterwarnings("error")

EXPECTED_MACHINE = parse("blank: B\naccept: q2\nq0 0 -> q1 X R\nq0 B -> q2 B R\nq1 # -> q0 # L")


@pytest.mark.parametrize(
    "text",
    [
        "accept: q2\nq0 0 → q1 X R\nq0 B→q2 B R  # note\nq1 # → q0 # L",
        "F = {q2}\nδ(q0, 0) = (q1, X, R),\nδ (q0,B)=(q2,B,R),\nδ(q1, #) = (q0, #, L).",
        "accept: q2\ndelta(q0,0) -> (q1,X,r); (q0,B) → (q2,B,→) # note\nd(q1,#) = {(q0,#,←)}",
        "accept: q2\nSymbol\nState 0 # B\nq0 (q1, X, R) — (q2, B, R)\nq1 – (q0, #, L) -\nq2 — — —",
        "  0 # B\n→q0 q1,X,R - q2,B,R\nq1 - q0,#,L - # note\n*q2 - - -",
        "| δ | 0 | # | B |\n|:--|--|--|--|\n| -> q0 | (q1,X,R) | | (q2,B,R) |\n"
        "| q1 | | (q0,#,L) | |\n| *q2 | | | |",
        "State | 0 # B\n------+------\nq0 | (q1,X,R) - (q2,B,R)\nq1 | - (q0,#,L) -\n*q2 | - - -",
        "\t0\t#\tB\nq0\t(q1,X,R)\t\t(q2,B,R)\nq1\t\t(q0,#,L)\t\n*q2\t\t\t",
        'state,0,#,B\nq0,"(q1,X,R)",,"(q2,B,R)"\n,,,\nq1,,"(q0,#,L)",\n*q2,-,-,-',
        '"State","0","#","B"\n"q0","(q1,X,R)","","(q2,B,R)"\n"q1","-","(q0,#,L)",""\naccept: q2',
        "```\n,State,0,#,B\n,q0,(q1,X,R),,(q2,B,R)\n,q1,,(q0,#,L),\n```\naccept: q2",
        "Q\\Γ;0;#;B\nq0;(q1,X,R);;(q2,B,R)\nq1;;(q0,#,L);\naccept: q2",
    ],
)
def test_each_notation_gives_the_same_machine(text):
    assert parse(f"blank: B\n{text}") == EXPECTED_MACHINE


def test_sets_declare_alphabets_and_states():
    machine = parse("Q = {q₀, q₁, q₂}, Σ = {a, #},\nΓ = {a, #, □}\nF = {q₁}\n"
                    "δ(q₀, a) = (q₁, a, R)\nδ(q₀, □) = (q₂, □, L)")  # fmt: skip
    assert (machine.blank, machine.input_alphabet, machine.accept) == ("□", ("a", "#"), ("q₁",))
    assert [Interpreter(machine, text).run(9) for text in ("a", "")] == ["accept", "reject"]


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        ("δ(q, a, b) = (q, x, y, L, R)", ("q", ("a", "b"), "q", ("x", "y"), ("L", "R"))),
        ("(a,b)\nq (q,x,y,L,R)", ("q", ("a", "b"), "q", ("x", "y"), ("L", "R"))),
        ("state a,b\nq q,x,y,L,R", ("q", ("a", "b"), "q", ("x", "y"), ("L", "R"))),
        ("δ(q, )) = (q, (, R)", ("q", (")",), "q", ("(",), ("R",))),
        ("δ(q, ',') = (q, '*', R)", ("q", (",",), "q", ("*",), ("R",))),
        ("δ(q, *) = (q, *, R)", ("q", (None,), "q", (None,), ("R",))),
        ("δ([q, 0], a) = ([q,0], [*, a], R)", ("[q,0]", ("a",), "[q,0]", ("[*,a]",), ("R",))),
        ("δ(q, a) = ∅", ("q", ("a",), None, (None,), ("S",))),
        ("q → -> q → R", ("q", ("→",), "q", ("→",), ("R",))),
    ],
)
def test_tuples_and_unusual_symbols(text, rule):
    assert parse(text).rules == (rule,)


@pytest.mark.parametrize(
    ("accept", "reject"),
    [("qaccept", "qreject"), ("q_accept", "q_reject"), ("qAcc", "qRej"), ("q_{accept}", "Reject")],
)
def test_conventional_final_states_need_no_header(accept, reject):
    machine = parse(f"variable: x a\nq {{x}} -> {accept} a R\nq b -> {reject} b R")
    assert machine.final_states == {accept: "accept", reject: "reject"}


def test_a_textbook_blank_is_inferred_only_where_it_is_certain():
    assert parse("δ(q, ⊔) = (qaccept, 1, R)").blank == "⊔"
    assert parse("δ(q, _) = (qaccept, B, R)").blank == "_"
    assert parse("blank: _\nδ(q, B) = (qaccept, 1, R)").blank == "_"
    with pytest.raises(InputError, match="add the line `blank: B`"):
        parse("δ(q, B) = (qaccept, 1, R)")
    with pytest.warns(TmagentWarning, match="add the line `blank: ⊔`"):
        assert parse("q ⊔ -> accept 1 R").blank == "_"  # as in every earlier version


def test_a_table_with_no_accepting_state_causes_a_warning():
    with pytest.warns(TmagentWarning, match="add the line: accept: q1"):
        parse("State 0\nq0 (q1, 0, R)\nq1 —")


def test_a_rule_expands_to_each_combination_of_its_variables():
    machine = parse("q{x} {y} -> q{y} {x} R\nvariable: x 0 1\nvariable: y 0, 1")
    expected = parse("q0 0 -> q0 0 R\nq0 1 -> q1 0 R\nq1 0 -> q0 1 R\nq1 1 -> q1 1 R")
    assert machine == expected
    assert machine.lines == (1, 1, 1, 1)


def test_ranges_and_successors():
    machine = parse("variable: x 8..10 a..b '*'\nδ(q, {x}) = (q, {x+1}, R)")
    pairs = [rule.read + rule.write for rule in machine.rules]
    assert pairs == [("8", "9"), ("9", "10"), ("10", "a"), ("a", "b"), ("b", "*"), ("*", "8")]


def test_variables_work_in_lists_and_tables():
    machine = parse("variable: x a b\naccept: got_{x}\nstate {x}\nq (got_{x}, {x-1}, R)")
    assert machine.accept == ("got_a", "got_b")
    assert machine.rules[0] == ("q", ("a",), "got_a", ("b",), ("R",))


@pytest.mark.parametrize("text", ["q {x} -> q {x} R", "variable: x 1\nq '{x}' -> q '{x}' R"])
def test_braces_are_ordinary_in_quotes_and_without_variables(text):
    assert parse(text).alphabet == ("_", "{x}")


@pytest.mark.parametrize(
    ("text", "location", "message"),
    [
        ("δ(q, 0) = (q, R, 1)", "1:18", "'1' is not a move"),
        ("δ(q, 0) = (q, R)", "1:11", r"the next state, 1 symbol\(s\) and 1 move"),
        ("δ(q, 0) = (q, 1, R", "1:1", "equation is malformed"),
        ("δ(q, 0) = (p, 1, R)", "1:12", "state 'p' has no rules"),
        ("δ(q, 0) = (q, 1, R)\nδ(q, 0) = (q, 0, R)", "2:11", "line 1 and line 2"),
        ("state 0 1\nq (q, 1, R)", "2:1", r"1 cell\(s\), but line 1 has 2"),
        ("state 0 1\nq - (q, 1, R)\np (q, 1, R) (q, 1 R)", "3:13", "cell is malformed"),
        ("state 0 1\nq (q, 1, R) (q, 1 R)\np - -", "2:13", "cell is malformed"),
        ("| q | 0 | 1 | 2 |\n| q | (q,1,R) | (q,1,R) |", "2:1", r"2 cell\(s\)"),
        ("q (q, 1, R) -\np (q, 1, R) -", "1:1", "no row of symbols"),
        ("Homework, part 2\nstate 0\nq (q, 1, R)", "1:1", "put # before a title"),
        ("variable: x 0 1\nq {y} -> q 1 R", "2:3", "no variable 'y'"),
        ("variable: x 0 1\n\nq 0 -> q {x} R", "3:3", "two different rules"),
        ("variable: x 0 1\nq {x} -> p{x} 0 R", "2:10", "state 'p0' has no rules"),
        ("variable: x 0 1 0\nq 0 -> q 0 R", "1:17", "twice"),
        ("variable: x 9..1\nq 0 -> q 0 R", "1:13", "a range goes"),
        ("variable: x\nq 0 -> q 0 R", "1:10", "name and its values"),
        ("variable: x 0..999\nvariable: y 0..999\nq{x} {y} -> stuck", "3:1", "500,000 rules"),
        ("input-alphabet: 0 1 #\nq 0 -> q 0 R", "1:21", "written '#'"),
        ("input-pattern: (1\nq 0 -> q 0 R", "1:15", "not a regular expression"),
    ],
)
def test_errors_name_the_line_that_was_written(text, location, message):
    with pytest.raises(InputError, match=rf"(?s)^m\.tm:{location}: .*{message}"):
        parse(text, file="m.tm")


@pytest.mark.parametrize(
    "definition",
    [
        "M = ({q0, q1, q2}, {0, #}, {0, #, X, B}, δ, q0, B, {q2})",
        "M₁ = (Q, Σ, Γ, δ, q0, B, F), where\nF = {q2}",
    ],
)
def test_seven_tuple_declares_the_start_and_the_blank(definition):
    machine = parse(f"{definition}\nδ(q1,#) = (q0,#,L)\nδ(q0,0) = (q1,X,R)\nδ(q0,B) = (q2,B,N)")
    assert (machine.start, machine.blank, machine.accept) == ("q0", "B", ("q2",))
    assert machine.rules[-1].move == ("S",)


@pytest.mark.parametrize("components", ["qaccept, qreject", "B, F"])
def test_seven_tuple_without_the_rules_blank_leaves_it_inferred(components):
    machine = parse(f"M = (Q, Σ, Γ, δ, q1, {components})\nδ(q1, ⊔) = (qaccept, ⊔, R)")
    assert (machine.start, machine.blank, machine.accept) == ("q1", "⊔", ("qaccept",))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("M = (Q, Γ, b, Σ, δ, q0, F)\nδ(q0,b) = (qaccept,b,R)", "not a 7-tuple in a known order"),
        ("M = (Q, Σ, Γ, δ, q0, qa, qr)\nδ(q0,b) = (qa,b,R)", "not a 7-tuple in a known order"),
        ("δ(q1,a) = (qaccept,a,R)\nδ(q0,b) = (q1,b,R)\nδ(q1,b) = (q0,b,R)", "may be 'q0', or 'q1'"),
        ("δ(q0,□) = (q0,_,L)", "both _ and □ may be meant"),
        ("δ(q0,□) = (q0,⊔,L)", "both ⊔ and □ may be meant"),
        ("δ(q0,1) = (q0,*,R)", "may be a symbol"),
        ("Σ = {1, *}\nδ(q0,*) = (q0,1,R)", "means any symbol"),
        ("variable: x {0,1}\nq {x} -> q {x} R", "unexpected {0"),
        ("variable: x 0-9\nq {x} -> q {x} R", "unexpected 0-9"),
        ("F = {q2}\nδ(q₀,a) = (q₂,a,R)", "did you mean 'q2'"),
        ("δ(q0,a) = (ql,a,R)\nδ(q1,a) = (q0,a,R)", "did you mean 'q1'"),
    ],
)
def test_notation_that_could_be_misread_is_refused(text, message):
    with pytest.raises(InputError) as caught:
        parse(text)
    assert message in f"{caught.value} {caught.value.hint}"


def test_symbol_outside_the_tape_alphabet_causes_a_warning():
    with pytest.warns(TmagentWarning, match="'O' is not in Γ, on line 1"):
        parse("Γ = {0, □}\nδ(q0, O) = (q0, 0, R)")
