"""The one conversion between text and tape symbols.

Inputs, expected tapes, case tables, and the queries and answers of oracles all use it:

1. Each character is one symbol.
2. A long symbol (one that is not exactly one character) is recognised where it occurs. If it could
   also be read as other symbols, the text is refused.
3. In a machine that has long symbols, spaces can separate the symbols. Each word is then a symbol.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import groupby
from operator import itemgetter

from tmagent.errors import InputError, truncate_text

_WHITESPACE = re.compile(r"\s")
_EXCERPT_LENGTH = 40


class SymbolCodec:
    """Converts between text and the symbols of one alphabet, so that `split(join(s)) == s`.

    >>> codec = SymbolCodec(["_", "#", "0", "#'"])
    >>> list(codec.split("#0#")), codec.split("#'0#"), codec.join(["#'", "0"])
    (['#', '0', '#'], ["#'", '0', '#'], "#' 0")

    Attributes:
        separator: A space if the alphabet has a long symbol besides the blank, otherwise empty.
    """

    def __init__(self, alphabet: Sequence[str]) -> None:
        """Prepare the conversion for `alphabet`, whose first symbol is the blank."""
        self._symbols = frozenset(alphabet)
        self._long_symbols = [symbol for symbol in alphabet if len(symbol) != 1]
        self.separator = " " if any(len(symbol) != 1 for symbol in alphabet[1:]) else ""
        self._spaces_always_separate = bool(self.separator) and " " not in alphabet[1:]

    def split(self, text: str) -> Sequence[str]:
        """Return the symbols of `text`. If each is one character, the result may be `text` itself.

        Raises:
            InputError: `text` can be read as more than one sequence of symbols.
        """
        if self._is_per_character(text):
            return text
        words = self._word_pattern.findall(text) if self._quoted_forms else text.split()
        if len(words) == 1 and words[0] not in self._symbols and words[0] not in self._unquoted:
            return self._split_word(words[0])
        return [self._unquoted.get(word, word) for word in words] if self._unquoted else words

    def join(self, symbols: Iterable[str]) -> str:
        """Return `symbols` as text, with spaces between them only where `split` needs them."""
        if not self._long_symbols:
            return "".join(symbols)
        symbols = list(symbols)
        text = "".join(symbols)
        if len(text) == len(symbols) and all(symbols) and self._is_per_character(text):
            return text
        return " ".join(map(self._quoted_forms.get, symbols, symbols, strict=True))

    def to_dict(self) -> dict[str, object]:
        """Return the tables that the conversion uses as JSON values, for the HTML page's port."""
        return {
            "longSymbols": sorted(filter(None, self._long_symbols), reverse=True),
            "ambiguousSymbols": list(filter(self._has_other_reading, self._long_symbols)),
            "quotedForms": sorted(self._quoted_forms.items()),
            "spacesAlwaysSeparate": self._spaces_always_separate,
        }

    def _is_per_character(self, text: str) -> bool:
        if not self._long_symbols:
            return True
        if any(quoted in text for quoted in self._unquoted):
            return False
        if _WHITESPACE.search(text):
            if self._spaces_always_separate:
                return False
            # `a b` must stay the way to write two symbols that together spell the symbol `ab`.
            text = "".join(text.split())
        return not self._long_symbol_pattern.search(text)

    def _split_word(self, word: str) -> Sequence[str]:
        """Split text that has no spaces, taking the longest symbol at each position."""
        if not (occurrence := self._long_symbol_pattern.search(word)):
            return word
        symbols = re.findall(f"{self._long_symbol_pattern.pattern}|.", word)
        distinct_symbols = set(symbols)
        ambiguous_symbols = sorted(filter(self._has_other_reading, distinct_symbols))
        if ambiguous_symbols or not distinct_symbols <= self._symbols:
            symbol = ambiguous_symbols[0] if ambiguous_symbols else occurrence[0]
            raise InputError(
                f"the text {truncate_text(word, _EXCERPT_LENGTH)!r} is ambiguous: "
                f"{truncate_text(symbol, _EXCERPT_LENGTH)!r} may be one symbol or several",
                hint="put a space between each symbol and the next",
            )
        return symbols

    def _has_other_reading(self, symbol: str) -> bool:
        """Return whether `symbol` is also the start of a sequence of two or more symbols."""
        boundaries = [0]
        for end in range(1, len(symbol)):
            if any(symbol[start:end] in self._symbols for start in boundaries):
                boundaries.append(end)
        remainders = tuple(symbol[start:] for start in boundaries[1:])
        return bool(remainders) and any(other.startswith(remainders) for other in self._symbols)

    @cached_property
    def _long_symbol_pattern(self) -> re.Pattern[str]:
        """A pattern for the longest long symbol at a position.

        The alternatives are grouped by their first two characters, so that a search tries few of
        them at each position even if there are thousands.
        """
        # Reverse order puts a symbol before its own prefixes.
        symbols = sorted(filter(None, self._long_symbols), reverse=True)
        branches = []
        for first, same_first in groupby(symbols, itemgetter(0)):
            tails = [
                f"{re.escape(second)}(?:{'|'.join(re.escape(symbol[2:]) for symbol in group)})"
                for second, group in groupby(same_first, itemgetter(1))
            ]
            branches.append(f"{re.escape(first)}(?:{'|'.join(tails)})")
        return re.compile("|".join(branches) or "(?!)")

    @cached_property
    def _quoted_forms(self) -> dict[str, str]:
        """How to write, between spaces, the symbols that are empty or contain white space."""
        if all(symbol.split() == [symbol] for symbol in self._symbols):
            return {}
        # Symbols that start with a quote are quoted too, so that they cannot imitate the others.
        return {
            symbol: repr(symbol)
            for symbol in self._symbols
            if symbol.split() != [symbol] or symbol[0] in "'\""
        }

    @cached_property
    def _unquoted(self) -> dict[str, str]:
        return {quoted: symbol for symbol, quoted in self._quoted_forms.items()}

    @cached_property
    def _word_pattern(self) -> re.Pattern[str]:
        return re.compile(rf"(?:{'|'.join(map(re.escape, self._unquoted))})(?!\S)|\S+")
