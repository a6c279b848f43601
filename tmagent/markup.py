"""HTML tables for notebooks. All content is escaped."""

from collections.abc import Iterable, Sequence
from html import escape
from itertools import islice

from tmagent.errors import truncate_text

MAX_ROWS = 100

_MAX_CELL_LENGTH = 200


def render_table(
    title: str, note: str, header: Sequence[str], rows: Iterable[Sequence[object]], row_count: int
) -> str:
    """Return HTML for a caption (`title` and `note`) and a table of `header` and `rows`.

    At most `MAX_ROWS` rows are shown. `row_count` is the total, from which the rest is counted.
    """
    lines = [_render_row("th", header), *(_render_row("td", row) for row in islice(rows, MAX_ROWS))]
    caption = f"<p><b>{_escape_value(title)}</b> {_escape_value(note)}</p>"
    footer = f"<p>and {row_count - MAX_ROWS:,} more</p>" if row_count > MAX_ROWS else ""
    # The classes stop MathJax from parsing text between dollar signs as a formula.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore">{caption}'
        f"<table>{''.join(lines)}</table>{footer}</div>"
    )


def _render_row(tag: str, cells: Sequence[object]) -> str:
    style = "text-align:left;white-space:pre-wrap"
    if tag == "td":
        style += ";font-family:monospace"
    content = "".join(f'<{tag} style="{style}">{_escape_value(cell)}</{tag}>' for cell in cells)
    return f"<tr>{content}</tr>"


def _escape_value(value: object) -> str:
    return escape(truncate_text(str(value), _MAX_CELL_LENGTH))
