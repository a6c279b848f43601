"""Runs that share one kernel have the same results as single runs."""

import random

import pytest
from strategies import random_machine

import tmagent
from tmagent.agent.batch import many
from tmagent.machine.reference import Interpreter


def summarize_result(result):
    return result.verdict, result.state, result.steps, result.accesses, result.tapes, result.loop


@pytest.fixture
def forbid_single_runs(monkeypatch):
    monkeypatch.setattr(many, "_run_single", lambda *job: pytest.fail(f"{job} was not batched"))


@pytest.mark.slow
@pytest.mark.parametrize("tapes", [1, 2])
@pytest.mark.parametrize(("limit", "stop_at_loop"), [(1, False), (700, False), (5000, True)])
def test_batched_results_equal_single_run_results(forbid_single_runs, tapes, limit, stop_at_loop):
    rng = random.Random(limit)
    candidates = (random_machine(rng, tapes) for _ in range(150))
    machines = [machine for machine in candidates if machine.start not in machine.final_states]
    network = tmagent.compile(machines[0]).network  # one size, since each takes a kernel
    same_size_machines = [
        machine for machine in machines if tmagent.compile(machine).network.config == network.config
    ][:10]
    jobs = [
        (machine, machine.join_symbols(rng.choices(machine.alphabet, k=length)))
        for machine in same_size_machines
        for length in (0, 3, 9)
    ]
    options = {"engine": "native", "max_steps": limit, "stop_at_loop": stop_at_loop}
    for job, result in zip(jobs, tmagent.run_many(jobs, **options), strict=True):
        assert summarize_result(result) == summarize_result(tmagent.run(*job, **options))
        reference = Interpreter(*job)
        assert result.verdict == reference.run(result.steps)
        assert result.tapes == reference.tapes


def test_loops_are_proved_in_batches(forbid_single_runs):
    machine = tmagent.parse("q 0 -> q 1 R\nq _ -> q 1 R\nq 1 -> back 1 L\nback * -> q * R")
    jobs = [(machine, "00"), (machine, "01")]
    results = tmagent.run_many(jobs, engine="native", max_steps=0, stop_at_loop=True)
    assert [(result.verdict, tuple(result.loop)) for result in results] == [
        ("limit", (1, 1)),
        ("limit", (2, 0)),
    ]


@pytest.mark.slow
def test_jobs_that_cannot_be_batched_run_singly():
    jobs = [("bb5", None), ("missing", None), ("bb5", "\ud800"), ("contains_square", None)]
    long_run, missing, invalid_text, nondeterministic = tmagent.run_many(
        jobs, engine="native", max_steps=2**21
    )
    assert long_run.verdict == "limit"
    assert long_run.steps == 2**21
    assert nondeterministic.verdict == "accept"
    assert isinstance(missing, tmagent.InputError)
    assert isinstance(invalid_text, tmagent.InputError)
