"""A file of replies, appended as they arrive, so that none is paid for twice."""

import json
import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from tmagent.client.responses import Reply
from tmagent.errors import InputError, RunError, SourceLocation
from tmagent.files import PathLike

_HEADER = b'{"tmagent": "replies", "version": 1}'


@dataclass(frozen=True)
class CacheEntry:
    """One line of the file. The field names, and those of `Reply`, are its JSON keys."""

    request: str  # a digest
    reply: Reply
    dropped: tuple[str, ...]  # the parameters that were omitted from the request


class ReplyCache:
    """JSON lines. Each is appended in one write, so a killed process can corrupt only the last.

    Attributes:
        entry_count: The number of replies that the file held when it was opened.
    """

    def __init__(self, path: PathLike) -> None:
        self.entry_count = 0
        self._entries: dict[str, list[CacheEntry]] = defaultdict(list)
        self._location = SourceLocation(str(path))
        self._lock = threading.Lock()
        try:
            self._file = Path(path).open("ab+")  # noqa: SIM115
            self._load_entries()
        except OSError as error:
            raise InputError(f"cannot store replies in it: {error}", self._location) from error

    def get_entries(self, digest: str) -> list[CacheEntry]:
        """Return the stored replies to one request, oldest first: one for each served model."""
        return self._entries.get(digest, [])

    def append_entry(self, entry: CacheEntry) -> None:
        """Write `entry` to the file. Raises `RunError` if that fails."""
        try:
            self._append_bytes(b"\n" + json.dumps(asdict(entry)).encode())
        except OSError as error:
            raise RunError(f"cannot store a reply in it: {error}", self._location) from error

    def close(self) -> None:
        """Close the file."""
        with self._lock, suppress(OSError):  # `append_entry` has reported it
            self._file.close()

    def _load_entries(self) -> None:
        self._file.seek(0)
        first_line = self._file.readline(2 * len(_HEADER))
        if not first_line:
            self._append_bytes(_HEADER)
        elif first_line.strip() != _HEADER:
            self.close()
            raise InputError("this is not a cache of replies", self._location, "name a new file")
        adapter = TypeAdapter(CacheEntry)
        for line in self._file:
            with suppress(ValidationError):  # the request of a corrupted entry is sent again
                entry = adapter.validate_json(line)
                self._entries[entry.request].append(entry)
                self.entry_count += 1

    def _append_bytes(self, data: bytes) -> None:
        with self._lock:
            self._file.write(data)
            self._file.flush()
