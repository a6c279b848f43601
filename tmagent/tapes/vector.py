"""Cells and rules kept as embeddings and retrieved by cosine similarity.

This is section 5.1 and Algorithm 1 of "The Expressiveness Power of LLM-Based Agent under the
Constrain of Finite Context Length". Cell x is embedded at (cos x/T, sin x/T). No single T suits
every tape: a small one wraps around, and with a large one neighbours are equal in floating point.
So each stretch of `ARC_CELLS` cells is a collection of its own, laid over half a circle.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tmagent.tapes.blocks import BlockKey, split_page, split_span
from tmagent.tapes.protocol import Cells, Page, Span, TransientTape

Vectors = NDArray[np.float32]

ARC_CELLS = 1024
T = ARC_CELLS / np.pi
# Halfway between a cell's similarity to itself and to its neighbour: 1 − 2.4e-6, while float32
# rounds a similarity by less than 3e-7.
SAME_CELL_THRESHOLD = (1 + np.cos(1 / T)) / 2

_SYMBOL_ANGLE = 2 * np.pi / 2**16  # symbols lie on a circle too


def _embed_angles(angles: NDArray[np.floating]) -> Vectors:
    return np.stack([np.cos(angles), np.sin(angles)], axis=-1).astype(np.float32)


_ANGLES = (np.arange(ARC_CELLS) / T).astype(np.float32)
_POSITIONS = _embed_angles(np.arange(ARC_CELLS) / T)  # [cells, 2]
_SYMBOLS = _embed_angles(np.arange(2**16) * _SYMBOL_ANGLE)  # [symbols, 2]


class Arc:
    """The tokens of `ARC_CELLS` consecutive cells, sorted by angle."""

    def __init__(self) -> None:
        # A sentinel token, similar to nothing, gives every search a row to return.
        self.angles = np.full(1, np.inf, np.float32)
        self.tokens = np.zeros((1, 4), np.float32)  # [tokens, position (2) + symbol (2)]

    def find_rows(self, start: int, stop: int) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
        """Return, for each cell, the only row that can hold its token, and whether it does."""
        rows = self.angles.searchsorted(_ANGLES[start:stop] - 0.5 / T)
        similarity = np.vecdot(self.tokens[rows, :2], _POSITIONS[start:stop])
        return rows, similarity > SAME_CELL_THRESHOLD

    def write(self, start: int, cells: Cells) -> None:
        """Algorithm 1: replace the token at the same position, or insert between its neighbours."""
        stop = start + len(cells)
        tokens = np.concatenate([_POSITIONS[start:stop], _SYMBOLS[cells]], axis=1)
        rows, is_present = self.find_rows(start, stop)
        self.tokens[rows[is_present]] = tokens[is_present]
        if not is_present.all():
            is_missing = ~is_present
            all_tokens = np.insert(self.tokens, rows[is_missing], tokens[is_missing], axis=0)
            all_angles = np.insert(self.angles, rows[is_missing], _ANGLES[start:stop][is_missing])
            self.tokens, self.angles = all_tokens, all_angles  # together, even if interrupted

    def read(self, start: int, stop: int) -> Cells:
        """Return the cells from `start` to `stop`. One that has no token is 0."""
        rows, is_present = self.find_rows(start, stop)
        tokens = self.tokens[rows]
        nearest_symbols = np.rint(np.arctan2(tokens[:, 3], tokens[:, 2]) / _SYMBOL_ANGLE)
        cells: Cells = (nearest_symbols.astype(np.int32) * is_present).astype(np.uint16)
        return cells


class VectorTape(TransientTape):
    """The `Tape` for `vector`. It is also a `RuleStore`."""

    def __init__(self) -> None:
        self._arcs: dict[BlockKey, Arc] = defaultdict(Arc)

    def create(self, settings: str, registers: str, pages: Sequence[Page]) -> None:
        self._arcs.clear()  # an earlier run may have used this object
        self.exchange(pages, registers, ())

    def exchange(
        self, writes: Sequence[Page], registers: str, reads: Sequence[Span]
    ) -> list[Cells]:
        for page in writes:
            for key, start, cells in split_page(page, ARC_CELLS):
                self._arcs[key].write(start, cells)
        return [self._read_span(span) for span in reads]

    def store_rules(
        self, conditions: NDArray[np.integer], state_count: int, symbol_count: int
    ) -> None:
        # A collection per state keeps a search short however many states there are.
        self._original_rows = np.argsort(conditions[:, 0], kind="stable")
        conditions = conditions[self._original_rows]
        self._first_rule_by_state = np.searchsorted(conditions[:, 0], np.arange(state_count + 1))
        self._state_codes = _build_binary_codes(state_count)
        self._symbol_codes = _build_binary_codes(symbol_count)
        parts = [self._symbol_codes[column] for column in conditions.T[1:]]
        rules = np.concatenate([self._state_codes[conditions[:, 0]], *parts], axis=1)
        # A rule has n entries of ±1, and 0 for wildcards. Divided by n, its dot product with a
        # query is their cosine over those entries: 1 for a match, at most 1 − 2/n otherwise.
        self._rule_vectors = rules / np.abs(rules).sum(axis=1, keepdims=True)  # [rules, width]

    def retrieve_rule(self, state: int, read_symbols: Sequence[int]) -> int | None:
        symbol_codes = [self._symbol_codes[symbol] for symbol in read_symbols]
        query = np.concatenate([self._state_codes[state], *symbol_codes])
        start = self._first_rule_by_state[state]
        stop = self._first_rule_by_state[state + 1]
        (matches,) = (self._rule_vectors[start:stop] @ query > 1 - 1 / len(query)).nonzero()
        return int(self._original_rows[start + matches[0]]) if len(matches) else None

    def _read_span(self, span: Span) -> Cells:
        parts = [
            self._arcs[key].read(start, stop) for key, start, stop in split_span(span, ARC_CELLS)
        ]
        return np.concatenate([np.zeros(0, np.uint16), *parts])


def _build_binary_codes(count: int) -> Vectors:
    """Return [count + 1, bits]: a ±1 code for each value, then zeros for index −1, "any"."""
    bits = np.arange(count)[:, None] >> np.arange(count.bit_length()) & 1
    return np.pad(2 * bits - 1, ((0, 1), (0, 0))).astype(np.float32)
