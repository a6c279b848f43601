"""The same model in another basis of the residual stream: a row x becomes x @ rotation."""

import numpy as np

from tmagent.transformer.assembly import Units, build_feed_forward
from tmagent.transformer.model import FeedForward, Floats, Model


def sample_rotation(width: int, seed: int) -> Floats:  # [width, width]
    """Return a uniformly distributed orthogonal matrix."""
    orthogonal, triangular = np.linalg.qr(np.random.default_rng(seed).normal(size=(width, width)))
    return np.asarray(orthogonal * np.sign(triangular.diagonal()))


def rotate_model(model: Model, rotation: Floats) -> Model:
    """Return the model that computes the same function on rows `x @ rotation`."""
    basis = rotation.astype(np.float64)
    return model.change_basis(basis, basis.T)


def add_rotation_layers(model: Model, rotation: Floats) -> Model:
    """Wrap a rotated `model` in two layers, so that it takes and returns unrotated rows."""

    def build_product_layer(name: str, matrix: Floats) -> FeedForward:
        """Add x @ matrix − x to the stream x, using x = ReLU(x) − ReLU(−x)."""
        identity = np.eye(len(matrix))
        units = [Units(identity, matrix - identity), Units(-identity, identity - matrix)]
        return build_feed_forward(name, "change the basis", units, model.dtype)

    first_layer = build_product_layer("rotate", rotation)
    last_layer = build_product_layer("rotate back", rotation.T)
    return Model(model.layout, (first_layer, *model.layers, last_layer))
