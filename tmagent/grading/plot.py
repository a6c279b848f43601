"""A plot of each machine's maximum step count against the length of the input."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePath
from typing import NamedTuple, override

from tmagent.errors import warn
from tmagent.grading.cases import GradingCase
from tmagent.grading.report_files import ReportWriter
from tmagent.grading.results import Report
from tmagent.grading.solution import Solution
from tmagent.view.figures import Figure, format_label

_MAX_CURVES = 500
_MARKERS = "osD^vP<>"  # one for each of the slowest machines, which appear in the legend
_MAX_LINEAR_RATIO = 50  # past this ratio to the median, the slowest would flatten the other curves


class _Curve(NamedTuple):
    label: str
    failed: bool
    max_steps: dict[int, int]  # by input length, over the runs that ended

    @property
    def peak(self) -> int:
        return max(self.max_steps.values())


class StepPlot(ReportWriter):
    """Collects a curve from each report, and draws them when the batch is over."""

    def __init__(self) -> None:
        self._curves: list[_Curve] = []

    @override
    def add_report(self, report: Report) -> None:
        if len(self._curves) == _MAX_CURVES:
            return
        ended_runs = [(run.case, run.steps) for run in report.outcomes if run.verdict != "limit"]
        if max_steps := _compute_max_steps(ended_runs):
            label = format_label("/".join(PurePath(report.machine).parts[-2:]))
            if len(ended_runs) < len(report.outcomes):
                label += " (not all runs ended)"
            self._curves.append(_Curve(label, report.status == "failed", max_steps))

    def draw_curves(self, figure: Figure, solution: Solution | None) -> None:
        """Draw the machines' curves on `figure`, and that of `solution` if there is one."""
        if not self._curves:
            warn("the plot is empty: it needs cases that end", hint="add --against or --cases")
        figure.set_size_inches(9, 5)
        axes = figure.subplots()
        curves = sorted(self._curves, key=lambda curve: -curve.peak)
        legend_lines = []
        for rank, (label, failed, max_steps) in enumerate(curves):
            [line] = axes.plot(list(max_steps), list(max_steps.values()), ":" if failed else "-")
            if rank < len(_MARKERS):
                line.set(label=f"{label}, failed" if failed else label)
                line.set(marker=_MARKERS[rank], markersize=4)
                line.set(markevery=max(1, len(max_steps) // 20))
            else:
                line.set(color="0.7", linewidth=0.8, zorder=1)
                line.set(label=f"{len(curves) - len(_MARKERS):,} others")
            if rank <= len(_MARKERS):
                legend_lines.append(line)
        if solution:
            max_steps = _compute_max_steps(zip(solution.cases, solution.step_counts, strict=True))
            legend_lines += axes.plot(
                list(max_steps), list(max_steps.values()), "k--", linewidth=2, label="the solution"
            )
        if curves and curves[0].peak > _MAX_LINEAR_RATIO * (1 + curves[len(curves) // 2].peak):
            axes.set_yscale("symlog")
        axes.set(xlabel="input length", ylabel="most steps of a run that ended", ylim=(0, None))
        axes.locator_params(axis="x", integer=True)
        axes.grid(alpha=0.3)
        if legend_lines:
            figure.legend(handles=legend_lines, loc="outside right upper", fontsize="small")


def _compute_max_steps(runs: Iterable[tuple[GradingCase, int | None]]) -> dict[int, int]:
    """Return the maximum step count for each input length, from (case, step count) pairs."""
    max_steps: dict[int, int] = defaultdict(int)
    for case, step_count in runs:
        if step_count is not None and case.input is not None:
            max_steps[case.input_length] = max(max_steps[case.input_length], step_count)
    return dict(sorted(max_steps.items()))
