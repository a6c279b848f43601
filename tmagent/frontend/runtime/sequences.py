"""What strings, tuples, lists and ranges share: storage, indices, slices and comparison.

    STRING, TUPLE   [length, items, MISSING]
    LIST            [length, address of the items, capacity]; the items are followed by MISSING
    RANGE           [length, start, step, stop]

A string of length 1 is always a CHARACTER word, and the items of a STRING are such words.
"""


def pop_tuple(length):
    """Pop `length` items into a new tuple."""
    push(MISSING)
    address = allocate(length + 2)
    seek(address + 2, length)
    write_words(length + 1)
    push(length)
    write_words(1)
    return as_tuple(address)


def pop_string(length):
    """Pop `length` characters into a new string."""
    if length == 1:
        character = pop()
        return character
    return as_string(pop_tuple(length)) if length else ""


def pop_list(length):
    """Pop `length` items into a new list."""
    capacity = length or 4
    address = allocate(capacity + 4)
    seek(address + 3, length)
    write_words(length)
    push(length)
    push(address + 3)
    push(capacity)
    write_words(3)
    return as_list(address)


def pop_sequence(length, model):
    """Pop `length` items into a new sequence of the same type as `model`."""
    if is_list(model):
        return pop_list(length)
    return pop_tuple(length) if is_tuple(model) else pop_string(length)


def get_items_address(sequence):
    """Return the address of the first item. A character is copied to the heap for this."""
    if is_list(sequence):
        return peek(sequence, 1)
    if is_character(sequence):
        push(sequence)
        push(MISSING)
        return pop_record(2)
    return as_natural(sequence) + 1


def push_items(iterable):
    """Push every item of `iterable`, and return their count."""
    if is_character(iterable):
        push(iterable)
        return 1
    if is_sequence(iterable):
        length = peek(iterable)
        if is_list(iterable):
            seek(read())
        read_words(length)
        return length
    length = 0
    for item in iterable:
        push(item)
        length += 1
    return length


def push_exact_items(iterable, expected_count):
    """Push the items of `iterable` for an assignment to `expected_count` targets."""
    if is_sequence(iterable):
        length = push_items(iterable)
    else:
        length = 0
        for item in iterable:
            push(item)
            length += 1
            if length > expected_count:
                break
    if length < expected_count:
        raise ValueError(f"not enough values to unpack (expected {expected_count}, got {length})")
    if length > expected_count:
        raise ValueError


def push_starred_items(iterable, leading_count, trailing_count):
    """Push the values for `a, *b, c = iterable`, given the number of targets on each side."""
    items = pop_list(push_items(iterable))
    middle_count = peek(items) - leading_count - trailing_count
    if middle_count < 0:
        raise ValueError
    address = read()
    seek(address)
    read_words(leading_count + middle_count)
    push(pop_list(middle_count))
    seek(address, leading_count + middle_count)
    read_words(trailing_count)


def release_tuple(items):
    """Free a tuple that nothing refers to any more, if it was the last allocation."""
    if as_natural(items) + peek(items) + 2 == get_register(FREE_ADDRESS):
        release_memory(as_natural(items))


def get_tuple_tail(items, start):
    length = peek(items) - start
    seek(items, start + 1)
    read_words(length)
    return pop_tuple(length)


def builtin_len(container):
    if is_same_word(container, get_register(CACHED_SEQUENCE)):
        return get_register(CACHED_LENGTH)
    if is_sequence(container):
        return 1 if is_character(container) else peek(container)
    if is_view(container) or is_deque(container):
        return peek(peek(container))
    if is_range(container) and peek(container) > sys_maxsize:
        raise OverflowError
    if is_dict(container) or is_set(container) or is_range(container):
        return peek(container)
    raise TypeError


def is_nonempty(container):
    return (peek(container) if is_range(container) else len(container)) != 0


