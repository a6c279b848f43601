"""`tmagent inspect`."""

from typing import Annotated

from typer import Option

import tmagent
from tmagent.cli import options as flags
from tmagent.cli.output import print_result
from tmagent.options import Options


@flags.with_options(*flags.CONTEXT, *flags.ORACLES)
def inspect(
    arguments: flags.MachineArguments,
    *,
    step: Annotated[int, Option(min=1, metavar="N", help="The step, counted from 1.")] = 1,
    options: Options,
    as_json: flags.JsonOption = False,
) -> None:
    """Show one forward pass by layer: attention and residual stream.

    Example: tmagent inspect binary_inc --step 5
    """
    from tmagent.view.inspection.report import render_inspection, serialize_inspection

    inspection = tmagent.inspect(*arguments.read(), options, step=step, max_steps=0)
    print_result(serialize_inspection(inspection) if as_json else render_inspection(inspection))
