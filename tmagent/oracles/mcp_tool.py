"""`mcp:COMMAND#TOOL`: a tool on a Model Context Protocol server, over stdio.

The SDK's client speaks the protocol, but its stdio transport is not used: that waits two seconds
for a busy server on Ctrl-C, leaves it behind if we are killed, and takes a line of any length.
"""

import math
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from typing import Any

from tmagent.errors import InputError, OracleError, require_extra
from tmagent.oracles.process import MAX_ANSWER_BYTES, Process, start_process
from tmagent.oracles.protocol import Oracle, create_timeout_error
from tmagent.oracles.spec import McpSpec

with require_extra("mcp", "mcp"):
    import anyio
    from anyio.from_thread import start_blocking_portal
    from mcp import Client, MCPError, types
    from mcp.shared.message import SessionMessage


class _RequestRejectedError(OracleError):
    """The server answered a request with an error."""


@contextmanager
def open_mcp_oracle(spec: McpSpec, timeout: float) -> Iterator[Oracle]:
    """Start the server of `spec`, and yield an oracle that calls its tool.

    Raises:
        InputError: The server has no such tool, or the tool does not take one argument.
        OracleError: The server failed, or did not answer within `timeout` seconds.
    """
    with ExitStack() as stack:
        try:
            try:  # the handshake first, since older servers crash on the newer way to connect
                oracle = stack.enter_context(_connect_to_tool(spec, timeout, "legacy"))
            except _RequestRejectedError:
                oracle = stack.enter_context(_connect_to_tool(spec, timeout, "auto"))
        except OracleError as error:
            raise OracleError(f"cannot reach the MCP tool {spec.tool!r}: {error.cause}") from error
        yield oracle


@contextmanager
def _connect_to_tool(spec: McpSpec, timeout: float, mode: str) -> Iterator[Oracle]:
    # The portal runs the client's event loop in a thread, so this one can wait and be interrupted.
    with start_process(spec.argv) as process, start_blocking_portal() as portal:

        def call_tool(query: str) -> str | bool:
            arguments = {parameter: _parse_integer(query) if takes_number else query}
            with process.stop_on_error(), _translate_errors(process, timeout):
                result = portal.call(client.call_tool, spec.tool, arguments)
            return _extract_answer(result)

        client = Client(_open_transport(process), mode=mode, read_timeout_seconds=timeout or None)
        with _translate_errors(process, timeout):
            session, schemas = portal.start_task(_run_session, client)
        try:
            parameter, takes_number = _find_query_parameter(spec.tool, schemas)
            yield call_tool
        finally:
            session.cancel()


@contextmanager
def _translate_errors(process: Process, timeout: float) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause: Exception = error
        while isinstance(cause, ExceptionGroup):
            cause = cause.exceptions[0]
        match cause:
            case MCPError(code=types.CONNECTION_CLOSED):
                raise process.create_exit_error() from error
            case MCPError(code=types.REQUEST_TIMEOUT):
                raise create_timeout_error(timeout) from error
            case MCPError():
                raise _RequestRejectedError(f"the server refused: {cause}") from error
        raise OracleError(f"the server's reply cannot be used: {cause}") from error


async def _run_session(client: Client, task_status: Any) -> None:
    """Connect, report each tool's schema, and stay connected until cancelled."""
    async with client:
        page = await client.list_tools()
        pages: dict[str | None, types.ListToolsResult] = {None: page}  # by cursor, even ""
        while (cursor := page.next_cursor) not in pages:
            page = pages[cursor] = await client.list_tools(cursor=cursor)
        tools = [tool for page in pages.values() for tool in page.tools]
        task_status.started({tool.name: tool.input_schema for tool in tools})
        await anyio.sleep_forever()


@asynccontextmanager
async def _open_transport(process: Process) -> AsyncIterator[Any]:
    """Yield the streams of MCP's stdio transport, one message per line, for `process`."""
    incoming_sender, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, outgoing_receiver = anyio.create_memory_object_stream[SessionMessage](math.inf)

    async def read_messages() -> None:
        pending = bytearray()
        with incoming_sender, suppress(anyio.BrokenResourceError):
            while len(pending) <= MAX_ANSWER_BYTES:
                await anyio.wait_readable(process.output)
                if not (chunk := process.read_available()):
                    return
                pending += chunk
                if b"\n" in chunk:
                    *lines, pending = pending.split(b"\n")
                    for line in lines:
                        with suppress(ValueError):  # not a message, but a stray print
                            message = types.jsonrpc_message_adapter.validate_json(line)
                            await incoming_sender.send(SessionMessage(message))

    async def write_messages() -> None:
        with outgoing_receiver:
            async for outgoing_message in outgoing_receiver:
                message = outgoing_message.message
                text = message.model_dump_json(by_alias=True, exclude_unset=True)
                unsent = memoryview(f"{text}\n".encode())
                while unsent := process.write_available(unsent):
                    await anyio.wait_writable(process.input)

    with incoming, outgoing:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(read_messages)
            tasks.start_soon(write_messages)
            yield incoming, outgoing
            tasks.cancel_scope.cancel()


def _find_query_parameter(name: str, schemas: dict[str, Any]) -> tuple[str, bool]:
    """Return the parameter of tool `name` that takes the query, and whether it is a number."""
    if name not in schemas:
        hint = f"its tools are: {', '.join(schemas) or 'none'}"
        raise InputError(f"the MCP server has no tool {name!r}", hint=hint)
    properties = schemas[name].get("properties", {})
    required_names = schemas[name].get("required") or list(properties)
    if len(required_names) != 1:
        cause = f"the MCP tool {name!r} takes {len(required_names)} arguments"
        raise InputError(cause, hint="an oracle takes one, the query")
    return required_names[0], _is_numeric_schema(properties.get(required_names[0]))


def _is_numeric_schema(schema: object) -> bool:
    """Return whether a JSON schema, which may be a Boolean, allows a number but no string."""
    if not isinstance(schema, dict):
        return False
    alternatives = [schema, *schema.get("anyOf", []), *schema.get("oneOf", [])]
    type_names = str(
        [alternative.get("type") for alternative in alternatives if isinstance(alternative, dict)]
    )
    return "string" not in type_names and ("integer" in type_names or "number" in type_names)


def _parse_integer(query: str) -> int:
    if not re.fullmatch("-?[0-9]+", query):
        raise OracleError("the tool takes a number, and the query is not a decimal integer")
    return int(query)


def _extract_answer(result: types.CallToolResult) -> str | bool:
    texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
    if result.is_error:
        raise OracleError(" ".join(texts) or "the tool reported an error")
    if isinstance(value := result.structured_content, dict) and len(value) == 1:
        [value] = value.values()
    if isinstance(value, str | bool):
        return value
    if len(texts) != 1:
        raise OracleError(f"it returned {len(texts)} texts, not one")
    # Before structured results, the SDK sent a Boolean as this text.
    return {"true": True, "false": False}.get(texts[0], texts[0])
