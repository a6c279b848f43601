"""The machine's tapes, and a builder of rules with the loops that several primitives share.

Between two primitives, each head is at its rest position, marked with ^ below. `w` is a word,
which is written with its most significant digit first and its tag last.

    STACK     w w w       on the tag of the top word; cells to its right are stale
                  ^
    FRAMES    | w w : w   on the blank after the current frame, or on a tag in that frame (see
                       ^  frame_offsets.py); `|` and `:` start frames
    HEAP      w w w w     on the tag of the word before the current address
                ^
    REGISTER  w w w operand flag address    on the flag; the heap's current address is reversed
                             ^
    RETURN    offset page offset page       on the page of the innermost return address
                                  ^

Routines are built backwards: a function takes the state that follows, and returns its entry state.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from enum import IntEnum
from functools import wraps
from typing import Concatenate, Never, cast

from tmagent.frontend.words import DIGITS, Tag
from tmagent.machine.model import Move, Rule


class Tape(IntEnum):
    """The index of each tape. The stack's tape also holds the input and the output."""

    STACK = 0
    FRAMES = 1
    HEAP = 2
    REGISTER = 3
    RETURN = 4
    ORACLE = 5  # only in programs that call an oracle


STACK, FRAMES, HEAP, REGISTER, RETURN, ORACLE = Tape

FLAGS = {True: "+", False: "-"}
RETURN_STATE = "return"  # every primitive ends by entering it

type Symbols = Mapping[Tape, str]
type Moves = Mapping[Tape, Move]

_NO_TAPES: Mapping[Tape, Never] = {}


def move_left(*tapes: Tape) -> dict[Tape, Move]:
    """Return the moves that take the heads of `tapes` one cell to the left."""
    return dict.fromkeys(tapes, "L")


def move_right(*tapes: Tape) -> dict[Tape, Move]:
    """Return the moves that take the heads of `tapes` one cell to the right."""
    return dict.fromkeys(tapes, "R")


