"""The meaning of the integer ids that an engine reads and writes.

`Schema` converts a context or a step between ids, vectors and names.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np

from tmagent.compiler.cells import is_written, unpack_symbol
from tmagent.compiler.context import (
    APPLIES,
    NEXT_STATE,
    RULE,
    STATE,
    Policy,
    build_frame,
    count_window_cells,
    get_addresses,
)
from tmagent.compiler.network import Network
from tmagent.compiler.rules import ANY, Rules, decode_rule_tokens
from tmagent.errors import InputError, check_name, check_range
from tmagent.machine.model import MOVES, Machine, Rule
from tmagent.transformer.frame import Carry, Frame, Ids, match_code
from tmagent.transformer.model import Floats

_NOISE_THRESHOLD = 0.05  # soft attention or rounding may leave this much in an empty slot

# A name, a cell number or a scalar. A vector that is no code stays a list, and all zeros are None.
type SlotValue = str | int | float | list[float] | None


class IdViews(NamedTuple):
    """Writable views of an array of ids [..., addresses]. Each keeps the array's leading axes.

    The last five are the step, which an engine writes.
    """

    state: Ids
    rule: Ids  # with six tokens: the row of `tokens` that was retrieved
    read: Ids  # [tapes]
    start: Ids  # [tapes]: the number of the window's first cell
    offset: Ids  # [tapes]: the head's index in the window
    cells: Ids  # [tapes, window cells], packed
    past_age: Ids  # [past], with the fixed policy: 2, 3, ... for steps since the access, then 0
    past_cell: Ids  # [past, tapes]: where each wrote, as an offset or, with a horizon, a cell
    past_write: Ids  # [past, tapes]
    applies: Ids
    next_state: Ids
    write: Ids  # [tapes]
    move: Ids  # [tapes]
    next_read: Ids  # [tapes]


class Field(NamedTuple):
    """One id of a step."""

    name: str  # that of the slot which it is decoded from
    address: int
    values: tuple[str, ...]  # the name of each id


class Context(NamedTuple):
    """A context as names. Each tuple has one entry per tape.

    Attributes:
        state: The current state.
        read: The symbol under each head.
        heads: The number of the cell under each head.
        starts: The number of each window's first cell.
        cells: The current symbols in each window.
        written: Whether a step has written each cell. An unwritten cell is blank or holds input.
        since: With the fixed policy, the number of steps since the last access.
        rule: With six tokens, the rule that was retrieved, if any.
    """

    state: str
    read: tuple[str, ...]
    heads: tuple[int, ...]
    starts: tuple[int, ...]
    cells: tuple[tuple[str, ...], ...]
    written: tuple[tuple[bool, ...], ...]
    since: int
    rule: Rule | None


class Action(NamedTuple):
    """The step that one forward pass decides, as names. Each tuple has one entry per tape.

    Attributes:
        next_state: The next state, or None if no rule applies.
        write: The symbols to write.
        move: The moves: `L`, `S` or `R`.
        next_read: The symbols under the heads after the moves.
    """

    next_state: str | None
    write: tuple[str, ...] = ()
    move: tuple[str, ...] = ()
    next_read: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Schema:
    """Converts contexts and steps between ids, vectors and names.

    `Program.schema` creates it, and an `Engine` has it as `self.schema`.

    Attributes:
        machine: The machine that is run.
        network: The model and its codebooks.
        states: The state names by id.
        tokens: The no-rule token, followed by the rule tokens: an array [1 + rules, d].
        policy: `six`, `fixed` or `lazy`.
    """

    machine: Machine
    network: Network
    states: tuple[str, ...]
    tokens: Floats
    policy: Policy

    @property
    def symbols(self) -> tuple[str, ...]:
        """The symbols by id. The blank is first."""
        return self.machine.alphabet

    @property
    def window(self) -> int:
        """The window size, which is 1 for the six-token context."""
        return self.network.config.window or 1

    @property
    def window_cell_count(self) -> int:
        """The number of cells of each tape in a context."""
        return count_window_cells(self.policy, self.window)

    @cached_property
    def address_count(self) -> int:
        """The number of ids of one context and its step."""
        tape_count = self.machine.tapes
        past_step_count = self.window - 1 if self.policy == "fixed" else 0
        history_address = get_addresses(tape_count).cells + tape_count * self.window_cell_count
        return history_address + past_step_count * (1 + 2 * tape_count)

    @cached_property
    def frame(self) -> Frame:
        """The tables and lookups that embed and decode ids."""
        rule_count = 0 if self.policy == "six" else len(self.tokens) - 1
        return build_frame(self.network, self.policy, rule_count)

    @cached_property
    def rules(self) -> Rules:
        """The rules that the rule tokens encode. After an edit they differ from the machine's."""
        return decode_rule_tokens(self.network, self.tokens[1:])

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        """A step's fields: applies and state, then each tape's write, move and next symbol."""
        slots = self.network.config.slots
        return tuple(
            Field(readout.name, readout.address, self._get_value_names(slots[readout.name].kind))
            for readout in self.frame.readouts
        )

    @cached_property
    def output_addresses(self) -> Ids:
        """The addresses of `fields`."""
        return np.array([field.address for field in self.fields])

    @cached_property
    def addresses(self) -> IdViews:
        """The address of each id."""
        return self.parts(np.arange(self.address_count))

    def allocate_ids(self, *batch_shape: int) -> Ids:
        """Return a zeroed array of ids [*batch_shape, addresses]."""
        return np.zeros((*batch_shape, self.address_count), np.int64)

    def check_ids(self, ids: Ids, *, allow_batch: bool = True) -> None:
        """Raise `InputError` unless `ids` is an integer array [..., addresses] for this schema."""
        if not isinstance(ids, np.ndarray) or ids.dtype.kind not in "iu":
            kind = f"an array of {ids.dtype}" if isinstance(ids, np.ndarray) else type(ids).__name__
            raise InputError(f"ids must be a numpy array of integers, got {kind}")
        if (ids.shape[-1:] if allow_batch else ids.shape) != (self.address_count,):
            expected = f"(..., {self.address_count})" if allow_batch else f"({self.address_count},)"
            is_batch = ids.shape[-1:] == (self.address_count,)
            hint = "pass one row of the batch" if is_batch else "use this program's schema"
            raise InputError(f"ids must have shape {expected}, got {ids.shape}", hint=hint)

    def parts(self, ids: Ids) -> IdViews:
        """Return named views of `ids` [..., addresses]. Raise `InputError` for another shape."""
        self.check_ids(ids)
        tape_count = self.machine.tapes
        addresses = get_addresses(tape_count)
        batch_shape = ids.shape[:-1]
        history_address = addresses.cells + tape_count * self.window_cell_count
        past_step_count = (self.address_count - history_address) // (1 + 2 * tape_count)
        cells = ids[..., addresses.cells : history_address]
        past = ids[..., history_address:].reshape(*batch_shape, past_step_count, 1 + 2 * tape_count)
        return IdViews(
            state=ids[..., STATE],
            rule=ids[..., RULE],
            read=ids[..., addresses.symbol : addresses.symbol + tape_count],
            start=ids[..., addresses.start : addresses.start + tape_count],
            offset=ids[..., addresses.offset : addresses.offset + tape_count],
            cells=cells.reshape(*batch_shape, tape_count, self.window_cell_count),
            past_age=past[..., 0],
            past_cell=past[..., 1 : 1 + tape_count],
            past_write=past[..., 1 + tape_count :],
            applies=ids[..., APPLIES],
            next_state=ids[..., NEXT_STATE],
            write=ids[..., addresses.write : addresses.write + tape_count],
            move=ids[..., addresses.move : addresses.move + tape_count],
            next_read=ids[..., addresses.next_symbol : addresses.next_symbol + tape_count],
        )

    def embed(self, ids: Ids, carry: Carry) -> Floats:
        """Return the contexts [..., tokens, d] of `ids`.

        Args:
            ids: The ids [..., addresses].
            carry: The carried positions [..., 2, carried], as an engine receives them.

        Raises:
            InputError: An array has the wrong shape, or an id is beyond its embedding table.
        """
        self.check_ids(ids)
        self._check_carry(carry)
        try:
            context = self.frame.embed(ids, carry[..., 0, :], self.tokens)
        except IndexError as error:
            raise InputError(f"an id is beyond its embedding table: {error}") from error
        return self.network.to_model_basis(context)

    def decode(self, outputs: Floats, ids: Ids, carry: Carry) -> Ids:
        """Decode the model's outputs, and write the steps to `ids` and `carry`.

        Args:
            outputs: The last row of each context after the last layer, [..., d].
            ids: The ids [..., addresses]. A field gets -1 if no code is near its output.
            carry: The carried positions [..., 2, carried].

        Returns:
            A status for each context: 0 if the whole step was decoded, and otherwise 1.

        Raises:
            InputError: An array has the wrong shape.
        """
        self.check_ids(ids)
        self._check_carry(carry)
        expected_shape = *ids.shape[:-1], self.network.model.layout.width
        if np.shape(outputs) != expected_shape:
            cause = f"outputs must have shape {expected_shape}, got {np.shape(outputs)}"
            raise InputError(cause, hint="pass the last token's row of each context")
        return self.frame.decode(self.network.to_layout_basis(outputs), ids, carry)

    def context(self, ids: Ids) -> Context:
        """Return the context in `ids` [addresses] as names.

        Raises:
            InputError: `ids` has the wrong shape, or an id is out of range.
        """
        self.check_ids(ids, allow_batch=False)
        views = self.parts(ids)
        symbols = unpack_symbol(views.cells)
        written = is_written(views.cells) == 1
        tapes = range(self.machine.tapes)
        past_step_count = int(np.count_nonzero(views.past_age))
        past_offsets = views.past_cell - (views.start if self.network.encoding.horizon else 0)
        for step in range(past_step_count):
            for offset in past_offsets[step].tolist():
                check_range("the offset of a past step", offset, 0, self.window_cell_count - 1)
            symbols[tapes, past_offsets[step]] = views.past_write[step]
            written[tapes, past_offsets[step]] = True
        [state] = _get_names("state", self.states, views.state)
        return Context(
            state=state,
            read=_get_names("symbol", self.symbols, views.read),
            heads=tuple((views.start + views.offset).tolist()),
            starts=tuple(views.start.tolist()),
            cells=tuple(_get_names("symbol", self.symbols, window) for window in symbols),
            written=tuple(map(tuple, written.tolist())),
            since=past_step_count,
            rule=self.decode_rule(int(views.rule)),
        )

    def decode_rule(self, token: int) -> Rule | None:
        """Return the rule that row `token` of `tokens` encodes, or None for the no-rule token.

        Raises:
            InputError: There is no such row.
        """
        check_range("a rule token's id", token, 0, len(self.tokens) - 1)
        if token == 0 or self.rules[token - 1]["state"] == ANY:
            return None
        rule = self.rules[token - 1]
        read, write = (
            tuple(None if symbol == ANY else self.symbols[symbol] for symbol in rule[kind])
            for kind in ("symbol", "write")
        )
        next_state = self.states[rule["next_state"]] if rule["applies"] else None
        moves = tuple(MOVES[move] for move in rule["move"])
        return Rule(self.states[rule["state"]], read, next_state, write, moves)

    def decode_action(self, ids: Ids) -> Action:
        """Return the step in `ids` [addresses] as names.

        Raises:
            InputError: `ids` has the wrong shape, or an id is out of range.
        """
        self.check_ids(ids, allow_batch=False)
        views = self.parts(ids)
        if not views.applies:
            return Action(None)
        [next_state] = _get_names("state", self.states, views.next_state)
        return Action(
            next_state,
            write=_get_names("symbol", self.symbols, views.write),
            move=_get_names("move", MOVES, views.move),
            next_read=_get_names("symbol", self.symbols, views.next_read),
        )

    def put(self, ids: Ids, action: Action) -> None:
        """Write the step `action` to `ids` [addresses].

        Raises:
            InputError: `ids` has the wrong shape, or `action` has an unknown state, symbol or move,
                or does not have one entry per tape. `ids` is then unchanged.
        """
        self.check_ids(ids, allow_batch=False)
        if action.next_state is None:
            ids[self.output_addresses] = 0
            return
        step = [1, self._get_id("state", action.next_state)]
        for field, kind in (("write", "symbol"), ("move", "move"), ("next_read", "symbol")):
            names = getattr(action, field)
            if not hasattr(names, "__len__") or len(names) != self.machine.tapes:
                cause = f"Action.{field} must have one {kind} per tape ({self.machine.tapes})"
                raise InputError(f"{cause}, got {names!r}", hint=f"pass a tuple of {kind}s")
            step += [self._get_id(kind, name) for name in names]
        ids[self.output_addresses] = step

    def decode_slots(self, row: Floats, starts: Sequence[int]) -> dict[str, SlotValue]:
        """Return the value of every slot in one token's row of the residual stream.

        Args:
            row: The row [d].
            starts: The number of each window's first cell.
        """
        if self.network.rotation is not None or self.network.config.softness:
            row = self.network.to_layout_basis(row)
            row = np.where(np.abs(row) < _NOISE_THRESHOLD, 0, row)
        layout = self.network.model.layout
        return {name: self._decode_slot(name, row[span], starts) for name, span in layout.items()}

    def _decode_slot(self, name: str, vector: Floats, starts: Sequence[int]) -> SlotValue:
        if not vector.any():
            return None
        network = self.network
        kind, tape = network.config.slots[name]
        values: Sequence[str | int] = self._get_value_names(kind)
        match kind.removeprefix("new."):
            case "state" | "next_state":
                codebook = network.state_codes
            case "symbol" | "write" | "ahead":
                codebook = network.symbol_codes
            case "move":
                codebook = np.eye(len(MOVES))
            case "position" | "target":
                first_cell = -network.encoding.origin if network.encoding.horizon else starts[tape]
                codebook = network.position_codes
                values = range(first_cell, first_cell + len(codebook))
            case _:
                return vector.item() if len(vector) == 1 else vector.tolist()
        index = int(match_code(codebook, vector))
        return values[index] if index >= 0 else vector.tolist()

    def _get_value_names(self, kind: str) -> tuple[str, ...]:
        """Return the name of each id that a slot of this `kind` can hold."""
        match kind.removeprefix("new."):
            case "applies":
                return "no", "yes"
            case "state" | "next_state":
                return self.states
            case "move":
                return MOVES
            case _:
                return self.symbols

    @cached_property
    def _ids_by_name(self) -> dict[str, dict[str, int]]:
        kinds = "state", "symbol", "move"
        return {kind: dict(zip(self._get_value_names(kind), count())) for kind in kinds}

    def _get_id(self, kind: str, name: str) -> int:
        if not isinstance(name, str):
            raise InputError(f"a {kind} must be a string, got {name!r}")
        check_name(kind, name, self._ids_by_name[kind])
        return self._ids_by_name[kind][name]

    def _check_carry(self, carry: Carry) -> None:
        carried_count = len(self.frame.carried)
        if np.shape(carry)[-2:] != (2, carried_count):
            cause = f"carry must have shape (..., 2, {carried_count}), got {np.shape(carry)}"
            raise InputError(cause)


def _get_names(kind: str, names: Sequence[str], ids: Ids) -> tuple[str, ...]:
    """Return the entries of `names` at `ids`. Raise `InputError` for an id that is out of range."""
    indices = ids.ravel().tolist()
    for index in (min(indices), max(indices)):
        check_range(f"a {kind}'s id", index, 0, len(names) - 1)
    return tuple(map(names.__getitem__, indices))
