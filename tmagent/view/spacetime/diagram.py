"""A space-time diagram: the tape from left to right, and time downwards."""

import colorsys
import math
import zlib
from itertools import pairwise

import numpy as np

from tmagent.agent import MachineSource
from tmagent.errors import truncate_text
from tmagent.files import PathLike
from tmagent.options import DEFAULTS, Options
from tmagent.transformer.model import Floats
from tmagent.view.figures import Axes, Figure, format_label, prepare_plot
from tmagent.view.spacetime.history import Row, SpaceTime, record_space_time
from tmagent.view.text import format_count
from tmagent.view.tokens import list_displayed_tapes

MAX_COLUMNS = 1024

_PANEL_INCHES = 7.5  # enough for a pixel per row and per column
_MAX_LEGEND_SYMBOLS = 12
_HEAD_COLOUR = "#d62728"
_CALL_COLOUR = "#c026d3"
# Up to this size, over all tapes, the diagram is a grid whose cells show their symbols.
_MAX_GRID_ROWS = 128
_MAX_GRID_COLUMNS = 48
_CELL_INCHES = 0.26
_MAX_CELL_LABEL_LENGTH = 6
# Symbols that are often used together also differ in lightness, for printing in greyscale.
_COLOURS = {"1": "#1f4e79", "0": "#f2b134", "2": "#4a9d6e", "#": "#333333", "$": "#a6459a"}
_COLOURS |= {"a": "#2a5fb0", "b": "#f5c96b", "c": "#d9683f", "x": "#a9d8c0", "y": "#9a86d1"}


def draw_space_time(
    machine: MachineSource, path: PathLike, input: str | None = None, options: Options = DEFAULTS
) -> SpaceTime:
    """Run `machine` on `input`, save its diagram to `path` (PNG, SVG or PDF), and return it."""
    save_plot = prepare_plot(path)
    history = record_space_time(machine, input, options)
    save_plot(_draw_diagram, history)
    return history


def choose_columns(rows: list[Row], tape: int) -> range:
    """Return the first cell of each column, so that the columns cover every mark and head."""
    cells = [0, *(row.heads[tape] for row in rows)]
    for first, stride, symbols in (row.tape_samples[tape] for row in rows):
        if len(symbols):
            cells += [first, first + stride * len(symbols) - 1]
    start = min(cells) - 1
    stop = max(cells) + 2
    return range(start, stop, math.ceil((stop - start) / MAX_COLUMNS))


def render_pixels(rows: list[Row], tape: int, columns: range, colours: Floats) -> Floats:
    """Return an image [rows, columns, 3] of mean cell colours. `colours` is [symbols, 3]."""
    image = np.zeros((len(rows), len(columns), 3), np.float32)
    offsets_from_blank = (colours - colours[0]).astype(np.float32)
    edges = columns.start + columns.step * np.arange(len(columns) + 1)
    for line, row in zip(image, rows, strict=True):
        start, stride, symbols = row.tape_samples[tape]
        # Each column averages the samples that start in it. If a sample is wider than a column,
        # the column shows the sample that contains its first cell.
        bounds = (edges - start) // stride
        sample_counts = np.maximum(1, np.diff(bounds))
        covered_columns = np.flatnonzero(
            (bounds[:-1] + sample_counts > 0) & (bounds[:-1] < len(symbols))
        )
        if len(symbols) and len(covered_columns):
            sums = np.add.reduceat(
                offsets_from_blank.take(symbols, axis=0), np.maximum(0, bounds[covered_columns])
            )
            line[covered_columns] = sums / sample_counts[covered_columns, None]
    return np.asarray(np.clip(image + colours[0].astype(np.float32), 0, 1))


def get_symbol_colour(symbol: str) -> tuple[float, float, float]:
    """Return an RGB colour that depends only on `symbol`, and so is the same in every diagram."""
    from matplotlib.colors import to_rgb

    if symbol in _COLOURS:
        return to_rgb(_COLOURS[symbol])
    number = ord(symbol) if len(symbol) == 1 else zlib.crc32(symbol.encode())
    # Neighbours in an alphabet get distant hues, and alternate in lightness.
    return colorsys.hls_to_rgb(number * 0.618 % 1, (0.32, 0.55, 0.78)[number % 3], 0.6)


