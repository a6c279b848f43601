"""The solver queries of a symbolic proof, and the confirmation of their counterexamples."""

import numpy as np

from tmagent.transformer.frame import Readout
from tmagent.verification.all_machines import AllMachinesSpace
from tmagent.verification.context_checker import ContextChecker, Counterexample
from tmagent.verification.contexts import ContextSpace
from tmagent.verification.margins import MeasuringEngine
from tmagent.verification.symbolic.circuit import Assignment, Circuit, InconclusiveError, Literal
from tmagent.verification.symbolic.context import SymbolicContext
from tmagent.verification.symbolic.forward import SymbolicPass
from tmagent.verification.symbolic.integers import build_is_number
from tmagent.verification.symbolic.values import (
    build_is_zero,
    compute_float_sum,
    create_constant,
    look_up_row,
    subtract_values,
)

# Beyond these limits a proof would almost surely time out, so it is not attempted.
MAX_WINDOW = 64
MAX_WINDOW_RULES = 2000

# After this many states were constrained one at a time, all the others are constrained at once.
_MAX_SINGLE_REFINEMENTS = 8


def find_counterexample(space: ContextSpace, deadline: float) -> Counterexample | None:
    """Prove that the weights take the expected step on every context of `space`, or refute it.

    Args:
        space: The contexts, with the program whose weights are checked.
        deadline: The value of `time.monotonic()` at which to give up.

    Returns:
        None if the weights are proved. Otherwise a context on which the numpy engine is wrong.

    Raises:
        InconclusiveError: The deadline passed, the weights are not exact, or the window is too
            large.
    """
    program = space.program
    if program.model.dtype != np.float32 or program.horizon or program.rotation is not None:
        raise InconclusiveError("the weights are not exact: they contain a rotation")
    if program.window and (program.window > MAX_WINDOW or len(program.rules) > MAX_WINDOW_RULES):
        limits = f"at most {MAX_WINDOW}, with at most {MAX_WINDOW_RULES:,} rules"
        raise InconclusiveError(f"the solver takes a window of {limits}")
    if not space.count:
        return None
    try:
        _Prover(space, deadline).prove_outputs()
    except _RefutedError as error:
        return error.counterexample
    return None


class _RefutedError(Exception):
    """Ends the proof with a confirmed counterexample."""

    def __init__(self, counterexample: Counterexample) -> None:
        self.counterexample = counterexample


class _Prover:
    def __init__(self, space: ContextSpace, deadline: float) -> None:
        self._space = space
        self._circuit = Circuit(deadline)
        self._context = SymbolicContext(self._circuit, space)
        self._refinement_count = 0
        # Why a requirement is neither proved nor refuted. After the first, there can be no proof,
        # and the remaining queries only search for a counterexample.
        self._open_reasons: list[str] = []

    def prove_outputs(self) -> None:
        """Return if every output is proved. Raise `_RefutedError` or `InconclusiveError` if not."""
        model = self._space.program.model
        tokens = self._context.embed_tokens()
        forward_pass = SymbolicPass(self._circuit, model, tokens, self._require_literal)
        for readout in self._space.schema.frame.readouts:
            expected_code = look_up_row(readout.codebook, self._context.ids[readout.address])
            reason = f"the weights are not exact: {readout.name} is not always exactly its code"
            for dimension, expected in enumerate(expected_code, readout.slot.start):
                actual = forward_pass.compute_entry(len(model.layers), len(tokens) - 1, dimension)
                is_equal = build_is_zero(self._circuit, subtract_values(actual, expected))
                self._require_literal(is_equal, reason)
            self._check_decoding(readout)
        if self._open_reasons:
            raise InconclusiveError(self._open_reasons[0])

    def _check_decoding(self, readout: Readout) -> None:
        """Check that an output which equals a code of `readout` decodes to that code's id."""
        codebook = readout.codebook + 0  # -0 becomes 0
        if len(np.unique(codebook.view(f"V{codebook[0].nbytes}"))) < len(codebook):
            self._open_reasons.append(f"two values of {readout.name} have the same code")
        # The decoder computes output·code − |code|²/2, which must not round.
        entries = [create_constant(number) for number in np.unique(codebook).tolist()]
        largest = create_constant(abs(codebook).max().item())
        bound = largest._replace(exponent=min(entry.exponent for entry in entries))
        compute_float_sum([(bound, bound)] * 4 * codebook.shape[1])  # raises if it may

    def _require_literal(self, literal: Literal, reason: str) -> None:
        """Prove that `literal` is true in every context, or else record `reason`.

        Raises:
            _RefutedError: The numpy engine is wrong on a context in which `literal` is false.
        """
        circuit = self._circuit
        rule = self._context.rule
        assignment = circuit.find_assignment(-literal)
        while assignment:
            self._confirm_counterexample(assignment)
            state = self._context.state.evaluate(assignment)
            if state not in rule.unconstrained_states or not self._refine_rules(state):
                self._open_reasons.append(reason)
                return
            is_same_state = build_is_number(circuit, self._context.state, state)
            assignment = circuit.find_assignment(-literal, is_same_state)
            assignment = assignment or circuit.find_assignment(-literal)
        circuit.add_clause(literal)  # it excludes nothing, and shortens later searches

    def _refine_rules(self, state: int) -> bool:
        """Exclude the rules that the machine does not have in `state`. Return whether it did."""
        rule = self._context.rule
        self._refinement_count += 1
        if self._refinement_count <= _MAX_SINGLE_REFINEMENTS:
            rule.constrain_state(state)
        elif self._open_reasons:
            return False
        else:
            for unconstrained_state in sorted(rule.unconstrained_states):
                rule.constrain_state(unconstrained_state)
        return True

    def _confirm_counterexample(self, assignment: Assignment) -> None:
        """Raise `_RefutedError` if the numpy engine is wrong on the context of `assignment`.

        The rule token and the expected step are computed afresh, as enumeration computes them.
        """
        space = self._space
        ids = self._context.evaluate_ids(assignment)
        if isinstance(space, AllMachinesSpace):
            views = space.schema.parts(ids)
            rules = self._context.rule.evaluate_rule(assignment)
            views.rule[:] = rules is not None
            if rules is not None:
                cases = np.column_stack([views.rule, views.state, views.read])
                space = AllMachinesSpace(space.program, rules, cases)
        engine = MeasuringEngine()
        engine.bind_schema(space.schema)
        checker = ContextChecker()
        checker.check_batch([engine], space.complete_batch(ids))
        if checker.counterexample:
            raise _RefutedError(checker.counterexample)
