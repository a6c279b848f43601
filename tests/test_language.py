"""Reading and writing `.tm`."""

import random
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import machines

from tmagent.errors import InputError, TmagentWarning
from tmagent.formats.load import get_bundled_directory, load, parse
from tmagent.formats.tm_writer import write_tm
from tmagent.machine.choices import add_choice_tape
from tmagent.machine.lint import warn_about_input
from tmagent.machine.model import Case, Machine, Query, Rule
from tmagent.machine.reference import Interpreter

pytestmark = pytest.mark.filterwarnings("ignore::tmagent.errors.TmagentWarning")

LOOP = "q 1 -> q 1 R\n"


@pytest.mark.parametrize(
    ("line", "rule"),
    [
        ("q # -> q # R # note", ("q", ("#",), "q", ("#",), ("R",))),
        ("\tq\t1->q\t0\tl#note", ("q", ("1",), "q", ("0",), ("L",))),
        ("q * -> q * S", ("q", (None,), "q", (None,), ("S",))),
        ("q '*' -> q ',' R", ("q", ("*",), "q", (",",), ("R",))),
        ("q' - -> q' > R", ("q'", ("-",), "q'", (">",), ("R",))),
        (r"""'a b' "\"" -> "a b" '\n\x41\\' R""", ("a b", ('"',), "a b", ("\nA\\",), ("R",))),
        ("q 1, _ -> q 1 , 1 R, s", ("q", ("1", "_"), "q", ("1", "1"), ("R", "S"))),
        ("start : -> start : R", ("start", (":",), "start", (":",), ("R",))),
        ("q x -> stuck # note", ("q", ("x",), None, (None,), ("S",))),
        ("stuck x -> stuck # R", ("stuck", ("x",), "stuck", ("#",), ("R",))),
    ],
)
def test_rule_forms(line, rule):
    assert parse(line).rules == (rule,)


def test_alternatives_expand_over_every_tape():
    reads = [rule.read for rule in parse("q a|b,c | * -> q *,* R,R").rules]
    assert reads == [("a", "c"), ("a", None), ("b", "c"), ("b", None)]


@pytest.mark.parametrize(
    ("header", "field", "value"),
    [
        ("NAME : Bob's, no. #1  # note", "name", "Bob's, no. #1"),
        ("Accept: a, b c\naccept:d", "accept", ("a", "b", "c", "d")),
        ("accept:", "accept", ()),
        ("symbols: '#' * x#y # z", "symbols", ("#", "*", "x#y")),
        ("blank: ' '", "blank", " "),
        ("input: 01#01", "input", "01#01"),
        ("input: a,'b|c->d  e", "input", "a,'b|c->d  e"),
        ('input: " 1 # "', "input", " 1 # "),
        ("Input-Style: Morphett", "input_style", "morphett"),
        ("input-alphabet: 1, '#' x  # a note", "input_alphabet", ("1", "#", "x")),
        (r"input-pattern: 1+\+(1|0){1,3}", "input_pattern", r"1+\+(1|0){1,3}"),
        ("compare: Language", "compare", "language"),
        ("left-end: stay", "left_end", "stay"),
        ("test: 1 → accept", "tests", (("1", "accept", None),)),
        ("stuck: Accept", "stuck", "accept"),
        ("oracle: q prime", "queries", (("q", "prime"),)),
        ('test: "" -> halt ""', "tests", (("", "halt", ""),)),
        ("test:1->LIMIT # note", "tests", (("1", "limit", None),)),
        ("test: 1 -> halt 1 R", "tests", (("1", "halt", "1 R"),)),
        ("test: '->' b -> reject a->b", "tests", (("-> b", "reject", "a->b"),)),
    ],
)
def test_header_forms(header, field, value):
    assert getattr(parse(f"{LOOP}{header}"), field) == value


def test_defaults_come_from_the_file_and_the_first_rule():
    machine = parse("b 1 -> a 1 R\na 1 -> b 1 R", file="folder/swing.tm")
    assert (machine.name, machine.start, machine.blank) == ("swing", "b", "_")


