"""Binding oracle names to oracles, including other machines, which run as agents themselves.

A user's oracle gets its query as the calling machine writes a tape. Built-ins and machines get the
symbols themselves, so their answers do not depend on what else is in the caller's alphabet.
"""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial

from tmagent.agent.agent import Agent, BoundOracle
from tmagent.agent.environment import Environment
from tmagent.agent.loading import encode_symbols
from tmagent.compiler.program import Program, compile
from tmagent.engines.factory import create_engine
from tmagent.errors import InputError, OracleError, suggest_name
from tmagent.formats.load import load
from tmagent.machine.model import Machine
from tmagent.options import DEFAULTS, Options
from tmagent.oracles.builtin import BUILTINS
from tmagent.oracles.protocol import Oracle, invoke_oracle
from tmagent.oracles.sources import open_oracle
from tmagent.oracles.spec import MachineSpec, parse_oracle_spec
from tmagent.tapes.memory import MemoryTape

MAX_NESTING_DEPTH = 8

_STEPS_PER_TIMEOUT_CHECK = 2**16
_TEXT_CALLER = Machine(start="start", rules=())  # a caller whose symbols are single characters
_ANONYMOUS = ""  # the name under which `open_text_oracle` binds its oracle
_nesting_depth = ContextVar("nesting_depth", default=0)


@contextmanager
def open_text_oracle(
    spec: str | Oracle, timeout: float = DEFAULTS.oracle_timeout
) -> Iterator[Oracle]:
    """Yield a function from a query's text to its answer.

    Args:
        spec: A function, or any SPEC that `--oracle` takes, including `machine:`.
        timeout: The seconds allowed for starting and for each call. 0 disables the timeout.
    """
    options = Options(oracles={_ANONYMOUS: spec}, oracle_timeout=timeout)
    with open_bound_oracles(_TEXT_CALLER, options) as oracles:
        yield partial(oracles[_ANONYMOUS], _TEXT_CALLER)


@contextmanager
def open_bound_oracles(machine: Machine, options: Options) -> Iterator[Mapping[str, BoundOracle]]:
    """Start the oracles of `options.oracles`, and yield them and the built-ins by name.

    A machine that acts as an oracle can call all of them too.

    Raises:
        InputError: A spec is unusable, `machine` calls an oracle that is not bound, or a bound name
            is never called.
    """
    bindings = options.oracles or {}
    timeout = options.oracle_timeout
    callers = [machine]
    oracles = {name: _bind_function(function) for name, function in BUILTINS.items()}
    with ExitStack() as stack:
        for name, binding in bindings.items():
            if callable(binding):
                oracles[name] = _bind_function(binding)
                continue
            spec = parse_oracle_spec(binding)
            if isinstance(spec, MachineSpec):
                oracle_machine = _load_oracle_machine(spec)
                callers.append(oracle_machine)
                oracles[name] = partial(_call_machine, compile(oracle_machine), oracles, timeout)
            else:
                oracles[name] = _bind_function(stack.enter_context(open_oracle(spec, timeout)))
        _check_names(callers, bindings.keys())
        yield oracles


def _load_oracle_machine(spec: MachineSpec) -> Machine:
    machine = load(spec.source)
    if machine.nondeterministic:
        raise InputError(f"{machine.name} is nondeterministic, so it cannot be an oracle")
    return machine


def _check_names(callers: Sequence[Machine], bound_names: Collection[str]) -> None:
    """Raise `InputError` unless every bound name is called, and every called name has an oracle."""
    caller_names = {query.oracle: caller.name for caller in callers for query in caller.queries}
    if unused_names := set(bound_names) - caller_names.keys() - {_ANONYMOUS}:
        name = min(unused_names)
        hint = suggest_name(name, caller_names) or "an `oracle:` header names each one"
        raise InputError(f"the machine calls no oracle named {name!r}", hint=hint)
    if unbound_names := caller_names.keys() - bound_names - BUILTINS.keys():
        name = min(unbound_names)
        cause = f"{caller_names[name]} calls oracle {name!r}, which is not bound"
        hint = f"bind it with --oracle {name}=SPEC; the built-ins are {', '.join(BUILTINS)}"
        raise InputError(cause, hint=hint)


def _bind_function(oracle: Oracle) -> BoundOracle:
    return partial(_call_builtin if oracle in BUILTINS.values() else _call_user_oracle, oracle)


def _call_builtin(oracle: Oracle, caller: Machine, symbols: Sequence[str]) -> str | bool:
    if isinstance(symbols, str):
        return invoke_oracle(oracle, symbols)
    if any(len(symbol) > 1 for symbol in symbols):  # spaces keep `ab c` distinct from `a bc`
        query = " ".join(symbols).replace(" # ", "#")
    else:
        query = "".join(symbols)
    answer = invoke_oracle(oracle, query)
    return caller.join_symbols(answer) if isinstance(answer, str) else answer


def _call_user_oracle(oracle: Oracle, caller: Machine, symbols: Sequence[str]) -> str | bool:
    query = symbols if isinstance(symbols, str) else caller.join_symbols(symbols)
    return invoke_oracle(oracle, query)


def _call_machine(
    program: Program,
    oracles: Mapping[str, BoundOracle],
    timeout: float,
    caller: Machine,
    symbols: Sequence[str],
) -> str | bool:
    """Run `program` on `symbols`.

    A machine that has accepting states returns whether it accepts. Any other returns its first
    tape.
    """
    if _nesting_depth.get() >= MAX_NESTING_DEPTH:
        raise OracleError(f"machines are nested as oracles more than {MAX_NESTING_DEPTH} deep")
    machine = program.machine
    symbols = _translate_blanks(symbols, caller, machine)
    extended_machine = machine.extend_alphabet(symbols)
    if extended_machine is not machine:
        program = compile(extended_machine)
    schema = program.schema()
    input_page = encode_symbols(program, symbols)
    environment = Environment.create_transient(MemoryTape(), schema, [input_page])
    agent = Agent(program, DEFAULTS, create_engine(DEFAULTS, schema), environment, oracles)
    with _nesting_depth.set(_nesting_depth.get() + 1):
        _run_with_timeout(agent, timeout)
    if agent.verdict == "limit":
        raise OracleError(f"{machine.name} did not halt in {agent.steps:,} steps")
    if machine.accept:
        return agent.verdict == "accept"
    answer = [program.symbols[symbol_id] for symbol_id in agent.result().cells[0].tolist()]
    if caller is _TEXT_CALLER:
        return caller.join_symbols(answer)
    return caller.join_symbols(_translate_blanks(answer, machine, caller))


def _run_with_timeout(agent: Agent, timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while agent.verdict is None:
        agent.advance(_STEPS_PER_TIMEOUT_CHECK)
        if timeout and agent.verdict is None and time.monotonic() > deadline:
            raise OracleError(f"no answer in {timeout:g} s", hint="raise --oracle-timeout")


def _translate_blanks(symbols: Sequence[str], source: Machine, target: Machine) -> Sequence[str]:
    """Replace the blank of `source` by that of `target`, unless `target` also has that symbol."""
    if source.blank in target.alphabet:
        return symbols
    return [target.blank if symbol == source.blank else symbol for symbol in symbols]
