"""A machine's state diagram in Graphviz's DOT language."""

from collections import defaultdict
from itertools import batched

from tmagent.errors import truncate_text
from tmagent.formats.tm_syntax import quote
from tmagent.machine.model import Machine

_VERDICT_COLOURS = {"accept": "#c9ebd3", "reject": "#f6cfcb", "halt": "#e2e2e2"}
_MAX_LABEL_LENGTH = 80
_MAX_LABEL_LINES = 24
_SYMBOLS_PER_LINE = 8
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})


def write_dot(machine: Machine) -> str:
    """Return the state diagram of `machine`. Nodes are numbered, so names occur only in labels."""
    nodes = {state: f"s{index}" for index, state in enumerate(machine.states)}
    oracles = dict(machine.queries)
    lines = [
        f"graph [label={_quote_label([machine.name])}, labelloc=t, rankdir=LR, fontname=Helvetica]",
        "node [fontname=Helvetica]",
        "edge [fontname=Courier, fontsize=11]",
        "start [shape=point]",
    ]
    for state, node in nodes.items():
        label = [state]
        attributes = ""
        if verdict := machine.final_states.get(state):
            attributes = f', peripheries=2, style=filled, fillcolor="{_VERDICT_COLOURS[verdict]}"'
        elif state in oracles:
            label.append(f"asks {oracles[state]}")
            attributes = ", shape=hexagon"
        lines.append(f"{node} [label={_quote_label(label)}{attributes}]")
    lines.append(f"start -> {nodes[machine.start]}")
    for (state, target), label in build_edge_labels(machine).items():
        lines.append(f"{nodes[state]} -> {nodes[target]} [label={_quote_label(label)}]")
    return "digraph machine {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"


def build_edge_labels(machine: Machine) -> dict[tuple[str, str], list[str]]:
    """Return the lines of the label of each (state, next state) edge of `machine`'s diagram.

    Rules that differ only in the symbol that they read on the first tape share a line.
    """
    tape_count = machine.visible_tape_count
    # By edge, then by action: the symbols of the first tape, in order and without repeats.
    edges: dict[tuple[str, str], dict[str, dict[str, None]]] = defaultdict(
        lambda: defaultdict(dict)
    )
    for state, read, target, write, move in machine.rules:
        if target is not None and state not in machine.final_states:
            tapes = map(_format_tape_entry, read[:tape_count], write, move, strict=False)
            (first_symbol, first_action), *other_tapes = tapes
            action = " | ".join([first_action, *map(" ".join, other_tapes)])
            edges[state, target][action][first_symbol] = None
    return {
        edge: [
            f"{','.join(chunk)} {action}"
            for action, symbols in actions.items()
            for chunk in batched(symbols, _SYMBOLS_PER_LINE, strict=False)
        ]
        for edge, actions in edges.items()
    }


def limit_label_size(lines: list[str], max_lines: int, max_length: int) -> list[str]:
    """Return at most `max_lines` printable lines, each truncated after `max_length` characters."""
    if len(lines) > max_lines:
        lines = [*lines[: max_lines - 1], f"and {len(lines) - max_lines + 1:,} more"]
    truncated_lines = (truncate_text(line, max_length) for line in lines)
    return [line if line.isprintable() else repr(line) for line in truncated_lines]


def _format_tape_entry(read: str | None, write: str | None, move: str) -> tuple[str, str]:
    """Return the condition and action in textbook form: `0 → x,R` writes, and `0 → R` does not."""
    written = "" if write is None or write == read else f"{quote(write)},"
    return "*" if read is None else quote(read), f"→ {written}{move}"


def _quote_label(lines: list[str]) -> str:
    """Graphviz interprets backslashes and entities in a label, and fails on a very large one."""
    lines = limit_label_size(lines, _MAX_LABEL_LINES, _MAX_LABEL_LENGTH)
    return '"' + "\\n".join(line.translate(_ESCAPES) for line in lines) + '"'
