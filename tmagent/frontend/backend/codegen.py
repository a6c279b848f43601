"""Turn linked blocks into a `Machine`.

Each call has a number, which is its return address: two symbols, an offset and a page, on the
return tape. The state `return` reads the page, and the page's state reads the offset. That rule
also writes the next call's offset and enters its routine, so most calls cost one rule.
"""

import math
from collections.abc import Hashable
from itertools import count, islice
from typing import NamedTuple

from tmagent.errors import check_limit
from tmagent.frontend.backend import arithmetic, heap, stack  # noqa: F401 (they fill PRIMITIVES)
from tmagent.frontend.backend.builder import (
    FLAGS,
    ORACLE,
    PRIMITIVES,
    REGISTER,
    RETURN,
    RETURN_STATE,
    STACK,
    RuleBuilder,
    Symbols,
    move_left,
    move_right,
)
from tmagent.frontend.backend.frame_offsets import add_frame_offsets
from tmagent.frontend.ir import (
    Block,
    Branch,
    Call,
    Function,
    Halt,
    Jump,
    Return,
    Routine,
    Switch,
    TailCall,
)
from tmagent.frontend.words import BLANK, DIGIT_COUNT, WORD_LENGTH, Register, Tag, Word
from tmagent.machine.model import Case, FinalVerdict, Machine, Query
from tmagent.machine.source_map import SourceMap

MAX_CALLS = 50_000

_UNWIND_STATE = "unwind"
_FIRST_EXTRA_SYMBOL = 0x4E00  # CJK ideographs: a long run of printable characters


class _Position(NamedTuple):
    """The point before the call at `index` of `block`. Past the last call is the terminator."""

    block: Block
    call_index: int = 0


def generate_machine(
    blocks: list[Block], characters: str, source: SourceMap, tests: tuple[Case, ...] = ()
) -> Machine:
    """Return the machine that executes `blocks`, starting at the first.

    Args:
        blocks: The linker's result.
        characters: The characters that input and output may contain.
        source: The program's source map, whose tables this function fills.
        tests: The machine's test cases. The input of the first is also its default input.

    Raises:
        InputError: The blocks have more than `MAX_CALLS` calls.
    """
    add_frame_offsets(blocks)
    return _Generator(blocks, characters, source).generate(tests)


def _list_calls(block: Block) -> list[Call]:
    if isinstance(block.terminator, Branch):
        return [*block.calls, block.terminator.call]
    return block.calls


def _skip_jumps(position: _Position) -> _Position:
    """Follow jumps from `position` to a call or another terminator, or around an empty loop."""
    visited = set()
    while position not in visited and position.call_index == len(position.block.calls):
        visited.add(position)
        if isinstance(position.block.terminator, Jump):
            position = _Position(position.block.terminator.target)
    return position


