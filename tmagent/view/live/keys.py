"""Unbuffered keyboard input. The terminal's settings are restored however the process ends.

Libraries for this take 70 ms or more to import, and do not restore the terminal on a signal.
"""

import os
import re
import select
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from rich.console import Console

_STDIN = 0
_KEY_PATTERN = re.compile(r"\x1b[\[O][0-9;]*.|.", re.DOTALL)  # an escape sequence or one character
_ARROW_KEYS = {"A": "up", "B": "down", "C": "right", "D": "left"}
_SHOW_CURSOR = b"\x1b[?25h"
_HIDE_CURSOR = b"\x1b[?25l"


def read_keys(timeout_seconds: float) -> list[str]:
    """Wait up to `timeout_seconds` for input, and return the keys that were pressed.

    A key is a lowercase character or an arrow's name. A closed terminal reads as "q", to quit.
    """
    if not select.select([_STDIN], [], [], timeout_seconds)[0]:
        return []
    data = b""
    with suppress(OSError):
        data = os.read(_STDIN, 1024)
    keys = _KEY_PATTERN.findall(data.decode(errors="replace")) or ["q"]
    return [key.lower() if len(key) == 1 else _ARROW_KEYS.get(key[-1], "") for key in keys]


def can_read_keys(console: Console) -> bool:
    """Return whether `console` is interactive and this process is the terminal's foreground job."""
    return sys.platform != "win32" and console.is_interactive and _is_foreground_job()


@contextmanager
def capture_keyboard(console: Console) -> Iterator[bool]:
    """Put the terminal in cbreak mode and hide its cursor. Yield whether keys can be read."""
    if sys.platform == "win32" or not console.is_interactive:
        yield False
        return
    import termios
    import tty

    original_settings = termios.tcgetattr(_STDIN) if _is_foreground_job() else None

    def configure_terminal(captured: bool) -> None:
        with suppress(OSError, termios.error):
            if original_settings and _is_foreground_job():
                termios.tcsetattr(_STDIN, termios.TCSAFLUSH, original_settings)
                if captured:
                    tty.setcbreak(_STDIN)
            os.write(console.file.fileno(), _HIDE_CURSOR if captured else _SHOW_CURSOR)

    def handle_signal(signal_number: int, _: object) -> None:
        """Restore the terminal, and take the signal's default action: terminate or suspend."""
        configure_terminal(captured=False)
        signal.signal(signal_number, signal.SIG_DFL)
        signal.raise_signal(signal_number)
        signal.signal(signal_number, handle_signal)  # reached when a suspended process continues
        configure_terminal(captured=True)

    is_main_thread = threading.current_thread() is threading.main_thread()
    with ExitStack() as cleanup:
        for signal_number in signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP:
            if is_main_thread and signal.getsignal(signal_number) is signal.SIG_DFL:
                signal.signal(signal_number, handle_signal)
                cleanup.callback(signal.signal, signal_number, signal.SIG_DFL)
        cleanup.callback(configure_terminal, captured=False)
        configure_terminal(captured=True)
        yield original_settings is not None


def _is_foreground_job() -> bool:
    try:
        return os.tcgetpgrp(_STDIN) == os.getpgrp()
    except OSError:  # standard input is not the controlling terminal, so there is no job control
        return os.isatty(_STDIN)
