"""The machine and the network as JSON values for the page's scripts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tmagent.compiler.cells import pack_unwritten_cell, pack_written_cell
from tmagent.compiler.program import Program
from tmagent.compiler.rule_index import sort_by_priority
from tmagent.compiler.trained import get_layer_jobs
from tmagent.machine.model import Case, Machine, Rule
from tmagent.machine.text import SymbolCodec
from tmagent.transformer.frame import SUPPLIED, TOLERANCE, Lookup, Readout
from tmagent.view.tokens import format_rule, format_value

# The command line compiles new weights for an input with unknown symbols. A page cannot, so its
# weights have one extra symbol that no rule names, which stands for all of them.
SPARE_SYMBOL = "\ue000"

_MAX_TESTS = 100


def serialize_machine(program: Program, rule_lines: Sequence[int]) -> dict[str, Any]:
    """Return what the environment knows, and labels for the screen. No rule's action is in it.

    `rule_lines` has the line in the listing of each rule of `program.machine`.
    """
    machine = program.machine
    schema = program.schema()
    token_rules = [schema.decode_rule(token) for token in range(len(schema.tokens))]
    line_by_condition = {
        (rule.state, rule.read): line for rule, line in zip(machine.rules, rule_lines, strict=False)
    }
    # For each state, its rule tokens in order of priority, with the symbols that each one reads.
    conditions: list[list[dict[str, Any]]] = [[] for _ in program.states]
    for row in sort_by_priority(schema.rules).tolist():
        rule = schema.rules[row]
        conditions[rule["state"]].append({"token": row + 1, "read": rule["symbol"]})
    return {
        "tapeCount": machine.tapes,
        "visibleTapeCount": machine.visible_tape_count,
        "leftEnd": machine.left_end,
        "symbols": program.symbols,
        "spareSymbol": program.symbols.index(SPARE_SYMBOL)
        if SPARE_SYMBOL in program.symbols
        else None,
        "choices": [program.symbols.index(symbol) for symbol in machine.choices],
        "startState": program.states.index(machine.start),
        "finalVerdicts": [machine.final_states.get(state) for state in program.states],
        "stuckVerdict": machine.stuck_verdict,
        "inputStyle": machine.input_style,
        "codec": SymbolCodec(program.symbols).to_dict(),
        "conditions": conditions,
        "tests": [_serialize_case(machine, case) for case in machine.tests[:_MAX_TESTS]],
        "stateLabels": [format_value(state) for state in program.states],
        "symbolLabels": [format_value(symbol) for symbol in program.symbols],
        "tokenLabels": [format_rule(rule) for rule in token_rules],
        "ruleLabels": [format_rule(_remove_added_tapes(machine, rule)) for rule in token_rules],
        "tokenLines": [
            rule and line_by_condition.get((rule.state, rule.read)) for rule in token_rules
        ],
    }


def _remove_added_tapes(machine: Machine, rule: Rule | None) -> Rule | None:
    tapes = slice(machine.visible_tape_count)
    return rule and Rule(
        rule.state, rule.read[tapes], rule.next, rule.write[tapes], rule.move[tapes]
    )


def _serialize_case(machine: Machine, case: Case) -> dict[str, Any]:
    tape = None if case.tape is None else list(machine.parse_input(case.tape)[0])
    return {"input": case.input, "verdict": case.verdict, "tape": tape}


def serialize_network(program: Program) -> dict[str, Any]:
    """Return the weights of `program`, with the tables that embed and decode ids."""
    schema = program.schema()
    frame = schema.frame
    symbol_ids = np.arange(len(program.symbols))
    jobs = get_layer_jobs(program.network)
    return {
        "parameterCount": program.model.parameter_count,
        "isCustom": program.custom,
        "idCount": len(schema.allocate_ids()),
        "addresses": schema.addresses._asdict(),
        "writtenCells": pack_written_cell(symbol_ids),
        "unwrittenCells": pack_unwritten_cell(symbol_ids),
        "tables": {**frame.tables, SUPPLIED: schema.tokens},
        "groups": [
            group._asdict() | {"lookups": list(map(_serialize_with_slot, group.lookups))}
            for group in frame.groups
        ],
        "rotation": program.network.rotation,
        "layers": [
            {"name": layer.name, "job": jobs[layer.name], "causal": getattr(layer, "causal", None)}
            | layer.get_matrices()
            for layer in program.model.layers
        ],
        "readouts": list(map(_serialize_with_slot, frame.readouts)),
        "tolerance": TOLERANCE,
    }


def _serialize_with_slot(record: Lookup | Readout) -> dict[str, Any]:
    """Return the fields of `record`, with its slot as the index of that slot's first dimension."""
    return record._asdict() | {"slot": record.slot.start}
