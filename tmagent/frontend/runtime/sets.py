"""Sets, as hash tables that probe and grow like CPython's, so that they iterate in its order.

    SET    [length, used slot count, table mask, table address, whether the order is known,
            the index at which `pop` starts to search, or None in a frozenset]
    slot   [hash, member]; the hash is MISSING in an unused slot and None after a removal

CPython randomizes the hashes of strings, so any hash will do for them. For the others, see
hashing.py. Observing an order that is still not known ends the run with an error.
"""

LINEAR_PROBE_COUNT = 9


def create_set():
    push(0)
    push(0)
    push(7)
    push(get_register(FREE_ADDRESS) + 6)
    push(True)
    push(0)
    members = as_set(pop_record(6))
    allocate(16)
    return members


def probe_table(members, member, member_hash):
    """Return the slot of `member`, or else the negated address of the slot that it would get."""
    mask = peek(members, 2)
    table = read()
    index = member_hash & mask
    perturbation = member_hash
    removed_slot = jump_count = 0
    while True:
        slot = table + index + index
        last_slot = slot + 18 if index + LINEAR_PROBE_COUNT <= mask else slot
        while slot <= last_slot:
            slot_hash = peek(slot)
            if slot_hash is MISSING:
                return 0 - (removed_slot or slot)
            if slot_hash is None:
                removed_slot = slot
            elif slot_hash == member_hash and read() == member:
                return slot
            slot += 2
        perturbation //= 32
        jump_count += 1
        if uses_exact_hash(member):
            if jump_count > 4 or mask >> (24 - 5 * jump_count):  # the lowest 24 bits are too few
                perturbation = (get_exact_hash(member) >> 5 * jump_count) & mask
        elif jump_count == 8 and is_negative(perturbation):
            perturbation = as_natural(perturbation)  # 24 of CPython's 64 unsigned bits are left
        index = (5 * index + 1 + perturbation) & mask


def find_member(members, member):
    """Return the slot of `member`, or 0."""
    if is_set(member):  # CPython looks for an equal frozenset
        member = builtin_frozenset(member)
    slot = probe_table(members, member, compute_member_hash(member))
    return 0 if is_negative(slot) else slot


def insert_member(members, member, member_hash):
    """Add `member` without growing the table, and return whether it took an unused slot."""
    slot = 0 - probe_table(members, member, member_hash)
    if is_negative(slot):
        return False
    was_unused = peek(slot) is MISSING
    push(member_hash)
    push(member)
    pop_words(slot, 2)
    push(peek(members) + 1)
    push(read() + as_natural(was_unused))
    write_words(2)
    if needs_exact_hash(member) and not uses_exact_hash(member):
        poke(False, members, 4)
    return was_unused


def collect_members(members):
    """Return a tuple of the members in the order of the table."""
    length = peek(members)
    seek(peek(members, 3))
    remaining_count = length
    while remaining_count:
        member_hash = read()
        member = read()
        if is_small(member_hash):
            push(member)
            remaining_count -= 1
    return pop_tuple(length)


def resize_set(members, min_used_count):
    old_members = collect_members(members)
    size = 8
    while size <= min_used_count:
        size += size
    replace_table(members, size)
    for member in old_members:
        insert_member(members, member, compute_member_hash(member))


def replace_table(members, size):
    push(0)
    push(0)
    push(size - 1)
    push(allocate(size + size))
    pop_words(members, 4)


def reserve_slots(members, added_count):
    if 5 * (peek(members, 1) + added_count) >= 3 * read():
        resize_set(members, 2 * (peek(members) + added_count))


def inherit_order(members, source):
    if is_set(source) and not peek(source, 4):
        poke(False, members, 4)


def set_add(members, member):
    if insert_member(members, member, compute_member_hash(member)):
        if 5 * peek(members, 1) >= 3 * read():
            resize_set(members, 4 * peek(members))


def is_plain_dict(source):
    """Return whether CPython takes its shortcuts for a `dict`, which exclude subclasses."""
    return is_dict(source) and not has_factory(source)


def add_items(members, source):
    if is_set(source):
        length = peek(source)
        if not length or is_same_word(members, source):
            return
        reserve_slots(members, length)
        inherit_order(members, source)
        mask = peek(source, 2)
        if not peek(members, 1) and read() == mask and peek(source, 1) == length:
            move_words(peek(source, 3), peek(members, 3), 2 * mask + 2)
            move_words(source, members, 2)
            return
    elif is_plain_dict(source):
        reserve_slots(members, peek(source))
    for member in ignore_order(source):
        set_add(members, member)


def builtin_set(iterable=()):
    members = create_set()
    add_items(members, iterable)
    return members


def builtin_frozenset(iterable=()):
    if is_frozenset(iterable):
        return iterable
    members = builtin_set(iterable)
    poke(None, members, 5)
    return members


def is_frozenset(value):
    return is_set(value) and peek(value, 5) is None


def is_mutable_set(value):
    return is_set(value) and peek(value, 5) is not None


def require_mutable(receiver):
    if is_frozenset(receiver):
        raise AttributeError
    return receiver


def inherit_type(result, operand):
    """Return the new set `result`, as a frozenset if `operand` is one."""
    if is_frozenset(operand):
        poke(None, result, 5)
    return result


