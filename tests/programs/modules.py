"""The supported parts of the standard library."""

import bisect
import heapq
import math
import string
import sys
from collections import Counter
from functools import cache, lru_cache, reduce
from itertools import (
    accumulate,
    chain,
    combinations,
    count,
    islice,
    pairwise,
    permutations,
    product,
)
from operator import itemgetter

sys.setrecursionlimit(3000)


def recurse(depth):
    return depth and recurse(depth - 1) + 1


@cache
def count_paths(width, height):
    if not width or not height:
        return 1
    return count_paths(width - 1, height) + count_paths(width, height - 1)


def main(text):
    @lru_cache(maxsize=None)  # noqa: UP033
    def describe(value):
        return repr(value)

    numbers = iter(range(12))
    heap = [5, 9, 1, 7, 3, 3]
    heapq.heapify(heap)
    heapq.heappush(heap, 2)
    results = [
        [heapq.heappop(heap), heapq.heapreplace(heap, 8), heap],
        [math.gcd(12, -18), math.gcd(), math.lcm(4, 6, 10), math.lcm(0, 3), math.prod([2, 3])],
        [math.isqrt(number) for number in (0, 1, 3, 4, 99, 10**20 - 1)],
        [math.factorial(15), math.comb(30, 12), math.comb(2, 3), math.perm(5, 2)],
        list(combinations("abcd", 3)),
        list(permutations(range(3))),
        list(product("ab", [0], repeat=2)) + list(product()),
        list(accumulate(islice(count(3, 2), 1, 5))),
        [list(islice(numbers, 1, 6, 3)), list(islice(numbers, 2, 1)), list(islice(numbers, None))],
        [list(islice(text, 1, None, 2)), list(Counter(text).elements()), itemgetter(1, 0)(text)],
        [bisect.bisect([1, 2, 2, 3], 2), bisect.bisect_left([1, 2, 2], 2, 2)],
        [bisect.bisect_right("abc", "c", 0, 1), bisect.bisect_left(range(9), 4, key=math.isqrt)],
        list(pairwise(chain("ab", [1]))),
        reduce(lambda first, second: second + first, text),
        string.ascii_lowercase.index("e"),
        recurse(1500),
        [count_paths(4, 4), describe(1), describe(True)],
    ]
    return "\n".join(map(str, results))
