"""Python programs, compiled to machines and run on the weights, against CPython."""

import math
import random
import subprocess
import sys
from pathlib import Path

import pytest
from random_programs import ProgramGenerator, run_under_cpython

import tmagent
from tmagent import InputError
from tmagent.machine.reference import Interpreter

PROGRAM_DIRECTORY = Path(__file__).parent / "programs"
MACHINE_DIRECTORY = Path(__file__).parent.parent / "machines"


def translate(source):
    return tmagent.parse(source, file="program.py")


def assert_agrees_with_cpython(source, text):
    result = tmagent.run(translate(source), text, engine="native")
    expected_state, expected_output = run_under_cpython(source, text)
    assert result.state == expected_state
    if expected_output is not None:
        assert result.tape == expected_output


@pytest.fixture(scope="module")
def dispatcher():
    """A program with one behaviour for each first word of its input."""
    return tmagent.compile(
        translate("""\
from tmagent import call_oracle
def get_last(items):
    return items[-1]
def main(text):
    command, _, argument = text.partition(":")
    if command == "echo":
        return argument
    if command == "last":
        return get_last(argument)
    if command == "raise":
        raise ValueError(argument)
    if command == "ask":
        return call_oracle("reverse", argument) + call_oracle("reverse", "!")
    if command == "power":
        try:
            return str(2 ** -len(argument))
        except BaseException:
            return "caught"
        finally:
            return "overridden"
    return 5 if argument else command == "yes"
""")
    )


def reverse(query):
    return query[::-1]


def run_dispatcher(program, text):
    return tmagent.run(program, text, oracles={"reverse": reverse}, engine="native")


