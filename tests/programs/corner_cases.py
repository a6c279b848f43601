"""Function identity, the recursion limit in generators, and the comparisons of `list.sort`."""

import sys
from functools import cmp_to_key


def create_lambda():
    return lambda: 1


def create_function():
    def get_one():
        return 1

    return get_one


def generate_depths(depth):
    if depth:
        yield from generate_depths(depth - 1)
    yield depth


def sum_in_element(depth):
    return depth and sum(sum_in_element(depth - 1) for _ in "a")


def sum_in_iterable(depth):
    return depth and sum(number for number in [sum_in_iterable(depth - 1)])


def join_in_element(depth):
    return "".join(join_in_element(depth - 1) for _ in "a") if depth else ""


def search_in_element(depth):
    return not depth or any(search_in_element(depth - 1) for _ in "a")


def find_max_depth(function):
    for depth in range(0, 100, 7):
        try:
            function(depth)
        except RecursionError:
            return depth
    return None


def sort_until_error(items, key=None, reverse=False):
    try:
        items.sort(key=key, reverse=reverse)
    except TypeError:
        return items
    return None


def trace_comparisons(items, reverse):
    pairs = []

    def compare(first, second):
        pairs.append(first + second)
        return ord(first.lower()) - ord(second.lower())

    return sorted(items, key=cmp_to_key(compare), reverse=reverse), pairs


def main(text):
    function = create_lambda()
    results = [
        [function is function, function == function, function is create_lambda()],
        create_function() is create_function(),
        sort_until_error([3, 1, 2, "a", 0]),
        sort_until_error([5, 4, 4, 1, None, 7], reverse=True),
        sort_until_error([(2, 1), (1, 5), (3, 0), (0, 0), (1, "a")], key=lambda pair: pair),
        [
            trace_comparisons(word, reverse)
            for word in (text, "cCbBAadbe", "aAba", "aA", "")
            for reverse in (False, True)
        ],
        sorted([3, 1, 2], key=cmp_to_key(lambda first, second: first > second)),
    ]
    if text == "recursion":
        sys.setrecursionlimit(60)
        functions = [sum_in_element, sum_in_iterable, join_in_element, search_in_element]
        functions.append(lambda depth: next(generate_depths(depth)))
        results = [find_max_depth(function) for function in functions * 2]
    return "\n".join(map(repr, results))
