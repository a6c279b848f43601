"""Running machines on their cases. Any error of one machine becomes part of its report."""

import copy
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, NamedTuple

from tmagent.agent import Result
from tmagent.compiler.program import Program, compile
from tmagent.errors import InputError, SourceLocation, TmagentError, TmagentWarning
from tmagent.formats.load import load
from tmagent.formats.source import NotAMachineError
from tmagent.grading.cases import GradingCase, SymbolString
from tmagent.grading.diagnosis import diagnose_failure
from tmagent.grading.endless import EndlessResult, run_with_proofs
from tmagent.grading.entry import Calls, Entry
from tmagent.grading.lists import run_strings
from tmagent.grading.results import Outcome, Report, Status
from tmagent.grading.verdicts import VerdictResolver
from tmagent.machine.lint import get_input_warning
from tmagent.machine.model import Comparison, LeftEnd, Machine
from tmagent.options import DEFAULTS, Options
from tmagent.oracles.spec import MachineSpec, parse_oracle_spec

DEFAULT_MAX_STEPS = 1_000_000  # of each case

_BLANK_SPELLINGS = "_", "□", " "  # in an expected tape, unless the machine has them as symbols
_MAX_KEPT_CELLS = 200
_MAX_INPUTS_LINTED = 10  # of those that failed, in search of a warning that explains them
# A step of a search takes about a thousand times as long as a deterministic step.
_MAX_UNENDED_SEARCH_STEPS = 2_000_000
_OWN_INPUT = GradingCase()
_warnings_lock = threading.Lock()  # `catch_warnings` affects all threads


class Assignment(NamedTuple):
    """What a solution requires of a submission, besides its cases.

    Attributes:
        solution_name: The solution's name, which may be that of a bundled machine.
        comparison: What is compared.
        tape_count: The number of tapes that the solution has.
        has_choices: Whether the solution is nondeterministic.
        left_end: The solution's convention for a one-way tape, or None if its tape is two-way.
    """

    solution_name: str
    comparison: Comparison
    tape_count: int
    has_choices: bool
    left_end: LeftEnd | None