class RuleBuilder:
    """A growing list of rules.

    Attributes:
        rules: The rules so far.
        characters: The characters that input and output may contain.
        prefix: The start of the name of each state that is created next.
        shared_routines: The entry states of the routines that were already built.
    """

    def __init__(self, tape_count: int, characters: str) -> None:
        self.rules: list[Rule] = []
        self.characters = characters
        self.prefix = ""
        self.shared_routines: dict[Hashable, object] = {}
        self._steps: dict[Hashable, str] = {}
        self._tapes = list(Tape)[:tape_count]
        self._state_counts: Counter[str] = Counter()

    def create_state(self) -> str:
        """Return an unused state name that starts with `prefix`."""
        index = self._state_counts[self.prefix]
        self._state_counts[self.prefix] += 1
        return f"{self.prefix}.{index}" if index else self.prefix

    def add(
        self,
        state: str,
        target: str,
        read: Symbols = _NO_TAPES,
        write: Symbols = _NO_TAPES,
        move: Moves = _NO_TAPES,
    ) -> None:
        """Add a rule. A tape that is not named matches any symbol, keeps it and stays."""
        tapes = self._tapes
        moves = tuple([move.get(tape, "S") for tape in tapes])
        reads = tuple(map(read.get, tapes))
        self.rules.append(Rule(state, reads, target, tuple(map(write.get, tapes)), moves))

    def add_step(self, target: str, write: Symbols = _NO_TAPES, move: Moves = _NO_TAPES) -> str:
        """Return a state that takes one unconditional step to `target`. Equal steps are shared."""
        key = (target, tuple(write.items()), tuple(move.items()))
        if key not in self._steps:
            self._steps[key] = self.create_state()
            self.add(self._steps[key], target, write=write, move=move)
        return self._steps[key]

    def add_walk(
        self, step_count: int, move: Moves, target: str, write: Symbols = _NO_TAPES
    ) -> str:
        """Return a state that repeats one step `step_count` times, and then enters `target`."""
        for _ in range(step_count):
            target = self.add_step(target, write, move)
        return target

    def add_text(self, tape: Tape, text: str, target: str, move: Moves = _NO_TAPES) -> str:
        """Return a state that writes `text` rightwards, and leaves the head on its last symbol.

        The heads in `move` move whenever that of `tape` does.
        """
        target = self.add_step(target, {tape: text[-1]})
        for symbol in reversed(text[:-1]):
            target = self.add_step(target, {tape: symbol}, {**move_right(tape), **move})
        return target

    def add_scan(
        self, tape: Tape, move: Moves, targets: Mapping[str, str], write: Symbols = _NO_TAPES
    ) -> str:
        """Return a state that repeats a step until `tape` shows a symbol that is in `targets`."""
        state = self.create_state()
        self.add(state, state, write=write, move=move)
        for symbol, target in targets.items():
            self.add(state, target, {tape: symbol})
        return state

    def add_digit_copy(self, source: Tape, destination: Tape, move: Moves) -> str:
        """Return a state that copies digits. The caller adds its rules for other symbols."""
        state = self.create_state()
        for digit in DIGITS:
            self.add(state, state, {source: digit}, {destination: digit}, move)
        return state

    def add_word_pop(
        self, source: Tape, destination: Tape, target: str, move: Moves = _NO_TAPES
    ) -> str:
        """Return a state that copies a word leftwards, from its tag to the previous word's tag.

        The last step, to `target`, makes the moves in `move`.
        """
        both_left = move_left(source, destination)
        state = self.create_state()
        copy = self.add_digit_copy(source, destination, both_left)
        self.add(copy, target, move=move)
        for tag in Tag:
            self.add(state, copy, {source: tag.value}, {destination: tag.value}, both_left)
        return state

    def add_counter(
        self,
        tape: Tape,
        amount: int,
        target: str,
        wrapped: str,
        *,
        state: str | None = None,
        is_reversed: bool = False,
        move: Moves = _NO_TAPES,
    ) -> str:
        """Return a state that adds `amount` to the number whose lowest digit is under the head.

        Args:
            tape: The tape that holds the number.
            amount: From -15 to 15.
            target: The next state, with the head on the lowest digit again.
            wrapped: The next state if the number wraps around, with the head past the highest
                digit.
            state: The entry state, if the caller has already created it.
            is_reversed: Whether the lowest digit is the leftmost.
            move: Further moves of the step to `target`. One of `tape` must leave the number.
        """
        state = state or self.create_state()
        upward, downward = (
            (move_right(tape), move_left(tape))
            if is_reversed
            else (move_left(tape), move_right(tape))
        )
        ripple = self.create_state()
        rewind = self.create_state()
        for value, digit in enumerate(DIGITS):
            carry, result = divmod(value + amount, 16)
            write = {tape: DIGITS[result]}
            if carry:
                self.add(state, ripple, {tape: digit}, write, upward)
            else:
                self.add(state, target, {tape: digit}, write, move)
            carry, result = divmod(value + (1 if amount > 0 else -1), 16)
            write = {tape: DIGITS[result]}
            if carry:
                self.add(ripple, ripple, {tape: digit}, write, upward)
            else:
                self.add(ripple, rewind, {tape: digit}, write, downward)
            self.add(rewind, rewind, {tape: digit}, move=downward)
        self.add(ripple, wrapped)
        # The head has passed the lowest digit, which is where a move of `tape` would take it.
        last_move: Moves = {**move, tape: "S"} if tape in move else {**move, **upward}
        self.add(rewind, target, move=last_move)
        return state


def shared[**P, States](
    build: Callable[Concatenate[RuleBuilder, P], States],
) -> Callable[Concatenate[RuleBuilder, P], States]:
    """Make `build` add its rules once for each set of arguments, in states named after it."""

    @wraps(build)
    def get_entry_state(builder: RuleBuilder, /, *args: P.args, **kwargs: P.kwargs) -> States:
        key = (build, args, tuple(kwargs.items()))
        if key not in builder.shared_routines:
            outer_prefix = builder.prefix
            builder.prefix = build.__name__.removeprefix("_").removeprefix("build_")
            builder.shared_routines[key] = build(builder, *args, **kwargs)
            builder.prefix = outer_prefix
        return cast(States, builder.shared_routines[key])

    return get_entry_state


PRIMITIVES: dict[str, Callable[..., str]] = {}


def primitive[**P](
    build: Callable[Concatenate[RuleBuilder, P], str],
) -> Callable[Concatenate[RuleBuilder, P], str]:
    """Register `build_NAME` as the primitive NAME. A fallback is passed as its entry state."""
    get_entry_state = shared(build)
    PRIMITIVES[build.__name__.removeprefix("build_")] = get_entry_state
    return get_entry_state
