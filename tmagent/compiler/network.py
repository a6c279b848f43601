"""Theorem 1's network. Its weights depend only on a machine's size, since the rules are tokens."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from tmagent.compiler.encodings import ENCODINGS, Encoding
from tmagent.errors import InputError, check_limit
from tmagent.transformer.assembly import (
    Head,
    Units,
    build_attention,
    build_feed_forward,
    build_gated_units,
)
from tmagent.transformer.model import Floats, Layer, Layout, Model
from tmagent.transformer.rotation import add_rotation_layers, rotate_model, sample_rotation

MAX_WIDTH = 4096

# Past these limits, the rounding error of rotated weights approaches the margin of a score.
MAX_ROTATED_WINDOW = 256
MAX_ROTATED_RANKS = 512

ROLES = ("input", "rule", "cell", "current", "next")

# The kinds of slot, in the order of the residual stream. A layer never writes to a slot that an
# embedding fills. A star marks the kinds of which each tape has one slot.
_EMBEDDED_KINDS = "state *symbol *position next_state *write *keep *move applies rank age unwritten"
_COMPUTED_KINDS = (
    "ahead new.state *new.write *new.keep *new.move new.applies *target *new.symbol new.unwritten"
)
_SLOT_KINDS = [
    *(f"is_{role}" for role in ROLES),
    *_EMBEDDED_KINDS.split(),
    *_COMPUTED_KINDS.split(),
    "unused",
]


class Slot(NamedTuple):
    """The meaning of a slot of the residual stream."""

    kind: str
    tape: int  # 0 if there is only one slot of the kind


class NetworkConfig(NamedTuple):
    """Everything that compiled weights depend on. Machines with equal configs share a network.

    Attributes:
        encoding: `compact` or `paper`.
        state_count: The number of states, final states included.
        symbol_count: The size of the alphabet.
        tape_count: The number of tapes.
        window: The window size, or None for the six-token context.
        rank_count: A power of two above the number of rules of any one state.
        softness: The softmax's temperature, as a fraction of the highest that is safe.
        rotation: The seed of the residual stream's rotation, or None for no rotation.
    """

    encoding: str
    state_count: int
    symbol_count: int
    tape_count: int
    window: int | None
    rank_count: int
    softness: float = 0.0
    rotation: int | None = None

    @property
    def max_age(self) -> int:
        """The current token's age. A cell's is 1, and steps since the last access lie between."""
        return (self.window or 1) + 1

    def get_slot_name(self, kind: str, tape: int) -> str:
        """Return the name of the slot of this `kind` that belongs to `tape`."""
        return kind if self.tape_count == 1 else f"{kind}{tape + 1}"

    def get_slot_names(self, *kinds: str) -> list[str]:
        """Return the names of every tape's slots of these `kinds`."""
        return [self.get_slot_name(kind, tape) for kind in kinds for tape in range(self.tape_count)]

    @property
    @lru_cache(maxsize=16)  # noqa: B019 (a config is a few numbers)
    def slots(self) -> dict[str, Slot]:
        """The meaning of each slot, by the slot's name."""
        slots: dict[str, Slot] = {}
        for entry in _SLOT_KINDS:
            kind = entry.removeprefix("*")
            names = self.get_slot_names(kind) if entry.startswith("*") else [kind]
            slots |= {name: Slot(kind, tape) for tape, name in enumerate(names)}
        return slots


@dataclass(frozen=True, eq=False)
class Network:
    """A model with the codebooks that its tokens are embedded from.

    Tokens, codes and slots are in the layout's basis. The model's basis is the same unless there
    is a `rotation`.
    """

    config: NetworkConfig
    encoding: Encoding
    model: Model
    state_codes: Floats  # [states, width]
    symbol_codes: Floats  # [symbols, width], the blank first
    position_codes: Floats  # [positions, width]
    rotation: Floats | None = None  # [d, d]: the model's rows are those of the layout, times this

    def to_model_basis(self, rows: Floats) -> Floats:  # [..., d]
        """Convert `rows` from the layout's basis to the model's."""
        return rows if self.rotation is None else rows @ self.rotation

    def to_layout_basis(self, rows: Floats) -> Floats:  # [..., d]
        """Convert `rows` from the model's basis to the layout's."""
        return rows if self.rotation is None else rows @ self.rotation.T

    @cached_property
    def framed_model(self) -> Model:
        """The model with input and output in the layout's basis, as a `Frame` requires."""
        if self.rotation is None:
            return self.model
        return add_rotation_layers(self.model, self.rotation)

    def get_span(self, kind: str) -> slice:
        """Return the dimensions of all slots of one `kind`, which are adjacent."""
        names = [name for name, slot in self.config.slots.items() if slot.kind == kind]
        return slice(self.model.layout[names[0]].start, self.model.layout[names[-1]].stop)


