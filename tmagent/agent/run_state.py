"""The state of a run between two steps, in the form that the step loop works on."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from tmagent.agent import layout
from tmagent.agent.layout import Int64Array
from tmagent.agent.refill import get_refill_offset
from tmagent.agent.registers import Registers
from tmagent.compiler.cells import unpack_symbol
from tmagent.compiler.context import APPLIES, STATE
from tmagent.compiler.schema import Schema
from tmagent.machine.model import Verdict
from tmagent.tapes.protocol import Page, Span
from tmagent.transformer.frame import Carry, Ids

_MIN_CELLS_FOR_NUMPY_SUM = 100  # on fewer, numpy's overhead exceeds Python's loop


class RunState(NamedTuple):
    """A run between two steps. Its `Environment` owns it.

    The tapes are what the store holds, overlaid with `pending_writes` and then with `pages`.

    Attributes:
        schema: What `ids` mean.
        ids: The context of the next step, and that step once the engine has decided it.
        carry: [2, carried], the positions that the weights carry from one step to the next.
        counters: The step loop's variables, at the indices of `layout`.
        used_spans: For each tape, a span outside which every cell is blank.
        oracle_call_count: The number of answered oracle calls.
        longest_query: The length of the longest query so far.
        cell_sums: For each tape, the sum of its cells outside `pages`. Only stored runs have them.
        pending_writes: Pages that are not yet committed.
        pages: For each tape, a copy of the cells that the loop writes to. It is empty when the loop
            writes directly to the store's buffers.
    """

    schema: Schema
    ids: Ids
    carry: Carry
    counters: Int64Array
    used_spans: tuple[Span, ...]
    oracle_call_count: int = 0
    longest_query: int = 0
    cell_sums: list[int] | None = None
    pending_writes: tuple[Page, ...] = ()
    pages: tuple[Page, ...] = ()

    @classmethod
    def create_initial(cls, schema: Schema, pages: Sequence[Page] = ()) -> Self:
        """Return the state at step 0, with every head on cell 0.

        Args:
            schema: The run's schema.
            pages: The initial contents of the tapes that are not blank, at most one page each.
        """
        machine = schema.machine
        read_symbols = [0] * machine.tapes
        used_spans = [Span(tape, 0, 0) for tape in range(machine.tapes)]
        for page in pages:
            used_spans[page.tape] = page.span
            if page.span.stop > 0:
                read_symbols[page.tape] = unpack_symbol(page.cells.item(-page.start))
        start_state = schema.states.index(machine.start)
        ids = _create_ids(schema, start_state, read_symbols, heads=[0] * machine.tapes)
        origin = schema.network.position_codes[schema.network.encoding.origin]
        carried = origin.tolist() * machine.tapes if schema.network.encoding.horizon else []
        carry = np.array([carried] * 2, np.float64)
        return cls(schema, ids, carry, _create_counters(schema), tuple(used_spans))

    @classmethod
    def from_registers(cls, schema: Schema, registers: Registers) -> Self:
        """Return the state of a stored run, whose `registers` have been validated."""
        counters = _create_counters(schema)
        counters[layout.STEPS] = registers.steps
        counters[layout.ACCESSES] = registers.accesses
        counters[layout.ENTERED_SPECIAL_STATE] = registers.asking
        counters[layout.DECIDED] = registers.stuck
        return cls(
            schema,
            ids=_create_ids(schema, registers.state, registers.read, registers.heads),
            carry=np.array([registers.carried] * 2, np.float64),
            counters=counters,
            used_spans=tuple(Span(tape, *span) for tape, span in enumerate(registers.used)),
            oracle_call_count=registers.oracle_calls,
            longest_query=registers.longest_query,
            cell_sums=registers.sums,
        )

    def to_registers(self) -> Registers:
        """Return the registers to commit together with `pending_writes` and `pages`."""
        return Registers(
            state=self.ids.item(STATE),
            read=self.ids[self.schema.addresses.read].tolist(),
            heads=self.heads,
            used=[(start, stop) for _, start, stop in self.used_spans],
            carried=self.carry[0].tolist(),
            steps=self.step_count,
            accesses=self.access_count,
            oracle_calls=self.oracle_call_count,
            longest_query=self.longest_query,
            asking=self.oracle_pending,
            sums=self.cell_sums and add_page_sums(self.cell_sums, self.pages),
            stuck=self.decided and not self.ids[APPLIES],
        )

    @property
    def state(self) -> str:
        """The name of the machine's state."""
        return self.schema.states[self.ids.item(STATE)]

    @property
    def step_count(self) -> int:
        """The number of steps taken."""
        return self.counters.item(layout.STEPS)

    @property
    def access_count(self) -> int:
        """The number of times that the context was filled from the environment."""
        return self.counters.item(layout.ACCESSES)

    @property
    def heads(self) -> list[int]:
        """The position of each tape's head."""
        addresses = self.schema.addresses
        heads: list[int] = (self.ids[addresses.start] + self.ids[addresses.offset]).tolist()
        return heads

    @property
    def decided(self) -> bool:
        """Whether the engine has already been called for the next step."""
        return bool(self.counters[layout.DECIDED])

    @property
    def oracle_pending(self) -> bool:
        """Whether the run has entered a query state, and its oracle has not yet answered."""
        return (
            bool(self.counters[layout.ENTERED_SPECIAL_STATE])
            and self.state not in self.schema.machine.final_states
        )

    def get_verdict(self, max_steps: int) -> Verdict | None:
        """Return the verdict under the step limit `max_steps`, or None if the run can continue.

        That no rule applies is known only once the engine has been called.
        """
        machine = self.schema.machine
        if self.state in machine.final_states or not self.decided:
            return machine.final_states.get(self.state)
        if not self.ids[APPLIES]:
            return machine.stuck_verdict
        return "limit" if 0 < max_steps <= self.step_count else None

    def copy(self) -> Self:
        """Return a state that shares none of the arrays that the step loop writes to."""
        return self._replace(
            ids=self.ids.copy(),
            carry=self.carry.copy(),
            counters=self.counters.copy(),
            pages=tuple(Page(tape, start, cells.copy()) for tape, start, cells in self.pages),
        )

    def apply_answer(self, query: str, answer_cells: list[int]) -> Self:
        """Return the state after `answer_cells` replace the last tape, starting under its head."""
        heads = self.heads
        tape, start, stop = self.used_spans[-1]
        erased_page = Page(tape, start, np.zeros(stop - start, np.uint16))
        answer_page = Page(tape, heads[-1], np.array(answer_cells, np.uint16))
        read_symbols = self.ids[self.schema.addresses.read].tolist()
        read_symbols[-1] = unpack_symbol(answer_cells[0]) if answer_cells else 0
        counters = self.counters.copy()
        counters[layout.STEPS_SINCE_REFILL] = layout.STALE
        counters[layout.ENTERED_SPECIAL_STATE] = False
        cell_sums = self.cell_sums and add_page_sums(self.cell_sums, self.pages)
        return self._replace(
            ids=_create_ids(self.schema, self.ids.item(STATE), read_symbols, heads),
            counters=counters,
            used_spans=(*self.used_spans[:-1], answer_page.span),
            oracle_call_count=self.oracle_call_count + 1,
            longest_query=max(self.longest_query, len(query)),
            cell_sums=cell_sums and [*cell_sums[:-1], sum(answer_cells)],
            pending_writes=(*self.pending_writes, *self.pages, erased_page, answer_page),
            pages=(),
        )


