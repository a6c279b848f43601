"""Lemma 3 and Proposition 2: OR, AND, MAJ, ADD, GEQ, DEC and SHR, for numbers of any length.

The context is a start token, one token for each binary digit (lowest first), any votes, and an end
token. A *number* is a slot that holds its digits, and 0 at the other tokens. A *flag* is a slot
that holds the same bit at every token. The weights do not depend on the number of digits.

Where a block expects a number, a flag counts as 0 or 1. Where it expects a flag, a number counts as
true unless it is 0.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import override

import numpy as np

from tmagent.controllers.circuit import FLAG_WEIGHT, Circuit, create_context, decode_integers
from tmagent.errors import InputError
from tmagent.transformer.forward import forward
from tmagent.transformer.model import Floats, Model

MAX_BITS = 1024
MAX_VOTES = 2001


class Arithmetic(Circuit):
    """A circuit of composable blocks. Each takes numbers or flags, and the `name` of its result.

    >>> circuit = Arithmetic()
    >>> x, y = circuit.slot("x"), circuit.slot("y")
    >>> half = circuit.shr("half", circuit.add("sum", x, y))
    >>> evaluate(circuit.model(), 8, x=100, y=23).number("half")
    61

    Args:
        width: The minimum width of the residual stream.

    Attributes:
        digits: The value that is 1 at the tokens of digits.
        voters: The value that is 1 at the tokens of votes.
        votes: The value that holds each vote at its token.
    """

    def __init__(self, width: int = 64) -> None:
        super().__init__(width)
        self._position = self.slot("position")
        self._position_squared = self.slot("position_squared")
        self._start = self.slot("start")
        self.digits = self.slot("digits")
        self.voters = self.slot("voters")
        self.votes = self.slot("votes")
        self._flag_slots = self.one.copy()  # [1, d], 1 at each slot that holds a flag
        self._untyped_slots = self.voters + self.votes  # likewise, for neither flag nor number

    def add_flag(self, name: str) -> Floats:
        """Allocate the slot `name` for a flag, and return its value."""
        return self._mark_as_flag(self.slot(name))

    @override
    def add_gate(
        self, name: str, description: str, function: Callable[..., object], *bits: Floats
    ) -> Floats:
        result = super().add_gate(name, description, function, *bits)
        # The result is a number only if it is 0 outside the digits, where every number is 0.
        non_numbers = self._flag_slots + self._untyped_slots
        values_outside_digits = [(0, 1) if np.any(bit * non_numbers) else (0,) for bit in bits]
        if all(map(self._is_flag, bits)):
            self._mark_as_flag(result)
        elif any(function(*assignment) for assignment in product(*values_outside_digits)):
            self._untyped_slots += result
        return result

    def any(self, name: str, bits: Floats, among: Floats | None = None) -> Floats:
        """Return the flag OR(`bits`), over the tokens where `among` is 1 (by default, digits)."""
        bits, among = self._select_bits(name, bits, among)
        # A selected 1 has rank 4. If there is none, the start token wins with 3, and yields 0.
        rank = 2 * (bits + among) + 3 * self._start
        result = self._copy_from_last(name, f"{name}: find a 1", rank, self.one - self._start)
        return self._mark_as_flag(result)

    def all(self, name: str, bits: Floats, among: Floats | None = None) -> Floats:
        """Return the flag AND(`bits`), over the tokens where `among` is 1 (by default, digits)."""
        bits, among = self._select_bits(name, bits, among)
        # A selected 0 has rank 4. If there is none, the start token wins with 3, and yields 1.
        rank = 2 * (self.one - bits + among) + self._start
        result = self._copy_from_last(name, f"{name}: find a 0", rank, self._start)
        return self._mark_as_flag(result)

    def majority(self, name: str, bits: Floats, among: Floats | None = None) -> Floats:
        """Return the flag MAJ(`bits`), over the tokens where `among` is 1 (by default, digits).

        The start token adds half a vote, so a tie gives 1.
        """
        bits, among = self._select_bits(name, bits, among)
        scores = [(self.one, among + self._start)]
        signed_vote = 2 * bits - self.one + 1.5 * self._start
        margin = self.add_head(f"{name}_lead", f"{name}: average the votes", scores, signed_vote)
        return self._mark_as_flag(self.add_sign_test(name, f"{name}: take the sign", margin))

    def add(self, name: str, x: Floats, y: Floats, *, plus_one: bool = False) -> Floats:
        """Return the number `x` + `y`, plus 1 if `plus_one`, modulo 2^digits (ADD)."""
        x = self._convert_to_number(f"{name}_x", x)
        y = self._convert_to_number(f"{name}_y", y)
        # The carry out of a digit is that of the nearest one, at or below it, where x equals y.
        equal = self.add_gate(f"{name}_same", f"{name}: mark equal digits", operator.eq, x, y)
        generated_carry = x + self._start if plus_one else x
        description = f"{name}: look back for the carry"
        carry_out = self._copy_from_last(
            f"{name}_carry_out", description, equal, generated_carry, causal=True
        )
        carry = self._shift_digits(f"{name}_carry", f"{name}: move the carry up", carry_out, -1)

        def compute_sum_bit(is_equal: int, carry_bit: int, is_digit: int) -> bool:
            return bool(is_digit) and is_equal == carry_bit

        description = f"{name}: add the carry"
        return self.add_gate(name, description, compute_sum_bit, equal, carry, self.digits)

    def geq(self, name: str, x: Floats, y: Floats) -> Floats:
        """Return the flag `x` ≥ `y` (GEQ)."""
        x = self._convert_to_number(f"{name}_x", x)
        y = self._convert_to_number(f"{name}_y", y)
        unequal = self.add_gate(f"{name}_differ", f"{name}: mark unequal digits", operator.ne, x, y)
        description = f"{name}: read the highest unequal digit"
        result = self._copy_from_last(name, description, unequal + self._start, x + self._start)
        return self._mark_as_flag(result)

    def dec(self, name: str, x: Floats) -> Floats:
        """Return the number max(`x` − 1, 0) (DEC), by adding all ones to `x` unless it is 0."""
        x = self._convert_to_number(f"{name}_x", x)
        nonzero = self.any(f"{name}_nonzero", x)
        description = f"{name}: write −1"
        ones = self.add_gate(f"{name}_ones", description, operator.and_, nonzero, self.digits)
        return self.add(name, x, ones)

    def shr(self, name: str, x: Floats) -> Floats:
        """Return the number ⌊`x` / 2⌋ (SHR)."""
        x = self._convert_to_number(f"{name}_x", x)
        return self._shift_digits(name, f"{name}: halve", x, 1)

    def choose(self, name: str, flag: Floats, yes: Floats, no: Floats) -> Floats:
        """Return the number `yes` if `flag` is 1, and otherwise the number `no`."""
        yes = self._convert_to_number(f"{name}_yes", yes)
        no = self._convert_to_number(f"{name}_no", no)
        if not self._is_flag(flag):
            flag = self.any(f"{name}_flag", self._convert_to_number(f"{name}_flag", flag))
        return self.add_relu(name, f"{name}: choose", (yes + flag - self.one, 1), (no - flag, 1))

    def _mark_as_flag(self, slot: Floats) -> Floats:
        self._flag_slots += slot
        return slot

    def _is_flag(self, value: Floats) -> bool:
        return any(_is_single_slot(form, self._flag_slots) for form in (value, self.one - value))

    def _convert_to_number(self, name: str, value: Floats) -> Floats:
        """Return `value` if it is a number. Copy a flag to the lowest digit of a new number."""
        if self._is_flag(value):
            lowest_digit = value + self.digits - self._position - self._start
            return self.add_relu(name, f"{name}: write a flag as a number", (lowest_digit, 1))
        number_slots = 1 - self._flag_slots - self._untyped_slots
        forms = (value, self.digits - value)  # the second accepts 0 and a complement
        if not any(_is_single_slot(form, number_slots) for form in forms):
            hint = "combine values with the blocks, such as `add`, and not with + or *"
            raise InputError(f"{name!r} is neither a number nor a flag", hint=hint)
        return value

    def _select_bits(self, name: str, bits: Floats, among: Floats | None) -> tuple[Floats, Floats]:
        """Return `bits`, zeroed at the start token (which breaks ties), and the selected tokens."""
        if among is None:
            among = self.digits
        if np.any(among * self._flag_slots):
            raise InputError(f"{name!r} needs `among` to mark digits or voters, not to be a flag")
        nonzero_at_start = self._flag_slots + self._untyped_slots - self.voters - self.votes
        if np.any(bits * nonzero_at_start):
            description = f"{name}: select the bits"
            bits = self.add_gate(f"{name}_bits", description, operator.and_, bits, among)
        return bits, among

    def _copy_from_last(
        self, name: str, description: str, rank: Floats, value: Floats, causal: bool = False
    ) -> Floats:
        """Return a new slot with `value` from the last of the tokens with the highest `rank`."""
        scores = [(self.one, FLAG_WEIGHT * rank + self._position)]
        return self.add_head(name, description, scores, value, causal=causal)

    def _shift_digits(self, name: str, description: str, value: Floats, offset: int) -> Floats:
        """Return a new slot in which each digit has the `value` that is `offset` tokens later."""
        source = self._position + offset * self.digits  # other tokens keep their own value
        # The score 2 · source · position − position² is highest where position = source.
        scores = [(2 * source, self._position), (-self.one, self._position_squared)]
        return self.add_head(name, description, scores, value)


def _is_single_slot(value: Floats, slots: Floats) -> bool:
    """Return whether `value` is exactly one of `slots`, unscaled."""
    return bool(np.count_nonzero(value) == 1 and np.sum(value * slots) == 1)


@dataclass(frozen=True, eq=False)
class Reading:
    """A residual stream, decoded as numbers and flags.

    Attributes:
        model: The model whose layout names the slots.
        stream: The residual stream, [tokens, d].
        bits: The number of digit tokens.
    """

    model: Model
    stream: Floats
    bits: int

    def number(self, slot: str) -> int:
        """Return the number in `slot`. Raise `WeightsError` if a digit is neither 0 nor 1."""
        column = decode_integers(self.stream[:, self.model.layout[slot].start], slot)
        if column[-1]:  # only a flag is 1 at the end token
            return 1
        digits = np.packbits(column[1 : self.bits + 1], bitorder="little")
        return int.from_bytes(digits.tobytes(), "little")

    def flag(self, slot: str) -> bool:
        """Return the flag in `slot`, or whether the number in it is non-zero."""
        return self.number(slot) != 0


def embed_numbers(
    model: Model, bits: int, /, votes: Sequence[bool] = (), **numbers: int
) -> Floats:  # [tokens, d]
    """Build the input of an `Arithmetic` circuit's model.

    Args:
        model: The circuit's model.
        bits: The number of binary digits, up to 1,024.
        votes: The votes, up to 2,001.
        numbers: The number to put in each named slot.

    Returns:
        The context, [tokens, d].

    Raises:
        InputError: A slot is unknown, a number does not fit in `bits`, or a limit is exceeded.
    """
    if not 0 <= bits <= MAX_BITS or len(votes) > MAX_VOTES:
        raise InputError(f"a circuit takes up to {MAX_BITS:,} digits and {MAX_VOTES:,} votes")
    context, columns = create_context(model, bits + len(votes) + 2)
    columns["position"][:] = np.arange(len(context))
    columns["position_squared"][:] = columns["position"] ** 2
    columns["start"][0] = 1
    columns["digits"][1 : bits + 1] = 1
    columns["voters"][bits + 1 : -1] = 1
    columns["votes"][bits + 1 : -1] = votes
    for name, number in numbers.items():
        if name not in columns:
            raise InputError(f"the circuit has no slot named {name!r}")
        if not 0 <= number < 2**bits:
            raise InputError(f"{name} must be from 0 to 2^{bits} − 1")
        columns[name][1 : bits + 1] = [number >> index & 1 for index in range(bits)]
    return context


def evaluate(model: Model, bits: int, /, votes: Sequence[bool] = (), **numbers: int) -> Reading:
    """Run one forward pass of an `Arithmetic` circuit's model, and return the final stream.

    The arguments and errors are those of `embed_numbers`.
    """
    return Reading(model, forward(model, embed_numbers(model, bits, votes, **numbers)), bits)
