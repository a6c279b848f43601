"""Conversion between a machine's rules, arrays of ids, and rule tokens."""

from collections.abc import Sequence
from functools import cache
from itertools import count
from operator import methodcaller
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tmagent.compiler.network import Network
from tmagent.errors import InputError, check_limit
from tmagent.machine.model import MOVES, Machine, Rule
from tmagent.transformer.frame import find_closest_code
from tmagent.transformer.model import Floats

MAX_TOKEN_ELEMENTS = 2**25  # in all rule tokens together, and in one context
ANY = -1  # the symbol id of a wildcard; its code is zero
STAY = MOVES.index("S")

_count_wildcards = methodcaller("count", None)

type Rules = NDArray[Any]  # [rules], of `get_rule_dtype`


@cache
def get_rule_dtype(tape_count: int) -> np.dtype[Any]:
    """Return the record type of a rule as ids. Among matching rules, the highest rank wins."""
    per_tape_fields = [(name, np.int64, (tape_count,)) for name in ("symbol", "write", "move")]
    scalar_fields = [(name, np.int64, ()) for name in ("state", "next_state", "applies", "rank")]
    return np.dtype(per_tape_fields + scalar_fields)


def encode_rules(machine: Machine, states: Sequence[str]) -> Rules:
    """Return the rules of `machine` that can apply, with each state's index in `states` as its id.

    A state's rules are consecutive, with the highest rank first.
    """
    rules_by_state: dict[str, dict[tuple[str | None, ...], Rule]] = {state: {} for state in states}
    for rule in machine.rules:
        rules_by_state[rule.state].setdefault(rule.read, rule)
    state_ids = dict(zip(states, count()))
    symbol_ids = dict(zip((None, *machine.alphabet), count(ANY)))
    get_symbol_id = symbol_ids.__getitem__
    fields: list[int] = []  # those of `get_rule_dtype`, rule after rule
    for state, rules_by_read in rules_by_state.items():
        if state in machine.final_states:
            continue
        if machine.tapes == 1 and len(rules_by_read) == len(symbol_ids):
            del rules_by_read[None,]  # every symbol has a rule, so the wildcard never applies
        ranks = count(len(rules_by_read), -1)
        for rank, read in zip(ranks, sorted(rules_by_read, key=_count_wildcards), strict=False):
            _, _, next_state, write, move = rules_by_read[read]
            applies = next_state is not None
            if next_state is None:  # a gap
                next_state = state
                write = read
                move = (MOVES[STAY],) * machine.tapes
            elif None in write:
                pairs = zip(read, write, strict=True)
                write = tuple(old if new is None else new for old, new in pairs)
            fields += map(get_symbol_id, read + write)
            fields += map(MOVES.index, move)
            fields += state_ids[state], state_ids[next_state], applies, rank
    return np.array(fields, np.int64).view(get_rule_dtype(machine.tapes))


def count_max_rules_per_state(symbol_count: int, tape_count: int) -> int:
    """Return the most rules that one state can have, which is also the highest rank."""
    return symbol_count if tape_count == 1 else int((symbol_count + 1) ** tape_count)


def check_rule_limits(network: Network, rule_count: int) -> None:
    """Raise `InputError` if `rule_count` tokens are too many, or their scores would be inexact."""
    config = network.config
    max_rule_count = MAX_TOKEN_ELEMENTS // network.model.layout.width - 1
    hint = "use --encoding compact" if config.encoding == "paper" else None
    check_limit("the machine has", rule_count, "rule tokens this wide", max_rule_count, hint)
    state_score = _get_match_score(network, config.state_count)
    symbol_score = _get_match_score(network, config.symbol_count)
    max_score = state_score + 2 * config.tape_count * symbol_score + config.rank_count
    if max_score >= 2 ** (np.finfo(network.model.dtype).nmant + 1):
        hint = "spread the rules over more states"
        raise InputError("one state has too many rules for their scores to be exact", hint=hint)


