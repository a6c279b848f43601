"""The module `itertools`."""

ANY_INDICES = 0
INCREASING_INDICES = 1
DISTINCT_INDICES = 2
NONDECREASING_INDICES = 3


def require_count(number):
    return require_natural(convert_to_count(number))


def itertools_count(start=0, step=1):
    return generate_numbers(-1, convert_to_integer(start), convert_to_integer(step))


def itertools_chain(*iterables):
    for iterable in iterables:
        yield from iterable


def itertools_islice(iterable, start, stop=MISSING, step=None):
    if stop is MISSING:
        stop = start
        start = None
    start = convert_slice_argument(start, 0)
    stop = convert_slice_argument(stop, -1)
    step = convert_slice_argument(step, 1)
    if not step:
        raise ValueError
    read_count = -1 if stop < 0 else max(start, stop)
    return generate_slice(start, read_count, step, start_iteration(iterable))


def convert_slice_argument(value, default):
    if value is None:
        return default
    if not is_int(value):
        raise ValueError
    return require_count(value)


def generate_slice(next_index, read_count, step, iterator):
    """Read `read_count` items, or all if that is -1, and yield each `step`th from `next_index`."""
    index = 0
    while index != read_count:
        for item in iterator:
            if index == next_index:
                next_index += step
                yield item
            break
        else:
            return
        index += 1


def itertools_pairwise(iterable):
    return generate_neighbors(start_iteration(iterable))


def generate_neighbors(iterator):
    previous = MISSING
    for item in iterator:
        if previous is not MISSING:
            yield previous, item
        previous = item


def itertools_accumulate(iterable, /, func=None, *, initial=None):
    return generate_totals(start_iteration(iterable), func, MISSING if initial is None else initial)


def generate_totals(iterator, function, total):
    if total is not MISSING:
        yield total
    for item in iterator:
        if total is MISSING:
            total = item
        else:
            total = total + item if function is None else function(total, item)
        yield total


def itertools_product(*iterables, repeat=1):
    pools = [tuple(iterable) for iterable in iterables] * require_count(repeat)
    return generate_selections(pools, ANY_INDICES)


def itertools_combinations(iterable, /, r):
    return generate_selections([tuple(iterable)] * require_count(r), INCREASING_INDICES)


def itertools_permutations(iterable, /, r=None):
    pool = tuple(iterable)
    return generate_selections(
        [pool] * require_count(len(pool) if r is None else r), DISTINCT_INDICES
    )


def generate_selections(pools, constraint):
    """Yield one item of each pool, in lexicographic order of indices that meet `constraint`."""
    indices = []
    candidate = 0
    while True:
        if len(indices) == len(pools):
            for pool, index in zip(pools, indices):
                push(pool[index])
            yield pop_tuple(len(pools))
        elif candidate < len(pools[len(indices)]):
            if constraint == DISTINCT_INDICES and candidate in indices:
                candidate += 1
            else:
                list_append(indices, candidate)
                if constraint != NONDECREASING_INDICES:
                    candidate = candidate + 1 if constraint == INCREASING_INDICES else 0
            continue
        if not indices:
            return
        candidate = list_pop(indices) + 1


def itertools_repeat(item, /, times=MISSING):
    count = -1 if times is MISSING else max(convert_to_count(times), 0)
    return (item for _ in generate_numbers(count, 0, 0))


def itertools_cycle(iterable):
    return generate_cycle(start_iteration(iterable))


def generate_cycle(iterator):
    items = []
    for item in iterator:
        list_append(items, item)
        yield item
    while items:
        yield from items


def itertools_chain_from_iterable(iterables):
    return (item for iterable in iterables for item in iterable)


def itertools_combinations_with_replacement(iterable, /, r):
    return generate_selections([tuple(iterable)] * require_count(r), NONDECREASING_INDICES)


def itertools_starmap(function, iterable):
    return (function(*arguments) for arguments in iterable)


def itertools_takewhile(predicate, iterable):
    return generate_prefix(predicate, start_iteration(iterable))


def generate_prefix(predicate, iterator):
    for item in iterator:
        if not predicate(item):
            return
        yield item


def itertools_dropwhile(predicate, iterable):
    return generate_suffix(predicate, start_iteration(iterable))


def generate_suffix(predicate, iterator):
    has_started = False
    for item in iterator:
        if has_started or not predicate(item):
            has_started = True
            yield item


def itertools_zip_longest(*iterables, fillvalue=None):
    return generate_padded_rows([iter(iterable) for iterable in iterables], fillvalue)


def generate_padded_rows(iterators, fill_value):
    active_count = len(iterators)
    while active_count:
        for index, source in enumerate(iterators):
            item = fill_value
            if source is not None:
                for next_item in source:
                    item = next_item
                    break
                else:
                    iterators[index] = None
                    active_count -= 1
            push(item)
        if active_count:
            yield pop_tuple(len(iterators))
        else:
            drop_words(len(iterators))


def itertools_groupby(iterable, /, key=None):
    """Return the iterator of groups. It shares one item of lookahead with the current group."""
    source = iter(iterable)
    current_key = current_item = None
    group_count = 0  # of the requests for a group; each one ends the previous group
    has_item = False

    def read_item():
        nonlocal current_key, current_item, has_item
        for item in source:
            try:
                current_key = item if key is None else key(item)
            except StopIteration:
                unsupported("raising StopIteration in the key of `groupby`")
            current_item = item
            has_item = True
            return True
        return False

    def generate_group(group_key, group_number):
        nonlocal has_item
        while group_count == group_number:
            if (has_item or read_item()) and current_key == group_key:
                has_item = False
                yield current_item
            else:
                yield MISSING

    def generate_groups():
        nonlocal group_count
        group_key = MISSING
        while True:
            group_count += 1
            while not has_item or (group_key is not MISSING and group_key == current_key):
                if not read_item():
                    yield MISSING
                    break
            else:
                group_key = current_key
                yield group_key, generate_group(group_key, group_count)

    return generate_groups()
