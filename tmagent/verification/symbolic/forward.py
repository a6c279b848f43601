"""The forward pass on a symbolic context. It reads only the model's matrices.

An entry of the residual stream is computed when an output first depends on it, at whichever token
it is. The other entries are multiplied by 0, so they only have to be finite.
"""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from tmagent.transformer.model import Attention, FeedForward, Model
from tmagent.verification.symbolic.circuit import TRUE, Circuit, InconclusiveError, Literal
from tmagent.verification.symbolic.softmax import MIN_MARGIN, build_leads
from tmagent.verification.symbolic.values import (
    ZERO,
    Value,
    apply_relu,
    compute_float_sum,
    create_constant,
    merge_options,
    select_value,
    simplify_product,
    simplify_value,
)

_MAX_MAGNITUDE = 2.0**100  # float32 overflows at 2^128, which leaves ample room for rounding
_MAX_PRUNED_TOKENS = 16  # up to this many, the solver is asked whether each can win a softmax
_ONE = create_constant(1)


class SymbolicPass:
    """The residual stream of `model` on one symbolic context.

    Args:
        circuit: The circuit that the context's values are functions of.
        model: The weights, in float32.
        context: The embedded context [tokens][d].
        require: Called with each literal that must be true in every context for the results to be
            valid, and with the reason to report if it is not.

    Raises:
        InconclusiveError: The pass may round or overflow.
    """

    def __init__(
        self,
        circuit: Circuit,
        model: Model,
        context: Sequence[Sequence[Value]],
        require: Callable[[Literal, str], None],
    ) -> None:
        _check_finite(model, context)
        self._circuit = circuit
        self._layers = model.layers
        self._context = context
        self._require_literal = require
        self.compute_entry = cache(self._compute_entry)
        self._get_weights = cache(self._list_weights)
        self._get_projection = cache(self._compute_projection)
        self._get_hidden = cache(self._compute_hidden)
        self._get_scores = cache(self._compute_scores)
        self._get_winners = cache(self._find_winners)

    def _list_weights(self, depth: int, matrix_name: str, column: int) -> list[tuple[int, Value]]:
        """Return the row and value of each weight that is not 0 in one column of a matrix."""
        weights = getattr(self._layers[depth], matrix_name)[:, column]
        return [
            (row, create_constant(weights.item(row))) for row in np.flatnonzero(weights).tolist()
        ]

    def _compute_entry(self, depth: int, token: int, dimension: int) -> Value:
        """Return an entry of the residual stream after the first `depth` layers."""
        if depth == 0:
            return self._context[token][dimension]
        previous = self.compute_entry(depth - 1, token, dimension)
        updates = [
            (self._get_hidden(depth - 1, token, unit), weight)
            for unit, weight in self._get_weights(depth - 1, "output", dimension)
        ]
        return compute_float_sum([(previous, _ONE), *updates]) if updates else previous

    def _compute_projection(self, depth: int, token: int, matrix_name: str, column: int) -> Value:
        """Return one column of the product of a token's row and a matrix of layer `depth`."""
        self._circuit.check_deadline()
        layer = self._layers[depth]
        products = [
            (self.compute_entry(depth, token, dimension), weight)
            for dimension, weight in self._get_weights(depth, matrix_name, column)
        ]
        if isinstance(layer, FeedForward):
            products.append((_ONE, create_constant(layer.bias.item(column))))
        return compute_float_sum(products)

    def _compute_hidden(self, depth: int, token: int, unit: int) -> Value:
        """Return the number that row `unit` of layer `depth`'s output matrix is multiplied by."""
        layer = self._layers[depth]
        if isinstance(layer, FeedForward):
            return apply_relu(self._circuit, self._get_projection(depth, token, "input", unit))
        head = unit // (layer.value.shape[1] // layer.head_count)
        candidates = self._get_scores(depth, token, head)
        if all(self._is_known_zero(depth, source, unit) for source in candidates):
            return ZERO  # however the softmax splits its weight
        winners = self._get_winners(depth, token, head)
        options = [
            (wins, self._get_projection(depth, source, "value", unit))
            for source, wins in winners.items()
        ]
        return select_value(merge_options(self._circuit, options) if len(options) > 1 else options)

    def _is_known_zero(self, depth: int, token: int, column: int) -> bool:
        """Return whether a token's value is 0 because it reads only zeros that no layer changes."""
        return all(
            self._context[token][dimension].is_zero
            and not any(earlier.written_dimensions[dimension] for earlier in self._layers[:depth])
            for dimension, _ in self._get_weights(depth, "value", column)
        )

    def _compute_scores(self, depth: int, token: int, head: int) -> dict[int, Value]:
        """Return the scores that `token` gives, less those that their bounds show to be too low."""
        layer = self._layers[depth]
        assert isinstance(layer, Attention)
        width = layer.key.shape[1] // layer.head_count
        queries = {
            column: simplify_value(
                self._circuit, self._get_projection(depth, token, "query", column)
            )
            for column in range(head * width, (head + 1) * width)
        }
        scores = [
            compute_float_sum(
                simplify_product(
                    self._circuit, query, self._get_projection(depth, source, "key", column)
                )
                for column, query in queries.items()
                if not query.is_zero
            )
            for source in range(token + 1 if layer.causal[head] else len(self._context))
        ]
        cutoff = max(score.low for score in scores) - MIN_MARGIN
        return {source: score for source, score in enumerate(scores) if score.high > cutoff}

    def _find_winners(self, depth: int, token: int, head: int) -> dict[int, Literal]:
        """Require that one token leads a softmax by `MIN_MARGIN`, and return when each one does."""
        circuit = self._circuit
        scores = self._get_scores(depth, token, head)
        name = self._layers[depth].name
        leads = build_leads(circuit, scores)
        reason = f"the weights are not exact: attention in layer {name} can be split between tokens"
        self._require_literal(circuit.build_or(leads.values()), reason)
        if 1 < len(leads) <= _MAX_PRUNED_TOKENS:
            leads = {
                source: wins for source, wins in leads.items() if circuit.find_assignment(wins)
            }
        return leads if len(leads) > 1 else dict.fromkeys(leads, TRUE)


@np.errstate(all="ignore")
def _check_finite(model: Model, context: Sequence[Sequence[Value]]) -> None:
    """Raise `InconclusiveError` unless no number of the pass, at any token, can overflow."""
    magnitudes = [[float(max(-value.low, value.high)) for value in row] for row in context]
    stream = np.max(magnitudes, axis=0)  # [d]: a bound for all tokens
    bounds = [stream]
    for layer in model.layers:
        if layer.norm is not None:
            raise InconclusiveError(f"the weights are not exact: layer {layer.name} has a norm")
        if isinstance(layer, FeedForward):
            hidden = stream @ abs(layer.input) + abs(layer.bias)
        else:
            queries = stream @ abs(layer.query)
            keys = stream @ abs(layer.key)
            hidden = stream @ abs(layer.value)  # attention averages the values
            bounds += queries, keys, queries @ keys
        stream = stream + hidden @ abs(layer.output)
        bounds += hidden, stream
    if not all(np.all(bound <= _MAX_MAGNITUDE) for bound in bounds):
        raise InconclusiveError("the weights may overflow float32")
