"""The forward pass over symbolic values: one dimension of one row at a time, on demand."""

import copy
import math
from collections.abc import Callable, Hashable, Mapping
from functools import partial, wraps
from typing import Any, NamedTuple, cast

import numpy as np

from tmagent.transformer.frame import SUPPLIED, Frame
from tmagent.transformer.model import Attention, FeedForward, Floats, Model
from tmagent.transformer.native.algebra import Algebra
from tmagent.transformer.native.decoding import ONE_HOT
from tmagent.transformer.native.embedding import Embedding, Row
from tmagent.transformer.native.expressions import (
    ONE,
    ZERO,
    AffineExpression,
    Variable,
    combine_linearly,
    compute_granularity,
    create_term,
    get_sign_bit,
    subtract,
)
from tmagent.transformer.native.ir_builder import UnsupportedError, format_double
from tmagent.transformer.native.ranges import get_saturating_gap
from tmagent.transformer.native.search import (
    NO_CANDIDATE,
    KeyIndex,
    Search,
    TopScores,
    create_member_variable,
    find_code_columns,
)
from tmagent.transformer.native.tables import TableReader

_MAX_UNROLLED_TOKENS = 3  # a larger group is searched
_MAX_TERMS = 8
_FLOAT32_INTEGERS = 2**24  # float32 represents every integer up to this
_MAX_PACKED_SIGNS = 62
_DECIDED_GATES = "decided gates"  # a key of `IrBuilder.known`

type Columns = dict[int, AffineExpression]  # entries of a query or a key, by column


class _GroupSummary(NamedTuple):
    """What holds for every member of a large group, given a query."""

    keys: Columns
    depends_on_ids: bool
    max_score: float
    is_tied: bool  # whether all members have the same score, so that none can win


class _DecidedGates(NamedTuple):
    """The gates whose values the current case assumes."""

    values: dict[Variable, int]
    substitutes: dict[Variable, AffineExpression]  # a cache of what any variable then equals


class Case(NamedTuple):
    """An argument for `Evaluation.add_assumptions` that holds if no condition is negative."""

    assumptions: Mapping[Any, Any]  # a head's winning row, or the values of gates
    conditions: list[AffineExpression]


class CaseSplit(Exception):
    """Evaluation can continue only once one of `cases` is assumed.

    A split on a gate is exhaustive. In a split on a head's winner, no case holds if there is a tie.
    """

    def __init__(self, cases: list[Case], is_on_gate: bool) -> None:
        self.cases = cases
        self.is_on_gate = is_on_gate


def _cache_in_scope[Method: Callable[..., Any]](method: Method) -> Method:
    """Cache a method's results in `IrBuilder.known`, which follows the scopes of the code."""

    @wraps(method)
    def get_result(self: Evaluation, *arguments: Hashable) -> Any:
        key = method.__name__, *arguments
        result = self.builder.known.get(key)
        if result is None:
            result = method(self, *arguments)
            self.builder.known[key] = result
        return result

    return cast(Method, get_result)


