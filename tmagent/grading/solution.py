"""Cases made from a teacher's solution: valid inputs, each with the solution's result.

A solution's rules show neither which inputs are valid nor whether its final tape is an output or
scratch work. Both must be declared, in its headers or in options.
"""

from collections.abc import Sequence
from typing import NamedTuple, get_args

from tmagent.agent import Result
from tmagent.compiler.program import compile
from tmagent.errors import InputError, TmagentError, check_name, truncate_text, warn
from tmagent.files import PathLike
from tmagent.formats.load import load
from tmagent.formats.source_file import quote_excerpt
from tmagent.grading.cases import GradingCase, SymbolString
from tmagent.grading.endless import EndlessResult
from tmagent.grading.grader import Assignment, Grader, adapt_case, check_result, set_left_end
from tmagent.grading.inputs import enumerate_inputs
from tmagent.grading.messages import describe_input, describe_outcome
from tmagent.grading.verdicts import VerdictResolver
from tmagent.machine.model import Comparison, Machine, Verdict
from tmagent.view.text import format_count

_INNER_BLANK = "□"  # in an expected tape, since `_` may be an ordinary symbol of a submission
# A recogniser may run forever with no provable loop. Reaching the step limit counts as that only
# if the limit is at least this many times its longest accepting run.
_MIN_RECOGNISER_MARGIN = 100
_COMPARED_SUBJECTS = {
    "verdicts": "verdicts",
    "tapes": "verdicts and tapes",
    "language": "accepted inputs",
}


class Solution(NamedTuple):
    """What a solution did.

    Attributes:
        cases: Each input, with what a submission must do on it.
        step_counts: The solution's own steps on each case. None where it does not halt.
        assignment: What else it requires of a submission.
        description: What is compared, with which solution, and on which inputs.
        public_description: The same without the solution's name, for students.
    """

    cases: tuple[GradingCase, ...]
    step_counts: tuple[int | None, ...]
    assignment: Assignment
    description: str
    public_description: str


class SolutionOptions(NamedTuple):
    """The arguments of `run_batch` that apply only to a solution. Each overrides its header."""

    up_to: int | None = None
    alphabet: str | None = None
    input_pattern: str | None = None
    compare: Comparison | None = None


def run_solution(source: Machine | PathLike, grader: Grader, options: SolutionOptions) -> Solution:
    """Run a solution on the table's inputs, on all short valid inputs, and on its own tests.

    Args:
        source: The solution.
        grader: Gives the table's cases, if any, and the settings of the runs.
        options: Which inputs to try, and what to compare.

    Raises:
        InputError: A declaration is missing, the inputs exceed a limit, or the solution fails one
            of its own tests or does not end on an input.
    """
    machine = load(source)
    machine = set_left_end(machine, grader.left_end or machine.left_end)
    input_options = options.up_to, options.alphabet, options.input_pattern
    enumerates_inputs = not grader.cases or input_options != (None, None, None)
    alphabet = machine.input_alphabet
    if options.alphabet is not None:
        alphabet = parse_alphabet(options.alphabet, machine)
    comparison = _check_declarations(
        machine, options.compare or machine.compare, enumerates_inputs and not alphabet
    )

    cases = [_split_case(case, machine) for case in grader.cases]
    input_sources = [format_count(len(cases), "input") + " of a table"] if cases else []
    if enumerates_inputs:
        pattern = options.input_pattern
        pattern = machine.input_pattern if pattern is None else pattern
        inputs, max_length = enumerate_inputs(alphabet, pattern, options.up_to)
        _add_inputs(cases, inputs)
        input_sources.append(_describe_inputs(alphabet, pattern, max_length))
    tests = [_split_case(GradingCase(*test), machine) for test in machine.tests]
    if tests:
        _add_inputs(cases, [_get_input_symbols(test) for test in tests])
        input_sources.append(f"the solution's {format_count(len(tests), 'test: line')}")

    program = compile(machine)
    solution_runs = grader.run_cases(program, [adapt_case(case, machine) for case in cases])
    results = [_unwrap_result(*pair) for pair in zip(cases, solution_runs, strict=True)]
    resolver = VerdictResolver(machine, grader.accept, grader.reject)
    _check_own_tests(tests, cases, results, resolver)
    verdicts = [resolver.resolve_verdict(run.verdict, run.state, GradingCase()) for run in results]
    _check_verdicts_are_known(comparison, results, verdicts, resolver)
    undecided_count = _check_termination(comparison, tests, cases, results, verdicts)

    expected_cases = tuple(
        _fill_expectation(case, result, verdict, comparison)
        for case, result, verdict in zip(cases, results, verdicts, strict=True)
    )
    if all(case.verdict in ("reject", "limit") for case in expected_cases):
        cause = "the solution accepts none of the inputs, so a machine that rejects all will pass"
        warn(cause, hint="raise --up-to, or give the solution a test: line that it accepts")
    step_counts = tuple(None if run.verdict == "limit" else run.steps for run in results)
    has_choices = len(program.machine.choices) > 1
    assignment = Assignment(machine.name, comparison, machine.tapes, has_choices, machine.left_end)
    subject = _COMPARED_SUBJECTS[comparison]
    scope = _describe_scope(input_sources, machine, undecided_count)
    description = f"compared {subject} with {machine.name} on {scope}"
    public_description = f"compared {subject} with the solution on {scope}"
    return Solution(expected_cases, step_counts, assignment, description, public_description)


