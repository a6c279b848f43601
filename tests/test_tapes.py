"""The contract that every tape backend must satisfy."""

import itertools
import re
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tmagent.errors import InputError
from tmagent.tapes.protocol import Page, Span
from tmagent.tapes.registry import open_tape
from tmagent.tapes.url import parse_tape_url

DOCS = Path(__file__).parents[1] / "docs" / "tapes.md"
every_backend = pytest.mark.parametrize(
    "create_url", ["memory", "vector", "sqlite", "redis", "plug-in"], indirect=True
)
durable_backends = pytest.mark.parametrize("create_url", ["sqlite", "redis"], indirect=True)


def make_page(tape, start, cells):
    return Page(tape, start, np.array(cells, np.uint16))


def read_spans(tape, *spans):
    return [cells.tolist() for cells in tape.exchange([], "", [Span(*span) for span in spans])]


@pytest.fixture(scope="module")
def plugin_directory(tmp_path_factory):
    """The manual's example package, as its build backend lays it out for installing."""
    pytest.importorskip("setuptools")
    directory = tmp_path_factory.mktemp("plugin")
    for text, name in re.findall(r"(?s)```\w+\n(# (\S+\.(?:py|toml))\n.*?)```", DOCS.read_text()):
        (directory / name).write_text(text)
    site = tmp_path_factory.mktemp("site")
    install = [sys.executable, "-m", "pip", "install", "--no-index", "--no-build-isolation"]
    subprocess.run([*install, "--no-deps", "--target", site, directory], check=True)
    return site


@pytest.fixture
def create_url(request, tmp_path, monkeypatch):
    """A function that returns the URL of an unused store each time it is called."""
    pattern = request.param
    if pattern == "sqlite":
        pattern = f"sqlite:{tmp_path}/{{}}.db"
    elif pattern == "redis":
        pattern = request.getfixturevalue("redis_url") + "?name={}"
    elif pattern == "plug-in":
        monkeypatch.syspath_prepend(request.getfixturevalue("plugin_directory"))
        pattern = "sparse:"
    return map(pattern.format, itertools.count()).__next__


tapes = st.sampled_from([0, 1, 15])
starts = st.builds(int.__add__, st.sampled_from([-1024, -240, 0, 240, 1024]), st.integers(-5, 5))
lengths = st.sampled_from([0, 1, 3, 7, 240, 500, 1100])
symbols = st.lists(st.sampled_from([0, 1, 2, 255, 256, 32768, 65535]), min_size=1, max_size=7)
pages = st.builds(make_page, tapes, starts, st.builds(np.resize, symbols, lengths))
spans = st.builds(
    lambda tape, start, length: Span(tape, start, start + length), tapes, starts, lengths
)
accesses = st.tuples(st.lists(pages, max_size=3), st.lists(spans, max_size=3))


@every_backend
@settings(max_examples=25)
@given(
    initial_pages=st.lists(pages, max_size=2), accesses=st.lists(accesses, min_size=2, max_size=6)
)
def test_tape_behaves_as_a_dictionary_of_cells(create_url, initial_pages, accesses):
    model = {}

    def apply_writes(writes):
        for tape, start, cells in writes:
            model.update(
                ((tape, start + offset), cell) for offset, cell in enumerate(cells.tolist())
            )

    with closing(open_tape(create_url())) as tape:
        tape.create("settings", "registers", initial_pages)
        apply_writes(initial_pages)
        for writes, reads in accesses:
            apply_writes(writes)
            actual = tape.exchange(writes, "registers", reads)
            assert all(cells.dtype == np.uint16 for cells in actual)
            assert [cells.tolist() for cells in actual] == [
                [model.get((tape_index, cell), 0) for cell in range(start, stop)]
                for tape_index, start, stop in reads
            ]


@every_backend
def test_backend_shares_no_arrays_with_caller(create_url):
    with closing(open_tape(create_url())) as tape:
        written = make_page(0, np.int64(-1), [1, 2, 3])
        tape.create("", "", [written])
        written.cells[:] = 9
        first_cells, second_cells = tape.exchange([], "", [Span(0, -1, 2), Span(0, -1, 2)])
        first_cells[:] = 8
        assert [second_cells.tolist()] == read_spans(tape, (0, -1, 2)) == [[1, 2, 3]]


@every_backend
@pytest.mark.parametrize("start", [-70_001, 2**40 + 1, -(2**60)])
def test_every_symbol_round_trips_far_from_origin(create_url, start):
    cells = np.random.default_rng(0).permutation(2**17).astype(np.uint16)
    with closing(open_tape(create_url())) as tape:
        tape.create("", "", [Page(0, start, cells)])
        assert read_spans(tape, (0, start - 1, start + len(cells) + 1)) == [[0, *cells.tolist(), 0]]


@every_backend
def test_close_is_always_safe_and_empty_store_cannot_load(create_url):
    tape = open_tape(create_url())
    tape.close()
    with pytest.raises(InputError, match=r"no run is stored|does not outlast"):
        tape.load()
    tape.close()


@durable_backends
def test_run_outlasts_its_writer_and_is_not_overwritten(create_url):
    url = create_url()
    text = "'; DROP TABLE blocks; -- ]] é 漢\n"
    with closing(open_tape(url)) as tape:
        assert tape.durable
        tape.create(text, "first", [make_page(0, 0, [1, 2, 3])])
        tape.exchange([make_page(0, 2, [4, 5]), make_page(1, -1, [6])], "007", [])
    with pytest.raises(InputError, match="already stored"):
        open_tape(url).create("other", "other", [make_page(0, 0, [9])])
    with closing(open_tape(url)) as tape:
        assert tape.load() == (text, "007")
        assert read_spans(tape, (0, 0, 4), (1, -1, 1)) == [[1, 2, 4, 5], [6, 0]]


