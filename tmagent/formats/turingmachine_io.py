"""Machines for turingmachine.io: the YAML in its editor, or an exported document that wraps it."""

from typing import NamedTuple

from yaml.nodes import Node, ScalarNode

from tmagent.errors import SourceLocation, suggest_name
from tmagent.formats.source_file import LocatedRule, SourceFile, quote_excerpt
from tmagent.formats.yaml_tree import MAX_CHARACTERS, YamlTree, is_null
from tmagent.machine.model import Machine, Move, Rule

_MOVES: dict[str, Move] = {"L": "L", "R": "R"}
_HINT = "a rule is L, R, a synonym, or a mapping such as {write: 1, R: next}"
_REQUIRED_KEY_EXAMPLES = {
    "table": "table:",
    "blank": "blank: ' '",
    "start state": "start state: q0",
}


class _Action(NamedTuple):
    """What a rule does. None keeps the symbol or the state."""

    move: Move
    write: str | None = None
    next: str | None = None


def read_machine(source: SourceFile) -> Machine:
    """Return the machine in `source`."""
    source.check_limit(len(source.text), MAX_CHARACTERS, "characters of YAML")
    tree = YamlTree(source.text, lambda line, column: source.get_location(line + 1, column + 1))
    fields = _get_fields(tree)
    name = fields["name"].value if isinstance(fields.get("name"), ScalarNode) else ""
    if "source code" in fields:
        tree = _parse_source_code(source, tree, fields["source code"])
        fields = _get_fields(tree)
    for key, example in _REQUIRED_KEY_EXAMPLES.items():
        if key not in fields:
            hint = f"add `{example}`" + (", and the states under it" if key == "table" else "")
            raise source.create_error(f"`{key}` is missing or empty", hint)
    blank = _parse_symbol(tree, fields["blank"], "the blank")
    table = _Table(source, tree, fields)
    start = table.parse_state(fields["start state"])
    rules = [rule for state in table.states for rule in table.parse_rules(state)]
    active_states = {rule.state for rule, _ in rules}
    halting_states = [state for state in table.states if state not in active_states]
    name = " ".join(name.split())
    input = _parse_input(tree, fields.get("input"))
    return source.build_machine(
        rules, name, start=start, blank=blank, halt=halting_states, stuck="halt", input=input
    )


def _get_fields(tree: YamlTree) -> dict[str, Node]:
    entries = tree.get_entries(tree.root, "the document")
    return {key: node for key, (_, node) in entries.items() if not is_null(node)}


def _parse_source_code(source: SourceFile, outer: YamlTree, node: Node) -> YamlTree:
    """Parse the machine that an exported document holds as a string, with locations in the file."""
    source_code = outer.get_text(node, "`source code`").replace("\r\n", "\n")
    lines = source_code.split("\n")
    first_line = outer.get_location(node).line or 1

    def locate_position(line: int, column: int) -> SourceLocation:
        text = lines[min(line, len(lines) - 1)]
        if getattr(node, "style", None) != "|":  # quoted or folded: its lines are not the file's
            return SourceLocation(f"{source.file}, source code", line + 1, column + 1, text)
        indent = len(source.get_location(first_line + line + 1).text or "") - len(text)
        return source.get_location(first_line + line + 1, column + max(indent, 0) + 1)

    return YamlTree(source_code, locate_position)


