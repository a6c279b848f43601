"""The vector store: retrieval of cells and rules by similarity."""

import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tmagent.tapes.protocol import RuleStore
from tmagent.tapes.vector import ARC_CELLS, SAME_CELL_THRESHOLD, Arc, VectorTape


def build_full_arc():
    arc = Arc()
    for cell in np.random.default_rng(0).permutation(ARC_CELLS):
        arc.write(cell, np.array([cell + 1], np.uint16))
    return arc


def test_tokens_are_sorted_and_overwritten():
    arc = build_full_arc()
    arc.write(5, np.array([7, 7], np.uint16))
    assert len(arc.tokens) == ARC_CELLS + 1
    assert arc.read(0, ARC_CELLS).tolist() == [1, 2, 3, 4, 5, 7, 7, *range(8, ARC_CELLS + 1)]


def test_threshold_distinguishes_cells_where_equality_does_not():
    positions = build_full_arc().tokens[:-1, :2]
    similarity = np.vecdot(positions[:, None], positions[None])
    assert np.array_equal(similarity > SAME_CELL_THRESHOLD, np.eye(ARC_CELLS))
    assert (similarity.diagonal() != 1).any()


def test_token_with_reversed_position_is_not_retrieved():
    arc = build_full_arc()
    arc.tokens[1, :2] *= -1
    assert arc.read(0, 3).tolist() == [1, 0, 3]


@given(st.integers(1, 4), st.integers(1, 4), st.integers(1, 3), st.data())
def test_first_matching_rule_is_retrieved(state_count, symbol_count, tape_count, data):
    condition = st.tuples(
        st.integers(0, state_count - 1), *[st.integers(-1, symbol_count - 1)] * tape_count
    )
    rules = data.draw(st.lists(condition, max_size=12))
    store = VectorTape()
    assert isinstance(store, RuleStore)
    store.store_rules(np.array(rules, int).reshape(-1, 1 + tape_count), state_count, symbol_count)
    for context in itertools.product(range(state_count), *[range(symbol_count)] * tape_count):
        matching = (
            row
            for row, rule in enumerate(rules)
            if all(pattern in (-1, value) for pattern, value in zip(rule, context, strict=True))
        )
        assert store.retrieve_rule(context[0], context[1:]) == next(matching, None)


def test_one_bit_decides_at_the_largest_sizes():
    store = VectorTape()
    read = [2**15 - 1] * 16
    store.store_rules(np.array([[499_999, *read[1:], 2**15 - 2], [499_999, *read]]), 500_000, 2**15)
    assert store.retrieve_rule(499_999, read) == 1
