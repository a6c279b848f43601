"""A regular expression as a finite automaton, so that its matches can be enumerated.

Python's own matcher backtracks, so a pattern such as `(1+)+0` can take exponential time, and it
cannot list the strings that match. Only Python's parser is used here, so the syntax is Python's.
"""

import re
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any, NamedTuple

from tmagent.errors import InputError
from tmagent.formats.source_file import quote_excerpt

MAX_OPERATIONS = 1_000_000  # on one automaton, which takes about a second

# The standard library has no public interface to the syntax tree of a pattern.
_parser: Any = import_module("re._parser")
_compiler: Any = import_module("re._compiler")

_FINAL_NODE = 0

type State = frozenset[int]  # indices of nodes; the empty set has no match after it


class _Node(NamedTuple):
    """A node of a nondeterministic automaton. Without `matches`, it consumes no character."""

    successors: list[int]
    matches: Callable[[str], object] | None = None
    anchor: str | None = None  # "start" or "end": where in the text it can be passed


class PatternAutomaton:
    """The automaton of `pattern`. Its deterministic states are computed on demand.

    Attributes:
        start_state: The state before the first character.
        matches_empty_text: Whether the pattern matches the empty string.

    Raises:
        InputError: `pattern` is invalid, uses a construct that needs backtracking, or takes more
            than `MAX_OPERATIONS`. Every method can raise the last of these.
    """

    def __init__(self, pattern: str) -> None:
        self._subject = f"the input pattern {quote_excerpt(pattern)}"
        self._operation_count = 0
        self._nodes = [_Node([])]
        try:
            tree = _parser.parse(pattern)
            self._parser_state = tree.state
            first_node = self._add_sequence(tree, _FINAL_NODE)
        except (re.PatternError, OverflowError, RecursionError) as error:
            raise InputError(f"{self._subject} is not a regular expression: {error}") from None
        self.start_state = self._compute_closure([first_node], "start")
        empty_text_state = self._compute_closure([first_node], "start", "end")
        self.matches_empty_text = _FINAL_NODE in empty_text_state

    def consume_text(self, state: State, text: str) -> State:
        """Return the state that follows `state` after the characters of `text`."""
        for character in text:
            self.count_operations(len(state))
            nodes = (self._nodes[index] for index in state)
            state = self._compute_closure(
                node.successors[0] for node in nodes if node.matches and node.matches(character)
            )
        return state

    def is_accepting(self, state: State) -> bool:
        """Return whether the non-empty text that led to `state` matches the pattern in full."""
        return _FINAL_NODE in self._compute_closure(state, "end")

    def count_operations(self, count: int) -> None:
        """Add `count` to the work done so far, and raise `InputError` past `MAX_OPERATIONS`."""
        self._operation_count += count
        if self._operation_count > MAX_OPERATIONS:
            hint = "simplify it, lower --up-to, or list the inputs in a table for --cases"
            raise InputError(f"{self._subject} is too complex to enumerate", hint=hint)

    def _compute_closure(self, indices: Iterable[int], *anchors: str) -> State:
        """Return the nodes that `indices` reach without a character, passing only `anchors`."""
        reached = set()
        pending = list(indices)
        while pending:
            index = pending.pop()
            if index not in reached:
                reached.add(index)
                node = self._nodes[index]
                if node.matches is None and node.anchor in (None, *anchors):
                    self.count_operations(len(node.successors))
                    pending += node.successors
        return frozenset(reached)

    def _add_node(self, node: _Node) -> int:
        self.count_operations(10)  # a node costs more than a visit to one
        self._nodes.append(node)
        return len(self._nodes) - 1

    def _add_sequence(self, items: Any, successor: int) -> int:
        """Add nodes that match the parsed `items` and lead to `successor`. Return the first."""
        self.count_operations(1)
        for operator, argument in reversed(items):
            successor = self._add_item(operator, argument, successor)
        return successor

    def _add_item(self, operator: Any, argument: Any, successor: int) -> int:
        match operator.name, argument:
            case "LITERAL" | "NOT_LITERAL" | "IN" | "ANY", _:
                character_class = _parser.SubPattern(self._parser_state, [(operator, argument)])
                matches = _compiler.compile(character_class).fullmatch
                return self._add_node(_Node([successor], matches))
            case "BRANCH", (_, branches):
                first_nodes = [self._add_sequence(branch, successor) for branch in branches]
                return self._add_node(_Node(first_nodes))
            case "SUBPATTERN", (_, 0, 0, items):  # a group that sets and clears no flags
                return self._add_sequence(items, successor)
            case "MAX_REPEAT" | "MIN_REPEAT", (minimum, maximum, items):
                return self._add_repetition(items, minimum, maximum, successor)
            case "AT", _ if argument.name.startswith("AT_BEGINNING"):
                return self._add_node(_Node([successor], anchor="start"))
            case "AT", _ if argument.name.startswith("AT_END"):
                return self._add_node(_Node([successor], anchor="end"))
        hint = "use only characters, [classes], (groups), |, *, +, ?, {m,n}, ^ and $"
        cause = f"{self._subject} has a backreference, lookaround or other unsupported construct"
        raise InputError(cause, hint=hint)

    def _add_repetition(self, items: Any, minimum: int, maximum: int, successor: int) -> int:
        first_node = successor
        if maximum == _parser.MAXREPEAT:
            first_node = self._add_node(loop := _Node([successor]))
            loop.successors.append(self._add_sequence(items, first_node))
        else:
            for _ in range(maximum - minimum):
                body = self._add_sequence(items, first_node)
                first_node = self._add_node(_Node([body, successor]))
        for _ in range(minimum):
            first_node = self._add_sequence(items, first_node)
        return first_node
