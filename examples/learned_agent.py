"""Train a small Llama to run a Turing machine, measure it on long inputs, and prove it.

Only stock tools are used: `tmagent dataset` writes the prompts, TRL trains a `transformers` model
from random weights, `transformers serve` serves it on loopback, and `tmagent eval` and
`tmagent verify` test it. docs/learned-agent.md explains the experiment and its results.

usage: python examples/learned_agent.py OUTPUT_DIRECTORY [options]
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import datasets
import tokenizers
import torch
import transformers
import trl

CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{% if message.role == 'user' %}{{ message.content }}<reply>"
    "{% else %}{% generation %}{{ message.content }}<end>{% endgeneration %}{% endif %}"
    "{% endfor %}"
)
# The instructions never change, so they are one token. After them, a token is a digit or sign of a
# cell number, or the text up to a comma or line break: one field or one input symbol.
TOKEN_PATTERN = r'\A[\s\S]*\n\n|[-\d\n]|,?(?:"[^"]*"|[^-,"\d\n])+\n?'
CONTEXT_TOKENS = 2048
SERVER_START_TIMEOUT = 120  # seconds


def run_tmagent(*arguments: object) -> dict:
    """Run a tmagent command, and return its JSON output. Exit status 1 is a failed proof."""
    command = [sys.executable, "-m", "tmagent", *map(str, arguments), "--json"]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode not in (0, 1) or not process.stdout:
        sys.exit(process.stderr)
    return json.loads(process.stdout)


def build_tokenizer(rows: datasets.Dataset) -> transformers.PreTrainedTokenizerFast:
    """Return a word-level tokenizer for the messages in `rows`."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(unk_token="<unknown>"))
    pattern = tokenizers.Regex(TOKEN_PATTERN)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Split(pattern, "isolated")
    tokenizer.decoder = tokenizers.decoders.Fuse()
    texts = [message["content"] for messages in rows["messages"] for message in messages]
    trainer = tokenizers.trainers.WordLevelTrainer(special_tokens=["<unknown>", "<reply>", "<end>"])
    tokenizer.train_from_iterator([*texts, "0123456789"], trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        unk_token="<unknown>",
        eos_token="<end>",
        pad_token="<end>",
        chat_template=CHAT_TEMPLATE,
    )


def train_model(data_file: str, model_directory: str, seed: int, update_count: int) -> dict:
    """Train a two-layer Llama from random weights on `data_file`, save it, and return the cost."""
    start_time = time.perf_counter()
    start_cpu_time = time.process_time()
    rows = datasets.Dataset.from_json(data_file, cache_dir="datasets")
    tokenizer = build_tokenizer(rows)
    transformers.set_seed(seed)
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        max_position_embeddings=CONTEXT_TOKENS,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    model = transformers.LlamaForCausalLM(config)
    settings = trl.SFTConfig(
        output_dir=model_directory,
        seed=seed,
        max_steps=update_count,
        per_device_train_batch_size=32,
        learning_rate=3e-3,
        warmup_steps=update_count // 20,
        assistant_only_loss=True,
        use_cpu=True,
        bf16=False,
        activation_checkpointing=False,
        logging_strategy="no",
        save_strategy="no",
        disable_tqdm=True,
    )
    trainer = trl.SFTTrainer(model, settings, train_dataset=rows, processing_class=tokenizer)
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    model.config.use_cache = True  # training turns it off
    model.save_pretrained(model_directory)
    tokenizer.save_pretrained(model_directory)
    return {
        "parameters": model.num_parameters(),
        "seconds": time.perf_counter() - start_time,
        "cpu_seconds": time.process_time() - start_cpu_time,
    }


