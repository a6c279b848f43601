"""A numpy engine that also measures attention margins and output errors."""

from typing import override

import numpy as np

from tmagent.engines.engine import Engine
from tmagent.transformer.forward import iter_activations
from tmagent.transformer.frame import Carry, Ids
from tmagent.transformer.last_rows import compute_last_rows
from tmagent.transformer.model import Attention, Floats, Model
from tmagent.transformer.on_demand import MAX_DENSE_TOKENS, LazyPass
from tmagent.transformer.precision import iter_rounded_activations


class MeasuringEngine(Engine):
    """Computes batches of forward passes in numpy.

    Args:
        dtype: The type to compute in. By default, the model's own.
        is_exact: Whether the weights never round, so that sums may be taken in any order.

    Attributes:
        margin: The smallest lead so far of a head's best score over its second best.
        error: The largest distance so far of an output from its code.
    """

    name = "numpy"
    uses_program_weights = True

    def __init__(self, dtype: str | None = None, is_exact: bool = False) -> None:
        self._dtype = dtype
        self.is_exact = is_exact
        self.margin = np.inf
        self.error = 0.0

    @override
    @np.errstate(all="ignore")  # edited weights may overflow, and then nothing decodes
    def batch(self, ids: Ids, carry: Carry) -> Ids:
        schema = self.schema
        outputs, scores_by_layer = self._run_forward(ids, carry)
        for depth, scores in enumerate(scores_by_layer, 1):
            # The next token matters in every layer, and the current token in all but the last.
            relevant_scores = scores[..., -1:, :] if depth == len(scores_by_layer) else scores
            self.margin = min(self.margin, _compute_min_margin(relevant_scores))
        statuses = schema.decode(outputs, ids, carry)
        outputs = schema.network.to_layout_basis(outputs)
        for readout in schema.frame.readouts:
            errors = outputs[:, readout.slot] - readout.codebook[ids[:, readout.address]]
            self.error = max(self.error, float(abs(errors).max()))
        return statuses

    def _run_forward(self, ids: Ids, carry: Carry) -> tuple[Floats, list[Floats]]:
        """Return the last rows [n, d], and each attention layer's scores [n, heads, 2, tokens]."""
        model = self.schema.network.model
        if self.is_exact:
            result = compute_last_rows(model, self.schema.embed(np.asfortranarray(ids), carry))
            if result is not None:
                return result
        contexts = self.schema.embed(ids, carry)
        if self._dtype:
            activations = list(iter_rounded_activations(model, contexts, self._dtype))
        elif contexts.shape[1] <= MAX_DENSE_TOKENS:
            activations = list(iter_activations(model, contexts))
        else:
            results = [_run_lazy_forward(model, context) for context in contexts]
            last_rows, scores_by_context = zip(*results, strict=True)
            return np.stack(last_rows), list(map(np.stack, zip(*scores_by_context, strict=True)))
        scores_by_layer = [
            np.asarray(activation.scores[..., -2:, :])
            for activation in activations
            if activation.scores is not None
        ]
        return np.asarray(activations[-1].residual[:, -1]), scores_by_layer


def _compute_min_margin(scores: Floats) -> float:  # [..., tokens]
    best = scores.max(axis=-1, keepdims=True)
    if np.count_nonzero(scores == best) > best.size:
        return 0.0
    return float(np.where(scores == best, np.inf, best - scores).min())


def _run_lazy_forward(model: Model, context: Floats) -> tuple[Floats, list[Floats]]:
    """Return the last row, and each attention layer's scores [heads, 2, tokens] at the last two."""
    lazy_pass = LazyPass(model, context)
    last_two_rows = np.arange(len(context))[-2:]
    all_dimensions = np.ones(context.shape[1], bool)
    [last_row] = lazy_pass.compute_stream(len(model.layers), last_two_rows[1:], all_dimensions)
    depths = [depth for depth, layer in enumerate(model.layers) if isinstance(layer, Attention)]
    return last_row, [lazy_pass.compute_scores(depth, last_two_rows) for depth in depths]
