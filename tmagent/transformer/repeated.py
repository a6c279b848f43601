"""A full forward pass on numpy or on a native kernel, whichever is faster for repeated passes."""

from tmagent.transformer.forward import forward
from tmagent.transformer.model import Floats, Model

# About the number of attention scores that numpy computes while LLVM loads and compiles a kernel.
_SCORES_PER_COMPILATION = 2**26


def run_repeated_forward(model: Model, context: Floats, pass_count: int) -> Floats:  # [tokens, d]
    """Return `forward(model, context)`, for a caller that will make about `pass_count` passes."""
    head_count = sum(layer.head_count for layer in model.attention_layers)
    if pass_count * head_count * len(context) ** 2 < _SCORES_PER_COMPILATION:
        return forward(model, context)
    from tmagent.transformer.native.kernel import run_native_forward

    return run_native_forward(model, context)
