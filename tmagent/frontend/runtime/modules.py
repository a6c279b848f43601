"""The supported parts of the standard library that have no file of their own."""

string_ascii_lowercase = "abcdefghijklmnopqrstuvwxyz"
string_ascii_uppercase = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
string_ascii_letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
string_digits = "0123456789"
string_hexdigits = "0123456789abcdefABCDEF"
string_punctuation = "!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~"
string_whitespace = " \t\n\r\x0b\x0c"
sys_maxsize = 9223372036854775807


def sys_setrecursionlimit(limit):
    limit = convert_to_integer(limit)
    if limit > 2147483647 or limit < -2147483648:  # the range of a C int
        raise OverflowError
    if limit < 1:
        raise ValueError
    limit = min(limit, 16777215)
    depth = get_register(RECURSION_LIMIT) - get_register(REMAINING_DEPTH)
    if limit <= depth:
        raise RecursionError
    set_register(RECURSION_LIMIT, limit)
    set_register(REMAINING_DEPTH, limit - depth)


def functools_reduce(function, iterable, initial=MISSING):
    for item in iterable:
        initial = item if initial is MISSING else function(initial, item)
    if initial is MISSING:
        raise TypeError
    return initial


def functools_wraps(wrapped):
    """Return a decorator that changes nothing, as no program can read a function's attributes."""
    return lambda wrapper: require_function(wrapped) and require_function(wrapper)


def require_function(function):
    if not is_function(function):
        unsupported("applying `wraps` to a value that is not a function")
    return function


def functools_partial(function, *arguments):
    if not is_function(function):
        raise TypeError
    return lambda *later_arguments: function(*arguments, *later_arguments)


def functools_cache(function):
    return memoize_function(function, None)


def functools_lru_cache(size=128, *, maxsize=MISSING):
    if is_function(size):
        return memoize_function(size, 128)
    max_size = size if maxsize is MISSING else maxsize
    return lambda function: memoize_function(function, max_size)


def memoize_function(function, max_size):
    if max_size is not None:
        convert_to_count(max_size)
    results = {}  # from the least to the most recently used, if there is a `max_size`

    def call_once(*arguments):
        if max_size is not None and max_size <= 0:
            return function(*arguments)
        # As in CPython, a single int or str is its own key, so `f(1)` differs from `f(True)`.
        key = arguments
        if peek(arguments) == 1 and not is_bool(first := read()) and not is_tuple(first):
            key = first
        if key not in results:
            result = function(*arguments)
        else:
            result = results[key] if max_size is None else dict_pop(results, key)
        results[key] = result
        if max_size is not None and len(results) > max_size:
            del results[next(iter(results))]
        return result

    return call_once


# math


def require_natural(number):
    number = convert_to_integer(number)
    if number < 0:
        raise ValueError
    return number


def compute_gcd(first, second):
    while second:
        first, second = second, first % second
    return first


def math_gcd(*numbers):
    divisor = 0
    for number in numbers:
        divisor = compute_gcd(abs(number), divisor)
    return divisor


def math_lcm(*numbers):
    multiple = 1
    for number in numbers:
        number = abs(number)
        multiple = multiple // compute_gcd(multiple, number) * number if number else 0
    return multiple


