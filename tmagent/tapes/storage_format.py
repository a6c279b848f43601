"""The block format of stored runs, and the errors that the durable backends share."""

import numpy as np

from tmagent.errors import InputError, SourceLocation
from tmagent.tapes.protocol import Cells

FORMAT_VERSION = 1
BLOCK_CELLS = 240  # two blocks fill one of SQLite's 1 KiB pages
CELL_DTYPE = np.dtype("<u2")
CELL_BYTES = CELL_DTYPE.itemsize
BLOCK_BYTES = BLOCK_CELLS * CELL_BYTES

_OPEN_ERRORS = {  # for each reason, a cause and a hint
    "missing": ("no run is stored here", "start one with `tmagent run MACHINE --tape`"),
    "occupied": (
        "a run is already stored here",
        "`tmagent resume` it, or store this one elsewhere",
    ),
    "foreign": ("this is not a tmagent run, so it is left alone", "choose another name"),
    "in_use": ("another process is using this run", "stop it, or wait until it ends"),
    "damaged": ("the stored run is truncated or damaged", "restore it from a copy"),
}


def encode_cells(cells: Cells) -> bytes:
    """Return `cells` as little-endian 16-bit integers."""
    return cells.astype(CELL_DTYPE, copy=False).tobytes()


def decode_cells(data: bytes | bytearray) -> Cells:
    """Return the cells that `encode_cells` wrote to `data`, as a new, writable array."""
    return np.frombuffer(data, CELL_DTYPE).astype(np.uint16)


def create_open_error(reason: str, location: SourceLocation) -> InputError:
    """Return the error for a run at `location` that cannot be created or loaded for `reason`."""
    cause, hint = _OPEN_ERRORS[reason]
    return InputError(cause, location, hint)
