"""Replayed counts against real runs, and the optimum against an exhaustive search."""

import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import machines

import tmagent
from tmagent.machine.reference import Interpreter
from tmagent.studies.tradeoff import rows as rows_module
from tmagent.studies.tradeoff.rows import tradeoff


def get_replayed_rows(*arguments, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rows_module, "_MAX_REAL_RUN_TOKENS", -1)
        return tradeoff(*arguments, **options)


def assert_replay_equals_real_runs(machine, windows, engine="numpy", **options):
    six_token_row, *rows = get_replayed_rows(machine, windows=windows, engine=engine, **options)
    assert six_token_row.accesses == six_token_row.steps
    for row in rows:
        result = tmagent.run(
            machine, window=row.window, policy=row.policy, engine=engine, **options
        )
        assert row.replayed
        assert (row.steps, row.accesses) == (result.steps, result.accesses)
        assert row.context_tokens == result.context_tokens
        assert row.optimum <= row.accesses <= row.bound


@settings(max_examples=15)
@given(machines(), st.integers(1, 4))
def test_replay_equals_real_runs(machine, window):
    assert_replay_equals_real_runs(machine, window, max_steps=50)


@pytest.mark.parametrize("machine", ["product", "next_prime"])
def test_replay_follows_oracle_calls(machine):
    assert_replay_equals_real_runs(machine, [2, 3])


@pytest.mark.slow
@pytest.mark.parametrize("machine", ["bb5", "universal", "next_prime"])
def test_compiled_replay_equals_real_runs(machine):
    assert_replay_equals_real_runs(machine, [1, 3, 16], engine="native", max_steps=200_000)


@settings(max_examples=25)
@given(machines(), st.integers(1, 3))
def test_optimum_is_the_fewest_windows_that_cover_the_run(machine, window):
    rows = get_replayed_rows(machine, windows=window, max_steps=30, engine="numpy")
    reference = Interpreter(machine)
    heads = [tuple(reference.heads)]
    for _ in range(rows[0].steps):
        reference.step()
        heads.append(tuple(reference.heads))

    def measure_span(first, last):
        return max(max(tape) - min(tape) + 1 for tape in zip(*heads[first : last + 1], strict=True))

    for row in rows:
        min_window_counts = [0]
        for last in range(1, len(heads)):
            min_window_counts.append(
                1
                + min(
                    min_window_counts[start]
                    for start in range(last)
                    if measure_span(start, last) <= row.cells
                )
            )
        assert row.optimum == min_window_counts[-1]


@pytest.mark.slow
def test_lazy_policy_needs_fewer_accesses_than_fixed_on_bb5():
    rows = {(row.policy, row.window): row for row in tradeoff("bb5", windows=[16, 64])}
    for window in 16, 64:
        assert rows["fixed", window].accesses == -(-47_176_870 // window)
        assert rows["fixed", window].accesses >= 2.5 * rows["lazy", window].accesses


def test_short_runs_are_not_replayed(cli):
    rows = cli.json("tradeoff", "--window", "8", "--engine", "numpy")
    assert [(row["window"], row["policy"]) for row in rows] == [
        (None, "six"),
        (8, "fixed"),
        (8, "lazy"),
    ]
    assert [row["accesses"] for row in rows] == [107, 14, 1]
    assert not any(row["replayed"] for row in rows)


def test_edited_or_windowed_programs_are_refused():
    program = tmagent.compile(tmagent.load("bb2"))
    edited = program.edited({f"{program.model.layers[0].name}.query": 0})
    for weights in edited, tmagent.compile(program.machine, window=2):
        with pytest.raises(tmagent.InputError, match="compiles weights for each window"):
            tradeoff(weights, windows=2)


def test_a_short_run_does_not_load_llvm():
    code = "from tmagent.studies.tradeoff.rows import *; import sys; tradeoff('bb2')"
    subprocess.run(
        [sys.executable, "-c", f"{code}; sys.exit('llvmlite' in sys.modules)"], check=True
    )


def test_bound_oracle_is_called_by_only_one_run():
    queries = []
    [(_, name)] = tmagent.load("next_prime").queries
    tradeoff("next_prime", "1", oracles={name: lambda query: queries.append(query) or True})
    assert queries == ["10"]


@pytest.mark.slow
def test_replayed_rows_are_labelled_and_plotted(cli, tmp_path):
    pytest.importorskip("matplotlib")
    process = cli("tradeoff", "bb5", "--max-steps", 50_000, "--plot", "t.png")
    assert "replayed" in process.stdout
    assert "stopped at --max-steps after 50,000 steps" in process.stdout
    assert (tmp_path / "t.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("window", ["0", "a", "1,024", "99999"])
def test_bad_windows_are_refused(cli, window):
    assert "window" in cli("tradeoff", "--window", window, status=2).stderr


def test_timing_on_sqlite_leaves_the_directory_unchanged(tmp_path):
    (tmp_path / "run.db").write_text("mine")
    rows = tradeoff("bb3", windows=2, tape=f"sqlite:{tmp_path}/run.db", engine="numpy")
    assert all(row.seconds > 0 and not row.replayed for row in rows)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("run.db", "mine")]


def test_timing_on_redis_leaves_the_server_unchanged(redis_url):
    import redis

    tmagent.run("bb3", tape=redis_url, max_steps=5, engine="numpy")
    with redis.Redis.from_url(redis_url) as server:
        before = {key: server.hgetall(key) for key in server.scan_iter()}
        rows = tradeoff("bb3", windows=2, tape=redis_url, engine="numpy")
        assert all(row.seconds > 0 for row in rows)
        assert {key: server.hgetall(key) for key in server.scan_iter()} == before
