"""Writing the settings of a stored run, and reading and validating its settings and registers."""

import base64
import json
import zlib
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from tmagent.agent.registers import Registers, compute_checksum
from tmagent.compiler.context import Policy
from tmagent.compiler.program import Program
from tmagent.compiler.weights import (
    describe_program,
    from_weight_file,
    recompile_program,
    to_weight_file,
)
from tmagent.errors import InputError, check_version
from tmagent.transformer.storage import MAX_WEIGHT_BYTES, from_bytes, to_bytes

FORMAT_VERSION = 2

_MAX_COUNT = 2**60
_MAX_CELL_COUNT = 2**34
_MAX_HEAD_DISTANCE = 2**20  # from the used cells; it is far more than any window


class Settings(NamedTuple):
    """What never changes during a stored run."""

    program: Program
    policy: Policy
    bound_oracles: list[str]  # the names that the user bound; their specs are never stored


def serialize_settings(settings: Settings) -> str:
    """Return the JSON text of `settings`. It has the weights only if they cannot be recompiled."""
    program = settings.program
    fields = {
        "format_version": FORMAT_VERSION,
        "program": describe_program(program),
        "policy": settings.policy,
        "bound": settings.bound_oracles,
    }
    if program.custom:
        compressed = zlib.compress(to_bytes(to_weight_file(program)))
        fields["weights"] = base64.b64encode(compressed).decode()
    return json.dumps(fields)


def parse_checkpoint(settings_text: str, registers_text: str) -> tuple[Settings, Registers]:
    """Parse and validate the two texts that a durable tape's `load` returns.

    Raises:
        InputError: The texts are damaged, or in a newer format.
    """
    try:
        settings_fields = json.loads(settings_text)
        version = settings_fields["format_version"]
        check_version("the stored run", version, FORMAT_VERSION)
        settings = _parse_settings(settings_fields)
        # Version 1 kept the budgets with the settings, where a resumed run could not change them.
        budgets = {name: settings_fields.get(name) for name in ("max_calls", "max_query")}
        register_fields = dict(json.loads(registers_text))
        checksum = register_fields.pop("check", None)
        registers = TypeAdapter(Registers).validate_python(budgets | register_fields)
    except (KeyError, TypeError, ValueError, RecursionError, zlib.error) as error:
        raise InputError("the stored run is damaged: its settings cannot be read") from error
    if not _are_consistent(settings, registers):
        raise InputError("the stored run is damaged: its registers do not fit its machine")
    expected = compute_checksum(json.dumps(register_fields), compute_checksum(settings_text))
    predates_checksums = version == 1 and checksum is None  # it gets one when it is resumed
    if checksum != expected and not predates_checksums:
        raise InputError("the stored run is damaged: its checksum is wrong")
    return settings, registers


def _parse_settings(fields: dict[str, Any]) -> Settings:
    if "weights" in fields:
        compressed = base64.b64decode(fields["weights"])
        weight_bytes = zlib.decompressobj().decompress(compressed, MAX_WEIGHT_BYTES)
        program = from_weight_file(from_bytes(weight_bytes))
    else:
        program = recompile_program(fields["program"])
    validator = TypeAdapter(tuple[Policy, list[str]])
    policy, bound_oracles = validator.validate_python([fields["policy"], fields["bound"]])
    return Settings(program, policy, bound_oracles)


def _are_consistent(settings: Settings, registers: Registers) -> bool:
    """Return whether every register is in range, since the compiled loop checks no bounds."""
    program = settings.program
    tape_count = program.machine.tapes
    max_position = program.horizon.cells if program.horizon else _MAX_COUNT
    query_states = dict(program.machine.queries)
    return (
        (settings.policy == "six") == (program.window is None)
        and len(registers.read) == len(registers.heads) == len(registers.used) == tape_count
        and len(registers.carried) == (2 * tape_count if program.horizon else 0)
        and 0 <= registers.state < len(program.states)
        and all(0 <= symbol < len(program.symbols) for symbol in registers.read)
        and all(abs(head) <= max_position for head in registers.heads)
        and all(-_MAX_COUNT < start <= stop < _MAX_COUNT for start, stop in registers.used)
        and (registers.sums is None or len(registers.sums) == tape_count)
        and 0 <= registers.oracle_calls < _MAX_COUNT
        and all(stop - start <= _MAX_CELL_COUNT for start, stop in registers.used)
        and all(
            start - _MAX_HEAD_DISTANCE <= head <= stop + _MAX_HEAD_DISTANCE
            for head, (start, stop) in zip(registers.heads, registers.used, strict=True)
        )
        and 0 <= registers.accesses <= registers.steps < _MAX_COUNT
        and (not registers.asking or program.states[registers.state] in query_states)
    )
