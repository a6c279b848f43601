"""`verify` proves correct weights by enumeration, and finds wrong ones."""

from itertools import product

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from strategies import machines

import tmagent
from tmagent.compiler.schema import Action
from tmagent.engines.weights import create_kernel_engines
from tmagent.machine.reference import Interpreter
from tmagent.transformer.forward import iter_activations
from tmagent.transformer.frame import find_closest_code
from tmagent.transformer.last_rows import compute_last_rows
from tmagent.transformer.precision import ROUNDINGS
from tmagent.verification.contexts import ContextSpace
from tmagent.verification.proof import verify

ONE_TAPE_MACHINES = [
    name
    for name in tmagent.bundled_names()
    if (machine := tmagent.load(name)).tapes == 1 and not machine.left_end
]
PARTIAL_MACHINE = "accept: yes\na 0 -> a 1 R\na 1 -> yes 1 S\n"  # no rule for a blank
NONDETERMINISTIC_MACHINE = "nondeterministic: yes\naccept: yes\na 1 -> a 1 R\na 1 -> yes _ S\n"
INC = tmagent.compile("binary_inc")


def build_counter(state_count, symbol_count):
    rules = []
    for state, symbol in product(range(state_count), range(symbol_count)):
        next_state = f"q{(state + symbol) % state_count}"
        write = f"s{(state + 1) % symbol_count}"
        rules.append((f"q{state}", (f"s{symbol}",), next_state, (write,), ("LR"[symbol % 2],)))
    return tmagent.Machine(start="q0", blank="s0", rules=rules)


@pytest.mark.parametrize("name", ONE_TAPE_MACHINES)
def test_proves_every_bundled_one_tape_machine(name):
    machine = tmagent.load(name)
    result = verify(name)
    state_count = len(machine.states) - len(machine.final_states)
    symbol_count = len(result.alphabet)
    assert (result.status, result.method) == ("proved", "enumeration")
    assert result.contexts == state_count * symbol_count * (symbol_count + 1) * 2 * symbol_count
    assert (result.margin, result.error, result.rules_met) == (256, 0, result.rules)


@pytest.mark.parametrize("tensor", sorted(INC.tensors().keys() - {"no_rule_token"}))
def test_damage_to_any_tensor_fails(tensor):
    damaged = INC.edited({tensor: 0})
    result = verify(damaged)
    assert result.status == "failed"
    assert result.counterexample.expected != result.counterexample.got


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"encoding": "paper"}, {"window": 3}])
def test_samples_find_damage_to_any_matrix(options):
    program = tmagent.compile("binary_inc", **options)
    for name in program.model.tensors():
        result = verify(program.edited({name: 0}), max_contexts=400, method="sampling")
        assert result.status == "failed", name


@settings(max_examples=20)
@given(machines(max_tapes=2))
def test_every_context_of_a_run_is_enumerated(machine):
    program = tmagent.compile(machine)
    contexts = ContextSpace(program)
    assume(contexts.count <= 20_000)
    embedded = (contexts.schema.embed(*batch) for batch in contexts.iter_batches(777))
    enumerated = {context.tobytes() for batch in embedded for context in batch}
    assert len(enumerated) == contexts.count
    with tmagent.start(program, engine="numpy", max_steps=30) as agent:
        while agent.verdict is None:
            assert agent.context().tobytes() in enumerated
            agent.advance()


@pytest.mark.parametrize(
    ("window", "policy"), [(1, "fixed"), (2, "fixed"), (1, "lazy"), (2, "lazy")]
)
def test_every_context_of_a_window_is_enumerated_once(window, policy):
    contexts = ContextSpace(tmagent.compile("bb3", window=window), policy)
    ids, carry = map(np.concatenate, zip(*contexts.iter_batches(5000), strict=True))
    assert len(ids) == len({row.tobytes() for row in ids}) == contexts.count
    enumerated = {hash(context.tobytes()) for context in contexts.schema.embed(ids, carry)}
    for input in ("", "0110101", "1111"):
        with tmagent.start(contexts.program, input, policy=policy, max_steps=20) as agent:
            while agent.verdict is None:
                assert hash(agent.context().tobytes()) in enumerated
                agent.advance()


