"""Reducing a machine with several tapes to one tape, by the construction in Sipser's textbook.

The tapes stand side by side, and the symbol under each head is replaced by a marked copy:

    ⊢ last tape # ... # second tape # first tape

The first tape is on the right, where it needs no end marker, so an input may contain blanks. One
simulated step is a pass to the right that reads the marked symbols, and a pass to the left that
writes and moves. If the first pass finds a head next to a separator, it inserts a blank there by
shifting everything on the left, and starts again. At the end only the first tape is kept.
"""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, count
from string import ascii_lowercase, ascii_uppercase, digits
from typing import Any, NamedTuple

from tmagent.errors import InputError, warn
from tmagent.machine.model import MAX_RULES, Machine
from tmagent.machine.names import NameAllocator
from tmagent.machine.one_way import add_end_marker, add_marker_tapes
from tmagent.machine.rule import Move, Rule, group_by_state

_CIRCLED = dict(
    zip(
        digits + ascii_uppercase + ascii_lowercase,
        "⓿❶❷❸❹❺❻❼❽❾" + "".join(map(chr, range(ord("Ⓐ"), ord("ⓩ") + 1))),
        strict=True,
    )
)
_FIRST_SPARE_CODE = 0x4E00  # the start of a large block of printable characters


class _Phase(NamedTuple):
    """A state of the one-tape machine.

    Attributes:
        method: The method of `_Reducer` that yields its actions.
        state: The simulated state.
        arguments: What else it remembers.
    """

    method: Callable[..., Iterator[_Action]]
    state: str
    arguments: tuple[Any, ...] = ()


# The symbol read, the next phase or final state, the symbol written and the move. None is `*`.
type _Action = tuple[str | None, _Phase | str, str | None, Move]
type _Update = tuple[str | None, Move]  # what a simulated rule does on one tape


def reduce_to_one_tape(machine: Machine) -> Machine:
    """Return a machine with one two-way tape, and the same verdict and first tape on each input.

    A run of t steps on n symbols becomes one of O(t · (t + n)) steps. A machine that already has
    one two-way tape is returned as it is.

    Args:
        machine: The machine to reduce. It may be nondeterministic.

    Raises:
        InputError: The machine calls an oracle, or the result would exceed the limit on rules.
    """
    if machine.left_end and machine.tapes == 1 and machine.input_style == "plain":
        return add_end_marker(machine.include_own_inputs())
    machine = add_marker_tapes(machine)
    if machine.tapes == 1:
        return machine
    if machine.queries:
        raise InputError("a machine that calls an oracle cannot be reduced to one tape")
    if machine.input_style == "morphett":
        cause = "with `input-style: morphett` an input can extend left of the head"
        raise InputError(f"{cause}, where the other tapes would be", hint="remove that header")
    machine = machine.include_own_inputs()
    if not machine.input_alphabet and any(rule.read[0] is None for rule in machine.rules):
        hint = "if inputs have others, list them under `input-alphabet:`"
        warn("on one tape, * reads only the symbols that the machine has now", hint=hint)
    return _Reducer(machine).build_machine()


