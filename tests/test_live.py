"""The live view: on a real pseudo-terminal, and as rendered screens."""

import io
import os
import re
import select
import signal
import subprocess
import sys
import time

import pytest
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

import tmagent
from tmagent.engines.weights import CompiledWeightsEngine
from tmagent.machine.reference import Interpreter
from tmagent.view.live.pacing import ANIMATION_SECONDS, PlaybackSpeed, estimate_remaining_steps
from tmagent.view.live.playback import run_live_view
from tmagent.view.live.screen import Screen
from tmagent.view.live.snapshots import CELL_RADIUS, Recorder

termios = pytest.importorskip("termios")
ESCAPE = re.compile(r"\x1b\[[0-9;?]*[a-zA-Z]")
INHERITED_ENVIRONMENT = {name: os.environ.get(name, "") for name in ("PATH", "PYTHONPATH")}


class Terminal:
    """The real command on a real pseudo-terminal."""

    def __init__(self, *arguments, command="run", stdin=None, engine="numpy", **environment):
        self.master_fd, self.slave_fd = os.openpty()
        termios.tcsetwinsize(self.slave_fd, (24, 80))
        self.original_settings = termios.tcgetattr(self.slave_fd)
        self.raw_output = b""
        self.read_offset = 0
        self.process = subprocess.Popen(
            [sys.executable, "-m", "tmagent", command, *arguments, "--engine", engine],
            stdin=self.slave_fd if stdin is None else stdin,
            stdout=self.slave_fd,
            stderr=self.slave_fd,
            env=INHERITED_ENVIRONMENT | {"TERM": "xterm", "PYTHONUTF8": "1", **environment},
        )

    def expect_output(self, pattern, keys=""):
        """Type the `keys`, then wait for new output that matches `pattern`."""
        os.write(self.master_fd, keys.encode())
        deadline = time.monotonic() + 60
        while True:
            text = ESCAPE.sub("", self.raw_output.decode(errors="replace"))
            if match := re.compile(pattern).search(text, self.read_offset):
                self.read_offset = match.end()
                return match
            assert time.monotonic() < deadline, text[-2000:]
            if select.select([self.master_fd], [], [], 0.1)[0]:
                self.raw_output += os.read(self.master_fd, 2**16)

    def wait_for_exit(self, status):
        while self.process.poll() is None or select.select([self.master_fd], [], [], 0)[0]:
            if select.select([self.master_fd], [], [], 0.05)[0]:
                self.raw_output += os.read(self.master_fd, 2**16)
        assert self.process.returncode == status
        assert termios.tcgetattr(self.slave_fd) == self.original_settings
        assert self.raw_output.rfind(b"\x1b[?25h") > self.raw_output.rfind(
            b"\x1b[?25l"
        )  # the cursor is back


@pytest.fixture
def terminal():
    """Yield a function that starts a `Terminal`. Each is killed when the test ends."""
    sessions = []

    def start_terminal(*arguments, **options):
        sessions.append(Terminal(*arguments, **options))
        return sessions[-1]

    yield start_terminal
    for session in sessions:
        session.process.kill()
        session.process.wait()
        os.close(session.master_fd)
        os.close(session.slave_fd)


def test_keys_pause_step_go_back_and_set_the_rate(terminal):
    run = terminal("bb4")
    run.expect_output("q quit")
    paused_step = int(run.expect_output(r"steps (\d+) .*paused", " ")[1])
    run.expect_output(rf"steps {paused_step + 2} .*paused", "n\x1b[C")
    run.expect_output(rf"steps {paused_step + 1} .*paused, 1 back", "\x1b[D")
    run.expect_output("0.5 steps/s", "-" * 12 + " ")
    run.expect_output("▶ 64 steps/s", "+" * 7)
    run.expect_output("halt after 107 steps")
    run.wait_for_exit(0)


def test_pausing_at_full_speed_leaves_consecutive_steps_to_go_back_through(terminal):
    run = terminal("bb5")
    run.expect_output("steps/s")
    paused_step = int(run.expect_output(r"steps ([\d,]+) .*paused", " ")[1].replace(",", ""))
    run.expect_output(rf"steps {paused_step - 2:,} .*paused, 2 back", "bb")
    run.expect_output(f"interrupted after {paused_step:,} steps", "q")
    run.wait_for_exit(130)


