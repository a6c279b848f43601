"""The layout of the integer arrays that the step loop shares with the rest of the agent.

The loop is compiled, so it exchanges its state through arrays and not through objects.
"""

import numpy as np
from numpy.typing import NDArray

Int64Array = NDArray[np.int64]

# Indices into `counters`.
STEPS = 0
ACCESSES = 1
STEPS_SINCE_REFILL = 2  # or STALE
DECIDED = 3  # 1 if the ids already hold the next step, so that no engine is called twice for it
ENTERED_SPECIAL_STATE = 4  # 1 after a step into a halting state, or one that calls an oracle
STOP_STEP = 5  # the step count at which the loop pauses
DIRECT_ACCESS = 6  # 1 if the pages are the store's own buffers, valid for more than one access
WINDOW = 7  # the window size l
ORDINARY_STATE_COUNT = 8  # ids from this one on are halting states and query states
PAGE_STARTS = 9  # from here on, for each tape, the position of its page's first cell

STALE = -1  # in STEPS_SINCE_REFILL: the window must be filled before the next step

# Columns of the step log. From LOG_TAPES on, each tape has the columns of TAPE_COLUMNS.
LOG_STATE, LOG_NEXT_STATE, LOG_ACCESS, LOG_TAPES = range(4)
TAPE_COLUMNS = "head", "read", "write", "move", "start"
TAPE_COLUMN_COUNT = len(TAPE_COLUMNS)


def allocate_log(step_count: int, tape_count: int) -> Int64Array:  # [steps, columns]
    """Return an uninitialized step log with `step_count` rows."""
    return np.empty((step_count, LOG_TAPES + tape_count * TAPE_COLUMN_COUNT), np.int64)
