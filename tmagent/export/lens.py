"""A program as a TransformerLens model: six token ids go in, and the step comes out as logits."""

import math
from collections.abc import Callable, Sequence
from copy import replace
from typing import Any

import numpy as np

from tmagent.agent import MachineSource, Result, prepare_program, start
from tmagent.compiler.program import Program
from tmagent.compiler.vocabulary import Vocabulary
from tmagent.engines.tokens import TokenEngine
from tmagent.errors import InputError, require_extra
from tmagent.export.circuit import assign_blocks, circuit
from tmagent.options import Options
from tmagent.transformer.model import Attention, Floats, Model

with require_extra("lens", "transformer-lens"):
    import torch
    from transformer_lens.config import TransformerBridgeConfig
    from transformer_lens.model_bridge import TransformerBridge
    from transformer_lens.model_bridge.generalized_components import (
        JointQKVAttentionBridge,
        LinearBridge,
    )
    from transformer_lens.model_bridge.sources import build_bridge_from_module
    from transformer_lens.model_bridge.sources.native import NativeModel

    from tmagent.transformer.torch_forward import use_single_thread

# A step takes milliseconds here, and ablated machines often never halt.
_DEFAULTS = Options(max_steps=10_000)
_BOUNDARY_NODES = {"embed": "embed", "logits": "unembed"}
_INPUT_NAMES = {"q_input": "query", "k_input": "key", "v_input": "value"}

type Hooks = Sequence[tuple[str | Callable[[str], bool], Callable[..., Any]]]


class Lens:
    """A program in TransformerLens. `to_lens` creates one.

    Attributes:
        model: A `TransformerBridge` from token ids [batch, 6] to logits [batch, 6, outputs].
        program: The program whose weights it has.
        vocabulary: The name of each token id.
        outputs: The name of each logit.
        fields: For each field of a step, the slice of logits that compete.
        dimensions: The name of each dimension of the residual stream.
        rotation: The direction of each of `dimensions`, as an array [d, d].
        circuit: The program's structural circuit.
    """

    def __init__(self, program: Program) -> None:
        # Marked as custom, so that an input with a new symbol is refused instead of recompiled.
        self.program = replace(program, custom_tokens=program.tokens)
        vocabulary = Vocabulary(program.schema())
        self._vocabulary = vocabulary
        self.vocabulary = vocabulary.tokens
        self.outputs = vocabulary.outputs
        self.fields = vocabulary.fields
        self.dimensions = program.layout.get_dimension_names()
        self.rotation = vocabulary.rotation
        self.circuit = circuit(program)
        self.model = _build_bridge(
            program.model, vocabulary.build_embedding(), vocabulary.build_unembedding()
        )

    def tokens(self, input: str | None = None, **options: Any) -> torch.Tensor:
        """Return the token ids [steps, 6] of each step of a run on `input` with `options`."""
        rows = []
        with start(self.program, input, _DEFAULTS, **options) as agent:
            while agent.verdict is None and agent.peek_step():
                rows.append(self._vocabulary.encode(agent.get_context_ids()[0]).tolist())
                agent.advance()
        return torch.tensor(rows, dtype=torch.long).reshape(-1, 6)

    def decode(self, logits: torch.Tensor) -> dict[str, str]:
        """Return the winning value of each field, given one context's `logits` [6, outputs]."""
        last_logits = logits.reshape(6, -1)[-1]
        return {
            name: self.outputs[span][int(last_logits[span].argmax())].removeprefix(f"{name} ")
            for name, span in self.fields.items()
        }

    def run(self, input: str | None = None, hooks: Hooks = (), **options: Any) -> Result:
        """Run the machine on `input` with `options`. `model` takes each step, under `hooks`."""
        options["engine"] = TokenEngine(lambda tokens: self.model(torch.tensor(tokens)).cpu())
        with (
            torch.no_grad(),
            use_single_thread(),
            self.model.hooks(fwd_hooks=list(hooks)),
            start(self.program, input, _DEFAULTS, **options) as agent,
        ):
            return replace(agent.finish(), engine="transformer_lens")

    def edge(self, writer: Any, reader: Any) -> tuple[str, str, str] | None:
        """Return the (source, target, input) from `writer` to `reader`, or None for padding.

        Both are `Node`s of the library's patching tools.
        """
        names = {(node["block"], node["head"]): node["name"] for node in self.circuit["nodes"]}
        source, target = (
            _BOUNDARY_NODES.get(node.kind) or names.get((node.layer, node.head))
            for node in (writer, reader)
        )
        if not (source and target):
            return None
        return source, target, _INPUT_NAMES.get(reader.kind, "input")


