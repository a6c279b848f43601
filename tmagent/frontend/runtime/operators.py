"""The operators, for the operands that the primitives do not handle."""


def add_values(first, second):
    if is_int(first) and is_int(second):
        if is_bool(first) or is_bool(second):
            return convert_to_integer(first) + convert_to_integer(second)
        return add_integers(first, second, False)
    if is_infinity(first) or is_infinity(second):
        return add_infinity(first, second)
    if not have_same_type(first, second):
        raise_operand_error(first, second)
    length = push_items(first)
    return pop_sequence(push_items(second) + length, first)


def add_in_place(first, second):
    if is_list(first):
        list_extend(first, second)
        return first
    return add_values(first, second)


def subtract_values(first, second):
    if is_set(first) and is_set(second):
        return inherit_type(subtract_set(first, second), first)
    if is_infinity(first) or is_infinity(second):
        return add_infinity(first, -second)
    if (is_view(first) or is_view(second)) and are_set_like(first, second):
        return forget_order(subtract_set(set(first), set(second)))
    if not is_int(first) or not is_int(second):
        raise_operand_error(first, second)
    if is_bool(first) or is_bool(second):
        return convert_to_integer(first) - convert_to_integer(second)
    return add_integers(first, second, True)


def subtract_in_place(first, second):
    if is_mutable_set(first) and is_set(second):
        set_difference_update(first, second)
        return first
    return subtract_values(first, second)


def multiply_values(first, second):
    if is_sequence(first):
        return pop_sequence(push_repetitions(first, second), first)
    if is_sequence(second):
        return pop_sequence(push_repetitions(second, first), second)
    if is_deque(first) or is_deque(second):
        raise_operand_error(first, second)
    return multiply_integers(convert_to_integer(first), convert_to_integer(second))


def multiply_in_place(first, second):
    if is_list(first):
        first[:] = first * second
        return first
    return multiply_values(first, second)


def bitwise_and_values(first, second):
    if is_set(first) and is_set(second):
        return inherit_type(intersect_set(first, second), first)
    if (is_view(first) or is_view(second)) and are_set_like(first, second):
        return forget_order(intersect_set(set(first), set(second)))
    return apply_bitwise(first, second, "&")


def bitwise_and_in_place(first, second):
    if is_mutable_set(first) and is_set(second):
        set_intersection_update(first, second)
        return first
    return bitwise_and_values(first, second)


def bitwise_or_values(first, second):
    if is_set(first) and is_set(second):
        return set_union(first, second)
    if (is_view(first) or is_view(second)) and are_set_like(first, second):
        return forget_order(set_union(set(first), second))
    if is_dict(first) and is_dict(second):
        check_collection_operands(first, second)
        return merge_mapping(dict_copy(first), second)
    return apply_bitwise(first, second, "|")


def bitwise_or_in_place(first, second):
    if is_mutable_set(first) and is_set(second):
        add_items(first, second)
        return first
    if is_dict(first):
        check_collection_operands(first, None)
        dict_update(first, second)
        return first
    return bitwise_or_values(first, second)


def bitwise_xor_values(first, second):
    if is_set(first) and is_set(second):
        return set_symmetric_difference(first, second)
    if (is_view(first) or is_view(second)) and are_set_like(first, second):
        return forget_order(set_symmetric_difference(set(first), second))
    return apply_bitwise(first, second, "^")


def bitwise_xor_in_place(first, second):
    if is_mutable_set(first) and is_set(second):
        set_symmetric_difference_update(first, second)
        return first
    return bitwise_xor_values(first, second)


def is_key_view(value):
    return is_view(value) and peek(value, 1) == KEYS


def are_set_like(first, second):
    """Return whether each operand is a set or a view of keys."""
    return (is_set(first) or is_key_view(first)) and (is_set(second) or is_key_view(second))


# Comparisons


