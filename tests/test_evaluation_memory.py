"""The benchmark measures memory: recall steps, memory modes, random machines and input lengths."""

import json
import re
import threading
from collections import Counter
from contextlib import ExitStack
from functools import partial
from itertools import product

import pytest
from model_server import ModelServer, answer_correctly, answer_messages

pytest.importorskip("scipy")

import tmagent
from tmagent.errors import InputError, RunError
from tmagent.machine.reference import Interpreter
from tmagent.studies.evaluation import Endpoint, Evaluation
from tmagent.studies.evaluation.inputs import InputSampler

# On n ones, it turns them into x, walks back over them and halts. Its route does not depend on
# whether it recalls an x, and the n cells that it returns to were written 1, 3, 5, ... steps ago.
THERE_AND_BACK = tmagent.parse(
    """
    input-alphabet: 1
    out  1   -> out  x R
    out  _   -> back _ L
    back 1|x -> back y L
    back _   -> halt _ S
    """
)


def get_recall_counts(row):
    return [(bucket.max_age, bucket.right_steps, bucket.steps) for bucket in row.recall_by_age]


def answer_with_wrong_rule(request):
    """Write `_` where the rule for `back` says `y`, but remember everything."""
    reply = answer_correctly(request)
    return reply | {"write": "_"} if reply["write"] == ["y"] else reply


def compute_recall_ages(machine, input, step_count):
    """Return the ages of a run's recall steps, from the list of a single head's positions."""
    interpreter = Interpreter(machine, input)
    initial_cells = dict(interpreter.cells[0])
    visits = []
    ages = []
    for _ in range(step_count):
        visits.append(interpreter.heads[0])
        interpreter.step()
        if interpreter.read[0] != initial_cells.get(interpreter.heads[0], machine.blank):
            ages.append(visits[::-1].index(interpreter.heads[0]))
    return ages


def test_servers_with_different_memories_get_the_exact_expected_scores():
    pytest.importorskip("openai")
    models = {f"memory {k}": partial(answer_correctly, memory_steps=k) for k in (0, 4, 32)}
    models["wrong rule"] = answer_with_wrong_rule
    with ExitStack() as stack:
        endpoints = []
        for name, model in models.items():
            server = stack.enter_context(ModelServer())
            server.model = model
            endpoints.append(stack.enter_context(Endpoint(name, server.url)))
        rows = Evaluation(THERE_AND_BACK, endpoints, ["1" * 20], memory="full").run()
    none, short, long, wrong_rule, baseline, transformer = rows
    # 20 steps out, 1 turn, 20 steps back, and 1 to halt. The ages are 1, 3, ..., 39.
    assert {(row.steps, row.recall_steps) for row in rows} == {(42, 20)}
    assert [row.right_recall_steps for row in rows] == [0, 2, 16, 20, 0, 20]
    assert [row.right_steps for row in rows] == [22, 24, 38, 22, 22, 42]
    expected_counts = [(2, 1, 1), (4, 1, 1), (8, 2, 2), (16, 4, 4), (32, 8, 8), (64, 0, 4)]
    assert get_recall_counts(long) == expected_counts
    assert (short.recall_accuracy, transformer.recall_accuracy) == (0.1, 1)
    perfect_fields = dict.fromkeys(["next_state", "write", "move", "next_read"], 1)
    assert none.accuracy_by_field == perfect_fields | {"next_read": 22 / 42}
    assert wrong_rule.accuracy_by_field == perfect_fields | {"write": 22 / 42}
    assert baseline.accuracy_by_field == none.accuracy_by_field


@pytest.mark.parametrize(
    ("machine", "input"), [("binary_add", "11+1"), ("palindrome_two_tapes", "aba")]
)
def test_baseline_equals_a_model_that_sees_no_history(machine, input):
    model, baseline, _ = Evaluation(machine, answer_messages, [input], memory="last:0").run()
    assert model.recall_steps > model.right_recall_steps == 0
    for name in "steps", "right_steps", "recall_by_age", "accuracy_by_field", "right_answers":
        assert getattr(model, name) == getattr(baseline, name)


@pytest.mark.parametrize(("rules", "rule_count"), [("all", 5), ("matching", 1)])
def test_rule_lookup_is_the_same_in_all_default_modes(rules, rule_count):
    rule_counts = set()

    def answer(messages):
        rule_counts.add(messages[0]["content"].count("\nrule: "))
        return answer_messages(messages)

    *rows, _, _ = Evaluation(THERE_AND_BACK, answer, ["11"], rules=rules).run()
    assert rule_counts == {rule_count}
    assert [row.right_answers for row in rows] == [1] * (3 if rules == "all" else 2)


def test_a_faulty_model_never_gets_a_higher_bound_than_a_correct_one():
    models = {"correct": answer_messages, "faulty": partial(answer_messages, memory_steps=32)}
    study = Evaluation(THERE_AND_BACK, models, ["1" * 17], memory=["full", "retrieval"])
    full, retrieval, faulty, *_ = (row.steps_before_error for row in study.run())
    assert full == retrieval
    assert faulty.estimate == 33 and faulty.low < retrieval.low