@dataclass(frozen=True, kw_only=True)
class Grader:
    """Everything that a worker needs to grade machines.

    Attributes:
        cases: The cases of every machine. If there are none, each runs its own tests or input.
        options: The options of every run.
        accept: The states in which halting counts as accepting.
        reject: The states in which halting counts as rejecting.
        left_end: A one-way tape convention that overrides every machine's own.
        assignment: The solution's requirements, if the cases come from one.
        diagnose: Whether to give each failed report a diagnosis.
        has_default_limit: Whether no step limit was given, so that programs get a higher one.
    """

    cases: tuple[GradingCase, ...]
    options: Options
    accept: frozenset[str]
    reject: frozenset[str]
    left_end: LeftEnd | None = None
    assignment: Assignment | None = None
    diagnose: bool = False
    has_default_limit: bool = False

    def grade_entries(self, entries: Sequence[Entry]) -> list[Report]:
        """Return a report for each of `entries`, in order."""
        reports: list[Report | None] = [None] * len(entries)
        can_use_arrays = not self.cases and not self.left_end
        strings = [entry.text if entry.line and can_use_arrays else "" for entry in entries]
        interned: dict[Outcome, tuple[Outcome]] = {}  # so that equal outcomes are pickled once
        for indices, results in run_strings(strings, self.options):
            columns = results.verdicts, results.steps, results.marks, results.loops
            for index, verdict, steps, marks, loop in zip(indices, *columns, strict=True):
                if verdict:
                    outcome = Outcome(_OWN_INPUT, None, verdict, steps, marks, None, None, loop)
                    outcomes = interned.setdefault(outcome, (outcome,))
                    reports[index] = Report(entries[index].name, "ran", outcomes)
        pairs = zip(reports, entries, strict=True)
        return [report or self._grade_entry(entry) for report, entry in pairs]

    def run_cases(
        self, program: Program, cases: Sequence[GradingCase]
    ) -> Iterator[Result | Exception]:
        """Yield the result or the error of `program` on each of `cases`.

        Every run gets the full step limit. One that is proved never to halt ends early, unless its
        final tape is needed.
        """
        needs_final_tape = any(
            case.input is None or (case.verdict == "limit" and case.tape is not None)
            for case in cases
        )
        stop_at_loop = self.options.stop_at_loop or not needs_final_tape
        options = copy.replace(self._select_options(program.machine), stop_at_loop=stop_at_loop)
        return run_with_proofs(program, [case.input for case in cases], options)

    def _grade_entry(self, entry: Entry) -> Report:
        try:
            machine, reader_warnings = _parse_entry(entry)
            self._check_calls(entry)
        except Exception as error:
            is_skipped = entry.optional and isinstance(error, NotAMachineError)
            status: Status = "skipped" if is_skipped else "error"
            return Report(entry.name, status, error=_format_error(error), submitter=entry.submitter)
        try:
            report = self._grade_machine(entry.name, machine)
        except Exception as error:
            report = Report(entry.name, "error", error=_format_error(error), is_ungraded=True)
        all_warnings = (*report.warnings, *reader_warnings)
        flags = report.flags
        if self.cases and entry.calls:
            flags += tuple(_list_call_flags(entry.calls))
        return report._replace(warnings=all_warnings, flags=flags, submitter=entry.submitter)

    def _check_calls(self, entry: Entry) -> None:
        """Raise `InputError` if `entry` calls a bundled solution. It cannot reach one in a file."""
        called_names = entry.calls.bundled_names if entry.calls else ()
        if self.assignment and self.assignment.solution_name in called_names:
            cause = "it calls a bundled machine that this assignment does not allow"
            raise InputError(cause, SourceLocation(entry.file))

    def _grade_machine(self, name: str, machine: Machine) -> Report:
        solution_left_end = self.assignment.left_end if self.assignment else None
        left_end = self.left_end or machine.left_end or solution_left_end
        program = compile(set_left_end(machine, left_end))
        report = self._check_cases(name, program)
        if report.status == "failed" and left_end and not (self.left_end or machine.left_end):
            # A file that declares no convention may be written for the solution's, or for the
            # two-way tape that `run` and JFLAP give it. Neither reading may cost it marks.
            two_way_program = compile(machine)
            two_way_report = self._check_cases(name, two_way_program)
            if (two_way_report.score or 0) > (report.score or 0):
                program = two_way_program
                report = two_way_report
        if self.assignment:
            report = report._replace(flags=tuple(_list_flags(program.machine, self.assignment)))
        if self.diagnose and report.status == "failed":
            options = self._select_options(machine)
            report = report._replace(diagnosis=diagnose_failure(program, machine, report, options))
        return report._replace(warnings=tuple(_list_warnings(machine, program.machine, report)))

    def _check_cases(self, name: str, program: Program) -> Report:
        machine = program.machine
        cases = [adapt_case(case, machine) for case in self.cases]
        cases = cases or [GradingCase(*test) for test in machine.tests] or [_OWN_INPUT]
        resolver = VerdictResolver(machine, self.accept, self.reject)
        only_language = self.assignment is not None and self.assignment.comparison == "language"
        results = self.run_cases(program, cases)
        if machine.nondeterministic and self.cases:
            results = _limit_unended_searches(results)
        outcomes = tuple(
            check_result(case, result, resolver, only_language)
            for case, result in zip(cases, results, strict=True)
        )
        status: Status
        if any(case.has_expectation for case in cases):
            status = "failed" if any(run.passed is False for run in outcomes) else "passed"
        else:
            status = "error" if any(run.error for run in outcomes) else "ran"
        return Report(name, status, outcomes, is_ungraded=status == "error")

    def _select_options(self, machine: Machine) -> Options:
        """Return the options for `machine`: its step limit, and only the oracles that it calls."""
        bindings = self.options.oracles or {}
        needed_bindings: dict[str, Any] = {}
        queries = list(machine.queries)
        while queries:
            name = queries.pop().oracle
            if name in bindings and name not in needed_bindings:
                spec = needed_bindings[name] = bindings[name]
                with suppress(InputError):  # the run reports it
                    parsed_spec = parse_oracle_spec(spec) if isinstance(spec, str) else None
                    if isinstance(parsed_spec, MachineSpec):
                        queries += load(parsed_spec.source).queries
        max_steps = self.options.max_steps
        if machine.is_python_program and self.has_default_limit:
            max_steps = DEFAULTS.max_steps  # even a short program takes thousands of steps
        return copy.replace(self.options, oracles=needed_bindings, max_steps=max_steps)


def set_left_end(machine: Machine, left_end: LeftEnd | None) -> Machine:
    """Return `machine` with the convention `left_end`: itself, if that is its own."""
    return machine if left_end == machine.left_end else machine.replace(left_end=left_end)


def adapt_case(case: GradingCase, machine: Machine) -> GradingCase:
    """Return `case` with its input as the text that `run` reads as those symbols on `machine`."""
    if not isinstance(case.input, SymbolString):
        return case
    text = machine.join_symbols(case.input.symbols)
    if text == case.input:
        return case
    return case._replace(input=SymbolString.from_symbols(case.input.symbols, text))


