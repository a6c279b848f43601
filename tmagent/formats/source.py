"""What every reader shares: building a machine so that its errors point into the user's file."""

from collections.abc import Callable, Iterable, Sequence

from tmagent.errors import InputError, SourceLocation
from tmagent.machine.model import Machine
from tmagent.machine.rule import Rule, RuleConflictError, TypedRules


class NotAMachineError(InputError):
    """A file is not an attempt at a machine in any known format. A README is an example."""


def build_machine(
    file: str,
    rules: Sequence[Rule],
    locate_rule: Callable[[int], SourceLocation],
    line_numbers: Iterable[int],
    /,
    **fields: object,
) -> Machine:
    """Return the validated machine that a reader has parsed.

    Args:
        file: The name of the source file.
        rules: The machine's rules.
        locate_rule: Returns the location of the rule at an index.
        line_numbers: The line of each rule, or 0 where it is unknown.
        fields: The machine's other fields.

    Raises:
        InputError: The machine is invalid. The error has a location in `file`.
    """
    try:
        machine = Machine.model_validate({"rules": TypedRules(rules), **fields})
    except RuleConflictError as error:
        first, second = map(locate_rule, error.indices)
        cause = error.cause
        if first.line and first.line != second.line:
            cause += f", on line {first.line} and line {second.line}"
        raise InputError(cause, second, error.hint) from error
    except InputError as error:
        raise InputError(error.cause, error.place or SourceLocation(file), error.hint) from error
    return machine.set_lines(line_numbers)
