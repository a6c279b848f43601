"""Loading a machine: a file in any format, a bundled name or a bbchallenge string."""

import os
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from io import StringIO
from pathlib import Path

from tmagent.errors import InputError, SourceLocation, check_name, suggest_name
from tmagent.files import PathLike, read_text
from tmagent.formats.bbchallenge import (
    normalize_bbchallenge,
    parse_bbchallenge,
    read_bbchallenge,
    read_machine_list,
)
from tmagent.formats.detection import FOREIGN_FORMATS, detect_format
from tmagent.formats.source import NotAMachineError
from tmagent.formats.source_file import SourceFile
from tmagent.formats.subroutines import Call, Module, link_calls
from tmagent.formats.tm import is_meant_as_tm, parse_tm
from tmagent.machine.model import Machine

FORMATS = ("tm", *FOREIGN_FORMATS, "bbchallenge", "python")

_BUNDLED_SUFFIXES = (".tm", ".py")

type FileReader = Callable[[str], str]


def get_bundled_directory() -> Path:
    """Return the directory of the bundled machines, in an installed package or in a clone."""
    package = Path(__file__).parent.parent
    return package / "bundled" if (package / "bundled").is_dir() else package.parent / "machines"


def get_bundled_paths() -> dict[str, Path]:
    """Return the file of each bundled machine, by name in alphabetical order."""
    paths = sorted(get_bundled_directory().iterdir(), key=lambda path: path.stem)
    return {path.stem: path for path in paths if path.suffix in _BUNDLED_SUFFIXES}


def bundled_names() -> list[str]:
    """Return the names of the bundled machines, which `load` and every command accept."""
    return list(get_bundled_paths())


def load(source: Machine | PathLike, format: str | None = None) -> Machine:
    """Return the machine that `source` names.

    Args:
        source: A file, or else the name of a bundled machine, or else a bbchallenge string or
            URL. A `Machine` is returned as it is.
        format: The file's format: `tm`, `turingmachine-io`, `morphett`, `jflap`, `tmsimulator`,
            `automatarium`, `bbchallenge` or `python`. By default it is detected from the content,
            except that a `.py` file is a Python program.

    Raises:
        InputError: There is no such machine, or its source is invalid.
    """
    if isinstance(source, Machine):
        return source
    name = os.fspath(source)
    format = _normalize_format(format)
    is_directory = os.path.isdir(name)  # noqa: PTH112 (pathlib raises on a name that is too long)
    if os.path.exists(name) and not is_directory:  # noqa: PTH110
        return parse(read_text(name), format, name)
    if bundled_path := get_bundled_paths().get(name):
        return load(bundled_path, format)
    if is_directory:
        hint = "name one machine in it, or test them all with: tmagent test DIRECTORY"
        raise InputError("this is a directory, not a machine", SourceLocation(name), hint)
    if string := normalize_bbchallenge(name):
        return parse_bbchallenge(string, "<argument>")
    raise _create_not_found_error(name)


def parse(
    text: str,
    format: str | None = None,
    file: str = "<text>",
    read_called: FileReader | None = None,
) -> Machine:
    """Return the machine that is written in `text`.

    Args:
        text: The source, in any supported format.
        format: As for `load`.
        file: Names the source in errors. A `call:` header finds files in its directory, so with
            the default only bundled machines can be called.
        read_called: Returns the text of a called file, given its path joined to the directory of
            `file`, or raises `InputError` if there is none. By default files are read from disk.

    Raises:
        InputError: The source is invalid.
    """
    module = _parse_module(text, _normalize_format(format), file)
    return link_calls(module, _CalleeLoader(module, read_called).load_callee)


