"""Machines to time. The random ones come from a seed that `--seed` changes."""

import random
from itertools import product
from pathlib import Path
from typing import NamedTuple

import tmagent
from tmagent import Machine, Rule

BB5 = "1RB1LC_1RC1RB_1RD0LE_1LA1LD_1RZ0LA"


class Case(NamedTuple):
    """A machine to time."""

    name: str
    machine: Machine
    step_limit: int  # some machines halt before it


def create_random_machine(
    state_count: int, symbol_count: int, tape_count: int, seed: int
) -> Machine:
    """Return a machine with a rule for every condition, so that it never halts."""
    rng = random.Random(seed)
    alphabet = ["_", *(chr(ord("A") + index) for index in range(symbol_count - 1))]
    rules = [
        Rule(
            f"q{state}",
            read,
            f"q{rng.randrange(state_count)}",
            tuple(rng.choices(alphabet, k=tape_count)),
            tuple(rng.choices("LR", k=tape_count)),
        )
        for state in range(state_count)
        for read in product(alphabet, repeat=tape_count)
    ]
    return Machine(start="q0", tapes=tape_count, rules=tuple(rules))


def create_five_state_strings(count: int, seed: int) -> list[str]:
    """Return machines as in bbchallenge's database: one transition is undefined, and halts."""
    rng = random.Random(seed)
    choices = ["".join(parts) for parts in product("01", "LR", "ABCDE")]
    strings = []
    for _ in range(count):
        transitions = ["1RB", *rng.choices(choices, k=9)]
        transitions[rng.randrange(1, 10)] = "---"
        strings.append(
            "_".join(transitions[index] + transitions[index + 1] for index in range(0, 10, 2))
        )
    return strings


def create_six_token_cases(seed: int) -> list[Case]:
    """Return small machines that each stress another part of a step."""
    digits = "".join(random.Random(seed).choices("01", k=10**6))
    return [
        Case("BB(5)", tmagent.load(BB5), 50_000_000),
        Case("10,000 states", create_random_machine(10_000, 2, 1, seed), 10_000_000),
        Case("30 symbols", create_random_machine(20, 30, 1, seed), 10_000_000),
        Case("10⁶ input symbols", tmagent.load("binary_inc").replace(input=digits), 10**7),
        Case(
            "wildcards", tmagent.load("palindrome").replace(input=_create_palindrome(digits)), 10**7
        ),
    ]


def create_program_cases(seed: int) -> list[Case]:
    """Return compiled Python programs, with inputs that take over ten million steps."""
    numbers = " ".join(map(str, random.Random(seed).choices(range(10**6), k=300)))
    machines = {
        "sudoku": tmagent.load("sudoku"),
        "sort": tmagent.load("sort").replace(input=numbers),
        "primes": tmagent.load(Path(__file__).with_name("primes.py")).replace(input="3000"),
    }
    return [Case(name, machine, 20_000_000) for name, machine in machines.items()]


def _create_palindrome(digits: str) -> str:
    letters = [symbol for symbol in tmagent.load("palindrome").input if symbol != "_"]
    half = "".join(sorted(set(letters))[int(digit)] for digit in digits[:2000])
    return half + half[::-1]
