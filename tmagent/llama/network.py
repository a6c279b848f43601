"""The network that continues a text of `language.py` by one token. The rules are in the text.

A token holds a kind, a value and a move. Two layers of heads gather the other fields of its line,
from distances that its kind determines. The third layer fetches the rule and the cell by content,
and its units count and choose the next token's kind.

When the run ends, these kinds of token print the result. Most of them are silent:

    outcome     records the verdict
    stop        prints ", stop", and finds the first tape's rightmost cell
    trim …      moves left over the blanks at the right end
    leftmost    finds the leftmost cell
    skip …      moves right over the blanks at the left end
    verdict     prints the verdict
    print       fetches a cell, which the following `symbol` prints; the two then alternate

Ollama aborts a reply after 31 equal stream events. Version 0.24 has an event for each token that
prints something, and later versions have one for every token. So neither a run of equal symbols nor
a run of silent tokens may be long:

- At every 16th cell, a silent `hold` takes the symbol and `peek` fetches the next. If the two are
  equal, one `pair` token prints both.
- After 16 tokens of a scan, every 8th `trim` or `skip` prints its cell.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from tmagent.compiler.encodings import CompactEncoding
from tmagent.llama.language import Language
from tmagent.llama.lowering import Block, LookbackHead, Network
from tmagent.llama.vocabulary import PAIR_PERIOD_BITS, Token
from tmagent.transformer.assembly import Head, Units, build_gated_units
from tmagent.transformer.model import Floats, Layout

_ALARMS = ("input_too_long", "syntax_error", "oracle")  # in order of increasing priority
_SCAN_KINDS = ("trim", "leftmost", "skip")
_OUTPUT_KINDS = ("outcome", "stop", *_SCAN_KINDS, "verdict", "print", "symbol")  # in order
_SILENT_SCAN_LENGTH = 16

type _Copy = tuple[Floats, Floats]  # (a form of the attended token, the slot that it is added to)


class NetworkBuilder:
    """Builds the network for the vocabulary `tokens`, with the limits that it was built for."""

    def __init__(
        self, language: Language, tokens: Sequence[Token], max_steps: int, max_cell: int
    ) -> None:
        machine = language.machine

        def list_kinds(word: str) -> list[str]:
            return [language.get_kind(word, tape) for tape in language.tape_indices]

        self._tokens = tokens
        self._ruler_length = max_cell + 1
        self._on_kinds = list_kinds("on")
        self._put_kinds = list_kinds("put")
        self._cell_kinds = list_kinds("cell")
        self._read_kinds = list_kinds("read")
        self._write_kinds = list_kinds("write")
        cells_and_reads = zip(self._cell_kinds, self._read_kinds, strict=True)
        read_fields = [kind for pair in cells_and_reads for kind in pair]
        self._step_line = ["step", *read_fields, *self._write_kinds, "state"]
        self._rule_line = ["rule", *self._on_kinds, *self._put_kinds, "to"]
        # Each of these is followed by a field that comes from the rule.
        self._rule_query_kinds = [self._read_kinds[-1], *self._write_kinds]
        self._read_slots = [f"read{tape}" for tape in language.tape_indices]
        # Each of these slots is one-hot, over only the kinds that it needs to distinguish.
        kinds = list(dict.fromkeys(token.kind for token in tokens))
        unchecked_predecessors = ("outcome", "stop", "leftmost", "skip", "verdict", "hold", "pair")
        self._slot_kinds = {
            "kind": kinds,
            "previous_kind": [kind for kind in kinds if kind not in unchecked_predecessors],
            "next_kind": [*self._step_line, *_OUTPUT_KINDS, "hold", "peek", "end"],
        }

        state_bits = CompactEncoding.get_code_width(len(machine.states))
        symbol_bits = CompactEncoding.get_code_width(len(machine.alphabet))
        cell_bits = CompactEncoding.get_code_width(2 * max_cell + 3)
        self._step_bits = CompactEncoding.get_code_width(max_steps + 3)
        value_bits = max(state_bits, symbol_bits, cell_bits, self._step_bits)
        slot_widths = {
            # The embedding:
            "one": 1,
            "kind": len(kinds),
            "value": value_bits,
            "is_wildcard": 1,
            "move": 3,
            # Written by the first layer:
            "previous_kind": len(self._slot_kinds["previous_kind"]),
            "number": value_bits,  # what to count from; at a write, its step
            "direction": 3,  # in which to count
            "cell": cell_bits,
            "is_past_ruler": 1,
            "is_stored": 1,  # an input symbol or a trimmed blank, which says what `cell` holds
            "input_too_long": 1,
            "syntax_error": 1,
            # Written by the second layer:
            "state": state_bits,
            **dict.fromkeys(self._read_slots, symbol_bits),
            "wildcards": machine.tapes,
            "is_long_scan": 1,
            # Written by the third layer:
            "fetched_symbol": symbol_bits,
            "is_off_tape": 1,
            "extreme": cell_bits,  # the rightmost or leftmost cell; at a skip, the verdict
            "rule.value": max(state_bits, symbol_bits, 2),
            "rule.is_wildcard": 1,
            "rule.move": 3,
            "rule.is_final": 1,
            "has_header": 1,
            "alarm": len(_ALARMS),
            "next_number": value_bits,
            "next_symbol": symbol_bits,
            "next_kind": len(self._slot_kinds["next_kind"]),
        }
        self._basis = Layout(slot_widths).basis
        self._one = self._basis("one")
        self._value = self._basis("value")

    def build_network(self) -> Network:
        """Return the three layers, the embeddings and the logits."""
        fetch_heads = [
            self._build_rule_head(),
            self._build_tape_head(),
            self._build_extreme_head(),
            self._build_alarm_head(),
        ]
        output_units = [
            *self._build_counter_units(),
            *self._build_symbol_units(),
            *self._build_next_kind_units(),
        ]
        blocks = [
            Block(self._build_number_heads(), self._build_validation_units()),
            Block(self._build_condition_heads()),
            Block(fetch_heads, output_units),
        ]
        embeddings = np.vstack([self._build_embedding(token) for token in self._tokens])
        logits, biases = zip(*map(self._build_logit, self._tokens), strict=True)
        return Network(embeddings, blocks, np.vstack(logits), np.array(biases), self._one)

    def _is_kind(self, *kinds: str, slot: str = "kind") -> Floats:  # [1, d]
        """Return the form that is 1 where `slot` holds one of `kinds`."""
        rows = self._basis(slot)[[self._slot_kinds[slot].index(kind) for kind in kinds]]
        return np.asarray(rows.sum(axis=0, keepdims=True))

    def _copy_value(self, slot: str) -> _Copy:
        """Copy as many bits of the attended token's value as `slot` has."""
        return self._value[: len(self._basis(slot))], self._basis(slot)

    def _copy_value_or_zero(self, slot: str) -> _Copy:
        """Copy likewise. The header, which wins if nothing matches, supplies the value 0."""
        value, destination = self._copy_value(slot)
        return value - self._is_kind("header"), destination

    def _build_lookback(self, distances: dict[str, int], *copies: _Copy) -> LookbackHead:
        gates = [(self._is_kind(kind), distance) for kind, distance in distances.items()]
        return LookbackHead(gates, copies)

    def _compute_distances(self, source_kinds: dict[str, str]) -> dict[str, int]:
        """Return, for each kind, the distance back to the latest token of its source kind."""
        distances = {}
        for kind, source_kind in source_kinds.items():
            line = self._step_line if kind in self._step_line else self._rule_line
            distances[kind] = (line.index(kind) - line.index(source_kind)) % len(line)
        return distances

    def _build_number_heads(self) -> list[LookbackHead]:
        """Gather `previous_kind`, `number`, `direction` and `cell`."""
        kinds_before_cell = ["step", *self._read_kinds[:-1]]
        number_sources = dict(zip(kinds_before_cell, self._cell_kinds, strict=True))
        number_sources |= dict.fromkeys([*self._write_kinds, "state"], "step")
        number_distances = self._compute_distances(number_sources)
        number_distances |= dict.fromkeys(("verdict", "symbol", "hold", "peek", "pair"), 1)

        direction_sources = dict(zip(kinds_before_cell, self._write_kinds, strict=True))
        direction_distances = self._compute_distances(direction_sources | {"state": "step"})
        direction_distances["symbol"] = 1  # after a `peek`, whose cell is not printed yet, stay

        accesses = self._read_kinds + self._write_kinds
        cell_sources = dict(zip(accesses, 2 * self._cell_kinds, strict=True))
        # An input symbol is as far from its number on the ruler as the ruler is long. The first
        # symbol beyond the ruler finds the `input` token between the two.
        cell_distances = self._compute_distances(cell_sources)
        cell_distances |= {"symbol": self._ruler_length + 1, "trim": 1}
        past_ruler = (self._is_kind("input"), self._basis("is_past_ruler"))
        direction = (self._basis("move"), self._basis("direction"))
        kind_forms = np.vstack([self._is_kind(kind) for kind in self._slot_kinds["previous_kind"]])
        return [
            LookbackHead([(self._one, 1)], [(kind_forms, self._basis("previous_kind"))]),
            self._build_lookback(number_distances, self._copy_value("number")),
            self._build_lookback(direction_distances, direction),
            self._build_lookback(cell_distances, self._copy_value("cell"), past_ruler),
        ]

    def _build_condition_heads(self) -> list[LookbackHead]:
        """Gather the state and the symbols read: the step's at a query, the rule's at an action."""

        def compute_distances(step_field: str, rule_field: str) -> dict[str, int]:
            sources = dict.fromkeys(self._rule_query_kinds, step_field)
            sources |= dict.fromkeys([*self._put_kinds, "to"], rule_field)
            distances = self._compute_distances(sources)
            return distances | {"ends": distances[self._put_kinds[0]]}

        # A scan needs no state, so at its tokens that head measures the scan's length instead.
        scan_distances = dict.fromkeys(_SCAN_KINDS, _SILENT_SCAN_LENGTH)
        long_scan = (self._is_kind(*_SCAN_KINDS), self._basis("is_long_scan"))
        distances = compute_distances("state", "rule") | scan_distances
        heads = [self._build_lookback(distances, self._copy_value("state"), long_scan)]
        for tape, slot in enumerate(self._read_slots):
            distances = compute_distances(self._read_kinds[tape], self._on_kinds[tape])
            wildcard = (self._basis("is_wildcard"), self._basis("wildcards")[[tape]])
            heads.append(self._build_lookback(distances, self._copy_value(slot), wildcard))
        return heads

    def _build_validation_units(self) -> list[Units]:
        """Set `syntax_error`, `input_too_long` and `is_stored` from a token and its predecessor."""
        line_pairs = pairwise(self._step_line + self._rule_line)
        predecessors = {kind: [previous] for previous, kind in line_pairs}
        rule_ends = ["header", "to", "ends"]
        predecessors |= {
            "header": ["header", "end"],
            "rule": rule_ends,
            "ends": self._on_kinds[-1:],
            "step": ["state"],
            "input": self._cell_kinds[:1],
            "unknown": [],
            "symbol": ["input", "symbol", "print", "peek"],
            "start": ["input", "symbol", *rule_ends, *self._read_kinds],
            "filler": ["filler", *self._cell_kinds],
            "state": ["filler", self._write_kinds[-1]],
        }
        before_cell = ["step", "start", "filler", self._cell_kinds[0], *rule_ends]
        predecessors |= dict.fromkeys(self._cell_kinds, before_cell + self._read_kinds)
        error = self._basis("syntax_error")
        units = [
            Units(self._is_kind(kind) - self._is_kind(*allowed, slot="previous_kind"), error)
            for kind, allowed in predecessors.items()
        ]
        # Each of these is 2 where its condition holds.
        in_input = self._is_kind("symbol") + self._is_kind("input", "symbol", slot="previous_kind")
        trimmed = self._is_kind("trim") + self._is_kind("trim", slot="previous_kind")
        return [
            *units,
            Units(np.vstack([in_input, trimmed]), self._basis("is_stored"), -1),
            Units(in_input + self._basis("is_past_ruler"), self._basis("input_too_long"), -2),
        ]

    def _build_rule_head(self) -> Head:
        """Fetch the next field from the matching rule with the fewest wildcards.

        A wildcard costs 1. The header costs more than any matching rule, and less than a wrong bit
        or a wrong field.
        """
        one = self._one
        gain = float(2 ** len(self._read_slots).bit_length())
        condition = self._basis("state", *self._read_slots)
        wildcard_count = self._basis("wildcards").sum(axis=0, keepdims=True)
        fields = [(self._put_kinds[0], "ends", "header"), *zip(self._put_kinds[1:]), ("to",)]
        scores = [
            (2 * gain * self._is_kind(query_kind), self._is_kind(*kinds))
            for query_kind, kinds in zip(self._rule_query_kinds, fields, strict=True)
        ]
        scores += [
            (gain * condition, condition),
            (gain * len(self._basis("fetched_symbol")) * one, wildcard_count),  # matches any symbol
            (-one, wildcard_count),
            (gain * (len(condition) - 1) * one, self._is_kind("header")),
        ]
        copies = [
            self._copy_value_or_zero("rule.value"),
            (self._is_kind("ends", "header"), self._basis("rule.is_final")),
            (self._basis("is_wildcard", "move"), self._basis("rule.is_wildcard", "rule.move")),
        ]
        return Head(scores, copies)

    def _is_store(self, tape: int) -> Floats:  # [1, d]
        """Return the form that is 1 where a token says what its `cell` of `tape` holds."""
        is_access = self._is_kind(self._read_kinds[tape], self._write_kinds[tape])
        return is_access if tape else is_access + self._basis("is_stored")

    def _build_tape_head(self) -> Head:
        """Fetch the symbol in this token's cell, from the latest write or else any other store.

        In units of the steps' range, the step scores under ±½, a write 1 and a trim 2. The header,
        which represents a blank, scores -1. A wrong bit of the cell, or a wrong tape, costs 4.
        """
        one = self._one
        cell = self._basis("cell")
        unit = 2.0**self._step_bits
        query_kinds = [[kind] for kind in self._cell_kinds]
        query_kinds[0] += ["trim", "skip", "print", "peek"]
        scores = [
            (4 * unit * self._is_kind(*kinds), self._is_store(tape))
            for tape, kinds in enumerate(query_kinds)
        ]
        scores += [
            (2 * unit * self._value[: len(cell)], cell),
            (unit * one, self._is_kind(*self._write_kinds) + 2 * self._is_kind("trim")),
            _score_by_magnitude(one / 2, self._basis("number")[: self._step_bits]),
            (unit * (2 * len(cell) + 3) * one, self._is_kind("header")),
        ]
        off_tape = (self._is_kind("header", "trim"), self._basis("is_off_tape"))
        return Head(scores, [self._copy_value_or_zero("fetched_symbol"), off_tape])

    def _build_extreme_head(self) -> Head:
        """Fetch the first tape's rightmost or leftmost cell; at a `skip`, fetch the verdict.

        The step number reduces the number of tied tokens, since a long float16 sum stops growing.
        """
        one = self._one
        cell = self._basis("cell")  # at `outcome`, this is its own value
        scores = [
            (2.0 ** (len(cell) + 8) * one, self._is_store(0)),
            (2.0 ** (len(cell) + 9) * self._is_kind("skip"), self._is_kind("outcome")),
            _score_by_magnitude(128 * (self._is_kind("stop") - self._is_kind("leftmost")), cell),
            (64 * one, self._is_kind(self._write_kinds[0])),
            _score_by_magnitude(one / 2, self._basis("number")[:5]),
        ]
        return Head(scores, [(cell, self._basis("extreme"))])

    def _build_alarm_head(self) -> Head:
        """Fetch the alarm with the highest priority, or else the header, if the server has kept it.

        A runtime that rounds too coarsely would misread the tape, so it must lose the header too.
        The score therefore includes x + x + x - 3x, which is not 0 in an 8-bit cache, and an offset
        next to which 16-bit scores lose the header's margin.
        """
        one = self._one
        alarms = np.vstack([self._basis(*_ALARMS[:2]), self._is_kind("oracle")])
        flags = np.vstack([self._is_kind("header"), alarms])
        exact_zero = (128 * np.c_[[1, 1, 1, -1]] * one, np.c_[[1, 1, 1, 3]] * self._value[0])
        scores = [_score_by_magnitude(one, flags), exact_zero, (1024 * one, one)]
        return Head(scores, [(flags, self._basis("has_header", "alarm"))])

    def _build_counter_units(self) -> list[Units]:
        """Set `next_number` to `number` moved in `direction`, or to the cell that starts a scan."""
        next_number = self._basis("next_number")
        extreme = self._basis("extreme")
        number = self._basis("number")
        units = CompactEncoding.build_move_units(number, self._basis("direction"), next_number)
        starts_scan = self._is_kind("stop", "leftmost")
        return units + build_gated_units(extreme, starts_scan, next_number[: len(extreme)])

    def _build_symbol_units(self) -> list[Units]:
        """Select the symbol that a wildcard writes, and the symbol to print."""
        units = []
        for query_kind, slot in zip(self._rule_query_kinds, self._read_slots, strict=False):
            read = self._basis(slot)  # a rule that puts * writes what was read
            gates = np.vstack([self._is_kind(query_kind), self._basis("rule.is_wildcard")])
            units += build_gated_units(read, gates, self._basis("rule.value")[: len(read)])
        fetched = self._basis("fetched_symbol")
        peeked_symbol = self._basis("number")[: len(fetched)]
        next_symbol = self._basis("next_symbol")
        units += build_gated_units(fetched, self._is_kind("print"), next_symbol)
        return units + build_gated_units(peeked_symbol, self._is_kind("peek"), next_symbol)

    def _build_next_kind_units(self) -> list[Units]:
        """Set `next_kind` to each kind's default successor, unless a condition overrides it."""
        successors = dict(pairwise([*self._step_line, "step"]))
        successors |= pairwise(_OUTPUT_KINDS)
        successors |= {"symbol": "print", "hold": "peek", "peek": "symbol", "pair": "print"}
        fetched = self._basis("fetched_symbol")
        off_tape = self._basis("is_off_tape")
        blank = -fetched.sum(axis=0) - off_tape  # reaches len(fetched) only at a blank on the tape
        low_bits_set = self._value[:PAIR_PERIOD_BITS].sum(axis=0) - off_tape
        overrides = [  # (kind, a form, its maximum, the successor where the form has that value)
            (self._read_kinds[-1], self._basis("rule.is_final"), 1, "outcome"),
            ("trim", blank, len(fetched), "trim"),
            ("skip", blank, len(fetched), "skip"),
            ("print", low_bits_set, PAIR_PERIOD_BITS, "hold"),
            ("print", off_tape, 1, "end"),
        ]

        def select_kind(kind: str) -> Floats:
            return self._is_kind(kind, slot="next_kind")

        units = [
            Units(self._is_kind(kind), select_kind(successor))
            for kind, successor in successors.items()
        ]
        for kind, form, maximum, successor in overrides:
            change = select_kind(successor) - select_kind(successors[kind])
            units.append(Units(self._is_kind(kind) + form, change, -maximum))
        return units

    def _build_embedding(self, token: Token) -> Floats:  # [1, d]
        row = self._one + self._is_kind(token.kind) + self._basis("move")["LSR".index(token.move)]
        if token.value is not None:
            row += _encode_binary(token.value, self._value)
        elif token.kind in self._on_kinds + self._put_kinds:
            row += self._basis("is_wildcard")
        return np.asarray(row)

    def _build_logit(self, token: Token) -> tuple[Floats, float]:
        """Return the form and bias of the logit of `token`. Each unmet condition or bit costs 2."""
        kind = token.replaces or token.kind
        if token.kind == "notice" and kind in _ALARMS:
            return 2 * self._basis("alarm")[[_ALARMS.index(kind)]], -2
        if kind == "header_missing":
            return -2 * self._basis("has_header", "alarm").sum(axis=0, keepdims=True), 0
        if kind not in self._slot_kinds["next_kind"]:  # it occurs only in prompts
            return 0 * self._one, -4
        row = 2 * (self._is_kind(kind, slot="next_kind") + self._basis("has_header"))
        bias = -4
        if kind == "end":
            return row + 8 * self._is_kind("notice"), bias
        if kind in self._write_kinds:
            row += 2 * self._basis("rule.move")["LSR".index(token.move)]
            bias -= 2
        if token.value is None:
            return row, bias
        source = self._get_value_source(kind)
        row += _encode_binary(token.value, source)
        bias -= len(source)
        if token.replaces is None or token.kind == "notice":
            return row, bias
        # This token has further conditions. It scores 2 if all hold, which beats the token that it
        # replaces, and otherwise at most -2.
        if token.kind == "pair":
            fetched = self._basis("fetched_symbol")
            row += _encode_binary(token.value, fetched)
            row += 2 * (self._is_kind("peek") - self._basis("is_off_tape"))
            bias -= len(fetched) + 2
        else:
            row += 2 * self._basis("is_long_scan")
            bias -= 2
        return 2 * row, 2 * bias + 2

    def _get_value_source(self, kind: str) -> Floats:  # [bits, d]
        """Return the slot that holds the next token's value, if that token is of this `kind`."""
        if kind in self._read_kinds:
            return self._basis("fetched_symbol")
        if kind in ("symbol", "hold"):
            return self._basis("next_symbol")
        if kind in self._write_kinds:
            return self._basis("rule.value")[: len(self._basis("fetched_symbol"))]
        if kind in ("state", "outcome"):
            return self._basis("rule.value")
        if kind == "verdict":
            return self._basis("extreme")
        bit_count = self._step_bits if kind == "step" else len(self._basis("cell"))
        return self._basis("next_number")[:bit_count]


def _encode_binary(value: int, bits: Floats) -> Floats:  # [d]
    """Return the binary digits of `value` as ±1 on the forms `bits`, the lowest first."""
    return np.asarray((2 * (value >> np.arange(len(bits)) & 1) - 1) @ bits)


def _score_by_magnitude(query: Floats, bits: Floats) -> tuple[Floats, Floats]:
    """Return a score that is `query` times the number that `bits` encode, plus a constant."""
    return 2.0 ** np.arange(len(bits))[:, None] * query, bits
