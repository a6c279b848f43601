"""A run's result as a few lines of text, or as JSON."""

import json
import re
from collections.abc import Iterator

import numpy as np
from rich.text import Text

from tmagent.agent import Agent, Result
from tmagent.errors import SourceLocation, format_diagnostic
from tmagent.machine.model import Machine
from tmagent.tapes.protocol import Cells
from tmagent.view.text import format_count, make_literal_text
from tmagent.view.tokens import format_values

VERDICT_STYLES = {
    "accept": "bold green",
    "halt": "bold green",
    "reject": "bold red",
    "limit": "bold yellow",
    "interrupted": "bold yellow",
}

_MAX_UNABBREVIATED_CELLS = 200
_CELLS_PER_END = 24  # of an abbreviated tape
_CELLS_PER_CHUNK = 2**16
_EXCEPTION_TAPE = re.compile(r"line (?P<line>[0-9]{1,9})(?P<message>: .*)?", re.DOTALL)


def format_tape(machine: Machine, cells: Cells) -> str:
    """Return `cells` in the notation of an input. A long tape is abbreviated to its two ends."""
    if len(cells) <= _MAX_UNABBREVIATED_CELLS:
        return machine.format_tape(cells)
    left_end = machine.format_tape(cells[:_CELLS_PER_END])
    right_end = machine.format_tape(cells[-_CELLS_PER_END:])
    return f"{left_end} … {right_end}"


def describe_missing_rule(agent: Agent) -> str | None:
    """Return which symbols had no rule, if that is why the run of `agent` ended."""
    machine = agent.machine
    if agent.verdict in (None, "limit") or agent.state in machine.final_states:
        return None
    tape_count = machine.visible_tape_count
    heads = agent.heads[:tape_count]
    symbols = tuple(agent.cells(tape, head, head + 1)[0] for tape, head in enumerate(heads))
    condition = f"state {agent.state} reading {format_values(symbols)}"
    visible_rules = (
        rule._replace(read=rule.read[:tape_count])
        for rule in machine.rules
        if rule.state == agent.state
    )
    best_rule = max(
        (rule for rule in visible_rules if rule.matches_symbols(symbols)),
        key=lambda rule: (rule.specificity, rule.next is not None),
        default=None,
    )
    if best_rule is None or best_rule.next is None:
        return f"no rule for {condition}"
    if machine.left_end == "reject" and 0 in heads:
        return f"{condition} cannot move left from the first cell"
    return None  # a search ended on a repeated configuration, or edited weights ignored the rule


def render_summary(result: Result, note: str | None = None) -> Text:
    """Return the verdict, tapes and costs of `result`. `note` says more about how the run ended."""
    verdict = result.verdict, VERDICT_STYLES[result.verdict]
    steps = format_count(result.steps, "step")
    lines = [Text.assemble(verdict, f" after {steps}, in state ", make_literal_text(result.state))]
    if result.loop:
        lines.append(Text(str(result.loop), "yellow"))
    if result.machine.is_python_program:
        lines += _render_program_output(result)
    else:
        for number, cells in enumerate(result.cells, 1):
            label = "tape: " if len(result.cells) == 1 else f"tape {number}: "
            lines += _render_tape(label, result.machine, cells)
    if note:
        lines.append(make_literal_text(note, "yellow"))
    costs = [f"{result.context_tokens:,} tokens", format_count(result.accesses, "access", "es")]
    if result.machine.queries:
        calls = format_count(result.oracle_calls, "oracle call")
        costs.append(f"{calls} (longest query {result.longest_query:,})")
    costs += [f"{result.engine} engine", f"{result.seconds:.3f} s"]
    return Text("\n").join([*lines, Text(", ".join(costs), "dim")])


def _render_program_output(result: Result) -> list[Text]:
    """Return what a Python program returned or raised. Its other tapes are working memory."""
    if result.verdict not in ("accept", "reject") or not result.tape:
        return []
    exception = _EXCEPTION_TAPE.fullmatch(result.tape) if result.verdict == "reject" else None
    if exception:
        source_map = result.machine.source_map
        line = int(exception["line"])
        location = (
            source_map.locate_line(line)
            if source_map
            else SourceLocation(result.machine.name, line)
        )
        text = format_diagnostic(result.state + (exception["message"] or ""), location)
    else:
        text = f"output:\n{result.tape}" if "\n" in result.tape else f"output: {result.tape}"
    return [make_literal_text(line) for line in text.split("\n")]


def _render_tape(label: str, machine: Machine, cells: Cells) -> Iterator[Text]:
    if not len(cells):
        yield Text.assemble(label, ("(blank)", "dim"))
        return
    yield Text.assemble(label, make_literal_text(format_tape(machine, cells)))
    if len(cells) > 2 * _CELLS_PER_END:
        indent = " " * len(label)
        yield Text(f"{indent}{len(cells):,} cells, {np.count_nonzero(cells):,} not blank")


def iter_json_chunks(result: Result) -> Iterator[str]:
    """Yield `result` as one JSON object, in chunks, so that a huge tape is never one string."""
    encoded_symbols = ["null", *map(json.dumps, result.machine.alphabet[1:])]
    yield json.dumps(result.to_dict()).removesuffix("}") + ', "tapes": ['
    for tape, cells in enumerate(result.cells):
        yield ", [" if tape else "["
        for start in range(0, len(cells), _CELLS_PER_CHUNK):
            chunk = cells[start : start + _CELLS_PER_CHUNK].tolist()
            yield (", " if start else "") + ", ".join(map(encoded_symbols.__getitem__, chunk))
        yield "]"
    yield "]}\n"