def normalize_index(index, length, subject):
    """Return `index` counted from the start, or raise an IndexError that names `subject`."""
    index = convert_to_integer(index)
    if index < 0:
        index += length
    if index < 0 or index >= length:
        convert_to_count(index - length if index < 0 else index)
        raise IndexError(f"{subject} index out of range")
    return index


def get_item(container, key):
    if is_dict(container):
        entry = find_entry(container, key, compute_hash(key))
        return peek(entry, 2) if entry else get_missing_value(container, key)
    if is_deque(container):
        return peek(container)[normalize_index(key, len(container), "deque")]
    if is_sequence(container):
        subject = "list" if is_list(container) else "tuple" if is_tuple(container) else "string"
        key = normalize_index(key, len(container), subject)
        return container if is_character(container) else container[key]
    if is_range(container):
        key = normalize_index(key, peek(container), "range object")
        return peek(container, 1) + read() * key
    raise_operand_error(container, None)


def set_item(value, container, key):
    if is_dict(container):
        return store_entry(container, key, value)
    if is_deque(container):
        return set_item(value, peek(container), normalize_index(key, len(container), "deque"))
    if not is_list(container):
        raise TypeError
    container[normalize_index(key, len(container), "list assignment")] = value


def delete_item(container, key):
    if is_dict(container):
        return dict_pop(container, key, None if is_counter(container) else MISSING)
    if not is_list(container):
        raise_operand_error(container, None)
    list_pop(container, normalize_index(key, len(container), "list assignment"))


# Slices


def clamp_bound(bound, length, default, lowest):
    """Return a slice's `bound` as an index from `lowest` (0 or -1) to `length + lowest`."""
    if bound is None:
        return default
    bound = convert_to_integer(bound)
    if bound < 0:
        bound += length
        return lowest if bound < 0 else bound
    return length + lowest if bound >= length else bound


def count_steps(start, stop, step):
    """Return `len(range(start, stop, step))`."""
    if step < 0:
        return count_steps(stop, start, 0 - step)
    if stop <= start:
        return 0
    return stop - start if step == 1 else (stop - start - 1) // step + 1


def push_slice_range(length, start, stop, step):
    """Push the first index and the step of a slice, and return its length."""
    step = 1 if step is None else convert_to_integer(step)
    if step > 0:
        start = clamp_bound(start, length, 0, 0)
        stop = clamp_bound(stop, length, length, 0)
    elif step:
        start = clamp_bound(start, length, length - 1, -1)
        stop = clamp_bound(stop, length, -1, -1)
    else:
        raise ValueError("slice step cannot be zero")
    push(start)
    push(step)
    return count_steps(start, stop, step)


def get_slice(sequence, start, stop, step):
    if not is_sequence(sequence):
        if is_range(sequence):
            return slice_range(sequence, start, stop, step)
        if is_dict(sequence):
            unsupported("slicing a dictionary")
        raise_operand_error(sequence, None)
    length = push_slice_range(len(sequence), start, stop, step)
    step = pop()
    start = pop()
    address = get_items_address(sequence) + start
    if step == 1:
        seek(address)
        read_words(length)
    else:
        for _ in range(length):
            push(peek(address))
            address += step
    return pop_sequence(length, sequence)


def slice_range(numbers, start, stop, step):
    length = peek(numbers)
    first_number = read()
    distance = read()
    push_slice_range(length, start, stop, step)
    step = pop()
    start = pop()
    stop = clamp_bound(stop, length, length, 0) if step > 0 else clamp_bound(stop, length, -1, -1)
    return range(first_number + start * distance, first_number + stop * distance, step * distance)


def push_list_slice_range(items, start, stop, step):
    if is_dict(items):
        unsupported("slicing a dictionary")
    if not is_list(items):
        raise TypeError
    return push_slice_range(peek(items), start, stop, step)


