"""One model at one OpenAI-compatible endpoint. Only this module holds the API key."""

import copy
import json
import math
import os
import re
import ssl
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any, Self, override

from tmagent.client.cache import CacheEntry, ReplyCache
from tmagent.client.model import ChatModel, Json
from tmagent.client.responses import (
    REFUSAL_STATUSES,
    Reply,
    correct_status,
    parse_refusal,
    parse_reply,
)
from tmagent.client.settings import (
    DEFAULT_KEY_VARIABLE,
    parse_request_json,
    read_api_key,
    validate_base_url,
    validate_model_name,
)
from tmagent.errors import EndpointError, check_range, require_extra, warn
from tmagent.files import PathLike

_DEFAULT_MAX_TOKENS = 1024
_MAX_ERROR_LENGTH = 400
# Replaces the key in the cache. It is restored, since a dummy key such as "1" is in many replies.
_KEY_PLACEHOLDER = "\0key\0"

_SCHEMA_REFUSAL = re.compile(r"response.format|schema|structured|grammar", re.IGNORECASE)
_REPLY_LIMIT_REFUSAL = re.compile(r"(?:at most|`max_new_tokens` must be <=) ([1-9]\d*)")
# vLLM and others refuse a prompt that fits the context if the prompt plus `max_tokens` does not.
_RESERVED_TOKENS_REFUSAL = re.compile(
    r"output tokens|(in|for) (the|your) (completion|output)|max_(completion_|new_)?tokens"
)
_CONTEXT_SIZE = re.compile(r"context length is (\d+)")
# Recent versions say "contains at least N", a lower bound that this does not match.
_PROMPT_SIZE = re.compile(r"(?:contains |has |\()(\d+) (?:input tokens|in the messages|in your)")

_STATUS_HINTS = {
    401: "check the key in the environment variable {}",
    403: "check the key in the environment variable {}",
    404: "check --model, and the base URL, which usually ends in /v1",
    429: "wait, or raise --retries; a limit on tokens also counts --max-tokens",
}


class CallCapError(EndpointError):
    """The next call would exceed `max_calls`."""

    exit_status = 3


