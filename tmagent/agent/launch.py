"""Starting and resuming runs. Rarely needed modules are imported on use, for a fast start-up."""

import copy
from collections.abc import Mapping
from contextlib import ExitStack, closing
from typing import Any

from tmagent.agent.agent import Agent, BoundOracle
from tmagent.agent.environment import Environment
from tmagent.agent.loading import MachineSource, encode_input, prepare_program
from tmagent.agent.registers import Registers, RegisterSerializer, compute_checksum
from tmagent.agent.result import Result
from tmagent.agent.run_state import RunState
from tmagent.compiler.program import Program
from tmagent.engines.engine import Engine
from tmagent.engines.factory import create_engine
from tmagent.engines.spec import Backend
from tmagent.errors import InputError, OracleError
from tmagent.options import DEFAULTS, Options
from tmagent.tapes.protocol import Page, Tape
from tmagent.tapes.registry import open_tape


def run(
    machine: MachineSource, input: str | None = None, options: Options = DEFAULTS, **changes: Any
) -> Result:
    """Run a machine until it halts or reaches the step limit.

    >>> run("binary_inc", "1011").tape
    '1100'

    Args:
        machine: A `Machine`, a compiled `Program`, a file's path, a bundled machine's name or a
            bbchallenge string.
        input: The text on the first tape. None uses the machine's own input.
        options: The run's options.
        **changes: Fields of `Options`, which override those of `options`.

    Returns:
        The verdict, the counts and the final tapes.

    Raises:
        InputError: The machine, the input or an option is invalid.
        RunError: The tape backend, an oracle or the weights failed during the run.
    """
    with start(machine, input, options, **changes) as agent:
        return agent.finish()


def resume(tape: str | Tape, options: Options = DEFAULTS, **changes: Any) -> Result:
    """Continue a stored run until it halts or reaches the step limit.

    Args:
        tape: The URL or the durable `Tape` that the run was started with.
        options: The options from here on. `max_steps` counts from the start of the run, and the
            stored oracle budgets apply unless new ones are given.
        **changes: Fields of `Options`, which override those of `options`.

    Returns:
        The verdict, the counts since the start of the run, and the final tapes.

    Raises:
        InputError: The run is missing, in use or damaged, or it needs an oracle or an engine that
            the options do not give.
        RunError: The tape backend, an oracle or the weights failed.
        TypeError: An encoding, window or policy is given. A stored run keeps its own.
    """
    with reopen(tape, options, **changes) as agent:
        return agent.finish()


def start(
    machine: MachineSource, input: str | None = None, options: Options = DEFAULTS, **changes: Any
) -> Agent:
    """Return an agent at step 0, to run a machine step by step.

    >>> [step.move for step in start("binary_inc", "1")]
    [('R',), ('L',), ('L',), ('S',)]

    A nondeterministic machine's search runs here, and the agent follows the branch that it found.

    Args:
        machine: A `Machine`, a compiled `Program`, a file's path, a bundled machine's name or a
            bbchallenge string.
        input: The text on the first tape. None uses the machine's own input.
        options: The run's options.
        **changes: Fields of `Options`, which override those of `options`.

    Returns:
        The agent. Use it in a `with` block, so that its tape and oracles are closed.

    Raises:
        InputError: The machine, the input or an option is invalid.
        RunError: The tape backend or an oracle could not be started.
    """
    options = copy.replace(options, **changes)
    program = prepare_program(machine, input, options.encoding, options.window)
    if options.policy == "six" and program.window:
        raise InputError("the policy 'six' takes no window", hint="use fixed or lazy")
    input_page = encode_input(program, input)
    with ExitStack() as resources:
        store = _open_store(options.tape, resources)
        agent: Agent
        if program.machine.nondeterministic:
            from tmagent.agent.nondeterministic import NondeterministicAgent

            agent = NondeterministicAgent(program, options, store, input_page)
        else:
            agent = _start_deterministic(program, options, store, input_page, resources)
        agent.resources = resources.pop_all()
    return agent


