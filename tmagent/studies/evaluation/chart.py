"""What the plots of `eval` and `qa` share: the colours, the bars, the title and the legend."""

from collections.abc import Callable, Sequence
from typing import Any

from tmagent.studies.evaluation.study import Study
from tmagent.studies.evaluation.summary import ReportRow, format_title
from tmagent.view.figures import Axes, Figure, format_label
from tmagent.view.text import format_count

_DASHES = "-", "--", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 4))
_REFERENCE_COLOURS = "0.65", "0.15"


class ChartStyle[Row: ReportRow]:
    """Gives each of `rows` one colour, and each model one line style, throughout a figure."""

    def __init__(self, study: Study[Any], rows: Sequence[Row]) -> None:
        from matplotlib import colormaps

        self._study = study
        self._models = list(study.models)
        palette = colormaps["tab10" if len(rows) <= 10 else "tab20"]
        reference_colours = iter(_REFERENCE_COLOURS)
        self._colours: dict[tuple[str | None, str], Any] = {}
        for index, row in enumerate(rows):
            colour = next(reference_colours) if row.model is None else palette(index % palette.N)
            self._colours[row.model, row.mode] = colour

    def get_colour(self, row: Row) -> Any:
        """Return the colour of `row`."""
        return self._colours[row.model, row.mode]

    def get_dashes(self, model: str | None) -> Any:
        """Return the line style of `model`, or that of the reference rows."""
        return ":" if model is None else _DASHES[self._models.index(model) % len(_DASHES)]

    def get_line_style(self, row: Row) -> dict[str, Any]:
        """Return the keywords for a line. Later lines are thinner, so that equal ones all show."""
        position = list(self._colours).index((row.model, row.mode)) / len(self._colours)
        return {
            "color": self.get_colour(row),
            "linestyle": self.get_dashes(row.model),
            "linewidth": 4 - 3.2 * position,
            "markersize": 11 - 9 * position,
        }

    def draw_bars(
        self,
        axes: Axes,
        rows: Sequence[Row],
        label: str,
        get_bar: Callable[[Row], tuple[float | None, str]],
    ) -> None:
        """Draw a bar for each of `rows`, grouped by mode. `get_bar` gives its height and text."""
        modes = list(dict.fromkeys(row.mode for row in rows))
        positions: dict[str, list[float]] = {mode: [] for mode in modes}
        for index, row in enumerate(sorted(rows, key=lambda row: modes.index(row.mode))):
            position = index + 0.4 * modes.index(row.mode)
            positions[row.mode].append(position)
            height, text = get_bar(row)
            bar = axes.bar(position, height or 0, 0.9, color=self.get_colour(row))
            axes.bar_label(bar, [text], fontsize="small" if len(rows) <= 8 else "xx-small")
        centres = [(group[0] + group[-1]) / 2 for group in positions.values()]
        labels = [format_label(mode) for mode in modes]
        axes.set_xticks(centres, labels, size="small", rotation=20, ha="right")
        axes.set(ylabel=label, ylim=(0, 1.08))

    def draw_title_and_legend(self, figure: Figure) -> None:
        """Add the title above the panels, and one legend below them."""
        from matplotlib.patches import Patch

        handles = [Patch(color=colour) for colour in self._colours.values()]
        labels = []
        for model, mode in self._colours:
            suffix = f", {model.rpartition('/')[2]}" if model and len(self._models) > 1 else ""
            labels.append(format_label(mode + suffix))
        column_count = 8 if len(self._models) == 1 else 4
        figure.legend(
            handles, labels, loc="outside lower center", ncols=column_count, frameon=False
        )
        title = format_title(self._study, format_label)
        if not self._study.complete:
            title += f" (stopped early, after {format_count(self._study.usage.calls, 'call')})"
        figure.suptitle(title)
