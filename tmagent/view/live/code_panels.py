"""The live view's listing of the code that is running: rules, or Python source."""

from collections import defaultdict
from collections.abc import Iterator

from rich.cells import cell_len
from rich.text import Text

from tmagent.machine.model import Machine
from tmagent.machine.source_map import RETURN_TAPE, SourceMap
from tmagent.view.live.layout import render_title, scroll_to_row
from tmagent.view.live.snapshots import CELL_RADIUS, Snapshot
from tmagent.view.text import make_literal_text
from tmagent.view.tokens import format_rule, format_value

MIN_LISTING_HEIGHT = 3  # a shorter listing is not shown


class RulePanel:
    """Shows the machine's rules, scrolled to the one that matches."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._rule_indices: dict[str, list[int]] = defaultdict(list)  # by state
        for index, rule in enumerate(machine.rules):
            self._rule_indices[rule.state].append(index)
        self._top_row = 0

    def render_lines(self, snapshot: Snapshot, width: int, max_height: int) -> Iterator[Text]:
        """Yield a title and at most `max_height` rules, or nothing if too few would fit."""
        machine = self._machine
        rules = machine.rules
        row_count = min(max_height, len(rules))
        if not rules or row_count < min(MIN_LISTING_HEIGHT, len(rules)):
            return
        is_final = snapshot.state in machine.final_states
        state_indices = [] if is_final else self._rule_indices[snapshot.state]
        active_index = self._find_active_rule(snapshot, state_indices)
        target_row = state_indices[0] if state_indices else self._top_row
        if active_index is not None:
            target_row = active_index
        self._top_row = scroll_to_row(self._top_row, target_row, row_count, len(rules))

        title = "rules" if row_count == len(rules) else f"{row_count} of {len(rules):,} rules"
        if active_index is not None and machine.lines:
            title += f": line {machine.lines[active_index]} applies"
        yield render_title(title, width)
        rows = range(self._top_row, self._top_row + row_count)
        state_widths = {index: cell_len(format_value(rules[index].state)) for index in rows}
        for index in rows:
            line_number = f"{machine.lines[index]:4}  " if machine.lines else ""
            indent = " " * (max(state_widths.values()) - state_widths[index])
            text = f"{line_number}{indent}{format_rule(rules[index])}"
            if index == active_index:
                yield Text(f"▶ {text}", "bold magenta")
            else:
                yield Text(f"  {text}", "" if index in state_indices else "dim")

    def _find_active_rule(self, snapshot: Snapshot, indices: list[int]) -> int | None:
        """Return the most specific of the rules at `indices` that matches the symbols read."""
        rules = self._machine.rules
        symbols = tuple(cells[CELL_RADIUS] for cells in snapshot.cells)
        matching_indices = [index for index in indices if rules[index].matches_symbols(symbols)]
        return max(matching_indices, key=lambda index: rules[index].specificity, default=None)


class SourcePanel:
    """Shows a Python program, scrolled to the line that is executing."""

    def __init__(self, source_map: SourceMap) -> None:
        self._source_map = source_map
        self._lines = source_map.text.rstrip().expandtabs(4).split("\n")
        self._top_row = 0

    def render_lines(self, snapshot: Snapshot, width: int, max_height: int) -> Iterator[Text]:
        """Yield a title and at most `max_height` lines, or nothing if too few would fit."""
        row_count = min(max_height, len(self._lines))
        if row_count < min(MIN_LISTING_HEIGHT, len(self._lines)):
            return
        title = f"{self._source_map.name}.py"
        if active_line := self._find_active_line(snapshot):
            title += f": line {active_line}"
            self._top_row = scroll_to_row(
                self._top_row, active_line - 1, row_count, len(self._lines)
            )
        yield render_title(title, width)
        visible_lines = self._lines[self._top_row : self._top_row + row_count]
        for number, line in enumerate(visible_lines, self._top_row + 1):
            if number == active_line:
                yield make_literal_text(f"▶ {number:4}  {line}", "bold magenta")
            else:
                yield Text.assemble((f"  {number:4}  ", "dim"), make_literal_text(line))

    def _find_active_line(self, snapshot: Snapshot) -> int | None:
        head = snapshot.heads[RETURN_TAPE]
        # A return address is two cells, of which the first has an even position.
        first_index = max(CELL_RADIUS - head, (head - CELL_RADIUS) % 2)
        return_cells = snapshot.cells[RETURN_TAPE][first_index : CELL_RADIUS + 1]
        return self._source_map.find_line(snapshot.state, return_cells)
