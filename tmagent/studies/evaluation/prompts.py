"""The text of the prompts. Every state and symbol is quoted as JSON.

A reply cache is keyed by this text, so a change here makes stored replies be requested again.
"""

import json
import re
from collections.abc import Mapping

from tmagent.client import Json
from tmagent.compiler.schema import Action, Context
from tmagent.machine.model import Machine, Rule
from tmagent.oracles.protocol import OracleCall
from tmagent.studies.evaluation.modes import RuleDisplay

_RULE_SYNTAX = (
    'In a rule, a "read" of null matches any symbol, a "write" of null keeps the symbol read, and '
    'a "next_state" of null means that no rule applies. The moves are "L" (left), "R" (right) '
    'and "S" (stay).'
)
_RULE_PRIORITY = "Of the rules that match, the one that reads the fewest nulls applies."
_STEP_KEYS = (
    '"next_state" (null if no rule applies), "write" (the symbol written), "move", and "next_read" '
    "(the symbol under the head after the move)."
)
_STEP_REPLY = f"Reply with one JSON object and nothing else. Its keys are {_STEP_KEYS}"
_BLANK_PREFIX = "The blank is "


def format_direct_instructions(machine: Machine, max_steps: int) -> str:
    """Return the instructions that ask for the result of a run of at most `max_steps` steps."""
    final_states = machine.model_dump(include={"accept", "reject", "halt"}, exclude_defaults=True)
    return (
        f"Run this Turing machine to its end. {_describe_machine(machine)}\n\n"
        "Entering one of these states ends the run with that verdict: "
        f"{_encode_json(final_states)}. "
        f'Where no rule applies, the run ends with the verdict "{machine.stuck_verdict}". '
        f'If it has not ended after {max_steps} steps, stop there: the verdict is "limit".\n'
        'Reply with one JSON object and nothing else. Its keys are "tape" (the list of symbols on '
        'the first tape at the end, without outer blanks) and "verdict".'
    )


def format_history_instructions(machine: Machine, rules: RuleDisplay, history: str) -> str:
    """Return the instructions for one step from the input and the steps that `history` names."""
    contents = (
        f"the input, {history}, and the current state, the head's cell and the symbol it reads. "
        "A cell holds what was last written there, or else its input symbol, or else the blank."
    )
    return _format_step_instructions(machine, rules, contents, "")


def format_retrieval_instructions(machine: Machine, rules: RuleDisplay) -> str:
    """Return the instructions for one step from the six tokens."""
    contents = (
        "the cells left and right of the head, and the current state and symbol read. A right "
        "cell of null has not been written, and holds the symbol given as input."
    )
    return _format_step_instructions(machine, rules, contents, _describe_query_lines(machine))


def format_window_instructions(machine: Machine, window: int) -> str:
    """Return the instructions for `window` steps from the cells around the heads."""
    return (
        f"Take the next {window} steps of this Turing machine. {_describe_machine(machine)}\n\n"
        f"You are given the {window} cells on each side of the head, from left to right, and "
        f"the current state and symbol read.{_describe_query_lines(machine)} Stop early "
        "where no rule applies, or after a step that enters one of these states from another: "
        f"{_encode_json([*machine.final_states, *dict(machine.queries)])}.\n"
        'Reply with one JSON object and nothing else. Its key "steps" is a list with an object '
        f"for each step, whose keys are {_STEP_KEYS}"
    )


def _format_step_instructions(
    machine: Machine, rules: RuleDisplay, contents: str, query_note: str
) -> str:
    if rules == "all":
        return (
            f"Take the next step of this Turing machine. {_describe_machine(machine)}\n\n"
            f"You are given {contents}{query_note}\n{_STEP_REPLY}"
        )
    if machine.queries:
        query_note += f" In a tool's state you get all its rules. {_RULE_PRIORITY}"
    return (
        f"Take the next step of a Turing machine. {_describe_tapes(machine)} You are given the "
        f"rule that matches (null if there is none), {contents} "
        f"{_RULE_SYNTAX}{_describe_oracles(machine)}{query_note}\n{_STEP_REPLY}"
    )


def parse_blank(prompt: str) -> str:
    """Return the blank symbol that the instructions in `prompt` name."""
    return str(json.JSONDecoder().raw_decode(prompt.partition(_BLANK_PREFIX)[2])[0])


def format_input(machine: Machine, input: str) -> str:
    """Return the lines that give the input's symbols and the cell of the first."""
    symbols, head = machine.parse_input(input)
    return _format_lines(input=list(symbols), first_input_cell=-head)


def format_step(context: Context, action: Action | None = None) -> str:
    """Return the line for a step that was taken or, with no `action`, for the current step."""
    fields = {"state": context.state, "cell": context.heads, "read": context.read}
    if action is None:
        return _format_lines(current=fields)
    return _format_lines(step=fields | {"write": action.write, "move": action.move})


def format_oracle_call(call: OracleCall, first_cell: int) -> str:
    """Return the line for an oracle call whose answer starts at `first_cell`."""
    fields = {"query": call.query, "answer": call.answer, "first_cell": first_cell}
    return _format_lines(tool=fields)


def format_matching_rules(machine: Machine, context: Context) -> list[str]:
    """Return the line for the retrieved rule, or in a query state a line for each of its rules."""
    rules = [context.rule]
    if context.state in dict(machine.queries):  # the matching rule would reveal the oracle's answer
        rules = [rule for rule in machine.rules if rule.state == context.state] or [None]
    return [_format_rule(rule) for rule in rules]


