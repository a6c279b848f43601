"""What a longer context saves in accesses: Theorem 1's six tokens against Corollary 1's windows."""

import time
from collections.abc import Callable, Iterable, Mapping
from copy import replace
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Literal, cast

from tmagent.agent import prepare_program, start
from tmagent.compiler.context import Policy, count_window_cells
from tmagent.compiler.program import Program
from tmagent.engines.spec import Backend, ServerSpec, parse_engine_spec
from tmagent.errors import InputError
from tmagent.files import PathLike
from tmagent.machine.model import Machine, Verdict
from tmagent.options import DEFAULTS, Options
from tmagent.oracles.protocol import Oracle
from tmagent.studies.tradeoff.replay import AccessCounter
from tmagent.tapes.registry import open_scratch_tape

if TYPE_CHECKING:
    from tmagent.engines.remote import RemoteEngine

DEFAULT_WINDOWS = (1, 2, 4, 8)
DEFAULT_TIMED_STEPS = 100_000
DEFAULT_REMOTE_STEPS = 500

# Every row is a real run if the numpy engine needs about a second for them all. A step costs as
# much as its context's tokens plus a fixed overhead.
_MAX_REAL_RUN_TOKENS = 1_500_000
_STEP_OVERHEAD_TOKENS = 500


@dataclass(frozen=True)
class TradeoffRow:
    """The cost of one run with one kind of context.

    Attributes:
        window: The window size, or None for six tokens.
        policy: `six`, `fixed`, `lazy`, or `alone` for a served model's run in one generation.
        context_tokens: The context's length. With a server, the longest request with its reply.
        cells: The cells of each tape that are in the context.
        steps: The steps of the run.
        accesses: The reads of the environment that filled the context.
        bound: Corollary 1's count: one access every `window` steps and after each oracle call.
        optimum: The fewest accesses that any placement of as many cells allows.
        verdict: How the run ended.
        replayed: Whether the row was counted from the six-token run's head moves, and not run.
        seconds: The duration of the run, if a tape backend or a server was named.
        requests: With a server, the number of requests.
        prompt_tokens: With a server, the total of prompt tokens.
        generated_tokens: With a server, the total of generated tokens.
    """

    window: int | None
    policy: Policy | Literal["alone"]
    context_tokens: int
    cells: int
    steps: int
    accesses: int
    bound: int
    optimum: int
    verdict: Verdict
    replayed: bool = True
    seconds: float | None = None
    requests: int | None = None
    prompt_tokens: int | None = None
    generated_tokens: int | None = None

    @property
    def steps_per_access(self) -> float | None:
        """`steps` divided by `accesses`, or None if there was no access."""
        return self.steps / self.accesses if self.accesses else None

    def to_dict(self) -> dict[str, Any]:
        """Return the row as JSON values, without the fields of a server if there was none."""
        fields = asdict(self) | {"steps_per_access": self.steps_per_access}
        if self.requests is None:
            del fields["requests"], fields["prompt_tokens"], fields["generated_tokens"]
        return fields


