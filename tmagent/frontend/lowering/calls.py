"""Lower calls of functions, methods, and the built-ins that need their arguments' syntax."""

import ast
import re
from abc import ABC, abstractmethod
from collections import Counter, deque
from copy import replace
from typing import override

from tmagent.errors import suggest_name
from tmagent.frontend.ir import Block, Primitive
from tmagent.frontend.library import load_library
from tmagent.frontend.lowering import intrinsics
from tmagent.frontend.lowering.binding import (
    CallShape,
    emit_binding,
    get_dispatcher,
    match_arguments,
)
from tmagent.frontend.lowering.emitter import has_tag
from tmagent.frontend.lowering.expressions import FLOAT_HINT, ExpressionLowering
from tmagent.frontend.lowering.float_idioms import match_rounding
from tmagent.frontend.lowering.program import Definition, Unsupported
from tmagent.frontend.words import FALSE, NONE, TRUE, TYPE_TAGS, Tag

_RECEIVER_TYPES = (str, list, dict, set, tuple, int, range, deque, Counter)
_SELECTION_FUNCTIONS = {"builtin_min": "select_smaller", "builtin_max": "select_larger"}
_STATIC_METHODS: dict[tuple[type | None, str], str] = {
    (dict, "fromkeys"): "create_from_keys",
    (str, "maketrans"): "create_translation_table",
}
_ORACLE_NAME = re.compile(r"[\w.-]+")