class Endpoint(ChatModel):
    """A model behind an OpenAI-compatible HTTP API. Use it as a context manager.

    Replies are returned unmodified: pass a text through `redact_api_key` before showing it.

    Args:
        model: The model's name at the endpoint. With None, requests name no model.
        base_url: The API's base URL, which usually ends in /v1.
        key_variable: The environment variable that holds the API key.
        max_calls: The cap on requests, without retries and cached replies. None is no cap.
        max_tokens: The limit on a reply's tokens. By default 1,024, or more for a long window.
        context_tokens: The model's context size, for a server that accepts longer prompts.
        structured: Whether to send a JSON schema for each reply.
        timeout: The seconds allowed for one request. 0 is no limit.
        retries: The retries after a timeout, a rate limit or a server error.
        cache: A file in which to store replies, and from which to replay them.
        request_json: More fields for each request, as a mapping or as JSON text.

    Raises:
        InputError: An argument is invalid, or `cache` is not a reply cache.
    """

    def __init__(
        self,
        model: str | None,
        base_url: str,
        *,
        key_variable: str = DEFAULT_KEY_VARIABLE,
        max_calls: int | None = 1000,
        max_tokens: int | None = None,
        context_tokens: int | None = None,
        structured: bool = True,
        timeout: float = 120,
        retries: int = 5,
        cache: PathLike | None = None,
        request_json: Mapping[str, Any] | str | None = None,
    ) -> None:
        super().__init__(validate_model_name(model), validate_base_url(base_url))
        self.max_calls = math.inf if max_calls is None else max_calls
        self.max_tokens = max_tokens
        self.request_json = parse_request_json(request_json)
        if not structured:
            self.dropped.add("response_format")
        self._context_tokens = context_tokens or math.inf
        self._server_max_tokens = sys.maxsize  # until the server names its limit on a reply
        self._key_variable = key_variable
        self._key = read_api_key(key_variable)
        # Calls in flight count towards the cap, so that threads cannot exceed it together.
        self._remaining_calls = threading.Semaphore(int(min(max(self.max_calls, 0), sys.maxsize)))
        self._probe_lock = threading.Lock()
        # Cache keys hold the settings as requested, whatever the server later refuses.
        self._cache_settings = base_url.rstrip("/"), max_tokens, structured
        check_range("a timeout in seconds", timeout, 0, 10**6, "0 is no limit")
        with require_extra("eval", "openai"):
            import openai

        self.cache = None if cache is None else ReplyCache(cache)
        # A redirect or a proxy would send the prompts, and the key, to another host. Ignoring the
        # environment's proxies also ignores its certificates, so those are restored.
        http_client = openai.DefaultHttpxClient(
            follow_redirects=False,
            trust_env=False,
            verify=ssl.create_default_context() if "SSL_CERT_FILE" in os.environ else True,
            event_hooks={"response": [correct_status]},
        )
        self._client = openai.OpenAI(
            base_url=base_url,
            api_key=self._key or "none",
            timeout=timeout or None,
            max_retries=retries,
            http_client=http_client,
        )

    def with_model(self, model: str) -> Self:
        """Return another model at this endpoint, sharing its cap. Call this before any request."""
        other = copy.copy(self)
        other.model = validate_model_name(model)
        other.served_model = None
        other.dropped = set(self.dropped)
        return other

    @override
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
        request: Json = {"messages": messages, "temperature": temperature}
        if not self.max_tokens:
            request["max_tokens"] = _DEFAULT_MAX_TOKENS + extra_tokens
        if tools:  # some servers refuse a schema beside tools, and others then never call one
            request["tools"] = tools
        elif schema:
            named_schema = {"name": "reply", "strict": True, "schema": schema}
            request["response_format"] = {"type": "json_schema", "json_schema": named_schema}
        return self._get_reply("/chat/completions", request, sample)

    def complete_text(self, prompt: str, *, max_tokens: int, stop: Sequence[str] = ()) -> Reply:
        """Continue `prompt` at temperature 0, for `max_tokens` tokens or up to a `stop` string."""
        request: Json = {"prompt": prompt, "max_tokens": max_tokens, "temperature": 0}
        if stop:
            request["stop"] = list(stop)
        return self._get_reply("/completions", request)

    @override
    def redact_api_key(self, text: str, replacement: str = "***") -> str:
        """Return `text` without the key, even where JSON has put backslashes into the key."""
        if not self._key:
            return text
        return re.sub(r"\\{0,3}".join(map(re.escape, self._key)), replacement, text)

    def close(self) -> None:
        """Close the connections and the cache."""
        self._client.close()
        if self.cache:
            self.cache.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _get_reply(self, path: str, request: Json, sample: object = None) -> Reply:
        request |= self.request_json
        cache_key = json.dumps([self.model, self._cache_settings, request, sample], sort_keys=True)
        digest = sha256(cache_key.encode()).hexdigest()
        reply = self._replay_reply(path, request, digest)
        if reply is None:
            reply = self._send_within_cap(path, request)
            self._store_reply(digest, reply)
        self._record_served_model(reply)
        if (reply.prompt_tokens or 0) > self._context_tokens:
            return copy.replace(reply, past_context=True)
        return reply

    def _replay_reply(self, path: str, request: Json, digest: str) -> Reply | None:
        """Return the cached reply to `request` from the model that the server now runs, if any."""
        for entry in reversed(self.cache.get_entries(digest) if self.cache else []):
            reply = entry.reply.map_texts(lambda text: text.replace(_KEY_PLACEHOLDER, self._key))
            if reply.served_model is not None:
                self._probe_served_model(path, request, reply.served_model)
            if reply.served_model in (None, self.served_model):
                with self._lock:
                    self.dropped.update(entry.dropped)
                    self.replay_count += 1
                return reply
        return None

    def _probe_served_model(self, path: str, request: Json, cached_model: str) -> None:
        """Set `served_model` by sending `request` again, unless a reply has already named it.

        A server such as llama-server ignores the requested name, so only a reply shows whether it
        still runs the model that the cache recorded. If no request can be made, there is no other
        model to confuse with `cached_model`, and the cache is replayed under that name.
        """
        with self._probe_lock:
            if self.served_model is not None:
                return
            try:
                self.served_model = self._send_within_cap(path, request).served_model
            except EndpointError as error:
                shown_model = self.redact_api_key(cached_model)
                warn(f"replaying {shown_model} without checking the server: {error.cause}")
            self.served_model = self.served_model or cached_model

    def _store_reply(self, digest: str, reply: Reply) -> None:
        # A prompt refused as too long costs nothing, and may fit once the server is reconfigured.
        was_refused = reply.past_context and reply.prompt_tokens is None
        if self.cache and not was_refused:
            redacted = reply.map_texts(lambda text: self.redact_api_key(text, _KEY_PLACEHOLDER))
            self.cache.append_entry(CacheEntry(digest, redacted, tuple(self.dropped)))

    def _record_served_model(self, reply: Reply) -> None:
        """Record the model that `reply` names. Raises `EndpointError` if it has changed."""
        with self._lock:
            self.served_model = self.served_model or reply.served_model
        if reply.served_model not in (None, self.served_model):
            raise self._build_error(
                "changed its model",
                f"{self.served_model} gave the earlier replies, and {reply.served_model} this one",
                "serve one model under this name, and run the command again",
            )

    def _send_within_cap(self, path: str, request: Json) -> Reply:
        if not self._remaining_calls.acquire(blocking=False):
            hint = "raise --max-calls; with --cache, the same command resumes from here"
            raise CallCapError(f"stopped at the cap of {self.max_calls:,} calls", hint=hint)
        start_time = time.perf_counter()
        try:
            reply = self._send_within_context(path, request)
        except EndpointError:
            self._remaining_calls.release()
            raise
        with self._lock:
            self.calls += 1
        return copy.replace(reply, seconds=time.perf_counter() - start_time)

    def _send_within_context(self, path: str, request: Json) -> Reply:
        """Send `request`. If only its `max_tokens` exceeds the context, ask for a shorter reply."""
        max_tokens = request.get("max_tokens") or self.max_tokens or _DEFAULT_MAX_TOKENS
        reply = self._send_request(path, request, max_tokens)
        was_refused = reply.past_context and reply.prompt_tokens is None
        if not was_refused or not _RESERVED_TOKENS_REFUSAL.search(reply.text):
            return reply
        context_size = _CONTEXT_SIZE.search(reply.text)
        prompt_size = _PROMPT_SIZE.search(reply.text)
        if context_size and prompt_size:
            remaining_tokens = int(context_size[1]) - int(prompt_size[1])
            if not 0 < remaining_tokens < max_tokens:
                return reply
            reply = self._send_request(path, request, remaining_tokens)
        elif "messages" in request:
            # With no limit, a chat reply may fill the context, which is less than `max_tokens`.
            reply = self._send_request(path, request, None)
        return copy.replace(reply, past_context=reply.past_context or reply.cut_off)

    def _send_request(self, path: str, request: Json, max_tokens: int | None) -> Reply:
        import openai

        body = {name: value for name, value in request.items() if name not in self.dropped}
        body.pop("max_tokens", None)
        if max_tokens:
            max_tokens = min(max_tokens, self._server_max_tokens)
            limit_name = "max_completion_tokens" if "max_tokens" in self.dropped else "max_tokens"
            body[limit_name] = max_tokens
        if self.model:
            body["model"] = self.model
        is_chat = "messages" in request
        try:
            text = self._client.post(path, body=body, cast_to=str)
            if reply := parse_reply(text, max_tokens or 0):
                return reply
            kind = "chat completion" if is_chat else "completion"
            failure = self._build_error(f"gave no {kind}", text, _STATUS_HINTS[404])
        except openai.APIStatusError as error:
            status = error.status_code
            message = str(error.body or "")
            if reply := parse_refusal(status, message):
                return reply
            may_retry = status in REFUSAL_STATUSES and is_chat
            if may_retry and self._drop_unsupported_parameter(body, max_tokens, message):
                return self._send_request(path, request, max_tokens)
            hint = self._get_status_hint(status, message)
            failure = self._build_error(f"answered {status}", message, hint)
        except openai.APITimeoutError:
            failure = self._build_error("did not answer in time", "", "raise --timeout")
        except openai.APIError as error:
            hint = "check the base URL, and that the server is running"
            failure = self._build_error("cannot be reached", str(error.__cause__ or error), hint)
        raise failure  # outside the handlers, so that it holds no reference to the SDK's error

    def _drop_unsupported_parameter(self, body: Json, max_tokens: int | None, refusal: str) -> bool:
        """Stop sending the part of `body` that `refusal` is about. Return whether there is one."""
        reply_limit = _REPLY_LIMIT_REFUSAL.search(refusal) if "tokens" in refusal else None
        # A refusal that names no field may be about the schema, unless one has been accepted.
        names_other_field = any(name in refusal for name in self.request_json)
        schema_is_suspect = not (names_other_field or (self.calls and self.structured))
        if reply_limit and int(reply_limit[1]) < (max_tokens or 0):
            self._server_max_tokens = int(reply_limit[1])
            warn(f"the endpoint allows replies of only {self._server_max_tokens:,} tokens")
        elif "max_tokens" in body and "max_completion_tokens" in refusal:
            self.dropped.add("max_tokens")
        elif "temperature" in body and "temperature" in refusal:
            self._drop_parameter("temperature", "a temperature, so it uses its own")
        elif "response_format" in body and (schema_is_suspect or _SCHEMA_REFUSAL.search(refusal)):
            description = "a request for structured output; continuing without it"
            self._drop_parameter("response_format", description)
        else:
            return False
        return True

    def _drop_parameter(self, name: str, description: str) -> None:
        with self._lock:
            if name not in self.dropped:
                self.dropped.add(name)
                warn(f"the endpoint refused {description}")

    def _get_status_hint(self, status: int, message: str) -> str:
        if 300 <= status < 400:
            return "redirects are not followed: give the final address as the base URL"
        if any(name in message for name in self.request_json):
            return "check --request-json"
        if "reasoning_effort" in message:  # some OpenAI models take tools only without reasoning
            return """add --request-json '{"reasoning_effort": "none"}'"""
        return _STATUS_HINTS.get(status, "").format(self._key_variable)

    def _build_error(self, summary: str, detail: str, hint: str) -> EndpointError:
        cause = f"{self.address} {summary}"
        if detail:
            cause += f": {self.redact_api_key(detail)[:_MAX_ERROR_LENGTH]}"
        return EndpointError(cause, hint=hint)
