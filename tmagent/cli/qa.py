"""`tmagent qa`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tmagent.cli.options import check_file_conflicts, with_options
from tmagent.cli.output import create_console
from tmagent.cli.study import BaseUrlOption, ModelsOption, RequestOptions, StudyOptions, split_modes


@with_options()
def qa(
    questions: Annotated[Path, Argument(metavar="QUESTIONS.jsonl", help="In FlashRAG's layout.")],
    *,
    models: ModelsOption,
    base_url: BaseUrlOption,
    memory: Annotated[
        list[str] | None, Option(metavar="MODES", help="By default direct,full,retrieval.")
    ] = None,
    corpus: Annotated[Path | None, Option(metavar="F.jsonl", help="The passages.")] = None,
    embedder: Annotated[
        str, Option(metavar="NAME", help="A sentence-transformers model, or its directory.")
    ] = "intfloat/e5-base-v2",
    top_k: Annotated[int, Option(min=1, metavar="K", help="Passages for `retrieval`.")] = 10,
    full_k: Annotated[int, Option(min=1, metavar="K", help="Passages for `full`.")] = 100,
    limit: Annotated[int | None, Option(min=1, metavar="N", help="Ask only the first N.")] = None,
    requests: RequestOptions,
    run: StudyOptions,
) -> None:
    """Have a language model answer questions from no passages, from many and from a few.

    Example: tmagent qa nq.jsonl --corpus wiki.jsonl --model m --base-url http://127.0.0.1:8080/v1
    """
    from tmagent.studies.evaluation.summary import render_plan, show_call_progress
    from tmagent.studies.qa import QuestionAnswering, report
    from tmagent.view.progress import show_progress

    check_file_conflicts([questions, corpus], [requests.cache, run.trace, run.plot])
    console = create_console(stderr=True)
    with requests.open_endpoints(models, base_url, structured=False) as endpoints:
        study = QuestionAnswering(
            questions,
            endpoints,
            memory=split_modes(memory),
            top_k=top_k,
            full_k=full_k,
            limit=limit,
            temperature=run.temperature or 0,
            jobs=run.jobs,
        )
        with run.open_outputs(study, report.render_results, report.draw_results):
            if corpus and study.memory != ["direct"]:
                with show_progress(console, "passages searched") as progress:
                    study.retrieve_passages(corpus, embedder, progress.update)
            console.print(render_plan(study, cost=""), soft_wrap=True)
            with show_call_progress(study, console):
                study.run()