def test_hiding_the_network_gives_its_rows_to_the_rules(terminal):
    run = terminal("universal", "--paused")
    rule_count = int(run.expect_output(r"(?s)attention.*?(\d+) of \d+ rules")[1])
    run.expect_output(rf"{rule_count + 6} of \d+ rules|{rule_count + 7} of \d+ rules", "h")
    run.expect_output("attention", "h")


@pytest.mark.slow
def test_a_python_program_shows_its_source_and_breaks_at_a_line(terminal, tmp_path):
    program = tmp_path / "count.py"
    program.write_text(
        "def main(text):\n    total = 0\n    for digit in text:\n        total += int(digit)\n"
        "    return str(total)\n"
    )
    run = terminal(str(program), "--input", "123", "--break", "4", engine="auto")
    step_counts = set()
    for key in ("", "c", "c"):
        step_counts.add(run.expect_output(r"steps ([\d,]+) .*paused at a breakpoint", key)[1])
        run.expect_output(r"▶ +4 +total \+= int\(digit\)")
    assert len(step_counts) == 3
    run.expect_output("output: 6", "c")
    run.wait_for_exit(0)


def test_breakpoints_pause_and_go_to_jumps_to_a_step(terminal):
    reference = Interpreter(tmagent.load("bb5"))
    entry_steps = []
    while len(entry_steps) < 2:
        previous_state = reference.state
        reference.step()
        if reference.state == "E" and previous_state != "E":
            entry_steps.append(reference.steps)
    run = terminal("bb5", "--paused", "--break", "E", "--break-at", "2")
    run.expect_output(r"steps 0 .*paused")
    for steps in (2, *entry_steps):
        run.expect_output(rf"steps {steps} .*paused at a breakpoint", "c")
    run.expect_output("go to step 1100", "g1,1009\x7f")
    run.expect_output(r"steps 1,100 .*paused", "\n")  # past many entries into E
    run.expect_output(r"steps 1 +state B .*paused, 1,099 back", "g1\n")
    run.expect_output("interrupted after 1,100 steps", "q")
    run.wait_for_exit(130)


@pytest.mark.slow
def test_a_resumed_run_breaks_and_a_jump_past_the_end_waits_there(terminal, tmp_path):
    tmagent.run("bb4", tape=(url := f"sqlite:{tmp_path / 'run.db'}"), max_steps=20)
    run = terminal(url, "--break-at", "90", command="resume")
    run.expect_output(r"steps 90 .*paused at a breakpoint")
    run.expect_output(r"steps 20 .*paused, 70 back", "g3\n")  # the earliest that is known
    run.expect_output(r"steps 107 .*halt", "g500\n")
    run.expect_output(r"steps 106 .*paused, 1 back", "b")
    run.expect_output("halt after 107 steps", "e")
    run.wait_for_exit(0)


def test_breakpoints_that_cannot_work_are_refused_before_a_run_is_stored(cli, tmp_path):
    run = "run", "binary_inc", "--tape", "sqlite:run.db"
    assert "did you mean 'carry'" in cli(*run, "--break", "cary", status=2).stderr
    assert "terminal" in cli(*run, "--paused", status=2).stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("engine", ["numpy", pytest.param("native", marks=pytest.mark.slow)])
def test_a_batch_stops_on_each_entry_into_a_state_and_logs_the_last_steps(engine):
    agent = tmagent.start("bb4", engine=engine)
    recorder = Recorder(agent)
    agent.listeners.append(recorder)
    steps = list(tmagent.start("bb4", engine="numpy"))
    stops = []
    while not agent.verdict:
        if recorder.advance_batch(1000, ["C", "D"]):
            stops.append(agent.steps)
    assert stops == [
        step.step for step in steps if step.state != step.next_state and step.next_state in "CD"
    ]
    assert [list(block)[-1] for block in recorder.take_snapshot().recent_steps] == steps[-6:]


def test_a_step_without_a_snapshot_is_recomputed():
    recorder = Recorder(agent := tmagent.start("bb4"), restart=lambda: tmagent.start("bb4"))
    agent.finish()
    recorder.take_snapshot()
    recorder.restore_snapshots(70)
    reference = Interpreter(agent.machine)
    reference.run(70)
    snapshot = recorder.find_snapshot(70, forward=True)
    assert snapshot.steps == 70
    assert (snapshot.state, snapshot.heads) == (reference.state, reference.heads)
    assert snapshot.cells[0][CELL_RADIUS - 20 : CELL_RADIUS + 20] == [
        reference.cells[0].get(reference.heads[0] + offset, "0") for offset in range(-20, 20)
    ]


