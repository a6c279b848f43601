"""The first paper as printed, failing. docs/paper.md lists the repairs under the same numbers.

Where a fault can be put back into the working network by editing it, the test does that.
"""

import math

import numpy as np
import pytest

import tmagent
from tmagent.transformer.forward import forward, iter_activations

PROGRAM = tmagent.compile("binary_inc", encoding="paper")
INPUT, RULE, LEFT, RIGHT, CURRENT, NEXT = range(6)


def is_broken(program):
    try:
        return tmagent.run(program, "1011", max_steps=100).tape != "1100"
    except tmagent.WeightsError:
        return True


def test_the_repaired_network_works_and_has_the_printed_width():
    assert not is_broken(PROGRAM)
    assert PROGRAM.layout.width == 5 * (len(PROGRAM.states) + len(PROGRAM.symbols) + 10)


def test_1_the_current_token_takes_half_the_attention():
    key = PROGRAM.tensors()["transition.key"].copy()
    key[PROGRAM.layout["rank"]] = 0
    printed = PROGRAM.edited({"transition.key": key})
    context = tmagent.start(PROGRAM).context()
    attention = list(iter_activations(printed.model, context))[1].attention[0, CURRENT]
    assert attention[[RULE, CURRENT]].tolist() == [0.5, 0.5]
    assert is_broken(printed)


def test_2_layer_2_writes_over_what_layer_3_reads():
    layout = PROGRAM.layout
    output = PROGRAM.tensors()["transition.output"].copy()
    output[:, layout["write"]] = output[:, layout["new.write"]]
    assert is_broken(PROGRAM.edited({"transition.output": output}))


def test_3_the_selector_is_not_0_or_1_and_sines_go_negative():
    tokens = PROGRAM.tensors()["rule_tokens"].copy()
    tokens[:, PROGRAM.layout["move"]] *= np.array([-1, 0, 1]) / 2 + 1
    assert is_broken(PROGRAM.edited({"rule_tokens": tokens}))

    busy_beaver = tmagent.compile("bb3", encoding="paper")  # it goes left of its first cell
    only_positive = np.maximum(busy_beaver.tensors()["move.output"], 0)
    assert tmagent.verify(busy_beaver, max_contexts=200).status == "sampled"
    assert tmagent.verify(busy_beaver.edited({"move.output": only_positive})).status == "failed"


def test_4_two_visits_of_a_cell_get_the_same_score():
    program = tmagent.compile("bb4", encoding="paper", window=8)
    period = 100_000 / math.pi
    recency = (1 - math.cos(1 / period)) * (math.cos(1 / period) - math.cos(3 / period))
    key = program.tensors()["read.key"].copy()
    key[program.layout["age"]] *= recency * program.network.encoding.position_gain
    printed = program.edited({"read.key": key})
    with tmagent.start(program) as agent:
        agent.advance(1)  # the second step returns to the cell that the first wrote
        context = agent.context()
    repaired, tied = (
        list(iter_activations(variant.model, context))[3].attention
        for variant in (program, printed)
    )
    assert repaired[0, -2].max() == 1 and tied[0, -2].max() <= 0.5


def test_5_the_next_cell_depends_on_a_move_that_is_not_yet_known():
    agent = tmagent.start(PROGRAM)
    attended = set()
    while agent.peek_step():
        read = list(iter_activations(PROGRAM.model, agent.context()))[3]
        attended.add(int(read.attention[0, CURRENT].argmax()))
        agent.advance()
    assert attended == {LEFT, RIGHT, CURRENT}


def test_6_history_holds_no_rule_on_its_first_use():
    only_history = PROGRAM.edited({"rule_tokens": PROGRAM.tokens[[0] * len(PROGRAM.rules)]})
    assert tmagent.run(only_history).steps == 0


def test_7_step_i_does_not_read_input_symbol_i():
    machine = tmagent.parse("a 0 -> b 0 R\nb 1 -> c 1 L\nc 0 -> halt 0 R\ninput: 011")
    read = "".join(step.read[0] for step in tmagent.start(machine, encoding="paper"))
    assert read == "010" != machine.input


def test_8_a_normalised_relu_is_undefined_where_it_should_be_0():
    with tmagent.start(PROGRAM) as agent:
        agent.advance(1)
        context = agent.context()
        ids, carry = agent.get_context_ids()
    flag = context[LEFT, PROGRAM.layout["unwritten"]]  # a view; that cell has been written
    assert flag == 0 and agent.schema.decode(forward(PROGRAM.model, context)[-1], ids, carry) == 0
    with np.errstate(invalid="ignore"):
        flag[:] = np.maximum(flag, 0) / np.linalg.norm(np.maximum(flag, 0))
    assert agent.schema.decode(forward(PROGRAM.model, context)[-1], ids, carry) == 1


def test_9_the_look_ahead_token_competes_in_layer_4():
    layout = PROGRAM.layout
    key = PROGRAM.tensors()["copy.key"].copy()
    key[layout["is_input"]] = 2 * key[layout["is_current"]]  # as near as the next token itself
    assert is_broken(PROGRAM.edited({"copy.key": key}))


def test_10_a_cell_s_cosine_with_itself_is_not_1():
    agent = tmagent.start("bb5", encoding="paper", engine="numpy")
    agent.advance(200)
    carried = agent.context()[CURRENT, agent.program.layout["position"]]
    origin = agent.program.network.encoding.origin
    cosine = carried @ agent.program.network.position_codes[origin + agent.heads[0]]
    assert cosine != 1
    assert cosine == pytest.approx(1, abs=1e-12)


def test_11_with_too_large_a_period_the_drift_outweighs_a_cell():
    def compute_drift_in_cells(period, steps=10**6):
        rotation = complex(math.cos(1 / period), math.sin(1 / period))
        position = 1 + 0j
        for _ in range(steps):
            position *= rotation
        return abs(abs(position) - 1) / (1 - math.cos(1 / period))

    assert compute_drift_in_cells(10**6 / math.pi) > 1
    assert compute_drift_in_cells(PROGRAM.horizon.period) < 0.01
