"""The class of every subcommand: stricter option parsing, and conventional `--help` text."""

from pathlib import Path
from typing import Any, override

from typer.core import TyperArgument, TyperCommand, TyperOption

from tmagent.errors import InputError

_METAVARS: dict[object, str] = {int: "N", float: "X", Path: "FILE"}


class Command(TyperCommand):
    """A subcommand whose help shows placeholders such as `N`, where typer shows Python types."""

    @override
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse a repeated single-valued option, whose last value would silently win."""
        if not ctx.resilient_parsing:
            _, _, parameters = self.make_parser(ctx).parse_args(list(args))
            for parameter in parameters:
                is_repeatable = parameter.multiple or vars(parameter).get("is_flag")
                if parameters.count(parameter) > 1 and not is_repeatable:
                    cause = f"{parameter.opts[0]} is given twice"
                    raise InputError(cause, hint="it takes one value")
        return super().parse_args(ctx, args)

    @override
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        pieces = ["[OPTIONS]"]
        for argument in self.get_params(ctx):
            if isinstance(argument, TyperArgument):
                name = _format_argument(argument)
                pieces.append(name if argument.required else f"[{name}]")
        return pieces

    @override
    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, TyperArgument):
                sections["Arguments"].append((_format_argument(parameter), _format_help(parameter)))
            elif isinstance(parameter, TyperOption):
                sections["Options"].append((_format_option(parameter), _format_help(parameter)))
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


def _format_argument(argument: TyperArgument) -> str:
    name = (argument.metavar or argument.name or "").strip("[].").upper()
    return name if argument.nargs == 1 else f"{name}..."


def _format_option(option: TyperOption) -> str:
    flags = " / ".join([", ".join(sorted(option.opts, key=len)), *option.secondary_opts])
    if option.is_flag:
        return flags
    value_type = option.type_descriptor
    default_metavar = "|".join(value_type.choices or ()) or _METAVARS.get(value_type.annotation)
    return f"{flags} {option.metavar or default_metavar or 'TEXT'}"


def _format_help(parameter: TyperArgument | TyperOption) -> str:
    text = parameter.help or ""
    default = parameter.default
    if isinstance(default, bool) or not isinstance(default, str | int | float):
        return text
    return f"{text}  [default: {default}]"
