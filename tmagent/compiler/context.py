"""The tokens of the context under each policy, and the ids from which they are embedded."""

from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from tmagent.compiler.cells import is_written, unpack_symbol
from tmagent.compiler.network import Network
from tmagent.compiler.rules import MAX_TOKEN_ELEMENTS, build_typical_tokens
from tmagent.errors import check_limit
from tmagent.transformer.frame import SUPPLIED, Frame, Lookup, Readout, Stage, TokenGroup
from tmagent.transformer.model import Floats

MAX_WINDOW = 2**14
MAX_CONTEXT_TOKENS = 2**17

Policy = Literal["six", "fixed", "lazy"]

# Addresses in the array of ids. The network writes APPLIES and NEXT_STATE.
STATE, RULE, APPLIES, NEXT_STATE = range(4)


class Addresses(NamedTuple):
    """The addresses of the first tape's ids. Those of the other tapes follow each one.

    The network writes `write`, `move` and `next_symbol`.
    """

    symbol: int
    start: int  # the number of the window's first cell
    offset: int  # the head's index in the window
    write: int
    move: int
    next_symbol: int
    cells: int  # each tape's window in turn; then an age, positions and writes per past step


@lru_cache
def get_addresses(tape_count: int) -> Addresses:
    """Return the addresses of the per-tape ids of a machine with `tape_count` tapes."""
    first_address = NEXT_STATE + 1
    field_count = len(Addresses._fields)
    return Addresses(*(first_address + field * tape_count for field in range(field_count)))


def count_window_cells(policy: Policy, window: int | None) -> int:
    """Return the number of cells of each tape that one access fetches."""
    length = window or 1
    return 4 * length if policy == "lazy" else 2 * length + 1


def count_context_tokens(window: int | None, rule_count: int) -> int:
    """Return the length of the context. A window's context contains every rule token."""
    return 6 if window is None else 4 * window + rule_count + 2


