"""Tape URLs, such as `sqlite:run.db`. This is the only module that splits one into its parts."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

REDIS_SCHEMES = "redis", "rediss"


@dataclass(frozen=True, repr=False)
class TapeUrl:
    """A parsed tape URL. Its `str` and `repr` hide any password.

    Attributes:
        text: The URL as the user wrote it.
        scheme: The part before the first colon, in lower case. It selects the backend.
        location: The part after that colon, which only the backend interprets.
    """

    text: str
    scheme: str
    location: str

    def __str__(self) -> str:
        if self.scheme == "sqlite":
            return self.text
        # Up to the last @, since users leave characters such as / and # in passwords unescaped.
        text = re.sub(r"(?is)([?&;][\w-]*(?:password|secret|token)=).*", r"\1***", self.text)
        return re.sub(r"(?s)^([^:@]*:/*).*@", r"\1***@", text)

    def __repr__(self) -> str:
        return f"TapeUrl({str(self)!r})"

    @property
    def path(self) -> Path | None:
        """The file that the tape is written to, or None if it is not kept in a file."""
        if self.scheme != "sqlite" or not self.location:
            return None
        # A shell does not expand the ~ of sqlite:~/run.db. Unlike Path's method, this never raises.
        return Path(os.path.expanduser(self.location))  # noqa: PTH111

    def add_run_suffix(self, suffix: str, default_name: str) -> str:
        """Return the URL of another run in the same store, since a durable tape holds only one.

        Args:
            suffix: What to append, after a hyphen, to the file's stem or the Redis run's name.
            default_name: The name to append it to if a Redis URL has no `name` parameter.
        """
        if self.scheme == "sqlite":
            stem, extension = os.path.splitext(self.text)  # noqa: PTH122
            return f"{stem}-{suffix}{extension}"
        if self.scheme in REDIS_SCHEMES:
            renamed, match_count = re.subn(r"[?&]name=[^&]*", rf"\g<0>-{suffix}", self.text)
            separator = "&" if "?" in self.text else "?"
            return renamed if match_count else f"{self.text}{separator}name={default_name}-{suffix}"
        return self.text


def parse_tape_url(text: str) -> TapeUrl:
    """Split `text` into a `TapeUrl`. An unknown scheme is reported when the tape is opened."""
    scheme, _, location = text.partition(":")
    return TapeUrl(text, scheme.lower(), location)
