"""Distinguishing trained layers from layers that were compiled, and possibly edited."""

from functools import lru_cache

import numpy as np

from tmagent.compiler.network import Network, build_network
from tmagent.transformer.model import Floats

TRAINED = "trained"  # replaces the job of a layer that was trained, since its job is unknown


@lru_cache(maxsize=16)
def get_layer_jobs(network: Network) -> dict[str, str]:
    """Return the job of each layer of `network`, by the layer's name.

    Weights that were trained with other tools still carry the compiled labels, so a label counts
    only if the layer's matrices resemble the compiled ones.
    """
    compiled_tensors = build_network(network.config).model.tensors()
    jobs = {}
    for layer in network.model.layers:
        is_compiled = all(
            _is_similar(matrix, compiled_tensors.get(f"{layer.name}.{part}"))
            for part, matrix in layer.get_matrices().items()
        )
        jobs[layer.name] = layer.job if is_compiled else TRAINED
    return jobs


def _is_similar(matrix: Floats, compiled_matrix: Floats | None) -> bool:
    """Return whether the cosine similarity is at least 1/2, as after scaling, noise or zeroing."""
    if compiled_matrix is None or matrix.shape != compiled_matrix.shape:
        return False
    actual = matrix.astype(float).ravel()
    expected = compiled_matrix.astype(float).ravel()
    return bool(2 * abs(actual @ expected) >= np.linalg.norm(actual) * np.linalg.norm(expected))
