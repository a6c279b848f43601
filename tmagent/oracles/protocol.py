"""What an oracle is, and the meter through which machines and controllers call one."""

import threading
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from tmagent.errors import OracleError, TmagentError

# A function oracle returns text, and a decision oracle a bool. Either may be async.
Oracle = Callable[[str], str | bool | Coroutine[Any, Any, str | bool]]

_MAX_QUOTED_CHARACTERS = 60


@dataclass(frozen=True)
class OracleCall:
    """One answered query.

    Attributes:
        oracle: The oracle's name.
        query: The text that it was sent.
        answer: The text that it returned. A decision is `1` or `0`.
        seconds: The time that the call took.
    """

    oracle: str
    query: str
    answer: str
    seconds: float


@dataclass
class Meter:
    """Calls oracles within a budget, and counts what was used.

    Attributes:
        max_calls: The maximum number of calls, the paper's t. None disables the limit.
        max_query: The maximum length of a query, the paper's ℓ. None disables the limit.
        calls: The number of answered calls.
        longest_query: The length of the longest answered query.
    """

    max_calls: int | None = None
    max_query: int | None = None
    calls: int = 0
    longest_query: int = 0

    def ask(self, name: str, oracle: Oracle, query: str) -> OracleCall:
        """Call an oracle.

        Args:
            name: The oracle's name, for messages.
            oracle: A function from `str` to `str` or `bool`, which may be async.
            query: Its argument.

        Returns:
            The call, with its answer.

        Raises:
            OracleError: The budget does not allow the call, or it failed. That uses no budget.
        """
        if self.max_calls is not None and self.calls >= self.max_calls:
            cause = f"the budget of {self.max_calls:,} call(s) is spent"
            raise create_call_error(name, query, cause, "raise --max-calls")
        if self.max_query is not None and len(query) > self.max_query:
            cause = f"its length, {len(query):,}, is over the limit of {self.max_query:,}"
            raise create_call_error(name, query, cause, "raise --max-query")
        start_time = time.perf_counter()
        try:
            answer: object = invoke_oracle(oracle, query)
        except TmagentError as error:
            cause = f"{error.place}: {error.cause}" if error.place else error.cause
            raise create_call_error(name, query, cause, error.hint) from error
        except (Exception, SystemExit) as error:
            raise create_call_error(name, query, f"{type(error).__name__}: {error}") from error
        seconds = time.perf_counter() - start_time
        if isinstance(answer, bool | np.bool_):
            answer = "1" if answer else "0"
        if not isinstance(answer, str):
            raise create_call_error(
                name, query, f"it returned {type(answer).__name__}, not str or bool"
            )
        self.calls += 1
        self.longest_query = max(self.longest_query, len(query))
        return OracleCall(name, query, answer, seconds)


def invoke_oracle(oracle: Oracle, query: str) -> str | bool:
    """Return the answer of `oracle` to `query`. If it is async, wait for it."""
    answer = oracle(query)
    if not isinstance(answer, Coroutine):
        return answer
    import asyncio

    future = asyncio.run_coroutine_threadsafe(answer, _get_event_loop())
    try:
        return future.result()
    finally:
        future.cancel()


@cache  # one for all calls, since an async client is tied to the loop that first ran it
def _get_event_loop() -> Any:
    """Return a loop that runs in its own thread, since a notebook's thread already has one."""
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def create_call_error(name: str, query: str, cause: str, hint: str | None = None) -> OracleError:
    """Return the error for a call of oracle `name` that gave no usable answer to `query`."""
    return OracleError(
        f"oracle {name!r} failed on query {quote_truncated(query)}: {cause}", hint=hint
    )


def create_timeout_error(timeout: float, protocol_hint: str | None = None) -> OracleError:
    """Return the error for no answer in `timeout` seconds, with `protocol_hint` first."""
    hint = "raise --oracle-timeout"
    if protocol_hint:
        hint = f"{protocol_hint}; if it does, {hint}"
    return OracleError(f"it gave no answer within {timeout:g} s", hint=hint)


def quote_truncated(text: str) -> str:
    """Return `text` in quotes, truncated if it is long."""
    if len(text) <= _MAX_QUOTED_CHARACTERS:
        return repr(text)
    return f"{text[:_MAX_QUOTED_CHARACTERS]!r}... ({len(text):,} characters)"
