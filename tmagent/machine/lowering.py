"""The step before compilation: express one-way tapes and choices as ordinary rules."""

from tmagent.machine.choices import add_choice_tape
from tmagent.machine.model import Machine
from tmagent.machine.one_way import add_marker_tapes


def lower_machine(machine: Machine) -> Machine:
    """Return the deterministic machine with two-way tapes that is compiled for `machine`.

    It takes the same steps through the same states. Any added tapes come after the first
    `visible_tape_count`. A machine that needs no change is returned as it is.
    """
    return add_choice_tape(add_marker_tapes(machine))
