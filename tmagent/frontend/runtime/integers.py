"""Integers of any size. Every value that fits in a word is small; all others are BIG.

    BIG   [limb count, whether negative, limbs from the least significant, in base LIMB_BASE]

These functions get the cases that the primitives pass on: negative, big or overflowing operands.
"""

MIN_SMALL = -16777216  # the only small integer whose magnitude is not small


def convert_to_integer(value):
    """Return `value` as an int that is not a bool, or raise TypeError."""
    if is_small(value) or is_big(value):
        return value
    if is_bool(value):
        return as_natural(value)
    if is_infinity(value):
        unsupported("this operation on an infinite float")
    raise TypeError


def convert_to_count(value):
    """Return `value` as an int, for an index or count that CPython stores in 64 bits."""
    number = convert_to_integer(value)
    if is_big(number) and abs(number) > sys_maxsize:
        unsupported("an index or count of 2**63 or more")
    return number


def is_below_zero(number):
    if is_big(number):
        return peek(number, 1)
    return is_negative(number)


def pop_integer(limb_count, has_minus_sign):
    """Pop `limb_count` limbs, of which the most significant is on top, and return the integer."""
    while limb_count:
        top_limb = pop()
        if top_limb:
            break
        limb_count -= 1
    if limb_count == 0:
        return 0
    if limb_count <= 2:
        if limb_count == 2:
            low_limb = pop()
            top_limb = top_limb * LIMB_BASE + low_limb
        return 0 - top_limb if has_minus_sign else top_limb
    if limb_count == 3 and top_limb == 1 and has_minus_sign:
        middle_limb = pop()
        low_limb = pop()
        if middle_limb + low_limb == 0:
            return MIN_SMALL
        push(low_limb)
        push(middle_limb)
    push(top_limb)
    return pop_limbs(limb_count, has_minus_sign)


def pop_limbs(limb_count, has_minus_sign):
    """Pop limbs into a BIG record, even if the value is small."""
    address = allocate(limb_count + 2)
    pop_words(address + 2, limb_count)
    push(limb_count)
    push(has_minus_sign)
    write_words(2)
    return as_big(address)


def push_low_limb(word):
    """Push the low limb of a natural word, and return the high one."""
    high_limb, low_limb = divmod(word, LIMB_BASE)
    push(low_limb)
    return high_limb


def widen_integer(number):
    """Return `number` as a BIG record without leading zero limbs."""
    if is_big(number):
        return number
    has_minus_sign = is_negative(number)
    if has_minus_sign:
        if number == MIN_SMALL:
            push(push_low_limb(0))
            push(1)
            return pop_limbs(3, True)
        number = 0 - number
    if number >= LIMB_BASE:
        push(push_low_limb(number))
        return pop_limbs(2, has_minus_sign)
    if number:
        push(number)
    return pop_limbs(1 if number else 0, has_minus_sign)


def combine_words(high_word, low_word):
    """Return a product that has overflowed its word."""
    push(push_low_limb(low_word))
    push(push_low_limb(high_word))
    return pop_integer(4, False)


def extend_sum(wrapped):
    """Return a sum that has overflowed: `wrapped`, moved away from zero by the word's modulus."""
    if is_natural(wrapped):
        return combine_words(1, wrapped)
    if wrapped == MIN_SMALL:
        push(push_low_limb(0))
        push(2)
    else:
        push(push_low_limb(0 - wrapped))
        push(1)
    return pop_limbs(3, True)


def compare_limbs(first_address, second_address, limb_count):
    """Return a number with the sign of the difference of two magnitudes of equal length."""
    while limb_count:
        limb_count -= 1
        difference = peek(first_address, limb_count) - peek(second_address, limb_count)
        if difference:
            return difference
    return 0


def compare_magnitudes(first, second):
    limb_count = peek(first)
    difference = limb_count - peek(second)
    return difference or compare_limbs(as_natural(first) + 2, as_natural(second) + 2, limb_count)


def compare_integers(first, second):
    """Return a small number with the sign of `first - second`."""
    if is_small(first):
        if is_small(second):
            return -1 if first < second else as_natural(first > second)
        return 1 if peek(second, 1) else -1
    has_minus_sign = peek(first, 1)
    if is_small(second) or has_minus_sign != peek(second, 1):
        return -1 if has_minus_sign else 1
    return (
        compare_magnitudes(second, first) if has_minus_sign else compare_magnitudes(first, second)
    )


def add_integers(first, second, is_subtraction):
    first = widen_integer(first)
    second = widen_integer(second)
    has_minus_sign = peek(first, 1)
    second_has_minus_sign = peek(second, 1) != is_subtraction
    signs_differ = has_minus_sign != second_has_minus_sign
    if compare_magnitudes(first, second) < 0:
        first, second = second, first
        has_minus_sign = second_has_minus_sign
    limb_count = peek(first)
    second_count = peek(second)
    carry = 0
    for index in range(2, limb_count + 2):
        carry += peek(first, index)
        if second_count:
            second_count -= 1
            carry = carry - peek(second, index) if signs_differ else carry + peek(second, index)
        push(carry & 4095)
        carry = -1 if is_negative(carry) else as_natural(carry >= LIMB_BASE)
    push(carry)
    return pop_integer(limb_count + 1, has_minus_sign)


