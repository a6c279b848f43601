"""`str`, `repr` and format specifications. A `push_` function returns its character count."""


def builtin_str(value=""):
    return value if is_str(value) else pop_string(push_str(value))


def builtin_repr(value):
    return pop_string(push_repr(value))


def push_str(value):
    if is_str(value):
        return push_items(value)
    if is_exception(value):
        return push_exception_text(value)
    return push_repr(value)


def push_repr(value):
    if is_small(value) or is_big(value):
        return push_decimal(value)
    if is_str(value):
        return push_quoted(value)
    if value is None:
        push_literal("None")
        return 4
    if value is True:
        push_literal("True")
        return 4
    if value is False:
        push_literal("False")
        return 5
    if is_infinity(value):
        return push_items("-inf" if as_natural(value) else "inf")
    if is_list(value):
        return push_container(value, "[", "]")
    if is_tuple(value):
        return push_container(value, "(", ")")
    if is_dict(value):
        check_collection_operands(value, None)
        return push_container(value, "{", "}")
    if is_set(value):
        if is_frozenset(value):
            push_literal("frozenset(")
            length = push_container(value, "{", "}") if peek(value) else 0
            push(")")
            return length + 11
        if peek(value):
            return push_container(value, "{", "}")
        push_literal("set()")
        return 5
    if is_view(value):
        part = peek(value, 1)
        name = "keys" if part == KEYS else "values" if part == VALUES else "items"
        return push_items(f"dict_{name}({list(value)})")
    if is_range(value):
        step = peek(value, 2)
        step_text = "" if step == 1 else f", {step}"
        return push_items(f"range({peek(value, 1)}, {peek(value, 3)}{step_text})")
    if is_exception(value):
        arguments = get_exception_arguments(value)
        text = f"({arguments[0]!r})" if len(arguments) == 1 else repr(arguments)
        return push_items(get_class_name(peek(value)) + text)
    unsupported("converting an iterator, function, type or deque to text")


def get_type_name(value):
    """Return `type(value).__name__`."""
    if is_exception(value):
        return get_class_name(peek(value))
    if is_int(value):
        return "bool" if is_bool(value) else "int"
    if is_sequence(value):
        return "list" if is_list(value) else "tuple" if is_tuple(value) else "str"
    if is_set(value) and is_frozenset(value):
        return "frozenset"
    if is_dict(value) or is_set(value) or is_range(value):
        check_collection_operands(value, None)
        return "dict" if is_dict(value) else "set" if is_set(value) else "range"
    if value is None:
        return "NoneType"
    unsupported("`type` of this value")


def push_container(container, opening, closing):
    """Push a container's items. Meanwhile its length is tagged as MOVED, to detect a cycle."""
    push(opening)
    item_count = peek(container)
    if is_moved(item_count):
        push_literal("...")
        push(closing)
        return 5
    items = container
    if is_dict(container):
        items = pop_tuple(push_items(iterate_entries(container, ITEMS, 1)))
    elif is_set(container):
        items = pop_tuple(push_items(container))
    poke(as_moved(item_count), container)
    length = 2
    for item in items:
        if length != 2:
            push_literal(", ")
            length += 2
        if is_dict(container):
            length = push_repr(item[0]) + length + 2
            push_literal(": ")
            item = item[1]
        length = push_repr(item) + length
    poke(item_count, container)
    if item_count == 1 and is_tuple(container):
        push(",")
        length += 1
    push(closing)
    return length


