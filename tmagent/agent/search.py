"""A breadth-first search over a nondeterministic machine's choices.

The search only stores configurations and offers choices. Every step is a forward pass.
"""

from collections.abc import Generator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from tmagent.agent.result import Loop
from tmagent.compiler.cells import pack_written_cell
from tmagent.compiler.rule_index import build_rule_index
from tmagent.compiler.schema import IdViews
from tmagent.engines.engine import Engine
from tmagent.errors import WeightsError, warn
from tmagent.machine.model import MOVES, Verdict
from tmagent.options import SearchProgressCallback

MAX_ENTRIES = 2**21  # stored configurations and cells, which take under 600 MB

_BATCH_SIZE = 1024
_MAX_INTERLEAVED_ENTRIES = 2**12  # of each search that runs beside others
_LEFT = MOVES.index("L")
_STAY = MOVES.index("S")

# The state, and then three values for each tape except the choice tape: the stack of cells to the
# left, the symbol read, and the stack of cells to the right. Stacks are interned, so a step costs
# the same on a tape of any length.
type Configuration = tuple[int, ...]
_LEFT_STACKS = slice(1, None, 3)
_READ_SYMBOLS = slice(2, None, 3)
_RIGHT_STACKS = slice(3, None, 3)

type Rows = list[list[int]]  # the ids of several contexts

# A search is a coroutine, so that one engine call can serve many searches. It yields contexts, and
# is sent the same contexts after a forward pass.
type SearchCoroutine[T] = Generator[Rows, Rows, T]


class SearchResult(NamedTuple):
    """The machine's verdict, and a shortest accepting branch, or else a longest branch."""

    verdict: Verdict
    step_count: int
    choices: list[int]  # symbol ids, for the choice tape
    configuration: Configuration  # the branch's last


class _StackPool:
    """Interned stacks of cells: equal stacks have equal ids. Stack 0 is all blanks."""

    def __init__(self) -> None:
        self.nodes = [(0, 0)]  # by id: the symbol on top, and the id of the stack below it
        self._ids = {(0, 0): 0}

    def push_symbol(self, symbol: int, stack: int) -> int:
        """Return the id of `stack` with `symbol` on top."""
        node = symbol, stack
        stack_id = self._ids.setdefault(node, len(self.nodes))
        if stack_id == len(self.nodes):
            self.nodes.append(node)
        return stack_id

    def build_stack(self, symbols: Sequence[int]) -> int:
        """Return the id of the stack of `symbols`, with the last on top."""
        stack = 0
        for symbol in symbols:
            stack = self.push_symbol(symbol, stack)
        return stack

    def list_symbols(self, stack: int) -> list[int]:
        """Return the symbols of `stack` from the top down, up to the last that is not blank."""
        symbols = []
        while stack:
            symbol, stack = self.nodes[stack]
            symbols.append(symbol)
        return symbols


class SearchContexts:
    """Builds the contexts of one machine's searches, and has `engine` take their steps."""

    def __init__(self, engine: Engine) -> None:
        schema = engine.schema
        self.schema = schema
        self.addresses = IdViews(*(addresses.tolist() for addresses in schema.addresses))
        self.choices = [schema.symbols.index(symbol) for symbol in schema.machine.choices]
        self.verdicts = [schema.machine.final_states.get(state) for state in schema.states]
        self._engine = engine
        self._rule_index = build_rule_index(schema.rules, len(schema.states), len(schema.symbols))
        self._get_context_template = cache(self._build_context_template)

    def build_rows(
        self, configurations: list[Configuration], stacks: _StackPool, choice: int
    ) -> Rows:
        """Return the context of each configuration, with `choice` on the choice tape."""
        nodes = stacks.nodes
        rows = []
        for configuration in configurations:
            read_symbols = configuration[_READ_SYMBOLS]
            row = self._get_context_template(configuration[0], *read_symbols, choice).copy()
            sides = configuration[_LEFT_STACKS], configuration[_RIGHT_STACKS]
            for cell_addresses, left, right in zip(self.addresses.cells, *sides, strict=False):
                row[cell_addresses[0]] = pack_written_cell(nodes[left][0])
                row[cell_addresses[-1]] = pack_written_cell(nodes[right][0])
            rows.append(row)
        return rows

    def run_engine(self, rows: Rows) -> Rows:
        """Return `rows` after a forward pass on each. Raise `WeightsError` if one gives no step."""
        ids = np.array(rows)
        carry = np.zeros((len(rows), 2, 0))
        engine = self._engine
        if engine.uses_program_weights:
            failed = bool(engine.batch(ids, carry).any())
        else:
            failed = any(map(engine.run_checked, ids, carry, strict=True))
        if failed:
            hint = "`tmagent verify` shows a context where it fails"
            raise WeightsError(f"the {engine.name} engine gave no step on a branch", hint=hint)
        output_rows: Rows = ids.tolist()
        return output_rows

    def _build_context_template(self, state: int, *read_symbols: int) -> list[int]:
        """Return the ids of a context with its rule token, and blanks on each side of the heads."""
        schema = self.schema
        ids = schema.allocate_ids()
        views = schema.parts(ids)
        views.state[...] = state
        views.read[:] = read_symbols
        views.offset[:] = 1
        views.cells[:] = pack_written_cell(views.read)[:, None] * [0, 1, 0]
        views.rule[...] = self._rule_index.retrieve_token(state, views.read)
        row: list[int] = ids.tolist()
        return row


