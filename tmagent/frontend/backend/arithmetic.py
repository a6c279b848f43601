"""Primitives for integers that fit in a word. All other operands go to a fallback function.

A binary primitive copies its right operand to the register tape, and then reads both operands at
once. Multiplication and division also use the blank cells after the current frame.
"""

import operator
from collections.abc import Callable, Iterable
from itertools import pairwise, product

from tmagent.frontend.backend.builder import (
    FLAGS,
    FRAMES,
    REGISTER,
    RETURN_STATE,
    STACK,
    RuleBuilder,
    Tape,
    move_left,
    move_right,
    primitive,
    shared,
)
from tmagent.frontend.backend.stack import build_rewind
from tmagent.frontend.words import (
    BLANK,
    BOOL_TAGS,
    DIGIT_COUNT,
    DIGITS,
    SMALL_TAGS,
    WORD_LENGTH,
    Tag,
)

_NATURAL = Tag.NATURAL.value
_NEGATIVE = Tag.NEGATIVE.value
_SIGN_EXTENSIONS = {_NATURAL: 0, _NEGATIVE: -1}  # the value of the bits above a word's digits
_CLEAR_FLAG = {REGISTER: FLAGS[False]}
_DIGIT_PAIRS = list(product(range(16), repeat=2))

# While two operands are compared or divided, one of these symbols replaces the flag.
_COMPARISON_SYMBOLS = {"lt": "<", "le": "[", "gt": ">", "ge": "]", "eq": "="}
_DIVISION_SYMBOLS = {"quotient": "/", "remainder": "%", "both": "&"}


def _add_operand_fetch(
    builder: RuleBuilder, tags: Iterable[Tag], fallback: str | None, is_inverted: bool = False
) -> tuple[str, str]:
    """Pop the right operand into the register tape, if it has one of `tags`.

    Returns:
        The entry state, and a state in which the two heads are on the operands' tags. The caller
        adds that state's rules; where none matches, `fallback` gets the operands.
    """
    entry = builder.create_state()
    copy = builder.create_state()
    dispatch = builder.create_state()
    both_left = move_left(STACK, REGISTER)
    for tag in tags:
        stored_tag = (_NEGATIVE if tag == _NATURAL else _NATURAL) if is_inverted else tag.value
        builder.add(entry, copy, {STACK: tag.value}, {REGISTER: stored_tag}, both_left)
    for digit, stored_digit in zip(DIGITS, DIGITS[::-1] if is_inverted else DIGITS, strict=True):
        builder.add(copy, copy, {STACK: digit}, {REGISTER: stored_digit}, both_left)
    rewind = builder.add_walk(DIGIT_COUNT, move_right(REGISTER), dispatch)
    builder.add(copy, rewind, move=move_right(REGISTER))
    if fallback:
        builder.add(entry, fallback)
        restore = builder.add_walk(WORD_LENGTH, move_right(STACK), fallback)
        builder.add(dispatch, restore, write=_CLEAR_FLAG)
    return entry, dispatch


def _add_digit_adder(builder: RuleBuilder, tape: Tape, sign: int) -> tuple[str, str]:
    """Add `sign` times the register's digits to those of `tape`, moving leftwards.

    Return the states without and with a carry. The caller adds their rules for the end.
    """
    states = (builder.create_state(), builder.create_state())
    both_left = move_left(tape, REGISTER)
    for carry, state in enumerate(states):
        for first, second in _DIGIT_PAIRS:
            next_carry, result = divmod(first + sign * (second + carry), 16)
            read = {tape: DIGITS[first], REGISTER: DIGITS[second]}
            builder.add(state, states[abs(next_carry)], read, {tape: DIGITS[result]}, both_left)
    return states


@shared
def _build_sum(builder: RuleBuilder, if_overflow: str) -> tuple[str, str]:
    """Add the operands' digits and sign extensions. Return the states without and with a carry."""
    states = _add_digit_adder(builder, STACK, 1)
    for carry, state in enumerate(states):
        finish = builder.create_state()
        both_right = move_right(STACK, REGISTER)
        builder.add(state, builder.add_walk(DIGIT_COUNT, both_right, finish), move=both_right)
        for first, second in product(_SIGN_EXTENSIONS, repeat=2):
            extension = _SIGN_EXTENSIONS[first] + _SIGN_EXTENSIONS[second] + carry
            target = RETURN_STATE if extension in (0, -1) else if_overflow
            write = {STACK: _NEGATIVE if extension < 0 else _NATURAL, **_CLEAR_FLAG}
            builder.add(finish, target, {STACK: first, REGISTER: second}, write)
    return states


