"""Calling a language model: at an OpenAI-compatible endpoint, or as a Python function."""

from tmagent.client.endpoint import CallCapError, Endpoint
from tmagent.client.model import ChatFunction, ChatModel, FunctionModel, Json
from tmagent.client.responses import Reply, ToolCall

__all__ = [
    "CallCapError",
    "ChatFunction",
    "ChatModel",
    "Endpoint",
    "FunctionModel",
    "Json",
    "Reply",
    "ToolCall",
]
