"""The packed form of a tape cell: a symbol id, and a flag for whether a step has written the cell.

A cell token shows an unwritten cell as a blank. If the cell holds input, the network gets that
symbol from an input token. These functions accept integers and arrays.
"""

# numpy's stubs do not know that an array keeps its type in an operation with a Python integer.
# mypy: disable-error-code="return-value"

import numpy as np
from numpy.typing import NDArray


def pack_written_cell[T: (int, NDArray[np.uint16], NDArray[np.int64])](symbol: T) -> T:
    """Return the cell to which a step has written the symbol id `symbol`."""
    return symbol << 1 | 1


def pack_unwritten_cell[T: (int, NDArray[np.uint16], NDArray[np.int64])](symbol: T) -> T:
    """Return the cell that holds the symbol id `symbol` as input."""
    return symbol << 1


def unpack_symbol[T: (int, NDArray[np.uint16], NDArray[np.int64])](cell: T) -> T:
    """Return the symbol id in `cell`."""
    return cell >> 1


def is_written[T: (int, NDArray[np.uint16], NDArray[np.int64])](cell: T) -> T:
    """Return 1 if a step has written `cell`, and 0 otherwise."""
    return cell & 1
