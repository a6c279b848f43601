"""The methods of strings. Those that depend on Unicode's tables support only ASCII."""


def builtin_ord(character):
    if not is_character(character):
        raise TypeError
    return as_natural(character)


def builtin_chr(code):
    code = convert_to_integer(code)
    if code < 0 or code > 1114111:
        raise ValueError
    return as_character(code)


def get_ascii_code(character):
    if character > "\x7f":
        unsupported("classifying or converting a character outside ASCII")
    return as_natural(character)


def require_string(value):
    if not is_str(value):
        raise TypeError
    return value


def get_substring(text, start, stop):
    """Return `text[start:stop]`, for indices that are in order and in range."""
    if is_character(text):
        return text if stop > start else ""
    seek(text, start + 1)
    read_words(stop - start)
    return pop_string(stop - start)


def append_text(text, suffix, spare_count):
    """Push `text + suffix`, and return its count of spare words, which includes the final MISSING.

    If `spare_count` is not 0, nothing else refers to `text`, so it may be changed in place.
    """
    length = peek(text)
    suffix_length = len(suffix)
    if suffix_length < spare_count:
        push_items(suffix)
        pop_words(as_natural(text) + length + 1, suffix_length)
        write_length(text, length + suffix_length)
        push(text)
        return spare_count - suffix_length
    push_items(text)
    length = push_items(suffix) + length
    push(pop_string(length))
    if length < 2:
        return 0
    spare_count = length if spare_count else 4
    allocate(spare_count)
    return spare_count + 1


# Classes of characters


def is_digit_character(character):
    code = get_ascii_code(character)
    return code <= 57 and code >= 48


def is_lower_character(character):
    code = get_ascii_code(character)
    return code >= 97 and code <= 122


def is_upper_character(character):
    code = get_ascii_code(character)
    return code <= 90 and code >= 65


def is_letter(character):
    return is_lower_character(character) or is_upper_character(character)


def is_space_character(character):
    code = as_natural(character)
    if code > 32:
        return code > 132 and is_unicode_space(code)
    return code >= 28 or (code >= 9 and code <= 13)


def is_unicode_space(code):
    return code in (133, 160, 5760, 8232, 8233, 8239, 8287, 12288) or 8192 <= code <= 8202


def str_isdigit(text):
    if is_character(text):
        return is_digit_character(text)
    return all(is_digit_character(character) for character in text) and peek(text) != 0


def str_isdecimal(text):
    return str_isdigit(text)


def str_isnumeric(text):
    return str_isdigit(text)


def str_isalpha(text):
    if is_character(text):
        return is_letter(text)
    return all(is_letter(character) for character in text) and peek(text) != 0


def str_isalnum(text):
    if is_character(text):
        return is_letter(text) or is_digit_character(text)
    return all(str_isalnum(character) for character in text) and peek(text) != 0


def str_isspace(text):
    if is_character(text):
        return is_space_character(text)
    return all(is_space_character(character) for character in text) and peek(text) != 0


def str_isascii(text):
    return all(character <= "\x7f" for character in text)


def str_islower(text):
    if is_character(text):
        return is_lower_character(text)
    has_upper = any(is_upper_character(character) for character in text)
    return not has_upper and any(is_lower_character(character) for character in text)


def str_isupper(text):
    if is_character(text):
        return is_upper_character(text)
    has_lower = any(is_lower_character(character) for character in text)
    return not has_lower and any(is_upper_character(character) for character in text)


def str_istitle(text):
    return any(is_letter(character) for character in text) and str_title(text) == text


# Letter case


def str_lower(text):
    if is_character(text):
        return as_character(as_natural(text) + 32) if is_upper_character(text) else text
    for character in text:
        push(str_lower(character))
    return pop_string(peek(text))


def str_casefold(text):
    return str_lower(text)


def str_upper(text):
    if is_character(text):
        return as_character(as_natural(text) - 32) if is_lower_character(text) else text
    for character in text:
        push(str_upper(character))
    return pop_string(peek(text))


def str_swapcase(text):
    for character in text:
        push(str_lower(character) if is_upper_character(character) else str_upper(character))
    return pop_string(len(text))


