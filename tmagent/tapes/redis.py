"""A durable run in one Redis hash. Each access is one script, so one atomic round trip.

A writer names a channel of its own in the hash's `owner` field, and keeps a second connection
subscribed to it. The run is free once that channel has no subscriber, which the server notices
however the client ends. Every write checks `owner`, so a writer that was replaced is rejected.

A writer also numbers its accesses, in the field `serial`. That makes it safe to connect again: a
server that has lost a commit refuses the next, and so does one that gets an abandoned access late.
"""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate, pairwise
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.connection import parse_url
from redis.exceptions import NoScriptError

from tmagent.errors import InputError, SourceLocation, TapeError, check_version
from tmagent.tapes.blocks import split_span
from tmagent.tapes.protocol import Cells, Page, Span
from tmagent.tapes.storage_format import (
    BLOCK_BYTES,
    BLOCK_CELLS,
    CELL_BYTES,
    FORMAT_VERSION,
    create_open_error,
    decode_cells,
    encode_cells,
)
from tmagent.tapes.url import TapeUrl

TIMEOUT_SECONDS = 10.0

_URL_OPTIONS = re.compile(
    r"connection_class|host|port|db|username|password|name|socket_(connect_)?timeout|ssl_\w+"
)

# Creating and loading return a string only on failure: a reason for `create_open_error`.
_PRELUDE = f"""
local key, owner = KEYS[1], ARGV[1]
local blank = string.rep('\\0', {BLOCK_BYTES})

local function check_availability()
  local kind = redis.call('TYPE', key).ok
  if kind == 'none' then return 'missing' end
  if kind ~= 'hash' or redis.call('HEXISTS', key, 'tmagent') == 0 then return 'foreign' end
  local holder = redis.call('HGET', key, 'owner')
  if holder and redis.call('PUBSUB', 'NUMSUB', holder)[2] > 0 then return 'in_use' end
end

-- A range is a block's field, and a start and stop in bytes.
local function write(ranges, data)
  local copied = 0
  for _, range in ipairs(ranges) do
    local field, start, stop = unpack(range)
    local old = redis.call('HGET', key, field) or blank
    local middle = data:sub(copied + 1, copied + stop - start)
    local new = old:sub(1, start) .. middle .. old:sub(stop + 1)
    if new ~= old then redis.call('HSET', key, field, new) end
    copied = copied + stop - start
  end
end
"""
_CREATE_SCRIPT = f"""{_PRELUDE}
local reason = check_availability() or 'occupied'
if reason ~= 'missing' then return reason end
redis.call('HSET', key, 'tmagent', {FORMAT_VERSION}, 'owner', owner, 'serial', 0,
           'settings', ARGV[2], 'registers', ARGV[3])
write(cjson.decode(ARGV[4]), ARGV[5])
"""
_LOAD_SCRIPT = f"""{_PRELUDE}
local reason = check_availability()
if reason then return reason end
local run = redis.call('HMGET', key, 'tmagent', 'settings', 'registers')
local version = tonumber(run[1])
if version and version > {FORMAT_VERSION} then return {{version, '', ''}} end
if not (version and run[2] and run[3]) then return 'damaged' end
redis.call('HSET', key, 'owner', owner, 'serial', 0)
return {{version, run[2], run[3]}}
"""
# A full server checks its memory only at a script's first write, so it cannot commit half.
_EXCHANGE_SCRIPT = f"""{_PRELUDE}
local holder, last = unpack(redis.call('HMGET', key, 'owner', 'serial'))
local confirmed, serial = tonumber(ARGV[5]), tonumber(ARGV[6])
if holder ~= owner or tonumber(last) < confirmed or tonumber(last) >= serial then return false end
redis.call('HSET', key, 'registers', ARGV[2], 'serial', ARGV[6])
local writes, reads = unpack(cjson.decode(ARGV[3]))
write(writes, ARGV[4])
for index, range in ipairs(reads) do
  reads[index] = (redis.call('HGET', key, range[1]) or blank):sub(range[2] + 1, range[3])
end
return table.concat(reads)
"""
# The first pattern that a failure's message matches gives its hint.
_HINTS = {
    "mismatch|doesn't match": "use the host name that the server's certificate was made for",
    "certificate.verify": "name the certificate's issuer with ?ssl_ca_certs=FILE",
    "certificate.required": "the server wants ?ssl_certfile=FILE&ssl_keyfile=FILE",
    "no such file": "check the files that the URL's ssl_ options name",
    "ssl|handshake": "if the server does not use TLS, write redis:// and not rediss://",
    "refused": "check the host and the port, and that the server is running",
    "not known|name resolution|no address": "check the spelling of the host's name",
    "timeout connecting": "check the host and the port; for a server without TLS, write redis://",
    "timeout|timed out": "check that the server is responding, or raise ?socket_timeout=SECONDS",
    "closed|reset|broken pipe": "the server closed the connection; if it uses TLS, write rediss://",
    "protocol error": "check the port: what answers there is not Redis",
    "permission|noperm": "the user needs the rights ~tmagent:* &tmagent:* +@all -@dangerous",
    "db index": "use a lower database number, such as /0",
    "read.?only": "this is a replica; use the primary server",
    r"cluster|^(moved )?\d+ \S+:\d+": "Redis Cluster is not supported",
    "memory|misconf": "give the server more memory or disk space; the last commit is intact",
    "": "see the server's log; the last commit is intact",
}


