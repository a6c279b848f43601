"""The two encodings of states, symbols and tape positions as vectors."""

import math
from itertools import product
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from tmagent.transformer.assembly import Units
from tmagent.transformer.model import Floats

EncodingName = Literal["compact", "paper"]


class Horizon(NamedTuple):
    """The range in which the paper's encoding is exact.

    Attributes:
        steps: The maximum number of steps.
        cells: The maximum distance of a head from its first cell.
        period: The paper's T. One cell is an angle of 1/T radians.
    """

    steps: int
    cells: int
    period: int


class CompactEncoding:
    """±1 binary codes, with positions counted from the window's first cell.

    Every number is a small integer times a power of two, so float32 never rounds.
    """

    name: ClassVar[EncodingName] = "compact"
    dtype: ClassVar = np.float32
    signed = True  # codes have negative entries
    scale = 256.0  # a score that is 1 lower gets the weight e^-256, which is 0 in float32
    horizon = None
    origin = 0  # the row of `positions` that is position 0

    def __init__(self, cell_count: int, max_age: int) -> None:
        self.positions = self.build_codes(cell_count)
        # One wrong bit lowers a score by twice this gain, which is more than any age adds.
        self.position_gain = float(2 ** max_age.bit_length())

    @staticmethod
    def get_code_width(code_count: int) -> int:
        """Return the number of dimensions that `code_count` codes need."""
        return max(1, (code_count - 1).bit_length())

    @classmethod
    def get_match_score(cls, code_count: int) -> int:
        """Return the dot product of one of `code_count` codes with itself."""
        return cls.get_code_width(code_count)

    def build_codes(self, code_count: int) -> Floats:  # [code_count, width]
        """Return the codes of the ids below `code_count`, with the lowest bit first."""
        bits = np.arange(code_count)[:, None] >> np.arange(self.get_code_width(code_count)) & 1
        return (2 * bits - 1).astype(self.dtype)

    @staticmethod
    def build_move_units(position: Floats, move: Floats, target: Floats) -> list[Units]:
        """Return ReLU units that write `position` ± 1 to `target`, as the one-hot `move` says.

        The first two copy the position. The others flip a bit if all lower bits are 1 on a move
        right, or 0 on a move left.
        """
        left, _, right = move
        units = [Units(position, target), Units(-position, -target)]
        for is_moving, direction in ((right, 1), (left, -1)):
            for bit, old_value in product(range(len(position)), (1, -1)):
                lower_bits = direction * position[:bit].sum(axis=0)
                reads = lower_bits + old_value * position[bit] + is_moving
                units.append(Units(reads[None], -2 * old_value * target[bit, None], -bit - 1))
        return units


class PaperEncoding:
    """One-hot codes, with absolute positions (cos x/T, sin x/T) that the weights rotate.

    Neighbouring cells differ in score by about gain/2T², so the gain is 2T²(max_age + 2). Each
    rotation changes the carried position's length by under 2^-50, and that error times the gain
    must stay under half a unit of age: T² × (max_age + 2) × steps ≤ 2^48.
    """

    name: ClassVar[EncodingName] = "paper"
    dtype: ClassVar = np.float64
    signed = False
    scale = 2048.0  # the weight of a score that is half a unit lower still underflows in float64

    _PRECISION = 2**48
    _TARGET_STEPS = 2**21

    def __init__(self, cell_count: int, max_age: int) -> None:
        budget = self._PRECISION // (max_age + 2)
        # With a period of at least `cell_count`, a window cannot wrap around the circle.
        period = max(math.isqrt(budget // self._TARGET_STEPS), cell_count)
        self.horizon = Horizon(budget // period**2, int(math.pi * period), period)
        self.origin = self.horizon.cells + cell_count
        angles = np.arange(-self.origin, self.origin + 1) / period
        self.positions = np.stack([np.cos(angles), np.sin(angles)], axis=1)
        self.position_gain = 2.0 * period**2 * (max_age + 2)

    @staticmethod
    def get_code_width(code_count: int) -> int:
        """Return the number of dimensions that `code_count` codes need."""
        return code_count

    @staticmethod
    def get_match_score(code_count: int) -> int:
        """Return the dot product of one of `code_count` codes with itself."""
        return 1

    def build_codes(self, code_count: int) -> Floats:  # [code_count, code_count]
        """Return the codes of the ids below `code_count`."""
        return np.eye(code_count, dtype=self.dtype)

    def build_move_units(self, position: Floats, move: Floats, target: Floats) -> list[Units]:
        """Return ReLU units that write `position`, rotated as the one-hot `move` says, to `target`.

        Each move's units are inhibited by the other moves, so the active units add no rounding
        error through a gate.
        """
        units = []
        for displacement, is_selected in enumerate(move, -1):
            cos, sin = self.positions[self.origin + displacement]
            rotated = np.array([[cos, -sin], [sin, cos]]) @ position
            inhibition = 2 * (move.sum(axis=0) - is_selected)
            units += [Units(rotated - inhibition, target), Units(-rotated - inhibition, -target)]
        return units


type Encoding = CompactEncoding | PaperEncoding
ENCODINGS: dict[str, type[Encoding]] = {"compact": CompactEncoding, "paper": PaperEncoding}
