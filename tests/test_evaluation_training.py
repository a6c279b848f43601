"""Training rows, the reward function, and the experiment that uses them with TRL."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from model_server import answer_correctly, answer_messages

from tmagent.errors import InputError
from tmagent.studies.evaluation import Evaluation, iter_context_rows, iter_run_rows, score_replies

EXPERIMENT = Path(__file__).parents[1] / "examples" / "learned_agent.py"
ALL_MODES = {"memory": ["direct", "full", "last:2", "retrieval"], "windows": [3]}


@pytest.mark.parametrize(
    ("machine", "inputs", "options"),
    [
        ("binary_add", ["1+1", "10"], {}),  # no rule applies at the end of the second
        ("palindrome_two_tapes", ["ab"], {"rules": "matching", "rename": True}),
        ("bb4", [""], {"max_steps": 7}),  # the last window ends after the limit
    ],
)
def test_rows_hold_evals_exact_prompts_and_right_replies(machine, inputs, options):
    pytest.importorskip("scipy")
    rows = [row["messages"] for row in iter_run_rows(machine, inputs, **ALL_MODES, **options)]
    prompts = []

    def replay_row(messages):
        prompts.append(messages)
        return rows[len(prompts) - 1][-1]["content"]

    results = Evaluation(machine, replay_row, inputs, **ALL_MODES, **options).run()
    assert prompts == [messages[:-1] for messages in rows]
    assert [row.right_answers for row in results if row.model] == [len(inputs)] * 5
    assert all(row.right_steps == row.steps for row in results if row.model)
    answerable = [row for row in rows if "the last 2 steps" not in row[0]["content"]]
    rewards = score_replies([answer_messages(row[:-1]) for row in answerable], answerable)
    assert set(rewards) == {1}


def test_rows_of_an_oracle_machine_hold_the_tool_calls():
    rows = list(iter_run_rows("product", ["10x11"], memory=["direct", "full"], windows=[4]))
    replies = [json.dumps(answer_correctly({"messages": row["messages"][:-1]})) for row in rows]
    assert score_replies(replies, [row["messages"] for row in rows]) == [1] * len(rows)
    *_, call, result, _ = rows[0]["messages"]
    function = {"name": "multiply", "arguments": {"query": "10#11"}}
    assert (call["tool_calls"][0]["function"], result["content"]) == (function, "110")
    assert all(row["tools"][0]["function"]["name"] == "multiply" for row in rows)


@pytest.mark.parametrize(
    ("memory", "reply", "reward"),
    [
        ("full", 'So: {"move": "r", "write": 1, "next_state": "right", "next_read": ["_"]}', 1),
        ("full", '{"next_state": "right", "write": "1", "move": "R", "next_read": "0"}', 0),
        ("full", '<think>{"next_state": "right", "write": "1", "move": "R", "next_read": "_"}', 0),
        ("full", "", 0),
        ("direct", '{"tape": "_10_", "verdict": "Accept"}', 1),
        ("direct", '{"tape": ["1", "1"], "verdict": "accept"}', 0),
        ("direct", '{"tape": null, "verdict": "accept"}', 0),
    ],
)
def test_reward_follows_evals_scoring(memory, reply, reward):
    row = next(iter_run_rows("binary_inc", ["1"], memory=memory))
    completions = [reply, [{"role": "assistant", "content": reply}]]
    rewards = score_replies(completions=completions, messages=[row["messages"]] * 2, prompts=[])
    assert rewards == [reward] * 2


def test_reward_needs_the_messages_column():
    with pytest.raises(InputError, match="`messages`"):
        score_replies(["{}"], prompts=[""])


@pytest.mark.slow
def test_cli_writes_rows_and_refuses_options_that_do_not_apply(cli, tmp_path):
    def read_rows():
        return [json.loads(line) for line in (tmp_path / "r.jsonl").read_text().splitlines()]

    command = "dataset", "binary_inc", "-o", "r.jsonl"
    assert cli.json(*command, "--all-contexts")["rows"] == 108
    assert read_rows() == list(iter_context_rows("binary_inc"))
    cli(*command, "--memory", "full", "--lengths", "1-2, 4", "--input-pattern", "1*")
    expected = list(iter_run_rows("binary_inc", ["1", "11", "1111"], memory="full"))
    for options in (
        ["--all-contexts", "--memory", "full"],
        ["--lengths", "1,000"],
        ["--circuit", "c"],
    ):
        cli(*command, *options, status=2)
    assert read_rows() == expected
    assert "F.jsonl" in cli("dataset", "binary_inc", "--lengths", 4, status=2).stderr


@pytest.mark.slow
def test_grpo_trainer_calls_the_reward_function(tmp_path, monkeypatch):
    trl = pytest.importorskip("trl")
    import datasets
    import transformers

    monkeypatch.syspath_prepend(EXPERIMENT.parent)
    from learned_agent import build_tokenizer

    rows = datasets.Dataset.from_list(list(iter_run_rows("binary_inc", ["1"])))
    tokenizer = build_tokenizer(rows)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), num_hidden_layers=1, **sizes)
    settings = trl.GRPOConfig(
        str(tmp_path),
        max_steps=1,
        max_completion_length=4,
        use_cpu=True,
        bf16=False,
        logging_steps=1,
    )
    trainer = trl.GRPOTrainer(
        transformers.LlamaForCausalLM(config),
        reward_funcs=score_replies,
        args=settings,
        train_dataset=rows.map(lambda row: {"prompt": row["messages"][:-1]}),
        processing_class=tokenizer,
    )
    trainer.train()
    assert trainer.state.log_history[0]["rewards/score_replies/mean"] == 0  # it is untrained


@pytest.mark.slow
def test_experiment_trains_measures_and_proves_a_small_model(tmp_path):
    pytest.importorskip("trl")
    pytest.importorskip("fastapi")
    options = (
        "--seeds 0 --train-length 3 --lengths 3,40 --samples 2 --updates 250 --prove binary_inc"
    )
    subprocess.run([sys.executable, EXPERIMENT, tmp_path, *options.split()], check=True)
    results = json.loads((tmp_path / "results.json").read_text())
    assert [row["right_answers"] for row in results["retrieval-0"]["rows"]] == [2, 2]
    assert results["full-0"]["rows"][-1]["right_answers"] == 0
    assert results["binary_inc-0"]["proof"]["status"] == "proved"
