"""Matrix operations of known sizes, as loops over the processor's SIMD vectors."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tmagent.transformer.native.ir_builder import Index, IrBuilder, format_double
from tmagent.transformer.native.machine_code import get_vector_registers

TILE_ROWS = 6  # rows of a product that are computed together, sharing loads of the right matrix

_MAX_TILE_VECTORS = 8
_LN2_PARTS = 0.693359375, -2.1219444005469058e-4  # an exponent times the first part is exact

# Maps one vector of a product, its row and its column to the vector that is stored.
type Epilogue = Callable[[str, Index, Index], str]


class Matrix(NamedTuple):
    """A pointer to rows `stride` scalars apart. Rows are padded to whole vectors."""

    start: str
    stride: int


class VectorEmitter:
    """Emits operations on vectors of `dtype` into `builder`."""

    def __init__(self, builder: IrBuilder, dtype: np.dtype[np.floating[Any]]) -> None:
        register_count, register_bytes = get_vector_registers()
        self._builder = builder
        self._dtype = dtype
        self._accumulator_count = register_count * 3 // 4
        self.lane_count = register_bytes // dtype.itemsize
        self.scalar_type = "float" if dtype == np.float32 else "double"
        self._vector_type = f"<{self.lane_count} x {self.scalar_type}>"
        self._suffix = f"v{self.lane_count}f{8 * dtype.itemsize}"  # of LLVM's intrinsics

    def get_declarations(self) -> list[str]:
        """Return the declarations of the intrinsics that the code may call."""
        vector = self._vector_type
        scalar = self.scalar_type
        return [
            f"declare {vector} @llvm.fmuladd.{self._suffix}({vector}, {vector}, {vector})",
            f"declare {vector} @llvm.sqrt.{self._suffix}({vector})",
            f"declare {scalar} @llvm.vector.reduce.fadd.{self._suffix}({scalar}, {vector})",
            f"declare {scalar} @llvm.vector.reduce.fmax.{self._suffix}({vector})",
        ]

    def round_up(self, column_count: int) -> int:
        """Round `column_count` up to a multiple of the lane count."""
        return column_count + -column_count % self.lane_count

    def get_view(self, matrix: Matrix, row: Index, column: Index = 0) -> Matrix:
        """Return `matrix[row:, column:]`."""
        offset = self._builder.compute_index(row, matrix.stride, column)
        start = self._builder.get_element(matrix.start, self.scalar_type, offset)
        return Matrix(start, matrix.stride)

    def load_scalar(self, matrix: Matrix, row: Index, column: Index) -> str:
        """Return `matrix[row, column]`."""
        pointer = self.get_view(matrix, row, column).start
        return self._builder.recompute_value(f"load {self.scalar_type}, ptr {pointer}")

    def store_scalar(self, matrix: Matrix, row: Index, column: Index, value: str) -> None:
        """Assign `value` to `matrix[row, column]`."""
        pointer = self.get_view(matrix, row, column).start
        self._builder.emit_line(f"store {self.scalar_type} {value}, ptr {pointer}")

    def load_vector(self, matrix: Matrix, row: Index, column: Index) -> str:
        """Return the vector that starts at `matrix[row, column]`."""
        pointer = self.get_view(matrix, row, column).start
        return self._builder.recompute_value(f"load {self._vector_type}, ptr {pointer}, align 4")

    def store_vector(self, matrix: Matrix, row: Index, column: Index, value: str) -> None:
        """Store the vector `value` starting at `matrix[row, column]`."""
        pointer = self.get_view(matrix, row, column).start
        self._builder.emit_line(f"store {self._vector_type} {value}, ptr {pointer}, align 4")

    def apply_operation(self, operation: str, left: str, right: str) -> str:
        """Return the result of the binary LLVM instruction `operation` on two vectors."""
        return self._builder.compute_value(f"{operation} {self._vector_type} {left}, {right}")

    def apply_relu(self, value: str) -> str:
        """Return max(value, 0) in each lane."""
        zero = self._format_splat(0)
        return self._select_lanes(self.apply_operation("fcmp olt", value, zero), zero, value)

    def emit_product(
        self,
        result: Matrix,
        left: Matrix,
        right: Matrix,
        shape: tuple[int, int, int],
        epilogue: Epilogue | None = None,
    ) -> None:
        """Emit `result = epilogue(left @ right)`, where `shape` is (rows, inner, columns)."""
        row_count, inner_count, column_count = shape
        builder = self._builder
        lane_count = self.lane_count

        def emit_tile(first_row: Index, height: int, first_vector: Index, width: int) -> None:
            first_column = builder.compute_index(first_vector, lane_count)
            left_tile = self.get_view(left, first_row)
            right_tile = self.get_view(right, 0, first_column)
            column_offsets = range(0, width * lane_count, lane_count)
            offsets = [(i, j) for i in range(height) for j in column_offsets]

            def accumulate(k: Index, sums: list[str]) -> list[str]:
                left_column = self.get_view(left_tile, 0, k)
                right_row = self.get_view(right_tile, k)
                xs = [
                    self._emit_broadcast(self.load_scalar(left_column, i, 0)) for i in range(height)
                ]
                ys = {j: self.load_vector(right_row, 0, j) for j in column_offsets}
                return [
                    self._multiply_add(xs[i], ys[j], total)
                    for (i, j), total in zip(offsets, sums, strict=True)
                ]

            zeros = [(self._vector_type, self._format_splat(0))] * len(offsets)
            sums = builder.emit_for(inner_count, zeros, accumulate)
            for (i, j), total in zip(offsets, sums, strict=True):
                row = builder.compute_index(first_row, 1, i)
                column = builder.compute_index(first_column, 1, j)
                self.store_vector(
                    result, row, column, epilogue(total, row, column) if epilogue else total
                )

        def emit_rows(first_row: Index, height: int) -> None:
            builder.emit_blocks(
                self.round_up(column_count) // lane_count,
                min(self._accumulator_count // height, _MAX_TILE_VECTORS),
                lambda first_vector, width: emit_tile(first_row, height, first_vector, width),
            )

        builder.emit_blocks(row_count, TILE_ROWS, emit_rows)

    def emit_transpose(
        self, result: Matrix, matrix: Matrix, row_count: int, column_count: int
    ) -> None:
        """Emit `result = matrix.T`, for a `matrix` of [row_count, column_count]."""

        def emit_rows(first_row: Index, height: int) -> None:
            def copy_column(column: Index, _: int) -> None:
                source = self.get_view(matrix, first_row, column)
                vector = self._format_splat(0)
                for lane in range(height):
                    scalar = f"{self.scalar_type} {self.load_scalar(source, lane, 0)}"
                    vector = self._builder.compute_value(
                        f"insertelement {self._vector_type} {vector}, {scalar}, i64 {lane}"
                    )
                self.store_vector(result, column, first_row, vector)

            self._builder.emit_blocks(column_count, 1, copy_column)

        self._builder.emit_blocks(row_count, self.lane_count, emit_rows)

    def emit_rms_norm(self, result: Matrix, row: Matrix, gains: Matrix, column_count: int) -> None:
        """Emit `result = RMSNorm(gains ⊙ row)`. A row of zeros stays zero."""

        def load_masked(column: Index) -> str:
            return self.apply_operation(
                "fmul", self.load_vector(row, 0, column), self.load_vector(gains, 0, column)
            )

        def add_square(column: Index, total: str) -> str:
            value = load_masked(column)
            return self._multiply_add(value, value, total)

        total = self._sum_lanes(self._reduce_row(column_count, 0, add_square))
        mean = self.apply_operation("fdiv", total, self._format_splat(column_count))
        vector = self._vector_type
        rms = self._builder.compute_value(
            f"call {vector} @llvm.sqrt.{self._suffix}({vector} {mean})"
        )
        divisor = self._select_lanes(
            self.apply_operation("fcmp oeq", rms, self._format_splat(0)), self._format_splat(1), rms
        )
        self._divide_row(result, load_masked, divisor, column_count)

    def emit_softmax(self, row: Matrix, column_count: int, last_visible: Index) -> None:
        """Emit a softmax of `row` in place, masking the columns after `last_visible`."""
        builder = self._builder
        lane_numbers = ", ".join(f"i32 {lane}" for lane in range(self.lane_count))

        def load_score(column: Index) -> str:
            last_lane = builder.compute_index(column, -1, last_visible)
            last_lane = self._emit_broadcast(
                builder.compute_value(f"trunc i64 {last_lane} to i32"), "i32"
            )
            is_visible = builder.compute_value(
                f"icmp sle <{self.lane_count} x i32> <{lane_numbers}>, {last_lane}"
            )
            return self._select_lanes(
                is_visible, self.load_vector(row, 0, column), self._format_splat(-math.inf)
            )

        def update_maxima(column: Index, maxima: str) -> str:
            score = load_score(column)
            return self._select_lanes(
                self.apply_operation("fcmp ogt", score, maxima), score, maxima
            )

        def add_weight(column: Index, total: str) -> str:
            weight = self._emit_exp(self.apply_operation("fsub", load_score(column), maximum))
            self.store_vector(row, 0, column, weight)
            return self.apply_operation("fadd", total, weight)

        maxima = self._reduce_row(column_count, -math.inf, update_maxima)
        call = f"call nnan {self.scalar_type} @llvm.vector.reduce.fmax.{self._suffix}"
        maximum = self._emit_broadcast(
            builder.compute_value(f"{call}({self._vector_type} {maxima})")
        )
        total = self._sum_lanes(self._reduce_row(column_count, 0, add_weight))
        self._divide_row(row, lambda column: self.load_vector(row, 0, column), total, column_count)

    def _reduce_row(
        self, column_count: int, initial: float, update: Callable[[Index, str], str]
    ) -> str:
        """Emit `accumulator = update(column, accumulator)` for each vector of a row."""

        def visit_vector(vector: Index, variables: list[str]) -> list[str]:
            return [update(self._builder.compute_index(vector, self.lane_count), *variables)]

        vector_count = self.round_up(column_count) // self.lane_count
        accumulator = self._vector_type, self._format_splat(initial)
        [result] = self._builder.emit_for(vector_count, [accumulator], visit_vector)
        return result

    def _divide_row(
        self, result: Matrix, load_source: Callable[[Index], str], divisor: str, column_count: int
    ) -> None:
        def divide_vector(column: Index, unused: str) -> str:
            self.store_vector(
                result, 0, column, self.apply_operation("fdiv", load_source(column), divisor)
            )
            return unused

        self._reduce_row(column_count, 0, divide_vector)

    def _emit_exp(self, x: str) -> str:
        """Return e^x for x ≤ 0, as 2^n × e^r with |r| ≤ ln 2 / 2. Subnormal results become 0."""
        info = np.finfo(self._dtype)
        splat = self._format_splat
        compute = self._builder.compute_value
        # Adding this rounds to an integer, and leaves the exponent field of 2^n in the low bits.
        rounding_offset = splat(1.5 * 2**info.nmant + info.maxexp - 1)
        shifted = self._multiply_add(x, splat(1 / math.log(2)), rounding_offset)
        n = self.apply_operation("fsub", shifted, rounding_offset)
        r = x
        for part in _LN2_PARTS:
            r = self._multiply_add(n, splat(-part), r)
        degree = 7 if self._dtype == np.float32 else 13
        series = splat(1 / math.factorial(degree))
        for power in reversed(range(degree)):
            series = self._multiply_add(series, r, splat(1 / math.factorial(power)))
        integer_type = f"<{self.lane_count} x i{info.bits}>"
        exponent = compute(f"bitcast {self._vector_type} {shifted} to {integer_type}")
        exponent = compute(f"shl {integer_type} {exponent}, splat (i{info.bits} {info.nmant})")
        power_of_two = compute(f"bitcast {integer_type} {exponent} to {self._vector_type}")
        underflows = self.apply_operation("fcmp olt", x, splat(math.log(info.tiny)))
        return self._select_lanes(
            underflows, splat(0), self.apply_operation("fmul", series, power_of_two)
        )

    def _sum_lanes(self, vector: str) -> str:
        """Return the sum of the lanes, in every lane."""
        call = f"call reassoc {self.scalar_type} @llvm.vector.reduce.fadd.{self._suffix}"
        arguments = f"{self.scalar_type} -0.0, {self._vector_type} {vector}"
        return self._emit_broadcast(self._builder.compute_value(f"{call}({arguments})"))

    def _format_splat(self, constant: float) -> str:
        return f"splat ({self.scalar_type} {format_double(float(self._dtype.type(constant)))})"

    def _emit_broadcast(self, scalar: str, scalar_type: str | None = None) -> str:
        scalar_type = scalar_type or self.scalar_type
        vector_type = f"<{self.lane_count} x {scalar_type}>"
        compute = self._builder.compute_value
        first = compute(f"insertelement {vector_type} poison, {scalar_type} {scalar}, i64 0")
        zeros = f"<{self.lane_count} x i32> zeroinitializer"
        return compute(f"shufflevector {vector_type} {first}, {vector_type} poison, {zeros}")

    def _multiply_add(self, *operands: str) -> str:
        arguments = ", ".join(f"{self._vector_type} {operand}" for operand in operands)
        call = f"call {self._vector_type} @llvm.fmuladd.{self._suffix}"
        return self._builder.compute_value(f"{call}({arguments})")

    def _select_lanes(self, condition: str, if_true: str, if_false: str) -> str:
        choices = f"{self._vector_type} {if_true}, {self._vector_type} {if_false}"
        return self._builder.compute_value(
            f"select <{self.lane_count} x i1> {condition}, {choices}"
        )
