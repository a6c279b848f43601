"""When a token leads a softmax by so much that it gets all of the attention."""

from collections import Counter

from tmagent.verification.symbolic.circuit import Circuit, InconclusiveError, Literal
from tmagent.verification.symbolic.values import (
    Number,
    Value,
    build_at_least,
    build_at_most,
    evaluate_value,
    subtract_values,
)

# In float32, exp(x) is exactly 0 for x ≤ -104. A score that leads by this much gets weight 1.
MIN_MARGIN = 128

_MAX_PAIRWISE_TOKENS = 6
_MAX_COMPARISONS = 2**20  # in one softmax


def build_leads(circuit: Circuit, scores: dict[int, Value]) -> dict[int, Literal]:
    """Return a literal for each token, which implies that it leads `scores` by `MIN_MARGIN`."""
    if len(scores) > _MAX_PAIRWISE_TOKENS:
        return _build_leads_by_level(circuit, scores)
    return {
        token: circuit.build_and(
            build_at_least(circuit, subtract_values(score, other_score), MIN_MARGIN)
            for other_token, other_score in scores.items()
            if other_token != token
        )
        for token, score in scores.items()
    }


def _build_leads_by_level(circuit: Circuit, scores: dict[int, Value]) -> dict[int, Literal]:
    """Compare each of many scores with a few constants, instead of with every other score.

    A token leads if it reaches some level, and no other token is within `MIN_MARGIN` of that level.
    The levels are the best scores of contexts in which the solver finds no leader yet.
    """
    levels: set[Number] = set()
    is_unresolved: list[Literal] = []  # by each level
    leads: dict[int, list[Literal]] = {token: [] for token in scores}
    while assignment := circuit.find_assignment(*is_unresolved):
        level = max(evaluate_value(score, assignment) for score in scores.values())
        if level in levels:
            break  # no token leads in this context
        levels.add(level)
        if len(levels) * len(scores) > _MAX_COMPARISONS:
            raise InconclusiveError("a softmax has too many tokens for the solver")
        circuit.check_deadline()
        cutoff = level - MIN_MARGIN
        is_near = Counter(-build_at_most(circuit, score, cutoff) for score in scores.values())
        is_unique = -circuit.build_threshold(is_near, 2)
        reaches = {token: build_at_least(circuit, score, level) for token, score in scores.items()}
        is_unresolved.append(-circuit.build_and([is_unique, circuit.build_or(reaches.values())]))
        for token, reaches_level in reaches.items():
            leads[token].append(circuit.build_and([reaches_level, is_unique]))
    return {token: circuit.build_or(literals) for token, literals in leads.items()}
