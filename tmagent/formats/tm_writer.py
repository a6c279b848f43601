"""Writing any machine as aligned `.tm` that runs identically."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from tmagent.files import PathLike
from tmagent.formats.load import load
from tmagent.formats.tm_syntax import quote, quote_text
from tmagent.machine.model import Case, Machine
from tmagent.machine.rule import Rule, create_gap, format_field

_MAX_COLUMN_WIDTH = 32  # one long name must not pad every line


def write_tm(machine: Machine | PathLike) -> str:
    """Return the text of a `.tm` file. Variables, tables and calls appear as plain rules.

    Args:
        machine: A machine, or anything that `load` accepts.
    """
    machine = load(machine)
    tests = list(map(_format_test, machine.tests))
    sections = [list(_iter_headers(machine)), *_iter_rule_sections(machine), tests]
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def _format_test(case: Case) -> str:
    line = f"test: {quote_text(case.input)} -> {case.verdict}"
    return line if case.tape is None else f"{line} {quote_text(case.tape)}"


def _iter_headers(machine: Machine) -> Iterator[str]:
    yield f"name: {quote_text(machine.name)}"
    if not machine.rules and machine.tapes > 1:
        yield f"tapes: {machine.tapes}"
    if machine.nondeterministic:
        yield "nondeterministic: yes"
    if machine.left_end and not machine.marker_tapes:  # marker tapes are ordinary rules already
        yield f"left-end: {machine.left_end}"
    yield f"start: {quote(machine.start)}"
    for field in ("accept", "reject", "halt", "symbols", "input_alphabet"):
        if words := getattr(machine, field):
            yield f"{field.replace('_', '-')}: {' '.join(map(quote, words))}"
    if machine.input_pattern is not None:
        yield f"input-pattern: {quote_text(machine.input_pattern or '()')}"
    if machine.compare:
        yield f"compare: {machine.compare}"
    if machine.stuck:
        yield f"stuck: {machine.stuck}"
    yield f"blank: {quote(machine.blank)}"
    if machine.input_style != "plain":
        yield f"input-style: {machine.input_style}"
    if machine.input:
        yield f"input: {quote_text(machine.input)}"
    for state, oracle in dict(machine.queries).items():
        yield f"oracle: {quote(state)} {quote(oracle)}"


def _iter_rule_sections(machine: Machine) -> Iterator[list[str]]:
    """Yield the rules in their own order and in aligned columns, a section per run of one state."""
    rows = list(_iter_rows([*machine.rules, *_create_dead_end_gaps(machine)]))
    widths = [
        max((len(cell) for cell in column if len(cell) <= _MAX_COLUMN_WIDTH), default=0)
        for column in zip(*rows, strict=True)
    ]
    for _, section in groupby(rows, key=lambda row: row[0]):
        yield ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in section]


def _create_dead_end_gaps(machine: Machine) -> list[Rule]:
    """Return a gap for each state with neither rules nor a verdict, which looks like a typo."""
    defined_states = {rule.state for rule in machine.rules}.union(machine.final_states)
    states = dict.fromkeys([*machine.states, *dict(machine.queries)])
    any_symbols = (None,) * machine.tapes
    return [create_gap(state, any_symbols) for state in states if state not in defined_states]


def _iter_rows(rules: Sequence[Rule]) -> Iterator[tuple[str, ...]]:
    """Yield each line's cells. Adjacent rules that differ only in `read[0]` share a line."""
    for (state, other_reads, target, write, move), group in groupby(
        rules, key=lambda rule: (rule.state, rule.read[1:], rule.next, rule.write, rule.move)
    ):
        read = "|".join(format_field(rule.read[:1], quote) for rule in group)
        if other_reads:
            read += f",{format_field(other_reads, quote)}"
        condition = quote(state), read, "->"
        if target is None:
            yield *condition, "stuck", "", ""
        else:
            yield *condition, quote(target), format_field(write, quote), format_field(move)
