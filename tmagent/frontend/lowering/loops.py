"""Lower iteration: the header of a `for` loop, and comprehensions.

An iterator is one word, a CURSOR or a GENERATOR. Loops over `range`, `enumerate` and `zip` keep
their state in slots instead, so that they allocate nothing.
"""

import ast
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import override

from tmagent.frontend.ir import Block
from tmagent.frontend.lowering import operators
from tmagent.frontend.lowering.calls import CallLowering
from tmagent.frontend.lowering.emitter import Slot
from tmagent.frontend.scopes import Comprehension
from tmagent.frontend.words import FALSE, TRUE

# Emits the instructions that push the next item, or jump to the given block if there is none.
type _Advance = Callable[[Block], None]


class LoopLowering(CallLowering):
    """Adds loops and comprehensions."""

    @contextmanager
    def emit_loop(
        self,
        target: ast.expr,
        iterable: ast.expr | Slot,
        if_exhausted: Block,
        on_start: Callable[[], None] | None = None,
    ) -> Iterator[Block]:
        """Repeat the instructions of the `with` body for each item of `iterable`.

        Args:
            target: What each item is assigned to.
            iterable: An expression, or a slot that holds an iterator.
            if_exhausted: Where to go after the last item. Emission continues there.
            on_start: Emits what runs between the evaluation of `iterable` and the first iteration.

        Yields:
            The block that starts the next iteration.
        """
        with ExitStack() as reservations:
            columns = self._start_columns(target, iterable, reservations)
            if on_start:
                on_start()
            header = self.create_block()
            self.fall_through(header)
            self.loop_depth += 1
            for pushed_count, advance in enumerate(columns):
                cleanup = self.create_block()
                advance(cleanup)
                with self.emit_into(cleanup):
                    for _ in range(pushed_count):
                        self.emit("drop")
                    self.jump(if_exhausted)
            if len(columns) == 1:
                self.assign_target(target)
            else:
                assert isinstance(target, ast.Tuple)
                self.assign_targets(target.elts)
            yield header
            self.loop_depth -= 1
            self.jump(header, if_exhausted)

    def _start_columns(
        self, target: ast.expr, iterable: ast.expr | Slot, reservations: ExitStack
    ) -> list[_Advance]:
        """Start one iteration for each element of `target` if possible, or else a single one."""
        if isinstance(iterable, Slot):
            return [lambda if_exhausted: self.advance_iterator(iterable, if_exhausted)]
        width = len(target.elts) if isinstance(target, ast.Tuple) else 0
        if any(isinstance(node, ast.Starred) for node in ast.walk(target)):
            width = 0
        match self._match_builtin_call(iterable):
            case "builtin_enumerate", [items, *start] if width == 2 and len(start) <= 1:
                advance_items = self._start_iteration(items, reservations)
                first_index = start[0] if start else ast.Constant(0)
                return [self._start_counter(first_index, None, 1, reservations), advance_items]
            case "builtin_zip", columns if width == len(columns) > 1:
                return [self._start_iteration(column, reservations) for column in columns]
        return [self._start_iteration(iterable, reservations)]

    def _match_builtin_call(self, node: ast.expr) -> tuple[str | None, list[ast.expr]]:
        """Return the library name and the arguments of a call that has only plain arguments."""
        if not isinstance(node, ast.Call) or node.keywords:
            return None, []
        if any(isinstance(argument, ast.Starred) for argument in node.args):
            return None, []
        return self.find_external_name(node.func), node.args

    def _start_iteration(self, iterable: ast.expr, reservations: ExitStack) -> _Advance:
        match self._match_builtin_call(iterable):
            case "builtin_range", [stop]:
                return self._start_counter(ast.Constant(0), stop, 1, reservations)
            case "builtin_range", [start, stop]:
                return self._start_counter(start, stop, 1, reservations)
            case "builtin_range", [start, stop, step] if amount := self.find_small_integer(step):
                return self._start_counter(start, stop, amount, reservations)
        if self.is_library and isinstance(iterable, ast.Name) and iterable.id.endswith("iterator"):
            # By the library's convention this holds an iterator, which the loop advances in place.
            iterator = self.get_slot(self.resolution.variables[iterable])
        else:
            [iterator] = reservations.enter_context(self.reserve_slots(1))
            self._push_iterator(iterable)
            self.store(iterator)
        return lambda if_exhausted: self.advance_iterator(iterator, if_exhausted)

    def _push_iterator(self, iterable: ast.expr) -> None:
        match iterable:
            case ast.List(elements):  # unlike a list, a tuple may be a constant
                self.lower_expression(ast.copy_location(ast.Tuple(elements, ast.Load()), iterable))
            case ast.Set():
                self.lower_set(iterable, is_iterated=True)
            case _:
                self.lower_expression(iterable)
        self.call_library("start_iteration")

    def advance_iterator(self, iterator: Slot, if_exhausted: Block) -> None:
        """Push the next item of the iterator in a slot, or jump to `if_exhausted`."""
        self.load(iterator)
        with self.emit_if(operators.get_advance_predicate(self), expected=False):
            self.jump(if_exhausted)
        self.store(iterator)

    def _start_counter(
        self, start: ast.expr, stop: ast.expr | None, step: int, reservations: ExitStack
    ) -> _Advance:
        """Start counting from `start` by `step`, to `stop` or without end."""
        constant_stop = self.find_small_integer(stop) if stop else None
        bounds = [start, stop] if stop and constant_stop is None else [start]
        slots = reservations.enter_context(self.reserve_slots(len(bounds)))
        self.lower_expressions(bounds)
        for bound, slot in reversed(list(zip(bounds, slots, strict=True))):
            if self.find_small_integer(bound) is None and not self.is_library:
                self.call(operators.get_index_routine(self))
            self.store(slot)

        def advance(if_exhausted: Block) -> None:
            if stop:
                self.load(slots[0])
                if constant_stop is None:
                    self.load(slots[1])
                else:
                    self.push(constant_stop)
                is_in_range = operators.get_comparison_predicate(self, "lt" if step > 0 else "gt")
                with self.emit_if(is_in_range, expected=False):
                    self.jump(if_exhausted)
            self.load(slots[0])
            self.emit("copy", 0)
            self.apply_operator(
                start, ast.Add() if step > 0 else ast.Sub(), ast.Constant(abs(step))
            )
            self.store(slots[0])

        return advance

    # The recursion limit

    def increase_depth(self, is_checked: bool = True) -> None:
        """Count a frame of the user's program. If `is_checked`, that may raise RecursionError."""
        if self.is_library:
            return
        if is_checked:
            self.emit(
                "change_depth", -1, self.program.get_library_function("raise_recursion_error")
            )
        else:
            self.emit("change_depth", -1)

    def decrease_depth(self) -> None:
        """Undo `increase_depth`."""
        if not self.is_library:
            self.emit("change_depth", 1)

    @contextmanager
    def _count_inlined_frame(self, node: Comprehension) -> Iterator[Callable[[], None] | None]:
        """Yield a function that counts the frame that CPython has for `node`, if that matters.

        The frame is counted until the `with` body ends or raises.
        """
        outer_handler = self.handler
        if not outer_handler or not self._has_significant_frame(node):
            yield None
            return
        handler = self.create_block()
        with self.emit_into(handler):
            self.decrease_depth()
            self.jump(outer_handler)

        def enter_frame() -> None:
            self.handler = handler
            self.increase_depth()

        yield enter_frame
        self.handler = outer_handler
        self.decrease_depth()

    def _has_significant_frame(self, node: Comprehension) -> bool:
        """Return whether `node` is a generator expression that a recursion may pass through."""
        if self.is_library or not isinstance(node, ast.GeneratorExp):
            return False
        variables = self.resolution.variables
        function = variables.get(self.definition.scope.node)
        if not function or function.name != "main" or not function.is_global:
            return True
        is_main_used = sum(variable is function for variable in variables.values()) > 1
        return is_main_used or any(
            isinstance(child, ast.Call) and child.func in variables for child in ast.walk(node)
        )

    # Comprehensions

    @contextmanager
    def emit_clauses(
        self,
        node: Comprehension,
        iterator: Slot | None = None,
        on_start: Callable[[], None] | None = None,
    ) -> Iterator[None]:
        """Repeat the `with` body as the clauses of `node` say.

        Args:
            node: The comprehension.
            iterator: Replaces the iterable of the first clause.
            on_start: Is passed to `emit_loop` for the first clause.
        """
        self.create_cells(self.resolution.scopes[node])
        with ExitStack() as loops:
            for index, clause in enumerate(node.generators):
                if clause.is_async:
                    self.refuse(node, "`async for` is not supported")
                iterable = iterator if iterator and index == 0 else clause.iter
                loop = self.emit_loop(
                    clause.target, iterable, self.create_block(), None if index else on_start
                )
                header = loops.enter_context(loop)
                for condition in clause.ifs:
                    accepted = self.create_block()
                    self.lower_condition(condition, accepted, header)
                    self.block = accepted
            yield

    @override
    def lower_comprehension(self, node: Comprehension) -> None:
        scope = self.resolution.scopes[node]
        if scope.has_frame:
            self._push_iterator(node.generators[0].iter)
            for variable in scope.captured:
                self.load(self.get_slot(variable))
            self.call(self.get_definition(node).function)
        elif isinstance(node, ast.DictComp):
            self._fill_container(node, "create_dict", "store_entry", [node.key, node.value])
        elif isinstance(node, ast.SetComp):
            self._fill_container(node, "create_set", "set_add", [node.elt])
        else:
            self._collect_list(node)

    def _fill_container(
        self, node: Comprehension, constructor: str, inserter: str, operands: list[ast.expr]
    ) -> None:
        self.call_library(constructor)
        with self.emit_clauses(node):
            self.emit("copy", 0)
            self.lower_expressions(operands)
            self.call_library(inserter)
            self.emit("drop")

    def _collect_list(self, node: ast.ListComp | ast.GeneratorExp) -> None:
        """Collect the items on the stack, so that the list is allocated once, at its final size."""
        with self.reserve_slots(1) as [count], self._count_inlined_frame(node) as on_start:
            self.push(0)
            self.store(count)
            with self.emit_clauses(node, on_start=on_start):
                self.lower_expression(node.elt)
                self.load(count)
                self.emit("add_offset", 1)
                self.store(count)
            self.load(count)
        self.call_library("pop_list")

    @override
    def lower_reduction(self, name: str, node: ast.GeneratorExp) -> None:
        with self._count_inlined_frame(node) as on_start:
            if name == "sum":
                self.push(0)
                with self.emit_clauses(node, on_start=on_start):
                    self.apply_operator(node, ast.Add(), node.elt)
            else:
                self._lower_quantifier(node, name == "any", on_start)

    def _lower_quantifier(
        self, node: ast.GeneratorExp, is_any: bool, on_start: Callable[[], None] | None
    ) -> None:
        """Push `any(node)` if `is_any`, or else `all(node)`."""
        decided = self.create_block()
        end = self.create_block()
        with self.emit_clauses(node, on_start=on_start):
            undecided = self.create_block()
            self.lower_condition(
                node.elt, *((decided, undecided) if is_any else (undecided, decided))
            )
            self.block = undecided
        self.push(FALSE if is_any else TRUE)
        self.jump(end, decided)
        self.push(TRUE if is_any else FALSE)
        self.fall_through(end)
