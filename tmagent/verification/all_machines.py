"""The contexts of all machines of one size: every rule token that any of them can have.

With six tokens, a context depends on the machine only through the one rule that was retrieved.
"""

import math
from copy import replace
from typing import override

import numpy as np

from tmagent.compiler.network import NetworkConfig
from tmagent.compiler.program import Program
from tmagent.compiler.rules import (
    ANY,
    MAX_TOKEN_ELEMENTS,
    STAY,
    Rules,
    build_rule_tokens,
    count_max_rules_per_state,
    get_rule_dtype,
)
from tmagent.compiler.schema import IdViews
from tmagent.errors import InputError
from tmagent.machine.model import MOVES
from tmagent.transformer.frame import Ids
from tmagent.verification.contexts import ContextSpace, enumerate_coordinates, set_conditions

_SAMPLED_CASE_COUNT = 2**14


class AllMachinesSpace(ContextSpace):
    """Contexts whose first coordinate is a case: a rule token, a state and the symbols read.

    Args:
        program: The weights and the no-rule token.
        rules: The rules whose tokens replace the program's.
        cases: Rows of a token's id, a state, and a symbol for each tape, which the token matches.
    """

    def __init__(self, program: Program, rules: Rules, cases: Ids) -> None:
        config = program.network.config
        tokens = build_rule_tokens(program.network, rules)
        tokens[0] = program.tokens[0]
        super().__init__(replace(program, rules=rules, custom_tokens=tokens))
        self._cases = cases
        self._targeted_rules = rules[:0]
        self.state_count = config.state_count  # any state may have rules in some machine
        self.count = _count_contexts(config)
        self.is_enumerable = len(cases) == _count_cases(config)
        cell_counts = np.reshape(self.shape[1:], (config.tape_count, 3))
        cell_counts[:, 1] = 1  # the case determines the symbols read
        self.shape = len(cases), *cell_counts.ravel().tolist()

    @override
    def _get_alphabets(self) -> list[Ids]:
        return [np.arange(len(self.program.symbols))] * self.program.machine.tapes

    @override
    def _build_ids(self, coordinates: Ids) -> Ids:
        ids = super()._build_ids(coordinates)
        views = self.schema.parts(ids)
        cases = self._cases[coordinates[:, 0]]
        views.rule[:] = cases[:, 0]
        set_conditions(views, cases[:, 1], cases[:, 2:])
        return ids

    @override
    def _fill_steps(self, views: IdViews) -> None:
        """Write the step that each context's rule token describes."""
        rules = self.program.rules[views.rule - 1]
        applies = (views.rule > 0) & (rules["applies"] == 1)
        writes_symbol = applies[:, None] & (rules["write"] != ANY)
        views.applies[:] = applies
        views.next_state[:] = np.where(applies, rules["next_state"], views.state)
        views.write[:] = np.where(writes_symbol, rules["write"], views.read)
        views.move[:] = np.where(applies[:, None], rules["move"], STAY)


def build_all_machines_space(program: Program, max_contexts: int, seed: int) -> AllMachinesSpace:
    """Return the contexts of all machines that have the size of `program`.

    With more than `max_contexts` contexts, the space has only a sample of the cases.

    Raises:
        InputError: The program has a window.
    """
    if program.window:
        hint = "leave out --window, or --all-machines"
        raise InputError("a window holds all of one machine's rules at once", hint=hint)
    program = _add_unused_states(program)
    config = program.network.config
    max_token_count = MAX_TOKEN_ELEMENTS // program.layout.width
    # The axes: state; rank; next state, gap or no rule; then per tape read, wildcard, write, move.
    per_tape_axes = config.symbol_count, 2, config.symbol_count + 1, len(MOVES)
    shape = (
        config.state_count,
        get_max_rank(config, 0),
        config.state_count + 2,
        *np.repeat(per_tape_axes, config.tape_count).tolist(),
    )
    if _count_contexts(config) <= max_contexts and _count_cases(config) <= max_token_count:
        coordinates = enumerate_coordinates(shape)
    else:
        case_count = min(_SAMPLED_CASE_COUNT, max_token_count, max_contexts)
        coordinates = np.random.default_rng(seed).integers(shape, size=(case_count, len(shape)))
    return AllMachinesSpace(program, *_build_cases(config, coordinates))


