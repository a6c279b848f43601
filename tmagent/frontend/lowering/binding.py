"""Match the arguments of a call to a function's parameters, at compile time.

A call of a function value goes through a dispatcher for the call's shape. That switches on the
function's code to an adapter, which is generated for the shape and the function.
"""

import ast
from dataclasses import dataclass

from tmagent.frontend.ir import Block, Function, Switch, TailCall
from tmagent.frontend.lowering import operators
from tmagent.frontend.lowering.emitter import Emitter, Slot, has_tag
from tmagent.frontend.lowering.program import Definition, Unsupported
from tmagent.frontend.scopes import list_defaults, list_parameters
from tmagent.frontend.words import MISSING, Tag


@dataclass(frozen=True)
class CallShape:
    """The words that a call pushes: its positional arguments, and then those for `keywords`.

    If `is_starred`, all positional arguments are in one tuple, and `positional_count` is 1.
    """

    positional_count: int
    keywords: tuple[str, ...] = ()
    is_starred: bool = False

    @property
    def word_count(self) -> int:
        """The number of words that the call pushes."""
        return self.positional_count + len(self.keywords)

    def __str__(self) -> str:
        return "_".join(["star" if self.is_starred else str(self.positional_count), *self.keywords])


# A parameter's value: an argument's index, the indices for `*args`, or a default expression.
type _Source = int | range | ast.expr


def match_arguments(definition: Definition, shape: CallShape) -> dict[ast.arg, _Source] | None:
    """Return the source of each parameter, or None if the function does not accept `shape`."""
    arguments = definition.arguments
    positional = [*arguments.posonlyargs, *arguments.args]
    sources: dict[ast.arg, _Source] = {}
    sources.update(zip(positional, range(shape.positional_count), strict=False))
    if arguments.vararg:
        sources[arguments.vararg] = range(len(positional), shape.positional_count)
    elif shape.positional_count > len(positional):
        return None
    by_name = {parameter.arg: parameter for parameter in (*arguments.args, *arguments.kwonlyargs)}
    for index, keyword in enumerate(shape.keywords, shape.positional_count):
        if keyword not in by_name or by_name[keyword] in sources:
            return None
        sources[by_name[keyword]] = index
    sources = list_defaults(arguments) | sources
    parameters = list_parameters(arguments)
    if len(sources) < len(parameters):
        return None
    return {parameter: sources[parameter] for parameter in parameters}


def emit_binding(emitter: Emitter, definition: Definition, shape: CallShape) -> None:
    """Replace the arguments on the stack with one word for each parameter of `definition`."""
    if shape.is_starred:
        _emit_starred_binding(emitter, definition, shape)
        return
    sources = match_arguments(definition, shape)
    if sources is None:
        _emit_mismatch(emitter, definition)
        return
    kept_count = 0  # of the arguments that are already in position
    for source in sources.values():
        if source != kept_count:
            break
        kept_count += 1
    with emitter.reserve_slots(shape.word_count - kept_count) as slots:
        emitter.store(*slots)
        for parameter, source in list(sources.items())[kept_count:]:
            if isinstance(source, int):
                emitter.load(slots[source - kept_count])
            elif isinstance(source, range):
                for index in source:
                    emitter.load(slots[index - kept_count])
                emitter.push(len(source))
                emitter.call_library("pop_tuple")
            elif parameter in definition.computed_defaults or isinstance(source, ast.Name):
                emitter.push(MISSING)
            else:
                emitter.push(emitter.program.get_constant(ast.literal_eval(source)) or MISSING)


def _emit_mismatch(emitter: Emitter, definition: Definition) -> None:
    """Raise TypeError, unless CPython's version of a library function might accept the call."""
    unsupported = Unsupported(
        "calling a built-in, a method or a cached function with these arguments"
    )
    emitter.raise_class(unsupported if definition.is_library else TypeError)


def _emit_starred_binding(emitter: Emitter, definition: Definition, shape: CallShape) -> None:
    """Bind a tuple of positional arguments, by testing for each length that could match."""
    arguments = definition.arguments
    parameter_count = len(arguments.posonlyargs) + len(arguments.args)
    end = emitter.create_block()
    with emitter.reserve_slots(shape.word_count) as [positional, *keyword_slots]:
        emitter.store(positional, *keyword_slots)
        for count in range(parameter_count + 1):
            fixed_shape = CallShape(count, shape.keywords)
            if match_arguments(definition, fixed_shape) is None:
                continue
            takes_rest = arguments.vararg is not None and count == parameter_count
            emitter.load(positional)
            emitter.call_library("builtin_len")
            emitter.push(count)
            predicate = operators.get_comparison_predicate(emitter, "ge" if takes_rest else "eq")
            with emitter.emit_if(predicate):
                _emit_expansion(emitter, definition, fixed_shape, [positional, *keyword_slots])
                emitter.jump(end)
    _emit_mismatch(emitter, definition)
    emitter.block = end


def _emit_expansion(
    emitter: Emitter, definition: Definition, shape: CallShape, slots: list[Slot]
) -> None:
    """Bind the first items of the tuple in `slots[0]` by `shape`, and the rest to `*args`."""
    positional, *keyword_slots = slots
    emitter.load(positional)
    emitter.seek(1)
    for _ in range(shape.positional_count):
        emitter.emit("read")
    emitter.load(*keyword_slots)
    emit_binding(emitter, definition, shape)
    if definition.arguments.vararg:
        with emitter.reserve_slots(len(definition.arguments.kwonlyargs)) as later_slots:
            emitter.store(*later_slots)
            emitter.emit("drop")  # an empty tuple
            emitter.load(positional)
            emitter.push(shape.positional_count)
            emitter.call_library("get_tuple_tail")
            emitter.load(*later_slots)


def get_dispatcher(emitter: Emitter, shape: CallShape) -> Function:
    """Return the routine that calls the function value on top of arguments of `shape`."""

    def build(stub: Emitter) -> None:
        with stub.emit_if(has_tag(Tag.CODE, Tag.CLOSURE), expected=False):
            stub.raise_class(TypeError)
        stub.emit("copy", 0)
        with stub.emit_if(has_tag(Tag.CLOSURE)):
            stub.seek()
            stub.emit("read")
        stub.terminate(Switch(find_adapter, {}))

    def find_adapter(code: int) -> Block | None:
        definition = emitter.program.code_targets[code]
        if not isinstance(definition, Definition):
            return None
        adapter = Emitter(emitter.program, f"call_{definition.function.name}")
        _emit_adapter(adapter, definition, shape)
        return adapter.finish()

    return emitter.get_stub(f"call_{shape}", build)


def _emit_adapter(adapter: Emitter, definition: Definition, shape: CallShape) -> None:
    """Call `definition`, given the arguments and the function value on the stack."""
    sources = None if shape.is_starred else match_arguments(definition, shape)
    if not definition.has_closure:
        adapter.emit("drop")
    if sources is not None and list(sources.values()) == list(range(shape.word_count)):
        adapter.terminate(TailCall(definition.function))
        return
    adapter.enter_frame()
    with adapter.reserve_slots(int(definition.has_closure)) as closure_slots:
        adapter.store(*closure_slots)
        emit_binding(adapter, definition, shape)
        adapter.load(*closure_slots)
    adapter.emit("leave")
    adapter.terminate(TailCall(definition.function))
