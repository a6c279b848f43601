"""Resolve every name of a syntax tree to its variable, by Python's scoping rules."""

import ast
from dataclasses import dataclass, field
from typing import override

type FunctionNode = ast.FunctionDef | ast.Lambda
type Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp

# These consume a generator expression at once, so it can run as a loop in the caller's frame.
_CONSUMERS = frozenset(
    {"all", "any", "dict", "list", "max", "min", "set", "sorted", "sum", "tuple"}
)


@dataclass(eq=False)
class Variable:
    """A name in one scope.

    Attributes:
        name: The identifier.
        scope: The scope that owns the variable.
        bindings: Each node that assigns, defines, imports or deletes it.
        is_cell: Whether it lives on the heap, because it may change after a closure captures it.
    """

    name: str
    scope: Scope
    bindings: list[ast.AST] = field(default_factory=list)
    is_cell: bool = False

    @property
    def is_global(self) -> bool:
        """Whether the module owns the variable."""
        return self.scope.parent is None

    @property
    def only_binding(self) -> ast.AST | None:
        """The node that binds the variable, or None if several do."""
        return self.bindings[0] if len(self.bindings) == 1 else None


@dataclass(eq=False)
class Scope:
    """A module, function or comprehension.

    Attributes:
        node: The node that opens the scope.
        parent: The enclosing scope, or None for the module.
        has_frame: False for a comprehension, which runs in the frame of its parent.
        variables: The variables that it owns.
        captured: The variables of enclosing frames that it, or a scope in it, uses.
        declarations: The `global` or `nonlocal` statement for each name that has one.
        is_generator: Whether it yields.
    """

    node: ast.AST
    parent: Scope | None
    has_frame: bool = True
    variables: dict[str, Variable] = field(default_factory=dict)
    captured: list[Variable] = field(default_factory=list)
    declarations: dict[str, ast.Global | ast.Nonlocal] = field(default_factory=dict)
    is_generator: bool = False

    @property
    def frame_scope(self) -> Scope:
        """The scope whose frame holds this one's variables."""
        return self if self.has_frame or self.parent is None else self.parent.frame_scope


@dataclass
class Resolution:
    """The result of `resolve_names`.

    Attributes:
        scopes: The scope that each module, function and comprehension node opens.
        variables: The variable that each node reads or binds. A built-in's name has none.
        imports: The dotted name, such as "math.gcd", that each `ast.alias` imports.
    """

    scopes: dict[ast.AST, Scope] = field(default_factory=dict)
    variables: dict[ast.AST, Variable] = field(default_factory=dict)
    imports: dict[ast.AST, str] = field(default_factory=dict)

    def find_import(self, node: ast.AST) -> str | None:
        """Return the dotted name that `node` refers to, if only imports bind its variable."""
        if isinstance(node, ast.Attribute):
            module = self.find_import(node.value)
            has_members = module and ("." not in module or module == "itertools.chain")
            return f"{module}.{node.attr}" if has_members else None
        variable = self.variables.get(node)
        names = {self.imports.get(binding) for binding in variable.bindings} if variable else set()
        return names.pop() if len(names) == 1 else None


def resolve_names(module: ast.Module) -> Resolution:
    """Return the scopes and variables of `module`. Annotations are ignored."""
    collector = _Collector(module)
    collector.generic_visit(module)
    resolution = collector.resolution
    occurrences = [
        (scope, node, variable, is_binding)
        for scope, name, node, is_binding in collector.occurrences
        if (variable := _find_variable(scope, name))
    ]
    for _, node, variable, is_binding in occurrences:
        resolution.variables[node] = variable
        if is_binding:
            variable.bindings.append(node)
    for scope, node, variable, _ in occurrences:
        is_foreign = scope.frame_scope is not variable.scope.frame_scope
        if is_foreign and not variable.is_global and not resolution.find_import(node):
            _capture_variable(scope, variable)
            variable.is_cell |= not _is_final_at(variable, node)
    return resolution


def list_parameters(arguments: ast.arguments) -> list[ast.arg]:
    """Return a function's parameters in the order of their words on the stack."""
    variadic = [arguments.vararg] if arguments.vararg else []
    return [*arguments.posonlyargs, *arguments.args, *variadic, *arguments.kwonlyargs]


