"""Find the functions that need a heap record only so that each evaluation is a distinct object."""

import ast

from tmagent.frontend.scopes import Resolution

# These only call their first argument or their `key`, and never return or compare it.
_FIRST_ARGUMENT_CALLERS = frozenset(
    {"collections.defaultdict", "filter", "functools.cmp_to_key", "functools.reduce", "map"}
)
_KEY_CALLERS = frozenset(
    {"heapq.nlargest", "heapq.nsmallest", "itertools.groupby", "max", "min", "sort", "sorted"}
)


def find_distinct_functions(module: ast.Module, resolution: Resolution) -> set[ast.AST]:
    """Return each `def` and `lambda` that may be evaluated twice and then be compared."""
    callees = {
        callee
        for node in ast.walk(module)
        if isinstance(node, ast.Call)
        for callee in _list_callees(node, resolution)
    }
    escaping_variables = {
        variable
        for node, variable in resolution.variables.items()
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node not in callees
    }
    functions: set[ast.AST] = set()
    exempt: set[ast.AST] = {*callees, *module.body}
    for node in ast.walk(module):  # which yields a parent before its children
        match node:
            case ast.Assign([ast.Name() as target], ast.Lambda() as function):
                if node in exempt or resolution.variables[target] not in escaping_variables:
                    exempt.add(function)
            case ast.FunctionDef(decorator_list=[]):
                if resolution.variables[node] in escaping_variables:
                    functions.add(node)
            case ast.FunctionDef() | ast.Lambda():
                functions.add(node)
    return functions - exempt


def _list_callees(call: ast.Call, resolution: Resolution) -> list[ast.expr]:
    """Return the operands of `call` whose values it uses only by calling them."""
    name = resolution.find_import(call.func)
    match call.func:
        case ast.Name(builtin_name) if call.func not in resolution.variables:
            name = builtin_name
        case ast.Attribute(attr="sort"):
            name = "sort"
    if name in _FIRST_ARGUMENT_CALLERS:
        return [call.func, *call.args[:1]]
    if name in _KEY_CALLERS:
        return [call.func, *(keyword.value for keyword in call.keywords if keyword.arg == "key")]
    return [call.func]