@pytest.mark.parametrize(
    ("text", "verdict", "state", "output"),
    [
        ("echo: a_b\n\t0f~N|+ ", "accept", "accept", " a_b\n\t0f~N|+ "),
        ("echo:", "accept", "accept", ""),
        ("yes", "accept", "accept", ""),
        ("no", "reject", "reject", ""),
        ("last:", "reject", "IndexError", "line 3: string index out of range"),
        ("raise:bad", "reject", "ValueError", "line 11: bad"),
        ("ask:a b", "accept", "accept", "b a!"),
        ("ask:", "accept", "accept", "!"),
    ],
)
def test_result_of_main_decides_the_run(dispatcher, text, verdict, state, output):
    result = run_dispatcher(dispatcher, text)
    assert (result.verdict, result.state, result.tape) == (verdict, state, output)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("power:x", "program.py:16: raising to a negative power is not supported"),
        ("other:x", r"program.py:4: returning an int from `main`(.|\n)*return str\("),
        ("echo:␣", "outside the program's alphabet"),
        ("echo:é", "'é' is outside the program's alphabet"),
    ],
)
def test_unsupported_operation_is_an_error_that_no_handler_catches(dispatcher, text, message):
    with pytest.raises(InputError, match=message):
        run_dispatcher(dispatcher, text)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 1.5", "2:12: floating-point"),
        ("return len(text) / 2", "2:12: `/` is not supported"),
        ("import numpy", "2:5: importing `numpy`"),
        ("import os; return os.getcwd()", "2:23: `os.getcwd` is not supported"),
        ("class Node: pass", "2:5: `class` is not supported"),
        ("return text.encode()", "2:12: the method or attribute `encode`"),
        ("return eval(text)", "2:12: `eval` is not supported"),
        ("return txet", "name 'txet' is not defined(.|\n)*did you mean 'text'"),
        ("return len(text, 2)", "calling `len` with these arguments"),
        (
            "if text: import math\n    return math.gcd(1)",
            "3:12: using `math.gcd` where its `import`",
        ),
        ("Row = list[int]; return Row()", "using the type `Row` as a value"),
        ("break", "2:5: 'break' outside loop"),
        ("return (", "2:12: '\\(' was never closed"),
        ("return " + "+".join(["text"] * 2000), "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_program_outside_the_subset_is_refused_with_its_location(body, message):
    with pytest.raises(InputError, match=message):
        translate(f"def main(text):\n    {body}\n")


@pytest.mark.parametrize("source", ["x = 1", "def main(): pass", "def main(a, b): pass"])
def test_program_needs_a_main_function_of_one_argument(source):
    with pytest.raises(InputError, match="`main`"):
        translate(source)


@pytest.mark.parametrize(
    ("encoding", "literal"), [("latin-1", "é"), ("utf-7", "+AGE-"), ("utf-16", ""), ("unknown", "")]
)
def test_encoding_that_changes_the_source_is_refused(encoding, literal):
    with pytest.raises(InputError, match="must be UTF-8"):
        translate(f"# coding: {encoding}\ndef main(text): return '{literal}'")


@pytest.mark.slow
def test_import_may_be_guarded_or_follow_the_function_that_uses_it():
    source = """\
def main(text):
    import string
    return string.digits[gcd(len(text), 4)]
try:
    from math import gcd
except ImportError:
    pass
"""
    assert_agrees_with_cpython(source, "ab")


@pytest.mark.slow
def test_generators_count_toward_the_recursion_limit():
    path = PROGRAM_DIRECTORY / "corner_cases.py"
    script = path.read_text("utf-8") + "print(main('recursion'), end='')"
    expected = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "None" not in expected
    assert tmagent.run(path, "recursion").tape == expected


@pytest.mark.slow
def test_set_of_frozensets_iterates_in_cpython_order():
    source = "def main(text): return str({frozenset(map(int, word)) for word in text.split()})"
    assert_agrees_with_cpython(source, "1 23 0 456 32")


@pytest.mark.slow
def test_count_beyond_64_bits_is_refused():
    calls = ["[1].insert(n, 1)", "[1].pop(n)", "[].pop(n)", "[] * n", "'a'.split('a', n)"]
    calls += ["'a'.replace('a', '', n)", "'a'.center(n)", "[1][n]"]
    functions = ", ".join(f"lambda n: {call}" for call in calls)
    source = f"def main(text): return str([{functions}][int(text[0])](int(text[1:])))"
    program = tmagent.compile(translate(source))
    for index in range(len(calls)):
        for count in (2**63, -(2**63) - 1):
            with pytest.raises(InputError, match=r"2\*\*63 or more"):
                tmagent.run(program, f"{index}{count}", engine="native")
    assert tmagent.run(program, f"4{sys.maxsize}", engine="native").tape == "['', '']"


def test_batched_runs_report_unsupported_operations_too():
    machine = translate("def main(text): return str(2 ** int(text))")
    supported, unsupported = tmagent.run_many([(machine, "3"), (machine, "-3")])
    assert supported.tape == "8"
    assert isinstance(unsupported, InputError)


def test_translation_executes_nothing(tmp_path):
    path = tmp_path / "created"
    with pytest.raises(InputError, match="`open` is not supported"):
        translate(f"open({str(path)!r}, 'w')\ndef main(text): return text")
    assert not path.exists()


def test_source_map_follows_the_execution():
    machine = translate("""\
def double(number):
    return number + number
def main(text):
    for _ in text:
        double(1)
    return True
""")
    source_map = machine.source_map
    interpreter = Interpreter(machine, "ab")
    lines = [None]
    call_count = 0
    while interpreter.step():
        return_cells = [interpreter.cells[4][index] for index in range(interpreter.heads[4])]
        return_cells.append(interpreter.read[4])
        line = source_map.find_line(interpreter.state, return_cells)
        if line != lines[-1] and line in (2, 5, 6):
            lines.append(line)
        call_count += interpreter.state in source_map.statement_states[2]
    assert lines[1:] == [5, 2, 5, 2, 5, 6]
    assert call_count == 2
    assert all(state.startswith("double:2") for state in source_map.statement_states[2])


def test_call_oracle_works_under_cpython():
    with tmagent.bind_oracles({"reverse": reverse}):
        assert tmagent.call_oracle("reverse", "ab") == "ba"
        assert tmagent.call_oracle("prime", "100") == "0"
    with pytest.raises(InputError, match="not bound"):
        tmagent.call_oracle("reverse", "ab")


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(PROGRAM_DIRECTORY.glob("*.py")), ids=lambda path: path.stem)
def test_example_program_agrees_with_cpython(path):
    assert_agrees_with_cpython(path.read_text("utf-8"), "2" if path.stem == "sets" else "banana")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_random_program_agrees_with_cpython(seed):
    assert_agrees_with_cpython(ProgramGenerator(seed).generate_program(40), "in put")