@lru_cache(maxsize=16)
def build_network(config: NetworkConfig) -> Network:
    """Return the compiled network for `config`. Raise `InputError` if it exceeds a limit."""
    encoding = ENCODINGS[config.encoding](4 * (config.window or 1), config.max_age)
    layout = _build_layout(config, encoding)
    counts = f"{config.state_count:,} states and {config.symbol_count:,} symbols"
    hint = "use --encoding compact"
    check_limit(f"one-hot codes for {counts} need", layout.width, "dimensions", MAX_WIDTH, hint)
    state_codes = encoding.build_codes(config.state_count)
    symbol_codes = encoding.build_codes(config.symbol_count)
    codebooks = state_codes, symbol_codes, encoding.positions
    for codebook in codebooks:
        codebook.setflags(write=False)
    model = Model(layout, _LayerBuilder(config, encoding, layout, symbol_codes[0]).build_layers())
    if config.rotation is None:
        return Network(config, encoding, model, *codebooks)
    if (config.window or 1) > MAX_ROTATED_WINDOW or config.rank_count > MAX_ROTATED_RANKS:
        raise InputError(
            f"rotated weights round, so they take a window of at most {MAX_ROTATED_WINDOW}, and "
            f"fewer than {MAX_ROTATED_RANKS} symbols and rules in a state"
        )
    rotation = sample_rotation(layout.width, config.rotation).astype(model.dtype)
    rotation.setflags(write=False)
    return Network(config, encoding, rotate_model(model, rotation), *codebooks, rotation)


def _compute_max_score(config: NetworkConfig, encoding: Encoding) -> float:
    """Return the largest attention score, in units of the smallest margin.

    It must be exact in the type that computes the forward pass.
    """
    state_match = encoding.get_match_score(config.state_count)
    symbol_match = encoding.get_match_score(config.symbol_count)
    position_match = encoding.get_match_score(len(encoding.positions))
    transition_score = config.rank_count * (state_match + config.tape_count * symbol_match + 1)
    read_score = encoding.position_gain * position_match + config.max_age
    return max(transition_score, read_score)


def _choose_scale_and_gain(config: NetworkConfig, encoding: Encoding) -> tuple[float, float]:
    """Return the factor of every score, and the additional factor of a match of positions."""
    if config.softness:
        # The losers of a softmax together get at most e^-4.5, about 1%. The gain is the smallest at
        # which no age compensates for a wrong bit, so the read head is as soft as the others.
        max_rule_count = config.state_count * config.rank_count
        token_count = 6 if config.window is None else 4 * config.window + max_rule_count
        scale = min(encoding.scale, (4.5 + math.log(token_count)) / config.softness)
        return scale, config.max_age / 2
    # With half the scale the losers' weights are still 0, and scores twice as large fit in float16.
    if encoding.signed and _compute_max_score(config, encoding) * encoding.scale >= 2**16:
        return encoding.scale / 2, encoding.position_gain
    return encoding.scale, encoding.position_gain


def _build_layout(config: NetworkConfig, encoding: Encoding) -> Layout:
    state_width = encoding.get_code_width(config.state_count)
    symbol_width = encoding.get_code_width(config.symbol_count)
    position_width = len(encoding.positions[0])
    width_by_kind = {
        **dict.fromkeys(("state", "next_state"), state_width),
        **dict.fromkeys(("symbol", "write", "ahead"), symbol_width),
        **dict.fromkeys(("position", "target"), position_width),
        "move": 3,
    }
    widths = {
        name: width_by_kind.get(slot.kind.removeprefix("new."), 1)
        for name, slot in config.slots.items()
        if name != "unused"
    }
    if encoding.name == "paper":
        paper_width = 5 * (config.state_count + config.tape_count * (config.symbol_count + 10))
        widths["unused"] = paper_width - sum(widths.values())
    return Layout(widths)