class Evaluation:
    """Emits the code for any dimension of the pass. Its methods may raise `CaseSplit`.

    Args:
        algebra: Where the code is emitted.
        model: The weights.
        frame: The embedding.
        tables: A reader for each of the frame's tables, and for the supplied one.
        index_offsets: See `Search`.

    Raises:
        UnsupportedError: A layer has a norm.
    """

    def __init__(
        self,
        algebra: Algebra,
        model: Model,
        frame: Frame,
        tables: Mapping[str, TableReader],
        index_offsets: dict[KeyIndex, int],
    ) -> None:
        if any(layer.norm is not None for layer in model.layers):
            raise UnsupportedError("a layer has a norm")
        self.algebra = algebra
        self.builder = algebra.builder
        self._layers = model.layers
        self._frame = frame
        self._may_round = model.dtype != np.float64  # where the kernel's doubles would not
        self._gap = get_saturating_gap(model)
        self.search = Search(algebra, self._gap, index_offsets)
        self._embedding = Embedding(frame, tables)
        self._weight_columns: dict[tuple[int, str], list[list[tuple[int, float]]]] = {}

    def get_output(self, dimension: int) -> AffineExpression:
        """Return one dimension of the last row after the last layer."""
        groups = self._frame.groups
        last_row = Row(len(groups) - 1, groups[-1].size - 1)
        return self._apply_assumptions(self._get_stream(len(self._layers), last_row, dimension))

    def get_indexed_key(self, index: KeyIndex, member: Variable, column: int) -> AffineExpression:
        """Return one column of the key of a token that `index` covers."""
        return self._get_key(index.depth, Row(index.group, member), column)

    def get_supplied_entry(self, dimension: int) -> AffineExpression:
        """Return one dimension of the first token that is looked up in the supplied table."""
        for index, group in enumerate(self._frame.groups):
            if any(lookup.table == SUPPLIED for lookup in group.lookups):
                return self._get_stream(0, Row(index, 0), dimension)
        return ZERO

    def create_fork(self, algebra: Algebra) -> Evaluation:
        """Return an evaluation into another function, which runs only after the current point.

        It knows which tokens have won so far. The context must have no large groups.
        """
        forked = copy.copy(self)
        forked.algebra = algebra
        forked.builder = algebra.builder
        forked.builder.known |= {
            call: winner for call, winner in self.builder.known.items() if isinstance(winner, Row)
        }
        return forked

    @property
    def has_large_groups(self) -> bool:
        """Whether some group of tokens is searched instead of unrolled."""
        return any(group.size > _MAX_UNROLLED_TOKENS for group in self._frame.groups)

    def add_assumptions(self, assumptions: Mapping[Any, Any]) -> None:
        """Assume a case's `assumptions` until the builder's current scope ends."""
        known = self.builder.known
        if values := {
            key: value for key, value in assumptions.items() if isinstance(key, Variable)
        }:
            earlier = known[_DECIDED_GATES].values if _DECIDED_GATES in known else {}
            known[_DECIDED_GATES] = _DecidedGates(earlier | values, {})
        known |= assumptions

    @_cache_in_scope
    def _get_stream(self, depth: int, row: Row, dimension: int) -> AffineExpression:
        """Return one dimension of the residual stream after `depth` layers."""
        if depth == 0:
            return self._embedding.embed_dimension(self.algebra, row, dimension)
        previous = self._get_stream(depth - 1, row, dimension)
        weights = self._get_weights(depth - 1, "output", dimension)
        if not weights:
            return previous
        updates = [(weight, self._get_hidden(depth - 1, row, unit)) for unit, weight in weights]
        return self._limit_terms(self._sum_exactly([(1.0, previous), *updates]))

    def _get_weights(self, depth: int, matrix_name: str, column: int) -> list[tuple[int, float]]:
        """Return the (row, weight) pairs of the nonzero entries in one column of a matrix."""
        if (depth, matrix_name) not in self._weight_columns:
            matrix = getattr(self._layers[depth], matrix_name)
            self._weight_columns[depth, matrix_name] = _list_nonzero_by_column(matrix)
        return self._weight_columns[depth, matrix_name][column]

    def _project_row(
        self, depth: int, row: Row, matrix_name: str, column: int, bias: float = 0.0
    ) -> AffineExpression:
        """Return `row` of layer `depth`'s input, times one column of a matrix, plus `bias`."""
        parts = [
            (weight, self._get_stream(depth, row, dimension))
            for dimension, weight in self._get_weights(depth, matrix_name, column)
        ]
        return self._sum_exactly([*parts, (bias, ONE)])

    def _sum_exactly(self, parts: list[tuple[float, AffineExpression]]) -> AffineExpression:
        """Return a weighted sum, after checking that numpy would compute it without rounding."""
        parts = [(weight, part) for weight, part in parts if weight and part != ZERO]
        if len(parts) == 1 and parts[0][0] == 1:
            return parts[0][1]
        if self._may_round and parts:
            magnitude = sum(abs(weight) * part.magnitude for weight, part in parts)
            _check_exactness(magnitude, compute_granularity(parts))
        return combine_linearly(parts)

    def _limit_terms(self, expression: AffineExpression) -> AffineExpression:
        """Compute a long `expression` once, instead of passing all its terms on to each use."""
        is_long = len(expression.terms) > _MAX_TERMS
        return self.algebra.collapse_terms(expression) if is_long else expression

    @_cache_in_scope
    def _get_hidden(self, depth: int, row: Row, unit: int) -> AffineExpression:
        """Return the value that multiplies row `unit` of a layer's output matrix."""
        layer = self._layers[depth]
        if isinstance(layer, FeedForward):
            total = self._project_row(depth, row, "input", unit, float(layer.bias[unit]))
            total = self._apply_assumptions(total)
            self._split_on_gate(depth, row, unit, total)
            return self.algebra.apply_relu(total)
        head = unit // (len(layer.output) // layer.head_count)
        return self._get_value(depth, self._find_winner(depth, row, head), unit)

    def _split_on_gate(self, depth: int, row: Row, unit: int, total: AffineExpression) -> None:
        """Raise `CaseSplit` if a unit whose input is `total` depends on an undecided gate.

        A gate is a 0/1 dimension that several units read, such as "moves left". With its value
        known, those units fold to constants or to copies of other bits.
        """
        low, high = total.bounds
        has_only_bits = len(total.terms) > 1 and all(each.is_bit for each in total.terms)
        if not (isinstance(row.member, int) and has_only_bits and low < 0 < high):
            return
        weights = cast(FeedForward, self._layers[depth]).input
        for dimension, _ in self._get_weights(depth, "input", unit):
            value = self._get_stream(depth, row, dimension)
            for bit in total.terms:
                if value == create_term(bit) and np.count_nonzero(weights[dimension]) > 1:
                    raise self._create_gate_split(bit)

    def _create_gate_split(self, gate: Variable) -> CaseSplit:
        def is_set(bit: Variable) -> AffineExpression:
            return AffineExpression(-1, {bit: 1})

        if bits := self.builder.known.get((ONE_HOT, gate)):
            cases = [Case({bit: int(bit == hot) for bit in bits}, [is_set(hot)]) for hot in bits]
        else:
            cases = [Case({gate: 1}, [is_set(gate)]), Case({gate: 0}, [create_term(gate, -1)])]
        return CaseSplit(cases, is_on_gate=True)

    def _apply_assumptions(self, expression: AffineExpression) -> AffineExpression:
        """Substitute the decided gates, and the bits that they imply, into `expression`."""
        gates: _DecidedGates | None = self.builder.known.get(_DECIDED_GATES)
        if gates is None or not expression.terms:
            return expression
        for variable in expression.terms.keys() - gates.substitutes.keys():
            gates.substitutes[variable] = self._find_substitute(variable, gates.values)
        parts = [(weight, gates.substitutes[each]) for each, weight in expression.terms.items()]
        return combine_linearly(parts, expression.constant)

    def _find_substitute(
        self, variable: Variable, gate_values: dict[Variable, int]
    ) -> AffineExpression:
        if variable in gate_values:
            return AffineExpression(gate_values[variable], {})
        for gate, value in gate_values.items():
            if implied := self.algebra.invariants.infer_bit(variable, gate, value):
                return implied
        return create_term(variable)

    @_cache_in_scope
    def _get_value(self, depth: int, row: Row, unit: int) -> AffineExpression:
        return self._limit_terms(self._project_row(depth, row, "value", unit))

    @_cache_in_scope
    def _get_key(self, depth: int, row: Row, column: int) -> AffineExpression:
        return self._limit_terms(self._project_row(depth, row, "key", column))

    @_cache_in_scope
    def _get_query(self, depth: int, row: Row, head: int) -> Columns:
        """Return the entries of a head's query that can contribute to a score."""
        layer = cast(Attention, self._layers[depth])
        width = layer.key.shape[1] // layer.head_count
        entries = {
            column: self._limit_terms(self._project_row(depth, row, "query", column))
            for column in range(head * width, (head + 1) * width)
            if self._get_weights(depth, "key", column)
        }
        return {column: entry for column, entry in entries.items() if entry != ZERO}

    def _compute_score(self, depth: int, query: Columns, row: Row) -> AffineExpression:
        pairs = [(entry, self._get_key(depth, row, column)) for column, entry in query.items()]
        pairs = [(entry, key) for entry, key in pairs if key != ZERO]
        if self._may_round and pairs:
            magnitude = sum(entry.magnitude * key.magnitude for entry, key in pairs)
            granularity = min(
                compute_granularity([(1, entry)]) * compute_granularity([(1, key)])
                for entry, key in pairs
            )
            _check_exactness(magnitude, granularity)
        return self.algebra.compute_dot_product(pairs)

    def _summarise_group(self, depth: int, query: Columns, group: int) -> _GroupSummary:
        """Evaluate an arbitrary member of `group`, and discard the code."""
        id_read_count = self._embedding.id_read_count
        roll_back = self.builder.create_checkpoint()
        name = self.builder.recompute_value("add i64 0, 0")
        row = Row(group, create_member_variable(name, self._frame.groups[group].size))
        keys = {column: self._get_key(depth, row, column) for column in query}
        score = self._compute_score(depth, query, row)
        roll_back()
        depends_on_ids = self._embedding.id_read_count > id_read_count
        return _GroupSummary(keys, depends_on_ids, score.bounds[1], not score.terms)

    @_cache_in_scope
    def _find_winner(self, depth: int, row: Row, head: int) -> Row:
        """Return the token that gets all of a head's attention from `row`."""
        groups = self._frame.groups
        query = self._get_query(depth, row, head)
        if groups[row.group].size > _MAX_UNROLLED_TOKENS:
            raise UnsupportedError("attention would be needed from every token of a long context")
        is_causal = cast(Attention, self._layers[depth]).causal[head]
        visible = range(row.group + 1 if is_causal else len(groups))
        large = [group for group in visible if groups[group].size > _MAX_UNROLLED_TOKENS]
        query = {column: self._apply_assumptions(entry) for column, entry in query.items()}
        # Split first on a one-hot code in the query, after which the scores are often constants.
        for variable in (variable for entry in query.values() for variable in entry.terms):
            if not large and (ONE_HOT, variable) in self.builder.known:
                raise self._create_gate_split(variable)
        query = self._pack_query_signs(depth, query, large)
        unrolled = [group for group in visible if group not in large]
        rows = [Row(group, member) for group in unrolled for member in range(groups[group].size)]
        scores = {
            other: self._compute_score(depth, query, other)
            for other in rows
            if not is_causal or other <= row
        }
        # Drop the tokens and the groups whose attention weight is certain to be zero.
        scores = {
            candidate: score
            for candidate, score in scores.items()
            if all(subtract(other, score).bounds[0] < self._gap for other in scores.values())
        }
        floor = max(score.bounds[0] for score in scores.values()) - self._gap
        summaries = {group: self._summarise_group(depth, query, group) for group in large}
        summaries = {group: each for group, each in summaries.items() if each.max_score > floor}
        if summaries:
            conditions = self._search_groups(depth, query, scores, summaries)
        elif len(scores) == 1:
            return next(iter(scores))
        else:
            conditions = {
                candidate: [
                    combine_linearly([(1, score), (-1, other_score)], -self._gap)
                    for other, other_score in scores.items()
                    if other != candidate
                ]
                for candidate, score in scores.items()
            }
        # Each case's assumption is the memoised result of this very call.
        call = self._find_winner.__name__, depth, row, head
        cases = [Case({call: winner}, conditions[winner]) for winner in conditions]
        raise CaseSplit(cases, is_on_gate=False)

    def _pack_query_signs(self, depth: int, query: Columns, groups: list[int]) -> Columns:
        """Return `query` with its computed entries as ±1 codes too, where the keys are such."""
        computed = {
            column: entry
            for column, entry in query.items()
            if entry.terms and not get_sign_bit(entry)
            if all(variable.is_integer for variable in entry.terms)
        }
        summaries = [self._summarise_group(depth, computed, group) for group in groups if computed]
        computed = {
            column: entry
            for column, entry in computed.items()
            if any(get_sign_bit(summary.keys[column]) for summary in summaries)
        }
        if not 0 < len(computed) <= _MAX_PACKED_SIGNS:
            return query
        return query | self.algebra.pack_signs(computed, "unsaturated")

    def _search_groups(
        self,
        depth: int,
        query: Columns,
        scores: dict[Row, AffineExpression],
        summaries: dict[int, _GroupSummary],
    ) -> dict[Row, list[AffineExpression]]:
        """Return each possible winner among single tokens and large groups, with its conditions."""
        groups = self._frame.groups
        # Single tokens are numbered as groups -2, -3 and so on, since -1 stands for no candidate.
        single_rows = {-2 - index: row for index, row in enumerate(scores)}
        top = NO_CANDIDATE
        for number, row in single_rows.items():
            top = self.search.add_candidate(top, scores[row], number, 0)
        for group, summary in sorted(summaries.items(), key=lambda item: -item[1].max_score):
            may_attend = self.search.emit_may_attend(format_double(summary.max_score), top)
            search_group = partial(self._search_group, top, depth, query, group, summary)
            top = TopScores(*self.builder.update_if(may_attend, top.add_types(), search_group))
        best = Variable(top.best, -math.inf, math.inf, False)
        second = Variable(top.second, -math.inf, math.inf, False)
        gap = AffineExpression(0.0, {best: 1.0, second: -1.0})
        self.algebra.require_at_least(gap, self._gap, "unsaturated")
        winner = Variable(top.group, -1 - len(scores), len(groups), True)
        group_rows = {
            group: Row(group, create_member_variable(top.member, groups[group].size))
            for group, summary in summaries.items()
            if not summary.is_tied
        }
        return {
            row: [AffineExpression(-number, {winner: 1}), AffineExpression(number, {winner: -1})]
            for number, row in (group_rows | single_rows).items()
        }

    def _search_group(
        self, top: TopScores, depth: int, query: Columns, group: int, summary: _GroupSummary
    ) -> TopScores:
        def compute_score(member: Variable) -> AffineExpression:
            return self._compute_score(depth, query, Row(group, member))

        size = self._frame.groups[group].size
        code_columns = find_code_columns(query, summary.keys, size)
        if not code_columns:
            return self.search.scan_group(top, group, size, compute_score)
        other_columns = tuple(
            (column, *entry.bounds) for column, entry in query.items() if column not in code_columns
        )
        penalty = 2 * min(
            abs(query[column].constant * summary.keys[column].constant) for column in code_columns
        )
        index = KeyIndex(
            depth, group, size, tuple(code_columns), other_columns, penalty, summary.depends_on_ids
        )
        return self.search.search_index(top, index, query, summary.keys, compute_score)


def _check_exactness(magnitude: float, granularity: float) -> None:
    """Refuse a sum of multiples of `granularity` if float32 may round a partial sum."""
    if magnitude > _FLOAT32_INTEGERS * granularity:
        raise UnsupportedError("a sum may be rounded")


def _list_nonzero_by_column(matrix: Floats) -> list[list[tuple[int, float]]]:
    columns: list[list[tuple[int, float]]] = [[] for _ in range(matrix.shape[1])]
    rows, column_indices = matrix.nonzero()
    weights = matrix[rows, column_indices].tolist()
    for row, column, weight in zip(rows.tolist(), column_indices.tolist(), weights, strict=True):
        columns[column].append((row, weight))
    return columns