def _draw_diagram(figure: Figure, history: SpaceTime) -> None:
    from matplotlib.patches import Patch

    rows = history.rows
    result = history.result
    machine = result.machine
    colours = np.array([(1.0, 1.0, 1.0), *map(get_symbol_colour, machine.alphabet[1:])])
    tapes = list_displayed_tapes(machine)
    extents = [choose_columns(rows, tape) for tape in tapes]
    column_counts = np.array([len(columns) for columns in extents])
    is_grid = (
        history.interval == 1
        and len(rows) <= _MAX_GRID_ROWS
        and column_counts.sum() <= _MAX_GRID_COLUMNS
    )
    if is_grid:
        label_length = min(_MAX_CELL_LABEL_LENGTH, max(map(len, machine.alphabet)))
        widths = _CELL_INCHES * column_counts * (2 + label_length) / 3
        height = _CELL_INCHES * len(rows)
        margin = 1.2 + 0.08 * max(len(format_label(row.state)) for row in rows)
    else:
        widths = np.clip(0.3 * column_counts, 2.5, _PANEL_INCHES)
        margin = 1.2
        height = float(np.clip(0.3 * len(rows), 2.5, _PANEL_INCHES))
    figure.set_size_inches(max(4.5 if is_grid else 5.5, widths.sum() + margin), height + 1.5)
    panels = figure.subplots(1, len(tapes), sharey=True, squeeze=False, width_ratios=widths)[0]
    for tape, axes, columns in zip(tapes, panels, extents, strict=True):
        _draw_tape(axes, history, tape, columns, colours, is_grid)
        if not is_grid and history.interval == 1:
            size = float(np.clip(200 / max(len(rows), len(columns)), 0.8, 6))
            heads = [row.heads[tape] for row in rows]
            axes.plot(
                heads, range(len(rows)), "o-", ms=size, mew=0, lw=0.6, c=_HEAD_COLOUR, label="head"
            )
    interval_note = f" (one row in {history.interval:,})" if history.interval > 1 else ""
    panels[0].set_ylabel(f"step{interval_note}")
    steps = format_count(result.steps, "step")
    figure.suptitle(f"{format_label(machine.name)}: {result.verdict} after {steps}", wrap=True)
    legend_entries = zip(machine.alphabet[:_MAX_LEGEND_SYMBOLS], colours.tolist(), strict=False)
    # The space keeps matplotlib from leaving out a label that starts with an underscore.
    symbol_patches = [
        Patch(fc=fill, ec="0.6", label=f" {format_label(symbol)}")
        for symbol, fill in legend_entries
    ]
    if is_grid:
        for row in rows:
            state = format_label(row.state)
            panels[-1].text(extents[-1].stop, row.step, state, size=9, va="center")
    handles = [*([] if is_grid else symbol_patches), *panels[-1].lines]
    figure.legend(handles=handles, loc="outside lower center", ncols=7, frameon=False)


def _draw_tape(
    axes: Axes, history: SpaceTime, tape: int, columns: range, colours: Floats, is_grid: bool
) -> None:
    rows = history.rows
    machine = history.result.machine
    half_interval = history.interval / 2
    left = columns.start - 0.5
    right = columns[-1] + columns.step - 0.5
    edges = left, right, rows[-1].step + half_interval, -half_interval
    image = (255 * render_pixels(rows, tape, columns, colours)).round().astype(np.uint8)
    if is_grid:
        corners = np.arange(left, right + 1), np.arange(len(rows) + 1) - half_interval
        axes.pcolormesh(*corners, image, edgecolors="0.75", linewidth=0.4, antialiased=True)
        _draw_cells(axes, history, tape, colours)
    else:
        axes.imshow(image, extent=edges, aspect="auto", interpolation="nearest")
    call_steps = [
        row.step
        for previous, row in pairwise(rows)
        if row.oracle_call_count > previous.oracle_call_count
    ]
    if call_steps and tape == machine.tapes - 1:
        marks = [right] * len(call_steps)
        axes.plot(marks, call_steps, "<", ms=5, c=_CALL_COLOUR, label="oracle call", clip_on=False)
    if machine.choices and tape == machine.tapes - 1:
        name = "choices"
    elif machine.tapes - machine.marker_tapes == 1:
        name = "cell"
    else:
        name = f"cell of tape {tape + 1}"
    stride_note = f" ({columns.step:,} to a column)" if columns.step > 1 else ""
    axes.set(xlabel=name + stride_note, xlim=edges[:2], ylim=edges[2:])
    axes.locator_params(nbins=6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
    axes.locator_params("y", nbins=max(2, len(rows) // 4) if is_grid else 6)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:,.0f}")


def _draw_cells(axes: Axes, history: SpaceTime, tape: int, colours: Floats) -> None:
    """Draw each non-blank cell's symbol, and a ring at the head."""
    rows = history.rows
    alphabet = history.result.machine.alphabet
    heads = [row.heads[tape] for row in rows]
    axes.plot(heads, range(len(rows)), "o", ms=15, mfc="w", mec="k", mew=1.4, label="head")
    is_dark = colours @ (0.3, 0.59, 0.11) < 0.5
    for step, _, row_heads, tape_samples, _ in rows:
        head = row_heads[tape]
        start, _, symbols = tape_samples[tape]
        marks = {cell: symbol for cell, symbol in enumerate(symbols.tolist(), start) if symbol}
        for cell, symbol in ({head: 0} | marks).items():
            text_colour = "w" if is_dark[symbol] and cell != head else "k"
            label = format_label(truncate_text(alphabet[symbol], _MAX_CELL_LABEL_LENGTH))
            text = axes.text(cell, step, label, c=text_colour, size=9, ha="center", va="center")
            text.set_in_layout(False)  # measuring thousands of these would take seconds
            if cell == head and len(label) > 1:
                text.set_bbox({"boxstyle": "round,pad=0.4", "fc": "w", "lw": 1.4})
