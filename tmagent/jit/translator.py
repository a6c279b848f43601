"""The translation of a Python function's syntax tree to LLVM IR. Calls are inlined."""

import ast
import builtins
import inspect
import linecache
from collections import ChainMap, Counter
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from tmagent.jit.operations import MutableSlot, Operations
from tmagent.jit.values import Array, Integer, Scalar, TranslationError, Value

_MAX_UNROLLED_ITERATIONS = 256

# Emits a call of something that is not a Python function, given the callee and the arguments.
type ExternalCall = Callable[[Any, Sequence[Value]], Value]


class _LoopLabels(NamedTuple):
    next_iteration: str
    end: str


def translate_call(
    operations: Operations,
    call_external: ExternalCall,
    function: FunctionType,
    arguments: Sequence[Value],
) -> Value:
    """Emit the body of `function` for these `arguments`, and return its result.

    Raises:
        TranslationError: The function is outside the subset. A note gives the file and line.
    """
    return _Translator(operations, call_external, function).translate_body(arguments)


class _Translator:
    """Translates one call. Methods for statements return whether control can reach their end."""

    def __init__(
        self, operations: Operations, call_external: ExternalCall, function: FunctionType
    ) -> None:
        self._operations = operations
        self._builder = operations.builder
        self._call_external = call_external
        self._file_name = function.__code__.co_filename
        self._definition, self._assignment_counts = _parse_function(function.__code__)
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        closure = {name: cell.cell_contents for name, cell in cells}
        self._constants = ChainMap(closure, function.__globals__, vars(builtins))
        self._variables: dict[str, Value | MutableSlot] = {}
        self._loops: list[_LoopLabels] = []
        self._branch_depth = 0  # the number of enclosing loops and run-time conditions
        self._result = MutableSlot(operations)
        self._return_label = self._builder.create_label()

    def translate_body(self, arguments: Sequence[Value]) -> Value:
        for parameter, argument in zip(self._definition.args.args, arguments, strict=True):
            self._assign_name(parameter.arg, argument)
        if self._translate_block(self._definition.body):
            self._result.store_value(None)
            self._builder.emit_jump(self._return_label, self._return_label)
        else:
            self._begin_block(self._return_label)
        return self._result.load_value()

    def _translate_block(self, statements: Sequence[ast.stmt]) -> bool:
        for statement in statements:
            try:
                if not self._translate_statement(statement):
                    return False
            except TranslationError as error:
                error.add_note(f"at {self._file_name}:{statement.lineno}")
                raise
        return True

    def _translate_statement(self, statement: ast.stmt) -> bool:
        match statement:
            case ast.Expr(value):
                self._evaluate_expression(value)
            case ast.Assign(targets, value):
                result = self._evaluate_expression(value)
                for target in targets:
                    self._assign_target(target, result)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assign_target(target, self._evaluate_expression(value))
            case ast.AugAssign(target, operator, value):
                operands = self._evaluate_expression(target), self._evaluate_expression(value)
                self._assign_target(
                    target, self._operations.apply_operator(type(operator), *operands)
                )
            case ast.If(test, body, orelse):
                return self._translate_if(test, body, orelse)
            case ast.While(test, body, []):
                self._emit_loop(
                    partial(self._evaluate_expression, test), partial(self._translate_block, body)
                )
                return not _is_endless(statement)
            case ast.For(target, iterable, body, []):
                self._translate_for(target, iterable, body)
            case ast.Break():
                return self._emit_jump(self._loops[-1].end)
            case ast.Continue():
                return self._emit_jump(self._loops[-1].next_iteration)
            case ast.Return(value):
                self._result.store_value(value and self._evaluate_expression(value))
                return self._emit_jump(self._return_label)
            case _:
                raise TranslationError(f"cannot compile {ast.unparse(statement)!r}")
        return True

    def _translate_if(self, test: ast.expr, body: list[ast.stmt], orelse: list[ast.stmt]) -> bool:
        """Translate an `if`. One that contains a `break` is assumed to be rarely true."""
        is_rare = _may_break(body)
        if not orelse and isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
            # Each operand gets a branch of its own, so that the later ones stay off the hot path.
            first, *others = test.values
            rest = ast.BoolOp(test.op, others) if len(others) > 1 else others[0]
            test = first
            body = [ast.copy_location(ast.If(rest, body, []), rest)]
        return self._emit_branches(
            self._evaluate_expression(test),
            partial(self._translate_block, body),
            partial(self._translate_block, orelse),
            is_rare,
        )

    def _translate_for(self, target: ast.expr, iterable: ast.expr, body: list[ast.stmt]) -> None:
        sequence: Array | None = None
        match iterable:
            case ast.Call(ast.Name("range"), arguments):
                bounds = list(map(self._evaluate_expression, arguments))
            case _ if isinstance(items := self._evaluate_expression(iterable), Array):
                sequence = items
                bounds = [items.length]
            case _:
                return self._unroll_loop(target, items, body)
        is_constant = not sequence and all(isinstance(bound, int) for bound in bounds)
        if is_constant and len(range(*bounds)) <= _MAX_UNROLLED_ITERATIONS:
            return self._unroll_loop(target, range(*bounds), body)
        start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        if not isinstance(step, int) or step <= 0:
            raise TranslationError("the step of a range must be a positive constant")
        operations = self._operations
        counter = MutableSlot(operations)
        counter.store_value(start)

        def translate_iteration() -> bool:
            index = counter.load_value()
            counter.store_value(operations.apply_operator(ast.Add, index, step))
            self._assign_target(
                target, operations.get_item(sequence, [index]) if sequence else index
            )
            return self._translate_block(body)

        return self._emit_loop(
            lambda: operations.apply_operator(ast.Lt, counter.load_value(), stop),
            translate_iteration,
        )

    def _unroll_loop(self, target: ast.expr, items: Sequence[Value], body: list[ast.stmt]) -> None:
        """Translate `body` for each item, with `target` as a constant that ends with the loop."""
        if not isinstance(target, ast.Name):
            raise TranslationError("the target of a `for` must be a name")
        end_label = self._builder.create_label()
        self._branch_depth += 1
        for item in items:
            next_label = self._builder.create_label()
            self._variables[target.id] = item
            self._loops.append(_LoopLabels(next_label, end_label))
            if self._translate_block(body):
                self._emit_jump(next_label)
            self._loops.pop()
            self._begin_block(next_label)
        self._branch_depth -= 1
        self._variables.pop(target.id, None)
        self._builder.emit_jump(end_label, end_label)

    def _emit_loop(
        self, evaluate_test: Callable[[], Integer], emit_body: Callable[[], bool]
    ) -> None:
        labels = _LoopLabels(self._builder.create_label(), self._builder.create_label())
        self._builder.emit_jump(labels.next_iteration, labels.next_iteration)
        self._branch_depth += 1
        self._loops.append(labels)
        condition = self._operations.emit_condition(evaluate_test())
        self._builder.require_condition(condition, labels.end, is_likely=False)
        if emit_body():
            self._emit_jump(labels.next_iteration)
        self._loops.pop()
        self._branch_depth -= 1
        self._begin_block(labels.end)

    def _emit_branches(
        self,
        test: Value,
        emit_if_true: Callable[[], bool],
        emit_if_false: Callable[[], bool],
        is_rare: bool = False,
    ) -> bool:
        if not _is_run_time(test):
            return emit_if_true() if test else emit_if_false()
        then_label = self._builder.create_label()
        end_label = self._builder.create_label()
        is_false = self._operations.emit_condition(self._operations.apply_operator(ast.Eq, test, 0))
        self._builder.require_condition(is_false, then_label, is_likely=is_rare)
        self._branch_depth += 1
        reaches_end = False
        for emit_branch, next_label in ((emit_if_false, then_label), (emit_if_true, end_label)):
            if emit_branch():
                reaches_end = True
                self._emit_jump(end_label)
            self._begin_block(next_label)
        self._branch_depth -= 1
        return reaches_end

    def _emit_jump(self, label: str) -> bool:
        """Jump to `label`, and return False: control does not reach what follows."""
        self._builder.emit_jump(label, self._builder.create_label())
        return False

    def _begin_block(self, label: str) -> None:
        """Continue at `label`. The current block must be unreachable."""
        self._builder.emit_line("unreachable")
        self._builder.begin_block(label)

    def _assign_target(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(name):
                self._assign_name(name, value)
            case ast.Tuple(targets):
                for item_target, item in zip(targets, value, strict=True):
                    self._assign_target(item_target, item)
            case ast.Subscript(container, index):
                array = self._evaluate_expression(container)
                self._operations.set_item(array, self._evaluate_indices(array, index), value)
            case _:
                raise TranslationError(f"cannot assign to {ast.unparse(target)!r}")

    def _assign_name(self, name: str, value: Value) -> None:
        if self._assignment_counts[name] == 1 and not self._branch_depth:
            self._variables[name] = value  # so a constant stays a constant
            return
        slot = self._variables.setdefault(name, MutableSlot(self._operations))
        if not isinstance(slot, MutableSlot):
            raise TranslationError(f"cannot assign to the loop variable {name!r}")
        slot.store_value(value)

    def _evaluate_expression(self, node: ast.expr) -> Value:
        apply = self._operations.apply_operator
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._load_name(name)
            case ast.Attribute(owner, name):
                return getattr(self._evaluate_expression(owner), name)
            case ast.Tuple(items):
                return tuple(self._evaluate_all(items))
            case ast.ListComp(element, [ast.comprehension(ast.Name(name), iterable, [])]):
                results = []
                for item in self._evaluate_expression(iterable):
                    self._variables[name] = item
                    results.append(self._evaluate_expression(element))
                return results
            case ast.BinOp(left, operator, right):
                return apply(
                    type(operator),
                    self._evaluate_expression(left),
                    self._evaluate_expression(right),
                )
            case ast.UnaryOp(ast.USub(), operand):
                return apply(ast.Sub, 0, self._evaluate_expression(operand))
            case ast.UnaryOp(ast.Not(), operand):
                return self._choose_value(
                    self._evaluate_expression(operand), lambda: False, lambda: True
                )
            case ast.BoolOp(operator, operands):
                return self._evaluate_boolean(isinstance(operator, ast.And), operands)
            case ast.Compare(left, [operator], [right]):
                return apply(
                    type(operator),
                    self._evaluate_expression(left),
                    self._evaluate_expression(right),
                )
            case ast.Compare(left, [operator, *operators], [middle, *others]):
                links = [
                    ast.Compare(left, [operator], [middle]),
                    ast.Compare(middle, operators, others),
                ]
                return self._evaluate_boolean(True, links)
            case ast.IfExp(test, if_true, if_false):
                branches = (
                    partial(self._evaluate_expression, if_true),
                    partial(self._evaluate_expression, if_false),
                )
                return self._choose_value(self._evaluate_expression(test), *branches)
            case ast.Subscript(container, index):
                return self._evaluate_subscript(self._evaluate_expression(container), index)
            case ast.Call(ast.Attribute(operand, "bit_count"), [], []):
                return self._operations.count_bits(self._evaluate_expression(operand))
            case ast.Call(callee, arguments, []):
                return self._emit_call(
                    self._evaluate_expression(callee), self._evaluate_all(arguments)
                )
        raise TranslationError(f"cannot compile {ast.unparse(node)!r}")

    def _load_name(self, name: str) -> Value:
        scope = self._variables if name in self._assignment_counts else self._constants
        if name not in scope:
            raise TranslationError(f"{name!r} has no value here")
        value = scope[name]
        return value.load_value() if isinstance(value, MutableSlot) else value

    def _evaluate_all(self, nodes: Sequence[ast.expr]) -> list[Value]:
        """Evaluate a list in which `*x` unpacks a tuple, or an array of constant length."""
        values: list[Value] = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                values.append(self._evaluate_expression(node))
            elif not isinstance(items := self._evaluate_expression(node.value), Array):
                values += items
            elif isinstance(items.length, int):
                values += [self._operations.get_item(items, [i]) for i in range(items.length)]
            else:
                raise TranslationError("only an array of constant length can be unpacked")
        return values

    def _evaluate_boolean(self, is_and: bool, operands: Sequence[ast.expr]) -> Value:
        if not operands:
            return is_and
        evaluate_rest = partial(self._evaluate_boolean, is_and, operands[1:])
        if is_and:
            return self._choose_value(
                self._evaluate_expression(operands[0]), evaluate_rest, lambda: False
            )
        return self._choose_value(
            self._evaluate_expression(operands[0]), lambda: True, evaluate_rest
        )

    def _choose_value(
        self,
        test: Value,
        evaluate_if_true: Callable[[], Value],
        evaluate_if_false: Callable[[], Value],
    ) -> Value:
        if not _is_run_time(test):
            return evaluate_if_true() if test else evaluate_if_false()
        result = MutableSlot(self._operations)

        def emit_branch(evaluate: Callable[[], Value]) -> bool:
            result.store_value(evaluate())
            return True

        self._emit_branches(
            test, partial(emit_branch, evaluate_if_true), partial(emit_branch, evaluate_if_false)
        )
        return result.load_value()

    def _evaluate_subscript(self, container: Value, index: ast.expr) -> Value:
        if not isinstance(container, Array):
            if not isinstance(position := self._evaluate_expression(index), int):
                raise TranslationError("the index of a tuple must be a constant")
            return container[position]
        if not isinstance(index, ast.Slice):
            return self._operations.get_item(container, self._evaluate_indices(container, index))
        if index.step:
            raise TranslationError("a slice cannot have a step")
        start = self._evaluate_indices(container, index.lower)[0] if index.lower else 0
        stop = (
            self._evaluate_indices(container, index.upper)[0] if index.upper else container.length
        )
        return self._operations.get_slice(container, start, stop)

    def _evaluate_indices(self, array: Array, index: ast.expr) -> list[Integer]:
        """Return one index for each leading axis, with negative ones counted from the end."""
        sizes = array.length, *array.type.row_shape
        indices: list[Integer] = []
        for node in index.elts if isinstance(index, ast.Tuple) else [index]:
            is_negated = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)
            for value in self._evaluate_all([node]):
                from_end = value < 0 if isinstance(value, int) else is_negated
                size = sizes[len(indices)]
                indices.append(
                    self._operations.apply_operator(ast.Add, size, value) if from_end else value
                )
        return indices

    def _emit_call(self, callee: Any, arguments: list[Value]) -> Value:
        operations = self._operations
        if isinstance(callee, MethodType):
            return self._emit_call(callee.__func__, [callee.__self__, *arguments])
        if isinstance(callee, FunctionType):
            return translate_call(operations, self._call_external, callee, arguments)
        if callee is len:
            return arguments[0].length if isinstance(arguments[0], Array) else len(arguments[0])
        if callee is int:
            return arguments[0]
        if callee is min or callee is max:
            return reduce(partial(operations.choose_extreme, callee), arguments)
        if callee is np.empty and isinstance(arguments[0], int):
            return operations.allocate_array(*arguments)
        if inspect.isclass(callee) and issubclass(callee, tuple):
            return callee(*arguments)
        return self._call_external(callee, arguments)


