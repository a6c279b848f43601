"""Which files of a class are submissions, and which only accompany one.

A file that is not a machine must be an error if it is all that a student handed in. It is skipped
only where there is evidence that the same student also handed in a machine.
"""

import os
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePath

from tmagent.errors import SourceLocation, format_diagnostic
from tmagent.formats.source import NotAMachineError
from tmagent.grading.archive import FoundFile
from tmagent.grading.calls import FileLookup, find_listed_file, index_files, load_file_text
from tmagent.grading.course_sites import (
    GRADESCOPE_METADATA_NAMES,
    Submitter,
    identify_submitter,
    parse_gradescope_names,
)
from tmagent.grading.entry import Calls, Entry

# The teacher's own files, which often lie among the submissions.
_TEACHER_FILE_NAME = re.compile(r"(readme|license)(\.\w+)?|.*\.(csv|tsv|xlsx|ods)", re.IGNORECASE)
_DOCUMENT_NAME = re.compile(r".*\.(pdf|docx?|odt|rtf|html?|png|jpe?g|gif|heic)", re.IGNORECASE)
_RESUBMISSION_NUMBER = re.compile(r"-\d+(?=\.\w+$)")  # Canvas stores a second m.tm as m-1.tm

type _EntryReader = Callable[[FoundFile, FileLookup], Iterator[Entry]]


@dataclass(eq=False)
class _Candidate:
    """A file that may be a submission."""

    file: FoundFile
    relative_path: PurePath  # below the deepest directory that holds all files
    submitter: Submitter | None = None
    original_path: PurePath | None = None  # as the submitter named it
    is_machine: bool = False  # it is meant as one, though it may be invalid
    callers: list[_Candidate] = field(default_factory=list)


def classify_submissions(
    root: str, files: Sequence[FoundFile], read_entries: _EntryReader
) -> Iterator[Entry]:
    """Yield the entries of `files`, with `optional` set only on those that may be skipped.

    Args:
        root: The directory or archive in which `files` were found.
        files: All of its files, in order.
        read_entries: Returns the entries of one file, given a way to find the files that it calls.
    """
    candidates = _list_candidates(root, files)
    candidates_by_path = {candidate.file.path: candidate for candidate in candidates}
    callable_files = _CallableFiles(candidates)
    for candidate in candidates:
        entry = next(read_entries(candidate.file, partial(callable_files.find_file, candidate)))
        candidate.is_machine = _is_meant_as_machine(entry)
        for called_file in entry.calls.files.values() if entry.calls else ():
            candidates_by_path[called_file.path].callers.append(candidate)

    owners_with_machines = _find_owners_with_machines(candidates)
    subroutine_paths = {
        candidate.file.path
        for candidate in candidates
        if _is_subroutine(candidate, owners_with_machines)
    }
    for candidate in candidates:
        file = candidate.file
        name = candidate.relative_path.name
        is_teacher_file = candidate.submitter is None and bool(_TEACHER_FILE_NAME.fullmatch(name))
        has_owner = not owners_with_machines.isdisjoint(_list_owners(candidate))
        optional = (is_teacher_file or has_owner) and not candidate.is_machine
        if file.path in subroutine_paths:
            optional = True
            caller = candidate.callers[0].relative_path.name
            file = FoundFile(file.path, error=f"{file.path}: it is a subroutine of {caller}")
        elif not candidate.is_machine and _DOCUMENT_NAME.fullmatch(name):
            file = FoundFile(file.path, error=_describe_document(file.path, optional))
        submitter = candidate.submitter.name if candidate.submitter else None
        for entry in read_entries(file, partial(callable_files.find_file, candidate)):
            calls = entry.calls and _clear_own_files(entry.calls, candidate, subroutine_paths)
            yield entry._replace(optional=optional, submitter=submitter, calls=calls)


def _list_candidates(root: str, files: Sequence[FoundFile]) -> list[_Candidate]:
    """Return `files`, without Gradescope's metadata, each with its submitter if that is known."""
    gradescope_names = _read_gradescope_names(files)
    files = [file for file in files if PurePath(file.path).name not in GRADESCOPE_METADATA_NAMES]
    paths = [PurePath(file.path) for file in files]
    common_depth = count_common_directories(paths)
    candidates = []
    for file, path in zip(files, paths, strict=True):
        candidate = _Candidate(file, PurePath(*path.parts[common_depth:]))
        if identity := identify_submitter(path.relative_to(root).parts, gradescope_names):
            candidate.submitter = identity[0]
            candidate.original_path = PurePath(*identity[1])
        candidates.append(candidate)
    return candidates