@contextmanager
def serve_models() -> Iterator[str]:
    """Yield the base URL of a server on loopback, at which a model's name is its directory."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", "--device", "cpu"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    with (
        Path("server.log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as server,
    ):
        try:
            wait_for_port(server, port)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


def wait_for_port(server: subprocess.Popen, port: int) -> None:
    """Return once `server` accepts connections on `port`. Exit if it does not start."""
    deadline = time.monotonic() + SERVER_START_TIMEOUT
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as connection:
            if connection.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.2)
    sys.exit(f"the server did not start; see {Path('server.log').resolve()}")


def measure_lengths(memory: str, seed: int, base_url: str, options: argparse.Namespace) -> dict:
    """Train on every increment of up to `train_length` digits, and evaluate at `lengths`."""
    name = f"{memory}-{seed}"
    run_tmagent(
        *("dataset", "binary_inc", "--memory", memory, "-o", f"{memory}.jsonl"),
        *("--lengths", f"1-{options.train_length}", "--samples", 2**options.train_length),
    )
    training = train_model(f"{memory}.jsonl", name, seed, options.updates)
    evaluation = run_tmagent(
        *("eval", "binary_inc", "--model", name, "--base-url", base_url, "--memory", memory),
        *("--lengths", options.lengths, "--samples", options.samples, "--max-calls", 10**6),
        *("--no-structured", "--max-tokens", 8, "--context-tokens", CONTEXT_TOKENS),
    )
    rows = [row for row in evaluation["rows"] if row["model"]]
    scores = [f"{row['right_answers']}/{row['finished']} at {row['length']:,}" for row in rows]
    print(f"{name}: trained in {training['seconds']:.0f} s; {', '.join(scores)}", flush=True)
    return {"training": training, "rows": rows}


def prove_machine(machine: str, seed: int, base_url: str, options: argparse.Namespace) -> dict:
    """Train on every six-token prompt of `machine`, and ask the served model all of them."""
    name = f"{machine}-{seed}"
    run_tmagent("dataset", machine, "--all-contexts", "-o", f"{machine}.jsonl")
    training = train_model(f"{machine}.jsonl", name, seed, options.updates)
    proof = run_tmagent(
        *("verify", machine, "--model", name, "--base-url", base_url, "--max-calls", 10**6),
        *("--no-structured", "--max-tokens", 8, "--failures", f"{name}-failures.jsonl"),
    )
    score = f"{proof['status']}, {proof['right']:,} of {proof['contexts']:,} prompts right"
    print(f"{name}: trained in {training['seconds']:.0f} s; {score}", flush=True)
    return {"training": training, "proof": proof}


def parse_arguments() -> argparse.Namespace:
    """Return the command line's options."""
    parser = argparse.ArgumentParser(
        description=__doc__.partition("\n")[0],
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("output_directory", type=Path, help="receives the data, the models and results.json")
    add("--seeds", type=int, nargs="+", default=[0, 1, 2], help="the proofs use the first")
    add("--memory", nargs="*", default=["retrieval", "full"], help="the modes to train")
    add("--train-length", type=int, default=8, help="digits of the longest training input")
    add("--lengths", default="8,12,64,1000", help="digits of the evaluation's inputs")
    add("--samples", type=int, default=5, help="evaluation inputs of each length")
    add("--updates", type=int, default=2000, help="optimizer steps for each model")
    add("--prove", nargs="*", default=["binary_inc", "binary_add"], help="the machines to prove")
    return parser.parse_args()


def main() -> None:
    """Run the experiment, and rewrite results.json after each model."""
    options = parse_arguments()
    options.output_directory.mkdir(parents=True, exist_ok=True)
    os.chdir(options.output_directory)
    # A model this small gains nothing from more threads. The server reads the variable.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    datasets.disable_progress_bars()
    transformers.logging.disable_progress_bar()
    runs = [(measure_lengths, memory, seed) for seed in options.seeds for memory in options.memory]
    runs += [(prove_machine, machine, options.seeds[0]) for machine in options.prove]
    results = {}
    with serve_models() as base_url:
        for run, subject, seed in runs:
            results[f"{subject}-{seed}"] = run(subject, seed, base_url, options)
            Path("results.json").write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
