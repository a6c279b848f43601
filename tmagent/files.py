"""Size-limited reads of text files, and atomic writes."""

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tmagent.errors import InputError, SourceLocation, format_alternatives

MAX_FILE_BYTES = 32 * 2**20

PathLike = str | os.PathLike[str]

_BINARY_FILE_HINTS = {
    **dict.fromkeys((".xlsx", ".xls", ".ods", ".numbers"), "save the sheet as CSV UTF-8"),
    **dict.fromkeys((".safetensors", ".npz"), "name the machine, and give this file to --weights"),
}


@contextmanager
def translate_read_errors(path: PathLike) -> Iterator[None]:
    """Convert a failure to open or decode `path` into an `InputError` that names the file."""
    try:
        yield
    except OSError as error:
        cause = f"cannot read it: {error.strerror or error}"
        raise InputError(cause, SourceLocation(str(path))) from error
    except UnicodeDecodeError as error:
        hint = _BINARY_FILE_HINTS.get(Path(path).suffix.lower(), "save it as UTF-8")
        raise InputError("this is not UTF-8 text", SourceLocation(str(path)), hint) from error


def read_text(path: PathLike, limit: int = MAX_FILE_BYTES) -> str:
    """Return the text of the UTF-8 file `path`, without a BOM and with LF line endings.

    Raises:
        InputError: The file is unreadable, is not UTF-8, or has more than `limit` characters.
    """
    with translate_read_errors(path), Path(path).open(encoding="utf-8-sig") as file:
        text = file.read(limit + 1)
    if len(text) > limit:
        cause = f"the file is over the limit of {limit / 2**20:g} MiB"
        raise InputError(cause, SourceLocation(str(path)))
    return text


def get_output_suffix(path: PathLike, kind: str, suffixes: Collection[str]) -> str:
    """Return the lowercase suffix of `path`, which selects the output format.

    Raises:
        InputError: The suffix is not in `suffixes`. `kind` names the output in the message.
    """
    if (suffix := Path(path).suffix.lower()) not in suffixes:
        hint = f"end the name in {format_alternatives(suffixes)}"
        raise InputError(f"unknown kind of {kind}", SourceLocation(str(path)), hint)
    return suffix


def check_writable(path: PathLike) -> None:
    """Raise `InputError` if `path` cannot be written, so that a long job fails before it starts."""
    with suppress(GeneratorExit), write_atomically(path):
        raise GeneratorExit  # any exception discards the temporary file


@contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block raises no exception.

    An existing file's permissions are preserved. A pipe or a device, such as /dev/stdout, cannot
    be replaced, so it is yielded itself.

    Raises:
        InputError: `path` is a directory, or writing fails.
    """
    target = Path(path)
    try:
        if target.is_dir():
            raise InputError("cannot write it: it is a directory", SourceLocation(str(path)))
        if target.exists() and not target.is_file():
            yield target
            return
        target = target.resolve()
        temporary_path = target.with_name(f".{os.urandom(6).hex()}{target.suffix}")
        # The existing file may be private, so its replacement starts with owner-only access.
        temporary_path.touch(0o600 if target.exists() else 0o666, exist_ok=False)
        try:
            yield temporary_path
            if target.exists():
                shutil.copymode(target, temporary_path)
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = f"cannot write it: {error.strerror or error}"
        raise InputError(cause, SourceLocation(str(path))) from error
