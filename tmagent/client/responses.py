"""Parsing a server's response: the model's reply, or a failure that is not the model's."""

import copy
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple, dataclass
from typing import Any

from pydantic import BaseModel, ValidationError

from tmagent.client.reasoning import strip_reasoning

# The statuses with which servers refuse the content of a request.
REFUSAL_STATUSES = 400, 413, 422, 500, 501

_RATE_LIMIT_MESSAGE = re.compile(r"rate.limit|per min", re.IGNORECASE)
_CONTEXT_OVERFLOW_MESSAGE = re.compile(
    r"context[ _](length|size|window)|(prompt|input) is too long|maximum (model|prompt) length"
    r"|input token count.*exceeds|`inputs` (tokens \+|must have less)",
    re.IGNORECASE,
)
_FILTER_MESSAGE = re.compile(
    r"content[_ ](filter|policy)|invalid_prompt|prohibited_content|data_inspection_failed"
    r"|(input|prompt) was flagged|flagged_input|content exists risk",
    re.IGNORECASE,
)
# Gemini passes its own reasons through, alone or after "content_filter: ".
_FILTER_FINISH_REASON = re.compile(
    r"content_filter|safety|prohibited_content|blocklist|recitation|spii|sensitive|refusal"
    r"|guardrail",
    re.IGNORECASE,
)
_LENGTH_FINISH_REASONS = "length", "max_tokens"
_CONTEXT_FINISH_REASONS = "model_length", "model_context_window_exceeded"
_FAILURE_FINISH_REASONS = "error", "abort", "network_error", "insufficient_system_resource"


@dataclass(frozen=True)
class ToolCall:
    """A model's call of one tool. `arguments` should be JSON, but has not been validated."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class Reply:
    """What a model returned. The field names are keys in reply caches and traces.

    Attributes:
        text: The reply as it arrived, or the server's message if it refused the prompt.
        past_context: The prompt, or the prompt and the reply, exceeded the model's context.
        filtered: The provider's content filter withheld the reply.
        cut_off: The reply reached a limit on its tokens.
        prompt_tokens: The server's count, if it gave one.
        reply_tokens: The server's count, including reasoning, if it gave one.
        seconds: The duration of the request.
        tool_calls: The tools that the model called.
        message: With tool calls, the whole message as JSON. Some providers require it back.
        served_model: The model that the server says it ran, if it named one.
    """

    text: str
    past_context: bool = False
    filtered: bool = False
    cut_off: bool = False
    prompt_tokens: int | None = None
    reply_tokens: int | None = None
    seconds: float = 0
    tool_calls: tuple[ToolCall, ...] = ()
    message: str = ""
    served_model: str | None = None

    @property
    def answer(self) -> str:
        """The text without the model's reasoning."""
        return strip_reasoning(self.text)

    def map_texts(self, function: Callable[[str], str]) -> Reply:
        """Return a copy with `function` applied to each text that the server chose."""
        return copy.replace(
            self,
            text=function(self.text),
            tool_calls=tuple(ToolCall(*map(function, astuple(call))) for call in self.tool_calls),
            message=function(self.message),
            served_model=self.served_model and function(self.served_model),
        )


class _ContentPart(BaseModel):
    type: str = "text"  # reasoning has other types
    text: str = ""


class _Function(BaseModel):
    name: str = ""
    arguments: Any = ""  # some servers send an object instead of its JSON text


class _ToolCall(BaseModel):
    id: str | None = None
    function: _Function

    def to_tool_call(self) -> ToolCall:
        arguments = self.function.arguments
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        return ToolCall(self.id or "call", self.function.name, text)


class _Message(BaseModel):
    content: str | list[_ContentPart] | None = None
    refusal: str | None = None
    tool_calls: list[_ToolCall] | None = None

    def get_text(self) -> str:
        content = self.content or self.refusal or ""
        if isinstance(content, str):
            return content
        return "".join(part.text for part in content if part.type in ("text", "output_text"))


