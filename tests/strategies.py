"""Random machines for property tests."""

from hypothesis import strategies as st

from tmagent.errors import InputError
from tmagent.machine.model import MOVES, Machine, Rule


def random_machine(random, tape_count):
    """Return a machine with stays, wildcards and gaps that rarely ends at once."""
    states = [f"q{index}" for index in range(random.randint(1, 5))]
    symbols = ["_", *"abcd"[: random.randint(1, 4)]]

    def draw_pattern(wildcard_probability):
        pattern = (random.choice(symbols) for _ in range(tape_count))
        return tuple(
            None if random.random() < wildcard_probability else symbol for symbol in pattern
        )

    def draw_rule(state, read):
        if random.random() < 0.02:
            return Rule(state, read, None, (None,) * tape_count, ("S",) * tape_count)
        target = random.choice(["yes", "no"] if random.random() < 0.04 else states)
        moves = tuple(random.choices(MOVES, [3, 1, 3], k=tape_count))
        return Rule(state, read, target, draw_pattern(0.25), moves)

    candidates = [
        draw_rule(state, (None,) * tape_count) for state in states if random.random() < 0.9
    ]
    candidates += [
        draw_rule(state, draw_pattern(0.3))
        for state in states
        for _ in range(len(symbols) * tape_count)
    ]
    machine = Machine(
        start="q0", tapes=tape_count, rules=(), accept=("yes",), reject=("no",), symbols=symbols[1:]
    )
    for candidate in candidates:
        try:
            machine = machine.replace(rules=(*machine.rules, candidate))
        except InputError:
            continue  # it conflicts with an earlier rule
    return machine.replace(input="".join(random.choices(symbols, k=random.randint(0, 12))))


def machines(max_tapes=3):
    """Return a hypothesis strategy for machines with 1 to `max_tapes` tapes."""
    return st.builds(random_machine, st.randoms(use_true_random=True), st.integers(1, max_tapes))