class _Reducer:
    """Generates the reachable states of the one-tape machine. Each phase is one method."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._rules_by_state = group_by_state(dict.fromkeys(machine.rules))
        self._used_symbols = set(machine.alphabet)
        self._spare_symbols = map(chr, count(_FIRST_SPARE_CODE))
        self._left_marker = self._allocate_symbol("⊢⊦")
        self._separator = self._allocate_symbol("#§")
        self._marked = {
            symbol: self._allocate_symbol("◯" if symbol == machine.blank else _CIRCLED.get(symbol))
            for symbol in machine.alphabet
        }
        self._state_names = NameAllocator(machine.states)
        self._stuck_state = self._state_names.allocate("stuck")
        self._verdicts = machine.final_states | {self._stuck_state: machine.stuck_verdict}

    def _allocate_symbol(self, preferred: str | None) -> str:
        """Return an unused character. A longer symbol would change how inputs are split."""
        candidates = chain(preferred or "", self._spare_symbols)
        symbol = next(symbol for symbol in candidates if symbol not in self._used_symbols)
        self._used_symbols.add(symbol)
        return symbol

    def build_machine(self) -> Machine:
        start = _Phase(self._start_run, self._machine.start)
        names = {start: self._state_names.allocate("start")}
        pending_phases = deque([start])
        rules = []
        while pending_phases:
            phase = pending_phases.popleft()
            for read, target, write, move in phase.method(phase.state, *phase.arguments):
                if isinstance(target, _Phase) and target not in names:
                    verb = target.method.__name__.split("_")[1]
                    name = f"{target.state}.{verb}"
                    names[target] = self._state_names.allocate(name)
                    pending_phases.append(target)
                next_state = names[target] if isinstance(target, _Phase) else target
                rules.append(Rule(names[phase], (read,), next_state, (write,), (move,)))
            if len(rules) > MAX_RULES:
                cause = f"on one tape, the machine exceeds the limit of {MAX_RULES:,} rules"
                raise InputError(cause, hint="the rules grow with states × symbols²")
        targets = {rule.next for rule in rules}
        final_states = {
            verdict: [
                state
                for state in self._verdicts
                if self._verdicts[state] == verdict and state in targets
            ]
            for verdict in ("accept", "reject", "halt")
        }
        return self._machine.replace(
            tapes=1,
            start=names[start],
            rules=rules,
            stuck=self._machine.stuck_verdict,
            symbols=(),
            choices=(),
            left_end=None,
            marker_tapes=0,
            **final_states,
        )

    def _start_run(self, state: str) -> Iterator[_Action]:
        """Mark the first tape's head."""
        layout = [self._separator, self._marked[self._machine.blank]] * (self._machine.tapes - 1)
        for symbol, marked in self._marked.items():
            yield symbol, _Phase(self._create_tapes, state, tuple(layout)), marked, "L"

    def _create_tapes(self, state: str, *symbols: str) -> Iterator[_Action]:
        """Write the other tapes, which are `symbols` from right to left."""
        if symbols:
            yield None, _Phase(self._create_tapes, state, symbols[1:]), symbols[0], "L"
        else:
            yield None, self._get_first_phase(state), self._left_marker, "R"

    def _get_first_phase(self, state: str) -> _Phase:
        """Return the phase of `state` that starts just right of the left marker."""
        if state in self._verdicts:
            return _Phase(self._erase_tapes, state, (self._machine.tapes - 1, True))
        rules = tuple(self._rules_by_state.get(state, ()))
        return _Phase(self._enter_tape, state, (self._machine.tapes - 1, rules))

    def _rewind_head(self, state: str) -> Iterator[_Action]:
        yield self._left_marker, self._get_first_phase(state), None, "R"
        yield None, _Phase(self._rewind_head, state), None, "L"

    def _enter_tape(self, state: str, tape: int, rules: tuple[Rule, ...]) -> Iterator[_Action]:
        """On the leftmost cell of `tape`, where its head must not be."""
        for marked in self._marked.values():
            yield marked, _Phase(self._shift_cells, state, (self._machine.blank,)), None, "L"
        yield None, _Phase(self._read_symbol, state, (tape, rules)), None, "R"

    def _read_symbol(self, state: str, tape: int, rules: tuple[Rule, ...]) -> Iterator[_Action]:
        """Find the head of `tape`. `rules` are those that match on the tapes read so far."""
        for symbol, marked in self._marked.items():
            matching = tuple(rule for rule in rules if rule.read[tape] in (None, symbol))
            if matching and tape > 0:
                yield marked, _Phase(self._leave_head, state, (tape, matching)), None, "R"
                continue
            specificity = max((rule.specificity for rule in matching), default=0)
            applicable = [rule for rule in matching if rule.specificity == specificity]
            applicable = [rule for rule in applicable if rule.next is not None]
            # Rules of a deterministic machine that apply together do the same.
            for rule in applicable if self._machine.nondeterministic else applicable[:1]:
                updates = tuple(zip(rule.write, rule.move, strict=True))
                yield self._apply_update(str(rule.next), symbol, updates)
            if not applicable:
                yield marked, _Phase(self._rewind_head, self._stuck_state), None, "L"
        yield self._separator, _Phase(self._enter_tape, state, (tape, rules)), None, "R"
        yield None, _Phase(self._read_symbol, state, (tape, rules)), None, "R"

    def _leave_head(self, state: str, tape: int, rules: tuple[Rule, ...]) -> Iterator[_Action]:
        """On the cell right of the head of `tape`, where a separator must not be."""
        yield self._separator, _Phase(self._shift_cells, state, (self._machine.blank,)), None, "L"
        yield None, _Phase(self._read_symbol, state, (tape - 1, rules)), None, "R"

    def _shift_cells(self, state: str, carried: str) -> Iterator[_Action]:
        """Write `carried`, and carry the symbol that it replaces one cell to the left."""
        if carried == self._left_marker:
            yield None, self._get_first_phase(state), carried, "R"
            return
        for symbol in (*self._marked, *self._marked.values(), self._separator, self._left_marker):
            yield symbol, _Phase(self._shift_cells, state, (symbol,)), carried, "L"

    def _apply_update(self, state: str, symbol: str, updates: tuple[_Update, ...]) -> _Action:
        """Return the action that applies the first of `updates` to a head that is on `symbol`."""
        (write, move), *remaining = updates
        written = symbol if write is None else write
        if move == "S":
            target = self._get_write_phase(state, tuple(remaining))
            return self._marked[symbol], target, self._marked[written], "L"
        return self._marked[symbol], _Phase(self._mark_head, state, tuple(remaining)), written, move

    def _get_write_phase(self, state: str, updates: tuple[_Update, ...]) -> _Phase:
        if all(update == (None, "S") for update in updates):
            return _Phase(self._rewind_head, state)
        return _Phase(self._write_symbol, state, updates)

    def _write_symbol(self, state: str, *updates: _Update) -> Iterator[_Action]:
        """Find the next head to the left, and apply the first of `updates` there."""
        for symbol in self._marked:
            yield self._apply_update(state, symbol, updates)
        yield None, _Phase(self._write_symbol, state, updates), None, "L"

    def _mark_head(self, state: str, *updates: _Update) -> Iterator[_Action]:
        """Mark the cell that a head has moved to."""
        for symbol, marked in self._marked.items():
            yield symbol, self._get_write_phase(state, updates), marked, "L"

    def _erase_tapes(
        self, state: str, separator_count: int, is_at_start: bool
    ) -> Iterator[_Action]:
        """Erase the left marker and the other tapes, which end after `separator_count`."""
        blank = self._machine.blank
        same_phase = _Phase(self._erase_tapes, state, (separator_count, False))
        if is_at_start:
            yield None, same_phase, None, "L"
            return
        next_phase = _Phase(self._erase_tapes, state, (separator_count - 1, False))
        if separator_count == 1:
            next_phase = _Phase(self._unmark_head, state)
        yield self._separator, next_phase, blank, "R"
        yield None, same_phase, blank, "R"

    def _unmark_head(self, state: str) -> Iterator[_Action]:
        """Find the first tape's head, and end there."""
        for symbol, marked in self._marked.items():
            yield marked, state, symbol, "S"
        yield None, _Phase(self._unmark_head, state), None, "R"
