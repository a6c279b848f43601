"""`verify`: proving that an engine is correct on every context, or testing it on a sample."""

import math
import time
from collections.abc import Callable
from copy import replace
from typing import Any, Literal, get_args

import numpy as np

from tmagent.agent import MachineSource, prepare_program
from tmagent.compiler.network import build_network
from tmagent.compiler.program import Program
from tmagent.compiler.schema import Schema
from tmagent.engines.engine import Engine
from tmagent.engines.factory import create_engine
from tmagent.engines.spec import Backend, parse_engine_spec
from tmagent.engines.weights import create_kernel_engines
from tmagent.errors import InputError, check_limit, check_name
from tmagent.options import DEFAULTS, Options
from tmagent.transformer.precision import ROUNDINGS
from tmagent.verification.all_machines import build_all_machines_space, get_max_rank
from tmagent.verification.context_checker import ContextChecker, Counterexample
from tmagent.verification.contexts import ContextSpace, build_context_spaces, get_own_symbols
from tmagent.verification.margins import MeasuringEngine
from tmagent.verification.report import format_context_count
from tmagent.verification.result import Family, Method, Verification

MAX_CONTEXTS = 2_000_000
SOLVER_TIMEOUT_SECONDS = 30.0
MAX_ROUNDED_TOKENS = 256  # with a dtype, attention is computed for every row

# A sample stays within these three budgets, unless it would then omit rules.
_WINDOW_SAMPLE_BUDGET = 2**9  # a window's forward passes are computed one at a time
_SAMPLE_TOKEN_BUDGET = 6 * 2**15
_SAMPLE_MULTIPLICATION_BUDGET = 2**33
_MAX_SAMPLE_TOKENS = 2**21

_ELEMENTS_PER_BATCH = 2**18
_ELEMENTS_PER_EXACT_BATCH = 2**21  # these need few temporary arrays, so more fit in the cache


def verify(
    machine: MachineSource,
    options: Options = DEFAULTS,
    *,
    all_machines: bool = False,
    dtype: str | None = None,
    max_contexts: int = MAX_CONTEXTS,
    method: Method | None = None,
    solver_timeout: float = SOLVER_TIMEOUT_SECONDS,
    seed: int = 0,
    progress: Callable[[int, int], object] = lambda completed, total: None,
    **changes: Any,
) -> Verification:
    """Prove that an engine takes the reference interpreter's step on every context.

    Up to `max_contexts` contexts are enumerated. More are proved with a solver, which requires
    weights that never round. If neither method gives an answer, a sample is tested.

    >>> result = verify("bb5")
    >>> result.status, result.method
    ('proved', 'enumeration')

    Args:
        machine: A `Program`, a `Machine`, or anything that `load` accepts.
        options: Its `encoding`, `window`, `engine` and `model` are used.
        all_machines: Whether to cover every machine of this one's size.
        dtype: A type to compute in: `float16`, `bfloat16` or `float32`.
        max_contexts: The maximum number of contexts to enumerate.
        method: The only method to try before sampling: `enumeration` or `symbolic`. With
            `sampling`, neither is tried.
        solver_timeout: The time limit of a symbolic proof, in seconds. 0 disables it.
        seed: The seed of the sample, which is tested if there is no proof.
        progress: Called after each batch with the number of contexts checked, and their total.
        changes: Fields of `options` to replace.

    Returns:
        The status (`proved`, `sampled` or `failed`), the counts, and any counterexample.

    Raises:
        InputError: An argument is invalid.
        WeightsError: A custom engine violates the engine protocol.
    """
    if max_contexts < 1:
        raise InputError(f"max_contexts must be at least 1, got {max_contexts}")
    if seed < 0:
        raise InputError(f"seed must be at least 0, got {seed}")
    if not solver_timeout >= 0:
        raise InputError(f"solver_timeout must be at least 0, got {solver_timeout}")
    if method is not None:
        check_name("method", method, get_args(Method))
    options = replace(options, **changes)
    program = prepare_program(machine, None, options.encoding, options.window)
    _check_dtype(dtype, program, options)
    spaces = _build_spaces(program, all_machines, max_contexts, seed)
    verifier = _Verifier(program, spaces, options, dtype, all_machines, progress)
    reasons = []
    if method == "sampling":
        reasons.append("only a sample was requested")
    elif program.horizon:
        reasons.append("the paper's encoding carries absolute positions, and has a horizon")
    else:
        if method != "symbolic":
            reason = _explain_no_enumeration(spaces, max_contexts)
            if reason is None:
                return verifier.enumerate_contexts()
            reasons.append(reason)
        if method != "enumeration":
            match _run_solver(spaces, options, dtype, solver_timeout):
                case None:
                    return verifier.report_symbolic_proof()
                case Counterexample() as counterexample:
                    # The sample shows how common wrong steps are, and in which fields.
                    sample = verifier.check_sample(max_contexts, seed, reason=None)
                    fields: dict[str, Any] = {"status": "failed", "method": "symbolic"}
                    return replace(sample, counterexample=counterexample, error=None, **fields)
                case str(reason):
                    reasons.append(reason)
    return verifier.check_sample(max_contexts, seed, "; ".join(reasons))


