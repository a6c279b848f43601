"""From a tape URL to its backend. Most backends are imported on use, to keep start-up quick."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from tmagent.errors import InputError, TmagentError, require_extra
from tmagent.tapes.memory import MemoryTape
from tmagent.tapes.protocol import ScratchTapeProvider, Tape
from tmagent.tapes.url import REDIS_SCHEMES, TapeUrl, parse_tape_url

PLUGIN_GROUP = "tmagent.tapes"


def open_tape(url: str) -> Tape:
    """Return the backend for `url`. It touches no file or server before its `create` or `load`.

    Raises:
        InputError: The URL is malformed, or its backend is unknown or not installed.
    """
    return _create_backend(parse_tape_url(url))


def open_scratch_tape(url: str) -> AbstractContextManager[Tape]:
    """Return a context manager for a temporary store of the same kind and location as `url`.

    It changes no stored run, and is deleted on exit.

    Raises:
        InputError: The backend is durable and has no `scratch` method.
    """
    parsed_url = parse_tape_url(url)
    store = _create_backend(parsed_url)
    if isinstance(store, ScratchTapeProvider):
        return store.scratch()
    if store.durable:
        hint = "the backend needs a `scratch` method; see docs/tapes.md"
        raise InputError(f"{str(parsed_url)!r} cannot hold a run without keeping it", hint=hint)
    return nullcontext(store)


def _create_backend(url: TapeUrl) -> Tape:
    match url.scheme:
        case "memory" if not url.location:
            return MemoryTape()
        case "vector" if not url.location:
            from tmagent.tapes.vector import VectorTape

            return VectorTape()
        case "sqlite":
            from tmagent.tapes.sqlite import SqliteTape

            return SqliteTape(url)
        case scheme if scheme in REDIS_SCHEMES:
            with require_extra("redis", "redis"):
                from tmagent.tapes.redis import RedisTape

            return RedisTape(url)
    return _load_plugin(url)(url.text)


def _load_plugin(url: TapeUrl) -> Callable[[str], Tape]:
    from importlib.metadata import entry_points

    plugins = {plugin.name.lower(): plugin for plugin in entry_points(group=PLUGIN_GROUP)}
    if url.scheme not in plugins:
        known = ["memory", "vector", "sqlite:FILE", "redis://HOST:PORT/DB", *sorted(plugins)]
        raise InputError(f"unknown tape {str(url)!r}", hint=f"use one of {', '.join(known)}")
    try:
        backend: Callable[[str], Tape] = plugins[url.scheme].load()
    except TmagentError:
        raise
    except Exception as error:
        raise InputError(f"cannot load the plug-in for {url.scheme!r} tapes: {error}") from error
    return backend