def test_examples_are_every_context_with_the_reference_step():
    space = ContextSpace(tmagent.compile(tmagent.parse(PARTIAL_MACHINE)))
    examples = dict(space.iter_examples())
    assert len(examples) == space.count == 3 * 4 * 6
    for context, action in examples.items():
        expected_actions = {
            "_": Action(None),
            "0": Action("a", ("1",), ("R",), context.cells[0][2:]),
            "1": Action("yes", ("1",), ("S",), ("1",)),
        }
        assert action == expected_actions[context.read[0]]


def test_a_small_window_is_proved():
    result = verify("bb2", window=1, engine="numpy")
    assert (result.status, result.contexts) == ("proved", 2 * 3 * 4 * 4 + 2 * 2 * 2**4)
    assert verify("bb2", window=5, max_contexts=20, method="enumeration").status == "sampled"


def test_attention_chooses_the_rule_only_with_a_window():
    def verify_without_matching(window):
        program = tmagent.compile("bb2", window=window)
        query = program.tensors()["transition.query"].copy()
        query[program.layout["state"]] = query[program.layout["symbol"]] = 0
        return verify(program.edited({"transition.query": query}), engine="numpy").status

    assert verify_without_matching(None) == "proved"
    assert verify_without_matching(1) == "failed"


@settings(max_examples=15)
@given(machines(), st.sampled_from([2, 7, None]), st.sampled_from(["compact", "paper"]))
def test_samples_of_random_machines_pass(machine, window, encoding):
    result = verify(machine, window=window, encoding=encoding, max_contexts=30, method="sampling")
    assert (result.status, result.method) == ("sampled", "sampling")
    assert result.right == result.contexts > 0


@pytest.mark.slow
def test_edited_weights_that_are_proved_run_correctly():
    random = np.random.default_rng(0)
    statuses = []
    for _ in range(80):
        name = random.choice(sorted(INC.tensors()))
        tensor = INC.tensors()[name].copy()
        tensor.flat[random.integers(tensor.size)] += random.choice([-1, -0.1, 0.1, 1, 300])
        program = INC.edited({name: tensor})
        statuses.append(verify(program).status)
        if statuses[-1] != "proved":
            continue
        for _ in range(8):
            text = "".join(random.choice(list("0011_"), random.integers(8)))
            reference = Interpreter(program.machine, text)
            result = tmagent.run(program, text, engine="numpy")
            assert (result.verdict, result.tapes) == (reference.run(99), reference.tapes)
    assert {"proved", "failed"} == set(statuses)


@settings(max_examples=10)
@given(machines(max_tapes=2), st.sampled_from([None, 3]))
def test_last_rows_equal_the_forward_pass_or_are_none(machine, window):
    program = tmagent.compile(machine, window=window)
    contexts = ContextSpace(program)
    for batch in contexts.sample_batches(20, 20, 0):
        embedded = contexts.schema.embed(*batch)
        activations = list(iter_activations(program.model, embedded))
        outputs, scores = compute_last_rows(program.model, embedded.copy(order="F"))
        assert np.array_equal(outputs, activations[-1].residual[:, -1])
        expected = [layer.scores[..., -2:, :] for layer in activations if layer.scores is not None]
        assert all(map(np.array_equal, scores, expected, strict=True))
        assert compute_last_rows(program.model.edited({"copy.query": 0}), embedded) is None


def test_an_edit_that_does_not_matter_is_still_proved():
    result = verify(INC.edited({"copy.query": INC.tensors()["copy.query"] / 32}))
    assert (result.status, result.margin) == ("proved", 8)
    assert 0 < result.error < 0.01


