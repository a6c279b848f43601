"""Parse a program, and find its entry point and the examples in that function's docstring."""

import ast
import io
import tokenize
import warnings
from itertools import pairwise

from tmagent.errors import InputError, SourceLocation, check_limit
from tmagent.machine.model import Case
from tmagent.machine.source_map import SourceMap

MAX_SOURCE_LENGTH = 1_000_000

_MAIN_HINT = "define `def main(text: str)`, which returns the output as a str, or True or False"


def parse_module(source: SourceMap) -> ast.Module:
    """Return the syntax tree of `source`, without its `if __name__ == "__main__":` blocks.

    Raises:
        InputError: CPython would refuse the text, or it exceeds `MAX_SOURCE_LENGTH`.
    """
    check_limit("the program has", len(source.text), "characters", MAX_SOURCE_LENGTH)
    _check_encoding(source)
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(source.text, source.file)
            # Only the compiler detects errors such as `break` outside a loop. Its result is unused.
            compile(module, source.file, "exec", dont_inherit=True)
    except SyntaxError as error:
        raise InputError(error.msg, source.locate_line(error.lineno or 1, error.offset)) from None
    except MemoryError:  # how the parser reports too much nesting
        raise RecursionError from None
    statements: list[ast.stmt] = []
    for statement in module.body:
        match statement:
            case ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")])):
                statements += statement.orelse
            case _:
                statements.append(statement)
    module.body = statements
    return module


def _check_encoding(source: SourceMap) -> None:
    """Refuse a file that declares an encoding in which CPython would read it differently."""
    try:
        data = source.text.encode()
        encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
        with warnings.catch_warnings(action="ignore"):
            is_read_as_utf8 = data.decode(encoding) == source.text
    except SyntaxError, UnicodeError, LookupError:
        is_read_as_utf8 = False
    if not is_read_as_utf8:
        cause = "a program must be UTF-8, and declare no other encoding"
        raise InputError(cause, SourceLocation(source.file), "remove the `# coding:` line")


def find_main(module: ast.Module, source: SourceMap) -> ast.FunctionDef:
    """Return the function `main`, or raise `InputError` unless there is one that takes a text."""
    functions = [
        node for node in module.body if isinstance(node, ast.FunctionDef) and node.name == "main"
    ]
    if not functions:
        raise InputError(
            "the program has no function `main`", SourceLocation(source.file), _MAIN_HINT
        )
    main = functions[-1]
    if main.decorator_list:
        raise InputError("`main` cannot have a decorator", source.locate_line(main.lineno))
    positional_count = len(main.args.posonlyargs) + len(main.args.args)
    takes_argument = positional_count > 0 or main.args.vararg is not None
    if not takes_argument or positional_count - len(main.args.defaults) > 1:
        cause = "`main` must take one argument, the input"
        raise InputError(cause, source.locate_line(main.lineno), _MAIN_HINT)
    return main


def list_examples(main: ast.FunctionDef) -> tuple[Case, ...]:
    """Return a test case for each doctest of `main` that calls it on a literal."""
    cases = []
    lines = [line.strip() for line in (ast.get_docstring(main) or "").splitlines()]
    for line, next_line in pairwise(lines):
        if not line.startswith(">>>"):
            continue
        try:
            with warnings.catch_warnings(action="ignore"):
                call = ast.parse(line.removeprefix(">>>").strip(), mode="eval").body
                result = ast.parse(next_line, mode="eval").body
        except SyntaxError, ValueError, MemoryError:
            continue
        match call, result:
            case ast.Call(ast.Name("main"), [ast.Constant(str(text))]), ast.Constant(expected):
                if isinstance(expected, str):
                    cases.append(Case(text, "accept", expected))
                elif isinstance(expected, bool):
                    cases.append(Case(text, "accept" if expected else "reject"))
    return tuple(cases)
