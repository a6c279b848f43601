"""State names: the verdict that one implies, and new ones that collide with no other."""

import re
from collections import Counter
from collections.abc import Iterable

from tmagent.machine.model import FinalVerdict

_VERDICT_NAME = re.compile(
    r"(halt|final|end|state|[qsh])?[\W_]*"
    r"((?P<accept>accept(s|ed|ing|ance)?|acc|yes)|reject(s|ed|ing|ion)?|rej|no)"
    r"[\W_]*(halt|state)?\d*",
    re.IGNORECASE,
)
_CONVENTIONAL_NAME = re.compile(
    r"(?=q|(accept|reject|halt)\Z)(q[_-]?\{?)?"
    r"((?P<accept>accept|acc|yes)|(?P<reject>reject|rej|no)|(?P<halt>halt))\}?",
    re.IGNORECASE,
)


def get_conventional_verdict(state: str) -> FinalVerdict | None:
    """Return the verdict of a `.tm` state that needs no header: `accept`, `q_reject`, `qAcc`."""
    if not (match := _CONVENTIONAL_NAME.fullmatch(state)):
        return None
    return "accept" if match["accept"] else "reject" if match["reject"] else "halt"


def infer_verdict(state: str) -> FinalVerdict | None:
    """Return the verdict that the name `state` implies, in a format that has no verdicts.

    The whole name must say it: `qAccept` and `halt-reject` do, but `not_accepted` does not.
    """
    if not (match := _VERDICT_NAME.fullmatch(state)):
        return None
    return "accept" if match["accept"] else "reject"


class NameAllocator:
    """Hands out names that differ from each other and from `used_names`."""

    def __init__(self, used_names: Iterable[str] = ()) -> None:
        self._used_names = set(used_names)
        self._repeat_counts: Counter[str] = Counter()

    def allocate(self, name: str) -> str:
        """Return `name` if it is unused, or else the first unused of `name~2`, `name~3`, ..."""
        candidate = name
        while candidate in self._used_names:
            self._repeat_counts[name] += 1
            candidate = f"{name}~{self._repeat_counts[name] + 1}"
        self._used_names.add(candidate)
        return candidate
