"""The registers of a stored run: all of its state except the tapes, as checksummed JSON."""

import json
import zlib
from dataclasses import dataclass
from typing import NamedTuple

from tmagent.compiler.program import Program


class Registers(NamedTuple):
    """What is committed together with the cells at each access.

    The field names are the stored JSON keys, which the checksum covers, so they cannot change.
    """

    state: int
    read: list[int]  # per tape: the symbol that the engine reported under the head
    heads: list[int]
    used: list[tuple[int, int]]  # per tape: every cell outside (start, stop) is blank
    carried: list[float]  # the positions that the weights carry, with the paper's encoding
    steps: int = 0
    accesses: int = 0
    oracle_calls: int = 0
    longest_query: int = 0
    asking: bool = False  # an oracle call is pending
    stuck: bool = False  # the engine has reported that no rule applies
    sums: list[int] | None = None  # per tape: the sum of its packed cells, to detect corruption
    spoilt: bool = False  # the run is corrupted: an oracle's extra output was taken for an answer
    max_calls: int | None = None
    max_query: int | None = None
    engine: str | None = None  # the engine's name, unless it computes the program's weights

    def has_halted(self, program: Program) -> bool:
        """Return whether the run of `program` is in a final state, or no rule applies."""
        return self.stuck or program.states[self.state] in program.machine.final_states


@dataclass
class RegisterSerializer:
    """Adds the registers that steps do not change, and a checksum that also covers the settings.

    Attributes:
        settings_checksum: The checksum of the stored run's settings text.
        max_calls: The budget of oracle calls.
        max_query: The maximum length of a query.
        engine_name: The engine's name, or None if it computes the program's weights.
        corrupted: Whether the run must never be resumed.
    """

    settings_checksum: int
    max_calls: int | None
    max_query: int | None
    engine_name: str | None
    corrupted: bool = False

    def serialize_registers(self, registers: Registers) -> str:
        """Return the JSON text to store for `registers`."""
        fields = registers._asdict()
        fields["spoilt"] = self.corrupted
        fields["max_calls"] = self.max_calls
        fields["max_query"] = self.max_query
        fields["engine"] = self.engine_name
        text = json.dumps(fields)
        return f'{text[:-1]}, "check": {compute_checksum(text, self.settings_checksum)}}}'


def compute_checksum(text: str, initial_value: int = 0) -> int:
    """Return the CRC-32 of `text`, continuing from the checksum `initial_value`."""
    return zlib.crc32(text.encode(errors="replace"), initial_value)
