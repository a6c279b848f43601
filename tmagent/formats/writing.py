"""What the writers for other simulators share: their limits, wildcard expansion and a layout."""

import math
from collections.abc import Collection, Iterable, Iterator
from itertools import product

from tmagent.errors import InputError, warn
from tmagent.files import PathLike
from tmagent.formats.load import load
from tmagent.formats.source_file import quote_excerpt
from tmagent.machine.model import MAX_RULES, Machine
from tmagent.machine.one_way import add_marker_tapes
from tmagent.machine.rule import Pattern, Rule, group_by_state

_SPACING = 170  # pixels between states
_MARGIN = 100  # pixels, for a loop's labels
_MAX_STATES_IN_CIRCLE = 12


def create_conversion_error(simulator: str, reason: str, hint: str | None = None) -> InputError:
    """Return the error for a machine that `simulator` cannot express."""
    return InputError(f"{simulator} cannot run this machine: {reason}", hint=hint)


def prepare_for_export(
    source: Machine | PathLike, simulator: str, max_tapes: int, reserved_symbols: str = ""
) -> Machine:
    """Return the machine with two-way tapes, and with the symbols of its own inputs.

    Args:
        source: A machine, or anything that `load` accepts.
        simulator: The simulator's name, for errors.
        max_tapes: The most tapes that it supports.
        reserved_symbols: The characters that have a special meaning there.

    Raises:
        InputError: The simulator cannot express the machine.
    """
    machine = add_marker_tapes(load(source))
    if machine.tapes > max_tapes:
        reason = f"it has {machine.tapes} tapes, and the limit there is {max_tapes}"
        if machine.marker_tapes:
            reason += f" (marking the left end takes {machine.marker_tapes} of them)"
        raise create_conversion_error(simulator, reason, "--one-tape reduces them to one")
    if machine.queries:
        raise create_conversion_error(simulator, "it calls an oracle")
    machine = machine.include_own_inputs()
    for symbol in machine.alphabet[1:]:
        if not is_one_character(symbol) or symbol in reserved_symbols:
            hint = "use one plain character"
            if reserved_symbols:
                hint += f", and none of {reserved_symbols}"
            reason = f"it has the symbol {quote_excerpt(symbol)}"
            raise create_conversion_error(simulator, reason, hint)
    for state in machine.states:
        if not state.isprintable():
            reason = f"it has the state {quote_excerpt(state)}"
            raise create_conversion_error(simulator, reason, "rename it")
    return machine


def is_one_character(symbol: str) -> bool:
    """Return whether `symbol` is one character as Java and JavaScript count: an emoji is two."""
    return symbol.isprintable() and len(symbol.encode("utf-16-le")) == 2


def group_active_rules(machine: Machine) -> dict[str, list[Rule]]:
    """Return the rules of each state that does not end the run."""
    return group_by_state(rule for rule in machine.rules if rule.state not in machine.final_states)


class WildcardExpander:
    """Expands wildcards, for a simulator that gives no rule priority over another."""

    def __init__(self, machine: Machine) -> None:
        self._alphabet = machine.alphabet
        self._rule_count = 0
        self._has_warned = False

    def expand_rules(
        self, rules: Iterable[Rule], wildcard_tapes: Collection[int] = ()
    ) -> Iterator[Rule]:
        """Yield one state's `rules`, with no gaps, and with `*` only on `wildcard_tapes`."""
        best_specificities: dict[Pattern, int] = {}
        for rule in sorted(rules, key=lambda rule: -rule.specificity):
            alternatives = [
                self._get_alphabet() if symbol is None and tape not in wildcard_tapes else (symbol,)
                for tape, symbol in enumerate(rule.read)
            ]
            self._rule_count += math.prod(map(len, alternatives))
            if self._rule_count > MAX_RULES:
                raise InputError(f"with * expanded, it exceeds the limit of {MAX_RULES:,} rules")
            for read in product(*alternatives):
                applies = best_specificities.setdefault(read, rule.specificity) == rule.specificity
                if applies and rule.next is not None:
                    pairs = zip(read, rule.write, strict=True)
                    write = tuple(old if new is None else new for old, new in pairs)
                    yield rule._replace(read=read, write=write)

    def _get_alphabet(self) -> tuple[str, ...]:
        """Return the symbols that `*` expands to, with a warning on the first call."""
        if not self._has_warned:
            self._has_warned = True
            symbols = quote_excerpt("".join(self._alphabet[1:]))
            cause = f"* is written out for the blank and {symbols}, so it reads no other symbol"
            warn(cause, hint="if inputs have others, list them under `symbols:` in a .tm file")
        return self._alphabet


def compute_layout(machine: Machine) -> dict[str, tuple[int, int]]:
    """Return each state's coordinates: on a circle, where no edge crosses a state, or a grid."""
    state_count = len(machine.states)
    radius = _SPACING / 2 / math.sin(math.pi / max(state_count, 2))
    column_count = math.ceil(math.sqrt(state_count))
    coordinates = {}
    for index, state in enumerate(machine.states):
        if state_count <= _MAX_STATES_IN_CIRCLE:
            angle = 2 * math.pi * index / state_count
            x = radius * (1 - math.cos(angle))
            y = radius * (1 - math.sin(angle))
        else:  # rows alternate in direction, and zigzag so that edges along one miss its states
            row, column = divmod(index, column_count)
            if row % 2:
                column = column_count - 1 - column
            x = _SPACING * column
            y = _SPACING * (row + column % 2 / 3)
        coordinates[state] = _MARGIN + round(x), _MARGIN + round(y)
    return coordinates
