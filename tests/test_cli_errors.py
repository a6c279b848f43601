"""Invalid input and system failures at the command line: error messages and exit statuses."""

import json
import os
import random
import re
import resource
import signal
import subprocess
import sys
import warnings
from importlib.metadata import version
from pathlib import Path

import pytest
from typer.main import get_command

import tmagent
from tmagent.cli.app import app
from tmagent.cli.main import main

COMMAND = [sys.executable, "-m", "tmagent"]
MACHINE = "input: 11\nq 1 -> q 0 R\nq _ -> accept 1 S\n"
SPECIAL_NAMES_MACHINE = (
    "name: '[/bold] $a^$'\naccept: '[/x]'\ninput: [bold] 漢字 \x1b[2J\n"
    "'\x1b[31m' [bold] -> q '\"' R\nq * -> q * R\nq _ -> '[/x]' 😀 L\ntest: [bold] -> accept\n"
)


@pytest.fixture
def call_main(tmp_path, monkeypatch, capsys):
    """Return a function that runs a command line in this process and returns (stdout, stderr).

    The working directory holds m.tm.
    """
    monkeypatch.chdir(tmp_path)
    Path("m.tm").write_text(MACHINE)

    def run(line, status=0):
        monkeypatch.setattr(sys, "argv", ["tmagent", *line.split()])
        with warnings.catch_warnings(), pytest.raises(SystemExit) as caught:
            main()
        streams = capsys.readouterr()
        assert (caught.value.code or 0) == status, (line, streams)
        return streams

    return run


def iter_commands(command, words=""):
    yield words
    for name, child in getattr(command, "commands", {}).items():
        yield from iter_commands(child, f"{words} {name}")


def test_every_help_has_an_example_and_no_python_types(call_main):
    commands = list(iter_commands(get_command(app)))
    assert " oracle clique" in commands
    for words in commands:
        help_text = " ".join(call_main(f"{words} --help").out.split())
        assert f"Example: tmagent{words}" in help_text
        assert not re.search(r"<\w|\[\[|x[<>]=|\{[A-Z]", help_text)


def test_version(call_main):
    assert call_main("--version").out == f"tmagent {version('tmagent')}\n"


