"""Runtimes for an exported model, and the reply that the reference interpreter predicts."""

import json
import os
import re
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager
from itertools import groupby

import numpy as np
import pytest
from safetensors.numpy import load_file

from tmagent.llama.language import escape_name
from tmagent.machine.reference import Interpreter

OLLAMA_MAX_EQUAL_EVENTS = 31


def build_transcript(machine, input=None, max_steps=2000):
    """Return the expected reply to `input`, and whether the run ends within `max_steps`."""
    run = Interpreter(machine, input)
    text = ""
    suffixes = [""] if machine.tapes == 1 else range(1, machine.tapes + 1)
    while run.steps < max_steps:
        text += f"\nstep {run.steps + 1}"
        for suffix, head, symbol in zip(suffixes, run.heads, run.read, strict=True):
            text += f", cell{suffix} {head}, read{suffix} {escape_name(symbol)}"
        if not (step := run.step()):
            symbols = (machine.blank if symbol is None else symbol for symbol in run.tapes[0])
            tape = machine.separator.join(symbols)
            return f"{text}, stop\n{run.verdict} {tape}".rstrip(" "), True
        for suffix, symbol, move in zip(suffixes, step.write, step.move, strict=True):
            text += f", write{suffix} {escape_name(symbol)} {move}"
        text += f", state {escape_name(step.next_state)}"
    return text, False


def assert_matches_reference(chat, machine, input=None, max_steps=2000):
    """Assert that `chat(message, max_tokens)` gives the reference's steps, verdict and tape."""
    expected, has_ended = build_transcript(machine, input, max_steps)
    max_tokens = max_steps * (2 + 3 * machine.tapes) + (600 if has_ended else 0)
    reply = chat(machine.input if input is None else input, max_tokens)
    assert re.sub(r", stop(, (trim|skip) -?\d+)*", ", stop", reply).rstrip(" ") == expected


def count_longest_repeat(events):
    """Return the length of the longest run of `events` that Ollama regards as equal."""
    return max(len(list(run)) for _, run in groupby(events, str.strip))


