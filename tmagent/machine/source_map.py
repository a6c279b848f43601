"""The link from a machine that was compiled from Python back to its source."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

from tmagent.errors import InputError, SourceLocation

# A program that needs something unsupported ends in a rejecting state with this prefix, and with
# "line N" on its first tape. A name survives in every stored format, unlike a `SourceMap`.
UNSUPPORTED_PREFIX = "unsupported by tmagent: "

# The index of the tape that holds the call stack. A return address on it is a pair of symbols, and
# its second symbol is called its page.
RETURN_TAPE = 4


@dataclass(frozen=True)
class SourceMap:
    """A program's text, and the line that each part of its machine belongs to.

    Attributes:
        file: The program's path, as the user gave it.
        text: The program's source.
        state_lines: The line of each state that a run enters when it starts to execute a line.
            All other states belong to routines that many lines share.
        statement_states: For each line, the states that a run enters once for each execution of
            a statement that starts there.
        return_lines: The line of each return address, which is two symbols on `RETURN_TAPE`.
        state_pages: The page of the innermost return address, for the states in which the head
            has not reached that symbol, or is about to write it.
    """

    file: str
    text: str
    state_lines: dict[str, int] = field(default_factory=dict)
    statement_states: dict[int, list[str]] = field(default_factory=dict)
    return_lines: dict[str, int] = field(default_factory=dict)
    state_pages: dict[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The program's file name, without its suffix."""
        return PurePath(self.file).stem

    def locate_line(self, line: int, column: int | None = None) -> SourceLocation:
        """Return the location of the 1-based `line`, with its text."""
        lines = self.text.split("\n")
        text = lines[line - 1] if 0 < line <= len(lines) else None
        return SourceLocation(self.file, line, column, text)

    def find_line(self, state: str, return_cells: Sequence[str]) -> int | None:
        """Return the line that a run is executing, or None before and after the program.

        Args:
            state: The run's state.
            return_cells: The symbols of `RETURN_TAPE` from an even index, such as 0, up to and
                including the cell under the head.
        """
        if state in self.state_lines:
            return self.state_lines[state]
        if state in self.state_pages:
            # Complete the innermost address with its page, in place of any second symbol.
            cell_count = len(return_cells) if len(return_cells) % 2 else len(return_cells) - 1
            return_cells = [*return_cells[:cell_count], self.state_pages[state]]
        # The state is in a shared routine, so use the innermost return address that has a line.
        for index in reversed(range(0, len(return_cells) - 1, 2)):
            if line := self.return_lines.get(return_cells[index] + return_cells[index + 1]):
                return line
        return None


def create_unsupported_error(
    state: str, first_tape: str, name: str, source: SourceMap | None
) -> InputError:
    """Return the error for a run of the machine `name` that ended in an unsupported operation.

    Args:
        state: The final state, which starts with `UNSUPPORTED_PREFIX` and may end with
            " (hint: TEXT)".
        first_tape: The text on the first tape.
        name: Replaces the file name in the message if there is no `source`.
        source: The machine's source map, if it has one.
    """
    location = SourceLocation(source.file if source else name)
    line_text = first_tape.removeprefix("line ")
    if line_text != first_tape and line_text.isdecimal() and len(line_text) < 10:
        line = int(line_text)
        location = source.locate_line(line) if source else SourceLocation(name, line)
    operation, _, hint = state.removeprefix(UNSUPPORTED_PREFIX).partition(" (hint: ")
    return InputError(f"{operation} is not supported", location, hint.removesuffix(")") or None)
