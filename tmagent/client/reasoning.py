"""Removing a model's reasoning from a reply, for servers that leave it in the text."""

import json
import re
from contextlib import suppress

_TAG_NAME = r"(?:\w+:)?(?:think|thinking|thought|reasoning)"
# The delimiters that model families put around their reasoning, as regular expressions.
_DELIMITERS = (
    (rf"<{_TAG_NAME}>", rf"</{_TAG_NAME}>"),  # DeepSeek, Qwen, Seed and most others
    (r"\[THINK\]", r"\[/THINK\]"),  # Mistral
    (r"◁think▷", r"◁/think▷"),  # Kimi
    (r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),
    (r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),  # Cohere
    (r"<\|channel\|>analysis", r"<\|channel\|>final.{0,40}?<\|message\|>"),  # gpt-oss
    (r"<\|channel>thought", r"<channel\|>"),  # Gemma
)
_OPENING = re.compile("|".join(opening for opening, _ in _DELIMITERS), re.IGNORECASE)
_CLOSING = re.compile("|".join(closing for _, closing in _DELIMITERS), re.IGNORECASE)


def strip_reasoning(text: str) -> str:
    """Return what follows the last block of reasoning in `text`, or "" if that block never ends.

    A closing delimiter needs no opening one, since some chat templates put that in the prompt.

    >>> strip_reasoning("<think>Bergen? No.</think> Oslo")
    'Oslo'
    >>> strip_reasoning("[THINK]Maybe Oslo, or perhaps")
    ''
    """
    with suppress(ValueError, RecursionError):
        json.loads(text)
        return text.strip()  # a delimiter inside a JSON string is data, such as a tape symbol
    answer = _CLOSING.split(text)[-1]
    return "" if _OPENING.search(answer) else answer.strip()