class _LayerBuilder:
    """Builds the six sublayers. The first five matter at the current token, the last at the next.

    Until the last sublayer the next token attends to itself, and no unit is active on its zeros, so
    its row of the output contains the step and nothing else.
    """

    def __init__(
        self, config: NetworkConfig, encoding: Encoding, layout: Layout, blank_code: Floats
    ) -> None:
        self._config = config
        self._encoding = encoding
        self._basis = layout.basis
        self._blank_code = blank_code
        self._is_current = layout.basis("is_current")
        self._is_next = layout.basis("is_next")
        self._scale, self._gain = _choose_scale_and_gain(config, encoding)

    def build_layers(self) -> tuple[Layer, ...]:
        tapes = range(self._config.tape_count)
        dtype = self._encoding.dtype
        lookahead_heads = [self._build_lookahead_head()]
        transition_heads = [self._build_transition_head()]
        move_units = [unit for tape in tapes for unit in self._build_move_units(tape)]
        read_heads = [self._build_read_head(tape) for tape in tapes]
        resolve_units = [unit for tape in tapes for unit in self._build_resolve_units(tape)]
        copy_heads = [self._build_copy_head()]
        return (
            build_attention(
                "lookahead", "fetch the input symbol on the right", lookahead_heads, dtype
            ),
            build_attention("transition", "fetch the rule that applies", transition_heads, dtype),
            build_feed_forward("move", "move the head's position", move_units, dtype),
            build_attention("read", "fetch what was last written there", read_heads, dtype),
            build_feed_forward("resolve", "choose the symbol to read next", resolve_units, dtype),
            build_attention("copy", "write the step into the next token", copy_heads, dtype),
        )

    def _get_tape_basis(self, kind: str, tape: int) -> Floats:
        return self._basis(self._config.get_slot_name(kind, tape))

    def _build_head(
        self, scores: list[tuple[Floats, Floats]], copies: list[tuple[Floats, Floats]]
    ) -> Head:
        """Return a head with scaled `scores`, in which the next token attends to itself."""
        scores = [*scores, (self._is_next, self._is_next)]
        return Head([(self._scale * query, key) for query, key in scores], copies)

    def _build_lookahead_head(self) -> Head:
        """The input token at the head's position wins. If there is none, the current token does."""
        position = self._get_tape_basis("position", 0)
        position_score = self._gain * position, position
        role_score = self._is_current, 2 * self._basis("is_input") + self._is_current
        copies = [(self._get_tape_basis("symbol", 0), self._basis("ahead"))]
        return self._build_head([position_score, role_score], copies)

    def _build_transition_head(self) -> Head:
        """A matching rule scores above the current token by its rank, and any other rule below it.

        The current token contains a rule too: stay, change nothing, and report that none applies.
        """
        condition = self._basis("state", *self._config.get_slot_names("symbol"))
        match_score = self._config.rank_count * condition, condition
        rank_score = self._is_current, self._basis("rank")
        action_slots = [*self._config.get_slot_names("write", "keep", "move"), "applies"]
        sources = self._basis("next_state", *action_slots)
        destinations = self._basis("new.state", *(f"new.{slot}" for slot in action_slots))
        return self._build_head([match_score, rank_score], [(sources, destinations)])

    def _build_move_units(self, tape: int) -> list[Units]:
        """Compute the head's new position. If the rule keeps the symbol read, write that symbol."""
        position, move, target, symbol, keep, write = (
            self._get_tape_basis(kind, tape)
            for kind in ("position", "new.move", "target", "symbol", "new.keep", "new.write")
        )
        return [
            *self._encoding.build_move_units(position, move, target),
            *build_gated_units(symbol, keep, write, self._encoding.signed),
        ]

    def _build_read_head(self, tape: int) -> Head:
        """Of the tokens at the target, the latest wins. After a stay that is the current token."""
        target, position, write, next_symbol = (
            self._get_tape_basis(kind, tape)
            for kind in ("target", "position", "write", "new.symbol")
        )
        position_score = self._gain * target, position
        age_score = self._is_current, self._basis("age")
        copies = [(write, next_symbol)]
        if tape == 0:
            copies.append((self._basis("unwritten"), self._basis("new.unwritten")))
        return self._build_head([position_score, age_score], copies)

    def _build_resolve_units(self, tape: int) -> list[Units]:
        """A stay reads the symbol just written. A move right onto an unwritten cell reads input."""
        write, move, next_symbol = (
            self._get_tape_basis(kind, tape) for kind in ("new.write", "new.move", "new.symbol")
        )
        signed = self._encoding.signed
        is_staying = move[1:2]
        is_moving_right = move[2:]
        units = build_gated_units(write, is_staying, next_symbol, signed)
        if tape == 0:
            gates = np.vstack([self._basis("new.unwritten"), is_moving_right])
            units += build_gated_units(self._basis("ahead"), gates, next_symbol, signed)
            # The read head fetched the unwritten cell's blank, which this unit subtracts.
            units.append(Units(gates.sum(axis=0)[None], -self._blank_code[None] @ next_symbol, -1))
        return units

    def _build_copy_head(self) -> Head:
        """The next token copies the step from the current token."""
        source_slots = self._config.get_slot_names("new.symbol", "target", "new.write", "new.move")
        destination_slots = self._config.get_slot_names("symbol", "position", "write", "move")
        sources = self._basis("new.state", *source_slots, "new.applies")
        destinations = self._basis("state", *destination_slots, "applies")
        return Head([(self._scale * self._is_next, self._is_current)], [(sources, destinations)])
