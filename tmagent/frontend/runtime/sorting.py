"""Sorting. A record is `width` consecutive heap words, of which the first is its key.

For keys in a total order, every stable sort has the same result. The sequence of comparisons shows
only if one of them raises or calls the program, and then `sort_like_cpython` reproduces it.
"""

MIN_MERGED_COUNT = 64  # CPython sorts fewer items without merging


def insert_sorted(address, count, width, is_descending):
    """Sort `count` records of `width` words by their first words, with a stable insertion sort.

    On a tape, moving a block costs no more than seeking past it, so this beats a merge sort.
    """
    end = address
    for index in range(count):
        key = peek(end)
        if is_set(key):
            unsupported("sorting sets")
        low = 0
        high = index
        while low < high:
            middle = (low + high) // 2
            other_key = peek(address, width * middle)
            if other_key < key if is_descending else key < other_key:
                high = middle
            else:
                low = middle + 1
        if low != index:
            seek(end)
            read_words(width)
            moved_count = width * (index - low)
            seek(end - moved_count)
            read_words(moved_count)
            seek(end, width)
            write_words(moved_count + width)
        end += width


def sort_records(address, count, width, is_descending):
    """Sort like `insert_sorted`, but leave CPython's order if a comparison raises."""
    word_count = width * count
    seek(address)
    read_words(word_count)
    try:
        insert_sorted(address, count, width, is_descending)
    except TypeError:
        pop_words(address, word_count)
        sort_like_cpython(address, count, width, is_descending, None)
        raise
    drop_words(word_count)


def sort_by_key(items, count, key, is_descending):
    """Sort the `count` items of a tuple in place, by the results of the function `key`."""
    for item in items:
        push(key(item))
        push(item)
    records = pop_record(count + count)
    try:
        sort_records(records, count, 2, is_descending)
    finally:
        for index in range(1, count + count, 2):
            push(peek(records, index))
        pop_words(get_items_address(items), count)


def list_sort(items, *, key=None, reverse=False):
    length = peek(items)
    if key is None:
        sort_records(read(), length, 1, reverse)
        return
    # As in CPython, the list is empty while the program's function runs.
    originals = pop_tuple(push_items(items))
    list_clear(items)
    try:
        if is_closure(key) and is_same_word(peek(key), call_comparison_key):
            sort_like_cpython(get_items_address(originals), length, 1, reverse, peek(key, 1))
        else:
            sort_by_key(originals, length, key, reverse)
    finally:
        was_changed = peek(items) != 0
        list_clear(items)
        list_extend(items, originals)
    if was_changed:
        raise ValueError("list modified during sort")


def builtin_sorted(iterable, *, key=None, reverse=False):
    if key is None:
        items = pop_list(push_items(ignore_order(iterable)))
        insert_sorted(peek(items, 1), peek(items), 1, reverse)
    else:
        items = pop_list(push_items(iterable))
        list_sort(items, key=key, reverse=reverse)
    return items


def functools_cmp_to_key(compare):
    """Return a closure of `compare`, which `list_sort` recognizes by its code."""
    if not is_function(compare):
        unsupported("calling `cmp_to_key` with a value that is not a function")
    push(call_comparison_key)
    push(compare)
    return as_closure(pop_record(2))


def call_comparison_key(item):
    unsupported("using the result of `cmp_to_key` other than as the `key` of `sorted` or `sort`")


# The comparisons and moves of CPython 3.13 and later


def sort_like_cpython(address, count, width, is_descending, compare):
    """Sort by the function `compare`, or by `<` if that is None."""
    if count >= MIN_MERGED_COUNT:
        unsupported("sorting 64 or more items with `cmp_to_key` or with a comparison that raises")
    if count < 2:
        return

    def is_smaller(first_index, second_index):
        first = peek(address, width * first_index)
        second = peek(address, width * second_index)
        return first < second if compare is None else compare(first, second) < 0

    def reverse_records(start, stop):
        for index in range(stop - 1, start - 1, -1):
            seek(address, width * index)
            read_words(width)
        pop_words(address + width * start, width * (stop - start))

    if is_descending:
        reverse_records(0, count)
    try:
        for index in range(sort_first_run(count, is_smaller, reverse_records), count):
            low = 0
            high = index
            while low < high:
                middle = (low + high) // 2
                if is_smaller(index, middle):
                    high = middle
                else:
                    low = middle + 1
            reverse_records(low, index)  # two reversals move the record from `index` to `low`
            reverse_records(low, index + 1)
    finally:
        if is_descending:
            reverse_records(0, count)


def sort_first_run(count, is_smaller, reverse_records):
    """Make the longest ascending or descending prefix ascend, and return its length."""
    length = extend_run(1, count, is_smaller)
    if length == count or (length > 1 and is_smaller(0, length - 1)):
        return length
    reverse_records(0, length)  # equal records are reversed twice, which keeps their order
    equal_start = length
    length += 1
    while length < count:
        if is_smaller(length, length - 1):
            reverse_records(equal_start, length)
            equal_start = length
        elif is_smaller(length - 1, length):
            break
        length += 1
    reverse_records(equal_start, length)
    reverse_records(0, length)
    return extend_run(length, count, is_smaller)


def extend_run(length, count, is_smaller):
    while length < count and not is_smaller(length, length - 1):
        length += 1
    return length
