"""Linking: replacing each `call:` of a `.tm` file with a copy of the called machine's rules.

As with JFLAP's building blocks, the copies' states are named `caller.state`, and entering one
takes no step. The size of the result is known before any rule is copied.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from tmagent.errors import InputError, SourceLocation
from tmagent.machine.model import MAX_RULES, FinalVerdict, Machine
from tmagent.machine.names import NameAllocator
from tmagent.machine.rule import Move, Pattern, Rule, create_gap

MAX_CALL_DEPTH = 32

_STAY: tuple[Move, ...] = ("S",)


class Call(NamedTuple):
    """A `call:` header.

    Attributes:
        state: Entering this state runs the called machine.
        machine_name: The called file or bundled machine, as it is written.
        next: The state that follows if it accepts or halts.
        otherwise: The state that follows if it rejects. With None, the caller rejects too.
        location: Where `machine_name` is written.
    """

    state: str
    machine_name: str
    next: str
    otherwise: str | None
    location: SourceLocation

    @property
    def targets(self) -> list[str]:
        """The states that can follow the call."""
        return [self.next] if self.otherwise is None else [self.next, self.otherwise]


@dataclass(eq=False)
class Module:
    """One parsed file.

    Attributes:
        machine: Its own rules and headers. A state that makes a call has no rules here.
        file: Its path, or a name in angle brackets.
        calls: Its `call:` headers.
        has_tape_count: False if it has only calls, and so as many tapes as they need.
        callees: The module of each call, once they are loaded.
    """

    machine: Machine
    file: str
    calls: tuple[Call, ...] = ()
    has_tape_count: bool = True
    callees: list[Module] = field(default_factory=list)


class _Size(NamedTuple):
    """What a module needs once its calls are linked. `rule_count` is an upper bound."""

    rule_count: int
    tape_count: int
    depth: int


type CalleeLoader = Callable[[Module, Call], Module]
type _Exits = dict[FinalVerdict, str]


def link_calls(module: Module, load_callee: CalleeLoader) -> Machine:
    """Return the machine of `module`, with the rules of all the machines that it calls.

    Args:
        module: The main file.
        load_callee: Returns the module that a call names: the same object for the same file.

    Raises:
        InputError: The calls form a cycle, exceed a limit, or join incompatible machines.
    """
    if not module.calls:
        return module.machine
    loader = _Loader(module.machine, load_callee)
    tape_count = loader.load(module).tape_count
    loader.check_compatibility(tape_count)
    return _Linker(module, tape_count).build_machine()


class _Loader:
    """Loads the modules that are called, directly or not, and measures them."""

    def __init__(self, main_machine: Machine, load_callee: CalleeLoader) -> None:
        self._main_machine = main_machine
        self._load_callee = load_callee
        self._sizes: dict[Module, _Size] = {}
        self._first_calls: dict[Module, Call] = {}
        self._stack: list[Module] = []

    def load(self, module: Module) -> _Size:
        """Fill in the `callees` of `module` and of all that it calls, and return its size."""
        if module in self._sizes:
            return self._sizes[module]
        self._stack.append(module)
        machine = module.machine
        rule_count = len(machine.rules) + len(machine.states)  # each state may get an exit rule
        tape_count = machine.tapes
        depth = 0
        for call in module.calls:
            callee = self._load_callee(module, call)
            self._first_calls.setdefault(callee, call)
            module.callees.append(callee)
            if callee in self._stack:
                cycle = [*self._stack[self._stack.index(callee) :], callee]
                cause = f"the calls form a cycle: {' -> '.join(entry.file for entry in cycle)}"
                raise InputError(cause, call.location, "a machine cannot call itself; use a loop")
            _check_depth(len(self._stack), call)
            size = self.load(callee)
            depth = max(depth, size.depth + 1)
            _check_depth(depth, call)
            rule_count += size.rule_count
            if rule_count > MAX_RULES:
                cause = f"with its calls, the machine exceeds the limit of {MAX_RULES:,} rules"
                raise InputError(cause, call.location, "each call copies the called machine")
            if module.has_tape_count and size.tape_count > tape_count:
                cause = f"{call.machine_name} has {size.tape_count} tapes, and this machine has"
                raise InputError(f"{cause} {tape_count}", call.location, "give its rules as many")
            tape_count = max(tape_count, size.tape_count)
        self._sizes[self._stack.pop()] = _Size(rule_count, tape_count, depth)
        return self._sizes[module]

    def check_compatibility(self, tape_count: int) -> None:
        """Check that each called machine means the same on the main machine's tapes."""
        main_machine = self._main_machine
        machines = [main_machine, *(callee.machine for callee in self._first_calls)]
        non_blank_symbols = {symbol for machine in machines for symbol in machine.alphabet[1:]}
        for callee, call in self._first_calls.items():
            machine = callee.machine
            blanks = {machine.blank, main_machine.blank}
            if machine.nondeterministic:
                problem = "is nondeterministic, so it has no single result to continue from"
            elif machine.left_end not in (None, main_machine.left_end):
                problem = f"has `left-end: {machine.left_end}`, and the main machine does not"
            elif machine.queries and machine.tapes != tape_count:
                problem = "queries its last tape, so it must have as many as the main machine"
            elif conflicts := blanks & non_blank_symbols:
                problem = f"cannot be called: {min(conflicts)!r} is the blank of one machine only"
            else:
                continue
            raise InputError(f"{call.machine_name} {problem}", call.location)


