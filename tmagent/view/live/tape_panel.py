"""The live view's tapes."""

from collections.abc import Iterator
from itertools import chain, cycle

from rich.cells import cell_len
from rich.text import Text

from tmagent.agent import Agent
from tmagent.view.live.layout import fit_text, render_title
from tmagent.view.live.snapshots import CELL_RADIUS, Snapshot
from tmagent.view.tokens import format_value, list_displayed_tapes

_MAX_SYMBOL_WIDTH = 8
_SYMBOL_STYLES = "cyan", "yellow", "green", "magenta", "blue", "red"


class TapePanel:
    """Shows the cells around each head. A tape scrolls only when its head nears the edge."""

    def __init__(self, agent: Agent) -> None:
        self._machine = agent.machine
        self._schema = agent.schema
        symbols = agent.program.symbols
        self._symbol_widths = [1] * agent.machine.tapes  # each grows to the widest symbol seen
        self._styles = dict(zip(symbols, chain(["dim"], cycle(_SYMBOL_STYLES)), strict=False))
        self._first_cells: dict[int, int] = {}  # by tape: the position of its first visible cell

    def render_lines(self, snapshot: Snapshot, width: int, max_height: int) -> Iterator[Text]:
        """Yield a title, and at most `max_height` more lines, but at least one."""
        machine = self._machine
        tapes = list_displayed_tapes(machine)
        visible_count = max(1, min(len(tapes), max_height))
        title = "tape" if len(tapes) == 1 else "tapes"
        if visible_count < len(tapes):
            title = f"{visible_count} of {len(tapes)} tapes"
        if machine.choices:
            title += ", the last with the branch's choices"
        heads = ", ".join(str(snapshot.heads[tape]) for tape in tapes)
        yield render_title(f"{title}: head at {heads}", width)
        for tape in tapes[:visible_count]:
            positions, cell_line = self._render_cells(snapshot, tape, width)
            yield cell_line
            if 2 * len(tapes) <= max_height:
                yield self._render_head_line(snapshot, tape, positions)

    def _render_cells(self, snapshot: Snapshot, tape: int, width: int) -> tuple[range, Text]:
        """Return the visible positions of `tape`, and a line with their symbols."""
        head = snapshot.heads[tape]
        symbols = dict(enumerate(snapshot.cells[tape], head - CELL_RADIUS))
        blank = self._machine.blank
        used = [head, *(position for position, symbol in symbols.items() if symbol != blank)]
        used_span = range(min(used), max(used) + 1)
        widest = max(cell_len(format_value(symbol)) for symbol in set(symbols.values()))
        symbol_width = max(self._symbol_widths[tape], min(_MAX_SYMBOL_WIDTH, widest))
        self._symbol_widths[tape] = symbol_width
        cell_count = max(1, (width - 3) // (symbol_width + 1))
        first = _choose_first_cell(self._first_cells.get(tape), cell_count, head, used_span)
        if self._machine.left_end:
            first = max(0, first)
        self._first_cells[tape] = first
        positions = range(first, first + cell_count)

        line = Text.assemble(("…" if used_span.start < first else " ", "bold"))
        brackets = {head: "[", head + 1: "]"}
        for position in positions:
            symbol = symbols[position]
            style = "bold reverse" if position == head else self._styles[symbol]
            line.append(brackets.get(position, " "), "bold")
            line.append(fit_text(Text(format_value(symbol), style), symbol_width))
        line.append("]" if head == positions[-1] else " ", "bold")
        if used_span.stop > positions.stop:
            line.append("…", "bold")
        return positions, line

    def _render_head_line(self, snapshot: Snapshot, tape: int, positions: range) -> Text:
        """Return a line that marks the head, and underlines the cells in the context."""
        window = range(0)
        if snapshot.inspection:
            start = int(self._schema.parts(snapshot.inspection.ids).start[tape])
            window = range(start, start + self._schema.window_cell_count)
        line = Text(" ")
        for position in positions:
            underline = "━" if position in window else " "
            line.append(" " if position == window.start else underline, "dim")
            if position == snapshot.heads[tape]:
                line.append("▲", "bold")
            else:
                line.append(underline, "dim")
            line.append(underline * (self._symbol_widths[tape] - 1), "dim")
        return line


def _choose_first_cell(previous: int | None, cell_count: int, head: int, used_span: range) -> int:
    """Return the first of `cell_count` visible positions. `used_span` covers the marks and `head`.

    The result is `previous` where possible. No outer blank is visible while a mark is hidden.
    """
    first = (used_span.start + used_span.stop - cell_count) // 2 if previous is None else previous
    margin = cell_count // 8
    if len(used_span) > cell_count and not margin <= head - first < cell_count - margin:
        first = head - cell_count // 2
    lowest, highest = sorted((used_span.start, used_span.stop - cell_count))
    return max(lowest, min(first, highest))