def tradeoff(
    machine: Machine | PathLike = "bb4",
    input: str | None = None,
    *,
    windows: int | Iterable[int] = DEFAULT_WINDOWS,
    max_steps: int | None = None,
    tape: str | None = None,
    engine: str = "auto",
    model: str | None = None,
    oracles: Mapping[str, str | Oracle] | None = None,
    progress: Callable[[int, int], None] = lambda completed, total: None,
) -> list[TradeoffRow]:
    """Measure how many accesses to the tape each size of context needs.

    Short runs are repeated for each row. Long runs, and those with `oracles`, run once, and the
    other rows are counted from that run's head moves.

    Args:
        machine: A `Machine`, a path, a bundled name or a bbchallenge string.
        input: The input text. The default is the machine's own.
        windows: The window sizes to compare with six tokens.
        max_steps: The step limit. The default is 100 million, or 100,000 with `tape`, or 500 with
            a server.
        tape: A tape URL. Every row is then run and timed in a temporary store on that backend.
        engine: An engine's name, or a server's URL. On a server every row is a real run, and a
            last row has the whole run in one generation.
        model: The model's name at that server.
        oracles: An oracle spec or a function for each oracle name.
        progress: Called with the number of finished rows and their total.

    Returns:
        A row for six tokens, then a `fixed` and a `lazy` row for each window.

    Raises:
        InputError: A window is out of range, or `machine` is a program with custom weights.

    >>> [row.accesses for row in tradeoff("bb4", windows=4)]
    [107, 27, 2]
    """
    window_sizes = [windows] if isinstance(windows, int) else sorted(set(windows))
    six_token_program = prepare_program(machine, input)
    if six_token_program.custom or six_token_program.window:
        cause = "a trade-off compiles weights for each window, so it cannot use these"
        raise InputError(cause, hint="give their machine: program.machine")
    contexts: list[tuple[Policy, Program]] = [("six", six_token_program)]
    for window in window_sizes:
        program = prepare_program(six_token_program, input, window=window)
        contexts += [("fixed", program), ("lazy", program)]
    engine_spec = parse_engine_spec(engine)
    is_remote = isinstance(engine_spec, ServerSpec)
    is_timed = is_remote or tape is not None
    if max_steps is None:
        max_steps = DEFAULT_TIMED_STEPS if is_timed else DEFAULTS.max_steps
        max_steps = DEFAULT_REMOTE_STEPS if is_remote else max_steps
    options = Options(max_steps=max_steps, oracles=oracles, engine=engine, model=model)
    local_options = replace(options, engine=Backend.AUTO, model=None) if is_remote else options
    rows = _replay_rows(contexts, input, local_options)
    token_count = sum(row.steps * (row.context_tokens + _STEP_OVERHEAD_TOKENS) for row in rows)
    if not is_timed and (oracles or token_count > _MAX_REAL_RUN_TOKENS):
        return rows
    if engine_spec == Backend.AUTO:  # times are comparable only if no row switches engines
        options = replace(options, engine=Backend.NUMPY if tape is None else Backend.NATIVE)
    for index, (policy, program) in enumerate(contexts):
        progress(index, len(rows) + is_remote)
        with (
            open_scratch_tape("memory" if tape is None else tape) as store,
            start(program, input, options, policy=policy, tape=store) as agent,
        ):
            if not is_remote:
                agent.peek_step()  # compiles the kernel, which must not be timed
            result = agent.finish()
        rows[index] = replace(
            rows[index],
            steps=result.steps,
            accesses=result.accesses,
            verdict=result.verdict,
            replayed=False,
            seconds=result.seconds if is_timed else None,
        )
        if is_remote:
            server = cast("RemoteEngine", agent.engine_instance)
            rows[index] = replace(rows[index], **asdict(server.usage))
    if is_remote and not six_token_program.machine.queries:
        progress(len(rows), len(rows) + 1)
        rows.append(_measure_single_generation(server, input, rows[0].steps))
    return rows


def _measure_single_generation(
    server: RemoteEngine, input: str | None, max_steps: int
) -> TradeoffRow:
    """Run in one generation, whose context keeps growing. The input is the only access."""
    server.usage = type(server.usage)()
    started = time.perf_counter()
    step_count, verdict = server.run_in_one_generation(input, max_steps)
    seconds = time.perf_counter() - started
    return TradeoffRow(
        window=None,
        policy="alone",
        cells=0,
        steps=step_count,
        accesses=1,
        bound=1,
        optimum=1,
        verdict=verdict,
        replayed=False,
        seconds=seconds,
        **asdict(server.usage),
    )


def _replay_rows(
    contexts: list[tuple[Policy, Program]], input: str | None, options: Options
) -> list[TradeoffRow]:
    """Return a row for each of `contexts`, counted from one real run of the first."""
    windows = [(policy, program.window or 1) for policy, program in contexts]
    with start(contexts[0][1], input, options) as agent:
        counter = AccessCounter(
            agent.machine.tapes, windows, lambda: agent.engine == Backend.NATIVE
        )
        agent.listeners.append(counter)
        result = agent.finish()
    accesses = counter.accesses
    optima = counter.optima
    return [
        TradeoffRow(
            window=program.window,
            policy=policy,
            context_tokens=program.context_tokens,
            cells=count_window_cells(policy, program.window),
            steps=result.steps,
            accesses=accesses[index],
            # `fixed` meets the bound exactly, and its row directly precedes `lazy`'s.
            bound=accesses[index - 1 if policy == "lazy" else index],
            optimum=optima[index],
            verdict=result.verdict,
            replayed=policy != "six",
        )
        for index, (policy, program) in enumerate(contexts)
    ]
