"""Checking one run against the reference interpreter, and stopping it at the first divergence."""

from collections.abc import Sequence
from typing import Any, override

import numpy as np

from tmagent.agent import Agent, Observer, Result, Steps, jit_compile_if, trim_blanks
from tmagent.compiler.cells import pack_written_cell, unpack_symbol
from tmagent.errors import WeightsError
from tmagent.machine.model import MOVES
from tmagent.oracles.protocol import OracleCall, quote_truncated
from tmagent.tapes.protocol import Cells
from tmagent.verification.reference_steps import ReferenceSteps
from tmagent.verification.replay import OCCUPIED, PER_TAPE, replay_steps

# Only the native engine takes this many steps at once, and it has already loaded LLVM.
_JIT_THRESHOLD_STEPS = 64
_MAX_TABLE_ROWS = 2**20
_NO_RULE = "no rule to apply"


class RunChecker(Observer):
    """An observer that raises `WeightsError` if the run differs from the reference interpreter's.

    It starts from the agent's current configuration, keeps its own tapes, and uses the answers of
    the agent's oracles. It looks up each distinct step in the reference's transition table once.
    """

    def __init__(self, agent: Agent) -> None:
        machine = agent.machine
        self._machine = machine
        self._states = agent.program.states
        self._reference = ReferenceSteps(machine, self._states)
        self._state = self._reference.state_ids[agent.state]
        self._step_count = agent.steps
        pages = [agent.get_page(tape) for tape in range(machine.tapes)]
        self._tapes = [unpack_symbol(page.cells) for page in pages]
        self._heads = np.array(agent.heads) - [page.start for page in pages]
        condition_count = len(self._states) * len(machine.alphabet) ** machine.tapes
        # The row count is a power of two, and the table is at most half full.
        row_count = min(2 << condition_count.bit_length(), _MAX_TABLE_ROWS)
        self._checked_steps = np.zeros((row_count, PER_TAPE + 3 * machine.tapes), np.int64)
        self._occupied_count = 0

    @override
    def on_steps(self, steps: Steps) -> None:
        """Check a block of steps, and apply it to the checker's tapes."""
        self._pad_tapes(len(steps))
        columns = steps.next_states, *map(steps.get_tape_column, ("read", "write", "move"))
        replay = jit_compile_if(len(steps) >= _JIT_THRESHOLD_STEPS, replay_steps)
        arrays: tuple[Any, ...] = *columns, tuple(self._tapes), self._heads, self._checked_steps
        index = 0
        while True:
            index, row = replay(index, self._state, *arrays)
            if index:
                self._state = int(steps.next_states[index - 1])
            self._step_count = steps.steps_before + index
            if index == len(steps):
                return
            self._check_new_step(row, *(column[index].tolist() for column in columns))

    @override
    def on_oracle_call(self, call: OracleCall) -> None:
        """Check the query, and put the answer on the last tape."""
        query = self._machine.format_tape(_trim_tape(self._tapes[-1]))
        if query != call.query:
            expected = f"the query {quote_truncated(query)}"
            actual = f"the query {quote_truncated(call.query)}"
            raise _create_divergence_error(self._step_count, expected, actual)
        symbols = self._machine.split_symbols(call.answer)
        answer = [self._reference.symbol_ids[symbol] for symbol in symbols]
        self._tapes[-1] = np.array(answer, np.uint16)
        self._heads[-1] = 0

    @override
    def on_finish(self, result: Result) -> None:
        """Check the verdict and the tapes. A false claim that no rule applies shows only here."""
        machine = self._machine
        read = self._read_symbols()
        expected_step = self._reference.get_step(self._state, read)
        final_verdict = machine.final_states.get(self._states[self._state], machine.stuck_verdict)
        expected_verdict = "limit" if expected_step[0] else final_verdict
        # That no branch of a nondeterministic machine accepts does not follow from one branch.
        is_checkable = result.verdict == "accept" or not machine.choices
        if is_checkable and result.verdict != expected_verdict:
            expected = self._describe_step(read, expected_step)
            is_limit = result.verdict == "limit"
            actual = "another step" if is_limit else f"{_NO_RULE}: {result.verdict}"
            raise _create_divergence_error(self._step_count + 1, expected, actual)
        if not all(map(np.array_equal, result.cells, map(_trim_tape, self._tapes), strict=False)):
            expected = "the tapes that the steps wrote"
            raise _create_divergence_error(self._step_count, expected, "other tapes")

    def _check_new_step(
        self, row: int, next_state: int, read: list[int], write: list[int], move: list[int]
    ) -> None:
        """Compare a step with the reference's, and record it in `row` of the checked steps."""
        step = [1, next_state, *write, *(displacement + 1 for displacement in move)]
        expected_read = self._read_symbols()
        expected_step = self._reference.get_step(self._state, expected_read)
        if (read, step) != (expected_read, expected_step):
            expected = self._describe_step(expected_read, expected_step)
            actual = self._describe_step(read, step)
            raise _create_divergence_error(self._step_count + 1, expected, actual)
        per_tape_columns = np.transpose([read, write, move]).flat
        self._checked_steps[row] = 1, self._state, next_state, *per_tape_columns
        self._occupied_count += 1
        if self._occupied_count > len(self._checked_steps) // 2:
            self._checked_steps[:, OCCUPIED] = 0
            self._occupied_count = 0

    def _pad_tapes(self, step_count: int) -> None:
        """Extend the tapes with blanks, so that no head can leave them in `step_count` steps."""
        for tape, (cells, head) in enumerate(zip(self._tapes, self._heads.tolist(), strict=True)):
            missing_counts = step_count - head, head + step_count + 1 - len(cells)  # left, right
            if max(missing_counts) > 0:
                padding = [count + len(cells) if count > 0 else 0 for count in missing_counts]
                self._tapes[tape] = np.pad(cells, padding)
                self._heads[tape] = head + padding[0]

    def _read_symbols(self) -> list[int]:
        self._pad_tapes(0)
        return [int(cells[head]) for cells, head in zip(self._tapes, self._heads, strict=True)]

    def _describe_step(self, read: Sequence[int], step: Sequence[int]) -> str:
        def format_symbols(symbols: Sequence[int]) -> str:
            return ",".join(repr(self._machine.alphabet[symbol]) for symbol in symbols)

        applies, next_state, *per_tape_ids = step
        write = format_symbols(per_tape_ids[: len(read)])
        moves = ",".join(MOVES[move] for move in per_tape_ids[len(read) :])
        action = f"write {write}, move {moves}, go to {self._states[next_state]!r}"
        condition = f"in state {self._states[self._state]!r} read {format_symbols(read)}"
        return f"{condition}: {action if applies else _NO_RULE}"


def _trim_tape(symbols: Cells) -> Cells:
    return trim_blanks(pack_written_cell(symbols))


def _create_divergence_error(step: int, expected: str, actual: str) -> WeightsError:
    return WeightsError(
        f"step {step:,} differs from the reference interpreter's\n"
        f"  expected  {expected}\n  got       {actual}",
        hint="`tmagent verify` checks the weights on every context",
    )
