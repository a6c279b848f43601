"""Advancing a run while recording the snapshots that the live view shows and steps back through."""

import copy
import time
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, override

from tmagent.agent import Agent, Inspection, Observer, Steps
from tmagent.batch_size import AdaptiveBatchSize
from tmagent.machine.model import Verdict
from tmagent.oracles.protocol import OracleCall

CELL_RADIUS = 128  # a snapshot has this many cells on each side of a head
LOG_LINE_COUNT = 6
SINGLE_STEP_COUNT = 48  # steps recorded one by one around a pause, so that the user can step back

_MAX_SNAPSHOTS = 1024
_MAX_CONTEXT_BYTES = 2**25  # over all snapshots
_BATCH_SECONDS = 0.04  # the keyboard is polled between batches


class Breakpoints(NamedTuple):
    """Where to pause: on entering one of `states` from another state, or after `steps` steps."""

    states: Collection[str] = ()
    steps: Collection[int] = ()


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A run between two steps."""

    steps: int
    state: str
    verdict: Verdict | None
    heads: list[int]
    cells: list[list[str]]  # [tapes, 2 * CELL_RADIUS + 1], centred on each head
    accesses: int
    oracle_calls: int
    inspection: Inspection | None  # the next pass; in a final state the last one, if recorded
    recent_steps: tuple[Steps, ...]  # each holds one step
    recent_calls: tuple[OracleCall, ...]

    def is_at_breakpoint(self, breakpoints: Breakpoints) -> bool:
        """Return whether one of `breakpoints` pauses the run here."""
        if self.steps in breakpoints.steps:
            return True
        is_self_loop = any(step.states[0] == step.next_states[0] for step in self.recent_steps[-1:])
        return self.state in breakpoints.states and not is_self_loop


class _StopBatch(Exception):
    """Ends a batch early: a breakpoint was reached, or slow oracle calls passed the deadline."""


class Recorder(Observer):
    """Advances `agent`, and keeps a bounded number of snapshots of it.

    `restart` starts the same run again, so that a discarded snapshot can be recomputed.

    Attributes:
        latest: The most recent snapshot.
        steps_per_second: The speed of the last batch.
    """

    latest_steps_only = True

    def __init__(self, agent: Agent, restart: Callable[[], Agent] | None = None) -> None:
        self.agent = agent
        self.steps_per_second = 0.0
        self._restart = restart
        self._state_ids = {state: index for index, state in enumerate(agent.program.states)}
        context_bytes = agent.program.context_tokens * agent.program.tokens[0].nbytes
        self._capacity = max(2, min(_MAX_SNAPSHOTS, _MAX_CONTEXT_BYTES // context_bytes))
        self._snapshots: dict[int, Snapshot] = {}  # by step count, in order of insertion
        self._recent_steps: deque[Steps] = deque(maxlen=LOG_LINE_COUNT)
        self._recent_calls: deque[OracleCall] = deque(maxlen=LOG_LINE_COUNT)
        self._batch_size = AdaptiveBatchSize(_BATCH_SECONDS)
        self._deadline: float | None = None
        self._hit_breakpoint = False
        self.take_snapshot()

    @override
    def on_steps(self, steps: Steps) -> None:
        self._recent_steps.append(steps)
        state = steps.next_states.item(-1)
        if state in self.breakpoints and state != steps.states[-1]:
            self._hit_breakpoint = True
            raise _StopBatch

    @override
    def on_oracle_call(self, call: OracleCall) -> None:
        self._recent_calls.append(call)
        if self._deadline and time.perf_counter() > self._deadline:
            raise _StopBatch

    def advance_step(self) -> Snapshot:
        """Take one step, and return its snapshot."""
        self.agent.advance()
        return self.take_snapshot()

    def advance_batch(self, max_steps: float, break_states: Collection[str]) -> bool:
        """Take up to `max_steps` steps at full speed, for about 40 ms and without snapshots.

        Return whether the batch ended by entering one of `break_states`.
        """
        start_time = time.perf_counter()
        steps_before = self.agent.steps
        self.breakpoints = [self._state_ids[state] for state in break_states]
        self._deadline = start_time + 2 * _BATCH_SECONDS
        self._hit_breakpoint = False
        with suppress(_StopBatch):
            self.agent.advance(int(min(max_steps, self._batch_size.size)))
        self.breakpoints = ()
        self._deadline = None
        step_count = self.agent.steps - steps_before
        elapsed_seconds = time.perf_counter() - start_time
        self._batch_size.record_batch(step_count, elapsed_seconds)
        self.steps_per_second = step_count / elapsed_seconds
        return self._hit_breakpoint

    def take_snapshot(self) -> Snapshot:
        """Record and return a snapshot of the agent as it is now."""
        agent = self.agent
        if not agent.engine_instance.uses_program_weights:
            agent.peek_step()  # `inspect` suppresses a failure, so the engine would be asked twice
        inspection = None
        if agent.state not in agent.machine.final_states:
            inspection = agent.inspect()
        elif previous := self._snapshots.get(agent.steps - 1):
            inspection = previous.inspection
        heads = agent.heads
        self.latest = self._snapshots[agent.steps] = Snapshot(
            steps=agent.steps,
            state=agent.state,
            verdict=agent.verdict,
            heads=heads,
            cells=[
                agent.cells(tape, head - CELL_RADIUS, head + CELL_RADIUS + 1)
                for tape, head in enumerate(heads)
            ],
            accesses=agent.accesses,
            oracle_calls=agent.oracle_calls,
            inspection=inspection,
            recent_steps=self._split_recent_steps(),
            recent_calls=tuple(self._recent_calls),
        )
        self._discard_oldest_snapshots()
        return self.latest

    def restore_snapshots(self, step: int) -> None:
        """Recompute the snapshots around an earlier `step`, if it has none and that is possible."""
        if step in self._snapshots or self._restart is None:
            return
        radius = min(SINGLE_STEP_COUNT, self._capacity // 2 - 1)
        last_step = min(step + radius, self.agent.steps)
        with self._restart() as replay_agent:
            replay = Recorder(replay_agent)
            replay_agent.listeners.append(replay)
            replay_agent.advance(max(0, step - radius))
            while replay.take_snapshot().steps < last_step and replay_agent.advance():
                pass
        self._snapshots |= replay._snapshots
        self._discard_oldest_snapshots()

    def find_snapshot(self, step: int, forward: bool) -> Snapshot:
        """Return the snapshot at `step`, or else the nearest later (`forward`) or earlier one."""
        snapshots = self._snapshots | {self.latest.steps: self.latest}
        if forward:
            nearest = min((other for other in snapshots if other >= step), default=max(snapshots))
        else:
            nearest = max((other for other in snapshots if other <= step), default=min(snapshots))
        return snapshots[nearest]

    def _discard_oldest_snapshots(self) -> None:
        while len(self._snapshots) > self._capacity:
            del self._snapshots[next(iter(self._snapshots))]

    def _split_recent_steps(self) -> tuple[Steps, ...]:
        """Return the last `LOG_LINE_COUNT` steps, as blocks of one step each."""
        single_steps = (
            copy.replace(
                block, steps_before=block.steps_before + row, log=block.log[row : row + 1].copy()
            )
            if len(block) > 1
            else block
            for block in self._recent_steps
            for row in range(len(block))[-LOG_LINE_COUNT:]
        )
        self._recent_steps = deque(single_steps, LOG_LINE_COUNT)
        return tuple(self._recent_steps)
