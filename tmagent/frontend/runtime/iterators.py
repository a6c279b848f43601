"""Iteration, and the built-ins that produce or consume iterators.

A built-in that returns an iterator calls `start_iteration` before it creates its generator, since
CPython raises TypeError for an argument at once. `yield MISSING` reports the end, but lets the
generator resume: each call of an exhausted `zip` takes another item from its first argument.
"""


def start_iteration(iterable):
    """Return a CURSOR or GENERATOR for `iterable`."""
    if is_sequence(iterable):
        return as_cursor(get_items_address(iterable))
    if is_iterator(iterable):
        return iterable
    if is_range(iterable):
        return generate_numbers(peek(iterable), read(), read())
    if is_dict(iterable):
        return iterate_entries(iterable, KEYS, 1)
    if is_view(iterable):
        return iterate_entries(peek(iterable), read(), 1)
    if is_set(iterable):
        return iterate_set(iterable)
    if is_deque(iterable):
        return generate_deque_items(iterable, start_iteration(peek(iterable)), peek(iterable, 1))
    raise TypeError


def generate_numbers(count, number, step):
    while count:
        yield number
        number += step
        count -= 1


def generate_items(iterator):
    yield from iterator


def builtin_iter(iterable):
    iterator = start_iteration(iterable)
    return iterator if is_generator(iterator) else generate_items(iterator)


def builtin_next(iterator, default=MISSING):
    if not is_generator(iterator):
        raise TypeError
    for item in iterator:
        return item
    if default is MISSING:
        raise StopIteration
    return default


def builtin_enumerate(iterable, /, start=0):
    return generate_enumerated(start_iteration(iterable), convert_to_integer(start))


def generate_enumerated(iterator, index):
    for item in iterator:
        yield index, item
        index += 1


def builtin_zip(*iterables, strict=False):
    if len(iterables) == 2 and not strict:
        return generate_pairs(start_iteration(iterables[0]), start_iteration(iterables[1]))
    return generate_rows([iter(iterable) for iterable in iterables], strict)


def generate_pairs(first_iterator, second_iterator):
    while True:
        for first, second in zip(first_iterator, second_iterator):  # noqa: UP028 (it is inlined)
            yield first, second
        yield MISSING


def generate_rows(iterators, is_strict):
    while iterators:
        length = 0
        for iterator in iterators:
            for item in iterator:
                push(item)
                length += 1
                break
            else:
                drop_words(length)
                if is_strict:
                    check_exhausted(iterators, length)
                yield MISSING
                break
        else:
            yield pop_tuple(length)


def check_exhausted(iterators, row_length):
    """Raise ValueError for `zip(strict=True)` unless all of `iterators` have ended together."""
    if row_length:
        raise ValueError
    for iterator in iterators:
        for _ in iterator:
            raise ValueError


def builtin_map(function, iterable, second_iterable=MISSING):
    iterator = start_iteration(iterable)
    if second_iterable is MISSING:
        return (function(item) for item in iterator)
    return generate_combined(function, iterator, start_iteration(second_iterable))


def generate_combined(function, first_iterator, second_iterator):
    while True:
        for first, second in zip(first_iterator, second_iterator):
            yield function(first, second)
        yield MISSING


def builtin_filter(predicate, iterable):
    return (item for item in iterable if (item if predicate is None else predicate(item)))


def builtin_reversed(sequence):
    if is_sequence(sequence) or is_range(sequence):
        if is_range(sequence):
            convert_to_count(peek(sequence))
        return generate_reversed(sequence, len(sequence))
    if is_dict(sequence):
        return iterate_entries(sequence, KEYS, -1)
    if is_view(sequence):
        return iterate_entries(peek(sequence), read(), -1)
    if is_deque(sequence):
        return generate_deque_items(sequence, reversed(peek(sequence)), peek(sequence, 1))
    raise TypeError


def generate_reversed(sequence, index):
    while index and index <= len(sequence):
        index -= 1
        yield sequence[index]


def builtin_sum(iterable, /, start=0):
    if is_str(start):
        raise TypeError
    for item in ignore_order(iterable) if is_int(start) else iterable:
        start = start + item
    return start


def builtin_any(iterable):
    for item in ignore_order(iterable):
        if item:
            return True
    return False


def builtin_all(iterable):
    for item in ignore_order(iterable):
        if not item:
            return False
    return True


def builtin_min(first, second=MISSING, *others, key=None, default=MISSING):
    return find_extreme(first, second, others, key, default, False)


def builtin_max(first, second=MISSING, *others, key=None, default=MISSING):
    return find_extreme(first, second, others, key, default, True)


def find_extreme(first, second, others, key, default, is_maximum):
    if second is MISSING:
        items = ignore_order(first) if key is None else first
    elif default is not MISSING:
        raise TypeError
    else:
        push(first)
        push(second)
        items = pop_tuple(push_items(others) + 2)
    best_item = best_key = MISSING
    for item in items:
        if is_set(item) and is_set(first) and second is MISSING:  # their order is partial
            check_order(first)
        item_key = item if key is None else key(item)
        if best_item is MISSING or (item_key > best_key if is_maximum else item_key < best_key):
            best_item = item
            best_key = item_key
    if best_item is not MISSING:
        return best_item
    if default is MISSING:
        raise ValueError(f"{'max' if is_maximum else 'min'}() iterable argument is empty")
    return default


def select_smaller(first, second):
    """Return `min(first, second)`. The compiler calls this directly, as it allocates nothing."""
    return second if second < first else first


def select_larger(first, second):
    """Return `max(first, second)`."""
    return second if second > first else first
