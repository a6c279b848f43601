"""The reader of the format of morphett.info's simulator."""

from collections import defaultdict

import pytest
from foreign_runs import FIXTURES, assert_refused, run_source
from hypothesis import assume, given
from hypothesis import strategies as st

from tmagent.errors import TmagentWarning
from tmagent.formats.load import parse

pytestmark = pytest.mark.filterwarnings("error")
PARITY = FIXTURES["parity.morphett"]


@pytest.mark.parametrize("text", ["0 * * r 0", "0 a a * 1\n1 a a * 0"])
def test_an_endless_machine_reaches_the_step_limit_and_does_not_reject(text):
    assert run_source(text, "a") == ("limit", 100, "a")


def test_the_step_into_a_halting_state_counts_and_writes():
    assert run_source("0 _ 1 r halt", "") == ("halt", 1, "1")


def test_a_bad_line_is_named_and_the_rest_runs():
    with pytest.warns(TmagentWarning, match=r"<text>:2: line 2 is skipped.*\n +1, , r halt"):
        assert run_source("0 _ 1 r 1\n1, , r halt\n1 _ 2 r halt", "") == ("halt", 2, "12")


@pytest.mark.parametrize(
    "line", ["0 ab 1 r 0", r"1 \s \s r 0", "0 a 1 s 0", "0 a 1 r 0 // note", "0 a r 0", "0 a 1"]
)
def test_a_line_that_is_meant_as_a_rule_is_never_skipped(line):
    text = f"0 x x r 0\n0 y y r 0\n{line}\n0 * 1 r halt"
    assert assert_refused(text, "another simulator's dialect, or a typo").line == 3


@pytest.mark.parametrize(
    "line", ["=====", "My title", "Adds one to a number", "# turn it r now please"]
)
def test_a_line_of_prose_is_skipped(line):
    with pytest.warns(TmagentWarning, match="line 1 is skipped"):
        assert run_source(f"{line}\n0 * 1 r halt", "a") == ("halt", 1, "1")


def test_warning_count_is_limited():
    with pytest.warns(TmagentWarning) as caught:
        parse("0 _ 1 r halt\n" + "stray\n" * 1000)
    assert len(caught) == 11


def test_the_default_input_comes_from_a_comment():
    assert run_source(PARITY) == ("halt", 5, "0110e")


def test_a_star_in_the_input_positions_the_head_and_a_space_is_blank():
    assert run_source(PARITY, "1*1*0 1") == ("halt", 3, "110o1")


@pytest.mark.parametrize(("state", "steps"), [("HALTed", 1), ("halt-reject", 1), ("reject", 2)])
def test_only_names_that_begin_with_halt_stop_a_run(state, steps):
    assert run_source(f"0 _ _ r {state}\n{state} _ _ r accept", "") == ("halt", steps, "")


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("q _ 1 r halt", 1),
        ("#! fill B\n0 B 1 R 0\n0 1 1 R e", 1),
        ("0 B 1 R 1\n1 B 1 R 0\nblank symbol = B", 3),
        ("// start: 1\n0 _ 1 R 1\n1 _ 1 R 0", 1),
    ],
)
def test_a_dialect_with_another_start_or_blank_is_refused(text, line):
    assert assert_refused(text, "another simulator's dialect").line == line


def test_duplicate_rules_are_accepted_and_conflicts_are_refused():
    assert run_source("0 a a r 0\n0 a * R *", "a") == ("halt", 1, "a")
    assert assert_refused("0 a a r 0\n\n0 a b r 0", "line 1 and line 3").line == 3
    assert assert_refused("* a a r 0\n* a b r 0", "two different rules").line == 2


def test_another_dialect_is_refused():
    assert assert_refused("0 a a r 1\n1 a a . 2\n2 a a . 0", "'.' is not a direction").line == 2


def test_the_wildcard_state_cannot_expand_without_bound():
    chain = [f"{n} a a r {n + 1}" for n in range(1000)]
    assert_refused(
        "\n".join(chain + [f"* {chr(0x4E00 + n)} a r 0" for n in range(600)]), "500,000 rules"
    )


@given(
    st.dictionaries(
        st.tuples(st.sampled_from("012*"), st.sampled_from("ab_*")),
        st.tuples(*map(st.sampled_from, ["ab_*", "lr*", [*"0123*", "halt"]])),
        min_size=4,
    ),
    st.text("abz_", max_size=5),
)
def test_wildcards_follow_the_sites_order_of_lookup(rules, input):
    assume(any(state in "0*" for state, _ in rules))
    tape = defaultdict(lambda: "_", enumerate(input))
    head = 0
    state = "0"
    step_count = 0
    while True:
        keys = [(state, tape[head]), (state, "*"), ("*", tape[head]), ("*", "*")]
        rule = next((rules[key] for key in keys if key in rules and state != "halt"), None)
        if not rule or step_count == 30:
            break
        tape[head] = tape[head] if rule[0] == "*" else rule[0]
        head += "l*r".index(rule[1]) - 1
        state = state if rule[2] == "*" else rule[2]
        step_count = step_count + 1
    cells = "".join(tape[cell] for cell in sorted(tape)).strip("_").replace("_", "·")
    text = "\n".join(" ".join(key + rule) for key, rule in rules.items())
    actual = run_source(text, input, "morphett", 30)
    assert actual == ("limit" if rule else "halt", step_count, cells)
