"""The trade-off between context and accesses, as a table with bars and as a plot."""

from collections.abc import Sequence
from math import log1p

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from tmagent.studies.tradeoff.rows import TradeoffRow
from tmagent.view.figures import Axes, Figure, format_label
from tmagent.view.text import format_count, make_literal_text

_COLOURS = {"six": "magenta", "fixed": "blue", "lazy": "green"}
_PLOT_COLOURS = {"six": "tab:purple", "fixed": "tab:blue", "lazy": "tab:green", "alone": "tab:red"}
_MIN_BAR_WIDTH = 6
_MAX_BAR_WIDTH = 24


def render_tradeoff_table(name: str, rows: Sequence[TradeoffRow], width: int) -> Group:
    """Return `rows` as a table for the machine `name`. Bars fill what is left of `width`."""
    columns: dict[str, list[str]] = {
        "window": [f"{row.window:,}" if row.window else "" for row in rows],
        "policy": [row.policy for row in rows],
        "tokens": [f"{row.context_tokens:,}" for row in rows],
        "accesses": [f"{row.accesses:,}" for row in rows],
    }
    if is_remote := rows[0].requests is not None:
        columns["requests"] = [f"{row.requests:,}" for row in rows]
        columns["prompt\ntokens"] = [f"{row.prompt_tokens:,}" for row in rows]
        columns["generated\ntokens"] = [f"{row.generated_tokens:,}" for row in rows]
        columns["seconds"] = [f"{row.seconds:.2f}" for row in rows]
    else:
        columns["bound"] = [f"{row.bound:,}" for row in rows]
        columns["optimum"] = [f"{row.optimum:,}" for row in rows]
        columns["seconds"] = [f"{row.seconds:.4f}" for row in rows if row.seconds is not None]
        columns["steps/\naccess"] = [f"{row.steps_per_access or 0:,.1f}" for row in rows]
    columns = {header: cells for header, cells in columns.items() if cells}
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for header, cells in columns.items():
        column_width = max(map(len, [*header.split(), *cells]))
        table.add_column(
            header, justify="left" if header == "policy" else "right", width=column_width
        )
        width -= column_width + 2
    if not is_remote:
        table.add_column("log\nscale", header_style="dim")
    bar_width = min(max(width, _MIN_BAR_WIDTH), _MAX_BAR_WIDTH)
    lengths = [log1p(row.steps_per_access or 0) for row in rows]
    for index, row in enumerate(rows):
        cells = [column[index] for column in columns.values()]
        bar = "━" * round(bar_width * lengths[index] / (max(lengths) or 1))
        bars = [] if is_remote else [Text(bar, _COLOURS[row.policy], no_wrap=True, overflow="crop")]
        table.add_row(*cells, *bars)
    first = rows[0]
    outcome = "stopped at --max-steps" if first.verdict == "limit" else first.verdict
    title = Text.assemble(
        make_literal_text(name, "bold"), f": {outcome} after {format_count(first.steps, 'step')}"
    )
    return Group(title, Text(), table, Text(), Text(_format_notes(rows), "dim"))


def _format_notes(rows: Sequence[TradeoffRow]) -> str:
    if rows[0].requests is not None:
        notes = ["tokens: the longest request with its reply. Each row is a real run."]
        if (last := rows[-1]).policy == "alone":
            notes.append("alone: the whole run in one generation.")
        if last.steps < rows[0].steps:
            notes.append(
                f"It got through only {format_count(last.steps, 'step')}: "
                "the server's context, or the model's --steps or --cells, ran out."
            )
        return "\n".join(notes)
    source = "Each row is a real run."
    if any(row.replayed for row in rows):
        source = "The windows were replayed over the head positions of one real six-token run."
    return (
        "bound: Corollary 1's one access per window of steps.\n"
        f"optimum: the fewest accesses for as many cells, with every move known ahead.\n{source}"
    )


def draw_tradeoff(figure: Figure, name: str, rows: Sequence[TradeoffRow]) -> None:
    """Plot the accesses of `rows`, and their times if measured, against context tokens."""
    panels = ["accesses"] if rows[0].seconds is None else ["accesses", "seconds"]
    figure.set_size_inches(6 * len(panels), 4.2)
    for number, quantity in enumerate(panels, 1):
        _draw_quantity(figure.add_subplot(1, len(panels), number), rows, quantity)
    replayed = ", windows replayed" if any(row.replayed for row in rows) else ""
    figure.suptitle(f"{format_label(name)}: {format_count(rows[0].steps, 'step')}{replayed}")


def _draw_quantity(axes: Axes, rows: Sequence[TradeoffRow], quantity: str) -> None:
    labels = {"six": "six tokens", "fixed": "fixed (Corollary 1)", "lazy": "lazy"}
    labels |= {"alone": "one generation"} if rows[-1].policy == "alone" else {}
    for policy, name in labels.items():
        policy_rows = [row for row in rows if row.policy == policy]
        colour = _PLOT_COLOURS[policy]
        tokens = [row.context_tokens for row in policy_rows]
        axes.plot(
            tokens, [getattr(row, quantity) for row in policy_rows], "o-", color=colour, label=name
        )
        if quantity == "accesses" and policy in ("fixed", "lazy"):
            name = f"optimum for the cells of {policy}"
            axes.plot(tokens, [row.optimum for row in policy_rows], ".:", color=colour, label=name)
    scale = "log" if rows[0].steps else "linear"
    axes.set(xscale="log", yscale=scale, xlabel="context tokens", ylabel=quantity)
    ticks: list[int] = []
    for count in sorted(row.context_tokens for row in rows):
        if not ticks or count > 1.3 * ticks[-1]:  # or the labels would overlap
            ticks.append(count)
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.set_xticks([], minor=True)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False)
