"""Comparing the steps that engines take on given contexts with the expected steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tmagent.compiler.schema import Schema
from tmagent.engines.engine import Engine
from tmagent.errors import WeightsError
from tmagent.machine.model import Rule
from tmagent.transformer.frame import DECODED, TOLERANCE, Ids
from tmagent.verification.contexts import ContextBatch

_MAX_DRIFT = 2.0**-48  # of a carried position from its code, in one step

# Each field's value, or None if it does not decode. Where no rule applies there is only `applies`.
type NamedStep = dict[str, str | None]


@dataclass(frozen=True)
class Counterexample:
    """A context on which an engine takes a wrong step.

    Attributes:
        number: The context's number among those that were checked, from 1.
        state: The current state.
        read: The symbol under each head.
        left: The symbol left of each head.
        right: The symbol right of each head.
        written: Whether the first tape's left and right cells are written.
        rule_token: The row of `rule_tokens` that was retrieved, if any.
        rule: The rule that this token encodes.
        policy: `six`, `fixed` or `lazy`.
        engine: The engine's name.
        expected: The reference interpreter's step, by field.
        got: The engine's step, by field.
        problem: What is wrong with it.
    """

    number: int
    state: str
    read: tuple[str, ...]
    left: tuple[str, ...]
    right: tuple[str, ...]
    written: tuple[bool, bool]
    rule_token: int | None
    rule: Rule | None
    policy: str
    engine: str
    expected: NamedStep
    got: NamedStep
    problem: str


class _Outcome(NamedTuple):
    """What one engine did with a batch."""

    ids: Ids  # [contexts, addresses], with the engine's steps
    is_decoded: NDArray[np.bool_]  # [contexts]
    is_field_wrong: NDArray[np.bool_]  # [contexts, fields]
    is_wrong: NDArray[np.bool_]  # [contexts]


class ContextChecker:
    """Counts the contexts, and the fields of their steps, on which every engine is correct."""

    def __init__(self) -> None:
        self.context_count = 0
        self.correct_count = 0
        self.correct_count_by_field: dict[str, int] = {}
        self.retrieved_tokens: set[int] = set()
        self.counterexample: Counterexample | None = None  # the first

    def check_batch(self, engines: Sequence[Engine], batch: ContextBatch) -> None:
        """Run each of `engines` on `batch`, and add the results to the counts."""
        schema = engines[0].schema
        is_wrong = np.zeros(len(batch.ids), bool)
        is_field_wrong = np.zeros((len(batch.ids), len(schema.fields)), bool)
        for engine in engines:
            outcome = _run_engine(engine, batch)
            rows = np.flatnonzero(outcome.is_wrong & ~is_wrong)
            is_wrong[rows] = True
            is_field_wrong[rows] = outcome.is_field_wrong[rows]
            if len(rows) and not self.counterexample:
                row = int(rows[0])
                self.counterexample = _build_counterexample(
                    self.context_count + row + 1,
                    engine,
                    expected_ids=batch.ids[row],
                    actual_ids=outcome.ids[row],
                    is_decoded=outcome.is_decoded[row],
                )
        self.context_count += len(is_wrong)
        self.correct_count += int((~is_wrong).sum())
        counts = self.correct_count_by_field
        for field, count in zip(schema.fields, (~is_field_wrong).sum(axis=0).tolist(), strict=True):
            counts[field.name] = counts.get(field.name, 0) + count
        self.retrieved_tokens.update(np.unique(schema.parts(batch.ids).rule).tolist())


def _run_engine(engine: Engine, batch: ContextBatch) -> _Outcome:
    schema = engine.schema
    ids = batch.ids.copy()
    carry = batch.carry.copy()
    ids[:, schema.output_addresses] = -1  # the engine must not see the expected steps
    carry[:, 1] = 0
    statuses = np.asarray(engine.batch(ids, carry))
    if statuses.shape != (len(ids),):
        raise WeightsError(f"the {engine.name} engine's batch must give a status for each context")
    steps = ids[:, schema.output_addresses]
    is_decoded = statuses == DECODED
    is_field_wrong = steps != batch.ids[:, schema.output_addresses]
    applies = schema.parts(batch.ids).applies == 1
    # Where no rule applies the other fields are unused, but a run still needs them to decode.
    is_field_wrong[~applies, 1:] = (steps[~applies, 1:] < 0) & ~is_decoded[~applies, None]
    is_wrong = ~is_decoded | is_field_wrong.any(axis=1)
    if not engine.uses_program_weights:
        for row in np.flatnonzero(is_wrong):
            engine.validate_step(statuses.item(row), steps[row].tolist())
    # A custom engine need not carry a position, but a position that it carries must be correct.
    has_position = applies & (engine.uses_program_weights | carry[:, 1].any(axis=1))
    is_position_correct = (abs(carry[:, 1] - batch.carry[:, 1]) <= _MAX_DRIFT).all(axis=1)
    is_wrong |= has_position & ~is_position_correct
    return _Outcome(ids, is_decoded, is_field_wrong, is_wrong)


def _build_counterexample(
    number: int, engine: Engine, expected_ids: Ids, actual_ids: Ids, is_decoded: bool
) -> Counterexample:
    schema = engine.schema
    context = schema.context(expected_ids)
    views = schema.parts(expected_ids)
    expected = _decode_step(schema, expected_ids, is_decoded=True)
    actual = _decode_step(schema, actual_ids, is_decoded)
    undecoded_fields = [field for field, value in actual.items() if value is None]
    if engine.uses_program_weights and undecoded_fields:
        problem = f"{undecoded_fields[0]} is not within {TOLERANCE} of any code"
    elif expected == actual:
        problem = "the position that the step carries on is not the head's new cell"
    else:
        problem = "the step is not the machine's" if is_decoded else "the engine gave no step"

    def get_symbols(displacement: int) -> tuple[str, ...]:
        windows = zip(context.cells, views.offset, strict=True)
        return tuple(cells[offset + displacement] for cells, offset in windows)

    first_head = views.offset[0]
    return Counterexample(
        number=number,
        state=context.state,
        read=get_symbols(0),
        left=get_symbols(-1),
        right=get_symbols(1),
        written=(context.written[0][first_head - 1], context.written[0][first_head + 1]),
        rule_token=int(views.rule) - 1 if views.rule else None,
        rule=context.rule,
        policy=schema.policy,
        engine=engine.name,
        expected=expected,
        got=actual,
        problem=problem,
    )


def _decode_step(schema: Schema, ids: Ids, is_decoded: bool) -> NamedStep:
    step = {
        name: values[ids[address]] if 0 <= ids[address] < len(values) else None
        for name, address, values in schema.fields
    }
    return {"applies": "no"} if is_decoded and step["applies"] == "no" else step
