"""Running tasks concurrently, so that their requests overlap."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tmagent.errors import warn

type Job = Callable[[], object]


class _CancelledError(Exception):
    """Ends a job because another has failed, or because the user has interrupted."""


class JobScheduler:
    """Cooperative threads: only one runs at a time, apart from those inside `release_lock`.

    Jobs can therefore share any state without locks of their own. The first failure cancels all
    jobs, and `run_jobs` raises it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._failure: BaseException | None = None
        self._thread_exits: list[threading.Event] = []
        self._is_threaded = False
        self._is_closed = False

    def run_jobs(self, jobs: Iterator[Job], thread_count: int, wait_on_interrupt: bool) -> None:
        """Run every job, and raise the first exception of any.

        Args:
            jobs: The jobs, in the order in which they start.
            thread_count: The number of worker threads. With 0, jobs run in the calling thread.
            wait_on_interrupt: Whether the first Ctrl-C waits for the requests in flight.
        """
        self._is_threaded = thread_count > 0
        if not self._is_threaded:
            for job in jobs:
                job()
        try:
            for _ in range(thread_count):
                # A daemon, since a thread that waits for a server cannot be interrupted.
                exited = threading.Event()
                threading.Thread(target=self._run_worker, args=[jobs, exited], daemon=True).start()
                self._thread_exits.append(exited)
            self._join_workers()
        except KeyboardInterrupt as interrupt:
            self._failure = interrupt
            if wait_on_interrupt:
                warn("waiting for the replies in flight; press Ctrl-C again to discard them")
                self._join_workers()
        finally:
            self._is_closed = True
            with self._lock:  # once this thread has held the lock, no job changes any state
                pass
        if self._failure:
            raise self._failure

    def raise_if_cancelled(self) -> None:
        """End the calling job if another has failed or the user has interrupted."""
        if self._failure:
            raise _CancelledError

    @contextmanager
    def release_lock(self) -> Iterator[None]:
        """Let the other jobs run during this block."""
        if not self._is_threaded:
            yield
            return
        self.raise_if_cancelled()
        self._lock.release()
        try:
            yield
        finally:
            self._lock.acquire()
        if self._is_closed:
            raise _CancelledError

    def _run_worker(self, jobs: Iterator[Job], exited: threading.Event) -> None:
        with self._lock:
            try:
                while not self._failure and (job := next(jobs, None)):
                    job()
            except BaseException as error:
                self._failure = self._failure or error
        exited.set()

    def _join_workers(self) -> None:
        for exited in self._thread_exits:  # Ctrl-C in `Thread.join` makes a live thread seem dead
            exited.wait()
