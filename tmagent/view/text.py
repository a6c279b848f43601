"""Text for display. Users' text never acts as markup or as terminal control codes."""

from rich.text import Text


def escape_control_characters(text: str) -> str:
    """Return `text` with each unprintable character, such as a newline, as a Python escape."""
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in text
    )


def format_count(count: int, noun: str, plural: str = "s") -> str:
    """Return text such as "1,000 steps". `plural` is the suffix of `noun` unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else plural}"


def make_literal_text(text: str, style: str = "") -> Text:
    """Return a user's `text` as rich text in `style`, with control characters escaped."""
    return Text(escape_control_characters(text), style)
