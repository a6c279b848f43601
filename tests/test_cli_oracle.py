"""`tmagent oracle`, as a user runs it."""

import json

import pytest
import safetensors.numpy

from tmagent.cli.oracle import _parse_bound
from tmagent.errors import InputError

slow = pytest.mark.slow

STCON = ("oracle", "stcon", "one_way", "--source", 1, "--target", 10)


def test_clique_with_the_live_view(cli):
    process = cli("oracle", "clique", "karate", "--live")
    assert process.stdout.startswith("the largest clique has size 5\n")
    assert "low 0, high 34, middle 17" in process.stderr and "clique 17 → 0" in process.stderr


def test_stcon_with_json_and_a_trace(cli, tmp_path):
    result = cli.json(*STCON, "--trace", "t.jsonl")
    assert (result["answer"], result["oracle_calls"], result["rounds"]) == (True, 4, 4)
    events = [json.loads(line) for line in (tmp_path / "t.jsonl").read_text().splitlines()]
    assert [len(event["query"]) for event in events[1::2]] == [144] * 4
    assert [event["round"] for event in events[::2]] == [0, 1, 2, 3, 4]


def test_saved_weights_can_be_edited_and_run(cli, tmp_path):
    assert cli.json(*STCON, "--save-weights", "w.safetensors")["answer"] is True
    tensors = safetensors.numpy.load_file(tmp_path / "w.safetensors")
    tensors["query.output"] = tensors["query.output"] * 0
    safetensors.numpy.save_file(tensors, tmp_path / "w.safetensors")
    assert cli.json(*STCON, "--weights", "w.safetensors")["answer"] is False


@slow
def test_unroll_respects_direction_and_keeps_names_as_text(cli, tmp_path):
    (tmp_path / "g.csv").write_text("from,to\n[bold]a,b\nb,c\n")
    command = ("oracle", "unroll", "g.csv", "-s", "c", "-t", "[bold]a")
    output = cli(*command).stdout
    assert output.startswith("no: [bold]a cannot be reached from c\n")
    assert "m·N·p = 16 × 4 × 32 = 2,048 bits" in output
    result = cli.json(*command, "--undirected")
    assert result["answer"] is result["agree"] is True


@slow
def test_maximize_with_a_python_function(cli, tmp_path):
    (tmp_path / "tools.py").write_text("def fits(k): return int(k) ** 2 <= 2000")
    command = ("oracle", "maximize", "--oracle", "python:tools:fits", "--bound")
    result = cli.json(*command, "2^64-1")
    assert (result["answer"], result["oracle_calls"]) == (44, 64)
    result = cli.json(*command, 50, "--parallel", "--noise", 0.1, "--seed", 0)
    assert (result["answer"], result["rounds"]) == (44, 1) and result["repeats"] > 1
    assert "budget of 3" in cli(*command, 50, "--max-calls", 3, status=4).stderr
    assert "over the limit of 1" in cli(*command, 50, "--max-query", 1, status=4).stderr


@slow
def test_an_output_never_replaces_the_graph(cli, tmp_path):
    (tmp_path / "g.txt").write_text("a b\n")
    assert "is both read" in cli("oracle", "clique", "g.txt", "--trace", "g.txt", status=2).stderr
    assert (tmp_path / "g.txt").read_text() == "a b\n"


@slow
def test_columns_and_header_options_resolve_an_ambiguous_edge_list(cli, tmp_path):
    (tmp_path / "games.csv").write_text("round,white,black\n1,2,3\n2,3,4\n3,4,2\n")
    assert "--columns" in cli("oracle", "clique", "games.csv", status=2).stderr
    assert cli.json("oracle", "clique", "games.csv", "--columns", "white, black")["answer"] == 3
    assert cli.json("oracle", "clique", "games.csv", "--columns", "2,3")["answer"] == 3
    (tmp_path / "pairs.csv").write_text("child,parent\nida,max\n")
    command = ("oracle", "stcon", "pairs.csv", "-s", "ida", "-t", "max")
    assert "--header" in cli(*command, status=2).stderr
    assert cli.json(*command, "--header")["nodes"] == 2
    assert cli.json(*command, "--no-header")["nodes"] == 4


def test_bound_accepts_separators_and_powers():
    for text in ("1000", "1,000", "1_000", "1E3", "10^3", "10**3", "1001 - 1"):
        assert _parse_bound(text) == 1000
    for text in ("-1", "1.5", "1,5", "many", "9^9999"):
        with pytest.raises(InputError):
            _parse_bound(text)
