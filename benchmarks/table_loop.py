"""The baseline: a table-lookup loop under numba, with no transformer and no checks."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba import njit

from tmagent import Machine, Rule
from tmagent.machine.model import MOVES

_MAX_DENSE_ENTRIES = 2**20
_KEEP = -1  # in place of a symbol to write
_HALT = -1  # in place of a next state


@njit
def run_one_tape(table, cells, symbol_count, state, head, step_limit):
    """Return the steps taken on `table` [states × symbols, 3]: next state, write, move."""
    step_count = 0
    while step_count < step_limit:
        entry = np.uint64(state * symbol_count + cells[0, np.uint64(head)])
        state = table[entry, 0]
        if state < 0:
            break
        cells[0, np.uint64(head)] = table[entry, 1]
        head += table[entry, 2]
        step_count += 1
    return step_count


@cache
def _compile_dense_loop(tape_count):
    """Return `run_one_tape` for a table with a row for each state and combination of symbols."""

    @njit
    def run_steps(table, cells, symbol_count, state, head, step_limit):
        step_count = 0
        heads = np.full(tape_count, head)
        while step_count < step_limit:
            entry = state
            for tape in range(tape_count):
                entry = entry * symbol_count + cells[tape, np.uint64(heads[tape])]
            row = np.uint64(entry)
            state = table[row, 0]
            if state < 0:
                break
            for tape in range(tape_count):
                cells[tape, np.uint64(heads[tape])] = table[row, 1 + tape]
                heads[tape] += table[row, 1 + tape_count + tape]
            step_count += 1
        return step_count

    return run_steps


@njit
def _run_sparse(code, cells, heads, node, step_limit):
    """Return the steps taken on the result of `_build_sparse_code`, starting at `node`."""
    step_count = 0
    while step_count < step_limit:
        kind = code[np.uint64(node)]
        while kind < 0:
            node = code[np.uint64(node + 1 + cells[np.uint64(heads[np.uint64(~kind)])])]
            kind = code[np.uint64(node)]
        next_node = code[np.uint64(node + 1)]
        if next_node < 0:
            break
        for action in range(node + 2, node + 2 + 3 * kind, 3):
            tape = np.uint64(code[np.uint64(action)])
            if code[np.uint64(action + 1)] >= 0:
                cells[np.uint64(heads[tape])] = code[np.uint64(action + 1)]
            heads[tape] += code[np.uint64(action + 2)]
        node = next_node
        step_count += 1
    return step_count


def _group_rules(machine: Machine) -> dict[str, list[Rule]]:
    """Return each state's rules by priority: the fewest wildcards first, then as written."""
    by_state: dict[str, list[Rule]] = {state: [] for state in machine.states}
    for rule in sorted(machine.rules, key=lambda rule: rule.read.count(None)):
        if rule.state not in machine.final_states:
            by_state[rule.state].append(rule)
    return by_state


def _build_dense_table(machine: Machine, symbol_ids: dict[str, int]) -> np.ndarray:
    state_ids = {state: index for index, state in enumerate(machine.states)}
    read_ids = np.indices([len(symbol_ids)] * machine.tapes)
    table = np.full((len(state_ids), *read_ids.shape[1:], 1 + 2 * machine.tapes), _HALT, np.int32)
    for state, rules in _group_rules(machine).items():
        for rule in reversed(rules):
            read = [slice(None) if symbol is None else symbol_ids[symbol] for symbol in rule.read]
            rows = table[state_ids[state], *read]
            rows[..., 0] = state_ids.get(rule.next, _HALT)
            for tape, (symbol, move) in enumerate(zip(rule.write, rule.move, strict=False)):
                rows[..., 1 + tape] = symbol_ids.get(symbol, read_ids[tape, *read])
                rows[..., 1 + machine.tapes + tape] = MOVES.index(move) - 1
    return table.reshape(-1, table.shape[-1])


def _build_sparse_code(machine: Machine, symbol_ids: dict[str, int]) -> tuple[np.ndarray, int]:
    """Return a decision tree for each state, so that a step handles only the tapes that it uses.

    A branch is ~tape, then a child for each symbol. A leaf is a count of actions, the next state's
    root, and (tape, write, move) for each tape that changes. The second result is the start's root.
    """
    code = [0, _HALT]
    leaves: dict[Rule, int] = {}

    def add_leaf(rule: Rule) -> int:
        if rule not in leaves:
            leaves[rule] = len(code)
            actions = [
                (tape, symbol_ids.get(symbol, _KEEP), MOVES.index(move) - 1)
                for tape, (symbol, move) in enumerate(zip(rule.write, rule.move, strict=False))
                if move != "S" or symbol not in (None, rule.read[tape])
            ]
            code.extend([len(actions), _HALT, *(number for each in actions for number in each)])
        return leaves[rule]

    def add_tree(rules: list[Rule], unread_tapes: set[int]) -> int:
        if not rules:
            return 0
        tape = min((tape for tape in unread_tapes if rules[0].read[tape]), default=None)
        if tape is None:
            return add_leaf(rules[0])

        def add_child(symbol: str | None) -> int:
            matching = [rule for rule in rules if rule.read[tape] in (symbol, None)]
            return add_tree(matching, unread_tapes - {tape})

        children = [add_child(None)] * len(symbol_ids)
        for symbol in dict.fromkeys(rule.read[tape] for rule in rules if rule.read[tape]):
            children[symbol_ids[symbol]] = add_child(symbol)
        code.extend([~tape, *children])
        return len(code) - len(children) - 1

    all_tapes = set(range(machine.tapes))
    roots = {state: add_tree(rules, all_tapes) for state, rules in _group_rules(machine).items()}
    for rule, leaf in leaves.items():
        code[leaf + 1] = roots.get(rule.next, _HALT)
    return np.array(code, np.int32), roots[machine.start]


def prepare_table_run(machine: Machine, step_limit: int) -> Callable[[], int]:
    """Return a function that runs `machine` on its input, and returns the steps taken."""
    symbol_ids = {symbol: index for index, symbol in enumerate(machine.alphabet)}
    symbols, head = machine.parse_input(None)
    input_ids = np.array([symbol_ids[symbol] for symbol in symbols], np.uint8)

    def allocate_tapes() -> np.ndarray:
        cells = np.zeros((machine.tapes, 2 * step_limit + len(input_ids) + 1), np.uint8)
        cells[0, step_limit - head :][: len(input_ids)] = input_ids
        return cells

    if len(machine.states) * len(symbol_ids) ** machine.tapes <= _MAX_DENSE_ENTRIES:
        table = _build_dense_table(machine, symbol_ids)
        run_steps = run_one_tape if machine.tapes == 1 else _compile_dense_loop(machine.tapes)
        start = machine.states.index(machine.start)
        return lambda: run_steps(
            table, allocate_tapes(), len(symbol_ids), start, step_limit, step_limit
        )
    code, root = _build_sparse_code(machine, symbol_ids)

    def run_sparse() -> int:
        cells = allocate_tapes()
        heads = step_limit + cells.shape[1] * np.arange(machine.tapes)
        return _run_sparse(code, cells.ravel(), heads, root, step_limit)

    return run_sparse
