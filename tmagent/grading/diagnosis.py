"""Why a machine fails: the end of its run on a counterexample, and the likely mistakes.

A diagnosis is shown to a student, so it uses the expected results but never the solution itself.
"""

import copy
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import NamedTuple

from tmagent.agent import Agent, start
from tmagent.compiler.program import Program
from tmagent.engines.spec import Backend
from tmagent.errors import TmagentError, suggest_name, truncate_text
from tmagent.grading.messages import has_expected_verdict
from tmagent.grading.results import Configuration, Diagnosis, Outcome, Report
from tmagent.machine.lint import find_reachable_states
from tmagent.machine.model import Machine
from tmagent.options import Options

_SHOWN_STEP_COUNT = 8
_WINDOW_RADIUS = 25  # cells on each side of a head; the outermost is shown as …
_MAX_NUMPY_STEPS = 200  # a longer run is repeated sooner on the kernel that grading has compiled
_MIN_CASES_FOR_PATTERN = 4  # fewer cases could show a pattern by chance
_DECISIONS = frozenset({"accept", "reject"})
_COMMON_BLANKS = "_", "B", "b", "□", "⊔", "␣", "Δ", "#", "~", " ", "blank"


class _Window(NamedTuple):
    """The cells of one tape within `_WINDOW_RADIUS` of the position `head`."""

    head: int
    symbols: list[str]

    def find_used_span(self, blank: str) -> tuple[int, int]:
        """Return the first and last position that is not blank or is under the head."""
        cells = enumerate(self.symbols, self.head - _WINDOW_RADIUS)
        positions = [self.head, *(position for position, symbol in cells if symbol != blank)]
        return min(positions), max(positions)


def diagnose_failure(
    program: Program, source: Machine, report: Report, options: Options
) -> Diagnosis:
    """Repeat the run on the shortest counterexample of `report`, and return its diagnosis.

    Args:
        program: The compiled machine that was graded.
        source: The machine as its author wrote it.
        report: A report with the status `failed`.
        options: The options of its runs.
    """
    failure = report.failures[0]
    causes = list(_suggest_causes_from_report(source, report))
    if failure.steps is None:
        return Diagnosis((), None, tuple(causes))
    if options.engine == Backend.AUTO and failure.steps > _MAX_NUMPY_STEPS:
        options = copy.replace(options, engine=Backend.NATIVE)
    if source.source_map is not None:  # a generated machine's configurations help no author
        return Diagnosis((), None, tuple(_describe_exception(program, failure, options)))
    step_count = failure.steps
    if program.machine.choices and failure.loop:  # after `failure.steps`, only loops remain
        step_count += _SHOWN_STEP_COUNT
        options = copy.replace(options, max_steps=step_count)
    try:
        with start(program, failure.case.input, options) as agent:
            configurations = _record_last_configurations(agent, step_count)
            heads = agent.heads[: source.tapes]
            symbols = tuple(agent.cells(tape, head, head + 1)[0] for tape, head in enumerate(heads))
    except TmagentError:  # an oracle need not behave as it did the first time
        return Diagnosis((), None, tuple(causes))
    state = configurations[-1].state
    is_stuck = failure.verdict != "limit" and state not in source.final_states
    if is_stuck and program.machine.left_end == "reject" and _has_rule(source, state, symbols):
        causes.append("The head moves left from the first cell, which rejects on this tape.")
        is_stuck = False
    is_stuck = is_stuck and state in source.states  # compiling may add a final state
    if is_stuck and not has_expected_verdict(failure):
        causes += _suggest_causes_from_missing_rule(source, state, symbols, report)
    causes += _suggest_causes_from_outcome(source, failure, report)
    return Diagnosis(configurations, symbols if is_stuck else None, tuple(causes))


def _describe_exception(program: Program, failure: Outcome, options: Options) -> Iterator[str]:
    """Yield the exception, if any, with which a Python program ends on `failure`."""
    if failure.verdict == "reject":
        with suppress(TmagentError):
            with start(program, failure.case.input, options) as agent:
                result = agent.finish()
            if result.state != "reject":
                yield f"The program raises {result.state}: {truncate_text(result.tape, 200)}"


def _record_last_configurations(agent: Agent, step_count: int) -> tuple[Configuration, ...]:
    """Advance `agent` to `step_count` steps, and return its last configurations."""
    agent.advance(max(0, step_count - _SHOWN_STEP_COUNT))
    snapshots = [_take_snapshot(agent)]
    while agent.steps < step_count and agent.advance():
        snapshots.append(_take_snapshot(agent))
    windows_by_tape = zip(*(windows for _, _, windows in snapshots), strict=True)
    texts_by_tape = [_format_windows(windows, agent.machine.blank) for windows in windows_by_tape]
    return tuple(
        Configuration(step, state, tuple(texts))
        for (step, state, _), *texts in zip(snapshots, *texts_by_tape, strict=True)
    )


def _take_snapshot(agent: Agent) -> tuple[int, str, list[_Window]]:
    """Return the step count, the state, and a window of each tape that the author wrote."""
    heads = agent.heads[: agent.machine.visible_tape_count]
    windows = [
        _Window(head, agent.cells(tape, head - _WINDOW_RADIUS, head + _WINDOW_RADIUS + 1))
        for tape, head in enumerate(heads)
    ]
    return agent.steps, agent.state, windows


