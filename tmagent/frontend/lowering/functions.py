"""Lower a whole function, generator or module.

A generator is a heap record: the code of its resume point, and then a copy of its frame. Resuming
copies the frame back, and `yield` saves it again.
"""

import ast
from typing import override

from tmagent.frontend.ir import Block, Primitive, Return, TailCall
from tmagent.frontend.lowering import operators
from tmagent.frontend.lowering.emitter import Deferred
from tmagent.frontend.lowering.program import Definition, Program, Unsupported
from tmagent.frontend.lowering.statements import StatementLowering
from tmagent.frontend.scopes import list_parameters
from tmagent.frontend.words import NONE, Register, Tag, Word


def lower_definition(program: Program, definition: Definition) -> Block:
    """Return the first block of `definition`."""
    return _FunctionLowering(program, definition).lower_function()


class _FunctionLowering(StatementLowering):
    def __init__(self, program: Program, definition: Definition) -> None:
        super().__init__(program, definition)
        self._scope = definition.scope
        self._generator = self.create_slot() if self._scope.is_generator else None
        self._has_handler = not self.is_library or self._intercepts_exceptions()

    def _intercepts_exceptions(self) -> bool:
        """Return whether a library function has `try`, or is a generator that calls an argument."""
        for node in ast.walk(self._scope.node):
            calls_variable = isinstance(node, ast.Call) and node.func in self.resolution.variables
            if isinstance(node, ast.Try) or (calls_variable and self._scope.is_generator):
                return True
        return False

    def lower_function(self) -> Block:
        """Emit the whole function, and return its first block."""
        node = self._scope.node
        if self.definition.arguments.kwarg:
            self.refuse(self.definition.arguments.kwarg, "`**` parameters are not supported")
        self.line = 0 if self.is_library else getattr(node, "lineno", 0)
        self.enter_frame(self._has_handler)
        if self._has_handler:
            self._create_handler()
        # A generator's handler needs its record, so its depth is checked when it resumes.
        self.increase_depth(is_checked=not self._generator)
        match node:
            case ast.Module(body):
                self.lower_statements(body)
            case ast.FunctionDef(body=body):
                self._receive_arguments()
                self.lower_statements(body)
            case ast.Lambda(body=result):
                self._receive_arguments()
                self.lower_expression(result)
                self.emit_return()
            case ast.GeneratorExp(element):
                iterator = self.create_slot()
                self.store(iterator, *map(self.get_slot, self._scope.captured))
                self._create_generator()
                with self.emit_clauses(node, iterator):
                    self.lower_expression(element)
                    self.emit_yield()
        self.push(NONE)
        self.emit_return()
        return self.finish()

    def _create_handler(self) -> None:
        """Emit the block that records the line of an exception, and passes it to the caller."""
        handler = self.create_block()
        with self.emit_into(handler):
            self.emit("leave_library_frames")
            self.call_library("record_line")
            if self._generator:
                self._handle_generator_exception()
            self._leave_frame()
            self.terminate(TailCall(Primitive("unwind")))
        self.handler = handler

    def _handle_generator_exception(self) -> None:
        """End the generator, and replace StopIteration, which must not look like its end."""
        replacement: type[RuntimeError] | Unsupported = RuntimeError
        if self.is_library:  # CPython's `map` could be resumed; this one stays marked as running
            replacement = Unsupported("raising StopIteration in a function that an iterator calls")
        else:
            self._finish_generator()
        self.emit("load_register", Register.EXCEPTION)
        with self.emit_if_instance(StopIteration):
            self.push(self.program.get_code(replacement))
            self.call_library("replace_exception_class")
            self.emit("drop")

    def _receive_arguments(self) -> None:
        variables = self.resolution.variables
        parameters = list_parameters(self.definition.arguments)
        defaults = [self.get_slot(variables[name]) for name in self.definition.computed_defaults]
        if self.definition.has_closure:
            self.seek(1)
        self.store(*(self.get_slot(variables[parameter]) for parameter in parameters))
        for slot in defaults:
            self.emit("read")
            self.load(slot)
            with self.emit_if(Primitive("pop_has_tag", (Tag.MISSING,))):
                self.emit("copy", 0)
                self.store(slot)
            self.emit("drop")
        for variable in self._scope.captured:
            self.emit("read")
            self.store(self.get_slot(variable))
        self.create_cells(self._scope)
        if self._generator:
            self._create_generator()

    def _leave_frame(self) -> None:
        self.decrease_depth()
        self.emit("leave")

    @override
    def emit_return(self) -> None:
        if self._generator is None:
            self._leave_frame()
            self.terminate(Return())
            return
        self.emit("drop")
        self._finish_generator()
        self._leave_frame()
        self.terminate(TailCall(Primitive("set_flag", (False,))))

    # Generators

    def _push_record_size(self) -> None:
        self.emit("push", Deferred(lambda: Word.from_integer(1 + len(self.slots))))

    def _finish_generator(self) -> None:
        assert self._generator
        self.push(operators.GENERATOR_FINISHED)
        self.load(self._generator)
        self.seek(1)
        self.emit("write")

    def _create_generator(self) -> None:
        """Return a generator to the caller. What follows runs when it is first advanced."""
        assert self._generator
        self._push_record_size()
        self.call_library("allocate")
        self.emit("set_tag", Tag.GENERATOR)
        self.store(self._generator)
        self.emit_yield()

    @override
    def emit_yield(self, has_item: bool = True) -> None:
        assert self._generator
        resume_point = self.create_block()
        self.push(self.program.get_code(resume_point))
        self.emit("push_frame")
        self.load(self._generator)
        self._push_record_size()
        self.call_library("pop_words")
        if has_item:
            self.emit("set_tag", Tag.GENERATOR)
        else:
            self.emit("drop")
        self._leave_frame()
        self.terminate(TailCall(Primitive("set_flag", (has_item,))), resume_point)
        self.enter_frame(self._has_handler)
        self._push_record_size()
        self.emit("transfer_words", False)
        self.emit("pop_frame")
        self.emit("drop")
        self.increase_depth()