def set_slice(values, items, start, stop, step):
    length = push_list_slice_range(items, start, stop, step)
    step = pop()
    start = pop()
    value_count = push_items(values)
    if step == 1:
        resize_gap(items, start, length, value_count)
        pop_words(peek(items, 1) + start, value_count)
        return
    if value_count != length:
        raise ValueError
    for index in range(length - 1, -1, -1):
        value = pop()
        items[start + index * step] = value


def delete_slice(items, start, stop, step):
    length = push_list_slice_range(items, start, stop, step)
    step = pop()
    start = pop()
    if step == 1:
        resize_gap(items, start, length, 0)
        return
    for _ in range(length):
        resize_gap(items, start, 1, 0)
        start += step - 1 if step > 0 else step


# Searching and comparing


def find_item(sequence, item, start, stop):
    """Return the first index of `item` in a list or tuple, within a slice's bounds, or -1."""
    length = peek(sequence)
    index = clamp_bound(start, length, 0, 0)
    stop = clamp_bound(stop, length, length, 0)
    address = get_items_address(sequence)
    while index < stop:
        if peek(address, index) == item:
            return index
        index += 1
    return -1


def tuple_index(items, item, start=0, stop=MISSING):
    stop = None if stop is MISSING else convert_to_integer(stop)
    index = find_item(items, item, convert_to_integer(start), stop)
    if index >= 0:
        return index
    if is_list(items):
        raise ValueError("list.index(x): x not in list")
    raise ValueError("tuple.index(x): x not in tuple")


def tuple_count(items, item):
    count = 0
    for candidate in items:
        if candidate == item:
            count += 1
    return count


def have_same_type(first, second):
    """Return whether both operands are strings, both tuples, or both lists."""
    if is_str(first):
        return is_str(second)
    return is_tuple(second) if is_tuple(first) else is_list(first) and is_list(second)


def are_equal_sequences(first, second):
    """Compare through the stack, so that the head does not travel between the two for each item."""
    length = peek(second)
    if length != peek(first):
        return False
    push_items(first)
    address = get_items_address(second)
    while length:
        length -= 1
        item = pop()
        if item != peek(address, length):
            drop_words(length)
            return False
    return True


def compare_sequences(first, second, is_strict):
    """Return `first < second` if `is_strict`, or else `first <= second`."""
    first_address = get_items_address(first)
    second_address = get_items_address(second)
    while True:
        first_item = peek(first_address)
        second_item = peek(second_address)
        if second_item is MISSING:
            return first_item is MISSING and not is_strict
        if first_item is MISSING:
            return True
        if first_item != second_item:
            if is_set(first_item):  # sorting relies on a total order
                unsupported("ordering sequences by the sets in them")
            return first_item < second_item if is_strict else first_item <= second_item
        first_address += 1
        second_address += 1


def push_repetitions(sequence, count):
    """Push the items of `sequence * count`, and return how many there are."""
    count = convert_to_integer(count)
    length = len(sequence) * count
    if is_big(length):
        unsupported("creating a sequence of more than 16 million items")
    if length <= 0:
        convert_to_count(count)
        return 0
    if length == count:
        item = sequence[0]
        for _ in range(count):
            push(item)
    else:
        for _ in range(count):
            push_items(sequence)
    return length


def builtin_range(start, stop=MISSING, step=1):
    if stop is MISSING:
        start, stop = 0, start
    start = convert_to_integer(start)
    stop = convert_to_integer(stop)
    step = convert_to_integer(step)
    if not step:
        raise ValueError("range() arg 3 must not be zero")
    push(count_steps(start, stop, step))
    push(start)
    push(step)
    push(stop)
    return as_range(pop_record(4))


def is_in_range(number, numbers):
    if not is_int(number):
        return False
    index, remainder = divmod(number - peek(numbers, 1), peek(numbers, 2))
    return not remainder and index >= 0 and index < peek(numbers)


def builtin_tuple(iterable=()):
    return iterable if is_tuple(iterable) else pop_tuple(push_items(iterable))
