"""Lower the reading and writing of names: locals, cells, globals, constants and functions."""

import ast
import builtins
from typing import NoReturn

from tmagent.errors import suggest_name
from tmagent.frontend.ir import Return
from tmagent.frontend.library import MODULES, load_library
from tmagent.frontend.lowering.accumulators import Accumulators, find_accumulators
from tmagent.frontend.lowering.emitter import Emitter, Slot, has_tag
from tmagent.frontend.lowering.float_idioms import match_infinity
from tmagent.frontend.lowering.program import Definition, Program, Unsupported
from tmagent.frontend.scopes import Scope, Variable
from tmagent.frontend.words import LIMB_BASE, MISSING, Tag, Word

_LIBRARY_CONSTANTS = {"MISSING": MISSING, "LIMB_BASE": Word.from_integer(LIMB_BASE)}


class VariableLowering(Emitter):
    """An emitter that knows the variables of the function `definition`."""

    def __init__(self, program: Program, definition: Definition) -> None:
        super().__init__(program, definition.function.name)
        self.definition = definition
        self.resolution = definition.resolution
        self.is_library = definition.is_library
        self._variable_slots: dict[Variable, Slot] = {}
        accumulators = Accumulators([], set())
        if not self.is_library:
            accumulators = find_accumulators(definition.scope, self.resolution)
        self.spare_counts = {variable: self.create_slot() for variable in accumulators.variables}
        self._harmless_reads = accumulators.harmless_reads

    def refuse(self, node: ast.AST, cause: str, hint: str | None = None) -> NoReturn:
        """Raise `InputError` for `node`, which is outside the supported subset."""
        assert not self.is_library, f"{self.name}, line {getattr(node, 'lineno', 0)}: {cause}"
        raise self.program.create_error(node, cause, hint)

    # What is known at compile time

    def find_external_name(self, node: ast.AST) -> str | None:
        """Return the library's name for `node`, if it is a built-in or something imported."""
        if dotted_name := self.resolution.find_import(node):
            if not self.program.premature_uses.isdisjoint(ast.walk(node)):
                cause = (
                    f"using `{dotted_name}` where its `import` may not have run is not supported"
                )
                self.refuse(node, cause, "move the `import` to the top of the file")
            is_supported = dotted_name.partition(".")[0] in (*MODULES, "tmagent")
            return dotted_name.replace(".", "_") if is_supported else f"<{dotted_name}>"
        if not isinstance(node, ast.Name) or node in self.resolution.variables:
            return None
        if self.is_library and not hasattr(builtins, node.id):
            return node.id
        return f"builtin_{node.id}"

    def find_builtin(self, node: ast.AST) -> object:
        """Return the built-in that `node` names, or None."""
        name = self.find_external_name(node) or ""
        return getattr(builtins, name.removeprefix("builtin_"), None)

    def find_constant(self, node: ast.AST) -> Word | None:
        """Return the word for `node`, if it is a literal or a name that always has its value."""
        match node:
            case ast.Constant(value):
                return self.program.get_constant(value)
            case ast.UnaryOp(ast.USub(), ast.Constant(int(value))):
                return self.program.get_constant(-value)
            case ast.Tuple(elements, ast.Load()):
                items = [word for element in elements if (word := self.find_constant(element))]
                is_constant = len(items) == len(elements)
                return self.program.get_sequence(Tag.TUPLE, items) if is_constant else None
        if infinity := match_infinity(node, self.find_external_name):
            return infinity
        if name := self.find_external_name(node):
            if name == "builtin___name__":
                return self.program.get_constant(self.program.source.name)
            value_node = load_library().get(name)
            if isinstance(value_node, ast.expr):
                return self.find_constant(value_node)
            return _LIBRARY_CONSTANTS.get(name)
        variable = self.resolution.variables.get(node)
        static_node = self.program.static_globals.get(variable) if variable else None
        return self.find_constant(static_node) if isinstance(static_node, ast.expr) else None

    def find_small_integer(self, node: ast.AST) -> int | None:
        """Return the value of `node`, if it is a constant integer that fits in a word."""
        word = self.find_constant(node)
        return word.to_integer() if word else None

    def get_definition(self, node: ast.AST) -> Definition:
        """Return the definition of a function or generator expression of this module."""
        name = (
            "generator" if isinstance(node, ast.GeneratorExp) else getattr(node, "name", "lambda")
        )
        scope = self.resolution.scopes[node]
        return self.program.get_definition(name, scope, self.resolution, self.is_library)

    def find_static_function(self, node: ast.AST) -> Definition | None:
        """Return the function that `node` names, if that needs no lookup at run time."""
        if name := self.find_external_name(node):
            is_function = isinstance(load_library().get(name), ast.FunctionDef)
            return self.program.get_library_definition(name) if is_function else None
        variable = self.resolution.variables.get(node)
        static_node = self.program.static_globals.get(variable) if variable else None
        if not isinstance(static_node, ast.FunctionDef):
            return None
        definition = self.get_definition(static_node)
        return None if definition.has_closure else definition

    # Variables

    def get_slot(self, variable: Variable) -> Slot:
        """Return the slot that holds a local variable, or the address of its cell."""
        if variable not in self._variable_slots:
            self._variable_slots[variable] = self.create_slot()
        return self._variable_slots[variable]

    def create_cells(self, scope: Scope) -> None:
        """Allocate the cells of `scope`. That of a parameter gets the value in its slot."""
        for variable in scope.variables.values():
            if variable.is_cell:
                if isinstance(variable.bindings[0], ast.arg):
                    self.load(self.get_slot(variable))
                else:
                    self.push(MISSING)
                self.push(1)
                self.call_library("pop_record")
                self.store(self.get_slot(variable))

    def load_name(self, node: ast.Name | ast.Attribute) -> None:
        """Push the value of a variable, a built-in or something imported."""
        if word := self.find_constant(node):
            self.push(word)
        elif definition := self.find_static_function(node):
            self.push(self.program.get_code(definition))
        elif self.find_external_name(node):
            self.refuse_name(node)
        else:
            variable = self.resolution.variables[node]
            self._load_variable(variable)
            if node not in self._harmless_reads:
                self._reset_spare_count(variable)

    def _reset_spare_count(self, variable: Variable) -> None:
        if variable in self.spare_counts:
            self.push(0)
            self.store(self.spare_counts[variable])

    def refuse_name(self, node: ast.expr) -> NoReturn:
        """Raise `InputError` for a name that is neither a variable nor in the library."""
        dotted_name = self.resolution.find_import(node)
        name = dotted_name or ast.unparse(node)
        if dotted_name in MODULES or self.find_external_name(node) == "tmagent_call_oracle":
            self.refuse(node, f"using `{name}` as a value is not supported")
        if dotted_name or hasattr(builtins, name):
            hints = {"input": "the input is the argument of `main`"}
            self.refuse(node, f"`{name}` is not supported", hints.get(name))
        known_names = [variable.name for variable in self.resolution.variables.values()]
        hint = suggest_name(name, [*known_names, *vars(builtins)])
        self.refuse(node, f"name {name!r} is not defined", hint)

    def _load_variable(self, variable: Variable) -> None:
        if not variable.is_global and not variable.is_cell:
            self.load(self.get_slot(variable))
            return
        self._push_address(variable)
        error: type[NameError] | Unsupported = NameError
        if variable.is_global and hasattr(builtins, variable.name):
            error = Unsupported("reading a built-in before a global variable hides it")
        elif not variable.is_global and variable.scope.frame_scope is self.definition.scope:
            error = UnboundLocalError

        def build(stub: Emitter) -> None:
            stub.seek()
            stub.emit("read")
            with stub.emit_if(has_tag(Tag.MISSING)):
                stub.raise_class(error)
            stub.terminate(Return())

        self.call(self.get_stub(f"load_cell_or_{getattr(error, '__name__', 'stop')}", build))

    def store_name(self, node: ast.AST) -> None:
        """Pop a value into the variable that `node` binds."""
        variable = self.resolution.variables[node]
        if variable.is_global or variable.is_cell:
            self._push_address(variable)
            self.seek(1)
            self.emit("write")
        else:
            self.store(self.get_slot(variable))
            self._reset_spare_count(variable)

    def unbind_name(self, node: ast.AST) -> None:
        """Remove the value of the variable that `node` binds."""
        variable = self.resolution.variables[node]
        self.push(MISSING if variable.is_global or variable.is_cell else Word(Tag.UNBOUND))
        self.store_name(node)

    def _push_address(self, variable: Variable) -> None:
        if variable.is_global:
            self.push(self.program.get_global_address(variable))
        else:
            self.load(self.get_slot(variable))
