"""Compiled kernels, shared by all uses of one model and frame whose supplied tables are alike."""

import ctypes
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from string import Template
from threading import RLock
from typing import Any, NamedTuple, override
from weakref import WeakKeyDictionary

import numpy as np

from tmagent.transformer.forward import forward
from tmagent.transformer.frame import DECODED, STAGED, SUPPLIED, UNDECODABLE, Carry, Frame, Ids
from tmagent.transformer.model import Floats, Model
from tmagent.transformer.native import search
from tmagent.transformer.native.algebra import Algebra
from tmagent.transformer.native.dense import DensePass, FramedDensePass, MemoryPlan
from tmagent.transformer.native.evaluation import Evaluation
from tmagent.transformer.native.ir_builder import IrBuilder, UnsupportedError
from tmagent.transformer.native.machine_code import MachineCode, Optimisation, compile_module
from tmagent.transformer.native.outputs import emit_outputs
from tmagent.transformer.native.ranges import LayerRows, RangeAnalysis
from tmagent.transformer.native.tables import (
    KernelMemory,
    PackedTable,
    TableFormat,
    TableReader,
    pack_tables,
)

UNSATURATED = 2  # a sparse kernel met a softmax in which more than one token may have weight

_MAX_SPARSE_LINES = 80_000
_MAX_INLINED_LINES = 10_000  # in a longer kernel the cost of a call is negligible
_RUN_BATCH_TYPE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5, *[ctypes.c_int64] * 3)
_PARAMETERS = "ptr noalias %ids, ptr noalias %carry, ptr noalias %words, ptr noalias %doubles"
_ARGUMENTS = "ptr %ids, ptr %carry, ptr %words, ptr %doubles"
_STAGE_TEMPLATE = Template(f"""
define private i64 @stage$number({_PARAMETERS}) alwaysinline nounwind {{
  entry:
$body
  ret i64 {DECODED}
}}""")
_KERNEL_TEMPLATE = Template(f"""$declarations
declare i64 @llvm.ctpop.i64(i64)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
$stages

define private void @update_indexes({_ARGUMENTS}) alwaysinline {{
  entry:
$index_update
  ret void
}}

define private i64 @begin_pass({_PARAMETERS})
alwaysinline nounwind "min-legal-vector-width"="512" {{
  entry: call void @update_indexes({_ARGUMENTS})
$body
  ret i64 {DECODED}
  undecodable: ret i64 {UNDECODABLE}
  unsaturated: ret i64 {UNSATURATED}
  staged: ret i64 {STAGED}
}}

define $linkage i64 @kernel({_PARAMETERS}) $attributes nounwind {{
  entry: %status = call i64 @begin_pass({_ARGUMENTS})
  %is_staged = icmp eq i64 %status, {STAGED}
  br i1 %is_staged, label %stages, label %end
  end: ret i64 %status
  stages:
$stage_calls
  ret i64 {DECODED}
}}""")
_RUN_BATCH_IR = """
define void @run_batch(ptr %ids, ptr %carry, ptr %words, ptr %doubles, ptr %statuses,
                       i64 %row_count, i64 %ids_stride, i64 %carry_stride) nounwind {
  entry: br label %loop
  loop: %row = phi i64 [0, %entry], [%next_row, %loop]
  %ids_offset = mul i64 %row, %ids_stride
  %carry_offset = mul i64 %row, %carry_stride
  %row_ids = getelementptr i8, ptr %ids, i64 %ids_offset
  %row_carry = getelementptr i8, ptr %carry, i64 %carry_offset
  %row_status = getelementptr i64, ptr %statuses, i64 %row
  %status = call i64 @kernel(ptr %row_ids, ptr %row_carry, ptr %words, ptr %doubles)
  store i64 %status, ptr %row_status
  %next_row = add i64 %row, 1
  %has_more = icmp slt i64 %next_row, %row_count
  br i1 %has_more, label %loop, label %end
  end: ret void
}"""


@dataclass(frozen=True)
class KernelPart:
    """A function in the module `text`, which compiled code calls like a kernel, and inlines."""

    text: str
    name: str


