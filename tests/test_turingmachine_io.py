"""The reader of the YAML format of turingmachine.io."""

import json
import warnings

import pytest
import yaml
from foreign_runs import FIXTURES, assert_refused, run_source

from tmagent.errors import TmagentWarning
from tmagent.formats.load import parse

pytestmark = pytest.mark.filterwarnings("error")
EXPORTED = FIXTURES["parity.yaml"]
SOURCE = yaml.safe_load(EXPORTED)["source code"]
QUOTED = "source code: " + json.dumps(SOURCE.replace("\n", "\r\n"))
PASTED = "```yaml\n" + SOURCE.replace(": ", ":\xa0").replace("\n  ", "\n\xa0 ") + "```\n"
PREAMBLE = "blank: ' '\nstart state: q\ntable:\n  q:\n    "  # the first rule is on line 5


@pytest.mark.parametrize("text", [EXPORTED, SOURCE, QUOTED, PASTED])
def test_every_wrapping_gives_the_same_machine(text):
    assert run_source(text) == ("halt", 5, "0110e")
    assert run_source(text, "1=") == ("halt", 3, "1=o")
    assert run_source(text, "1x") == ("halt", 1, "1x")


@pytest.mark.parametrize("typed", ["0110", "0", "1_1", "1:10", "1.10", "0x1F", "True", "1" * 30])
def test_an_unquoted_input_is_the_text_typed(typed):
    assert parse(f"input: {typed}\n{PREAMBLE}").input == typed


def test_a_missing_target_is_refused_by_name_at_its_location_in_the_file():
    location = assert_refused(
        EXPORTED.replace("R: odd", "R: od"), "(?s)state 'od' is not in the table.*'odd'"
    )
    assert (location.line, location.text[location.column - 1 :]) == (12, "od}")
    location = assert_refused(QUOTED.replace("R: odd", "R: od"), "state 'od'")
    assert (location.file, location.line) == ("<text>, source code", 10)


@pytest.mark.parametrize(
    ("key", "symbols"),
    [
        ("[0, '1', ' ']", "01 "),
        ("0,1", "01"),
        ("','", ","),
        ("[a, ',', b]", "a,b"),
        ("=", "="),
        ("[+, ., $, _, y, n, '~', '*', '#']", "+.$_yn~*#"),
    ],
)
def test_keys_list_symbols(key, symbols):
    assert "".join(rule.read[0] for rule in parse(f"{PREAMBLE}{key}: R").rules) == symbols


@pytest.mark.parametrize(
    ("key", "symbols"),
    [("[,a,b]", "ab"), ("[a, ,b]", "ab"), ("[a,,,b]", "a,b"), ("[,'[',x]", "[x")],
)
def test_a_list_may_have_empty_items(key, symbols):
    with warnings.catch_warnings(action="ignore"):  # that the empty symbol is never read
        assert "".join(rule.read[0] for rule in parse(f"{PREAMBLE}{key}: R").rules) == symbols


@pytest.mark.parametrize(
    "rule",
    [
        "a: {write: =, R}",
        "a: {write: =, R:}",
        "a: {R:, write: =}",
        "a\t: {write:\t=, R: q}\t# tabs\n\t\n\t# more",
        "a:\n      write: =\n      R:",
        "<<: [{a: {write: =, R}}, {a: L}]",
        "a: {write: =, R}\n    <<: {a: L}",
        "b: &x L\n    c: &x {write: =, R}\n    a: *x",
    ],
)
def test_ways_to_write_one_rule(rule):
    assert run_source(PREAMBLE + rule, "aa") == ("halt", 2, "==")


@pytest.mark.parametrize(("typed", "name"), [("02", "2"), ("on", "on"), ("TRUE", "true")])
def test_state_names_are_read_as_on_the_site(typed, name):
    assert parse(f"{PREAMBLE}a: {{R: {typed}}}\n  '{name}':").states == ("q", name)


def test_accept_is_an_ordinary_name_and_any_character_can_be_the_blank():
    text = (
        "blank: 0\nstart state: accept\ntable: {accept: {1: R, 0: {write: 1, R: reject}}, reject}"
    )
    assert run_source(text, "1001") == ("halt", 2, "11·1")


@pytest.mark.parametrize("rules", ["1: L\n    [0,1]: R", "[0,1]: R\n    1: L"])
def test_a_list_overrides_a_lone_digit_with_a_warning(rules):
    with pytest.warns(TmagentWarning, match="for '1', this rule overrides"):
        assert run_source(PREAMBLE + rules, "11") == ("halt", 2, "11")


def test_a_key_that_can_never_match_causes_a_warning():
    with pytest.warns(TmagentWarning, match="' 1' is not one character"):
        assert run_source(PREAMBLE + "0, 1: R", "01") == ("halt", 1, "01")


@pytest.mark.parametrize(
    ("rule", "cause", "line"),
    [
        ("0: R\n    '0': L", "twice: see line 5", 6),
        ("a: 1R 2R", "'1R 2R' is neither", 5),
        ("a: {S: q}", "no key 'S'", 5),
        ("a: {R:q}", "space after the colon", 5),
        ("a: {L, R}", "exactly one of L and R", 5),
        ("a: {write: ab, R}", "one character, not 'ab'", 5),
        ("a:", "rule is missing", 5),
        ("a: R\n\tb: R", "not YAML", 6),
        ("a: R\n    \x01: R", "not YAML", 6),
        ("a: R\ninput: [a, b]", "one tape", 6),
        ("a: one\nsynonyms: {one: two, two: R}", "'two' is neither", 6),
        ("a: !!python/object/apply:print [x]", "opens a tag", 5),
        ("a: &loop {<<: *loop}", "levels of nesting", 5),
        pytest.param("a: " + "[" * 100_000, "nesting", 5, id="deep"),
    ],
)
def test_invalid_files_are_refused_at_their_line(rule, cause, line):
    assert assert_refused(PREAMBLE + rule, cause).line == line


@pytest.mark.parametrize("key", ["blank", "start state", "table"])
def test_required_keys(key):
    assert_refused(SOURCE.replace(f"{key}:", "other:"), f"`{key}` is missing")


def test_size_and_aliases_are_limited():
    def format_alias_chain(links, width):
        lines = [f"k{n + 1}: &a{n + 1} {{<<: [{f'*a{n},' * width}]}}" for n in range(links)]
        return "\n".join(["k0: &a0 {" + "a" * 999 + ": R}", *lines, f"{PREAMBLE}<<: *a{links}"])

    assert_refused(format_alias_chain(10, 10), "aliases written out")
    assert_refused(format_alias_chain(2000, 1), "levels of nesting")
    assert_refused(PREAMBLE + "#" * 2**21, "2,097,152 characters")
