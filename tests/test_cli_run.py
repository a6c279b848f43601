"""`run` and `compile`, as users type them."""

import json
import signal
import subprocess
import sys
import time

import pytest

import tmagent
from tmagent.view.results import describe_missing_rule

COMMAND = [sys.executable, "-m", "tmagent"]


def test_run_prints_the_verdict_and_tape(cli):
    lines = cli("run", "binary_inc", "--input", "111").stdout.splitlines()
    assert lines[:2] == ["accept after 8 steps, in state done", "tape: 1000"]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("q a -> q b R\nq _ -> accept _ S", "no rule for state q reading c"),
        ("q * -> q b R\nq c -> stuck", "no rule for state q reading c"),
        ("q a,_ -> q *,x R,S", "no rule for state q reading c,x"),
        ("left-end: stay\nq a -> q b R", "no rule for state q reading c"),
        (
            "left-end: reject\nq a -> r a R\nr c -> s c L\ns a -> accept a L",
            "state s reading a cannot move left from the first cell",
        ),
        ("q a -> reject a R", None),
    ],
)
def test_the_symbol_without_a_rule_is_named(source, expected):
    with tmagent.start(tmagent.parse(source), "ac", engine="numpy") as agent:
        agent.finish()
        assert describe_missing_rule(agent) == expected


def test_left_end_makes_the_tape_one_way(cli, tmp_path):
    (tmp_path / "m.tm").write_text("q a -> r b L\nr b -> accept b S")
    assert "no rule for state r reading _" in cli("run", "m.tm", "-i", "a", status=1).stdout
    assert cli.json("run", "m.tm", "-i", "a", "--left-end", "stay")["verdict"] == "accept"


@pytest.mark.slow
def test_a_python_program_prints_its_output_or_its_exception(cli, tmp_path):
    (tmp_path / "p.py").write_text("def main(text):\n    return text[1] + '\\n' + text\n")
    assert cli("run", "p.py", "-i", "ab").stdout.splitlines()[1:4] == ["output:", "b", "ab"]
    lines = cli("run", "p.py", "-i", "a", status=1).stdout.splitlines()
    assert lines[1].startswith("p.py:2: IndexError") and "return text[1]" in lines[2]
    assert "the nearest is line 2" in cli("run", "p.py", "--break", "9", status=2).stderr


def test_json_has_the_documented_keys(cli):
    result = cli.json("run", "1RB1LB_1LA0LC_1RZ1LD_1RD0RA")
    assert result["tapes"] == [["1", None, *"111111111111"]]
    expected = {"verdict": "halt", "state": "Z", "steps": 107, "accesses": 107, "oracle_calls": 0}
    assert result.items() >= (expected | {"context_tokens": 6, "marks": 13}).items()
    assert {"engine", "seconds"} <= result.keys()


def test_exit_status_distinguishes_reject_limit_and_bad_input(cli):
    assert "no rule reads" in cli("run", "binary_inc", "--input", "12", status=1).stderr
    assert "limit" in cli("run", "bb5", "--max-steps", 10, status=3).stdout
    assert "binary_inc" in cli("run", "binary_ink", status=2).stderr


@pytest.mark.parametrize("arguments", [["run", "binary_inc", "--json"], ["--help"]])
def test_short_commands_do_not_load_the_native_engine(arguments):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "typer" in imported
    assert "llvmlite" not in imported


@pytest.mark.parametrize("name", ["product", "bb3"])
def test_the_trace_holds_the_apis_events(cli, tmp_path, name):
    cli("run", name, "--window", 3, "--trace", "t.jsonl")
    lines = [json.loads(line) for line in (tmp_path / "t.jsonl").read_text().splitlines()]
    events = list(tmagent.start(name, window=3).events())
    kinds = {"Access": "access", "Step": "step", "OracleCall": "oracle_call"}
    for line, event in zip(lines, events, strict=True):
        expected = json.loads(json.dumps(vars(event))) | {"event": kinds[type(event).__name__]}
        assert line | {"seconds": 0} == expected | {"seconds": 0}


def test_a_huge_tape_is_abbreviated(cli, tmp_path):
    (tmp_path / "walk.tm").write_text("a * -> a 1 R")
    output = cli("run", "walk.tm", "--max-steps", 300, status=3).stdout
    assert "…" in output
    assert "300 cells" in output


def test_markup_and_escape_codes_in_symbols_are_printed_literally(cli, tmp_path):
    (tmp_path / "m.tm").write_text("'[red]' _ -> b '[bold]' R\nb _ -> halt '\x1b[2J' R\n")
    output = cli("run", "m.tm").stdout
    assert "[bold] \\x1b[2J" in output


def test_an_output_never_replaces_an_input(cli, tmp_path):
    (tmp_path / "m.tm").write_text("a * -> halt 1 R")
    cli("run", "m.tm", "--trace", "m.tm", status=2)
    assert (tmp_path / "m.tm").read_text() == "a * -> halt 1 R"


def test_ctrl_c_reports_the_steps_taken(tmp_path):
    command = [*COMMAND, "run", "bb5", "--json", "--engine", "numpy", "--trace", "t.jsonl"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        while not any(temporary_path.stat().st_size for temporary_path in tmp_path.iterdir()):
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        result = json.loads(process.stdout.read())
    assert (process.returncode, result["verdict"]) == (130, "interrupted")
    assert len((tmp_path / "t.jsonl").read_text().splitlines()) == 2 * result["steps"] > 0


def test_compile_shows_the_layout_and_layers(cli):
    output = cli("compile", "binary_inc").stdout
    assert all(word in output for word in ("next_state", "transition", "non-zero"))
    summary = cli.json("compile", "palindrome_two_tapes", "--window", 8)
    assert (summary["attention_layers"], summary["heads"], summary["dtype"]) == (4, 2, "float32")
    assert summary["context_tokens"] == 4 * 8 + summary["rule_tokens"] + 2
    assert max(stop for _, stop in summary["layout"].values()) == summary["d_model"]


def test_compile_converts_a_weight_file(cli, tmp_path):
    tmagent.save_weights(tmagent.compile("bb2").edited({"read.output": 0}), tmp_path / "a.npz")
    cli("compile", "bb2", "--weights", "a.npz", "-o", "b.safetensors")
    assert not tmagent.load_weights(tmp_path / "b.safetensors").tensors()["read.output"].any()
    refused = cli("compile", "bb2", "--weights", "a.npz", "--rotation", 0, status=2)
    assert "--rotation is not for --weights" in refused.stderr


def test_an_unknown_word_in_an_input_with_spaces_is_explained(cli, tmp_path):
    (tmp_path / "m.tm").write_text("a 0|1 -> a ONE R")
    assert "each word is one symbol" in cli("run", "m.tm", "-i", "10 1").stderr
