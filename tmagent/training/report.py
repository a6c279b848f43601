"""The result of training as text, as JSON values and as a plot."""

from dataclasses import asdict
from typing import Any

from rich.text import Text

from tmagent.training.fitting import TARGET_ERROR, Round
from tmagent.training.learning import UNSEEN_MACHINE_COUNT, Training
from tmagent.transformer.frame import TOLERANCE
from tmagent.verification.report import format_verification
from tmagent.view.figures import Figure, format_label
from tmagent.view.text import format_count


def summarize_training(training: Training) -> dict[str, Any]:
    """Return `training` as JSON values."""
    return {
        "machine": training.program.machine.name,
        "status": training.verification.status,
        "machines": training.machines,
        "contexts": training.contexts,
        "parameters": training.program.model.parameter_count,
        "updates": training.rounds[-1].updates,
        "unseen": training.unseen,
        "rounds": [round._asdict() for round in training.rounds],
        "verification": asdict(training.verification),
    }


def render_training(training: Training) -> Text:
    """Return what was trained and what the proof found, with a hint if it failed."""
    source = (
        format_count(training.machines, "random machine") if training.machines else "one machine"
    )
    last_round = training.rounds[-1]
    outcome = f"in {format_count(last_round.updates, 'update')}"
    if _has_diverged(last_round):
        outcome = f"but diverged before update {last_round.planned:,}"
    lines: list[Text | str] = [
        f"trained {training.program.model.parameter_count:,} weights on "
        f"{format_count(training.contexts, 'context')} of {source}, {outcome}"
    ]
    if (unseen := training.unseen) is not None:
        verdict = "learnt" if unseen == 1 else "nearly learnt" if unseen >= 0.99 else "not learnt"
        lines.append(
            f"choosing the rule by attention was {verdict}: {int(unseen * 10_000) / 100:g}% of "
            f"the sampled steps of {UNSEEN_MACHINE_COUNT} unseen machines are right"
        )
    lines.append(format_verification(training.verification))
    if training.verification.counterexample:
        lines.append(f"hint: try another --seed, or {_suggest_fix(training)}")
    return Text("\n").join(Text.assemble(line) for line in lines)


def _has_diverged(last_round: Round) -> bool:
    """Return whether training diverged: nothing else stops it mid-cycle above the target error."""
    return last_round.updates < last_round.planned and last_round.error > TARGET_ERROR


def _suggest_fix(training: Training) -> str:
    last_round = training.rounds[-1]
    if min(round.error for round in training.rounds) <= TOLERANCE:
        return "more --random machines" if training.machines else "a larger --head-width"
    if _has_diverged(last_round) or last_round.loss > training.rounds[0].loss:
        return "a smaller --learning-rate, since training diverged"
    return "a larger --max-updates, --head-width or --units"


def draw_loss(figure: Figure, training: Training) -> None:
    """Plot the errors of `training` against its updates."""
    updates, _, losses, errors = zip(*training.rounds, strict=True)
    axes = figure.subplots()
    axes.semilogy(updates, errors, ".-", label="largest error")
    axes.semilogy(updates, losses, ".-", label="mean square")
    axes.axhline(TOLERANCE, color="0.5", linestyle="--", label="largest error that decodes")
    axes.set(xlabel="updates", ylabel="distance from the right code, on the training contexts")
    axes.set_title(f"{format_label(training.program.machine.name)}: {training.verification.status}")
    axes.legend()
