"""Find the uses of imported names that may run before their `import` statement.

An imported name is resolved at compile time, so such a use could not raise NameError.
"""

import ast
from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile

from tmagent.frontend.scopes import Resolution, Variable

type _Position = tuple[int, int]  # a line and a column
type _Span = tuple[_Position, _Position]


def find_premature_uses(module: ast.Module, resolution: Resolution) -> set[ast.AST]:
    """Return the uses of imported names that no `import` statement certainly precedes."""
    spans: dict[Variable | None, list[_Span]] = defaultdict(list)
    for block in _walk_blocks(module):
        for index, statement in enumerate(block):
            for alias in _list_aliases(statement):
                spans[resolution.variables.get(alias)] += _list_covered_spans(block, index)
    return {
        node
        for node, variable in resolution.variables.items()
        if isinstance(node, ast.Name)
        and resolution.find_import(node)
        and not any(start <= _get_start(node) <= end for start, end in spans[variable])
    }


def _walk_blocks(module: ast.Module) -> Iterator[list[ast.stmt]]:
    for node in ast.walk(module):
        for _, value in ast.iter_fields(node):
            if isinstance(value, list) and value and isinstance(value[0], ast.stmt):
                yield value


def _is_import(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Import | ast.ImportFrom)


def _list_aliases(statement: ast.stmt) -> list[ast.alias]:
    """Return the names that `statement` certainly imports."""
    match statement:
        case ast.Import(names) | ast.ImportFrom(names=names):
            return names
        case ast.Try(body):
            return [
                alias for child in takewhile(_is_import, body) for alias in _list_aliases(child)
            ]
    return []


def _list_covered_spans(block: list[ast.stmt], index: int) -> list[_Span]:
    """Return the source that runs only after the start of `block[index]`.

    That is the rest of the block, and the bodies of the functions defined since the last call.
    """
    spans = [(_get_start(block[index]), _get_end(block[-1]))]
    for statement in takewhile(_calls_nothing, reversed(block[:index])):
        if isinstance(statement, ast.FunctionDef):
            spans.append((_get_start(statement.body[0]), _get_end(statement)))
    return spans


def _calls_nothing(statement: ast.stmt) -> bool:
    match statement:
        case ast.FunctionDef(args=arguments, decorator_list=[]):
            evaluated: ast.AST = arguments
        case ast.Try(body, _, [], []) if all(map(_is_import, body)):
            return True
        case ast.Assign() | ast.AnnAssign() | ast.Expr() | ast.Import() | ast.ImportFrom():
            evaluated = statement
        case _:
            return False
    return not any(isinstance(node, ast.Call) for node in ast.walk(evaluated))


def _get_start(node: ast.stmt | ast.expr) -> _Position:
    return node.lineno, node.col_offset


def _get_end(node: ast.stmt) -> _Position:
    return node.end_lineno or 0, node.end_col_offset or 0