@pytest.mark.slow
def test_big_integer_arithmetic_agrees_with_cpython():
    generator = ProgramGenerator(0)
    source = """\
def main(text):
    for line in text.splitlines():
        first, second, expected = map(int, line.split())
        quotient, remainder = divmod(first, second or 1)
        if first * second + quotient - remainder + (first ^ second) != expected:
            return line
    return True
"""
    program = tmagent.compile(translate(source))
    for _ in range(60):
        first = generator.generate_integer() * generator.generate_integer()
        second = generator.generate_integer()
        quotient, remainder = divmod(first, second or 1)
        expected = first * second + quotient - remainder + (first ^ second)
        result = tmagent.run(program, f"{first} {second} {expected}", engine="native")
        assert (result.verdict, result.tape) == ("accept", "")


@pytest.mark.slow
@pytest.mark.parametrize(
    "puzzle",
    [
        "530070000600195000098000060800060003400803001700020006060000280000419005000080079",
        "200080300060070084030500209000105408000000000402706000301007040720040060004010003",
        "000000010400000000020000000000050407008000300001090000300400200050100000000806000",
        "4.....8.5.3..........7......2.....6.....8.4......1.......6.3.7.5..2.....1.4......",
        "100007090030020008009600500005300900010080002600004000300000010040000007007000300",
        "000000000000003085001020000000507000004000100090000000500000073002010000000040009",
    ],
    ids=lambda puzzle: puzzle[:9],
)
def test_sudoku_gives_a_valid_solution_within_the_default_limit(puzzle):
    solution = tmagent.run("sudoku", puzzle).tape
    assert all(given in ("0", ".", digit) for given, digit in zip(puzzle, solution, strict=True))
    houses = [solution[start : start + 9] for start in range(0, 81, 9)]
    houses += [solution[start::9] for start in range(9)]
    for corner in (0, 3, 6, 27, 30, 33, 54, 57, 60):
        houses.append("".join(solution[corner + row : corner + row + 3] for row in (0, 9, 18)))
    assert all(sorted(house) == list("123456789") for house in houses)


@pytest.mark.slow
def test_sudoku_fails_without_the_weights_that_read_the_tape():
    program = tmagent.compile("sudoku").edited({"read.output": 0})
    with pytest.raises(tmagent.WeightsError):
        tmagent.run(program)


@pytest.mark.slow
def test_sort_and_factorial_work_at_size():
    numbers = random.Random(0).choices(range(-1000, 1000), k=200)
    result = tmagent.run("sort", " ".join(map(str, numbers)))
    assert result.tape == " ".join(map(str, sorted(numbers)))
    source = "def f(n): return n * f(n - 1) if n else 1\ndef main(text): return str(f(int(text)))"
    assert tmagent.run(translate(source), "100").tape == str(math.factorial(100))


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(MACHINE_DIRECTORY.glob("*.py")), ids=lambda path: path.stem)
def test_bundled_program_passes_its_examples_both_ways(path):
    machine = tmagent.load(path.stem)
    assert machine.tests
    for text, verdict, output in machine.tests:
        result = tmagent.run(machine, text)
        assert (result.verdict, result.tape) == (verdict, output or "")
        assert run_under_cpython(path.read_text("utf-8"), text) == (verdict, output or "")


@pytest.mark.slow
def test_program_survives_conversion_weight_files_windows_and_resuming(cli, tmp_path):
    (tmp_path / "reverse.py").write_text("def main(text):\n    return text[::-1] + text[2]\n")
    expected_tape = list("_ '#,*#")
    text = "*,#' _"
    cli("convert", "reverse.py", "-o", "reverse.tm")
    assert cli.json("run", "reverse.tm", "-i", text, "--check")["tapes"][0] == expected_tape
    cli("compile", "reverse.py", "-o", "weights.safetensors")
    report = cli.json("run", "reverse.py", "-i", text, "--weights", "weights.safetensors")
    assert report["tapes"][0] == expected_tape
    assert cli.json("run", "reverse.py", "-i", text, "--window", 16)["tapes"][0] == expected_tape
    cli("run", "reverse.py", "-i", "a", "--tape", "sqlite:run.db", "--max-steps", 3000, status=3)
    assert cli.json("resume", "sqlite:run.db", status=1)["state"] == "IndexError"
