"""An engine that gets its steps from an exported Llama on an OpenAI-compatible server.

One request holds the rules and the window, and its reply has the steps up to the next access. The
engine hands them to the agent one at a time, exactly as the model wrote them.
"""

import re
import sys
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, override

from tmagent.client import Endpoint, Reply
from tmagent.compiler.schema import Action, Context, Schema
from tmagent.engines.engine import Engine
from tmagent.errors import EndpointError, truncate_text
from tmagent.llama.language import Language, StepLine
from tmagent.machine.model import Verdict
from tmagent.transformer.frame import DECODED, Carry, Ids

_TIMEOUT_SECONDS = 600
_RETRY_COUNT = 2
_MAX_LAZY_STEPS = 256  # in one request, since a head may never reach its window's edge
_FINAL_VERDICTS: tuple[Verdict, ...] = ("accept", "halt", "reject")
_PORTABLE_STOP_COUNT = 4  # the number of stop strings that vLLM and OpenAI's API allow
_STOP_COUNT_REFUSAL = re.compile(rf"\bstop\b|at most {_PORTABLE_STOP_COUNT}\b")


@dataclass
class Usage:
    """The requests made so far, and their tokens as the server counts them."""

    requests: int = 0
    prompt_tokens: int = 0
    generated_tokens: int = 0
    context_tokens: int = 0  # of the longest request and its reply


class _Configuration(NamedTuple):
    """The part of a context that determines the next step."""

    state: str
    heads: tuple[int, ...]
    window_starts: tuple[int, ...]
    windows: list[dict[int, str]]  # for each tape, the symbol in each cell


