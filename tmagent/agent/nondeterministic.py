"""A nondeterministic machine's run: the search, and then an agent on the branch that it found."""

import copy
import time
from typing import override

import numpy as np

from tmagent.agent.agent import Agent
from tmagent.agent.environment import Environment
from tmagent.agent.search import Search, SearchContexts
from tmagent.compiler.cells import pack_written_cell, unpack_symbol
from tmagent.compiler.program import Program
from tmagent.engines.factory import create_engine
from tmagent.errors import InputError
from tmagent.machine.model import Verdict
from tmagent.options import Options
from tmagent.tapes.protocol import Page, Tape


class NondeterministicAgent(Agent):
    """An agent that searches when it is created, and then replays the branch that it found.

    The machine's last tape holds that branch's choices.
    """

    def __init__(self, program: Program, options: Options, store: Tape, input_page: Page) -> None:
        _check_options(program, options, store)
        schema = program.schema(options.policy)
        start_time = time.perf_counter()
        contexts = SearchContexts(create_engine(options, schema))
        input_symbols = unpack_symbol(input_page.cells).tolist()
        search = Search(contexts, input_symbols, -input_page.start, options.max_steps)
        self._search_result = search.run(options.on_search_progress)
        search_seconds = time.perf_counter() - start_time

        choice_cells = pack_written_cell(np.array(self._search_result.choices, np.uint16))
        choice_page = Page(program.machine.tapes - 1, 0, choice_cells)
        environment = Environment.create_transient(store, schema, [input_page, choice_page])
        max_steps = self._search_result.step_count or 1  # 0 would disable the limit
        options = copy.replace(options, max_steps=max_steps)
        engine = create_engine(options, schema)
        super().__init__(program, options, engine, environment, oracles={})
        self._elapsed_seconds = search_seconds

    @property
    @override
    def verdict(self) -> Verdict | None:
        """An accepting branch gives its own verdict. Only the search knows that none accepts."""
        search_result = self._search_result
        if search_result.verdict != "accept" and self.steps >= search_result.step_count:
            return search_result.verdict
        return super().verdict


def _check_options(program: Program, options: Options, store: Tape) -> None:
    unsupported_features = {
        "--window": program.window,
        "--encoding paper": program.horizon,
        "a stored tape": store.durable,
        "--oracle": options.oracles,
    }
    for feature, is_used in unsupported_features.items():
        if is_used:
            hint = "its search keeps many tapes in memory, and shows each as six tokens"
            raise InputError(f"a nondeterministic machine cannot run with {feature}", hint=hint)
