"""Noisy decision oracles, and the number of votes that compensates for the noise."""

import math
import random
from collections.abc import Callable

from tmagent.controllers.arithmetic import MAX_VOTES
from tmagent.errors import InputError, OracleError, check_limit
from tmagent.oracles.protocol import quote_truncated

_DECISIONS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def create_decision_parser(noise: float, seed: int | None) -> Callable[[str, object], bool]:
    """Return a function that parses a decision, and flips it with probability `noise`."""
    generator = random.Random(seed)

    def parse_decision(query: str, answer: object) -> bool:
        text = str(answer)
        if (decision := _DECISIONS.get(text.strip().lower())) is None:
            hint = "a threshold oracle answers 1 if the optimum is at least the query, and else 0"
            raise OracleError(f"it answered {quote_truncated(text)}, not 1 or 0", hint=hint)
        is_flipped = generator.random() < noise
        return decision != is_flipped

    return parse_decision


def compute_vote_count(decision_count: int, noise: float, failure_rate: float) -> int:
    """Return the least odd vote count for which `compute_failure_bound` is ≤ `failure_rate`.

    Raises:
        InputError: `noise` or `failure_rate` is out of range, or the count exceeds `MAX_VOTES`.
    """
    if not 0 <= noise < 0.5:
        hint = "at 0.5, the answers carry no information"
        raise InputError(f"noise must be at least 0 and below 0.5, got {noise}", hint=hint)
    if not 0 < failure_rate < 1:
        raise InputError(f"failure_rate must be above 0 and below 1, got {failure_rate}")
    if not noise or not decision_count:
        return 1
    exponent = math.log(decision_count) - math.log(failure_rate)
    vote_count = math.ceil(exponent / (2 * (0.5 - noise) ** 2)) | 1  # rounded up to odd
    hint = "lower --noise or raise --failure-rate"
    check_limit("this noise needs", vote_count, "votes on each query", MAX_VOTES, hint)
    return vote_count


def compute_failure_bound(decision_count: int, noise: float, vote_count: int) -> float:
    """Return Hoeffding's bound on a wrong majority, summed over `decision_count` decisions."""
    return decision_count * math.exp(-2 * vote_count * (0.5 - noise) ** 2) if noise else 0.0
