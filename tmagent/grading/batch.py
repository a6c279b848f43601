"""`run_batch`, the Python interface of `tmagent test`."""

import copy
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, get_args, override

from tmagent.errors import InputError, check_name, check_range
from tmagent.files import PathLike
from tmagent.grading.cases import GradingCase, read_cases
from tmagent.grading.collection import find_machines
from tmagent.grading.grader import DEFAULT_MAX_STEPS, Grader
from tmagent.grading.results import Report
from tmagent.grading.scheduling import ReportChunks, grade_in_process, grade_on_workers
from tmagent.grading.solution import Solution, SolutionOptions, run_solution
from tmagent.grading.workers import MAX_JOBS, DaskPool, LocalPool
from tmagent.machine.model import Case, Comparison, LeftEnd, Machine
from tmagent.options import Options
from tmagent.view.text import format_count

_DEFAULT_OPTIONS = Options(max_steps=DEFAULT_MAX_STEPS)


class Batch(Iterator[Report]):
    """An iterator of reports. Machines are graded a chunk at a time, as reports are requested.

    Attributes:
        chunks: The same reports, as lists. Iterate over either the batch or this.
        solution: The solution's cases, if there is a solution.
        description: What is compared and on which inputs. None if machines run their own tests.
    """

    def __init__(
        self, chunks: ReportChunks, solution: Solution | None, description: str | None
    ) -> None:
        self.chunks = chunks
        self.solution = solution
        self.description = description
        self._reports = chain.from_iterable(chunks)

    @override
    def __next__(self) -> Report:
        return next(self._reports)

    def close(self) -> None:
        """Cancel the remaining work, and release the workers."""
        self.chunks.close()


def run_batch(
    paths: PathLike | Iterable[PathLike],
    cases: PathLike | Iterable[Case | GradingCase] | None = None,
    *,
    against: Machine | PathLike | None = None,
    up_to: int | None = None,
    alphabet: str | None = None,
    input_pattern: str | None = None,
    compare: Comparison | None = None,
    left_end: LeftEnd | None = None,
    accept: Iterable[str] = (),
    reject: Iterable[str] = (),
    diagnose: bool = False,
    jobs: int = 1,
    scheduler: str | None = None,
    ignore: Iterable[PathLike] = (),
    options: Options = _DEFAULT_OPTIONS,
    **changes: Any,
) -> Batch:
    """Run many machines on their cases, as `tmagent test` does.

    Without `cases` or `against`, each machine runs its own tests, or else its own input.

    >>> [report.status for report in run_batch(["binary_inc", "1RB1LB_1LA1RZ"])]
    ['passed', 'ran']

    Args:
        paths: Machines, directories, zip archives and lists of bbchallenge strings.
        cases: A case table's path, or the cases themselves.
        against: A solution, whose results on all short valid inputs are the expected ones.
        up_to: The maximum number of symbols in those inputs.
        alphabet: Their symbols, such as "01". It overrides the solution's `input-alphabet`.
        input_pattern: A regular expression that they match. It overrides `input-pattern`.
        compare: `verdicts`, `tapes` or `language`. It overrides the solution's `compare`.
        left_end: Gives every machine a one-way tape, on which a move left from the first cell
            does this: `stay` or `reject`.
        accept: States in which halting counts as accepting.
        reject: States in which halting counts as rejecting.
        diagnose: Whether each failed report gets a `diagnosis` of its shortest counterexample.
        jobs: The number of local processes.
        scheduler: The address of a Dask scheduler to use instead.
        ignore: Files and directories to leave out when a directory is searched.
        options: The options of every run. The default step limit is 1,000,000, or 100,000,000
            for a Python program.
        **changes: Fields of `options` to override.

    Returns:
        An iterator with a report for each machine, in order. A machine's own errors are in its
        report.

    Raises:
        InputError: A path, the table, the solution or a combination of arguments is invalid.
    """
    check_range("--jobs", jobs, 1, MAX_JOBS)
    if jobs > 1 and scheduler is not None:
        hint = "a cluster has as many jobs as its workers have threads"
        raise InputError("--jobs and --scheduler cannot be used together", hint=hint)
    solution_options = SolutionOptions(up_to, alphabet, input_pattern, compare)
    if against is None and solution_options != SolutionOptions():
        cause = "--up-to, --alphabet, --input-pattern and --compare need a solution"
        raise InputError(cause, hint="add --against")
    if left_end is not None:
        check_name("left end", left_end, get_args(LeftEnd))
    accept_states = _collect_states(accept)
    reject_states = _collect_states(reject)
    if shared_states := accept_states & reject_states:
        raise InputError(f"state {min(shared_states)!r} is given to both --accept and --reject")

    teacher_files = [path for path in (cases, against) if isinstance(path, str | os.PathLike)]
    entries = find_machines(
        [paths] if isinstance(paths, str | os.PathLike) else paths,
        ignore=[*ignore, *teacher_files],
        as_submissions=cases is not None or against is not None,
    )
    table = read_cases(cases) if isinstance(cases, str | os.PathLike) else cases
    grader = Grader(
        cases=tuple(GradingCase(*case) for case in table or ()),
        options=copy.replace(options, **changes),
        accept=accept_states,
        reject=reject_states,
        left_end=left_end,
        diagnose=diagnose,
        has_default_limit=options is _DEFAULT_OPTIONS and "max_steps" not in changes,
    )
    solution = None
    description = _describe_table(grader.cases, cases, left_end)
    if against is not None:
        solution = run_solution(against, grader, solution_options)
        grader = copy.replace(grader, cases=solution.cases, assignment=solution.assignment)
        description = solution.description

    if scheduler is not None:
        chunks = grade_on_workers(grader, entries, partial(DaskPool, scheduler))
    elif jobs > 1:
        chunks = grade_on_workers(grader, entries, partial(LocalPool, jobs))
    else:
        chunks = grade_in_process(grader, entries)
    return Batch(chunks, solution, description)


def _collect_states(states: Iterable[str]) -> frozenset[str]:
    """Return `states` as a set. A string is one state, and not an iterable of characters."""
    return frozenset([states] if isinstance(states, str) else states)


def _describe_table(
    cases: Sequence[GradingCase], source: object, left_end: LeftEnd | None
) -> str | None:
    """Return what `cases` check, with their file if `source` is a path. None if nothing."""
    subjects = []
    if any(case.verdict for case in cases):
        subjects.append("verdicts")
    if any(case.tape is not None for case in cases):
        subjects.append("tapes")
    if not subjects:
        return None
    table = Path(source).name if isinstance(source, str | os.PathLike) else "a table"
    inputs = format_count(len(cases), "input")
    text = f"compared {' and '.join(subjects)} with {table} on its {inputs}"
    return f"{text}, with left-end: {left_end}" if left_end else text