def _check_declarations(
    machine: Machine, comparison: Comparison | None, lacks_alphabet: bool
) -> Comparison:
    """Return `comparison`. Raise `InputError`, with the lines to add, if anything is missing."""
    if comparison and not lacks_alphabet:
        check_name("comparison", comparison, get_args(Comparison))
        return comparison
    subjects = []
    headers = []
    flags = []
    if lacks_alphabet:
        subjects.append("which symbols its inputs are made of")
        headers.append("    input-alphabet: 0 1    # with this assignment's symbols")
        flags.append("--alphabet")
    if not comparison:
        subjects.append("what to compare")
        headers.append(
            "    compare: verdicts      # or tapes (the output too), or language (only acceptance)"
        )
        flags.append("--compare")
    cause = f"the solution {machine.name} does not declare {' or '.join(subjects)}"
    hint = "\n".join([f"give {' and '.join(flags)}, or add to its .tm file:", *headers])
    raise InputError(cause, hint=hint)


def parse_alphabet(text: str, machine: Machine) -> tuple[str, ...]:
    """Return the symbols in `01`, `0 1` or `0,1`. A comma or space of `machine` is a symbol."""
    separators = [separator for separator in ", " if separator not in machine.alphabet]
    for separator in separators:
        text = text.replace(separator, "\t")
    symbols = [symbol for word in text.split("\t") for symbol in machine.split_symbols(word)]
    if not symbols:
        raise InputError("--alphabet is empty", hint="such as: --alphabet 01")
    return tuple(dict.fromkeys(symbols))


def _split_case(case: GradingCase, machine: Machine) -> GradingCase:
    """Return `case` with its input split into symbols as the solution `machine` reads it."""
    symbols, _ = machine.parse_input(case.input)
    return case._replace(input=SymbolString.from_symbols(tuple(symbols)))


def _get_input_symbols(case: GradingCase) -> Sequence[str]:
    assert isinstance(case.input, SymbolString)
    return case.input.symbols


def _add_inputs(cases: list[GradingCase], inputs: Sequence[Sequence[str]]) -> None:
    """Append a case with no expectation for each of `inputs` that `cases` lacks."""
    known_inputs = set(map(_get_input_symbols, cases))
    cases += [
        GradingCase(SymbolString.from_symbols(symbols))
        for symbols in dict.fromkeys(inputs)
        if symbols not in known_inputs
    ]


def _describe_inputs(alphabet: Sequence[str], pattern: str | None, max_length: int) -> str:
    symbols = truncate_text(" ".join(map(quote_excerpt, alphabet)), 400)
    text = f"all inputs of up to {format_count(max_length, 'symbol')} from {symbols}"
    return f"{text} that match {truncate_text(pattern, 400)}" if pattern else text


def _describe_scope(input_sources: Sequence[str], machine: Machine, undecided_count: int) -> str:
    text = " and ".join(input_sources)
    if machine.left_end:
        text += f", with left-end: {machine.left_end}"
    if undecided_count:
        inputs = format_count(undecided_count, "input")
        text += f"; on {inputs} the solution reached the step limit without accepting"
    return text


def _unwrap_result(case: GradingCase, result: Result | Exception) -> Result:
    """Return `result`, or raise it with the input of `case` in its message."""
    if isinstance(result, TmagentError):
        cause = f"the solution fails on the input {quote_excerpt(case.input or '')}: {result.cause}"
        raise type(result)(cause, hint=result.hint)
    if isinstance(result, Exception):
        raise result
    return result