def _format_windows(windows: Sequence[_Window], blank: str) -> list[str]:
    """Return successive windows of one tape as text, with the head's cell in brackets.

    All start at the same cell where they can, so that the head's moves are visible.
    """
    spans = [window.find_used_span(blank) for window in windows]
    first_position = min(first for first, _ in spans)
    texts = []
    for (head, symbols), (_, last_position) in zip(windows, spans, strict=True):
        cells = ["…", *symbols[1:-1], "…"]
        cells[_WINDOW_RADIUS] = f"[{cells[_WINDOW_RADIUS]}]"
        origin = head - _WINDOW_RADIUS
        texts.append(" ".join(cells[max(0, first_position - origin) : last_position - origin + 1]))
    return texts


def _has_rule(machine: Machine, state: str, symbols: Sequence[str]) -> bool:
    return any(
        rule.state == state
        and rule.next is not None
        and all(read in (None, symbol) for read, symbol in zip(rule.read, symbols, strict=True))
        for rule in machine.rules
    )


def _suggest_causes_from_report(machine: Machine, report: Report) -> Iterator[str]:
    """Yield the mistakes that the results on all cases suggest."""
    outcomes = report.outcomes
    expected_verdicts = {run.case.verdict for run in outcomes}
    actual_verdicts = {run.verdict for run in outcomes}
    if "accept" in expected_verdicts and "accept" not in actual_verdicts:
        if not machine.accept and machine.stuck != "halt":  # in other formats, names accept
            yield "The machine accepts no input: no state is declared as accepting."
        elif machine.accept and find_reachable_states(machine).isdisjoint(machine.accept):
            yield "The machine accepts no input: no rule leads to an accepting state."
    if len(outcomes) < _MIN_CASES_FOR_PATTERN:
        return
    failures = report.failures
    if actual_verdicts == {"accept"} and "reject" in expected_verdicts:
        yield "The machine accepts every input. Check that a mismatch can end in a rejection."
    elif len(failures) == len(outcomes) and actual_verdicts == expected_verdicts == _DECISIONS:
        yield "Every verdict is the opposite of the expected one. Are accept and reject swapped?"
    elif [run.case.input for run in failures] == [""]:
        yield "Only the empty input fails. On it, the start state reads a blank at once."


def _suggest_causes_from_missing_rule(
    machine: Machine, state: str, symbols: Sequence[str], report: Report
) -> Iterator[str]:
    """Yield the mistakes that would explain why `state` has no rule for `symbols`."""
    rule_states = {rule.state for rule in machine.rules}
    if state not in rule_states:
        text = f"State {state!r} has no rules at all, and is not a final state"
        suggestion = suggest_name(state, [*sorted(rule_states), *machine.final_states])
        yield f"{text}; {suggestion}" if suggestion else f"{text}."
        return
    read_symbols = {rule.read[0] for rule in machine.rules}
    if symbols[0] != machine.blank or not read_symbols.isdisjoint({machine.blank, None}):
        return
    input_characters = {character for run in report.outcomes for character in run.case.input or ""}
    candidates = [
        symbol
        for symbol in _COMMON_BLANKS
        if symbol in read_symbols and symbol not in input_characters
    ]
    text = f"No rule reads the blank symbol, {machine.blank!r}, which follows the input."
    if candidates:
        text += f" If {candidates[0]!r} is meant as the blank, declare it as the blank."
    yield text


def _suggest_causes_from_outcome(
    machine: Machine, failure: Outcome, report: Report
) -> Iterator[str]:
    """Yield the mistakes that the counterexample's loop or output suggests."""
    if failure.loop:
        shifts = failure.loop.shift
        shift = shifts if isinstance(shifts, int) else shifts[0]
        if shift:
            direction = "right" if shift > 0 else "left"
            yield (
                f"The head moves {direction} forever. A state that scans {direction} must stop at "
                f"the blank, {machine.blank!r}."
            )
        else:
            yield "The same configurations repeat forever, so no rule in this cycle makes progress."
    elif failure.is_endless:
        yield "The machine changes its tape forever. Check the rule that should end this loop."
    elif failure.verdict == "limit":
        yield "The run reached the step limit. It is either endless or too slow."
    elif failure.case.tape is not None and has_expected_verdict(failure):
        yield _describe_tape_difference(machine, failure, report)


def _describe_tape_difference(machine: Machine, failure: Outcome, report: Report) -> str:
    actual = (failure.tape or "").removesuffix("…")
    if not actual:
        return "The machine erases its tape, so it leaves no output."
    expected_characters = {
        character for run in report.outcomes for character in run.case.tape or ""
    }
    markers = sorted(set(actual) - expected_characters - {machine.blank, " "})
    if markers:
        listed = truncate_text(" ".join(markers), 40)
        return f"The final tape holds {listed}, which no output does. Erase or restore markers."
    if actual == failure.case.input:
        return "The final tape is still the input."
    pairs = zip_longest(actual, failure.case.tape or "")
    position = next((number for number, pair in enumerate(pairs, 1) if pair[0] != pair[1]), 1)
    return f"The verdict is right, but the output differs, first at character {position}."