def _get_match_score(network: Network, code_count: int) -> int:
    """Return what one of `code_count` codes scores against itself in the transition head."""
    return network.config.rank_count * network.encoding.get_match_score(code_count)


def get_wildcard_bonus(network: Network) -> int:
    """Return what a token's `rank` slot adds for each wildcard, whose zero code scores 0."""
    return _get_match_score(network, network.config.symbol_count)


def _compute_wildcard_bonus(network: Network, rules: Rules) -> NDArray[np.int64]:  # [rules]
    wildcard_counts: NDArray[np.int64] = (rules["symbol"] == ANY).sum(axis=1)
    return get_wildcard_bonus(network) * wildcard_counts


def build_field_codebooks(network: Network) -> dict[str, Floats]:
    """Return the codebook of each rule field that is a code. A last row of zeros is for ANY."""
    state_codes, symbol_codes = (
        np.vstack([codes, np.zeros_like(codes[:1])])
        for codes in (network.state_codes, network.symbol_codes)
    )
    return {
        "state": state_codes,
        "next_state": state_codes,
        "symbol": symbol_codes,
        "write": symbol_codes,
        "move": np.eye(len(MOVES), dtype=symbol_codes.dtype),
    }


def build_rule_tokens(network: Network, rules: Rules) -> Floats:  # [1 + rules, d]
    """Return the no-rule token, followed by a token for each of `rules`.

    The no-rule token is used where retrieval finds nothing. Its rank is below the current token's.
    """
    layout = network.model.layout
    no_rule = np.zeros(1, rules.dtype)
    no_rule["move"] = STAY
    no_rule["rank"] = -1
    rules = np.concatenate([no_rule, rules])
    tokens = np.zeros((len(rules), layout.width), network.model.dtype)
    for kind, codebook in build_field_codebooks(network).items():
        tokens[:, network.get_span(kind)] = codebook[rules[kind]].reshape(len(rules), -1)
    tokens[:, network.get_span("keep")] = rules["write"] == ANY
    tokens[:, layout["rank"].start] = rules["rank"] + _compute_wildcard_bonus(network, rules)
    tokens[:, layout["applies"].start] = rules["applies"]
    tokens[:, layout["is_rule"]] = 1
    return tokens


def decode_rule_tokens(network: Network, tokens: Floats) -> Rules:  # tokens: [rules, d]
    """Return the rules that `tokens` are closest to. A token with no state gets the state ANY."""
    layout = network.model.layout
    rules = np.zeros(len(tokens), get_rule_dtype(network.config.tape_count))
    for kind, codebook in build_field_codebooks(network).items():
        codes = tokens[:, network.get_span(kind)].reshape(-1, codebook.shape[1])
        ids = find_closest_code(codebook, codes)
        if kind != "move":
            ids[ids == len(codebook) - 1] = ANY
        rules[kind] = ids.reshape(rules[kind].shape)
    ranks = tokens[:, layout["rank"].start] - _compute_wildcard_bonus(network, rules)
    rules["rank"] = ranks.clip(-(2**60), 2**60).round()
    rules["applies"] = tokens[:, layout["applies"].start] > 0.5
    return rules


def build_typical_tokens(network: Network) -> Floats:  # [3, d]
    """Return rows that span the values in all rule tokens of this size that have no wildcards."""
    layout = network.model.layout
    rows = np.zeros((3, layout.width), network.model.dtype)
    lowest_entry = -1 if network.encoding.signed else 0
    for kind in ("state", "next_state", "symbol", "write"):
        rows[:, network.get_span(kind)] = [[lowest_entry], [1], [1]]
    rows[1:, network.get_span("move")] = 1
    rows[1:, layout["applies"]] = 1
    rows[:, layout["is_rule"]] = 1
    rows[:, layout["rank"].start] = -1, 0, network.config.rank_count
    return rows
