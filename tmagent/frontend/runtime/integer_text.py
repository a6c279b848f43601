"""Conversion between integers and text."""

MAX_STR_DIGITS = 4300  # CPython's limit for conversions between int and str


def push_natural_digits(number, min_length):
    """Push the decimal digits of a small natural number, and return their count."""
    if number < 10 and min_length <= 1:
        push(as_character(number + 48))
        return 1
    number, digit = divmod(number, 10)
    length = push_natural_digits(number, min_length - 1)
    push(as_character(digit + 48))
    return length + 1


def push_limb_digits(address, limb_count):
    """Push the decimal digits of the limbs at `address`, which are destroyed. Return the count."""
    group = divide_limbs(address, limb_count, 1000)
    if not peek(address, limb_count - 1):
        limb_count -= 1
    if limb_count == 0:
        return push_natural_digits(group, 1)
    length = push_limb_digits(address, limb_count)
    return push_natural_digits(group, 3) + length


def push_decimal(number):
    """Push the characters of `str(number)`, and return their count."""
    if is_natural(number):
        return push_natural_digits(number, 1)
    if is_below_zero(number):
        push("-")
        return push_decimal(0 - number) + 1
    limb_count = peek(number)
    if limb_count > 1191:  # more than MAX_STR_DIGITS, without converting them
        raise ValueError
    read()
    read_words(limb_count)
    length = push_limb_digits(pop_record(limb_count), limb_count)
    if length > MAX_STR_DIGITS:
        raise ValueError
    return length


def push_digits(number, base, first_letter):
    """Push the digits of a natural number of any size, and return their count."""
    number, digit = divmod(number, base)
    length = push_digits(number, base, first_letter) if number else 0
    push(as_character(digit + 48 if digit < 10 else digit - 10 + as_natural(first_letter)))
    return length + 1


def format_with_prefix(number, base, prefix_letter):
    length = 2
    if is_below_zero(convert_to_integer(number)):
        push("-")
        length = 3
    push("0")
    push(prefix_letter)
    return pop_string(push_digits(abs(number), base, "a") + length)


def builtin_bin(number):
    return format_with_prefix(number, 2, "b")


def builtin_oct(number):
    return format_with_prefix(number, 8, "o")


def builtin_hex(number):
    return format_with_prefix(number, 16, "x")


def builtin_int(value=0, /, base=MISSING):
    if base is MISSING:
        if is_character(value) and value >= "0" and value <= "9":
            return as_natural(value) - 48
        return parse_integer(value, 10) if is_str(value) else convert_to_integer(value)
    base = convert_to_integer(base)
    if not base:
        unsupported("`int` with base 0")
    if base < 2 or base > 36:
        raise ValueError
    if not is_str(value):
        raise TypeError
    return parse_integer(value, base)


def parse_integer(text, base):
    """Return `int(text, base)`. `previous` is the kind of the last character that was read."""
    number = digit_count = 0
    has_minus_sign = has_prefix = False
    previous = " "  # or a sign, "0" for a digit, "_", "x" for a prefix, "$" for trailing space
    for character in text:
        digit = get_digit_value(character)
        if digit < base and previous != "$":
            number = base * number + digit
            digit_count += 1
            previous = "0"
        elif character == " " or (character >= "\t" and character <= "\r"):
            if previous not in (" ", "0", "$"):
                raise_invalid_literal(text, base)
            previous = "$" if digit_count else " "
        elif character in ("+", "-") and previous == " ":
            has_minus_sign = character == "-"
            previous = character
        elif character == "_" and previous in ("0", "x"):
            previous = "_"
        elif previous == "0" and digit_count == 1 and not number and not has_prefix:
            if base != (2 if digit == 11 else 8 if digit == 24 else 16 if digit == 33 else 0):
                raise_invalid_literal(text, base)
            has_prefix = True
            digit_count = 0
            previous = "x"
        else:
            raise_invalid_literal(text, base)
    if previous not in ("0", "$"):
        raise_invalid_literal(text, base)
    if digit_count > MAX_STR_DIGITS and base & (base - 1):
        raise ValueError
    return 0 - number if has_minus_sign else number


def get_digit_value(character):
    """Return the value of a digit or letter, or 36 for any other character."""
    code = get_ascii_code(character)
    if code <= 57:
        return code - 48 if code >= 48 else 36
    if code >= 97:
        code -= 32
    return code - 55 if code >= 65 and code <= 90 else 36


def raise_invalid_literal(text, base):
    quoted = pop_string(push_quoted(text))
    quoted = get_substring(quoted, 0, min(len(quoted), 200))
    raise ValueError(f"invalid literal for int() with base {base}: {quoted}")
