"""`tmagent verify --model NAME --base-url URL`: the proof for a chat model."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

import tmagent
from tmagent.cli.options import check_file_conflicts
from tmagent.cli.output import create_console, print_result
from tmagent.cli.study import JobsOption, RequestOptions, RulesOption, StructuredOption
from tmagent.errors import InputError
from tmagent.files import check_writable


@dataclass
class ChatModelOptions:
    """The options of `verify` that concern a chat model, apart from those of its requests."""

    base_url: Annotated[
        str | None,
        Option(metavar="URL", help="Prove the chat model --model at this endpoint instead."),
    ] = None
    rules: RulesOption = "all"
    failures: Annotated[
        Path | None,
        Option(metavar="F.jsonl", help="Write the model's failing prompts as training rows."),
    ] = None
    jobs: JobsOption = 1
    structured: StructuredOption = True


def is_chat_model_selected(chat: ChatModelOptions, requests: RequestOptions) -> bool:
    """Return whether `--base-url` was given. Raises `InputError` if other options need it."""
    if chat.base_url is None and (chat, requests) != (ChatModelOptions(), RequestOptions()):
        cause = "options such as --jobs, --cache and --failures are for the proof of a chat model"
        raise InputError(cause, hint="add --model NAME --base-url URL")
    return chat.base_url is not None


def verify_chat_model(
    machine: str,
    format: str | None,
    model: str | None,
    chat: ChatModelOptions,
    requests: RequestOptions,
    as_json: bool,
) -> bool:
    """Ask `model` every six-token prompt, print the result, and return whether it is proved."""
    from tmagent.studies.evaluation import ModelProof
    from tmagent.studies.evaluation.proof_report import render_proof, render_proof_plan
    from tmagent.studies.evaluation.summary import show_call_progress
    from tmagent.studies.evaluation.training_rows import write_rows

    def write_failures(path: Path) -> None:
        if proof.failures or proof.complete:  # otherwise nothing is known, and the file is kept
            row_count = write_rows(path, proof.iter_failure_rows())
            console.print(f"wrote {row_count:,} failing prompt(s) to {path}", soft_wrap=True)

    def print_report() -> None:
        if proof.usage.calls or proof.complete:
            print_result(proof.to_dict() if as_json else render_proof(proof))

    if model is None or chat.base_url is None:
        raise InputError("--base-url needs the model's name", hint="add --model NAME")
    check_file_conflicts([machine], [requests.cache, chat.failures])
    if chat.failures:
        check_writable(chat.failures)
    console = create_console(stderr=True)
    source = tmagent.load(machine, format)
    with (
        requests.open_endpoints([model], chat.base_url, structured=chat.structured) as [endpoint],
        ExitStack() as outputs,  # however the proof ends, they hold what was found
    ):
        proof = ModelProof(source, endpoint, rules=chat.rules, jobs=chat.jobs)
        console.print(render_proof_plan(proof), soft_wrap=True)
        outputs.callback(print_report)
        if chat.failures:
            outputs.callback(write_failures, chat.failures)
        with show_call_progress(proof, console):
            return proof.run()
