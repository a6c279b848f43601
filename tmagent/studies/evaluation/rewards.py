"""Scoring a reply against a training row, in the form of a TRL reward function."""

import json
from collections.abc import Sequence

from tmagent.client import Json
from tmagent.client.reasoning import strip_reasoning
from tmagent.errors import InputError
from tmagent.studies.evaluation.prompts import parse_blank
from tmagent.studies.evaluation.replies import create_answer, decode_actions, find_last_object


def score_replies(
    completions: Sequence[str | Sequence[Json]],
    messages: Sequence[Sequence[Json]] | None = None,
    **other_columns: object,
) -> list[float]:
    """Return 1.0 for each completion that `eval` would score as right, and 0.0 for the others.

    TRL's `GRPOTrainer` passes each column of the data set as a keyword argument, so this can be
    given to it as `reward_funcs` if the data set keeps its `messages` column.

    Args:
        completions: Each reply, as text or as a list of messages of which the last counts.
        messages: For each reply, the `messages` of its row, which end with the right reply.
        other_columns: Ignored.

    Raises:
        InputError: `messages` is missing, or has another length than `completions`.
    """
    if messages is None or len(messages) != len(completions):
        hint = "keep the `messages` column that `tmagent dataset` writes, beside `prompt`"
        raise InputError("score_replies needs one row's `messages` for each completion", hint=hint)
    texts = (
        completion if isinstance(completion, str) else completion[-1].get("content") or ""
        for completion in completions
    )
    return [
        float(_is_right_reply(strip_reasoning(text), row))
        for text, row in zip(texts, messages, strict=True)
    ]


def _is_right_reply(text: str, messages: Sequence[Json]) -> bool:
    expected_text = messages[-1]["content"]
    expected = json.loads(expected_text)
    if "verdict" in expected:
        return _is_right_answer(text, expected, parse_blank(messages[0]["content"]))
    step_count = len(expected["steps"]) if "steps" in expected else None
    return decode_actions(text, step_count) == decode_actions(expected_text, step_count)


def _is_right_answer(text: str, expected: Json, blank: str) -> bool:
    reply = find_last_object(text, "verdict")
    tape = reply.get("tape")
    if isinstance(tape, str):
        has_long_symbols = any(len(symbol) > 1 for symbol in expected["tape"])
        tape = tape.split() if has_long_symbols else list(tape)
    if not isinstance(tape, list):
        return False
    answer = create_answer(tape, str(reply.get("verdict")).lower(), blank)
    return answer == (tuple(expected["tape"]), expected["verdict"])