def math_isqrt(number):
    """Apply Newton's method, from a power of two above the root."""
    number = require_natural(number)
    root = 1 << (number.bit_length() + 1) // 2
    while root and (better_root := (root + number // root) // 2) < root:
        root = better_root
    return root


def math_factorial(number):
    return math_perm(convert_to_integer(number), None)


def math_perm(total, count=None):
    total = convert_to_integer(total)
    count = require_natural(total if count is None else count)
    if count > require_natural(total):
        return 0
    return math_prod(range(total - count + 1, total + 1))


def math_comb(total, count):
    total = convert_to_integer(total)
    if require_natural(count) > require_natural(total):
        return 0
    result = 1
    for index in range(min(count + 0, total - count)):
        result = result * (total - index) // (index + 1)
    return result


def math_prod(iterable, *, start=1):
    for item in iterable:
        start = start * item
    return start


# heapq, with the same moves as CPython's, so that the list is the same too


def require_list(heap):
    if not is_list(heap):
        raise TypeError
    return peek(heap)


def sift_toward_root(heap, root, index):
    item = heap[index]
    while index > root:
        parent_index = (index - 1) // 2
        parent = heap[parent_index]
        if not item < parent:
            break
        heap[index] = parent
        index = parent_index
    heap[index] = item


def sift_toward_leaves(heap, root):
    length = peek(heap)
    item = heap[root]
    index = root
    while (child := index + index + 1) < length:
        if child + 1 < length and not heap[child] < heap[child + 1]:
            child += 1
        heap[index] = heap[child]
        index = child
    heap[index] = item
    sift_toward_root(heap, root, index)


def heapq_heappush(heap, item):
    length = require_list(heap)
    list_append(heap, item)
    sift_toward_root(heap, 0, length)


def heapq_heappop(heap):
    require_list(heap)
    item = list_pop(heap)
    return heapq_heapreplace(heap, item) if peek(heap) else item


def heapq_heapreplace(heap, item):
    require_list(heap)
    smallest = heap[0]
    heap[0] = item
    sift_toward_leaves(heap, 0)
    return smallest


def heapq_heappushpop(heap, item):
    return heapq_heapreplace(heap, item) if require_list(heap) and heap[0] < item else item


def heapq_nsmallest(count, iterable, /, key=None):
    return select_extremes(count, iterable, key, False)


def heapq_nlargest(count, iterable, /, key=None):
    return select_extremes(count, iterable, key, True)


def select_extremes(count, iterable, key, is_largest):
    items = start_iteration(ignore_order(iterable) if key is None else iterable)
    if convert_to_count(count) <= 0:
        return []
    length = 0
    for item in items:
        push(item if key is None else key(item))
        push(item)
        length += 1
    records = pop_record(length + length)
    try:
        insert_sorted(records, length, 2, is_largest)
    except TypeError:  # CPython makes other comparisons, which may all succeed
        unsupported("selecting from items that cannot be compared")
    return [peek(records, index + index + 1) for index in range(min(count + 0, length))]


def heapq_heapify(heap):
    for root in range(require_list(heap) // 2 - 1, -1, -1):
        sift_toward_leaves(heap, root)


# bisect and operator


def bisect_bisect_left(items, item, /, lo=0, hi=None, *, key=None):
    return find_insertion_index(items, item, lo, hi, key, False)


def bisect_bisect_right(items, item, /, lo=0, hi=None, *, key=None):
    return find_insertion_index(items, item, lo, hi, key, True)


def bisect_bisect(items, item, /, lo=0, hi=None, *, key=None):
    return find_insertion_index(items, item, lo, hi, key, True)


def bisect_insort(items, item):
    items.insert(find_insertion_index(items, item, 0, None, None, True), item)


def find_insertion_index(items, item, low, high, key, is_after_equals):
    low = convert_to_count(low)
    high = -1 if high is None else convert_to_count(high)
    require_natural(low)
    if not (is_sequence(items) or is_range(items) or is_deque(items)):
        unsupported("bisecting a value that is not a sequence")
    if high == -1:
        high = len(items)
    while low < high:
        middle = (low + high) // 2
        middle_key = items[middle] if key is None else key(items[middle])
        if not item < middle_key if is_after_equals else middle_key < item:
            low = middle + 1
        else:
            high = middle
    return low


def operator_add(first, second):
    return first + second


def operator_mul(first, second):
    return first * second


def operator_xor(first, second):
    return first ^ second


def operator_itemgetter(key, *other_keys):
    if other_keys:
        keys = (key, *other_keys)
        return lambda container: tuple([container[each_key] for each_key in keys])
    return lambda container: container[key]
