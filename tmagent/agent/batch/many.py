"""Many short runs, for which creating an `Agent` each would cost more than the steps.

Machines of one size put their rule tokens in one table, and their runs share one kernel. A run that
needs more than that, such as an oracle or millions of steps, goes to `run` instead.
"""

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import batched, chain, groupby, repeat
from typing import Any, NamedTuple

import numpy as np

from tmagent.agent.batch.plan import build_plan
from tmagent.agent.batch.runner import run_on_shared_kernel
from tmagent.agent.batch.searches import run_searches
from tmagent.agent.launch import run
from tmagent.agent.loading import MachineSource, encode_symbols, prepare_program
from tmagent.agent.result import Result
from tmagent.compiler.context import count_context_tokens
from tmagent.compiler.network import Network
from tmagent.compiler.program import Program, compile
from tmagent.compiler.rule_index import build_rule_index
from tmagent.errors import TmagentError
from tmagent.machine.source_map import UNSUPPORTED_PREFIX
from tmagent.options import DEFAULTS, Options

Job = tuple[MachineSource, str | None]  # a machine and its input

_MAX_SHARED_RULES = 2**14  # of the machines that share one table


class _ProgramInputs(NamedTuple):
    """A program whose runs can be batched, and the symbols of each run's input."""

    program: Program
    inputs: list[Sequence[str]]


def run_many(
    jobs: Sequence[Job], options: Options = DEFAULTS, **changes: Any
) -> list[Result | Exception]:
    """Run many machines or inputs. If the runs are short, this is much faster than `run`.

    >>> [result.tape for result in run_many([("binary_inc", "1"), ("binary_inc", "101")])]
    ['10', '110']

    Args:
        jobs: A (machine, input) pair for each run, as `run` takes them.
        options: The options of every run.
        **changes: Fields of `Options`, which override those of `options`.

    Returns:
        For each job, the `Result` that `run` returns or the exception that it raises.
    """
    options = copy.replace(options, **changes)
    results: dict[int, Result | None] = {}
    by_network: dict[Network, list[tuple[_ProgramInputs, list[int]]]] = defaultdict(list)
    for _, same_machine in groupby(range(len(jobs)), key=lambda index: id(jobs[index][0])):
        job_indices = list(same_machine)
        source = jobs[job_indices[0]][0]
        inputs = [jobs[index][1] for index in job_indices]
        program_inputs = _prepare_for_batching(source, inputs, options)
        if program_inputs is None:
            continue
        if program_inputs.program.machine.nondeterministic:
            results.update(zip(job_indices, run_searches(*program_inputs, options), strict=False))
        else:
            by_network[program_inputs.program.network].append((program_inputs, job_indices))

    for entries in by_network.values():
        max_rule_count = max(len(program_inputs.program.rules) for program_inputs, _ in entries)
        group_size = 1 + _MAX_SHARED_RULES // (1 + max_rule_count)
        for group_entries in batched(entries, group_size, strict=False):
            group, index_lists = zip(*group_entries, strict=True)
            results.update(zip(chain(*index_lists), _run_batched(group, options), strict=False))
    return [results.get(index) or _run_single(*job, options) for index, job in enumerate(jobs)]


def run_inputs(
    source: MachineSource, inputs: Sequence[str | None], options: Options
) -> Iterator[Result | Exception]:
    """Yield what `run_many` returns for `source` on each of `inputs`.

    Results are yielded as they are computed, so that few tapes are in memory at once.
    """
    program_inputs = _prepare_for_batching(source, inputs, options)
    batched_results: Iterable[Result | None] = ()
    if program_inputs and program_inputs.program.machine.nondeterministic:
        batched_results = run_searches(*program_inputs, options)
    elif program_inputs:
        batched_results = _run_batched([program_inputs], options)
    for input, result in zip(inputs, chain(batched_results, repeat(None)), strict=False):
        yield result or _run_single(source, input, options)


def _run_single(source: MachineSource, input: str | None, options: Options) -> Result | Exception:
    try:
        return run(source, input, options)
    except Exception as error:
        return error


def _prepare_for_batching(
    source: MachineSource, inputs: Sequence[str | None], options: Options
) -> _ProgramInputs | None:
    """Return the program and the parsed `inputs`, or None if these runs each need an `Agent`."""
    if options.tape != "memory" or options.oracles or options.policy:
        return None
    with suppress(TmagentError, UnicodeError):  # `run` reports what is wrong
        program = prepare_program(source, "", options.encoding, options.window)
        machine = program.machine
        if machine.queries or machine.start in machine.final_states:
            return None
        if program.custom or program.window or program.horizon:
            return None
        parsed_inputs = [machine.parse_input(input) for input in inputs]
        if any(head_index for _, head_index in parsed_inputs):
            return None
        symbol_lists = [symbols for symbols, _ in parsed_inputs]
        used_symbols = set(chain.from_iterable(symbol_lists))
        "".join(used_symbols).encode()  # raises unless every input is valid Unicode
        extended_machine = machine.extend_alphabet(used_symbols)
        if extended_machine is not machine:
            program = compile(extended_machine)
        return _ProgramInputs(program, symbol_lists)
    return None


def _run_batched(group: Sequence[_ProgramInputs], options: Options) -> Iterator[Result | None]:
    """Yield the result for each input of each program in order, or None if it needs `run`.

    This yields nothing if the group cannot be batched.
    """
    programs = [program for program, _ in group]
    state_count = len(programs[0].states)
    symbol_count = len(programs[0].symbols)
    rules = np.concatenate([program.rules for program in programs])
    # In the index, each machine has a range of states of its own.
    first_states = state_count * np.arange(len(group))
    indexed_rules = rules.copy()
    indexed_rules["state"] += np.repeat(first_states, [len(program.rules) for program in programs])
    try:
        rule_index = build_rule_index(indexed_rules, state_count * len(group), symbol_count)
    except TmagentError:  # it is too large; `run` reports that if it is so for one machine
        return

    program_indices = np.repeat(np.arange(len(group)), [len(inputs) for _, inputs in group])
    pages = [encode_symbols(program, _join_inputs(inputs)) for program, inputs in group]
    input_cells = np.concatenate([page.cells for page in pages])
    bounds = np.cumsum([0, *(len(symbols) for _, inputs in group for symbols in inputs)])
    plan = build_plan(first_states[program_indices], program_indices, bounds[:-1], bounds[1:])
    machines = iter([programs[index].machine for index in program_indices.tolist()])
    context_tokens = count_context_tokens(None, 0)
    for batch in run_on_shared_kernel(programs, rules, rule_index, plan, input_cells, options):
        seconds_per_step = batch.seconds / (sum(batch.steps) or 1)
        columns = batch.verdicts, batch.states, batch.steps, batch.loops, batch.tapes, machines
        for verdict, state, step_count, loop, tapes, machine in zip(*columns, strict=False):
            if verdict == "reject" and state.startswith(UNSUPPORTED_PREFIX):
                verdict = None  # `run` reports the error
            # Keyword arguments would be measurably slower here.
            yield verdict and Result(
                verdict,
                state,
                step_count,
                step_count,  # accesses: with six tokens, each step is one
                0,  # oracle_calls
                0,  # longest_query
                context_tokens,
                "native",
                seconds_per_step * step_count,
                machine,
                tapes,
                loop,
            )


def _join_inputs(inputs: list[Sequence[str]]) -> Sequence[str]:
    if all(isinstance(symbols, str) for symbols in inputs):
        return "".join(map(str, inputs))  # a string is encoded much faster than a list
    return list(chain.from_iterable(inputs))
