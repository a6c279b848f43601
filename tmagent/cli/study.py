"""The options and outputs of the commands that prompt a language model."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from tmagent.cli.options import JsonOption
from tmagent.cli.output import create_console, print_result
from tmagent.errors import InputError, SourceLocation, check_limit
from tmagent.files import read_text
from tmagent.view.figures import prepare_plot

if TYPE_CHECKING:
    from tmagent.client import Endpoint
    from tmagent.machine.model import Machine
    from tmagent.studies.evaluation.study import Study

_FILE_WIDTH = 200  # columns, so that a table in a file or a pipe is not wrapped
_MAX_LENGTH_COUNT = 1000

ModelsOption = Annotated[
    list[str], Option("--model", metavar="NAME", help="A model's name at the endpoint; repeat it.")
]
BaseUrlOption = Annotated[
    str, Option(metavar="URL", help="An OpenAI-compatible endpoint. There is no default.")
]
JobsOption = Annotated[int, Option("--jobs", "-j", metavar="N", help="Keep N calls in flight.")]
StructuredOption = Annotated[bool, Option(help="Ask for replies that follow a JSON schema.")]
RulesOption = Annotated[
    Literal["all", "matching"],
    Option(help="Show all rules in a prompt for one step, or only the one that matches."),
]
WindowsOption = Annotated[
    list[str] | None,
    Option(metavar="L[,L...]", help="Add modes that give L steps a call, from a window."),
]


@dataclass
class RequestOptions:
    """The keyword arguments of `Endpoint`."""

    cache: Annotated[
        Path | None, Option(metavar="F", help="Store replies here, and replay them next time.")
    ] = None
    max_calls: Annotated[
        int, Option(min=0, metavar="N", help="Stop after N calls in all, not counting cached ones.")
    ] = 1000
    max_tokens: Annotated[
        int | None, Option(min=1, metavar="N", help="Allow replies of N tokens; usually 1,024.")
    ] = None
    context_tokens: Annotated[
        int | None,
        Option(min=1, metavar="N", help="The model's context size, if its server ignores it."),
    ] = None
    timeout: Annotated[
        float, Option(metavar="SECONDS", help="Time for one request; 0 is no limit.")
    ] = 120
    retries: Annotated[
        int, Option(min=0, metavar="N", help="Retries after a timeout, rate limit or server error.")
    ] = 5
    key_variable: Annotated[
        str,
        Option("--key-env", metavar="NAME", help="The environment variable that holds the key."),
    ] = "OPENAI_API_KEY"
    request_json: Annotated[
        str | None,
        Option(metavar="JSON", help="More fields for each request, as one JSON object."),
    ] = None

    @contextmanager
    def open_endpoints(
        self, models: Sequence[str], base_url: str, *, structured: bool
    ) -> Iterator[list[Endpoint]]:
        """Yield an endpoint for each of `models`. They share the cap, the cache and a client."""
        from tmagent.client import Endpoint

        with Endpoint(None, base_url, structured=structured, **vars(self)) as endpoint:
            yield [endpoint.with_model(model) for model in models]


@dataclass
class TaskOptions:
    """The machines and inputs that `eval` and `dataset` run."""

    input: Annotated[
        list[str] | None,
        Option("--input", "-i", help="An input; repeat it. By default the machine's tests."),
    ] = None
    inputs_file: Annotated[
        Path | None, Option(metavar="F", help="Read inputs from this file, one on each line.")
    ] = None
    lengths: Annotated[
        list[str] | None,
        Option(metavar="N[,N...]", help="Draw valid inputs of these lengths, such as 1-8,64."),
    ] = None
    samples: Annotated[
        int | None, Option(min=1, metavar="N", help="Inputs of each length. By default 5.")
    ] = None
    alphabet: Annotated[
        str | None,
        Option(metavar="TEXT", help="The symbols to draw. By default `input-alphabet:`."),
    ] = None
    input_pattern: Annotated[
        str | None,
        Option(metavar="REGEX", help="What drawn inputs match. By default `input-pattern:`."),
    ] = None
    random: Annotated[
        int, Option(min=0, metavar="N", help="Run N random machines of this size that need memory.")
    ] = 0
    rename: Annotated[
        bool, Option("--rename", help="Give states and symbols new names for each input.")
    ] = False
    max_steps: Annotated[
        int | None,
        Option(metavar="N", help="The step limit. By default 200, or 100,000 with --lengths."),
    ] = None

    def to_arguments(self, machine: Machine) -> dict[str, Any]:
        """Return the keyword arguments that `Evaluation` and `iter_run_rows` share."""
        from tmagent.machine.lint import warn_about_input

        inputs = [*(self.input or ()), *_read_inputs(self.inputs_file)]
        for text in () if self.random else inputs:
            warn_about_input(machine, text)
        arguments = {
            "machine": self._declare_valid_inputs(machine),
            "inputs": inputs,
            "lengths": _parse_lengths(self.lengths),
            "random": self.random,
            "rename": self.rename,
            "max_steps": self.max_steps,
        }
        return arguments | ({"samples": self.samples} if self.samples else {})

    def _declare_valid_inputs(self, machine: Machine) -> Machine:
        has_declaration = self.alphabet is not None or self.input_pattern is not None
        if not self.lengths and (has_declaration or self.samples):
            cause = "--samples, --alphabet and --input-pattern describe the inputs that are drawn"
            raise InputError(cause, hint="add --lengths")
        if self.random and has_declaration:
            cause = "--alphabet and --input-pattern do not apply to --random"
            raise InputError(cause, hint="a random machine takes any string of its own symbols")
        if self.alphabet is not None:
            from tmagent.grading.solution import parse_alphabet

            symbols = parse_alphabet(self.alphabet, machine)
            machine = machine.extend_alphabet(symbols).replace(input_alphabet=symbols)
        if self.input_pattern is not None:
            machine = machine.replace(input_pattern=self.input_pattern)
        return machine


@dataclass
class StudyOptions:
    """The options of `eval` and `qa` that concern running and reporting a study."""

    jobs: JobsOption = 1
    temperature: Annotated[
        float | None, Option(metavar="T", help="By default 0, or 0.7 with several votes.")
    ] = None
    trace: Annotated[
        Path | None, Option(metavar="F.jsonl", help="Write the transcript: each prompt and reply.")
    ] = None
    plot: Annotated[Path | None, Option(metavar="F.png", help="Plot the results.")] = None
    as_json: JsonOption = False

    @contextmanager
    def open_outputs(
        self, study: Study[Any], render: Callable[..., object], draw: Callable[..., None]
    ) -> Iterator[None]:
        """Wrap the run of `study`. However the block ends, each output holds what was done.

        Args:
            study: The study that the block runs.
            render: Returns the study's report for the terminal.
            draw: Draws the study on a figure.
        """
        from tmagent.view.trace import open_json_trace

        def print_report() -> None:
            if self.as_json and study.trials:
                print_result(study.to_dict())
            elif study.usage.calls:
                console = create_console()
                if not console.is_terminal:
                    console.width = _FILE_WIDTH
                console.print(render(study))

        # The outputs are opened first, so that a bad path costs no calls.
        save_plot = prepare_plot(self.plot)
        with ExitStack() as stack:
            stack.callback(print_report)
            stack.callback(lambda: study.usage.calls and save_plot(draw, study))
            if self.trace:
                study.listeners.append(stack.enter_context(open_json_trace(self.trace)))
            yield


def split_modes(texts: list[str] | None) -> list[str] | None:
    """Return the names in the values of `--memory`, or None if it was not given."""
    return None if texts is None else " ".join(texts).replace(",", " ").split()


def _parse_lengths(texts: list[str] | None) -> list[int]:
    text = ",".join(texts or ())
    lengths: list[int] = []
    words = re.sub(r"\s*(-|–|\.\.)\s*", "-", text).replace(",", " ").split()
    for word in words or ([""] if texts else []):
        match = re.fullmatch(r"(0|[1-9][0-9]{0,8})(?:-([1-9][0-9]{0,8}))?", word)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span:
            hint = "write --lengths 8,64,512 or --lengths 1-8, without separators of thousands"
            raise InputError(f"--lengths takes whole numbers and ranges, not {text!r}", hint=hint)
        check_limit("--lengths names", len(lengths) + len(span), "lengths", _MAX_LENGTH_COUNT)
        lengths += span
    return lengths


def _read_inputs(file: Path | None) -> list[str]:
    if file is None:
        return []
    lines = [line.strip() for line in read_text(file).split("\n") if line.strip()]
    if not lines:
        hint = 'write "" for the empty input'
        raise InputError("there are no inputs in it", SourceLocation(str(file)), hint)
    return ["" if line == '""' else line for line in lines]
