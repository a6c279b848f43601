"""Validating an endpoint's settings. No message repeats a value that may be a secret."""

import json
import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from tmagent.errors import InputError

DEFAULT_KEY_VARIABLE = "OPENAI_API_KEY"

# The request fields that the client sets itself, each with a hint.
_RESERVED_FIELDS = {
    "model": "use --model",
    "temperature": "use --temperature",
    **dict.fromkeys(("max_tokens", "max_completion_tokens"), "use --max-tokens"),
    **dict.fromkeys(("messages", "tools", "response_format", "stream", "n"), "remove that field"),
}


def validate_model_name(model: str | None) -> str:
    """Return `model`, or "" for None. Raises `InputError` if it has a control character."""
    if model and not model.isprintable():
        raise InputError(f"{model!r} is not a model's name")
    return model or ""


def validate_base_url(base_url: str) -> str:
    """Return `base_url` as messages show it, without its query. Raises `InputError` if invalid."""
    try:
        parts = urlsplit(base_url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        (parts.hostname or "").encode("idna")
    except ValueError:
        is_valid = False
    if not is_valid or not re.fullmatch(r"[!-~]+", base_url):
        hint = "write it in full, such as http://127.0.0.1:8080/v1"
        raise InputError("the base URL is not an http or https address", hint=hint)
    if "@" in parts.netloc:
        hint = f"put the key in the environment variable {DEFAULT_KEY_VARIABLE}"
        raise InputError("the base URL holds a user name or password", hint=hint)
    return f"{parts.scheme}://{parts.netloc}{parts.path}"


def read_api_key(variable: str) -> str:
    """Return the key in the environment variable `variable`. Only the default may be unset."""
    key = os.environ.get(variable, "").strip()
    if not key and variable != DEFAULT_KEY_VARIABLE:
        # `variable` is not shown, in case it is the key itself.
        hint = "--key-env takes the name of an environment variable, not the key"
        raise InputError("the environment variable for the key is not set", hint=hint)
    if not re.fullmatch(r"[!-~]*", key):
        raise InputError(f"the key in {variable} has a space or a character that is not ASCII")
    return key


def parse_request_json(fields: Mapping[str, Any] | str | None) -> dict[str, Any]:
    """Return additional request fields, given as a mapping or as the text of a JSON object.

    Raises:
        InputError: `fields` is not a JSON object, or has a field that the client sets itself.
    """
    hint = """write one JSON object, such as '{"reasoning_effort": "none"}'"""
    try:
        parsed = json.loads(fields) if isinstance(fields, str) else dict(fields or {})
        json.dumps(parsed, allow_nan=False)
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"--request-json is not valid JSON: {error}", hint=hint) from None
    if not isinstance(parsed, dict):
        raise InputError("--request-json is not a JSON object", hint=hint)
    for name in parsed:
        if name in _RESERVED_FIELDS:
            raise InputError(f"--request-json cannot set {name!r}", hint=_RESERVED_FIELDS[name])
    return parsed