def str_capitalize(text):
    for index, character in enumerate(text):
        push(str_lower(character) if index else str_upper(character))
    return pop_string(len(text))


def str_title(text):
    follows_letter = False
    for character in text:
        push(str_lower(character) if follows_letter else str_upper(character))
        follows_letter = is_letter(character)
    return pop_string(len(text))


# Searching


def find_substring(text, pattern, start, stop, step):
    """Return the first (`step` 1) or last (-1) index of `pattern` in `text[start:stop]`, or -1."""
    pattern_length = len(require_string(pattern))
    candidate_count = stop - pattern_length - start + 1
    if candidate_count <= 0:
        return -1
    index = start if step == 1 else stop - pattern_length
    if not pattern_length:
        return index
    first_character = pattern if is_character(pattern) else peek(pattern, 1)
    address = get_items_address(text)
    for _ in range(candidate_count):
        if peek(address, index) == first_character:
            if is_character(pattern) or matches_at(address + index, pattern):
                return index
        index += step
    return -1


def matches_at(address, pattern):
    """Return whether the characters from `address` on start with the STRING `pattern`."""
    length = push_items(pattern)
    while length:
        length -= 1
        character = pop()
        if character != peek(address, length):
            drop_words(length)
            return False
    return True


def get_search_start(text, start):
    """Return `start` as an index, which unlike that of a slice may be past the end."""
    return clamp_bound(start, len(text), 0, 0) if start is None or start < 0 else start + 0


def get_search_stop(text, stop):
    length = len(text)
    return clamp_bound(stop, length, length, 0)


def str_find(text, pattern, start=None, stop=None):
    start = get_search_start(text, start)
    return find_substring(text, pattern, start, get_search_stop(text, stop), 1)


def str_rfind(text, pattern, start=None, stop=None):
    start = get_search_start(text, start)
    return find_substring(text, pattern, start, get_search_stop(text, stop), -1)


def require_found(index):
    if index < 0:
        raise ValueError("substring not found")
    return index


def str_index(text, pattern, start=None, stop=None):
    return require_found(str_find(text, pattern, start, stop))


def str_rindex(text, pattern, start=None, stop=None):
    return require_found(str_rfind(text, pattern, start, stop))


def str_count(text, pattern, start=None, stop=None):
    start = get_search_start(text, start)
    stop = get_search_stop(text, stop)
    advance = len(require_string(pattern)) or 1
    count = 0
    while (start := find_substring(text, pattern, start, stop, 1)) >= 0:
        start += advance
        count += 1
    return count


def has_affix(text, affixes, start, stop, is_prefix):
    start = get_search_start(text, start)
    stop = get_search_stop(text, stop)
    for affix in affixes if is_tuple(affixes) else (affixes,):
        length = len(require_string(affix))
        index = start if is_prefix else stop - length
        if start + length <= stop and find_substring(text, affix, index, index + length, 1) >= 0:
            return True
    return False


def str_startswith(text, prefixes, start=None, stop=None):
    return has_affix(text, prefixes, start, stop, True)


def str_endswith(text, suffixes, start=None, stop=None):
    return has_affix(text, suffixes, start, stop, False)


def str_removeprefix(text, prefix):
    if str_startswith(text, require_string(prefix)):
        return get_substring(text, len(prefix), len(text))
    return text


def str_removesuffix(text, suffix):
    if str_endswith(text, require_string(suffix)):
        return get_substring(text, 0, len(text) - len(suffix))
    return text


# Splitting and joining


def str_join(separator, iterable):
    length = 0
    is_first = True
    if is_string(separator) and not peek(separator):
        separator = None
    for part in iterable if is_sequence(iterable) else pop_tuple(push_items(iterable)):
        if not is_str(part):
            raise TypeError
        if not is_first and separator is not None:
            length = push_items(separator) + length
        length = push_items(part) + length
        is_first = False
    return pop_string(length)


