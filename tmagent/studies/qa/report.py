"""The results of question answering, as a table and as a plot."""

from rich.console import Group

from tmagent.studies.evaluation import summary
from tmagent.studies.evaluation.chart import ChartStyle
from tmagent.studies.qa.answers import QuestionAnswering, Row
from tmagent.view.figures import Figure
from tmagent.view.text import format_count


def render_results(study: QuestionAnswering) -> Group:
    """Return the table of scores, with its title and notes."""
    rows = study.rows
    table = summary.render_table(
        study,
        rows,
        {
            "memory": lambda row: row.memory,
            "passages": lambda row: f"{row.top_k:,}",
            "asked": lambda row: f"{row.finished:,}",
            "F1": lambda row: _format_percent(row.f1),
            "exact match": lambda row: _format_percent(row.exact_match),
            "recall": lambda row: _format_percent(row.recall),
            "prompt tokens": lambda row: f"{row.prompt_tokens:,.0f}" if row.prompt_tokens else "-",
        },
    )
    notes = summary.iter_row_notes(study, rows, _get_notes)
    return summary.render_report(
        study, [format_count(len(study.questions), "question")], [table], notes
    )


def draw_results(figure: Figure, study: QuestionAnswering) -> None:
    """Draw F1 and exact match for each model and mode."""
    figure.set_size_inches(10, 4.4)
    f1_axes, match_axes = figure.subplots(1, 2)
    rows = study.rows
    style = ChartStyle(study, rows)
    style.draw_bars(f1_axes, rows, "token F1", lambda row: _get_bar(row.f1))
    style.draw_bars(match_axes, rows, "exact match", lambda row: _get_bar(row.exact_match))
    style.draw_title_and_legend(figure)


def _get_notes(row: Row) -> list[str]:
    return [f"{row.cut_off:,} cut off at --max-tokens"] if row.cut_off else []


def _get_bar(share: float | None) -> tuple[float | None, str]:
    return share, _format_percent(share)


def _format_percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"