@primitive
def build_add(builder: RuleBuilder, is_subtraction: bool, fallback: str, if_overflow: str) -> str:
    """Add or subtract. `if_overflow` gets a result that is WORD_MODULUS too close to zero."""
    entry, dispatch = _add_operand_fetch(builder, SMALL_TAGS, fallback, is_subtraction)
    target = _build_sum(builder, if_overflow)[is_subtraction]  # a - b == a + ~b + 1
    for tag in _SIGN_EXTENSIONS:
        builder.add(dispatch, target, {STACK: tag}, move=move_left(STACK, REGISTER))
    return entry


@shared
def _build_increment(builder: RuleBuilder, amount: int, if_wrapped: str) -> str:
    wrapped = builder.add_walk(WORD_LENGTH, move_right(STACK), if_wrapped)
    return builder.add_counter(STACK, amount, RETURN_STATE, wrapped, move=move_right(STACK))


@primitive
def build_add_constant(builder: RuleBuilder, amount: int, fallback: str, if_overflow: str) -> str:
    """Add `amount`, from -15 to 15, to a natural number. `fallback` gets any other word."""
    if amount < 0:
        if_overflow = builder.add_step(RETURN_STATE, {STACK: _NEGATIVE})
    entry = builder.create_state()
    builder.add(entry, fallback)
    increment = _build_increment(builder, amount, if_overflow)
    builder.add(entry, increment, {STACK: _NATURAL}, move=move_left(STACK))
    return entry


@primitive
def build_add_offset(builder: RuleBuilder, amount: int) -> str:
    """Replace a word with its payload plus `amount`, which is from 1 to 15."""
    increment = _build_increment(builder, amount, RETURN_STATE)
    return builder.add_step(increment, {STACK: _NATURAL}, move_left(STACK))


@primitive
def build_bitwise(builder: RuleBuilder, operator_name: str, fallback: str) -> str:
    """Apply the function `operator_name` of the module `operator`: `and_`, `or_` or `xor`."""
    apply = getattr(operator, operator_name)
    entry, dispatch = _add_operand_fetch(builder, SMALL_TAGS, fallback)
    for first, second in product(_SIGN_EXTENSIONS, repeat=2):
        is_negative = apply(_SIGN_EXTENSIONS[first], _SIGN_EXTENSIONS[second])
        write = {STACK: _NEGATIVE if is_negative else _NATURAL, **_CLEAR_FLAG}
        loop = _build_bitwise_digits(builder, apply)
        builder.add(
            dispatch, loop, {STACK: first, REGISTER: second}, write, move_left(STACK, REGISTER)
        )
    return entry


@shared
def _build_bitwise_digits(builder: RuleBuilder, apply: Callable[[int, int], int]) -> str:
    loop = builder.create_state()
    for first, second in _DIGIT_PAIRS:
        read = {STACK: DIGITS[first], REGISTER: DIGITS[second]}
        builder.add(
            loop, loop, read, {STACK: DIGITS[apply(first, second)]}, move_left(STACK, REGISTER)
        )
    both_right = move_right(STACK, REGISTER)
    builder.add(loop, builder.add_walk(DIGIT_COUNT, both_right, RETURN_STATE), move=both_right)
    return loop


@shared
def _build_compare_digits(builder: RuleBuilder) -> str:
    """Compare from the lowest digit up, so that the last difference decides, and set the flag."""
    states = {order: builder.create_state() for order in (-1, 0, 1)}
    both_left = move_left(STACK, REGISTER)
    for order, state in states.items():
        decide = builder.create_state()
        for name, symbol in _COMPARISON_SYMBOLS.items():
            flag = FLAGS[getattr(operator, name)(order, 0)]
            builder.add(decide, RETURN_STATE, {REGISTER: symbol}, {REGISTER: flag})
        rewind = builder.add_walk(DIGIT_COUNT, move_right(REGISTER), decide)
        builder.add(state, rewind, move=move_right(REGISTER))
        for first, digit in enumerate(DIGITS):
            # The less specific rule covers the most frequent outcome, to save rules.
            default_order = order or 1
            builder.add(state, states[default_order], {STACK: digit}, move=both_left)
            for second in range(16):
                new_order = (first > second) - (first < second) or order
                if new_order != default_order:
                    read = {STACK: digit, REGISTER: DIGITS[second]}
                    builder.add(state, states[new_order], read, move=both_left)
    return states[0]


def _add_comparison(
    builder: RuleBuilder, operator_name: str, tags: Iterable[Tag], dispatch: str
) -> None:
    """Compare the digits of two operands that have the same one of `tags`."""
    write = {REGISTER: _COMPARISON_SYMBOLS[operator_name]}
    for tag in tags:
        read = {STACK: tag.value, REGISTER: tag.value}
        builder.add(
            dispatch, _build_compare_digits(builder), read, write, move_left(STACK, REGISTER)
        )


