"""Lower expressions, conditions and assignment targets. A value is left on top of the stack."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tmagent.frontend.ir import Block, Primitive
from tmagent.frontend.lowering import operators
from tmagent.frontend.lowering.variables import VariableLowering
from tmagent.frontend.scopes import Comprehension
from tmagent.frontend.words import NONE, Tag, Word

FLOAT_HINT = "programs compute with integers only; `//` divides them"

_COMPARISON_NAMES: dict[type[ast.cmpop], str] = {
    ast.Eq: "eq",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}
_NEGATED_COMPARISONS: dict[type[ast.cmpop], ast.cmpop] = {
    ast.NotEq: ast.Eq(),
    ast.NotIn: ast.In(),
    ast.IsNot: ast.Is(),
}
_UNARY_FUNCTIONS: dict[type[ast.unaryop], str] = {
    ast.USub: "negate_value",
    ast.UAdd: "apply_unary_plus",
    ast.Invert: "invert_value",
}
_CONVERSION_FUNCTIONS = {
    ord("s"): "builtin_str",
    ord("r"): "builtin_repr",
    ord("a"): "builtin_repr",
}
_MAX_INLINE_CANDIDATES = 12  # `x in (1, 2)` compares with each constant, and reads no heap


class ExpressionLowering(VariableLowering, ABC):
    """Adds expressions. Calls and comprehensions are left to subclasses."""

    @abstractmethod
    def lower_call(self, node: ast.Call) -> None:
        """Push the result of a call."""

    @abstractmethod
    def lower_call_condition(self, node: ast.Call, if_true: Block, if_false: Block) -> None:
        """Jump on the truth of the result of a call."""

    @abstractmethod
    def lower_attribute(self, node: ast.Attribute) -> None:
        """Push an attribute that is not called at once."""

    @abstractmethod
    def lower_comprehension(self, node: Comprehension) -> None:
        """Push the container or generator that `node` creates."""

    @contextmanager
    def locate(self, node: ast.expr | ast.stmt | ast.ExceptHandler) -> Iterator[None]:
        """Attribute the instructions of the `with` body to the first line of `node`."""
        outer_line = self.line
        self.line = 0 if self.is_library else node.lineno
        yield
        self.line = outer_line

    def lower_expression(self, node: ast.expr) -> None:
        """Push the value of `node`."""
        if word := self.find_constant(node):
            self.push(word)
            return
        with self.locate(node):
            self._lower_computation(node)

    def lower_expressions(self, nodes: Sequence[ast.expr | None]) -> None:
        """Push the value of each of `nodes`, or None for one that is omitted."""
        for node in nodes:
            if node:
                self.lower_expression(node)
            else:
                self.push(NONE)

    def _lower_computation(self, node: ast.expr) -> None:
        match node:
            case ast.Name():
                self.load_name(node)
            case ast.Attribute():
                self.lower_attribute(node)
            case ast.Call():
                self.lower_call(node)
            case ast.BinOp(ast.Constant(str()) as template, ast.Mod(), values):
                self.lower_expressions([template, values])
                self.call_library("format_with_percent")
            case ast.BinOp(left, operator, right):
                self.lower_expression(left)
                self.apply_operator(node, operator, right)
            case ast.Compare() | ast.UnaryOp(ast.Not()):
                self.lower_boolean(node)
            case ast.UnaryOp(unary_operator, operand):
                self.lower_expression(operand)
                self.call_library(_UNARY_FUNCTIONS[type(unary_operator)])
            case ast.BoolOp():
                self._lower_short_circuit(node)
            case ast.IfExp(test, body, alternative):
                self._lower_selection(test, body, alternative)
            case ast.NamedExpr(target, value):
                self.lower_expression(value)
                self.emit("copy", 0)
                self.store_name(target)
            case ast.Subscript(container, ast.Slice(lower, upper, step)):
                self.lower_expressions([container, lower, upper, step])
                self.call_library("get_slice")
            case ast.Subscript(container, key):
                self.lower_expressions([container, key])
                with self._release_if_tuple(key):
                    self.call(operators.get_subscript_routine(self, is_store=False))
            case ast.List(elements) | ast.Tuple(elements):
                self.push_elements(elements)
                self.call_library("pop_list" if isinstance(node, ast.List) else "pop_tuple")
            case ast.Set():
                self.lower_set(node)
            case ast.Dict():
                self._lower_dict(node)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                self.lower_comprehension(node)
            case ast.JoinedStr(parts):
                self._lower_f_string(parts)
            case ast.Lambda():
                self.push_function(node)
            case ast.Constant(float() | complex()):
                self.refuse(node, "floating-point numbers are not supported", FLOAT_HINT)
            case ast.Yield() | ast.YieldFrom():
                self.refuse(node, "`yield` is supported only as a statement")
            case _:
                self.refuse(node, f"the expression `{ast.unparse(node)}` is not supported")

    def apply_operator(
        self, node: ast.AST, operator: ast.operator, right: ast.expr, in_place: bool = False
    ) -> None:
        """Replace the top of the stack with the result of `operator` on it and `right`."""
        if isinstance(operator, ast.Div):
            self.refuse(node, "`/` is not supported, since its result is a float", FLOAT_HINT)
        if isinstance(operator, ast.MatMult):
            self.refuse(node, "`@` is not supported")
        operand = self.find_small_integer(right)
        if isinstance(operator, ast.Add | ast.Sub) and operand and 0 < operand < 16:
            self.call(operators.get_increment_routine(self, operator, operand, in_place))
        else:
            self.lower_expression(right)
            self.call(operators.get_binary_routine(self, operator, in_place))

    def _lower_short_circuit(self, node: ast.BoolOp) -> None:
        end = self.create_block()
        is_and = isinstance(node.op, ast.And)
        for operand in node.values[:-1]:
            self.lower_expression(operand)
            self.emit("copy", 0)
            with self.emit_if(operators.get_truth_predicate(self), expected=not is_and):
                self.jump(end)
            self.emit("drop")
        self.lower_expression(node.values[-1])
        self.fall_through(end)

    def _lower_selection(self, test: ast.expr, body: ast.expr, alternative: ast.expr) -> None:
        if_true, if_false, end = (self.create_block() for _ in range(3))
        self.lower_condition(test, if_true, if_false)
        self.block = if_true
        self.lower_expression(body)
        self.jump(end, if_false)
        self.lower_expression(alternative)
        self.fall_through(end)

    def lower_boolean(self, node: ast.expr) -> None:
        """Push the truth of `node` as a bool."""
        self._lower_selection(node, ast.Constant(True), ast.Constant(False))

    def push_function(self, node: ast.FunctionDef | ast.Lambda) -> None:
        """Push a function. A closure is a record of its code, defaults and captured variables."""
        definition = self.get_definition(node)
        self.push(self.program.get_code(definition))
        if definition.has_closure:
            defaults = list(definition.computed_defaults.values())
            self.lower_expressions(defaults)
            for variable in definition.scope.captured:
                self.load(self.get_slot(variable))
            self.push(1 + len(defaults) + len(definition.scope.captured))
            self.call_library("pop_record")
            self.emit("set_tag", Tag.CLOSURE)

    # Containers

    def push_elements(self, elements: Sequence[ast.expr]) -> None:
        """Push the items that `elements` stand for, starred ones included, and then their count."""
        starred = [element for element in elements if isinstance(element, ast.Starred)]
        if not starred:
            self.lower_expressions(elements)
            self.push(len(elements))
            return
        with self.reserve_slots(1) as [count]:
            self.push(len(elements) - len(starred))
            self.store(count)
            for element in elements:
                if isinstance(element, ast.Starred):
                    self.lower_expression(element.value)
                    self.call_library("push_items")
                    self.load(count)
                    self.call(operators.get_binary_routine(self, ast.Add()))
                    self.store(count)
                else:
                    self.lower_expression(element)
            self.load(count)

    @contextmanager
    def _release_if_tuple(self, key: ast.expr) -> Iterator[None]:
        """Free the top word after the `with` body, if it is a new tuple that `key` has built."""
        is_new_tuple = isinstance(key, ast.Tuple) and not self.find_constant(key)
        with self.reserve_slots(int(is_new_tuple)) as slots:
            for slot in slots:
                self.emit("copy", 0)
                self.store(slot)
            yield
            for slot in slots:
                self.load(slot)
                self.call_library("release_tuple")
                self.emit("drop")

    def lower_set(self, node: ast.Set, is_iterated: bool = False) -> None:
        """Push a set display, which `is_iterated` if it is the iterable of a loop."""
        if len(node.elts) > 2 and all(map(_may_be_folded, node.elts)):
            self.lower_expression(ast.copy_location(ast.Tuple(node.elts, ast.Load()), node))
            self.lower_expression(ast.Constant(is_iterated))
            self.call_library("create_constant_set")
            if not _has_certain_order(node, self.program.set_displays):
                self.call_library("forget_order")
            return
        self.call_library("create_set")
        for element in node.elts:
            self.emit("copy", 0)
            self.lower_expression(element.value if isinstance(element, ast.Starred) else element)
            self.call_library("add_items" if isinstance(element, ast.Starred) else "set_add")
            self.emit("drop")

    def _lower_dict(self, node: ast.Dict) -> None:
        self.call_library("create_dict")
        for key, value in zip(node.keys, node.values, strict=True):
            self.emit("copy", 0)
            self.lower_expressions([key, value] if key else [value])
            self.call_library("store_entry" if key else "merge_mapping")
            self.emit("drop")

    def _lower_f_string(self, parts: list[ast.expr]) -> None:
        """Push the characters of all parts, and then pop them into one string."""
        texts = [str(part.value) for part in parts if isinstance(part, ast.Constant)]
        with self.reserve_slots(1) as [length]:
            self.push(sum(map(len, texts)))
            self.store(length)
            for part in parts:
                if isinstance(part, ast.FormattedValue):
                    self._push_formatted_characters(part)
                    self.load(length)
                    self.call(operators.get_binary_routine(self, ast.Add()))
                    self.store(length)
                elif isinstance(part, ast.Constant):
                    self.lower_expressions([ast.Constant(symbol) for symbol in str(part.value)])
            self.load(length)
        self.call_library("pop_string")

    def _push_formatted_characters(self, part: ast.FormattedValue) -> None:
        self.lower_expression(part.value)
        if part.conversion in _CONVERSION_FUNCTIONS:
            self.call_library(_CONVERSION_FUNCTIONS[part.conversion])
        if part.format_spec:
            self.lower_expression(part.format_spec)
            self.call_library("builtin_format")
        self.call_library("push_str")

    # Conditions

    def lower_condition(self, node: ast.expr, if_true: Block, if_false: Block) -> None:
        """Jump to `if_true` or `if_false`, by the truth of `node`."""
        match node:
            case ast.Constant(int(value)):
                self.jump(if_true if value else if_false)
            case ast.UnaryOp(ast.Not(), operand):
                self.lower_condition(operand, if_false, if_true)
            case ast.BoolOp(operator, [*operands, last_operand]):
                for operand in operands:
                    undecided = self.create_block()
                    if isinstance(operator, ast.And):
                        self.lower_condition(operand, undecided, if_false)
                    else:
                        self.lower_condition(operand, if_true, undecided)
                    self.block = undecided
                self.lower_condition(last_operand, if_true, if_false)
            case ast.Compare():
                with self.locate(node):
                    self._lower_comparisons(node, if_true, if_false)
            case ast.Call():
                with self.locate(node):
                    self.lower_call_condition(node, if_true, if_false)
            case _:
                self.lower_expression(node)
                self.branch_on_truth(if_true, if_false)

    def branch_on_truth(self, if_true: Block, if_false: Block) -> None:
        """Pop a value, and jump by its truth."""
        self.branch(operators.get_truth_predicate(self), if_true, if_false)

    def _lower_comparisons(self, node: ast.Compare, if_true: Block, if_false: Block) -> None:
        self.lower_expression(node.left)
        match node:
            case ast.Compare(ast.Tuple(), [ast.In() | ast.NotIn() as test], [container]):
                with self._release_if_tuple(node.left):
                    self.lower_expression(container)
                    self.call_library("is_member")
                targets = (if_true, if_false) if isinstance(test, ast.In) else (if_false, if_true)
                self.branch_on_truth(*targets)
                return
        for operator, operand in zip(node.ops[:-1], node.comparators, strict=False):
            undecided = self.create_block()
            with self.reserve_slots(1) as [middle]:
                self.lower_expression(operand)
                self.store(middle)
                self.load(middle)
                self._branch_on_comparison(operator, None, undecided, if_false)
                self.block = undecided
                self.load(middle)
        self._branch_on_comparison(node.ops[-1], node.comparators[-1], if_true, if_false)

    def _branch_on_comparison(
        self, operator: ast.cmpop, right: ast.expr | None, if_true: Block, if_false: Block
    ) -> None:
        """Compare the top of the stack with `right`, or the top two words if that is None."""
        if negation := _NEGATED_COMPARISONS.get(type(operator)):
            self._branch_on_comparison(negation, right, if_false, if_true)
            return
        match operator, right:
            case ast.Is(), ast.Constant(None | True | False) | ast.Name("MISSING") if (
                right and (word := self.find_constant(right)) and word.to_integer() is None
            ):
                self.branch(Primitive("pop_has_tag", (word.tag,)), if_true, if_false)
                return
            case ast.In(), ast.List(elements) | ast.Tuple(elements):
                words = [word for element in elements if (word := self.find_constant(element))]
                if len(words) == len(elements) <= _MAX_INLINE_CANDIDATES:
                    self._branch_on_membership(words, if_true, if_false)
                    return
        if right:
            self.lower_expression(right)
        if isinstance(operator, ast.In | ast.Is):
            self.call_library("is_member" if isinstance(operator, ast.In) else "are_identical")
            self.branch_on_truth(if_true, if_false)
        else:
            predicate = operators.get_comparison_predicate(self, _COMPARISON_NAMES[type(operator)])
            self.branch(predicate, if_true, if_false)

    def _branch_on_membership(
        self, candidates: list[Word], if_true: Block, if_false: Block
    ) -> None:
        found = self.create_block()
        for candidate in candidates:
            self.emit("copy", 0)
            self.push(candidate)
            with self.emit_if(operators.get_comparison_predicate(self, "eq")):
                self.jump(found)
        self.emit("drop")
        self.jump(if_false, found)
        self.emit("drop")
        self.jump(if_true)

    # Assignment targets

    def assign_target(self, target: ast.expr) -> None:
        """Pop a value into `target`."""
        match target:
            case ast.Name():
                self.store_name(target)
            case ast.Starred(inner_target):
                self.assign_target(inner_target)
            case ast.Subscript(container, ast.Slice(lower, upper, step)):
                self.lower_expressions([container, lower, upper, step])
                self.call_library("set_slice")
                self.emit("drop")
            case ast.Subscript(container, key):
                self.lower_expressions([container, key])
                self.call(operators.get_subscript_routine(self, is_store=True))
            case ast.Tuple(targets) | ast.List(targets):
                self._unpack_value(targets)
                self.assign_targets(targets)
            case _:
                self.refuse(target, "assigning to an attribute is not supported")

    def _unpack_value(self, targets: list[ast.expr]) -> None:
        """Replace an iterable with one word for each of `targets`."""
        for index, target in enumerate(targets):
            if isinstance(target, ast.Starred):
                self.push(index)
                self.push(len(targets) - index - 1)
                self.call_library("push_starred_items")
                break
        else:
            self.push(len(targets))
            self.call_library("push_exact_items")
        self.emit("drop")

    def assign_targets(self, targets: list[ast.expr]) -> None:
        """Pop one word for each of `targets`, and assign them from left to right."""
        names = {target.id for target in targets if isinstance(target, ast.Name)}
        if len(names) == len(targets):  # the order cannot be observed
            for target in reversed(targets):
                self.store_name(target)
            return
        with self.reserve_slots(len(targets) - 1) as slots:
            self.store(*slots)
            self.assign_target(targets[0])
            for slot, target in zip(slots, targets[1:], strict=True):
                self.load(slot)
                self.assign_target(target)


def _may_be_folded(node: ast.expr) -> bool:
    """Return whether CPython's compiler may replace `node` with a constant."""
    return not any(isinstance(child, ast.Name) for child in ast.walk(node))


def _has_certain_order(node: ast.Set, displays: list[ast.Set]) -> bool:
    """Return whether CPython certainly folds `node`, and cannot share it with a permutation."""
    elements = [ast.unparse(element) for element in node.elts]
    for display in displays:
        other_elements = [ast.unparse(element) for element in display.elts]
        if other_elements != elements and set(other_elements) == set(elements):
            return False
    literal_types = ast.Set | ast.Tuple | ast.Constant | ast.UnaryOp | ast.USub | ast.Load
    return all(isinstance(child, literal_types) for child in ast.walk(node))
