"""Running bbchallenge strings as arrays, since a `Machine` for each costs more than its run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tmagent.agent import BatchResults, build_plan, run_on_shared_kernel
from tmagent.compiler.program import Program, compile
from tmagent.compiler.rule_index import DirectIndex, build_direct_index
from tmagent.compiler.rules import Rules, get_rule_dtype
from tmagent.formats.bbchallenge import parse_bbchallenge
from tmagent.machine.model import MOVES
from tmagent.options import Options

_MAX_STATES = 26
_MAX_SYMBOLS = 10
_WRITE, _MOVE, _NEXT_STATE = range(3)  # the characters of a transition, such as 1RB

# [machines, states, symbols, 3]. The next state's id is `state_count` for halting.
type _Transitions = NDArray[np.uint8]


def run_strings(
    strings: Sequence[str], options: Options
) -> Iterator[tuple[list[int], BatchResults]]:
    """Run the bbchallenge `strings` on the empty input.

    Yields:
        Some indices of `strings`, and the results of those machines. A string that is malformed
        or has an unusual size is never yielded, and the caller must parse and run it.
    """
    indices_by_shape = defaultdict(list)
    for index, string in enumerate(strings):
        indices_by_shape[len(string), string.find("_")].append(index)
    for (length, state_width), indices in indices_by_shape.items():
        symbol_count = state_width // 3
        state_count, remainder = divmod(length + 1, 3 * symbol_count + 1)
        if remainder or not 2 <= symbol_count <= _MAX_SYMBOLS or state_count > _MAX_STATES:
            continue
        group = [strings[index] for index in indices]
        transitions, is_valid = _parse_transitions(group, state_count, symbol_count)
        if not is_valid.any():
            continue
        remaining_indices = np.array(indices)[is_valid]
        for results in _run_machines(transitions[is_valid], options):
            run_count = len(results.steps)
            yield remaining_indices[:run_count].tolist(), results
            remaining_indices = remaining_indices[run_count:]


def _parse_transitions(
    strings: Sequence[str], state_count: int, symbol_count: int
) -> tuple[_Transitions, NDArray[np.bool_]]:
    """Return the transitions of `strings`, and for each string whether it is well formed."""
    text = ("_".join(strings) + "_").encode("ascii", "replace").upper()
    rows = np.frombuffer(text, np.uint8).reshape(len(strings), state_count, -1)
    digit, direction, letter = (rows[..., field:-1:3] for field in (_WRITE, _MOVE, _NEXT_STATE))
    # Unsigned bytes wrap around, so a character before 0 or A also gives a value that is too large.
    write = digit - ord("0")
    next_state = letter - ord("A")
    moves_right = direction == ord("R")
    has_direction = moves_right | (direction == ord("L"))
    is_defined = (write < symbol_count) & has_direction & (next_state < _MAX_STATES)
    is_undefined = (digit == ord("-")) & (direction == ord("-")) & (letter == ord("-"))
    has_separators = (rows[..., -1] == ord("_")).all(axis=1)
    is_valid = (is_defined | is_undefined).all(axis=(1, 2)) & has_separators
    fields = (  # --- runs as 1RZ
        np.where(is_undefined, 1, write),
        moves_right | is_undefined,
        np.minimum(next_state, state_count),
    )
    return np.stack(fields, axis=-1), is_valid


def _run_machines(transitions: _Transitions, options: Options) -> Iterator[BatchResults]:
    machine_count, state_count, symbol_count, _ = transitions.shape
    programs = [_compile_template(state_count, symbol_count)]
    rules, rule_index = _build_rules(transitions)
    plan = build_plan(first_blocks=state_count * np.arange(machine_count))
    empty_input = np.zeros(0, np.uint16)
    return run_on_shared_kernel(
        programs, rules, rule_index, plan, empty_input, options, discard_tapes=True
    )


@lru_cache
def _compile_template(state_count: int, symbol_count: int) -> Program:
    """Return a program whose network, start state and halt state all machines of its size share."""
    return compile(parse_bbchallenge("_".join(["---" * symbol_count] * state_count)))


def _build_rules(transitions: _Transitions) -> tuple[Rules, DirectIndex]:
    """Return the machines' rules, and an index with a row for each state of each machine.

    A long list has few distinct states, and equal states share their rule tokens.
    """
    machine_count, state_count, symbol_count, _ = transitions.shape
    rows = transitions.reshape(-1, symbol_count, 3)  # [machines * states, symbols, 3]
    state_ids = np.tile(np.arange(state_count), machine_count)
    # A row's key is its state id and its transitions, as the digits of one integer, if that fits.
    radices = (state_count, *(symbol_count, 2, state_count + 1) * symbol_count)
    if np.prod(radices, dtype=float) < 2**62:
        keys = np.ravel_multi_index((state_ids, *rows.reshape(len(rows), -1).T), radices)
    else:
        keys = np.arange(len(rows))
    unique_keys, key_indices = np.unique(keys, return_inverse=True)
    unique_count = len(unique_keys)
    representatives = np.zeros(unique_count, np.int64)  # a row for each key
    representatives[key_indices] = np.arange(len(rows))  # faster than `return_index`
    unique_rows = rows[representatives]

    rules = np.zeros((unique_count, symbol_count), get_rule_dtype(1))
    rules["state"] = np.arange(unique_count)[:, None]  # for the index, each is a state of its own
    rules["symbol"][..., 0] = np.arange(symbol_count)
    rules["rank"] = np.arange(symbol_count, 0, -1)
    rules["applies"] = 1
    rules["write"][..., 0] = unique_rows[..., _WRITE]
    rules["move"][..., 0] = np.where(unique_rows[..., _MOVE], MOVES.index("R"), MOVES.index("L"))
    rules["next_state"] = unique_rows[..., _NEXT_STATE]
    tokens = build_direct_index(rules.ravel(), unique_count, symbol_count).tokens
    rules["state"] = state_ids[representatives, None]
    return rules.ravel(), DirectIndex(tokens[key_indices])