class _Verifier:
    """Runs the engines on contexts of `spaces`, and builds the result."""

    def __init__(
        self,
        program: Program,
        spaces: list[ContextSpace],
        options: Options,
        dtype: str | None,
        all_machines: bool,
        progress: Callable[[int, int], object],
    ) -> None:
        self._spaces = spaces
        self._options = options
        self._dtype = dtype
        self._all_machines = all_machines
        self._progress = progress
        self._checker = ContextChecker()
        is_rotated = program.rotation is not None
        may_round = program.custom or program.softness or is_rotated or program.horizon or dtype
        self._numpy_engine = MeasuringEngine(dtype, is_exact=not may_round)
        self._engines: list[Engine] = []
        element_count = _ELEMENTS_PER_BATCH if may_round else _ELEMENTS_PER_EXACT_BATCH
        self._batch_size = max(1, element_count // (program.context_tokens * program.layout.width))

    def enumerate_contexts(self) -> Verification:
        """Run the engines on every context."""
        total = sum(space.count for space in self._spaces)
        uses_native = self._options.engine != Backend.NUMPY and not self._dtype
        for space in self._spaces:
            self._bind_engines(space.schema, uses_native)
            for batch in space.iter_batches(self._batch_size):
                self._checker.check_batch(self._engines, batch)
                self._progress(self._checker.context_count, total)
        return self._build_result("enumeration")

    def check_sample(self, max_contexts: int, seed: int, reason: str | None) -> Verification:
        """Run the engines on a sample. `reason` says why there is no proof."""
        limit = max(1, max_contexts // len(self._spaces))
        sizes = [_choose_sample_size(space.program, limit) for space in self._spaces]
        for space, size in zip(self._spaces, sizes, strict=True):
            self._bind_engines(space.schema, uses_native=self._options.engine == Backend.NATIVE)
            for batch in space.sample_batches(size, self._batch_size, seed):
                self._checker.check_batch(self._engines, batch)
                self._progress(self._checker.context_count, sum(sizes))
        return self._build_result("sampling", reason)

    def report_symbolic_proof(self) -> Verification:
        """Return the result for weights that the solver has proved on every context."""
        count = sum(space.count for space in self._spaces)
        result = self._build_result("symbolic")
        counts_by_field = {field.name: count for field in self._spaces[0].schema.fields}
        return replace(
            result,
            contexts=count,
            right=count,
            right_by_field=counts_by_field,
            rules_met=result.rules,
        )

    def _build_result(self, method: Method, sampling_reason: str | None = None) -> Verification:
        all_machines = self._all_machines
        checker = self._checker
        program = self._spaces[-1].program
        config = program.network.config
        counts = config.state_count, config.symbol_count, config.tape_count
        is_measured = math.isfinite(self._numpy_engine.margin)
        is_custom_engine = not all(engine.uses_program_weights for engine in self._engines)
        status: Literal["proved", "sampled"] = "sampled" if method == "sampling" else "proved"
        return Verification(
            status="failed" if checker.counterexample else status,
            method=method,
            contexts=checker.context_count,
            right=checker.correct_count,
            right_by_field=checker.correct_count_by_field,
            all_machines=Family(*counts, get_max_rank(config, 0)) if all_machines else None,
            machine=program.machine.name,
            alphabet=program.symbols if all_machines else get_own_symbols(program.machine),
            choices=() if all_machines else program.machine.choices,
            encoding=program.encoding,
            window=program.window,
            rules=len(program.rules),
            rules_met=len(checker.retrieved_tokens - {0}),  # token 0 is the no-rule token
            engines=tuple(dict.fromkeys(engine.name for engine in self._engines)),
            dtype=None if is_custom_engine else self._dtype or program.model.dtype.name,
            stored_as=program.stored_as,
            margin=self._numpy_engine.margin if is_measured else None,
            error=self._numpy_engine.error if is_measured and not checker.counterexample else None,
            sampled_because=sampling_reason,
            counterexample=checker.counterexample,
        )

    def _bind_engines(self, schema: Schema, uses_native: bool) -> None:
        """Select the engines. Each may round edited weights differently, so a proof runs all."""
        if not isinstance(parse_engine_spec(self._options.engine), Backend):
            self._engines = [create_engine(self._options, schema)]
            return
        self._numpy_engine.bind_schema(schema)
        self._engines = [self._numpy_engine]
        if uses_native:
            saturated_only = self._numpy_engine.is_exact and schema.policy == "six"
            self._engines += create_kernel_engines(schema, saturated_only)


def _check_dtype(dtype: str | None, program: Program, options: Options) -> None:
    if dtype is None:
        return
    check_name("dtype", dtype, ROUNDINGS)
    if options.engine not in (Backend.AUTO, Backend.NUMPY):
        raise InputError("only the numpy engine computes in a chosen type", hint="drop --engine")
    subject = "with a dtype, the context has"
    hint = "use a smaller --window, or none"
    check_limit(subject, program.context_tokens, "tokens", MAX_ROUNDED_TOKENS, hint)


def _build_spaces(
    program: Program, all_machines: bool, max_contexts: int, seed: int
) -> list[ContextSpace]:
    if not all_machines:
        return build_context_spaces(program)
    all_machines_space = build_all_machines_space(program, max_contexts, seed)
    # Other machines bring their own tokens and codes, so if this machine's are edited, its own
    # contexts must be checked as well.
    compiled = replace(program, network=build_network(program.network.config), custom_tokens=None)
    pairs = zip(program.get_embeddings().values(), compiled.get_embeddings().values(), strict=True)
    if all(np.array_equal(actual, expected) for actual, expected in pairs):
        return [all_machines_space]
    return [ContextSpace(program), all_machines_space]


def _explain_no_enumeration(spaces: list[ContextSpace], max_contexts: int) -> str | None:
    """Return why the contexts of `spaces` cannot be enumerated, or None if they can."""
    count = sum(space.count for space in spaces)
    if count > max_contexts:
        return (
            f"there are {format_context_count(count)}, and at most {max_contexts:,} are enumerated"
        )
    return None if spaces[-1].is_enumerable else "there are too many rule tokens to hold at once"


def _run_solver(
    spaces: list[ContextSpace], options: Options, dtype: str | None, timeout: float
) -> Counterexample | str | None:
    """Return None for a proof of all `spaces`, a counterexample, or why there is neither."""
    if options.engine not in (Backend.AUTO, Backend.NUMPY):
        return "the solver checks weights, and not a chosen engine"
    if dtype not in (None, "float32"):
        return f"the solver does not model {dtype}"
    from tmagent.verification.symbolic.circuit import InconclusiveError
    from tmagent.verification.symbolic.prover import find_counterexample

    deadline = time.monotonic() + (timeout or math.inf)
    reasons = []
    for space in spaces:
        try:
            if counterexample := find_counterexample(space, deadline):
                return counterexample
        except InconclusiveError as error:
            reasons.append(str(error))
    return reasons[0] if reasons else None


def _choose_sample_size(program: Program, limit: int) -> int:
    size = min(
        _WINDOW_SAMPLE_BUDGET if program.window else limit,
        _SAMPLE_TOKEN_BUDGET // program.context_tokens,
        _SAMPLE_MULTIPLICATION_BUDGET // (6 * program.model.parameter_count),
    )
    size = max(size, 2 * len(program.rules), 16)
    return min(size, _MAX_SAMPLE_TOKENS // program.context_tokens, limit)
