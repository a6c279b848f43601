"""What the functions of one program share: static data, codes and the functions themselves."""

import ast
import builtins
import string
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass

from tmagent.errors import InputError, check_limit
from tmagent.frontend.ir import Block, Function
from tmagent.frontend.library import load_library
from tmagent.frontend.lowering.identity import find_distinct_functions
from tmagent.frontend.lowering.imports import find_premature_uses
from tmagent.frontend.scopes import (
    Resolution,
    Scope,
    Variable,
    find_static_globals,
    list_defaults,
    resolve_names,
)
from tmagent.frontend.words import (
    BLANK,
    FALSE,
    LIMB_BASE,
    MISSING,
    NONE,
    TRUE,
    WORD_MODULUS,
    Tag,
    Word,
)
from tmagent.machine.source_map import SourceMap

MAX_STATIC_WORDS = 40_000


def _walk_exception_classes(base: type[BaseException]) -> Iterator[type[BaseException]]:
    yield base
    for name in sorted(vars(builtins)):
        value = getattr(builtins, name)
        if isinstance(value, type) and value.__name__ == name and value.__base__ is base:
            yield from _walk_exception_classes(value)


# In preorder, so that the codes of a class and its subclasses are a range.
EXCEPTION_CLASSES = list(_walk_exception_classes(BaseException))


@dataclass(frozen=True)
class Unsupported:
    """The class of a pseudo-exception that no handler matches. `operation` names its cause."""

    operation: str


@dataclass(frozen=True)
class Definition:
    """A function with a syntax tree, in the user's program or in the runtime library."""

    function: Function
    scope: Scope
    resolution: Resolution
    is_library: bool
    is_distinct: bool  # whether each evaluation must create a new object

    @property
    def arguments(self) -> ast.arguments:
        """The function's parameters. A module or generator expression has none."""
        node = self.scope.node
        return node.args if isinstance(node, ast.FunctionDef | ast.Lambda) else ast.arguments()

    @property
    def computed_defaults(self) -> dict[ast.arg, ast.expr]:
        """The defaults that the closure stores. A caller pushes MISSING to select one."""
        if self.is_library:  # its defaults are literals, or MISSING itself
            return {}
        defaults = list_defaults(self.arguments)
        return {name: value for name, value in defaults.items() if not _is_literal(value)}

    @property
    def has_closure(self) -> bool:
        """Whether the function's value is a CLOSURE, which calls pass after the arguments."""
        return bool(self.scope.captured or self.computed_defaults or self.is_distinct)


def _is_text_character(character: str) -> bool:
    return character.isprintable() and character != BLANK


def _is_literal(node: ast.expr) -> bool:
    match node:
        case ast.Constant(None | int() | str()) | ast.UnaryOp(ast.USub(), ast.Constant(int())):
            return True
    return False


# What a CODE word can stand for. A block is the point at which a generator resumes.
type CodeTarget = type[BaseException] | Unsupported | Definition | Block


