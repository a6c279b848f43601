"""Find the local variables that build a string with `+=`, so that they can do it in place.

Copying the string for each `+=` would leave garbage that grows with the square of its length, and
the heap's head would have to cross it. So such a variable gets a second slot, which counts the
spare words after its string. Anything that may create an alias of the string resets that count.
"""

import ast
from typing import NamedTuple

from tmagent.frontend.scopes import Resolution, Scope, Variable


class Accumulators(NamedTuple):
    """The variables of one function, and the reads of them that cannot create an alias."""

    variables: list[Variable]
    harmless_reads: set[ast.AST]


def match_append(statement: ast.AST) -> tuple[ast.Name, ast.expr] | None:
    """Return `name` and `value` if `statement` is `name += value` or `name = name + value`."""
    match statement:
        case ast.AugAssign(ast.Name() as target, ast.Add(), value):
            return target, value
        case ast.Assign([ast.Name() as target], ast.BinOp(ast.Name(name), ast.Add(), value)):
            return (target, value) if name == target.id else None
    return None


def find_accumulators(scope: Scope, resolution: Resolution) -> Accumulators:
    """Return the variables of `scope` that are assigned a string literal, and appended to."""
    initialized: set[ast.AST] = set()
    appended: set[ast.AST] = set()
    harmless_reads: set[ast.AST] = set()
    for node in ast.walk(scope.node):
        if append := match_append(node):
            appended.add(append[0])
        match node:
            case ast.Assign(targets, value):
                for target in targets:
                    initialized.update(_list_string_targets(target, value))
            case ast.AnnAssign(target, _, ast.expr() as value):
                initialized.update(_list_string_targets(target, value))
            case ast.Call(ast.Name("len") as function, [operand]):
                if function not in resolution.variables:
                    harmless_reads.add(operand)
            case ast.Subscript(operand) | ast.If(operand) | ast.While(operand):
                harmless_reads.add(operand)
            case ast.Compare(operand):
                harmless_reads.add(operand)
    variables = [
        variable
        for variable in scope.variables.values()
        if not (variable.is_global or variable.is_cell or isinstance(variable.bindings[0], ast.arg))
        and not initialized.isdisjoint(variable.bindings)
        and not appended.isdisjoint(variable.bindings)
    ]
    return Accumulators(variables, harmless_reads)


def _list_string_targets(target: ast.expr, value: ast.expr) -> list[ast.expr]:
    match target, value:
        case _, ast.Constant(str()) | ast.JoinedStr():
            return [target]
        case ast.Tuple(targets), ast.Tuple(values):
            pairs = zip(targets, values, strict=False)
            return [name for pair in pairs for name in _list_string_targets(*pair)]
    return []