def reopen(tape: str | Tape, options: Options = DEFAULTS, **changes: Any) -> Agent:
    """Return the agent of a stored run, in the state of its last commit.

    Args:
        tape: The URL or the durable `Tape` that the run was started with.
        options: The options from here on, as for `resume`.
        **changes: Fields of `Options`, which override those of `options`.

    Returns:
        The agent. Use it in a `with` block, so that its tape and oracles are closed.

    Raises:
        InputError: The run is missing, in use or damaged, or it needs an oracle or an engine that
            the options do not give.
        RunError: The tape backend or an oracle failed, or the run's answers cannot be trusted.
        TypeError: An encoding, window or policy is given. A stored run keeps its own.
    """
    from tmagent.agent.checkpoint import parse_checkpoint

    options = copy.replace(options, **changes)
    if options.encoding or options.window or options.policy:
        raise TypeError("a stored run keeps its encoding, window and policy")
    with ExitStack() as resources:
        store = _open_store(tape, resources)
        settings_text, registers_text = store.load()
        settings, registers = parse_checkpoint(settings_text, registers_text)
        program = settings.program
        has_halted = registers.has_halted(program)
        _check_not_corrupted(registers)
        if not has_halted:
            _check_oracles_and_engine(options, settings.bound_oracles, registers.engine)
        options = _restore_options(options, registers, has_halted)
        schema = program.schema(settings.policy)
        engine = create_engine(options, schema)
        serializer = _create_serializer(settings_text, options, engine)
        environment = Environment(store, RunState.from_registers(schema, registers), serializer)
        resources.push(environment.close)  # runs after the oracles have closed, which can fail
        oracles = {} if has_halted else _open_oracles(program, options, resources)
        agent = Agent(program, options, engine, environment, oracles)
        if not environment.verify_checksums():
            cause = "the stored run is damaged: its cells are not those that were committed"
            raise InputError(cause, hint="restore it from a copy")
        agent.resources = resources.pop_all()
    return agent


def _start_deterministic(
    program: Program, options: Options, store: Tape, input_page: Page, resources: ExitStack
) -> Agent:
    schema = program.schema(options.policy)
    engine = create_engine(options, schema)
    settings_text = ""
    serializer = None
    if store.durable:
        from tmagent.agent.checkpoint import Settings, serialize_settings

        bound_oracles = sorted(options.oracles or ())
        settings_text = serialize_settings(Settings(program, schema.policy, bound_oracles))
        serializer = _create_serializer(settings_text, options, engine)
    environment = Environment(store, RunState.create_initial(schema, [input_page]), serializer)
    resources.push(environment.close)  # runs after the oracles have closed, which can fail
    has_halted = program.machine.start in program.machine.final_states
    oracles = {} if has_halted else _open_oracles(program, options, resources)
    agent = Agent(program, options, engine, environment, oracles)
    # This comes last, so that an invalid option leaves no stored run behind.
    environment.create_run(settings_text, [input_page])
    return agent


def _check_not_corrupted(registers: Registers) -> None:
    if registers.spoilt:
        cause = "an oracle of this run printed an extra line, so its answers cannot be trusted"
        raise OracleError(cause, hint="fix the oracle, and start a new run")


def _check_oracles_and_engine(
    options: Options, bound_oracles: list[str], engine_name: str | None
) -> None:
    """Raise `InputError` unless `options` give again what a stored run keeps only the name of."""
    for name in bound_oracles:
        if name not in (options.oracles or ()):
            cause = f"this run had oracle {name!r} bound, and only the name is stored"
            raise InputError(cause, hint=f"bind it again: --oracle {name}=SPEC")
    if engine_name and options.engine == Backend.AUTO:
        cause = f"this run's steps are taken by {engine_name!r}, not by compiled weights"
        raise InputError(cause, hint="name the engine that continues it: --engine URL, or engine=")


def _restore_options(options: Options, registers: Registers, has_halted: bool) -> Options:
    """Return `options`, completed from the `registers` of a stored run."""
    if registers.engine and has_halted:
        placeholder = Engine()  # it is never called, and only keeps the name in the result
        placeholder.name = registers.engine
        options = copy.replace(options, engine=placeholder)
    return copy.replace(
        options,
        max_calls=registers.max_calls if options.max_calls is None else options.max_calls,
        max_query=registers.max_query if options.max_query is None else options.max_query,
    )


def _create_serializer(settings_text: str, options: Options, engine: Engine) -> RegisterSerializer:
    return RegisterSerializer(
        settings_checksum=compute_checksum(settings_text),
        max_calls=options.max_calls,
        max_query=options.max_query,
        engine_name=None if engine.uses_program_weights else engine.name,
    )


def _open_oracles(
    program: Program, options: Options, resources: ExitStack
) -> Mapping[str, BoundOracle]:
    if not (program.machine.queries or options.oracles):
        return {}
    from tmagent.agent.oracle_calls import open_bound_oracles

    return resources.enter_context(open_bound_oracles(program.machine, options))


def _open_store(tape: str | Tape, resources: ExitStack) -> Tape:
    return resources.enter_context(closing(open_tape(tape) if isinstance(tape, str) else tape))