def get_max_rank(config: NetworkConfig, wildcard_count: int) -> int:
    """Return the highest rank of a rule with `wildcard_count` wildcards.

    A rule's rank is at most the number of conditions that have at least as many wildcards.
    """
    tape_count = config.tape_count
    condition_count = sum(
        math.comb(tape_count, count) * config.symbol_count ** (tape_count - count)
        for count in range(wildcard_count, tape_count + 1)
    )
    max_rule_count = count_max_rules_per_state(config.symbol_count, tape_count)
    return int(min(condition_count, max_rule_count, config.rank_count - 1))


def _add_unused_states(program: Program) -> Program:
    """Give each state code a state, since general weights also serve machines that use them all."""
    if not program.general or program.horizon:
        return program
    code_count = 2 ** program.network.state_codes.shape[1]
    names = (f"(state {number})" for number in range(2 * code_count))
    used_names = set(program.states)
    unused_names = [name for name in names if name not in used_names]
    halt = *program.machine.halt, *unused_names[len(program.states) : code_count]
    return program.bind_machine(program.machine.replace(halt=halt))


def _count_cases(config: NetworkConfig) -> int:
    symbol_count = config.symbol_count
    tape_count = config.tape_count
    token_count = 1  # of those that match one condition, starting with the no-rule token
    for wildcard_count in range(tape_count + 1):
        # Only where a rule reads a wildcard does keeping a symbol differ from writing it.
        named_count = tape_count - wildcard_count
        write_count = symbol_count**named_count * (symbol_count + 1) ** wildcard_count
        action_count = config.state_count * write_count * len(MOVES) ** tape_count + 1  # and a gap
        pattern_count = math.comb(tape_count, wildcard_count)
        token_count += pattern_count * get_max_rank(config, wildcard_count) * action_count
    return int(config.state_count * symbol_count**tape_count * token_count)


def _count_contexts(config: NetworkConfig) -> int:
    symbol_count = config.symbol_count
    neighbour_count = 2 * (symbol_count + 1) * symbol_count ** (2 * config.tape_count - 1)
    return int(_count_cases(config) * neighbour_count)


def _build_cases(config: NetworkConfig, coordinates: Ids) -> tuple[Rules, Ids]:
    """Return the distinct rules and the distinct cases that `coordinates` describe."""
    state, rank, next_state = coordinates[:, :3].T
    read, is_wildcard, write, move = np.split(coordinates[:, 3:], 4, axis=1)
    applies = next_state < config.state_count
    has_token = next_state <= config.state_count
    rules = np.zeros(len(coordinates), get_rule_dtype(config.tape_count))
    rules["state"] = state
    rules["applies"] = applies
    rules["next_state"] = np.where(applies, next_state, state)
    rules["symbol"] = np.where(is_wildcard, ANY, read)
    writes_symbol = applies[:, None] & (write < config.symbol_count)
    rules["write"] = np.where(writes_symbol, write, rules["symbol"])
    rules["move"] = np.where(applies[:, None], move, STAY)
    max_ranks = np.array([get_max_rank(config, count) for count in range(config.tape_count + 1)])
    rules["rank"] = 1 + rank % max_ranks[is_wildcard.sum(axis=1)]
    keys = rules[has_token].view(f"V{rules.itemsize}")
    distinct_keys, inverse = np.unique(keys, return_inverse=True)
    token = np.zeros(len(coordinates), np.int64)
    token[has_token] = 1 + inverse
    return distinct_keys.view(rules.dtype), np.unique(np.column_stack([token, state, read]), axis=0)
