"""The module `copy`."""


def copy_copy(value):
    if is_list(value):
        return list_copy(value)
    if is_dict(value):
        return dict_copy(value)
    if is_set(value):
        return set_copy(value)
    if is_deque(value):
        return collections_deque(value)
    return require_immutable(value)


def require_immutable(value):
    if is_closure(value) or is_generator(value) or is_view(value) or is_exception(value):
        unsupported("copying a function, iterator, dictionary view or exception")
    return value


def rebuild_set(original):
    """Add the members of `original` one by one, as `deepcopy` does. The order may change."""
    members = collect_members(original)
    check_shared_key(members)
    result = builtin_set(members)
    inherit_order(result, original)
    return inherit_type(result, original)


def check_shared_key(key):
    """End the run if a deep copy of `key`, which is shared instead, could be told from it."""
    if is_set(key):
        unsupported("calling `deepcopy` on a set or dictionary with frozensets as keys")
    if is_tuple(key):
        for item in key:
            check_shared_key(item)


def copy_deepcopy(value):
    return duplicate_value(value, {}, get_register(REMAINING_DEPTH))


def duplicate_value(value, copies, remaining_depth):
    """Return a deep copy of `value`. `copies` has those made so far, by the original's address."""
    if not (
        is_list(value) or is_tuple(value) or is_dict(value) or is_set(value) or is_deque(value)
    ):
        return require_immutable(value)
    remaining_depth -= 4  # CPython uses at most this many frames for each level
    if remaining_depth < 0:
        unsupported("calling `deepcopy` this close to the recursion limit")
    address = as_natural(value)
    result = dict_get(copies, address)
    if result is not None:
        return result
    if is_tuple(value):
        items = [duplicate_value(item, copies, remaining_depth) for item in value]
        return dict_setdefault(copies, address, tuple(items))  # a cycle may have copied it
    result = rebuild_set(value) if is_set(value) else copy_copy(value)
    store_entry(copies, address, result)
    if is_dict(value):
        require_immutable(peek(value, 4))
        for key, item in iterate_entries(value, ITEMS, 1):
            check_shared_key(key)
            store_entry(result, key, duplicate_value(item, copies, remaining_depth))
    elif not is_set(value):  # whose members are immutable
        items = peek(result) if is_deque(value) else result
        for index, item in enumerate(items):
            if not is_small(item):
                items[index] = duplicate_value(item, copies, remaining_depth)
    return result