def _is_undecided(result: Result) -> bool:
    """Return whether the run reached the step limit with no proof that it never halts."""
    return result.verdict == "limit" and not result.loop and not isinstance(result, EndlessResult)


def _check_own_tests(
    tests: Sequence[GradingCase],
    cases: Sequence[GradingCase],
    results: Sequence[Result],
    resolver: VerdictResolver,
) -> None:
    """Raise `InputError` if the solution's `results` on `cases` contradict one of its `tests`."""
    results_by_input = dict(zip(map(_get_input_symbols, cases), results, strict=True))
    for test in tests:
        result = results_by_input[_get_input_symbols(test)]
        # A run that is proved to loop stops early, so its tape is not the one at the step limit.
        expected = test._replace(tape=None) if test.verdict == "limit" else test
        outcome = check_result(expected, result, resolver)
        if not outcome.passed:
            hint = "correct the solution or the test: line"
            if _is_undecided(result):
                hint = "raise --max-steps"
            cause = f"the solution fails its own test on {describe_input(outcome)}"
            raise InputError(f"{cause}: {describe_outcome(outcome)}", hint=hint)


def _check_verdicts_are_known(
    comparison: Comparison,
    results: Sequence[Result],
    verdicts: Sequence[Verdict],
    resolver: VerdictResolver,
) -> None:
    """Raise `InputError` if `comparison` depends on verdicts that the solution does not give."""
    hint = "if it decides, name a state with --accept; if it computes, use --compare tapes"
    if comparison == "language" and not resolver.can_accept:
        raise InputError("the solution has no accepting state, so it has no language", hint=hint)
    pairs = zip(results, verdicts, strict=True)
    halting_states = sorted({result.state for result, verdict in pairs if verdict == "halt"})
    if comparison == "verdicts" and resolver.has_no_verdicts and len(halting_states) > 1:
        states = " and ".join(map(quote_excerpt, halting_states[:2]))
        raise InputError(f"the solution's verdicts are unknown: it halts in {states}", hint=hint)


def _check_termination(
    comparison: Comparison,
    tests: Sequence[GradingCase],
    cases: Sequence[GradingCase],
    results: Sequence[Result],
    verdicts: Sequence[Verdict],
) -> int:
    """Return the number of inputs on which a recogniser is taken to run forever, without proof.

    Raises:
        InputError: The solution reached the step limit where it may only have needed more steps.
    """
    tested_inputs = set(map(_get_input_symbols, tests))
    undecided_runs = [
        (case, result)
        for case, result in zip(cases, results, strict=True)
        if _is_undecided(result)
        if not case.has_expectation and _get_input_symbols(case) not in tested_inputs
    ]
    if not undecided_runs:
        return 0
    case, result = undecided_runs[0]
    pairs = zip(results, verdicts, strict=True)
    accepting_steps = [run.steps for run, verdict in pairs if verdict == "accept"]
    is_recogniser = comparison == "language" and bool(accepting_steps)
    if is_recogniser and result.steps >= _MIN_RECOGNISER_MARGIN * max(accepting_steps):
        return len(undecided_runs)
    cause = (
        f"on the input {quote_excerpt(case.input or '')}, "
        f"the solution is still running after {result.steps:,} steps"
    )
    hint = "raise --max-steps, or narrow the inputs with --up-to, --alphabet or --input-pattern"
    raise InputError(cause, hint=hint)


def _fill_expectation(
    case: GradingCase, result: Result, verdict: Verdict, comparison: Comparison
) -> GradingCase:
    """Return `case` with the solution's `verdict` and tape wherever a table left them open."""
    if comparison == "language" and verdict != "accept":
        verdict = "reject"
    expected_verdict = case.verdict or verdict
    expected_tape = case.tape
    has_output = comparison == "tapes" and verdict in ("accept", "halt")
    if has_output and expected_tape is None and expected_verdict in ("accept", "halt"):
        symbols = [symbol or _INNER_BLANK for symbol in result.tapes[0]]
        expected_tape = SymbolString.from_symbols(symbols)
    if case.verdict is None and case.tape is not None:
        return case  # the table's output decides, however a submission signals that it is done
    return GradingCase(case.input, expected_verdict, expected_tape)