def check_result(
    case: GradingCase,
    result: Result | Exception,
    resolver: VerdictResolver,
    only_language: bool = False,
) -> Outcome:
    """Return the outcome of `case`, given its run's `result`.

    Args:
        case: What was expected.
        result: What the run returned or raised.
        resolver: The resolver of the machine's verdicts.
        only_language: Whether all verdicts other than `accept` count as equal.

    Raises:
        InputError: The machine's verdicts are unknown, or the expected tape is ambiguous.
    """
    if isinstance(result, Exception):
        return Outcome(case, False if case.has_expectation else None, error=_format_error(result))
    verdict = resolver.resolve_verdict(result.verdict, result.state, case)
    if case.verdict is None:
        passed = verdict != "limit"
    elif only_language:
        passed = (verdict == "accept") == (case.verdict == "accept")
    else:
        passed = verdict == case.verdict
    tape = None
    if case.tape is not None:
        passed = passed and _matches_tape(result, case.tape)
        tape = result.machine.format_tape(result.cells[0], _MAX_KEPT_CELLS)
    checked = passed if case.has_expectation else None
    outcome = Outcome(case, checked, verdict, result.steps, result.marks, tape, loop=result.loop)
    return outcome._replace(is_endless=True) if isinstance(result, EndlessResult) else outcome


def _limit_unended_searches(results: Iterator[Result | Exception]) -> Iterator[Result | Exception]:
    """Yield a nondeterministic machine's `results`, unless finishing them could take hours.

    Raises:
        InputError: The searches that reached a limit have taken too many steps in all. Cutting the
            later ones short would give a wrong score, so the machine gets none.
    """
    step_count = 0
    for result in results:
        yield result
        if isinstance(result, Result) and result.verdict == "limit":
            step_count += result.steps
        if step_count >= _MAX_UNENDED_SEARCH_STEPS:
            cause = (
                "it is nondeterministic and does not end on some inputs; "
                f"grading stopped after {step_count:,} steps on those"
            )
            raise InputError(cause, hint="grade it on its own, with a lower --max-steps")


def _matches_tape(result: Result, expected: str) -> bool:
    """Return whether the first tape of `result` is `expected`, without outer blanks."""
    machine = result.machine
    symbol_ids = dict.fromkeys(_BLANK_SPELLINGS, 0)
    symbol_ids |= {symbol: index for index, symbol in enumerate(machine.alphabet)}
    if isinstance(expected, SymbolString):
        symbols = expected.symbols
    else:
        symbols = machine.split_symbols(expected)
    cells = [symbol_ids.get(symbol, -1) for symbol in symbols]
    non_blank_indices = [index for index, symbol_id in enumerate(cells) if symbol_id]
    cells = cells[non_blank_indices[0] : non_blank_indices[-1] + 1] if non_blank_indices else []
    return len(cells) == len(result.cells[0]) and cells == result.cells[0].tolist()


def _list_flags(machine: Machine, assignment: Assignment) -> Iterator[str]:
    """Yield the ways in which the compiled `machine` has a stronger model than the solution."""
    tape_count = machine.visible_tape_count
    if tape_count > assignment.tape_count:
        yield f"it has {tape_count} tapes, where the assignment has {assignment.tape_count}"
    if len(machine.choices) > 1 and not assignment.has_choices:
        yield "it has nondeterministic choices, where the assignment has none"
    if assignment.left_end and machine.left_end != assignment.left_end:
        convention = f"left-end: {machine.left_end}" if machine.left_end else "a two-way tape"
        yield f"it relies on {convention}, where the assignment has left-end: {assignment.left_end}"


def _list_call_flags(calls: Calls) -> Iterator[str]:
    """Yield the calls of machines that the submission's author may not have written."""
    for name in calls.bundled_names:
        yield f"it calls the bundled machine {name}"
    for path in calls.shared_paths:
        yield f"it calls {PurePath(path).name}, which may not be its author's"


def _list_warnings(source: Machine, compiled: Machine, report: Report) -> Iterator[str]:
    """Yield the warnings that help to understand `report`."""
    suspects = [run.case for run in report.outcomes if not run.passed and not run.error]
    for case in suspects[:_MAX_INPUTS_LINTED]:
        if warning := get_input_warning(source, case.input):
            yield warning
            break
    if report.status == "failed" and compiled.left_end != source.left_end:
        yield f"it ran on a one-way tape; to repeat a run, add --left-end {compiled.left_end}"
    unended_count = sum(
        run.passed is True and run.verdict == "limit" and run.case.verdict != "limit"
        for run in report.outcomes
    )
    if unended_count:
        yield f"it does not halt on {unended_count:,} of the inputs, which counts as not accepting"


def _parse_entry(entry: Entry) -> tuple[Machine, tuple[str, ...]]:
    """Return the machine of `entry`, and the warnings that its reader issued."""
    if entry.line is not None:  # the notation has no warnings, and catching them takes time
        return entry.parse_machine(), ()
    with _warnings_lock, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", TmagentWarning)
        machine = entry.parse_machine()
    return machine, tuple(str(warning.message) for warning in caught)


def _format_error(error: Exception) -> str:
    return str(error) if isinstance(error, TmagentError) else f"{type(error).__name__}: {error}"
