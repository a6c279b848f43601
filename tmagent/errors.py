"""User-facing errors and warnings, their exit statuses, and common validation functions."""

import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches

_EXCERPT_WIDTH = 100
_MAX_COMPARED_NAME_LENGTH = 100
_MAX_COMPARED_NAMES = 20_000


@dataclass(frozen=True)
class SourceLocation:
    """A position in a user's file. `line` and `column` are 1-based; `text` is that line's text."""

    file: str
    line: int | None = None
    column: int | None = None
    text: str | None = None

    def __str__(self) -> str:
        return ":".join(str(part) for part in (self.file, self.line, self.column) if part)

    def format_excerpt(self) -> list[str]:
        """Return the line, truncated to fit a terminal, and a line with a caret under `column`."""
        if self.text is None:
            return []
        column = (self.column or 1) - 1
        start = max(0, column - _EXCERPT_WIDTH // 2) if len(self.text) > _EXCERPT_WIDTH else 0
        excerpt = self.text[start : start + _EXCERPT_WIDTH].replace("\t", " ")
        return [excerpt, " " * (column - start) + "^"] if self.column else [excerpt]


def truncate_text(text: str, limit: int) -> str:
    """Return the first `limit` characters of `text`, followed by … if it is longer."""
    return text if len(text) <= limit else text[:limit] + "…"


def format_diagnostic(
    cause: str, location: SourceLocation | None = None, hint: str | None = None
) -> str:
    """Return the text of an error or warning: `location`, `cause`, a source excerpt and `hint`."""
    lines = [f"{location}: {cause}" if location else cause]
    if location:
        lines += [f"    {line}" for line in location.format_excerpt()]
    if hint:
        lines.append(f"hint: {hint}")
    return "\n".join(lines)


class TmagentError(Exception):
    """The base class of every error that tmagent reports.

    Attributes:
        cause: What is wrong.
        place: The file, line and column, if the error is in a file.
        hint: A likely fix, if one is known.
        exit_status: The exit status of a command that fails with this error.
    """

    exit_status = 2

    def __init__(
        self, cause: str, place: SourceLocation | None = None, hint: str | None = None
    ) -> None:
        super().__init__(cause, place, hint)
        self.cause = cause
        self.place = place
        self.hint = hint

    def __str__(self) -> str:
        return format_diagnostic(self.cause, self.place, self.hint)


class InputError(TmagentError):
    """A file, option or argument is invalid or exceeds a limit."""


class RunError(TmagentError):
    """Something failed during a run."""

    exit_status = 4


class TapeError(RunError):
    """The tape backend failed."""


class OracleError(RunError):
    """An oracle failed, returned an invalid answer, or exceeded its budget."""


class ExtraOracleOutputError(OracleError):
    """An oracle sent more answers than it got queries, so earlier answers may be misaligned."""


class WeightsError(RunError):
    """The weights' output cannot be decoded, or the run left the range in which they are exact."""


class EndpointError(RunError):
    """A language model's endpoint failed."""


class TmagentWarning(UserWarning):
    """The input is valid, but probably not what its author meant."""


def warn(cause: str, location: SourceLocation | None = None, hint: str | None = None) -> None:
    """Issue a `TmagentWarning`, formatted like an error."""
    warnings.warn(format_diagnostic(cause, location, hint), TmagentWarning, stacklevel=2)


def suggest_name(name: str, known_names: Iterable[str]) -> str | None:
    """Return a "did you mean" hint with the known name closest to `name`, if any is close."""
    by_folded_name = {
        known[:_MAX_COMPARED_NAME_LENGTH].casefold(): known
        for known in known_names
        if known != name
    }
    candidates = list(by_folded_name)[:_MAX_COMPARED_NAMES]
    matches = get_close_matches(name[:_MAX_COMPARED_NAME_LENGTH].casefold(), candidates, n=1)
    return f"did you mean {by_folded_name[matches[0]]!r}?" if matches else None


def format_alternatives(words: Iterable[str]) -> str:
    """Join `words` as "a, b or c"."""
    *others, last = words
    return f"{truncate_text(', '.join(others), 400)} or {last}" if others else last


def check_name(kind: str, name: str, known_names: Collection[str]) -> None:
    """Raise `InputError` unless `name` is in `known_names`. `kind` says what the name is of."""
    if name not in known_names:
        hint = suggest_name(str(name), known_names) or f"use {format_alternatives(known_names)}"
        raise InputError(f"unknown {kind} {name!r}", hint=hint)


def check_range(name: str, value: float, low: int, high: int, hint: str | None = None) -> None:
    """Raise `InputError` unless the parameter `name` has `low <= value <= high`."""
    if not low <= value <= high:
        raise InputError(f"{name} must be from {low:,} to {high:,}, not {value:,}", hint=hint)


def check_limit(subject: str, count: int, unit: str, limit: int, hint: str | None = None) -> None:
    """Raise `InputError` if `count` exceeds `limit`. The message is "SUBJECT COUNT UNIT; …"."""
    if count > limit:
        raise InputError(f"{subject} {count:,} {unit}; the limit is {limit:,}", hint=hint)


def check_version(
    subject: str, version: object, latest_version: int, location: SourceLocation | None = None
) -> None:
    """Raise `InputError` unless the format `version` of `subject` is from 1 to `latest_version`."""
    if version not in range(1, latest_version + 1):
        cause = (
            f"{subject} has format version {version}, "
            f"and this tmagent reads only versions up to {latest_version}"
        )
        raise InputError(cause, location, "upgrade tmagent")


@contextmanager
def require_extra(extra: str, package: str) -> Iterator[None]:
    """Wrap the import of `package`, so that its absence is an `InputError` that names `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"this needs the Python package {package}, which is not installed ({error})",
            hint=f"pip install '{package}'   (or, in a clone of tmagent: pip install '.[{extra}]')",
        ) from error
