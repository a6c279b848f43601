"""Steps per second of whole runs through the API, set-up included, against baselines."""

import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count

import tmagent
from benchmarks.cases import (
    BB5,
    Case,
    create_program_cases,
    create_random_machine,
    create_six_token_cases,
)
from benchmarks.other_runtimes import prepare_automata_lib_run, prepare_jax_run, prepare_onnx_run
from benchmarks.table_loop import prepare_table_run
from benchmarks.timing import format_number, measure_step_rates, print_table

_STEP_LIMIT = 10_000_000


def prepare_agent_run(
    program: tmagent.Program, step_limit: int, **options: object
) -> Callable[[], int]:
    """Return a function that runs `program`, natively by default, and returns the steps taken."""
    options = {"engine": "native"} | options
    return lambda: tmagent.run(program, max_steps=step_limit, **options).steps


def measure_six_tokens(seed: int) -> None:
    """Compare small machines with the table loop."""

    def measure_rows() -> Iterator[list[str]]:
        for case in create_six_token_cases(seed):
            yield _format_row(case.name, *_measure_case(case))
        # Random moves on several tapes defeat branch prediction, some seeds more than others.
        machines = (create_random_machine(8, 3, 4, seed + offset) for offset in range(5))
        rates = [_measure_case(Case("", machine, _STEP_LIMIT // 2)) for machine in machines]
        yield _format_row("4 tapes", *rates[0])
        yield _format_row("4 tapes, worst of five seeds", *min(rates, key=lambda r: r[0] / r[1]))

    print_table(["Machine", "Steps/s", "Share"], measure_rows())


def measure_programs(seed: int) -> None:
    """Compare compiled Python programs with a table loop over the same rules."""

    def measure_row(case: Case) -> list[str]:
        label = f"`{case.name}`: {case.machine.tapes} tapes, {len(case.machine.rules):,} rules"
        return _format_row(label, *_measure_case(case))

    print_table(["Program", "Steps/s", "Share"], map(measure_row, create_program_cases(seed)))


def measure_runtimes(seed: int) -> None:
    """Compare the native engine with other runtimes on the same weights."""
    compiled = tmagent.compile(BB5)

    def measure_row(name: str, program: tmagent.Program, step_limit: int) -> list[object]:
        native, numpy, onnx, jax = measure_step_rates(
            prepare_agent_run(program, step_limit),
            prepare_agent_run(program, 1000, engine="numpy"),
            prepare_onnx_run(program, 10_000),
            prepare_jax_run(program, 10_000),
        )
        lead = f"{native / max(onnx, jax):,.0f}×"
        return [name, *map(format_number, (native, numpy, onnx, jax)), lead]

    trained = tmagent.train(BB5, seed=seed).program
    rows = [measure_row("compiled", compiled, 50_000_000), measure_row("trained", trained, 200_000)]
    print_table(["Weights", "Native", "numpy", "ONNX Runtime", "`jax.jit`", "Lead"], rows)
    [rate] = measure_step_rates(prepare_automata_lib_run(compiled.machine, 50_000))
    print(f"automata-lib, with no transformer, takes {format_number(rate)} steps a second.\n")


def measure_windows(seed: int) -> None:
    """Compare both policies at several window sizes with the table loop."""

    def measure_row(name: str, machine: tmagent.Machine, window: int) -> list[object]:
        program = tmagent.compile(machine, window=window)
        jobs = [prepare_agent_run(program, _STEP_LIMIT, policy=each) for each in ("fixed", "lazy")]
        baseline_job = prepare_table_run(machine, _STEP_LIMIT)
        baseline, *rates = measure_step_rates(baseline_job, *jobs, round_count=4)
        return [name, *(_format_share(rate, baseline) for rate in rates)]

    settings = [(f"{window:,}", tmagent.load(BB5), window) for window in (16, 128, 1024, 16_384)]
    settings.append(("16, on 10,000 states", create_random_machine(10_000, 2, 1, seed), 16))
    print_table(["l", "`fixed`", "`lazy`"], (measure_row(*each) for each in settings))


def measure_backends(seed: int) -> None:
    """Time BB(5) on the tape backends other than memory."""
    if not shutil.which("redis-server"):
        raise SystemExit("this section needs redis-server on the PATH")
    run_numbers = count()

    def measure_row(urls: Iterable[str], window: int | None, policy: str | None) -> list[object]:
        program = tmagent.compile(BB5, window=window)
        step_limit = min(2000 * (window or 1), 1_000_000)

        def run_on_tape(url: str) -> int:
            tape = url.format(next(run_numbers))
            return prepare_agent_run(program, step_limit, tape=tape, policy=policy)()

        rates = measure_step_rates(*(partial(run_on_tape, url) for url in urls), round_count=3)
        return [f"{window:,}, `{policy}`" if window else "six tokens", *map(format_number, rates)]

    contexts = [(None, None), (16, "fixed"), (16, "lazy"), (1024, "fixed"), (1024, "lazy")]
    with _start_redis() as redis_url:
        urls = "vector", "sqlite:run{}.db", redis_url + "?name=run{}"
        rows = (measure_row(urls, *context) for context in contexts)
        print_table(["Context", "vector", "SQLite", "Redis"], rows)


def _measure_case(case: Case) -> list[float]:
    """Return the steps per second of the native engine and of the table loop."""
    jobs = (
        prepare_agent_run(tmagent.compile(case.machine), case.step_limit),
        prepare_table_run(case.machine, case.step_limit),
    )
    assert jobs[0]() == jobs[1](), "both must take the same number of steps"
    return measure_step_rates(*jobs, round_count=4)


def _format_row(name: str, rate: float, baseline: float) -> list[str]:
    return [name, format_number(rate), _format_share(rate, baseline)]


def _format_share(rate: float, baseline: float) -> str:
    return f"1/{baseline / rate:.1f}"


@contextmanager
def _start_redis() -> Iterator[str]:
    """Run a Redis server on loopback within the block, and yield its URL."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        time.sleep(0.5)
        try:
            yield f"redis://127.0.0.1:{port}/0"
        finally:
            server.terminate()