def str_split(text, /, sep=None, maxsplit=-1):
    maxsplit = convert_to_count(maxsplit)
    if sep is None:
        return split_at_spaces(text, maxsplit)
    separator_length = len(require_string(sep))
    if not separator_length:
        raise ValueError("empty separator")
    length = len(text)
    start = split_count = 0
    while split_count != maxsplit and (stop := find_substring(text, sep, start, length, 1)) >= 0:
        push(get_substring(text, start, stop))
        start = stop + separator_length
        split_count += 1
    push(get_substring(text, start, length))
    return pop_list(split_count + 1)


def split_at_spaces(text, max_split_count):
    part_count = part_length = 0
    for character in text:
        if not is_space_character(character) or (part_length and part_count == max_split_count):
            push(character)
            part_length += 1
        elif part_length:
            push(pop_string(part_length))
            part_count += 1
            part_length = 0
    if part_length:
        push(pop_string(part_length))
        part_count += 1
    return pop_list(part_count)


def str_rsplit(text, /, sep=None, maxsplit=-1):
    separator = sep if sep is None else require_string(sep)[::-1]
    return [part[::-1] for part in str_split(text[::-1], separator, maxsplit)[::-1]]


def str_splitlines(text, /, keepends=False):
    line_count = line_length = 0
    length = len(text)
    for index, character in enumerate(text):
        code = get_ascii_code(character)
        is_break = code <= 30 and (code >= 28 or (code >= 10 and code <= 13))
        if keepends or not is_break:
            push(character)
            line_length += 1
        precedes_newline = character == "\r" and index + 1 < length and text[index + 1] == "\n"
        if (is_break and not precedes_newline) or index + 1 == length:
            push(pop_string(line_length))
            line_count += 1
            line_length = 0
    return pop_list(line_count)


def split_around(text, separator, step):
    if not require_string(separator):
        raise ValueError("empty separator")
    length = len(text)
    index = find_substring(text, separator, 0, length, step)
    if index < 0:
        return (text, "", "") if step == 1 else ("", "", text)
    tail = get_substring(text, index + len(separator), length)
    return get_substring(text, 0, index), separator, tail


def str_partition(text, separator):
    return split_around(text, separator, 1)


def str_rpartition(text, separator):
    return split_around(text, separator, -1)


def str_replace(text, old, new, /, count=-1):
    require_string(new)
    count = convert_to_count(count)
    if require_string(old):
        return str_join(new, str_split(text, old, count))
    length = 0
    for character in text:
        if count:
            length = push_items(new) + length
            count -= 1
        push(character)
        length += 1
    return pop_string(push_items(new) + length if count else length)


# Stripping and padding


def is_stripped(character, characters):
    return is_space_character(character) if characters is None else character in characters


def strip_ends(text, characters, strips_start, strips_end):
    if characters is not None:
        require_string(characters)
    start = 0
    stop = length = len(text)
    while strips_end and stop and is_stripped(text[stop - 1], characters):
        stop -= 1
    while strips_start and start < stop and is_stripped(text[start], characters):
        start += 1
    return text if stop - start == length else get_substring(text, start, stop)


def str_strip(text, characters=None):
    return strip_ends(text, characters, True, True)


def str_lstrip(text, characters=None):
    return strip_ends(text, characters, True, False)


def str_rstrip(text, characters=None):
    return strip_ends(text, characters, False, True)


def pad_text(text, width, fill, alignment):
    """Pad as a format specification does with "<", ">" or "^", or as `str.center` with "c"."""
    if not is_character(fill):
        raise TypeError
    padding = convert_to_count(width) - len(text)
    if padding <= 0:
        return text
    if alignment in ("<", ">"):
        left_padding = 0 if alignment == "<" else padding
    else:
        left_padding = padding // 2 + (padding & width & 1 if alignment == "c" else 0)
    push_repetitions(fill, left_padding)
    push_items(text)
    push_repetitions(fill, padding - left_padding)
    return pop_string(width + 0)


def str_ljust(text, width, fill=" "):
    return pad_text(text, width, fill, "<")


def str_rjust(text, width, fill=" "):
    return pad_text(text, width, fill, ">")


def str_center(text, width, fill=" "):
    return pad_text(text, width, fill, "c")


def str_zfill(text, width):
    if text and text[0] in ("+", "-"):
        return text[0] + pad_text(get_substring(text, 1, len(text)), width - 1, "0", ">")
    return pad_text(text, width, "0", ">")
