"""The subcommands of `tmagent`.

To keep start-up quick, command modules import slow modules inside their functions, or through the
lazily imported names of `tmagent`.
"""

from importlib import import_module
from typing import Annotated

import typer

from tmagent.cli import oracle
from tmagent.cli.command import Command

# In the order of `--help`: each command, and the module that has a function of that name.
_COMMAND_MODULES = {
    "run": "run",
    "resume": "run",
    "compile": "compile",
    "inspect": "inspect",
    "draw": "draw",
    "verify": "verify",
    "train": "train",
    "dataset": "dataset",
    "test": "test",
    "tradeoff": "tradeoff",
    "convert": "convert",
    "machines": "convert",
    "eval": "eval",
    "qa": "qa",
}

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # rich's help tables truncate long words at 80 columns
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"tmagent {version('tmagent')}")
        raise typer.Exit


@app.callback()
def _handle_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Compile Turing machines and Python programs into transformer weights, and run them as agents.

    Example: tmagent run binary_inc
    """


for _name, _module in _COMMAND_MODULES.items():
    app.command(_name, cls=Command)(getattr(import_module(f"tmagent.cli.{_module}"), _name))
for _controller_command in oracle.app.registered_commands:
    _controller_command.cls = Command
app.add_typer(oracle.app, name="oracle")
