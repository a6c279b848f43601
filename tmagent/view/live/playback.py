"""The live view's event loop: it plays a run on a terminal, under keyboard control."""

import math
import time
from collections.abc import Callable

from rich.console import Console
from rich.live import Live
from rich.text import Text

from tmagent.agent import Agent
from tmagent.view.live.keys import capture_keyboard, read_keys
from tmagent.view.live.pacing import PlaybackSpeed, estimate_remaining_steps
from tmagent.view.live.screen import Screen
from tmagent.view.live.snapshots import SINGLE_STEP_COUNT, Breakpoints, Recorder, Snapshot
from tmagent.view.results import VERDICT_STYLES
from tmagent.view.text import escape_control_characters

_TICK_SECONDS = 0.04
_MIN_FRAME_SECONDS = 0.1  # between frames at full speed
_MAX_RENDER_TIME_FRACTION = 0.05  # at full speed
_SINGLE_STEP_SECONDS = 0.3  # spent recording single steps before or after running at full speed
_MAX_STEP_DIGITS = 18
_NO_BREAKPOINTS = Breakpoints()
_PAUSING_KEYS = " ", "p", "right", "n", "left", "b", "g"


def run_live_view(
    agent: Agent,
    console: Console,
    breakpoints: Breakpoints = _NO_BREAKPOINTS,
    paused: bool = False,
    restart: Callable[[], Agent] | None = None,
) -> None:
    """Play a run until it ends or the user quits. The last frame stays on the screen.

    Args:
        agent: The run.
        console: Where to display it.
        breakpoints: Where to pause.
        paused: Whether to start paused.
        restart: Starts the same run again, so that the user can go back to any step.
    """
    recorder = Recorder(agent, restart)
    agent.listeners.append(recorder)
    try:
        live = Live(console=console, auto_refresh=False, redirect_stdout=False)
        with capture_keyboard(console) as has_keyboard, live:
            PlaybackController(recorder, has_keyboard, live, breakpoints).run_event_loop(paused)
    finally:
        agent.listeners.remove(recorder)


