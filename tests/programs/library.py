"""Formatting, translation, frozensets, and parts of copy, functools, heapq and itertools."""

import copy
import heapq
import itertools
from collections import Counter, defaultdict, deque
from functools import partial, wraps
from itertools import chain, combinations_with_replacement, groupby, zip_longest
from typing import TypeVar

T = TypeVar("T")
Pair = tuple[T, T]


def double_result(function):
    @wraps(function)
    def call(*arguments):
        return 2 * function(*arguments)

    return call


@double_result
def subtract(first, second):
    return first - second


def get_outcome(function, *arguments):
    try:
        return function(*arguments)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        return type(error).__name__


def format_template(template):
    return template.format(7, 4, name="x", width=3)


def check_strings(text):
    templates = ["{name!r:>{width}}|{}", "{:{}}{{}}", "{1}{0!s}", "{other}", "{2}", "{}{0}", "{"]
    return [
        [get_outcome(format_template, template) for template in templates],
        "{a}{b}".format(**{"a": 1, "b": text}),
        text.translate(str.maketrans("ab", "xy", "n")),
        text.translate("".maketrans({"a": "<>", 98: None})),
        [get_outcome(str.maketrans, *pair) for pair in [("a", ""), ({"ab": 1},), ({"a": 1},)]],
        get_outcome(text.translate, {98: []}),
    ]


def check_iterators(text):
    stale_groups = list(groupby("aabcc"))
    return [
        [(key, list(group)) for key, group in groupby("aaabccaa")],
        [(key, next(group)) for key, group in groupby([1, 3, 2, 4, 5], key=lambda n: n % 2)],
        [[key, list(group)] for key, group in stale_groups] + list(groupby([])),
        list(zip_longest(text, [1, 2], fillvalue="-")) + list(zip_longest()),
        list(zip_longest(*[iter(range(5))] * 2)),
        list(chain.from_iterable(["ab", [1]])) + list(itertools.chain.from_iterable([])),
        list(combinations_with_replacement("abc", 2)),
        list(itertools.starmap(subtract, [(5, 1), [1, 2]])),
        list(itertools.takewhile(bool, [1, 0, 2])) + list(itertools.dropwhile(bool, [1, 0, 2])),
        [heapq.nlargest(count, ["b", "aa", "c", "dd"], key=len) for count in (0, 1, 3, 9)],
        [heapq.nsmallest(2, {5, 1, 3}), heapq.heappushpop([1, 4], 3)],
        [partial(subtract, 5)(1), partial(int, base=2)("101"), partial(max, 1, key=abs)(-4)],
    ]


def check_copies():
    row = [1]
    members = {number * 4 for number in (97, 66, 67, 65, 68)}
    members.add(5)
    members.discard(5)
    original = [
        row,
        (row, "a"),
        {"key": row},
        {8, 0},
        defaultdict(list),
        Counter("a"),
        deque([row]),
    ]
    original.append(original)
    shallow = copy.copy(original)
    deep = copy.deepcopy(original)
    deep[0].append(deep[4][0])
    return [
        row,
        copy.copy(members),
        copy.deepcopy(members),
        deep[:4],
        deep[5]["b"],
        list(deep[6]),
        deep[7] is deep,
        shallow[0] is row,
    ]


def check_frozensets():
    frozen = alias = frozenset([1, 2])
    alias |= {3}
    seen = {frozen, frozenset([2, 1]), frozenset()}
    return [
        [frozen, alias, frozenset(), frozen - {1}, {1} & frozen, frozen & {1}, frozen ^ {5}],
        [frozen.union([4]), frozen.intersection([1]), frozen.difference(), copy.copy(frozen)],
        [len(seen), {1, 2} in seen, {frozen: 1}[frozenset((2, 1))], frozen == {1, 2}],
        [isinstance(frozen, set), isinstance(frozen, frozenset), isinstance({1}, frozenset | int)],
        [type(frozen) is frozenset, type(frozen).__name__, sorted(map(sorted, [frozen]))],
        [get_outcome(lambda: frozen.add(1)), get_outcome(set.add, frozen, 1)],
        get_outcome(lambda: {{1}}),
    ]


def main(text):
    results = [*check_strings(text), *check_iterators(text), check_copies(), *check_frozensets()]
    return "\n".join(map(repr, results))
