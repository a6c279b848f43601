"""Finding the machines in files, directories, zip archives and lists."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import partial
from io import StringIO
from itertools import chain, islice
from pathlib import Path, PurePath
from typing import TextIO

from tmagent.errors import InputError, SourceLocation
from tmagent.files import PathLike, read_text, translate_read_errors
from tmagent.formats.bbchallenge import read_machine_list
from tmagent.formats.load import get_bundled_paths, load
from tmagent.grading.archive import FoundFile, is_archive_name, is_hidden_name, read_archive
from tmagent.grading.calls import (
    FileLookup,
    attach_calls,
    find_listed_file,
    index_files,
    load_file_text,
)
from tmagent.grading.entry import Entry
from tmagent.grading.submissions import classify_submissions

# A file with one of these suffixes is meant as a machine, so it is never skipped.
_MACHINE_SUFFIXES = ".tm", ".jff", ".yaml", ".yml", ".morphett", ".tmsimulator"
# This tells a program to compile from other Python files, such as an oracle's module or a script.
_PROGRAM_ENTRY_POINT = re.compile(r"^def\s+main\s*\(\s*\w", re.MULTILINE)


def find_machines(
    paths: Iterable[PathLike], ignore: Iterable[PathLike] = (), as_submissions: bool = False
) -> Iterator[Entry]:
    """Return an iterator over the machines in `paths`. A list is read as it is consumed.

    Args:
        paths: Directories, zip archives, lists of bbchallenge strings, or whatever `load` takes.
        ignore: Files and directories to leave out of the search of a directory.
        as_submissions: Whether directories and archives hold students' submissions. A file that
            is not a machine is then an error, unless it accompanies one.

    Raises:
        InputError: A path does not exist, or is an archive that is unreadable or over a limit.
            This is raised at once, before any machine is returned.
    """
    ignored_paths = {os.path.realpath(path) for path in ignore}
    iterables = [_find_in_path(os.fspath(path), ignored_paths, as_submissions) for path in paths]
    return chain.from_iterable(iterables)


def _find_in_path(path: str, ignored_paths: set[str], as_submissions: bool) -> Iterable[Entry]:
    if os.path.isdir(path):  # noqa: PTH112 (pathlib raises on a name that is too long)
        files = list(_walk_directory(Path(path), ignored_paths))
    elif is_archive_name(path) and os.path.exists(path):  # noqa: PTH110
        files = _read_sorted_archive(path)
    elif os.path.exists(path):  # noqa: PTH110
        find_sibling = partial(_find_file_on_disk, Path(path).parent, ignored_paths)
        return _read_entries(FoundFile(path), find_sibling, optional=False)
    elif bundled_path := get_bundled_paths().get(path):
        return [Entry(path, str(bundled_path), read_text(bundled_path))]
    else:
        string = load(path).name
        return [Entry(string, "<argument>", string, line=1)]
    if as_submissions:
        return classify_submissions(path, files, _read_found_file)
    find_file = partial(find_listed_file, index_files(files))
    return chain.from_iterable(_read_found_file(file, find_file) for file in files)


def _find_file_on_disk(directory: Path, ignored_paths: set[str], path: str) -> FoundFile | None:
    """Return the file at `path`, unless it is ignored or a link leads it out of `directory`."""
    real_path = os.path.realpath(path)
    is_allowed = Path(real_path).is_relative_to(os.path.realpath(directory))
    if not is_allowed or real_path in ignored_paths or not os.path.isfile(path):  # noqa: PTH113
        return None
    return load_file_text(FoundFile(path))


def _walk_directory(directory: Path, ignored_paths: set[str]) -> Iterator[FoundFile]:
    """Yield the files below `directory`, and those in its archives, without hidden names."""
    try:
        with translate_read_errors(directory), os.scandir(directory) as listing:
            children = sorted(listing, key=lambda child: _get_sort_key(child.name))
    except InputError as error:
        yield FoundFile(str(directory), error=str(error))
        return
    for child in children:
        path = str(directory / child.name)
        if is_hidden_name(child.name) or os.path.realpath(path) in ignored_paths:
            continue
        if child.is_dir(follow_symlinks=False):
            yield from _walk_directory(Path(path), ignored_paths)
        elif not os.path.isfile(path):  # noqa: PTH113
            cause = f"{path}: this is not a file, and links to directories are not followed"
            yield FoundFile(path, error=cause)
        elif is_archive_name(path):
            try:
                empty_archive = FoundFile(path, error=f"{path}: the archive is empty")
                yield from _read_sorted_archive(path) or [empty_archive]
            except InputError as error:
                yield FoundFile(path, error=str(error))
        else:
            yield FoundFile(path)


def _read_sorted_archive(path: str) -> list[FoundFile]:
    """Return the files of the archive at `path`, in the order that a directory's would have."""
    files = read_archive(path)
    return sorted(files, key=lambda file: list(map(_get_sort_key, file.path.split("/"))))


def _get_sort_key(name: str) -> tuple[str, str]:
    """Return a key that ignores letter case and puts student2 before student10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(12), name.casefold()), name


def _read_found_file(file: FoundFile, find_file: FileLookup) -> Iterator[Entry]:
    optional = PurePath(file.path).suffix.lower() not in _MACHINE_SUFFIXES
    return _read_entries(file, find_file, optional)


def _read_entries(file: FoundFile, find_file: FileLookup, optional: bool) -> Iterator[Entry]:
    """Yield an entry for each string of `file` if it is a list, and otherwise one for the file."""
    path = file.path
    if file.error:
        yield Entry(path, path, "", optional=optional, error=file.error)
        return
    try:
        with translate_read_errors(path), _open_text(file) as stream:
            if rows := read_machine_list(stream):
                optional = False
                first_rows = list(islice(rows, 2))
                has_several = len(first_rows) > 1  # a single string is named after its file
                for line, string in chain(first_rows, rows):
                    yield Entry(string if has_several else path, path, string, line)
                return
        if file.text is None and not Path(path).is_file():
            cause = "only a list of bbchallenge strings can be piped"
            raise InputError(cause, SourceLocation(path))
        text = read_text(path) if file.text is None else file.text
        if optional and path.lower().endswith(".py") and not _PROGRAM_ENTRY_POINT.search(text):
            raise InputError("this Python file defines no main(text)", SourceLocation(path))
        yield attach_calls(Entry(path, path, text, optional=optional), find_file)
    except InputError as error:
        yield Entry(path, path, "", optional=optional, error=str(error))


def _open_text(file: FoundFile) -> TextIO:
    if file.text is not None:
        return StringIO(file.text)
    return Path(file.path).open(encoding="utf-8-sig", errors="replace")