def test_memory_policies_choose_what_the_prompt_shows(tmp_path, monkeypatch):
    def keep_neighbours(history):
        return [step for step in history if abs(step.cell[0] - history.cell[0]) == 1]

    (tmp_path / "MyPolicies.py").write_text("def As_Text(h): return '\\n'.join(map(str, h[-6:]))")
    monkeypatch.chdir(tmp_path)
    modes = ["last:4", "Last:100", keep_neighbours, "python:MyPolicies:As_Text"]
    *rows, _, _ = Evaluation(THERE_AND_BACK, answer_messages, ["1" * 6], memory=modes).run()
    assert {row.memory: row.right_recall_steps for row in rows} == {
        "last:4": 2,
        "last:100": 6,
        "python:keep_neighbours": 6,
        "python:MyPolicies:As_Text": 3,
    }


@pytest.mark.parametrize("policy", [lambda history: history[5], lambda _: None, lambda _: [7]])
def test_failing_memory_policy_is_reported_with_its_step(policy):
    with pytest.raises(RunError, match="memory policy python:<lambda> failed at step 1: "):
        Evaluation("binary_inc", answer_messages, ["1"], memory=policy).run()


def test_function_must_return_text_and_cannot_call_tools():
    with pytest.raises(InputError, match="returned NoneType"):
        Evaluation("binary_inc", lambda _: None).run()
    with pytest.raises(InputError, match="cannot make a tool call"):
        Evaluation("product", answer_messages)


def test_random_machines_need_memory_at_short_and_long_ages():
    study = Evaluation("bb5", answer_messages, random=3)
    assert len({task.machine.rules for task in study.tasks}) == 3
    for task in study.tasks:
        ages = compute_recall_ages(task.machine, task.input, 200)
        assert min(ages) <= 4 and max(ages) > 32 and len(ages) == task.recall_step_count
        interpreter = Interpreter(task.machine, task.input)
        configurations = set()
        for _ in range(200):
            marks = frozenset(item for item in interpreter.cells[0].items() if item[1] != "0")
            configurations.add((interpreter.state, interpreter.heads[0], marks))
            interpreter.step()
        assert len(configurations) == 200


def test_random_machines_that_cannot_need_memory_are_refused(monkeypatch):
    monkeypatch.setattr("tmagent.studies.evaluation.variants._MAX_CONSECUTIVE_REJECTIONS", 20)
    with pytest.raises(InputError, match="name a larger machine"):
        Evaluation(tmagent.parse("a _ -> a _ R"), answer_messages, random=1)


def test_lengths_give_a_row_each_and_run_concurrently():
    first_calls = threading.Barrier(4, timeout=30)

    def answer(messages):
        if "\nstep: " not in messages[0]["content"]:
            first_calls.wait()
        return answer_messages(messages)

    study = Evaluation("binary_add", answer, memory="full", lengths=[4, 3], samples=2, jobs=4)
    rows = [(row.memory, row.length, row.right_answers) for row in study.run()]
    assert rows[:2] == [("full", 3, 2), ("full", 4, 2)] and len(rows) == 6
    assert json.loads(json.dumps(study.to_dict(), allow_nan=False))["lengths"] == [3, 4]


def test_inputs_drawn_by_length_run_past_200_steps():
    [task] = Evaluation(THERE_AND_BACK, answer_messages, lengths=[150]).tasks
    assert task.expected == (("y",) * 150, "halt")


@pytest.mark.parametrize("pattern", [r"[01]+\+[01]+", r"^(1\+)*0?$", "1{2,}|0.*", None])
def test_sampler_draws_exactly_the_valid_inputs(pattern):
    sampler = InputSampler(tmagent.load("binary_add").replace(input_pattern=pattern))
    texts = ["".join(symbols) for symbols in product("01+", repeat=4)]
    expected = {text for text in texts if re.fullmatch(pattern or ".*", text)}
    assert sorted(sampler.sample_inputs(4, 1000, seed=0)) == sorted(expected)
    [long_input] = sampler.sample_inputs(500, 1, seed=0)
    assert len(long_input) == 500 and re.fullmatch(pattern or ".*", long_input)


def test_sampler_is_uniform_and_seeded():
    sampler = InputSampler(tmagent.load("binary_add"))
    inputs = sampler.sample_inputs(20, 900, seed=1)
    assert (
        inputs[:5] == sampler.sample_inputs(20, 5, seed=1) != sampler.sample_inputs(20, 5, seed=2)
    )
    positions = Counter(input.index("+") for input in inputs)  # 18 positions, 50 expected at each
    assert len(positions) == 18 and all(25 < count < 75 for count in positions.values())


def test_lengths_need_declared_and_possible_inputs():
    with pytest.raises(InputError, match="input-alphabet"):
        Evaluation(tmagent.parse("a 1 -> halt 1 R"), answer_messages, lengths=[3])
    with pytest.raises(InputError, match="no input of length 2 matches"):
        Evaluation("binary_add", answer_messages, lengths=[2])
