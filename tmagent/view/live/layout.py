"""Building blocks of the live view's panels."""

from rich.text import Text

from tmagent.view.text import make_literal_text


def render_title(title: str, width: int) -> Text:
    """Return a horizontal rule of `width` columns that starts with `title`."""
    line = Text.assemble(("── ", "dim"), make_literal_text(title), (f" {'─' * width}", "dim"))
    line.truncate(width)
    return line


def fit_text(text: Text, width: int) -> Text:
    """Truncate or pad `text` in place to `width` columns, and return it."""
    text.truncate(max(1, width), overflow="ellipsis", pad=True)
    return text


def scroll_to_row(top_row: int, target_row: int, visible_count: int, row_count: int) -> int:
    """Return the first visible row of a list: `top_row`, unless `target_row` would be hidden."""
    if not top_row <= target_row < top_row + visible_count:
        top_row = target_row - visible_count // 2
    return max(0, min(top_row, row_count - visible_count))
