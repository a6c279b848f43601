"""Proofs that a run never halts although it never repeats, as with a counter or a growing sweep.

Every run gets the full step limit, so a submission that runs forever on thousands of inputs would
take longer than the rest of its class together. Most such runs can be ended early, with a proof.

The proof is a closed set of n-grams. A configuration is abstracted to its state, the cells within n
of each head, and the set of n-grams further out on each side of each tape. If the abstractions that
can follow are closed under transitions that do not halt, the run never halts. Only transitions that
the engine was observed to take are used, and never the machine's rules.
"""

import copy
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import fields
from itertools import batched, product
from typing import NamedTuple, override

import numpy as np

from tmagent.agent import MIN_RUNS_TO_COMPILE, Agent, Observer, Result, Steps, run_inputs, start
from tmagent.compiler.cells import unpack_symbol
from tmagent.compiler.program import Program
from tmagent.engines.spec import Backend
from tmagent.options import Options

PROBE_STEPS = 2048  # a run that is still going after this many is a candidate for a proof

_GRAM_LENGTHS = 1, 2, 3, 4
_MAX_CONTEXT_VISITS = 3_000  # in one closure
_MAX_EXCESS_FAILURES = 20  # failed proofs beyond the successful ones, after which none is tried
_INPUTS_PER_PROBE = 4096  # bounds the tapes that are held at once

# A one-way tape has a marker tape whose head moves with it, so a cell has a symbol for each.
type _Cell = tuple[str, ...]
type _Gram = tuple[_Cell, ...]  # the cell nearest to the head first


class EndlessResult(Result):
    """The result of a run that was ended early, with the verdict `limit`, by such a proof."""


class _Transition(NamedTuple):
    next_state: str
    writes: tuple[_Cell, ...]  # for each tape
    moves: tuple[int, ...]  # for each tape: -1, 0 or 1


class _Tape(NamedTuple):
    """The cells of a tape, which have only blanks around them, and the index of its head."""

    cells: list[_Cell]
    head_index: int


class _Neighbourhood(NamedTuple):
    """The cells around one head."""

    cell: _Cell
    sides: tuple[_Gram, _Gram]  # left and right


class _Context(NamedTuple):
    """A state and the cells around each head."""

    state: str
    neighbourhoods: tuple[_Neighbourhood, ...]


class _Abstraction(NamedTuple):
    """A context, and the n-grams that start two or more cells from a head, by tape and side."""

    context: _Context
    outer_grams: tuple[tuple[frozenset[_Gram], frozenset[_Gram]], ...]


class _Side:
    """What one side of a tape can hold beyond the neighbourhood, while a closure is computed.

    Attributes:
        extensions: The cells that can follow each (n-1)-gram, going outwards.
        dependents: The contexts to visit again when an (n-1)-gram gets another extension.
    """

    def __init__(self, grams: frozenset[_Gram]) -> None:
        self.extensions: dict[_Gram, set[_Cell]] = defaultdict(set)
        self.dependents: dict[_Gram, set[_Context]] = defaultdict(set)
        for gram in grams:
            self.add_gram(gram)

    def add_gram(self, gram: _Gram) -> list[_Context]:
        """Add the outer `gram`, and return the contexts that must be visited again."""
        if gram[-1] in self.extensions[gram[:-1]]:
            return []
        self.extensions[gram[:-1]].add(gram[-1])
        return list(self.dependents[gram[:-1]])


