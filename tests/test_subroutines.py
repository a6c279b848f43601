"""The `call:` header."""

import pytest

import tmagent
from tmagent.errors import InputError
from tmagent.formats.load import load, parse
from tmagent.machine.reference import Interpreter

pytestmark = pytest.mark.filterwarnings("error")

REWIND = "back * -> back * L\nback _ -> halt _ R"


@pytest.fixture
def load_files(tmp_path):
    """Write the files, and load the first."""

    def write_and_load(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text, encoding="utf-8")
        return load(tmp_path / next(iter(files)))

    return write_and_load


def run(machine, text):
    interpreter = Interpreter(machine, text)
    return interpreter.run(1000), interpreter.steps, machine.join_symbols(interpreter.tapes[0])


def test_calls_run_in_sequence_and_take_no_step(load_files):
    machine = load_files(
        {
            "main.tm": "call: one lib/step -> two\ncall: two lib/step.tm -> accept",
            "lib/step.tm": "call: add binary_inc -> back\ncall: back rewind.tm -> halt",
            "lib/rewind.tm": REWIND,
        }
    )
    assert run(machine, "10") == ("accept", (4 + 3) + (6 + 2), "100")
    assert parse(tmagent.write_tm(machine)) == machine


@pytest.mark.parametrize("callee", ["palindrome", "anbncn"])  # a reject state, and a missing rule
def test_a_rejection_goes_to_the_other_state_or_else_rejects(callee):
    assert run(parse(f"call: q {callee} -> accept halt"), "ab")[0] == "halt"
    assert run(parse(f"call: q {callee} -> halt"), "ab")[0] == "reject"
    assert run(parse(f"call: q {callee} -> halt"), "")[0] == "halt"


def test_a_callee_gets_the_callers_blank_and_first_tapes():
    machine = parse("blank: □\nq *,* -> add *,x S,S\ncall: add binary_inc -> accept")
    run = Interpreter(machine, "11")
    assert (run.run(99), run.tapes) == ("accept", [["1", "0", "0"], ["x"]])
    assert set(machine.lines) == {2, 3}


def test_a_callee_can_be_in_another_format_and_call_an_oracle(load_files):
    files = {"main.tm": "call: q flip.txt -> accept", "flip.txt": "0 1 0 r 0\n0 0 1 r 0"}
    assert run(load_files(files), "10") == ("accept", 3, "01")
    assert tmagent.run(parse("call: q next_prime -> halt"), "111", engine="numpy").tape == "1011"


def test_a_file_can_wrap_the_bundled_machine_of_its_own_name(load_files):
    assert run(load_files({"binary_inc.tm": "call: q binary_inc -> halt"}), "1")[2] == "10"


def test_called_files_can_come_from_a_function():
    def read_called(path):
        if path != "class/ann/rewind.tm":
            raise InputError("no such member")
        return REWIND

    machine = parse("call: q rewind -> accept", None, "class/ann/main.tm", read_called)
    assert run(machine, "a") == ("accept", 2, "a")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("call: q main.tm -> accept", "cycle"),
        ("call: q other.tm -> accept", r"cycle: .*main\.tm -> .*other\.tm -> .*main\.tm"),
        ("call: q ../other.tm -> accept", "caller's directory or below"),
        ("call: q binary_ink -> accept", "did you mean 'binary_inc'"),
        ("call: q binary_inc accept", "STATE MACHINE -> NEXT"),
        ("call: q binary_inc -> don", "state 'don' has no rules"),
        ("call: q binary_inc -> accept\nq 0 -> q 0 R", "no other role or rules"),
        ("call: q universal -> p\np 0 -> p 0 R", "has 3 tapes"),
        ("call: q contains_square -> accept", "nondeterministic"),
        ("call: q power_of_two -> accept", "left-end: stay"),
        ("call: q bb2 -> p\np 0 -> p 0 R", "'0' is the blank of one machine only"),
    ],
)
def test_invalid_calls_are_refused_at_their_line(load_files, text, message):
    with pytest.raises(InputError, match=rf"(?s)\.tm:1:.*{message}"):
        load_files({"main.tm": text, "other.tm": "call: q main.tm -> accept"})


def test_a_link_or_an_absolute_path_cannot_leave_the_directory(load_files, tmp_path):
    (tmp_path / "solution.tm").write_text(REWIND)
    (tmp_path / "ann").mkdir()
    (tmp_path / "ann" / "link.tm").symlink_to(tmp_path / "solution.tm")
    for name in ("link.tm", tmp_path / "solution.tm"):
        with pytest.raises(InputError, match="caller's directory or below"):
            load_files({"ann/main.tm": f"call: q '{name}' -> accept"})


@pytest.mark.parametrize(("call_count", "message"), [(2, "500,000 rules"), (1, "32 levels")])
def test_nested_calls_cannot_grow_without_bound(load_files, call_count, message):
    depth = 40 if call_count == 1 else 25
    template = "call: a {0}.tm -> b\ncall: b {0}.tm -> halt"
    if call_count == 1:
        template = "call: a {0}.tm -> halt"
    files = {f"{level}.tm": template.format(level + 1) for level in range(depth)}
    with pytest.raises(InputError, match=message):
        load_files(files | {f"{depth}.tm": REWIND})