def test_running_to_the_end_without_colour(terminal):
    run = terminal("next_prime", "--input", "111", NO_COLOR="1")
    run.expect_output("q quit")
    run.expect_output("prime 1011 → 1", "e")
    run.expect_output("accept after")
    run.wait_for_exit(0)
    assert not re.search(rb"\x1b\[(\d+;)*[349]\d[;m]", run.raw_output)


def test_short_run_exits_without_keyboard_input(terminal):
    run = terminal("binary_inc", "--input", "", stdin=subprocess.DEVNULL)
    run.expect_output("steps 1 ")
    run.expect_output("accept after 2 steps")
    run.wait_for_exit(0)
    assert b"quit" not in run.raw_output


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -15)])
def test_signals_restore_the_terminal(terminal, number, status):
    run = terminal("bb4")
    run.expect_output("q quit")
    assert termios.tcgetattr(run.slave_fd) != run.original_settings
    run.process.send_signal(number)
    run.wait_for_exit(status)


def render_screen(agent, step_count, size=(80, 24), encoding="utf-8"):
    file = io.TextIOWrapper(io.BytesIO(), encoding)
    console = Console(file=file, width=size[0], height=size[1])
    recorder = Recorder(agent)
    agent.listeners.append(recorder)
    for _ in range(step_count):
        recorder.advance_step()
    console.print(
        Screen(agent, console).render_snapshot(recorder.latest, Text("status"), Text("keys"))
    )
    file.seek(0)
    return file.read()


def make_writer_machine(tape_count, symbol="1"):
    rule = tmagent.Rule("q", (None,) * tape_count, "q", (symbol,) * tape_count, ("R",) * tape_count)
    return tmagent.Machine(name=symbol, tapes=tape_count, start="q", rules=(rule,))


@pytest.mark.parametrize("options", [{}, {"encoding": "paper"}, {"window": 3, "policy": "lazy"}])
def test_the_context_is_decoded_with_its_attention(options):
    screen = render_screen(tmagent.start("binary_inc", "1011", engine="numpy", **options), 4)
    assert "1 0 1 1[_]_" in screen
    assert re.search(r"rule +right _ → carry _ L +· +█+ 100% +· +·", screen)
    assert re.search(r"1 at 3 +· +· +█+ 100% +·", screen)
    assert "← _ L; carry reads 1" in screen
    assert "wrote 1 at 3, moved R" in screen


@pytest.mark.parametrize("options", [{}, {"window": 2}])
def test_a_cell_that_holds_input_shows_it(options):
    screen = render_screen(tmagent.start("binary_inc", "10", engine="numpy", **options), 0)
    assert "0 at 1 (input)" in screen and "_ at 1" not in screen


def test_the_rule_that_applies_is_marked_with_its_line(tmp_path):
    rules = [f"q{n} * -> q{n + 1} * R\nq{n} 1 -> q{n + 1} 0 R\n" for n in range(30)]
    (tmp_path / "m.tm").write_text("".join(rules) + "halt: q30")
    for text, marked in ("1" * 21, "42  q20 1 → q21 0 R"), ("", "41  q20 * → q21 * R"):
        screen = render_screen(tmagent.start(tmp_path / "m.tm", text, engine="numpy"), 20)
        assert f"▶   {marked}" in screen and f"of 60 rules: line {marked[:2]} applies" in screen
    assert "rules" not in render_screen(
        tmagent.start(tmp_path / "m.tm", engine="numpy"), 0, (80, 17)
    )


@pytest.mark.parametrize(
    ("cells", "steps", "pattern"),
    [
        (37, 0, r" +_?\[1\](1 ){36}"),
        (37, 37, r" +(1 ){36}1\[_\]"),
        (99, 0, r" \[1\](1 ){37}…"),
        (99, 50, r"…( 1)+\[1\](1 )+…"),
        (99, 98, r"…( 1){37}\[1\]"),
    ],
)
def test_tape_is_complete_if_it_fits_and_has_an_ellipsis_where_it_is_truncated(
    cells, steps, pattern
):
    screen = render_screen(tmagent.start("binary_inc", "1" * cells, engine="numpy"), steps)
    assert re.match(pattern, screen.splitlines()[2])


