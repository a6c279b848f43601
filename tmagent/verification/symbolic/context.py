"""A symbolic context: ids that range over a whole `ContextSpace`, and the step expected of them."""

from itertools import groupby

import numpy as np

from tmagent.compiler.rules import STAY
from tmagent.transformer.frame import SUPPLIED, Ids, Lookup
from tmagent.verification.contexts import ContextSpace
from tmagent.verification.symbolic.circuit import Assignment, Circuit, Literal
from tmagent.verification.symbolic.integers import (
    Integer,
    build_is_below,
    build_is_number,
    choose_integer,
    create_constant_integer,
    create_integer,
)
from tmagent.verification.symbolic.rules import SymbolicRule
from tmagent.verification.symbolic.values import (
    Value,
    compute_float_sum,
    create_constant,
    look_up_row,
)


class SymbolicContext:
    """The ids of any context of `space`, and of its expected step.

    Attributes:
        ids: The id at each address, other than those of the rule token and the windows' starts.
        state: The current state.
        rule: The rule token and the expected action.
    """

    def __init__(self, circuit: Circuit, space: ContextSpace) -> None:
        self._circuit = circuit
        self._space = space
        self._schema = space.schema
        addresses = space.schema.addresses
        self.state = create_integer(circuit, space.state_count)
        self.ids = {int(addresses.state): self.state}
        self._is_taken = self._create_past_steps()
        tapes = range(space.schema.machine.tapes)
        for tape in tapes:
            self._create_cells(tape)
            self._create_positions(tape)
        read = [self._build_symbol(tape, 0) for tape in tapes]
        self.rule = SymbolicRule(circuit, space, self.state, read)
        self.ids[int(addresses.applies)] = Integer((self.rule.applies,), 2)
        self.ids[int(addresses.next_state)] = self.rule.next_state
        for tape in tapes:
            self.ids[addresses.read[tape]] = read[tape]
            self.ids[addresses.write[tape]] = self.rule.write[tape]
            self.ids[addresses.move[tape]] = self.rule.move[tape]
            self.ids[addresses.next_read[tape]] = self._build_next_symbol(tape)

    def embed_tokens(self) -> list[list[Value]]:
        """Return the context [tokens][d] that `Frame.embed` gives for the ids."""
        one = create_constant(1)
        rows = []
        for group in self._schema.frame.groups:
            for member in range(group.size):
                self._circuit.check_deadline()
                row = list(map(create_constant, group.constant.tolist()))
                for lookup in group.lookups:
                    values = self._evaluate_lookup(lookup, member)
                    row[lookup.slot] = [
                        value if entry.is_zero else compute_float_sum([(entry, one), (value, one)])
                        for entry, value in zip(row[lookup.slot], values, strict=True)
                    ]
                rows.append(row)
        return rows

    def evaluate_ids(self, assignment: Assignment) -> Ids:
        """Return the ids under `assignment`, as an array [1, addresses]."""
        ids = self._schema.allocate_ids(1)
        for address, integer in self.ids.items():
            ids[0, address] = integer.evaluate(assignment)
        return ids

    def _evaluate_lookup(self, lookup: Lookup, member: int) -> list[Value]:
        is_supplied = lookup.table == SUPPLIED
        table = self._schema.tokens if is_supplied else self._schema.frame.tables[lookup.table]
        first_row = lookup.offset + lookup.step * member
        if lookup.address is None:
            return list(map(create_constant, table[first_row].tolist()))
        if is_supplied:
            return self.rule.build_token()
        return look_up_row(table[first_row:], self.ids[lookup.address + lookup.stride * member])

    def _create_past_steps(self) -> list[Literal]:
        """Create the ages of the steps since the last access, and return which were taken."""
        is_taken: list[Literal] = []
        for step, address in enumerate(self._schema.addresses.past_age):
            is_taken.append(self._circuit.create_variable())
            if step:
                self._circuit.add_clause(-is_taken[step], is_taken[step - 1])
            ages = map(create_constant_integer, (step + 2, 0))
            self.ids[address] = choose_integer(self._circuit, is_taken[step], *ages)
        return is_taken

    def _create_symbol(self, tape: int) -> Integer:
        """Return a new id that takes each value in the alphabet of `tape`."""
        circuit = self._circuit
        symbol = create_integer(circuit, len(self._schema.symbols))
        is_allowed = np.isin(np.arange(symbol.limit), self._space.alphabets[tape])
        start = 0
        for is_run_allowed, run in groupby(is_allowed.tolist()):
            stop = start + len(list(run))
            if not is_run_allowed:
                is_before = build_is_below(circuit, symbol, start)
                circuit.add_clause(is_before, -build_is_below(circuit, symbol, stop))
            start = stop
        return symbol

    def _create_cells(self, tape: int) -> None:
        """Create the window of `tape`, and the symbols that past steps wrote on it."""
        schema = self._schema
        for offset, address in enumerate(schema.addresses.cells[tape]):
            symbol = self._create_symbol(tape)
            is_written = self._circuit.create_variable()
            self.ids[address] = Integer((is_written, *symbol.bits), 2 * symbol.limit)
            # Of the first tape's cells left of the head, an unwritten one is blank.
            if tape == 0 and schema.policy != "lazy" and offset < schema.window:
                self._circuit.add_clause(is_written, build_is_number(self._circuit, symbol, 0))
        for address in schema.addresses.past_write[:, tape]:
            self.ids[address] = self._create_symbol(tape)

    def _create_positions(self, tape: int) -> None:
        """Create the offset of the head of `tape`, and the offsets at which past steps wrote."""
        circuit = self._circuit
        schema = self._schema
        cell_count = schema.window_cell_count
        if schema.policy == "lazy":  # the head is on any cell but the window's first and last
            offset = create_integer(circuit, cell_count - 1)
            circuit.add_clause(-build_is_number(circuit, offset, 0))
            self.ids[schema.addresses.offset[tape]] = offset
            return
        # The head starts in the window's centre, and each step moves it by at most one cell. The
        # token of a step that was not taken holds any offset.
        offset = create_constant_integer(schema.window)
        for is_taken, address in zip(
            self._is_taken, schema.addresses.past_cell[:, tape], strict=True
        ):
            stale_offset = create_integer(circuit, cell_count)
            self.ids[address] = choose_integer(circuit, is_taken, offset, stale_offset)
            next_offset = create_integer(circuit, offset.limit + 1)
            for number in range(offset.limit):
                was_there = build_is_number(circuit, offset, number)
                left, same, right = (
                    build_is_number(circuit, next_offset, number + change) for change in (-1, 0, 1)
                )
                circuit.add_clause(-was_there, left, same, right)
                circuit.add_clause(-was_there, is_taken, same)
            offset = next_offset
        self.ids[schema.addresses.offset[tape]] = offset

    def _build_symbol(self, tape: int, displacement: int) -> Integer:
        """Return the current symbol `displacement` cells right of the head of `tape`."""
        circuit = self._circuit
        addresses = self._schema.addresses
        head = self.ids[addresses.offset[tape]]
        symbol = create_constant_integer(0)
        # For each offset in the window, whether it is the one that is asked for.
        is_target = [
            build_is_number(circuit, head, offset - displacement)
            for offset in range(self._schema.window_cell_count)
        ]
        for is_at_offset, address in zip(is_target, addresses.cells[tape], strict=True):
            cell = self.ids[address]
            stored = Integer(cell.bits[1:], cell.limit // 2)
            symbol = choose_integer(circuit, is_at_offset, stored, symbol)
        for step, is_taken in enumerate(self._is_taken):
            past_offset = self.ids[addresses.past_cell[step, tape]]
            is_same_cell = circuit.build_or(
                circuit.build_and([is_at_offset, build_is_number(circuit, past_offset, offset)])
                for offset, is_at_offset in enumerate(is_target)
            )
            written = self.ids[addresses.past_write[step, tape]]
            is_overwritten = circuit.build_and([is_taken, is_same_cell])
            symbol = choose_integer(circuit, is_overwritten, written, symbol)
        return symbol

    def _build_next_symbol(self, tape: int) -> Integer:
        """Return the symbol under the head of `tape` after the expected step."""
        symbol = self.rule.write[tape]
        for displacement in (-1, 1):
            moves_there = build_is_number(self._circuit, self.rule.move[tape], STAY + displacement)
            neighbour = self._build_symbol(tape, displacement)
            symbol = choose_integer(self._circuit, moves_there, neighbour, symbol)
        return symbol
