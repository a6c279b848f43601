"""An evaluation as text: a line for each run, and the tables."""

from collections.abc import Callable, Iterator
from functools import partial

from rich.console import Console, Group
from rich.table import Table

from tmagent.compiler.schema import Action
from tmagent.errors import truncate_text
from tmagent.studies.evaluation import summary
from tmagent.studies.evaluation.evaluation import Evaluation
from tmagent.studies.evaluation.scores import Interval, Row, Trial
from tmagent.view.text import format_count, make_literal_text

NO_RECALL_NOTE = (
    "These runs have no recall steps: no head returns to a cell that an earlier step changed, so "
    "they do not test memory. Try --random, or a machine such as binary_add."
)

_MAX_INPUT_LENGTH = 24

type _Columns = dict[str, Callable[[Row], str]]


def print_trial_outcome(console: Console, study: Evaluation, event: object) -> None:
    """Print a line if `event` is the end of one of a model's runs."""
    if not isinstance(event, Trial) or event.model is None:
        return
    model = f"{event.model:<{max(map(len, study.models))}}  " if len(study.models) > 1 else ""
    input = truncate_text(event.input, _MAX_INPUT_LENGTH) or '""'
    line = make_literal_text(f"{model}{event.mode:<10} {input}: ")
    line.append(*summary.OUTCOME_TEXTS[event.outcome])
    if event.outcome == "unreadable" and event.cut_off:
        line.append(" (it was cut off at --max-tokens)")
    if event.first_error:
        line.append(f"; first error at step {event.first_error:,}")
    console.print(line, soft_wrap=True)


def render_evaluation(study: Evaluation) -> Group:
    """Return the tables of overall results, of recall by age and of accuracy by field."""
    rows = study.summarize_trials(by_length=False)
    tables = [_render_overview(study)]
    stepwise_rows = [row for row in rows if row.memory != "direct"]
    if any(row.model for row in stepwise_rows):
        if any(row.recall_steps for row in rows):
            tables.append(_render_recall_table(study, stepwise_rows))
        tables.append(_render_field_table(study, stepwise_rows))
    details = [format_count(len(study.tasks), "input")]
    if study.votes > 1:
        details.append(f"{study.votes:,} votes a step")
    if study.rules == "matching":
        details.append("given the matching rule")
    model_rows = [row for row in rows if row.model is not None]
    notes = list(summary.iter_row_notes(study, model_rows, partial(_iter_notes, study)))
    if not study.recall_step_count:
        notes.append(NO_RECALL_NOTE)
    return summary.render_report(study, details, tables, notes)


def _render_overview(study: Evaluation) -> Table:
    columns: _Columns = {"memory": lambda row: row.mode}
    if study.lengths:
        columns["length"] = lambda row: f"{row.length:,}"
    columns |= {
        "right\nanswers": lambda row: f"{row.right_answers:,}/{row.finished:,}",
        "right steps": lambda row: _format_ratio(row.right_steps, row.steps),
        "steps before an\nerror (95% interval)": lambda row: _format_interval(
            row.steps_before_error
        ),
    }
    if study.windows:
        columns["calls"] = lambda row: _format_number(row.calls)
        columns["prompt\ntokens"] = lambda row: _format_number(row.mean_prompt_tokens)
        columns["tokens\nin all"] = lambda row: _format_number(row.tokens)
    elif study.usage.prompt_tokens:
        columns["prompt tokens\nmean (most)"] = _format_prompt_tokens
    return summary.render_table(study, study.rows, columns)


def _render_recall_table(study: Evaluation, rows: list[Row]) -> Table:
    def format_bucket(max_age: int, row: Row) -> str:
        buckets = (bucket for bucket in row.recall_by_age if bucket.max_age == max_age)
        return next((f"{bucket.right_steps:,}/{bucket.steps:,}" for bucket in buckets), "-")

    columns: _Columns = {
        "memory": lambda row: row.mode,
        "right\nrecall steps": lambda row: _format_ratio(row.right_recall_steps, row.recall_steps),
    }
    ages = {(bucket.min_age, bucket.max_age) for row in rows for bucket in row.recall_by_age}
    for min_age, max_age in sorted(ages):
        columns[f"age\n{min_age}-{max_age}"] = partial(format_bucket, max_age)
    return summary.render_table(study, rows, columns)


def _render_field_table(study: Evaluation, rows: list[Row]) -> Table:
    def format_field(name: str, row: Row) -> str:
        return format_percent(row.accuracy_by_field[name])

    columns: _Columns = {"memory": lambda row: row.mode}
    columns |= {f"right\n{name}": partial(format_field, name) for name in Action._fields}
    return summary.render_table(study, rows, columns)


def format_percent(share: float | None) -> str:
    """Return `share` rounded down to a tenth of a percent, so that 100% means no error."""
    if share is None:
        return "-"
    return f"{int(round(1000 * share, 9)) / 10:g}%"


def _format_ratio(right_count: int, total: int) -> str:
    if not total:
        return "-"
    return f"{right_count:,}/{total:,} {format_percent(right_count / total):>5}"


def _format_number(number: float | None) -> str:
    return f"{number:,.0f}" if number else "-"


def _format_prompt_tokens(row: Row) -> str:
    if row.mean_prompt_tokens is None:
        return "-"
    return f"{row.mean_prompt_tokens:,.0f} ({row.max_prompt_tokens:,})"


def _format_interval(interval: Interval | None) -> str:
    def format_steps(steps: float) -> str:
        return f"{steps:,.0f}" if steps >= 100 else f"{steps:.1f}"

    if interval is None:
        return "-"
    low = format_steps(interval.low)
    if interval.estimate is None or interval.high is None:
        return f"no error (over {low})"
    return f"{format_steps(interval.estimate)} ({low} to {format_steps(interval.high)})"


def _iter_notes(study: Evaluation, row: Row) -> Iterator[str]:
    if study.rules == "matching" and row.memory in ("direct", "window"):
        yield "shown all rules, since one call takes several steps"
    if row.unreadable_replies:
        yield f"{row.unreadable_replies:,} of {row.calls:,} replies could not be read"
    if row.right_oracle_calls:
        note = format_count(row.right_oracle_calls, "right oracle call")
        if row.steps:
            note += f", and {row.answers_used:,} of their answers used correctly"
        yield note
    if row.steps and row.distinct_prompts < row.prompts:
        yield f"{row.distinct_prompts:,} of {row.prompts:,} prompts were distinct"
