"""An evaluation as a figure."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean

from tmagent.compiler.schema import Action
from tmagent.studies.evaluation.chart import ChartStyle
from tmagent.studies.evaluation.evaluation import Evaluation
from tmagent.studies.evaluation.scores import Row, Trial, estimate_survival
from tmagent.view.figures import Axes, Figure, format_label

_SHARE_LIMITS = -0.03, 1.08


def draw_evaluation(figure: Figure, study: Evaluation) -> None:
    """Draw a row of panels for the runs and one for memory, and rows for lengths and windows."""
    row_count = 2 + bool(study.lengths) + bool(study.windows)
    figure.set_size_inches(15, 0.6 + 3.9 * row_count)
    panel_rows = iter(figure.subplots(row_count, 3))
    plot = _EvaluationPlot(study)
    if study.lengths:
        plot.draw_lengths(*next(panel_rows))
    plot.draw_runs(*next(panel_rows))
    plot.draw_memory(*next(panel_rows))
    if study.windows:
        plot.draw_windows(*next(panel_rows))
    plot.style.draw_title_and_legend(figure)


class _EvaluationPlot:
    def __init__(self, study: Evaluation) -> None:
        self._study = study
        self._rows = study.summarize_trials(by_length=False)
        self._stepwise_rows = [row for row in self._rows if row.memory != "direct"]
        self.style = ChartStyle(study, self._rows)

    def draw_runs(self, answers: Axes, survival: Axes, prompts: Axes) -> None:
        self.style.draw_bars(
            answers,
            self._rows,
            "share of final answers that are right",
            lambda row: (_get_answer_accuracy(row), f"{row.right_answers}/{row.finished}"),
        )
        in_tokens = all(None not in trial.prompt_tokens for trial in self._study.trials)
        for row in self._rows:
            trials = self._get_trials(row)
            line_style = self.style.get_line_style(row)
            shares = estimate_survival(trials)
            if len(shares) > 1:
                survival.step(range(len(shares)), shares, where="post", **line_style)
            if sizes := _compute_mean_prompt_sizes(trials, in_tokens):
                marker = "o" if len(sizes) == 1 else ""
                prompts.plot(list(sizes), list(sizes.values()), marker=marker, **line_style)
        survival.set(ylabel="share of runs with no error yet", ylim=_SHARE_LIMITS)
        prompts.set(ylabel=f"prompt {'tokens' if in_tokens else 'characters'}", ylim=(0, None))
        for axes in survival, prompts:
            axes.set(xlabel="step")
            axes.locator_params("x", integer=True)
            axes.grid(alpha=0.25)

    def draw_memory(self, recall: Axes, ages: Axes, fields: Axes) -> None:
        rows = self._stepwise_rows
        self.style.draw_bars(
            recall,
            rows,
            "share of recall steps that are right",
            lambda row: (row.recall_accuracy, f"{row.right_recall_steps}/{row.recall_steps}"),
        )
        self._draw_recall_by_age(ages)
        if not any(row.recall_steps for row in rows):
            for axes in recall, ages:
                axes.text(0.5, 0.5, "no recall steps", ha="center", transform=axes.transAxes)
        width = 0.8 / len(rows)
        for index, row in enumerate(rows):
            offset = width * (index - (len(rows) - 1) / 2)
            positions = [field + offset for field in range(len(Action._fields))]
            heights = [share or 0 for share in row.accuracy_by_field.values()]
            fields.bar(positions, heights, width, color=self.style.get_colour(row))
        fields.set_xticks(range(len(Action._fields)), Action._fields)
        fields.set(ylabel="share of steps with this field right", ylim=(0, 1.08))

    def draw_lengths(self, answers: Axes, steps: Axes, recall: Axes) -> None:
        rows = self._study.rows
        panels: list[tuple[Axes, str, Callable[[Row], float | None]]] = [
            (answers, "final answers", _get_answer_accuracy),
            (steps, "steps", lambda row: row.step_accuracy),
            (recall, "recall steps", lambda row: row.recall_accuracy),
        ]
        for axes, name, get_share in panels:
            for series in self._rows:
                points = [
                    (row.length, get_share(row))
                    for row in rows
                    if (row.model, row.mode) == (series.model, series.mode)
                    and get_share(row) is not None
                ]
                line_style = self.style.get_line_style(series)
                axes.plot(*zip(*points, strict=True), marker="o", **line_style)
            _set_logarithmic_ticks(axes, self._study.lengths, "input length")
            axes.set(ylabel=f"share of {name} that are right", ylim=_SHARE_LIMITS)
        if not any(row.recall_steps for row in rows):
            recall.text(0.5, 0.5, "no recall steps", ha="center", transform=recall.transAxes)

    def draw_windows(self, accuracy: Axes, calls: Axes, tokens: Axes) -> None:
        panels: list[tuple[Axes, str, Callable[[Row], float]]] = [
            (accuracy, "share of steps that are right", lambda row: row.step_accuracy or 0),
            (calls, "calls", lambda row: row.calls),
            (tokens, "prompt and reply tokens in all", lambda row: row.tokens),
        ]
        for axes, label, get_value in panels:
            for model in self._study.models:
                rows = [
                    row for row in self._rows if row.model == model and row.window and row.steps
                ]
                windows = [row.window or 0 for row in rows]
                values = [get_value(row) for row in rows]
                dashes = self.style.get_dashes(model)
                axes.plot(windows, values, "ok", linestyle=dashes, label=format_label(model))
            _set_logarithmic_ticks(axes, self._study.windows, "window ℓ: steps a call")
            axes.set(ylabel=label, ylim=(0, None))
        accuracy.set(ylim=(0, 1.08))
        if len(self._study.models) > 1:
            accuracy.legend(fontsize="small", handlelength=4)

    def _draw_recall_by_age(self, axes: Axes) -> None:
        labels = {}
        for row in self._stepwise_rows:
            # Buckets double in size, so this is the index of each.
            positions = [bucket.max_age.bit_length() for bucket in row.recall_by_age]
            shares = [bucket.accuracy for bucket in row.recall_by_age]
            axes.plot(positions, shares, marker="o", **self.style.get_line_style(row))
            for position, bucket in zip(positions, row.recall_by_age, strict=True):
                labels[position] = f"{bucket.min_age}–{bucket.max_age}"
        axes.set_xticks(list(labels), list(labels.values()), size="small")
        axes.set(xlabel="age of the write, in steps", ylabel="share of recall steps that are right")
        axes.set(ylim=_SHARE_LIMITS)
        axes.grid(alpha=0.25)

    def _get_trials(self, row: Row) -> list[Trial]:
        key = row.model, row.mode
        return [trial for trial in self._study.trials if (trial.model, trial.mode) == key]


def _get_answer_accuracy(row: Row) -> float | None:
    return row.right_answers / row.finished if row.finished else None


def _compute_mean_prompt_sizes(trials: Sequence[Trial], in_tokens: bool) -> dict[int, float]:
    """Return the mean size of the prompts that ask for each step, in the order of the steps."""
    sizes_by_step: dict[int, list[int]] = defaultdict(list)
    for trial in trials:
        sizes = trial.prompt_tokens if in_tokens else trial.prompt_characters
        for step, size in zip(trial.prompt_steps, sizes, strict=True):
            sizes_by_step[step].append(size or 0)
    return {step: fmean(sizes_by_step[step]) for step in sorted(sizes_by_step)}


def _set_logarithmic_ticks(axes: Axes, values: Sequence[int], label: str) -> None:
    if 0 in values:
        axes.set_xscale("symlog", base=2, linthresh=1)
    else:
        axes.set_xscale("log", base=2)
    axes.set_xticks(values, [f"{value:,}" for value in values])
    axes.minorticks_off()
    axes.set(xlabel=label)
    axes.grid(alpha=0.25)