class _Choice(BaseModel):
    message: _Message | None = None  # in a chat completion
    text: str | None = None  # in a plain completion
    finish_reason: str | None = None
    native_finish_reason: str | None = None  # the provider's own, behind OpenRouter
    error: Any = None

    @property
    def is_filtered(self) -> bool:
        reasons = self.finish_reason, self.native_finish_reason
        return any(_FILTER_FINISH_REASON.match(reason or "") for reason in reasons)


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None

    @property
    def generated_tokens(self) -> int | None:
        """The reply's tokens. Gemini counts those of its reasoning only in `total_tokens`."""
        if self.total_tokens is None or self.prompt_tokens is None:
            return self.completion_tokens
        return max(self.completion_tokens or 0, self.total_tokens - self.prompt_tokens)


class _Body(BaseModel):
    """The shape of a response, which the SDK does not validate."""

    model: str | None = None
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None

    @property
    def choice(self) -> _Choice:
        return self.choices[0] if self.choices else _Choice()


def correct_status(response: Any) -> None:
    """Give a failed HTTP `response` its true status, by which the SDK decides whether to retry."""
    response.read()
    if response.status_code == 200:
        response.status_code = _get_embedded_status(response.text)
    if response.status_code in REFUSAL_STATUSES and _RATE_LIMIT_MESSAGE.search(response.text):
        response.status_code = 429
    elif response.status_code >= 500 and _CONTEXT_OVERFLOW_MESSAGE.search(response.text):
        response.status_code = 400


def _get_embedded_status(text: str) -> int:
    """Return the status inside a 200 response. A gateway sends 200 before its provider answers."""
    with suppress(ValidationError):
        body = _Body.model_validate_json(text)
        error = body.error or body.choice.error
        failed = error or body.choice.finish_reason in _FAILURE_FINISH_REASONS
        if failed and not body.choice.is_filtered:
            code = str(error.get("code")) if isinstance(error, dict) else ""
            return int(code) if re.fullmatch(r"[45]\d\d", code) else 502
    return 200


def parse_reply(text: str, max_tokens: int) -> Reply | None:
    """Parse the body of a response to a request for at most `max_tokens` tokens.

    Returns None if `text` is not a completion.
    """
    try:
        body = _Body.model_validate_json(text)
    except ValidationError:
        return None
    choice = body.choice
    if choice.message is None and choice.text is None and not choice.is_filtered:
        return None
    usage = body.usage or _Usage()
    message = choice.message or _Message(content=choice.text)
    finish_reason = (choice.finish_reason or "").lower()
    cut_off = finish_reason in _LENGTH_FINISH_REASONS
    # A reply that is cut off far below `max_tokens` has reached the end of the context.
    context_is_full = cut_off and 0 < (usage.generated_tokens or 0) < max_tokens / 2
    return Reply(
        message.get_text(),
        past_context=context_is_full or finish_reason in _CONTEXT_FINISH_REASONS,
        filtered=choice.is_filtered,
        cut_off=cut_off,
        prompt_tokens=usage.prompt_tokens,
        reply_tokens=usage.generated_tokens,
        tool_calls=tuple(call.to_tool_call() for call in message.tool_calls or ()),
        message=json.dumps(json.loads(text)["choices"][0]["message"]) if message.tool_calls else "",
        served_model=body.model or None,
    )


def parse_refusal(status: int, message: str) -> Reply | None:
    """Return a reply for an error that concerns one prompt, and so ends one run, not the study."""
    if status in (*REFUSAL_STATUSES, 403) and _FILTER_MESSAGE.search(message):
        return Reply(message, filtered=True)
    if status not in REFUSAL_STATUSES:
        return None
    if status == 413 or _CONTEXT_OVERFLOW_MESSAGE.search(message):
        return Reply(message, past_context=True)
    if "output limit was reached" in message:  # OpenAI, when reasoning has used every token
        return Reply("", cut_off=True)
    return None
