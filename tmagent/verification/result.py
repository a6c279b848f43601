"""The result of `verify`. The field names are the keys of its JSON output."""

from dataclasses import dataclass
from typing import Literal

from tmagent.verification.context_checker import Counterexample

Method = Literal["enumeration", "symbolic", "sampling"]


@dataclass(frozen=True)
class Family:
    """All machines of one size.

    Attributes:
        states: The number of states, final states included.
        symbols: The size of the alphabet.
        tapes: The number of tapes.
        rules_per_state: The maximum number of rules of one state.
    """

    states: int
    symbols: int
    tapes: int
    rules_per_state: int


@dataclass(frozen=True)
class Verification:
    """What `verify` established.

    Attributes:
        status: `proved`, `failed`, or `sampled`, which is a test that passed and not a proof.
        method: What gave that status: `enumeration`, `symbolic` or `sampling`.
        contexts: The number of contexts that were proved or run. After the solver has found a
            counterexample, this and the next two describe a sample.
        right: The number of those on which the step is correct.
        right_by_field: The same number for each field of the step.
        all_machines: The machines that are covered, if `all_machines` was requested.
        machine: The machine's name.
        alphabet: The symbols that inputs may contain.
        choices: The symbols on a nondeterministic machine's last tape.
        encoding: `compact` or `paper`.
        window: The window size, or None for the six-token context.
        rules: The number of rule tokens.
        rules_met: The number of those that the contexts cover.
        engines: The names of the engines that were run. A symbolic proof runs none.
        dtype: The type of the computation, unless the engine is a custom one.
        stored_as: The number type of the weight file, if there is one.
        margin: The smallest lead of a winning attention score, if numpy computed any.
        error: The largest distance of an output from its code, if numpy computed correct steps.
        sampled_because: If the method is `sampling`, why no other method gave an answer.
        counterexample: A context with a wrong step, if one was found.
    """

    status: Literal["proved", "sampled", "failed"]
    method: Method
    contexts: int
    right: int
    right_by_field: dict[str, int]
    all_machines: Family | None
    machine: str
    alphabet: tuple[str, ...]
    choices: tuple[str, ...]
    encoding: str
    window: int | None
    rules: int
    rules_met: int
    engines: tuple[str, ...]
    dtype: str | None
    stored_as: str | None
    margin: float | None
    error: float | None
    sampled_because: str | None
    counterexample: Counterexample | None
