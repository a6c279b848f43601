"""The refill policies: when a window is fetched from the environment, and which cells it covers.

These functions are compiled into the step loop, so they use only integers.
"""


def needs_refill(lazy: bool, window: int, steps_since_refill: int, offset: int) -> bool:
    """Return whether the window must be refilled before the next step.

    The fixed policy refills it every `window` steps. The lazy policy waits until the head is on
    the first or the last of its 4·`window` cells.

    Args:
        lazy: Whether the policy is `lazy` rather than `fixed`.
        window: The window size l.
        steps_since_refill: The number of steps taken on the current window.
        offset: The head's index among the window's cells.
    """
    return not 0 < offset < 4 * window - 1 if lazy else steps_since_refill == window


def get_refill_offset(lazy: bool, window: int, offset: int) -> int:
    """Return a head's index in the new window, given its `offset` in the old one.

    The fixed policy centers the head. The lazy policy puts three quarters of the cells in the
    direction in which the head left. That leaves `window` cells behind the head, so an access
    never lasts fewer steps than with the fixed policy.
    """
    if not lazy or offset >= 4 * window - 1:
        return window
    return 3 * window - 1 if offset <= 0 else 2 * window