class Kernel:
    """The LLVM function `kernel(ids, carry, words, doubles)`, which returns an engine's status.

    Attributes:
        stages: What compiled code calls after `begin_pass` returns `STAGED`; see `frame.Stage`.
    """

    _OPTIMISATION = Optimisation.NONE

    def __init__(
        self,
        body: IrBuilder,
        declarations: Sequence[str] = (),
        index_update: Sequence[str] = (),
        stages: Sequence[IrBuilder] = (),
    ) -> None:
        self._sections = {
            "declarations": "\n".join(declarations),
            "index_update": "\n".join(index_update),
            "body": "\n".join(body.lines),
            "stages": "".join(
                _STAGE_TEMPLATE.substitute(number=number, body="\n".join(stage.lines))
                for number, stage in enumerate(stages)
            ),
            "stage_calls": "\n".join(
                f"call i64 @stage{number}({_ARGUMENTS})" for number in range(len(stages))
            ),
        }
        self._inlined_beginning: KernelPart | None = None
        self.stages: tuple[KernelPart, ...] = ()
        if self._OPTIMISATION and len(body.lines) <= _MAX_INLINED_LINES:
            inline_text = _KERNEL_TEMPLATE.substitute(
                self._sections, linkage="private", attributes="alwaysinline"
            )
            self._inlined_beginning = KernelPart(inline_text, "begin_pass")
            self.stages = tuple(
                KernelPart(inline_text, f"stage{number}") for number in range(len(stages))
            )
        else:
            _ = self.address  # compile now, where the caller expects slow work

    @property
    def begin_pass(self) -> Kernel | KernelPart:
        """What compiled code calls: a function to inline, or else this kernel by its `address`."""
        return self._inlined_beginning or self

    @cached_property
    def address(self) -> int:
        """The address of the compiled function, which is valid while this object lives."""
        return self._machine_code.get_address("kernel")

    @cached_property
    def run_batch(self) -> ctypes._CFunctionType:
        """A compiled loop over the kernel; see `NativeEngine.run_batch`."""
        return _RUN_BATCH_TYPE(self._machine_code.get_address("run_batch"))

    def allocate_memory(self, supplied: Floats) -> KernelMemory | None:
        """Return memory for use by one thread, or None if the kernel cannot run on `supplied`."""
        raise NotImplementedError

    @cached_property
    def _machine_code(self) -> MachineCode:
        text = _KERNEL_TEMPLATE.substitute(self._sections, linkage="", attributes="noinline")
        return compile_module(text + _RUN_BATCH_IR, self._OPTIMISATION)


class SparseKernel(Kernel):
    """Computes only what the outputs depend on, for weights whose sums are exact or in float64."""

    _OPTIMISATION = Optimisation.QUICK

    def __init__(self, model: Model, frame: Frame, supplied: Floats) -> None:
        if sum(map(np.count_nonzero, model.tensors().values())) > model.parameter_count / 2:
            raise UnsupportedError("they are dense")
        slot_starts = [slot.start for slot in model.layout.values()]
        self._format = TableFormat(np.vstack([frame.typical_rows, supplied]), slot_starts)
        # This refuses weights that may overflow.
        RangeAnalysis(model, frame, np.array([self._format.low, self._format.high]))
        tables, self._fixed_memory = pack_tables(frame.tables, search.HEADER_SIZE)
        tables[SUPPLIED] = TableReader(self._format, supplied, self._fixed_memory, is_supplied=True)
        # Packing a large table takes longer than a short run, so this one is kept for reuse.
        self._own_supplied = weakref.ref(supplied)
        self._own_table = tables[SUPPLIED].packed
        index_offsets: dict[search.KeyIndex, int] = {}
        body, index_update = (
            Evaluation(Algebra(IrBuilder(_MAX_SPARSE_LINES)), model, frame, tables, index_offsets)
            for _ in range(2)
        )
        stages = emit_outputs(body, frame)
        if index_offsets:
            index_update.search.update_indexes(index_update.get_indexed_key)
        self._index_word_count = sum(index.word_count for index in index_offsets)
        algebras = body.algebra, index_update.algebra, *stages
        self._invariants = {each for algebra in algebras for each in algebra.invariants.assumed}
        super().__init__(
            body.builder,
            index_update=index_update.builder.lines,
            stages=[stage.builder for stage in stages],
        )

    @override
    def allocate_memory(self, supplied: Floats) -> KernelMemory | None:
        table: PackedTable | None = self._own_table
        if supplied is not self._own_supplied() or supplied.flags.writeable:
            table = self._format.pack_table(supplied)
        if table is None or not all(each.holds_for(table.words) for each in self._invariants):
            return None
        words, doubles = table.append_to(self._fixed_memory)
        if self._index_word_count:
            words[[search.UNCHANGED_COUNT, search.FILLED_COUNT]] = -1
            words[search.FIRST_INDEX_WORD] = len(words)
            words = np.pad(words, (0, self._index_word_count))
        return KernelMemory(words, doubles)


class DenseKernel(Kernel):
    """Computes the matrix products and the full softmax, on vector instructions."""

    def __init__(self, model: Model, frame: Frame, supplied: Floats) -> None:
        sample = np.vstack([frame.typical_rows, supplied])
        layer_rows = RangeAnalysis(model, frame, sample).find_needed_rows()
        dense_pass = FramedDensePass(model, frame, layer_rows)
        self._low = sample.min(axis=0)
        self._high = sample.max(axis=0)
        self._memory_plan = dense_pass.memory_plan
        super().__init__(dense_pass.builder, dense_pass.get_declarations())

    @override
    def allocate_memory(self, supplied: Floats) -> KernelMemory | None:
        is_in_range = ((self._low <= supplied) & (supplied <= self._high)).all()
        return self._memory_plan.allocate_memory(supplied) if is_in_range else None