class RedisTape:
    """The `Tape` for `redis://` and `rediss://`. It connects in `create` or `load`."""

    durable = True

    def __init__(self, url: TapeUrl) -> None:
        self._location = SourceLocation(str(url))
        self._owner = f"tmagent:owner:{os.urandom(16).hex()}"
        self._is_open = False
        # Whether the next reply will be the answer to the next command.
        self._is_synchronized = False
        self._sent_serial = self._confirmed_serial = 0  # serial numbers of accesses
        # Bare connections, since a client would repeat commands under the same serial number.
        try:
            options = _parse_connection_options(f"{url.scheme}:{url.location}")
            self._key = f"tmagent:run:{options.pop('name', 'default')}"
            self._password: str | None = options.get("password")
            connection_class = options.pop("connection_class", redis.Connection)
            self._command_connection = connection_class(**options)
            self._lease_connection = connection_class(**options)
        except ValueError, TypeError, redis.RedisError:
            hint = "write redis://[USER:PASSWORD@]HOST:PORT/DB[?name=RUN], with any / ? # @ in the "
            hint += "password percent-encoded"
            # The library's own message may quote a part of the password.
            raise InputError("this is not a usable Redis URL", self._location, hint) from None

    def create(self, settings: str, registers: str, pages: Sequence[Page]) -> None:
        ranges_json = json.dumps(_list_byte_ranges([page.span for page in pages]))
        self._acquire_run(_CREATE_SCRIPT, settings, registers, ranges_json, _encode_pages(pages))

    def load(self) -> tuple[str, str]:
        version, settings, registers = self._acquire_run(_LOAD_SCRIPT)
        if version > FORMAT_VERSION:
            self.close()
        check_version("the run", version, FORMAT_VERSION, self._location)
        return settings.decode(errors="replace"), registers.decode(errors="replace")

    def exchange(
        self, writes: Sequence[Page], registers: str, reads: Sequence[Span]
    ) -> list[Cells]:
        ranges_json = json.dumps(
            [_list_byte_ranges([page.span for page in writes]), _list_byte_ranges(reads)]
        )
        with self._translate_errors():
            try:
                data = self._send_exchange(registers, ranges_json, _encode_pages(writes))
            except redis.ConnectionError, NoScriptError:  # an idle timeout, or flushed scripts
                data = self._send_exchange(registers, ranges_json, _encode_pages(writes))
        if data is None:
            self._close_connections()
            cause = "the run was deleted or rolled back, or another process took it over"
            raise TapeError(cause, self._location, "`tmagent resume` continues from what is stored")
        self._confirmed_serial = self._sent_serial
        bounds = [0, *accumulate(span.stop - span.start for span in reads)]
        if len(data) != bounds[-1] * CELL_BYTES:
            raise TapeError("a block of the stored tape is damaged", self._location)
        cells = decode_cells(data)
        return [cells[start:stop] for start, stop in pairwise(bounds)]

    def close(self) -> None:
        self._is_open = False
        self._close_connections()

    @contextmanager
    def scratch(self) -> Iterator[RedisTape]:
        self._key = f"tmagent:scratch:{os.urandom(16).hex()}"
        try:
            yield self
        finally:
            self.close()
            with suppress(redis.RedisError):  # then the run's own failure is the one to report
                _execute_command(self._command_connection, "DEL", self._key)
            self.close()

    def _acquire_run(self, script: str, *arguments: str | bytes) -> Any:
        """Connect, and become the run's writer through `script`."""
        try:
            with self._translate_errors():
                self._open_connections()
                reply = _execute_command(
                    self._command_connection, "EVAL", script, 1, self._key, self._owner, *arguments
                )
            if isinstance(reply, bytes):
                raise create_open_error(reply.decode(), self._location)
        except BaseException:
            self.close()
            raise
        self._is_open = self._is_synchronized = True
        self._sent_serial = self._confirmed_serial = 0
        return reply

    def _close_connections(self) -> None:
        self._is_synchronized = False
        self._command_connection.disconnect()
        self._lease_connection.disconnect()

    def _open_connections(self) -> None:
        self._close_connections()
        _execute_command(self._lease_connection, "SUBSCRIBE", self._owner)
        self._script_digest = _execute_command(
            self._command_connection, "SCRIPT", "LOAD", _EXCHANGE_SCRIPT
        )

    def _send_exchange(self, registers: str, ranges_json: str, data: bytes) -> Any:
        """Run the exchange script, reconnecting first if needed. None means it was rejected."""
        if not self._is_open:
            raise TapeError("the connection to Redis is closed", self._location)
        if not self._is_synchronized:
            self._open_connections()
        self._is_synchronized = False
        self._sent_serial += 1
        arguments = (
            self._owner,
            registers,
            ranges_json,
            data,
            self._confirmed_serial,
            self._sent_serial,
        )
        reply = _execute_command(
            self._command_connection, "EVALSHA", self._script_digest, 1, self._key, *arguments
        )
        self._is_synchronized = True
        return reply

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Convert redis-py's errors to `TmagentError`s, with a hint and without the password."""
        try:
            yield
        except redis.RedisError as error:
            self._close_connections()  # which frees the run to be resumed
            reason = str(error).replace(self._password, "***") if self._password else str(error)
            if isinstance(error, redis.AuthenticationError):
                hint = "give the right password, as in redis://:PASSWORD@HOST"
                raise InputError(
                    f"Redis refused the log-in: {reason}", self._location, hint
                ) from None
            hint = _find_hint(str(error))
            raise TapeError(f"Redis failed: {reason}", self._location, hint) from None


