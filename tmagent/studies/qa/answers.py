"""Asking each question in each mode, and summarising the scores."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import chain, islice, product
from pathlib import Path
from statistics import fmean
from typing import override

from tmagent.client import Endpoint, Json
from tmagent.errors import InputError, check_name
from tmagent.files import PathLike
from tmagent.studies.evaluation.study import (
    DEFAULT_MODES,
    BaseTrial,
    Models,
    Outcome,
    PlannedTrial,
    Prompt,
    Study,
    TrialSession,
    Usage,
    assign_sample_keys,
)
from tmagent.studies.qa.files import Passage, Question, read_records
from tmagent.studies.qa.metrics import compute_f1, contains_words, normalize_answer
from tmagent.studies.qa.retrieval import Retriever

_INSTRUCTIONS = "Answer the question{}. Reply with the answer alone, in a few words."


@dataclass
class Trial(BaseTrial):
    """One question, for one model in one mode."""

    expected: list[str]
    passages: list[str | None]  # their ids
    retrieved: bool = False  # whether one of them contains an expected answer
    answer: str | None = None
    f1: float = 0


@dataclass(frozen=True)
class Row:
    """Means over the finished questions, from 0 to 1, or None if there is nothing to measure."""

    model: str
    memory: str
    top_k: int  # the passages shown, which a small corpus limits
    finished: int
    f1: float | None
    exact_match: float | None
    recall: float | None
    prompt_tokens: float | None
    cut_off: int  # replies
    outcomes: dict[Outcome, int]
    usage: Usage

    @property
    def mode(self) -> str:
        """The mode's name in reports."""
        return self.memory


class QuestionAnswering(Study[Trial]):
    """Asks questions with no passage, with many and with a few.

    Call `retrieve_passages`, unless the only mode is `direct`, and then `run`.

    Args:
        questions: A file of questions in FlashRAG's layout.
        models: As for `Evaluation`.
        memory: Some of `direct`, `full` and `retrieval`. By default all three.
        top_k: The passages shown in the mode `retrieval`.
        full_k: The passages shown in the mode `full`.
        limit: Asks only this many questions, from the start of the file.
        temperature: The sampling temperature.
        jobs: The number of calls in flight.
    """

    def __init__(
        self,
        questions: PathLike,
        models: Models,
        *,
        memory: Sequence[str] | None = None,
        top_k: int = 10,
        full_k: int = 100,
        limit: int | None = None,
        temperature: float = 0,
        jobs: int = 1,
    ) -> None:
        super().__init__(models, temperature, jobs)
        if memory is None:
            memory = DEFAULT_MODES
        names = [memory] if isinstance(memory, str) else memory
        self.memory = list(dict.fromkeys(name.lower() for name in names))
        for mode in self.memory or [""]:
            check_name("memory", mode, DEFAULT_MODES)
        self.subject = Path(questions).name
        self.questions = list(islice(read_records(questions, Question), limit))
        self.embedder: str | None = None
        self._passage_limits = {"direct": 0, "full": full_k, "retrieval": top_k}
        self._nearest_passages: list[list[Passage]] = [[] for _ in self.questions]

    def retrieve_passages(
        self, corpus: PathLike, embedder: str, on_progress: Callable[[int], object] = lambda _: None
    ) -> None:
        """Find each question's nearest passages in `corpus`, with the model `embedder`.

        `on_progress` receives the number of passages searched so far.
        """
        passages = read_records(corpus, Passage)
        passages = chain([next(passages)], passages)  # a bad file fails before the model loads
        texts = [question.question for question in self.questions]
        count = max(self._passage_limits.values())
        self._nearest_passages = Retriever(embedder).find_nearest(
            texts, passages, count, on_progress
        )
        self.embedder = embedder

    @property
    def rows(self) -> list[Row]:
        """A row for each model and mode."""
        return [self._summarize_trials(*key) for key in product(self.models, self.memory)]

    def run(self) -> list[Row]:
        """Ask every question, and return `rows`."""
        self._run_trials()
        return self.rows

    @override
    def to_dict(self) -> Json:
        """Return the settings, the rows and the trials as JSON values."""
        return {
            "questions": len(self.questions),
            "embedder": self.embedder,
            **super().to_dict(),
            "rows": [asdict(row) for row in self.rows],
            "trials": [asdict(trial) for trial in self.trials],
        }

    @override
    def _plan_trials(self) -> Iterator[PlannedTrial[Trial]]:
        if self.memory != ["direct"] and not self.embedder:
            raise InputError("`full` and `retrieval` need passages", hint="give --corpus")
        keyed_questions = assign_sample_keys(self.questions, lambda question: question.question)
        for (question, key), nearest in zip(keyed_questions, self._nearest_passages, strict=True):
            for model, memory in product(self.models, self.memory):
                passages = nearest[: self._passage_limits[memory]]
                ids = [passage.id for passage in passages]
                trial = Trial(memory, question.question, question.golden_answers, ids, model=model)
                yield PlannedTrial(trial, key, 1, partial(_ask_question, trial, question, passages))

    def _summarize_trials(self, model: str, memory: str) -> Row:
        trials = [trial for trial in self.trials if (trial.model, trial.memory) == (model, memory)]
        finished = [trial for trial in trials if trial.outcome != "unfinished"]
        token_counts = [trial.total_prompt_tokens for trial in finished]
        return Row(
            model,
            memory,
            top_k=min(self._passage_limits[memory], max(map(len, self._nearest_passages))),
            finished=len(finished),
            f1=_compute_mean([trial.f1 for trial in finished]),
            exact_match=_compute_mean([trial.outcome == "right" for trial in finished]),
            recall=_compute_mean([trial.retrieved for trial in finished if trial.passages]),
            prompt_tokens=_compute_mean([count for count in token_counts if count]),
            cut_off=sum(trial.cut_off for trial in finished),
            outcomes=dict(Counter(trial.outcome for trial in trials)),
            usage=Usage.from_trials(trials),
        )


def _ask_question(
    trial: Trial, question: Question, passages: Sequence[Passage], session: TrialSession
) -> bool:
    """Score the model's answer in `trial`, and return whether it is an exact match."""
    expected_answers = [normalize_answer(answer) for answer in trial.expected]
    passage_words = (normalize_answer(passage.contents) for passage in passages)
    trial.retrieved = any(
        contains_words(words, expected) for words in passage_words for expected in expected_answers
    )
    reply = session.send_prompt(_build_prompt(question, passages))
    # Text that reaches the default limit may be reasoning without delimiters. A user who sets the
    # limit asks for truncated answers, as FlashRAG's own settings do.
    allows_truncation = isinstance(session.model, Endpoint) and session.model.max_tokens
    text = reply.answer if allows_truncation or not reply.cut_off else ""
    trial.answer = session.model.redact_api_key(text)
    answer = normalize_answer(text)
    trial.f1 = max(compute_f1(answer, expected) for expected in expected_answers)
    return bool(text) and answer in expected_answers


def _build_prompt(question: Question, passages: Sequence[Passage]) -> Prompt:
    lines = [f"Question: {question.question}"]
    if question.choices:
        lines += ["Give the text of one of these choices:"]
        lines += [f"- {choice}" for choice in question.choices]
    lines.append("Short answer:")
    parts = [f"Passage {number}: {passage.contents}" for number, passage in enumerate(passages, 1)]
    return Prompt(
        _INSTRUCTIONS.format(" from the passages" if passages else ""),
        "\n\n".join([*parts, "\n".join(lines)]),
    )


def _compute_mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None