@primitive
def build_compare(builder: RuleBuilder, operator_name: str, fallback: str) -> str:
    """Pop two words, and test the function `operator_name` of the module `operator` on them."""
    tags = [*SMALL_TAGS, Tag.CHARACTER]
    if operator_name == "eq":
        tags += [*BOOL_TAGS, Tag.NONE]
    entry, dispatch = _add_operand_fetch(builder, tags, fallback)
    _add_comparison(builder, operator_name, tags, dispatch)
    drop = builder.add_walk(WORD_LENGTH, move_left(STACK), RETURN_STATE)
    for first, second in [(_NATURAL, _NEGATIVE), (_NEGATIVE, _NATURAL)]:
        result = getattr(operator, operator_name)(_SIGN_EXTENSIONS[first], _SIGN_EXTENSIONS[second])
        builder.add(dispatch, drop, {STACK: first, REGISTER: second}, {REGISTER: FLAGS[result]})
    return entry


@primitive
def build_is_same_word(builder: RuleBuilder) -> str:
    """Pop two words, and test whether their tags and digits are equal."""
    entry, dispatch = _add_operand_fetch(builder, Tag, None)
    _add_comparison(builder, "eq", Tag, dispatch)
    drop = builder.add_walk(WORD_LENGTH, move_left(STACK), RETURN_STATE)
    builder.add(dispatch, drop, write=_CLEAR_FLAG)
    return entry


def _add_scratch_push(builder: RuleBuilder, target: str) -> str:
    """Push the digits that start under the head of FRAMES, as a natural number.

    The stack's head is on the first cell of the new word. That of FRAMES ends after the digits.
    """
    copy = builder.add_digit_copy(FRAMES, STACK, move_right(FRAMES, STACK))
    builder.add(copy, target, write={STACK: _NATURAL})
    return copy


def _add_scratch_erasure(builder: RuleBuilder, target: str) -> str:
    """Erase the scratch cells, from the cell after the last one to the rest position."""
    erase = builder.add_scan(FRAMES, move_left(FRAMES), {BLANK: target}, {FRAMES: BLANK})
    return builder.add_step(erase, move=move_left(FRAMES))


@primitive
def build_multiply(builder: RuleBuilder, fallback: str, if_overflow: str) -> str:
    """Multiply two natural numbers. `if_overflow` gets the product's high and low words."""
    entry, dispatch = _add_operand_fetch(builder, [Tag.NATURAL], fallback)
    product_state = _build_product(builder, if_overflow)
    move = move_left(STACK, REGISTER) | move_right(FRAMES)
    builder.add(dispatch, product_state, {STACK: _NATURAL}, _CLEAR_FLAG, move)
    return build_rewind(builder, FRAMES, entry)


@shared
def _build_product(builder: RuleBuilder, if_overflow: str) -> str:
    """For each digit d of the left operand, add the right one d times to 12 scratch digits."""
    next_addition = builder.create_state()
    without_carry, with_carry = _add_digit_adder(builder, FRAMES, 1)
    both_right = move_right(FRAMES, REGISTER)
    rewind = builder.add_walk(DIGIT_COUNT - 1, both_right, next_addition)
    builder.add(without_carry, rewind, move=both_right)
    builder.add(next_addition, next_addition, {STACK: "0"}, move=move_left(STACK, FRAMES))
    for lower, higher in pairwise(DIGITS):
        builder.add(next_addition, without_carry, {STACK: higher}, {STACK: lower})
        builder.add(with_carry, rewind, {FRAMES: lower}, {FRAMES: higher}, both_right)

    # The head of FRAMES is now on the lowest digit of the high word.
    check_high = builder.create_state()
    builder.add(next_addition, check_high, move=move_right(STACK, REGISTER))
    builder.add(check_high, check_high, {FRAMES: "0"}, move=move_left(FRAMES))
    push_low = _add_scratch_push(builder, _add_scratch_erasure(builder, RETURN_STATE))
    skip_high = builder.add_walk(DIGIT_COUNT, move_right(FRAMES), push_low)
    builder.add(check_high, skip_high, {FRAMES: BLANK}, move=move_right(FRAMES))

    # On overflow, the high word replaces the left operand, whose digits are now all zero.
    push_low = _add_scratch_push(builder, _add_scratch_erasure(builder, if_overflow))
    push_high = builder.create_state()
    builder.add(push_high, push_low, move=move_right(STACK))
    for digit in DIGITS:
        read = {FRAMES: digit, STACK: "0"}
        builder.add(push_high, push_high, read, {STACK: digit}, move_right(FRAMES, STACK))
    first_digit = builder.add_step(push_high, move=move_right(FRAMES))
    builder.add(check_high, builder.add_scan(FRAMES, move_left(FRAMES), {BLANK: first_digit}))
    return builder.add_text(FRAMES, "0" * (2 * DIGIT_COUNT), next_addition)