def _is_run_time(test: Value) -> bool:
    if isinstance(test, Array):
        raise TranslationError("an array has no truth value")
    return isinstance(test, Scalar)


def _is_endless(loop: ast.While) -> bool:
    """Return whether `loop` is a `while True` that contains no `break`."""
    is_always_true = isinstance(loop.test, ast.Constant) and bool(loop.test.value)
    return is_always_true and not _may_break(loop.body)


def _may_break(body: Sequence[ast.stmt]) -> bool:
    return any(isinstance(node, ast.Break) for statement in body for node in ast.walk(statement))


@cache
def _parse_function(code: CodeType) -> tuple[ast.FunctionDef, Counter[str]]:
    """Return a function's definition, and the number of places where each local is assigned."""
    definition = _parse_file(code.co_filename).get(code.co_firstlineno)
    if definition is None or definition.name != code.co_name:
        raise TranslationError(f"the source of {code.co_qualname} is not available")
    counts = Counter(parameter.arg for parameter in definition.args.args)
    for node in ast.walk(definition):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            counts[node.id] += 1
    return definition, counts


@cache
def _parse_file(file_name: str) -> dict[int, ast.FunctionDef]:
    """Return the functions that a source file defines, by line number."""
    tree = ast.parse("".join(linecache.getlines(file_name)))
    return {node.lineno: node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