def _parse_module(text: str, format: str | None, file: str) -> Module:
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    location = SourceLocation(file)
    is_python = format == "python" or (format is None and file.lower().endswith(".py"))
    if not text.strip() and not is_python:
        raise NotAMachineError("it is empty", location, "a rule looks like: q0 1 -> q1 0 R")
    if "\0" in text:
        hint = "a machine is a text file, saved as UTF-8"
        raise NotAMachineError("this is binary data, not UTF-8 text", location, hint)
    if is_python:
        from tmagent.frontend import translate_program

        return Module(translate_program(text, file), file)
    if format is None:
        try:
            return parse_tm(text, file)  # no file of another format is valid .tm
        except InputError:
            format = detect_format(text)
            if not format and (normalize_bbchallenge(text) or read_machine_list(StringIO(text))):
                format = "bbchallenge"
            if not format and is_meant_as_tm(text, file):
                raise
    if format is None:
        hint = f"the formats are {', '.join(FORMATS)}; to see why it is not one, use --format"
        raise NotAMachineError("this is not a machine in any known format", location, hint)
    if format == "tm":
        return parse_tm(text, file)
    if format == "bbchallenge":
        return Module(read_bbchallenge(text, file), file)
    reader = import_module(f"tmagent.formats.{format.replace('-', '_')}")  # YAML is slow to import
    return Module(reader.read_machine(SourceFile(text, file)), file)


class _CalleeLoader:
    """Finds the machines that `call:` headers name, and parses each file once."""

    def __init__(self, main: Module, read_called: FileReader | None) -> None:
        self._read_called = read_called
        self._modules = {os.path.normpath(main.file): main}

    def load_callee(self, caller: Module, call: Call) -> Module:
        """Return the file that `call` names, with or without `.tm`, or else a bundled machine."""
        name = call.machine_name
        caller_path = Path(os.path.normpath(caller.file))
        paths = [Path(os.path.normpath(caller_path.parent / (name + end))) for end in ("", ".tm")]
        if Path(name).is_absolute() or Path(os.path.normpath(name)).parts[:1] == ("..",):
            raise _create_outside_error(call)
        bundled_path = get_bundled_paths().get(name)
        if bundled_path and paths[1] == caller_path:  # a wrapper with the bundled machine's name
            paths.pop()
        for path in () if caller.file.startswith("<") else paths:
            if str(path) in self._modules:
                return self._modules[str(path)]
            if (text := self._read_file(path, caller_path.parent, call)) is not None:
                return self._add_module(text, path)
        if bundled_path is None:
            cause = f"there is no file or bundled machine called {name!r}"
            hint = suggest_name(name, bundled_names()) or "a path starts at this file's directory"
            raise InputError(cause, call.location, hint)
        return self._modules.get(str(bundled_path)) or self._add_module(
            read_text(bundled_path), bundled_path
        )

    def _add_module(self, text: str, path: Path) -> Module:
        self._modules[str(path)] = _parse_module(text, None, str(path))
        return self._modules[str(path)]

    def _read_file(self, path: Path, directory: Path, call: Call) -> str | None:
        """Return the text of `path`, which must lie in `directory`, or None if there is no file."""
        if self._read_called:
            with suppress(InputError):
                return self._read_called(str(path))
            return None
        if not os.path.isfile(path):  # noqa: PTH113
            return None
        if not path.resolve().is_relative_to(directory.resolve()):  # through a symbolic link
            raise _create_outside_error(call)
        return read_text(path)


def _create_outside_error(call: Call) -> InputError:
    cause = "a called file must be bundled, or lie in the caller's directory or below it"
    return InputError(cause, call.location, "copy it there, and give its relative path")


def _normalize_format(format: str | None) -> str | None:
    if format is None:
        return None
    check_name("format", format.lower(), FORMATS)
    return format.lower()


def _create_not_found_error(name: str) -> InputError:
    if "\n" in name:
        return InputError("expected a file's name but found text", hint="use parse() for text")
    cause = f"there is no file or bundled machine called {name!r}"
    if "bbchallenge.org" in name:
        hint = "the URL must end in the machine's string, as in bbchallenge.org/1RB1LB_1LA1RZ"
        return InputError(cause, hint=hint)
    path = Path(name)
    if path.stem in bundled_names():
        return InputError(cause, hint=f"for the bundled machine, give only its name: {path.stem}")
    sibling_hint = None
    with suppress(OSError, ValueError):
        sibling_hint = suggest_name(path.name, (entry.name for entry in path.parent.iterdir()))
    suggestion = sibling_hint or suggest_name(path.stem, bundled_names())
    return InputError(cause, hint=suggestion or "`tmagent machines` lists the bundled ones")
