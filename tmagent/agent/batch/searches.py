"""Many short searches of one nondeterministic machine, which share each call of the engine."""

import copy
import time
from collections.abc import Iterator, Sequence
from itertools import batched

import numpy as np

from tmagent.agent.batch.runner import MIN_RUNS_TO_COMPILE
from tmagent.agent.result import Result
from tmagent.agent.search import Search, SearchContexts, run_interleaved
from tmagent.compiler.program import Program
from tmagent.engines.factory import create_engine
from tmagent.engines.spec import Backend
from tmagent.errors import TmagentError
from tmagent.options import Options

_CONCURRENT_SEARCH_COUNT = 128


def run_searches(
    program: Program, inputs: Sequence[Sequence[str]], options: Options
) -> Iterator[Result | None]:
    """Yield the result of `program` on each of `inputs`, or None where it needs an `Agent`.

    A result is read from the branch's last configuration, so the branch is not replayed. This
    yields nothing unless the engine computes the program's weights.
    """
    if options.engine not in tuple(Backend) or options.on_search_progress:
        return
    if options.engine == Backend.AUTO and len(inputs) >= MIN_RUNS_TO_COMPILE:
        options = copy.replace(options, engine=Backend.NATIVE)
    engine = create_engine(options, program.schema())
    try:
        contexts = SearchContexts(engine)
    except TmagentError:  # the rule index is too large, which `run` reports
        return
    symbol_ids = {symbol: index for index, symbol in enumerate(program.symbols)}
    visible_tapes = range(program.machine.visible_tape_count)
    for group in batched(inputs, _CONCURRENT_SEARCH_COUNT, strict=False):
        start_time = time.perf_counter()
        searches = [
            Search(
                contexts,
                [symbol_ids[symbol] for symbol in symbols],
                0,
                options.max_steps,
                stop_at_loop=options.stop_at_loop,
            )
            for symbols in group
        ]
        search_results = run_interleaved(contexts, searches)
        mean_seconds = (time.perf_counter() - start_time) / len(group)
        for search, search_result in zip(searches, search_results, strict=True):
            if search_result is None:
                yield None
                continue
            verdict, step_count, _, configuration = search_result
            tapes = [search.read_tape(configuration, tape) for tape in visible_tapes]
            yield Result(
                verdict=verdict,
                state=program.states[configuration[0]],
                steps=step_count,
                accesses=step_count,
                oracle_calls=0,
                longest_query=0,
                context_tokens=program.context_tokens,
                engine=engine.name,
                seconds=mean_seconds,
                machine=program.machine,
                cells=[np.array(symbols, np.uint16) for symbols in tapes],
                loop=search.loop,
            )