def _find_hint(message: str) -> str:
    return next(hint for pattern, hint in _HINTS.items() if re.search(pattern, message, re.I))


def _execute_command(connection: Any, *command: str | bytes | int) -> Any:
    connection.send_command(*command)
    return connection.read_response()


def _parse_connection_options(url: str) -> dict[str, Any]:
    """Return redis-py's options for `url`. Raise `ValueError` where it would guess or ignore."""
    parts = urlsplit(url)
    options: dict[str, Any] = parse_url(url)  # type: ignore[no-untyped-call, unused-ignore]
    options.setdefault("socket_timeout", TIMEOUT_SECONDS)
    options.setdefault("socket_connect_timeout", options["socket_timeout"])
    if not (
        re.fullmatch(r"/?\d*/?", parts.path)
        and "@" not in parts.query
        and "#" not in url
        and all(map(_URL_OPTIONS.fullmatch, options))
        and all(0 < options[name] < 1e6 for name in ("socket_timeout", "socket_connect_timeout"))
    ):
        raise ValueError
    if parts.scheme == "rediss":  # the host name is checked unless certificates are not
        options.setdefault("ssl_check_hostname", options.get("ssl_cert_reqs") != "none")
    return options | {"protocol": 2, "socket_keepalive": True}


def _list_byte_ranges(spans: Sequence[Span]) -> list[tuple[str, int, int]]:
    """Return the hash field, start byte and stop byte of each block that `spans` overlap."""
    return [
        (f"{tape}:{block}", start * CELL_BYTES, stop * CELL_BYTES)
        for span in spans
        for (tape, block), start, stop in split_span(span, BLOCK_CELLS)
    ]


def _encode_pages(pages: Sequence[Page]) -> bytes:
    return b"".join([encode_cells(page.cells) for page in pages])
