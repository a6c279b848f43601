"""Another simulator's file as numbered lines, for errors and warnings that point into it."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from tmagent.errors import InputError, SourceLocation, truncate_text, warn
from tmagent.formats.source import build_machine
from tmagent.machine.model import MAX_RULES, Machine, Rule

MAX_LINES = 2_000_000
MAX_WARNINGS = 10

_MAX_EXCERPT_LENGTH = 40
_MARKDOWN_FENCE = re.compile(r"^```\w*+ *+$", re.MULTILINE)

type LocatedRule = tuple[Rule, SourceLocation]


class SourceFile:
    """The text that a reader parses.

    Attributes:
        text: The contents, without the fences of a machine that is kept in Markdown.
        file: The name to show in errors.
        lines: The lines of `text`.
    """

    def __init__(self, text: str, file: str) -> None:
        self.text = _MARKDOWN_FENCE.sub("", text)
        self.file = file
        self.check_limit(self.text.count("\n"), MAX_LINES, "lines")
        self.lines = self.text.split("\n")
        self._warning_count = 0

    def get_location(self, line: int, column: int | None = None) -> SourceLocation:
        """Return the location of the 1-based `line` and `column`."""
        line = min(line, len(self.lines))  # a parser may point just past the end
        return SourceLocation(self.file, line, column, self.lines[line - 1])

    def iter_code_lines(self, comment_mark: str) -> Iterator[tuple[str, SourceLocation]]:
        """Yield each line's text before `comment_mark`, unless that is empty, and its location."""
        for number, text in enumerate(self.lines, 1):
            if code := text.partition(comment_mark)[0].strip():
                yield code, SourceLocation(self.file, number, text=text)

    def create_error(self, cause: str, hint: str | None = None) -> InputError:
        """Return an error about the file as a whole."""
        return InputError(cause, SourceLocation(self.file), hint)

    def check_limit(self, count: int, limit: int = MAX_RULES, unit: str = "rules") -> None:
        """Raise `InputError` if `count` exceeds `limit`."""
        if count > limit:
            raise self.create_error(f"the file is over the limit of {limit:,} {unit}")

    def build_machine(
        self, located_rules: Sequence[LocatedRule], name: str = "", **fields: object
    ) -> Machine:
        """Return the machine with `located_rules` and `fields`, by default named as the file is."""
        rules = [rule for rule, _ in located_rules]
        locations = [location for _, location in located_rules]
        line_numbers = (location.line or 0 for location in locations)
        fields["name"] = name or PurePath(self.file).stem
        return build_machine(self.file, rules, locations.__getitem__, line_numbers, **fields)

    def emit_warning(self, cause: str, location: SourceLocation, hint: str | None = None) -> None:
        """Issue a warning, unless `MAX_WARNINGS` have been issued."""
        self._warning_count += 1
        if self._warning_count <= MAX_WARNINGS:
            warn(cause, location, hint)
        elif self._warning_count == MAX_WARNINGS + 1:
            warn("there are more warnings, which are not shown", SourceLocation(self.file))


def quote_excerpt(text: str) -> str:
    """Return a user's `text` in quotes for a message, truncated if it is long."""
    return repr(truncate_text(text, _MAX_EXCERPT_LENGTH))
