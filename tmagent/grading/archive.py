"""Reading a zip archive of submissions in place. Nothing is extracted to disk."""

import io
import zlib
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO, NamedTuple
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from tmagent.errors import InputError, SourceLocation, check_limit
from tmagent.files import MAX_FILE_BYTES, translate_read_errors

MAX_TEXT_CHARACTERS = 256 * 2**20  # of all text files in an archive, which are kept in memory

_ENCRYPTED_FLAG = 0x1
# zipfile reports damaged data through all of these.
_ZIP_ERRORS = BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError


class FoundFile(NamedTuple):
    """A file in a directory or an archive.

    Attributes:
        path: Its path, in which an archive counts as a directory.
        text: Its content, if it is in an archive. A file on disk is read when it is needed.
        error: Why it cannot be read, if that is already known.
    """

    path: str
    text: str | None = None
    error: str | None = None


class _Limits(NamedTuple):
    file_count: int
    unpacked_bytes: int


ARCHIVE_LIMITS = _Limits(file_count=20_000, unpacked_bytes=4 * 2**30)
# An archive inside an archive is one student's upload. Past these limits only it is refused.
NESTED_ARCHIVE_LIMITS = _Limits(file_count=2_000, unpacked_bytes=128 * 2**20)


def is_archive_name(name: str) -> bool:
    """Return whether the file name `name` ends in .zip."""
    return name.lower().endswith(".zip")


def is_hidden_name(name: str) -> bool:
    """Return whether the file or directory `name` is hidden or is an operating system's own."""
    return name.startswith(".") or name in ("__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini")


def read_archive(path: str) -> list[FoundFile]:
    """Return the files in the zip archive at `path` and in the archives directly inside it.

    A member that cannot be read is returned with its `error` set.

    Raises:
        InputError: The archive itself is unreadable or over a limit.
    """
    reader = _ArchiveReader(path)
    with _open_archive(path, path, ARCHIVE_LIMITS) as archive:
        return reader.read_members(archive, path, is_nested=False)


def _open_archive(source: str | IO[bytes], path: str, limits: _Limits) -> ZipFile:
    """Open the archive `source`, after checking the sizes that it declares against `limits`."""
    try:
        with translate_read_errors(path):
            archive = ZipFile(source)
    except _ZIP_ERRORS as error:
        cause = f"this is not a readable zip archive: {error}"
        raise InputError(cause, SourceLocation(path), "download or create it again") from error
    try:
        _check_limits(path, _measure_archive(archive), limits)
    except InputError:
        archive.close()
        raise
    return archive


def _measure_archive(archive: ZipFile) -> _Limits:
    """Return the file count and size that `archive` declares. zipfile never reads past that."""
    members = archive.infolist()
    return _Limits(len(members), sum(member.file_size for member in members))


def _check_limits(path: str, size: _Limits, limits: _Limits) -> None:
    subject = f"{path}: the archive has"
    check_limit(subject, size.file_count, "files", limits.file_count)
    check_limit(subject, size.unpacked_bytes, "bytes unpacked", limits.unpacked_bytes)


class _TotalLimitError(InputError):
    """The outermost archive is over a limit, so the error does not belong to one member."""


@dataclass
class _ArchiveReader:
    """Reads one archive, and keeps its totals, nested archives included, within the limits."""

    path: str
    file_count: int = 0
    unpacked_bytes: int = 0
    character_count: int = 0

    def read_members(self, archive: ZipFile, path: str, is_nested: bool) -> list[FoundFile]:
        size = _measure_archive(archive)
        self.file_count += size.file_count
        self.unpacked_bytes += size.unpacked_bytes
        files = []
        for member in archive.infolist():
            self._check_totals()
            name = PurePosixPath(member.filename.replace("\\", "/"))
            parts = [part for part in name.parts if part.strip("/") not in ("", "..")]
            if not parts or member.filename.endswith(("/", "\\")):
                continue
            if not any(map(is_hidden_name, parts)):
                files += self._read_member(archive, member, "/".join([path, *parts]), is_nested)
        return files

    def _check_totals(self) -> None:
        try:
            _check_limits(self.path, _Limits(self.file_count, self.unpacked_bytes), ARCHIVE_LIMITS)
            subject = f"{self.path}: the archive has at least"
            check_limit(subject, self.character_count, "characters of text", MAX_TEXT_CHARACTERS)
        except InputError as error:
            raise _TotalLimitError(error.cause) from None

    def _read_member(
        self, archive: ZipFile, member: ZipInfo, path: str, is_nested: bool
    ) -> list[FoundFile]:
        try:
            _check_member(member, path, is_nested)
            with translate_read_errors(path), archive.open(member) as stream:
                if is_archive_name(path):
                    content = io.BytesIO(stream.read(member.file_size))
                    with _open_archive(content, path, NESTED_ARCHIVE_LIMITS) as nested_archive:
                        files = self.read_members(nested_archive, path, is_nested=True)
                    return files or [FoundFile(path, error=f"{path}: the archive is empty")]
                text = io.TextIOWrapper(stream, encoding="utf-8-sig").read(member.file_size + 1)
        except _TotalLimitError:
            raise
        except InputError as error:
            return [FoundFile(path, error=str(error))]
        except _ZIP_ERRORS as error:
            return [FoundFile(path, error=f"{path}: cannot unpack it: {error}")]
        self.character_count += len(text)
        return [FoundFile(path, text)]


def _check_member(member: ZipInfo, path: str, is_nested: bool) -> None:
    """Raise `InputError` if `member`, whose displayed path is `path`, is not to be unpacked."""
    location = SourceLocation(path)
    if member.flag_bits & _ENCRYPTED_FLAG:
        raise InputError("it is encrypted", location, "create the archive without a password")
    # zipfile unpacks the other methods without a bound on memory.
    if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        hint = "create the archive with the default method, Deflate"
        raise InputError("its compression method is not supported", location, hint)
    if is_archive_name(path) and is_nested:
        raise InputError("archives are read only two levels deep", location, "unpack it first")
    limit = NESTED_ARCHIVE_LIMITS.unpacked_bytes if is_archive_name(path) else MAX_FILE_BYTES
    if member.file_size > limit:
        raise InputError(f"the file is over the limit of {limit / 2**20:g} MiB", location)
