"""Deferring Ctrl-C briefly, so that it never interrupts a step or a commit halfway."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def defer_sigint(enabled: bool = True) -> Iterator[list[int]]:
    """Raise `KeyboardInterrupt` only after the block, or at a second Ctrl-C.

    This does nothing unless `enabled`, outside the main thread, or under a custom SIGINT handler.

    Yields:
        The pending signals. The block should end soon once this list is not empty.
    """
    pending_signals: list[int] = []

    def record_signal(signal_number: int, _frame: object) -> None:
        if pending_signals:
            raise KeyboardInterrupt
        pending_signals.append(signal_number)

    enabled = enabled and threading.current_thread() is threading.main_thread()
    if not enabled or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield pending_signals
        return
    signal.signal(signal.SIGINT, record_signal)
    try:
        yield pending_signals
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if pending_signals:
        raise KeyboardInterrupt
