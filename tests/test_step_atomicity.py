"""Whatever line an exception comes from, a stored run is a state that the run passed through."""

import itertools
import resource
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

import tmagent
from tmagent.machine.reference import Interpreter

PACKAGE = str(Path(tmagent.__file__).parent)
TRACED_PATHS = tuple(f"{PACKAGE}/{part}" for part in ("agent", "tapes", "engines", "oracles"))
MACHINE = tmagent.parse("""
oracle: ask double
copy 1,_ -> copy 0,1 R,R
copy _,_ -> ask  _,_ L,L
ask  0,1 -> ask  1,0 L,R
ask  _,* -> back 1,* R,S
back *,* -> accept *,* S,S
""")
ORACLES = {"double": lambda query: query * 2}


class InjectedError(BaseException):
    pass


@contextmanager
def raise_at_line(line):
    """Raise before the `line`-th traced line. Yield a list that gets its location, if it runs."""
    line_counter = itertools.count()
    raise_locations = []

    def trace_line(frame, event, _):
        if not frame.f_code.co_filename.startswith(TRACED_PATHS):
            return None
        if event == "line" and next(line_counter) == line:
            raise_locations.append(f"{frame.f_code.co_filename}:{frame.f_lineno}")
            raise InjectedError
        return trace_line

    sys.settrace(trace_line)
    try:
        with suppress(InjectedError):
            yield raise_locations
    finally:
        sys.settrace(None)


def make_snapshot(state, steps, heads, tapes):
    return state, steps, tuple(heads), tuple(map(tuple, tapes))


def list_reference_snapshots():
    reference = Interpreter(MACHINE, "11")
    snapshots = []
    while True:
        snapshots.append(
            make_snapshot(reference.state, reference.steps, reference.heads, reference.tapes)
        )
        if reference.steps == 3 and len(snapshots) == 4:
            reference.write_answer("1111")
        elif not reference.step():
            return snapshots


def take_snapshot(agent):
    return make_snapshot(agent.state, agent.steps, agent.heads, agent.result().tapes)


def inject_at_each_line(get_url, stride=1, **context):
    """Inject an exception at each line of steps 2 and 3.

    They cover an access, a step, a step into the query state, and the oracle call.
    """
    snapshots = list_reference_snapshots()
    engine = context.pop("engine", "numpy")
    options = {"oracles": ORACLES, "engine": engine}
    for line in itertools.count(0, stride):
        url = get_url(line)
        with tmagent.start(MACHINE, "11", tape=url, **options, **context) as agent:
            agent.advance(1)
            with raise_at_line(line) as raise_locations:
                agent.advance(2)
            if line % 2 or ":" not in url:  # as the command does; other callers just close it
                with suppress(tmagent.TapeError):
                    assert take_snapshot(agent) in snapshots, raise_locations
            if ":" not in url:
                agent.finish()
                assert take_snapshot(agent) == snapshots[-1], raise_locations
        if ":" in url:
            with tmagent.reopen(url, **options) as agent:
                assert take_snapshot(agent) in snapshots, raise_locations
                assert agent.finish().oracle_calls == 1, raise_locations
                assert take_snapshot(agent) == snapshots[-1], raise_locations
        if not raise_locations:
            assert line > 200
            return


def test_answer_that_fills_the_disk_is_requested_again(tmp_path):
    machine = tmagent.parse("oracle: ask big\ngo 0 -> ask 0 S\nask 1 -> accept 1 S")
    url = f"sqlite:{tmp_path}/full.db"
    oracles = {"big": lambda _: "1" * 1_500_000}
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with tmagent.start(machine, "0", tape=url, oracles=oracles) as agent:
            resource.setrlimit(resource.RLIMIT_FSIZE, (2**19, original_limits[1]))
            with pytest.raises(tmagent.TapeError):
                agent.finish()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
    result = tmagent.resume(url, oracles=oracles)
    assert (result.verdict, result.oracle_calls, result.marks) == ("accept", 1, 1_500_000)


CONTEXTS = [{}, {"engine": "native"}, {"window": 2}, {"window": 1, "policy": "lazy"}]


def test_sampled_lines_are_atomic_on_sqlite(tmp_path):
    inject_at_each_line(lambda line: f"sqlite:{tmp_path}/{line}.db", stride=29)


@pytest.mark.slow
@pytest.mark.parametrize("context", CONTEXTS, ids=str)
def test_every_line_is_atomic_on_sqlite(tmp_path, context):
    stride = 5 if "window" in context else 1  # a window adds few lines of its own
    inject_at_each_line(lambda line: f"sqlite:{tmp_path}/{line}.db", stride, **context)


@pytest.mark.slow
@pytest.mark.parametrize("context", CONTEXTS[:2], ids=str)
def test_every_line_is_atomic_on_redis(redis_url, context):
    inject_at_each_line(lambda line: f"{redis_url}?name={line}", **context)


@pytest.mark.slow
@pytest.mark.parametrize("context", CONTEXTS[:2], ids=str)
def test_in_memory_run_continues_after_any_line(context):
    inject_at_each_line(lambda _: "memory", **context)
