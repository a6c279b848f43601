"""The reference interpreter: the meaning of a machine, used only to check the transformer."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from tmagent.errors import InputError
from tmagent.machine.model import FinalVerdict, Machine, Verdict
from tmagent.machine.one_way import add_marker_tapes
from tmagent.machine.rule import MOVES, Move, group_by_state


class Transition(NamedTuple):
    """What one step does, with wildcards resolved."""

    next_state: str
    write: tuple[str, ...]
    move: tuple[Move, ...]


class TransitionTable:
    """A machine's transition function."""

    def __init__(self, machine: Machine) -> None:
        self._rules_by_condition = {(rule.state, rule.read): rule for rule in machine.rules}
        wildcard_rules = [rule for rule in machine.rules if None in rule.read]
        wildcard_rules.sort(key=lambda rule: -rule.specificity)
        self._wildcard_rules = group_by_state(wildcard_rules)

    def get_transition(self, state: str, read: tuple[str, ...]) -> Transition | None:
        """Return the step from `state` on the symbols `read`, or None where no rule applies."""
        rule = self._rules_by_condition.get((state, read))
        if rule is None:
            candidates = self._wildcard_rules.get(state, ())
            rule = next(
                (candidate for candidate in candidates if candidate.matches_symbols(read)), None
            )
        if rule is None or rule.next is None:
            return None
        pairs = zip(read, rule.write, strict=True)
        write = tuple(old if new is None else new for old, new in pairs)
        return Transition(rule.next, write, rule.move)


class Interpreter:
    """One run of a machine, a step at a time. Every head starts on cell 0.

    Attributes:
        machine: The machine that is run, with its marker tapes if it is one-way.
        state: The current state.
        steps: The number of rules applied so far.
        heads: The position of each head.
        cells: For each tape, the symbols of the cells in use, by position.
    """

    def __init__(
        self,
        machine: Machine,
        input: str | None = None,
        oracles: Mapping[str, Callable[[str], str]] | None = None,
    ) -> None:
        """Start `machine` on `input`. Without `oracles`, the caller uses `write_answer`."""
        if machine.nondeterministic and not machine.choices:
            raise InputError(
                f"{machine.name} is nondeterministic, so it has no single run to follow"
            )
        symbols, head = machine.parse_input(input)
        self.machine = add_marker_tapes(machine)
        self.state = machine.start
        self.steps = 0
        self.heads = [0] * self.machine.tapes
        self.cells: list[dict[int, str]] = [{} for _ in self.heads]
        self.cells[0] = dict(enumerate(symbols, -head))
        self._table = TransitionTable(self.machine)
        self._oracle_names = dict(machine.queries)
        self._oracles = oracles

    @property
    def read(self) -> tuple[str, ...]:
        """The symbols under the heads."""
        pairs = zip(self.cells, self.heads, strict=True)
        return tuple(cells.get(head, self.machine.blank) for cells, head in pairs)

    @property
    def verdict(self) -> FinalVerdict | None:
        """The verdict if the run is over, otherwise None."""
        if self.state in self.machine.final_states:
            return self.machine.final_states[self.state]
        has_rule = self._table.get_transition(self.state, self.read) is not None
        return None if has_rule else self.machine.stuck_verdict

    @property
    def tapes(self) -> list[list[str | None]]:
        """Each tape without its outer blanks, with inner blanks as None."""
        tapes: list[list[str | None]] = []
        blank = self.machine.blank
        for cells in self.cells:
            marks = {position: symbol for position, symbol in cells.items() if symbol != blank}
            positions = range(min(marks, default=0), max(marks, default=-1) + 1)
            tapes.append([marks.get(position) for position in positions])
        return tapes

    def step(self) -> Transition | None:
        """Apply one rule and return its effect, or return None if the run is over."""
        final_states = self.machine.final_states
        if self.state in final_states:
            return None
        transition = self._table.get_transition(self.state, self.read)
        if transition is None:
            return None
        for tape, cells in enumerate(self.cells):
            cells[self.heads[tape]] = transition.write[tape]
            self.heads[tape] += MOVES.index(transition.move[tape]) - 1
        changed_state = transition.next_state != self.state
        self.state = transition.next_state
        self.steps += 1
        is_query_state = self.state in self._oracle_names and self.state not in final_states
        if changed_state and is_query_state and self._oracles is not None:
            oracle = self._oracles[self._oracle_names[self.state]]
            self.write_answer(oracle(self.machine.join_symbols(self.tapes[-1])))
        return transition

    def write_answer(self, text: str) -> None:
        """Replace the last tape with an oracle's answer `text`, which starts under the head."""
        self.cells[-1] = dict(enumerate(self.machine.split_symbols(text), self.heads[-1]))

    def run(self, max_steps: int) -> Verdict:
        """Run until the machine ends or `steps` reaches `max_steps`, and return the verdict."""
        while self.steps < max_steps and self.step():
            pass
        return self.verdict or "limit"
