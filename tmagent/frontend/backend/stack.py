"""Primitives for the stack, call frames and registers."""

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
from tmagent.frontend.backend.frame_offsets import get_tag_offset
from tmagent.frontend.words import BLANK, DIGIT_COUNT, DIGITS, WORD_LENGTH, Register, Tag, Word

_USER_FRAME = "|"
_LIBRARY_FRAME = ":"
_FRAME_STARTS = (_USER_FRAME, _LIBRARY_FRAME)
_WORD_SYMBOLS = (*DIGITS, *(tag.value for tag in Tag))


@primitive
def build_push(builder: RuleBuilder, word: Word) -> str:
    """Push the constant `word`."""
    write = builder.add_text(STACK, word.format_cells(), RETURN_STATE)
    return builder.add_step(write, move=move_right(STACK))


@primitive
def build_drop(builder: RuleBuilder) -> str:
    """Pop a word."""
    return builder.add_walk(WORD_LENGTH, move_left(STACK), RETURN_STATE)


@primitive
def build_drop_to_handler(builder: RuleBuilder) -> str:
    """Pop words up to and including the topmost HANDLER."""
    return builder.add_scan(STACK, move_left(STACK), {Tag.HANDLER.value: build_drop(builder)})


@primitive
def build_copy(builder: RuleBuilder, depth: int) -> str:
    """Push a copy of the word that has `depth` words above it."""
    push = builder.add_step(_build_operand_push(builder), move=move_right(STACK, REGISTER))
    return_to_top = builder.add_walk(WORD_LENGTH * (depth + 1) - 1, move_right(STACK), push)
    read = builder.add_word_pop(STACK, REGISTER, return_to_top, move_right(STACK))
    return builder.add_walk(WORD_LENGTH * depth, move_left(STACK), read)


@shared
def _build_operand_push(builder: RuleBuilder) -> str:
    copy = builder.add_digit_copy(REGISTER, STACK, move_right(REGISTER, STACK))
    for tag in Tag:
        write = {STACK: tag.value, REGISTER: FLAGS[False]}
        builder.add(copy, RETURN_STATE, {REGISTER: tag.value}, write)
    return copy


@primitive
def build_set_tag(builder: RuleBuilder, tag: Tag) -> str:
    """Replace the tag of the top word."""
    return builder.add_step(RETURN_STATE, {STACK: tag.value})


@primitive
def build_set_flag(builder: RuleBuilder, value: bool) -> str:
    """Set the flag to `value`."""
    return builder.add_step(RETURN_STATE, {REGISTER: FLAGS[value]})


@primitive
def build_has_tag(builder: RuleBuilder, *tags: Tag) -> str:
    """Test whether the top word has one of `tags`, and keep it."""
    return _add_tag_test(builder, tags, RETURN_STATE)


@primitive
def build_pop_has_tag(builder: RuleBuilder, *tags: Tag) -> str:
    """Pop a word, and test whether it has one of `tags`."""
    return _add_tag_test(builder, tags, build_drop(builder))


def _add_tag_test(builder: RuleBuilder, tags: tuple[Tag, ...], target: str) -> str:
    state = builder.create_state()
    builder.add(state, target, write={REGISTER: FLAGS[False]})
    for tag in tags:
        builder.add(state, target, {STACK: tag.value}, {REGISTER: FLAGS[True]})
    return state


@primitive
def build_second_has_tag(builder: RuleBuilder, *tags: Tag) -> str:
    """Test whether the word below the top one has one of `tags`, and keep both."""
    test = _add_tag_test(
        builder, tags, builder.add_walk(WORD_LENGTH, move_right(STACK), RETURN_STATE)
    )
    return builder.add_walk(WORD_LENGTH, move_left(STACK), test)


@primitive
def build_is_true(builder: RuleBuilder, fallback: str) -> str:
    """Pop a word, and test its truth value. Containers go to `fallback`."""
    state = builder.create_state()
    builder.add(state, fallback)
    drop_digits = builder.add_walk(DIGIT_COUNT, move_left(STACK), RETURN_STATE)
    true_tags = (Tag.TRUE, Tag.NEGATIVE, Tag.BIG, Tag.CHARACTER, Tag.CODE, Tag.CLOSURE)
    for tag in (*true_tags, Tag.GENERATOR, Tag.EXCEPTION, Tag.INFINITY, Tag.FALSE, Tag.NONE):
        flag = FLAGS[tag not in (Tag.FALSE, Tag.NONE)]
        builder.add(state, drop_digits, {STACK: tag.value}, {REGISTER: flag}, move_left(STACK))
    scan = builder.create_state()
    builder.add(state, scan, {STACK: Tag.NATURAL.value}, {REGISTER: FLAGS[False]}, move_left(STACK))
    for digit in DIGITS:
        write = {} if digit == "0" else {REGISTER: FLAGS[True]}
        builder.add(scan, scan, {STACK: digit}, write, move_left(STACK))
    builder.add(scan, RETURN_STATE)
    return state


@shared
def build_rewind(builder: RuleBuilder, tape: Tape, target: str) -> str:
    """Move the head of FRAMES to the blank after the frame, or that of REGISTER to the flag."""
    end_symbols = [BLANK] if tape == FRAMES else list(FLAGS.values())
    return builder.add_scan(tape, move_right(tape), dict.fromkeys(end_symbols, target))


@shared
def _build_variable_read(builder: RuleBuilder, tape: Tape, target: str, if_unbound: str) -> str:
    """Push the word whose first digit is under the head of `tape`, which ends on its tag."""
    copy = builder.add_digit_copy(tape, STACK, move_right(tape, STACK))
    for tag in Tag:
        next_state = if_unbound if tag == Tag.UNBOUND else target
        builder.add(copy, next_state, {tape: tag.value}, {STACK: tag.value})
    return builder.add_step(copy, move=move_right(STACK))


