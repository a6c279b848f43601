"""The built-in oracles, which a machine can call without binding them.

They have no side effects, and limits on the query keep every call fast, so they are safe to run
for an untrusted machine file. Each raises `OracleError` for a query that it does not accept.
"""

import math
import re
from collections.abc import Mapping
from types import MappingProxyType

import numpy as np
from numpy.typing import NDArray

from tmagent.errors import OracleError
from tmagent.oracles.protocol import Oracle

MAX_MATRIX_ROWS = 2048
MAX_PRIME_BITS = 64
MAX_OPERAND_BITS = 2**16

# No composite number below 2^64 passes the Miller-Rabin test for all of these.
_WITNESSES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37)


def square_relation(query: str) -> str:
    """Return R ∨ R∘R, for a Boolean matrix R that `query` gives row by row.

    If R is a graph's adjacency matrix, the result joins the nodes at most two edges apart. This is
    the oracle named `step`.
    """
    relation = parse_square_matrix(query).astype(np.float32)  # exact, and multiplied by BLAS
    return format_bits(relation + relation @ relation > 0)


def parse_square_matrix(query: str) -> NDArray[np.uint8]:  # [n, n]
    """Return the Boolean matrix that `query` gives row by row, or raise `OracleError`."""
    n = math.isqrt(len(query))
    bits = parse_bits(query)
    if n > MAX_MATRIX_ROWS:
        raise OracleError(f"the matrix has {n:,} rows; the limit is {MAX_MATRIX_ROWS:,}")
    if n * n != len(query) or bits.max(initial=0) > 1:
        raise OracleError("expected a square matrix: n·n characters, each 0 or 1")
    return bits.reshape(n, n)


def format_bits(bits: NDArray[np.generic]) -> str:
    """Return `bits` as a string of 0s and 1s, row by row."""
    return (bits.astype(np.uint8) + ord("0")).tobytes().decode()


def parse_bits(text: str) -> NDArray[np.uint8]:
    """Return the digits of `text`. A character other than 0 and 1 gives a value above 1."""
    return np.frombuffer(text.encode("ascii", "replace"), np.uint8) - np.uint8(ord("0"))


def is_prime(query: str) -> bool:
    """Return whether the binary number `query` is prime, by the Miller-Rabin test."""
    n = _parse_binary(query, MAX_PRIME_BITS)
    if n <= _WITNESSES[-1]:
        return n in _WITNESSES
    odd_part = int(f"{n - 1:b}".rstrip("0"), 2)  # n − 1 = odd_part · 2^exponent
    exponent = (n - 1).bit_length() - odd_part.bit_length()
    return all(
        pow(witness, odd_part, n) == 1
        or any(pow(witness, odd_part << i, n) == n - 1 for i in range(exponent))
        for witness in _WITNESSES
    )


def add_binary(query: str) -> str:
    """Return the sum of the two binary numbers in `query`, written A#B."""
    return f"{sum(_parse_operands(query)):b}"


def multiply_binary(query: str) -> str:
    """Return the product of the two binary numbers in `query`, written A#B."""
    return f"{math.prod(_parse_operands(query)):b}"


def are_equal(query: str) -> bool:
    """Return whether the two strings in `query`, written A#B, are equal."""
    left, right = _split_operands(query)
    return left == right


def _split_operands(query: str) -> list[str]:
    if query.count("#") != 1:
        raise OracleError("expected two operands with one # between them")
    return query.split("#")


def _parse_operands(query: str) -> list[int]:
    return [_parse_binary(operand, MAX_OPERAND_BITS) for operand in _split_operands(query)]


def _parse_binary(text: str, max_bits: int) -> int:
    if not re.fullmatch("[01]+", text):
        raise OracleError("expected a binary number")
    number = int(text, 2)
    if number.bit_length() > max_bits:
        raise OracleError(f"a number has {number.bit_length():,} bits; the limit is {max_bits:,}")
    return number


BUILTINS: Mapping[str, Oracle] = MappingProxyType(
    {
        "add": add_binary,
        "equal": are_equal,
        "multiply": multiply_binary,
        "prime": is_prime,
        "step": square_relation,
    }
)
