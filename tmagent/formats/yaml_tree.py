"""YAML as a tree of nodes, which keep their locations and their text as typed.

turingmachine.io reads YAML with js-yaml, so scalars and keys follow JavaScript's conversions.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, override

import yaml
from yaml.composer import Composer, ComposerError
from yaml.constructor import SafeConstructor
from yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from yaml.reader import ReaderError

from tmagent.errors import InputError, SourceLocation
from tmagent.formats.source_file import quote_excerpt

MAX_DEPTH = 32
MAX_CHARACTERS = 2 * 2**20  # with aliases written out

_DEPTH_ERROR = f"it is over the limit of {MAX_DEPTH} levels of nesting"
_TAG = "tag:yaml.org,2002:"
_MAX_NUMBER_LENGTH = 15  # JavaScript keeps this many digits
_QUOTE_HINT = "check the indentation (spaces, not tabs), and quote symbols such as '#', '*' and ','"
# Meant as spaces: tabs on a line with nothing but a comment, which js-yaml allows and libyaml does
# not, and the no-break spaces that a web page puts in indentation and after colons.
_SPACES = re.compile(r"^[ \t]++(?=#|$)|^[ \xa0]++|(?<=:)\xa0++", re.MULTILINE)
# js-yaml also allows the colon that has no value in `a: {write: 1, R:}`.
_TRAILING_COLON = re.compile(r"(: ++\{(?:[^{}\n]*,)? *+[LR]):(?=[,}])")
# And it allows empty items in a list of symbols, as in `[,a,b]: R`.
_QUOTED = r"""'[^'\n]*+'|"[^"\n]*+\""""
_LIST_KEY = re.compile(rf"""^ *+\[(?:{_QUOTED}|[^][\n'"])*+\](?= *+:)""", re.MULTILINE)
_EMPTY_ITEM = re.compile(rf"({_QUOTED})|(?<=[\[,]) *+(?=,)")

type Entries = dict[str, tuple[Node, Node]]


class _Composer(Composer, yaml.CSafeLoader):
    """libyaml's parser under PyYAML's composer, which can be stopped before it nests too deep."""

    def __init__(self, text: str) -> None:
        yaml.CSafeLoader.__init__(self, text)
        Composer.__init__(self)
        self._depth = 0

    @override
    def compose_node(self, parent: Node | None, index: Any) -> Node:
        event: Any = self.peek_event()
        if not isinstance(event, yaml.AliasEvent):
            self.anchors.pop(event.anchor, None)  # YAML lets a name be used again
            if event.tag not in (None, _TAG + "str"):
                raise ComposerError(problem="! opens a tag", problem_mark=event.start_mark)
        if self._depth == MAX_DEPTH:
            raise ComposerError(problem=_DEPTH_ERROR, problem_mark=event.start_mark)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node


class YamlTree:
    """One YAML document. `locate` converts a 0-based line and column into a location."""

    def __init__(self, text: str, locate: Callable[[int, int], SourceLocation]) -> None:
        self._locate = locate
        self._character_count = 0
        text = _SPACES.sub(lambda spaces: " " * len(spaces[0]), text)
        text = _TRAILING_COLON.sub(r"\1 ", text)
        text = _LIST_KEY.sub(lambda key: _EMPTY_ITEM.sub(lambda item: item[1] or "~", key[0]), text)
        try:
            self.root = _Composer(text).get_single_node()
        except yaml.MarkedYAMLError as error:
            mark: Any = error.problem_mark
            cause = ", ".join(filter(None, [error.context, error.problem]))
            if error.context_mark and error.context_mark.line != mark.line:
                cause += f" (see line {self._locate_mark(error.context_mark).line})"
            raise InputError(
                f"this is not YAML: {cause}", self._locate_mark(mark), _QUOTE_HINT
            ) from error
        except ReaderError as error:
            line = text.encode()[: error.position].count(b"\n")
            raise InputError(f"this is not YAML: {error.reason}", locate(line, 0)) from error

    def _locate_mark(self, mark: Any) -> SourceLocation:
        return self._locate(mark.line, mark.column)

    def get_location(self, node: Node) -> SourceLocation:
        """Return the location where `node` starts."""
        return self._locate_mark(node.start_mark)

    def create_error(self, node: Node, cause: str, hint: str | None = None) -> InputError:
        """Return an error that points at `node`."""
        return InputError(cause, self.get_location(node), hint)

    def _count_characters(self, node: Node, count: int) -> None:
        """Count characters against the limit. An alias counts at each use, to bound expansion."""
        self._character_count += 1 + count
        if self._character_count > MAX_CHARACTERS:
            limit = f"{MAX_CHARACTERS:,} characters, with its aliases written out"
            raise self.create_error(node, f"the YAML is over the limit of {limit}")

    def get_text(self, node: Node, description: str) -> str:
        """Return a scalar as JavaScript prints it, so that `02`, `2` and `'2'` are the same."""
        if not isinstance(node, ScalarNode):
            raise self.create_error(node, f"{description} must be a single value", _QUOTE_HINT)
        text: str = node.value
        self._count_characters(node, len(text))
        kind = node.tag.removeprefix(_TAG)
        if kind == "null":
            return "null"
        if kind == "bool" and text.lower() in ("true", "false"):  # not `on`, `no` and the like
            return text.lower()
        if kind in ("int", "float") and 1 < len(text) <= _MAX_NUMBER_LENGTH:
            with suppress(ValueError):  # such as `0x_`
                return str(SafeConstructor().construct_object(node)).removesuffix(".0")
        return text

    def get_entries(self, node: Node | None, description: str, depth: int = 0) -> Entries:
        """Return a mapping's key and value nodes by key, after `<<` merges. Null has none."""
        if node is None or is_null(node) or node.value == []:
            return {}
        if not isinstance(node, MappingNode):
            hint = "write `key: value` lines, with a space after each colon"
            raise self.create_error(node, f"{description} must be a mapping", hint)
        entries: Entries = {}
        own_keys: dict[str, Node] = {}
        if depth > MAX_DEPTH:  # such as a mapping that merges itself
            raise self.create_error(node, _DEPTH_ERROR)
        for key, value in node.value:
            if key.tag == _TAG + "merge":
                for merged in value.value if isinstance(value, SequenceNode) else [value]:
                    self._count_characters(merged, 0)
                    merged_entries = self.get_entries(merged, "what `<<` merges", depth + 1)
                    for text, entry in merged_entries.items():
                        entries.setdefault(text, entry)
                continue
            text = self._get_key_text(key)
            if text in own_keys:
                first_line = self.get_location(own_keys[text]).line
                cause = f"{quote_excerpt(text)} is in {description} twice: see line {first_line}"
                raise self.create_error(key, cause, "remove one of the two")
            own_keys[text] = key
            entries[text] = key, value
        return entries

    def _get_key_text(self, node: Node) -> str:
        if isinstance(node, SequenceNode):
            self._count_characters(node, sum(map(is_null, node.value)))
            items = (
                "" if is_null(item) else self.get_text(item, "a symbol") for item in node.value
            )
            return ",".join(items)
        return self.get_text(node, "a key")


def is_null(node: Node) -> bool:
    """Return whether `node` is empty, `~` or `null`."""
    return bool(node.tag == _TAG + "null")
