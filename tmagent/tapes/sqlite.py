"""A durable run in a SQLite file. Each access is one transaction.

The connection holds SQLite's exclusive lock for the whole run. That keeps a second writer out,
and the system releases it however the process ends.
"""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from tmagent.errors import InputError, SourceLocation, TapeError, check_version
from tmagent.tapes.blocks import BlockKey, split_page, split_span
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
from tmagent.tapes.url import TapeUrl, parse_tape_url

APPLICATION_ID = int.from_bytes(b"TMAG")

_PAGE_BYTES = 1024  # a commit logs whole pages, so small ones are quicker
_WAL_CHECKPOINT_PAGES = 16384  # between checkpoints, each of which waits for the disk
_LOCK_TIMEOUT_SECONDS = 0.2  # for a process that was just killed to release the lock
_MAX_CACHED_BLOCKS = 1024
_BLANK_BLOCK = bytes(BLOCK_BYTES)
_TABLES = (
    "settings (text TEXT NOT NULL)",
    "registers (text TEXT NOT NULL)",
    "blocks (tape INTEGER, block INTEGER, cells BLOB NOT NULL, PRIMARY KEY (tape, block))",
)
_WRITE_BLOCK = """
    INSERT INTO blocks VALUES (?, ?, ?)
    ON CONFLICT (tape, block) DO UPDATE SET cells = excluded.cells
"""

BlockCache = dict[BlockKey, bytes]


