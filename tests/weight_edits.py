"""Random exact edits of small machines' weights, on which the solver and enumeration must agree.

Run this file with a number of edits to print how often each pair of outcomes occurs.
"""

import random
import sys
import time
from collections import Counter

import numpy as np
from strategies import random_machine

import tmagent
from tmagent.verification.all_machines import build_all_machines_space
from tmagent.verification.contexts import build_context_spaces
from tmagent.verification.symbolic.circuit import InconclusiveError
from tmagent.verification.symbolic.prover import find_counterexample

MAX_CONTEXTS = 6000


def draw_program(generator):
    """Return a small program, and whether to verify it for all machines of its size."""
    while True:
        kind = generator.choices(["one tape", "two tapes", "window", "all"], [5, 2, 2, 1])[0]
        machine = random_machine(generator, 2 if kind == "two tapes" else 1)
        if kind == "all":
            machine = tmagent.random_machine(1, 2, seed=generator.randrange(100))
        window = generator.choice([1, 2]) if kind == "window" else None
        program = tmagent.compile(machine, window=window)
        if sum(space.count for space in build_context_spaces(program)) <= MAX_CONTEXTS:
            return program, kind == "all"


def edit_entry(generator, program, name):
    """Zero, negate, scale or shift one entry of a tensor. Half of the entries chosen are not 0."""
    tensor = program.tensors()[name].copy()
    non_zero = np.flatnonzero(tensor)
    if len(non_zero) and generator.random() < 0.5:
        tensor.flat[generator.choice(non_zero)] *= generator.choice([0, -1, 2, 0.5])
    elif tensor.size:
        step = generator.choice([1, np.abs(tensor).max()])
        tensor.flat[generator.randrange(tensor.size)] += generator.choice([-1, 1]) * step
    return {name: tensor}


def insert_unit(generator, program):
    """Replace a unit of a ReLU layer with one that fires on a random conjunction of features."""
    layer = generator.choice(["move", "resolve"])
    names = [f"{layer}.{part}" for part in ("input", "bias", "output")]
    inputs, bias, outputs = (program.tensors()[name].copy() for name in names)
    unit = generator.randrange(len(bias))
    features = generator.sample(range(len(inputs)), generator.randint(1, 5))
    inputs[:, unit] = outputs[unit] = 0
    inputs[features, unit] = generator.choices([-1, 1], k=len(features))
    bias[unit] = 1 - len(features)
    outputs[unit, generator.randrange(len(inputs))] = generator.choice([-2, -1, 1, 2])
    return dict(zip(names, (inputs, bias, outputs), strict=True))


def compare_methods(seed):
    """Return the statuses that enumeration and the solver give for the edit with this `seed`."""
    generator = random.Random(seed)
    program, all_machines = draw_program(generator)
    # Edits of a machine's own tokens and codes do not concern other machines.
    names = sorted(program.model.tensors() if all_machines else program.tensors())
    for _ in range(generator.choice([1, 1, 1, 2, 3])):
        if generator.random() < 0.1:
            program = program.edited(insert_unit(generator, program))
        else:
            program = program.edited(edit_entry(generator, program, generator.choice(names)))
    enumerated = tmagent.verify(program, all_machines=all_machines, engine="numpy")
    assert enumerated.method == "enumeration"
    spaces = (
        [build_all_machines_space(program, 1, 0)] if all_machines else build_context_spaces(program)
    )
    status = "proved"
    for space in spaces:
        try:
            if find_counterexample(space, time.monotonic() + 600):
                return enumerated.status, "failed"
        except InconclusiveError:
            status = "inconclusive"
    return enumerated.status, status


if __name__ == "__main__":
    outcomes = Counter(map(compare_methods, range(int(sys.argv[1]))))
    for (enumerated_status, solver_status), count in sorted(outcomes.items()):
        print(f"enumeration {enumerated_status}, solver {solver_status}: {count}")
