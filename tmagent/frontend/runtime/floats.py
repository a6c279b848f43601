"""The uses of floats that need no floating-point arithmetic. See ../lowering/float_idioms.py.

INFINITY   the digits are 1 for -inf, and 0 for inf
"""

# Below this, rounding a quotient or square root to a float cannot change its integer part.
EXACT_FLOAT_LIMIT = 281474976710656  # 2 ** 48


def require_exact_operand(number):
    number = convert_to_integer(number)
    if is_big(number) and abs(number) >= EXACT_FLOAT_LIMIT:
        unsupported("floating-point arithmetic on an integer of more than 48 bits")
    return number


def truncate_square_root(number):
    """Return `int(number ** 0.5)`."""
    if require_exact_operand(number) < 0:
        unsupported("the square root of a negative number")
    return math_isqrt(number)


def floor_quotient(dividend, divisor):
    """Return `math.floor(dividend / divisor)`."""
    return require_exact_operand(dividend) // require_exact_operand(divisor)


def ceil_quotient(dividend, divisor):
    """Return `math.ceil(dividend / divisor)`."""
    return -floor_quotient(-dividend, divisor)


def truncate_quotient(dividend, divisor):
    """Return `int(dividend / divisor)`."""
    quotient = floor_quotient(dividend, divisor)
    return ceil_quotient(dividend, divisor) if quotient < 0 else quotient


def get_infinity_sign(value):
    """Return 1 for inf, -1 for -inf and 0 for an integer, or raise TypeError."""
    if is_infinity(value):
        return -1 if as_natural(value) else 1
    if not is_int(value):
        raise TypeError
    return 0


def add_infinity(first, second):
    """Return `first + second`, where at least one is infinite."""
    if not get_infinity_sign(first) + get_infinity_sign(second):
        unsupported("creating the float `nan`")
    if is_big(first) or is_big(second):  # converting it to a float might overflow
        require_exact_operand(first if is_big(first) else second)
    return first if is_infinity(first) else second


def builtin_float(value=0):
    """Stand for the type in `type(value) == float`. Calls of the name are refused."""
    unsupported("creating a floating-point number")
