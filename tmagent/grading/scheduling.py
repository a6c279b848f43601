"""Grading a stream of entries in chunks, in this process or on workers. The order is kept."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from typing import Any, cast

from tmagent.agent import MAX_BATCHED_STEPS, MIN_RUNS_TO_COMPILE
from tmagent.batch_size import AdaptiveBatchSize
from tmagent.errors import RunError
from tmagent.grading.entry import Entry
from tmagent.grading.grader import Grader
from tmagent.grading.results import Report
from tmagent.grading.workers import WorkerPool

_CHUNK_SECONDS = 0.2  # long compared with sending a chunk, and short compared with a user's wait
_MAX_CHUNK_CHARACTERS = 2**20
_PENDING_CHUNKS_PER_SLOT = 4

type ReportChunks = Generator[list[Report]]
type _Columns = list[tuple[Any, ...]]


def grade_in_process(grader: Grader, entries: Iterator[Entry]) -> ReportChunks:
    """Yield the reports of `entries` in chunks, each sized by how long the last one took."""
    chunk_size = AdaptiveBatchSize(_CHUNK_SECONDS)
    while chunk := _take_chunk(entries, chunk_size.size, grader):
        start_time = time.perf_counter()
        reports = grader.grade_entries(chunk)
        chunk_size.record_batch(len(chunk), time.perf_counter() - start_time)
        yield reports


def grade_on_workers(
    grader: Grader, entries: Iterator[Entry], create_pool: Callable[[], WorkerPool]
) -> ReportChunks:
    """Yield the same chunks as `grade_in_process`, with a few pending for each slot of a pool.

    Raises:
        RunError: The workers cannot start, or the cluster fails.
    """
    pending: deque[tuple[list[Entry], Any]] = deque()  # each chunk with its future
    chunk_size = AdaptiveBatchSize(_CHUNK_SECONDS)
    is_recovering = False
    with closing(create_pool()) as pool:
        while True:
            # A worker crash fails every pending chunk. Submit none until `pending` is empty, so
            # that retries run in isolation.
            is_recovering = is_recovering and bool(pending)
            capacity = 0 if is_recovering else _PENDING_CHUNKS_PER_SLOT * max(1, pool.count_slots())
            while len(pending) < capacity:
                chunk = _take_chunk(entries, chunk_size.size, grader)
                if not chunk:
                    break
                future = pool.submit_task(_grade_columns, grader, _transpose_rows(chunk))
                pending.append((chunk, future))
            if not pending:
                return
            chunk, future = pending.popleft()
            if result := pool.wait_for_result(future):
                report_columns, seconds = result
                chunk_size.record_batch(len(chunk), seconds)
                yield list(map(Report, *report_columns, strict=True))
            else:
                is_recovering = True
                yield from ([_retry_entry(grader, entry, pool)] for entry in chunk)


def _transpose_rows(rows: Sequence[Entry | Report]) -> _Columns:
    """Return `rows` as columns. Pickling one named tuple takes as long as a short run."""
    return list(zip(*rows, strict=True))


def _grade_columns(grader: Grader, entry_columns: _Columns) -> tuple[_Columns, float]:
    """Grade a chunk on a worker. Return the reports as columns, and the seconds that it took."""
    start_time = time.perf_counter()
    reports = grader.grade_entries(list(map(Entry, *entry_columns, strict=True)))
    return _transpose_rows(reports), time.perf_counter() - start_time


def _take_chunk(entries: Iterator[Entry], size: int, grader: Grader) -> list[Entry]:
    """Return the next `size` entries, or fewer if their texts are long."""
    # A list of short runs starts with enough of them to be worth compiling the native kernel, so
    # that its first machines do not run on the slower engine.
    has_short_runs = 0 < grader.options.max_steps <= MAX_BATCHED_STEPS and not grader.cases
    list_size = max(size, MIN_RUNS_TO_COMPILE) if has_short_runs else size
    chunk = []
    character_count = 0
    for entry in entries:
        chunk.append(entry)
        character_count += len(entry.text)
        is_full = len(chunk) >= (list_size if entry.line else size)
        if is_full or character_count > _MAX_CHUNK_CHARACTERS:
            break
    return chunk


def _retry_entry(grader: Grader, entry: Entry, pool: WorkerPool) -> Report:
    """Grade one entry of a failed chunk, so that only a machine that crashes a worker is lost."""
    if reports := pool.wait_for_result(pool.submit_task(grader.grade_entries, [entry])):
        return cast(Report, reports[0])
    if pool.wait_for_result(pool.submit_task(grader.grade_entries, [])) is None:
        hint = "a script must start them under: if __name__ == '__main__'"
        raise RunError("the worker processes end before any work", hint=hint)
    cause = "its process died, perhaps for lack of memory"
    return Report(entry.name, "error", error=cause, submitter=entry.submitter, is_ungraded=True)