class CallLowering(ExpressionLowering, ABC):
    """Adds calls and attributes."""

    @abstractmethod
    def lower_reduction(self, name: str, node: ast.GeneratorExp) -> None:
        """Push the result of the built-in `name`, which is `sum`, `any` or `all`, on `node`."""

    def lower_discarded(self, node: ast.expr) -> None:
        """Evaluate `node` for its effects."""
        if isinstance(node, ast.Call) and (name := self._find_intrinsic(node)):
            if not intrinsics.lower_intrinsic(self, name, node.args):
                return
        else:
            self.lower_expression(node)
        self.emit("drop")

    def _find_intrinsic(self, node: ast.Call) -> str | None:
        name = self.find_external_name(node.func) if self.is_library else None
        return None if name is None or name in load_library() or "builtin_" in name else name

    @override
    def lower_call_condition(self, node: ast.Call, if_true: Block, if_false: Block) -> None:
        if predicate := intrinsics.find_predicate(self._find_intrinsic(node)):
            self.lower_expressions(node.args)
            self.branch(predicate, if_true, if_false)
        elif self.find_builtin(node.func) is isinstance:
            if len(node.args) != 2 or node.keywords:
                self.refuse(node, "`isinstance` takes a value and a type")
            self.lower_expression(node.args[0])
            types = self._list_types(node.args[1])
            if self.program.has_frozensets and (set in types) != (frozenset in types):
                with self.emit_if(has_tag(Tag.SET)):
                    self.call_library("is_frozenset")
                    targets = (if_false, if_true) if set in types else (if_true, if_false)
                    self.branch_on_truth(*targets)
            tags = tuple(dict.fromkeys(tag for each in types for tag in TYPE_TAGS[each]))
            self.branch(Primitive("pop_has_tag", tags), if_true, if_false)
        else:
            self.lower_expression(node)
            self.branch_on_truth(if_true, if_false)

    def _list_types(self, node: ast.expr) -> list[type]:
        match node:
            case ast.Tuple(elements):
                return [each for element in elements for each in self._list_types(element)]
            case ast.BinOp(left, ast.BitOr(), right):
                return self._list_types(left) + self._list_types(right)
        builtin = self.find_builtin(node)
        if not isinstance(builtin, type) or builtin not in TYPE_TAGS:
            self.refuse(node, "`isinstance` supports only the names of the basic built-in types")
        return [builtin]

    @override
    def lower_call(self, node: ast.Call) -> None:
        intrinsic = self._find_intrinsic(node)
        name = self.find_external_name(node.func)
        if name == "builtin_isinstance" or intrinsics.find_predicate(intrinsic):
            self.lower_boolean(node)
        elif intrinsic:
            intrinsics.lower_intrinsic(self, intrinsic, node.args)
        elif name == "tmagent_call_oracle":
            self._lower_oracle_call(node)
        elif name == "builtin_print":
            self._lower_print(node)
        elif name in ("builtin_sum", "builtin_any", "builtin_all") and self._has_inlined_loop(node):
            assert isinstance(node.args[0], ast.GeneratorExp)
            self.lower_reduction(name.removeprefix("builtin_"), node.args[0])
        elif name in _SELECTION_FUNCTIONS and self._has_two_plain_arguments(node):
            self.lower_expressions(node.args)
            self.call_library(_SELECTION_FUNCTIONS[name])
        elif name == "builtin_dict" and node.keywords and len(node.args) <= 1:
            self._lower_dict_with_keywords(node)
        elif name == "functools_partial" and node.keywords:
            self._lower_partial_with_keywords(node)
        elif rounding := match_rounding(node, self.find_external_name):
            function_name, operands = rounding
            self.lower_expressions(operands)
            self.call_library(function_name)
        elif name == "builtin_float":
            self.refuse(node, "floating-point numbers are not supported", FLOAT_HINT)
        elif exception_class := self.find_exception_class(node.func):
            self.push_exception(exception_class, node)
        elif definition := self.find_static_function(node.func):
            self._lower_static_call(node, definition)
        elif name:
            self.refuse_name(node.func)
        elif isinstance(node.func, ast.Attribute) and not self._find_receiver_type(node.func):
            self._lower_method_call(node, node.func)
        else:
            self._lower_dynamic_call(node)

    @staticmethod
    def _has_two_plain_arguments(node: ast.Call) -> bool:
        is_starred = any(isinstance(argument, ast.Starred) for argument in node.args)
        return len(node.args) == 2 and not is_starred and not node.keywords

    def _has_inlined_loop(self, node: ast.Call) -> bool:
        match node.args:
            case [ast.GeneratorExp() as generator]:
                return not self.resolution.scopes[generator].has_frame
        return False

    def _push_arguments(self, node: ast.Call, receiver_count: int = 0) -> CallShape:
        """Push the arguments of `node`, above `receiver_count` words that precede them."""
        is_starred = any(isinstance(argument, ast.Starred) for argument in node.args)
        if is_starred:
            self.push_elements(node.args)
            if receiver_count:
                self.emit("add_offset", receiver_count)
            self.call_library("pop_tuple")
        else:
            self.lower_expressions(node.args)
        keywords = []
        for keyword in node.keywords:
            if keyword.arg is None:
                self.refuse(keyword, "`**` in a call is not supported")
            keywords.append(keyword.arg)
            self.lower_expression(keyword.value)
        positional_count = 1 if is_starred else receiver_count + len(node.args)
        return CallShape(positional_count, tuple(keywords), is_starred)

    def _lower_static_call(self, node: ast.Call, definition: Definition) -> None:
        shape = self._push_arguments(node)
        if definition.is_library:
            self._check_arguments(node, [definition], shape)
        emit_binding(self, definition, shape)
        self.call(definition.function)

    def _check_arguments(
        self, node: ast.Call, candidates: list[Definition], shape: CallShape
    ) -> None:
        if not shape.is_starred and all(
            match_arguments(each, shape) is None for each in candidates
        ):
            name = (
                node.func.attr if isinstance(node.func, ast.Attribute) else ast.unparse(node.func)
            )
            self.refuse(node, f"calling `{name}` with these arguments is not supported")

    def _lower_dynamic_call(self, node: ast.Call) -> None:
        variable = self.resolution.variables.get(node.func)
        binding = variable.only_binding if variable else None
        with self.reserve_slots(1) as [function]:
            self.lower_expression(node.func)
            self.store(function)
            shape = self._push_arguments(node)
            if isinstance(binding, ast.FunctionDef) and not binding.decorator_list:
                definition = self.get_definition(binding)
                emit_binding(self, definition, shape)
                if definition.has_closure:
                    self.load(function)
                self.call(definition.function)
            else:
                self.load(function)
                self.call(get_dispatcher(self, shape))

    def _lower_dict_with_keywords(self, node: ast.Call) -> None:
        """Lower `dict(items, name=value)` as `{**dict(items), "name": value}`."""
        base = ast.copy_location(ast.Call(node.func, node.args), node)
        self._push_keyword_dict(node, [ast.keyword(None, base), *node.keywords])

    def _push_keyword_dict(self, node: ast.Call, keywords: list[ast.keyword]) -> None:
        keys: list[ast.expr | None] = [
            ast.Constant(keyword.arg) if keyword.arg else None for keyword in keywords
        ]
        values = [keyword.value for keyword in keywords]
        self.lower_expression(ast.copy_location(ast.Dict(keys, values), node))

    def _lower_format_with_keywords(self, node: ast.Call) -> None:
        """Call `str.format` on the top of the stack, with the arguments of `node`."""
        if len(node.keywords) > 1 and not all(keyword.arg for keyword in node.keywords):
            self.refuse(node, "`**` together with other keyword arguments is not supported")
        self.push_elements(node.args)
        self.call_library("pop_tuple")
        self._push_keyword_dict(node, node.keywords)
        self.call_library("format_template")

    def _lower_partial_with_keywords(self, node: ast.Call) -> None:
        """Lower `functools.partial` through a wrapper that is generated for its keywords."""
        shape = self._push_arguments(node)
        values = [f"value_{index}" for index in range(len(shape.keywords))]
        keywords = ", ".join(map("{}={}".format, shape.keywords, values, strict=True))
        body = (
            "if not is_function(function): raise TypeError\n"
            f" return lambda *later_arguments: function(*arguments, *later_arguments, {keywords})"
        )
        parameters = f"function, *arguments, {', '.join(values)}"
        wrapper = self._define_wrapper(f"partial.{'.'.join(shape.keywords)}", parameters, body)
        emit_binding(self, wrapper, replace(shape, keywords=tuple(values)))
        self.call(wrapper.function)

    def _lower_print(self, node: ast.Call) -> None:
        """Evaluate the arguments and discard them, since a machine has no standard output."""
        for keyword in node.keywords:
            if keyword.arg not in ("sep", "end", "flush"):
                self.refuse(keyword, "`print` supports only `sep`, `end` and `flush`")
        for _ in range(self._push_arguments(node).word_count):
            self.emit("drop")
        self.push(NONE)

    def _lower_oracle_call(self, node: ast.Call) -> None:
        arguments = dict(zip(("name", "query"), node.args, strict=False))
        arguments |= {str(keyword.arg): keyword.value for keyword in node.keywords}
        if arguments.keys() != {"name", "query"} or len(node.args) + len(node.keywords) != 2:
            self.refuse(node, "`call_oracle` takes the arguments `name` and `query`")
        name_node: ast.AST = arguments["name"]
        if variable := self.resolution.variables.get(name_node):
            name_node = self.program.static_globals.get(variable, name_node)
        match name_node:
            case ast.Constant(str(name)) if _ORACLE_NAME.fullmatch(name):
                self.lower_expression(arguments["query"])
                self.call_library("send_query")
                self.emit("drop")
                self.emit("query_oracle", name)
                self.call_library("finish_text")
            case _:
                cause = "an oracle's name must be a string constant of letters, digits, _, . and -"
                self.refuse(arguments["name"], cause)

    # Exceptions

    def find_exception_class(self, node: ast.expr) -> type[BaseException] | None:
        """Return the built-in exception class that `node` names, or None."""
        builtin = self.find_builtin(node)
        if not isinstance(builtin, type) or not issubclass(builtin, BaseException):
            return None
        if issubclass(builtin, BaseExceptionGroup | UnicodeError | SyntaxError):
            self.refuse(node, f"`{builtin.__name__}` is not supported")
        return builtin

    def push_exception(self, exception_class: type[BaseException], call: ast.Call | None) -> None:
        """Push a new exception, with the arguments of `call`."""
        arguments = call.args if call else []
        if call and (call.keywords or (issubclass(exception_class, OSError) and arguments[1:])):
            self.refuse(call, "these arguments of an exception are not supported")
        self.push(self.program.get_code(exception_class))
        self.push_elements(arguments)
        self.call_library("pop_tuple")
        self.push(TRUE if exception_class is KeyError else FALSE)
        self.call_library("create_exception")

    # Methods

    def _find_methods(self, node: ast.Attribute) -> dict[type, Definition]:
        """Return the library's implementations of the method `node`, by the receiver's type."""
        methods: dict[type, Definition] = {
            receiver_type: self.program.get_library_definition(name)
            for receiver_type in _RECEIVER_TYPES
            if hasattr(receiver_type, node.attr)
            and (name := f"{receiver_type.__name__}_{node.attr}") in load_library()
        }
        if not methods:
            prefixes = tuple(f"{receiver_type.__name__}_" for receiver_type in _RECEIVER_TYPES)
            names = [name.partition("_")[2] for name in load_library() if name.startswith(prefixes)]
            cause = f"the method or attribute `{node.attr}` is not supported"
            self.refuse(node, cause, suggest_name(node.attr, names))
        return methods

    def _check_receiver(self, node: ast.Attribute, methods: dict[type, Definition]) -> None:
        """Raise AttributeError unless the top of the stack has the method `node`."""
        tags = [tag for receiver_type in methods for tag in TYPE_TAGS[receiver_type]]
        other_tags = [Tag.CODE]  # may be a type
        for receiver_type in _RECEIVER_TYPES:
            if hasattr(receiver_type, node.attr):
                other_tags += TYPE_TAGS[receiver_type]
        if hasattr({}.keys(), node.attr):
            other_tags.append(Tag.VIEW)
        with self.emit_if(has_tag(*tags), expected=False):
            with self.emit_if(has_tag(*(tag for tag in other_tags if tag not in tags))):
                self.raise_class(Unsupported(f"the method `{node.attr}` of this type"))
            self.raise_class(AttributeError)
        if self.program.has_frozensets and set in methods and not hasattr(frozenset, node.attr):
            self.call_library("require_mutable")

    def _lower_method_call(self, node: ast.Call, attribute: ast.Attribute) -> None:
        methods = self._find_methods(attribute)
        end = self.create_block()
        self.lower_expression(attribute.value)
        self._check_receiver(attribute, methods)
        if attribute.attr == "format" and node.keywords:
            self._lower_format_with_keywords(node)
            return
        *other_types, last_type = methods
        with self.reserve_slots(1 if other_types else 0) as receiver_slots:
            for slot in receiver_slots:
                self.emit("copy", 0)
                self.store(slot)
            shape = self._push_arguments(node, receiver_count=1)
            self._check_arguments(node, list(methods.values()), shape)
            for receiver_type in other_types:
                self.load(receiver_slots[0])
                with self.emit_if(Primitive("pop_has_tag", TYPE_TAGS[receiver_type])):
                    emit_binding(self, methods[receiver_type], shape)
                    self.call(methods[receiver_type].function)
                    self.jump(end)
        emit_binding(self, methods[last_type], shape)
        self.call(methods[last_type].function)
        self.fall_through(end)

    def _find_receiver_type(self, node: ast.Attribute) -> type | None:
        """Return the type in an unbound method such as `str.lower`."""
        builtin = self.find_builtin(node.value)
        return next((candidate for candidate in _RECEIVER_TYPES if candidate is builtin), None)

    @override
    def lower_attribute(self, node: ast.Attribute) -> None:
        if self.find_external_name(node):
            self.load_name(node)
            return
        match node:
            case ast.Attribute(ast.Call(function, [value], []), "__name__") if (
                self.find_builtin(function) is type
            ):
                self.lower_expression(value)
                self.call_library("get_type_name")
            case ast.Attribute(value, "args"):
                self.lower_expression(value)
                self.call_library("get_exception_arguments")
            case _:
                self._push_method(node)

    def _push_method(self, node: ast.Attribute) -> None:
        receiver_type = self._find_receiver_type(node)
        if name := _STATIC_METHODS.get((receiver_type, node.attr)):
            self.push(self.program.get_code(self.program.get_library_definition(name)))
            return
        methods = self._find_methods(node)
        if receiver_type and receiver_type not in methods:
            self.refuse(node, f"`{ast.unparse(node)}` is not supported")
        call = f"receiver.{node.attr}(*arguments)"
        if receiver_type:
            test = "is_mutable_set" if receiver_type is set else f"is_{receiver_type.__name__}"
            body = f"if not {test}(receiver): raise TypeError\n return {call}"
            wrapper = self._define_wrapper(ast.unparse(node), "receiver, *arguments", body)
            self.push(self.program.get_code(wrapper))
        else:
            self.lower_expression(node.value)
            self._check_receiver(node, methods)
            body = f"return lambda *arguments: {call}"
            self.call(self._define_wrapper(f"bind.{node.attr}", "receiver", body).function)

    def _define_wrapper(self, name: str, parameters: str, body: str) -> Definition:
        """Return the generated library function `name`, through which a method becomes a value."""
        [function] = ast.parse(f"def wrapper({parameters}):\n {body}").body
        assert isinstance(function, ast.FunctionDef)
        return self.program.get_library_definition(name, function)
