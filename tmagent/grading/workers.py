"""Two worker pools with one interface: local processes, and a Dask cluster."""

import ctypes
import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from tmagent.errors import InputError, RunError, SourceLocation, require_extra, warn

MAX_JOBS = 256

_CONNECT_TIMEOUT_SECONDS = 10
_CANCELLATION_POLL_SECONDS = 0.2

type WorkerPool = LocalPool | DaskPool


class LocalPool:
    """A pool of `process_count` local processes, which is recreated if one of them crashes."""

    def __init__(self, process_count: int) -> None:
        self._process_count = process_count
        # Nothing is sent. Workers exit when they read the end of this pipe.
        self._shutdown_reader, self._shutdown_writer = multiprocessing.Pipe(duplex=False)
        self._executor = self._create_executor()

    def count_slots(self) -> int:
        """Return how many tasks can run at once."""
        return self._process_count

    def submit_task(self, task: Callable[..., Any], *arguments: Any) -> Any:
        """Schedule `task(*arguments)`, and return its future."""
        with _block_sigint():  # new workers inherit the mask, so only this process gets Ctrl-C
            with suppress(BrokenProcessPool):
                return self._executor.submit(task, *arguments)
            self._executor.shutdown()
            self._executor = self._create_executor()
            return self._executor.submit(task, *arguments)

    def wait_for_result(self, future: Any) -> Any:
        """Return the value of `future`, or None if a worker crashed while it was pending."""
        with suppress(BrokenProcessPool):
            return future.result()

    def close(self) -> None:
        """Terminate the workers, including those that are running a task."""
        self._shutdown_writer.close()
        self._executor.shutdown()
        self._shutdown_reader.close()

    def _create_executor(self) -> ProcessPoolExecutor:
        context = multiprocessing.get_context("spawn")  # forking is unsafe in a threaded process
        arguments = self._shutdown_reader, gc.get_threshold()
        return ProcessPoolExecutor(self._process_count, context, _initialize_worker, arguments)


def _initialize_worker(shutdown_reader: Connection, gc_thresholds: tuple[int, int, int]) -> None:
    """Make this worker exit, even during an endless run, once its parent closes the pipe or dies.

    It also takes `gc_thresholds`, the garbage collector's thresholds in the parent.
    """
    gc.set_threshold(*gc_thresholds)

    def exit_on_shutdown() -> None:
        with suppress(EOFError):
            shutdown_reader.recv()
        os._exit(1)

    threading.Thread(target=exit_on_shutdown, daemon=True).start()


@contextmanager
def _block_sigint() -> Iterator[None]:
    if not hasattr(signal, "pthread_sigmask"):  # Windows
        yield
        return
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


class DaskPool:
    """The workers of the Dask scheduler at `address`.

    The scheduler itself retries a task whose worker dies, up to `allowed-failures` times.

    Raises:
        InputError: `address` is malformed, or Dask is not installed.
        RunError: The scheduler does not answer. Every method raises this if the cluster fails.
    """

    def __init__(self, address: str) -> None:
        with require_extra("dask", "distributed"):
            import distributed

        self._location = SourceLocation(address)
        dask: Any = distributed
        self._killed_worker_error: type[Exception] = dask.KilledWorker
        hint = "give the address that `dask scheduler` prints, such as tcp://127.0.0.1:8786"
        try:
            dask.comm.get_address_host_port(address)  # a client would hang on a malformed one
            self._client = dask.Client(
                address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False
            )
        except (ValueError, TypeError, NotImplementedError) as error:
            raise InputError(f"not a scheduler's address: {error}", self._location, hint) from error
        except (OSError, RuntimeError) as error:
            raise RunError("no Dask scheduler answers there", self._location, hint) from error
        if not self.count_slots():
            warn("waiting for a worker", self._location, f"start one: dask worker {address}")

    def count_slots(self) -> int:
        """Return how many tasks can run at once."""
        with self._translate_errors():
            return int(sum(self._client.nthreads().values()))

    def submit_task(self, task: Callable[..., Any], *arguments: Any) -> Any:
        """Schedule `task(*arguments)`, and return its future."""
        bound_task = partial(task, *arguments)  # Dask does not search a `partial` for subtasks
        with self._translate_errors():
            return self._client.submit(_run_until_cancelled, bound_task, pure=False)

    def wait_for_result(self, future: Any) -> Any:
        """Return the value of `future`, or None if its worker died on every attempt."""
        with self._translate_errors(), suppress(self._killed_worker_error):
            return future.result()

    def close(self) -> None:
        """Disconnect from the scheduler, which cancels the pending tasks."""
        self._client.close()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            hint = "the scheduler must stay up, and it and each worker need this release of tmagent"
            reason = getattr(error, "reason", None) or error
            raise RunError(f"the cluster failed: {reason}", self._location, hint) from error


class _TaskCancelledError(BaseException):
    """Raised asynchronously in a task. An `Exception` would end up in a machine's report."""


def _run_until_cancelled(task: Callable[[], Any]) -> Any:
    """Run `task` on a Dask worker, and stop it if it is cancelled.

    When a client disconnects, Dask marks its running tasks as cancelled but does not stop them.
    """
    from distributed import get_worker

    worker = get_worker()
    task_state = worker.state.tasks[worker.get_current_task()]
    finished = threading.Event()
    thread_id = ctypes.c_ulong(threading.get_ident())

    def poll_for_cancellation() -> None:
        while not finished.wait(_CANCELLATION_POLL_SECONDS):
            if task_state.state == "cancelled":
                exception = ctypes.py_object(_TaskCancelledError)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread_id, exception)
                return

    poller = threading.Thread(target=poll_for_cancellation, daemon=True)
    poller.start()
    try:
        return task()
    finally:
        finished.set()
        poller.join()  # so that the exception cannot arrive after this task, in Dask's own code