def test_states_named_for_verdicts_end_a_run_unless_they_have_rules_or_are_listed():
    text = "q a -> accept a R\nq b -> reject b R\nq c -> halt c R\n"
    assert parse(text).final_states == {"accept": "accept", "reject": "reject", "halt": "halt"}
    changed = parse(text + "reject: halt\naccept a -> q a R")
    assert changed.final_states == {"reject": "reject", "halt": "reject"}


@pytest.mark.parametrize(
    ("line", "column", "message"),
    [
        ("carry 1 -> cary 0 L", 12, "did you mean 'carry'"),
        ("q 0 -> Q 0 L", 8, "did you mean 'q'"),
        ("q 0 -> acept 0 L", 8, "did you mean 'accept'"),
        ("start: p", 8, "state 'p' has no rules"),
        ("oracle: p prime", 9, "state 'p' has no rules"),
        ("q 0|1 -> q 0 L", 3, "line 1 and line 2"),
        ("q 0 -> q 1", 11, "the move is missing"),
        ("q 0 -> q 1 # note", 11, "the move is missing"),
        ("q 0 -> q R", 10, "the symbol to write"),
        ("q 0 ->", 7, "the next state is missing"),
        ("q -> q 1 R", 3, "must come before ->"),
        ("q 0 q 1 R", 5, "expected ->"),
        ("q 0 => q 1 R", 5, "write the arrow as ->"),
        ("q 0 2 -> q 1 R", 5, "join alternatives with |"),
        ("q 0 -> q 1 N", 12, "'N' is not a move"),
        ("q 0 -> q 1 R fast", 14, "unexpected text after the move"),
        ("q 0 -> q 0|1 R", 10, "cannot write alternatives"),
        ("p|q 0 -> q 1 R", 1, "expected one state"),
        ("q 0, -> q 1 R", 4, "needs a symbol on each side"),
        ("q 0,0 -> q 1,1 R,R", 3, "2 tape(s), but line 1 reads 1"),
        ("q 0 -> q 1 R,R", 12, "2 tape(s)"),
        ("q ' -> q 1 R", 3, "never closed"),
        ("q ‘*’ -> q 1 R", 3, "typographic"),
        (r"q '\q' -> q 1 R", 4, "unknown escape"),
        ("strat: q", 1, "did you mean 'start'"),
        ("tset: 1 -> halt", 1, "did you mean 'test'"),
        ("blank: #", 7, "written '#'"),
        ("blank: a b", 10, "takes one value"),
        ("stuck: acept", 8, "did you mean 'accept'"),
        ("tapes: 2", 8, "the rules are for 1 tape"),
        ("oracle: q", 8, "oracle: STATE NAME"),
        ("test: 1 accept", 6, "INPUT -> VERDICT"),
        ("test: 1 -> yes", 12, "accept, reject, halt, limit"),
        ("q " + ",".join(["a|b|c"] * 16) + " -> stuck", 1, "limit of 500,000 rules"),
        ("q " + ",".join("a" * 17) + " -> stuck", 3, "the limit is 16"),
    ],
)
def test_errors_give_the_location_and_the_cause(line, column, message):
    with pytest.raises(InputError) as error_info:
        parse(LOOP + line, "tm", "m.tm")
    assert str(error_info.value).startswith(f"m.tm:2:{column}: ")
    assert line[:50] in str(error_info.value)
    assert message in str(error_info.value)


@pytest.mark.parametrize("headers", ["blank: a\nblank: b", "accept: a\nreject: a"])
def test_headers_that_disagree_name_both_lines(headers):
    with pytest.raises(InputError, match=r":3:.* on line 2"):
        parse(LOOP + headers)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("lost 1 -> q 1 R", r":2:1: state 'lost' cannot be reached"),
        ("accept: yes #the end", r"'yes', '#the', 'end' cannot be reached"),
        ("halt: q", r":1:1: .* its rules never apply"),
        ("q 0 -> halt 0 R\nhalt 0 -> halt 0 S", r":3:1: 'halt' has rules"),
    ],
)
def test_likely_mistakes_cause_warnings(lines, message):
    with pytest.warns(TmagentWarning, match=message):
        parse(LOOP + lines)