def test_shell_completion(call_main, monkeypatch):
    monkeypatch.setenv("_TMAGENT_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "tmagent oracle cl")
    monkeypatch.setenv("COMP_CWORD", "2")
    assert call_main("").out.split() == ["clique"]


def create_huge_file(path):
    path.touch()
    os.truncate(path, 2**31)


UNREADABLE_FILE_FACTORIES = {
    "missing": lambda path: None,
    "directory": Path.mkdir,
    "loop": lambda path: path.symlink_to(path),
    "binary": lambda path: path.write_bytes(random.Random(0).randbytes(999)),
    "utf16": lambda path: path.write_text(MACHINE, encoding="utf-16"),
    "huge": create_huge_file,
}


@pytest.mark.parametrize("name", UNREADABLE_FILE_FACTORIES)
def test_an_unreadable_file_is_named(call_main, name):
    UNREADABLE_FILE_FACTORIES[name](Path(name))
    for line in (
        "run {}",
        "convert {}",
        "run m.tm --input-file {}",
        "verify m.tm --weights {}",
        "test m.tm --cases {}",
        "oracle clique {}",
        "resume sqlite:{}",
    ):
        out, err = call_main(line.format(name), 2)
        assert not out
        assert err.startswith("error: ")
        assert name in err


def test_an_endless_file_is_not_read_to_its_end(call_main):
    assert "1 could not run" in call_main("test /dev/zero", 1).out


@pytest.mark.parametrize("suffix", [".safetensors", ".npz"])
def test_truncated_weight_file_is_refused(call_main, suffix):
    path = Path("w" + suffix)
    call_main(f"compile m.tm -o {path}")
    for size in (path.stat().st_size // 2, 0):
        os.truncate(path, size)
        assert "not a usable weight file" in call_main(f"run m.tm --weights {path}", 2).err


@pytest.mark.parametrize(
    "line",
    [
        "run m.tm --trace {}.jsonl",
        "run m.tm --record {}.npz",
        "compile m.tm -o {}.safetensors",
        "draw m.tm -o {}.dot",
        "convert m.tm -o {}.tm",
        "test m.tm -o {}.csv",
    ],
)
def test_unwritable_output_is_an_error(call_main, line):
    Path(line.format("directory").split()[-1]).mkdir()
    for stem in ("directory", "missing/file", "x" * 300):
        assert "cannot write it" in call_main(line.format(stem), 2).err


@pytest.mark.parametrize(
    "line",
    [
        "run m.tm --trace ./m.tm",
        "run m.tm --tape sqlite:new.db --trace new.db",
        "run m.tm --trace new.npz --record new.npz",
        "run next_prime --oracle prime=machine:m.tm --trace m.tm",
        "resume sqlite:m.tm --trace m.tm",
        "compile m.npz -o m.npz",
        "test m.tm -o new.csv -o new.csv",
        "oracle clique m.npz --save-weights m.npz",
        "oracle clique karate --weights m.npz --trace m.npz",
    ],
)
def test_an_output_never_replaces_another_file_of_the_command(call_main, line):
    Path("m.npz").write_text("1 2")
    assert "written" in call_main(line, 2).err
    files = {path.name: path.read_text() for path in Path().iterdir()}
    assert files == {"m.tm": MACHINE, "m.npz": "1 2"}


def test_huge_numeric_options_work_or_are_refused(call_main):
    huge_number = "9" * 30
    assert json.loads(call_main(f"run m.tm --max-steps {huge_number} --json").out)["steps"] == 3
    for line in ("run m.tm --window", "inspect m.tm --step", "test m.tm --jobs"):
        assert call_main(f"{line} {huge_number}", 2).err.startswith("error: ")


def test_names_are_neither_markup_nor_escape_codes(call_main):
    Path("m.tm").write_text(SPECIAL_NAMES_MACHINE, encoding="utf-8")
    assert 'state [/x]\ntape: " 漢字 \\x1b[2J 😀\n' in call_main("run m.tm").out
    for line in ("run m.tm --live", "compile m.tm", "inspect m.tm", "test m.tm"):
        assert "\x1b" not in "".join(call_main(line))
    call_main("convert m.tm -o copy.tm")
    assert tmagent.run("copy.tm").tapes == tmagent.run("m.tm").tapes


@pytest.mark.parametrize(
    ("text", "steps", "tapes"),
    [
        ("start: halt\n", 0, [[]]),
        ("start: accept\ninput: 1\n", 0, [["1"]]),
        ("q {} -> halt {} {}".format(*(",".join(c * 16) for c in "*1R")), 1, [["1"]] * 16),
        (
            "input: s1 s1999\n" + "".join(f"q s{n} -> q s{n + 1} R\n" for n in range(2000)),
            2,
            [["s2", "s2000"]],
        ),
    ],
    ids=["no rules", "starts at its end", "16 tapes", "2000 symbols"],
)
def test_machines_of_extreme_sizes_run(call_main, text, steps, tapes):
    Path("m.tm").write_text(text)
    result = json.loads(call_main("run m.tm --json").out)
    assert (result["steps"], result["tapes"]) == (steps, tapes)


def test_ctrl_c_while_compiling_does_not_compile_again(call_main, monkeypatch):
    attempts = []

    def raise_interrupt(*_, **__):
        attempts.append(1)
        raise KeyboardInterrupt

    monkeypatch.setattr(
        "tmagent.engines.weights.CompiledWeightsEngine._compile_kernel", raise_interrupt
    )
    assert (
        json.loads(call_main("run bb5 --engine native --json", 130).out)["verdict"] == "interrupted"
    )
    assert len(attempts) == 1


def run_command(line, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.run([*COMMAND, *line.split()], timeout=120, **options)


def make_slow_param(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("line", "stream"),
    [
        ("convert bb2", "stdout"),
        ("run missing", "stderr"),
        make_slow_param("run bb2", "stdout"),
        make_slow_param("run bb2 --json", "stdout"),
        make_slow_param("test bb2", "stdout"),
        make_slow_param("--help", "stdout"),
    ],
)
def test_closed_pipe_exits_silently_with_status_141(line, stream):
    reader, writer = os.pipe()
    os.close(reader)
    process = run_command(line, **{stream: writer})
    os.close(writer)
    assert process.returncode == 141
    assert not (process.stdout or process.stderr)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_full_standard_output_is_an_error():
    with Path("/dev/full").open("w") as full:
        process = run_command("convert bb2", stdout=full)
    assert process.returncode == 2
    assert process.stderr == "error: [Errno 28] No space left on device\n"


@pytest.mark.slow
@pytest.mark.parametrize("line", ["compile bb2 -o", "run bb2 --trace", "run bb2 --record"])
def test_a_full_disk_keeps_the_earlier_file(tmp_path, line):
    (tmp_path / "old.npz").write_text("old")
    process = run_command(
        f"{line} old.npz",
        cwd=tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64)),
    )
    assert process.returncode == 2
    assert "cannot write it" in process.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.slow
def test_a_command_that_loads_torch_reports_no_leaks_at_exit(cli):
    pytest.importorskip("torch")
    assert "leaked" not in cli("train", "bb2", "--max-updates", 1, status=1).stderr


def test_ctrl_c_during_imports_exits_with_status_130(tmp_path):
    (tmp_path / "typer.py").write_text(f"import signal; signal.raise_signal({signal.SIGINT:d})")
    process = run_command("run bb2", cwd=tmp_path)
    assert (process.returncode, process.stderr) == (130, "")
