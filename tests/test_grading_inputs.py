"""The enumeration of valid inputs, against Python's own regular expressions."""

import re
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tmagent.errors import InputError
from tmagent.grading import pattern as pattern_module
from tmagent.grading.inputs import enumerate_inputs

PATTERNS = st.recursive(
    st.sampled_from(["a", "b", r"\+", ".", "[ab]", "[^a]", r"\w", "", "^", "$"]),
    lambda operand: st.one_of(
        st.builds("{}{}".format, operand, operand),
        st.builds("({}|{})".format, operand, operand),
        st.builds("(?:{}){}".format, operand, st.sampled_from(["*", "+", "?", "{2}", "{1,3}?"])),
    ),
    max_leaves=8,
)


def list_texts(alphabet, pattern, up_to=None):
    inputs, _ = enumerate_inputs(alphabet, pattern, up_to)
    return list(map("".join, inputs))


@settings(max_examples=60)
@given(PATTERNS.filter(bool))
def test_inputs_equal_those_that_python_matches(pattern):
    texts = ["".join(text) for length in range(5) for text in product("ba+", repeat=length)]
    expected = [text for text in texts if re.fullmatch(pattern, text)]
    if expected:
        assert list_texts("ba+", pattern, 4) == expected
    else:
        with pytest.raises(InputError, match="no input"):
            list_texts("ba+", pattern, 4)


@pytest.mark.parametrize(
    ("alphabet", "pattern", "input_count", "max_length"),
    [
        ("01", None, 2047, 10),
        ("01#", None, 3280, 7),
        ("1+", r"1+\+1+", 66, 13),
        ("abcdefgh", "(a{20}b{20})+", 11, 440),
        ("01", "[01]{13}", 8192, 13),
        ("01", "(1+)+0{40}", 11, 51),  # a backtracking matcher takes exponential time on this
    ],
)
def test_default_length_adapts_to_the_pattern(alphabet, pattern, input_count, max_length):
    inputs, up_to = enumerate_inputs(alphabet, pattern, None)
    assert (len(inputs), up_to) == (input_count, max_length)


def test_pattern_sees_long_symbols_between_spaces():
    inputs, _ = enumerate_inputs(["up", "down"], "up( down)*", 2)
    assert inputs == [("up",), ("up", "down")]


@pytest.mark.parametrize(
    ("pattern", "up_to", "message"),
    [
        (None, 16, "--up-to can be 15"),
        (None, 10**9, "from 0 to 1,000"),
        ("[01]{81}", None, "--cases"),
        ("0{12}", 8, "raise --up-to"),
        ("2", None, "no input of up to 1,000 symbols"),
        ("(0", None, "not a regular expression"),
        (r"(0*)1\1", None, "backreference"),
        ("(?!00).*", None, "lookaround"),
        ("((0{1000}){1000}){1000}", None, "too complex"),
        ("(){1000000000}", None, "too complex"),
        ("[01]*1[01]{30}2", None, "too complex"),
    ],
)
def test_unusable_inputs_are_refused(monkeypatch, pattern, up_to, message):
    monkeypatch.setattr(pattern_module, "MAX_OPERATIONS", 10_000)
    with pytest.raises(InputError, match=message):
        enumerate_inputs("01", pattern, up_to)
