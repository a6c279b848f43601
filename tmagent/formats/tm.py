"""Reading the `.tm` language, which docs/language.md describes."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import PurePath

from tmagent.errors import InputError, SourceLocation, suggest_name, warn
from tmagent.formats import tm_textbook
from tmagent.formats.source import build_machine
from tmagent.formats.subroutines import Module
from tmagent.formats.tm_headers import FINAL_VERDICTS, KEYS, Headers
from tmagent.formats.tm_rules import RuleList, TextbookRule
from tmagent.formats.tm_syntax import (
    HEADER,
    RULE,
    Line,
    create_rule_error,
    match_unicode_arrow_rule,
)
from tmagent.machine.lint import warn_about_unreachable_states
from tmagent.machine.model import Machine
from tmagent.machine.names import get_conventional_verdict

_DEFAULT_BLANK = "_"
_TEXTBOOK_BLANKS = "⊔□␣☐◻▢˽⌴"
_AMBIGUOUS_BLANKS = "BΔ"  # the blank in some textbooks, and a marker in many machines
_START_STATE = r"q_?\{?(?:0|₀|start)\}?"
_LOOKALIKES = str.maketrans("lo", "10", "_{}")

_HEADER_LINE = rf"(?i:{'|'.join(KEYS)})\s*:"
# Two fields and an arrow, an equation, or a tuple that ends in a move.
_RULE_LIKE_LINE = r"\S++\s++\S+?\s*(-*>|=>|→)|(δ|delta)\s*\(|.*,\s*+[LRS]\s*+\)|(?i:call)\s*:.*->"
_TABLE_LIKE_LINE = r"(?i:[\s|]*+state\b)|.*[-–—][\s|]*+$"


def parse_tm(text: str, file: str = "<text>") -> Module:
    """Return the machine in `text`, with its calls not yet linked.

    Args:
        text: The source, with LF line endings.
        file: Names the source in errors. Its stem is the machine's default name.

    Raises:
        InputError: The source is malformed or exceeds a limit.
    """
    parser = _Parser(file)
    parser.parse_lines(_get_code_lines(text, file))
    return parser.build_module()


def is_meant_as_tm(text: str, file: str) -> bool:
    """Return whether `text`, which is not valid `.tm`, was meant to be."""
    lines = [line.text.strip() for line in _get_code_lines(text, file)]
    rule_count = sum(1 for line in lines if re.match(_RULE_LIKE_LINE, line))
    header_count = sum(1 for line in lines if re.match(_HEADER_LINE, line))
    is_named_tm = file.startswith("<") or file.lower().endswith(".tm")
    if is_named_tm and (header_count == len(lines) or any(map(RULE.fullmatch, lines))):
        return True
    table_count = sum(1 for line in lines if re.match(_TABLE_LIKE_LINE, line))
    return rule_count > 0 and 2 * (rule_count + header_count + table_count) >= len(lines)


def _get_code_lines(text: str, file: str) -> list[Line]:
    """Return the lines that are neither empty nor comments."""
    return [
        Line(file, number, content)
        for number, content in enumerate(text.split("\n"), 1)
        if content.lstrip()[:1] not in ("", "#")
    ]


class _Parser:
    """Parses one file."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._headers = Headers()
        self._rule_list = RuleList(self._headers.variables)
        self._table: tm_textbook.Table | None = None
        # States that may have no rules, since a table's row or `Q = {...}` lists them.
        self._listed_states: set[str] = set()
        self._uses_textbook_notation = False
        self._tuple_blank: str | None = None  # of `M = (...)`, where it may be only a placeholder
        self._tape_alphabet_line: Line | None = None  # of `Γ = {...}`

    def parse_lines(self, lines: list[Line]) -> None:
        """Parse all `lines`. Variables come first, since they may be declared below their uses."""
        for line in lines:
            if ":" in line.text and (header := _match_header(line)) and header[0] == "variable":
                self._headers.parse_header("variable", line, header[1])
        for index, line in enumerate(lines):
            if self._rule_list.add_cached_rule(line):
                continue
            if ":" in line.text and (header := _match_header(line)):
                key, value_offset = header
                if key != "variable":
                    self._headers.parse_header(key, line, value_offset)
            elif match := RULE.fullmatch(line.text):
                self._rule_list.add_arrow_rule(line, match)
            else:
                following_lines = map(lines.__getitem__, range(index + 1, len(lines)))
                self._parse_textbook_line(line, following_lines)
                self._uses_textbook_notation = True

    def _parse_textbook_line(self, line: Line, following_lines: Iterator[Line]) -> None:
        if match := match_unicode_arrow_rule(line.text):
            self._rule_list.add_arrow_rule(line, match)
        elif tm_textbook.is_table_decoration(line.text):
            return
        elif definitions := tm_textbook.parse_sets(line):
            for definition in definitions:
                self._add_set(definition)
        elif self._table and (row := tm_textbook.parse_row(line)):
            self._add_row(self._table, row)
        elif table := tm_textbook.parse_heading(line, following_lines, self._table is None):
            self._table = table
        elif equations := tm_textbook.parse_equations(line):
            for alternatives in equations:
                self._add_alternatives(alternatives)
        else:
            tm_textbook.check_row_syntax(line, self._table is not None)
            raise _create_line_error(line)

    def _add_set(self, definition: tm_textbook.SetDefinition) -> None:
        key, line, tokens = definition
        words = [line.unquote(*token) for token in tokens]
        if key == "states":
            self._listed_states.update(words)
        elif key == "start":
            self._headers.set_value(key, words[0], line.get_location(tokens[0].offset))
        elif key == "blank":
            self._tuple_blank = words[0]
        else:
            for token in tokens:
                if token.text == "*":
                    hint = "write the symbol as '*', here and in the rules"
                    raise line.create_error(token.offset, "in a rule, * means any symbol", hint)
            self._headers.add_list(key, line, tokens)
            if key == "symbols":
                self._tape_alphabet_line = line

    def _add_row(self, table: tm_textbook.Table, row: tm_textbook.Row) -> None:
        state = row.line.unquote(*row.state)
        self._listed_states.add(state)
        if "*" in row.marks:
            self._headers.add_list("accept", row.line, [row.state])
        if ">" in row.marks or "→" in row.marks:
            self._headers.set_value("start", state, row.line.get_location(row.state.offset))
        for alternatives in table.parse_cells(row):
            self._add_alternatives(alternatives)

    def _add_alternatives(self, alternatives: list[TextbookRule]) -> None:
        """Add the rules of one cell or equation. A set of several declares nondeterminism."""
        if len(alternatives) > 1:
            location = alternatives[0].line.get_location(alternatives[0].offset)
            declared = self._headers.settings.get("nondeterministic")
            if not declared or declared.value != "true":
                self._headers.set_value("nondeterministic", "yes", location)
        for rule in alternatives:
            self._rule_list.add_textbook_rule(rule)

    def build_module(self) -> Module:
        """Return the parsed machine and its calls, and warn about likely mistakes."""
        headers = self._headers
        rules = self._rule_list.rules
        fields: dict[str, object] = {
            key.replace("-", "_"): setting.value for key, setting in headers.settings.items()
        }
        fields["start"] = self._get_start_state()
        fields["tapes"] = self._get_tape_count()
        if not self._file.startswith("<"):
            fields.setdefault("name", PurePath(self._file).stem)
        first_rule_indices: dict[str, int] = {}
        for index, rule in enumerate(rules):
            first_rule_indices.setdefault(rule.state, index)
        verdicts = self._resolve_verdicts(first_rule_indices)
        for verdict in FINAL_VERDICTS:
            fields[verdict] = [state for state in verdicts if verdicts[state] == verdict]
        machine = build_machine(
            self._file,
            rules,
            partial(self._rule_list.get_location, field="read"),
            self._rule_list.get_line_numbers(),
            symbols=headers.symbols,
            input_alphabet=headers.input_alphabet,
            queries=[(state, oracle.value) for state, oracle in headers.oracles.items()],
            tests=headers.tests,
            **fields,
        )
        if "start" not in headers.settings and self._uses_textbook_notation:
            self._check_default_start(machine.start, first_rule_indices)
        if "blank" not in headers.settings:
            machine = self._infer_blank(machine)
        self._warn_about_tape_alphabet(machine)
        self._warn_about_states(machine, first_rule_indices)
        has_tape_count = bool(rules) or "tapes" in headers.settings
        return Module(machine, self._file, tuple(headers.calls.values()), has_tape_count)

    def _get_start_state(self) -> str:
        """Return the declared start state, or else the state of the first rule or call."""
        if "start" in self._headers.settings:
            return self._headers.settings["start"].value
        candidates = [(call.location.line, state) for state, call in self._headers.calls.items()]
        if rules := self._rule_list.rules:
            candidates.append((self._rule_list.get_location(0, "state").line, rules[0].state))
        if not candidates:
            hint = "a rule looks like: q0 1 -> q1 0 R"
            raise InputError("there are no rules in it", SourceLocation(self._file), hint)
        return min(candidates)[1]

    def _check_default_start(self, start: str, first_rule_indices: dict[str, int]) -> None:
        """Refuse to start in `start`, the first state, if a textbook would start in another."""
        if re.fullmatch(_START_STATE, start):
            return
        for state, index in first_rule_indices.items():
            if re.fullmatch(_START_STATE, state):
                cause = f"the start state may be {state!r}, or {start!r}, which comes first"
                hint = f"add the line `start: {state}`, or else `start: {start}`"
                raise InputError(cause, self._rule_list.get_location(index, "state"), hint)

    def _get_tape_count(self) -> int:
        declared = self._headers.settings.get("tapes")
        if not self._rule_list.rules:
            return int(declared.value) if declared else 1
        tape_count = len(self._rule_list.rules[0].read)
        if declared and int(declared.value) != tape_count:
            cause = f"the rules are for {tape_count} tape(s)"
            raise InputError(cause, declared.location, "remove this line")
        return tape_count

    def _resolve_verdicts(self, first_rule_indices: dict[str, int]) -> dict[str, str]:
        """Return the verdict of each final state, and check that every other state is defined."""
        headers = self._headers
        verdicts = {state: declared.value for state, declared in headers.verdicts.items()}
        defined_states = {*first_rule_indices, *verdicts, *headers.calls}

        def check_state(state: str, location: SourceLocation) -> None:
            if state in defined_states:
                return
            defined_states.add(state)
            if verdict := get_conventional_verdict(state):
                verdicts[state] = verdict
                self._uses_textbook_notation |= state != verdict
            elif state not in self._listed_states:
                similar = _suggest_state(state, [*verdicts, *FINAL_VERDICTS, *first_rule_indices])
                hint = "list it under accept:, reject: or halt: if the run should end there"
                cause = f"state {state!r} has no rules and is not declared"
                raise InputError(cause, location, f"{similar} Or {hint}" if similar else hint)

        references = [(state, oracle.location) for state, oracle in headers.oracles.items()]
        if "start" in headers.settings:
            references.append(headers.settings["start"])
        for state, call in headers.calls.items():
            if state in first_rule_indices or state in verdicts or state in headers.oracles:
                cause = f"state {state!r} calls a machine, so it can have no other role or rules"
                raise InputError(cause, call.location, "give the call a state of its own")
            references += [(target, call.location) for target in call.targets]
        for state, location in references:
            check_state(state, location)
        for index, rule in enumerate(self._rule_list.rules):
            if rule.next is not None and rule.next not in defined_states:
                check_state(rule.next, self._rule_list.get_location(index, "next"))
        return verdicts

    def _infer_blank(self, machine: Machine) -> Machine:
        """Return `machine` with a textbook's symbol for its blank, if that is what it means.

        A file in the plain notation always has the blank `_`, so that it keeps its meaning.
        """
        if self._tuple_blank is not None and self._tuple_blank in machine.alphabet:
            return machine.replace(blank=self._tuple_blank)
        candidates = [
            symbol
            for symbol in _TEXTBOOK_BLANKS + _AMBIGUOUS_BLANKS
            if symbol in machine.alphabet and symbol not in machine.input_alphabet
        ]
        if not candidates:
            return machine
        textbook_blanks = [symbol for symbol in candidates if symbol in _TEXTBOOK_BLANKS]
        is_textbook_file = self._uses_textbook_notation or machine.left_end
        has_default_blank = any(_DEFAULT_BLANK in rule.read + rule.write for rule in machine.rules)
        blanks = [_DEFAULT_BLANK, *textbook_blanks] if has_default_blank else textbook_blanks
        if is_textbook_file and len(blanks) > 1:
            cause = f"both {blanks[0]} and {blanks[1]} may be meant as the blank"
            hint = f"use only one of them, or add a line such as `blank: {blanks[0]}`"
            raise InputError(cause, SourceLocation(self._file), hint)
        if has_default_blank:
            return machine
        cause = f"no rule has the blank {_DEFAULT_BLANK}, and {candidates[0]} may be meant as one"
        hint = f"add the line `blank: {candidates[0]}`, or else `blank: {_DEFAULT_BLANK}`"
        if not is_textbook_file:
            if textbook_blanks:
                warn(cause, SourceLocation(self._file), hint)
            return machine
        if not textbook_blanks:
            raise InputError(cause, SourceLocation(self._file), hint)
        return machine.replace(blank=textbook_blanks[0])

    def _warn_about_tape_alphabet(self, machine: Machine) -> None:
        """Warn about the first rule that has a symbol outside Γ, such as the letter O for 0."""
        if not self._tape_alphabet_line:
            return
        declared = {None, machine.blank, *self._headers.symbols, *self._headers.input_alphabet}
        for index, rule in enumerate(self._rule_list.rules):
            for symbol in rule.read + rule.write:
                if symbol not in declared:
                    cause = f"{symbol!r} is not in Γ, on line {self._tape_alphabet_line.number}"
                    location = self._rule_list.get_location(index, "read")
                    warn(cause, location, "correct the rule, or add the symbol to Γ")
                    return

    def _warn_about_states(self, machine: Machine, first_rule_indices: dict[str, int]) -> None:
        def locate_state(state: str) -> SourceLocation:
            if state in first_rule_indices:
                return self._rule_list.get_location(first_rule_indices[state], "state")
            declared = self._headers.verdicts.get(state)
            return declared.location if declared else SourceLocation(self._file)

        call_targets = {state: call.targets for state, call in self._headers.calls.items()}
        warn_about_unreachable_states(machine, locate_state, call_targets)
        dead_ends = sorted(self._listed_states - first_rule_indices.keys() - call_targets.keys())
        if dead_ends and not machine.final_states and not machine.stuck:
            cause = f"no state accepts, so a run that ends in {dead_ends[0]!r} only halts"
            hint = f"if it should accept, add the line: accept: {dead_ends[0]}"
            warn(cause, SourceLocation(self._file), hint)
        for state in machine.final_states:
            if state in first_rule_indices:
                cause = f"entering {state!r} ends the run, so its rules never apply"
                warn(cause, locate_state(state))
                break
        for state, index in first_rule_indices.items():
            verdict = get_conventional_verdict(state)
            if verdict and machine.rules[index].next and state not in machine.final_states:
                hint = f"if it should, add the line: {verdict}: {state}"
                warn(f"{state!r} has rules, so it does not end the run", locate_state(state), hint)