def push_scaled_limbs(number, factor):
    """Push the limbs of a BIG record times the limb `factor`, and return their count."""
    limb_count = peek(number)
    read()
    carry = 0
    for _ in range(limb_count):
        carry, limb = divmod(read() * factor + carry, LIMB_BASE)
        push(limb)
    push(carry)
    return limb_count + 1


def multiply_integers(first, second):
    if is_small(first) and is_small(second):
        product = abs(first) * abs(second)
        return 0 - product if is_negative(first) != is_negative(second) else product
    if is_small(first):
        first, second = second, first
    if is_natural(second) and second < LIMB_BASE:
        return pop_integer(push_scaled_limbs(first, second), peek(first, 1))
    second = widen_integer(second)
    first_count = peek(first)
    second_count = peek(second)
    # Each column of the product is summed in two words, so that no partial product is stored.
    low_sum = 0
    for column in range(first_count + second_count):
        high_sum, low_sum = divmod(low_sum, LIMB_BASE)
        index = 0 if column < second_count else column - second_count + 1
        while index <= column and index < first_count:
            product = peek(first, index + 2) * peek(second, column - index + 2)
            carry, low_sum = divmod(product + low_sum, LIMB_BASE)
            high_sum += carry
            index += 1
        push(low_sum)
        low_sum = high_sum
    return pop_integer(first_count + second_count, peek(first, 1) != peek(second, 1))


def divide_limbs(address, limb_count, divisor):
    """Divide the limbs at `address` in place by the limb `divisor`, and return the remainder."""
    remainder = 0
    while limb_count:
        limb_count -= 1
        limb, remainder = divmod(remainder * LIMB_BASE + peek(address, limb_count), divisor)
        push(limb)
        write_words(1)
    return remainder


def load_integer(address, limb_count, has_minus_sign):
    seek(address)
    read_words(limb_count)
    return pop_integer(limb_count, has_minus_sign)


def reduce_window(window, divisor, limb_count):
    """Subtract the largest multiple of the divisor from `limb_count` limbs, and return its factor.

    Both are addresses. The divisor's last limb is 0, and the one before is at least half the base.
    """
    top_limb = peek(divisor, limb_count - 2)
    quotient = 0
    while compare_limbs(window, divisor, limb_count) >= 0:
        estimate = (peek(window, limb_count - 2) + read() * LIMB_BASE) // (top_limb + 1) or 1
        quotient += estimate
        borrow = 0
        for index in range(limb_count):
            borrow, limb = divmod(peek(divisor, index) * estimate + borrow, LIMB_BASE)
            limb = peek(window, index) - limb
            if is_negative(limb):
                limb += LIMB_BASE
                borrow += 1
            push(limb)
            write_words(1)
    return quotient


def push_magnitude_division(dividend, divisor):
    """Push the quotient of the magnitudes of two BIG records, and return the remainder."""
    divisor_count = peek(divisor)
    if divisor_count == 1:
        limb_count = push_scaled_limbs(dividend, 1)
        limbs = pop_record(limb_count)
        remainder = divide_limbs(limbs, limb_count, peek(divisor, 2))
        push(load_integer(limbs, limb_count, False))
        return remainder
    scale = LIMB_BASE // (peek(divisor, divisor_count + 1) + 1)
    scaled_divisor = pop_record(push_scaled_limbs(divisor, scale))
    limb_count = push_scaled_limbs(dividend, scale)
    limbs = pop_record(limb_count)
    if limb_count <= divisor_count:
        push(0)
    else:
        # Each limb of the quotient replaces the top limb of its window, which has become 0.
        for index in range(limb_count - divisor_count - 1, -1, -1):
            limb = reduce_window(limbs + index, scaled_divisor, divisor_count + 1)
            poke(limb, limbs + index, divisor_count)
        push(load_integer(limbs + divisor_count, limb_count - divisor_count, False))
        limb_count = divisor_count
    divide_limbs(limbs, limb_count, scale)
    return load_integer(limbs, limb_count, False)


def push_divmod(dividend, divisor):
    """Push the floor of the quotient, and return the remainder."""
    dividend = convert_to_integer(dividend)
    divisor = convert_to_integer(divisor)
    if not divisor:
        raise ZeroDivisionError("division by zero")
    is_negative_dividend = is_below_zero(dividend)
    is_negative_divisor = is_below_zero(divisor)
    if is_small(dividend) and is_small(divisor) and dividend != MIN_SMALL and divisor != MIN_SMALL:
        quotient, remainder = divmod(abs(dividend), abs(divisor))
    elif is_natural(dividend) and is_big(divisor):
        quotient = 0
        remainder = dividend
    else:
        remainder = push_magnitude_division(widen_integer(dividend), widen_integer(divisor))
        quotient = pop()
    if is_negative_dividend != is_negative_divisor:
        quotient = 0 - quotient
        if remainder:
            quotient -= 1
            remainder = abs(divisor) - remainder
    push(quotient)
    return 0 - remainder if is_negative_divisor else remainder


