"""Scoring a short answer as FlashRAG does: SQuAD 1.1's metrics, with a rule for yes and no."""

import re
import string
from collections import Counter
from collections.abc import Sequence

_DELETE_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ALL_OR_NOTHING_ANSWERS = ["yes"], ["no"], ["noanswer"]


def normalize_answer(text: str) -> list[str]:
    """Return the words of `text` in lower case, without ASCII punctuation or articles."""
    return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_DELETE_PUNCTUATION)).split()


def compute_f1(answer: list[str], expected: list[str]) -> float:
    """Return the token F1 of two normalised answers. A yes or a no earns no partial credit."""
    is_all_or_nothing = answer in _ALL_OR_NOTHING_ANSWERS or expected in _ALL_OR_NOTHING_ANSWERS
    if is_all_or_nothing and answer != expected:
        return 0
    shared_count = (Counter(answer) & Counter(expected)).total()
    return 2 * shared_count / (len(answer) + len(expected)) if shared_count else 0


def contains_words(text: Sequence[str], words: Sequence[str]) -> bool:
    """Return whether `words` occur in `text`, in order and adjacent."""
    return f" {' '.join(words)} " in f" {' '.join(text)} "
