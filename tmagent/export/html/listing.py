"""The rules as the page lists them: the author's own text, where there is one."""

import re
from pathlib import Path
from typing import NamedTuple

from tmagent.errors import truncate_text
from tmagent.files import read_text
from tmagent.formats.load import get_bundled_paths
from tmagent.machine.model import Machine
from tmagent.view.tokens import format_rule

_MAX_LINE_COUNT = 20_000
_MAX_DESCRIPTION_LENGTH = 400
_COMMENT = re.compile(r"\s*(?:#+|;+|//+)(.*)")


class Listing(NamedTuple):
    """Text that shows a machine's rules.

    Attributes:
        lines: The text.
        rule_lines: For each rule of the machine, its 1-based line in the text.
        description: The first paragraph of the comments above the rules, if there is one.
    """

    lines: list[str]
    rule_lines: tuple[int, ...]
    description: str = ""


def build_listing(machine: Machine, source_name: str | None) -> Listing:
    """Return the file `source_name` if it lists the rules as text, or else a line for each rule."""
    path = get_bundled_paths().get(source_name or "")
    if source_name and Path(source_name).is_file():
        path = Path(source_name)
    if path and machine.lines:
        lines = read_text(path).rstrip().split("\n")
        is_generated = lines[0].lstrip().startswith(("<", "{"))  # XML or JSON
        is_one_line = len(set(machine.lines)) == 1  # a bbchallenge string, or quoted source
        if not (is_generated or is_one_line) and max(machine.lines) <= len(lines) < _MAX_LINE_COUNT:
            preamble = lines[: min(machine.lines) - 1]
            return Listing(lines, machine.lines, _extract_description(preamble))
    lines = [format_rule(rule) for rule in machine.rules]
    return Listing(lines, tuple(range(1, len(lines) + 1)))


def _extract_description(lines: list[str]) -> str:
    """Return the first paragraph of prose in the comments of `lines`."""
    paragraph: list[str] = []
    for line in lines:
        comment = match[1].strip(" -=*") if (match := _COMMENT.match(line)) else ""
        # A comment with an arrow is a heading of the rules' columns, as is a single word.
        if comment and "->" not in comment and (paragraph or " " in comment):
            paragraph.append(comment)
        elif paragraph or (
            line.strip() and not match and not line.startswith(("name:", "source code:"))
        ):
            break
    return truncate_text(" ".join(paragraph), _MAX_DESCRIPTION_LENGTH)
