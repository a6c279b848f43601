"""The same weights on other runtimes, and the same machine with no transformer.

Each function returns a function that takes some steps and returns their count.
"""

import tempfile
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import numpy as np

import tmagent
from tmagent import Machine, Program
from tmagent.export.onnx import save_onnx


def prepare_onnx_run(program: Program, step_count: int) -> Callable[[], int]:
    """Run only the forward pass, on one thread, with no tape, embedding or decoding."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as directory:
        save_onnx(program, path := Path(directory) / "model.onnx")
        session = onnxruntime.InferenceSession(str(path), options)
    feed = {"context": tmagent.start(program, engine="numpy").context()}

    def run_steps() -> int:
        for _ in range(step_count):
            session.run(None, feed)
        return step_count

    return run_steps


def prepare_jax_run(program: Program, step_count: int) -> Callable[[], int]:
    """Run the whole agent loop under `jax.jit`, for one tape, a blank input and no wildcards."""
    import jax
    import jax.numpy as jnp

    from tmagent.transformer.model import Attention

    layout = program.layout
    states = jnp.array(program.network.state_codes)
    symbols = jnp.array(program.network.symbol_codes)
    tokens = jnp.array(program.tokens)
    retrieval = np.zeros((len(states), len(symbols)), np.int32)
    retrieval[program.rules["state"], program.rules["symbol"][:, 0]] = range(1, len(tokens))
    template = jnp.array(tmagent.start(program, engine="numpy").context())
    template = template.at[2:4, layout["unwritten"]].set(0)
    causal = np.tri(6, dtype=bool)

    def forward(stream):
        for layer in program.model.layers:
            if isinstance(layer, Attention):
                scores = jnp.where(causal, stream @ layer.query @ (stream @ layer.key).T, -jnp.inf)
                stream += jax.nn.softmax(scores) @ (stream @ layer.value) @ layer.output
            else:
                stream += jax.nn.relu(stream @ layer.input + layer.bias) @ layer.output
        return stream[-1]

    def take_step(_, carried):
        tape, head, state, symbol = carried
        context = template.at[1].set(tokens[jnp.array(retrieval)[state, symbol]])
        context = context.at[2, layout["write"]].set(symbols[tape[head - 1]])
        context = context.at[3, layout["write"]].set(symbols[tape[head + 1]])
        context = context.at[4, layout["symbol"]].set(symbols[symbol])
        for slot in ("state", "next_state"):
            context = context.at[4, layout[slot]].set(states[state])
        output = forward(context)
        written = jnp.argmax(symbols @ output[layout["write"]])
        symbol = jnp.argmax(symbols @ output[layout["symbol"]])
        move = jnp.argmax(output[layout["move"]])
        state = jnp.argmax(states @ output[layout["state"]])
        return tape.at[head].set(written), head + move - 1, state, symbol

    loop = jax.jit(lambda *start: jax.lax.fori_loop(0, step_count, take_step, start)[0])
    mark_count = tmagent.run(program, max_steps=step_count).marks

    def run_steps() -> int:
        tape = loop(jnp.zeros(2**14, jnp.int32), jnp.int32(2**13), jnp.int32(0), jnp.int32(0))
        assert int(jnp.count_nonzero(tape)) == mark_count
        return step_count

    return run_steps


def prepare_automata_lib_run(machine: Machine, step_count: int) -> Callable[[], int]:
    """Run a one-tape machine on automata-lib's simulator."""
    from automata.tm.dtm import DTM

    transitions: dict[str, dict[str, tuple[str, str, str]]] = {}
    for state, (read,), target, (write,), (move,) in machine.rules:
        transitions.setdefault(state, {})[read] = target, write, move
    simulator = DTM(
        states=set(machine.states),
        input_symbols=set(machine.alphabet[1:]),
        tape_symbols=set(machine.alphabet),
        transitions=transitions,
        initial_state=machine.start,
        blank_symbol=machine.blank,
        final_states=set(machine.final_states),
    )
    return lambda: sum(1 for _ in islice(simulator.read_input_stepwise(""), step_count))
