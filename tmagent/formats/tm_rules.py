"""The rules of a `.tm` file, with alternatives and variables expanded, and their locations."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from math import prod
from typing import NamedTuple, cast

from tmagent.errors import SourceLocation
from tmagent.formats.tm_syntax import RULE, TOKEN, Line, Token
from tmagent.formats.tm_variables import Variables
from tmagent.machine.model import MAX_RULES, MAX_TAPES
from tmagent.machine.rule import Move, Pattern, Rule, create_gap

_SPECIAL_IN_STATE = re.compile("[,|:>'\"‘“]")


class TextbookRule(NamedTuple):
    """A rule written as an equation or as a table's cell.

    Attributes:
        line: The line that has the state and the action.
        state: The state in which it applies.
        read: For each tape, the alternatives that it reads.
        next: The next state, or None for a gap.
        write: For each tape, the symbol to write.
        move: For each tape, the move.
        offset: Where the equation or the cell starts in `line`.
    """

    line: Line
    state: Token
    read: Sequence[Sequence[Token]]
    next: Token | None
    write: Sequence[Token]
    move: tuple[Move, ...]
    offset: int


class _Origin(NamedTuple):
    """The line of a rule, and the offsets of its fields."""

    line: Line
    state: int
    read: int
    next: int


class RuleList:
    """Collects the rules of one file, in any notation.

    Attributes:
        rules: The expanded rules, in the order in which they are written.
    """

    def __init__(self, variables: Variables) -> None:
        self.rules: list[Rule] = []
        # Of each rule. For `add_cached_rule` it is only the line, until an error needs more.
        self._origins: list[_Origin | Line] = []
        self._variables = variables
        self._patterns_by_field: dict[str, list[Pattern]] = {}  # fields recur on many lines
        # The fields of valid lines that stand for one pattern, and their moves.
        self._cached_patterns: dict[str, Pattern] = {}
        self._cached_moves: dict[str, tuple[Move, ...]] = {}

    def get_line_numbers(self) -> list[int]:
        """Return the line number of each rule."""
        return [(o if isinstance(o, Line) else o.line).number for o in self._origins]

    def get_location(self, index: int, field: str) -> SourceLocation:
        """Return the location of the `state`, `read` or `next` field of the rule at `index`."""
        origin = self._origins[index]
        if isinstance(origin, Line):
            return origin.get_location(
                cast(re.Match[str], RULE.fullmatch(origin.text)).start(field)
            )
        return origin.line.get_location(getattr(origin, field))

    def add_cached_rule(self, line: Line) -> bool:
        """Add the rule on `line` if its symbols and moves are spelled as on some earlier lines.

        Nearly every line of a generated machine is, and this is several times faster than `RULE`.

        Returns:
            Whether the rule was added.
        """
        try:
            state, read, arrow, target, write, move = line.text.split()
            patterns = self._cached_patterns
            rule = Rule(state, patterns[read], target, patterns[write], self._cached_moves[move])
        except ValueError, KeyError:
            return False
        if (
            arrow != "->"
            or _SPECIAL_IN_STATE.search(state + target)
            or len(self.rules) == MAX_RULES
        ):
            return False
        self.rules.append(rule)
        self._origins.append(line)
        return True

    def add_arrow_rule(self, line: Line, match: re.Match[str]) -> None:
        """Add the rules of `line`, which is `STATE READ -> NEXT WRITE MOVE` or a gap."""
        origin = _Origin(line, match.start("state"), match.start("read"), match.start("next"))
        state = self._variables.parse_word(line, Token(match["state"], origin.state))
        reads = self._parse_field(line, match, "read")
        self._check_tape_count(line, origin.read, len(reads[0]), reads)
        if match["next"] is None:
            self._add_rules(origin, create_gap(state, reads[0]), reads)
            return
        target = self._variables.parse_word(line, Token(match["next"], origin.next))
        write = self._parse_field(line, match, "write")[0]
        move = _parse_moves(match["move"])
        if not len(reads[0]) == len(write) == len(move):
            self._check_tape_count(line, match.start("write"), len(write), reads)
            self._check_tape_count(line, match.start("move"), len(move), reads)
        self._add_rules(origin, Rule(state, reads[0], target, write, move), reads)
        if len(reads) == 1 and not self._variables.values:
            self._cached_patterns[match["read"]] = reads[0]
            self._cached_patterns[match["write"]] = write
            self._cached_moves[match["move"]] = move

    def add_textbook_rule(self, written: TextbookRule) -> None:
        """Add the rules that an equation or a table's cell stands for."""
        line = written.line
        state = self._variables.parse_word(line, written.state)
        reads = self._expand_alternatives(line, written.read, written.offset)
        self._check_tape_count(line, written.offset, len(reads[0]), reads)
        next_offset = written.next.offset if written.next else written.offset
        origin = _Origin(line, written.state.offset, written.offset, next_offset)
        if written.next is None:
            self._add_rules(origin, create_gap(state, reads[0]), reads)
            return
        target = self._variables.parse_word(line, written.next)
        write = tuple(self._parse_symbol(line, token) for token in written.write)
        self._add_rules(origin, Rule(state, reads[0], target, write, written.move), reads)

    def _add_rules(self, origin: _Origin, rule: Rule, reads: list[Pattern]) -> None:
        """Add `rule` once for each of `reads`, and for each binding of its variables."""
        if self._variables.values:
            self._add_template(origin, rule, reads)
            return
        self._check_rule_count(origin.line, len(reads))
        self.rules.append(rule)
        self._origins.append(origin)
        for read in reads[1:]:
            self.rules.append(rule._replace(read=read))
            self._origins.append(origin)

    def _add_template(self, origin: _Origin, rule: Rule, reads: list[Pattern]) -> None:
        substitute = self._variables.substitute
        for read in reads:
            words = [rule.state, *read, rule.next, *rule.write]
            self._check_rule_count(origin.line, self._variables.count_bindings(words))
            for binding in self._variables.iter_bindings(words):
                instance = Rule(
                    substitute(rule.state, binding),
                    tuple(substitute(symbol, binding) for symbol in read),
                    substitute(rule.next, binding),
                    tuple(substitute(symbol, binding) for symbol in rule.write),
                    rule.move,
                )
                self.rules.append(instance)
                self._origins.append(origin)

    def _parse_field(self, line: Line, match: re.Match[str], group: str) -> list[Pattern]:
        """Return each pattern that a field such as `a|b,*` stands for."""
        field = match[group]
        if field not in self._patterns_by_field:
            alternatives: list[list[Token]] = [[]]
            for token in TOKEN.finditer(line.text, *match.span(group)):
                if token[0] == ",":
                    alternatives.append([])
                elif token[0] != "|":
                    alternatives[-1].append(Token(token[0], token.start()))
            patterns = self._expand_alternatives(line, alternatives, match.start(group))
            self._patterns_by_field[field] = patterns
        return self._patterns_by_field[field]

    def _expand_alternatives(
        self, line: Line, alternatives: Sequence[Sequence[Token]], offset: int
    ) -> list[Pattern]:
        """Return every combination of one of the `alternatives` for each tape."""
        symbols = [[self._parse_symbol(line, token) for token in tape] for tape in alternatives]
        if len(symbols) > MAX_TAPES:
            cause = f"this is for {len(symbols):,} tapes; the limit is {MAX_TAPES}"
            raise line.create_error(offset, cause)
        self._check_rule_count(line, prod(map(len, symbols)))
        return list(product(*symbols))

    def _parse_symbol(self, line: Line, token: Token) -> str | None:
        return None if token.text == "*" else self._variables.parse_word(line, token)

    def _check_tape_count(self, line: Line, offset: int, count: int, reads: list[Pattern]) -> None:
        """Check the `count` of entries in a field against the first rule, or else `reads`."""
        expected_count = len(self.rules[0].read if self.rules else reads[0])
        if count != expected_count:
            first_number = self.get_line_numbers()[0] if self.rules else line.number
            cause = f"this is for {count} tape(s), but line {first_number} reads {expected_count}"
            hint = "give one entry per tape, as in: copy 1,_ -> copy 1,1 R,R"
            raise line.create_error(offset, cause, hint)

    def _check_rule_count(self, line: Line, added_count: int) -> None:
        if len(self.rules) + added_count > MAX_RULES:
            cause = f"the machine exceeds the limit of {MAX_RULES:,} rules"
            hint = "every combination of alternatives and variables is a rule, but * counts once"
            raise line.create_error(None, cause, hint)


@lru_cache(maxsize=1024)
def _parse_moves(field: str) -> tuple[Move, ...]:
    return tuple(cast(Move, move.strip()) for move in field.upper().split(","))
