"""Lower assignments and `del`."""

import ast
from contextlib import ExitStack

from tmagent.frontend.ir import Primitive
from tmagent.frontend.library import TYPING_MODULES
from tmagent.frontend.lowering import operators
from tmagent.frontend.lowering.emitter import Slot, has_tag
from tmagent.frontend.lowering.loops import LoopLowering
from tmagent.frontend.words import TYPE_TAGS, Tag


class AssignmentLowering(LoopLowering):
    """Adds the statements that bind and unbind targets."""

    def lower_assignment(self, targets: list[ast.expr], value: ast.expr) -> None:
        """Assign `value` to each of `targets`. Constants and type aliases need no instructions."""
        match targets, value:
            case [ast.Name() as name], _ if self.find_constant(name):
                return
            case [ast.Name() as name], _ if self._is_type_expression(value):
                self._check_type_alias(name)
                return
            case [ast.Tuple(elements)], _ if self._push_separately(value, elements):
                self.assign_targets(elements)
                return
        self.lower_expression(value)
        for target in targets[:-1]:
            self.emit("copy", 0)
            self.assign_target(target)
        self.assign_target(targets[-1])

    def _check_type_alias(self, name: ast.Name) -> None:
        """Refuse a read of the type alias `name`, except in the value of another alias."""
        variables = self.resolution.variables
        alias_parts = {
            part
            for node in ast.walk(variables[name].scope.node)
            if isinstance(node, ast.Assign | ast.AnnAssign)
            and node.value
            and self._is_type_expression(node.value)
            for part in ast.walk(node.value)
        }
        for node, variable in variables.items():
            is_read = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
            if is_read and variable is variables[name] and node not in alias_parts:
                self.refuse(node, f"using the type `{name.id}` as a value is not supported")

    def _is_type_expression(self, node: ast.expr) -> bool:
        """Return whether `node` is the value of a type alias, such as `list[int]`, or a TypeVar."""
        if isinstance(node, ast.Call):
            has_effects = any(isinstance(child, ast.Call) for child in list(ast.walk(node))[1:])
            return self.resolution.find_import(node.func) == "typing.TypeVar" and not has_effects
        if not isinstance(node, ast.Subscript):
            return False
        module = (self.resolution.find_import(node.value) or "").rpartition(".")[0]
        return module in TYPING_MODULES or self.find_builtin(node.value) in TYPE_TAGS

    def _push_separately(self, value: ast.expr, targets: list[ast.expr]) -> bool:
        """Push one word for each of `targets`, if that needs no tuple, and return whether so."""
        elements = value.elts if isinstance(value, ast.Tuple) else getattr(value, "args", [])
        if not isinstance(elements, list) or len(elements) != len(targets):
            return False
        if any(isinstance(node, ast.Starred) for node in (*elements, *targets)):
            return False
        match value:
            case ast.Tuple():
                self.lower_expressions(elements)
                return True
            case ast.Call(function, [_, _], []) if self.find_builtin(function) is divmod:
                self.lower_expressions(elements)
                self.call(operators.get_divmod_routine(self))
                return True
        return False

    def lower_augmented_assignment(self, node: ast.AugAssign) -> None:
        """Lower `node`, evaluating the parts of its target once."""
        in_place = not self.is_library  # the library uses these operators only on integers
        match node.target:
            case ast.Name():
                self.load_name(node.target)
                self.apply_operator(node, node.op, node.value, in_place)
                self.store_name(node.target)
            case ast.Subscript(container, key) if not isinstance(key, ast.Slice):
                with ExitStack() as reservations:
                    slots = [
                        self._hold_value(part, node, reservations) for part in (container, key)
                    ]
                    self.load(*slots)
                    self.call(operators.get_subscript_routine(self, is_store=False))
                    self.apply_operator(node, node.op, node.value, in_place)
                    self.load(*slots)
                    self.call(operators.get_subscript_routine(self, is_store=True))
            case _:
                self.refuse(node, "augmented assignment to a slice or attribute is not supported")

    def _hold_value(self, node: ast.expr, statement: ast.stmt, reservations: ExitStack) -> Slot:
        """Return a slot that holds the value of `node` until `statement` has been executed."""
        variable = self.resolution.variables.get(node)
        may_rebind = any(isinstance(child, ast.NamedExpr) for child in ast.walk(statement))
        is_in_slot = variable and not (variable.is_global or variable.is_cell)
        if variable and is_in_slot and not may_rebind and variable not in self.spare_counts:
            return self.get_slot(variable)
        [slot] = reservations.enter_context(self.reserve_slots(1))
        self.lower_expression(node)
        self.store(slot)
        return slot

    def lower_append(self, target: ast.Name, suffix: ast.expr, in_place: bool) -> None:
        """Lower `target += suffix` for a variable that `find_accumulators` has found."""
        variable = self.resolution.variables[target]
        end = self.create_block()
        self.load(self.get_slot(variable))
        self.lower_expression(suffix)
        is_string = Primitive("second_has_tag", (Tag.STRING,))
        with self.emit_if(has_tag(*TYPE_TAGS[str])), self.emit_if(is_string):
            self.load(self.spare_counts[variable])
            self.call_library("append_text")
            self.store(self.get_slot(variable), self.spare_counts[variable])
            self.jump(end)
        self.call(operators.get_binary_routine(self, ast.Add(), in_place))
        self.store_name(target)
        self.fall_through(end)

    def lower_deletion(self, targets: list[ast.expr]) -> None:
        """Delete each of `targets`."""
        for target in targets:
            match target:
                case ast.Tuple(elements) | ast.List(elements):
                    self.lower_deletion(elements)
                    continue
                case ast.Name():
                    self.load_name(target)  # raises if it is unbound
                    self.unbind_name(target)
                case ast.Subscript(container, ast.Slice(lower, upper, step)):
                    self.lower_expressions([container, lower, upper, step])
                    self.call_library("delete_slice")
                case ast.Subscript(container, key):
                    self.lower_expressions([container, key])
                    self.call_library("delete_item")
                case _:
                    self.refuse(target, "deleting an attribute is not supported")
            self.emit("drop")
