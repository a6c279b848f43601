"""Reducing a machine to one tape, and encoding it for `universal`."""

from random import Random

import pytest

import tmagent
from tmagent import encode_for_universal, load, parse, random_machine, reduce_to_one_tape
from tmagent.errors import InputError
from tmagent.machine.reference import Interpreter

pytestmark = pytest.mark.filterwarnings("ignore:on one tape")


def run_reference(machine, text, max_steps):
    run = Interpreter(machine, text)
    return run.run(max_steps), machine.join_symbols(run.tapes[0])


def iter_halting_runs(count, state_count, symbol_count, tape_count, min_steps=3):
    """Yield random machines that end within 20 steps, with an input and the expected result."""
    for seed in range(10_000):
        random = Random(seed)
        machine = random_machine(
            state_count, symbol_count, tape_count, seed=seed, irregular=bool(seed % 2)
        )
        final_verdict = random.choice(["accept", "reject", "halt"])
        machine = machine.replace(
            **{"halt": (), final_verdict: machine.halt},
            stuck=random.choice(["accept", "reject", "halt"]),
            left_end=random.choice([None, None, "stay", "reject"]) if count > 10 else None,
        )
        text = "".join(random.choices(machine.alphabet, k=random.randrange(5)))
        run = Interpreter(machine, text)
        if run.run(20) != "limit" and run.steps >= min_steps:
            yield machine, text, (run.verdict, machine.join_symbols(run.tapes[0]))
            count -= 1
            if not count:
                return
    pytest.fail("too few of the random machines halt")


@pytest.mark.parametrize("left_end", ["stay", "reject"])
def test_one_way_tape_is_reduced_with_a_constant_overhead(left_end):
    for machine, text, _ in iter_halting_runs(40, 3, 3, 1, min_steps=1):
        machine = machine.replace(left_end=left_end)
        expected = run_reference(machine, text, 50)
        reduced = reduce_to_one_tape(machine)
        assert (reduced.tapes, reduced.left_end) == (1, None)
        assert len(reduced.rules) < 5 * len(machine.rules) + 10
        if expected[0] != "limit":
            assert run_reference(reduced, text, 250) == expected


@pytest.mark.parametrize("tape_count", [2, 3])
def test_one_tape_gives_the_same_verdict_and_first_tape(tape_count):
    for machine, text, expected in iter_halting_runs(12, 3, 5 - tape_count, tape_count):
        reduced = reduce_to_one_tape(machine)
        assert reduced.tapes == 1
        assert run_reference(reduced, text, 100_000) == expected


def test_one_tape_reduction_preserves_nondeterminism():
    reduced = reduce_to_one_tape(load("contains_square"))
    verdicts = [tmagent.run(reduced, text, engine="numpy").verdict for text in ("aa", "ab")]
    assert verdicts == ["accept", "reject"]


def test_a_binary_machine_needs_no_block_encoding():
    encoding = encode_for_universal(load("binary_inc"))
    assert encoding.input.endswith(":1011")
    assert run_reference(load("universal"), encoding.input, 10_000) == ("accept", "1100")


def test_other_symbols_are_encoded_as_blocks():
    machine = parse("q a -> q b R\nq b -> q _ R\nq c -> halt a L")
    encoding = encode_for_universal(machine, "abcb")
    verdict, tape = run_reference(load("universal"), encoding.input, 100_000)
    assert (verdict, encoding.decode_tape(tape)) == ("halt", "b_ab")


@pytest.mark.slow
@pytest.mark.parametrize(("count", "symbol_count", "tape_count"), [(10, 5, 1), (8, 2, 2)])
def test_universal_gives_the_results_of_random_machines(count, symbol_count, tape_count):
    for machine, text, expected in iter_halting_runs(count, 2, symbol_count, tape_count):
        encoding = encode_for_universal(machine, text)
        result = tmagent.run("universal", encoding.input, max_steps=0, engine="native")
        assert result.engine == "native"
        assert (result.verdict, encoding.decode_tape(result.tape)) == expected


@pytest.mark.parametrize(
    ("convert", "name", "message"),
    [
        (reduce_to_one_tape, "product", "calls an oracle"),
        (encode_for_universal, "product", "calls an oracle"),
        (encode_for_universal, "contains_square", "nondeterministic"),
    ],
)
def test_unsupported_machines_are_refused(convert, name, message):
    with pytest.raises(InputError, match=message):
        convert(load(name))


@pytest.mark.slow
def test_convert_writes_files_that_run(cli):
    cli("convert", "palindrome_two_tapes", "--one-tape", "-o", "one.tm")
    assert cli.json("test", "one.tm")["summary"]["passed"] == 1
    cli("convert", "binary_inc", "--universal", "--input", "111", "-o", "input.txt")
    assert cli.json("run", "universal", "--input-file", "input.txt")["tapes"][0] == list("1000")