class _Generator:
    def __init__(self, blocks: list[Block], characters: str, source: SourceMap) -> None:
        self._entry = blocks[0]
        self._source = source
        self._calls = {
            _Position(block, index): call
            for block in blocks
            for index, call in enumerate(_list_calls(block))
        }
        check_limit("the program compiles to", len(self._calls), "instructions", MAX_CALLS)
        self._oracle_names = dict.fromkeys(
            str(routine.arguments[0])
            for routine in (call.routine for call in self._calls.values())
            if not isinstance(routine, Function) and routine.name == "query_oracle"
        )
        self._tape_count = ORACLE + bool(self._oracle_names)
        self._builder = RuleBuilder(self._tape_count, characters)
        self._addresses = dict(zip(self._calls, self._list_addresses(characters), strict=False))
        self._states: dict[Hashable, str] = {}
        self._pending_functions: list[Function] = []
        self._endings: dict[str, FinalVerdict] = {
            heap.INVALID_INPUT_STATE: "reject",
            heap.INVALID_OUTPUT_STATE: "reject",
        }

    def _list_addresses(self, characters: str) -> list[tuple[str, str]]:
        """Return enough pairs of an offset and a page, reusing the characters as symbols."""
        symbols = [symbol for symbol in characters if symbol.isprintable() and symbol != " "]
        extra_symbols = (chr(code) for code in count(_FIRST_EXTRA_SYMBOL))
        extra_count = max(0, math.isqrt(len(self._calls)) + 1 - len(symbols))
        symbols += islice((extra for extra in extra_symbols if extra not in symbols), extra_count)
        return [(offset, page) for page in symbols for offset in symbols]

    def generate(self, tests: tuple[Case, ...]) -> Machine:
        builder = self._builder
        start = self._add_start()
        for position, call in self._calls.items():
            self._add_return(position, call)
        while self._pending_functions:
            function = self._pending_functions.pop()
            body = self._get_state(_Position(function.entry))
            builder.add(self._states[function], body, move=move_right(RETURN))
        skip_address = builder.add_step(_UNWIND_STATE, move=move_left(RETURN))
        builder.add(_UNWIND_STATE, skip_address, move=move_left(RETURN))
        return Machine(
            name=self._source.name,
            tapes=self._tape_count,
            start=start,
            rules=tuple(builder.rules),
            accept=tuple(state for state, verdict in self._endings.items() if verdict == "accept"),
            reject=tuple(state for state, verdict in self._endings.items() if verdict == "reject"),
            blank=BLANK,
            input=tests[0].input if tests else "",
            tests=tests,
            queries=tuple(Query(heap.QUERY_PREFIX + name, name) for name in self._oracle_names),
        )

    def _add_start(self) -> str:
        """Initialize the registers, and start the stack one blank after the input."""
        builder = self._builder
        body = self._get_state(_Position(self._entry))
        builder.prefix = "setup"
        zero = Word(Tag.NATURAL).format_cells()
        zero_digits = zero[:DIGIT_COUNT]
        registers = Tag.NATURAL + zero * len(Register) + zero_digits + FLAGS[False] + zero_digits
        state = builder.add_walk(DIGIT_COUNT, move_left(REGISTER), body)
        state = builder.add_text(REGISTER, registers, state)
        state = builder.add_step(state, {STACK: Tag.MISSING.value})
        state = builder.add_step(state, move=move_right(STACK))
        builder.prefix = "start"
        return builder.add_scan(STACK, move_right(STACK), {BLANK: state})

    def _add_return(self, position: _Position, call: Call) -> None:
        """Add the rules that continue after `call` returns or raises."""
        offset, page = self._addresses[position]
        if call.line:
            self._source.return_lines[offset + page] = call.line
        block = position.block
        state = self._get_page_state(RETURN_STATE, page)
        if isinstance(block.terminator, Branch) and position.call_index == len(block.calls):
            targets = {True: block.terminator.if_true, False: block.terminator.if_false}
            for value, target in targets.items():
                read = {RETURN: offset, REGISTER: FLAGS[value]}
                self._add_transition(state, read, _Position(target), position)
        else:
            following = _Position(block, position.call_index + 1)
            self._add_transition(state, {RETURN: offset}, following, position)
        if call.landing_pad:
            state = self._get_page_state(_UNWIND_STATE, page)
            self._add_transition(state, {RETURN: offset}, _Position(call.landing_pad), position)

    def _get_page_state(self, dispatcher: str, page: str) -> str:
        """Return the state that reads the offset after the state `dispatcher` has read `page`."""
        builder = self._builder
        if (dispatcher, page) not in self._states:
            builder.prefix = f"{dispatcher}_page"
            state = self._states[dispatcher, page] = builder.create_state()
            self._source.state_pages[state] = page
            builder.add(dispatcher, state, {RETURN: page}, move=move_left(RETURN))
            if dispatcher == _UNWIND_STATE:  # a call without a landing pad is skipped
                builder.add(state, dispatcher, move=move_left(RETURN))
        return self._states[dispatcher, page]

    def _add_transition(
        self, state: str, read: Symbols, target: _Position, origin: _Position
    ) -> None:
        """Add a rule from `state` to `target`, given that the page of `origin` is on the tape."""
        target = _skip_jumps(target)
        call = self._calls.get(target)
        if call is None:
            self._add_terminator(state, read, target.block)
            return
        offset, page = self._addresses[target]
        starts_line = call.line and call.line != self._calls[origin].line
        if starts_line or call.starts_statement or page != self._addresses[origin][1]:
            self._builder.add(state, self._get_state(target), read)
        else:
            entry = self._get_entry_state(call.routine)
            self._builder.add(state, entry, read, {RETURN: offset}, move_right(RETURN))

    def _get_state(self, position: _Position) -> str:
        """Return a state that executes from `position`, named by its function and line."""
        position = _skip_jumps(position)
        if position in self._states:
            return self._states[position]
        builder = self._builder
        call = self._calls.get(position)
        line = call.line if call else 0
        name = position.block.function_name
        builder.prefix = f"{name}:{line}" if line else f"{name}:"
        state = self._states[position] = builder.create_state()
        if call is None:
            self._add_terminator(state, {}, position.block)
            return state
        if line:
            self._source.state_lines[state] = line
        if call.starts_statement:
            self._source.statement_states.setdefault(line, []).append(state)
        offset, page = self._addresses[position]
        entry = self._get_entry_state(call.routine)
        builder.prefix = "call"
        write_page = builder.add_step(entry, {RETURN: page})
        self._source.state_pages[write_page] = page
        builder.add(state, write_page, write={RETURN: offset}, move=move_right(RETURN))
        return state

    def _add_terminator(self, state: str, read: Symbols, block: Block) -> None:
        builder = self._builder
        match block.terminator:
            case Return():
                builder.add(state, RETURN_STATE, read, move=move_left(RETURN))
            case TailCall(routine):
                builder.add(state, self._get_entry_state(routine), read, move=move_left(RETURN))
            case Halt(final_state, verdict):
                self._endings[final_state] = verdict
                builder.add(state, final_state, read)
            case Switch(_, cases):
                builder.add(state, self._add_switch(cases, 0), read, move=move_left(STACK))
            case Jump():  # an empty infinite loop
                builder.add(state, self._get_state(_Position(block)), read)

    def _add_switch(self, cases: dict[int, Block], digit_index: int) -> str:
        """Return a state that selects among `cases` by their digits from `digit_index` up."""
        builder = self._builder
        if len(cases) == 1:
            [block] = cases.values()
            target = self._get_state(_Position(block))
            builder.prefix = "switch"
            return builder.add_walk(WORD_LENGTH - 1 - digit_index, move_left(STACK), target)
        builder.prefix = "switch"
        state = builder.create_state()
        groups: dict[str, dict[int, Block]] = {}
        for code, block in cases.items():
            groups.setdefault(f"{code >> 4 * digit_index & 15:x}", {})[code] = block
        for digit, group in groups.items():
            target = self._add_switch(group, digit_index + 1)
            builder.add(state, target, {STACK: digit}, move=move_left(STACK))
        return state if cases else RETURN_STATE  # without cases, the switch is never executed

    def _get_entry_state(self, routine: Routine) -> str:
        """Return the first state of `routine`, and generate its rules if necessary."""
        if routine in self._states:
            return self._states[routine]
        if isinstance(routine, Function):
            self._builder.prefix = f"{routine.name}()"
            state = self._builder.create_state()
            self._pending_functions.append(routine)
        elif routine.name == "unwind":
            state = _UNWIND_STATE
        else:
            arguments = [
                self._get_entry_state(argument) if isinstance(argument, Function) else argument
                for argument in routine.arguments
            ]
            state = PRIMITIVES[routine.name](self._builder, *arguments)
        self._states[routine] = state
        return state
