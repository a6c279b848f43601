"""The environment's index of rule tokens. It knows their conditions, not their actions.

The methods of an index run as Python, and are also compiled into the step loop.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tmagent.compiler.rules import ANY, Rules
from tmagent.errors import check_limit
from tmagent.transformer.frame import Ids

MAX_INDEX_ENTRIES = 2**25

# A direct index is used if it has at most this many entries, or this many for each rule and state.
_SMALL_DIRECT_ENTRIES = 2**16
_DIRECT_ENTRIES_PER_RULE = 8

_RULES_PER_BLOCK = 63
FIRST_TOKEN, NEXT_BLOCK, MASK_OFFSETS = range(3)  # the columns of `MaskIndex.blocks`


class DirectIndex(NamedTuple):
    """A token for every combination of a state and symbols."""

    tokens: NDArray[np.int32]  # [states, symbols, ..., symbols], with an axis for each tape

    def retrieve_token(self, state: int, read: Ids) -> int:
        """Return the best rule token for `state` and the symbols `read` [tapes], or 0 for none."""
        return int(self.tokens[state, *read])

    def skip_states(self, state_count: int) -> DirectIndex:
        """Return a view in which state `state_count` is state 0."""
        return DirectIndex(self.tokens[state_count:])


class MaskIndex(NamedTuple):
    """Bit masks of the rules that match each symbol, for machines too large for a `DirectIndex`.

    A block holds up to 63 rules that are consecutive tokens, in order of priority. Block s has the
    first rules of state s. The lowest bit of the AND of its tapes' masks is the rule to retrieve.
    If no bit is set, the search continues in a later block. Every chain of blocks ends in one that
    gives token 0, "no rule". If a block's first rule always matches, its distance to the next block
    is 0, and a search that starts there skips the masks.

    Attributes:
        blocks: [blocks, 2 + tapes]. The first token, the distance to the next block, and for each
            tape the offset of a row of `masks`. Most tapes of most states only have wildcards, and
            generated states repeat a few patterns, so blocks share their rows.
        masks: Rows with a mask for each symbol, concatenated.
    """

    blocks: NDArray[np.int32]
    masks: NDArray[np.int64]

    def retrieve_token(self, state: int, read: Ids) -> int:
        """Return the best rule token for `state` and the symbols `read` [tapes], or 0 for none."""
        block = self.blocks[state]
        if not block[NEXT_BLOCK]:
            return int(block[FIRST_TOKEN])
        matches = self._match_rules(block, read)
        while not matches:
            state += block[NEXT_BLOCK]
            block = self.blocks[state]
            matches = self._match_rules(block, read)
        return int(block[FIRST_TOKEN]) + ((matches & -matches) - 1).bit_count()

    def skip_states(self, state_count: int) -> MaskIndex:
        """Return a view in which state `state_count` is state 0."""
        return MaskIndex(self.blocks[state_count:], self.masks)

    def _match_rules(self, block: NDArray[np.int32], read: Ids) -> int:
        matches = -1
        for tape in range(len(read)):
            matches &= int(self.masks[block[MASK_OFFSETS + tape] + read[tape]])
        return matches


type RuleIndex = DirectIndex | MaskIndex


def sort_by_priority(rules: Rules) -> NDArray[np.int64]:
    """Return the rows of the rules that have a state: state by state, the highest rank first."""
    order: NDArray[np.int64] = np.lexsort((-rules["rank"], rules["state"]))
    return order[np.count_nonzero(rules["state"] == ANY) :]  # ANY sorts first


def build_rule_index(rules: Rules, state_count: int, symbol_count: int) -> RuleIndex:
    """Return an index of `rules`, in which row r is token r + 1.

    Raises:
        InputError: The index would have more than `MAX_INDEX_ENTRIES` entries.
    """
    entry_count = state_count * symbol_count ** rules["symbol"].shape[1]
    if entry_count <= _SMALL_DIRECT_ENTRIES + _DIRECT_ENTRIES_PER_RULE * (len(rules) + state_count):
        return build_direct_index(rules, state_count, symbol_count)
    return build_mask_index(rules, state_count, symbol_count)


def build_direct_index(rules: Rules, state_count: int, symbol_count: int) -> DirectIndex:
    """Return `build_rule_index` as a `DirectIndex`, whatever its size."""
    rows = sort_by_priority(rules)
    states = rules["state"][rows]
    read = rules["symbol"][rows]  # [rules, tapes]
    tape_count = read.shape[1]
    # Each entry becomes the least index into `rows` of a rule that matches it.
    best = np.full((state_count, *[symbol_count] * tape_count), len(rows), np.int32)
    wildcard_patterns = (read == ANY) @ (1 << np.arange(tape_count))
    for pattern in np.flatnonzero(np.bincount(wildcard_patterns)):
        members = np.flatnonzero(wildcard_patterns == pattern).astype(np.int32)
        # A wildcard's axis has size 1, so that it broadcasts.
        sizes = np.where(read[members[0]] == ANY, 1, symbol_count)
        candidates = np.full((state_count, *sizes), len(rows), np.int32)
        np.minimum.at(candidates, (states[members], *read[members].clip(0).T), members)
        np.minimum(best, candidates, out=best)
    return DirectIndex(np.append(rows + 1, 0).astype(np.int32)[best])


def build_mask_index(rules: Rules, state_count: int, symbol_count: int) -> MaskIndex:
    """Return `build_rule_index` as a `MaskIndex`."""
    rows = sort_by_priority(rules)
    states = rules["state"][rows]
    positions = np.arange(len(rows))
    starts_state = np.diff(states, prepend=-1) != 0
    starts_run = starts_state | (np.diff(rows, prepend=-1) != 1)  # of consecutive tokens
    position_in_run = positions - np.maximum.accumulate(positions * starts_run)
    block_starts = np.flatnonzero(position_in_run % _RULES_PER_BLOCK == 0)
    # A state's first block has the state's number. Further blocks come after all of those.
    is_overflow = ~starts_state[block_starts]
    overflow_numbers = state_count + is_overflow.cumsum() - 1
    block_numbers = np.where(is_overflow, overflow_numbers, states[block_starts])
    last_block = state_count + int(is_overflow.sum())

    mask_offsets, masks = _build_masks(rules["symbol"][rows], block_starts, symbol_count)
    blocks = np.zeros((last_block + 1, MASK_OFFSETS + mask_offsets.shape[1]), np.int32)
    blocks[:, NEXT_BLOCK] = last_block - np.arange(last_block + 1)
    is_continued = is_overflow[1:]
    blocks[block_numbers[:-1][is_continued], NEXT_BLOCK] = np.diff(block_numbers)[is_continued]
    blocks[block_numbers, FIRST_TOKEN] = rows[block_starts] + 1
    blocks[block_numbers, MASK_OFFSETS:] = mask_offsets
    blocks[block_numbers[~mask_offsets.any(axis=1)], NEXT_BLOCK] = 0
    return MaskIndex(blocks, masks)


def _build_masks(read: Ids, block_starts: Ids, symbol_count: int) -> tuple[Ids, Ids]:
    """Return the offset of each block's row of masks for each tape [blocks, tapes], and the rows.

    The row at offset 0 has every bit set. It stands for a tape on which a block has only wildcards,
    and makes a block with no rules give its first token, which is 0.
    """
    block_stops = np.append(block_starts[1:], len(read))
    offsets = np.zeros((len(block_starts), read.shape[1]), np.int64)
    row_numbers: dict[tuple[int, ...], int] = {}  # by the symbols that a block's rules read
    for tape, column in enumerate(read.T):
        blocks = np.flatnonzero(np.maximum.reduceat(column, block_starts) != ANY)
        symbols = tuple(column.tolist())
        bounds = zip(block_starts[blocks].tolist(), block_stops[blocks].tolist(), strict=True)
        offsets[blocks, tape] = [
            row_numbers.setdefault(symbols[start:stop], 1 + len(row_numbers))
            for start, stop in bounds
        ]
    entry_count = (1 + len(row_numbers)) * symbol_count
    check_limit("the index of the rules has", entry_count, "entries", MAX_INDEX_ENTRIES)
    masks = np.zeros((1 + len(row_numbers), symbol_count + 1), np.int64)  # the last is ANY's column
    masks[0] = -1
    for symbols, row in row_numbers.items():
        np.add.at(masks[row], list(symbols), 1 << np.arange(len(symbols)))
    return offsets * symbol_count, (masks[:, :-1] | masks[:, -1:]).ravel()
