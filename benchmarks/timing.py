"""Time and memory measurements, and Markdown tables of them."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple


class Usage(NamedTuple):
    """The wall time and the peak memory of a process."""

    seconds: float
    megabytes: float


def measure_seconds(job: Callable[[], object]) -> float:
    """Return the wall time of one call of `job`."""
    start_time = time.perf_counter()
    job()
    return time.perf_counter() - start_time


def measure_alternately[T](*measures: Callable[[], T], round_count: int) -> list[T]:
    """Return the minimum of each of `measures`, interleaved so that noise affects them equally."""
    results = [[measure() for measure in measures] for _ in range(round_count)]
    return [min(column) for column in zip(*results, strict=True)]


def measure_step_rates(*jobs: Callable[[], int], round_count: int = 5) -> list[float]:
    """Return the best steps per second of each of `jobs`, which return their step counts."""

    def measure_seconds_per_step(job: Callable[[], int]) -> float:
        start_time = time.perf_counter()
        step_count = job()
        return (time.perf_counter() - start_time) / step_count

    return [
        1 / best
        for best in measure_alternately(
            *(partial(measure_seconds_per_step, job) for job in jobs), round_count=round_count
        )
    ]


# A child's peak memory starts from its parent's, so a small Python starts the command and reports.
_MEASURE_SCRIPT = """
import os, pty, resource, subprocess, sys, time
terminal, *command = sys.argv[1:]
start_time = time.perf_counter()
if terminal == "yes":
    parent_end, child_end = pty.openpty()
    child = subprocess.Popen(command, stdin=child_end, stdout=child_end, stderr=child_end)
    os.close(child_end)
    try:
        while os.read(parent_end, 2**16): pass
    except OSError:
        pass
else:
    devnull = subprocess.DEVNULL
    child = subprocess.Popen(command, stdin=devnull, stdout=devnull, stderr=devnull)
status = child.wait()
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - start_time, peak / (2**20 if sys.platform == "darwin" else 2**10))
sys.exit(status not in (0, 1, 3))
"""


def measure_python(*arguments: object, terminal: bool = False) -> Usage:
    """Run a new Python process with `arguments`, on a pseudo-terminal if `terminal`."""
    argv = ["yes" if terminal else "no", sys.executable, *map(str, arguments)]
    environment = os.environ | {"TERM": "xterm-256color", "COLUMNS": "80", "LINES": "24"}
    report = subprocess.check_output(
        [sys.executable, "-c", _MEASURE_SCRIPT, *argv], env=environment
    )
    return Usage(*map(float, report.split()))


def prepare_command(command_line: str, terminal: bool = False) -> Callable[[], Usage]:
    """Return a function that measures `tmagent` with this `command_line`."""
    return partial(measure_python, "-m", "tmagent", *command_line.split(), terminal=terminal)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is available."""
    print(f"| {' | '.join(header)} |\n|{' --- |' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()


def format_number(number: float) -> str:
    """Format `number` with three significant digits and a metric prefix."""
    for unit, size in ((" M", 1e6), (" k", 1e3)):
        if number >= size:
            return f"{number / size:.3g}{unit}"
    return f"{number:.3g}"
