"""The engine that computes a program's own weights, in numpy or as a native kernel."""

import time
from functools import cached_property
from typing import TYPE_CHECKING, override
from weakref import WeakKeyDictionary

import numpy as np

from tmagent.compiler.schema import Schema
from tmagent.engines.engine import Engine
from tmagent.engines.spec import Backend
from tmagent.errors import warn
from tmagent.transformer.frame import UNDECODABLE, Carry, Ids
from tmagent.transformer.model import Model
from tmagent.transformer.on_demand import compute_last_row

if TYPE_CHECKING:
    from tmagent.transformer.native.kernel import NativeEngine

# Loading LLVM and compiling take longer than this, so `auto` first spends it on a model in numpy.
_JIT_THRESHOLD_SECONDS = 0.05
# A longer pause resets that time, since a caller that pauses between steps needs no speed.
_MAX_IDLE_SECONDS = 0.02
_numpy_seconds: WeakKeyDictionary[Model, float] = WeakKeyDictionary()


class CompiledWeightsEngine(Engine):
    """The engine for the backends `numpy`, `native` and `auto`.

    A native run begins on the saturated kernel, which expects one clear winner in each softmax.
    Where there is none, the kernel with the full softmax takes over: for the rest of a run, or for
    those rows of a batch.

    Attributes:
        falls_back: Whether `batch` uses the full softmax. If not, a row with no clear winner fails.
    """

    uses_program_weights = True
    falls_back = True
    machine_code: NativeEngine | None = None
    _last_numpy_time = 0.0  # when the latest numpy pass of any instance ended

    def __init__(self, backend: Backend | str) -> None:
        self._backend = Backend(backend)
        self.name = "native" if backend == Backend.NATIVE else "numpy"
        self._may_compile = backend != Backend.NUMPY  # until the first attempt

    @override
    def __call__(self, ids: Ids, carry: Carry) -> int:
        if self.machine_code is not None:
            return super().__call__(ids, carry)
        schema = self.schema
        model = schema.network.model
        start_time = time.perf_counter()
        status = int(schema.decode(compute_last_row(model, schema.embed(ids, carry)), ids, carry))
        end_time = time.perf_counter()
        was_idle = start_time - CompiledWeightsEngine._last_numpy_time >= _MAX_IDLE_SECONDS
        earlier_seconds = 0 if was_idle else _numpy_seconds.get(model, 0)
        _numpy_seconds[model] = earlier_seconds + end_time - start_time
        CompiledWeightsEngine._last_numpy_time = end_time
        return status

    @override
    def batch(self, ids: Ids, carry: Carry) -> Ids:
        self.prepare()
        if self.machine_code is None:
            return super().batch(ids, carry)
        statuses = self.machine_code.run_batch(ids, carry)
        unsaturated_rows = np.flatnonzero(statuses > UNDECODABLE)
        if self.falls_back and len(unsaturated_rows):
            retry_ids = ids[unsaturated_rows]
            retry_carry = carry[unsaturated_rows]
            statuses[unsaturated_rows] = self._full_softmax_engine.batch(retry_ids, retry_carry)
            ids[unsaturated_rows] = retry_ids
            carry[unsaturated_rows] = retry_carry
        return statuses

    @override
    def prepare(self) -> None:
        if not self._may_compile:
            return
        numpy_seconds = _numpy_seconds.get(self.schema.network.model, 0)
        if self._backend == Backend.NATIVE or numpy_seconds > _JIT_THRESHOLD_SECONDS:
            self._switch_kernel(saturated=True)

    @override
    def recover(self, status: int) -> bool:
        is_unsaturated = status > UNDECODABLE
        if is_unsaturated:
            self._switch_kernel(saturated=False)
        return is_unsaturated

    @cached_property
    def _full_softmax_engine(self) -> CompiledWeightsEngine:
        return _create_kernel_engine(self.schema, saturated=False)

    def _switch_kernel(self, saturated: bool) -> None:
        if reason := self._compile_kernel(saturated):
            warn(f"these weights run on the slower numpy engine, since {reason}")

    def _compile_kernel(self, saturated: bool) -> str | None:
        """Switch to a native kernel. If none supports these weights, use numpy and return why."""
        from tmagent.transformer.native.ir_builder import UnsupportedError
        from tmagent.transformer.native.kernel import create_native_engine

        schema = self.schema
        model = schema.network.framed_model
        native = reason = None
        try:
            native = create_native_engine(model, schema.frame, schema.tokens, saturated)
        except UnsupportedError as error:
            reason = str(error)
        else:
            native.set_growing_group(schema.frame, "history")
        self.machine_code = native
        self.name = "numpy" if native is None else "native"
        self._may_compile = False
        return reason


def create_kernel_engines(schema: Schema, saturated_only: bool = False) -> list[Engine]:
    """Return an engine, bound to `schema`, for each native kernel that a run may use.

    Args:
        schema: The schema of the weights.
        saturated_only: Whether to return only the saturated kernel, with no fallback. Compiled
            weights always have a clear winner, which a proof on this engine also shows.
    """
    saturated_engine = _create_kernel_engine(schema, saturated=True)
    saturated_engine.falls_back = not saturated_only
    engines = [saturated_engine]
    if not saturated_only:
        engines.append(_create_kernel_engine(schema, saturated=False))
    by_kernel = {engine.machine_code.kernel: engine for engine in engines if engine.machine_code}
    return list(by_kernel.values())


def _create_kernel_engine(schema: Schema, saturated: bool) -> CompiledWeightsEngine:
    engine = CompiledWeightsEngine(Backend.NATIVE)
    engine.bind_schema(schema)
    engine._compile_kernel(saturated)
    return engine