def test_the_view_follows_the_accepting_branch():
    agent = tmagent.start("contains_square", "abb", engine="numpy")
    screen = render_screen(agent, 7)
    assert agent.state == "accept" and "the branch's choices" in screen and "②" in screen


def test_rotated_weights_render_the_same_screen():
    unrotated, rotated = (tmagent.compile("binary_inc", rotation=seed) for seed in (None, 1))
    assert render_screen(tmagent.start(rotated), 2) == render_screen(tmagent.start(unrotated), 2)


def test_a_rejecting_branch_ends_on_its_own_context():
    screen = render_screen(tmagent.start("contains_square", "abc", engine="numpy"), 6)
    assert "none matches" in screen and "← no rule applies" in screen and " rules " in screen


@pytest.mark.parametrize("engine", ["numpy", pytest.param("native", marks=pytest.mark.slow)])
def test_screen_shows_the_attention_of_edited_weights(engine):
    program = tmagent.compile("binary_inc").edited({"read.query": 0})
    screen = render_screen(tmagent.start(program, engine=engine), 0)
    assert screen.count("20%") == 5 and "is no step" in screen


@pytest.mark.parametrize("size", [(80, 24), (30, 10), (200, 60), (3, 2)])
@pytest.mark.parametrize("tapes", [1, 4, 16])
@pytest.mark.parametrize("symbol", ["漢字", "[bold]", "\x1b[2J\n", "x" * 500])
def test_any_machine_fits_any_terminal(size, tapes, symbol):
    screen = render_screen(
        tmagent.start(make_writer_machine(tapes, symbol), engine="numpy"), 2, size
    )
    lines = screen.splitlines()
    assert len(lines) <= size[1] and max(map(cell_len, lines)) <= size[0]
    assert "\x1b" not in screen
    if size == (80, 24) and tapes <= 4:
        assert screen.count("▲") == tapes and "step 2 " in screen and lines[-1] == "keys"
        assert symbol != "[bold]" or symbol in lines[2]


def test_a_terminal_without_unicode_gets_ascii():
    assert "==^==" in render_screen(tmagent.start("bb2", engine="numpy"), 1, encoding="ascii")


@pytest.mark.parametrize("options", [{}, {"window": 2}, {"tape": "vector"}])
def test_snapshots_agree_with_the_reference(options):
    agent = tmagent.start("palindrome_two_tapes", engine="numpy", **options)
    reference = Interpreter(agent.machine)
    recorder = Recorder(agent)
    while reference.step():
        recorder.advance_step()
        snapshot = recorder.latest
        assert (snapshot.state, snapshot.heads) == (reference.state, reference.heads)
        assert tuple(cells[CELL_RADIUS] for cells in snapshot.cells) == reference.read


def test_reading_cells_does_not_change_a_run():
    agent = tmagent.start("bb4", engine="numpy", window=8, max_steps=200)
    agent.advance()
    agent.cells(0, -9000, 9000)
    assert agent.finish().steps == 107


def test_a_custom_engine_is_called_once_a_step():
    program = tmagent.compile("binary_inc")
    calls = []
    weights = CompiledWeightsEngine("numpy")
    weights.bind_schema(program.schema())
    agent = tmagent.start(program, "", engine=lambda *ids: calls.append(1) or weights(*ids))
    console = Console(file=io.StringIO(), force_terminal=True, force_interactive=True, _environ={})
    run_live_view(agent, console)
    assert agent.verdict == "accept" and len(calls) == agent.steps == 2
    assert "wrote 1 at -1" in console.file.getvalue()
    assert "right reads _ at 0" in console.file.getvalue()
    assert "attention" not in console.file.getvalue()


def test_only_short_runs_are_animated():
    def estimate_steps(name, **options):
        return estimate_remaining_steps(tmagent.start(name, engine="numpy", **options))

    assert estimate_steps("bb4") == 107
    assert estimate_steps("bb5") is None
    assert estimate_steps("bb5", max_steps=50) == 50


@pytest.mark.parametrize("steps", [8, 107, 1000])
def test_an_animation_starts_slowly_and_ends_in_time(steps):
    speed = PlaybackSpeed(steps)
    assert speed.rate == 2
    assert sum(speed.advance_clock(0.01) for _ in range(int(ANIMATION_SECONDS * 100) + 5)) >= steps
