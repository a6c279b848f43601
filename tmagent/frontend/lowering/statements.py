"""Lower statements, including loops and the handling of exceptions."""

import ast
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tmagent.frontend.ir import Block, Primitive
from tmagent.frontend.library import MODULES, TYPING_MODULES
from tmagent.frontend.lowering.accumulators import match_append
from tmagent.frontend.lowering.assignments import AssignmentLowering
from tmagent.frontend.lowering.binding import CallShape, get_dispatcher
from tmagent.frontend.lowering.emitter import Slot
from tmagent.frontend.lowering.program import EXCEPTION_CLASSES, Definition, Program
from tmagent.frontend.words import MISSING, Register, Tag, Word

_STATEMENT_NAMES: dict[type[ast.stmt], str] = {
    ast.AsyncFunctionDef: "`async def`",
    ast.ClassDef: "`class`",
    ast.Match: "`match`",
    ast.TryStar: "`except*`",
    ast.With: "`with`",
}


@dataclass(frozen=True)
class _Loop:
    """An enclosing loop, with the targets of `continue` and `break`."""

    header: Block
    end: Block


@dataclass(frozen=True)
class _Guard:
    """An enclosing `try` block. Leaving it restores `outer_handler`, and runs `final_body`."""

    outer_handler: Block | None
    final_body: list[ast.stmt]