class SqliteTape:
    """The `Tape` for `sqlite:FILE`. It does not touch the file before `create` or `load`."""

    durable = True

    def __init__(self, url: TapeUrl) -> None:
        if url.location.startswith("//"):
            hint = "write sqlite:run.db, or sqlite:/data/run.db for an absolute path"
            raise InputError("tools disagree on which file sqlite://… means", hint=hint)
        if url.path is None or url.location == ":memory:":
            raise InputError("a SQLite tape needs a file", hint="write sqlite:run.db")
        self._location = SourceLocation(url.location)
        self._path = url.path.absolute()
        self._is_open = False
        self._cached_blocks: BlockCache = {}  # of the last commit; the lock keeps them valid

    def create(self, settings: str, registers: str, pages: Sequence[Page]) -> None:
        with self._translate_open_errors():
            with suppress(FileExistsError):
                self._path.touch(exist_ok=False)
            self._open_connection()
            if self._has_run():
                raise create_open_error("occupied", self._location)
            # The signature comes first: if a later step fails, the next run may reuse the file.
            self._execute(f"PRAGMA application_id = {APPLICATION_ID}")
            self._execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            self._enable_wal()
            with self._connection:
                self._execute("BEGIN")
                for table in _TABLES:
                    self._execute(f"CREATE TABLE {table}")
                self._execute("INSERT INTO settings VALUES (?)", (settings,))
                self._execute("INSERT INTO registers VALUES (?)", (registers,))
                self._write_pages(pages, {})

    def load(self) -> tuple[str, str]:
        with self._translate_open_errors():
            if not self._path.exists():
                raise create_open_error("missing", self._location)
            self._open_connection()
            if not self._has_run():
                raise create_open_error("missing", self._location)
            rows = self._execute("SELECT * FROM settings, registers").fetchall()
            if len(rows) != 1 or not self._check_integrity():
                raise create_open_error("damaged", self._location)
            self._enable_wal()
            settings, registers = rows[0]
            return settings, registers

    def exchange(
        self, writes: Sequence[Page], registers: str, reads: Sequence[Span]
    ) -> list[Cells]:
        blocks = self._cached_blocks
        self._cached_blocks = {}  # unless this commit succeeds
        try:
            self._connection.rollback()  # an interrupted exchange may have left its transaction
            with self._connection:
                self._write_pages(writes, blocks)
                self._execute("UPDATE registers SET text = ?", (registers,))
            read_cells = [self._read_span(span, blocks) for span in reads]
        except sqlite3.Error as error:
            raise self._create_tape_error(error) from error
        self._cached_blocks = blocks if len(blocks) <= _MAX_CACHED_BLOCKS else {}
        return read_cells

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._cached_blocks = {}
            # A cursor whose statement failed would keep the file locked.
            with suppress(sqlite3.Error), closing(self._connection):
                self._cursor.close()

    @contextmanager
    def scratch(self) -> Iterator[SqliteTape]:
        with self._translate_open_errors():  # beside the file, since its disk affects timings
            directory = TemporaryDirectory(prefix=".tmagent-", dir=self._path.parent)
        with (
            directory,
            closing(SqliteTape(parse_tape_url(f"sqlite:{directory.name}/scratch.db"))) as store,
        ):
            yield store

    def _write_pages(self, pages: Sequence[Page], blocks: BlockCache) -> None:
        """Write `pages`. Begin a transaction only if a cell changes: autocommit is faster."""
        for page in pages:
            for key, offset, cells in split_page(page, BLOCK_CELLS):
                block = self._get_block(key, blocks)
                start = offset * CELL_BYTES
                data = encode_cells(cells)
                if not block.startswith(data, start):
                    if not self._connection.in_transaction:
                        self._execute("BEGIN")
                    blocks[key] = block[:start] + data + block[start + len(data) :]
                    self._execute(_WRITE_BLOCK, (*key, blocks[key]))

    def _read_span(self, span: Span, blocks: BlockCache) -> Cells:
        data = bytearray()
        for key, start, stop in split_span(span, BLOCK_CELLS):
            data += self._get_block(key, blocks)[start * CELL_BYTES : stop * CELL_BYTES]
        return decode_cells(data)

    def _get_block(self, key: BlockKey, blocks: BlockCache) -> bytes:
        if key not in blocks:
            query = "SELECT cells FROM blocks WHERE tape = ? AND block = ?"
            [blocks[key]] = self._execute(query, key).fetchone() or [_BLANK_BLOCK]
        return blocks[key]

    def _open_connection(self) -> None:
        """Connect and lock the file, once it is known to be empty or a tmagent run."""
        if not self._path.is_file():
            raise create_open_error("foreign", self._location)
        uri = self._path.as_uri()
        if self._path.stat().st_size:
            # Even reading a database can replay its journal, unless it is opened as immutable.
            with closing(sqlite3.connect(f"{uri}?immutable=1", uri=True)) as reader:
                reader.execute("PRAGMA writable_schema = ON")  # the last pages may be in the log
                if reader.execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
                    raise create_open_error("foreign", self._location)
                (version,) = reader.execute("PRAGMA user_version").fetchone()
                check_version("the run", version or 1, FORMAT_VERSION, self._location)
        if not os.access(self._path, os.W_OK):
            raise InputError("cannot write it: it is read-only", self._location)
        self._connection = sqlite3.connect(
            f"{uri}?mode=rw",
            timeout=_LOCK_TIMEOUT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
        self._cursor = self._connection.cursor()
        self._is_open = True
        self._execute = self._cursor.execute
        self._execute(f"PRAGMA page_size = {_PAGE_BYTES}")
        self._execute("PRAGMA locking_mode = EXCLUSIVE")
        self._execute("BEGIN EXCLUSIVE")
        self._execute("ROLLBACK")  # the exclusive lock is kept

    def _enable_wal(self) -> None:
        self._execute("PRAGMA journal_mode = WAL").fetchall()
        self._execute("PRAGMA synchronous = NORMAL")
        self._execute(f"PRAGMA wal_autocheckpoint = {_WAL_CHECKPOINT_PAGES}").fetchall()

    def _has_run(self) -> bool:
        return bool(self._execute("SELECT name FROM sqlite_master").fetchall())

    def _check_integrity(self) -> bool:
        """Return whether the database and the size of every block are valid."""
        # SQLite reads a truncated page as if it ended in zeros, which are blank cells.
        # Only a checkpoint that filled the disk leaves such a page, and then the log has it too.
        [(page_bytes,)] = self._execute("PRAGMA page_size")
        wal_path = Path(f"{self._path.resolve()}-wal")
        has_wal = wal_path.exists() and wal_path.stat().st_size > 0
        if self._path.stat().st_size % page_bytes and not has_wal:
            return False
        malformed_block_query = (
            "SELECT 1 FROM blocks WHERE typeof(cells) != 'blob' OR length(cells) != ? LIMIT 1"
        )
        return (
            self._execute("PRAGMA quick_check(1)").fetchall() == [("ok",)]
            and not self._execute(malformed_block_query, (BLOCK_BYTES,)).fetchall()
        )

    @contextmanager
    def _translate_open_errors(self) -> Iterator[None]:
        """Convert errors in creating or loading a run to `TmagentError`s, and release the file."""
        try:
            with ExitStack() as on_failure:
                on_failure.callback(self.close)
                yield
                on_failure.pop_all()
        except OSError as error:
            raise InputError(f"cannot open it: {error.strerror}", self._location) from error
        except UnicodeDecodeError as error:  # SQLite's message quotes a damaged schema
            raise create_open_error("damaged", self._location) from error
        except sqlite3.Error as error:
            match getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF:
                case sqlite3.SQLITE_BUSY:
                    raise create_open_error("in_use", self._location) from error
                case sqlite3.SQLITE_NOTADB:
                    raise create_open_error("foreign", self._location) from error
                case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_ERROR:
                    raise create_open_error("damaged", self._location) from error
                case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY:
                    hint = "the file and its directory must be writable"
                    raise InputError(f"cannot open it: {error}", self._location, hint) from error
            raise self._create_tape_error(error) from error

    def _create_tape_error(self, error: sqlite3.Error) -> TapeError:
        hint = "check that the disk has free space; the last commit is intact"
        return TapeError(f"cannot store the run: {error}", self._location, hint)
