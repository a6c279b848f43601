"""The forward pass in torch, for gradients. `forward.py` is its definition."""

from collections.abc import Iterator
from contextlib import contextmanager

from tmagent.errors import require_extra
from tmagent.transformer.model import Attention, Layer, Model

with require_extra("train", "torch"):
    import torch


class TorchModel(torch.nn.Module):  # type: ignore[misc]
    """A model as a torch module, whose matrices are trainable parameters.

    Args:
        model: The initial weights, such as `program.model`. They are copied.

    Attributes:
        layers: The parameters, as `layers[depth][MATRIX]`.
    """

    def __init__(self, model: Model) -> None:
        super().__init__()
        self._model = model
        self.layers = torch.nn.ModuleList(
            torch.nn.ParameterDict(
                {field: torch.tensor(matrix) for field, matrix in layer.get_matrices().items()}
            )
            for layer in model.layers
        )

    def to_model(self) -> Model:
        """Return a `Model` with a copy of the current parameter values."""
        return self._model.edited(
            {
                f"{layer.name}.{field}": matrix.numpy(force=True)
                for layer, matrices in zip(self._model.layers, self.layers, strict=True)
                for field, matrix in matrices.items()
            }
        )

    def forward(self, context: torch.Tensor, rows: int | None = None) -> torch.Tensor:
        """Return the residual stream after the last layer.

        Args:
            context: [..., tokens, d].
            rows: If given, only this many of the last rows are returned, which saves time.
        """
        stream = context
        layers = self._model.layers
        for layer, weights in zip(layers, self.layers, strict=True):
            first_row = -rows if rows and layer is layers[-1] else 0
            stream = stream[..., first_row:, :] + self._compute_update(
                layer, weights, stream, first_row
            )
        return stream

    def _compute_update(
        self, layer: Layer, weights: torch.nn.ParameterDict, stream: torch.Tensor, first_row: int
    ) -> torch.Tensor:
        """Return what `layer` adds to the rows from `first_row` on."""
        inputs = stream
        if layer.norm is not None:
            masked = stream * weights["norm"]
            mean_square = masked.square().mean(dim=-1, keepdim=True)
            inputs = masked / torch.where(mean_square == 0, 1, mean_square).sqrt()
        query_inputs = inputs[..., first_row:, :]
        if not isinstance(layer, Attention):
            return torch.relu(query_inputs @ weights["input"] + weights["bias"]) @ weights["output"]
        queries, keys, values = (  # [..., heads, tokens, n]
            (rows @ weights[field]).unflatten(-1, (layer.head_count, -1)).transpose(-2, -3)
            for rows, field in ((query_inputs, "query"), (inputs, "key"), (inputs, "value"))
        )
        positions = torch.arange(stream.shape[-2], device=stream.device)
        causal = torch.tensor(layer.causal, device=stream.device)
        is_masked = (positions > positions[first_row:, None]) & causal[
            :, None, None
        ]  # [heads, rows, tokens]
        scores = (queries @ keys.transpose(-1, -2)).masked_fill(is_masked, -torch.inf)
        return (scores.softmax(dim=-1) @ values).transpose(-2, -3).flatten(-2) @ weights["output"]


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Limit torch to one thread within the block.

    At these sizes, waking threads costs more than the work, and changes how sums are rounded.
    """
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
