"""A log of a run's most recent oracle calls, one on each line."""

from collections import deque

from rich.cells import cell_len, set_cell_size
from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from tmagent.oracles.protocol import OracleCall
from tmagent.view.text import escape_control_characters, make_literal_text

CALL_WIDTH = 80
_NAME_WIDTH = 16
_LATENCY_WIDTH = 9


class CallLog(deque[OracleCall | str]):
    """A rich renderable of calls and notes. Entries are formatted only when they are rendered."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width = min(options.max_width, CALL_WIDTH)
        for entry in self.copy():  # a live display renders from another thread
            if isinstance(entry, str):
                line = make_literal_text(entry, "dim")
            else:
                line = render_call(entry, width)
            line.truncate(width, overflow="ellipsis")
            yield line


def format_latency(seconds: float) -> str:
    """Return a duration in µs, ms or s, whichever suits its size."""
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f} µs"
    return f"{seconds * 1e3:.1f} ms" if seconds < 1 else f"{seconds:.2f} s"


def render_call(call: OracleCall, width: int) -> Text:
    """Return the oracle, query, answer and latency of `call` as a line of `width` columns."""
    name = _abbreviate_text(call.oracle, _NAME_WIDTH)
    available_width = max(2, width - cell_len(name) - len("  → ") - _LATENCY_WIDTH)
    reserved_width = cell_len(_abbreviate_text(call.answer, available_width // 2))
    query = _abbreviate_text(call.query, available_width - reserved_width)
    answer = _abbreviate_text(call.answer, available_width - cell_len(query))
    line = Text.assemble((name, "magenta"), " ", (query, "cyan"), " → ", (answer, "bold"))
    line.pad_right(width - _LATENCY_WIDTH - line.cell_len)
    return line.append(format_latency(call.seconds).rjust(_LATENCY_WIDTH), "dim")


def _abbreviate_text(text: str, width: int) -> str:
    """Fit `text` into `width` columns. If it is truncated, append its length where that fits."""
    escaped = escape_control_characters(text[: width + 1]) or '""'
    if cell_len(escaped) <= width and len(text) <= width:
        return escaped
    suffix = f"… ({len(text):,})" if width > _NAME_WIDTH else "…"
    return set_cell_size(escaped, width - len(suffix)) + suffix