def floor_divide_values(dividend, divisor):
    push_divmod(dividend, divisor)
    quotient = pop()
    return quotient


def modulo_values(dividend, divisor):
    if is_str(dividend):
        unsupported("formatting with `%` and a template that is not a literal")
    start_address = get_register(FREE_ADDRESS)
    remainder = push_divmod(dividend, divisor)
    pop()
    return release_temporaries(remainder, start_address)


def release_temporaries(number, start_address):
    """Free what was allocated from `start_address` on, and return a copy of `number`."""
    if is_small(number):
        if start_address != get_register(FREE_ADDRESS):
            release_memory(start_address)
        return number
    limb_count = peek(number)
    has_minus_sign = read()
    read_words(limb_count)
    release_memory(start_address)
    return pop_limbs(limb_count, has_minus_sign)


def power_values(base, exponent):
    return builtin_pow(base, exponent, None)


def builtin_pow(base, exponent, modulus=None):
    base = convert_to_integer(base)
    exponent = convert_to_integer(exponent)
    if modulus is not None and not convert_to_integer(modulus):
        raise ValueError
    if is_below_zero(exponent):
        if modulus is None and not base:
            raise ZeroDivisionError
        unsupported("raising to a negative power")
    result = 1
    while True:
        exponent, bit = divmod(exponent, 2)
        if bit:
            result *= base
        if modulus is not None:
            result %= modulus
        if not exponent:
            return result
        base *= base
        if modulus is not None:
            base %= modulus


def scale_by_power_of_two(number, bit_count):
    """Return `number << bit_count`."""
    bit_count = convert_to_integer(bit_count)
    if is_below_zero(bit_count):
        raise ValueError("negative shift count")
    while bit_count >= 4 and number:
        number *= 65536 if bit_count >= 16 else 16
        bit_count -= 16 if bit_count >= 16 else 4
    while bit_count and number:
        number += number
        bit_count -= 1
    return number


def shift_left_values(number, bit_count):
    return scale_by_power_of_two(convert_to_integer(number), bit_count)


def shift_right_values(number, bit_count):
    number = convert_to_integer(number)
    if is_small(number) and convert_to_integer(bit_count) > 24:
        return -1 if is_negative(number) else 0
    return number // scale_by_power_of_two(1, bit_count)


def negate_value(number):
    if is_infinity(number):
        return as_infinity(1 - as_natural(number))
    if is_dict(number):
        raise_operand_error(number, None)
    return 0 - convert_to_integer(number)


def apply_unary_plus(number):
    return negate_value(negate_value(number))


def invert_value(number):
    return -1 - convert_to_integer(number)


def apply_bitwise(first, second, operator):
    """Apply "&", "|" or "^" to two ints or bools."""
    if not is_int(first) or not is_int(second):
        raise_operand_error(first, second)
    is_boolean = is_bool(first) and is_bool(second)
    first = convert_to_integer(first)
    second = convert_to_integer(second)
    limb_count = 0
    while is_big(first) or is_big(second):
        first, first_limb = divmod(first, LIMB_BASE)
        second, second_limb = divmod(second, LIMB_BASE)
        push(apply_small_bitwise(first_limb, second_limb, operator))
        limb_count += 1
    result = apply_small_bitwise(first, second, operator)
    for _ in range(limb_count):
        limb = pop()
        result = result * LIMB_BASE + limb
    return result != 0 if is_boolean else result


def apply_small_bitwise(first, second, operator):
    # Using only `&` links one table of digits, and not three.
    common_bits = first & second
    if operator == "&":
        return common_bits
    union = first - common_bits + second
    return union if operator == "|" else union - common_bits


def builtin_abs(number):
    if is_natural(number):
        return number
    number = convert_to_integer(number)
    return 0 - number if is_below_zero(number) else number


def builtin_divmod(dividend, divisor):
    quotient, remainder = divmod(dividend, divisor)
    return quotient, remainder


def builtin_round(number, /, ndigits=None):
    number = convert_to_integer(number)
    if ndigits is None or convert_to_integer(ndigits) >= 0:
        return number
    unit = 10 ** (0 - ndigits)
    quotient, remainder = divmod(number, unit)
    if remainder * 2 + quotient % 2 > unit:  # a tie goes to the even multiple
        quotient += 1
    return quotient * unit


def int_bit_length(number):
    number = abs(number)
    bit_count = 0
    if is_big(number):
        limb_count = peek(number)
        bit_count = (limb_count - 1) * 12
        number = peek(number, limb_count + 1)
    while number:
        number //= 2
        bit_count += 1
    return bit_count


def int_bit_count(number):
    number = abs(number)
    bit_count = 0
    while number:
        number, bit = divmod(number, 2)
        bit_count += bit
    return bit_count
