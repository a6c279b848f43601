"""The uses of floats that have exact results, and displays of constant sets."""

import math
from bisect import bisect_left, insort
from functools import lru_cache, reduce
from itertools import cycle, repeat
from operator import itemgetter, mul

INFINITY = float("inf")


def main(text):
    calls = []

    @lru_cache(2)
    def record_call(value):
        calls.append(value)

    for character in text + "cbna":
        record_call(character)
    numbers = [1, 3, 3]
    insort(numbers, 2)
    pairs = [(7, 2), (-7, 2), (7, -2), (-6, -3), (0, 5), (2**40 + 1, 3)]
    results = [
        [min(INFINITY + 1, 10**9), max(-math.inf, -5), -INFINITY, 3 - INFINITY, bool(INFINITY)],
        [math.inf == INFINITY, float("-inf") < INFINITY, INFINITY <= 2, INFINITY != 1],
        [(int(a / b), math.floor(a / b), math.ceil(a / b)) for a, b in pairs],
        [(int(number**0.5), int(math.sqrt(number))) for number in (0, 15, 16, 2**40 - 1)],
        [{10, 20, 30, 40, 50}, {9, 1, 17, 25}, {8, 16, 0} | {24, 32, 40}],
        [number for number in {100, 200, 300, 400}],  # noqa: C416
        [calls, numbers, bisect_left(numbers, 3), reduce(mul, numbers)],
        list(map(itemgetter(1), zip(repeat(0, 3), cycle("ab"), strict=False))),
    ]
    return "\n".join(map(str, results))