def are_equal(first, second):
    if is_same_word(first, second):
        return True
    if is_int(first):
        if not is_int(second):
            return False
        return compare_integers(convert_to_integer(first), convert_to_integer(second)) == 0
    if is_character(first) or is_character(second):
        return False
    if is_sequence(first):
        return have_same_type(first, second) and are_equal_sequences(first, second)
    if is_dict(first) and is_dict(second):
        return are_equal_dicts(first, second)
    if is_set(first) and is_set(second):
        return peek(first) == peek(second) and set_issubset(first, second)
    if is_view(first) or is_view(second):
        if are_set_like(first, second):
            return set(first) == set(second)
        if (is_view(first) or is_set(first)) and (is_view(second) or is_set(second)):
            unsupported("comparing views of the values or items of a dictionary")
    if is_range(first) and is_range(second):
        return peek(first) == peek(second) and tuple(first[:2]) == tuple(second[:2])
    if is_deque(first) and is_deque(second):
        return peek(first) == peek(second)
    if is_closure(first) and is_closure(second) and is_same_word(peek(first), peek(second)):
        unsupported("comparing functions")
    return False


def is_ordered(first, second, is_strict):
    """Return `first < second` if `is_strict`, or else `first <= second`."""
    if is_int(first) and is_int(second):
        order = compare_integers(convert_to_integer(first), convert_to_integer(second))
        return order < 0 if is_strict else order <= 0
    if is_infinity(first) or is_infinity(second):
        order = get_infinity_sign(first) - get_infinity_sign(second)
        return order < 0 if is_strict else order <= 0
    if have_same_type(first, second):
        return compare_sequences(first, second, is_strict)
    if is_set(first) and is_set(second):
        return set_issubset(first, second) and not (is_strict and peek(first) == peek(second))
    if (is_view(first) or is_view(second)) and are_set_like(first, second):
        return is_ordered(set(first), set(second), is_strict)
    raise_operand_error(first, second)


def is_less(first, second):
    return is_ordered(first, second, True)


def is_less_or_equal(first, second):
    return is_ordered(first, second, False)


def is_greater(first, second):
    return is_ordered(second, first, True)


def is_greater_or_equal(first, second):
    return is_ordered(second, first, False)


def are_identical(first, second):
    """Return `first is second`, unless that depends on which equal values CPython shares."""
    if is_small(first) and first >= -5 and first <= 256:
        return is_same_word(first, second)
    if is_bool(first) or is_bool(second):
        return is_same_word(first, second)
    is_number = is_int(first) or is_infinity(first)
    if (is_number or is_str(first) or is_tuple(first) or is_frozenset(first)) and first == second:
        unsupported("applying `is` to equal numbers, strings, tuples or frozensets")
    return is_same_word(first, second)


def is_member(item, container):
    if is_str(container):
        if not is_character(item):
            return find_substring(container, item, 0, len(container), 1) >= 0
        if is_character(container):
            return item == container
    elif is_dict(container):
        return find_entry(container, item, compute_hash(item)) != 0
    elif is_set(container):
        return find_member(container, item) != 0
    elif is_range(container):
        return is_in_range(item, container)
    elif is_view(container) and peek(container, 1) == KEYS:
        return item in peek(container)
    for candidate in container:
        if candidate == item:
            return True
    return False


def builtin_bool(value=False):
    return True if value else False


def builtin_callable(value):
    return is_function(value)


def builtin_type(value):
    if is_int(value):
        return bool if is_bool(value) else int
    if is_str(value):
        return str
    if is_list(value):
        return list
    if is_tuple(value):
        return tuple
    if is_dict(value) and not has_factory(value):
        return dict
    if is_set(value):
        return frozenset if is_frozenset(value) else set
    if is_range(value):
        return range
    if is_infinity(value):
        return float
    if value is None:
        return get_none
    unsupported("`type` of this value")


def get_none():
    """Stand for `type(None)`."""