def create_constant_set(items, is_iterated):
    """Return `{*items}` for a display of constants, which CPython copies from a frozenset.

    If the display `is_iterated` by a loop, only some versions of CPython make that copy.
    """
    original = builtin_set(items)
    members = builtin_set(original)
    if is_iterated and collect_members(original) != collect_members(members):
        forget_order(members)
    return members


def ignore_order(iterable):
    """Return `iterable`, for a caller whose result does not depend on the order of a set."""
    return collect_members(iterable) if is_set(iterable) else iterable


def forget_order(members):
    """Mark the order of a set that CPython builds in another way, unless it is random anyway."""
    if not all(contains_string(member) for member in collect_members(members)):
        poke(False, members, 4)
    return members


def check_order(members):
    if not peek(members, 4) and peek(members) > 1:
        request_exact_hashes()
        unsupported("depending on the iteration order of this set")


def iterate_set(members):
    check_order(members)
    return generate_members(members, peek(members))


def generate_members(members, length):
    index = 0
    while True:
        if peek(members) != length:
            raise RuntimeError("Set changed size during iteration")
        check_order(members)
        mask = peek(members, 2)
        table = read()
        while index <= mask and not is_small(peek(table, index + index)):
            index += 1
        if index > mask:
            return
        index += 1
        yield read()


def remove_member(members, member):
    """Remove `member` if it is present, and return whether it was."""
    slot = find_member(members, member)
    if slot:
        poke(None, slot)
        poke(peek(members) - 1, members)
    return slot != 0


def set_discard(members, member):
    remove_member(members, member)


def set_remove(members, member):
    if not remove_member(members, member):
        raise KeyError(member)


def set_pop(members):
    if not peek(members):
        raise KeyError("pop from an empty set")
    check_order(members)
    mask = peek(members, 2)
    table = read()
    index = peek(members, 5) & mask
    while not is_small(peek(table, index + index)):
        index = (index + 1) & mask
    member = read()
    poke(None, table, index + index)
    poke(index + 1, members, 5)
    poke(peek(members) - 1, members)
    return member


def set_clear(members):
    replace_table(members, 8)


def set_copy(members):
    return members if is_frozenset(members) else builtin_set(members)


def set_update(members, *sources):
    for source in sources:
        add_items(members, source)


def set_union(members, *sources):
    result = builtin_set(members)
    for source in sources:
        if not is_same_word(source, members):
            add_items(result, source)
    return inherit_type(result, members)


def intersect_set(members, source):
    if is_same_word(members, source):
        return builtin_set(members)
    if is_set(source) and peek(source) > peek(members):
        members, source = source, members
    result = create_set()
    inherit_order(result, source)
    for member in ignore_order(source):
        if not is_negative(probe_table(members, member, compute_member_hash(member))):
            set_add(result, member)
            if not is_set(source) and peek(result) >= peek(members):
                break
    return result


def set_intersection(members, *sources):
    result = members if sources else builtin_set(members)
    for source in sources:
        result = intersect_set(result, source)
    return inherit_type(result, members)


def set_intersection_update(members, source):
    result = intersect_set(members, source)
    inherit_order(result, members)  # the index for `pop` may be affected
    move_words(result, members, 5)


def set_difference_update(members, source):
    if is_same_word(members, source):
        return set_clear(members)
    if is_set(source) and peek(source) // 8 > peek(members):
        source = intersect_set(members, source)
    for member in ignore_order(source):
        compute_member_hash(member)
        remove_member(members, member)
    length = peek(members)
    if read() - length > read() // 4:
        resize_set(members, 4 * length)


def subtract_set(members, source):
    if not (is_set(source) or is_plain_dict(source)) or peek(members) // 4 > peek(source):
        result = builtin_set(members)
        set_difference_update(result, source)
        return result
    result = create_set()
    inherit_order(result, members)
    for member in collect_members(members):
        if member not in source:
            set_add(result, member)
    return result


def set_difference(members, *sources):
    if not sources:
        return inherit_type(builtin_set(members), members)
    result = subtract_set(members, sources[0])
    for source in get_tuple_tail(sources, 1):
        set_difference_update(result, source)
    return inherit_type(result, members)


def set_symmetric_difference_update(members, source):
    if is_same_word(members, source):
        return set_clear(members)
    if not is_plain_dict(source) and not is_set(source):
        source = builtin_set(source)
    inherit_order(members, source)
    for member in ignore_order(source):
        if not remove_member(members, member):
            set_add(members, member)


def set_symmetric_difference(members, source):
    result = builtin_set(source)
    set_symmetric_difference_update(result, members)
    return inherit_type(result, members)


def set_issubset(members, source):
    if not is_set(source):
        return peek(intersect_set(members, source)) == peek(members)
    return all(member in source for member in collect_members(members))


def set_issuperset(members, source):
    return all(has_hashable_member(members, member) for member in ignore_order(source))


def set_isdisjoint(members, source):
    return not any(has_hashable_member(members, member) for member in ignore_order(source))


def has_hashable_member(members, member):
    return not is_negative(probe_table(members, member, compute_member_hash(member)))
