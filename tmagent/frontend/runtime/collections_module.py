"""The module `collections`.

A `Counter` or `defaultdict` is a DICT with a factory: 0 for a counter, or else a function or None.

    DEQUE   [list of the items, number of changes so far]
"""


def has_factory(value):
    return is_dict(value) and peek(value, 4) is not MISSING


def is_counter(value):
    return is_dict(value) and is_natural(peek(value, 4))


def get_missing_value(mapping, key):
    """Return `mapping[key]` for a key that has no entry."""
    factory = peek(mapping, 4)
    if is_natural(factory):
        return 0
    if not is_function(factory):
        raise KeyError(key)
    value = factory()
    store_entry(mapping, duplicate_key(key), value)
    return value


def collections_defaultdict(factory=None, source=()):
    if factory is not None and not is_function(factory):
        raise TypeError
    mapping = builtin_dict(source)
    poke(factory, mapping, 4)
    return mapping


def collections_Counter(source=()):
    counter = create_dict()
    poke(0, counter, 4)
    add_counts(counter, source)
    return counter


def add_counts(counter, source):
    if is_dict(source) and not peek(counter):
        merge_mapping(counter, source)
    elif is_dict(source):
        for key in source:
            store_entry(counter, key, source[key] + dict_get(counter, key, 0))
    elif source is not None:
        for key in source:
            store_entry(counter, key, dict_get(counter, key, 0) + 1)


def Counter_most_common(counter, /, n=None):
    if not is_counter(counter):
        raise AttributeError
    items = sorted(dict_items(counter), key=lambda item: item[1], reverse=True)
    return items[: n if n is None else max(n, 0)]


def Counter_elements(counter):
    if not is_counter(counter):
        raise AttributeError
    entries = dict_items(counter)
    return (key for key, count in entries for _ in range(convert_to_count(count)))


def collections_deque(iterable=()):
    push(list(iterable))
    push(0)
    return as_deque(pop_record(2))


def begin_change(queue):
    """Count a change to `queue`, and return the list of its items."""
    poke(peek(queue, 1) + 1, queue, 1)
    return peek(queue)


def generate_deque_items(queue, iterator, change_count):
    while peek(queue, 1) == change_count:
        for item in iterator:
            yield item
            break
        else:
            return
    unsupported("changing a deque during iteration")


def deque_append(queue, item):
    list_append(begin_change(queue), item)


def deque_appendleft(queue, item):
    list_insert(begin_change(queue), 0, item)


def deque_extend(queue, iterable):
    for item in list(queue) if is_same_word(iterable, queue) else iterable:
        deque_append(queue, item)


def deque_clear(queue):
    list_clear(begin_change(queue))


def pop_end(queue, index):
    if not queue:
        raise IndexError("pop from an empty deque")
    return list_pop(begin_change(queue), index)


def deque_pop(queue):
    return pop_end(queue, -1)


def deque_popleft(queue):
    return pop_end(queue, 0)


def check_collection_operands(first, second):
    """End the run if an operand is from `collections`, whose operators are not implemented."""
    if is_deque(first) or is_deque(second) or has_factory(first) or has_factory(second):
        unsupported("this operation on a Counter, defaultdict or deque")