class NumpyLlama:
    """Llama as transformers defines it, read from an exported directory. It needs no torch."""

    def __init__(self, directory):
        self.weights = load_file(directory / "model.safetensors")
        self.config = json.loads((directory / "config.json").read_text())
        tokenizer = json.loads((directory / "tokenizer.json").read_text())
        self.ids = tokenizer["model"]["vocab"]
        texts = [token["content"] for token in tokenizer["added_tokens"]]
        texts.sort(key=len, reverse=True)
        self._token_pattern = re.compile("|".join(map(re.escape, texts)) + "|.", re.DOTALL)

    def complete(self, prompt, max_tokens):
        return "".join(self.generate_tokens(prompt, max_tokens))

    def generate_tokens(self, prompt, max_tokens):
        """Yield the text of each generated token, which is empty for a silent one."""
        config = self.config
        texts = list(self.ids)
        ids = [self.ids.get(text, 0) for text in self._token_pattern.findall(prompt)]
        shape = 3, 2, config["num_attention_heads"], len(ids) + max_tokens, config["head_dim"]
        cache = np.zeros(shape, np.float32)
        start = 0
        for _ in range(max_tokens):
            next_id = int(self._compute_logits(ids, start, cache).argmax())
            if next_id == config["eos_token_id"]:
                return
            yield "" if texts[next_id].startswith("<|silent ") else texts[next_id]
            start += len(ids)
            ids = [next_id]

    def _compute_logits(self, ids, start, cache):
        """Return the logits after the tokens `ids`, which follow `start` tokens in `cache`."""
        config = self.config
        end = start + len(ids)
        width = config["head_dim"]
        positions = np.arange(start, end)[:, None]
        angles = np.tile(positions * config["rope_theta"] ** (-np.arange(0, width, 2) / width), 2)
        cos = np.cos(angles, dtype=np.float32)
        sin = np.sin(angles, dtype=np.float32)

        def apply_rms_norm(x, weight):
            return x / np.sqrt((x * x).mean(-1, keepdims=True) + config["rms_norm_eps"]) * weight

        def apply_rotation(x):
            return x * cos + np.concatenate([-x[..., width // 2 :], x[..., : width // 2]], -1) * sin

        stream = self.weights["model.embed_tokens.weight"][ids]
        for index, (keys, values) in enumerate(cache):
            layer = {
                name.split(".")[-2]: tensor
                for name, tensor in self.weights.items()
                if f".{index}." in name
            }
            hidden = apply_rms_norm(stream, layer["input_layernorm"])
            query, key, value = (
                (hidden @ layer[f"{part}_proj"].T).reshape(len(ids), -1, width).swapaxes(0, 1)
                for part in "qkv"
            )
            keys[:, start:end] = apply_rotation(key)
            values[:, start:end] = value
            scores = apply_rotation(query) @ keys[:, :end].swapaxes(1, 2) / width**0.5
            scores[:, np.arange(end) > positions] = -np.inf
            attention = np.exp(np.maximum(scores - scores.max(-1, keepdims=True), -50))
            outputs = attention / attention.sum(-1, keepdims=True) @ values[:, :end]
            stream = stream + outputs.swapaxes(0, 1).reshape(len(ids), -1) @ layer["o_proj"].T
            hidden = apply_rms_norm(stream, layer["post_attention_layernorm"])
            gate = hidden @ layer["gate_proj"].T
            silu = gate * (1 + np.tanh(gate / 2)) / 2
            stream = stream + (silu * (hidden @ layer["up_proj"].T)) @ layer["down_proj"].T
        hidden = apply_rms_norm(stream[-1], self.weights["model.norm.weight"])
        return hidden @ self.weights["lm_head.weight"].T


def require_program(name):
    pytest.importorskip("gguf")
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


class LocalServer:
    """A client of a model server on a free loopback port."""

    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.root = f"http://127.0.0.1:{self.port}"
        self.url = f"{self.root}/v1"

    def send_request(self, path, **body):
        """Return the response as text. Without a `body`, the request is a GET."""
        data = json.dumps(body).encode() if body else None
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(urllib.request.Request(self.root + path, data), timeout=600) as response:
            return response.read().decode()

    def request_json(self, path, **body):
        return json.loads(self.send_request(path, **body))

    def send_messages(self, messages, max_tokens=None):
        """Return the reply, with the server's default sampling."""
        limit = {"max_tokens": max_tokens} if max_tokens else {}
        reply = self.request_json("/v1/chat/completions", model="test", messages=messages, **limit)
        return reply["choices"][0]["message"]["content"]

    def chat(self, message, max_tokens=None):
        return self.send_messages([{"role": "user", "content": message}], max_tokens)

    @contextmanager
    def run_process(self, command, health_path, log_path, environment=None):
        """Run `command`, and enter the block once `health_path` responds."""
        with log_path.open("w") as log:
            arguments = list(map(str, command))
            process = subprocess.Popen(
                arguments, stdout=log, stderr=log, cwd=log_path.parent, env=environment
            )
        try:
            while True:
                assert process.poll() is None, log_path.read_text()
                try:
                    self.send_request(health_path)
                    break
                except OSError:
                    time.sleep(0.05)
            yield
        finally:
            process.terminate()  # so that Ollama stops its runner too
            process.wait()


@contextmanager
def run_llama_server(gguf_path, *options):
    """Yield a real llama-server that serves `gguf_path`."""
    server = LocalServer()
    command = [require_program("llama-server"), "-m", gguf_path, "--offline", "--threads", 1]
    command += ["--host", "127.0.0.1", "--port", server.port, *options]
    with server.run_process(command, "/health", gguf_path.with_suffix(".log")):
        yield server


@contextmanager
def run_ollama(gguf_path):
    """Yield a real Ollama, with its own home directory, that serves `gguf_path` as "test"."""
    ollama = require_program("ollama")
    server = LocalServer()
    home = gguf_path.parent
    environment = {"PATH": os.environ["PATH"], "HOME": str(home)}
    environment |= {"OLLAMA_HOST": server.root, "OLLAMA_NO_CLOUD": "1"}
    with server.run_process([ollama, "serve"], "/api/version", home / "ollama.log", environment):
        command = [ollama, "create", "test", "-f", gguf_path.with_suffix(".Modelfile")]
        subprocess.run(command, env=environment, check=True, capture_output=True)
        yield server
