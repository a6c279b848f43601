"""Load the runtime library: the Python source in `runtime/`, which is compiled and never run.

Its files share one namespace. A function's name says how programs reach it:

    builtin_len     the built-in `len`
    str_split       the method `split` of `str`, and likewise for the other types
    math_gcd        `gcd` of the module `math`, and likewise for the other `MODULES`

Parameters are positional-only unless they follow `/` or `*`, like those of most built-ins.
"""

import ast
from functools import cache
from pathlib import Path

MODULES = (
    "bisect",
    "collections",
    "copy",
    "functools",
    "heapq",
    "itertools",
    "math",
    "operator",
    "string",
    "sys",
)
TYPING_MODULES = ("__future__", "collections.abc", "typing")  # their names serve in annotations


@cache
def load_library() -> dict[str, ast.FunctionDef | ast.expr]:
    """Return each function of the runtime library, and the value of each constant, by name."""
    definitions: dict[str, ast.FunctionDef | ast.expr] = {}
    for path in sorted((Path(__file__).parent / "runtime").glob("*.py")):
        for statement in ast.parse(path.read_text(encoding="utf-8"), path).body:
            match statement:
                case ast.FunctionDef(name, arguments):
                    if not arguments.posonlyargs:
                        arguments.posonlyargs = arguments.args
                        arguments.args = []
                    definitions[name] = statement
                case ast.Assign([ast.Name(name)], value):
                    definitions[name] = value
    return definitions
