"""Commands and exporters check their arguments, and an error destroys no file."""

from pathlib import Path

import pytest

import tmagent

BINARY_INC = tmagent.compile("binary_inc")


@pytest.mark.parametrize(
    "spec", ["python:f.py:f", "python:f:f", "cmd:python 'f.py'", "mcp:./f.py#f"]
)
def test_oracle_source_file_is_not_overwritten(tmp_path, monkeypatch, spec):
    from tmagent.cli.options import check_file_conflicts

    monkeypatch.chdir(tmp_path)
    Path("f.py").touch()
    with pytest.raises(tmagent.InputError, match="both read and written"):
        check_file_conflicts([], ["f.py"], tmagent.Options(oracles={"f": spec}))


@pytest.mark.parametrize(
    "command", ["test next_prime -o", "draw next_prime -o", "tradeoff next_prime --plot"]
)
def test_no_command_overwrites_its_oracle(cli, tmp_path, command):
    (tmp_path / "oracle.svg").write_text("a * -> accept * S")
    process = cli(*command.split(), "oracle.svg", "--oracle", "prime=machine:oracle.svg", status=2)
    assert "both read and written" in process.stderr


@pytest.mark.parametrize(("steps", "expected_start"), [(0, "earlier"), (2, '{"event": "access"')])
def test_input_error_keeps_earlier_trace_or_steps_taken(tmp_path, steps, expected_start):
    from tmagent.view.trace import open_json_trace

    (path := tmp_path / "t.jsonl").write_text("earlier")
    with (
        pytest.raises(tmagent.InputError),
        open_json_trace(path) as listener,
        tmagent.start(BINARY_INC) as agent,
    ):
        agent.listeners.append(listener)
        agent.advance(steps)
        raise tmagent.InputError("found late")
    assert path.read_text().startswith(expected_start)


def test_exporters_accept_names_and_controllers(tmp_path):
    from tmagent import controllers
    from tmagent.transformer.storage import load_model

    assert tmagent.circuit("binary_inc") == tmagent.circuit(BINARY_INC)
    tmagent.save_weights(model := controllers.stcon_model(), tmp_path / "c.npz")
    assert load_model(tmp_path / "c.npz").model.parameter_count == model.parameter_count
    with pytest.raises(tmagent.InputError, match="takes a Turing machine"):
        tmagent.circuit(model)


def test_repeated_option_is_rejected(cli):
    assert "--input is given twice" in cli("run", "bb2", "-i", 1, "-i", 0, status=2).stderr


@pytest.mark.parametrize("error", [RuntimeError, EOFError, KeyError])
def test_unexpected_exception_exits_with_status_4(monkeypatch, capsys, error):
    from tmagent.cli.main import main

    def raise_error(*_):
        raise error

    monkeypatch.setattr("tmagent.start", raise_error)
    monkeypatch.setattr("sys.argv", ["tmagent", "run", "bb2"])
    monkeypatch.setattr("warnings.showwarning", None)
    with pytest.raises(SystemExit) as exit_info:
        main()
    assert exit_info.value.code == 4 and "Traceback" not in capsys.readouterr().err