def format_six_tokens(machine: Machine, context: Context, rules: RuleDisplay) -> str:
    """Return a line for each token but the sixth, which is the model's to fill in.

    The text has no cell number or step number. `ModelProof` relies on that: it makes the set of
    these prompts finite.
    """
    left, _, right = zip(*context.cells, strict=True)
    right_is_input = not context.written[0][-1]
    lines = [_format_lines(input=right[0] if right_is_input else None)]
    if rules == "matching":
        lines += format_matching_rules(machine, context)
    cells = _format_lines(
        left=left,
        right=(None, *right[1:]) if right_is_input else right,
        current={"state": context.state, "read": context.read},
    )
    return "\n".join([*lines, cells])


def format_window(context: Context) -> str:
    """Return the cells of Corollary 1's context. Those that no step has written show the input."""
    radius = len(context.cells[0]) // 2
    return _format_lines(
        cells_left=tuple(list(cells[:radius]) for cells in context.cells),
        cells_right=tuple(list(cells[-radius:]) for cells in context.cells),
        current={"state": context.state, "read": context.read},
    )


def format_query_lines(
    machine: Machine, previous_state: str | None, last_tape: Mapping[int, str]
) -> str:
    """Return what a model needs to decide whether to call an oracle, and with which query."""
    nonblank_cells = [cell for cell, symbol in last_tape.items() if symbol != machine.blank]
    span = range(min(nonblank_cells, default=0), max(nonblank_cells, default=-1) + 1)
    text = machine.join_symbols(map(last_tape.get, span))
    return _format_lines(previous_state=previous_state, last_tape=text)


def get_tool_names(machine: Machine) -> dict[str, str]:
    """Return each oracle's tool name: its own, unless the API would refuse one of the names."""
    oracles = dict.fromkeys(oracle for _, oracle in machine.queries)
    if all(re.fullmatch(r"[\w-]{1,64}", oracle, re.ASCII) for oracle in oracles):
        return {oracle: oracle for oracle in oracles}
    return {oracle: f"tool_{number}" for number, oracle in enumerate(oracles, 1)}


def build_tools(machine: Machine) -> list[Json]:
    """Return the API's `tools` for the machine's oracles."""
    query = {"query": {"type": "string", "description": "The last tape, without outer blanks."}}
    signature = {
        "description": "An oracle of the Turing machine.",
        "parameters": {"type": "object", "properties": query, "required": ["query"]},
    }
    names = get_tool_names(machine).values()
    return [{"type": "function", "function": {"name": name, **signature}} for name in names]


def _describe_query_lines(machine: Machine) -> str:
    if not machine.queries:
        return ""
    return " You are also given the previous state, and the last tape as text."


def _describe_oracles(machine: Machine) -> str:
    if not machine.queries:
        return ""
    tool_names = get_tool_names(machine)
    tools_by_state = {state: tool_names[oracle] for state, oracle in machine.queries}
    joining = 'joined by ""'
    if machine.separator:
        joining += ', or by " " if that could be misread as a longer symbol or has one'
    return (
        " Whenever a step has just entered one of these states from another state, and only then, "
        f"call its tool before the next step: {_encode_json(tools_by_state)}. The query is the "
        f"last tape without its outer blanks, its symbols {joining}. "
        "The answer replaces that whole tape, with its first symbol under the head, so go on from "
        "the answer and not from what you were shown of that tape."
    )


def _describe_machine(machine: Machine) -> str:
    return (
        f"{_describe_tapes(machine)} It starts in state {_encode_json(machine.start)} with the "
        f"head on cell 0. {_RULE_SYNTAX} {_RULE_PRIORITY}{_describe_oracles(machine)}\n\n"
    ) + "\n".join(map(_format_rule, machine.rules))


def _describe_tapes(machine: Machine) -> str:
    blank = f"{_BLANK_PREFIX}{_encode_json(machine.blank)}."
    if machine.tapes == 1:
        return blank
    return (
        f"{blank} There are {machine.tapes} tapes, each with its own head, and the input is on the "
        "first. Symbols, cells and moves come as lists with one entry per tape, in your reply too."
    )


def _format_rule(rule: Rule | None) -> str:
    if rule is None:
        return _format_lines(rule=None)
    fields: Json = {"state": rule.state, "read": rule.read, "next_state": rule.next}
    if rule.next is not None:
        # As in a rule token, keeping a symbol that the rule names is shown as writing it.
        pairs = zip(rule.read, rule.write, strict=True)
        fields["write"] = tuple(read if write is None else write for read, write in pairs)
        fields["move"] = rule.move
    return _format_lines(rule=fields)


def _format_lines(**values: object) -> str:
    return "\n".join(f"{label}: {format_value(value)}" for label, value in values.items())


def format_value(value: object) -> str:
    """Return `value` as JSON. A tuple has an entry per tape; with one tape, it is not a list."""
    return _encode_json(_unwrap_single_tape(value))


def _unwrap_single_tape(value: object) -> object:
    if isinstance(value, dict):
        return {key: _unwrap_single_tape(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_unwrap_single_tape(item) for item in value]
    return value[0] if isinstance(value, tuple) and len(value) == 1 else value


def _encode_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
