"""The record of each run, and the statistics of a mode over its runs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from statistics import fmean
from typing import NamedTuple

from tmagent.compiler.schema import Action
from tmagent.studies.evaluation.modes import format_mode
from tmagent.studies.evaluation.recall import get_age_range
from tmagent.studies.evaluation.replies import Answer
from tmagent.studies.evaluation.scoring_engine import Judgement
from tmagent.studies.evaluation.study import BaseTrial, Outcome, Usage

_TAIL_PROBABILITY = 0.025  # on each side of a 95% interval


@dataclass
class Trial(BaseTrial):
    """One run. Steps are numbered from 1; `direct` has none.

    Attributes:
        expected: The right answer.
        machine: The machine's name.
        window: The steps that one call returns, in the mode `window`.
        length: The input's length, if it was drawn by length.
        task: Equal for the trials of equal machines and inputs.
        answer: The run's result, if it ended.
        steps: The steps scored, including a decision that no rule applies.
        right_steps: Those in which every field was right.
        first_error: The number of the first wrong step.
        steps_by_field: For each field of a step, the steps in which it was scored.
        right_by_field: For each field, the steps in which it was right.
        recall_steps_by_age: The number of recall steps of each age.
        right_recall_by_age: Those in which `next_read` was right.
        right_oracle_calls: The tool calls with the right time, name and query.
        answers_used: The right steps directly after one of those calls.
        unreadable_replies: The replies that had no usable answer.
        last_unreadable: The text of the latest of them.
        prompts: A digest of each prompt. The next three lists are parallel to it.
        prompt_steps: The first step that each prompt asks for.
        prompt_tokens: Each prompt's tokens, as the server counts them.
        prompt_characters: Each prompt's characters.
    """

    expected: Answer
    machine: str = ""
    window: int | None = None
    length: int | None = None
    task: int = 0
    answer: Answer | None = None
    steps: int = 0
    right_steps: int = 0
    first_error: int | None = None
    steps_by_field: dict[str, int] = field(default_factory=dict)
    right_by_field: dict[str, int] = field(default_factory=dict)
    recall_steps_by_age: dict[int, int] = field(default_factory=dict)
    right_recall_by_age: dict[int, int] = field(default_factory=dict)
    right_oracle_calls: int = 0
    answers_used: int = 0
    unreadable_replies: int = 0
    last_unreadable: str | None = None
    prompts: list[str] = field(default_factory=list)
    prompt_steps: list[int] = field(default_factory=list)
    prompt_tokens: list[int | None] = field(default_factory=list)
    prompt_characters: list[int] = field(default_factory=list)

    @property
    def mode(self) -> str:
        """The mode's name in reports."""
        return format_mode(self.memory, self.window)

    @property
    def steps_at_risk(self) -> int:
        """The steps that no error preceded."""
        return self.first_error or self.steps

    def record_prompt(self, text: str, token_count: int | None) -> None:
        """Record the prompt that asks for the next step."""
        self.prompts.append(blake2b(text.encode(), digest_size=8).hexdigest())
        self.prompt_steps.append(self.steps + 1)
        self.prompt_tokens.append(token_count)
        self.prompt_characters.append(len(text))

    def record_judgement(self, judgement: Judgement) -> None:
        """Add one scored step to the counts."""
        self.steps += 1
        self.right_steps += judgement.right
        if not judgement.right and self.first_error is None:
            self.first_error = self.steps
        for name, is_right in judgement.right_fields.items():
            _increment_count(self.steps_by_field, name, 1)
            _increment_count(self.right_by_field, name, is_right)
        if age := judgement.recall_age:
            _increment_count(self.recall_steps_by_age, age, 1)
            _increment_count(self.right_recall_by_age, age, judgement.right_fields["next_read"])


def _increment_count[Key](counts: dict[Key, int], key: Key, amount: int) -> None:
    counts[key] = counts.get(key, 0) + amount  # `dataclasses.asdict` cannot copy a Counter


@dataclass(frozen=True)
class Interval:
    """An estimate with its 95% interval. None is unbounded: no error was seen."""

    estimate: float | None
    low: float
    high: float | None


@dataclass(frozen=True)
class AgeBucket:
    """The recall steps whose age is from `min_age` to `max_age`, and how many were right."""

    min_age: int
    max_age: int
    steps: int
    right_steps: int
    accuracy: float


class RowKey(NamedTuple):
    """Identifies the trials that one row summarises."""

    model: str | None
    memory: str
    window: int | None
    length: int | None


@dataclass(frozen=True)
class Row:
    """One model in one mode, over all inputs or those of one length.

    The field names are keys in `--json`. A value is None where there is nothing to measure.

    Attributes:
        model: The model's name, or None for the two reference rows.
        memory: The mode, `no memory` or `transformer`.
        window: The steps that one call returns, in the mode `window`.
        length: The inputs' length, if they were drawn by length.
        finished: The runs that ended.
        right_answers: Those whose verdict and first tape are right.
        outcomes: The number of runs with each outcome.
        step_accuracy: `right_steps` divided by `steps`.
        steps_before_error: The mean number of right steps before a run's first error.
        recall_accuracy: `right_recall_steps` divided by `recall_steps`.
        recall_by_age: The same for each range of ages that has a recall step.
        accuracy_by_field: The share of steps in which each field is right.
        usage: The totals of calls, tokens and seconds.
    """

    model: str | None
    memory: str
    window: int | None
    length: int | None
    finished: int
    right_answers: int
    outcomes: dict[Outcome, int]
    steps: int
    right_steps: int
    step_accuracy: float | None
    steps_before_error: Interval | None
    recall_steps: int
    right_recall_steps: int
    recall_accuracy: float | None
    recall_by_age: list[AgeBucket]
    accuracy_by_field: dict[str, float | None]
    right_oracle_calls: int
    answers_used: int
    prompts: int
    distinct_prompts: int
    mean_prompt_tokens: float | None
    max_prompt_tokens: int | None
    calls: int
    unreadable_replies: int
    usage: Usage

    @property
    def mode(self) -> str:
        """The mode's name in reports."""
        return format_mode(self.memory, self.window)

    @property
    def tokens(self) -> int:
        """The prompt and reply tokens of all calls."""
        return self.usage.prompt_tokens + self.usage.reply_tokens