def check_context_size(network: Network, rule_count: int) -> None:
    """Raise `InputError` if the context of `network` with `rule_count` rules is too large."""
    token_count = count_context_tokens(network.config.window, rule_count)
    limit = min(MAX_CONTEXT_TOKENS, MAX_TOKEN_ELEMENTS // network.model.layout.width)
    hint = "use a smaller --window, or none"
    check_limit("the context would have", token_count, "tokens this wide", limit, hint)


@lru_cache(maxsize=16)
def build_frame(network: Network, policy: Policy, rule_count: int) -> Frame:
    """Return the mapping from ids to a context, and from an output to ids.

    Args:
        network: The network whose layout and codebooks are used.
        policy: The kind of context.
        rule_count: The number of rule tokens in a window's context. `six` ignores it.
    """
    return _FrameBuilder(network, policy).build_frame(rule_count)


class _FrameBuilder:
    """Builds each token group, table and readout of a `Frame`."""

    def __init__(self, network: Network, policy: Policy) -> None:
        self._network = network
        self._policy = policy
        self._config = network.config
        self._layout = network.model.layout
        self._addresses = get_addresses(network.config.tape_count)
        self._tapes = range(network.config.tape_count)
        self._window = network.config.window or 1
        self._cell_count = count_window_cells(policy, self._window)
        self._has_absolute_positions = network.encoding.horizon is not None

    def build_frame(self, rule_count: int) -> Frame:
        groups = (
            self._build_input_group(),
            self._build_rule_group(rule_count),
            self._build_cell_group(),
            self._build_history_group(),
            self._build_current_group(),
            TokenGroup("next", 1, self._build_constant(is_next=1)),
        )
        carried: list[int] = []
        if self._has_absolute_positions:
            for tape in self._tapes:
                slot = self._get_slot("position", tape)
                carried += range(slot.start, slot.stop)
        has_stages = self._policy == "six" and len(self._tapes) > 1
        return Frame(
            groups=tuple(group for group in groups if group.size),
            tables=self._build_tables(),
            readouts=self._build_readouts(),
            carried=tuple(carried),
            typical_rows=build_typical_tokens(self._network),
            stages=tuple(map(self._build_stage, self._tapes)) if has_stages else (),
        )

    def _build_stage(self, tape: int) -> Stage:
        """Return a tape's outputs as a stage. Most rules keep its symbol and stay."""
        addresses = self._addresses
        first_addresses = addresses.write, addresses.move, addresses.next_symbol
        move = self._get_slot("move", tape)
        entries = (self._get_slot("keep", tape).start, 1), *enumerate((0, 1, 0), move.start)
        return Stage(tuple(first + tape for first in first_addresses), entries)

    def _get_slot(self, kind: str, tape: int) -> slice:
        return self._layout[self._config.get_slot_name(kind, tape)]

    def _build_constant(self, **slot_values: float) -> Floats:  # [d]
        row = np.zeros(self._layout.width, self._network.model.dtype)
        for slot, value in slot_values.items():
            row[self._layout[slot]] = value
        return row

    def _build_tables(self) -> dict[str, Floats]:
        """Return the embedding tables. The last four are indexed by a packed cell."""
        symbol_codes = self._network.symbol_codes
        cells = np.arange(2 * len(symbol_codes))
        symbol = unpack_symbol(cells)
        written = is_written(cells)
        return {
            "state": self._network.state_codes,
            "symbol": symbol_codes,
            "position": self._network.position_codes,
            "age": np.arange(self._config.max_age, dtype=symbol_codes.dtype)[:, None],
            "stored": symbol_codes[symbol],
            "written": symbol_codes[symbol * written],  # the blank, id 0, if unwritten
            "input": symbol_codes[symbol * (1 - written)],  # the blank if written
            "unwritten": (1 - written).astype(symbol_codes.dtype)[:, None],
        }

    def _build_position_lookup(self, tape: int, first_index: int, step: int) -> Lookup:
        """Return the lookup that gives member j the position of cell `first_index + step·j`."""
        start = self._addresses.start + tape if self._has_absolute_positions else None
        offset = self._network.encoding.origin + first_index
        return Lookup("position", self._get_slot("position", tape), start, step=step, offset=offset)

    def _build_input_group(self) -> TokenGroup:
        """Give the head's cell, and each cell after it, the input symbol one cell further right."""
        first_address = self._addresses.cells + self._window + 1
        lookups = (
            self._build_position_lookup(0, self._window, 1),
            Lookup("input", self._get_slot("symbol", 0), first_address, stride=1),
        )
        size = 0 if self._policy == "lazy" else self._window
        return TokenGroup("input", size, self._build_constant(is_input=1), lookups)

    def _build_rule_group(self, rule_count: int) -> TokenGroup:
        whole_row = slice(0, self._layout.width)
        if self._policy == "six":
            retrieved_rule = Lookup(SUPPLIED, whole_row, RULE)
            return TokenGroup("rule", 1, self._build_constant(), (retrieved_rule,))
        every_rule = Lookup(SUPPLIED, whole_row, step=1, offset=1)
        return TokenGroup("rule", rule_count, self._build_constant(), (every_rule,))

    def _build_cell_group(self) -> TokenGroup:
        # With six tokens the head's own cell is omitted: the current token represents it.
        size, step = (2, 2) if self._policy == "six" else (self._cell_count, 1)
        lookups = []
        for tape in self._tapes:
            address = self._addresses.cells + tape * self._cell_count
            hides_input = tape == 0 and self._policy != "lazy"
            table = "written" if hides_input else "stored"
            lookups.append(self._build_position_lookup(tape, 0, step))
            lookups.append(Lookup(table, self._get_slot("write", tape), address, step))
            if hides_input:
                lookups.append(Lookup("unwritten", self._layout["unwritten"], address, step))
        return TokenGroup("cell", size, self._build_constant(is_cell=1, age=1), tuple(lookups))

    def _build_history_group(self) -> TokenGroup:
        """Record what each step since the last access wrote, and where.

        A token with age 0 is for a step that has not been taken yet.
        """
        tape_count = self._config.tape_count
        age_address = self._addresses.cells + tape_count * self._cell_count
        stride = 1 + 2 * tape_count
        origin = self._network.encoding.origin
        lookups = [Lookup("age", self._layout["age"], age_address, stride)]
        for tape in self._tapes:
            position_address = age_address + 1 + tape
            write_address = position_address + tape_count
            position_slot = self._get_slot("position", tape)
            lookups += [
                Lookup("position", position_slot, position_address, stride, offset=origin),
                Lookup("symbol", self._get_slot("write", tape), write_address, stride),
            ]
        size = self._window - 1 if self._policy == "fixed" else 0
        return TokenGroup("history", size, self._build_constant(is_cell=1), tuple(lookups))

    def _build_current_group(self) -> TokenGroup:
        """Embed the state, the symbols read and the positions, and a rule that changes nothing."""
        constant = self._build_constant(is_current=1, age=self._config.max_age)
        lookups = [Lookup("state", self._layout[slot], STATE) for slot in ("state", "next_state")]
        for tape in self._tapes:
            constant[self._get_slot("keep", tape)] = 1
            constant[self._get_slot("move", tape)] = 0, 1, 0
            symbol_slot = self._get_slot("symbol", tape)
            lookups.append(Lookup("symbol", symbol_slot, self._addresses.symbol + tape))
            if self._has_absolute_positions:
                continue  # the position is carried over from the previous output
            position_slot = self._get_slot("position", tape)
            if self._policy == "six":
                lookups.append(Lookup("position", position_slot, offset=1))
            else:
                lookups.append(Lookup("position", position_slot, self._addresses.offset + tape))
        return TokenGroup(
            "current", 1, constant, tuple(lookups), carries=self._has_absolute_positions
        )

    def _build_readouts(self) -> tuple[Readout, ...]:
        symbol_codes = self._network.symbol_codes
        dtype = self._network.model.dtype
        readouts = [
            Readout("applies", self._layout["applies"], np.array([[0], [1]], dtype), APPLIES),
            Readout("state", self._layout["state"], self._network.state_codes, NEXT_STATE),
        ]
        for kind, codebook, first_address in (
            ("write", symbol_codes, self._addresses.write),
            ("move", np.eye(3, dtype=dtype), self._addresses.move),
            ("symbol", symbol_codes, self._addresses.next_symbol),
        ):
            for tape in self._tapes:
                name = self._config.get_slot_name(kind, tape)
                readouts.append(Readout(name, self._layout[name], codebook, first_address + tape))
        return tuple(readouts)
