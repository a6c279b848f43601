"""The forward pass as matrix products in the model's own type, for weights that do not fold.

The code depends only on the sizes of the matrices, and the weights are its data.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tmagent.transformer.frame import SUPPLIED, TOLERANCE, Frame, Lookup, Readout, TokenGroup
from tmagent.transformer.model import Attention, FeedForward, Floats, Layer, Model, find_span
from tmagent.transformer.native.algebra import Algebra
from tmagent.transformer.native.decoding import Decoder, encodes_own_index
from tmagent.transformer.native.expressions import AffineExpression, Variable, create_term, subtract
from tmagent.transformer.native.ir_builder import Index, IrBuilder, UnsupportedError, format_double
from tmagent.transformer.native.ranges import LayerRows
from tmagent.transformer.native.tables import KernelMemory
from tmagent.transformer.native.vectors import TILE_ROWS, Epilogue, Matrix, VectorEmitter

_MAX_LINES = 400_000
_MAX_SCORES = 2**27  # a pass cannot be interrupted, so it must not take long
_ALIGNMENT_BYTES = 64


class MemoryPlan:
    """The layout of a kernel's memory: `%doubles` holds the weights, and `%words` is scratch space.

    Attributes:
        weight_count: The number of weights so far, padding included.
        scratch_count: The size of the scratch space so far, in the model's type.
    """

    def __init__(self, dtype: np.dtype[np.floating[Any]], lane_count: int) -> None:
        self._dtype = dtype
        self._lane_count = lane_count
        self._matrices: list[Floats] = []
        self.weight_count = 0
        self.scratch_count = 0

    def add_matrix(self, matrix: Floats) -> None:
        """Append `matrix` to the weights."""
        self._matrices.append(self._pad_rows(matrix))
        self.weight_count += self._matrices[-1].size

    def allocate_memory(self, *extra_matrices: Floats) -> KernelMemory:
        """Return memory for one user of the kernel, with `extra_matrices` after the weights."""
        parts = [each.ravel() for each in (*self._matrices, *map(self._pad_rows, extra_matrices))]
        weights = self._allocate_aligned(sum(map(len, parts)))
        np.concatenate(parts, out=weights)
        scratch = self._allocate_aligned(self.scratch_count)
        return KernelMemory(scratch.view(np.int64), weights.view(np.float64))

    def get_stream(self, memory: KernelMemory, token_count: int, width: int) -> Floats:
        """Return a view [token_count, width] of the residual stream in `memory`."""
        stride = width + -width % self._lane_count
        scratch = memory.words.view(self._dtype)
        return scratch[: token_count * stride].reshape(token_count, -1)[:, :width]

    def _pad_rows(self, matrix: Floats) -> Floats:
        padding = -matrix.shape[1] % self._lane_count
        return np.pad(matrix.astype(self._dtype), ((0, 0), (0, padding)))

    def _allocate_aligned(self, size: int) -> Floats:
        buffer = np.zeros(size + _ALIGNMENT_BYTES, self._dtype)
        start = -buffer.ctypes.data % _ALIGNMENT_BYTES // buffer.itemsize
        return buffer[start : start + size]


class DensePass:
    """Emits the layers of `model`, for a context of `token_count` tokens."""

    def __init__(self, model: Model, token_count: int) -> None:
        if model.dtype not in (np.float32, np.float64):
            raise UnsupportedError(f"they are {model.dtype}")
        self.builder = IrBuilder(_MAX_LINES)
        self.vectors = VectorEmitter(self.builder, model.dtype)
        self.memory_plan = MemoryPlan(model.dtype, self.vectors.lane_count)
        self._model = model
        self._token_count = token_count
        self._width = model.layout.width
        # The stream comes first, where `MemoryPlan.get_stream` finds it. Callers write to those
        # words as to a sparse kernel's header, which is harmless: a pass begins by filling them.
        self._stream = self._add_buffer(token_count, self._width)

    def emit_layers(self, layer_rows: Sequence[LayerRows | None]) -> None:
        """Emit each layer for its needed rows, skipping those that have none."""
        score_count = 0
        for layer, rows in zip(self._model.layers, layer_rows, strict=True):
            if rows is None:
                continue
            if isinstance(layer, FeedForward):
                self._emit_feed_forward(layer, rows.first_written)
            else:
                self._emit_attention(layer, rows)
                query_count = self._token_count - rows.first_written
                key_count = self._token_count - rows.first_read
                score_count += layer.head_count * query_count * key_count
        if score_count > _MAX_SCORES:
            raise UnsupportedError("attention is needed from every token of a long context")

    def _add_buffer(self, row_count: int, column_count: int) -> Matrix:
        plan = self.memory_plan
        stride = self.vectors.round_up(column_count)
        start = self.builder.get_element("%words", self.vectors.scalar_type, plan.scratch_count)
        # One more vector of padding, because a vector may start at any column.
        plan.scratch_count += row_count * stride + self.vectors.lane_count
        return Matrix(start, stride)

    def _add_weights(self, matrix: Floats) -> Matrix:
        plan = self.memory_plan
        start = self.builder.get_element("%doubles", self.vectors.scalar_type, plan.weight_count)
        plan.add_matrix(np.atleast_2d(matrix))
        return Matrix(start, self.vectors.round_up(matrix.shape[-1]))

    def _emit_inputs(self, layer: Layer, first_row: int) -> Matrix:
        """Return what `layer` reads, from `first_row` on."""
        vectors = self.vectors
        stream = vectors.get_view(self._stream, first_row)
        if layer.norm is None:
            return stream
        row_count = self._token_count - first_row
        inputs = self._add_buffer(row_count, self._width)
        gains = self._add_weights(layer.norm)

        def normalise_row(row: Index, _: int) -> None:
            source = vectors.get_view(stream, row)
            vectors.emit_rms_norm(vectors.get_view(inputs, row), source, gains, self._width)

        self.builder.emit_blocks(row_count, 1, normalise_row)
        return inputs

    def _add_to_stream(self, layer: Layer, hidden: Matrix, first_row: int) -> None:
        vectors = self.vectors
        written = find_span(layer.written_dimensions)
        start = written.start - written.start % vectors.lane_count
        stream = vectors.get_view(self._stream, first_row, start)

        def add_residual(update: str, row: Index, column: Index) -> str:
            return vectors.apply_operation("fadd", vectors.load_vector(stream, row, column), update)

        weights = self._add_weights(layer.output[:, start : written.stop])
        shape = self._token_count - first_row, len(layer.output), written.stop - start
        vectors.emit_product(stream, hidden, weights, shape, add_residual)

    def _project_rows(
        self,
        result: Matrix,
        inputs: Matrix,
        row_count: int,
        matrix: Floats,
        epilogue: Epilogue | None = None,
    ) -> None:
        used = find_span(np.asarray(matrix.any(axis=1)))
        inputs = self.vectors.get_view(inputs, 0, used.start)
        shape = row_count, len(matrix[used]), matrix.shape[1]
        self.vectors.emit_product(result, inputs, self._add_weights(matrix[used]), shape, epilogue)

    def _emit_feed_forward(self, layer: FeedForward, first_row: int) -> None:
        vectors = self.vectors
        row_count = self._token_count - first_row
        hidden = self._add_buffer(row_count, len(layer.bias))
        bias = self._add_weights(layer.bias)

        def apply_activation(total: str, row: Index, column: Index) -> str:
            return vectors.apply_relu(
                vectors.apply_operation("fadd", total, vectors.load_vector(bias, 0, column))
            )

        inputs = self._emit_inputs(layer, first_row)
        self._project_rows(hidden, inputs, row_count, layer.input, apply_activation)
        self._add_to_stream(layer, hidden, first_row)

    def _emit_attention(self, layer: Attention, rows: LayerRows) -> None:
        vectors = self.vectors
        get_view = vectors.get_view
        query_count = self._token_count - rows.first_written
        key_count = self._token_count - rows.first_read
        first_query = key_count - query_count
        key_columns = layer.key.shape[1]
        value_columns = layer.value.shape[1]
        key_width = key_columns // layer.head_count
        value_width = value_columns // layer.head_count

        # One product gives the values and the keys, and the queries too if every row has one.
        inputs = self._emit_inputs(layer, rows.first_read)
        matrix = np.hstack([layer.value, layer.key, *([] if first_query else [layer.query])])
        projected = self._add_buffer(key_count, matrix.shape[1])
        self._project_rows(projected, inputs, key_count, matrix)
        if first_query:
            queries = self._add_buffer(query_count, key_columns)
            self._project_rows(queries, get_view(inputs, first_query), query_count, layer.query)
        else:
            queries = get_view(projected, 0, value_columns + key_columns)
        keys = self._add_buffer(key_columns, key_count)
        vectors.emit_transpose(keys, get_view(projected, 0, value_columns), key_count, key_columns)
        scores = self._add_buffer(TILE_ROWS, key_count)
        # A head's last vector spills into the next head's columns, which are written after it.
        padded_columns = value_columns - value_width + vectors.round_up(value_width)
        hidden = self._add_buffer(query_count, padded_columns)

        def attend_from_rows(first_row: Index, row_count: int) -> None:
            for head, is_causal in enumerate(layer.causal):
                vectors.emit_product(
                    scores,
                    get_view(queries, first_row, head * key_width),
                    get_view(keys, head * key_width),
                    (row_count, key_width, key_count),
                )
                for row in range(row_count):
                    last_visible: Index = key_count - 1
                    if is_causal:
                        last_visible = self.builder.compute_index(first_row, 1, first_query + row)
                    vectors.emit_softmax(get_view(scores, row), key_count, last_visible)
                vectors.emit_product(
                    get_view(hidden, first_row, head * value_width),
                    scores,
                    get_view(projected, 0, head * value_width),
                    (row_count, key_count, value_width),
                )

        self.builder.emit_blocks(query_count, TILE_ROWS, attend_from_rows)
        self._add_to_stream(layer, hidden, rows.first_written)


class FramedDensePass(DensePass):
    """Emits a frame's embedding, the layers at `layer_rows`, and the frame's readouts."""

    def __init__(self, model: Model, frame: Frame, layer_rows: Sequence[LayerRows | None]) -> None:
        super().__init__(model, len(frame.roles))
        self._frame = frame
        self._decoder = Decoder(Algebra(self.builder), frame)
        self._tables: dict[tuple[str, int], Matrix] = {}
        # The supplied table has any length, so it comes after the weights. Its offset is a global
        # constant, because it is known only once all the weights have been added.
        self._supplied_offset = self.builder.compute_value(f"load i64, ptr @{SUPPLIED}")
        for group, rows in zip(frame.groups, frame.group_rows, strict=True):
            self._embed_group(group, self.vectors.get_view(self._stream, rows.start))
        self.emit_layers(layer_rows)
        last_row = self.vectors.get_view(self._stream, self._token_count - 1)
        for output in frame.outputs:
            if isinstance(output, Readout) and not encodes_own_index(output.codebook):
                value = self._match_code(output, last_row)
            else:
                value = self._decoder.decode_output(
                    output, partial(self._load_expression, last_row, 0)
                )
            self._decoder.store_output(output, value)

    def get_declarations(self) -> list[str]:
        """Return the module-level lines that the code needs."""
        offset = f"@{SUPPLIED} = private constant i64 {self.memory_plan.weight_count}"
        return [offset, *self.vectors.get_declarations()]

    def _embed_group(self, group: TokenGroup, rows: Matrix) -> None:
        vectors = self.vectors
        builder = self.builder
        lane_count = vectors.lane_count
        constant = self._add_weights(group.constant)
        tables = list(map(self._get_table, group.lookups))

        def embed_member(member: Index, _: int) -> None:
            columns = range(0, self._width, lane_count)
            sums = {column: vectors.load_vector(constant, 0, column) for column in columns}
            for table, lookup in zip(tables, group.lookups, strict=True):
                table_row = builder.compute_index(member, lookup.step, lookup.offset)
                if lookup.address is not None:
                    address = builder.compute_index(member, lookup.stride, lookup.address)
                    loaded_id = builder.load_element("%ids", "i64", address)
                    table_row = builder.compute_index(loaded_id, 1, table_row)
                first_column = lookup.slot.start - lookup.slot.start % lane_count
                for column in range(first_column, lookup.slot.stop, lane_count):
                    entry = vectors.load_vector(table, table_row, column - first_column)
                    sums[column] = vectors.apply_operation("fadd", sums[column], entry)
            for column, total in sums.items():
                vectors.store_vector(rows, member, column, total)
            for index, dimension in enumerate(self._frame.carried if group.carries else ()):
                carried = builder.load_element("%carry", "double", index)
                if vectors.scalar_type != "double":
                    carried = builder.compute_value(
                        f"fptrunc double {carried} to {vectors.scalar_type}"
                    )
                embedded = vectors.load_scalar(rows, member, dimension)
                total = builder.compute_value(f"fadd {vectors.scalar_type} {embedded}, {carried}")
                vectors.store_scalar(rows, member, dimension, total)

        builder.emit_blocks(group.size, 1, embed_member)

    def _get_table(self, lookup: Lookup) -> Matrix:
        """Return `lookup`'s table, shifted so that its vectors are aligned with the stream's."""
        vectors = self.vectors
        if lookup.table == SUPPLIED:  # its rows are whole tokens
            start = self.builder.get_element("%doubles", vectors.scalar_type, self._supplied_offset)
            return Matrix(start, vectors.round_up(self._width))
        shift = lookup.slot.start % vectors.lane_count
        if (lookup.table, shift) not in self._tables:
            shifted = np.pad(self._frame.tables[lookup.table], ((0, 0), (shift, 0)))
            self._tables[lookup.table, shift] = self._add_weights(shifted)
        return self._tables[lookup.table, shift]

    def _load_double(self, matrix: Matrix, row: Index, column: Index) -> str:
        name = self.vectors.load_scalar(matrix, row, column)
        if self.vectors.scalar_type == "double":
            return name
        return self.builder.compute_value(f"fpext float {name} to double")

    def _load_expression(self, matrix: Matrix, row: Index, column: Index) -> AffineExpression:
        return create_term(Variable(self._load_double(matrix, row, column), -np.inf, np.inf, False))

    def _match_code(self, readout: Readout, last_row: Matrix) -> str:
        """Emit `frame.match_code` for any codebook, and return the code's index."""
        vectors = self.vectors
        builder = self.builder
        code_count, width = readout.codebook.shape
        scores = self._add_buffer(1, code_count)
        codes = self._add_weights(readout.codebook.T)
        half_norms = self._add_weights((readout.codebook**2).sum(axis=1) / 2)
        slot = vectors.get_view(last_row, 0, readout.slot.start)

        def subtract_half_norm(total: str, row: Index, column: Index) -> str:
            return vectors.apply_operation(
                "fsub", total, vectors.load_vector(half_norms, row, column)
            )

        def update_best(index: Index, variables: list[str]) -> list[str]:
            best_score, best_index = variables
            score = self._load_double(scores, 0, index)
            is_better = builder.compute_value(f"fcmp ogt double {score}, {best_score}")
            return [
                builder.select_value(is_better, "double", score, best_score),
                builder.select_value(is_better, "i64", index, best_index),
            ]

        vectors.emit_product(scores, slot, codes, (1, width, code_count), subtract_half_norm)
        initial = [("double", format_double(-np.inf)), ("i64", "0")]
        _, best_index = builder.emit_for(code_count, initial, update_best)
        for dimension in range(width):
            actual = self._load_expression(slot, 0, dimension)
            expected = self._load_expression(codes, dimension, best_index)
            self._decoder.require_within(subtract(actual, expected), -TOLERANCE, TOLERANCE)
        return best_index
