"""`call_oracle`, as a Python program gets it when CPython runs the program."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from tmagent.errors import InputError
from tmagent.oracles.builtin import BUILTINS
from tmagent.oracles.protocol import Meter, Oracle

_bound_oracles: ContextVar[Mapping[str, Oracle]] = ContextVar("oracles", default=BUILTINS)


def call_oracle(name: str, query: str) -> str:
    """Send `query` to the oracle called `name`, and return its answer.

    In a program that tmagent compiles, this is an oracle call of the machine, and `--oracle` binds
    the name. Under CPython, `name` is a built-in oracle or one that `bind_oracles` has bound.

    >>> call_oracle("add", "101#1"), call_oracle("prime", "111")
    ('110', '1')

    Args:
        name: The oracle's name.
        query: The text to send.

    Returns:
        The answer. That of a decision oracle is "1" or "0".

    Raises:
        InputError: No oracle has this name.
        OracleError: The oracle failed.
    """
    if not isinstance(query, str):
        raise TypeError(f"query must be a str, not {type(query).__name__}")
    oracles = _bound_oracles.get()
    if name not in oracles:
        hint = f"bind it with tmagent.bind_oracles; the built-ins are {', '.join(BUILTINS)}"
        raise InputError(f"the oracle {name!r} is not bound", hint=hint)
    return Meter().ask(name, oracles[name], query).answer


@contextmanager
def bind_oracles(oracles: Mapping[str, Oracle]) -> Iterator[None]:
    """Make more oracles available to `call_oracle` under CPython, inside a `with` block.

    Args:
        oracles: A function from `str` to `str` or `bool` for each name.
    """
    token = _bound_oracles.set({**_bound_oracles.get(), **oracles})
    try:
        yield
    finally:
        _bound_oracles.reset(token)