@durable_backends
def test_second_writer_is_rejected_in_any_process(create_url):
    url = create_url()
    with closing(open_tape(url)) as tape:
        tape.create("", "", [])
    with closing(open_tape(url)) as tape:
        tape.load()
        with pytest.raises(InputError, match="another process"):
            open_tape(url).load()
        with pytest.raises(InputError, match="another process"):
            open_tape(url).create("", "", [])
        code = f"from tmagent.tapes.registry import open_tape; open_tape({url!r}).load()"
        other = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
        assert "another process" in other.stderr
        assert tape.exchange([make_page(0, 0, [1])], "", [Span(0, 0, 1)]) == [1]


WRITER_SCRIPT = """
import sys, itertools, numpy as np
from tmagent.tapes.protocol import Page
from tmagent.tapes.registry import open_tape
tape = open_tape(sys.argv[1])
tape.create("", "0", [])
for n in itertools.cycle(range(1, 60000)):
    tape.exchange([Page(t, -500, np.full(1000, n, np.uint16)) for t in (0, 1)], str(n), [])
    if n == 50:
        print(flush=True)
"""


@durable_backends
def test_killed_writer_frees_run_and_leaves_complete_commit(create_url):
    url = create_url()
    with subprocess.Popen(
        [sys.executable, "-c", WRITER_SCRIPT, url], stdout=subprocess.PIPE
    ) as writer:
        writer.stdout.readline()
        writer.kill()
    with closing(open_tape(url)) as tape:
        n = int(tape.load()[1])
        assert n >= 50
        assert read_spans(tape, (0, -500, 500), (1, -500, 500)) == [[n] * 1000] * 2


def test_unknown_scheme_error_lists_known_schemes(plugin_directory, monkeypatch):
    monkeypatch.syspath_prepend(plugin_directory)
    with pytest.raises(InputError, match=r"(?s)unknown tape 'run.db'.*sqlite:FILE.*sparse"):
        open_tape("run.db")


@pytest.mark.parametrize(
    "url",
    [
        "redis://:hunter2@127.0.0.1/0",
        "redis://me:hunter2/#@?hunter2@127.0.0.1",
        "redis://127.0.0.1?password=hunter2@hunter2",
        "redis//me:hunter2@127.0.0.1",
    ],
)
def test_passwords_are_redacted(url):
    assert "hunter2" not in str(parse_tape_url(url))
    assert "hunter2" not in repr(parse_tape_url(url))
    assert "127.0.0.1" in str(parse_tape_url(url))


class InjectedError(BaseException):
    pass


def raise_at_line(line, action):
    """Run `action`, raise at the backends' `line`-th line, and return whether it was reached."""
    line_counter = itertools.count()

    def trace_line(frame, event, _):
        if "tmagent/tapes" not in frame.f_code.co_filename:
            return None
        if event == "line" and next(line_counter) == line:
            raise InjectedError
        return trace_line

    sys.settrace(trace_line)
    try:
        action()
    except InjectedError:
        return True
    finally:
        sys.settrace(None)
    return False


def build_access(n):
    """Return the arguments of an exchange that writes new and old cells on two tapes."""
    writes = [make_page(0, 238 - n, [n] * (n + 4)), make_page(1, 0, [n])]
    return writes, str(n), [Span(0, 237 - n, 243), Span(1, 0, 1)]


@pytest.mark.parametrize("create_url", ["memory", "vector", "sqlite", "redis"], indirect=True)
def test_exchange_is_repeatable_after_exception_at_any_line(create_url):
    with closing(open_tape(create_url())) as tape:
        tape.create("", "0", [])
        for n in itertools.count(1):
            was_interrupted = raise_at_line(n - 1, partial(tape.exchange, *build_access(n)))
            actual = [cells.tolist() for cells in tape.exchange(*build_access(n))]
            assert actual == [[0, *[n] * (n + 4), 0], [n]]
            if not was_interrupted:
                break
    assert n > 10


@durable_backends
def test_exception_at_any_line_commits_all_or_nothing(create_url):
    url = create_url()
    was_committed = set()
    with closing(open_tape(url)) as tape:
        tape.create("", "0", [])
    for n in itertools.count(1):
        with closing(open_tape(url)) as tape:
            stored_value = int(tape.load()[1])
            actual = tape.exchange([], str(stored_value), [Span(0, 238, 242), Span(1, 0, 1)])
            assert [cells.tolist() for cells in actual] == [[stored_value] * 4, [stored_value]]
            was_committed.add(stored_value == n - 1)
            writes = [make_page(0, 238, [n] * 4), make_page(1, 0, [n])]
            if not raise_at_line(n - 1, partial(tape.exchange, writes, str(n), [])):
                break
    assert was_committed == {False, True}


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("memory", "memory"),
        ("SQLite:runs/a.db", "SQLite:runs/a-7.db"),
        ("redis://localhost/0", "redis://localhost/0?name=eval-7"),
        ("redis://localhost?db=1", "redis://localhost?db=1&name=eval-7"),
        ("rediss://localhost?name=a&db=1", "rediss://localhost?name=a-7&db=1"),
    ],
)
def test_run_suffix_names_another_run_in_the_same_store(url, expected):
    assert parse_tape_url(url).add_run_suffix("7", default_name="eval") == expected
