"""The SQLite backend: foreign files, damage and full disks."""

import os
import resource
import shutil
import sqlite3
from contextlib import closing, contextmanager

import numpy as np
import pytest

from tmagent.errors import InputError, TapeError
from tmagent.tapes.protocol import Page, Span
from tmagent.tapes.registry import open_tape


def make_filled_pages(value, cells=5000, start=0):
    return [Page(0, start, np.full(cells, value, np.uint16))]


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def execute_script(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


@contextmanager
def limit_file_size(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture
def run_path(tmp_path):
    with closing(open_tape(f"sqlite:{tmp_path}/run.db")) as tape:
        tape.create("settings", "registers", make_filled_pages(1))
    return tmp_path / "run.db"


def assert_rejected(path, message, methods=("load",)):
    before = read_directory(path.parent)
    for method in methods:
        arguments = ("", "", []) if method == "create" else ()
        with pytest.raises(InputError, match=message):
            getattr(open_tape(f"sqlite:{path}"), method)(*arguments)
    assert read_directory(path.parent) == before


@pytest.mark.parametrize("content", [b"x", b"my thesis\n" * 500, b"SQLite format 3\0" + bytes(999)])
def test_foreign_file_is_not_modified(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    assert_rejected(tmp_path / "file", "not a tmagent run", ("load", "create"))


def test_foreign_database_and_its_log_are_not_modified(tmp_path):
    (tmp_path / "live").mkdir()
    with closing(sqlite3.connect(tmp_path / "live" / "notes.db")) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE notes (text)")
        shutil.copytree(tmp_path / "live", tmp_path / "crashed")
    assert_rejected(tmp_path / "crashed" / "notes.db", "not a tmagent run", ("load", "create"))


def test_path_that_is_not_a_file_is_rejected(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe", tmp_path / "no" / "run.db"):
        with pytest.raises(InputError, match=r"not a tmagent run|No such file"):
            open_tape(f"sqlite:{path}").create("", "", [])


@pytest.mark.parametrize("url", ["sqlite", "sqlite:", "sqlite::memory:", "sqlite:///run.db"])
def test_url_without_unambiguous_file_is_rejected(url):
    with pytest.raises(InputError, match=r"write sqlite:run\.db"):
        open_tape(url)


def test_file_name_is_literal_except_for_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    name = "é #1?mode=ro%41.db"
    with closing(open_tape(f"sqlite:~/{name}")) as tape:
        tape.create("", "", [])
    assert list(read_directory(tmp_path)) == [name]


def test_missing_or_empty_file_has_no_run_and_accepts_one(tmp_path):
    assert_rejected(tmp_path / "run.db", "no run is stored")
    (tmp_path / "run.db").touch()
    assert_rejected(tmp_path / "run.db", "no run is stored")
    with closing(open_tape(f"sqlite:{tmp_path}/run.db")) as tape:
        tape.create("", "", [])


@pytest.mark.parametrize("stop", [-1, -100, -1024, -5000, 1024, 100])
def test_truncated_run_is_rejected(run_path, stop):
    run_path.write_bytes(run_path.read_bytes()[:stop])
    assert_rejected(run_path, "truncated or damaged", ("load",))
    assert_rejected(run_path, "truncated or damaged|already stored", ("create",))


@pytest.mark.parametrize(
    "script", ["DELETE FROM registers", "DROP TABLE blocks", "UPDATE blocks SET cells = x'01'"]
)
def test_damaged_run_is_rejected(run_path, script):
    execute_script(run_path, script)
    assert_rejected(run_path, "truncated or damaged")


def test_schema_that_is_not_text_is_rejected(run_path):
    run_path.write_bytes(
        run_path.read_bytes().replace(b"CREATE TABLE blocks", b"CREATE \xd4ABLE blocks")
    )
    assert_rejected(run_path, "truncated or damaged")


def test_newer_format_is_rejected(run_path):
    execute_script(run_path, "PRAGMA user_version = 2")
    assert_rejected(run_path, r"(?s)format version 2.*upgrade", ("load", "create"))


def test_full_disk_during_create_leaves_no_run(tmp_path):
    url = f"sqlite:{tmp_path}/run.db"
    with limit_file_size(20_000), pytest.raises(TapeError, match="disk"):
        open_tape(url).create("", "", make_filled_pages(1, 100_000))
    with pytest.raises(InputError, match="no run is stored"):
        open_tape(url).load()
    with closing(open_tape(url)) as tape:
        tape.create("", "", make_filled_pages(1, 100_000))


@pytest.mark.parametrize("size_limit", [30_000, 210_500], ids=["in the log", "in a checkpoint"])
def test_full_disk_keeps_last_commit(tmp_path, size_limit):
    url = f"sqlite:{tmp_path}/run.db"
    commit_count = 0
    with closing(open_tape(url)) as tape:
        tape.create("", "0", make_filled_pages(1, 90_000, -90_000))
    with (
        limit_file_size(size_limit),
        closing(open_tape(url)) as tape,
        pytest.raises(TapeError, match="disk"),
    ):
        tape.load()
        while True:
            tape.exchange(
                make_filled_pages(2, 1000, commit_count * 1000), str(commit_count + 1), []
            )
            commit_count += 1
    with closing(open_tape(url)) as tape:
        assert tape.load() == ("", str(commit_count))
        [cells] = tape.exchange([], "", [Span(0, -90_000, commit_count * 1000 + 1000)])
    assert commit_count > 0
    assert cells.tolist() == [1] * 90_000 + [2] * commit_count * 1000 + [0] * 1000