def summarize_trials(key: RowKey, trials: Sequence[Trial]) -> Row:
    """Return the row `key`, computed from its `trials`."""
    outcomes = Counter(trial.outcome for trial in trials)
    usage = Usage.from_trials(trials)
    step_count = sum(trial.steps for trial in trials)
    right_step_count = sum(trial.right_steps for trial in trials)
    buckets = _group_recall_steps(trials)
    recall_count = sum(bucket.steps for bucket in buckets)
    right_recall_count = sum(bucket.right_steps for bucket in buckets)
    prompts = [prompt for trial in trials for prompt in trial.prompts]
    token_counts = [count for trial in trials for count in trial.prompt_tokens if count is not None]
    return Row(
        *key,
        finished=len(trials) - outcomes["unfinished"],
        right_answers=outcomes["right"],
        outcomes=dict(outcomes),
        steps=step_count,
        right_steps=right_step_count,
        step_accuracy=_compute_share(right_step_count, step_count),
        steps_before_error=_estimate_from_trials(trials) if step_count else None,
        recall_steps=recall_count,
        right_recall_steps=right_recall_count,
        recall_accuracy=_compute_share(right_recall_count, recall_count),
        recall_by_age=buckets,
        accuracy_by_field={name: _compute_field_accuracy(trials, name) for name in Action._fields},
        right_oracle_calls=sum(trial.right_oracle_calls for trial in trials),
        answers_used=sum(trial.answers_used for trial in trials),
        prompts=len(prompts),
        distinct_prompts=len(set(prompts)),
        mean_prompt_tokens=fmean(token_counts) if token_counts else None,
        max_prompt_tokens=max(token_counts, default=None),
        calls=usage.calls,
        unreadable_replies=sum(trial.unreadable_replies for trial in trials),
        usage=usage,
    )


def _compute_share(count: int, total: int) -> float | None:
    return count / total if total else None


def _compute_field_accuracy(trials: Sequence[Trial], name: str) -> float | None:
    right_count = sum(trial.right_by_field.get(name, 0) for trial in trials)
    return _compute_share(right_count, sum(trial.steps_by_field.get(name, 0) for trial in trials))


def _group_recall_steps(trials: Sequence[Trial]) -> list[AgeBucket]:
    totals: Counter[tuple[int, int]] = Counter()
    right_counts: Counter[tuple[int, int]] = Counter()
    for trial in trials:
        for age, count in trial.recall_steps_by_age.items():
            totals[get_age_range(age)] += count
            right_counts[get_age_range(age)] += trial.right_recall_by_age[age]
    return [
        AgeBucket(*ages, total, right_counts[ages], right_counts[ages] / total)
        for ages, total in sorted(totals.items())
    ]


def _estimate_from_trials(trials: Sequence[Trial]) -> Interval:
    # Until its first error, a run takes the same steps in every mode. Counting each step of each
    # distinct task once therefore gives a sample size that does not depend on the mode.
    steps_by_task: dict[int, int] = {}
    for trial in trials:
        steps_by_task[trial.task] = max(trial.steps_at_risk, steps_by_task.get(trial.task, 0))
    return estimate_steps_before_error(
        error_count=sum(trial.first_error is not None for trial in trials),
        step_count=sum(trial.steps_at_risk for trial in trials),
        sample_size=sum(steps_by_task.values()),
    )


def estimate_steps_before_error(error_count: int, step_count: int, sample_size: int) -> Interval:
    """Estimate the mean number of right steps before the first error.

    If each step fails with probability p, that mean is (1 − p)/p. The interval is Clopper and
    Pearson's for p.

    Args:
        error_count: The runs that had an error.
        step_count: The steps at risk in all runs, including each run's first error.
        sample_size: Those steps, without repeated runs of one task. A model answers a repeated
            task much alike, so the interval is that of this many steps at the same error rate.
    """
    from scipy.special import betaincinv

    right_count = step_count - error_count
    weight = sample_size / step_count
    max_rate = 1.0
    if right_count:
        max_rate = betaincinv(weight * error_count + 1, weight * right_count, 1 - _TAIL_PROBABILITY)
    low = float(1 / max_rate - 1)
    if not error_count:
        return Interval(None, low, None)
    weight = max(weight, 1 / error_count)  # one whole error was seen, however many repeats
    min_rate = betaincinv(weight * error_count, weight * right_count + 1, _TAIL_PROBABILITY)
    return Interval(right_count / error_count, low, float(1 / min_rate - 1))


def estimate_survival(trials: Sequence[Trial]) -> list[float]:
    """Return Kaplan and Meier's estimate of the share of runs with no error, from step 0 on."""
    errors_by_step = Counter(trial.first_error for trial in trials)
    exits_by_step = Counter(trial.steps_at_risk for trial in trials)
    shares = [1.0]
    at_risk_count = len(trials)
    for step in range(1, max(exits_by_step, default=0) + 1):
        at_risk_count -= exits_by_step[step - 1]
        shares.append(shares[-1] * (1 - errors_by_step[step] / at_risk_count))
    return shares
