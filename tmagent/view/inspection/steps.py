"""Running a machine up to a step, to inspect that step's forward pass."""

from typing import Any

from tmagent.agent import Inspection, MachineSource, start
from tmagent.errors import InputError
from tmagent.options import Options

_UNLIMITED = Options(max_steps=0)


def inspect(
    machine: MachineSource,
    input: str | None = None,
    options: Options = _UNLIMITED,
    *,
    step: int = 1,
    **changes: Any,
) -> Inspection:
    """Run a machine up to a step, and return that step's forward pass.

    Args:
        machine: A `Machine`, a `Program`, a path, a bundled name or a bbchallenge string.
        input: The input text. The default is the machine's own.
        options: The options of the run. By default there is no step limit.
        step: The step to inspect, counted from 1.
        changes: Fields of `options` to replace.

    Returns:
        An `Inspection`, which gives the context, attention weights and residual stream.

    Raises:
        InputError: `step` is below 1, or the run ends before it.

    >>> inspect("binary_inc", "1011", step=3).attention("read").shape
    (1, 6, 6)
    """
    if step < 1:
        raise InputError(f"steps count from 1, so there is no step {step:,}")
    with start(machine, input, options, **changes) as agent:
        agent.advance(step - 1)
        if agent.steps < step - 1 or agent.state in agent.machine.final_states:
            raise InputError(f"there is no step {step:,}: the run ends at step {agent.steps:,}")
        return agent.inspect()
