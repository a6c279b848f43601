"""The process behind a `python:` oracle: a script that needs only the standard library.

Requests and replies are lines of JSON. The first request says what to load; the rest are queries.
"""

import functools
import importlib
import json
import os
import sys
import traceback
from collections.abc import Awaitable, Callable
from typing import Any


def serve_requests() -> None:
    """Load the function that the first request names, and answer queries until the input ends."""
    # The function gets no input, and what it prints, even from C, goes to standard error.
    requests = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr

    def send_reply(**message: object) -> None:
        sys.stderr.flush()
        print(json.dumps(message), file=replies, flush=True)

    sys.path[:], module, name = json.loads(requests.readline())
    try:
        function = _load_function(module, name)
    except (Exception, SystemExit) as error:
        send_reply(error=_describe_error(error))
        return
    send_reply(answer=True)
    for request in requests:
        try:
            answer = function(json.loads(request))
            if isinstance(answer, Awaitable):
                answer = _get_event_loop().run_until_complete(answer)
        except (Exception, SystemExit) as error:
            send_reply(error=_describe_error(error))
            continue
        type_name = type(answer).__name__
        if isinstance(answer, str) or type_name == "bool":  # numpy's bool has that name too
            send_reply(answer=bool(answer) if type_name == "bool" else answer)
        else:
            send_reply(error=f"it returned {type_name}, not str or bool")


@functools.cache  # one for all calls, since an async client is tied to the loop that first ran it
def _get_event_loop() -> Any:
    import asyncio

    return asyncio.new_event_loop()


def _load_function(module: str, name: str) -> Callable[[str], object]:
    sys.modules.pop(module, None)  # the user's token.py, say, and not the one imported above
    function: object = functools.reduce(getattr, name.split("."), importlib.import_module(module))
    if not callable(function):
        raise TypeError(f"{name} is not a function")
    return function


def _describe_error(error: BaseException) -> str:
    """Return the message of `error`, and the last line of the user's code in its traceback."""
    frames = traceback.extract_tb(error.__traceback__)
    internal_files = (__file__, importlib.__file__, "<")
    user_frames = [frame for frame in frames if not frame.filename.startswith(internal_files)]
    location = f" ({user_frames[-1].filename}:{user_frames[-1].lineno})" if user_frames else ""
    return f"{type(error).__name__}: {error}{location}"


if __name__ == "__main__":
    serve_requests()
