"""The `variable:` header of `.tm`, and the words with `{x}` in them that it gives a meaning."""

import re
from collections.abc import Iterable, Iterator
from itertools import product
from math import prod

from tmagent.errors import suggest_name
from tmagent.formats.tm_syntax import QUOTED_WORD, TOKEN, Line, Token
from tmagent.machine.model import MAX_RULES
from tmagent.machine.names import get_conventional_verdict

_NAME = r"[^\W\d]\w*+"
_REFERENCE = rf"\{{({_NAME})([+-][0-9]{{1,9}})?\}}"
_BOUND = rf"""[0-9]{{1,18}}|{QUOTED_WORD}|[^\s,'"]"""
_RANGE_OR_TOKEN = rf"(?P<first>{_BOUND})\.\.(?P<last>{_BOUND})(?![^\s,])|{TOKEN.pattern}"
_MALFORMED_VALUES = r"""(?!['"]).*\.\..*|\{[^}]+|\d+[-–]\d+|\w[-–]\w"""  # 0...9, {0,1} or a-z
_HINT = "as in: variable: x 0 1, or with a range: variable: digit 0..9"

type Binding = dict[str, int]  # for each variable, the index of its value


class Template(str):
    """A state or symbol that refers to variables.

    Attributes:
        names: The variables that it refers to.
    """

    names: list[str]


class Variables:
    """The variables of one file.

    Attributes:
        values: The values of each variable, in the order that `{x+1}` follows.
    """

    def __init__(self) -> None:
        self.values: dict[str, list[str]] = {}
        self._value_count = 0

    def add_values(self, line: Line, start: int, stop: int) -> None:
        """Add the values of the header whose name and values are at offsets `start` to `stop`."""
        matches = re.compile(_RANGE_OR_TOKEN).finditer(line.text, start, stop)
        words = [match for match in matches if match[0] != ","]
        if len(words) < 2 or not re.fullmatch(_NAME, words[0][0]):
            raise line.create_error(start, "expected a variable's name and its values", _HINT)
        if words[1][0] in ("=", "in", "∈") and len(words) > 2:
            hint = f"remove it, or quote it if it is a value; {_HINT}"
            raise line.create_error(words[1].start(), f"unexpected {words[1][0]}", hint)
        values = self.values.setdefault(words[0][0], [])
        known_values = set(values)
        for word in words[1:]:
            for value in _iter_values(line, word):
                if value in known_values:
                    cause = f"variable {words[0][0]} has the value {value!r} twice"
                    raise line.create_error(word.start(), cause)
                self._value_count += 1
                if self._value_count > MAX_RULES:
                    cause = f"the variables exceed the limit of {MAX_RULES:,} values"
                    raise line.create_error(word.start(), cause)
                known_values.add(value)
                values.append(value)

    def parse_word(self, line: Line, token: Token) -> str:
        """Return the state or symbol `token`, as a `Template` if it refers to a variable.

        Braces are ordinary characters within quotes, and in a file that has no variables.
        """
        word = line.unquote(*token)
        if not self.values or word != token.text or "{" not in word:
            return word
        template = Template(word)
        template.names = [name for name, _ in re.findall(_REFERENCE, word)]
        for name in template.names:
            if name not in self.values:
                if get_conventional_verdict(word):  # such as q_{accept}
                    return word
                hint = suggest_name(name, self.values) or "declare it, or put the word in quotes"
                raise line.create_error(token.offset, f"there is no variable {name!r}", hint)
        return template if template.names else word

    def count_bindings(self, words: Iterable[str | None]) -> int:
        """Return how many bindings `iter_bindings` yields for `words`."""
        return prod(len(self.values[name]) for name in _get_names(words))

    def iter_bindings(self, words: Iterable[str | None]) -> Iterator[Binding]:
        """Yield each combination of values of the variables that `words` refer to."""
        names = _get_names(words)
        for indices in product(*(range(len(self.values[name])) for name in names)):
            yield dict(zip(names, indices, strict=True))

    def substitute[Word: str | None](self, word: Word, binding: Binding) -> Word | str:
        """Return `word` with its variables replaced. `{x+1}` is the next value, cyclically."""
        if not isinstance(word, Template):
            return word

        def get_value(reference: re.Match[str]) -> str:
            name, shift = reference.groups()
            values = self.values[name]
            return values[(binding[name] + int(shift or 0)) % len(values)]

        return re.sub(_REFERENCE, get_value, word)


def _get_names(words: Iterable[str | None]) -> list[str]:
    templates = (word for word in words if isinstance(word, Template))
    return list(dict.fromkeys(name for template in templates for name in template.names))


def _iter_values(line: Line, word: re.Match[str]) -> Iterator[str]:
    """Yield the value `word`, or the numbers or characters of a range such as `0..255`."""
    if word["first"] is None:
        if re.fullmatch(_MALFORMED_VALUES, word[0]) or word[0] in ("|", "->", "*"):
            hint = f"quote it if it is a value; {_HINT}"
            raise line.create_error(word.start(), f"unexpected {word[0]}", hint)
        yield line.unquote(word[0], word.start())
        return
    first, last = (line.unquote(word[group], word.start(group)) for group in ("first", "last"))
    if re.fullmatch(r"[0-9]+\.\.[0-9]+", word[0]) and int(first) <= int(last):
        # A first bound such as 00 gives every value its width.
        yield from (str(number).zfill(len(first)) for number in range(int(first), int(last) + 1))
    elif len(first) == len(last) == 1 and first <= last:
        yield from map(chr, range(ord(first), ord(last) + 1))
    else:
        cause = "a range goes from a number or a character up to another"
        raise line.create_error(word.start(), cause, _HINT)
