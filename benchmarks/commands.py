"""Wall time and memory of whole commands."""

import random
from collections.abc import Callable, Iterator
from pathlib import Path

import networkx

import tmagent
from benchmarks.cases import create_random_machine
from benchmarks.timing import Usage, measure_alternately, prepare_command, print_table


def measure_commands(seed: int) -> None:
    """Measure typical commands, small and large."""
    Path("states.tm").write_text(tmagent.write_tm(create_random_machine(10_000, 2, 1, seed)))
    Path("symbols.tm").write_text(tmagent.write_tm(create_random_machine(4, 30, 1, seed)))
    Path("input.txt").write_text("".join(random.Random(seed).choices("01", k=10**7)))
    Path("walk.tm").write_text("a * -> a 1 R\n")
    networkx.write_edgelist(networkx.gnp_random_graph(200, 0.5, seed), "dense.edges", data=False)
    cycles = networkx.disjoint_union_all([networkx.cycle_graph(5)] * 10)
    networkx.write_edgelist(networkx.complement(cycles), "cycles.edges", data=False)
    jobs = {
        "`run binary_inc`": "run binary_inc",
        "`run bb5`": "run bb5",
        "`run`, 10⁷ input symbols": "run binary_inc --input-file input.txt",
        "`run`, 10⁸ cells written": "run walk.tm",
        "`verify`, 10,000 states": "verify states.tm",
        "`verify`, 30 symbols": "verify symbols.tm",
        "`oracle clique`, G(200, 0.5)": "oracle clique dense.edges",
        "`oracle clique`, the complement of ten 5-cycles": "oracle clique cycles.edges",
        "`oracle maximize`, 512 bits": f"oracle maximize --bound {2**512 - 1} --oracle root_two",
    }

    def measure_rows() -> Iterator[list[object]]:
        for name, command_line in jobs.items():
            [usage] = measure_alternately(prepare_command(command_line), round_count=2)
            yield [name, f"{usage.seconds:.1f}", f"{usage.megabytes:.0f}"]

    print_table(["Command", "Seconds", "MB"], measure_rows())


def measure_overheads(seed: int) -> None:
    """Compare the ways to observe a run with a plain run."""
    jobs = {
        "`run --check`": prepare_command("run bb5 --check"),
        "the live view": prepare_command("run bb5", terminal=True),
        "`draw`": prepare_command("draw bb5 -o drawn.png"),
        "`tradeoff`, five windows": prepare_command("tradeoff bb5 --window 1,4,16,64,256"),
    }
    baseline, *others = measure_alternately(
        prepare_command("run bb5"), *jobs.values(), round_count=3
    )
    rows = [
        [name, f"{usage.seconds / baseline.seconds:.1f}×"]
        for name, usage in zip(jobs, others, strict=True)
    ]
    print_table(["BB(5) with", "Time, against a plain run"], rows)


def measure_start_up(seed: int) -> None:
    """Compare the set-up of generated machines, and a whole Sudoku, with those of BB(5).

    Nothing is cached between processes, so each of these is also a first run.
    """
    first_steps = "--engine native --max-steps 10"
    Path("tapes.tm").write_text(tmagent.write_tm(create_random_machine(4, 2, 5, seed)))
    jobs = {"a random machine with 5 tapes": prepare_command(f"run tapes.tm {first_steps}")}
    sudoku = tmagent.load("sudoku")
    Path("generated.tm").write_text(tmagent.write_tm(sudoku))
    label = f"`sudoku` as a `.tm` file of {len(sudoku.rules):,} rules"
    jobs[label] = prepare_command(f"run generated.tm {first_steps}")
    _compare_commands("Ten native steps of", prepare_command(f"run bb5 {first_steps}"), jobs)
    jobs = {"`run sudoku`": prepare_command("run sudoku")}
    _compare_commands("Whole process", prepare_command("run bb5"), jobs)


def _compare_commands(
    title: str, baseline_job: Callable[[], Usage], jobs: dict[str, Callable[[], Usage]]
) -> None:
    baseline, *usages = measure_alternately(baseline_job, *jobs.values(), round_count=3)
    rows = [
        [name, f"{usage.seconds:.2f}", f"{usage.seconds / baseline.seconds:.1f}×"]
        for name, usage in {"BB(5)": baseline, **dict(zip(jobs, usages, strict=True))}.items()
    ]
    print_table([title, "Seconds", "Against BB(5)"], rows)
