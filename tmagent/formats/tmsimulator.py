"""Programs for turingmachinesimulator.com: a few headers, then two lines for each rule."""

import re
from typing import NamedTuple

from tmagent.errors import InputError, SourceLocation, suggest_name
from tmagent.formats.source_file import SourceFile, quote_excerpt
from tmagent.machine.model import Machine, Move, Rule

_MOVES: dict[str, Move] = {"<": "L", ">": "R", "-": "S"}
_HEADER_KEYS = ("name", "init", "accept")
_HEADER = re.compile(r"(\w++)\s*+:(.*)")
_HINT = "a rule is a line `state,read` and a line `next,write,move`, with a field for each tape"


class _Line(NamedTuple):
    """A line without its comment, or a header's value."""

    code: str
    location: SourceLocation

    @property
    def fields(self) -> list[str]:
        return [field.strip() for field in self.code.split(",")]


def read_machine(source: SourceFile) -> Machine:
    """Return the machine in `source`."""
    headers, lines = _classify_lines(source)
    tape_count = len(lines[0].fields) - 1 if lines else 1
    located_rules = [
        (_parse_rule(tape_count, condition, action), condition.location)
        for condition, action in zip(lines[::2], lines[1::2], strict=False)
    ]
    if len(lines) % 2:
        raise _create_error("this rule lacks its second line", lines[-1])
    if "init" not in headers:
        raise source.create_error("there is no start state", "add a line such as `init: q0`")
    start, start_location = headers["init"]
    if "," in start or not start:
        raise InputError("`init:` must name one state", start_location)
    accept_fields = headers["accept"].fields if "accept" in headers else []
    accept = list(dict.fromkeys(filter(None, accept_fields)))
    first_locations = {rule.state: location for rule, location in reversed(located_rules)}
    for state in accept:
        if state in first_locations:
            cause = f"the rules of {quote_excerpt(state)} never apply: entering it ends the run"
            source.emit_warning(cause, first_locations[state])
    if start not in first_locations and start not in accept:
        cause = f"the start state {quote_excerpt(start)} has no rules, so every input is rejected"
        source.emit_warning(cause, start_location, suggest_name(start, first_locations))
    name = headers["name"].code if "name" in headers else ""
    return source.build_machine(
        located_rules, name, tapes=tape_count, start=start, accept=accept, stuck="reject"
    )


def _classify_lines(source: SourceFile) -> tuple[dict[str, _Line], list[_Line]]:
    """Return the headers' values by key, and the lines of the rules."""
    headers: dict[str, _Line] = {}
    lines: list[_Line] = []
    for code, location in source.iter_code_lines("//"):
        header = _HEADER.match(code)
        if header and (key := header[1].lower()) in _HEADER_KEYS:
            value = header[2].strip()
            first = headers.setdefault(key, _Line(value, location))
            if first.code != value and key != "name":
                cause = f"`{key}:` was already given on line {first.location.line}"
                raise InputError(cause, location, "keep one machine in each file")
        elif "," in code:
            lines.append(_Line(code, location))
            source.check_limit(len(lines) // 2)
        elif header:
            cause = f"turingmachinesimulator.com has no header {quote_excerpt(header[1])}"
            raise InputError(cause, location, "its headers are name, init and accept")
        else:
            hint = f"only // opens a comment; {_HINT}"
            raise InputError("this is neither a header nor a rule", location, hint)
    return headers, lines


def _parse_rule(tape_count: int, condition: _Line, action: _Line) -> Rule:
    state, *read = condition.fields
    target, *effects = action.fields
    write = effects[:tape_count]
    moves = effects[tape_count:]
    for line, symbols, expected_count in (
        (condition, read, tape_count + 1),
        (action, write, 2 * tape_count + 1),
    ):
        fields = line.fields
        if len(fields) != expected_count:
            cause = f"this line has {len(fields)} fields, but with {tape_count} tape(s) it needs"
            raise _create_error(f"{cause} {expected_count}", line, condition)
        if not fields[0]:
            raise _create_error("the state is missing", line)
        for symbol in symbols:
            if len(symbol) != 1:
                cause = f"the symbol {quote_excerpt(symbol)} is not one character (the blank is _)"
                raise _create_error(cause, line)
    for move in moves:
        if move not in _MOVES:
            raise _create_error(f"{quote_excerpt(move)} is not a move, which is <, > or -", action)
    return Rule(state, tuple(read), target, tuple(write), tuple(_MOVES[move] for move in moves))


def _create_error(cause: str, *lines: _Line) -> InputError:
    """Return an error on the first of `lines`, unless one is a comment with the wrong mark."""
    for code, location in lines:
        if code[0] in "#;%" and " " in code.partition(",")[0].rstrip():
            return InputError("only // opens a comment", location)
    return InputError(cause, lines[0].location, _HINT)
