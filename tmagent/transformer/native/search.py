"""The best and second-best attention scores in a large group of tokens, without scanning it.

Where queries and keys are ±1 codes, the tokens are put in buckets by their keys' signs. Those in
the bucket of the query's signs get the most that these columns can give, and every other token
gets a known amount less. What the remaining columns add has a ceiling for each token. So one short
list is traversed, scoring each token from its key, and all other tokens share one upper bound. The
kernel builds this index itself, from the weights and the context.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from tmagent.transformer.native.algebra import Algebra
from tmagent.transformer.native.expressions import (
    ONE,
    AffineExpression,
    Variable,
    combine_linearly,
    create_term,
    get_sign_bit,
    subtract,
)
from tmagent.transformer.native.ir_builder import Index, format_double

# The header of a sparse kernel's `words`. An index over keys that depend on ids is rebuilt for each
# pass, except that one group may be filled a token at a time. Before a pass, the caller may set:
GROWING_GROUP = 0  # that group's number
UNCHANGED_COUNT = 1  # how many of its first members are as in the last pass; -1 if unknown
FILLED_COUNT = 2  # how many are in use, the others being unchanged too; -1 if unknown
# Each pass resets those two counts to -1. The other words belong to the kernel:
_IS_BUILT = 3  # whether the indexes over constant keys have been built
FIRST_INDEX_WORD = 4  # where the indexes' memory starts
HEADER_SIZE = 5

_MIN_BUCKET_BITS = 12  # an index has up to 2^this buckets, or four per token if that is more
_NEGATIVE_INFINITY = format_double(-math.inf)
_NEXT_NODE, _CEILING = range(2)  # the words of a node

type KeyFunction = Callable[[Variable, int], AffineExpression]  # of a member and a column
type ScoreFunction = Callable[[Variable], AffineExpression]  # of a member


class TopScores(NamedTuple):
    """Run-time values: the best score so far, an upper bound on the others, and the best token."""

    best: str
    second: str
    group: str
    member: str

    def add_types(self) -> list[tuple[str, str]]:
        """Return the values as (LLVM type, name) pairs."""
        return list(zip(("double", "double", "i64", "i64"), self, strict=True))


NO_CANDIDATE = TopScores(_NEGATIVE_INFINITY, _NEGATIVE_INFINITY, "-1", "0")


class KeyIndex(NamedTuple):
    """A hash table from the signs of a key to a linked list of the members of one group.

    Its memory holds the bound on tokens in other buckets, each bucket's first node, and the nodes.
    Node n is member n − 1. It holds the next node, and the highest ceiling from itself onwards.
    Node 0 ends a list.
    """

    depth: int
    group: int
    size: int
    code_columns: tuple[int, ...]  # the columns of the key whose signs choose the bucket
    other_columns: tuple[tuple[int, float, float], ...]  # each with the bounds of its query
    penalty: float  # the least that one wrong sign costs
    depends_on_ids: bool

    @property
    def bucket_count(self) -> int:
        """The number of lists."""
        return 1 << len(self.code_columns)

    @property
    def word_count(self) -> int:
        """The size of the index's memory."""
        return 1 + self.bucket_count + 2 * (1 + self.size)


def find_code_columns(
    query: Mapping[int, AffineExpression], keys: Mapping[int, AffineExpression], size: int
) -> list[int]:
    """Return the columns to index a group of `size` tokens by: query and key are both ±1 codes."""
    columns = [
        column for column in query if get_sign_bit(query[column]) and get_sign_bit(keys[column])
    ]
    return columns[: max(_MIN_BUCKET_BITS, size.bit_length() + 2)]


def create_member_variable(name: Index, size: int) -> Variable:
    """Return the variable for an index, named `name`, into a group of `size` tokens."""
    return Variable(str(name), 0, size - 1, True)