def list_defaults(arguments: ast.arguments) -> dict[ast.arg, ast.expr]:
    """Return the default expression of each parameter that has one, in order of evaluation."""
    positional = [*arguments.posonlyargs, *arguments.args]
    optional = positional[len(positional) - len(arguments.defaults) :]
    defaults = dict(zip(optional, arguments.defaults, strict=True))
    keyword_defaults = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    return defaults | {parameter: default for parameter, default in keyword_defaults if default}


def _find_variable(scope: Scope, name: str) -> Variable | None:
    if isinstance(scope.declarations.get(name), ast.Global):
        while scope.parent:
            scope = scope.parent
    if name in scope.variables or scope.parent is None:
        return scope.variables.get(name)
    return _find_variable(scope.parent, name)


def _capture_variable(scope: Scope, variable: Variable) -> None:
    """Add `variable` to the closure of each function from `scope` out to its owner."""
    scope = scope.frame_scope
    while scope.parent and scope is not variable.scope.frame_scope:
        if variable not in scope.captured:
            scope.captured.append(variable)
        scope = scope.parent.frame_scope


def _is_final_at(variable: Variable, use: ast.AST) -> bool:
    """Return whether `variable` has its only value before the closure with `use` is created."""
    binding = variable.only_binding
    if isinstance(binding, ast.arg):
        return True
    function = variable.scope.node
    if not isinstance(function, ast.FunctionDef) or not isinstance(use, ast.Name):
        return False
    for statement in function.body:
        if statement.end_lineno is None or statement.end_lineno >= use.lineno:
            break
        match statement:
            case ast.FunctionDef() if statement is binding:
                return True
            case ast.Assign([target]) | ast.AnnAssign(target, _, ast.expr()):
                if binding in (target.elts if isinstance(target, ast.Tuple) else [target]):
                    return True
    return False


