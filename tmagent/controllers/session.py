"""One run of a controller: relaying its queries and their answers, and reporting both."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tmagent.agent import open_text_oracle
from tmagent.options import DEFAULTS
from tmagent.oracles.protocol import Meter, Oracle, OracleCall
from tmagent.transformer.model import Model


@dataclass(frozen=True)
class ControllerPass:
    """The event for one forward pass of a controller.

    Attributes:
        controller: The controller's name.
        round: The number of rounds of queries that were answered before this pass.
        max_rounds: The largest number of rounds that this run can take.
        tokens: The length of the context.
        read_out: What the pass wrote, or the size of that if it is long.
        seconds: The duration of the pass.
    """

    controller: str
    round: int
    max_rounds: int
    tokens: int
    read_out: dict[str, int]
    seconds: float


type Listener = Callable[[ControllerPass | OracleCall], object]


@dataclass(frozen=True)
class Solution[Answer: (bool, int)]:
    """A controller's answer, the oracle budget that it used, and its size.

    Attributes:
        answer: The decision or the optimum.
        oracle_calls: The number of calls, the paper's t.
        rounds: The number of rounds. The queries of a round are written before any is answered.
        longest_query: The length of the longest query in characters, the paper's ℓ.
        sublayers: The model's depth.
        d_model: The width of the residual stream.
        context_tokens: The length of the longest context.
        seconds: The duration of the run.
    """

    answer: Answer
    oracle_calls: int
    rounds: int
    longest_query: int
    sublayers: int
    d_model: int
    context_tokens: int
    seconds: float


@dataclass
class ControllerSession:
    """One run of a controller. The fields with defaults are keywords of every controller."""

    controller: str
    model: Model
    max_rounds: int
    max_calls: int | None = None
    max_query: int | None = None
    oracle_timeout: float = DEFAULTS.oracle_timeout
    listeners: Sequence[Listener] = ()

    def __post_init__(self) -> None:
        self.round_count = 0
        self._meter = Meter(self.max_calls, self.max_query)
        self._max_token_count = 0
        self._start_time = self._last_event_time = time.perf_counter()

    @contextmanager
    def open_oracle(
        self, spec: str | Oracle, parse_answer: Callable[[str, Any], str | bool]
    ) -> Iterator[Callable[[Sequence[str]], list[str]]]:
        """Open the oracle `spec`, and yield a function that sends it one round of queries.

        `parse_answer` gets each query and its answer. It returns what the weights will read, or
        raises `OracleError`.
        """
        name = spec if isinstance(spec, str) else getattr(spec, "__name__", "oracle")
        with open_text_oracle(spec, self.oracle_timeout) as oracle:

            def answer_query(query: str) -> str | bool:
                return parse_answer(query, oracle(query))

            def run_round(queries: Sequence[str]) -> list[str]:
                answers = []
                for query in queries:
                    call = self._meter.ask(name, answer_query, query)
                    self._emit_event(call)
                    answers.append(call.answer)
                self.round_count += 1
                return answers

            self._last_event_time = time.perf_counter()
            yield run_round

    def report_pass(self, token_count: int, **outputs: int) -> None:
        """Report a forward pass over `token_count` tokens that has just written `outputs`."""
        self._max_token_count = max(self._max_token_count, token_count)
        seconds = time.perf_counter() - self._last_event_time
        event = ControllerPass(
            self.controller, self.round_count, self.max_rounds, token_count, outputs, seconds
        )
        self._emit_event(event)

    def get_usage(self) -> dict[str, Any]:
        """Return the fields of a `Solution` other than its answer."""
        return {
            "oracle_calls": self._meter.calls,
            "rounds": self.round_count,
            "longest_query": self._meter.longest_query,
            "sublayers": len(self.model.layers),
            "d_model": self.model.layout.width,
            "context_tokens": self._max_token_count,
            "seconds": time.perf_counter() - self._start_time,
        }

    def _emit_event(self, event: ControllerPass | OracleCall) -> None:
        for listener in self.listeners:
            listener(event)
        self._last_event_time = time.perf_counter()