class PlaybackController:
    """Decides, from the keys and the clock, when the run advances and which snapshot is shown."""

    def __init__(
        self, recorder: Recorder, has_keyboard: bool, live: Live, breakpoints: Breakpoints
    ) -> None:
        self._recorder = recorder
        self._agent = recorder.agent
        self._has_keyboard = has_keyboard
        self._live = live
        self._screen = Screen(self._agent, live.console)
        is_animated = live.console.is_interactive
        self._speed = PlaybackSpeed(estimate_remaining_steps(self._agent) if is_animated else None)
        self._user_breakpoints = breakpoints
        self._active_breakpoints = breakpoints  # `g` and `e` replace them until the next pause
        self._snapshot = recorder.latest  # the one on the screen
        self._paused = False
        self._running_to_breakpoint = False
        self._quit = False
        self._typed_step: str | None = None  # the digits typed after `g`
        self._due_steps = 0.0
        self._last_tick_time = time.perf_counter()
        self._next_frame_time = 0.0
        self._single_step_deadline = 0.0
        self._last_frame_key: object = None

    def run_event_loop(self, paused: bool) -> None:
        """Play until the run ends or the user quits. `paused` is the initial mode."""
        if paused or self._snapshot.is_at_breakpoint(self._user_breakpoints):
            self._pause_playback()
        elif any(self._user_breakpoints):
            self._run_to_breakpoint(self._user_breakpoints)
        try:
            self._draw_frame()
            while not self._quit and (self._paused or self._is_in_past or not self._agent.verdict):
                self._poll_keyboard(0 if self._is_at_full_speed else _TICK_SECONDS)
                if not self._quit:
                    self._handle_tick()
            self._snapshot = self._recorder.take_snapshot()
        finally:
            self._draw_frame(is_last=True)

    @property
    def _is_at_full_speed(self) -> bool:
        return not self._paused and (self._running_to_breakpoint or self._speed.rate == math.inf)

    @property
    def _is_in_past(self) -> bool:
        return self._snapshot.steps < self._recorder.latest.steps

    def _poll_keyboard(self, timeout_seconds: float) -> None:
        if not self._has_keyboard:
            time.sleep(timeout_seconds)
            return
        for key in read_keys(timeout_seconds):
            if self._typed_step is None:
                self._handle_command_key(key)
            else:
                self._handle_prompt_key(key, self._typed_step)

    def _handle_command_key(self, key: str) -> None:
        if self._is_at_full_speed and key in _PAUSING_KEYS:
            self._switch_to_single_step()
        match key:
            case " " | "p" if self._paused:
                self._paused = False
            case " " | "p":
                self._pause_playback()
            case "right" | "n":
                self._pause_playback()
                self._step_forward()
            case "left" | "b":
                self._pause_playback()
                self._show_step(max(0, self._snapshot.steps - 1), forward=False)
            case "g":
                self._pause_playback()
                self._typed_step = ""
            case "up" | "+" | "=":
                self._speed.increase_rate()
            case "down" | "-":
                self._running_to_breakpoint = False
                self._speed.decrease_rate()
            case "c":
                self._run_to_breakpoint(self._user_breakpoints)
            case "e" | "\n":
                self._run_to_breakpoint(_NO_BREAKPOINTS)
            case "h":
                self._screen.show_network = not self._screen.show_network
            case "q":
                self._quit = True

    def _handle_prompt_key(self, key: str, digits: str) -> None:
        """Edit the "go to step" prompt. Any key that is not part of a number closes it."""
        self._typed_step = None
        if key.isdecimal() or key in (",", "_"):
            self._typed_step = (digits + key.strip(",_"))[:_MAX_STEP_DIGITS]
        elif key in ("\x7f", "\b"):
            self._typed_step = digits[:-1]
        elif key == "\n" and digits and int(digits) > self._agent.steps:
            self._run_to_breakpoint(Breakpoints(self._agent.machine.final_states, [int(digits)]))
        elif key == "\n" and digits:
            self._show_step(int(digits), forward=True)

    def _pause_playback(self) -> None:
        self._paused = True
        self._running_to_breakpoint = False
        self._active_breakpoints = self._user_breakpoints

    def _run_to_breakpoint(self, breakpoints: Breakpoints) -> None:
        self._paused = False
        self._running_to_breakpoint = True
        self._active_breakpoints = breakpoints
        single_step_seconds = _SINGLE_STEP_SECONDS if any(breakpoints) else 0
        self._single_step_deadline = time.perf_counter() + single_step_seconds

    def _switch_to_single_step(self) -> None:
        """Leave full speed, recording a few consecutive steps that the user can go back through."""
        deadline = time.perf_counter() + _SINGLE_STEP_SECONDS
        last_step = self._agent.steps + SINGLE_STEP_COUNT
        self._snapshot = self._recorder.take_snapshot()
        while self._agent.steps < last_step and time.perf_counter() < deadline:
            if self._snapshot.verdict or self._snapshot.is_at_breakpoint(self._active_breakpoints):
                break
            self._snapshot = self._recorder.advance_step()

    def _show_step(self, step: int, forward: bool) -> None:
        self._recorder.restore_snapshots(step)
        self._snapshot = self._recorder.find_snapshot(step, forward)

    def _step_forward(self) -> None:
        if self._is_in_past:
            self._show_step(self._snapshot.steps + 1, forward=True)
        else:
            self._snapshot = self._recorder.advance_step()
        self._move_to_snapshot(self._snapshot)

    def _move_to_snapshot(self, snapshot: Snapshot) -> None:
        """Show `snapshot`, and pause if it is at a breakpoint or ends a jump with `g`."""
        self._snapshot = snapshot
        breakpoints = self._active_breakpoints
        is_jumping = breakpoints.steps and breakpoints != self._user_breakpoints
        if snapshot.is_at_breakpoint(breakpoints) or (snapshot.verdict and is_jumping):
            self._pause_playback()

    def _handle_tick(self) -> None:
        now = time.perf_counter()
        elapsed_seconds = now - self._last_tick_time
        self._last_tick_time = now
        if self._is_at_full_speed:
            self._advance_at_full_speed()
            return
        if not self._paused:
            self._due_steps += self._speed.advance_clock(min(elapsed_seconds, 1))
            while self._due_steps >= 1 and not self._paused:
                self._step_forward()
                is_late = time.perf_counter() >= now + _MIN_FRAME_SECONDS
                self._due_steps = 0 if is_late else self._due_steps - 1
        self._draw_frame()

    def _advance_at_full_speed(self) -> None:
        recorder = self._recorder
        break_states, break_steps = self._active_breakpoints
        distances = [step - self._agent.steps for step in break_steps if step > self._agent.steps]
        max_batch_steps = min(distances, default=math.inf) - SINGLE_STEP_COUNT
        if self._is_in_past:
            self._move_to_snapshot(recorder.find_snapshot(self._snapshot.steps + 1, forward=True))
        elif max_batch_steps <= 0 or time.perf_counter() < self._single_step_deadline:
            self._move_to_snapshot(recorder.advance_step())
        elif recorder.advance_batch(max_batch_steps, break_states) or self._agent.verdict:
            self._move_to_snapshot(recorder.take_snapshot())

        start_time = time.perf_counter()
        if start_time >= self._next_frame_time:
            if not self._is_in_past:
                self._snapshot = recorder.take_snapshot()
            self._draw_frame()
            render_seconds = time.perf_counter() - start_time
            frame_seconds = max(_MIN_FRAME_SECONDS, render_seconds / _MAX_RENDER_TIME_FRACTION)
            self._next_frame_time = start_time + frame_seconds

    def _draw_frame(self, is_last: bool = False) -> None:
        status = self._render_status(is_last)
        status.append(f"  {escape_control_characters(self._agent.engine)}", "dim")
        footer = Text() if is_last else self._render_footer()
        size = self._live.console.size
        frame_key = self._snapshot, status, footer, size, self._screen.show_network
        if frame_key != self._last_frame_key:
            self._last_frame_key = frame_key
            frame = self._screen.render_snapshot(self._snapshot, status, footer)
            self._live.update(frame, refresh=not is_last)

    def _render_footer(self) -> Text:
        if self._typed_step is not None:
            digits = f"{self._typed_step}█", "bold"
            return Text.assemble("go to step ", digits, ("  Enter", "dim"))
        if self._has_keyboard:
            return render_key_help(self._paused, any(self._user_breakpoints))
        return Text()

    def _render_status(self, is_last: bool) -> Text:
        snapshot = self._snapshot
        if snapshot.verdict or is_last:
            style = VERDICT_STYLES[snapshot.verdict or "interrupted"]
            return Text.assemble((snapshot.verdict or "stopped", style))
        if self._paused:
            status = "‖ paused"
            if steps_back := self._agent.steps - snapshot.steps:
                status += f", {steps_back:,} back"
            elif snapshot.is_at_breakpoint(self._user_breakpoints):
                status += " at a breakpoint"
            return Text.assemble((status, "bold yellow"))
        rate = self._recorder.steps_per_second if self._is_at_full_speed else self._speed.rate
        decimals = 1 if rate < 1 else 0
        return Text.assemble((f"▶ {rate:,.{decimals}f} steps/s" if rate else "▶", "green"))


def render_key_help(paused: bool, has_breakpoints: bool = False) -> Text:
    """Return the footer that lists the keys. It fits in 80 columns."""
    actions = {"space": "play " if paused else "pause", "←→": "step", "+-": "speed"}
    if has_breakpoints:
        actions["c"] = "continue"
    actions |= {"g": "go to", "h": "network", "e": "end", "q": "quit"}
    return Text("  ").join(
        Text.assemble((key, "bold"), (f" {action}", "dim")) for key, action in actions.items()
    )
