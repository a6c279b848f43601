"""Sampling a run's tapes over time, in bounded memory."""

import math
from typing import Any, NamedTuple

import numpy as np

from tmagent.agent import Agent, MachineSource, Result, start
from tmagent.compiler.cells import unpack_symbol
from tmagent.options import DEFAULTS, Options
from tmagent.tapes.protocol import Cells, Page

MAX_ROWS = 1024
MAX_SAMPLES = 2**14  # cells sampled for one row, over all tapes

_MAX_SCANNED_CELLS = 2**18  # longer pages are only sampled, so that a row's cost is bounded
# Each sample is at a random offset in its stride. Even spacing would alias a periodic pattern.
_JITTERED_INDICES = np.arange(MAX_SAMPLES) + np.random.default_rng(0).random(MAX_SAMPLES)


class TapeSample(NamedTuple):
    """One tape at one step: one cell of every `stride`, from `start` on. Other cells are blank."""

    start: int
    stride: int
    symbols: Cells  # indices of the alphabet


class Row(NamedTuple):
    """The configuration after `step` steps."""

    step: int
    state: str
    heads: list[int]
    tape_samples: list[TapeSample]
    oracle_call_count: int  # so far


class SpaceTime(NamedTuple):
    """Evenly spaced configurations of a run, and its result."""

    rows: list[Row]  # one every `interval` steps from step 0, and the last step
    interval: int
    result: Result


def record_space_time(
    machine: MachineSource, input: str | None = None, options: Options = DEFAULTS, **changes: Any
) -> SpaceTime:
    """Run `machine` on `input` and sample it. Past `MAX_ROWS`, every other row is discarded."""
    with start(machine, input, options, **changes) as agent:
        rows = [_sample_row(agent)]
        interval = 1
        while agent.advance(interval):
            rows.append(_sample_row(agent))
            if len(rows) > MAX_ROWS and agent.verdict is None:
                rows = rows[::2]
                interval *= 2
        return SpaceTime(rows, interval, agent.result())


def _sample_row(agent: Agent) -> Row:
    heads = agent.heads
    samples = [
        _sample_page(agent.get_page(tape), MAX_SAMPLES // len(heads)) for tape in range(len(heads))
    ]
    return Row(agent.steps, agent.state, heads, samples, agent.oracle_calls)


def _sample_page(page: Page, max_count: int) -> TapeSample:
    """Return at most about `max_count` samples of `page`, without its outer blanks."""
    start = page.start
    cells = page.cells
    if len(cells) <= _MAX_SCANNED_CELLS:
        start, cells = _trim_blanks(start, 1, cells)
    stride = max(1, math.ceil(len(cells) / max_count))
    if stride > 1:
        indices = (stride * _JITTERED_INDICES[: math.ceil(len(cells) / stride)]).astype(int)
        start, cells = _trim_blanks(start, stride, cells.take(indices, mode="clip"))
    return TapeSample(start, stride, unpack_symbol(cells))


def _trim_blanks(start: int, stride: int, cells: Cells) -> tuple[int, Cells]:
    """Remove the outer blanks of `cells`, which lie `stride` apart. Return the new start too."""
    is_nonblank = (unpack_symbol(cells) > 0).tobytes()
    first = max(0, is_nonblank.find(1))
    return start + first * stride, cells[first : is_nonblank.rfind(1) + 1]