@primitive
def build_divide(builder: RuleBuilder, result: str, fallback: str) -> str:
    """Divide a natural number by a positive one, for the "quotient", "remainder" or "both"."""
    entry, dispatch = _add_operand_fetch(builder, [Tag.NATURAL], fallback)
    check_divisor = builder.create_state()
    symbol = _DIVISION_SYMBOLS[result]
    builder.add(dispatch, check_divisor, {STACK: _NATURAL}, {REGISTER: symbol}, move_left(REGISTER))
    builder.add(check_divisor, check_divisor, {REGISTER: "0"}, move=move_left(REGISTER))
    restore = builder.add_step(fallback, _CLEAR_FLAG)
    restore = builder.add_walk(WORD_LENGTH, move_right(STACK, REGISTER), restore)
    builder.add(check_divisor, restore, {REGISTER: _NATURAL})  # the next register's tag
    builder.add(check_divisor, _build_long_division(builder))
    return build_rewind(builder, FRAMES, entry)


@shared
def _build_long_division(builder: RuleBuilder) -> str:
    """Slide a window of 7 scratch digits over the dividend, subtracting while the divisor fits.

    The quotient's digits replace the dividend's on the stack.
    """
    both_left = move_left(FRAMES, REGISTER)
    both_right = move_right(FRAMES, REGISTER)
    symbols = _DIVISION_SYMBOLS.values()
    window_start = builder.create_state()  # REGISTER is on the tag before the divisor
    next_window = builder.create_state()

    count = builder.create_state()
    without_borrow, with_borrow = _add_digit_adder(builder, FRAMES, -1)
    builder.add(without_borrow, window_start)
    for lower, higher in pairwise(DIGITS):
        builder.add(count, without_borrow, {STACK: lower}, {STACK: higher}, both_left)
        builder.add(with_borrow, window_start, {FRAMES: higher}, {FRAMES: lower})
    fits = builder.add_scan(REGISTER, both_right, dict.fromkeys(symbols, count))

    slide = builder.add_walk(DIGIT_COUNT, both_left, next_window)
    slide = builder.add_step(slide, move=move_left(REGISTER) | move_right(STACK))
    is_smaller = builder.add_scan(REGISTER, both_right, dict.fromkeys(symbols, slide))

    compare = builder.create_state()
    builder.add(window_start, compare, {FRAMES: "0"}, move=both_right)
    builder.add(window_start, fits)
    builder.add(compare, fits)  # the window's digit is greater, or all digits are equal
    for first, second in _DIGIT_PAIRS:
        if first <= second:
            read = {FRAMES: DIGITS[first], REGISTER: DIGITS[second]}
            builder.add(compare, compare if first == second else is_smaller, read, move=both_right)

    finish = builder.create_state()  # FRAMES is on the remainder's first digit
    builder.add(next_window, window_start)
    rewind = builder.add_walk(WORD_LENGTH, move_right(REGISTER), finish)
    builder.add(next_window, rewind, {STACK: _NATURAL})
    erase = _add_scratch_erasure(builder, RETURN_STATE)
    push_remainder = _add_scratch_push(builder, erase)
    endings = {
        "quotient": builder.add_walk(DIGIT_COUNT, move_right(FRAMES), erase),
        "remainder": builder.add_walk(DIGIT_COUNT, move_left(STACK), push_remainder),
        "both": builder.add_step(push_remainder, move=move_right(STACK)),
    }
    for result, target in endings.items():
        builder.add(finish, target, {REGISTER: _DIVISION_SYMBOLS[result]}, _CLEAR_FLAG)

    move_dividend = builder.create_state()
    for digit in DIGITS:
        write = {FRAMES: digit, STACK: "0"}
        builder.add(move_dividend, move_dividend, {STACK: digit}, write, move_right(STACK, FRAMES))
    rewind = builder.add_walk(DIGIT_COUNT, move_left(FRAMES), window_start)
    builder.add(move_dividend, builder.add_walk(DIGIT_COUNT, move_left(STACK, FRAMES), rewind))
    pad = builder.add_walk(
        DIGIT_COUNT, move_left(STACK) | move_right(FRAMES), move_dividend, {FRAMES: "0"}
    )
    start = builder.add_step(pad, move=move_right(FRAMES))
    return builder.add_scan(REGISTER, move_left(REGISTER), {_NATURAL: start})