class Program:
    """The state of one translation.

    Attributes:
        source: The user's file.
        resolution: Its scopes and variables.
        static_globals: The result of `find_static_globals`.
        premature_uses: The result of `find_premature_uses`.
        set_displays: Each `{...}` of the program that is a set.
        has_frozensets: Whether the program names `frozenset`.
        static_words: The initial contents of the heap: constants and global variables.
        code_targets: What each payload of a CODE word stands for.
        characters: The characters that input and output may contain.
    """

    def __init__(
        self,
        module: ast.Module,
        source: SourceMap,
        lower_definition: Callable[[Program, Definition], Block],
    ) -> None:
        self.source = source
        self.resolution = resolve_names(module)
        self.static_globals = find_static_globals(module, self.resolution)
        self.premature_uses = find_premature_uses(module, self.resolution)
        self._distinct_functions = find_distinct_functions(module, self.resolution)
        self.set_displays = [node for node in ast.walk(module) if isinstance(node, ast.Set)]
        self.has_frozensets = any(
            isinstance(node, ast.Name) and node.id == "frozenset" for node in ast.walk(module)
        )
        self.static_words: list[Word] = []
        self.code_targets: list[CodeTarget] = [*EXCEPTION_CLASSES]
        self.characters = dict.fromkeys(sorted(string.printable))
        self._lower_definition = lower_definition
        self._definitions: dict[Hashable, Definition] = {}
        self._generated_functions: dict[Hashable, Function] = {}
        self._addresses: dict[Hashable, int] = {}

    def create_error(self, node: ast.AST, cause: str, hint: str | None = None) -> InputError:
        """Return an error at `node`, which is in the user's file."""
        line = getattr(node, "lineno", 1)
        text = self.source.locate_line(line).text or ""
        byte_offset = getattr(node, "col_offset", 0)
        column = len(text.encode()[:byte_offset].decode(errors="ignore")) + 1
        return InputError(cause, self.source.locate_line(line, column), hint)

    def get_definition(
        self, name: str, scope: Scope, resolution: Resolution, is_library: bool
    ) -> Definition:
        """Return the one definition of `scope`. Its body is lowered when it is linked."""
        if scope not in self._definitions:
            function = Function(name, lambda: self._lower_definition(self, definition))
            is_distinct = scope.node in self._distinct_functions
            definition = Definition(function, scope, resolution, is_library, is_distinct)
            self._definitions[scope] = definition
        return self._definitions[scope]

    def get_library_definition(self, name: str, node: ast.FunctionDef | None = None) -> Definition:
        """Return the library's function `name`, or the generated library function `node`."""
        if name not in self._definitions:
            function_node = node or load_library()[name]
            assert isinstance(function_node, ast.FunctionDef)
            resolution = resolve_names(ast.Module([function_node], []))
            resolution.variables = {  # recursive calls go through the library's namespace
                use: variable
                for use, variable in resolution.variables.items()
                if not variable.is_global
            }
            scope = resolution.scopes[function_node]
            self._definitions[name] = self.get_definition(name, scope, resolution, True)
        return self._definitions[name]

    def get_library_function(self, name: str) -> Function:
        """Return the function `name` of the runtime library."""
        return self.get_library_definition(name).function

    def get_generated_function(
        self, key: Hashable, name: str, build: Callable[[], Block]
    ) -> Function:
        """Return the one function for `key`, whose blocks `build` creates."""
        return self._generated_functions.setdefault(key, Function(name, build))

    def get_code(self, target: CodeTarget) -> Word:
        """Return the CODE word that stands for `target`."""
        if target not in self.code_targets:
            self.code_targets.append(target)
        return Word(Tag.CODE, self.code_targets.index(target))

    def get_global_address(self, variable: Variable) -> int:
        """Return the heap address of a global variable."""
        return self._allocate_static(variable, [MISSING])

    def get_constant(self, value: object) -> Word | None:
        """Return the word for an immutable `value`, or None if its type is not supported."""
        match value:
            case None:
                return NONE
            case bool():
                return TRUE if value else FALSE
            case int() if -WORD_MODULUS <= value < WORD_MODULUS:
                return Word.from_integer(value)
            case int():
                return self._get_big_integer(value)
            case ():
                return self.get_sequence(Tag.TUPLE, [])
            case str():
                return self.get_string(value)
        return None

    def add_characters(self, text: str) -> None:
        """Allow the printable characters of `text` in input and output."""
        self.characters.update(dict.fromkeys(filter(_is_text_character, text)))

    def get_string(self, text: str) -> Word:
        """Return the word for the constant `text`, and add its characters to the alphabet."""
        self.add_characters(text)
        words = [Word(Tag.CHARACTER, ord(character)) for character in text]
        return words[0] if len(words) == 1 else self.get_sequence(Tag.STRING, words)

    def get_sequence(self, tag: Tag, items: list[Word]) -> Word:
        """Return a static string or tuple of `items`."""
        return self._get_record(tag, [Word.from_integer(len(items)), *items, MISSING])

    def _get_big_integer(self, value: int) -> Word:
        limbs = []
        magnitude = abs(value)
        while magnitude:
            magnitude, limb = divmod(magnitude, LIMB_BASE)
            limbs.append(Word.from_integer(limb))
        sign = TRUE if value < 0 else FALSE
        return self._get_record(Tag.BIG, [Word.from_integer(len(limbs)), sign, *limbs])

    def _get_record(self, tag: Tag, words: list[Word]) -> Word:
        return Word(tag, self._allocate_static(tuple(words), words))

    def _allocate_static(self, key: Hashable, words: list[Word]) -> int:
        if key not in self._addresses:
            self._addresses[key] = len(self.static_words)
            self.static_words += words
            word_count = len(self.static_words)
            check_limit("the program's constants need", word_count, "words", MAX_STATIC_WORDS)
        return self._addresses[key]
