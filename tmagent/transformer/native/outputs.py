"""The body of a sparse kernel: evaluate each output symbolically, splitting into cases as needed.

A head's winner is copied without an exp or a division once every other token's weight is known to
underflow to 0, which gives the full softmax's result. Otherwise the kernel jumps to `unsaturated`.

If the frame has stages, the first path that reaches their outputs jumps to `staged` instead, and
each stage becomes a function of its own. The caller can then use a stage's outputs before the next
ones are computed, so that few values are live at once. A stage has no checks that could fail.
"""

from collections.abc import Sequence
from functools import reduce

from tmagent.transformer.frame import Frame, Output, Stage
from tmagent.transformer.native.algebra import Algebra
from tmagent.transformer.native.decoding import Decoder, encodes_own_index, get_output_type
from tmagent.transformer.native.evaluation import CaseSplit, Evaluation
from tmagent.transformer.native.expressions import Variable, create_term
from tmagent.transformer.native.ir_builder import IrBuilder, NeedsBranchError, UnsupportedError

# The number of copies of the later outputs' code that branches may make. With many outputs, more
# copies are no faster, and in a long context they are slow to compile.
_MAX_PATHS = 8
_MAX_PATHS_FOR_MANY_OUTPUTS = 2
_MANY_OUTPUTS = 6
_MAX_STAGE_LINES = 500


def emit_outputs(evaluation: Evaluation, frame: Frame) -> list[Algebra]:
    """Emit the code that decodes and stores `frame`'s outputs, and return that of any stages."""
    if not all(encodes_own_index(readout.codebook) for readout in frame.readouts):
        raise UnsupportedError("some codes are neither one-hot nor binary")
    path_count = _MAX_PATHS if len(frame.readouts) < _MANY_OUTPUTS else _MAX_PATHS_FOR_MANY_OUTPUTS
    emitter = _OutputEmitter(evaluation, frame)
    emitter.emit_outputs(frame.outputs, path_count)
    return emitter.stages


class _OutputEmitter:
    def __init__(self, evaluation: Evaluation, frame: Frame) -> None:
        self._evaluation = evaluation
        self._algebra = evaluation.algebra
        self._builder = evaluation.builder
        self._decoder = Decoder(evaluation.algebra, frame)
        self._frame = frame
        self._staged_output_count = sum(len(stage.addresses) for stage in frame.stages)
        self._may_use_stages = not frame.carried and not evaluation.has_large_groups
        self.stages: list[Algebra] = []

    def emit_outputs(self, outputs: Sequence[Output], path_count: int) -> None:
        """Store each of `outputs`, emitting its code at most `path_count` times."""
        for index, output in enumerate(outputs):
            if len(outputs) - index == self._staged_output_count and self._try_stages():
                self._builder.emit_jump("staged", self._builder.create_label())
                return
            split = self._try_straight_line(output)
            if split is None:
                continue
            # Each case gets its own copy of all the remaining outputs, which can then use the
            # case's assumptions. Once the copies are used up, the cases rejoin after this output.
            if paths_per_case := path_count // len(split.cases):
                self._emit_branches(split, outputs[index:], paths_per_case)
                return
            self._emit_branches(split, [output], 1)

    def _try_stages(self) -> bool:
        """On the first call, fill `stages` if every stage has a frequent case and cannot fail."""
        if not self._may_use_stages:
            return False
        self._may_use_stages = False
        stages = []
        for stage in self._frame.stages:
            algebra = Algebra(IrBuilder(_MAX_STAGE_LINES))
            emitter = _OutputEmitter(self._evaluation.create_fork(algebra), self._frame)
            try:
                if not emitter._emit_stage(stage):
                    return False
            except UnsupportedError:
                return False
            stages.append(algebra)
        self.stages = stages
        return True

    def _emit_stage(self, stage: Stage) -> bool:
        """Emit the frequent case of `stage` and the general one. Return whether that succeeded."""
        builder = self._builder
        self._may_use_stages = False
        gate_values: dict[Variable, int] = {}
        for dimension, value in stage.frequent_entries:
            entry = self._evaluation.get_supplied_entry(dimension)
            bits = [bit for bit in entry.terms if bit.is_bit and entry == create_term(bit)]
            if not bits:
                return False
            gate_values[bits[0]] = int(value)
        outputs = [each for each in self._frame.readouts if each.address in stage.addresses]
        general_label = builder.create_label()
        end_label = builder.create_label()
        builder.require_condition(
            self._algebra.emit_bits_equal(gate_values), general_label, is_likely=False
        )
        for case_values, next_label in ((gate_values, general_label), ({}, end_label)):
            with builder.open_scope():
                self._evaluation.add_assumptions(case_values)
                self.emit_outputs(outputs, 1)
            builder.emit_jump(end_label, next_label)
        return not any("%undecodable" in line or "%unsaturated" in line for line in builder.lines)

    def _try_straight_line(self, output: Output) -> CaseSplit | None:
        """Store `output` without branching, or return the case split that needs a branch.

        Gates, such as the direction of a move, vary unpredictably from pass to pass. Unless a case
        involves a search, computing all cases and selecting one is faster than a branch.
        """
        try:
            value = self._decoder.decode_output(output, self._evaluation.get_output)
        except CaseSplit as split:
            if not split.is_on_gate:
                return split
            roll_back = self._builder.create_checkpoint()
            try:
                value = self._select_case(split, output)
            except NeedsBranchError:
                roll_back()
                return split
        self._decoder.store_output(output, value)
        return None

    def _select_case(self, split: CaseSplit, output: Output) -> str:
        """Decode `output` in every case of `split`, and return the value of the case that holds."""
        builder = self._builder
        tests = []
        values = []
        for assumptions, conditions in split.cases:
            test = reduce(
                lambda left, right: builder.select_value(left, "i1", right, "false"),
                [self._algebra.emit_at_least(condition, 0) for condition in conditions],
            )
            tests.append(test)
            with builder.open_guard(test):
                self._evaluation.add_assumptions(assumptions)
                try:
                    values.append(self._decoder.decode_output(output, self._evaluation.get_output))
                except CaseSplit as inner_split:
                    values.append(self._select_case(inner_split, output))
        if not split.is_on_gate:
            any_holds = reduce(
                lambda left, right: builder.select_value(left, "i1", "true", right), tests
            )
            builder.require_condition(any_holds, "unsaturated")
        result = values[-1]
        for test, value in zip(tests[:-1], values[:-1], strict=True):
            result = builder.select_value(test, get_output_type(output), value, result)
        return result

    def _emit_branches(self, split: CaseSplit, outputs: Sequence[Output], path_count: int) -> None:
        builder = self._builder
        end_label = builder.create_label()
        for assumptions, conditions in split.cases:
            next_case_label = builder.create_label()
            with builder.open_scope():
                for condition in conditions:
                    test = self._algebra.emit_at_least(condition, 0)
                    builder.require_condition(test, next_case_label, is_likely=False)
                self._evaluation.add_assumptions(assumptions)
                self.emit_outputs(outputs, path_count)
            builder.emit_jump(end_label, next_case_label)
        builder.emit_jump("unsaturated", end_label)
