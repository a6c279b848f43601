"""The live view's context tokens, with each layer's attention on them."""

from collections import Counter
from collections.abc import Iterator

from rich.text import Text

from tmagent.agent import Inspection
from tmagent.view import tokens
from tmagent.view.live.layout import fit_text, render_title

_ROLE_WIDTH = 8
_MIN_ATTENTION_WIDTH = 7
_TOKEN_LINE_COUNT = 6


def render_network(inspection: Inspection, width: int, show_attention: bool) -> Iterator[Text]:
    """Yield a title and six lines: every token, or the most attended ones of a longer context."""
    attention = tokens.get_attention_by_layer(inspection) if show_attention else {}
    roles = inspection.roles
    column_widths = {layer: max(len(layer), _MIN_ATTENTION_WIDTH) for layer in attention}
    token_width = max(2 * _ROLE_WIDTH, width - sum(column_widths.values()) - len(column_widths))
    label = " attention:" if attention else ""
    title = render_title(
        f"step {inspection.step:,}: {len(roles):,} tokens", token_width - len(label)
    )
    title.append(label, "dim")
    headers = [fit_text(Text(layer), column_widths[layer]) for layer in attention]
    yield Text(" ").join([title, *headers])

    if len(roles) <= _TOKEN_LINE_COUNT:
        rows = list(range(len(roles)))
    elif attention:
        rows = tokens.select_attended_rows(attention, _TOKEN_LINE_COUNT - 1)
    else:
        rows = [roles.index("current"), roles.index("next")]
    for row in rows:
        role = roles[row]
        if role == "next":
            description = f"← {tokens.describe_output(inspection)}"
        else:
            description = tokens.describe_token(inspection, row)
        token = Text.assemble((role.ljust(_ROLE_WIDTH), tokens.ROLE_STYLES[role]), description)
        bars = [
            fit_text(tokens.render_attention(attention[layer][:, row], column_width), column_width)
            for layer, column_width in column_widths.items()
        ]
        yield Text(" ").join([fit_text(token, token_width), *bars])

    if len(roles) > _TOKEN_LINE_COUNT:
        hidden_roles = Counter(roles) - Counter(roles[row] for row in rows)
        counts = ", ".join(f"{count:,} {role}" for role, count in hidden_roles.items())
        yield Text(f"{'others':{_ROLE_WIDTH}}{counts}", "dim")
        yield from [Text()] * (_TOKEN_LINE_COUNT - 1 - len(rows))
