"""Random machines of a given size."""

from itertools import product
from random import Random

from tmagent.errors import InputError
from tmagent.machine.model import MAX_RULES, MAX_SYMBOLS, MAX_TAPES, MOVES, Machine, Rule


def random_machine(
    states: int,
    symbols: int = 2,
    tapes: int = 1,
    *,
    seed: int | str = 0,
    halts: bool = True,
    irregular: bool = False,
) -> Machine:
    """Return a random machine with states q0, q1, ... and symbols 0 (the blank), 1, ...

    >>> machine = random_machine(5, 2, seed=1)
    >>> len(machine.states), len(machine.rules)
    (6, 10)

    Args:
        states: The number of states that have rules.
        symbols: The number of symbols, with the blank.
        tapes: The number of tapes.
        seed: The same seed and arguments give the same machine.
        halts: Whether it has one more state, `halt`.
        irregular: If false, there is a rule for each state and combination of symbols, and it
            moves left or right. If true, rules also stay, keep the symbol that was read and read
            wildcards, and there are gaps and missing rules.

    Raises:
        InputError: A size is below 1, or the machine would exceed a limit.
    """
    if min(states, symbols, tapes) < 1:
        raise InputError("a random machine needs at least one state, one symbol and one tape")
    if tapes > MAX_TAPES or symbols > MAX_SYMBOLS or states * symbols**tapes > MAX_RULES:
        cause = f"a random machine of {states:,} states, {symbols:,} symbols and {tapes:,} tape(s)"
        limits = f"{MAX_RULES:,} rules, {MAX_SYMBOLS:,} symbols and {MAX_TAPES} tapes"
        raise InputError(f"{cause} is too large; the limits are {limits}")
    random = Random(seed)
    state_names = [f"q{index}" for index in range(states)]
    alphabet = [str(index) for index in range(symbols)]
    halt = ["halt"] if halts else []
    targets = state_names + halt
    moves = MOVES if irregular else MOVES[::2]
    rules = []
    for state in state_names:
        reads = _draw_patterns(random, alphabet, tapes) if irregular else None
        for read in reads or product(alphabet, repeat=tapes):
            is_gap = irregular and random.random() < 0.1
            # After a wildcard, only keeping makes the step depend on the symbol read.
            keep_flags = [
                irregular and random.random() < (0.2 if symbol else 0.6) for symbol in read
            ]
            write = tuple(None if keep else random.choice(alphabet) for keep in keep_flags)
            move = tuple(random.choices(moves, k=tapes))
            rules.append(Rule(state, read, None if is_gap else random.choice(targets), write, move))
    return Machine(
        name=f"random {seed}",
        tapes=tapes,
        start=state_names[0],
        rules=tuple(rules),
        halt=tuple(halt),
        blank=alphabet[0],
        symbols=tuple(alphabet[1:]),
    )


def _draw_patterns(
    random: Random, alphabet: list[str], tape_count: int
) -> list[tuple[str | None, ...]]:
    """Return the patterns that one state reads, at least one.

    Tapes turn into wildcards in one order, so rules that overlap are never equally specific.
    """
    order = random.sample(range(tape_count), tape_count)
    density = random.uniform(0.1, 1)
    reads: list[tuple[str | None, ...]] = []
    for wildcard_count in range(tape_count + 1):
        choices = [
            [None] if tape in order[:wildcard_count] else alphabet for tape in range(tape_count)
        ]
        reads += product(*choices)
    chosen = [read for read in reads if random.random() < (density if any(read) else 0.7)]
    return chosen or [random.choice(reads)]
