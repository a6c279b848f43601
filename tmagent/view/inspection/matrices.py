"""A program's matrices as heat maps, with the residual stream's slots named on their axes."""

import math

import numpy as np

from tmagent.compiler.program import Program
from tmagent.transformer.model import Attention, Floats, Layer, Layout
from tmagent.view.figures import Axes, Figure, format_label

_ROW_COUNT = 3
_MAX_PIXELS = 400  # along either axis of a matrix
_INCHES_PER_SLOT = 0.135


def draw_weights(figure: Figure, program: Program) -> None:
    """Draw a heat map of each matrix of `program`, and of its rule tokens, on `figure`."""
    basis = "" if program.rotation is None else ", before the rotation"
    program = program.remove_rotation()
    layout = program.layout
    panels = [panel for layer in program.model.layers for panel in _list_panels(layer)]
    panels.append(("rule tokens", "rule", program.tokens[1:].T))
    column_count = math.ceil(len(panels) / _ROW_COUNT)
    height = max(3.5, _INCHES_PER_SLOT * min(len(layout), 60) * 1.3)
    figure.set_size_inches(1.9 * column_count + 1.5, _ROW_COUNT * (height + 0.8))
    figure.set_dpi(110)
    grid = figure.subplots(_ROW_COUNT, column_count).ravel()
    for index, panel in enumerate(panels):
        _draw_matrix(grid[index], layout, *panel, show_slot_names=index % column_count == 0)
    for axes in grid[len(panels) :]:
        axes.set_axis_off()
    name = format_label(program.machine.name)
    figure.suptitle(
        f"{name}: {program.encoding} encoding, d = {layout.width:,}{basis}. "
        "Red is positive, blue negative, and full colour a panel's largest weight."
    )


def _list_panels(layer: Layer) -> list[tuple[str, str, Floats]]:
    """Return (title, column label, matrix [d, columns]) triples. A bias is one more input row."""
    output = f"{layer.name}.output, transposed"
    if isinstance(layer, Attention):
        return [
            (f"{layer.name}.query", "key dimension", layer.query),
            (f"{layer.name}.key", "key dimension", layer.key),
            (f"{layer.name}.value", "value dimension", layer.value),
            (output, "value dimension", layer.output.T),
        ]
    with_bias = np.vstack([layer.input, layer.bias])
    return [(f"{layer.name}.input, .bias", "unit", with_bias), (output, "unit", layer.output.T)]


def _draw_matrix(
    axes: Axes, layout: Layout, title: str, column_label: str, matrix: Floats, show_slot_names: bool
) -> None:
    from matplotlib.ticker import MaxNLocator

    height, width = matrix.shape
    largest = float(np.abs(matrix).max(initial=0))
    if width:
        image = _pool_rows(_pool_rows(matrix).T).T / (largest or 1)
        # A minimum intensity and the square root keep small weights visible.
        image = np.sign(image) * (0.25 + 0.75 * np.sqrt(np.abs(image)))
        extent = -0.5, width - 0.5, height, 0
        axes.imshow(image, "bwr", vmin=-1, vmax=1, extent=extent, interpolation="nearest")
    axes.set(aspect="auto", ylim=(layout.width + 1, 0))
    axes.set_title(f"{title}\nlargest {largest:.4g}", size=8)
    axes.set_xlabel(column_label, size=8)
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    spans = layout.spans() | {"bias": (layout.width, layout.width + 1)}
    axes.hlines([start for start, _ in spans.values()], -0.5, max(width, 1) - 0.5, "0.85", lw=0.4)
    ticks = _select_ticks(spans, layout.width / 90) if show_slot_names else {}
    axes.set_yticks(list(ticks.values()), list(ticks))
    axes.tick_params(labelsize=7, length=2)


def _select_ticks(spans: dict[str, tuple[int, int]], min_gap: float) -> dict[str, float]:
    """Return the centre of each slot, leaving out those within `min_gap` of the previous one."""
    centres = {}
    previous_centre = -min_gap
    for name, (start, stop) in spans.items():
        if (centre := (start + stop) / 2) - previous_centre >= min_gap:
            centres[name] = previous_centre = centre
    return centres


def _pool_rows(matrix: Floats) -> Floats:
    """Reduce `matrix` to at most `_MAX_PIXELS` rows, keeping each block's largest magnitudes."""
    block_starts = np.arange(0, len(matrix), math.ceil(len(matrix) / _MAX_PIXELS))
    maxima = np.maximum.reduceat(matrix, block_starts)
    minima = np.minimum.reduceat(matrix, block_starts)
    return np.where(maxima >= -minima, maxima, minima)
