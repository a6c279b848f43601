"""An oracle's process, which never outlives this one, and which answers each line with a line."""

import math
import os
import select
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from tmagent.errors import ExtraOracleOutputError, InputError, OracleError, warn
from tmagent.oracles.protocol import create_timeout_error

_MAX_ANSWER_MIB = 64
MAX_ANSWER_BYTES = _MAX_ANSWER_MIB * 2**20

_GRACE_SECONDS = 1.0  # to exit after the input ends, and again after SIGTERM
_ABORT_GRACE_SECONDS = 0.3  # to exit after SIGTERM, after an error
_CHUNK_BYTES = 2**16
_PLAIN_OUTPUT_VARIABLES = {"NO_COLOR": "1", "TERM": "dumb"}
# Leads the oracle's process group, and kills it when our end of the pipe closes, as on kill -9.
_WATCHDOG_SCRIPT = "trap '' TERM; read -r _; kill -s TERM 0; sleep 1; kill -s KILL 0"


@contextmanager
def start_process(argv: Sequence[str], use_terminal: bool = False) -> Iterator[Process]:
    """Run `argv` until the block ends. With `use_terminal`, its output is a pseudo-terminal.

    Raises:
        InputError: The program cannot be started, or the system is not POSIX.
    """
    if os.name != "posix":
        hint = "use WSL, or pass a function from Python"
        raise InputError("an oracle in another process needs a POSIX system", hint=hint)
    import tty

    with ExitStack() as stack:
        output, child_output = os.openpty() if use_terminal else os.pipe()
        stack.callback(os.close, output)
        try:
            if use_terminal:
                tty.setraw(child_output)
            watchdog = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG_SCRIPT], stdin=subprocess.PIPE, process_group=0
            )
            stack.enter_context(watchdog)
            environment = os.environ | _PLAIN_OUTPUT_VARIABLES if use_terminal else None
            child = subprocess.Popen(
                argv,
                stdin=subprocess.PIPE,
                stdout=child_output,
                env=environment,
                process_group=watchdog.pid,
            )
        except OSError as error:
            hint = "give a program and its arguments, such as `python oracle.py`; there is no shell"
            raise InputError(f"cannot start {argv[0]!r}: {error.strerror}", hint=hint) from error
        finally:
            os.close(child_output)
        process = Process(stack.enter_context(child), watchdog.pid, output)
        stack.callback(process.stop, _ABORT_GRACE_SECONDS)
        yield process
        process.input.close()
        process.wait_up_to(_GRACE_SECONDS)
        process.stop(_GRACE_SECONDS)