def _suggest_state(state: str, known_states: Iterable[str]) -> str | None:
    """Return a hint that names the state that `state` misspells: `q1` for `q₁`, `q_1` or `ql`."""

    def normalize_name(name: str) -> str:
        return unicodedata.normalize("NFKC", name).lower().translate(_LOOKALIKES)

    states_by_name = {normalize_name(known): known for known in known_states}
    if similar_state := states_by_name.get(normalize_name(state)):
        return f"did you mean {similar_state!r}?"
    return suggest_name(state, states_by_name.values())


def _match_header(line: Line) -> tuple[str, int] | None:
    """Return the key of the header on `line` and the offset of its value, if it is one."""
    header = HEADER.match(line.text)
    if not header or (key := header[1].lower().replace("_", "-")) not in KEYS:
        return None
    # `start : -> q : R` is a rule that reads a colon; `test: 1 -> halt 1 R` is a header.
    rule = RULE.fullmatch(line.text) or match_unicode_arrow_rule(line.text)
    return None if rule and rule["state"] != f"{header[1]}:" else (key, header.end())


def _create_line_error(line: Line) -> InputError:
    header = HEADER.match(line.text)
    if header and ("->" not in line.text or line.text[header.end(1)] == ":"):
        hint = suggest_name(header[1], KEYS) or f"the headers are {', '.join(KEYS)}"
        return line.create_error(None, f"unknown header {header[1]!r}", hint)
    if not re.search(r"[-=→>]", line.text) and not re.search(
        r"\s[LRSlrs](,[LRSlrs])*\s*$", line.text
    ):
        hint = "a rule looks like `q0 1 -> q1 0 R`; put # before a title or a comment"
        return line.create_error(None, "this line is neither a rule nor a header", hint)
    return create_rule_error(line)
