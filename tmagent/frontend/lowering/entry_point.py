"""The code that initializes the heap, runs the module, calls `main` and reports the result."""

import ast

from tmagent.frontend.ir import Block, Halt, Primitive, Switch
from tmagent.frontend.lowering.binding import CallShape, emit_binding
from tmagent.frontend.lowering.emitter import Emitter, has_tag
from tmagent.frontend.lowering.program import Definition, Program, Unsupported
from tmagent.frontend.words import FALSE, MISSING, Register, Tag
from tmagent.machine.source_map import UNSUPPORTED_PREFIX

# CPython's default. Its count includes the module's frame, from which `main` would be called.
RECURSION_LIMIT = 1000


class EntryPoint(Emitter):
    """The outermost function. Its block `entry` is incomplete until `add_static_data` is called."""

    def __init__(self, program: Program, module: ast.Module, main: ast.FunctionDef) -> None:
        super().__init__(program, "entry")
        self.fall_through(self.create_block())
        self.enter_frame(is_user_frame=True)
        text = self.create_slot()
        self.call_library("read_text")
        self.store(text)

        start = self.create_block()
        self.fall_through(start)
        self._reset_registers()
        handler = self.handler = self.create_block()
        self.call(self._get_definition("module", module).function)
        self.emit("drop")
        self.emit("change_depth", -1)
        self.load(text)
        self._call_main(main)
        self.handler = None
        self.line = 0

        self.block = handler
        self._report_exception(start)
        self.finish()

    def _get_definition(self, name: str, node: ast.AST) -> Definition:
        resolution = self.program.resolution
        scope = resolution.scopes[node]
        return self.program.get_definition(name, scope, resolution, is_library=False)

    def _reset_registers(self) -> None:
        for register in (Register.RECURSION_LIMIT, Register.REMAINING_DEPTH):
            self.push(RECURSION_LIMIT)
            self.emit("store_register", register)
        self.push(MISSING)
        self.emit("store_register", Register.CACHED_SEQUENCE)

    def _call_main(self, main: ast.FunctionDef) -> None:
        """Call `main` on the top of the stack, and halt with its result."""
        definition = self._get_definition("main", main)
        self.line = main.lineno
        emit_binding(self, definition, CallShape(1))
        if definition.has_closure:
            self.push(self.program.get_global_address(self.program.resolution.variables[main]))
            self.seek()
            self.emit("read")
        self.call(definition.function)
        with self.emit_if(has_tag(Tag.FALSE)):
            self.call_library("seek_result")
            _emit_halt(self, Halt("reject", "reject"))
        self.call_library("seek_result")
        _emit_halt(self, Halt("accept", "accept"))

    def _report_exception(self, start: Block) -> None:
        """Halt in a state that is named after the uncaught exception, or restart at `start`."""
        self.emit("leave_library_frames")
        self.call_library("record_line")
        self.emit("load_register", Register.RESTART)
        with self.emit_if(Primitive("pop_has_tag", (Tag.TRUE,))):
            self.push(FALSE)
            self.emit("store_register", Register.RESTART)
            self.jump(start)
        self.call_library("seek_exception_report")
        self.terminate(Switch(self._find_final_block, {}))

    def _find_final_block(self, code: int) -> Block | None:
        match self.program.code_targets[code]:
            case Unsupported(operation):
                state = UNSUPPORTED_PREFIX + operation
            case type() as exception_class:
                state = exception_class.__name__
            case _:
                return None
        emitter = Emitter(self.program, self.name)
        _emit_halt(emitter, Halt(state, "reject"))
        return emitter.finish()

    def add_static_data(self) -> None:
        """Write the program's static words to the heap. Linking must have collected them all."""
        words = self.program.static_words
        with self.emit_into(self.entry):
            for word in words:
                self.push(word)
            self.push(len(words))
            self.emit("copy", 0)
            self.emit("store_register", Register.FREE_ADDRESS)
            self.emit("copy", 0)
            self.seek()
            self.emit("transfer_words", True)


def _emit_halt(emitter: Emitter, halt: Halt) -> None:
    """Output the text at the heap's current address, and halt."""
    emitter.emit("write_output")
    emitter.terminate(halt)
