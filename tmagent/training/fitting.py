"""Gradient descent from random weights, until the error on every example is small."""

from collections.abc import Callable, Iterator, Sequence
from copy import replace
from typing import NamedTuple

import numpy as np

from tmagent.compiler.trained import TRAINED
from tmagent.errors import require_extra
from tmagent.transformer.frame import Ids
from tmagent.transformer.model import Attention, Floats, Layer, Model
from tmagent.transformer.torch_forward import TorchModel, use_single_thread

with require_extra("train", "torch"):
    import torch

# Well inside the tolerance, which leaves a margin for contexts that were not trained on.
TARGET_ERROR = 0.1

_BATCH_SIZE = 64
_UPDATES_PER_ROUND = 250  # every example is evaluated between rounds
_WARMUP_UPDATES = 50
_TOKENS_PER_EVALUATION_BATCH = 2**12


class Examples(NamedTuple):
    """Contexts of one length. A target is NaN in the dimensions that are not decoded."""

    contexts: Floats  # [n, tokens, d]
    targets: Floats  # [n, d]


class TrainingConfig(NamedTuple):
    """The hyperparameters of `fit_model`."""

    peak_learning_rate: float
    max_updates: int
    first_cycle_length: int = 1500  # updates
    weight_decay: float = 0.3  # without it, rare kinds of rule need more machines


class Round(NamedTuple):
    """The state of training at one evaluation. The fields are JSON keys."""

    updates: int  # so far
    planned: int  # by the end of this cycle
    loss: float  # the mean square of each example's largest error
    error: float  # the largest distance of an output from its code


def initialize_model(
    template: Model, head_width: int, unit_count: int, random: np.random.Generator
) -> Model:
    """Return a model with random weights, whose layers have the kinds and names of `template`'s."""
    model_width = template.layout.width

    def sample_matrix(row_count: int, column_count: int, scale: float = 1) -> Floats:
        return random.normal(0, scale / row_count**0.5, (row_count, column_count)).astype(
            template.dtype
        )

    def initialize_layer(layer: Layer) -> Layer:
        if not isinstance(layer, Attention):
            input_matrix = sample_matrix(model_width, unit_count)
            bias = np.zeros(unit_count, template.dtype)
            output = sample_matrix(unit_count, model_width, 0.5)
            return replace(layer, job=TRAINED, input=input_matrix, bias=bias, output=output)
        total_head_width = layer.head_count * head_width
        query, key, value = (
            sample_matrix(model_width, total_head_width, scale) for scale in (0.5, 0.5, 1)
        )
        output = sample_matrix(total_head_width, model_width, 0.5)
        return replace(layer, job=TRAINED, query=query, key=key, value=value, output=output)

    return Model(template.layout, tuple(map(initialize_layer, template.layers)))


@use_single_thread()
def fit_model(
    model: Model,
    groups: Sequence[Examples],
    config: TrainingConfig,
    random: np.random.Generator,
    on_round: Callable[[Round], None],
) -> Model:
    """Train `model` on `groups` with AdamW, and return the weights with the smallest error.

    The loss is the squared error. Half of the sampling probability is proportional to an example's
    last squared error. `on_round` is called after each evaluation.
    """
    # Ranks and ages can be large, so each dimension is scaled to at most 1 while training.
    scales = np.max(
        [np.abs(group.contexts).max(axis=(0, 1), initial=1) for group in groups], axis=0
    )
    groups = [Examples(contexts / scales, targets) for contexts, targets in groups]
    network = TorchModel(model)
    optimizer = torch.optim.AdamW(
        network.parameters(), weight_decay=config.weight_decay, betas=(0.9, 0.99), fused=True
    )
    best_model = model
    best_error = np.inf
    for update_count, planned_update_count, learning_rates in _iter_rounds(config):
        squared_errors = [compute_errors(network, group).astype(float) ** 2 for group in groups]
        all_squared_errors = np.concatenate(squared_errors)
        error = float(np.sqrt(all_squared_errors.max()))
        if not np.isfinite(error):  # training diverged
            break
        on_round(Round(update_count, planned_update_count, float(all_squared_errors.mean()), error))
        if error < best_error:
            best_model = network.to_model()
            best_error = error
        if error <= TARGET_ERROR:
            break
        sampling_weights = [errors + all_squared_errors.mean() for errors in squared_errors]
        group_weights = np.array([weights.sum() for weights in sampling_weights])
        cumulative_weights = [weights.cumsum() for weights in sampling_weights]
        for learning_rate in learning_rates:
            optimizer.param_groups[0]["lr"] = learning_rate
            group = random.choice(len(groups), p=group_weights / group_weights.sum())
            rows = cumulative_weights[group].searchsorted(
                random.uniform(0, cumulative_weights[group][-1], _BATCH_SIZE)
            )
            optimizer.zero_grad()
            _compute_residuals(network, groups[group], rows).square().mean().backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1, foreach=True)
            optimizer.step()
    return best_model.change_basis(np.diag(scales), np.diag(1 / scales))


@torch.no_grad()  # type: ignore[untyped-decorator]
def compute_errors(network: TorchModel, examples: Examples) -> Floats:  # [n]
    """Return the distance of each output of `network` from its code, in the worst dimension."""
    batch_size = max(1, _TOKENS_PER_EVALUATION_BATCH // examples.contexts.shape[1])
    batches = (
        slice(start, start + batch_size) for start in range(0, len(examples.targets), batch_size)
    )
    return np.concatenate(
        [_compute_residuals(network, examples, rows).abs().amax(dim=1) for rows in batches]
    )


def _compute_residuals(network: TorchModel, examples: Examples, rows: slice | Ids) -> torch.Tensor:
    """Return output minus target for these `rows` of `examples`, as [rows, decoded dimensions]."""
    contexts = torch.from_numpy(examples.contexts[rows])
    targets = torch.from_numpy(examples.targets[rows])
    return (network(contexts, rows=1)[:, 0] - targets)[:, ~targets[0].isnan()]


def _iter_rounds(config: TrainingConfig) -> Iterator[tuple[int, int, list[float]]]:
    """Yield each round's updates so far, updates by the end of its cycle, and learning rates.

    In a cycle the rate rises, holds and falls to zero. Each cycle is twice as long as the last.
    """
    cycle_start = 0
    max_updates = config.max_updates
    while cycle_start < max_updates:
        cycle_length = min(cycle_start + config.first_cycle_length, max_updates - cycle_start)
        for round_start in range(0, cycle_length, _UPDATES_PER_ROUND):
            updates = range(round_start, min(round_start + _UPDATES_PER_ROUND, cycle_length))
            factors = (
                min((update + 1) / _WARMUP_UPDATES, 1, 2 * (1 - update / cycle_length))
                for update in updates
            )
            learning_rates = [config.peak_learning_rate * factor for factor in factors]
            yield cycle_start + round_start, cycle_start + cycle_length, learning_rates
        cycle_start += cycle_length
    yield max_updates, max_updates, []
