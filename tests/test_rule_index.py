"""Both forms of the rule index, against a linear search of the rules."""

from itertools import product

import numpy as np
import pytest

from tmagent.compiler.rule_index import (
    DirectIndex,
    MaskIndex,
    build_direct_index,
    build_mask_index,
    build_rule_index,
)
from tmagent.compiler.rules import ANY, get_rule_dtype
from tmagent.jit import compile_function


def create_rules(random, rule_count, state_count, symbol_count, tape_count):
    """Return rules with distinct ranks, of which some have no state, as edited tokens can."""
    rules = np.zeros(rule_count, get_rule_dtype(tape_count))
    rules["state"] = np.sort(random.integers(ANY, state_count, rule_count))
    rules["symbol"] = random.integers(ANY, symbol_count, (rule_count, tape_count))
    rules["rank"] = np.arange(rule_count, 0, -1)
    return rules


def search_linearly(rules, state, read):
    symbols_match = (rules["symbol"] == read) | (rules["symbol"] == ANY)
    matches = (rules["state"] == state) & symbols_match.all(axis=1)
    return int(np.where(matches, rules["rank"], 0).argmax()) + 1 if matches.any() else 0


def retrieve_token(index, state, read):
    return index.retrieve_token(state, read[:3])


@pytest.mark.parametrize("build_index", [build_direct_index, build_mask_index])
@pytest.mark.parametrize(
    ("rule_count", "is_shuffled"), [(0, False), (12, False), (12, True), (500, False), (200, True)]
)
def test_an_index_retrieves_the_matching_rule_of_highest_rank(build_index, rule_count, is_shuffled):
    random = np.random.default_rng(rule_count)
    rules = create_rules(random, rule_count, 3, 6, 3)
    if is_shuffled:
        random.shuffle(rules["rank"])
    index = build_index(rules, 4, 6)
    for state, *read in product(range(4), *[range(6)] * 3):
        expected = search_linearly(rules, state, read)
        assert index.retrieve_token(state, np.array(read)) == expected
        assert (
            compile_function(retrieve_token)(index.skip_states(state), 0, np.array(read))
            == expected
        )


def test_the_size_of_an_index_follows_the_rules():
    rules = np.zeros(50_000, get_rule_dtype(7))
    rules["state"] = np.arange(len(rules))
    rules["symbol"] = ANY
    rules["symbol"][:, 3] = rules["state"] % 120
    index = build_rule_index(rules, len(rules), 120)
    assert isinstance(index, MaskIndex)
    assert index.blocks.nbytes + index.masks.nbytes < 40 * len(rules)
    assert isinstance(build_rule_index(rules[:0], 10, 2), DirectIndex)
