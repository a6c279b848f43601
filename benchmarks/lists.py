"""`tmagent test` on a long list and on a class's submissions, as whole processes."""

import random
from pathlib import Path

import numpy as np
from numba import njit

import tmagent
from benchmarks.cases import create_five_state_strings
from benchmarks.table_loop import run_one_tape
from benchmarks.timing import (
    format_number,
    measure_alternately,
    measure_seconds,
    prepare_command,
    print_table,
)

_MACHINE_COUNT = 1_000_000
_STEP_LIMIT = 1_000


@njit
def _run_each_table(tables, cells, step_limit):
    step_count = 0
    for table in tables:
        cells[:] = 0
        step_count += run_one_tape(table, cells, 2, 0, step_limit, step_limit)
    return step_count


def _build_tables(strings: list[str]) -> np.ndarray:
    """Return a table for `run_one_tape` for table string, with a last state that has no rules."""
    text = "".join(strings).replace("_", "").replace("---", "1RF").encode()
    write, move, target = np.frombuffer(text, np.uint8).reshape(-1, 10, 3).transpose(2, 0, 1)
    tables = np.full((len(strings), 12, 3), -1, np.int32)
    moves = np.where(move == ord("R"), 1, -1)
    tables[:, :10] = np.stack([target - ord("A"), write - ord("0"), moves], axis=-1)
    return tables


def _write_submissions(directory: Path, count: int, seed: int) -> None:
    """Write variants of `binary_inc` with up to three mutations and six more states. Many loop."""
    rng = random.Random(seed)
    solution = tmagent.load("binary_inc")
    directory.mkdir()
    for number in range(count):
        rules = list(solution.rules)
        start = solution.start
        for index in rng.sample(range(len(rules)), rng.randrange(4)):
            mutations = {"next": rng.choice(solution.states), "move": (rng.choice("LRS"),)}
            rules[index] = rules[index]._replace(**dict([rng.choice(list(mutations.items()))]))
        for extra in range(rng.randrange(7)):
            rules.append(tmagent.Rule(f"wait{extra}", (None,), start, (None,), ("S",)))
            start = f"wait{extra}"
        machine = solution.replace(rules=rules, start=start, tests=())
        (directory / f"{number}.tm").write_text(tmagent.write_tm(machine))


def measure_lists(seed: int) -> None:
    """Time a list of machines against the table loop, and a directory of submissions."""
    strings = create_five_state_strings(_MACHINE_COUNT, seed)
    Path("list.txt").write_text("\n".join(strings))
    tables = _build_tables(strings)
    cells = np.zeros((1, 2 * _STEP_LIMIT + 1), np.uint8)
    step_count = _run_each_table(tables, cells, _STEP_LIMIT)
    one_job, two_jobs, loop = measure_alternately(
        prepare_command(f"test list.txt --max-steps {_STEP_LIMIT}"),
        prepare_command(f"test list.txt --max-steps {_STEP_LIMIT} --jobs 2"),
        lambda: measure_seconds(lambda: _run_each_table(tables, cells, _STEP_LIMIT)),
        round_count=2,
    )
    _write_submissions(Path("class"), 100, seed)
    graded = prepare_command("test class --against binary_inc --up-to 10")()
    description = f"{_MACHINE_COUNT:,} five-state machines, {format_number(step_count)} steps"
    rows = [
        [description, f"{one_job.seconds:.1f}", f"1/{one_job.seconds / loop:.1f}"],
        ["the same, `--jobs 2`", f"{two_jobs.seconds:.1f}", f"1/{two_jobs.seconds / loop:.1f}"],
        ["100 submissions, 2,047 inputs each", f"{graded.seconds:.1f}", ""],
    ]
    print_table(["`test` on", "Seconds", "Against the table loop"], rows)
