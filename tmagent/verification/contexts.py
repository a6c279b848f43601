"""The contexts that an agent can encounter, with the step that is expected for each.

They are the contexts that satisfy this invariant: the state and the symbols read are the
machine's, every stored cell holds its true symbol, and an unwritten cell left of a head is blank.
It holds at step 0 and after an oracle's answer, and a correct step preserves it.
"""

import math
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tmagent.compiler.cells import pack_unwritten_cell, pack_written_cell, unpack_symbol
from tmagent.compiler.program import Program
from tmagent.compiler.rules import ANY
from tmagent.compiler.schema import Action, Context, IdViews
from tmagent.machine.model import MOVES, Machine
from tmagent.transformer.frame import Carry, Ids
from tmagent.verification.reference_steps import ReferenceSteps
from tmagent.verification.retrieval import RuleRetrieval

_EXAMPLE_BATCH_SIZE = 4096


class ContextBatch(NamedTuple):
    """Contexts with their expected steps.

    Where no rule applies, the expected step keeps the state and the symbols, and no head moves.
    """

    ids: Ids  # [contexts, addresses], with the expected step where an engine writes its own
    carry: Carry  # [contexts, 2, carried]: the input positions, and the expected output positions


class ContextSpace:
    """All contexts of a program under one policy. Each has coordinates below `shape`.

    A context is an array of ids (see `IdViews`). Some ids are free, such as the state and the
    cells, and the rest follow from those. The coordinates number the values of the free ids. With
    six tokens, they are the state and then each tape's left, read and right cell.

    Attributes:
        program: The program.
        schema: Its schema under the policy.
        alphabets: The ids of the symbols that each tape can hold.
        state_count: The number of states that a context can be in. They have the lowest ids.
        count: The number of contexts.
        shape: The number of values of each coordinate. Under the fixed policy, some points below
            `shape` are not contexts, so `count` can be less than its product.
        is_enumerable: Whether `iter_batches` yields all `count` contexts.
    """

    is_enumerable = True

    def __init__(self, program: Program, policy: str | None = None) -> None:
        schema = program.schema(policy)
        self.program = program
        self.schema = schema
        self.alphabets = self._get_alphabets()
        self.state_count = len(program.states) - len(program.machine.final_states)
        self._targeted_rules = program.rules
        # A cell's coordinate is an index into its tape's array. Only the first tape's tokens show
        # whether a cell is written, and left of the head the only unwritten cell is the blank.
        self._cell_values = [
            np.append(pack_written_cell(symbols), pack_unwritten_cell(symbols))
            for symbols in self.alphabets
        ]
        value_counts = schema.allocate_ids() - 1  # for each id; -1 if it follows from the others
        counts = schema.parts(value_counts)
        counts.state[...] = self.state_count
        counts.cells.T[:] = counts.past_write[:] = [len(symbols) for symbols in self.alphabets]
        if schema.policy == "lazy":
            counts.offset[:] = schema.window_cell_count - 2
        else:
            counts.cells[0, : schema.window] += 1
            # With six tokens, no token shows whether the cell under the head is written.
            first_input_cell = 2 if schema.policy == "six" else schema.window
            counts.cells[0, first_input_cell:] *= 2
        multiplicities = Counter(value_counts[value_counts >= 0].tolist())
        self.count: int = math.prod(base**exponent for base, exponent in multiplicities.items())
        if schema.policy == "fixed" and schema.window > 1:
            counts.past_cell[:] = schema.window_cell_count
            counts.past_age[0] = schema.window
            # A past step has `move_count` values if it was taken, and `cell_count` if it was not.
            # Summing over the number of steps taken gives a geometric series.
            move_count = len(MOVES) ** len(self.alphabets)
            cell_count = schema.window_cell_count ** len(self.alphabets)
            numerator = cell_count**schema.window - move_count**schema.window
            self.count *= numerator // (cell_count - move_count)
        self._coordinate_addresses = np.flatnonzero(value_counts >= 0)
        self.shape: tuple[int, ...] = tuple(value_counts[self._coordinate_addresses].tolist())

    def iter_batches(self, batch_size: int) -> Iterator[ContextBatch]:
        """Yield every context once, in batches of at most `batch_size`."""
        for start in range(0, math.prod(self.shape), batch_size):
            coordinates = enumerate_coordinates(self.shape, slice(start, start + batch_size))
            if self.schema.policy == "fixed":
                # The cell coordinate of a step that was taken is its move; see `_build_ids`.
                views = self.schema.parts(self._scatter_coordinates(coordinates))
                is_valid = views.past_cell * _find_taken_steps(views) < len(MOVES)
                coordinates = coordinates[is_valid.all(axis=(1, 2))]
            if len(coordinates):
                yield self.build_batch(coordinates)

    def iter_examples(self) -> Iterator[tuple[Context, Action]]:
        """Yield every context once, with its expected step, both as names.

        Contexts that have the same embedding count as one. So with six tokens, `Context.written`
        varies only for the first tape's left and right cells, and the first window starts at 0.
        """
        for batch in self.iter_batches(_EXAMPLE_BATCH_SIZE):
            for ids in batch.ids:
                yield self.schema.context(ids), self.schema.decode_action(ids)

    def build_batch(self, coordinates: Ids) -> ContextBatch:
        """Return the contexts at `coordinates` [contexts, len(shape)]."""
        return self.complete_batch(self._build_ids(coordinates))

    def sample_batches(self, count: int, batch_size: int, seed: int) -> Iterator[ContextBatch]:
        """Yield `count` random contexts, in batches of at most `batch_size`.

        Half of them are given the conditions of the rules, one rule after another, so that rare
        rules are exercised. That share grows if it would otherwise omit a rule.
        """
        generator = np.random.default_rng(seed)
        rules = generator.permutation(self._targeted_rules)
        targets = np.resize(rules, max(count // 2, len(rules)) if len(rules) else 0)
        if not self.count:
            return
        for start in range(0, count, batch_size):
            row_count = min(batch_size, count - start)
            ids = self._build_ids(generator.integers(self.shape, size=(row_count, len(self.shape))))
            batch_targets = targets[start : start + row_count]
            views = self.schema.parts(ids[: len(batch_targets)])
            set_conditions(views, batch_targets["state"], batch_targets["symbol"])
            batch = self.complete_batch(ids)
            yield self._randomize_positions(batch, generator) if self.program.horizon else batch

    def complete_batch(self, ids: Ids) -> ContextBatch:
        """Fill in the symbols read, the rule token and the expected step of `ids`.

        Args:
            ids: Contexts [contexts, addresses] that have a state, cells, offsets and past steps.
        """
        views = self.schema.parts(ids)
        offsets = views.offset[..., None] + np.arange(-1, 2)  # [contexts, tapes, 3]
        cells = np.take_along_axis(views.cells, offsets, axis=2)
        is_taken = views.past_age[..., None, None] > 0
        is_overwritten = is_taken & (views.past_cell[..., None] == offsets[:, None])
        row, step, tape, side = np.nonzero(is_overwritten)
        # Where several steps wrote one cell, the latest is assigned last.
        cells[row, tape, side] = pack_written_cell(views.past_write[row, step, tape])
        left, views.read[:], right = np.moveaxis(unpack_symbol(cells), 2, 0)
        self._fill_steps(views)
        views.next_read[:] = np.choose(views.move, (left, views.write, right))
        return ContextBatch(ids, np.zeros((len(ids), 2, 0)))

    def _get_alphabets(self) -> list[Ids]:
        """Return the symbol ids of each tape. A last tape of choices holds only those."""
        machine = self.program.machine
        alphabets = [get_own_symbols(machine)] * machine.tapes
        if machine.choices:
            alphabets[-1] = machine.blank, *machine.choices
        symbol_ids = {symbol: index for index, symbol in enumerate(machine.alphabet)}
        return [np.array([symbol_ids[symbol] for symbol in symbols]) for symbols in alphabets]

    def _scatter_coordinates(self, coordinates: Ids) -> Ids:
        """Return arrays of ids that hold each coordinate, not yet translated, at its address."""
        ids = self.schema.allocate_ids(len(coordinates))
        ids[:, self._coordinate_addresses] = coordinates
        return ids

    def _build_ids(self, coordinates: Ids) -> Ids:
        """Return ids with a state, cells, offsets and the steps since the last access."""
        ids = self._scatter_coordinates(coordinates)
        views = self.schema.parts(ids)
        for tape, cell_values in enumerate(self._cell_values):
            views.cells[:, tape] = cell_values[views.cells[:, tape]]
            views.past_write[..., tape] = unpack_symbol(cell_values[views.past_write[..., tape]])
        views.offset[:] += 1 if self.schema.policy == "lazy" else self.schema.window
        # The cell coordinate of a step that was taken is its move. The tokens of the other steps
        # have age 0, and hold whatever an earlier access left in them.
        is_taken = _find_taken_steps(views)
        moves = np.where(is_taken, views.past_cell % len(MOVES) - 1, 0)
        offsets_before_moves = views.offset[:, None] + moves.cumsum(axis=1) - moves
        np.copyto(views.past_cell, offsets_before_moves, where=is_taken)
        views.past_age[:] = np.where(is_taken[..., 0], np.arange(is_taken.shape[1]) + 2, 0)
        views.offset[:] += moves.sum(axis=1)
        return ids

    def _fill_steps(self, views: IdViews) -> None:
        """Write the token that the agent retrieves, and the reference interpreter's step."""
        conditions = np.column_stack([views.state, views.read])
        # Each row is viewed as one opaque value, so that a condition is looked up only once.
        keys = conditions.view(f"V{conditions[0].nbytes}").ravel()
        _, first_rows, inverse = np.unique(keys, return_index=True, return_inverse=True)
        distinct_steps = [
            [self.retrieval.retrieve_token(state, read), *self.reference.get_step(state, read)]
            for state, *read in conditions[first_rows].tolist()
        ]
        steps = np.array(distinct_steps)[inverse]
        views.rule[:], views.applies[:], views.next_state[:] = steps[:, :3].T
        views.write[:], views.move[:] = np.split(steps[:, 3:], 2, axis=1)

    @cached_property
    def retrieval(self) -> RuleRetrieval:
        """The agent's retrieval of rule tokens."""
        return RuleRetrieval(self.schema)

    @cached_property
    def reference(self) -> ReferenceSteps:
        """The source of the expected steps."""
        return ReferenceSteps(self.program.machine, self.program.states)

    def _randomize_positions(
        self, batch: ContextBatch, generator: np.random.Generator
    ) -> ContextBatch:
        """Move each window to a random cell within the horizon, for absolute positions."""
        views = self.schema.parts(batch.ids)
        network = self.program.network
        max_cell = network.encoding.horizon.cells if network.encoding.horizon else 0
        max_start = max_cell - self.schema.window_cell_count
        views.start[:] = generator.integers(-max_cell, max_start, views.start.shape)
        views.past_cell[:] += views.start[:, None]
        heads = network.encoding.origin + views.start + views.offset
        codes = network.position_codes[np.stack([heads, heads + views.move - 1], axis=1)]
        return batch._replace(carry=codes.reshape(len(heads), 2, -1).astype(np.float64))


def build_context_spaces(program: Program) -> list[ContextSpace]:
    """Return the contexts of `program` under each policy that it can run with."""
    policies = ("fixed", "lazy") if program.window else ("six",)
    return [ContextSpace(program, policy) for policy in policies]


def enumerate_coordinates(shape: tuple[int, ...], rows: slice = slice(None)) -> Ids:
    """Return these `rows` of the points below `shape` in row-major order, as [points, axes].

    numpy's own functions for this support too few axes.
    """
    indices = np.arange(*rows.indices(math.prod(shape)))
    strides = np.cumprod([1, *shape[:0:-1]])[::-1]
    return np.asarray(indices[:, None] // strides % shape)


def get_own_symbols(machine: Machine) -> tuple[str, ...]:
    """Return the alphabet without the symbols that were added for nondeterministic choices."""
    symbols = machine.symbols[: -len(machine.choices)] if machine.choices else machine.alphabet
    return tuple(dict.fromkeys([machine.blank, *symbols]))


def set_conditions(views: IdViews, states: Ids, read: Ids) -> None:
    """Put the contexts of `views` in `states`, with `read` [contexts, tapes] under their heads.

    A wildcard in `read` leaves the symbol as it is.
    """
    views.state[:] = states
    is_named = read != ANY
    views.cells[*is_named.nonzero(), views.offset[is_named]] = pack_written_cell(read[is_named])
    is_under_head = views.past_cell == views.offset[:, None]
    np.copyto(views.past_write, read[:, None], where=is_under_head & is_named[:, None])


def _find_taken_steps(coordinates: IdViews) -> NDArray[np.bool_]:  # [contexts, past, 1]
    """Return which past steps were taken. The coordinate of the first age is their number."""
    return np.arange(coordinates.past_age.shape[1])[:, None] < coordinates.past_age[:, :1, None]
