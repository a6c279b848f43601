"""The live view's screen: its panels, arranged to fit the terminal."""

from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from tmagent.agent import Access, Agent, Steps
from tmagent.view.calls import CALL_WIDTH, render_call
from tmagent.view.live.code_panels import MIN_LISTING_HEIGHT, RulePanel, SourcePanel
from tmagent.view.live.layout import fit_text, render_title
from tmagent.view.live.network_panel import render_network
from tmagent.view.live.snapshots import LOG_LINE_COUNT, Snapshot
from tmagent.view.live.tape_panel import TapePanel
from tmagent.view.text import format_count, make_literal_text
from tmagent.view.tokens import format_values

_MAX_WIDTH = 120
_STEP_LABEL_WIDTH = 9
_MIN_SOURCE_HEIGHT = 7
_TO_ASCII = str.maketrans("─━▲█▓▒░·→←↑↓…▶‖µ", "-=^#%+:.><^v~>|u")


class Screen:
    """Renders snapshots of one run.

    Attributes:
        show_network: Whether to show the tokens and attention. If not, the code gets their rows.
    """

    def __init__(self, agent: Agent, console: Console) -> None:
        self.show_network = True
        self._machine = agent.machine
        self._console = console
        self._retrieves_rules = agent.schema.policy == "six"
        self._show_attention = agent.engine_instance.uses_program_weights
        self._tape_panel = TapePanel(agent)
        source_map = agent.machine.source_map
        self._code_panel = SourcePanel(source_map) if source_map else RulePanel(agent.machine)

    def render_snapshot(self, snapshot: Snapshot, status: Text, footer: Text) -> Text:
        """Return the screen for `snapshot`, with `status` at the top right and `footer` last."""
        width = min(self._console.width, _MAX_WIDTH)
        height = max(2, self._console.height - 1)
        network_lines = []
        if snapshot.inspection and self.show_network:
            network_lines = list(render_network(snapshot.inspection, width, self._show_attention))

        lines = [self._render_header(snapshot, status, width)]
        # Six rows are reserved: the header, the footer, two titles and two lines of the log.
        tape_height = height - len(network_lines) - 6
        is_source = isinstance(self._code_panel, SourcePanel)
        if is_source:
            tape_height -= _MIN_SOURCE_HEIGHT - 1
        lines += self._tape_panel.render_lines(snapshot, width, tape_height)
        lines += network_lines
        free_height = height - len(lines) - 3  # less two titles and the footer
        log_height = min(LOG_LINE_COUNT // 2, max(2, free_height - MIN_LISTING_HEIGHT))
        if is_source and not self._machine.queries:
            log_height = -1  # a program's source matters more than its cells, so the log is omitted
        lines += self._code_panel.render_lines(snapshot, width, free_height - log_height)
        lines += self._render_log(snapshot, width, min(LOG_LINE_COUNT, height - len(lines) - 2))
        lines = [*lines[: height - 1], footer]

        for line in lines:
            line.truncate(width, overflow="ellipsis")
        screen = Text("\n").join(lines)
        if self._console.options.ascii_only:
            screen.plain = screen.plain.translate(_TO_ASCII).encode("ascii", "replace").decode()
        return screen

    def _render_header(self, snapshot: Snapshot, status: Text, width: int) -> Text:
        name = make_literal_text(self._machine.name, "bold")
        name.truncate(width // 4, overflow="ellipsis")
        header = Text.assemble(
            name,
            ("  steps ", "dim"),
            (f"{snapshot.steps:,}", "bold"),
            ("  state ", "dim"),
            make_literal_text(snapshot.state, "bold yellow"),
        )
        return fit_text(header, width - status.cell_len - 1) + " " + status

    def _render_log(self, snapshot: Snapshot, width: int, height: int) -> Iterator[Text]:
        """Yield a title and `height` lines with the most recent steps and oracle calls."""
        if height < 1:
            return
        counts = format_count(snapshot.accesses, "access", "es")
        if self._machine.queries:
            counts += f", {format_count(snapshot.oracle_calls, 'oracle call')}"
        yield render_title(f"environment: {counts}", width)
        calls = snapshot.recent_calls[-((height + 1) // 2) :]
        step_line_count = height - len(calls)
        steps = snapshot.recent_steps[-step_line_count:] if step_line_count else ()
        yield from map(self._render_step, steps)
        yield from [Text()] * (step_line_count - len(steps))
        yield from (render_call(call, min(width, CALL_WIDTH)) for call in calls)

    def _render_step(self, step: Steps) -> Text:
        label = f"step {step.steps_before + 1:,}"
        line = Text.assemble((f"{label:{_STEP_LABEL_WIDTH}} ", "dim"))
        visible = slice(self._machine.visible_tape_count)
        for event in step:
            if isinstance(event, Access):
                spans = ",".join(f"{start}..{stop - 1}" for start, stop in event.cells[visible])
                rule = " and a rule" if self._retrieves_rules else ""
                line.append(f"fetched {spans}{rule}, ", "cyan")
            else:
                symbols = format_values(event.write[visible])
                heads = format_values(event.heads[visible])
                moves = format_values(event.move[visible])
                line.append(f"wrote {symbols} at {heads}, moved {moves}")
        return line
