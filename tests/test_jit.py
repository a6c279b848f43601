"""Compiled functions against the same functions run by Python."""

from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tmagent.jit import compile_function
from tmagent.jit.values import TranslationError

LIMIT = 7


class Window(NamedTuple):
    cells: np.ndarray
    start: int

    def get_cell(self, offset):
        return int(self.cells[self.start + offset])


def compute_arithmetic(x, y):
    is_between = -LIMIT < x <= y
    either = convert_bool_to_int(not x or (y > 0 and x != y))
    bits = (x << 3 ^ y >> 1 | x & 5) * -y
    return is_between, either, bits - min(x, y, 3) + max(x, y), (x & 255).bit_count()


def convert_bool_to_int(value):
    return 1 if value else 0


def compute_with_loops(x, y):
    total = 0
    last = -1
    for index in range(x, y, 2):
        if index == LIMIT:
            break
        if index & 4:
            continue
        total += index
    for index in range(4):  # unrolled
        if index == y:
            break
        if x > index:
            last = index
    while True:
        x, y = y + 1, x
        if x + y > 30:
            return total, last, x, y


def update_arrays(table, pages, flags, count):
    """Use rows, strided views, slices, negative indices and every element type."""
    total = 0
    for row in table:
        row[-1] += row[0]
    tail = table[-count:]
    for index in range(len(tail)):
        total += tail[index, 1] * index
    total += len(table[count : count + 100]) + len(table[count + 100 :])
    scratch = np.empty(2, np.int64)
    for page in tuple([page[1:] for page in pages]):
        window = Window(page, count)
        scratch[0] = scratch[1] = 1
        page[0] = window.get_cell(-1) + table[*scratch]
    flags[count] = not flags[count]
    return int(total)


def sum_results(function, x):
    first, second, _, _ = function(x, x + 5)
    return first + second


def get_optional_length(array):
    if array is None:
        return -1
    return len(array)


@settings(max_examples=200)
@given(st.integers(-20, 20), st.integers(-20, 20))
@pytest.mark.parametrize("function", [compute_arithmetic, compute_with_loops])
def test_integer_functions_equal_python(function, x, y):
    assert compile_function(function)(x, y) == function(x, y)


@pytest.mark.parametrize("count", [1, 2, 5])
def test_array_functions_equal_python(count):
    def create_arguments():
        table = np.arange(-30, 30, dtype=np.int32).reshape(5, 12)[:, ::4]
        pages = np.arange(40_000, 40_008, dtype=np.uint16), np.arange(9, dtype=np.uint16)
        return table, pages, np.arange(6) % 2 == 0, count

    expected = create_arguments()
    actual = create_arguments()
    assert compile_function(update_arrays)(*actual) == update_arrays(*expected)
    np.testing.assert_equal(actual, expected)


def test_a_compiled_function_can_be_an_argument():
    compiled = compile_function(sum_results)
    for function in (compute_arithmetic, compute_with_loops):  # the callers' code is shared
        assert compiled(compile_function(function), 1) == sum_results(function, 1)


def test_none_is_a_constant_of_each_variant():
    compiled = compile_function(get_optional_length)
    arguments = None, np.zeros(3), np.zeros(5), np.zeros((2, 2), np.int64), None
    assert list(map(compiled, arguments)) == [-1, 3, 5, 2, -1]


def divide(x):
    return x // 2


def change_type(x):
    if x:
        x = None
    return x


def call_numpy(x):
    return np.abs(x)


@pytest.mark.parametrize(
    ("function", "argument", "message"),
    [
        (divide, 1, r"(?s)FloorDiv.*test_jit.py:\d+"),
        (change_type, 1, "changes from"),
        (call_numpy, 1, "cannot compile a call"),
        (convert_bool_to_int, 0.5, "float cannot be"),
        (convert_bool_to_int, np.zeros(1), "no truth value"),
    ],
)
def test_code_outside_the_subset_is_refused(function, argument, message):
    with pytest.raises(TranslationError, match=message):
        compile_function(function)(argument)
