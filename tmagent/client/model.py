"""The interface of a chat model, and the implementation that calls a Python function."""

import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, override

from tmagent.client.cache import ReplyCache
from tmagent.client.responses import Reply
from tmagent.errors import InputError

type Json = dict[str, Any]
type ChatFunction = Callable[[list[Json]], str]


class ChatModel(ABC):
    """What a study needs of a model. Threads may share one instance.

    Attributes:
        model: The name that the user gave.
        address: Where the model runs, as messages show it.
        served_model: The name that the server reports in its replies, if it has reported one.
        calls: The number of requests sent. Replies from the cache are not counted.
        replay_count: The number of replies from the cache.
        max_calls: The cap on `calls`.
        cache: The reply cache, if there is one.
        dropped: The request parameters that are not sent, because the model does not take them.
        request_json: The user's additional fields of each request.
    """

    def __init__(self, model: str, address: str) -> None:
        self.model = model
        self.address = address
        self.served_model: str | None = None
        self.calls = 0
        self.replay_count = 0
        self.max_calls: float = math.inf
        self.cache: ReplyCache | None = None
        self.dropped: set[str] = set()
        self.request_json: Json = {}
        self._lock = threading.Lock()

    @property
    def structured(self) -> bool:
        """Whether requests carry a JSON schema for the reply."""
        return "response_format" not in self.dropped

    @abstractmethod
    def chat(
        self,
        messages: Sequence[Json],
        *,
        temperature: float = 0,
        schema: Json | None = None,
        tools: Sequence[Json] = (),
        sample: object = None,
        extra_tokens: int = 0,
    ) -> Reply:
        """Return the model's reply to `messages`.

        Args:
            messages: The conversation, in the format of OpenAI's chat completions.
            temperature: The sampling temperature.
            schema: A JSON schema for the reply. It is not sent together with `tools`.
            tools: The functions that the model may call.
            sample: A JSON value. Equal requests share a cached reply only if this is equal too.
            extra_tokens: Added to the default limit on the reply's tokens.
        """

    def redact_api_key(self, text: str) -> str:
        """Return `text` in a form that is safe to show or to write to a file."""
        return text


class FunctionModel(ChatModel):
    """A Python function from a list of chat messages to the text of the reply.

    The function gets no temperature, schema or tools. Its exceptions propagate to the caller.
    """

    def __init__(self, function: ChatFunction, name: str | None = None) -> None:
        if not callable(function):
            hint = "pass an Endpoint, or a function from a list of messages to text"
            raise InputError(f"a {type(function).__name__} is not a model", hint=hint)
        super().__init__(name or getattr(function, "__name__", type(function).__name__), "Python")
        self.dropped.add("response_format")
        self._function = function

    @override
    def chat(self, messages: Sequence[Json], **_: Any) -> Reply:
        start_time = time.perf_counter()
        text = self._function([dict(message) for message in messages])
        if not isinstance(text, str):
            raise InputError(f"the model {self.model} returned {type(text).__name__}, not str")
        with self._lock:
            self.calls += 1
        return Reply(text, seconds=time.perf_counter() - start_time)
