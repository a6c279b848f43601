"""Results go to standard output; errors, warnings and progress go to standard error."""

import json
import sys

from rich.console import Console
from rich.text import Text

from tmagent.view.text import escape_control_characters


def create_console(*, stderr: bool = False) -> Console:
    """Return a console that prints strings literally, without markup or highlighting."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def print_result(result: object) -> None:
    """Print a dict or list as JSON, a string as one escaped line, and anything else with rich."""
    if isinstance(result, dict | list):
        sys.stdout.write(json.dumps(result) + "\n")
        return
    renderable = escape_control_characters(result) if isinstance(result, str) else result
    create_console().print(renderable, soft_wrap=isinstance(result, str | Text), crop=False)


def print_error(message: str) -> None:
    """Print `message`, which may have several lines, to standard error as an error."""
    print_diagnostic("error", message, "bold red")


def print_warning(message: str) -> None:
    """Print `message`, which may have several lines, to standard error as a warning."""
    print_diagnostic("warning", message, "yellow")


def print_diagnostic(label: str, message: str, style: str) -> None:
    """Print "LABEL: MESSAGE" to standard error, with `label` in the rich style `style`."""
    body = "\n".join(escape_control_characters(line) for line in message.split("\n"))
    create_console(stderr=True).print(Text.assemble((f"{label}: ", style), body), soft_wrap=True)
