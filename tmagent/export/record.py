"""Each step's context and output, as arrays in an .npz file."""

from typing import Any

import numpy as np

from tmagent.agent import Agent
from tmagent.errors import InputError, SourceLocation
from tmagent.files import PathLike, write_atomically
from tmagent.transformer.forward import forward
from tmagent.transformer.frame import Carry, Ids
from tmagent.transformer.on_demand import compute_last_row

MAX_RECORD_BYTES = 2**27

_TOKENS_PER_BATCH = 2**12


def record_run(agent: Agent, path: PathLike, max_bytes: int = MAX_RECORD_BYTES) -> None:
    """Run `agent` to its end, and save its passes to `path`.

    If the run fails or is interrupted, the file has the steps so far.

    Raises:
        InputError: The arrays would exceed `max_bytes`.
    """
    first_step = agent.steps
    passes: list[tuple[Ids, Carry]] = []
    max_passes = max_bytes // ((len(agent.roles) + 1) * agent.program.tokens[0].nbytes)
    try:
        while agent.verdict is None and agent.peek_step():
            if len(passes) == max_passes:
                cause = (
                    f"stopped at the limit of {max_bytes / 2**20:g} MiB for a record; "
                    f"the file has the first {max_passes:,} steps"
                )
                hint = f"add --max-steps {agent.steps or 1}, or use --trace, which has no limit"
                raise InputError(cause, SourceLocation(str(path)), hint)
            passes.append(agent.get_context_ids())
            agent.advance()
    finally:
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez_compressed(file, **_build_arrays(agent, passes[: agent.steps - first_step]))


@np.errstate(all="ignore")  # edited weights may overflow in rows that do not matter
def _build_arrays(agent: Agent, passes: list[tuple[Ids, Carry]]) -> dict[str, Any]:
    model = agent.program.model
    token_count = len(agent.roles)
    context = np.empty((len(passes), token_count, model.layout.width), model.dtype)
    output = np.empty_like(context[:, -1])  # [steps, d]
    batch_size = 1 + _TOKENS_PER_BATCH // token_count
    for start in range(0, len(passes), batch_size):
        rows = slice(start, start + batch_size)
        context[rows] = agent.schema.embed(*map(np.stack, zip(*passes[rows], strict=True)))
        if agent.program.window:
            output[rows] = [compute_last_row(model, tokens) for tokens in context[rows]]
        else:
            output[rows] = forward(model, context[rows])[:, -1]
    names = {"roles": agent.roles, "dimensions": model.layout.get_dimension_names()}
    rotation = agent.program.network.rotation
    rotations = {} if rotation is None else {"rotation": rotation}
    return {"context": context, "output": output, **names, **rotations}
