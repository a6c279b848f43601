"""Dictionaries: entries in insertion order, and a hash table of their addresses.

DICT    [length, entry count, table mask, table address, factory or MISSING]
    table   [the address of an entry or MISSING, for each index], followed by the entries
entry   [hash, key, value]; a deleted entry has the hash None
VIEW    [dictionary, KEYS or VALUES or ITEMS]
"""

KEYS = 1
VALUES = 2
ITEMS = 3


def create_dict():
    push(0)
    push(0)
    push(7)
    push(get_register(FREE_ADDRESS) + 5)
    push(MISSING)
    mapping = as_dict(pop_record(5))
    allocate(26)
    return mapping


def find_entry(mapping, key, key_hash):
    """Return the address of the entry for `key`, or 0."""
    mask = peek(mapping, 2)
    table = read()
    index = key_hash & mask
    while (entry := peek(table, index)) is not MISSING:
        if is_same_word(peek(entry), key_hash) and read() == key:
            return entry
        index = (5 * index + 1) & mask
    return 0


def append_entry(mapping, key_hash, key, value):
    length = peek(mapping)
    entry_count = read()
    mask = read()
    table = read()
    if 4 * entry_count > 3 * mask:
        grow_table(mapping)
        return append_entry(mapping, key_hash, key, value)
    push(length + 1)
    push(entry_count + 1)
    pop_words(mapping, 2)
    index = key_hash & mask
    while peek(table, index) is not MISSING:
        index = (5 * index + 1) & mask
    entry = table + mask + 1 + 3 * entry_count
    push(entry)
    write_words(1)
    push(key_hash)
    push(key)
    push(value)
    pop_words(entry, 3)


def grow_table(mapping):
    """Move the entries that are not deleted to a new table, at most three quarters full."""
    length = peek(mapping)
    entry_count = read()
    entries = read() + read() + 1
    for entry in range(entries + 3 * entry_count - 3, entries - 1, -3):
        if peek(entry) is not None:
            seek(entry)
            read_words(3)
    size = 8
    while size < length + length:
        size += size
    push(0)
    push(0)
    push(size - 1)
    push(allocate(size + size // 4 * 9))
    pop_words(mapping, 4)
    for _ in range(length):
        value = pop()
        key = pop()
        key_hash = pop()
        append_entry(mapping, key_hash, key, value)


def duplicate_key(key):
    """Return a key that can be stored, although `release_tuple` may free `key` itself."""
    return pop_tuple(push_items(key)) if is_tuple(key) else key


def store_entry(mapping, key, value):
    key_hash = compute_hash(key)
    entry = find_entry(mapping, key, key_hash)
    if entry:
        poke(value, entry, 2)
    else:
        append_entry(mapping, key_hash, key, value)


def get_entry_address(mapping, index):
    return peek(mapping, 2) + read() + 1 + 3 * index


def iterate_entries(mapping, part, step):
    """Return an iterator over `part` of each entry, in insertion order or its reverse."""
    return generate_entries(mapping, part, step, peek(mapping), read(), peek(mapping, 3))


def generate_entries(mapping, part, step, length, entry_count, table):
    index = 0 if step == 1 else entry_count - 1
    while True:
        if peek(mapping) != length:
            raise RuntimeError("dictionary changed size during iteration")
        if read() != entry_count or peek(mapping, 3) != table:
            unsupported("replacing the keys of a dictionary during iteration")
        if index < 0 or index == entry_count:
            return
        entry = get_entry_address(mapping, index)
        index += step
        if peek(entry) is not None:
            yield (read(), read()) if part == ITEMS else peek(entry, part)


def are_equal_dicts(first, second):
    if is_counter(first) and is_counter(second):  # a missing count equals 0
        return all(first[key] == second[key] for keys in (first, second) for key in keys)
    if peek(first) != peek(second):
        return False
    for key in first:
        entry = find_entry(second, key, compute_hash(key))
        if not entry or peek(entry, 2) != first[key]:
            return False
    return True


def merge_mapping(mapping, source):
    if not is_dict(source):
        raise TypeError
    for key, value in iterate_entries(source, ITEMS, 1):
        store_entry(mapping, key, value)
    return mapping


def builtin_dict(source=()):
    mapping = create_dict()
    dict_update(mapping, source)
    return mapping


def create_from_keys(keys, value=None):
    """Return `dict.fromkeys(keys, value)`."""
    return {key: value for key in keys}


def dict_update(mapping, source=()):
    if is_counter(mapping):
        add_counts(mapping, source)
    elif is_dict(source):
        merge_mapping(mapping, source)
    else:
        for pair in source:
            key, value = tuple(pair)
            store_entry(mapping, key, value)


def dict_copy(mapping):
    copy = merge_mapping(create_dict(), mapping)
    poke(peek(mapping, 4), copy, 4)
    return copy


def dict_get(mapping, key, default=None):
    entry = find_entry(mapping, key, compute_hash(key))
    return peek(entry, 2) if entry else default


def dict_setdefault(mapping, key, default=None):
    key_hash = compute_hash(key)
    entry = find_entry(mapping, key, key_hash)
    if entry:
        return peek(entry, 2)
    append_entry(mapping, key_hash, key, default)
    return default


def dict_pop(mapping, key, default=MISSING):
    entry = find_entry(mapping, key, compute_hash(key))
    if entry:
        poke(peek(mapping) - 1, mapping)
        poke(None, entry)
        return peek(entry, 2)
    if default is MISSING:
        raise KeyError(key)
    return default


def dict_popitem(mapping):
    for key in iterate_entries(mapping, KEYS, -1):
        return key, dict_pop(mapping, key)
    raise KeyError("popitem(): dictionary is empty")


def dict_clear(mapping):
    move_words(create_dict(), mapping, 4)


def create_view(mapping, part):
    push(mapping)
    push(part)
    return as_view(pop_record(2))


def dict_keys(mapping):
    return create_view(mapping, KEYS)


def dict_values(mapping):
    return create_view(mapping, VALUES)


def dict_items(mapping):
    return create_view(mapping, ITEMS)
