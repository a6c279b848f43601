"""One forward pass, layer by layer, as text or as JSON."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from pydantic_core import to_jsonable_python
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from tmagent.agent import Inspection
from tmagent.compiler.schema import SlotValue
from tmagent.compiler.trained import TRAINED
from tmagent.transformer.model import Floats
from tmagent.view import tokens
from tmagent.view.text import make_literal_text

_MAX_LISTED_TOKENS = 24
_MAX_TOKENS_PER_HEAD = 4
_MAX_LISTED_SLOTS = 8
_BAR_WIDTH = 10
_CHANGE_THRESHOLD = 0.05


def render_inspection(inspection: Inspection) -> Group:
    """Return the report of `tmagent inspect`: the context, each layer's effect, and the output."""
    program = inspection.program
    token_count = len(inspection.roles)
    attention = tokens.get_attention_by_layer(inspection)
    rows = tokens.select_attended_rows(attention, _MAX_LISTED_TOKENS)
    sizes = f"{token_count:,} tokens, d = {program.layout.width:,}, {program.encoding} encoding"
    name = make_literal_text(program.machine.name, "bold")
    parts: list[RenderableType] = [Text.assemble(name, f", step {inspection.step:,}: {sizes}")]

    context = Table.grid(padding=(0, 2))
    for row in rows:
        slots = inspection.decode(inspection.context[row])
        used_slots = {slot: value for slot, value in slots.items() if value is not None}
        context.add_row(*_render_token(inspection, row), _render_slots(used_slots))
    note = f"the {len(rows)} tokens that matter" if len(rows) < token_count else ""
    parts += _render_section("context", note, context)

    for layer, changes in zip(program.model.layers, _iter_changed_slots(inspection), strict=True):
        parts += _render_layer(inspection, layer.name, attention.get(layer.name), changes)
    output = Text(tokens.describe_output(inspection))
    return Group(*parts, *_render_section("output", "write, move; state, read", output))


def _render_layer(
    inspection: Inspection,
    layer: str,
    attention: Floats | None,  # [heads, tokens], or None for a ReLU network
    changed_slots: dict[str, SlotValue],
) -> list[RenderableType]:
    body = Table.grid(padding=(0, 2))
    heads = [] if attention is None else list(attention)
    for head, weights in enumerate(heads, 1):
        label = "attends to" if len(heads) == 1 else f"head {head} to"
        for row in _select_top_tokens(weights, _MAX_TOKENS_PER_HEAD):
            bar = tokens.render_attention(weights[row : row + 1], _BAR_WIDTH)
            body.add_row(
                Text(label, "dim"), Text("  ").join([*_render_token(inspection, row), bar])
            )
    job = inspection.describe_layer(layer)
    changes = _render_slots(changed_slots) or Text("nothing")
    # A trained layer need not use a slot for what its name says, so a long list would mislead.
    if job == TRAINED and len(changed_slots) > _MAX_LISTED_SLOTS:
        changes = Text(f"{len(changed_slots)} of the {len(inspection.program.layout)} slots")
    body.add_row(Text("writes", "dim"), changes)
    role = inspection.roles[inspection.get_target_token(layer)]
    return _render_section(layer, f"{job}, at the {role} token", body)


def serialize_inspection(inspection: Inspection) -> dict[str, Any]:
    """Return `inspection` as JSON values. A number that is not finite becomes null."""
    attention = tokens.get_attention_by_layer(inspection)
    layers = []
    for layer, changed in zip(
        inspection.program.model.layers, _iter_changed_slots(inspection), strict=True
    ):
        row = inspection.get_target_token(layer.name)
        [residual] = inspection.residual(layer.name, [row])
        layers.append(
            {
                "name": layer.name,
                "job": inspection.describe_layer(layer.name),
                "token": row,
                "attention": attention[layer.name].tolist() if layer.name in attention else None,
                "residual": residual.tolist(),
                "slots": inspection.decode(residual),
                "changed": list(changed),
            }
        )
    rows = tokens.select_attended_rows(attention, _MAX_LISTED_TOKENS)
    report = {
        "machine": inspection.program.machine.name,
        "step": inspection.step,
        "roles": inspection.roles,
        "layout": inspection.program.layout.spans(),
        "tokens": [
            {"index": row, "slots": inspection.decode(inspection.context[row])} for row in rows
        ],
        "layers": layers,
    }
    return dict(to_jsonable_python(report, inf_nan_mode="null"))


def _iter_changed_slots(inspection: Inspection) -> Iterator[dict[str, SlotValue]]:
    """Yield, for each layer, the new values of the slots that it changes in its target token."""
    program = inspection.program
    network = program.network
    previous_layer = None
    for layer in program.model.layers:
        # Any other token could cost time quadratic in the context's length.
        rows = [inspection.get_target_token(layer.name)]
        if previous_layer:
            [before] = inspection.residual(previous_layer, rows)
        else:
            [before] = inspection.context[rows]
        [after] = inspection.residual(layer.name, rows)
        differs = after != before  # [d]
        if network.rotation is not None or network.config.softness:  # every slot changes a little
            differs = np.abs(network.to_layout_basis(after - before)) > _CHANGE_THRESHOLD
        slots = inspection.decode(after)
        yield {slot: value for slot, value in slots.items() if differs[program.layout[slot]].any()}
        previous_layer = layer.name


def _select_top_tokens(weights: Floats, max_count: int) -> list[int]:
    """Return the indices of the largest `weights` [tokens], leaving out negligible ones."""
    first, *others = np.argsort(-weights, kind="stable")[:max_count].tolist()
    return [first, *(row for row in others if weights[row] >= tokens.MIN_VISIBLE_ATTENTION)]


def _render_token(inspection: Inspection, row: int) -> list[Text]:
    role = inspection.roles[row]
    label = Text.assemble((f"{row} ", "dim"), (role, tokens.ROLE_STYLES[role]))
    return [label, Text(tokens.describe_token(inspection, row))]


def _render_slots(slots: Mapping[str, SlotValue]) -> Text:
    return Text(" ").join(
        Text.assemble((f"{slot}=", "dim"), (tokens.format_value(value), "bold"))
        for slot, value in slots.items()
    )


def _render_section(name: str, note: str, body: RenderableType) -> list[RenderableType]:
    heading = Text.assemble(
        "\n", make_literal_text(name, "bold cyan"), make_literal_text(note and f": {note}")
    )
    return [heading, Padding(body, (0, 0, 0, 2), expand=False)]