def run_with_proofs(
    program: Program, inputs: Sequence[str | None], options: Options
) -> Iterator[Result | Exception]:
    """Yield what `run_inputs` does, but an `EndlessResult` for a run that provably never halts.

    Proofs are tried only for many runs of a deterministic machine without oracles, and only if
    `options.stop_at_loop` is set.
    """
    machine = program.machine
    is_supported = not (machine.choices or machine.queries)
    is_worthwhile = len(inputs) >= MIN_RUNS_TO_COMPILE and not 0 < options.max_steps <= PROBE_STEPS
    is_allowed = options.stop_at_loop and options.engine in (Backend.AUTO, Backend.NATIVE)
    if not (is_supported and is_worthwhile and is_allowed):
        yield from run_inputs(program, inputs, options)
        return
    probe_options = copy.replace(options, max_steps=PROBE_STEPS)
    prover = _Prover(
        program, copy.replace(probe_options, engine=Backend.NATIVE, stop_at_loop=False)
    )
    for chunk in batched(inputs, _INPUTS_PER_PROBE, strict=False):
        probe_results = run_inputs(program, chunk, probe_options)
        results = list(map(prover.resolve_probe, chunk, probe_results, strict=True))
        undecided = [input for input, result in zip(chunk, results, strict=True) if not result]
        full_results = run_inputs(program, undecided, options)
        yield from (result or next(full_results) for result in results)


class _Prover(Observer):
    """Records the transitions of one program's runs, and proves with them that runs never halt."""

    def __init__(self, program: Program, options: Options) -> None:
        self._program = program
        self._options = options
        tape_count = program.machine.visible_tape_count
        # For each visible tape: its index, and that of its marker tape if it is one-way.
        self._tracks = [
            (tape, tape_count + tape) if program.machine.left_end else (tape,)
            for tape in range(tape_count)
        ]
        self._transitions: dict[tuple[str, tuple[_Cell, ...]], _Transition] = {}
        self._closure_results: dict[tuple[_Abstraction, int], bool] = {}
        self._excess_failure_count = 0

    def resolve_probe(
        self, input: str | None, result: Result | Exception
    ) -> Result | Exception | None:
        """Return the final result on `input`, given the probe's. None if a full run is needed."""
        if isinstance(result, Exception) or result.verdict != "limit" or result.loop:
            return result
        if self._excess_failure_count >= _MAX_EXCESS_FAILURES:
            return None
        is_proved = self._prove_from_input(input) or self._prove_from_run(input)
        self._excess_failure_count += -1 if is_proved else 1
        if not is_proved:
            return None
        return EndlessResult(*(getattr(result, field.name) for field in fields(result)))

    @override
    def on_steps(self, steps: Steps) -> None:
        states = steps.program.states
        symbols = steps.program.symbols
        reads, writes, moves = map(steps.get_tape_column, ("read", "write", "move"))
        conditions = np.column_stack((steps.states, reads))  # [steps, 1 + tapes]

        def get_cells(symbol_ids: np.ndarray) -> tuple[_Cell, ...]:
            return tuple(
                tuple(symbols[symbol_ids[track]] for track in tracks) for tracks in self._tracks
            )

        for index in np.unique(conditions, axis=0, return_index=True)[1]:
            self._transitions[states[steps.states[index]], get_cells(reads[index])] = _Transition(
                states[steps.next_states[index]],
                get_cells(writes[index]),
                tuple(moves[index, : len(self._tracks)].tolist()),
            )

    def _prove_from_input(self, input: str | None) -> bool:
        """Try a proof from step 0, with the transitions of earlier runs. It needs no agent."""
        machine = self._program.machine
        if machine.left_end:  # its first step is unlike the others
            return False
        symbols, head_index = machine.parse_input(input)
        input_tape = _Tape([(symbol,) for symbol in symbols], head_index)
        blank_tapes = [_Tape([], 0) for _ in self._tracks[1:]]
        return self._prove_configuration(machine.start, [input_tape, *blank_tapes])

    def _prove_from_run(self, input: str | None) -> bool:
        """Repeat the probe, observing its transitions, and try a proof from where it ends."""
        with start(self._program, input, self._options) as agent:
            if self._program.machine.left_end:
                agent.advance()  # only the first step writes to the tapes that mark a left end
            agent.listeners.append(self)
            agent.advance(PROBE_STEPS)
            tapes = [_read_tape(agent, tracks) for tracks in self._tracks]
            return self._prove_configuration(agent.state, tapes)

    def _prove_configuration(self, state: str, tapes: list[_Tape]) -> bool:
        """Return whether a run never halts from `state` on `tapes`."""
        blank_cell = (self._program.machine.blank,) * len(self._tracks[0])
        padding = [blank_cell] * (max(_GRAM_LENGTHS) + 2)  # enough for an outer gram of blanks
        tapes = [_Tape(padding + cells + padding, head + len(padding)) for cells, head in tapes]
        for length in _GRAM_LENGTHS:
            abstraction = _compute_abstraction(state, tapes, length)
            key = abstraction, len(self._transitions)  # a new transition may close the set
            if key not in self._closure_results:
                self._closure_results[key] = self._is_closed(abstraction)
            if self._closure_results[key]:
                return True
        return False

    def _is_closed(self, abstraction: _Abstraction) -> bool:
        """Return whether every context that can follow `abstraction` has a known transition."""
        tape_sides = [(_Side(left), _Side(right)) for left, right in abstraction.outer_grams]
        reached = {abstraction.context}
        pending = [abstraction.context]
        for _ in range(_MAX_CONTEXT_VISITS):
            if not pending:
                return True
            context = pending.pop()
            read = tuple(neighbourhood.cell for neighbourhood in context.neighbourhoods)
            transition = self._transitions.get((context.state, read))
            if transition is None:  # it may halt here; no transition leaves a final state
                return False
            alternatives = []  # for each tape, the neighbourhoods that can follow
            for tape, sides in enumerate(tape_sides):
                grams = context.neighbourhoods[tape].sides
                write = transition.writes[tape]
                move = transition.moves[tape]
                if not move:
                    alternatives.append([_Neighbourhood(write, grams)])
                    continue
                ahead_side = int(move > 0)
                ahead = grams[ahead_side]
                behind = grams[1 - ahead_side]
                pending += sides[1 - ahead_side].add_gram(behind)  # it becomes an outer gram
                sides[ahead_side].dependents[ahead[1:]].add(context)
                next_behind = (write, *behind[:-1])
                alternatives.append(
                    [
                        _Neighbourhood(
                            ahead[0], _order_sides(next_behind, (*ahead[1:], cell), move)
                        )
                        for cell in sides[ahead_side].extensions[ahead[1:]]
                    ]
                )
            for neighbourhoods in product(*alternatives):
                successor = _Context(transition.next_state, neighbourhoods)
                if successor not in reached:
                    if len(reached) == _MAX_CONTEXT_VISITS:  # the product can be exponential
                        return False
                    reached.add(successor)
                    pending.append(successor)
        return False