def add_page_sums(cell_sums: list[int], pages: Sequence[Page], sign: int = 1) -> list[int]:
    """Return `cell_sums` with the cells of each page added to its tape's, times `sign`."""
    cell_sums = cell_sums.copy()
    for tape, _, cells in pages:
        is_short = len(cells) < _MIN_CELLS_FOR_NUMPY_SUM
        cell_sums[tape] += sign * (sum(cells.tolist()) if is_short else int(cells.sum()))
    return cell_sums


def _create_ids(schema: Schema, state: int, read_symbols: list[int], heads: list[int]) -> Ids:
    """Return ids with a window placed around each head. The step loop fills in the cells."""
    ids = schema.allocate_ids()
    views = schema.parts(ids)
    views.state[...] = state
    views.read[:] = read_symbols
    views.offset[:] = get_refill_offset(schema.policy == "lazy", schema.window, offset=1)
    views.start[:] = heads - views.offset
    return ids


def _create_counters(schema: Schema) -> Int64Array:
    machine = schema.machine
    special_states = machine.final_states.keys() | dict(machine.queries).keys()
    ordinary_state_count = sum(state not in special_states for state in schema.states)
    counters = np.zeros(layout.PAGE_STARTS + machine.tapes, np.int64)
    counters[layout.STEPS_SINCE_REFILL] = layout.STALE
    counters[layout.WINDOW] = schema.window
    counters[layout.ORDINARY_STATE_COUNT] = ordinary_state_count
    return counters