class _CallableFiles:
    """The files that each candidate may call. A course site's students see only their own."""

    def __init__(self, candidates: Sequence[_Candidate]) -> None:
        self._unattributed_files = index_files(
            candidate.file for candidate in candidates if candidate.submitter is None
        )
        self._files_by_submitter: dict[Submitter, dict[str, FoundFile]] = defaultdict(dict)
        for candidate in candidates:
            if candidate.submitter:
                files = self._files_by_submitter[candidate.submitter]
                original_path = str(candidate.original_path)
                files[original_path] = candidate.file
                files.setdefault(_RESUBMISSION_NUMBER.sub("", original_path), candidate.file)

    def find_file(self, caller: _Candidate, path: str) -> FoundFile | None:
        """Return the file that `caller` means by `path`, which starts at the caller's directory."""
        if caller.submitter is None or caller.original_path is None:
            return find_listed_file(self._unattributed_files, path)
        relative_path = os.path.relpath(path, PurePath(caller.file.path).parent)
        original_path = str(caller.original_path.parent / relative_path)
        return find_listed_file(self._files_by_submitter[caller.submitter], original_path)


def _is_subroutine(candidate: _Candidate, owners_with_machines: set[Hashable]) -> bool:
    """Return whether the main machine of the same student calls `candidate`."""
    for caller in candidate.callers:
        is_own_directory = ("directory", caller.relative_path.parent) in owners_with_machines
        if not caller.callers and (caller.submitter or is_own_directory):
            return True
    return False


def _clear_own_files(calls: Calls, caller: _Candidate, subroutine_paths: set[str]) -> Calls:
    """Return `calls` without the files of the author of `caller` among its `shared_paths`."""
    if caller.submitter:
        return calls._replace(shared_paths=())
    shared_paths = tuple(path for path in calls.shared_paths if path not in subroutine_paths)
    return calls._replace(shared_paths=shared_paths)


def _describe_document(path: str, optional: bool) -> str:
    """Return why the document at `path` is not run. A decoding error would only mislead."""
    hint = None if optional else "submit the machine's own file, such as a .tm or .jff file"
    cause = "this is a document or an image, not a machine"
    return format_diagnostic(cause, SourceLocation(path), hint)


def _read_gradescope_names(files: Sequence[FoundFile]) -> dict[str, str]:
    names: dict[str, str] = {}
    for file in files:
        if PurePath(file.path).name == GRADESCOPE_METADATA_NAMES[0]:
            # If it is unreadable, the directories' own names identify the submitters.
            names |= parse_gradescope_names(load_file_text(file).text or "")
    return names


def count_common_directories(paths: Sequence[PurePath]) -> int:
    """Return the number of leading directories that all `paths` share."""
    count = 0
    for names in zip(*(path.parent.parts for path in paths), strict=False):
        if len(set(names)) > 1:
            break
        count += 1
    return count


def _is_meant_as_machine(entry: Entry) -> bool:
    """Return whether the suffix or the content of `entry` shows that it is meant as a machine."""
    if not entry.optional:
        return True
    try:
        with warnings.catch_warnings(action="ignore"):
            entry.parse_machine()
    except Exception as error:  # grading parses it again, and reports the error
        return not isinstance(error, NotAMachineError)
    return True


def _list_owners(candidate: _Candidate) -> list[Hashable]:
    """Return the keys that `candidate` may share with other files of the same student."""
    if candidate.submitter:
        return [candidate.submitter]
    path = candidate.relative_path
    return [("stem", path.parent, path.stem.casefold()), ("directory", path.parent)]


def _find_owners_with_machines(candidates: Sequence[_Candidate]) -> set[Hashable]:
    """Return the keys, in the form of `_list_owners`, of the students who handed in a machine."""
    machines = [file for file in candidates if file.is_machine and not file.callers]
    owners = {_list_owners(machine)[0] for machine in machines}
    # A subdirectory with exactly one machine is one student's. With more it may be a class's.
    machine_counts = Counter(
        directory for machine in machines for directory in machine.relative_path.parents[:-1]
    )
    owners.update(("directory", path) for path, count in machine_counts.items() if count == 1)
    return owners