def test_a_rule_where_none_applies_fails():
    program = tmagent.compile(tmagent.parse(PARTIAL_MACHINE))
    token = program.tensors()["no_rule_token"].copy()
    token[0, program.layout["rank"]] = 100
    token[0, program.layout["applies"]] = 1
    case = verify(program.edited({"no_rule_token": token})).counterexample
    assert (case.state, case.read, case.rule_token) == ("a", ("_",), None)
    assert (case.expected, case.got["applies"]) == ({"applies": "no"}, "yes")


def test_a_drifting_position_fails():
    program = tmagent.compile("bb2", encoding="paper")
    drifting = program.edited({"move.output": program.tensors()["move.output"] * (1 + 1e-9)})
    assert "position" in verify(drifting).counterexample.problem


def test_several_tapes_are_enumerated_or_sampled():
    assert verify("palindrome_two_tapes").status == "proved"
    result = verify("universal", max_contexts=2000, method="enumeration")
    assert (result.status, result.contexts, result.rules_met) == ("sampled", 2000, result.rules)
    assert result == verify("universal", max_contexts=2000, method="enumeration")


def test_a_machine_that_starts_in_a_final_state_has_no_contexts():
    machine = tmagent.Machine(start="done", halt=("done",), rules=())
    assert (verify(machine).status, verify(machine).contexts) == ("proved", 0)
    assert verify(machine, encoding="paper").contexts == 0


class RuleApplyingEngine(tmagent.Engine):
    """Applies the rule that was retrieved, but moves wrongly in the state `faulty_state`."""

    def __init__(self, faulty_state=None):
        self.faulty_state = faulty_state

    def __call__(self, ids, carry):
        context = self.schema.context(ids)
        if (rule := context.rule) is None:
            self.schema.put(ids, Action(None))
            return 0
        write = rule.write[0] or context.read[0]
        move = "S" if context.state == self.faulty_state else rule.move[0]
        next_read = {"L": context.cells[0][0], "S": write, "R": context.cells[0][2]}[move]
        self.schema.put(ids, Action(rule.next, (write,), (move,), (next_read,)))
        return 0


def test_any_engine_is_proved_or_refuted():
    result = verify(tmagent.parse(PARTIAL_MACHINE), engine=RuleApplyingEngine())
    assert (result.status, result.engines) == ("proved", ("custom",))
    assert (result.margin, result.error, result.dtype) == (None, None, None)
    case = verify("bb3", engine=RuleApplyingEngine("B")).counterexample
    assert (case.state, case.engine, case.got["move"]) == ("B", "custom", "S")
    assert verify("bb3", engine=lambda ids, carry: 1).status == "failed"


@pytest.mark.parametrize(
    ("status", "message"), [(0, "no valid"), (2, "returned 2"), (None, "None")]
)
def test_an_engine_is_not_shown_the_answer_and_is_validated(status, message):
    with pytest.raises(tmagent.WeightsError, match=message):
        verify("bb3", engine=lambda ids, carry: status)


def test_the_type_that_was_checked_is_named(cli, tmp_path):
    tmagent.save_weights(INC, tmp_path / "w.npz")
    with np.load(tmp_path / "w.npz") as file:
        halves = {
            name: array.astype(np.float16) if array.dtype == np.float32 else array
            for name, array in file.items()
        }
    np.savez(tmp_path / "half.npz", **halves)
    output = cli("verify", "binary_inc", "--weights", "half.npz").stdout
    assert (
        "computed in float32" in output and "holds float16, and that type was NOT checked" in output
    )
    result = cli.json("verify", "binary_inc", "--weights", "w.npz", "--engine", "numpy")
    assert (result["dtype"], result["engines"]) == ("float32", ["numpy"])


