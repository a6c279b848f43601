"""Programs for Anthony Morphett's simulator: `state read write direction next`, one to a line."""

import re
from collections import defaultdict

from tmagent.errors import InputError, SourceLocation
from tmagent.formats.source_file import LocatedRule, SourceFile, quote_excerpt
from tmagent.machine.model import MAX_RULES, Machine, Move, Rule

_START_STATE = "0"
_WILDCARD = "*"
_MOVES: dict[str, Move] = {"l": "L", "r": "R", "*": "S"}
_INPUT_MARK = "$INITIAL_TAPE:"
# Other simulators have the same five fields, but declare what is fixed in Morphett's.
_SETTING = re.compile(
    r"\s*+(#!\s*+\w++\s|[^\w;]*+(start|init|blank|empty|accept|reject|final|halt)[\w -]*+[:=])",
    re.IGNORECASE,
)
_HINT = "a rule is: state, symbol read, symbol written, l or r or *, next state; ; opens a comment"


def read_machine(source: SourceFile) -> Machine:
    """Return the machine in `source`, with the wildcard state's rules copied to each state."""
    located_rules = _parse_rules(source)
    rules_by_state: dict[str, list[LocatedRule]] = defaultdict(list)
    for rule, location in located_rules:
        rules_by_state[rule.state].append((rule, location))
    targets = [str(rule.next) for rule, _ in located_rules]
    states = dict.fromkeys([_START_STATE, *rules_by_state, *targets])
    states.pop(_WILDCARD, None)
    fallback_rules = rules_by_state[_WILDCARD]
    if not rules_by_state[_START_STATE] and not fallback_rules:
        rule, location = located_rules[0]
        cause = f"this looks like another simulator's dialect: state {_START_STATE} has no rules"
        hint = f"if it is Morphett's, rename {quote_excerpt(rule.state)} to {_START_STATE}"
        raise InputError(cause, location, hint)
    expanded_rules: list[LocatedRule] = []
    for state in states:
        if _is_halting(state):
            continue
        # A state falls back on the wildcard state's rules for the symbols that it does not read.
        own_reads = {rule.read for rule, _ in rules_by_state[state]}
        inherited = [entry for entry in fallback_rules if entry[0].read not in own_reads]
        for rule, location in rules_by_state[state] + ([] if (None,) in own_reads else inherited):
            target = state if rule.next == _WILDCARD else rule.next
            expanded_rules.append((rule._replace(state=state, next=target), location))
        source.check_limit(len(expanded_rules), MAX_RULES, "rules, with * expanded for each state")
    return source.build_machine(
        expanded_rules,
        start=_START_STATE,
        halt=list(filter(_is_halting, states)),
        stuck="halt",
        input=_find_default_input(source),
        input_style="morphett",
    )


def _is_halting(state: str) -> bool:
    return state[:4].lower() == "halt"


def _parse_rules(source: SourceFile) -> list[LocatedRule]:
    """Return the rules, with `*` for a state left as it is.

    The site skips any other line. That is safe for a title or a separator, but a line that is meant
    as a rule belongs to another dialect or has a typo, and skipping it would change the result.
    """
    located_rules: list[LocatedRule] = []
    invalid_lines: list[tuple[list[str], SourceLocation]] = []
    for code, location in source.iter_code_lines(";"):
        fields = code.split()
        if fields[5:] == ["!"]:  # a breakpoint, which changes no result
            del fields[5]
        if not _find_error(fields):
            state, read, write, direction, target = fields
            read_symbol, write_symbol = (
                None if symbol == _WILDCARD else symbol for symbol in (read, write)
            )
            move = _MOVES[direction.lower()]
            rule = Rule(state, (read_symbol,), target, (write_symbol,), (move,))
            located_rules.append((rule, location))
        elif _SETTING.match(location.text or ""):
            cause = "this is another simulator's dialect: Morphett's has no such settings"
            hint = f"its start state is {_START_STATE}, and its blank is _"
            raise InputError(cause, location, hint)
        else:
            invalid_lines.append((fields, location))
        source.check_limit(len(located_rules) + len(invalid_lines))
    if not located_rules and not invalid_lines:
        raise source.create_error("there are no rules", _HINT)
    states = {state for rule, _ in located_rules for state in (rule.state, rule.next)}
    for fields, location in invalid_lines:
        if not located_rules or _is_meant_as_rule(fields, states):
            cause = f"this is another simulator's dialect, or a typo: {_find_error(fields)}"
            raise InputError(cause, location, _HINT)
    for fields, location in invalid_lines:
        source.emit_warning(
            f"line {location.line} is skipped: {_find_error(fields)}", location, _HINT
        )
    return located_rules


def _is_meant_as_rule(fields: list[str], states: set[str | None]) -> bool:
    """Return whether `fields` start with one of `states`, or have a direction where a rule does."""
    if fields[0].startswith(("#", "//", "%", "--")) and fields[0] not in states:
        return False  # a comment in another style, which that dialect skips too
    has_direction = len(fields) >= 5 and fields[3].lower() in _MOVES
    return has_direction or (len(fields) >= 3 and fields[0] in {*states, _START_STATE})


def _find_error(fields: list[str]) -> str | None:
    """Return why `fields` are not a rule, or None if they are one."""
    if len(fields) != 5:
        return f"a rule has 5 fields, not {len(fields)}"
    for symbol in fields[1:3]:
        if len(symbol) > 1:
            return f"the symbol {quote_excerpt(symbol)} is not one character"
    if fields[3].lower() not in _MOVES:
        return f"{quote_excerpt(fields[3])} is not a direction"
    return None


def _find_default_input(source: SourceFile) -> str:
    for line in reversed(source.lines):
        comment = line.partition(";")[2]
        if _INPUT_MARK in comment:
            return comment.partition(_INPUT_MARK)[2].strip()
    return ""
