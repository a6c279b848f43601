"""Writing a machine as a document that turingmachine.io imports, and runs in the same steps."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import batched
from textwrap import indent, wrap

import yaml

from tmagent.errors import warn
from tmagent.files import PathLike
from tmagent.formats.source_file import quote_excerpt
from tmagent.formats.writing import (
    WildcardExpander,
    create_conversion_error,
    group_active_rules,
    is_one_character,
    prepare_for_export,
)
from tmagent.machine.model import Machine, Rule

_SITE = "turingmachine.io"
_PLAIN_SCALAR = re.compile(r"(?!(true|false|null)$)[a-z]\w*|\d", re.IGNORECASE | re.ASCII)
_SYMBOLS_PER_KEY = 40  # YAML limits the length of a key


def write_turingmachine_io(machine: Machine | PathLike) -> str:
    """Return the text of a `.yaml` file to import into turingmachine.io.

    Args:
        machine: A machine, or anything that `load` accepts.

    Raises:
        InputError: The site cannot express what the machine does.
    """
    machine = prepare_for_export(machine, _SITE, max_tapes=1)
    if machine.nondeterministic:
        hint = "JFLAP can: end the name in .jff"
        raise create_conversion_error(_SITE, "it is nondeterministic", hint)
    if not is_one_character(machine.blank):
        reason = f"its blank is {quote_excerpt(machine.blank)}"
        raise create_conversion_error(_SITE, reason, "use one plain character")
    source = indent("\n".join(_iter_source_lines(machine)), "  ")
    return f"name: {_format_scalar(machine.name)}\nsource code: |\n{source}\n"


def _iter_source_lines(machine: Machine) -> Iterator[str]:
    for verb, states in (("accepts", machine.accept), ("rejects", machine.reject)):
        if states:  # the site has no verdicts, but shows the final state
            yield from (f"# {line}" for line in wrap(f"It {verb} in: {', '.join(states)}"))
    if machine.stuck_verdict != "halt":
        yield f"# It {machine.stuck_verdict}s where no rule applies."
    symbols, head = machine.parse_input()
    if head:
        warn(f"the input is left out, since on {_SITE} the head starts on its first symbol")
    elif symbols:
        yield f"input: {_quote_scalar(''.join(symbols))}"
    yield f"blank: {_quote_scalar(machine.blank)}"
    yield f"start state: {_format_scalar(machine.start)}"
    yield "table:"
    expander = WildcardExpander(machine)
    active_rules = group_active_rules(machine)
    for state in machine.states:
        yield f"  {_format_scalar(state)}:"
        symbols_by_action = defaultdict(list)
        for rule in dict.fromkeys(expander.expand_rules(active_rules.get(state, ()))):
            action = _format_action(rule, is_last_step=rule.next not in active_rules)
            symbols_by_action[action].append(str(rule.read[0]))
        for action, read_symbols in symbols_by_action.items():
            for batch in batched(read_symbols, _SYMBOLS_PER_KEY, strict=False):
                yield f"    {_format_key(batch)}: {action}"


def _format_action(rule: Rule, is_last_step: bool) -> str:
    """Format a rule's action.

    The site has no stay move. On a run's last step any move leaves the same tape.
    """
    if rule.move == ("S",) and not is_last_step:
        state, symbol = map(quote_excerpt, (rule.state, str(rule.read[0])))
        hint = "the site moves L or R on every step; JFLAP (.jff) can stay"
        raise create_conversion_error(_SITE, f"state {state} stays in place on {symbol}", hint)
    move = "L" if rule.move == ("L",) else "R"
    entries = [] if rule.write == rule.read else [f"write: {_format_scalar(str(rule.write[0]))}"]
    if rule.next == rule.state and not entries:
        return move
    entries.append(move if rule.next == rule.state else f"{move}: {_format_scalar(str(rule.next))}")
    return f"{{{', '.join(entries)}}}"


def _format_key(symbols: Iterable[str]) -> str:
    scalars = list(map(_format_scalar, symbols))
    return f"[{', '.join(scalars)}]" if len(scalars) > 1 else scalars[0]


def _format_scalar(text: str) -> str:
    return text if _PLAIN_SCALAR.fullmatch(text) else _quote_scalar(text)


def _quote_scalar(text: str) -> str:
    style = "'" if text.isprintable() else '"'
    return yaml.safe_dump(text, default_style=style, allow_unicode=True, width=2**31).strip()
