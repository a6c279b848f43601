"""Engines, the schema, and what a stored run remembers of them."""

import numpy as np
import pytest
from hypothesis import given, settings
from strategies import machines

import tmagent
from tmagent.machine.model import MOVES
from tmagent.machine.reference import Interpreter, TransitionTable

BINARY_INC = tmagent.compile("binary_inc")


class SymbolicEngine(tmagent.Engine):
    """Takes steps from the names in a context, and counts its calls."""

    name = "symbolic"
    call_count = 0

    def __call__(self, ids, carry):
        self.call_count += 1
        context = self.schema.context(ids)
        step = TransitionTable(self.schema.machine).get_transition(context.state, context.read)
        action = tmagent.Action(None)
        if step:
            reads = []
            for tape, cells in enumerate(context.cells):
                cells = list(cells)
                offset = context.heads[tape] - context.starts[tape]
                cells[offset] = step.write[tape]
                reads.append(cells[offset + MOVES.index(step.move[tape]) - 1])
            action = tmagent.Action(*step, tuple(reads))
        self.schema.put(ids, action)
        return 0


@pytest.mark.parametrize(
    "context",
    [{}, {"window": 3}, {"window": 2, "policy": "lazy"}, {"window": 3, "encoding": "paper"}],
)
@settings(max_examples=15)
@given(machine=machines())
def test_schema_names_everything_a_step_needs(machine, context):
    reference = Interpreter(machine)
    verdict = reference.run(30)
    result = tmagent.run(machine, engine=SymbolicEngine(), max_steps=30, **context)
    assert result.verdict == verdict
    assert result.steps == reference.steps
    assert result.tapes == reference.tapes


def test_engine_is_called_once_per_step():
    with tmagent.start(BINARY_INC, "1011", engine=(engine := SymbolicEngine())) as agent:
        while agent.peek_step():
            agent.context()
            agent.advance()
    assert engine.call_count == agent.steps == 8


def make_constant_engine(value):
    def write_step(ids, carry):
        ids[BINARY_INC.schema().output_addresses] = 1, value, 0, 0, 0
        return 0

    return write_step


@pytest.mark.parametrize(
    ("engine", "message"),
    [
        (lambda ids, carry: 2, "returned 2"),
        (lambda ids, carry: -1, "returned -1"),
        (lambda ids, carry: None, "returned None"),
        (lambda ids, carry: 1, "gave no step 1"),
        (lambda ids, carry: 0, "no valid applies"),
        (make_constant_engine(99), "no valid state"),
        (make_constant_engine(-1), "no valid state"),
    ],
)
def test_invalid_engine_output_is_an_error(engine, message):
    with pytest.raises(tmagent.WeightsError, match=message):
        tmagent.run(BINARY_INC, engine=engine)


@pytest.mark.parametrize("options", [{}, {"engine": "native"}, {"tape": "vector"}, {"window": 2}])
@pytest.mark.parametrize("name", ["binary_inc", "palindrome_two_tapes", "next_prime"])
def test_order_of_rule_tokens_does_not_matter(name, options):
    program = tmagent.compile(name, window=options.get("window"))
    shuffled = np.random.default_rng(0).permutation(program.tensors()["rule_tokens"])
    result = tmagent.run(program.edited({"rule_tokens": shuffled}), **options)
    expected = tmagent.run(name)
    assert result.verdict == expected.verdict
    assert result.steps == expected.steps
    assert result.tapes == expected.tapes


def test_retrieval_follows_edited_condition():
    program = tmagent.compile(tmagent.parse("symbols: 1\na 0 -> accept 0 S"))
    tokens = program.tensors()["rule_tokens"].copy()
    tokens[0, program.layout["symbol"]] = program.network.symbol_codes[program.symbols.index("1")]
    edited = program.edited({"rule_tokens": tokens})
    assert [tmagent.run(edited, input).verdict for input in "01"] == ["reject", "accept"]


def test_run_of_custom_engine_needs_that_engine_to_resume(tmp_path):
    url = f"sqlite:{tmp_path}/r.db"
    tmagent.run("bb3", tape=url, engine=SymbolicEngine(), max_steps=4)
    with pytest.raises(tmagent.InputError, match="taken by 'symbolic'"):
        tmagent.resume(url)
    assert tmagent.resume(url, engine=SymbolicEngine()).verdict == "halt"
    assert tmagent.resume(url).engine == "symbolic"


def test_single_row_decodes_like_a_batch():
    duplicate_codes = BINARY_INC.tensors()["symbol_codes"][[0, 0, 2]]
    for program in BINARY_INC, BINARY_INC.edited({"symbol_codes": duplicate_codes}):
        schema = program.schema()
        rng = np.random.default_rng(0)
        rows = np.zeros((300, program.layout.width), np.float32)
        for readout in schema.frame.readouts:
            rows[:, readout.slot] = rng.choice(readout.codebook, len(rows))
        rows[rows == 0] = -0.0
        rows[100:] += rng.choice(
            [0, 0.1, 0.3, np.nan], (200, rows.shape[1]), p=[0.9, 0.06, 0.03, 0.01]
        )
        batch_ids = schema.allocate_ids(300)
        single_ids = schema.allocate_ids(300)
        carry = np.zeros((2, 0))
        statuses = schema.decode(rows, batch_ids, carry).tolist()
        assert [
            schema.decode(*pair, carry) for pair in zip(rows, single_ids, strict=True)
        ] == statuses
        assert np.array_equal(single_ids, batch_ids) and set(statuses) == {0, 1}


@pytest.mark.parametrize(
    ("engine", "message"),
    [("fast", "unknown engine 'fast'"), (3, "unknown engine 3"), (SymbolicEngine, "an instance")],
)
def test_invalid_engine_option_is_rejected(engine, message):
    with pytest.raises(tmagent.InputError, match=message):
        tmagent.run(BINARY_INC, engine=engine)


def test_six_policy_is_accepted_only_without_a_window():
    assert tmagent.run(BINARY_INC, policy="six").context_tokens == 6
    with pytest.raises(tmagent.InputError, match="takes no window"):
        tmagent.run(BINARY_INC, policy="six", window=2)
