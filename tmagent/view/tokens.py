"""Descriptions of a context's tokens, and of the attention on them."""

from collections.abc import Iterable, Mapping

import numpy as np
from rich.text import Text

from tmagent.agent import Inspection
from tmagent.compiler.cells import unpack_symbol
from tmagent.compiler.schema import SlotValue
from tmagent.machine.model import Machine, Rule
from tmagent.transformer.model import Floats
from tmagent.view.text import escape_control_characters

ROLE_STYLES = {
    "input": "blue",
    "rule": "magenta",
    "cell": "cyan",
    "history": "cyan",
    "current": "yellow",
    "next": "green",
}
MIN_VISIBLE_ATTENTION = 0.005  # less would be displayed as 0%

_MAX_LISTED_NUMBERS = 6
_SHADES = "·░▒▓█"


def list_displayed_tapes(machine: Machine) -> list[int]:
    """Return the indices of the author's tapes and of any choice tape, but no marker tape."""
    tapes = list(range(machine.visible_tape_count))
    return [*tapes, machine.tapes - 1] if machine.choices else tapes


def format_value(value: SlotValue) -> str:
    """Return a slot's decoded `value`: a name, a number, or the start of an undecodable vector."""
    if isinstance(value, list):
        numbers = [f"{number:.3g}" for number in value[:_MAX_LISTED_NUMBERS]]
        if len(value) > _MAX_LISTED_NUMBERS:
            numbers.append("…")
        return f"[{' '.join(numbers)}]"
    if isinstance(value, str):
        return escape_control_characters(value) if value.strip() else repr(value)
    return str(value) if isinstance(value, int) else f"{value or 0:.6g}"


def format_values(values: Iterable[SlotValue]) -> str:
    """Join one value for each tape with commas. None is the wildcard `*`."""
    return ",".join("*" if value is None else format_value(value) for value in values)


def format_rule(rule: Rule | None) -> str:
    """Return `rule` as "STATE READ → NEXT WRITE MOVE". None is the token for no rule."""
    if rule is None:
        return "none matches"
    condition = f"{format_value(rule.state)} {format_values(rule.read)}"
    if not rule.next:
        return f"{condition} → no step"
    action = f"{format_value(rule.next)} {format_values(rule.write)} {format_values(rule.move)}"
    return f"{condition} → {action}"


def describe_token(inspection: Inspection, row: int) -> str:
    """Return what the token at index `row` of the inspected context holds."""
    schema = inspection.schema
    slots = inspection.decode(inspection.context[row])

    def get_tape_values(kind: str) -> list[SlotValue]:
        return [slots[name] for name in schema.network.config.get_slot_names(kind)]

    positions = get_tape_values("position")
    match inspection.roles[row]:
        case "input" if isinstance(positions[0], int):
            return f"{format_value(get_tape_values('symbol')[0])} at {positions[0] + 1}"
        case "rule" if schema.policy == "six":
            return format_rule(schema.context(inspection.ids).rule)
        case "rule":
            return format_rule(schema.decode_rule(1 + row - inspection.roles.index("rule")))
        case "history" if not slots["age"]:
            return "a step not yet taken"
        case "cell" | "history":
            symbols = get_tape_values("write")
            note = ""
            if slots["unwritten"] and isinstance(positions[0], int):
                # An unwritten cell's token is blank: the network reads input from an input token.
                parts = schema.parts(inspection.ids)
                symbol_id = unpack_symbol(int(parts.cells[0, positions[0] - parts.start[0]]))
                symbols[0] = schema.symbols[symbol_id]
                note = " (input)" if symbol_id else " (unwritten)"
            return f"{format_values(symbols)} at {format_values(positions)}{note}"
        case "current":
            context = schema.context(inspection.ids)
            read = format_values(context.read)
            return f"{format_value(context.state)} reads {read} at {format_values(context.heads)}"
    return "empty"


def describe_output(inspection: Inspection) -> str:
    """Return the step that the engine decided on: write and move, then the state and its read."""
    schema = inspection.schema
    ids = inspection.ids
    if schema.parts(ids).applies and ids[schema.output_addresses].min() < 0:
        return "the output is no step"
    state, write, move, read = schema.decode_action(ids)
    if state is None:
        return "no rule applies"
    action = f"{format_values(write)} {format_values(move)}"
    return f"{action}; {format_value(state)} reads {format_values(read)}"


def get_attention_by_layer(inspection: Inspection) -> dict[str, Floats]:
    """Return each layer's attention weights [heads, tokens], from the token that it writes to."""
    names = [layer.name for layer in inspection.program.model.attention_layers]
    return {
        name: inspection.attention(name, [inspection.get_target_token(name)])[:, 0]
        for name in names
    }


def select_attended_rows(attention: Mapping[str, Floats], max_count: int) -> list[int]:
    """Return up to `max_count` sorted token indices: the last two, and the most attended."""
    weights = np.nan_to_num(np.vstack(list(attention.values()))).max(axis=0)  # [tokens]
    if len(weights) <= max_count:
        return list(range(len(weights)))
    weights[-2:] = np.inf  # the current and next tokens
    rows = np.argsort(-weights, kind="stable")[:max_count]
    return sorted(rows[weights[rows] > 0].tolist())


def render_attention(weights: Floats, width: int) -> Text:
    """Return the attention `weights` [heads] on one token, in at most `width` columns.

    Several heads get one shade each if they fit. Otherwise the largest weight is shown as a bar.
    """
    if not np.isfinite(weights).all():
        return Text("NaN", "red")
    if 1 < len(weights) <= width:
        levels = [int(np.ceil(4 * weight)) for weight in weights.round(2)]
        return Text.assemble(*((_SHADES[level], "green" if level else "dim") for level in levels))
    weight = float(weights.max())
    if weight < MIN_VISIBLE_ATTENTION:
        return Text("·", "dim")
    return Text(f"{'█' * round(weight * (width - 5))} {weight:.0%}".lstrip(), "green")
