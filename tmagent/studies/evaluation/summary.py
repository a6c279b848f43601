"""What the reports of all studies share: the plan, the progress bar and the frame of a table."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from tmagent.studies.evaluation.study import Outcome, Study
from tmagent.view.progress import show_progress
from tmagent.view.text import format_count, make_literal_text

# The description and the style of each outcome.
OUTCOME_TEXTS: dict[Outcome, tuple[str, str]] = {
    "right": ("right answer", "green"),
    "wrong": ("wrong answer", "red"),
    "unreadable": ("stopped by a reply that cannot be read", "red"),
    "past_context": ("stopped by a prompt past the model's context", "yellow"),
    "filtered": ("stopped by the provider's content filter", "yellow"),
    "missed_call": ("stopped by a missed oracle call", "red"),
    "needless_call": ("stopped by an oracle call at the wrong time", "red"),
    "wrong_query": ("stopped by a wrong oracle query", "red"),
}


class ReportRow(Protocol):
    """What the shared code needs of a row. A reference row has no model."""

    @property
    def model(self) -> str | None: ...

    @property
    def mode(self) -> str: ...

    @property
    def outcomes(self) -> Mapping[Outcome, int]: ...


@contextmanager
def show_call_progress(study: Study[Any], console: Console) -> Iterator[None]:
    """Show the calls that `study` sends during the block. Cached ones would distort the ETA."""

    def update_progress(reply_count: int, expected_count: int) -> None:
        sent_count = min(reply_count, study.sent_call_count)
        cached_count = reply_count - sent_count
        total = min(expected_count - cached_count, study.first_model.max_calls)
        note = f"{cached_count:,} more from the cache" if cached_count else ""
        progress.update(sent_count, int(total), note)

    with show_progress(console, "calls") as progress:
        study.on_progress = update_progress
        yield


def render_plan(study: Study[Any], cost: str = " if there is no error") -> Text:
    """Return the number of calls that `study` needs, followed by `cost`, the cache and the cap."""
    model = study.first_model
    call_count = study.planned_call_count
    cached_count = model.cache.entry_count if model.cache else 0
    names = ", ".join(study.models)
    sentences = [f"{names} at {model.address}: {format_count(call_count, 'call')}{cost}."]
    if cached_count:
        sentences.append(f"The cache holds {cached_count:,}.")
    sentences.append(f"The cap is {format_count(int(model.max_calls), 'call')} (--max-calls).")
    if call_count - cached_count > model.max_calls:
        sentences.append("It will stop early unless you raise it.")
    return make_literal_text(" ".join(sentences))


def render_table[Row: ReportRow](
    study: Study[Any], rows: Iterable[Row], columns: Mapping[str, Callable[[Row], str]]
) -> Table:
    """Return a line for each of `rows`, under its model's name if the study has several models.

    `columns` maps each header to the function that formats its cells. The first is left-aligned.
    """
    first_header, *other_headers = columns
    table = Table(
        Column(first_header, overflow="fold"),
        *(Column(header, justify="right", overflow="fold") for header in other_headers),
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        show_edge=False,
        collapse_padding=True,
    )
    current_model = None
    for row in rows:
        cells = [format_cell(row) for format_cell in columns.values()]
        if len(study.models) > 1 and row.model is not None:
            if row.model != current_model:
                current_model = row.model
                table.add_row(make_literal_text(row.model, "bold"))
            cells[0] = f"  {cells[0]}"
        table.add_row(*map(make_literal_text, cells), style="dim" if row.model is None else "")
    return table


def iter_row_notes[Row: ReportRow](
    study: Study[Any], rows: Iterable[Row], get_notes: Callable[[Row], Iterable[str]]
) -> Iterator[str]:
    """Yield, under each row's name, its runs that were stopped and what `get_notes` adds."""
    for row in rows:
        name = f"{row.model}, {row.mode}" if len(study.models) > 1 and row.model else row.mode
        for outcome, run_count in row.outcomes.items():
            if outcome not in ("right", "wrong", "unreadable", "unfinished"):
                yield f"{name}: {format_count(run_count, 'run')} {OUTCOME_TEXTS[outcome][0]}"
        yield from (f"{name}: {note}" for note in get_notes(row))


def render_report(
    study: Study[Any], details: Sequence[str], tables: Iterable[Table], notes: Iterable[str]
) -> Group:
    """Return a title with `details`, then the `tables`, the `notes` and the cost."""
    details = [*details, format_count(study.usage.calls, "call")]
    if not study.complete:
        details.append("stopped early")
    title = make_literal_text(format_title(study), "bold")
    parts: list[RenderableType] = [title + Text(f": {', '.join(details)}", "not bold"), Text()]
    for table in tables:
        parts += [table, Text()]
    lines = [*notes, *iter_served_model_notes(study), format_cost(study)]
    return Group(*parts, *map(make_literal_text, lines))


def format_title(study: Study[Any], escape: Callable[[str], str] = str) -> str:
    """Return "MODEL on SUBJECT", with `escape` applied to the user's texts."""
    model_count = len(study.models)
    models = f"{model_count} models" if model_count > 1 else escape(study.first_model.model)
    return f"{models} on {escape(study.subject)}"


def iter_served_model_notes(study: Study[Any]) -> Iterator[str]:
    """Yield a note for each model that the server reports under another name."""
    for name, model in study.models.items():
        if model.served_model not in (None, name):
            yield f"{name}: the server ran {model.redact_api_key(str(model.served_model))}"


def format_cost(study: Study[Any]) -> str:
    """Return the tokens used, the time for a call, and the number of cached replies."""
    usage = study.usage
    parts = []
    if usage.prompt_tokens:
        parts.append(
            f"{usage.prompt_tokens:,} prompt and {usage.reply_tokens:,} reply tokens in all"
        )
    parts.append(f"{usage.seconds / (usage.calls or 1):.2f} s a call")
    if replay_count := sum(model.replay_count for model in study.models.values()):
        parts.append(f"{replay_count:,} from the cache")
    return ", ".join(parts)