def to_lens(machine: MachineSource) -> Lens:
    """Load a six-token program, edited or not, into TransformerLens.

    >>> lens = to_lens("binary_inc")
    >>> logits, cache = lens.model.run_with_cache(lens.tokens("1011"))

    Args:
        machine: A machine, or a program whose weights may be edited or trained.

    Returns:
        A `Lens`, whose `model` is a `TransformerBridge`.

    Raises:
        InputError: The program has a window or is too large, or the `lens` extra is missing.
    """
    return Lens(prepare_program(machine))


def _build_bridge(model: Model, embedding: Floats, unembedding: Floats) -> TransformerBridge:
    """Return `model` as a TransformerLens model, with `embedding` and `unembedding` around it.

    The library's blocks all have one size, so narrower layers are padded with zeros.
    """
    attention_layers = model.attention_layers
    block_indices = assign_blocks(model)
    if not all(all(layer.causal) for layer in attention_layers):
        raise InputError("TransformerLens needs every head to be causal")
    max_head_width = max(layer.head_width for layer in attention_layers)
    # Scores are divided by √d_head. With a power of two, scaling the queries undoes that exactly.
    sqrt_head_width = 2 ** math.ceil(math.log2(max_head_width) / 2)
    unit_counts = [len(layer.output) for layer in model.layers if not isinstance(layer, Attention)]
    dtype = getattr(torch, model.dtype.name)
    config = TransformerBridgeConfig(
        model_name="tmagent",
        d_model=model.layout.width,
        d_head=sqrt_head_width**2,
        d_mlp=max(unit_counts, default=1),
        n_heads=max(layer.head_count for layer in attention_layers),
        n_layers=block_indices[-1] + 1,
        n_ctx=6,
        d_vocab=len(embedding),
        d_vocab_out=unembedding.shape[1],
        act_fn="relu",
        normalization_type=None,
        dtype=dtype,
    )
    with torch.random.fork_rng(devices=[]):  # preserves the caller's random state
        native = NativeModel(config).to(dtype)

    def copy_matrix(linear: Any, matrix: Floats, row: int = 0, column: int = 0) -> None:
        """Write x @ matrix into a block of a torch layer, which holds the transpose."""
        input_count, output_count = matrix.shape
        region = slice(column, column + output_count), slice(row, row + input_count)
        linear.weight[region] = torch.tensor(matrix.T)

    with torch.no_grad():
        for parameter in native.parameters():
            parameter.zero_()
        native.tok_embed.weight[:] = torch.tensor(embedding)
        copy_matrix(native.head, unembedding)
        for layer, block_index in zip(model.layers, block_indices, strict=True):
            block = native.layers[block_index]
            if not isinstance(layer, Attention):
                copy_matrix(block.mlp.fc_in, layer.input)
                block.mlp.fc_in.bias[: len(layer.bias)] = torch.tensor(layer.bias)
                copy_matrix(block.mlp.fc_out, layer.output)
                continue
            for head in range(layer.head_count):
                query, key, value, output = layer.get_head_matrices(head)
                for name, matrix in (
                    ("q", np.multiply(query, sqrt_head_width)),
                    ("k", key),
                    ("v", value),
                ):
                    copy_matrix(getattr(block.attn, name), matrix, column=head * sqrt_head_width**2)
                copy_matrix(block.attn.o, output, row=head * sqrt_head_width**2)
    return build_bridge_from_module(
        native, "TransformerLensNative", tl_config=config, post_adapter_hook=_add_head_hooks
    ).eval()


def _add_head_hooks(adapter: Any) -> None:
    """Add hooks on each head's inputs and result, which edge patching needs, to `adapter`."""
    adapter.component_mapping["blocks"].submodules["attn"] = JointQKVAttentionBridge(
        "attn", adapter.cfg, lambda attn: (attn.q, attn.k, attn.v), {"o": LinearBridge(name="o")}
    )
