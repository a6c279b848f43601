"""Finding machines, bbchallenge strings, and the `convert` and `machines` commands."""

from io import StringIO

import pytest

from tmagent.errors import InputError
from tmagent.formats.bbchallenge import read_machine_list
from tmagent.formats.load import bundled_names, get_bundled_directory, load, parse
from tmagent.machine.reference import Interpreter


@pytest.mark.parametrize(
    ("string", "steps", "marks"),
    [
        ("1RB1LB_1LA1RZ", 6, 4),
        ("1rb1lb_1la1rh", 6, 4),
        ("1RB1LB_1LA---", 6, 4),
        ("1RB2LB1RZ_2LA2RB1LB", 38, 9),
        ("1RB1LB_1LA0LC_1RZ1LD_1RD0RA", 107, 13),
        ("---", 1, 1),
        ("_".join([f"1R{state}---" for state in "BCDEFGHIJKLMNOPQRSTUVWXYZ"] + ["------"]), 26, 26),
    ],
)
def test_bbchallenge_strings_give_their_known_step_counts(string, steps, marks):
    machine = load(string)
    assert machine.replace() == machine  # it skips validation, but would pass it
    run = Interpreter(machine)
    assert (run.run(1000), run.steps) == ("halt", steps)
    assert sum(symbol is not None for symbol in run.tapes[0]) == marks


@pytest.mark.parametrize(
    ("string", "message"),
    [
        ("1RB1LB_1XA1RZ", ":8: '1XA' is not a transition"),
        ("1RB1LB_1LA1R", ":11: '1R' is not a transition"),
        ("1RB1LB_1LA", ":8: state B has 1 transitions"),
        ("1RB2LB_1LA1RZ", ":4: '2LB' writes 2"),
        ("1RA" * 400, "at most 26 states and 10 symbols"),
    ],
)
def test_faulty_bbchallenge_strings_are_explained(string, message):
    with pytest.raises(InputError, match=message):
        load(string)


def test_a_file_may_hold_one_bbchallenge_string():
    assert parse("# two states\n\n 1RB1LB_1LA1RZ  # halts\n") == load("1RB1LB_1LA1RZ")
    with pytest.raises(InputError, match=r"(?s):2: .*tmagent test"):
        parse("1RB1LB_1LA1RZ\n1RB1RZ_1LB1LA")


@pytest.mark.parametrize("separator", [",", " ", "\t", "; ", " | "])
def test_a_list_keeps_every_machine_on_a_line(separator):
    strings = ["1RB1LB_1LA1RZ", "1RB1RZ_1LB0RC_1LC1LA"]
    spaced_strings = ["1RB 1LB  1LA 1RZ", "1RB 1RZ  1LB 0RC  1LC 1LA"]
    for line in (strings, spaced_strings if separator != " " else strings):
        rows = read_machine_list(StringIO(separator.join(line) + ",3rd\n"))
        assert list(rows) == [(1, strings[0]), (1, strings[1])]


@pytest.mark.parametrize(
    "url",
    [
        "https://bbchallenge.org/1RB1LB_1LA1RZ&status=halt",
        "bbchallenge.org/1RB1LB_1LA1RZ",
        "https://wiki.bbchallenge.org/wiki/1RB1LB_1LA1RZ",
    ],
)
def test_a_url_names_its_machine(url):
    assert load(url) == parse(f"1RB1LB_1LA1RZ,{url}") == load("1RB1LB_1LA1RZ")


@pytest.mark.parametrize("line_end", ["\r\n", "\r", " \t\n\n"])
def test_a_file_as_editors_save_it_is_the_same_machine(tmp_path, line_end):
    text = "\ufeff" + (get_bundled_directory() / "binary_add.tm").read_text().replace(
        "\n", line_end
    )
    (tmp_path / "saved.txt").write_bytes(text.encode())
    assert load(tmp_path / "saved.txt") == parse(text) == load("binary_add")


