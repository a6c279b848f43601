"""The weights that find an optimum from threshold queries: Lemma 4, and its non-adaptive form."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from tmagent.controllers.arithmetic import Arithmetic
from tmagent.controllers.circuit import FLAG_WEIGHT, Circuit, create_context
from tmagent.controllers.looped import select_parts
from tmagent.transformer.model import Floats, Model

STATE_SLOTS = ("low", "high", "middle")


@cache
def build_bisection_model() -> Model:
    """Build one round of bisection, from the state and the votes on `middle` to the next state.

    The flag `done` ends the search. The first pass has low = middle = 0 and no votes. That tie
    counts as yes, which is correct because the optimum is at least 0.
    """
    circuit = Arithmetic(36)
    low, high, middle = map(circuit.slot, STATE_SLOTS)
    accepted = circuit.majority("accepted", circuit.votes, circuit.voters)
    next_low, next_high, _ = _add_bisection_round(circuit, low, high, middle, accepted)
    circuit.geq("done", next_low, next_high)
    return circuit.model()


@cache
def search_with_geq() -> tuple[Model, Model]:
    """Return a bisection controller, and a block that tells it whether `secret` ≥ `middle`.

    They share a layout, so they can be folded. The inputs are the numbers `high` and `secret`;
    after ⌈log₂(high + 1)⌉ loops, `low` is the smaller of them.
    """
    circuit = Arithmetic(49)
    low, high, middle = map(circuit.slot, STATE_SLOTS)
    secret = circuit.slot("secret")
    accepted = circuit.add_flag("accepted")
    circuit.begin_part("initial")
    circuit.end_iteration((middle, _add_midpoint(circuit, "first_middle", low, high)))
    circuit.begin_part("compare")
    circuit.end_iteration((accepted, circuit.geq("at_least", secret, middle)))
    circuit.begin_part("block")
    next_state = _add_bisection_round(circuit, low, high, middle, accepted)
    circuit.end_iteration(*zip((low, high, middle), next_state, strict=True))
    model = circuit.model()
    return select_parts(model, "initial", "block"), select_parts(model, "compare")


def _add_bisection_round(
    circuit: Arithmetic, low: Floats, high: Floats, middle: Floats, accepted: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return the next `low`, `high` and `middle`, given whether `middle` was `accepted`."""
    next_low = circuit.choose("next_low", accepted, middle, low)
    next_high = circuit.choose("next_high", accepted, high, circuit.dec("below", middle))
    return next_low, next_high, _add_midpoint(circuit, "next_middle", next_low, next_high)


def _add_midpoint(circuit: Arithmetic, name: str, low: Floats, high: Floats) -> Floats:
    """Return ⌈(low + high) / 2⌉. The sum needs one more digit than the bound has."""
    return circuit.shr(name, circuit.add(f"{name}_sum", low, high, plus_one=True))


@cache
def build_parallel_model() -> Model:
    """Build a model that writes all thresholds at once, and then finds the last accepted one."""
    circuit = Circuit(16)
    one = circuit.one
    start = circuit.slot("start")
    vote = circuit.slot("vote")
    position = circuit.slot("position")
    position_squared = circuit.slot("position_squared")
    query = circuit.add_relu("query", "write each token's threshold", (position, 1))
    same_threshold = [(2 * position, position), (-one, position_squared)]
    signed_vote = 2 * vote - one
    margin = circuit.add_head("lead", "average each threshold's votes", same_threshold, signed_vote)
    accepted = circuit.add_sign_test("accepted", "take the sign", margin)
    last_accepted = [(one, FLAG_WEIGHT * (accepted + start) + position)]
    circuit.add_head("answer", "read the last accepted threshold", last_accepted, query)
    return circuit.model()


def embed_votes(model: Model, votes: Sequence[bool], vote_count: int) -> Floats:  # [tokens, d]
    """Return a start token, followed by `vote_count` of the `votes` at each position from 1."""
    context, columns = create_context(model, 1 + len(votes))
    columns["start"][0] = 1
    columns["vote"][1:] = votes
    columns["position"][1:] = 1 + np.arange(len(votes)) // vote_count
    columns["position_squared"][:] = columns["position"] ** 2
    return context