class Process:
    """A program in a process group of its own. It inherits standard error."""

    def __init__(self, child: subprocess.Popen[bytes], group_id: int, output: int) -> None:
        assert child.stdin
        self._child = child
        self._group_id = group_id
        self.input = child.stdin
        self.output = output
        self.stopped = False
        os.set_blocking(self.input.fileno(), False)

    def request_line(self, line: bytes, timeout: float, protocol_hint: str | None = None) -> bytes:
        """Send `line`, and return the line that the program prints, without its newline.

        Args:
            line: The query, without a newline.
            timeout: The seconds to wait. 0 disables the timeout.
            protocol_hint: The hint for a program that seems not to follow the protocol.

        Raises:
            OracleError: It timed out, exited or printed too much. It is then stopped.
        """
        deadline = time.monotonic() + (timeout or math.inf)
        with self.stop_on_error():
            self._check_no_extra_output()
            unsent = memoryview(line + b"\n")
            answer = bytearray()
            # Writes and reads alternate, or a program that answers as it reads would deadlock.
            while (unsent := self.write_available(unsent)) or not answer.endswith(b"\n"):
                seconds = deadline - time.monotonic()
                if seconds < 0:
                    raise create_timeout_error(timeout, protocol_hint)
                if self._wait_for_output(min(seconds, 60), or_writable=bool(unsent)):
                    if not (chunk := self.read_available()):
                        raise self.create_exit_error(protocol_hint)
                    if answer.endswith(b"\n") or b"\n" in chunk[:-1]:
                        raise _create_extra_output_error()
                    answer += chunk
                if len(answer) > MAX_ANSWER_BYTES:
                    raise OracleError(f"its answer is over the limit of {_MAX_ANSWER_MIB} MiB")
        return bytes(answer[:-1])

    def wait_for_exit(self, timeout: float) -> None:
        """Close the program's input, and wait `timeout` seconds for it to exit.

        Raises:
            ExtraOracleOutputError: It printed more, so an earlier line was not an answer.
        """
        if self.stopped:
            return
        self.input.close()
        deadline = time.monotonic() + (timeout or math.inf)
        while not (self.wait_up_to(0) or self._wait_for_output(0.01)):
            if time.monotonic() > deadline:
                cause = f"the oracle had not exited {timeout:g} s after its last query"
                warn(cause, hint="it must exit when its input ends")
                break
        self._check_no_extra_output()

    @contextmanager
    def stop_on_error(self) -> Iterator[None]:
        """Stop the program if the block fails, so that no late answer goes to the next query."""
        if self.stopped:
            raise OracleError("its process has been stopped")
        try:
            yield
        except BaseException:
            self.stop(_ABORT_GRACE_SECONDS)
            raise

    def write_available(self, data: memoryview) -> memoryview:
        """Write as much of `data` as fits without blocking, and return the rest."""
        try:
            return data and data[os.write(self.input.fileno(), data) :]
        except BlockingIOError:
            return data
        except BrokenPipeError:
            return data[:0]  # the next read reports the cause

    def read_available(self) -> bytes:
        """Return the output that is ready, which is empty at the end of the output."""
        try:
            return os.read(self.output, _CHUNK_BYTES)
        except OSError:  # how a terminal reports its end
            return b""

    def wait_up_to(self, seconds: float) -> bool:
        """Wait at most `seconds` for the program to exit, and return whether it has."""
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(seconds)
        return self._child.returncode is not None

    def create_exit_error(self, hint: str | None = None) -> OracleError:
        """Return the error for a program whose output has ended."""
        if not self.wait_up_to(0.2):
            return OracleError("its process closed its output")
        if (status := self._child.returncode) < 0:
            return OracleError(f"its process died: {signal.strsignal(-status)}")
        cause = f"its process exited with status {status}"
        return OracleError(cause, hint=None if status else hint)

    def stop(self, grace_seconds: float) -> None:
        """Stop the whole process group: by SIGTERM, and after `grace_seconds` by SIGKILL."""
        if self.stopped:
            return
        self.stopped = True
        try:
            os.killpg(self._group_id, signal.SIGTERM)
            # Behind a launcher such as sh or npx, the real program is gone when its output is.
            if self.wait_up_to(grace_seconds):
                hangup_poller = select.poll()
                hangup_poller.register(self.output, select.POLLHUP)
                hangup_poller.poll(1000 * grace_seconds)
        except ProcessLookupError, PermissionError:
            pass
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._group_id, signal.SIGKILL)
            self._child.kill()  # in case it left the group
            self._child.wait()

    def _wait_for_output(self, seconds: float, or_writable: bool = False) -> bool:
        """Return whether output is ready within `seconds`. `or_writable` may end the wait."""
        poller = select.poll()
        poller.register(self.output, select.POLLIN)
        if or_writable:
            poller.register(self.input, select.POLLOUT)
        return self.output in dict(poller.poll(1000 * seconds))

    def _check_no_extra_output(self) -> None:
        if self._wait_for_output(0) and self.read_available():
            raise _create_extra_output_error()


def _create_extra_output_error() -> ExtraOracleOutputError:
    cause = "the oracle printed more lines than it was sent queries, so its answers are in doubt"
    return ExtraOracleOutputError(
        cause, hint="print one line a query, and anything else to standard error"
    )
