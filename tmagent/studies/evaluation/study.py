"""What `eval`, `qa` and `verify --model` share: trials of several models, run concurrently."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple, Self

from tmagent.client import ChatFunction, ChatModel, FunctionModel, Json, Reply
from tmagent.client.jobs import JobScheduler
from tmagent.errors import InputError, check_range

DEFAULT_MODES = "direct", "full", "retrieval"
MAX_JOBS = 256

type Model = ChatModel | ChatFunction
type Models = Model | Sequence[Model] | Mapping[str, ChatFunction]
type Listener = Callable[[Any], object]

type Outcome = Literal[
    "right",
    "wrong",
    "unreadable",
    "missed_call",
    "needless_call",
    "wrong_query",
    "past_context",
    "filtered",
    "unfinished",  # the study stopped during this trial, which says nothing about the model
]
# These end a run, but are not a wrong step of the model's.
SERVER_OUTCOMES = "past_context", "filtered"


class Prompt(NamedTuple):
    """One request to a model, without the sampling settings."""

    instructions: str  # the same throughout a run
    text: str
    schema: Json | None = None
    tools: Sequence[Json] = ()
    extra_tokens: int = 0  # for a reply that is longer than one step

    def to_message(self) -> Json:
        """Return the prompt as one user message, since some chat templates have no system role."""
        return {"role": "user", "content": f"{self.instructions}\n\n{self.text}"}


class ModelCall(SimpleNamespace):
    """An event: `instructions`, `prompt`, the `reply` text and its other fields, key redacted."""


@dataclass
class BaseTrial:
    """One input, for one model in one mode. The field names are keys in `--json` and traces."""

    memory: str
    input: str
    _: KW_ONLY
    model: str | None = None
    outcome: Outcome = "unfinished"
    calls: int = 0
    total_prompt_tokens: int = 0
    total_reply_tokens: int = 0
    seconds: float = 0
    cut_off: bool = False  # whether its last reply was

    def record_reply(self, reply: Reply) -> None:
        """Add one call to the totals."""
        self.calls += 1
        self.total_prompt_tokens += reply.prompt_tokens or 0
        self.total_reply_tokens += reply.reply_tokens or 0
        self.seconds += reply.seconds
        self.cut_off = reply.cut_off


@dataclass(frozen=True)
class Usage:
    """Totals over some calls, cached or not. Tokens are as the endpoint counts them, if it does."""

    calls: int
    prompt_tokens: int
    reply_tokens: int
    seconds: float

    @classmethod
    def from_trials(cls, trials: Sequence[BaseTrial]) -> Self:
        """Sum the usage of `trials`."""
        return cls(
            calls=sum(trial.calls for trial in trials),
            prompt_tokens=sum(trial.total_prompt_tokens for trial in trials),
            reply_tokens=sum(trial.total_reply_tokens for trial in trials),
            seconds=sum(trial.seconds for trial in trials),
        )


class NoAnswerError(Exception):
    """Ends a trial with `outcome`."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


@dataclass(frozen=True)
class TrialSession:
    """One trial's access to its model and to the study's listeners."""

    trial: BaseTrial
    model: ChatModel
    temperature: float
    sample_key: object
    scheduler: JobScheduler
    emit_event: Listener
    on_reply: Callable[[ChatModel], object]

    def send_prompt(self, prompt: Prompt, tool_messages: Sequence[Json] = ()) -> Reply:
        """Return the reply to `prompt`, followed by `tool_messages`: tool calls and their results.

        Raises:
            NoAnswerError: The prompt exceeded the context, or the reply was filtered.
        """
        with self.scheduler.release_lock():
            reply = self.model.chat(
                [prompt.to_message(), *tool_messages],
                temperature=self.temperature,
                schema=prompt.schema,
                tools=prompt.tools,
                sample=[self.sample_key, self.trial.calls],
                extra_tokens=prompt.extra_tokens,
            )
        self.on_reply(self.model)
        self.trial.record_reply(reply)
        fields = asdict(reply.map_texts(self.model.redact_api_key))
        del fields["message"]
        text = fields.pop("text")
        self.emit_event(
            ModelCall(instructions=prompt.instructions, prompt=prompt.text, reply=text, **fields)
        )
        if reply.filtered:
            raise NoAnswerError("filtered")
        if reply.past_context:
            raise NoAnswerError("past_context")
        return reply


@dataclass(frozen=True)
class PlannedTrial[TrialType: BaseTrial]:
    """A trial that has not started.

    Attributes:
        trial: Its record, which `run` fills in.
        sample_key: Distinguishes its cached replies from those of other trials with equal prompts.
            It is the same when the command is repeated.
        call_count: The calls that it needs if the model makes no error.
        run: Runs it, and returns whether the answer was right.
    """

    trial: TrialType
    sample_key: object
    call_count: int
    run: Callable[[TrialSession], bool]


