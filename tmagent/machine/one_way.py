"""A machine with one-way tapes, as an ordinary machine that takes exactly the same steps.

A rule has to know whether a head is on its first cell. A marker on the tape itself would change
the tape, and finding a marker to the left of the input would take extra steps. So each tape gets a
marker tape, whose head makes the same moves and whose only mark is on the first cell.

The first step writes the marks. If the start state can be entered again, one more tape, whose head
never moves, records that the first step has been taken.

Where only the results must be the same, `add_end_marker` gives a far smaller machine.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product

from tmagent.errors import check_limit
from tmagent.machine.model import MAX_RULES, MAX_TAPES, Machine
from tmagent.machine.names import NameAllocator
from tmagent.machine.rule import Move, Pattern, Rule, create_gap, group_by_state

_MARK = "⊢"
_REJECT_STATE = "left_end"


def add_marker_tapes(machine: Machine) -> Machine:
    """Return `machine` with its `left_end` expressed by rules, or itself if that needs no change.

    Raises:
        InputError: The result would exceed the limit on tapes or rules.
    """
    if not machine.left_end or machine.marker_tapes:
        return machine
    builder = _RuleBuilder(machine)
    tape_count = machine.tapes + builder.added_tape_count
    subject = "with the tapes that mark its left ends, the machine has"
    check_limit(subject, tape_count, "tapes", MAX_TAPES - machine.nondeterministic)
    rules_by_state = group_by_state(machine.rules)
    patterns = {
        state: list(builder.iter_marker_patterns(state, state_rules))
        for state, state_rules in rules_by_state.items()
    }
    rule_count = sum(len(patterns[rule.state]) for rule in machine.rules)
    check_limit(subject, rule_count, "rules", MAX_RULES)
    rules = [
        builder.extend_rule(rule, markers)
        for rule in machine.rules
        for markers in patterns[rule.state]
    ]
    uses_reject_state = any(rule.next == builder.reject_state for rule in rules)
    extended = machine.replace(
        tapes=tape_count,
        marker_tapes=builder.added_tape_count,
        rules=rules,
        reject=(*machine.reject, builder.reject_state) if uses_reject_state else machine.reject,
    )
    located_rules = zip(machine.rules, machine.lines, strict=False)
    return extended.set_lines(line for rule, line in located_rules for _ in patterns[rule.state])


def add_end_marker(machine: Machine) -> Machine:
    """Return a machine with one two-way tape, and the verdicts and tapes of the one-way `machine`.

    It writes a marker left of the input, looks for the marker before each move left, and erases it
    at the end. `machine` must have one tape, and start on the first symbol of its input.
    """
    marker = NameAllocator(machine.alphabet).allocate(_MARK)
    state_names = NameAllocator(machine.states)
    verdicts: dict[str, str] = {}
    rules = []

    def add_rule(state: str, read: str | None, target: str, write: str | None, move: Move) -> None:
        rules.append(Rule(state, (read,), target, (write,), (move,)))

    @cache
    def build_exit(final_state: str, verdict: str) -> str:
        """Return the state that erases the marker, and then enters `final_state`."""
        verdicts[final_state] = verdict
        state = state_names.allocate(f"{final_state}.erase")
        add_rule(state, marker, final_state, machine.blank, "R")
        add_rule(state, None, state, None, "L")
        return state

    def resolve_target(state: str) -> str:
        verdict = machine.final_states.get(state)
        return build_exit(state, verdict) if verdict else state

    @cache
    def build_left_move(target: str, write: str | None) -> str:
        """Return the state that looks left of the head, and then writes and moves if it may."""
        look_state, inner_state, end_state = (
            state_names.allocate(f"{target}.{suffix}") for suffix in ("look", "move", "end")
        )
        add_rule(look_state, None, inner_state, None, "R")
        add_rule(inner_state, None, target, write, "L")
        if machine.left_end == "stay":
            add_rule(look_state, marker, end_state, None, "R")
            add_rule(end_state, None, target, write, "S")
        else:
            add_rule(look_state, marker, build_exit(reject_state, "reject"), None, "S")
        return look_state

    start_state, mark_state, stuck_state, reject_state = map(
        state_names.allocate, ("start", "mark", "stuck", _REJECT_STATE)
    )
    add_rule(start_state, None, mark_state, None, "L")
    add_rule(mark_state, None, resolve_target(machine.start), marker, "R")
    rules_by_state = group_by_state(machine.rules)
    for state in machine.states:
        if state in machine.final_states:
            continue
        state_rules = rules_by_state.get(state, ())
        stuck_reads = dict.fromkeys([None, *(rule.read[0] for rule in state_rules)])
        for rule in state_rules:
            if rule.next is None:
                continue
            stuck_reads.pop(rule.read[0], None)
            target = resolve_target(rule.next)
            if rule.move[0] == "L":
                add_rule(state, rule.read[0], build_left_move(target, rule.write[0]), None, "L")
            else:
                rules.append(rule._replace(next=target))
        for read in stuck_reads:
            add_rule(state, read, build_exit(stuck_state, machine.stuck_verdict), None, "S")
    check_limit("with a marker for its left end, the machine has", len(rules), "rules", MAX_RULES)
    final_states = {
        verdict: [state for state in verdicts if verdicts[state] == verdict]
        for verdict in ("accept", "reject", "halt")
    }
    return machine.replace(
        start=start_state, rules=rules, stuck=machine.stuck_verdict, left_end=None, **final_states
    )


class _RuleBuilder:
    """Extends the rules of one machine to the added tapes."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._mark = NameAllocator([machine.blank]).allocate(_MARK)
        self._has_started_flag = any(rule.next == machine.start for rule in machine.rules)
        self.added_tape_count = machine.tapes + self._has_started_flag
        self.reject_state = NameAllocator(machine.states).allocate(_REJECT_STATE)

    def iter_marker_patterns(self, state: str, rules: Sequence[Rule]) -> Iterator[Pattern]:
        """Yield the patterns on the added tapes that the `rules` of `state` must tell apart.

        All rules of a state get the same patterns, which keeps their order of specificity.
        """
        machine = self._machine
        options: list[Pattern] = [
            (machine.blank, self._mark) if "L" in moves else (None,)
            for moves in zip(*(rule.move for rule in rules), strict=True)
        ]
        if state == machine.start:
            yield (machine.blank,) * self.added_tape_count  # the first step
            if not self._has_started_flag:
                return
        if self._has_started_flag:
            options.append((self._mark if state == machine.start else None,))
        yield from product(*options)

    def extend_rule(self, rule: Rule, markers: Pattern) -> Rule:
        """Return what `rule` does where the added tapes read `markers`."""
        machine = self._machine
        read = rule.read + markers
        gap = create_gap(rule.state, read)
        if rule.next is None:
            return gap
        is_first_step = rule.state == machine.start and set(markers) == {machine.blank}
        moves: tuple[Move, ...] = tuple(
            "S" if move == "L" and (is_first_step or marker == self._mark) else move
            for move, marker in zip(rule.move, markers, strict=False)
        )
        if moves != rule.move and machine.left_end == "reject":
            # There is no next configuration. A gap says so, if that makes the machine reject.
            rejects = machine.stuck_verdict == "reject"
            return gap if rejects else gap._replace(next=self.reject_state)
        write = rule.write + (self._mark if is_first_step else None,) * self.added_tape_count
        flag_move: tuple[Move, ...] = ("S",) if self._has_started_flag else ()
        return Rule(rule.state, read, rule.next, write, moves + moves + flag_move)