def _check_depth(depth: int, call: Call) -> None:
    if depth > MAX_CALL_DEPTH:
        cause = f"calls are nested past the limit of {MAX_CALL_DEPTH} levels"
        raise InputError(cause, call.location)


class _Linker:
    """Copies the called machines into the main one."""

    def __init__(self, main: Module, tape_count: int) -> None:
        self._main = main
        self._tape_count = tape_count
        self._names = NameAllocator(_get_states(main))
        self._rules = list(main.machine.rules)
        self._lines = list(main.machine.lines)
        self._queries = dict(main.machine.queries)
        self._symbols = dict.fromkeys(main.machine.symbols)

    def build_machine(self) -> Machine:
        machine = self._main.machine
        reject_state = machine.reject[0] if machine.reject else self._names.allocate("reject")
        for call, callee in zip(self._main.calls, self._main.callees, strict=True):
            self._copy_module(callee, call.state, _get_exits(call, str, reject_state))
            self._lines += [call.location.line or 0] * (len(self._rules) - len(self._lines))
        can_reject = any(rule.next == reject_state for rule in self._rules)
        try:
            linked = machine.replace(
                tapes=self._tape_count,
                rules=self._rules,
                reject=machine.reject or ([reject_state] if can_reject else []),
                queries=list(self._queries.items()),
                symbols=list(self._symbols),
            )
        except InputError as error:
            raise InputError(error.cause, SourceLocation(self._main.file), error.hint) from error
        return linked.set_lines(self._lines)

    def _copy_module(self, module: Module, entry_state: str, exits: _Exits) -> None:
        """Add the rules of `module`, starting in `entry_state` and ending in one of `exits`."""
        machine = module.machine
        final_states = machine.final_states
        names = {machine.start: entry_state}
        names |= {state: exits[verdict] for state, verdict in final_states.items()}
        for state in _get_states(module):
            if state not in names:
                names[state] = self._names.allocate(f"{entry_state}.{state}")
        any_symbols: Pattern = (None,) * self._tape_count
        if machine.start in final_states:
            self._add_exit_rule(entry_state, any_symbols, names[machine.start])
            return
        stuck_exit = exits[machine.stuck_verdict]
        covered_states = {*final_states, *(call.state for call in module.calls)}
        for rule in machine.rules:
            if rule.state in final_states:
                continue
            read = self._convert_symbols(rule.read, machine)
            if read == any_symbols:
                covered_states.add(rule.state)
            if rule.next is None:
                self._add_exit_rule(names[rule.state], read, stuck_exit)
                continue
            write = self._convert_symbols(rule.write, machine)
            move = rule.move + _STAY * (self._tape_count - machine.tapes)
            self._rules.append(Rule(names[rule.state], read, names[rule.next], write, move))
        for state, name in names.items():
            if state not in covered_states:
                self._add_exit_rule(name, any_symbols, stuck_exit)
        self._queries |= {
            names[state]: oracle for state, oracle in machine.queries if state not in final_states
        }
        self._symbols |= dict.fromkeys(self._convert_symbol(s, machine) for s in machine.symbols)
        for call, callee in zip(module.calls, module.callees, strict=True):
            callee_exits = _get_exits(call, names.__getitem__, exits["reject"])
            self._copy_module(callee, names[call.state], callee_exits)

    def _add_exit_rule(self, state: str, read: Pattern, target: str) -> None:
        """Add a step that changes only the state, for where the called machine has no rule."""
        self._rules.append(create_gap(state, read)._replace(next=target))

    def _convert_symbol(self, symbol: str, machine: Machine) -> str:
        return self._main.machine.blank if symbol == machine.blank else symbol

    def _convert_symbols(self, symbols: Pattern, machine: Machine) -> Pattern:
        """Return `symbols` with the main machine's blank, and wildcards for its other tapes."""
        converted = [None if s is None else self._convert_symbol(s, machine) for s in symbols]
        return (*converted, *[None] * (self._tape_count - len(symbols)))


def _get_states(module: Module) -> list[str]:
    """Return the states of `module`, including those that only its headers name."""
    call_states = [state for call in module.calls for state in (call.state, *call.targets)]
    return [*module.machine.states, *call_states, *dict(module.machine.queries)]


def _get_exits(call: Call, rename: Callable[[str], str], default_reject_state: str) -> _Exits:
    """Return the state that follows each verdict of the machine that `call` runs."""
    reject_state = default_reject_state if call.otherwise is None else rename(call.otherwise)
    return {"accept": rename(call.next), "halt": rename(call.next), "reject": reject_state}
