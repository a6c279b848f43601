"""Primitives for the heap, and for converting between characters on a tape and heap words.

The heap has a current address, like a file. Reading a word advances it, and writing a word
overwrites the one before it and moves back, so that a run of words can pass through the stack.
"""

from itertools import product

from tmagent.frontend.backend.builder import (
    FLAGS,
    HEAP,
    ORACLE,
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
from tmagent.frontend.words import BLANK, DIGIT_COUNT, DIGITS, MISSING, WORD_LENGTH, Tag, Word
from tmagent.machine.source_map import UNSUPPORTED_PREFIX

INVALID_INPUT_STATE = f"{UNSUPPORTED_PREFIX}reading a character outside the program's alphabet"
INVALID_OUTPUT_STATE = f"{UNSUPPORTED_PREFIX}writing a character outside the program's alphabet"
QUERY_PREFIX = "call_oracle:"


@primitive
def build_seek(builder: RuleBuilder) -> str:
    """Pop a word, and make its payload the current address.

    One pass stores the new address and leaves the distance on the stack, which is then counted
    down while the heap's head moves.
    """
    states = (builder.create_state(), builder.create_state())
    outward = move_left(STACK) | move_right(REGISTER)
    for borrow, state in enumerate(states):
        for new, old in product(range(16), repeat=2):
            next_borrow, distance = divmod(new - old - borrow, 16)
            read = {STACK: DIGITS[new], REGISTER: DIGITS[old]}
            write = {STACK: DIGITS[distance], REGISTER: DIGITS[new]}
            builder.add(state, states[-next_borrow], read, write, outward)

        # A negative distance is counted up instead. It wraps around one word early.
        direction = move_left(HEAP) if borrow else move_right(HEAP)
        count = builder.create_state()
        skip_word = builder.add_walk(WORD_LENGTH - 1, direction, count)
        amount = 1 if borrow else -1
        builder.add_counter(STACK, amount, skip_word, RETURN_STATE, state=count, move=direction)
        extra_word = direction if borrow else {}
        rewind = builder.add_walk(
            DIGIT_COUNT, move_right(STACK) | move_left(REGISTER) | extra_word, count
        )
        builder.add(state, rewind, move=move_left(REGISTER) | extra_word)
    return builder.add_step(states[0], move=outward)


def _add_address_change(builder: RuleBuilder, amount: int, target: str) -> str:
    """Add `amount` to the current address, whose lowest digit is under the register's head."""
    return builder.add_counter(
        REGISTER, amount, target, target, is_reversed=True, move=move_left(REGISTER)
    )


@primitive
def build_read(builder: RuleBuilder, target: str = RETURN_STATE) -> str:
    """Push the word at the current address, and advance. An unwritten word reads as MISSING."""
    advance = _add_address_change(builder, 1, target)
    copy = builder.add_digit_copy(HEAP, STACK, move_right(HEAP, STACK))
    for tag in Tag:
        builder.add(copy, advance, {HEAP: tag.value}, {STACK: tag.value})
    builder.add(copy, builder.add_text(STACK, MISSING.format_cells(), advance, move_right(HEAP)))
    return builder.add_step(copy, move=move_right(HEAP, STACK, REGISTER))


@primitive
def build_write(builder: RuleBuilder, target: str = RETURN_STATE) -> str:
    """Decrement the current address, and pop a word into it."""
    retreat = _add_address_change(builder, -1, target)
    return builder.add_word_pop(STACK, HEAP, retreat, move_right(REGISTER))


@primitive
def build_transfer_words(builder: RuleBuilder, is_write: bool) -> str:
    """Pop a count, and repeat `write` or `read` that many times."""
    count = builder.create_state()
    repeat = builder.add_step(count, move=move_left(REGISTER))
    transfer = build_write(builder, repeat) if is_write else build_read(builder, repeat)
    finish = builder.add_walk(WORD_LENGTH, move_right(REGISTER), RETURN_STATE)
    builder.add_counter(REGISTER, -1, transfer, finish, state=count, move=move_right(REGISTER))
    copy = builder.add_digit_copy(STACK, REGISTER, move_left(STACK, REGISTER))
    builder.add(copy, builder.add_walk(DIGIT_COUNT, move_right(REGISTER), count))
    return builder.add_step(copy, move=move_left(STACK, REGISTER))


@primitive
def build_push_cursor(builder: RuleBuilder) -> str:
    """Push the current address as a CURSOR, and set the flag."""
    copy = builder.add_digit_copy(REGISTER, STACK, move_left(REGISTER) | move_right(STACK))
    builder.add(copy, RETURN_STATE, write={STACK: Tag.CURSOR.value, REGISTER: FLAGS[True]})
    start = builder.add_step(copy, move=move_right(REGISTER, STACK))
    return builder.add_walk(DIGIT_COUNT - 1, move_right(REGISTER), start)


def _format_digits(character: str) -> str:
    return Word(Tag.CHARACTER, ord(character)).format_cells()[:DIGIT_COUNT]


@shared
def _build_decode_text(builder: RuleBuilder, tape: Tape, target: str) -> str:
    """Move the characters from the head of `tape` to the next blank into heap words."""
    loop = builder.create_state()
    builder.add(loop, target, {tape: BLANK})
    advance = _add_address_change(builder, 1, loop)
    write = {HEAP: Tag.CHARACTER.value, tape: BLANK}
    next_state = builder.add_step(advance, write, move_right(tape, REGISTER))
    for index in reversed(range(DIGIT_COUNT)):
        state = builder.create_state()
        is_last = index == DIGIT_COUNT - 1  # this state has a rule for every valid character
        default_target = INVALID_INPUT_STATE if is_last else next_state
        builder.add(state, default_target, write={HEAP: "0"}, move=move_right(HEAP))
        for character in builder.characters:
            digit = _format_digits(character)[index]
            if digit != "0" or is_last:
                builder.add(state, next_state, {tape: character}, {HEAP: digit}, move_right(HEAP))
        next_state = state
    builder.add(loop, next_state, move=move_right(HEAP))
    return loop


@shared
def _build_encode_text(builder: RuleBuilder, tape: Tape, target: str) -> str:
    """Write the heap words from the current address to the next MISSING as characters."""
    loop = builder.create_state()
    advance = _add_address_change(builder, 1, loop)
    states = {"": builder.create_state()}  # a trie of digits
    builder.add(loop, states[""], move=move_right(HEAP))

    def get_state(prefix: str) -> str:
        if prefix not in states:
            states[prefix] = builder.create_state()
            builder.add(
                get_state(prefix[:-1]), states[prefix], {HEAP: prefix[-1]}, {}, move_right(HEAP)
            )
        return states[prefix]

    for character in builder.characters:
        digits = _format_digits(character)
        move = move_right(HEAP, tape, REGISTER)
        builder.add(get_state(digits[:-1]), advance, {HEAP: digits[-1]}, {tape: character}, move)
    finish = builder.add_walk(WORD_LENGTH, move_left(HEAP), target)
    builder.add(get_state("0" * DIGIT_COUNT), finish, {HEAP: Tag.MISSING.value})
    builder.add(states[""], target, {HEAP: BLANK}, move=move_left(HEAP))
    for state in states.values():
        builder.add(state, INVALID_OUTPUT_STATE)
    return loop


@primitive
def build_read_input(builder: RuleBuilder) -> str:
    """Move the input to the heap. The stack, which is one blank to its right, must be empty."""
    finish = builder.add_step(RETURN_STATE, move=move_right(STACK))
    decode = builder.add_step(_build_decode_text(builder, STACK, finish), move=move_right(STACK))
    return builder.add_walk(
        2, move_left(STACK), builder.add_scan(STACK, move_left(STACK), {BLANK: decode})
    )


@primitive
def build_write_output(builder: RuleBuilder) -> str:
    """Replace the stack with the text at the current address."""
    encode = _build_encode_text(builder, STACK, RETURN_STATE)
    erase = builder.add_scan(STACK, move_left(STACK), {BLANK: encode}, {STACK: BLANK})
    return builder.add_scan(
        STACK, move_right(STACK), {BLANK: builder.add_step(erase, move=move_left(STACK))}
    )


@primitive
def build_write_query(builder: RuleBuilder) -> str:
    """Write the text at the current address to the oracle tape."""
    return _build_encode_text(builder, ORACLE, RETURN_STATE)


@primitive
def build_query_oracle(builder: RuleBuilder, oracle_name: str) -> str:
    """Call an oracle, and move its answer to the heap."""
    state = QUERY_PREFIX + oracle_name
    builder.add(state, _build_decode_text(builder, ORACLE, RETURN_STATE))
    return state
