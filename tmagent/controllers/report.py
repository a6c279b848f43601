"""The live view of a running controller, and the summary of its result."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console

from tmagent.controllers import ControllerPass, Optimum, Solution, Unrolling
from tmagent.controllers.session import Listener
from tmagent.oracles.protocol import OracleCall
from tmagent.view.calls import CallLog, format_latency
from tmagent.view.progress import show_progress
from tmagent.view.text import format_count


@contextmanager
def open_live_view(console: Console) -> Iterator[Listener]:
    """Yield a listener that shows the round count and the latest passes and calls on `console`."""
    log = CallLog(maxlen=14)

    def handle_event(event: ControllerPass | OracleCall) -> None:
        if isinstance(event, OracleCall):
            log.append(event)
            return
        outputs = (f"{name.replace('_', ' ')} {value}" for name, value in event.read_out.items())
        log.append(f"weights: {', '.join(outputs)}")
        progress.update(event.round, event.max_rounds)

    with show_progress(console, "rounds", None, log) as progress:
        yield handle_event
    console.print(log)


def summarize_solution(solution: Solution[bool] | Solution[int]) -> list[tuple[str, str]]:
    """Return (label, text) lines that describe the resources that `solution` took."""
    calls = format_count(solution.oracle_calls, "call")
    rounds = format_count(solution.rounds, "round")
    query_length = format_count(solution.longest_query, "character")
    tokens = format_count(solution.context_tokens, "token")
    lines = [
        ("oracle", f"{calls} in {rounds}; the longest query had {query_length}"),
        ("controller", f"{solution.sublayers} sublayers, width {solution.d_model:,}, {tokens}"),
    ]
    if isinstance(solution, Optimum) and solution.failure_bound:
        risk = f"wrong with probability at most {solution.failure_bound:.2g}"
        lines.append(("noise", f"{format_count(solution.repeats, 'vote')} on each query; {risk}"))
    if isinstance(solution, Unrolling):
        factors = f"{solution.d_model:,} × {solution.context_tokens:,} × {solution.precision}"
        agreement = "agrees: its last stream is the same, bit for bit"
        lines.append(("looped", agreement if solution.agree else "differs from the controller"))
        lines.append(("stream", f"m·N·p = {factors} = {solution.stream_bits:,} bits"))
    return [*lines, ("time", format_latency(solution.seconds))]
