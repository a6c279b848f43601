"""The inner loop of `RunChecker`. It runs as Python, or compiled for long blocks of steps."""

from tmagent.tapes.protocol import Cells
from tmagent.transformer.frame import Ids

# Columns of the table of checked steps. From PER_TAPE on, each tape has three: read, write, move.
OCCUPIED, STATE, NEXT_STATE, PER_TAPE = range(4)

_HASH_MULTIPLIER = 40503


def replay_steps(
    first_step: int,
    state: int,
    next_states: Ids,  # [steps]
    read: Ids,  # [steps, tapes], as are `write` and `move`
    write: Ids,
    move: Ids,
    tapes: tuple[Cells, ...],  # symbol ids, padded for these steps
    heads: Ids,  # indices into `tapes`
    checked_steps: Ids,  # a hash table whose row count is a power of two; some rows are empty
) -> tuple[int, int]:
    """Apply steps from `first_step` on, while they read what `tapes` hold and were checked before.

    Returns:
        The index of the first step that was not applied, and its row in `checked_steps`.
    """
    row_mask = len(checked_steps) - 1
    for step in range(first_step, len(next_states)):
        row = state
        for tape in range(len(tapes)):
            if read[step, tape] != tapes[tape][heads[tape]]:
                return step, 0
            row = (row * _HASH_MULTIPLIER + read[step, tape]) & row_mask
        while True:
            entry = checked_steps[row]
            if not entry[OCCUPIED]:
                return step, row
            difference = (entry[STATE] ^ state) | (entry[NEXT_STATE] ^ next_states[step])
            for tape in range(len(tapes)):
                difference |= entry[PER_TAPE + 3 * tape] ^ read[step, tape]
                difference |= entry[PER_TAPE + 3 * tape + 1] ^ write[step, tape]
                difference |= entry[PER_TAPE + 3 * tape + 2] ^ move[step, tape]
            if not difference:
                break
            row = (row + 1) & row_mask
        for tape in range(len(tapes)):
            tapes[tape][heads[tape]] = write[step, tape]
            heads[tape] += move[step, tape]
        state = next_states[step]
    return len(next_states), 0
