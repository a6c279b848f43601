"""The text report of `verify`."""

from decimal import Decimal

from rich.text import Text

from tmagent.machine.model import format_field
from tmagent.transformer.precision import ROUNDINGS
from tmagent.verification.context_checker import Counterexample, NamedStep
from tmagent.verification.result import Verification
from tmagent.view.text import escape_control_characters, format_count

_STATUS_STYLES = {"proved": "bold green", "sampled": "bold yellow", "failed": "bold red"}
_MAX_SHOWN_SYMBOLS = 20
_FIELD_LABELS = {"state": "next state", "symbol": "next symbol"}


def format_verification(result: Verification) -> Text:
    """Return the report of `result`, whose first word is its status."""
    subject = result.machine
    if result.all_machines:
        subject = f"the network for machines of {result.machine}'s size"
    if result.counterexample:
        lines = _format_failure(result, result.counterexample, subject)
    else:
        if _is_widened(result):
            subject += f", computed in {result.dtype},"
        lines = _format_success(result, subject)
    lines.append(f"method: {result.method}, {_format_computation(result)}")
    if result.margin is not None and result.error is not None:
        margin = f"smallest attention margin {result.margin:g}"
        lines.append(f"{margin}, largest output error {result.error:g}")
    body = "\n".join(map(escape_control_characters, lines))
    return Text.assemble((result.status, _STATUS_STYLES[result.status]), ": ", body)


def format_context_count(count: int) -> str:
    """Return `count` contexts in words, in scientific notation if the number is very large."""
    if count < 10**15:
        return format_count(count, "context")
    return f"{Decimal(count):.1e} contexts".replace("e+", " × 10^")


def _is_widened(result: Verification) -> bool:
    """Return whether the weight file has a 16-bit type that the computation did not use."""
    return bool(result.dtype) and result.stored_as not in (None, result.dtype, "float32", "float64")


def _format_success(result: Verification, subject: str) -> list[str]:
    contexts = format_context_count(result.contexts)
    if result.status == "proved":
        return [f"{subject} is right on all {contexts}", _format_conclusion(result)]
    summary = f"{subject} is right on {contexts}"
    if not (result.window or result.all_machines):
        summary += f", which use {result.rules_met:,} of its {format_count(result.rules, 'rule')}"
    return [summary, f"this is no proof: {result.sampled_because}"]


def _format_conclusion(result: Verification) -> str:
    if family := result.all_machines:
        counts = [
            f"{format_count(family.states, 'state')} (final states included)",
            format_count(family.symbols, "symbol"),
            format_count(family.tapes, "tape"),
        ]
        if family.tapes > 1:
            counts.append(f"at most {family.rules_per_state:,} rules a state")
        size = ", ".join(counts)
        return f"so it is right, for any input and run length, for every machine with {size}"
    alphabet = " ".join(map(repr, result.alphabet[:_MAX_SHOWN_SYMBOLS]))
    if len(result.alphabet) > _MAX_SHOWN_SYMBOLS:
        alphabet += f" ... ({len(result.alphabet):,} symbols)"
    subject = "each branch of its search" if result.choices else "it"
    policies = " under both policies," if result.window else ""
    return f"so {subject} is right,{policies} at any run length, for every input over {alphabet}"


def _format_computation(result: Verification) -> str:
    engines = " and ".join(result.engines)
    if not result.dtype:
        return f"computed by the {engines} engine"
    line = f"computed in {result.dtype} by {engines}"
    if not engines:
        line = f"with a SAT solver; no sum rounds in {result.dtype}"
    if _is_widened(result):
        line += f"; the file holds {result.stored_as}, and that type was NOT checked"
        if result.stored_as in ROUNDINGS:
            line += f" (add --dtype {result.stored_as})"
    return line


def _format_failure(result: Verification, example: Counterexample, subject: str) -> list[str]:
    def format_share(count: int) -> str:
        return f"{1000 * count // result.contexts / 10:g}%"  # rounded down, so that 100% is all

    noun = "context" if result.method == "enumeration" else "sampled context"
    contexts = format_count(result.contexts, noun)
    field_shares = (
        f"{_FIELD_LABELS.get(field, field)} {format_share(count)}"
        for field, count in result.right_by_field.items()
    )
    is_symbolic = result.method == "symbolic"
    location = "a context that the solver found" if is_symbolic else f"context {example.number:,}"
    return [
        f"{subject}, at {location}",
        *_format_counterexample(example, shows_rule=bool(result.all_machines)),
        f"right on {result.right:,} of {contexts} ({format_share(result.right)})",
        f"by field: {', '.join(field_shares)}",
    ]


def _format_counterexample(example: Counterexample, shows_rule: bool) -> list[str]:
    left, read, right = (
        format_field(symbols, repr) for symbols in (example.left, example.read, example.right)
    )
    left_note, right_note = ("" if written else " (unwritten)" for written in example.written)
    if example.policy != "six":
        source = f"{example.policy} window"
    elif shows_rule and (rule := example.rule):
        action = f"{rule.next!r} {format_field(rule.write, repr)} {format_field(rule.move)}"
        outcome = "(stuck)" if rule.next is None else action
        source = f"rule {format_field(rule.read, repr)} -> {outcome}"
    elif example.rule_token is None:
        source = "no rule token"
    else:
        source = f"rule token {example.rule_token}"
    return [
        f"  context   state {example.state!r}, reading {read}, {source}",
        f"            left {left}{left_note}, right {right}{right_note}",
        f"  expected  {_format_step(example.expected)}",
        f"  got       {_format_step(example.got)}",
        f"{example.problem} ({example.engine} engine)",
    ]


def _format_step(step: NamedStep) -> str:
    if step == {"applies": "no"}:
        return "no rule applies"
    return ", ".join(
        f"{_FIELD_LABELS.get(field, field)} {'?' if value is None else repr(value)}"
        for field, value in step.items()
        if (field, value) != ("applies", "yes")
    )
