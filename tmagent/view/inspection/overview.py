"""An overview of a compiled program: its size, residual dimensions and layers."""

from typing import Any

import numpy as np
from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from tmagent.compiler.program import Program
from tmagent.compiler.trained import get_layer_jobs
from tmagent.transformer.model import Attention
from tmagent.view.text import format_count, make_literal_text

_SLOT_DESCRIPTIONS = {
    "is_input": "role: the input symbol right of the head",
    "is_rule": "role: a rule",
    "is_cell": "role: a tape cell",
    "is_current": "role: the current state and symbol",
    "is_next": "role: where the step is written",
    "state": "the state, or a rule's condition",
    "symbol": "the symbol read, or a rule's condition",
    "position": "the tape position",
    "next_state": "a rule's next state",
    "write": "the symbol that a rule writes or a cell holds",
    "keep": "the rule keeps the symbol read",
    "move": "left, stay, right",
    "applies": "0 where no rule applies",
    "rank": "puts specific rules before wildcards",
    "age": "puts later writes before earlier ones",
    "unwritten": "the cell has never been written",
    "ahead": "fetched: the input symbol on the right",
    "new.state": "fetched: the rule's next state",
    "new.write": "fetched: the symbol to write",
    "new.keep": "fetched: whether to keep the symbol",
    "new.move": "fetched: the move",
    "new.applies": "fetched: whether a rule applies",
    "target": "computed: the position after the move",
    "new.symbol": "fetched: the symbol there",
    "new.unwritten": "fetched: whether that cell is unwritten",
    "unused": "zeros, up to the paper's width",
}


def summarize_program(program: Program) -> dict[str, Any]:
    """Return the sizes and layout of `program` as JSON values."""
    model = program.model
    horizon = program.horizon
    return {
        "machine": program.machine.name,
        "encoding": program.encoding,
        "window": program.window,
        "softness": program.softness,
        "rotation": program.rotation,
        "d_model": program.layout.width,
        "attention_layers": len(model.attention_layers),
        "heads": max(layer.head_count for layer in model.attention_layers),
        "context_tokens": program.context_tokens,
        "rule_tokens": len(program.rules),
        "parameters": model.parameter_count,
        "nonzero_parameters": sum(
            int(np.count_nonzero(tensor)) for tensor in model.tensors().values()
        ),
        "dtype": model.dtype.name,
        "layout": program.layout.spans(),
        "states": program.states,
        "symbols": program.symbols,
        "exact_for": horizon and {"steps": horizon.steps, "cells": horizon.cells},
        "T": horizon and horizon.period,
    }


def render_overview(program: Program) -> Group:
    """Return a heading and the tables of slots and layers that `tmagent compile` prints."""
    summary = summarize_program(program)
    horizon = program.horizon
    sizes = format_count(len(program.states), "state"), format_count(len(program.symbols), "symbol")
    exact_range = "any number of steps and cells"
    if horizon:
        exact_range = f"{horizon.steps:,} steps, within {horizon.cells:,} cells of the start"
        exact_range += f" (T = {horizon.period:,})"
    heading = Text.assemble(
        make_literal_text(program.machine.name, "bold"),
        f": {', '.join(sizes)}, {format_count(summary['rule_tokens'], 'rule token')}\n",
        f"{program.encoding} encoding, d = {summary['d_model']:,}, {summary['dtype']}, ",
        f"a context of {summary['context_tokens']:,} tokens\n",
        f"{summary['parameters']:,} weights, {summary['nonzero_parameters']:,} of them non-zero\n",
        f"softness {program.softness:g}, " if program.softness else "",
        "" if program.rotation is None else f"rotated with seed {program.rotation}, ",
        "not as compiled: `tmagent verify` checks them"
        if program.custom
        else f"exact for {exact_range}",
    )
    slots = Table("dimensions", "slot", "holds", box=box.SIMPLE_HEAD)
    for name, (start, stop) in program.layout.spans().items():
        span = f"{start}" if stop == start + 1 else f"{start}-{stop - 1}"
        slots.add_row(
            span, Text(name, "cyan"), _SLOT_DESCRIPTIONS[program.network.config.slots[name].kind]
        )
    layers = Table("layer", "kind", "job", "non-zero", box=box.SIMPLE_HEAD)
    layers.columns[-1].justify = "right"
    for layer in program.model.layers:
        kind = format_count(len(layer.output), "ReLU")
        if isinstance(layer, Attention):
            kind = format_count(layer.head_count, "head")
        nonzero_count = sum(np.count_nonzero(matrix) for matrix in layer.get_matrices().values())
        job = get_layer_jobs(program.network)[layer.name]
        layers.add_row(
            make_literal_text(layer.name, "cyan"),
            kind,
            make_literal_text(job),
            f"{nonzero_count:,}",
        )
    return Group(heading, slots, layers)
