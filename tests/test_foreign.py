"""What the readers of other simulators' formats share: detection, limits and fuzzing."""

import re
from random import Random

import pytest
from foreign_runs import FIXTURES, assert_refused, run_source

from tmagent.errors import InputError
from tmagent.formats.detection import detect_format
from tmagent.formats.load import get_bundled_directory, parse
from tmagent.formats.tm_writer import write_tm
from tmagent.machine.reference import Interpreter

FORMATS = {
    "parity.yaml": "turingmachine-io",
    "parity.morphett": "morphett",
    "parity.tmsimulator": "tmsimulator",
    "two_words.jff": "jflap",
}
SPECIAL_STRINGS = [
    *"\n\t ,:;#*&!~|<>-_'\"[]{}?%\\/□é😀\x1b\x85\u2028\ufffe",
    *[
        "",
        "//",
        "<<",
        "0x_",
        "1e999",
        "null",
        "&a ",
        "*a",
        "&#0;",
        "&amp;",
        "<final/>",
        "halt",
        "->",
    ],
]


@pytest.mark.parametrize(
    ("text", "format"),
    [
        *((FIXTURES[name], format) for name, format in FORMATS.items()),
        ("0 a a r s\ns b b r l", "morphett"),
        ("start : : r table\ntable : : r halt\n0 # # r start", "morphett"),
        ("table:\n  q:\n    [0, 1, a, b]: R\n    [c, d, e, f]: L", "turingmachine-io"),
        ('{"blank": " ", "start state": "q", "table": {"q": null}}', "turingmachine-io"),
        ("name: a -> b\ninit: q\nq , a\nq , a , >", "tmsimulator"),
        ("start state: q\nq 0 -> q 1 R", None),
        ("init: q\nq 0 -> q 1 R\nq 1 -> q 0 R", None),
        ("0 a -> l r S\n0 ; -> 0 ; R", None),
        ("Dear reader,", None),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_format_is_recognised_from_the_content(text, format):
    assert detect_format(text) == format


def test_bundled_machines_are_not_detected_as_another_format():
    paths = get_bundled_directory().glob("*.tm")
    assert {detect_format(path.read_text("utf-8")) for path in paths} == {None}


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_saved_on_windows_runs_the_same(name):
    saved = "\ufeff\r\n" + FIXTURES[name].replace("\n", "\r\n")
    assert run_source(saved, "1$1$") == run_source(FIXTURES[name], "1$1$")


def test_the_command_line_ignores_the_extension_and_reports_a_skipped_line(cli, tmp_path):
    (tmp_path / "one.jff").write_text("0 _ 1 r 1\n1, , r halt\n1 _ 2 r halt\n")
    process = cli("convert", "one.jff")
    assert "one.jff:2" in process.stderr
    assert run_source(process.stdout, "") == ("halt", 2, "12")


def test_the_number_of_lines_is_limited():
    assert_refused("0 _ 1 r halt" + "\n" * 2_000_001, "2,000,000 lines")


def mutate_text(random, text):
    tokens = re.findall(r"\w+|\W", text)
    for _ in range(random.randint(1, 3)):
        index = random.randrange(len(tokens) + 1)
        span = slice(index, index + random.choice([0, 1, 1, 1, 5, 40]))
        start = random.randrange(len(tokens) + 1)
        copied = tokens[start : start + random.choice([1, 1, 30])]
        tokens[span] = random.choice([[], [random.choice(SPECIAL_STRINGS)], copied])
    return "".join(tokens)


@pytest.mark.filterwarnings("ignore::tmagent.errors.TmagentWarning")
@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("mutation_count", [300, pytest.param(10_000, marks=pytest.mark.slow)])
def test_a_mutated_file_gives_a_machine_or_an_error_that_names_it(name, mutation_count):
    random = Random(mutation_count)
    parsed_count = 0
    for _ in range(mutation_count):
        text = mutate_text(random, FIXTURES[name])
        try:
            machine = parse(text, random.choice([None, FORMATS[name]]), name)
        except InputError as error:
            assert str(error).startswith(name), text
            continue
        parsed_count += 1
        runs = [Interpreter(machine), Interpreter(parse(write_tm(machine)))]
        first, second = ((run.run(20), run.steps, run.state, run.tapes) for run in runs)
        assert first == second, text
    assert mutation_count / 50 < parsed_count < mutation_count