class Study[TrialType: BaseTrial](ABC):
    """Trials of some models. Nothing is sent before `run`.

    Attributes:
        subject: The name of the machine or file that the models are tested on.
        models: The models, by name.
        trials: The trials that have started, however `run` ended.
        listeners: Functions that receive each event, and each trial when it ends.
        on_progress: Receives the number of replies so far, and the number expected in all.
        complete: Whether every trial has ended.
    """

    subject: str
    sends_schema = False

    def __init__(self, models: Models, temperature: float, jobs: int) -> None:
        self.models = _index_models(models)
        self.first_model = next(iter(self.models.values()))
        check_range("a temperature", temperature, 0, 2)
        check_range("the number of jobs", jobs, 1, MAX_JOBS)
        self.temperature = temperature
        self.jobs = jobs
        self.trials: list[TrialType] = []
        self.listeners: list[Listener] = []
        self.on_progress: Callable[[int, int], object] = lambda *_: None
        self.complete = False

    @abstractmethod
    def _plan_trials(self) -> Iterable[PlannedTrial[TrialType]]:
        """Yield every trial, in the order in which they start."""

    @property
    def planned_call_count(self) -> int:
        """The calls that are needed if no model makes an error."""
        return sum(planned.call_count for planned in self._plan_trials())

    @property
    def sent_call_count(self) -> int:
        """The calls so far that the cache did not answer."""
        return sum(model.calls for model in self.models.values())

    @property
    def usage(self) -> Usage:
        """The totals over all trials."""
        return Usage.from_trials(self.trials)

    def to_dict(self) -> Json:
        """Return the settings and the usage as JSON values. Subclasses add their results."""
        settings = {name: self._describe_model(model) for name, model in self.models.items()}
        max_calls = self.first_model.max_calls
        return {
            "model": self.first_model.model,
            **settings[self.first_model.model],
            "models": settings,
            "complete": self.complete,
            "calls": self.sent_call_count,
            "max_calls": max_calls if isinstance(max_calls, int) else None,
            "usage": asdict(self.usage),
        }

    def _describe_model(self, model: ChatModel) -> Json:
        return {
            "served_model": model.served_model and model.redact_api_key(model.served_model),
            "temperature": None if "temperature" in model.dropped else self.temperature,
            "structured": self.sends_schema and model.structured,
            "request_json": model.request_json,
        }

    def _run_trials(self, *, in_this_thread: bool = False) -> None:
        self.trials = []
        self.complete = False
        self._reply_count = 0
        self._expected_reply_count = self.planned_call_count
        # Concurrent trials buffer their events, so that each trial's are contiguous in a trace.
        self._event_buffers: dict[int, list[object]] = {}
        scheduler = JobScheduler()
        jobs = (partial(self._run_trial, planned, scheduler) for planned in self._plan_trials())
        # With a cache, even one job gets a thread, so that Ctrl-C can wait for its reply.
        has_cache = self.first_model.cache is not None
        needs_threads = not in_this_thread and (self.jobs > 1 or has_cache)
        try:
            scheduler.run_jobs(jobs, self.jobs if needs_threads else 0, has_cache)
        finally:
            for events in self._event_buffers.values():
                self._emit_events(*events)
        self.complete = True

    def _run_trial(self, planned: PlannedTrial[TrialType], scheduler: JobScheduler) -> None:
        trial = planned.trial
        self.trials.append(trial)
        events = self._event_buffers[id(trial)] = []
        session = TrialSession(
            trial=trial,
            model=self.models.get(trial.model or "", self.first_model),
            temperature=self.temperature,
            sample_key=planned.sample_key,
            scheduler=scheduler,
            emit_event=events.append if self.jobs > 1 else self._emit_events,
            on_reply=self._count_reply,
        )
        try:
            trial.outcome = "right" if planned.run(session) else "wrong"
        except NoAnswerError as error:
            trial.outcome = error.outcome
        self._expected_reply_count += trial.calls - planned.call_count
        self._emit_events(*self._event_buffers.pop(id(trial)), trial)

    def _count_reply(self, model: ChatModel) -> None:
        self._check_model_is_distinct(model)
        self._reply_count += 1
        self.on_progress(self._reply_count, max(self._reply_count, self._expected_reply_count))

    def _check_model_is_distinct(self, model: ChatModel) -> None:
        """Raise `InputError` if the server answers another name with the same model."""
        for other in self.models.values():
            is_same = (other.address, other.served_model) == (model.address, model.served_model)
            if is_same and other is not model and model.served_model:
                self.trials = []  # a report would compare one model with itself
                raise InputError(
                    f"{other.model} and {model.model} are one model: {model.address} ran "
                    f"{model.redact_api_key(model.served_model)} for both",
                    hint="this server may ignore --model; evaluate each model at its own server",
                )

    def _emit_events(self, *events: object) -> None:
        for event in events:
            for listener in self.listeners:
                listener(event)


def _index_models(models: Models) -> dict[str, ChatModel]:
    """Return `models` by name, with each Python function wrapped as a `ChatModel`."""
    if isinstance(models, Mapping):
        wrapped: list[ChatModel] = [FunctionModel(model, name) for name, model in models.items()]
    else:
        wrapped = [
            model if isinstance(model, ChatModel) else FunctionModel(model)
            for model in (models if isinstance(models, Sequence) else [models])
        ]
    by_name = {model.model: model for model in wrapped}
    if not 0 < len(by_name) == len(wrapped):
        raise InputError("a study needs at least one model, and a different name for each")
    return by_name


def assign_sample_keys[Item](
    items: Iterable[Item], get_name: Callable[[Item], str]
) -> Iterator[tuple[Item, tuple[str, int]]]:
    """Yield each item with a key: its name, and how many earlier items had that name."""
    name_counts: Counter[str] = Counter()
    for item in items:
        name = get_name(item)
        yield item, (name, name_counts[name])
        name_counts[name] += 1