def test_command_reports_a_proof_a_sample_and_a_counterexample(cli, tmp_path):
    result = cli.json("verify", "bb5")
    assert (result["status"], result["contexts"], result["alphabet"]) == ("proved", 120, ["0", "1"])
    assert result["method"] == "enumeration"
    sampled = cli("verify", "bb5", "--encoding", "paper", "--max-contexts", 100).stdout
    assert sampled.startswith("sampled") and "proved" not in sampled
    tokens = INC.tensors()["rule_tokens"].copy()
    tokens[0, INC.layout["move"]] = 1, 0, 0
    tmagent.save_weights(INC.edited({"rule_tokens": tokens}), tmp_path / "edited.npz")
    output = cli("verify", "binary_inc", "--weights", "edited.npz", status=1).stdout
    assert "state 'right', reading '0', rule token 0" in output
    assert "expected  next state 'right', write '0', move 'R'" in output
    assert "got       next state 'right', write '0', move 'L'" in output
    assert "right on 120 of 144 contexts (83.3%)" in output  # one condition of six
    assert "next state 100%, write 100%, move 83.3%" in output


def test_a_nondeterministic_machine_is_proved_for_each_choice():
    machine = tmagent.parse(NONDETERMINISTIC_MACHINE)
    result = verify(machine, engine="numpy")
    assert (result.status, result.alphabet) == ("proved", machine.alphabet)
    assert result.contexts == 2 * 3 * 4 * (1 + len(result.choices)) ** 3
    assert verify(tmagent.compile(machine).edited({"read.output": 0})).status == "failed"


@pytest.mark.parametrize(
    ("machine", "window", "dtype", "status"),
    [
        ("binary_inc", None, "float16", "proved"),
        ("binary_inc", None, "bfloat16", "proved"),
        ("bb2", 1, "bfloat16", "proved"),
        (build_counter(64, 16), None, "float16", "sampled"),
        (build_counter(64, 16), None, "bfloat16", "failed"),
        (build_counter(64, 32), None, "float16", "failed"),
        (build_counter(4, 31), None, "bfloat16", "sampled"),
        ("binary_inc", 32, "float16", "sampled"),
    ],
)
def test_narrow_dtypes_are_verified(machine, window, dtype, status):
    result = verify(machine, window=window, dtype=dtype, max_contexts=8 if window == 32 else 300)
    assert (result.status, result.dtype, result.engines) == (status, dtype, ("numpy",))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_types_round_and_load_as_in_torch(dtype, tmp_path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file, save_file

    random = np.random.default_rng(0)
    torch_dtype = getattr(torch, dtype)
    numbers = np.append(random.normal(size=999) * 1e3, np.arange(250, 4200)).astype(np.float32)
    assert (
        ROUNDINGS[dtype](numbers) == torch.tensor(numbers).to(torch_dtype).float().numpy()
    ).all()
    tmagent.save_weights(INC, path := tmp_path / "w.safetensors")
    converted = {
        name: tensor.to(torch_dtype) if tensor.is_floating_point() else tensor
        for name, tensor in load_file(path).items()
    }
    save_file(converted, path)
    loaded = tmagent.load_weights(path)
    assert all((loaded.tensors()[name] == tensor).all() for name, tensor in INC.tensors().items())
    assert (verify(loaded).stored_as, verify(loaded, dtype=dtype).status) == (dtype, "proved")


def test_a_large_codebook_gives_the_closest_code():
    random = np.random.default_rng(0)
    codebook = tmagent.compile(build_counter(3000, 1)).network.state_codes
    values = codebook[random.integers(3000, size=200)] + random.normal(0, 0.25, (200, 12))
    distances = np.linalg.norm(values[:, None] - codebook, axis=2)
    assert np.array_equal(find_closest_code(codebook, values), distances.argmin(axis=1))


def test_a_proof_on_the_saturated_kernel_fails_where_a_run_would_fall_back():
    program = tmagent.compile("bb2")
    tied = program.edited({"rule_tokens": program.tokens[1:] * (program.layout.basis("rank") == 0)})
    for weights, status in (program, "proved"), (tied, "failed"):
        [first] = create_kernel_engines(weights.schema(), saturated_only=True)
        first.recover = first._full = None  # so that no other kernel can answer
        assert verify(weights, engine=first).status == status