class Search:
    """Emits the code that builds and queries key indexes.

    Args:
        algebra: Where the code is emitted.
        gap: How far below the best score a score must be to get no attention.
        index_offsets: The offset of each index's memory. Indexes are added as they are used.
    """

    def __init__(self, algebra: Algebra, gap: float, index_offsets: dict[KeyIndex, int]) -> None:
        self._algebra = algebra
        self._builder = algebra.builder
        self._gap = gap
        self._index_offsets = index_offsets

    def add_candidate(
        self, top: TopScores, score: AffineExpression, group: int, member: Index
    ) -> TopScores:
        """Return `top` updated with one token's `score`."""
        builder = self._builder
        name = self._algebra.emit_double(self._algebra.collapse_terms(score))
        is_better = builder.compute_value(f"fcmp ogt double {name}, {top.best}")
        return TopScores(
            self._emit_max(name, top.best),
            self._emit_max(builder.select_value(is_better, "double", top.best, name), top.second),
            builder.select_value(is_better, "i64", group, top.group),
            builder.select_value(is_better, "i64", member, top.member),
        )

    def emit_may_attend(self, ceiling: str, top: TopScores) -> str:
        """Return an i1: whether a token with the score `ceiling` could get any attention."""
        floor = self._builder.compute_value(f"fsub double {top.best}, {format_double(self._gap)}")
        return self._builder.compute_value(f"fcmp ogt double {ceiling}, {floor}")

    def scan_group(
        self, top: TopScores, group: int, size: int, compute_score: ScoreFunction
    ) -> TopScores:
        """Return `top` updated with every member of a group."""

        def add_member(member: Index, variables: list[str]) -> TopScores:
            score = compute_score(create_member_variable(member, size))
            return self.add_candidate(TopScores(*variables), score, group, member)

        return TopScores(*self._builder.emit_for(size, top.add_types(), add_member))

    def search_index(
        self,
        top: TopScores,
        index: KeyIndex,
        query: Mapping[int, AffineExpression],
        keys: Mapping[int, AffineExpression],
        compute_score: ScoreFunction,
    ) -> TopScores:
        """Return `top` updated with the group of `index`. `keys` are those of any member."""
        builder = self._builder
        memory = self._get_memory(index)
        weights = [query[column].constant * keys[column].constant for column in index.code_columns]
        bucket_bits = [
            subtract(ONE, _get_bit(query[column])) if weight < 0 else _get_bit(query[column])
            for column, weight in zip(index.code_columns, weights, strict=True)
        ]
        match_score = format_double(sum(map(abs, weights)))

        def should_continue(variables: list[str]) -> str:
            node, *top_values = variables
            ceiling = builder.load_element(
                memory, "double", self._locate_node(index, node, _CEILING)
            )
            ceiling = builder.compute_value(f"fadd double {ceiling}, {match_score}")
            return self.emit_may_attend(ceiling, TopScores(*top_values))

        def visit_node(variables: list[str]) -> list[str]:
            node, *top_values = variables
            member = builder.compute_index(node, 1, -1)
            score = compute_score(create_member_variable(member, index.size))
            next_node = builder.load_element(
                memory, "i64", self._locate_node(index, node, _NEXT_NODE)
            )
            updated = self.add_candidate(TopScores(*top_values), score, index.group, member)
            return [next_node, *updated]

        first_node = builder.load_element(memory, "i64", self._locate_bucket(bucket_bits))
        variables = [("i64", first_node), *top.add_types()]
        top = TopScores(*builder.emit_while(variables, should_continue, visit_node)[1:])
        bound = builder.compute_value(
            f"fadd double {builder.load_element(memory, 'double', 0)}, {match_score}"
        )
        return top._replace(second=self._emit_max(bound, top.second))

    def update_indexes(
        self, get_key: Callable[[KeyIndex, Variable, int], AffineExpression]
    ) -> None:
        """Emit the code that brings every index up to date before a pass."""
        builder = self._builder
        is_built, growing_group, unchanged_count, filled_count = (
            builder.load_element("%words", "i64", word)
            for word in (_IS_BUILT, GROWING_GROUP, UNCHANGED_COUNT, FILLED_COUNT)
        )
        for index in self._index_offsets:
            keys = partial(get_key, index)
            if index.depends_on_ids:
                is_growing = builder.compute_value(f"icmp eq i64 {growing_group}, {index.group}")
                has_count = builder.compute_value(f"icmp sge i64 {filled_count}, 0")
                has_range = builder.compute_value(f"and i1 {is_growing}, {has_count}")
                start = builder.select_value(has_range, "i64", unchanged_count, -1)
                stop = builder.select_value(has_range, "i64", filled_count, index.size)
                must_rebuild = builder.compute_value(f"icmp slt i64 {start}, 0")
                with builder.emit_if(must_rebuild):
                    self._clear_index(index, keys, stop)
                start = builder.select_value(must_rebuild, "i64", 0, start)
                self._insert_members(index, keys, start, stop, 1)
            else:
                with builder.emit_if(builder.compute_value(f"icmp eq i64 {is_built}, 0")):
                    self._clear_index(index, keys, index.size)
                    # A list yields its tokens in reverse, and earlier rules outrank later ones.
                    self._insert_members(index, keys, index.size - 1, -1, -1)
        if any(index.depends_on_ids for index in self._index_offsets):
            builder.store_element("%words", "i64", UNCHANGED_COUNT, "-1")
            builder.store_element("%words", "i64", FILLED_COUNT, "-1")
        builder.store_element("%words", "i64", _IS_BUILT, "1")

    def _clear_index(self, index: KeyIndex, keys: KeyFunction, first_unused: Index) -> None:
        """Empty the buckets. Members from `first_unused` on are not inserted, but are bounded."""
        builder = self._builder
        memory = self._get_memory(index)
        buckets = builder.get_element(memory, "i64", 1)
        byte_count = 8 * index.bucket_count
        builder.emit_line(
            f"call void @llvm.memset.p0.i64(ptr {buckets}, i8 0, i64 {byte_count}, i1 false)"
        )
        builder.store_element(
            memory, "double", self._locate_node(index, 0, _CEILING), _NEGATIVE_INFINITY
        )
        get_ceiling = partial(self._compute_ceiling, index, keys)
        bound = self._reduce_max(
            index, first_unused, index.size, 1, _NEGATIVE_INFINITY, get_ceiling
        )
        builder.store_element(memory, "double", 0, bound)

    def _insert_members(
        self, index: KeyIndex, keys: KeyFunction, start: Index, stop: Index, step: int
    ) -> None:
        builder = self._builder
        memory = self._get_memory(index)

        def reload(type_name: str, word: Index) -> str:
            pointer = builder.get_element(memory, type_name, word)
            return builder.recompute_value(f"load {type_name}, ptr {pointer}")

        def insert_member(member: Variable) -> str:
            """Return the most that the member can score for a query of another bucket."""
            bits = [_get_bit(keys(member, column)) for column in index.code_columns]
            bucket = self._locate_bucket(bits)
            node = builder.compute_index(member.name, 1, 1)
            next_node = reload("i64", bucket)
            ceiling = self._compute_ceiling(index, keys, member)
            next_ceiling = reload("double", self._locate_node(index, next_node, _CEILING))
            list_ceiling = self._emit_max(ceiling, next_ceiling)
            builder.store_element(
                memory, "i64", self._locate_node(index, node, _NEXT_NODE), next_node
            )
            builder.store_element(
                memory, "double", self._locate_node(index, node, _CEILING), list_ceiling
            )
            builder.store_element(memory, "i64", bucket, str(node))
            return builder.compute_value(f"fsub double {ceiling}, {format_double(index.penalty)}")

        bound = self._reduce_max(index, start, stop, step, reload("double", 0), insert_member)
        builder.store_element(memory, "double", 0, bound)

    def _reduce_max(
        self,
        index: KeyIndex,
        start: Index,
        stop: Index,
        step: int,
        initial: str,
        get_value: Callable[[Variable], str],
    ) -> str:
        """Return the maximum of `initial` and of `get_value` over a range of members."""
        builder = self._builder
        predicate = "slt" if step > 0 else "sgt"

        def visit_member(variables: list[str]) -> list[str]:
            member, maximum = variables
            value = get_value(create_member_variable(member, index.size))
            return [str(builder.compute_index(member, 1, step)), self._emit_max(value, maximum)]

        _, maximum = builder.emit_while(
            [("i64", str(start)), ("double", initial)],
            lambda variables: builder.compute_value(f"icmp {predicate} i64 {variables[0]}, {stop}"),
            visit_member,
        )
        return maximum

    def _compute_ceiling(self, index: KeyIndex, keys: KeyFunction, member: Variable) -> str:
        """Return the most that the index's other columns can add to a member's score."""
        parts = []
        for column, low, high in index.other_columns:
            key = keys(member, column)
            parts.append((low, key))
            if low < high:
                parts.append((high - low, self._algebra.apply_relu(key)))
        return self._algebra.emit_double(self._algebra.collapse_terms(combine_linearly(parts)))

    def _get_memory(self, index: KeyIndex) -> str:
        builder = self._builder
        used_word_count = sum(other.word_count for other in self._index_offsets)
        offset = self._index_offsets.setdefault(index, used_word_count)
        start = builder.compute_index(
            builder.load_element("%words", "i64", FIRST_INDEX_WORD), 1, offset
        )
        return builder.get_element("%words", "i64", start)

    def _locate_bucket(self, bits: list[AffineExpression]) -> str:
        parts = [(2**position, bit) for position, bit in enumerate(bits)]
        return self._algebra.emit_integer(combine_linearly(parts, 1))

    def _locate_node(self, index: KeyIndex, node: Index, word: int) -> Index:
        return self._builder.compute_index(node, 2, 1 + index.bucket_count + word)

    def _emit_max(self, left: str, right: str) -> str:
        is_greater = self._builder.compute_value(f"fcmp ogt double {left}, {right}")
        return self._builder.select_value(is_greater, "double", left, right)


def _get_bit(sign: AffineExpression) -> AffineExpression:
    """Return the bit b of the expression constant × (1 − 2b)."""
    [bit] = sign.terms
    return create_term(bit)