class RemoteEngine(Engine):
    """Delegates each step to the model named `model` at the base URL `url`."""

    name = "served"

    def __init__(self, url: str, model: str | None = None) -> None:
        self._endpoint = Endpoint(
            model, url, max_calls=None, timeout=_TIMEOUT_SECONDS, retries=_RETRY_COUNT
        )
        weakref.finalize(self, self._endpoint.close)
        self.usage = Usage()
        # The server's limits. Each is lowered when the server refuses a request.
        self._max_stop_count = sys.maxsize
        self._max_reply_tokens = sys.maxsize

    @override
    def bind_schema(self, schema: Schema) -> None:
        super().bind_schema(schema)
        self._language = Language(schema.machine)
        self._pending_steps: deque[tuple[_Configuration, Action]] = deque()
        if schema.policy != "six":
            rules = map(schema.decode_rule, range(len(schema.tokens)))
            self._rules_text = self._language.format_rules(filter(None, rules))

    @override
    def __call__(self, ids: Ids, carry: Carry) -> int:
        context = self.schema.context(ids)
        if not self._pending_steps or self._pending_steps[0][0] != _get_configuration(context):
            lines = self._request_steps(context)
            self._pending_steps = deque(self._convert_to_actions(context, lines))
        _, action = self._pending_steps.popleft()
        self.schema.put(ids, action)
        return DECODED

    def run_in_one_generation(self, input: str | None, max_steps: int) -> tuple[int, Verdict]:
        """Run `input` for up to `max_steps` in one request. Return the step count and verdict."""
        language = self._language
        machine = language.machine
        symbols, head = machine.parse_input(input)
        read = [*symbols[head : head + 1], *[machine.blank] * machine.tapes][: machine.tapes]
        first_read = language.format_first_read(read)
        prompt = language.format_rules() + language.format_window(0, -head, symbols)
        prompt += language.format_start(machine.start) + first_read
        # The model scans the blanks at both ends of the tape before it gives the verdict.
        scan_tokens = len(symbols) + max_steps + 8
        max_tokens = max_steps * language.tokens_per_step + scan_tokens
        stop = language.format_field("step", max_steps + 2) + ","
        reply = self._request_completion(prompt, max_tokens, [stop])
        lines = language.parse_steps(first_read + reply.text)
        step_count = min(max_steps, sum(line.next_state is not None for line in lines))
        verdicts = (verdict for verdict in _FINAL_VERDICTS if f"\n{verdict}" in reply.text)
        return step_count, next(verdicts, "limit")

    def _request_steps(self, context: Context) -> list[StepLine]:
        """Return the model's steps from `context`. It numbers each tape's cells from the head."""
        language = self._language
        if self.schema.policy == "six":
            prompt = language.format_rules(filter(None, [context.rule]))
        else:
            prompt = self._rules_text
        for tape, symbols in enumerate(context.cells):
            first_cell = context.starts[tape] - context.heads[tape]
            prompt += language.format_window(tape, first_cell, symbols)
        first_read = language.format_first_read(context.read)
        prompt += language.format_start(context.state) + first_read
        step_count, stops = self._choose_limits(context)
        max_tokens = min(step_count * language.tokens_per_step, self._max_reply_tokens)
        try:
            reply = self._request_completion(prompt, max_tokens, stops)
        except EndpointError as error:
            if len(stops) <= _PORTABLE_STOP_COUNT or not _STOP_COUNT_REFUSAL.search(error.cause):
                raise
            self._max_stop_count = _PORTABLE_STOP_COUNT
            return self._request_steps(context)
        lines = list(language.parse_steps(first_read + reply.text))
        if len(lines) < 2 and not (lines and lines[0].is_final):
            raise self._diagnose_reply(reply)
        return lines

    def _choose_limits(self, context: Context) -> tuple[int, list[str]]:
        """Return the number of steps to request from `context`, and the stop strings.

        Both only avoid wasted tokens: steps after the next access are discarded in any case.
        """
        schema = self.schema
        stops = []
        if schema.policy == "lazy":
            exits = []  # (cell, tape) of the first cell beyond each end of each window
            for tape, symbols in enumerate(context.cells):
                first_cell = context.starts[tape] - context.heads[tape]
                exits += [(first_cell - 1, tape), (first_cell + len(symbols), tape)]
            exits.sort(key=lambda exit: abs(exit[0]))
            for cell, tape in exits[: self._max_stop_count]:
                stops.append(self._language.format_field("cell", cell, tape) + ",")
            # If an exit has no stop string, request only as many steps as it takes to reach it.
            distances = (abs(cell) for cell, _ in exits[self._max_stop_count :])
            step_count = min(distances, default=max(_MAX_LAZY_STEPS, schema.window))
        else:
            step_count = schema.window - context.since
        # The agent does not need the final tape, which follows the verdict.
        verdict_stops = [f"\n{verdict}" for verdict in _FINAL_VERDICTS]
        return step_count, stops + verdict_stops[: max(0, _PORTABLE_STOP_COUNT - len(stops))]

    def _request_completion(self, prompt: str, max_tokens: int, stops: Sequence[str]) -> Reply:
        """Send `prompt`, and record the usage.

        vLLM refuses a request unless the prompt and `max_tokens` fit its context together, so after
        a refusal `max_tokens` is halved, down to one step.
        """
        min_tokens = self._language.tokens_per_step
        while True:
            reply = self._endpoint.complete_text(prompt, max_tokens=max_tokens, stop=stops)
            was_refused = reply.past_context and reply.prompt_tokens is None
            if not was_refused or max_tokens <= min_tokens:
                break
            max_tokens = self._max_reply_tokens = max(max_tokens // 2, min_tokens)
        prompt_tokens = reply.prompt_tokens or 0
        generated_tokens = reply.reply_tokens or 0
        self.usage.requests += 1
        self.usage.prompt_tokens += prompt_tokens
        self.usage.generated_tokens += generated_tokens
        self.usage.context_tokens = max(self.usage.context_tokens, prompt_tokens + generated_tokens)
        return reply

    def _convert_to_actions(
        self, context: Context, lines: list[StepLine]
    ) -> Iterator[tuple[_Configuration, Action]]:
        """Yield each step in `lines`, with the configuration in which the agent may take it."""
        state, _, window_starts, windows = _get_configuration(context)
        query_states = dict(self.schema.machine.queries)
        for line, next_line in zip(lines, [*lines[1:], None], strict=True):
            heads = tuple(map(sum, zip(context.heads, line.heads, strict=True)))
            configuration = _Configuration(state, heads, window_starts, list(map(dict, windows)))
            if line.is_final:
                yield configuration, Action(None)
            if next_line is None or line.next_state is None:
                return
            yield configuration, Action(line.next_state, line.write, line.move, next_line.read)
            if line.next_state != state and line.next_state in query_states:
                return  # an oracle's answer comes next
            state = line.next_state
            for window, head, symbol in zip(windows, heads, line.write, strict=True):
                window[head] = symbol

    def _diagnose_reply(self, reply: Reply) -> EndpointError:
        """Return an error that explains why `reply` has no step."""
        if reply.past_context:
            cause = "has too small a context for these rules and this window"
            hint = "give the server a larger context, or use a smaller --window"
        elif self._language.header in reply.text:
            cause = "serves this machine's model, but with too few cells for this window"
            hint = "use a smaller --window, or compile the model again with more --cells"
        elif "unknown symbol" in reply.text and f"{self.schema.machine.name} (" in reply.text:
            cause = "serves a model of this name, but with other states or symbols"
            hint = "list the input's symbols under `symbols:`, and compile the model again"
        elif "cannot see its rules" in reply.text:
            cause = "does not run the model exactly"
            hint = "serve it with default settings"
        else:
            cause = f"serves another model, not that of {self.schema.machine.name!r}"
            hint = (
                "serve what `tmagent compile MACHINE -o F.gguf` writes; "
                "symbols that only the input has must be listed under `symbols:`"
            )
        text = truncate_text(self._endpoint.redact_api_key(reply.text).strip(), 200)
        return EndpointError(f"{self._endpoint.address} {cause}; it replied {text!r}", hint=hint)


def _get_configuration(context: Context) -> _Configuration:
    tapes = zip(context.cells, context.starts, strict=True)
    windows = [dict(enumerate(symbols, start)) for symbols, start in tapes]
    return _Configuration(context.state, context.heads, context.starts, windows)
