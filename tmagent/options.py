"""The options of a run, passed from the command line or a caller to the agent."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from tmagent.errors import InputError, check_name

# Called with the number of configurations found so far, and the length of the current branches.
type SearchProgressCallback = Callable[[int, int], object]


@dataclass(frozen=True, kw_only=True)
class Options:
    """Immutable settings of a run. Derive a variant with `copy.replace`.

    A function that takes an `Options` also takes its fields as keyword arguments.

    Attributes:
        encoding: How tokens are embedded. None uses the program's encoding, or `compact`.
        window: The window size l. None uses the six-token context.
        policy: When a window is refilled: every l steps (`fixed`) or only when needed (`lazy`).
            `six` is the policy of the six-token context. None selects `fixed` with a window, and
            `six` without one.
        engine: `auto`, `numpy`, `native`, a server's base URL, an `Engine`, or a
            `function(ids, carry)`.
        model: The model's name, if `engine` is a server that requires one.
        tape: A tape URL or a `Tape`.
        max_steps: The step limit, counted from the start of the run. 0 disables it.
        stop_at_loop: Whether to end with the verdict `limit` as soon as the run is proved never
            to halt.
        oracles: An oracle spec or a function for each oracle name.
        max_calls: The maximum number of oracle calls. None disables the limit.
        max_query: The maximum length of a query, in characters. None disables the limit.
        oracle_timeout: The timeout of one oracle call, in seconds. 0 disables it.
        on_search_progress: A `function(configuration_count, step_count)` that a nondeterministic
            machine's search calls before each batch of at most 1,024 configurations.

    Raises:
        InputError: `max_steps` is negative, or `policy` is unknown.
    """

    encoding: Literal["compact", "paper"] | None = None
    window: int | None = None
    policy: Literal["six", "fixed", "lazy"] | None = None
    engine: str | Callable[..., int] = "auto"
    model: str | None = None
    tape: Any = "memory"
    max_steps: int = 100_000_000
    stop_at_loop: bool = False
    oracles: Mapping[str, str | Callable[[str], Any]] | None = None
    max_calls: int | None = None
    max_query: int | None = None
    oracle_timeout: float = 60
    on_search_progress: SearchProgressCallback | None = None

    def __post_init__(self) -> None:
        if self.max_steps < 0:
            cause = f"max_steps cannot be negative, got {self.max_steps}"
            raise InputError(cause, hint="0 is no limit")
        if self.policy is not None:
            check_name("policy", self.policy, ("six", "fixed", "lazy"))

    def select_fields(self, *names: str) -> dict[str, Any]:
        """Return the fields in `names` as keyword arguments."""
        return {name: getattr(self, name) for name in names}


DEFAULTS = Options()
