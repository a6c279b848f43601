"""A symbolic rule token and expected step, and the constraints that tie them to a real machine.

The rule starts as any rule of any machine of the program's size that matches the context. That
covers each *regular* state, whose real tokens are exactly those of the reference's rules. Any other
state is constrained to its real tokens and rules from the start, and a regular state can be later.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tmagent.compiler.rule_index import sort_by_priority
from tmagent.compiler.rules import (
    ANY,
    STAY,
    Rules,
    build_field_codebooks,
    build_rule_tokens,
    get_rule_dtype,
    get_wildcard_bonus,
)
from tmagent.machine.model import MOVES
from tmagent.verification.all_machines import AllMachinesSpace, get_max_rank
from tmagent.verification.contexts import ContextSpace
from tmagent.verification.symbolic.circuit import (
    FALSE,
    Assignment,
    Circuit,
    InconclusiveError,
    Literal,
)
from tmagent.verification.symbolic.integers import (
    Integer,
    build_is_below,
    build_is_equal,
    build_is_number,
    create_integer,
)
from tmagent.verification.symbolic.values import (
    ZERO,
    Value,
    compute_float_sum,
    convert_integer,
    convert_literal,
    create_constant,
    look_up_row,
    select_value,
)


class SymbolicRule:
    """The rule for a symbolic `state` and symbols `read`, in a context of `space`.

    Attributes:
        applies: Whether a rule applies. This and the next three are the expected step.
        next_state: The next state, which is `state` where no rule applies.
        write: The symbol written on each tape, which is the one read where no rule applies.
        move: The move of each head, which is a stay where no rule applies.
        unconstrained_states: The states in which the rule is not yet tied to the machine's.
    """

    def __init__(
        self, circuit: Circuit, space: ContextSpace, state: Integer, read: Sequence[Integer]
    ) -> None:
        self._circuit = circuit
        self._schema = space.schema
        self._state = state
        self._read = read
        config = space.schema.network.config
        self.applies = circuit.create_variable()
        self.next_state = create_integer(circuit, config.state_count)
        self.write = [create_integer(circuit, config.symbol_count) for _ in read]
        self.move = [create_integer(circuit, len(MOVES)) for _ in read]
        # The remaining fields of a regular state's token, if one is retrieved.
        self._has_regular_token = circuit.create_variable()
        self._is_wildcard = [circuit.create_variable() for _ in read]
        self._keeps = [circuit.create_variable() for _ in read]
        self._rank = create_integer(circuit, config.rank_count)
        self._constrain_fields()
        # When each token of an irregular state is retrieved, by its row of `schema.tokens`.
        self._irregular_tokens: dict[int, Literal] = {}
        self.unconstrained_states: set[int] = set()
        if isinstance(space, AllMachinesSpace):
            circuit.add_clause(self._has_regular_token, -self.applies)
        else:
            self._bind_machine(space)

    def constrain_state(self, state: int) -> None:
        """In `state`, allow only the step of the reference and the token that is retrieved."""
        circuit = self._circuit
        circuit.check_deadline()
        self.unconstrained_states.discard(state)
        is_current = build_is_number(circuit, self._state, state)
        rules = self._reference_rules[_find_state_rows(self._reference_rules, state)]
        selections = self._select_first_match(is_current, rules)
        for is_selected, rule in zip(selections, rules, strict=True):
            circuit.add_clause(-is_selected, self._build_takes_step(rule))
        circuit.add_clause(-is_current, -self.applies, *selections)
        if self._schema.policy != "six":
            return  # every rule token is in the context
        rows = _find_state_rows(self._indexed_rules, state)
        tokens = self._indexed_rules[rows]
        if self._is_regular[state]:
            for is_selected, token in zip(selections, tokens, strict=True):
                circuit.add_clause(-is_selected, self._build_has_token(token))
            circuit.add_clause(-is_current, -self._has_regular_token, *selections)
        else:
            circuit.add_clause(-is_current, -self._has_regular_token)
            token_ids = (1 + self._priority_order[rows]).tolist()
            retrievals = self._select_first_match(is_current, tokens)
            self._irregular_tokens.update(zip(token_ids, retrievals, strict=True))

    def build_token(self) -> list[Value]:
        """Return the rule token [d] that is retrieved with six tokens."""
        is_no_rule = -self._circuit.build_or(
            [self._has_regular_token, *self._irregular_tokens.values()]
        )
        selections = [is_no_rule, *self._irregular_tokens.values()]
        columns = self._schema.tokens[[0, *self._irregular_tokens]].T.tolist()
        row = []
        for regular_value, column in zip(self._build_regular_token(), columns, strict=True):
            self._circuit.check_deadline()
            options = zip(selections, map(create_constant, column), strict=True)
            row.append(select_value([(self._has_regular_token, regular_value), *options]))
        return row

    def evaluate_rule(self, assignment: Assignment) -> Rules | None:
        """Return the rule of the regular token under `assignment` as an array [1], if any."""
        if not assignment.is_true(self._has_regular_token):
            return None
        rule = np.zeros(1, get_rule_dtype(len(self._read)))
        rule["state"] = self._state.evaluate(assignment)
        rule["next_state"] = self.next_state.evaluate(assignment)
        rule["applies"] = assignment.is_true(self.applies)
        rule["rank"] = self._rank.evaluate(assignment)
        rule["move"] = [move.evaluate(assignment) for move in self.move]
        for field, symbols, flags in self._get_symbol_fields():
            rule[field] = [
                ANY if assignment.is_true(is_any) else symbol.evaluate(assignment)
                for symbol, is_any in zip(symbols, flags, strict=True)
            ]
        return rule

    def _get_symbol_fields(self) -> list[tuple[str, Sequence[Integer], list[Literal]]]:
        """Return the fields that can be ANY, with each tape's symbol and its flag for ANY."""
        return [("symbol", self._read, self._is_wildcard), ("write", self.write, self._keeps)]

    def _constrain_fields(self) -> None:
        """Allow only the combinations of fields that occur in the rules of some machine."""
        circuit = self._circuit
        circuit.add_clause(self.applies, build_is_equal(circuit, self.next_state, self._state))
        for tape, (is_wildcard, keeps) in enumerate(
            zip(self._is_wildcard, self._keeps, strict=True)
        ):
            is_unchanged = build_is_equal(circuit, self.write[tape], self._read[tape])
            circuit.add_clause(-keeps, is_unchanged)
            circuit.add_clause(-keeps, is_wildcard)  # a rule that names its symbol writes it
            circuit.add_clause(self.applies, is_unchanged)
            circuit.add_clause(self.applies, -is_wildcard, keeps)
            circuit.add_clause(self.applies, build_is_number(circuit, self.move[tape], STAY))
        circuit.add_clause(-build_is_number(circuit, self._rank, 0))
        for wildcard_count, max_rank in enumerate(self._get_max_ranks()):
            has_as_many = circuit.build_threshold(
                dict.fromkeys(self._is_wildcard, 1), wildcard_count
            )
            circuit.add_clause(-has_as_many, build_is_below(circuit, self._rank, max_rank + 1))

    def _get_max_ranks(self) -> list[int]:
        config = self._schema.network.config
        return [get_max_rank(config, count) for count in range(config.tape_count + 1)]

    def _bind_machine(self, space: ContextSpace) -> None:
        """Find the regular states of the machine of `space`, and constrain the others."""
        self._reference_rules = space.reference.encode_rules()
        self._is_regular = np.zeros(len(self._schema.states), bool)
        if self._schema.policy == "six":
            self._priority_order = sort_by_priority(self._schema.rules)
            self._indexed_rules = self._schema.rules[self._priority_order]
            if not space.retrieval.is_first_match_search(self._priority_order):
                raise InconclusiveError("the rule index does not retrieve the first matching token")
            self._is_regular = self._find_regular_states()
        self.unconstrained_states = set(range(space.state_count))
        for state in np.flatnonzero(~self._is_regular[: space.state_count]).tolist():
            self.constrain_state(state)
        # Where a regular state retrieves no token, no rule of the reference matches.
        is_irregular = [
            build_is_number(self._circuit, self._state, state)
            for state in range(space.state_count)
            if not self._is_regular[state]
        ]
        self._circuit.add_clause(self._has_regular_token, -self.applies, *is_irregular)

    def _find_regular_states(self) -> NDArray[np.bool_]:  # [states]
        """Return which states' tokens are, exactly and in order, those of the reference's rules.

        Only their ranks are free, within the range that `_constrain_fields` allows.
        """
        schema = self._schema
        actual = self._indexed_rules
        expected = self._reference_rules
        actual_counts, expected_counts = (
            np.bincount(rules["state"], minlength=len(schema.states))
            for rules in (actual, expected)
        )
        is_regular: NDArray[np.bool_] = actual_counts == expected_counts
        is_compared = is_regular[actual["state"]]
        actual = actual[is_compared]
        expected = expected[is_regular[expected["state"]]]
        expected["rank"] = actual["rank"]
        max_ranks = np.take(self._get_max_ranks(), (expected["symbol"] == ANY).sum(axis=1))
        tokens = schema.tokens[1 + self._priority_order[is_compared]]
        is_correct = (tokens == build_rule_tokens(schema.network, expected)[1:]).all(axis=1)
        is_correct &= (actual == expected) & (actual["rank"] >= 1) & (actual["rank"] <= max_ranks)
        is_regular[actual["state"][~is_correct]] = False
        return is_regular

    def _select_first_match(self, is_current: Literal, rules: Rules) -> list[Literal]:
        """Return, for each of one state's `rules`, whether it is the first that matches."""
        circuit = self._circuit
        has_matched = FALSE
        selections = []
        for pattern in rules["symbol"].tolist():
            matches = circuit.build_and(
                build_is_number(circuit, read, symbol)
                for read, symbol in zip(self._read, pattern, strict=True)
                if symbol != ANY
            )
            selections.append(circuit.build_and([is_current, matches, -has_matched]))
            has_matched = circuit.build_or([has_matched, matches])
        return selections

    def _build_takes_step(self, rule: np.void) -> Literal:
        """Return whether the expected step is that of `rule`."""
        circuit = self._circuit
        conditions = [
            self.applies if rule["applies"] else -self.applies,
            build_is_number(circuit, self.next_state, int(rule["next_state"])),
        ]
        for tape, symbol in enumerate(rule["write"].tolist()):
            if symbol == ANY:
                conditions.append(self._keeps[tape])
            else:
                conditions.append(build_is_number(circuit, self.write[tape], symbol))
            conditions.append(build_is_number(circuit, self.move[tape], int(rule["move"][tape])))
        return circuit.build_and(conditions)

    def _build_has_token(self, rule: np.void) -> Literal:
        """Return whether the regular token is retrieved, with the rank and wildcards of `rule`."""
        conditions = [
            self._has_regular_token,
            build_is_number(self._circuit, self._rank, int(rule["rank"])),
        ]
        for field, _, flags in self._get_symbol_fields():
            pairs = zip(rule[field].tolist(), flags, strict=True)
            conditions += [is_any if symbol == ANY else -is_any for symbol, is_any in pairs]
        return self._circuit.build_and(conditions)

    def _build_regular_token(self) -> list[Value]:  # [d]
        """Return what `build_rule_tokens` returns, for the symbolic fields."""
        network = self._schema.network
        codebooks = build_field_codebooks(network)
        one = create_constant(1)
        bonus = create_constant(get_wildcard_bonus(network))
        rank_terms = [(convert_literal(is_wildcard), bonus) for is_wildcard in self._is_wildcard]
        values_by_kind = {
            "is_rule": [one],
            "state": look_up_row(codebooks["state"], self._state),
            "next_state": look_up_row(codebooks["next_state"], self.next_state),
            "move": [value for move in self.move for value in look_up_row(codebooks["move"], move)],
            "keep": list(map(convert_literal, self._keeps)),
            "applies": [convert_literal(self.applies)],
            "rank": [compute_float_sum([(convert_integer(self._rank), one), *rank_terms])],
        }
        for field, symbols, flags in self._get_symbol_fields():
            values_by_kind[field] = [
                compute_float_sum([(value, convert_literal(-is_any))])
                for symbol, is_any in zip(symbols, flags, strict=True)
                for value in look_up_row(codebooks[field], symbol)
            ]
        row = [ZERO] * network.model.layout.width
        for kind, values in values_by_kind.items():
            row[network.get_span(kind)] = values
        return row


def _find_state_rows(rules: Rules, state: int) -> slice:
    """Return the rows of `state` in `rules`, which are sorted by state."""
    return slice(bisect_left(rules["state"], state), bisect_right(rules["state"], state))
