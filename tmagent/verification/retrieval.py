"""The agent's retrieval of rule tokens. No other module of this package knows the index."""

from collections.abc import Sequence

import numpy as np

from tmagent.compiler.rule_index import (
    FIRST_TOKEN,
    MASK_OFFSETS,
    NEXT_BLOCK,
    DirectIndex,
    MaskIndex,
    build_rule_index,
)
from tmagent.compiler.rules import ANY
from tmagent.compiler.schema import Schema
from tmagent.transformer.frame import Ids


class RuleRetrieval:
    """The index that a run builds from the rule tokens of `schema`."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._symbol_count = len(schema.symbols)
        self._index = build_rule_index(schema.rules, len(schema.states), self._symbol_count)

    def retrieve_token(self, state: int, read: Sequence[int]) -> int:
        """Return the row of `schema.tokens` that the agent's loop retrieves for this condition."""
        return self._index.retrieve_token(state, np.array(read))

    def is_first_match_search(self, order: Ids) -> bool:
        """Return whether every lookup gives the first token in `order` that matches, or else 0.

        Args:
            order: Rows of `schema.rules`, sorted by state.
        """
        if isinstance(self._index, DirectIndex):
            return self._check_direct_index(self._index, order)
        return self._check_mask_index(self._index, order)

    def _check_direct_index(self, index: DirectIndex, order: Ids) -> bool:
        """Compare `index` with a table into which the tokens are written, the first one last."""
        rules = self._schema.rules[order[::-1]]
        tape_count = self._schema.machine.tapes
        expected = np.zeros((len(self._schema.states), *[self._symbol_count] * tape_count), int)
        conditions = zip(rules["state"].tolist(), rules["symbol"].tolist(), strict=True)
        for row, (state, read) in zip(order[::-1].tolist(), conditions, strict=True):
            symbols = [slice(None) if symbol == ANY else symbol for symbol in read]
            expected[state, *symbols] = row + 1
        return np.array_equal(index.tokens, expected)

    def _check_mask_index(self, index: MaskIndex, order: Ids) -> bool:
        """Check the structure of `index`, whose conditions are too many to try.

        A lookup follows a state's chain of blocks, and returns the first bit that is set for every
        tape's symbol. So each chain's bits must stand for the state's tokens in `order` and then
        for token 0, and each bit must be set in every tape's masks for exactly the symbols that its
        token matches. A bit that is clear in all masks of some tape is never returned.
        """
        rules = self._schema.rules[order]
        states = np.arange(len(self._schema.states))
        stops = np.searchsorted(rules["state"], states, side="right")
        # Token 0 follows each state's tokens, and matches everything.
        tokens = np.insert(order + 1, stops, 0)
        patterns = np.insert(rules["symbol"], stops, ANY, axis=0)[..., None]  # [tokens, tapes, 1]
        stops = stops + states + 1
        cursors = np.append(0, stops[:-1])  # for each unfinished chain, the next token expected
        blocks = states
        for _ in range(len(index.blocks)):
            entries = index.blocks[blocks]
            mask_indices = entries[:, MASK_OFFSETS:, None] + np.arange(self._symbol_count)
            masks = index.masks[mask_indices]  # [blocks, tapes, symbols]
            used_bits = np.bitwise_and.reduce(np.bitwise_or.reduce(masks, axis=2), axis=1)
            # Where bit 0 matches every condition, no lookup gets to a later bit or block.
            always_matches = (masks & 1).all(axis=(1, 2))
            used_bits[always_matches] = 1
            # A lookup returns the first token of a block with no successor, whatever its masks.
            if used_bits.min() < 0 or not (always_matches | (entries[:, NEXT_BLOCK] != 0)).all():
                return False
            for bit in range(int(used_bits.max()).bit_length()):
                chains = np.flatnonzero((used_bits >> bit > 0) & (cursors < stops))
                pattern = patterns[cursors[chains]]
                matches = (pattern == np.arange(self._symbol_count)) | (pattern == ANY)
                if not (
                    np.array_equal(entries[chains, FIRST_TOKEN] + bit, tokens[cursors[chains]])
                    and np.array_equal(masks[chains] >> bit & 1, matches)
                ):
                    return False
                # No lookup gets past a token that matches every condition.
                is_last = matches.all(axis=(1, 2))
                cursors[chains] = np.where(is_last, stops[chains], cursors[chains] + 1)
            is_unfinished = (cursors < stops) & ~always_matches
            if not is_unfinished.any():
                return True
            blocks = (blocks + entries[:, NEXT_BLOCK])[is_unfinished]
            cursors = cursors[is_unfinished]
            stops = stops[is_unfinished]
        return False
