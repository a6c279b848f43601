"""The plan and the result of a `ModelProof`, as text."""

from collections import Counter

from rich.text import Text

from tmagent.errors import truncate_text
from tmagent.studies.evaluation import summary
from tmagent.studies.evaluation.proof import ASSUMPTION, ModelProof
from tmagent.view.text import format_count, make_literal_text

_CHARACTERS_PER_TOKEN = 3  # a rough figure for JSON
_MAX_REPLY_LENGTH = 300
_FAILURE_TEXTS = {
    "wrong": "with a wrong step",
    "unreadable": "with a reply that cannot be read",
    "needless_call": "with a tool call",
    "past_context": "past the model's context",
    "filtered": "stopped by a content filter",
}


def render_proof_plan(proof: ModelProof) -> Text:
    """Return the cost of `proof`, to be shown before it starts."""
    character_count = sum(len(case.prompt.to_message()["content"]) for case in proof.cases)
    token_count = float(f"{character_count / _CHARACTERS_PER_TOKEN:.2g}")
    cost = (
        f", one for each six-token prompt, with {character_count:,} characters in all "
        f"(roughly {token_count:,.0f} tokens)"
    )
    return summary.render_plan(proof, cost)


def render_proof(proof: ModelProof) -> Text:
    """Return the verdict of `proof`, with its scope or its first counterexample."""
    model = proof.first_model.model
    prompts = f"{format_count(len(proof.cases), 'six-token prompt')} of {proof.subject}"
    if proof.status == "proved":
        style = "green"
        headline = f"{model} is right on all {prompts}"
        lines = [
            "As an agent it is therefore right at every length, on all inputs over "
            f"{' '.join(proof.machine.alphabet)},",
            f"provided that {ASSUMPTION}.",
            f"This holds for `tmagent eval --memory retrieval --rules {proof.rules}` with the same "
            "request options.",
        ]
    else:
        style = "red" if proof.failures else "yellow"
        headline = f"{model} is right on {proof.right_count:,} of the {prompts}"
        lines = _describe_failures(proof)
    lines += [*summary.iter_served_model_notes(proof), summary.format_cost(proof)]
    first_line = Text.assemble((f"{proof.status}: ", f"bold {style}"), make_literal_text(headline))
    return Text("\n").join([first_line, *map(make_literal_text, lines)])


def _describe_failures(proof: ModelProof) -> list[str]:
    failures = proof.failures
    outcomes = Counter(trial.outcome for trial in failures)
    counts = [f"{count:,} {_FAILURE_TEXTS[outcome]}" for outcome, count in outcomes.items()]
    if unasked_count := len(proof.cases) - proof.right_count - len(failures):
        counts.append(f"{unasked_count:,} not asked")
    lines = [", ".join(counts)] if counts else []
    if failures:
        first = failures[0]
        lines.append("The first failing prompt ends with:")
        lines += [f"    {line}" for line in first.input.split("\n")]
        lines.append(f"expected: {first.expected}")
        if first.reply is not None:
            suffix = " (cut off at --max-tokens)" if first.cut_off else ""
            lines.append(f"replied:  {truncate_text(first.reply, _MAX_REPLY_LENGTH)}{suffix}")
    return lines