class _Table:
    """The `table` of a document, with its synonyms."""

    def __init__(self, source: SourceFile, tree: YamlTree, fields: dict[str, Node]) -> None:
        self._source = source
        self._tree = tree
        self.states = tree.get_entries(fields["table"], "the table")
        self._synonyms: dict[str, _Action] = {}  # none may be used in the definition of another
        defined = tree.get_entries(fields.get("synonyms"), "`synonyms`")
        self._synonyms = {word: self._parse_action(node) for word, (_, node) in defined.items()}

    def parse_state(self, node: Node) -> str:
        """Return the state that `node` names, which must be in the table."""
        if (state := self._tree.get_text(node, "a state")) not in self.states:
            suggestion = suggest_name(state, self.states)
            hint = suggestion or "list it under `table`, with no rules if it halts"
            raise self._tree.create_error(
                node, f"state {quote_excerpt(state)} is not in the table", hint
            )
        return state

    def parse_rules(self, state: str) -> list[LocatedRule]:
        """Return the rules of `state`, one for each symbol."""
        rules: dict[str, LocatedRule] = {}
        entries = self._tree.get_entries(self.states[state][1], f"state {quote_excerpt(state)}")
        # The later key wins, and JavaScript lists an object's integer keys first.
        for key in sorted(entries, key=lambda key: not (key.isascii() and key.isdigit())):
            location = self._tree.get_location(entries[key][0])
            move, write, target = self._parse_action(entries[key][1])
            for symbol in dict.fromkeys(_split_key(key)):
                if len(symbol) != 1:
                    cause = f"{quote_excerpt(symbol)} is not one character, so it is never read"
                    self._source.emit_warning(
                        cause, location, "list symbols as in [0, 1, ' ', '~']"
                    )
                    continue
                next_state = state if target is None else target
                rule = Rule(state, (symbol,), next_state, (write or symbol,), (move,))
                if symbol in rules and rules[symbol][0] != rule:
                    cause = f"for {symbol!r}, this rule overrides line {rules[symbol][1].line}"
                    self._source.emit_warning(
                        cause, location, "give each symbol one rule in each state"
                    )
                rules[symbol] = rule, location
        return list(rules.values())

    def _parse_action(self, node: Node) -> _Action:
        if is_null(node):
            raise self._tree.create_error(node, "the rule is missing", _HINT)
        if isinstance(node, ScalarNode):
            word = self._tree.get_text(node, "a rule")
            if word in _MOVES:
                return _Action(_MOVES[word])
            if word not in self._synonyms:
                cause = f"{quote_excerpt(word)} is neither a direction nor a usable synonym"
                raise self._tree.create_error(
                    node, cause, suggest_name(word, self._synonyms) or _HINT
                )
            return self._synonyms[word]
        entries = self._tree.get_entries(node, "a rule")
        for key, (key_node, _) in entries.items():
            if key not in (*_MOVES, "write"):
                hint = "put a space after the colon" if ":" in key else f"{_HINT}; there is no stay"
                raise self._tree.create_error(
                    key_node, f"a rule has no key {quote_excerpt(key)}", hint
                )
        moves = [move for move in _MOVES.values() if move in entries]
        if len(moves) != 1:
            raise self._tree.create_error(node, "a rule needs exactly one of L and R", _HINT)
        target = entries[moves[0]][1]
        write = None
        if "write" in entries:
            write = _parse_symbol(self._tree, entries["write"][1], "the symbol written")
        return _Action(moves[0], write, None if is_null(target) else self.parse_state(target))


def _split_key(key: str) -> list[str]:
    """Return the symbols of a key. The comma symbol leaves two empty parts in a row."""
    symbols: list[str] = []
    for part in key.split(","):
        if not part and symbols[-1:] == [""]:
            symbols[-1] = ","
        else:
            symbols.append(part)
    return symbols


def _parse_symbol(tree: YamlTree, node: Node, description: str) -> str:
    if len(symbol := tree.get_text(node, description)) != 1:
        cause = f"{description} must be one character, not {quote_excerpt(node.value)}"
        raise tree.create_error(node, cause, "quote it, as in ' ' or '~'")
    return symbol


def _parse_input(tree: YamlTree, node: Node | None) -> str:
    """Return the text as typed. The site would read `0110` as octal, which nobody means."""
    if node is not None and not isinstance(node, ScalarNode):
        raise tree.create_error(node, "the input must be one string", "quote it; there is one tape")
    return "" if node is None else str(node.value)
