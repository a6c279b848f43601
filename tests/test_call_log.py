"""The log of oracle calls in the live view."""

from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.console import Console

from tmagent.oracles.protocol import OracleCall
from tmagent.view.calls import CallLog


def render_lines(log, width=120):
    console = Console(width=width, color_system=None)
    with console.capture() as capture:
        console.print(log)
    return capture.get().splitlines()


def test_log_keeps_the_last_lines_and_escapes_markup():
    log = CallLog(maxlen=2)
    log.append("forgotten")
    log.append("[red]a note")
    log.append(OracleCall("[bold]", "\x1b[2J\n", "", 0.0123))
    note, call = render_lines(log)
    assert note == "[red]a note"
    assert call.split() == ["[bold]", r"\x1b[2J\n", "→", '""', "12.3", "ms"]


def test_long_queries_show_their_length():
    log = CallLog()
    log.append(OracleCall("step", "01" * 5000, "1" * 10000, 2.5))
    (line,) = render_lines(log)
    assert line.count("… (10,000)") == 2 and line.endswith("2.50 s") and len(line) == 80


@given(st.lists(st.text("a漢\t[", max_size=99), min_size=3, max_size=3), st.integers(40, 100))
def test_a_call_takes_one_line_that_fits(texts, width):
    log = CallLog()
    log.append(OracleCall(*texts, 5e-5))
    (line,) = render_lines(log, width)
    assert cell_len(line) == min(width, 80) and line.endswith("50 µs")
