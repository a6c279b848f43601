"""From the `engine` option to an engine that is ready to take steps."""

from tmagent.compiler.schema import Schema
from tmagent.engines.engine import Engine
from tmagent.engines.spec import Backend, ServerSpec, parse_engine_spec
from tmagent.engines.weights import CompiledWeightsEngine
from tmagent.options import Options


def create_engine(options: Options, schema: Schema) -> Engine:
    """Return the engine that `options.engine` and `options.model` select, bound to `schema`.

    Raises:
        InputError: The engine is unknown, or cannot run this schema.
    """
    engine: Engine
    match parse_engine_spec(options.engine):
        case Backend() as backend:
            engine = CompiledWeightsEngine(backend)
        case ServerSpec(url):
            from tmagent.engines.remote import RemoteEngine

            engine = RemoteEngine(url, options.model)
        case Engine() as instance:
            engine = instance
    engine.bind_schema(schema)
    return engine
