"""Recognize the uses of floats whose results are exact: infinity, and some roundings to `int`."""

import ast
from collections.abc import Callable

from tmagent.frontend.words import Tag, Word

# Returns the library's name for a built-in or something imported, such as "math_sqrt".
type NameFinder = Callable[[ast.AST], str | None]

_INFINITY_PAYLOADS = {"inf": 0, "+inf": 0, "infinity": 0, "-inf": 1, "-infinity": 1}
_QUOTIENT_FUNCTIONS = {
    "builtin_int": "truncate_quotient",
    "math_floor": "floor_quotient",
    "math_ceil": "ceil_quotient",
}


def match_infinity(node: ast.AST, find_name: NameFinder) -> Word | None:
    """Return the word for `node` if that is `math.inf`, `float("inf")` or `float("-inf")`."""
    match node:
        case ast.Call(function, [ast.Constant(str(text))], []):
            if find_name(function) == "builtin_float" and text.lower() in _INFINITY_PAYLOADS:
                return Word(Tag.INFINITY, _INFINITY_PAYLOADS[text.lower()])
    return Word(Tag.INFINITY) if find_name(node) == "math_inf" else None


def match_rounding(node: ast.Call, find_name: NameFinder) -> tuple[str, list[ast.expr]] | None:
    """Return the library function and arguments for a call such as `int(a / b)`, or None."""
    name = find_name(node.func)
    if name not in _QUOTIENT_FUNCTIONS or len(node.args) != 1 or node.keywords:
        return None
    match node.args[0]:
        case ast.BinOp(dividend, ast.Div(), divisor):
            return _QUOTIENT_FUNCTIONS[name], [dividend, divisor]
        case ast.BinOp(number, ast.Pow(), ast.Constant(0.5)) if name != "math_ceil":
            return "truncate_square_root", [number]
        case ast.Call(function, [number], []) if name != "math_ceil":
            if find_name(function) == "math_sqrt":
                return "truncate_square_root", [number]
    return None