class StatementLowering(AssignmentLowering, ABC):
    """Adds statements. Between two of them, the stack holds only a HANDLER for each `_Guard`."""

    def __init__(self, program: Program, definition: Definition) -> None:
        super().__init__(program, definition)
        self._enclosing: list[_Loop | _Guard | ast.ExceptHandler] = []
        self._handled_exceptions: list[Slot] = []  # of the enclosing `except` clauses

    @abstractmethod
    def emit_return(self) -> None:
        """Leave the function, with the result on the stack."""

    @abstractmethod
    def emit_yield(self, has_item: bool = True) -> None:
        """Suspend the generator, with the item on the stack, or else reporting its end."""

    def lower_statements(self, statements: list[ast.stmt]) -> None:
        """Emit `statements` in order."""
        for statement in statements:
            with self.locate(statement):
                self.starts_statement = not self.is_library
                self._lower_statement(statement)
                self.starts_statement = False

    def _lower_statement(self, node: ast.stmt) -> None:
        append = match_append(node)
        if append and self.resolution.variables[append[0]] in self.spare_counts:
            self.lower_append(*append, in_place=isinstance(node, ast.AugAssign))
            return
        match node:
            case ast.Expr(ast.Constant()) | ast.Pass() | ast.Global() | ast.Nonlocal():
                pass
            case ast.AnnAssign(value=None) | ast.TypeAlias():
                pass
            case ast.Expr(ast.Yield() | ast.YieldFrom() as value):
                self._lower_yield(value)
            case ast.Expr(value):
                self.lower_discarded(value)
            case ast.Assign(targets, value):
                self.lower_assignment(targets, value)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self.lower_assignment([target], value)
            case ast.AugAssign():
                self.lower_augmented_assignment(node)
            case ast.Delete(targets):
                self.lower_deletion(targets)
            case ast.If():
                self._lower_if(node)
            case ast.While():
                self._lower_while(node)
            case ast.For():
                self._lower_for(node)
            case ast.Break() | ast.Continue():
                if self.starts_statement:  # an instruction with no effect, for a breakpoint
                    self.emit("set_flag", False)
                self._lower_loop_exit(node)
            case ast.Return(result):
                self._lower_return(result)
            case ast.FunctionDef():
                self._lower_function_definition(node)
            case ast.Import() | ast.ImportFrom():
                self._check_import(node)
            case ast.Raise():
                self._lower_raise(node)
            case ast.Assert():
                self._lower_assert(node)
            case ast.Try(finalbody=[]):
                self._lower_try_except(node)
            case ast.Try():
                self._lower_try_finally(node)
            case _:
                name = _STATEMENT_NAMES.get(type(node), "this statement")
                self.refuse(node, f"{name} is not supported")

    def _check_import(self, node: ast.Import | ast.ImportFrom) -> None:
        is_relative = isinstance(node, ast.ImportFrom) and node.level > 0
        for alias in node.names:
            name = self.resolution.imports[alias]
            module = name if isinstance(node, ast.Import) else name.rpartition(".")[0]
            is_known = module.partition(".")[0] in (*sys.stdlib_module_names, "tmagent")
            if not is_known or is_relative:  # a name that the library lacks is refused at its use
                hint = f"parts of these modules are supported: {', '.join(MODULES)}, typing"
                self.refuse(node, f"importing `{module}` is not supported", hint)
            if alias.name == "*" and module not in TYPING_MODULES:
                self.refuse(node, "`import *` is not supported", "import each name")
            if self.resolution.find_import(alias) is None:
                self.refuse(node, f"assigning to the imported name `{alias.name}` is not supported")

    def _lower_function_definition(self, node: ast.FunctionDef) -> None:
        if self.find_static_function(node):
            return
        with self.reserve_slots(len(node.decorator_list)) as decorators:
            self.lower_expressions(node.decorator_list)
            self.store(*decorators)
            self.push_function(node)
            for decorator in reversed(decorators):
                self.load(decorator)
                self.call(get_dispatcher(self, CallShape(1)))
        self.store_name(node)

    # Control flow

    def _lower_if(self, node: ast.If) -> None:
        body, alternative, end = (self.create_block() for _ in range(3))
        self.lower_condition(node.test, body, alternative)
        self.block = body
        self.lower_statements(node.body)
        self.jump(end, alternative)
        self.lower_statements(node.orelse)
        self.fall_through(end)

    def _lower_while(self, node: ast.While) -> None:
        header, body, alternative, end = (self.create_block() for _ in range(4))
        self.fall_through(header)
        self.loop_depth += 1
        self.lower_condition(node.test, body, alternative)
        self.block = body
        self._lower_loop_body(node.body, _Loop(header, end))
        self.loop_depth -= 1
        self.jump(header, alternative)
        self.lower_statements(node.orelse)
        self.fall_through(end)

    def _lower_for(self, node: ast.For) -> None:
        end = self.create_block()
        with self.emit_loop(node.target, node.iter, self.create_block()) as header:
            self._lower_loop_body(node.body, _Loop(header, end))
        self.lower_statements(node.orelse)
        self.fall_through(end)

    def _lower_loop_body(self, body: list[ast.stmt], loop: _Loop) -> None:
        self._enclosing.append(loop)
        self.lower_statements(body)
        self._enclosing.pop()

    def _lower_loop_exit(self, node: ast.Break | ast.Continue) -> None:
        loop = next(entry for entry in reversed(self._enclosing) if isinstance(entry, _Loop))
        with self._leave_guards(self._enclosing.index(loop)):
            self.jump(loop.end if isinstance(node, ast.Break) else loop.header)

    def _lower_return(self, value: ast.expr | None) -> None:
        self.lower_expressions([value])
        with self.reserve_slots(int(self._is_guarded())) as result_slots:
            self.store(*result_slots)
            with self._leave_guards(0):
                self.load(*result_slots)
                self.emit_return()

    def _lower_yield(self, node: ast.Yield | ast.YieldFrom) -> None:
        if self._is_guarded():
            self.refuse(node, "`yield` in a `try` block is not supported")
        if node.value and self.find_constant(node.value) == MISSING:
            self.emit_yield(has_item=False)
            return
        self.lower_expressions([node.value])
        if isinstance(node, ast.Yield):
            self.emit_yield()
            return
        header = self.create_block()
        end = self.create_block()
        with self.reserve_slots(1) as [iterator]:
            self.call_library("start_iteration")
            self.store(iterator)
            self.fall_through(header)
            self.advance_iterator(iterator, end)
            self.emit_yield()
            self.jump(header, end)

    # Exceptions

    def _is_guarded(self) -> bool:
        return any(isinstance(entry, _Guard) for entry in self._enclosing)

    @contextmanager
    def _leave_guards(self, kept_count: int) -> Iterator[None]:
        """Leave the enclosing blocks after the first `kept_count`, for a jump in the body."""
        enclosing = self._enclosing
        handler = self.handler
        for index, entry in reversed(list(enumerate(enclosing))[kept_count:]):
            if isinstance(entry, _Guard):
                self._enclosing = enclosing[:index]
                self.handler = entry.outer_handler
                self.emit("drop")
                self.lower_statements(entry.final_body)
            elif isinstance(entry, ast.ExceptHandler) and entry.name:
                self.unbind_name(entry)
        yield
        self._enclosing = enclosing
        self.handler = handler

    @contextmanager
    def _guard(self, final_body: list[ast.stmt], exception: Slot, catch: Block) -> Iterator[None]:
        """Send the exceptions of the `with` body to `catch`, after storing them in `exception`."""
        guard = _Guard(self.handler, final_body)
        self.push(Word(Tag.HANDLER))
        self._enclosing.append(guard)
        self.handler = handler = self.create_block()
        yield
        self._enclosing.pop()
        self.handler = guard.outer_handler
        self.emit("drop")
        with self.emit_into(handler):
            self.emit("leave_library_frames")
            self.call_library("record_line")
            self.emit("drop_to_handler")
            self.emit("load_register", Register.EXCEPTION)
            self.store(exception)
            self.jump(catch)

    def _lower_try_except(self, node: ast.Try) -> None:
        catch = self.create_block()
        end = self.create_block()
        with self.reserve_slots(1) as [exception]:
            with self._guard([], exception, catch):
                self.lower_statements(node.body)
            self.lower_statements(node.orelse)
            self.jump(end, catch)
            for clause in node.handlers:
                matched = self.create_block()
                unmatched = self.create_block()
                self._match_exception(exception, self._list_classes(clause.type), matched)
                self.jump(unmatched, matched)
                self._lower_except_body(clause, exception)
                self.jump(end, unmatched)
            self._reraise(exception)
        self.block = end

    def _lower_except_body(self, clause: ast.ExceptHandler, exception: Slot) -> None:
        if clause.name:
            self.load(exception)
            self.store_name(clause)
        self._handled_exceptions.append(exception)
        self._enclosing.append(clause)
        self.lower_statements(clause.body)
        self._enclosing.pop()
        self._handled_exceptions.pop()
        if clause.name:
            self.unbind_name(clause)

    def _lower_try_finally(self, node: ast.Try) -> None:
        catch, cleanup, propagate, end = (self.create_block() for _ in range(4))
        with self.reserve_slots(1) as [exception]:
            with self._guard(node.finalbody, exception, catch):
                if node.handlers:
                    self._lower_try_except(node)
                else:
                    self.lower_statements(node.body)
            self.lower_statements(node.finalbody)
            self.jump(end, catch)
            self._match_exception(exception, [BaseException], cleanup)
            self.jump(propagate, cleanup)
            self.lower_statements(node.finalbody)
            self.fall_through(propagate)
            self._reraise(exception)
        self.block = end

    def _list_classes(self, node: ast.expr | None) -> list[type[BaseException]]:
        if node is None:
            return [BaseException]
        if isinstance(node, ast.Tuple):
            return [base for element in node.elts for base in self._list_classes(element)]
        exception_class = self.find_exception_class(node)
        if exception_class is None:
            self.refuse(node, "`except` supports only the names of built-in exceptions")
        return [exception_class]

    def _match_exception(
        self, exception: Slot, classes: list[type[BaseException]], matched: Block
    ) -> None:
        """Jump to `matched` if `exception` is an instance of one of `classes`."""
        for base in classes:
            self.load(exception)
            with self.emit_if_instance(base):
                self.jump(matched)

    @contextmanager
    def emit_if_instance(self, base: type[BaseException]) -> Iterator[None]:
        """Pop an exception, and run the `with` body if it is an instance of `base`."""
        first_code = last_code = EXCEPTION_CLASSES.index(base)
        for subclass in EXCEPTION_CLASSES[first_code + 1 :]:
            if not issubclass(subclass, base):
                break
            last_code += 1
        self.push(first_code)
        self.push(last_code)
        self.call_library("has_class_between")
        with self.emit_if(Primitive("pop_has_tag", (Tag.TRUE,))):
            yield

    def _reraise(self, exception: Slot) -> None:
        self.load(exception)
        self._raise_value()

    def _raise_value(self) -> None:
        self.call_library("raise_exception")
        self.terminate(None)

    def _lower_raise(self, node: ast.Raise) -> None:
        if node.exc is None:
            if not self._handled_exceptions:
                self.refuse(node, "a bare `raise` is supported only in an `except` clause")
            self._reraise(self._handled_exceptions[-1])
            return
        exception_class = self.find_exception_class(node.exc)
        if exception_class and self.is_library:
            self.raise_class(exception_class)
            return
        if exception_class:
            self.push_exception(exception_class, None)
        else:
            self.lower_expression(node.exc)
        if node.cause:
            self.lower_discarded(node.cause)
        self._raise_value()

    def _lower_assert(self, node: ast.Assert) -> None:
        passed = self.create_block()
        failed = self.create_block()
        self.lower_condition(node.test, passed, failed)
        self.block = failed
        arguments = [node.msg] if node.msg else []
        self.push_exception(AssertionError, ast.Call(ast.Name("AssertionError"), arguments))
        self._raise_value()
        self.block = passed
