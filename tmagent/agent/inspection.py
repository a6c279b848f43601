"""The activations of one forward pass of a real run."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tmagent.compiler.program import Program
from tmagent.compiler.schema import Schema, SlotValue
from tmagent.compiler.trained import TRAINED, get_layer_jobs
from tmagent.errors import InputError, check_limit, check_name
from tmagent.transformer.forward import softmax
from tmagent.transformer.frame import Carry, Ids
from tmagent.transformer.model import Attention, Floats, Integers, Model
from tmagent.transformer.on_demand import LazyPass, compute_rows

MAX_ATTENTION_WEIGHTS = 2**26  # in one array


@dataclass(frozen=True, eq=False, repr=False)
class Inspection:
    """One forward pass. Activations are computed on request, and only for the requested tokens.

    Attributes:
        program: The program whose weights are inspected.
        schema: What `ids` mean.
        step: The step's number, counted from 1.
        ids: The context's ids, and the step's.
        carry: The positions that the weights carry, with the paper's encoding.
    """

    program: Program
    schema: Schema
    step: int
    ids: Ids
    carry: Carry

    @property
    def roles(self) -> list[str]:
        """The role of each token, such as `rule` or `current`."""
        return self.schema.frame.roles

    @cached_property
    def context(self) -> Floats:
        """[tokens, d], the input of the first layer."""
        return self.schema.embed(self.ids, self.carry)

    def __repr__(self) -> str:
        return f"<Inspection of step {self.step:,} of {self.program.machine.name!r}>"

    def residual(self, layer: str, rows: Sequence[int] | None = None) -> Floats:
        """Return the residual stream after a layer, [rows, d].

        Args:
            layer: The layer's name.
            rows: The indices of the tokens, which may be negative. None selects all.

        Raises:
            InputError: There is no such layer.
        """
        model = self.program.model
        truncated_model = Model(model.layout, model.layers[: self._find_layer(layer) + 1])
        with np.errstate(all="ignore"):  # edited weights may overflow
            return compute_rows(truncated_model, self.context, self._resolve_rows(rows))

    def attention(self, layer: str, rows: Sequence[int] | None = None) -> Floats:
        """Return a layer's attention weights after the softmax, [heads, rows, tokens].

        Args:
            layer: The layer's name.
            rows: The indices of the attending tokens, which may be negative. None selects all.

        Raises:
            InputError: There is no such attention layer, or the array would be too large.
        """
        layer_index = self._find_layer(layer)
        query_rows = self._resolve_rows(rows)
        sublayer = self.program.model.layers[layer_index]
        if not isinstance(sublayer, Attention):
            raise InputError(f"layer {layer!r} is a ReLU network, which has no attention")
        weight_count = sublayer.head_count * len(query_rows) * len(self.context)
        hint = "ask for some, as rows=[-1]"
        check_limit("that is", weight_count, "attention weights", MAX_ATTENTION_WEIGHTS, hint)
        with np.errstate(all="ignore"):
            forward_pass = LazyPass(self.program.model, self.context)
            return softmax(forward_pass.compute_scores(layer_index, query_rows))

    def describe_layer(self, layer: str) -> str:
        """Return what the layer named `layer` does, in a few words."""
        return get_layer_jobs(self.program.network)[layer]

    def get_target_token(self, layer: str) -> int:
        """Return the index of the token that `layer` computes for.

        That is the next token in the last layer, and the current token in the others. A trained
        layer may use any token, so it is shown at the next token, which is the one that is decoded.
        """
        is_last = layer == self.program.model.layers[-1].name
        targets_next_token = is_last or self.describe_layer(layer) == TRAINED
        return len(self.context) - (1 if targets_next_token else 2)

    def decode(self, row: Floats) -> dict[str, SlotValue]:
        """Return the value in each named slot of `row`, one row [d] of the residual stream."""
        return self.schema.decode_slots(row, self.schema.parts(self.ids).start.tolist())

    def _resolve_rows(self, rows: Sequence[int] | None) -> Integers:
        all_rows = np.arange(len(self.context))
        return all_rows if rows is None else all_rows[list(rows)]

    def _find_layer(self, name: str) -> int:
        names = [layer.name for layer in self.program.model.layers]
        check_name("layer", name, names)
        return names.index(name)