def push_quoted(text):
    has_single_quote = has_double_quote = False
    for character in text:
        if character == "'":
            has_single_quote = True
        elif character == '"':
            has_double_quote = True
    quote = '"' if has_single_quote and not has_double_quote else "'"
    push(quote)
    length = 2
    for character in text:
        code = get_ascii_code(character)
        if code < 32 or code == 127 or character == quote or character == "\\":
            push("\\")
            length += 1
            if code in (9, 10, 13):
                character = "t" if code == 9 else "n" if code == 10 else "r"
            elif code < 32 or code == 127:
                push("x")
                push(as_character(code // 16 + 48))
                length += 2
                code %= 16
                character = as_character(code + 48 if code < 10 else code + 87)
        push(character)
        length += 1
    push(quote)
    return length


# Format specifications


def skip_digits(text, index):
    """Return the first index from `index` on that has no digit. `text` must end with another."""
    while is_digit_character(text[index]):
        index += 1
    return index


def parse_digits(text, start, stop):
    number = 0
    for index in range(start, stop):
        number = 10 * number + as_natural(text[index]) - 48
    return convert_to_count(number)


def builtin_format(value, specification=""):
    """Parse [[fill]alignment][sign][#][0][width][grouping][.precision][type], and apply it."""
    if not require_string(specification):
        return str(value)
    if not is_int(value) and not is_str(value):
        convert_to_integer(value)  # raises
    text = specification + "\0\0"
    fill = alignment = sign = grouping = precision = None
    index = 0
    if text[1] in ("<", ">", "^", "="):
        fill = text[0]
        index = 1
    if text[index] in ("<", ">", "^", "="):
        alignment = text[index]
        index += 1
    if text[index] in ("+", "-", " "):
        sign = text[index]
        index += 1
    has_prefix = text[index] == "#"
    index += has_prefix
    if text[index] == "0" and fill is None:
        fill = "0"
        alignment = alignment or ("<" if is_str(value) else "=")
    start = index
    index = skip_digits(text, start)
    width = parse_digits(text, start, index)
    if text[index] in (",", "_"):
        grouping = text[index]
        index += 1
    if text[index] == "." and is_digit_character(text[index + 1]):
        start = index + 1
        index = skip_digits(text, start)
        precision = parse_digits(text, start, index)
    kind = specification[index:]
    fill = fill or " "
    if is_str(value):
        if kind not in ("", "s") or sign or has_prefix or grouping or alignment == "=":
            raise ValueError
        return pad_text(value[:precision], width, fill, alignment or "<")
    if kind not in ("", "d", "b", "o", "x", "X", "s"):
        unsupported("formatting a number with this type code")
    base = 2 if kind == "b" else 8 if kind == "o" else 16 if kind in ("x", "X") else 10
    if kind == "s" or precision is not None or (grouping == "," and base != 10):
        raise ValueError
    prefix = "-" if value < 0 else sign if sign in ("+", " ") else ""
    if has_prefix and base != 10:
        prefix = prefix + "0" + kind
    digits = format_magnitude(abs(value), base, "A" if kind == "X" else "a")
    if grouping:
        min_length = width - len(prefix) if fill == "0" and alignment == "=" else 0
        digits = group_digits(digits, grouping, 3 if base == 10 else 4, min_length)
    if alignment == "=":
        return prefix + pad_text(digits, width - len(prefix), fill, ">")
    return pad_text(prefix + digits, width, fill, alignment or ">")


def format_magnitude(number, base, first_letter):
    if base == 10:
        return pop_string(push_decimal(number))
    return pop_string(push_digits(number, base, first_letter))


def group_digits(digits, separator, group_length, min_length):
    while len(digits) + (len(digits) - 1) // group_length < min_length:
        digits = "0" + digits
    remaining_count = len(digits)
    length = 0
    for digit in digits:
        if length and remaining_count % group_length == 0:
            push(separator)
            length += 1
        push(digit)
        length += 1
        remaining_count -= 1
    return pop_string(length)


def str_format(template, *values):
    return format_template(template, values, None)


def format_template(template, values, named_values):
    """Return `template.format(*values, **named_values)`. `named_values` may be None."""
    if is_dict(named_values):
        for name in named_values:
            if not is_str(name):
                unsupported("a keyword that is not a string")
    return replace_fields(template, values, named_values, [0], False)


def replace_fields(template, values, named_values, numbering, is_nested):
    """Format `template`. `numbering[0]` is the next automatic index, or -1 after a manual one."""
    length = index = 0
    while index < len(template):
        character = template[index]
        index += 1
        if character == "{" or character == "}":
            if index < len(template) and template[index] == character:
                index += 1
            elif character == "}":
                raise ValueError
            else:
                stop = find_field_end(template, index)
                name, _, specification = str_partition(template[index:stop], ":")
                index = stop + 1
                value = get_field_value(name, values, named_values, numbering)
                if "{" in specification:
                    if is_nested:
                        raise ValueError
                    specification = replace_fields(
                        specification, values, named_values, numbering, True
                    )
                length = push_items(format(value, specification)) + length
                continue
        push(character)
        length += 1
    return pop_string(length)


def find_field_end(template, start):
    """Return the index of the brace that closes the field whose name begins at `start`."""
    depth = 1
    for index in range(start, len(template)):
        character = template[index]
        if character == "{":
            depth += 1
        elif character == "}":
            depth -= 1
            if not depth:
                return index
    raise ValueError


def get_field_value(field, values, named_values, numbering):
    """Return the argument that `field` names, after its conversion such as `!r`."""
    name, separator, conversion = str_partition(field, "!")
    if "." in name or "[" in name or "{" in name or (separator and conversion not in ("r", "s")):
        unsupported("an attribute, an index or this conversion in a field of `str.format`")
    if not name:
        if numbering[0] < 0:
            raise ValueError
        value = get_positional_value(values, numbering[0])
        numbering[0] += 1
    elif str_isdigit(name[0]):
        if not str_isdigit(name):
            unsupported("a field name that starts with a digit")
        if numbering[0] > 0:
            raise ValueError
        numbering[0] = -1
        value = get_positional_value(values, parse_digits(name, 0, len(name)))
    elif is_dict(named_values):
        value = named_values[name]
    else:
        raise KeyError(name)
    if separator:
        return repr(value) if conversion == "r" else str(value)
    return value


def get_positional_value(values, index):
    if index >= len(values):
        raise IndexError(f"Replacement index {index} out of range for positional args tuple")
    return values[index]


def format_with_percent(template, values):
    """Return `template % values`, for the conversions d, i, s, r, x, X and o with a width."""
    is_mapping = is_dict(values) or is_list(values) or is_range(values)  # as CPython decides it
    if not is_tuple(values):
        values = (values,)
    length = index = value_count = 0
    text = template + "\0"
    while index < len(template):
        if text[index] != "%" or text[index + 1] == "%":
            push(text[index])
            length += 1
            index += 2 if text[index] == "%" else 1
            continue
        is_left_aligned = text[index + 1] == "-"
        start = index + 1 + is_left_aligned
        index = skip_digits(text, start)
        kind = text[index]
        if kind not in ("d", "i", "s", "r", "x", "X", "o"):
            unsupported("this conversion in a `%` template")
        if value_count == len(values):
            raise TypeError
        field = convert_field(values[value_count], kind)
        width = parse_digits(text, start, index)
        if text[start] == "0" and not is_left_aligned and kind not in ("s", "r"):
            field = str_zfill(field, width)
        length = push_items(pad_text(field, width, " ", "<" if is_left_aligned else ">")) + length
        value_count += 1
        index += 1
    if value_count < len(values) and not is_mapping:
        raise TypeError
    return pop_string(length)


def convert_field(value, kind):
    if kind in ("s", "r"):
        return str(value) if kind == "s" else repr(value)
    base = 8 if kind == "o" else 16 if kind in ("x", "X") else 10
    digits = format_magnitude(abs(value), base, "A" if kind == "X" else "a")
    return "-" + digits if value < 0 else digits
