"""Reading FlashRAG's files: one JSON object on each line, for a question or a passage."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from tmagent.errors import InputError, SourceLocation
from tmagent.files import MAX_FILE_BYTES, PathLike, translate_read_errors


class Question(BaseModel, coerce_numbers_to_str=True):
    """A question. `golden_answers` are always texts, even if the file gives indices."""

    question: str = Field(min_length=1)
    golden_answers: list[str] = Field(min_length=1)
    choices: list[str] | None = None

    @model_validator(mode="before")
    @classmethod
    def _resolve_choice_indices(cls, record: Any) -> Any:
        """In a multiple-choice question, an integer answer is an index into `choices`."""
        match record:
            case {"choices": [_, *_] as choices, "golden_answers": [*answers]}:
                texts = [_get_choice(choices, answer) for answer in answers]
                return record | {"golden_answers": texts}
        return record

    @model_validator(mode="after")
    def _check_answers_are_choices(self) -> Self:
        for answer in self.golden_answers:
            if self.choices and answer not in self.choices:
                raise ValueError(f"the answer {answer!r} is neither an index nor one of `choices`")
        return self


class Passage(BaseModel, coerce_numbers_to_str=True):
    """One passage of a corpus."""

    id: str | None = None
    contents: str


def _get_choice(choices: Any, answer: object) -> object:
    if not isinstance(answer, int):
        return answer
    if not 0 <= answer < len(choices):
        raise ValueError(f"the answer {answer} is not an index from 0 to {len(choices) - 1}")
    return choices[answer]


def read_records[Record: BaseModel](path: PathLike, record_type: type[Record]) -> Iterator[Record]:
    """Yield the records in `path` one at a time, since a corpus may not fit in memory.

    Raises:
        InputError: The file is unreadable or empty, or a line is not a valid `record_type`.
    """
    keys = " and ".join(name for name in record_type.model_fields if name != "choices")
    hint = f"each line is one JSON object, with the keys {keys}"
    record = None
    with translate_read_errors(path), Path(path).open(encoding="utf-8-sig") as file:
        for line_number, line in enumerate(iter(lambda: file.readline(MAX_FILE_BYTES), ""), 1):
            if not line.strip():
                continue
            try:
                record = record_type.model_validate_json(line)
            except ValidationError as error:
                first_error = error.errors()[0]
                message = first_error["msg"].removeprefix("Value error, ")
                cause = ": ".join([*map(str, first_error["loc"][:1]), message])  # the key, if any
                raise InputError(cause, SourceLocation(str(path), line_number), hint) from error
            yield record
    if record is None:
        cause = f"there is no {record_type.__name__.lower()} in it"
        raise InputError(cause, SourceLocation(str(path)), hint)