def _read_tape(agent: Agent, tracks: tuple[int, ...]) -> _Tape:
    """Return the tape that is made of the `agent`'s tapes `tracks`, whose heads move together."""
    head = agent.heads[tracks[0]]
    positions = [head]
    for track in tracks:
        page = agent.get_page(track)
        non_blank_positions = page.start + np.flatnonzero(unpack_symbol(page.cells))
        positions += non_blank_positions[:1].tolist() + non_blank_positions[-1:].tolist()
    first = min(positions)
    stop = max(positions) + 1
    cells = zip(*(agent.cells(track, first, stop) for track in tracks), strict=True)
    return _Tape(list(cells), head - first)


def _order_sides(behind: _Gram, ahead: _Gram, move: int) -> tuple[_Gram, _Gram]:
    """Return the grams behind and ahead of a head that makes `move`, as left and right."""
    return (behind, ahead) if move > 0 else (ahead, behind)


def _compute_abstraction(state: str, tapes: list[_Tape], length: int) -> _Abstraction:
    """Return the abstraction of a configuration with grams of `length` cells."""
    neighbourhoods = []
    outer_grams = []
    for cells, head_index in tapes:
        left = cells[head_index - 1 :: -1]
        right = cells[head_index + 1 :]
        sides = tuple(left[:length]), tuple(right[:length])
        neighbourhoods.append(_Neighbourhood(cells[head_index], sides))
        outer_grams.append((_collect_grams(left[1:], length), _collect_grams(right[1:], length)))
    return _Abstraction(_Context(state, tuple(neighbourhoods)), tuple(outer_grams))


def _collect_grams(cells: list[_Cell], length: int) -> frozenset[_Gram]:
    return frozenset(zip(*(cells[offset:] for offset in range(length)), strict=False))
