"""The methods of lists, except `sort`.

A CURSOR into a list is only an address. So every unused word of a list is MISSING, and when the
items are reallocated, each old word becomes a MOVED word with its new address.
"""


def builtin_list(iterable=()):
    return pop_list(push_items(iterable))


def write_length(items, length):
    set_register(CACHED_SEQUENCE, MISSING)
    poke(length, items)


def reallocate_items(items, capacity):
    length = peek(items)
    old_address = read()
    old_capacity = read()
    address = allocate(capacity + 1)
    push(address)
    push(capacity)
    write_words(2)
    seek(old_address)
    read_words(length)
    for new_address in range(address, address + old_capacity + 1):
        push(as_moved(new_address))
    pop_words(old_address, old_capacity + 1)
    pop_words(address, length)


def resize_gap(items, start, old_count, new_count):
    """Replace `old_count` items from index `start` with `new_count` words for the caller to set."""
    length = peek(items)
    new_length = length - old_count + new_count
    if new_length > peek(items, 2):
        reallocate_items(items, new_length + length)
    write_length(items, new_length)
    address = peek(items, 1) + start
    tail_count = length - start - old_count
    seek(address, old_count)
    read_words(tail_count)
    for _ in range(new_count, old_count):
        push(MISSING)
        tail_count += 1
    pop_words(address + new_count, tail_count)


def list_append(items, item):
    length = peek(items)
    address = read()
    if length == read():
        reallocate_items(items, length + length + 2)
        address = peek(items, 1)
    write_length(items, length + 1)
    poke(item, address, length)


def list_extend(items, iterable):
    if not is_sequence(iterable):  # an iterator may read the list as it grows
        for item in iterable:
            list_append(items, item)
        return
    count = push_items(iterable)
    length = peek(items)
    resize_gap(items, length, 0, count)
    pop_words(peek(items, 1) + length, count)


def list_insert(items, index, item):
    index = clamp_bound(convert_to_count(index), peek(items), 0, 0)
    resize_gap(items, index, 0, 1)
    items[index] = item


def list_pop(items, index=-1):
    length = peek(items)
    address = read()
    if not length and is_int(index):
        convert_to_count(index)
        raise IndexError("pop from empty list")
    index = normalize_index(index, length, "pop")
    write_length(items, length - 1)
    item = peek(address, index)
    tail_count = length - index  # the final MISSING moves too
    read_words(tail_count - 1)
    push(MISSING)
    write_words(tail_count)
    return item


def list_remove(items, item):
    index = find_item(items, item, None, None)
    if index < 0:
        raise ValueError("list.remove(x): x not in list")
    list_pop(items, index)


def list_index(items, item, start=0, stop=MISSING):
    return tuple_index(items, item, start, stop)


def list_count(items, item):
    return tuple_count(items, item)


def list_clear(items):
    resize_gap(items, 0, peek(items), 0)


def list_copy(items):
    return pop_list(push_items(items))


def list_reverse(items):
    length = peek(items)
    address = read()
    for index in range(length - 1, -1, -1):
        push(peek(address, index))
    pop_words(address, length)
