"""The protocol between the agent and the engine that computes its steps."""

from collections.abc import Callable
from typing import Any, override

import numpy as np

from tmagent.compiler.schema import Schema
from tmagent.errors import WeightsError
from tmagent.transformer.frame import DECODED, UNDECODABLE, Carry, Ids


class Engine:
    """The base class of engines. An engine reads a context from `ids` and writes the step there.

    A subclass defines `__call__` or `batch`, and inherits the other. The agent calls its engine
    once for each step. A status is 0 once the step is written, and 1 if the model's output is not
    a step.

    Attributes:
        name: What results and messages call the engine.
        schema: What `ids` mean, with methods to read and write them. `bind_schema` sets it.
        uses_program_weights: Whether the engine computes the program's own weights, so that an
            inspection of those weights shows what it does.
        machine_code: If set, a native kernel that the compiled loop calls instead of the engine.
    """

    name = "custom"
    schema: Schema
    uses_program_weights = False
    machine_code: Any = None

    def bind_schema(self, schema: Schema) -> None:
        """Set `self.schema`. This is called before the first forward pass of a run or a proof."""
        self.schema = schema

    def __call__(self, ids: Ids, carry: Carry) -> int:
        """Make one forward pass.

        Args:
            ids: [addresses], the context. The step is written to `schema.output_addresses`.
            carry: [2, carried]. With the paper's encoding, row 0 has the heads' position codes and
                row 1 receives those after the step. Otherwise it is empty.

        Returns:
            The status.
        """
        return int(self.batch(ids[None], carry[None])[0])

    def batch(self, ids: Ids, carry: Carry) -> Ids:
        """Make a forward pass on each of several contexts.

        Args:
            ids: [contexts, addresses], with a row as for `__call__` for each context.
            carry: [contexts, 2, carried], likewise.

        Returns:
            [contexts], the status of each.
        """
        if type(self).__call__ is Engine.__call__:
            raise TypeError(f"{type(self).__name__} defines neither __call__ nor batch")
        return np.array([self(*row) for row in zip(ids, carry, strict=True)])

    def prepare(self) -> None:
        """Do any slow work, such as compiling. This is called between steps, where Ctrl-C works."""

    def recover(self, status: int) -> bool:
        """Return whether a forward pass that failed with `status` should be made again."""
        return False

    def run_checked(self, ids: Ids, carry: Carry) -> int:
        """Make one forward pass, of which only a complete and valid step reaches `ids`.

        Raises:
            WeightsError: The status or the step is invalid.
        """
        output_addresses = self.schema.output_addresses
        scratch_ids = ids.copy()
        scratch_ids[output_addresses] = -1
        status = self(scratch_ids, carry)
        step = scratch_ids[output_addresses].tolist()
        self.validate_step(status, step)
        ids[output_addresses] = step
        return status

    def validate_step(self, status: object, step: list[int]) -> None:
        """Raise `WeightsError` if `status` is unknown, or a decoded `step` has an id out of range.

        `step` has an id for each of `schema.fields`.
        """
        if status not in (DECODED, UNDECODABLE):
            hint = "return 0 once the step is written, or 1 if there is none"
            raise WeightsError(f"the {self.name} engine returned {status!r}", hint=hint)
        rule_applies = step[0]
        if status != DECODED or not rule_applies:
            return
        for field, value_id in zip(self.schema.fields, step, strict=False):
            if not 0 <= value_id < len(field.values):
                hint = f"write an id from 0 to {len(field.values) - 1} to ids[{field.address}]"
                raise WeightsError(f"the {self.name} engine gave no valid {field.name}", hint=hint)


class FunctionEngine(Engine):
    """The engine for a `function(ids, carry)` that returns the status."""

    def __init__(self, function: Callable[[Ids, Carry], int]) -> None:
        self._function = function
        self.name = getattr(function, "name", self.name)

    @override
    def __call__(self, ids: Ids, carry: Carry) -> int:
        return self._function(ids, carry)
