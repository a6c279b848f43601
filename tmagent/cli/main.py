"""The entry point of the `tmagent` command, and the only place where errors become exit statuses.

Most imports are inside functions, so that `main` also handles a Ctrl-C during start-up.
"""

import gc
import os
import sys
import warnings

_BAD_INPUT_STATUS = 2
_FAILURE_STATUS = 4
_INTERRUPTED_STATUS = 130
_BROKEN_PIPE_STATUS = 141


def main() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    status: int | str | None
    gc.set_threshold(100_000)  # imports and parsing create many objects but little garbage
    try:
        status = _run_command()
    except SystemExit as exit_request:
        status = exit_request.code
        # typer and rich exit with 1 after a broken pipe or an EOFError, but 1 means "reject".
        if isinstance(exit_request.__context__, BrokenPipeError):
            status = _BROKEN_PIPE_STATUS
        elif type(exit_request.__context__).__name__ == "Abort":
            status = _FAILURE_STATUS
    except KeyboardInterrupt:
        status = _INTERRUPTED_STATUS
    except BrokenPipeError:
        status = _BROKEN_PIPE_STATUS
    except OSError:  # the error message itself could not be written
        status = _BAD_INPUT_STATUS
    except Exception as error:  # such as a broken installation
        print(f"error: unexpected {type(error).__name__}: {error}", file=sys.stderr)
        status = _FAILURE_STATUS
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:  # Python would flush again at exit, and print the failure
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    # Freezing skips the final garbage collection, which is slow after a long run. The
    # extensions that torch loads need that collection: they report uncollected objects as leaks.
    if "torch" not in sys.modules:
        gc.freeze()
    sys.exit(status)


def _run_command() -> int:
    """Run the command, print any error that stops it, and return the exit status."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # the shell closed it, as with >&-
            setattr(sys, name, open(os.devnull, "w"))  # noqa: PTH123, SIM115
        if reconfigure := getattr(getattr(sys, name), "reconfigure", None):
            reconfigure(errors="backslashreplace")  # for symbols that the terminal cannot encode

    from tmagent.cli.app import app
    from tmagent.cli.output import print_error, print_warning
    from tmagent.errors import TmagentError, TmagentWarning

    warnings.simplefilter("always", TmagentWarning)
    warnings.showwarning = lambda message, *_, **__: print_warning(str(message))
    try:
        try:
            app(prog_name="tmagent")
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        raise
    except TmagentError as error:
        print_error(str(error))
        return error.exit_status
    except OSError as error:  # such as standard output on a full disk
        print_error(str(error))
        return _BAD_INPUT_STATUS
    except MemoryError:
        print_error("out of memory\nhint: use a smaller input or --max-steps")
        return _FAILURE_STATUS
    except Exception as error:  # uncaught, it would exit with 1, which means "reject"
        if os.environ.get("TMAGENT_TRACEBACK"):
            sys.excepthook(type(error), error, error.__traceback__)
        hint = "this is a bug in tmagent; set TMAGENT_TRACEBACK=1 to see the traceback"
        print_error(f"unexpected {type(error).__name__}: {error}\nhint: {hint}")
        return _FAILURE_STATUS
    return 0