class Search:
    """The search on one input.

    Args:
        contexts: The contexts of the machine.
        input_symbols: The symbol ids on the first tape.
        head_index: The index among them at which the head starts.
        max_steps: The maximum length of a branch. 0 disables the limit.
        stop_at_loop: Whether to drop a branch that provably moves over blanks forever. The verdict
            is the same, but a branch that does not accept may then not be a longest one.

    Attributes:
        loop: The loop of a dropped branch, once all other branches have ended.
    """

    def __init__(
        self,
        contexts: SearchContexts,
        input_symbols: list[int],
        head_index: int,
        max_steps: int,
        *,
        stop_at_loop: bool = False,
    ) -> None:
        self.loop: Loop | None = None
        self._dropped_loop: Loop | None = None
        self._stop_at_loop = stop_at_loop
        self._contexts = contexts
        self._max_steps = max_steps
        self._stacks = _StackPool()
        self._depth = 0
        self._root = self._build_initial_configuration(input_symbols, head_index)
        self._input_node_count = len(self._stacks.nodes)
        # For each configuration found: its predecessor, and the choice that led from it.
        self._parents: dict[Configuration, tuple[Configuration, int | None] | None] = {}
        self._parents[self._root] = None

    def count_entries(self) -> int:
        """Return the number of stored configurations and cells, except the input's cells."""
        return len(self._parents) + len(self._stacks.nodes) - self._input_node_count

    def run(self, on_progress: SearchProgressCallback | None = None) -> SearchResult:
        """Search to the end, and call `on_progress` before each call of the engine.

        Raises:
            WeightsError: The engine gave no step for some configuration.
        """
        coroutine = self.explore_branches()
        output_rows = None
        while not isinstance(rows := _resume_coroutine(coroutine, output_rows), SearchResult):
            if on_progress:
                on_progress(len(self._parents), self._depth)
            output_rows = self._contexts.run_engine(rows)
        return rows

    def explore_branches(self) -> SearchCoroutine[SearchResult]:
        """Search until a branch accepts, all branches end, or a limit is reached."""
        verdicts = self._contexts.verdicts
        frontier = [self._root]
        while True:
            active = []
            for configuration in frontier:
                verdict = verdicts[configuration[0]]
                if verdict == "accept":
                    return self._build_result("accept", configuration)
                if verdict is None:
                    active.append(configuration)
            next_frontier: list[Configuration] = []
            for start in range(0, len(active), _BATCH_SIZE):
                result = yield from self._expand_batch(
                    active[start : start + _BATCH_SIZE], next_frontier
                )
                if result:
                    return result
            if not next_frontier and self._dropped_loop:
                self.loop = self._dropped_loop
                return self._build_result("limit", frontier[0])
            if not next_frontier or 0 < self._max_steps == self._depth:
                return self._build_result("limit" if next_frontier else "reject", frontier[0])
            frontier = next_frontier
            self._depth += 1

    def read_tape(self, configuration: Configuration, tape: int) -> list[int]:
        """Return the symbol ids on `tape` in `configuration`, without outer blanks."""
        left, read_symbol, right = configuration[1 + 3 * tape : 4 + 3 * tape]
        list_symbols = self._stacks.list_symbols
        symbols = [*reversed(list_symbols(left)), read_symbol, *list_symbols(right)]
        marks = [index for index, symbol in enumerate(symbols) if symbol]
        return symbols[marks[0] : marks[-1] + 1] if marks else []

    def _expand_batch(
        self, batch: list[Configuration], successors: list[Configuration]
    ) -> SearchCoroutine[SearchResult | None]:
        """Append the new successors of `batch` to `successors`. Return a result that ends it all.

        A configuration is offered one choice after another, for as long as its step reads them.
        """
        contexts = self._contexts
        applies_address = contexts.addresses.applies
        choice_move_address = contexts.addresses.move[-1]
        stuck_accepts = contexts.schema.machine.stuck_verdict == "accept"
        parents = self._parents
        stack_nodes = self._stacks.nodes
        max_entries = MAX_ENTRIES + self._input_node_count
        for choice in contexts.choices:
            output_rows = yield contexts.build_rows(batch, self._stacks, choice)
            branching = []
            for configuration, ids in zip(batch, output_rows, strict=True):
                if not ids[applies_address]:
                    # At a later choice, this only means that there are no more alternatives.
                    if stuck_accepts and choice == contexts.choices[0]:
                        return self._build_result("accept", configuration)
                    continue
                reads_choice = ids[choice_move_address] != _STAY
                if reads_choice:
                    branching.append(configuration)
                successor = self._apply_step(configuration, ids)
                if successor not in parents:
                    parents[successor] = configuration, choice if reads_choice else None
                    may_drop = self._stop_at_loop and not reads_choice
                    if may_drop and (loop := self._find_loop(configuration, successor, ids)):
                        self._dropped_loop = loop
                    else:
                        successors.append(successor)
                if len(parents) + len(stack_nodes) > max_entries:
                    cause = f"the search stopped at its limit of {MAX_ENTRIES:,} configurations"
                    warn(f"{cause} and cells, after {self._depth:,} steps on each branch")
                    return self._build_result("limit", configuration)
            if not branching:
                break
            batch = branching
        return None

    def _find_loop(
        self, configuration: Configuration, successor: Configuration, ids: list[int]
    ) -> Loop | None:
        """Return the loop, if the step in `ids` to the new `successor` must repeat forever.

        It must if it keeps the state and the symbols read, and each moving head has only blanks
        ahead. The cells behind those heads then grow, so no configuration occurs twice.
        """
        if successor[0] != configuration[0]:
            return None
        if successor[_READ_SYMBOLS] != configuration[_READ_SYMBOLS]:
            return None
        shifts = []
        stacks = zip(configuration[_LEFT_STACKS], configuration[_RIGHT_STACKS], strict=True)
        for (left, right), address in zip(stacks, self._contexts.addresses.move, strict=False):
            shift = ids[address] - _STAY
            if shift and (left if shift < 0 else right):
                return None
            shifts.append(shift)
        return Loop.from_shifts(1, shifts[: self._contexts.schema.machine.visible_tape_count])

    def _build_initial_configuration(self, symbols: list[int], head_index: int) -> Configuration:
        schema = self._contexts.schema
        left_stack = self._stacks.build_stack(symbols[:head_index])
        right_stack = self._stacks.build_stack(symbols[:head_index:-1])
        read_symbol = symbols[head_index] if head_index < len(symbols) else 0
        blank_tapes = (0, 0, 0) * (schema.machine.tapes - 2)
        start_state = schema.states.index(schema.machine.start)
        return start_state, left_stack, read_symbol, right_stack, *blank_tapes

    def _build_result(self, verdict: Verdict, last: Configuration) -> SearchResult:
        """Return the result whose branch ends in `last`, at the current depth."""
        choices = []
        configuration = last
        while parent := self._parents[configuration]:
            configuration, choice = parent
            if choice is not None:
                choices.append(choice)
        return SearchResult(verdict, self._depth, choices[::-1], last)

    def _apply_step(self, configuration: Configuration, ids: list[int]) -> Configuration:
        """Return the configuration after the step that the engine wrote to `ids`."""
        addresses = self._contexts.addresses
        nodes = self._stacks.nodes
        push = self._stacks.push_symbol
        successor = [ids[addresses.next_state]]
        stacks = zip(configuration[_LEFT_STACKS], configuration[_RIGHT_STACKS], strict=True)
        for tape, (left, right) in enumerate(stacks):
            written_symbol = ids[addresses.write[tape]]
            move = ids[addresses.move[tape]]
            if move == _LEFT:
                left = nodes[left][1]
                right = push(written_symbol, right)
            elif move != _STAY:
                left = push(written_symbol, left)
                right = nodes[right][1]
            successor += left, ids[addresses.next_read[tape]], right
        return tuple(successor)


