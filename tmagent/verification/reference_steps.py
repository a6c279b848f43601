"""The reference interpreter's transition function on ids. It does not use the compiled rules."""

from collections.abc import Sequence
from itertools import count

import numpy as np

from tmagent.compiler.rules import ANY, STAY, Rules, get_rule_dtype
from tmagent.machine.model import MOVES, Machine, Rule
from tmagent.machine.reference import TransitionTable


class ReferenceSteps:
    """A state's id is its index in `states`, and a symbol's id is its index in the alphabet."""

    def __init__(self, machine: Machine, states: Sequence[str]) -> None:
        self._machine = machine
        self._table = TransitionTable(machine)
        self._states = states
        self.state_ids = {state: index for index, state in enumerate(states)}
        self.symbol_ids = {symbol: index for index, symbol in enumerate(machine.alphabet)}

    def get_step(self, state: int, read: Sequence[int]) -> list[int]:
        """Return whether a rule applies, the next state, each tape's write and each tape's move.

        Where no rule applies, the step keeps the state and the symbols, and no head moves.
        """
        symbols = tuple(map(self._machine.alphabet.__getitem__, read))
        transition = self._table.get_transition(self._states[state], symbols)
        if transition is None or self._states[state] in self._machine.final_states:
            return [0, state, *read, *[STAY] * len(read)]
        write = map(self.symbol_ids.__getitem__, transition.write)
        move = map(MOVES.index, transition.move)
        return [1, self.state_ids[transition.next_state], *write, *move]

    def encode_rules(self) -> Rules:
        """Return the rules by state, in such an order that `get_step` takes the first that matches.

        A gap has the step that `get_step` gives where no rule applies. Every rank is 0.
        """
        machine = self._machine
        symbol_ids = dict(zip((None, *machine.alphabet), count(ANY)))
        records = []
        for rule in self._list_reachable_rules():
            state = self.state_ids[rule.state]
            read = [symbol_ids[symbol] for symbol in rule.read]
            if rule.next is None:
                records.append((read, read, [STAY] * machine.tapes, state, state, 0, 0))
                continue
            pairs = zip(read, rule.write, strict=True)
            write = [old if new is None else symbol_ids[new] for old, new in pairs]
            move = list(map(MOVES.index, rule.move))
            records.append((read, write, move, state, self.state_ids[rule.next], 1, 0))
        return np.array(records, get_rule_dtype(machine.tapes))

    def _list_reachable_rules(self) -> list[Rule]:
        """Return one rule for each condition that can be the most specific match."""
        machine = self._machine
        rules_by_state: dict[str, dict[object, Rule]] = {state: {} for state in self._states}
        for rule in machine.rules:
            rules_by_read = rules_by_state[rule.state]
            # Among equal conditions, `TransitionTable` takes the first with a wildcard, or else
            # the last.
            if rule.read not in rules_by_read or None not in rule.read:
                rules_by_read[rule.read] = rule
        rules = []
        for state, rules_by_read in rules_by_state.items():
            if machine.tapes == 1 and len(rules_by_read) > len(machine.alphabet):
                del rules_by_read[None,]  # every symbol has a rule of its own
            if state not in machine.final_states:
                rules += sorted(rules_by_read.values(), key=lambda rule: -rule.specificity)
        return rules
