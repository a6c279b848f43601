"""A just-in-time compiler for the loops that run either as Python or as machine code.

A general compiler such as numba takes about a second to load and seconds to compile, and can call a
native kernel only through a pointer. This one translates a small subset of Python straight to LLVM
IR, with the kernel inlined, so that a step's values stay in registers. The subset is:

- Values: 64-bit integers and booleans, None, numpy arrays, tuples and named tuples of these, and
  native kernels. Floats can only be copied between arrays.
- Statements: assignments, `if`, `while`, `for` over a range, a tuple or an array, `break`,
  `continue` and `return`.
- Expressions: `+ - * << >> & | ^`, comparisons, `and`, `or`, `not`, `is None`, conditional
  expressions, indices, slices without a step, `len`, `min`, `max`, `int`, `.bit_count()`,
  `np.empty(constant, np.int64)`, `tuple([... for item in a_tuple])`, and calls of functions and
  methods that are in the subset.

A variable keeps one type. Global and closure variables are constants, and so is the length of a
tuple. A branch that a constant rules out is not compiled, and a short loop over a constant range is
unrolled.

Compiled code differs from Python in these ways:

- Integers wrap around, and `and` and `or` give booleans.
- Indices are not checked against bounds.
- An index counts from the end only if it is a negative constant or is written `-x`.
- An array that is written to must not overlap another argument.
"""

from tmagent.jit.function import CompiledFunction, compile_function

__all__ = ["CompiledFunction", "compile_function"]
