"""The format of a reply: its JSON schema, and parsing it from free text."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from tmagent.client import Json, Reply
from tmagent.compiler.schema import Action
from tmagent.errors import InputError
from tmagent.machine.model import MOVES, Machine

_VERDICTS = "accept", "reject", "halt", "limit"
_MAX_OBJECT_STARTS = 1000  # opening braces tried, from the end of a reply
_DECODER = json.JSONDecoder(parse_int=str)  # models write the symbol "1" as 1


class Answer(NamedTuple):
    """The result of a run: the first tape without its outer blanks, and the verdict."""

    tape: tuple[str, ...]
    verdict: str


def create_answer(tape: Sequence[str | None], verdict: str, blank: str) -> Answer:
    """Return an `Answer` with the outer blanks of `tape` removed. None also stands for `blank`."""
    symbols = [blank if symbol is None else symbol for symbol in tape]
    nonblank_cells = [cell for cell, symbol in enumerate(symbols) if symbol != blank]
    if not nonblank_cells:
        return Answer((), verdict)
    return Answer(tuple(symbols[nonblank_cells[0] : nonblank_cells[-1] + 1]), verdict)


def build_step_schema(machine: Machine, window: int | None) -> Json:
    """Return the JSON schema of one step or, with a `window`, of up to that many steps."""

    def build_per_tape_schema(names: Sequence[str]) -> Json:
        if machine.tapes == 1:
            return _build_enum_schema(names)
        return _build_array_schema(names) | {"minItems": machine.tapes, "maxItems": machine.tapes}

    step = _build_object_schema(
        next_state={"anyOf": [_build_enum_schema(machine.states), {"type": "null"}]},
        write=build_per_tape_schema(machine.alphabet),
        move=build_per_tape_schema(MOVES),
        next_read=build_per_tape_schema(machine.alphabet),
    )
    if not window:
        return step
    steps = {"type": "array", "items": step, "minItems": 1, "maxItems": window}
    return _build_object_schema(steps=steps)


def build_answer_schema(machine: Machine) -> Json:
    """Return the JSON schema of an `Answer`."""
    return _build_object_schema(
        tape=_build_array_schema(machine.alphabet), verdict=_build_enum_schema(_VERDICTS)
    )


def get_final_text(reply: Reply) -> str:
    """Return the text of `reply` in which to look for the answer.

    A reply that was cut off may be reasoning that has no delimiters, with a draft in it. It counts
    only if it is one whole JSON value, as when constrained decoding pads that with whitespace.
    """
    if reply.cut_off:
        try:
            json.loads(reply.answer)
        except ValueError, RecursionError:
            return ""
    return reply.answer


def decode_actions(text: str, window: int | None) -> tuple[Action, ...]:
    """Return the steps in `text`, up to the first malformed one, and at most `window` or one."""
    reply = find_last_object(text, "steps" if window else "next_state")
    steps = reply.get("steps") if window else [reply]
    actions = []
    for step in steps[:window] if isinstance(steps, list) else ():
        action = _decode_action(step)
        if action is None:
            break
        actions.append(action)
    return tuple(actions)


def _decode_action(step: object) -> Action | None:
    if not isinstance(step, dict) or "next_state" not in step:
        return None
    if step["next_state"] is None:
        return Action(None)
    write, move, next_read = (
        tuple(value) if isinstance(value, list) else (value,)
        for value in (step.get("write"), step.get("move"), step.get("next_read"))
    )
    if not all(isinstance(name, str) for name in (step["next_state"], *write, *move, *next_read)):
        return None
    return Action(step["next_state"], write, tuple(map(str.upper, move)), next_read)


def parse_actions(machine: Machine, window: int | None, text: str) -> tuple[Action, ...]:
    """Return the steps in `text`, up to the first that is malformed or is not for `machine`."""
    actions = decode_actions(text, window)
    for index, action in enumerate(actions):
        if not _is_valid_action(machine, action):
            return actions[:index]
    return actions


def _is_valid_action(machine: Machine, action: Action) -> bool:
    return action.next_state is None or (
        action.next_state in machine.states
        and len(action.write) == len(action.move) == len(action.next_read) == machine.tapes
        and all(symbol in machine.alphabet for symbol in action.write + action.next_read)
        and all(move in MOVES for move in action.move)
    )


def parse_answer(machine: Machine, text: str) -> Answer | None:
    """Return the answer in `text`, or None if it has none or names an unknown symbol."""
    reply = find_last_object(text, "verdict")
    verdict = str(reply.get("verdict")).lower()
    tape = reply.get("tape")
    symbols = parse_symbols(machine, tape) if isinstance(tape, str) else tape
    if verdict not in _VERDICTS or not isinstance(symbols, list):
        return None
    if any(symbol not in machine.alphabet for symbol in symbols):
        return None
    return create_answer(symbols, verdict, machine.blank)


def parse_symbols(machine: Machine, text: str) -> list[str] | None:
    """Return the symbols of a model's `text`, or None if it is ambiguous."""
    try:
        return list(machine.split_symbols(text))
    except InputError:
        return None


def parse_query(arguments: str) -> object:
    """Return the query in the `arguments` of a tool call, or None."""
    return find_last_object(arguments, "query").get("query")


def find_last_object(text: str, key: str) -> Json:
    """Return the JSON object around the last use of `key` in `text`, or {} if that is malformed.

    Models draft before they answer, so an earlier object never replaces a malformed last one.
    """
    key_offsets = [match.start() for match in re.finditer(rf'"{key}"\s*:', text)]
    start = key_offset = max(key_offsets, default=0)
    for _ in range(min(text.count("{", 0, key_offset), _MAX_OBJECT_STARTS)):
        start = text.rindex("{", 0, start)
        with suppress(ValueError, RecursionError):
            candidate, end = _DECODER.raw_decode(text, start)
            if key in candidate and end > key_offset:
                return dict(candidate)
    return {}


def _build_enum_schema(names: Sequence[str]) -> Json:
    return {"type": "string", "enum": list(names)}


def _build_array_schema(names: Sequence[str]) -> Json:
    return {"type": "array", "items": _build_enum_schema(names)}


def _build_object_schema(**properties: object) -> Json:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }
