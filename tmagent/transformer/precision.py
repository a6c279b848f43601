"""The forward pass in a narrower floating-point type, rounding the result of every operation.

A matrix product accumulates in float32 or wider before it rounds, as on GPUs.
"""

from collections.abc import Callable, Iterator
from typing import Any, override

import numpy as np

from tmagent.transformer.forward import Activation, iter_activations
from tmagent.transformer.model import Floats, Model


def _round_to_bfloat16(values: Floats) -> Floats:
    """Keep the upper 16 bits of each float32, rounding to nearest with ties to even."""
    bits = values.astype(np.float32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


# By type name: a function that rounds to that type, and returns float32.
ROUNDINGS: dict[str, Callable[[Floats], Floats]] = {
    "float32": lambda values: values.astype(np.float32),
    "float16": lambda values: values.astype(np.float16).astype(np.float32),
    "bfloat16": _round_to_bfloat16,
}


def iter_rounded_activations(model: Model, context: Floats, dtype: str) -> Iterator[Activation]:
    """Run `iter_activations` with all values rounded to `dtype`, a key of `ROUNDINGS`."""
    round_values = ROUNDINGS[dtype]

    class RoundingArray(np.ndarray[Any, Any]):
        @override
        def __array_wrap__(self, result: Any, *_: Any) -> Any:  # numpy calls this on each result
            return round_values(np.asarray(result)).view(RoundingArray)

    model = model.edited({name: round_values(matrix) for name, matrix in model.tensors().items()})
    return iter_activations(model, round_values(context).view(RoundingArray))
