"""The two tables through which Python and the compiled batch driver communicate."""

import numpy as np
from numpy.typing import ArrayLike

from tmagent.agent.layout import Int64Array

STEPS_PER_CALL = 2**22  # keeps Ctrl-C prompt, and bounds the tape cells that are held at once

# Columns of a plan, which has one row for each run. See `build_plan`.
PROGRAM_INDEX, FIRST_BLOCK, INPUT_START, INPUT_STOP = range(4)

# Columns of the summaries, which the driver fills in, one row for each run. From SHIFTS on there
# is a proved loop's shift for each tape, and then where each tape stops among the output cells.
MARK_COUNT, PERIOD, SHIFTS = range(3)


def build_plan(
    first_blocks: Int64Array,
    program_indices: ArrayLike = 0,
    input_starts: ArrayLike = 0,
    input_stops: ArrayLike = 0,
) -> Int64Array:  # [runs, 4]
    """Return the plan of a batch for `run_on_shared_kernel`. Each argument has a value per run.

    Args:
        first_blocks: The row of the rule index at which the run's machine begins.
        program_indices: The program whose start state and halting states the run uses.
        input_starts: Where the run's input starts among the input cells.
        input_stops: Where it stops. By default every input is empty.
    """
    plan = np.empty((len(first_blocks), 4), np.int64)
    plan[:, PROGRAM_INDEX] = program_indices
    plan[:, FIRST_BLOCK] = first_blocks
    plan[:, INPUT_START] = input_starts
    plan[:, INPUT_STOP] = input_stops
    return plan
