"""Tables of cases, as spreadsheets and people write them."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tmagent.errors import InputError, TmagentWarning
from tmagent.grading.cases import parse_cases, read_cases
from tmagent.machine.model import Case

CASES = Case("0011", "accept", "0100"), Case("", "reject"), Case("1,1", "limit")


@pytest.mark.parametrize(
    "text",
    [
        'input,verdict,tape\n0011,accept,0100\n,reject,\n"1,1",limit,\n',
        '0011, accept, 0100\nε, reject\n"1,1", limit',
        "\ufeffInput;Expected;Expected output\r\n0011;Accept;0100\r\n;;\r\n;REJECT\r\n1,1;loop\r\n",
        "Week 3, part a\t\t\n\nresult\tnotes\ttape\tinput\n"
        "yes\tx\t0100\t0011\nno\t\t\tλ\nlimit\t\t\t1,1",
        'Input,Accepted,Tape\n0011,yes,0100\n,no\n"1,1",limit',
        'String,Should accept?,Tape\n0011,yes,0100\n,no\n"1,1",limit',
        "```\n| input | verdict | tape |\n|---|:---:|---|\n| 0011 | accept | 0100 |\n"
        "| | reject | |\n| 1,1 | limit | |\n```",
        'sep=,\ninput,verdict,tape\n="0011",TRUE,="0100"\n,FALSE\n"1,1",limit',
    ],
)
def test_equivalent_spellings_give_equal_cases(tmp_path, text):
    (tmp_path / "cases.csv").write_bytes(text.encode())
    assert read_cases(tmp_path / "cases.csv") == CASES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no cases"),
        ("input,verdict\n", "no cases"),
        ("01,acept\n1,reject", ":1: 'acept' is not a verdict"),
        ("01\n1,reject", ":1: this row has no verdict"),
        ("1,reject\n\n01", ":3: this row has no verdict"),
        ('1,reject\n"01,accept\n0,accept', ":2: this is not CSV"),
        ("1.01E+11,accept", "rounded"),
        ("input,output\n1,yes\n0,no", ":1: the column 'output' may hold verdicts or tapes"),
        ("input,output\n1,accept\n0,rejetc", "may hold verdicts or tapes"),
        ("input,output\n1,0,1", ":2: this row has more cells"),
        ("verdict,input\naccept,1,0", ":2: this row has more cells"),
        ("INPUT EXPECTED_OUTPUT\n1,10", ":2: the header on line 1 separates its columns with ' '"),
        ("input output\n1, 10\n11, 100", ":2: .* this row seems to use ','"),
        ("input,output\n1,10\n11;100", ":3: .* this row seems to use ';'"),
        ("input;output\n1\t10", r":2: .* this row seems to use '\\t'"),
        ("input,verdict\n1 accept", ":2: .* this row seems to use ' '"),
        ("input,output\n1:10\n11:100", "nothing would be checked"),
        ("input:output\n1:10", ":1: the header 'input:output' has no known separator"),
        ("input,verdict,result\n1,accept,reject", "both 'verdict' and 'result'"),
    ],
)
def test_invalid_table_error_names_line_and_cause(text, message):
    with pytest.raises(InputError, match=message):
        parse_cases(text)


def test_unknown_column_gives_a_warning():
    with pytest.warns(TmagentWarning, match="'tpae'"):
        parse_cases("input,verdict,tpae\n1,accept,1")


@given(st.lists(st.text("01a,;|#", max_size=6), min_size=1), st.sampled_from(",;\t"), st.booleans())
def test_what_the_csv_module_writes_is_read_back(inputs, separator, header):
    stream = io.StringIO()
    rows = [["input", "verdict"]] if header else []
    rows += [[text, "halt"] for text in inputs]
    csv.writer(stream, delimiter=separator).writerows(rows)
    assert [case.input for case in parse_cases(stream.getvalue())] == inputs


@pytest.mark.parametrize(
    ("text", "cases"),
    [
        ("ab accept\n  a,b   reject \nyes", [("ab", "accept"), ("a,b", "reject"), ("", "accept")]),
        ('Inputs and expected results\ninput result\n"1 0" no', [("1 0", "reject")]),
        ("abba\n\nε\n01\n", [("abba", None), ("", None), ("01", None)]),
        ("Week 3\nInput\n1 0\n", [("1 0", None)]),
    ],
)
def test_tables_split_by_spaces_or_with_inputs_only(text, cases):
    assert [case[:2] for case in parse_cases(text)] == cases


def test_outputs_that_are_verdicts_are_not_taken_for_tapes():
    cases = parse_cases("Input,Expected output\n01,Accept\nϵ,reject\n(empty),loops")
    assert cases == (("01", "accept", None), ("", "reject", None), ("", "limit", None))
    assert parse_cases("input,output tape\n1,yes") == (("1", None, "yes"),)


def test_a_table_may_check_only_tapes():
    assert parse_cases("input,output\n01,10") == (("01", None, "10"),)
    assert parse_cases("Input string,Output string\n01,10") == (("01", None, "10"),)


@pytest.mark.parametrize("text", ["ab acept", "1 accept\n1 0 accept", "input\n1,0", "ab,acept"])
def test_typo_is_not_taken_for_an_input(text):
    with pytest.raises(InputError, match=r"not a verdict|more cells"):
        parse_cases(text)
