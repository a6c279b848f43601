"""The representation of values. Every value is one word: six hexadecimal digits and a tag."""

from collections import Counter, deque
from enum import IntEnum, StrEnum
from typing import NamedTuple

BLANK = "␣"
DIGITS = "0123456789abcdef"
DIGIT_COUNT = 6
WORD_LENGTH = DIGIT_COUNT + 1  # in cells
WORD_MODULUS = 1 << 4 * DIGIT_COUNT
LIMB_BASE = 4096  # of big integers; the product of two limbs fits in a word


class Tag(StrEnum):
    """The type of a word, as its tape symbol. The runtime library documents each heap layout."""

    # The digits are the value.
    NATURAL = "N"  # 0 <= value < WORD_MODULUS
    NEGATIVE = "M"  # the digits are value + WORD_MODULUS
    TRUE = "T"
    FALSE = "F"
    NONE = "O"
    CHARACTER = "C"  # every string of length 1; the digits are its code point
    INFINITY = "J"  # the only float
    CODE = "P"  # a function without a closure, an exception class or a resume point

    # The digits are a heap address.
    BIG = "B"
    STRING = "S"
    TUPLE = "U"
    LIST = "L"
    DICT = "D"
    SET = "H"
    DEQUE = "Z"
    RANGE = "R"
    VIEW = "V"
    CLOSURE = "K"
    GENERATOR = "G"
    EXCEPTION = "X"

    # A program never sees these.
    CURSOR = "I"  # the address of the next item of a sequence
    MOVED = "W"  # the new address of an item of a list that was reallocated
    MISSING = "E"  # the end of a sequence, an omitted argument or an unwritten heap word
    UNBOUND = "Q"  # a local variable without a value
    HANDLER = "Y"  # the height of the stack at the start of a `try` block


SMALL_TAGS = (Tag.NATURAL, Tag.NEGATIVE)
BOOL_TAGS = (Tag.TRUE, Tag.FALSE)

# The tags of the instances of each built-in type.
TYPE_TAGS: dict[type, tuple[Tag, ...]] = {
    int: (*SMALL_TAGS, *BOOL_TAGS, Tag.BIG),
    bool: BOOL_TAGS,
    str: (Tag.CHARACTER, Tag.STRING),
    tuple: (Tag.TUPLE,),
    list: (Tag.LIST,),
    dict: (Tag.DICT,),
    set: (Tag.SET,),
    frozenset: (Tag.SET,),  # a word of its record tells it from a set
    range: (Tag.RANGE,),
    deque: (Tag.DEQUE,),
    Counter: (Tag.DICT,),  # its methods check that the dictionary is a counter
    float: (Tag.INFINITY,),
    complex: (),
    bytes: (),
}


class Register(IntEnum):
    """The global variables of the runtime, which are stored on the register tape."""

    # These describe the sequence that was last indexed, so that its header needs no seek.
    CACHED_LENGTH = 1  # division relies on the first register being NATURAL
    CACHED_ITEMS = 2  # the address of its first item
    CACHED_SEQUENCE = 3  # MISSING if there is none
    REMAINING_DEPTH = 4  # the number of nested calls left before RecursionError
    FREE_ADDRESS = 5  # the first heap address that is not allocated
    EXCEPTION = 6  # the exception that is being raised
    EXACT_HASHES = 7  # see runtime/hashing.py
    RESTART = 8  # 0 while the run may restart, True to restart it, and False once it must not
    RECURSION_LIMIT = 9


class Word(NamedTuple):
    """A value that is known at compile time."""

    tag: Tag
    payload: int = 0

    @classmethod
    def from_integer(cls, value: int) -> Word:
        """Return the word for `value`, which must be from -WORD_MODULUS to WORD_MODULUS - 1."""
        return cls(Tag.NEGATIVE if value < 0 else Tag.NATURAL, value % WORD_MODULUS)

    def to_integer(self) -> int | None:
        """Return the value of a NATURAL or NEGATIVE word, or None for any other."""
        if self.tag == Tag.NEGATIVE:
            return self.payload - WORD_MODULUS
        return self.payload if self.tag == Tag.NATURAL else None

    def format_cells(self) -> str:
        """Return the word's tape symbols, from left to right."""
        return f"{self.payload:0{DIGIT_COUNT}x}{self.tag}"


NONE = Word(Tag.NONE)
TRUE = Word(Tag.TRUE, 1)
FALSE = Word(Tag.FALSE)
MISSING = Word(Tag.MISSING)
