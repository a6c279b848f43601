"""The playback speed of the live view."""

import math

from tmagent.agent import Agent
from tmagent.machine.reference import Interpreter

MAX_ANIMATED_STEPS = 1000  # a longer run plays at full speed
ANIMATION_SECONDS = 8.0

# Rates are in steps per second. The step above `_MAX_RATE` is full speed.
_INITIAL_RATE = 2.0
_MIN_RATE = 0.5
_MAX_RATE = 512.0
_ASSUMED_STEPS_WITH_ORACLES = 300


class PlaybackSpeed:
    """Starts slowly, and accelerates so that `step_count` steps take `ANIMATION_SECONDS`.

    Any further steps play at full speed, as does the whole run if `step_count` is None.
    """

    def __init__(self, step_count: int | None) -> None:
        self._extra_steps = max(0.0, (step_count or 0) - _INITIAL_RATE * ANIMATION_SECONDS)
        self._elapsed_seconds = 0.0
        self._fixed_rate = math.inf if step_count is None else None

    @property
    def rate(self) -> float:
        """Steps per second; infinite at full speed."""
        if self._fixed_rate is not None:
            return self._fixed_rate
        if self._elapsed_seconds > ANIMATION_SECONDS + 0.5:
            return math.inf
        # The quadratic term integrates to `_extra_steps` over the animation.
        acceleration = 3 * self._extra_steps / ANIMATION_SECONDS**3
        return _INITIAL_RATE + acceleration * self._elapsed_seconds**2

    def advance_clock(self, seconds: float) -> float:
        """Advance the animation by `seconds`, and return the number of steps that become due."""
        due_steps = self.rate * seconds
        self._elapsed_seconds += seconds
        return due_steps

    def increase_rate(self) -> None:
        """Double the rate."""
        self._fixed_rate = 2 * self.rate if self.rate < _MAX_RATE else math.inf

    def decrease_rate(self) -> None:
        """Halve the rate."""
        self._fixed_rate = max(_MIN_RATE, min(self.rate / 2, _MAX_RATE))


def estimate_remaining_steps(agent: Agent) -> int | None:
    """Return about how many steps `agent` has left, or None if over `MAX_ANIMATED_STEPS`.

    The reference interpreter simulates ahead, since the agent must not run ahead of the display.
    The result only sets the speed. No oracle is called, so a run that calls one gets a constant.
    """
    step_budget = agent.max_steps - agent.steps if agent.max_steps else None
    query_states = dict(agent.machine.queries)
    interpreter = Interpreter(agent.machine, "")
    interpreter.state = agent.state
    for tape, head in enumerate(agent.heads):
        cells = agent.cells(tape, head - MAX_ANIMATED_STEPS, head + MAX_ANIMATED_STEPS + 1)
        interpreter.cells[tape] = dict(enumerate(cells, -MAX_ANIMATED_STEPS))
    while interpreter.steps != step_budget and interpreter.step():
        if interpreter.steps > MAX_ANIMATED_STEPS:
            return None
        if interpreter.state in query_states:
            return max(interpreter.steps, _ASSUMED_STEPS_WITH_ORACLES)
    return interpreter.steps
