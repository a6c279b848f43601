"""`random_machine`."""

import pytest

import tmagent
from tmagent.machine.random import random_machine


def test_regular_machine_has_every_rule_and_is_determined_by_its_seed():
    machine = random_machine(5, 3, 2, seed=4)
    assert len({(rule.state, rule.read) for rule in machine.rules}) == 5 * 3**2
    assert (len(machine.states), machine.alphabet, machine.tapes) == (6, ("0", "1", "2"), 2)
    assert machine == random_machine(5, 3, 2, seed=4)
    assert machine.rules != random_machine(5, 3, 2, seed=5).rules


@pytest.mark.parametrize("tapes", [1, 3])
def test_irregular_machines_keep_their_size_and_cover_every_kind_of_rule(tapes):
    machines = [random_machine(3, 2, tapes, seed=n, halts=False, irregular=True) for n in range(20)]
    assert {(len(machine.states), len(machine.alphabet)) for machine in machines} == {(3, 2)}
    rules = [rule for machine in machines for rule in machine.rules]
    assert {rule.next for rule in rules} == {"q0", "q1", "q2", None}
    for tape in range(tapes):
        for part, values in (
            ("read", {"0", "1", None}),
            ("write", {"0", "1", None}),
            ("move", "LSR"),
        ):
            assert {getattr(rule, part)[tape] for rule in rules} == set(values)


@pytest.mark.parametrize("size", [(0, 2, 1), (2, 2, 0), (10**6, 2, 1), (2, 9, 10**9)])
def test_impossible_sizes_are_refused(size):
    with pytest.raises(tmagent.InputError, match="random machine"):
        random_machine(*size)
