"""The values of the `engine` option. This is the only module that parses one."""

from dataclasses import dataclass
from enum import StrEnum

from tmagent.engines.engine import Engine, FunctionEngine
from tmagent.errors import InputError


class Backend(StrEnum):
    """What computes the forward pass of a program's own weights."""

    AUTO = "auto"  # numpy at first, and native once the run has proved long
    NUMPY = "numpy"
    NATIVE = "native"


@dataclass(frozen=True)
class ServerSpec:
    """The base URL of a server that holds the machine as a language model."""

    url: str


type EngineSpec = Backend | ServerSpec | Engine


def parse_engine_spec(engine: object) -> EngineSpec:
    """Parse the `engine` option: a backend's name, a URL, an `Engine` or a function.

    Raises:
        InputError: `engine` is none of these.
    """
    if isinstance(engine, Engine):
        return engine
    if isinstance(engine, str) and engine in Backend:
        return Backend(engine)
    if isinstance(engine, str) and engine.lower().startswith(("http://", "https://")):
        return ServerSpec(engine)
    if isinstance(engine, type):
        raise InputError(f"an engine is an instance, so write {engine.__name__}()")
    if callable(engine):
        return FunctionEngine(engine)
    raise InputError(f"unknown engine {engine!r}", hint="use auto, numpy, native or a URL")
