"""A Boolean circuit with threshold gates, and the SAT solver that is queried about it."""

import math
import time
from collections.abc import Iterable, Mapping

import z3

# A variable's number, or its negative for the variable's negation.
type Literal = int

TRUE: Literal = 1
FALSE: Literal = -TRUE

_MAX_WEIGHT_SUM = 2**30  # z3 stores the weights of a threshold gate in 32 bits
_MAX_TIMEOUT_MILLISECONDS = 2**32 - 1  # z3 reads this as no timeout


class InconclusiveError(Exception):
    """There is neither a proof nor a counterexample. The message is the reason."""


class Circuit:
    """Variables, gates and constraints. Equal gates are created once.

    A gate only names a function of earlier variables, so it never excludes an assignment. Only
    `add_clause` does.

    Args:
        deadline: The value of `time.monotonic()` after which `InconclusiveError` is raised.
    """

    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self._context = z3.Context()
        self._solver = z3.SolverFor("QF_FD", ctx=self._context)
        self._variable_count = 0
        self._gates: dict[object, Literal] = {}
        # SMT-LIB commands not yet sent. One parse is far faster than an API call for each term.
        self._pending_commands: list[str] = []
        self.create_variable()  # the first variable is TRUE
        self._pending_commands.append(f"(assert v{TRUE})")

    def check_deadline(self) -> None:
        """Raise `InconclusiveError` if the deadline has passed."""
        if time.monotonic() > self._deadline:
            raise InconclusiveError("the solver timed out (see --solver-timeout)")

    def create_variable(self) -> Literal:
        """Return a new unconstrained variable."""
        self.check_deadline()
        self._variable_count += 1
        self._pending_commands.append(f"(declare-const v{self._variable_count} Bool)")
        return self._variable_count

    def add_clause(self, *literals: Literal) -> None:
        """Exclude every assignment in which all `literals` are false."""
        if TRUE not in literals:
            self._pending_commands.append(f"(assert (or false {_format_literals(*literals)}))")

    def build_and(self, literals: Iterable[Literal]) -> Literal:
        """Return the conjunction of `literals`."""
        inputs = frozenset(literals) - {TRUE}
        if FALSE in inputs or any(-literal in inputs for literal in inputs):
            return FALSE
        if len(inputs) <= 1:
            return next(iter(inputs), TRUE)
        if inputs in self._gates:
            return self._gates[inputs]
        return self._define_gate(inputs, f"(and {_format_literals(*inputs)})")

    def build_or(self, literals: Iterable[Literal]) -> Literal:
        """Return the disjunction of `literals`."""
        return -self.build_and(-literal for literal in literals)

    def build_if(self, condition: Literal, if_true: Literal, if_false: Literal) -> Literal:
        """Return a literal that equals `if_true` where `condition` holds, or else `if_false`."""
        if if_true == if_false:
            return if_true
        branches = (condition, if_true), (-condition, if_false)
        return self.build_or(map(self.build_and, branches))

    def build_threshold(self, weights: Mapping[Literal, int], threshold: int) -> Literal:
        """Return whether the `weights` of the true literals sum to at least `threshold`."""
        # Restate the sum over variables, using ¬v = 1 − v.
        variable_weights: dict[Literal, int] = {}
        for literal, weight in weights.items():
            if literal < 0:
                threshold -= weight
                weight = -weight
            variable_weights[abs(literal)] = variable_weights.get(abs(literal), 0) + weight
        threshold -= variable_weights.pop(TRUE, 0)
        terms = sorted(term for term in variable_weights.items() if term[1])
        if terms and terms[0][1] < 0:  # so that a comparison and its negation share a gate
            negated_weights = {variable: -weight for variable, weight in terms}
            return -self.build_threshold(negated_weights, 1 - threshold)
        # The solver takes positive weights, so restate each negative one in the same way.
        threshold -= sum(weight for _, weight in terms if weight < 0)
        terms = [(variable if weight > 0 else -variable, abs(weight)) for variable, weight in terms]
        weight_sum = sum(weight for _, weight in terms)
        if not 0 < threshold <= weight_sum:
            return TRUE if threshold <= 0 else FALSE
        literals = [literal for literal, _ in terms]
        min_weight = min(weight for _, weight in terms)
        if threshold <= min_weight:
            return self.build_or(literals)
        if threshold > weight_sum - min_weight:
            return self.build_and(literals)
        divisor = math.gcd(*(weight for _, weight in terms))
        if weight_sum // divisor > _MAX_WEIGHT_SUM:
            raise InconclusiveError("a sum has too many possible values for the solver")
        parameters = [-(-threshold // divisor), *(weight // divisor for _, weight in terms)]
        expression = f"((_ pbge {' '.join(map(str, parameters))}) {_format_literals(*literals)})"
        return self._gates.get(expression) or self._define_gate(expression, expression)

    def find_assignment(self, *literals: Literal) -> Assignment | None:
        """Return an assignment that satisfies the constraints and `literals`, or None if none does.

        Raises:
            InconclusiveError: The solver did not finish before the deadline.
        """
        if FALSE in literals:
            return None
        self._solver.from_string("\n".join(self._pending_commands))
        self._pending_commands.clear()
        self.check_deadline()
        milliseconds = 1000 * max(self._deadline - time.monotonic(), 0) + 1
        self._solver.set("timeout", int(min(milliseconds, _MAX_TIMEOUT_MILLISECONDS)))
        answer = self._solver.check(*(_to_z3(literal, self._context) for literal in literals))
        if answer == z3.unsat:
            return None
        if answer == z3.sat:
            return Assignment(self._solver.model())
        self.check_deadline()
        reason = self._solver.reason_unknown()
        if "interrupted" in reason or "canceled" in reason:
            raise KeyboardInterrupt  # z3 handles SIGINT itself while it searches
        raise InconclusiveError(f"the solver gave up ({reason})")

    def _define_gate(self, key: object, expression: str) -> Literal:
        gate = self.create_variable()
        self._pending_commands.append(f"(assert (= v{gate} {expression}))")
        self._gates[key] = gate
        return gate


class Assignment:
    """A truth value for each variable and gate that existed when the solver found it."""

    def __init__(self, model: z3.ModelRef) -> None:
        self._model = model
        self._values: dict[int, bool] = {}

    def is_true(self, literal: Literal) -> bool:
        """Return the value of `literal`."""
        variable = abs(literal)
        if variable not in self._values:
            value = self._model.eval(_to_z3(variable, self._model.ctx), model_completion=True)
            self._values[variable] = z3.is_true(value)
        return self._values[variable] == (literal > 0)


def _format_literals(*literals: Literal) -> str:
    return " ".join(f"v{literal}" if literal > 0 else f"(not v{-literal})" for literal in literals)


def _to_z3(literal: Literal, context: z3.Context) -> z3.BoolRef:
    variable = z3.Bool(f"v{abs(literal)}", context)
    return variable if literal > 0 else z3.Not(variable)
