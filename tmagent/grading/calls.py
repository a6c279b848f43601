"""Collecting the files that a machine calls, so that its entry is complete without a disk."""

import os
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import PurePath

from tmagent.errors import InputError
from tmagent.files import read_text
from tmagent.formats.load import bundled_names, parse
from tmagent.grading.archive import FoundFile
from tmagent.grading.entry import Calls, Entry

_CALL_HEADER = re.compile(r"^[^\S\n]*call[^\S\n]*:", re.IGNORECASE | re.MULTILINE)

# Takes a path that a `call:` header leads to. Returns that file with its text, if it may be called.
type FileLookup = Callable[[str], FoundFile | None]


def attach_calls(entry: Entry, find_file: FileLookup) -> Entry:
    """Return `entry` with the files and bundled machines that it calls, directly or not."""
    if not _CALL_HEADER.search(entry.text):
        return entry
    files = {}
    missing_paths = []

    def read_and_record(path: str) -> str:
        file = find_file(path)
        if file is None or file.text is None:
            missing_paths.append(path)
            raise InputError(f"there is no file {path!r}")
        files[path] = file
        return file.text

    # Grading parses it again, and reports any error or warning.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        parse(entry.text, None, entry.file, read_and_record)
    # A name refers to a bundled machine if there is no file with it, with or without the suffix.
    unresolved_names = {PurePath(path).name for path in missing_paths if f"{path}.tm" not in files}
    called_names = tuple(name for name in bundled_names() if name in unresolved_names)
    shared_paths = tuple(sorted({file.path for file in files.values()}))
    return entry._replace(calls=Calls(files, called_names, shared_paths))


def index_files(files: Iterable[FoundFile]) -> dict[str, FoundFile]:
    """Return `files` by their normalized paths, which is how `call:` headers lead to them."""
    return {os.path.normpath(file.path): file for file in files}


def find_listed_file(files: Mapping[str, FoundFile], path: str) -> FoundFile | None:
    """Return the file of `files` at `path` with its text, or None if there is none."""
    return load_file_text(files[path]) if path in files else None


def load_file_text(file: FoundFile) -> FoundFile:
    """Return `file` with its text, or with the error that reading it raises."""
    if file.text is not None or file.error:
        return file
    try:
        return file._replace(text=read_text(file.path))
    except InputError as error:
        return file._replace(error=str(error))
