"""Trace files, and a run's events as JSON lines."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import TextIO

import numpy as np
from numpy.typing import NDArray

from tmagent.agent import TAPE_COLUMNS, Steps
from tmagent.errors import InputError, TmagentError
from tmagent.files import PathLike, write_atomically
from tmagent.machine.model import MOVES


@contextmanager
def open_trace_file(path: PathLike) -> Iterator[TextIO]:
    """Yield a file that replaces `path` when the block ends, even by an error or Ctrl-C.

    The trace of a failed run is the one that a user needs most. An existing file is preserved only
    if an `InputError` stops the run before anything is written.
    """
    deferred_error: BaseException | None = None
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8") as file,
    ):
        try:
            yield file
        except (TmagentError, KeyboardInterrupt) as error:
            if isinstance(error, InputError) and not (file.seekable() and file.tell()):
                raise
            deferred_error = error
    if deferred_error:
        raise deferred_error


@contextmanager
def open_json_trace(path: PathLike) -> Iterator[Callable[[object], None]]:
    """Yield a listener that writes each event to `path` as a line of JSON.

    The key "event" has the event's class name in snake case, and the other keys are its fields.
    """

    def write_event(event: object) -> None:
        if isinstance(event, Steps):
            file.write("".join(_format_steps(event)))
        else:
            kind = re.sub(r"(?<=.)(?=[A-Z])", "_", type(event).__name__).lower()
            file.write(json.dumps({"event": kind, **vars(event)}) + "\n")

    with open_trace_file(path) as file:
        yield write_event


@lru_cache(maxsize=8)
def _encode_names(names: tuple[str, ...]) -> NDArray[np.object_]:
    return np.array([json.dumps(name) for name in names], object)


def _format_steps(steps: Steps) -> Iterator[str]:
    """Yield what `json.dumps` would give for the `Access` and `Step` events, many times faster."""
    states = _encode_names(steps.program.states)
    symbols = _encode_names(steps.program.symbols)
    heads, read, write, move, starts = map(steps.get_tape_column, TAPE_COLUMNS)  # [steps, tapes]
    tape_count = heads.shape[1]
    spans = ", ".join(["[%d, %d]"] * tape_count)
    values = ", ".join(["%s"] * tape_count)
    access_template = f'{{"event": "access", "step": %d, "cells": [{spans}]}}\n'
    step_template = (
        f'{{"event": "step", "step": %d, "state": %s, "heads": [{values}], "read": [{values}], '
        f'"next_state": %s, "write": [{values}], "move": [{values}]}}\n'
    )
    step_numbers = range(steps.steps_before + 1, steps.steps_before + len(steps) + 1)
    bounds = [
        (start + offset).tolist() for start in starts.T for offset in (0, steps.window_cell_count)
    ]
    condition = states[steps.states], *heads.T, *symbols[read].T
    action = states[steps.next_states], *symbols[write].T, *_encode_names(MOVES)[move + 1].T
    access_rows = zip(step_numbers, *bounds, strict=True)
    step_rows = zip(
        step_numbers, *(column.tolist() for column in (*condition, *action)), strict=True
    )
    rows = zip(steps.accessed.tolist(), access_rows, step_rows, strict=True)
    for has_access, access_row, step_row in rows:
        if has_access:
            yield access_template % access_row
        yield step_template % step_row