def run_interleaved(
    contexts: SearchContexts, searches: Sequence[Search]
) -> list[SearchResult | None]:
    """Run `searches` side by side, with one call of the engine for all their pending contexts.

    Returns:
        Each search's result, or None if it grew too large to keep beside the others.
    """
    results: list[SearchResult | None] = [None] * len(searches)
    coroutines = [search.explore_branches() for search in searches]
    replies: dict[int, Rows | None] = dict.fromkeys(range(len(searches)))
    while replies:
        rows: Rows = []
        row_ranges = {}
        for index, reply in replies.items():
            request = _resume_coroutine(coroutines[index], reply)
            if isinstance(request, SearchResult):
                results[index] = request
            elif searches[index].count_entries() <= _MAX_INTERLEAVED_ENTRIES:
                row_ranges[index] = slice(len(rows), len(rows) + len(request))
                rows += request
        output_rows = contexts.run_engine(rows) if rows else []
        replies = {index: output_rows[row_range] for index, row_range in row_ranges.items()}
    return results


def _resume_coroutine(
    coroutine: SearchCoroutine[SearchResult], output_rows: Rows | None
) -> Rows | SearchResult:
    """Send `output_rows`, or start with None. Return the next contexts, or the final result."""
    try:
        return next(coroutine) if output_rows is None else coroutine.send(output_rows)
    except StopIteration as stop:
        result: SearchResult = stop.value
        return result