@shared
def _build_variable_write(builder: RuleBuilder, tape: Tape, target: str) -> str:
    """Pop a word into the variable whose tag is under the head of `tape`."""
    return builder.add_word_pop(STACK, tape, target)


def _add_frame_walk(builder: RuleBuilder, start: int | None, end: int, target: str) -> str:
    """Move the head of FRAMES to the offset `end`, from the blank or from the offset `start`."""
    from_blank = builder.add_walk(end - 1, move_left(FRAMES), target)
    state = builder.create_state()
    builder.add(state, from_blank, {FRAMES: BLANK}, move=move_left(FRAMES))
    if start is None:
        builder.add(state, state, move=move_right(FRAMES))
    elif start == end:
        builder.add(state, target)
    else:
        move = move_left(FRAMES) if start < end else move_right(FRAMES)
        builder.add(state, builder.add_walk(abs(end - start) - 1, move, target), move=move)
    return state


@primitive
def build_load(builder: RuleBuilder, slot_index: int, if_unbound: str, offset: int | None) -> str:
    """Push a local variable. `offset` comes from `add_frame_offsets`."""
    read = _build_variable_read(builder, FRAMES, RETURN_STATE, if_unbound)
    return _add_frame_walk(builder, offset, get_tag_offset(slot_index) + DIGIT_COUNT, read)


@primitive
def build_store(builder: RuleBuilder, slot_index: int, offset: int | None) -> str:
    """Pop a word into a local variable. `offset` comes from `add_frame_offsets`."""
    write = _build_variable_write(builder, FRAMES, RETURN_STATE)
    return _add_frame_walk(builder, offset, get_tag_offset(slot_index), write)


@primitive
def build_load_register(builder: RuleBuilder, register: Register) -> str:
    """Push the word in `register`."""
    rewind = build_rewind(builder, REGISTER, RETURN_STATE)
    read = _build_variable_read(builder, REGISTER, rewind, rewind)
    return builder.add_walk(WORD_LENGTH * register + DIGIT_COUNT, move_left(REGISTER), read)


@primitive
def build_store_register(builder: RuleBuilder, register: Register) -> str:
    """Pop a word into `register`."""
    write = _build_variable_write(builder, REGISTER, build_rewind(builder, REGISTER, RETURN_STATE))
    return builder.add_walk(WORD_LENGTH * register, move_left(REGISTER), write)


@primitive
def build_change_depth(builder: RuleBuilder, amount: int, if_wrapped: str = RETURN_STATE) -> str:
    """Add `amount` to the register REMAINING_DEPTH."""
    done = build_rewind(builder, REGISTER, RETURN_STATE)
    wrapped = build_rewind(builder, REGISTER, if_wrapped)
    count = builder.add_counter(REGISTER, amount, done, wrapped)
    return builder.add_walk(WORD_LENGTH * Register.REMAINING_DEPTH + 1, move_left(REGISTER), count)


@primitive
def build_enter(builder: RuleBuilder, slot_count: int, is_user_frame: bool) -> str:
    """Create a frame of `slot_count` unbound variables."""
    start = _USER_FRAME if is_user_frame else _LIBRARY_FRAME
    state = RETURN_STATE
    for symbol in reversed(start + Word(Tag.UNBOUND).format_cells() * slot_count):
        state = builder.add_step(state, {FRAMES: symbol}, move_right(FRAMES))
    return build_rewind(builder, FRAMES, state)


@primitive
def build_leave(builder: RuleBuilder) -> str:
    """Erase the current frame."""
    state = builder.create_state()
    builder.add(state, state, write={FRAMES: BLANK}, move=move_left(FRAMES))
    for symbol in _FRAME_STARTS:
        builder.add(state, RETURN_STATE, {FRAMES: symbol}, {FRAMES: BLANK})
    return build_rewind(builder, FRAMES, state)


@primitive
def build_leave_library_frames(builder: RuleBuilder) -> str:
    """Erase all frames after the innermost frame of the user's program."""
    rewind = builder.create_state()
    builder.add(rewind, rewind, {FRAMES: BLANK}, move=move_left(FRAMES))
    builder.add(rewind, RETURN_STATE, move=move_right(FRAMES))
    erase = builder.add_scan(FRAMES, move_right(FRAMES), {BLANK: rewind}, {FRAMES: BLANK})
    skip = builder.add_scan(
        FRAMES, move_right(FRAMES), {BLANK: RETURN_STATE, _LIBRARY_FRAME: erase}
    )
    return builder.add_scan(FRAMES, move_left(FRAMES), {_USER_FRAME: skip})


@primitive
def build_push_frame(builder: RuleBuilder) -> str:
    """Push every variable of the current frame."""
    copy = builder.create_state()
    for symbol in _WORD_SYMBOLS:
        builder.add(copy, copy, {FRAMES: symbol}, {STACK: symbol}, move_right(FRAMES, STACK))
    builder.add(copy, RETURN_STATE, move=move_left(STACK))
    start = builder.add_step(copy, move=move_right(FRAMES, STACK))
    return builder.add_scan(FRAMES, move_left(FRAMES), dict.fromkeys(_FRAME_STARTS, start))


@primitive
def build_pop_frame(builder: RuleBuilder) -> str:
    """Pop a word into every variable of the current frame: the inverse of `push_frame`."""
    check = builder.create_state()
    builder.add(check, builder.add_word_pop(STACK, FRAMES, check))
    for symbol in _FRAME_STARTS:
        builder.add(check, build_rewind(builder, FRAMES, RETURN_STATE), {FRAMES: symbol})
    return builder.add_step(check, move=move_left(FRAMES))
