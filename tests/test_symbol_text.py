"""The conversion between text and tape symbols."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tmagent
from tmagent.errors import InputError
from tmagent.machine.model import Machine


def create_machine(*symbols, blank="_"):
    return Machine(start="q", rules=[], blank=blank, symbols=symbols)


@pytest.mark.parametrize(
    ("alphabet", "text", "expected"),
    [
        (["a", "b"], "a b", ["a", " ", "b"]),
        (["#", "0", "1", "#'"], "#0#1", ["#", "0", "#", "1"]),
        (["#", "0", "1", "#'"], "#'0#1", ["#'", "0", "#", "1"]),
        (["#", "0", "1", "#'"], " #' 0  1\n", ["#'", "0", "1"]),
        (["0", "1", "1'"], "012\n", ["0", "1", "2"]),
        (["a", "b", "ab"], "ab", ["ab"]),
        (["a", "b", "ab"], "a b", ["a", "b"]),
        (["a", "b", "ab"], "bba", ["b", "b", "a"]),
        (["one"], "one two", ["one", "two"]),
        (["q1", "q10"], "q10q1", ["q10", "q1"]),
        (["a", " ", "a'"], "a  a", ["a", " ", " ", "a"]),
        (["a", " ", "a'"], "a' ' ' a", ["a'", " ", "a"]),
    ],
)
def test_text_splits_into_expected_symbols(alphabet, text, expected):
    assert list(create_machine(*alphabet).split_symbols(text)) == expected


@pytest.mark.parametrize(
    ("alphabet", "text"),
    [(["a", "b", "ab"], "aba"), (["mark"], "market"), (["a", "c", "ab", "bc"], "abc")],
)
def test_ambiguous_text_is_refused(alphabet, text):
    with pytest.raises(InputError, match=r"(?s)is ambiguous.*put a space"):
        create_machine(*alphabet).split_symbols(text)


def test_spaces_are_written_only_where_they_are_needed():
    machine = create_machine("0", "1", "1'")
    assert machine.join_symbols(["1", None, "0"]) == "1_0"
    assert machine.join_symbols(["1'", "0"]) == "1' 0"


@settings(max_examples=400)
@given(st.lists(st.text("ab '\"", max_size=3), min_size=1, max_size=6, unique=True), st.data())
def test_joined_symbols_split_into_the_same_symbols(alphabet, data):
    machine = create_machine(*alphabet[1:], blank=alphabet[0])
    symbols = data.draw(st.lists(st.sampled_from(alphabet), max_size=5))
    assert list(machine.split_symbols(machine.join_symbols(symbols))) == symbols


@settings(max_examples=300)
@given(st.sets(st.text("abc", min_size=1, max_size=3), min_size=1), st.text("abc", max_size=6))
def test_accepted_text_has_no_other_reading(alphabet, text):
    def find_readings(rest):
        if not rest:
            return [[]]
        prefixes = [symbol for symbol in alphabet if rest.startswith(symbol)]
        return [[head, *tail] for head in prefixes for tail in find_readings(rest[len(head) :])]

    try:
        symbols = list(create_machine(*alphabet).split_symbols(text))
    except InputError:
        return
    assert text in alphabet or find_readings(text) in ([], [symbols])


def test_an_unused_long_symbol_changes_neither_the_input_nor_the_query():
    rules = "oracle: ask echo\ngo * -> ask * S\nask 1 -> accept * S\nsymbols: 0"
    queries = []
    for text in (rules, rules + " 1'"):
        oracles = {"echo": lambda query: queries.append(query) or query}
        result = tmagent.run(tmagent.parse(text), "100", oracles=oracles)
        assert (result.verdict, result.tape) == ("accept", "100")
    assert queries == ["100", "100"]
