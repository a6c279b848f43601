"""The engine for any model that maps six token ids to logits."""

from collections.abc import Callable
from typing import override

import numpy as np
from numpy.typing import ArrayLike

from tmagent.compiler.schema import Schema
from tmagent.compiler.vocabulary import Vocabulary
from tmagent.engines.engine import Engine
from tmagent.errors import InputError
from tmagent.transformer.frame import Carry, Ids


class TokenEngine(Engine):
    """An engine whose steps come from a model of token ids, such as one trained on `dataset`.

    Args:
        predict: A function from a data set's `tokens` [contexts, 6] to logits, either
            [contexts, outputs] or [contexts, 6, outputs]. Of the latter, the last token's are used.
    """

    name = "tokens"

    def __init__(self, predict: Callable[[Ids], ArrayLike]) -> None:
        self._predict = predict

    @override
    def bind_schema(self, schema: Schema) -> None:
        super().bind_schema(schema)
        self._vocabulary = Vocabulary(schema)

    @override
    def batch(self, ids: Ids, carry: Carry) -> Ids:
        logits = np.asarray(self._predict(self._vocabulary.encode(ids)))
        last_logits = logits[:, -1] if logits.ndim == 3 else logits
        expected_shape = len(ids), len(self._vocabulary.outputs)
        if last_logits.shape != expected_shape:
            cause = f"the logits have shape {logits.shape}, not {expected_shape}"
            raise InputError(cause, hint="give one logit for each of the data set's `outputs`")
        return self._vocabulary.decode(last_logits, ids)
