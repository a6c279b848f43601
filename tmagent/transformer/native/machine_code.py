"""Compilation of LLVM IR to machine code for this processor."""

import weakref
from enum import IntEnum
from functools import lru_cache

import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

_MAX_OPTIMISED_CHARACTERS = 1_000_000  # on longer code, optimising takes longer than it saves


def get_vector_registers() -> tuple[int, int]:
    """Return the number of SIMD registers and their size in bytes. LLVM splits wider vectors."""
    return (32, 64) if llvm.get_host_cpu_features().get("avx512f") else (16, 32)


class Optimisation(IntEnum):
    """The level of LLVM's IR passes."""

    NONE = 0  # for loops that are already written with vectors, where the passes gain nothing
    QUICK = 1  # for sparse kernels, which run no faster after further passes
    FULL = 2  # also vectorises loops


class MachineCode:
    """The compiled form of the LLVM module `text`."""

    def __init__(self, text: str, optimisation: Optimisation) -> None:
        level = 2 if len(text) <= _MAX_OPTIMISED_CHARACTERS else 0
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        target = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
            cpu=llvm.get_host_cpu_name(),
            features=llvm.get_host_cpu_features().flatten(),
            opt=level,
        )
        context = llvm.create_context()  # the global context would keep every constant for ever
        module = llvm.parse_assembly(text, context)
        module.triple = target.triple
        module.data_layout = str(target.target_data)
        module.verify()
        if optimisation and level:
            _optimise_module(module, target, optimisation)
        self._engine = llvm.create_mcjit_compiler(module, target)
        # The garbage collector frees in any order, and the engine must go before its context.
        weakref.finalize(self, _close_engine, self._engine, context).atexit = False
        self._engine.finalize_object()

    def get_address(self, function_name: str) -> int:
        """Return a function's address, which is valid for as long as this object lives."""
        return int(self._engine.get_function_address(function_name))


@lru_cache(maxsize=64)  # many edits of the weights leave the text unchanged
def compile_module(text: str, optimisation: Optimisation) -> MachineCode:
    """Return `MachineCode(text, optimisation)`, reusing a recent result."""
    return MachineCode(text, optimisation)


def _optimise_module(
    module: llvm.ModuleRef, target: llvm.TargetMachine, optimisation: Optimisation
) -> None:
    options = llvm.create_pipeline_tuning_options(optimisation.value)
    options.loop_unrolling = options.loop_vectorization = optimisation == Optimisation.FULL
    if optimisation == Optimisation.QUICK:
        # First merge a kernel's branches with its caller's, and drop unused loads. The standard
        # passes would reuse those for later loads, which keeps their values in registers too long.
        with llvm.create_pass_builder(target, options) as builder:
            passes = llvm.create_new_module_pass_manager()
            passes.add_always_inliner_pass()
            passes.add_simplify_cfg_pass()
            passes.add_sroa_pass()
            passes.add_aggressive_dce_pass()
            passes.add_instruction_combine_pass()
            passes.add_jump_threading_pass()
            _run_passes(passes, module, builder)
    with llvm.create_pass_builder(target, options) as builder:
        _run_passes(builder.getModulePassManager(), module, builder)


def _run_passes(passes: NewPassManager, module: llvm.ModuleRef, builder: llvm.PassBuilder) -> None:
    passes.run(module, builder)
    NewPassManager._dispose(passes)  # its own `close` frees nothing
    passes.detach()


def _close_engine(engine: llvm.ExecutionEngine, context: llvm.ContextRef) -> None:
    engine.close()
    context.close()