class _Collector(ast.NodeVisitor):
    """Creates the scopes and their variables, and lists each occurrence of a name."""

    def __init__(self, module: ast.Module) -> None:
        self.occurrences: list[tuple[Scope, str, ast.AST, bool]] = []
        self._module_scope = self._scope = Scope(module, None)
        self.resolution = Resolution({module: self._scope})
        self._inlined_generators: set[ast.expr] = set()
        self._consumers = set(_CONSUMERS)
        self._may_raise_stop_iteration = False  # which a real generator turns into RuntimeError
        for node in ast.walk(module):
            match node:
                case ast.Call(ast.Name("next"), [_]) | ast.Name("StopIteration"):
                    self._may_raise_stop_iteration = True
                case ast.Name(name, ast.Store()) | ast.FunctionDef(name) | ast.arg(name):
                    self._consumers.discard(name)
                case ast.alias(name, alias):
                    self._consumers.discard(alias or name)

    def _bind(self, name: str, node: ast.AST, owner: Scope | None = None) -> None:
        owner = owner or self._scope
        declaration = owner.declarations.get(name)
        if isinstance(declaration, ast.Global):
            owner = self._module_scope
        if not isinstance(declaration, ast.Nonlocal):
            owner.variables.setdefault(name, Variable(name, owner))
        self.occurrences.append((self._scope, name, node, True))

    def _enter_scope(self, node: ast.AST, has_frame: bool) -> Scope:
        """Open the scope of `node`, and return the enclosing one."""
        parent = self._scope
        self._scope = self.resolution.scopes[node] = Scope(node, parent, has_frame)
        return parent

    @override
    def visit_Name(self, node: ast.Name) -> None:
        if isinstance(node.ctx, ast.Load):
            self.occurrences.append((self._scope, node.id, node, False))
        else:
            self._bind(node.id, node)

    @override
    def visit_NamedExpr(self, node: ast.NamedExpr) -> None:
        self.visit(node.value)
        owner = self._scope
        while owner.parent and not isinstance(owner.node, ast.FunctionDef | ast.Lambda):
            owner = owner.parent
        self._bind(node.target.id, node.target, owner)

    @override
    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.visit(node.value)
        if node.value or self._scope.parent:
            self.visit(node.target)

    def _visit_declaration(self, node: ast.Global | ast.Nonlocal) -> None:
        self._scope.declarations.update(dict.fromkeys(node.names, node))

    visit_Global = visit_Nonlocal = _visit_declaration

    def _visit_import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            self.resolution.imports[alias] = prefix + alias.name
            self._bind(alias.asname or alias.name.partition(".")[0], alias)

    visit_Import = visit_ImportFrom = _visit_import

    @override
    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> None:
        if node.name:
            self._bind(node.name, node)
        self.generic_visit(node)

    @override
    def visit_Yield(self, node: ast.Yield | ast.YieldFrom) -> None:
        self._scope.is_generator = True
        self.generic_visit(node)

    visit_YieldFrom = visit_Yield

    @override
    def visit_Call(self, node: ast.Call) -> None:
        match node:
            case ast.Call(ast.Attribute(attr="join"), [argument], []):
                self._inlined_generators.add(argument)
            case ast.Call(ast.Name(name), [argument], keywords) if name in self._consumers:
                has_simple_keywords = name == "sorted" and all(
                    isinstance(keyword.value, ast.Lambda | ast.Name | ast.Constant)
                    for keyword in keywords
                )
                if has_simple_keywords or not keywords:
                    self._inlined_generators.add(argument)
        self.generic_visit(node)

    def _visit_function(self, node: FunctionNode) -> None:
        for default in list_defaults(node.args).values():
            self.visit(default)
        if isinstance(node, ast.FunctionDef):
            for decorator in node.decorator_list:
                self.visit(decorator)
            self._bind(node.name, node)
        parent = self._enter_scope(node, has_frame=True)
        for parameter in list_parameters(node.args):
            self._bind(parameter.arg, parameter)
        for child in node.body if isinstance(node, ast.FunctionDef) else [node.body]:
            self.visit(child)
        self._scope = parent

    visit_FunctionDef = visit_Lambda = _visit_function

    def _can_inline(self, node: ast.GeneratorExp) -> bool:
        has_call = any(isinstance(child, ast.Call) for child in ast.walk(node))
        may_stop = has_call and self._may_raise_stop_iteration
        return node in self._inlined_generators and not may_stop

    def _visit_comprehension(self, node: Comprehension) -> None:
        self.visit(node.generators[0].iter)
        is_lazy = isinstance(node, ast.GeneratorExp) and not self._can_inline(node)
        parent = self._enter_scope(node, has_frame=is_lazy)
        self._scope.is_generator = is_lazy
        for index, generator in enumerate(node.generators):
            iterables = [generator.iter] if index else []
            for child in [*iterables, generator.target, *generator.ifs]:
                self.visit(child)
        for child in [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]:
            self.visit(child)
        self._scope = parent

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = _visit_comprehension


def find_static_globals(module: ast.Module, resolution: Resolution) -> dict[Variable, ast.AST]:
    """Return the globals that are bound once, at the top level, before anything can read them.

    Each maps to its `def` statement or to the expression that is assigned to it.
    """
    static_globals: dict[Variable, ast.AST] = {}
    readable: set[Variable] = set()  # by the statements so far, through calls too

    def mark_readable(node: ast.AST) -> None:
        for child in ast.walk(node):
            variable = resolution.variables.get(child)
            if variable and variable.is_global and variable not in readable:
                readable.add(variable)
                for binding in variable.bindings:
                    if isinstance(binding, ast.FunctionDef):
                        mark_readable(binding)

    for statement in module.body:
        match statement:
            case ast.FunctionDef(decorator_list=[]):
                for default in list_defaults(statement.args).values():
                    mark_readable(default)
                target: ast.AST = statement
                definition: ast.AST = statement
            case ast.Assign([target], definition) | ast.AnnAssign(
                target, _, ast.expr() as definition
            ):
                mark_readable(definition)
                if not isinstance(target, ast.Name):
                    mark_readable(target)
            case _:
                mark_readable(statement)
                continue
        variable = resolution.variables.get(target)
        if variable and variable.only_binding and variable not in readable:
            static_globals[variable] = definition
    return static_globals