def test_input_symbols_that_no_rule_reads_cause_warnings():
    with pytest.warns(TmagentWarning, match="input's symbols ' ', '2'\n"):
        warn_about_input(load("binary_inc"), "10 2_")
    with pytest.warns(TmagentWarning, match="such as 'one', so in an input with spaces"):
        warn_about_input(parse("q 1 -> q one R"), "11 1")
    with warnings.catch_warnings(action="error"):
        warn_about_input(load("binary_inc"), "10_1")
        warn_about_input(parse("q * -> q * R"), "anything")


def record_history(machine):
    run = Interpreter(add_choice_tape(machine))
    return [run.step() for _ in range(30)], run.verdict, run.tapes, run.heads


def assert_round_trip(machine):
    reparsed = parse(write_tm(machine))
    assert record_history(reparsed) == record_history(machine)
    assert reparsed.alphabet == machine.alphabet
    assert reparsed.replace(rules=machine.rules) == machine
    assert write_tm(reparsed) == write_tm(machine)


SPECIAL_STRINGS = [
    *"*#,|'\"\\ \n\r\0:;-_!→‘’\ufeff\u2028\x1b0lr",
    "->",
    "//",
    "<?xml",
    "table",
    "init",
]
SPECIAL_STRINGS += ["stuck", "accept", "halt", "start", "test", "1RB"]
words = st.lists(st.sampled_from(SPECIAL_STRINGS) | st.characters(), max_size=3).map("".join)


@settings(max_examples=150)
@given(machines(), st.lists(words, min_size=12, max_size=12, unique=True), words, words)
def test_any_machine_round_trips(machine, names, text, other):
    rename = dict(zip((*machine.states, *machine.alphabet), names, strict=False)).get

    def rename_all(entries):
        return tuple(map(rename, entries))

    rules = [
        Rule(rename(r.state), rename_all(r.read), rename(r.next), rename_all(r.write), r.move)
        for r in machine.rules
    ]
    renamed_machine = Machine(
        name=other,
        tapes=machine.tapes,
        start=rename(machine.start),
        rules=rules,
        accept=rename_all(machine.accept),
        blank=rename("_"),
        symbols=rename_all(machine.symbols),
        queries=[Query(names[-1], other)],
        tests=[Case(text, "limit", other), Case(other, "halt")],
    )
    assert_round_trip(
        renamed_machine.replace(input=renamed_machine.join_symbols(rename_all(machine.input)))
    )


@pytest.mark.parametrize(
    "fields",
    [
        {"input_alphabet": ["#", "a b"], "input_pattern": r"'a|\+ #", "compare": "tapes"},
        {"tapes": 3, "halt": ["q"]},
        {"stuck": "accept", "input_style": "morphett", "input": " a*b "},
        {"rules": [Rule("q", ("_",), "accept", ("1",), ("R",))]},
    ],
)
def test_unusual_machines_round_trip(fields):
    assert_round_trip(Machine(**{"start": "q", "rules": []} | fields))


@pytest.mark.parametrize("mutation_count", [600, pytest.param(20_000, marks=pytest.mark.slow)])
def test_a_mutated_file_gives_a_machine_or_a_clear_error(mutation_count):
    random_source = random.Random(mutation_count)
    texts = [path.read_text("utf-8") for path in sorted(get_bundled_directory().glob("*.tm"))]
    loaded_count = 0
    for _ in range(mutation_count):
        text = random_source.choice(texts)
        for _ in range(random_source.randint(1, 4)):
            index = random_source.randrange(len(text))
            text = (
                text[:index]
                + random_source.choice(["", *SPECIAL_STRINGS])
                + text[index + random_source.randrange(6) :]
            )
        try:
            machine = parse(text, "tm", "m.tm")
        except InputError as error:
            assert str(error).startswith("m.tm:")
        else:
            loaded_count += 1
            try:
                expected = record_history(machine)
            except InputError as error:  # a new long symbol can make the machine's input ambiguous
                assert "ambiguous" in str(error)
            else:
                assert record_history(parse(write_tm(machine))) == expected
    assert 0 < loaded_count < mutation_count
