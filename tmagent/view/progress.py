"""The progress of a long job: a bar on a terminal, and a periodic line in a log.

`rich.progress` has no log mode, and records a sample under a lock on each update, so it would need
as much code as this module and be slower to update.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from tmagent.view.text import make_literal_text

_LOG_INTERVAL_SECONDS = 10
_BAR_WIDTH = 24


class Progress:
    """A rich renderable. `update` is cheap, since rendering happens only a few times a second."""

    def __init__(self, console: Console, unit: str, total: int | None) -> None:
        self.console = console
        self._unit = unit
        self._total = total
        self._completed = 0
        self._note = ""
        self._start_time = self._last_log_time = time.monotonic()

    def update(self, completed: int, total: int | None = None, note: str = "") -> None:
        """Record that `completed` units are done. A `total` of None keeps the previous total."""
        self._completed = completed
        self._total = total or self._total
        self._note = note
        if time.monotonic() > self._last_log_time + _LOG_INTERVAL_SECONDS:
            self._last_log_time = time.monotonic()
            if not self.console.is_terminal:
                self.console.print(self._render_line(), soft_wrap=True)

    def __rich__(self) -> Table:
        grid = Table.grid(padding=(0, 2))
        grid.add_row(ProgressBar(self._total, self._completed, _BAR_WIDTH), self._render_line())
        return grid

    def _render_line(self) -> Text:
        completed = self._completed
        total = self._total
        elapsed_seconds = time.monotonic() - self._start_time
        count = f"{completed:,} of {total:,}" if total else f"{completed:,}"
        if total and 0 < completed < total:
            remaining_seconds = elapsed_seconds * (total - completed) / completed
            timing = f"ETA {timedelta(seconds=round(remaining_seconds))}"
        else:
            timing = f"{timedelta(seconds=int(elapsed_seconds))} so far"
        unit = self._unit.removesuffix("s") if (total or completed) == 1 else self._unit
        parts = [f"{count} {unit}", self._note, timing]
        return make_literal_text(", ".join(filter(None, parts)))


@contextmanager
def show_progress(
    console: Console, unit: str, total: int | None = None, *footers: RenderableType
) -> Iterator[Progress]:
    """Yield a `Progress` that is displayed on `console` until the block ends.

    Args:
        console: Where to display it.
        unit: What is counted, such as "calls".
        total: The final count, if it is known.
        footers: Renderables to show below the bar on a terminal.
    """
    progress = Progress(console, unit, total)
    if not console.is_terminal:
        yield progress
        return
    with Live(Group(progress, *footers), console=console, transient=True, redirect_stdout=False):
        yield progress
