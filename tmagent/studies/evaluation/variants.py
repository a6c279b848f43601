"""Machines that a model cannot have memorised: random ones, and renamed copies."""

import string
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from random import Random

from tmagent.errors import InputError
from tmagent.machine.model import Machine, Query
from tmagent.machine.random import random_machine
from tmagent.machine.reference import Interpreter
from tmagent.studies.evaluation.recall import RecallTracker

_SHORT_AGE = 4
_LONG_AGE = 32
_SCREENED_STEPS = 200
_MAX_CONSECUTIVE_REJECTIONS = 5000

_CHARACTERS = string.ascii_letters + string.digits
_FIRST_IDEOGRAPH = 0x4E00  # for alphabets that need more one-character names


def iter_random_machines(
    template: Machine, get_inputs: Callable[[Machine], Sequence[str]], seed: int, max_steps: int
) -> Iterator[tuple[Machine, Sequence[str]]]:
    """Yield random machines that need memory, each with its inputs.

    No machine halts, so all runs have one length. A machine is kept if no run repeats a
    configuration in the screened steps, and the runs have both a recall step of age at most 4 and
    one of age over 32. Below 128 steps, both ages are at most a quarter of `max_steps`.

    Args:
        template: Gives the numbers of states, symbols and tapes.
        get_inputs: Returns the inputs for a candidate.
        seed: Determines the candidates.
        max_steps: The length of a run. At most the first 200 steps are screened.

    Raises:
        InputError: `template` calls an oracle, or machines of its size do not need memory.
    """
    if template.queries:
        raise InputError("a random machine calls no oracle", hint="name a machine without one")
    state_count = max(1, len(template.states) - len(template.final_states))
    size = state_count, len(template.alphabet), template.tapes
    long_age = max(1, min(_LONG_AGE, max_steps // 4))
    short_age = min(_SHORT_AGE, long_age)
    latest_kept = 0
    for number in count(1):
        machine = random_machine(*size, seed=f"{seed}.{number}", halts=False)
        machine = machine.replace(input_alphabet=machine.alphabet)
        inputs = get_inputs(machine)
        ages = _collect_recall_ages(machine, inputs, min(max_steps, _SCREENED_STEPS))
        if ages and min(ages) <= short_age and max(ages) > long_age:
            latest_kept = number
            yield machine, inputs
        elif number - latest_kept == _MAX_CONSECUTIVE_REJECTIONS:
            raise InputError(
                f"none of {_MAX_CONSECUTIVE_REJECTIONS:,} random machines of the size of "
                f"{template.name} recalls a write over {long_age} steps old within "
                f"{min(max_steps, _SCREENED_STEPS)} steps",
                hint="name a larger machine, such as bb5, or raise --max-steps",
            )


def _collect_recall_ages(machine: Machine, inputs: Sequence[str], step_count: int) -> set[int]:
    """Return the ages of the recall steps on `inputs`, or no age if a run enters a cycle."""
    ages = set()
    for input in inputs:
        interpreter = Interpreter(machine, input)
        tracker = RecallTracker(machine, input)
        configurations = set()
        tape_hash = 0  # the XOR of a hash for each change, so that undoing a change cancels it
        for _ in range(step_count):
            heads = tuple(interpreter.heads)
            read = interpreter.read
            configuration = interpreter.state, heads, tape_hash
            transition = interpreter.step()
            if transition is None or configuration in configurations:
                return set()
            configurations.add(configuration)
            if age := tracker.get_recall_age(heads, transition.move):
                ages.add(age)
            tracker.record_step(heads, transition.write)
            for tape, symbol in enumerate(transition.write):
                if symbol != read[tape]:
                    cell = f"{tape} {heads[tape]} "
                    tape_hash ^= hash(cell + read[tape]) ^ hash(cell + symbol)
    return ages


def rename_machine(machine: Machine, input: str, random: Random) -> tuple[Machine, str]:
    """Return `machine` and `input` with meaningless names for the states and symbols.

    A machine that calls an oracle keeps its symbols, since the oracle reads them.
    """
    input_symbols, head = machine.parse_input(input)
    machine = machine.extend_alphabet(input_symbols)
    numbers = random.sample(range(100 * len(machine.states)), len(machine.states))
    states = {old: f"s{number}" for old, number in zip(machine.states, numbers, strict=True)}
    symbols = {old: old for old in machine.alphabet}
    if not machine.queries:
        ideographs = range(_FIRST_IDEOGRAPH, _FIRST_IDEOGRAPH + len(symbols) - len(_CHARACTERS))
        names = random.sample([*_CHARACTERS, *map(chr, ideographs)], len(symbols))
        symbols = dict(zip(symbols, names, strict=True))
        text = "".join(symbols[symbol] for symbol in input_symbols)
        input = f"{text[:head]}*{text[head:]}" if head else text

    def rename_symbols(old_symbols: Sequence[str | None]) -> tuple[str | None, ...]:
        return tuple(None if symbol is None else symbols[symbol] for symbol in old_symbols)

    rules = [
        rule._replace(
            state=states[rule.state],
            read=rename_symbols(rule.read),
            next=rule.next and states[rule.next],
            write=rename_symbols(rule.write),
        )
        for rule in machine.rules
    ]
    final_states = {
        verdict: [states[old] for old in getattr(machine, verdict)]
        for verdict in ("accept", "reject", "halt")
    }
    renamed = machine.replace(
        **final_states,
        rules=rules,
        start=states[machine.start],
        blank=symbols[machine.blank],
        symbols=rename_symbols(machine.symbols),
        queries=[Query(states[old], oracle) for old, oracle in machine.queries if old in states],
        input=input,
        input_alphabet=(),
        input_pattern=None,
        tests=(),
    )
    return renamed, input
