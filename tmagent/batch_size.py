"""Adaptive batch sizes, so that each batch of work takes about the same time."""

_MAX_GROWTH_FACTOR = 8.0  # one unusually fast batch is a poor predictor of the next


class AdaptiveBatchSize:
    """`size` is the number of items that the next batch should have to take `target_seconds`."""

    def __init__(self, target_seconds: float, size: int = 1) -> None:
        self.size = size
        self._target_seconds = target_seconds

    def record_batch(self, item_count: int, elapsed_seconds: float) -> None:
        """Update `size` from a batch of `item_count` items that took `elapsed_seconds`."""
        growth_factor = min(_MAX_GROWTH_FACTOR, self._target_seconds / (elapsed_seconds + 1e-9))
        self.size = 1 + int(item_count * growth_factor)
