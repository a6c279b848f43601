"""One machine of a batch, in a form that can be sent to a worker."""

from typing import NamedTuple

from tmagent.errors import InputError
from tmagent.formats.bbchallenge import parse_bbchallenge
from tmagent.formats.load import parse
from tmagent.formats.source import NotAMachineError
from tmagent.grading.archive import FoundFile
from tmagent.machine.model import Machine


class Calls(NamedTuple):
    """What a machine's `call:` headers refer to.

    Attributes:
        files: Each called file with its text, by the path that the header leads to.
        bundled_names: The bundled machines that it calls.
        shared_paths: The paths of the called files that are not known to be its author's.
    """

    files: dict[str, FoundFile]
    bundled_names: tuple[str, ...]
    shared_paths: tuple[str, ...]


class Entry(NamedTuple):
    """A machine's text, not yet parsed. A worker needs no access to its file.

    Attributes:
        name: The name in reports: a path, or a string of a list.
        file: The path in error messages.
        text: The file's content, or the bbchallenge string.
        line: The line of a bbchallenge string. None for any other machine.
        optional: Whether it is skipped, and not an error, if it is not a machine.
        error: Why the file cannot be read or is not to be run.
        submitter: The student's name, if it is known.
        calls: What it calls, if anything.
    """

    name: str
    file: str
    text: str
    line: int | None = None
    optional: bool = False
    error: str | None = None
    submitter: str | None = None
    calls: Calls | None = None

    def parse_machine(self) -> Machine:
        """Return the machine.

        Raises:
            NotAMachineError: The file is unreadable or is in no known format.
            InputError: The machine is invalid.
        """
        if self.error:
            raise NotAMachineError(self.error)
        if self.line is None:
            return parse(self.text, None, self.file, self._read_called_file)
        return parse_bbchallenge(self.text, self.file, self.line)

    def _read_called_file(self, path: str) -> str:
        file = self.calls.files.get(path) if self.calls else None
        if file is None or file.text is None:
            raise InputError(f"there is no file {path!r}")
        return file.text