# By model, frame and `saturated`. An engine that holds a kernel also keeps it alive.
_kernels: WeakKeyDictionary[Model, WeakKeyDictionary[Frame, dict[bool, list[Kernel]]]]
_kernels = WeakKeyDictionary()
_compilation_lock = RLock()


class NativeEngine(NamedTuple):
    """A kernel with its memory. Compiled code, such as the agent's loop, can call it directly."""

    kernel: Kernel
    memory: KernelMemory

    def set_growing_group(self, frame: Frame, role: str) -> None:
        """Name the group of tokens that the caller fills in order; see `search.GROWING_GROUP`."""
        roles = [group.role for group in frame.groups]
        self.memory.words[search.GROWING_GROUP] = roles.index(role) if role in roles else -1

    def set_growth_range(self, unchanged_count: int, filled_count: int) -> None:
        """Let the next pass index only the growing group's new members.

        Args:
            unchanged_count: How many members the last pass saw, or -1 if any token may differ.
            filled_count: How many members are in use now.
        """
        self.memory.words[search.UNCHANGED_COUNT] = unchanged_count
        self.memory.words[search.FILLED_COUNT] = filled_count

    def call_function(self, function: Any, ids: Ids, carry: Carry) -> int:
        """Run the kernel's `begin_pass` or one of its `stages`. Only compiled code can do this."""
        status: int = function(ids, carry, self.memory.words, self.memory.doubles)
        return status

    def run_batch(self, ids: Ids, carry: Carry) -> Ids:
        """Run one pass for each row of `ids` [contexts, addresses] in place, and return statuses.

        `carry` is [contexts, 2, carried], or [2, carried] for all of them.
        """
        assert ids.flags.c_contiguous and carry.flags.c_contiguous
        statuses = np.empty(len(ids), np.int64)
        if len(ids):
            pointers = [array.ctypes.data for array in (ids, carry, *self.memory, statuses)]
            carry_stride = carry.strides[0] if carry.ndim == 3 else 0
            self.kernel.run_batch(*pointers, len(ids), ids.strides[0], carry_stride)
        return statuses


def create_native_engine(
    model: Model, frame: Frame, supplied: Floats, saturated: bool = True
) -> NativeEngine:
    """Return an engine for these weights, compiling a kernel unless a suitable one exists.

    Args:
        model: The weights.
        frame: The embedding and the readouts.
        supplied: [entries, d]. The frame's supplied table.
        saturated: Whether to prefer a sparse kernel. That may return `UNSATURATED`, after which
            the caller needs an engine with `saturated=False`.

    Raises:
        UnsupportedError: Only numpy can run these weights.
    """
    with _compilation_lock:
        by_frame = _kernels.setdefault(model, WeakKeyDictionary())
        kernels = by_frame.setdefault(frame, {True: [], False: []})[saturated]
        for kernel in kernels:
            if (memory := kernel.allocate_memory(supplied)) is not None:
                return NativeEngine(kernel, memory)
        try:
            kernel = (SparseKernel if saturated else DenseKernel)(model, frame, supplied)
        except UnsupportedError:
            if not saturated:
                raise
            kernel = create_native_engine(model, frame, supplied, saturated=False).kernel
        kernels.append(kernel)
        memory = kernel.allocate_memory(supplied)
        assert memory is not None
        return NativeEngine(kernel, memory)


def run_native_forward(model: Model, context: Floats) -> Floats:  # [tokens, d] in and out
    """Return `forward(model, context)` from a dense kernel, compiled once per context length."""
    try:
        with _compilation_lock:
            kernel, memory_plan = _compile_full_pass(model, len(context))
    except UnsupportedError:
        return forward(model, context)
    engine = NativeEngine(kernel, memory_plan.allocate_memory())
    stream = memory_plan.get_stream(engine.memory, *context.shape)
    stream[...] = context
    engine.run_batch(np.zeros((1, 0), np.int64), np.zeros((2, 0)))
    # The kernel skips some zero weights, which in numpy would propagate an infinity.
    return stream.copy() if np.isfinite(stream).all() else forward(model, context)


@lru_cache(maxsize=8)
def _compile_full_pass(model: Model, token_count: int) -> tuple[Kernel, MemoryPlan]:
    dense_pass = DensePass(model, token_count)
    dense_pass.emit_layers([LayerRows(0, 0)] * len(model.layers))
    return Kernel(dense_pass.builder, dense_pass.vectors.get_declarations()), dense_pass.memory_plan