def test_a_file_shadows_a_bundled_name_but_a_directory_does_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bb2").write_text("mine 1 -> mine 1 R")
    (tmp_path / "bb3").mkdir()
    assert (load("bb2").start, load("bb3").start) == ("mine", "A")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("binary_inx", "did you mean 'binary_inc'"),
        ("machines/binary_inc.tm", "only its name: binary_inc"),
        ("emty.tm", "did you mean 'empty.tm'"),
        ("x" * 5000, "no file or bundled machine"),
        ("a\0b/c", "no file or bundled machine"),
        ("https://bbchallenge.org/7410754", "must end in the machine's string"),
        ("", "no file or bundled machine"),
        (".", "this is a directory"),
        ("empty.tm", "empty.tm: it is empty"),
        ("comments.tm", "no rules"),
        ("zeros.tm", "binary data"),
        ("wide.tm", "not UTF-8"),
        ("edited.npz", "give this file to --weights"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_source_that_is_not_a_machine_raises_a_specific_error(
    tmp_path, monkeypatch, source, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.tm").write_text("\n")
    (tmp_path / "comments.tm").write_text("# to do")
    (tmp_path / "zeros.tm").write_bytes(bytes(64))
    (tmp_path / "edited.npz").write_bytes(b"PK\x93")
    (tmp_path / "wide.tm").write_text("q 1 -> q 1 R", encoding="utf-16")
    with pytest.raises(InputError, match=message):
        load(source)


def test_a_format_can_be_forced():
    with pytest.raises(InputError, match="neither a rule nor a header"):
        parse("1RB1LB_1LA1RZ", "TM")
    with pytest.raises(InputError, match="did you mean 'morphett'"):
        load("bb2", "morphet")


def test_convert_prints_or_writes_but_keeps_the_original(cli, tmp_path):
    printed = cli("convert", "1RB1LB_1LA1RZ").stdout
    assert parse(printed) == load("1RB1LB_1LA1RZ")
    assert cli.json("convert", "1RB1LB_1LA1RZ", "-o", "out.tm")["tm"] == printed
    assert "both read and written" in cli("convert", "out.tm", "-o", "./out.tm", status=2).stderr
    assert (tmp_path / "out.tm").read_text() == printed


def test_machines_lists_the_bundled_ones(cli):
    assert [row["name"] for row in cli.json("machines")] == bundled_names()
    assert "Add one to a binary number." in cli("machines").stdout


@pytest.mark.parametrize(
    "text",
    [
        "1RB 1LB  1LA 1RZ",
        "1RB 1LB 1LA 1RZ 4 6",
        "1RB1LB 1LA1RZ",
        "1RB\t1LB\t1LA\t1RZ",
        "1RB 1LB_1LA 1RZ",
        "id,machine\n7,1RB1LB_1LA1RZ",
        'Champions\n\nid;note;machine\n;;\n7;---;"1RB 1LB  1LA 1RZ";6',
        "7 1RB1LB_1LA1RZ --- halts",
    ],
)
def test_a_bbchallenge_string_may_have_spaces_and_be_in_any_column(text):
    assert parse(text) == load("1RB1LB_1LA1RZ")


@pytest.mark.parametrize("text", ["1RB 1LB  1XA 1RZ", "1RB 1LB  1LA 1XZ", "1RB 1LB 1LA"])
def test_a_typo_in_a_spaced_string_is_not_truncated_away(text):
    with pytest.raises(InputError, match="transition"):
        parse(text)


@pytest.mark.parametrize(
    "text",
    [
        "States: 2\nSTART go:\n a -> go; R; b",
        '{"states": []}',
        "See 1RB1LB_1LA1RZ.\nIt halts.",
        "# Homework 3\n\n## To do",
        "name: my project",
        "q0 0 q1 1 R\nq1 1 q0 0 L",
        "start: q0\nq0,0,q1,1,R",
    ],
)
def test_a_file_of_unknown_format_is_reported_as_such(text):
    with pytest.raises(InputError, match="not a machine in any known format"):
        parse(text, file="homework.txt")


def test_an_overwritten_output_keeps_its_permissions(cli, tmp_path):
    (tmp_path / "out.tm").touch(0o400)
    cli("convert", "bb2", "-o", "out.tm")
    assert (tmp_path / "out.tm").stat().st_mode & 0o777 == 0o400
    assert load(tmp_path / "out.tm").rules == load("bb2").rules
