"""Assembling the page from its template, scripts and data."""

import html
import json
import os
from importlib.resources import files
from string import Template

import numpy as np

from tmagent.agent import MachineSource, prepare_program
from tmagent.compiler.program import Program
from tmagent.errors import InputError, check_limit
from tmagent.export.html.data import SPARE_SYMBOL, serialize_machine, serialize_network
from tmagent.export.html.diagram import build_diagram
from tmagent.export.html.listing import build_listing
from tmagent.formats.load import load
from tmagent.machine.model import Machine
from tmagent.view.tokens import format_value

MAX_RULES = 5_000
MAX_STEPS = 1_000_000

# In order of dependency. They are concatenated, and so share one scope.
_SCRIPTS = (
    "data.js",
    "transformer.js",
    "symbols.js",
    "configuration.js",
    "search.js",
    "run.js",
    "dom.js",
    "tape_view.js",
    "diagram_view.js",
    "listing_view.js",
    "pass_view.js",
    "status_view.js",
    "tests_view.js",
    "controller.js",
)


def write_page(
    source: MachineSource,
    input: str | None = None,
    max_steps: int = 0,
    source_name: str | None = None,
) -> str:
    """Return a self-contained HTML page that runs a machine's weights.

    Args:
        source: A `Machine`, a `Program`, or anything that `load` accepts.
        input: The initial input. The default is the machine's own.
        max_steps: The page's step limit, which is at most `MAX_STEPS`. 0 selects that maximum.
        source_name: The path or bundled name that `source` was loaded from. The page shows
            that file's text.

    Raises:
        InputError: The machine calls an oracle or has too many rules, or the weights are for a
            window or for the paper's encoding.
    """
    if not isinstance(source, Machine | Program):
        source_name = os.fspath(source)
        source = load(source)
    machine = source.machine if isinstance(source, Program) else source
    check_limit("for a page, the machine has", len(machine.rules), "rules", MAX_RULES)
    listing = build_listing(machine, source_name)
    if isinstance(source, Machine):
        source = machine.replace().set_lines(listing.rule_lines)  # compiling keeps these
    is_custom = isinstance(source, Program) and source.custom
    program = prepare_program(source, input if is_custom else SPARE_SYMBOL)
    _check_program(program)

    rule_lines = program.machine.lines if isinstance(source, Machine) else listing.rule_lines
    data = {
        "machine": serialize_machine(program, rule_lines),
        "network": serialize_network(program),
        "diagram": build_diagram(machine, program.states),
        "listing": listing.lines,
        "initialInput": machine.input if input is None else input,
        "maxSteps": min(max_steps or MAX_STEPS, MAX_STEPS),
    }
    encoded_data = json.dumps(data, default=np.ndarray.tolist, separators=(",", ":"))
    return Template(_read_resource("page.html")).substitute(
        title=html.escape(format_value(machine.name)),
        description=html.escape(listing.description),
        style=_read_resource("page.css"),
        data=encoded_data.replace("<", "\\u003c"),  # so that no name can end the script element
        script="\n".join(_read_resource(f"scripts/{name}") for name in _SCRIPTS),
    )


def _check_program(program: Program) -> None:
    if program.machine.queries:
        hint = "`run --trace F.txt` and `draw -o F.png` show a run with its oracle calls"
        raise InputError("a page cannot call this machine's oracles", hint=hint)
    if program.window or program.horizon:
        hint = "compile the weights without --window and --encoding"
        raise InputError("a page runs six tokens in the compact encoding", hint=hint)
    check_limit("for a page, the machine has", len(program.rules), "rules", MAX_RULES)


def _read_resource(name: str) -> str:
    return (files(__package__) / name).read_text(encoding="utf-8")
