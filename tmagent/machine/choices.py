"""A nondeterministic machine as a deterministic one that reads its choices from one more tape."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product
from math import prod

from tmagent.errors import InputError
from tmagent.machine.model import MAX_RULES, MAX_TAPES, Machine
from tmagent.machine.rule import Pattern, Rule, group_by_state

_FIRST_CHOICE_CODE = ord("①")
_MAX_COMPARISONS = 20 * MAX_RULES


def add_choice_tape(machine: Machine) -> Machine:
    """Return `machine` with a last tape that selects among its rules, or itself if it needs none.

    Where several rules apply, the last tape's symbol selects one, and that head moves right. A
    blank there selects the first.

    Raises:
        InputError: The result would exceed the limit on tapes or rules.
    """
    if not machine.nondeterministic or machine.choices:
        return machine
    if machine.tapes == MAX_TAPES:
        raise InputError(f"a nondeterministic machine has at most {MAX_TAPES - 1} tapes")
    alternatives = {
        state: _group_alternatives(state_rules)
        for state, state_rules in group_by_state(dict.fromkeys(machine.rules)).items()
    }
    branch_counts = {
        state: max(map(len, rules_by_read.values()))
        for state, rules_by_read in alternatives.items()
    }
    choice_count = max(branch_counts.values(), default=1)
    choices = [chr(_FIRST_CHOICE_CODE + index) for index in range(choice_count)]
    branching_states = {state for state, count in branch_counts.items() if count > 1}
    if choice_count * sum(len(alternatives[state]) for state in branching_states) > MAX_RULES:
        raise InputError(f"with its choices, the machine exceeds the limit of {MAX_RULES:,} rules")
    selectors = [(0, machine.blank), *enumerate(choices)]
    line_by_rule = dict(zip(machine.rules, machine.lines, strict=False))
    rules = []
    lines = []
    for state, rules_by_read in alternatives.items():
        # In a state that branches every rule names its choice, so specific rules keep priority.
        state_selectors = selectors if state in branching_states else [(0, None)]
        for (read, candidates), (index, symbol) in product(rules_by_read.items(), state_selectors):
            rule = candidates[min(index, len(candidates) - 1)]
            is_choice = len(candidates) > 1
            target = None if is_choice and index >= len(candidates) else rule.next
            move = (*rule.move, "R" if is_choice else "S")
            rules.append((state, (*read, symbol), target, (*rule.write, None), move))
            lines.append(line_by_rule.get(rule, 0))
    symbols = *machine.alphabet[1:], *choices
    extended = machine.replace(
        tapes=machine.tapes + 1, rules=rules, symbols=symbols, choices=choices
    )
    return extended.set_lines(lines if machine.lines else ())


def _group_alternatives(rules: Sequence[Rule]) -> dict[Pattern, list[Rule]]:
    """Return, for each pattern that one state's `rules` read, the most specific matching ones."""
    rules_by_read = defaultdict(list)
    for rule in rules:
        rules_by_read[rule.read].append(rule)
    wildcard_masks = {tuple(symbol is None for symbol in read) for read in rules_by_read}
    if len(wildcard_masks) > len(set(map(sum, wildcard_masks))):
        # Patterns such as a,* and *,b overlap, so each combination becomes a pattern of its own.
        columns = [dict.fromkeys([*column, None]) for column in zip(*rules_by_read, strict=True)]
        if prod(map(len, columns)) * len(rules) > _MAX_COMPARISONS:
            cause = f"the wildcards of state {rules[0].state!r} overlap in too many ways"
            raise InputError(cause, hint="spread its rules over more states")
        rules_by_read.clear()
        for read in product(*columns):
            rules_by_read[read] = _find_most_specific(rules, read)
    # A gap is not an alternative to a real rule.
    return {
        read: [rule for rule in candidates if rule.next is not None] or candidates[:1]
        for read, candidates in rules_by_read.items()
        if candidates
    }


def _find_most_specific(rules: Iterable[Rule], read: Pattern) -> list[Rule]:
    matching_rules = [rule for rule in rules if rule.matches_symbols(read)]
    specificity = max((rule.specificity for rule in matching_rules), default=0)
    return [rule for rule in matching_rules if rule.specificity == specificity]
