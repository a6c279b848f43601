"""`tmagent oracle`: the second paper's controllers."""

import copy
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from tmagent import controllers
from tmagent.cli import options as flags
from tmagent.cli.output import create_console, print_result
from tmagent.errors import InputError
from tmagent.options import Options
from tmagent.view.text import make_literal_text

if TYPE_CHECKING:
    from tmagent.formats.graphs.builder import Graph
    from tmagent.transformer.model import Model

app = Typer(
    no_args_is_help=True,
    help="Run fixed-depth transformers that call oracles.\n\nExample: tmagent oracle clique karate",
)

_GRAPH_HELP = (
    "An edge list; GraphML, GML, Pajek, Matrix Market or DIMACS; karate, florentine or one_way."
)
_COLUMNS_HELP = "An edge list's source and target columns, by name or by number from 1."
_HEADER_HELP = "Whether an edge list starts with a header. By default this is inferred."


@dataclass
class GraphFlags:
    """The graph, and how to read it."""

    graph: Annotated[str, Argument(metavar="GRAPH", help=_GRAPH_HELP)]
    columns: Annotated[str | None, Option(metavar="A,B", help=_COLUMNS_HELP)] = None
    header: Annotated[bool | None, Option("--header/--no-header", help=_HEADER_HELP)] = None

    def load_graph(self, undirected: bool) -> Graph:
        """Load the graph. If `undirected`, every edge goes both ways."""
        columns = None if self.columns is None else _parse_columns(self.columns)
        return controllers.load_graph(
            self.graph, undirected=undirected, columns=columns, header=self.header
        )


@dataclass
class ReachabilityFlags:
    """The question of `stcon` and `unroll`."""

    source: Annotated[str, Option("--source", "-s", metavar="S", help="The first node.")]
    target: Annotated[str, Option("--target", "-t", metavar="T", help="The last node.")]
    undirected: Annotated[bool, Option("--undirected", help="Let every edge go both ways.")] = False

    def format_answer(self, is_reachable: bool) -> str:
        """Return the answer `is_reachable` as a sentence."""
        if is_reachable:
            return f"yes: {self.target} can be reached from {self.source}"
        return f"no: {self.target} cannot be reached from {self.source}"


@dataclass
class SearchFlags:
    """The keyword arguments of `maximize` and `clique`."""

    parallel: Annotated[bool, Option("--parallel", help="Query all thresholds at once.")] = False
    noise: Annotated[float, Option(metavar="P", help="Flip answers with probability P.")] = 0
    failure_rate: Annotated[float, Option(metavar="P", help="The risk of error to allow.")] = 0.01
    seed: Annotated[int | None, Option(metavar="N", help="Make the noise repeatable.")] = None


@dataclass
class IoFlags:
    """The weights that a controller reads, and what it writes and shows."""

    weights: flags.WeightsOption = None
    save_weights: Annotated[
        Path | None, Option(metavar="F", help="Write the weights as .safetensors or .npz.")
    ] = None
    trace: flags.TraceOption = None
    live: flags.LiveOption = None
    json: flags.JsonOption = False


def _register_command(function: flags.CommandFunction) -> flags.CommandFunction:
    return app.command()(flags.with_options(*flags.BUDGETS)(function))


@_register_command
def stcon(
    file: GraphFlags,
    question: ReachabilityFlags,
    options: Options,
    io: IoFlags,
    oracle: Annotated[str, Option(metavar="SPEC", help="What computes STEP.")] = "step",
) -> None:
    """Decide whether T can be reached from S. It takes ⌈log₂ n⌉ calls to STEP (Lemma 1).

    SPEC is step, transformer, machine:FILE, python:MODULE:NAME, cmd:COMMAND or mcp:COMMAND#TOOL.

    Example: tmagent oracle stcon one_way --source 1 --target 10
    """
    graph = file.load_graph(question.undirected)
    model = controllers.stcon_model()
    with _prepare_run("stcon", model, options, io, file.graph, oracle) as keywords:
        solution = controllers.stcon(
            graph, question.source, question.target, oracle=oracle, **keywords
        )
    _print_solution(solution, question.format_answer(solution.answer), io.json, graph)


@_register_command
def unroll(file: GraphFlags, question: ReachabilityFlags, options: Options, io: IoFlags) -> None:
    """Compare looping a block with calling it as an oracle. The block computes STEP (Theorem 2).

    Example: tmagent oracle unroll florentine --source Medici --target Strozzi
    """
    graph = file.load_graph(question.undirected)
    model = controllers.unroll_model(len(graph))
    with _prepare_run("unroll", model, options, io, file.graph) as keywords:
        solution = controllers.unroll(graph, question.source, question.target, **keywords)
    _print_solution(solution, question.format_answer(solution.answer), io.json, graph)


@_register_command
def clique(file: GraphFlags, search: SearchFlags, options: Options, io: IoFlags) -> None:
    """Find the size of the largest clique. It queries a CLIQUE oracle (Theorem 6).

    Example: tmagent oracle clique karate
    """
    graph = file.load_graph(undirected=True)
    model = controllers.maximize_model(search.parallel)
    with _prepare_run("clique", model, options, io, file.graph) as keywords:
        solution = controllers.clique(graph, **vars(search), **keywords)
    _print_solution(solution, f"the largest clique has size {solution.answer}", io.json, graph)


@_register_command
def maximize(
    bound: Annotated[str, Option(metavar="B", help="The highest optimum: 1000, 1e6 or 2^64-1.")],
    oracle: Annotated[str, Option(metavar="SPEC", help="The threshold oracle.")],
    search: SearchFlags,
    options: Options,
    io: IoFlags,
) -> None:
    """Find the largest k from 0 to B that an oracle accepts. It bisects (Theorem 5).

    The oracle gets k in decimal, and answers 1 if the optimum is at least k.

    SPEC is machine:FILE, python:MODULE:FUNCTION, cmd:COMMAND or mcp:COMMAND#TOOL.

    Example: tmagent oracle maximize --bound 1e7 --oracle root_two
    """
    upper_bound = _parse_bound(bound)
    model = controllers.maximize_model(search.parallel)
    with _prepare_run("maximize", model, options, io, oracle=oracle) as keywords:
        solution = controllers.maximize(oracle, upper_bound, **vars(search), **keywords)
    _print_solution(solution, f"the optimum is {solution.answer}", io.json)


@contextmanager
def _prepare_run(
    controller: str,
    default_model: Model,
    options: Options,
    io: IoFlags,
    graph: str = "",
    oracle: str = "",
) -> Iterator[dict[str, Any]]:
    """Load, save and open what `io` names, and yield the keywords that every controller takes.

    `graph` and `oracle` are the run's other inputs, which no output may overwrite.
    """
    from tmagent.controllers.circuit import select_model
    from tmagent.controllers.report import open_live_view
    from tmagent.transformer.storage import load_model, save_model
    from tmagent.view.trace import open_json_trace

    with_oracle = copy.replace(options, oracles={"": oracle})
    flags.check_file_conflicts([graph, io.weights], [io.trace, io.save_weights], with_oracle)
    model = select_model(load_model(io.weights).model if io.weights else None, default_model)
    if io.save_weights:
        save_model(io.save_weights, model, about={"controller": controller})
    console = create_console(stderr=True)
    is_live = (console.is_terminal and not io.json) if io.live is None else io.live
    with ExitStack() as stack:
        listeners: list[Any] = []
        if io.trace:
            listeners.append(stack.enter_context(open_json_trace(io.trace)))
        if is_live:
            listeners.append(stack.enter_context(open_live_view(console)))
        yield options.select_fields(*flags.BUDGETS) | {"model": model, "listeners": listeners}


def _print_solution(
    solution: controllers.Solution[Any], headline: str, as_json: bool, graph: Graph | None = None
) -> None:
    from tmagent.controllers.report import summarize_solution

    fields = asdict(solution)
    lines = summarize_solution(solution)
    if graph is not None:
        edge_count = graph.number_of_edges()
        directed = graph.is_directed()
        fields |= {"nodes": len(graph), "edges": edge_count, "directed": directed}
        kind = "one-way edges (--undirected makes them two-way)" if directed else "two-way edges"
        lines.insert(0, ("graph", f"{len(graph):,} nodes, {edge_count:,} {kind}"))
    if as_json:
        print_result(fields)
        return
    print_result(make_literal_text(headline, "bold"))
    for label, line in lines:
        print_result(make_literal_text(label.ljust(12), "dim") + make_literal_text(line, "not dim"))


def _parse_columns(text: str) -> list[str | int]:
    """Split `text` at commas into column names and 1-based column numbers."""
    columns = [column.strip() for column in text.split(",")]
    return [int(column) if re.fullmatch("[0-9]{1,9}", column) else column for column in columns]


def _parse_bound(text: str) -> int:
    """Parse digits, with or without group separators, or a power such as 1e6 or 2^64-1."""
    normalized = re.sub(r"[ _]|,(?=\d{3}\b)", "", text).replace("**", "^").lower()
    if not (match := re.fullmatch(r"(\d{1,999})(?:([e^])(\d{1,3}))?(-1)?", normalized)):
        hint = "write a non-negative integer, such as 1000, 1e6 or 2^64-1"
        raise InputError(f"cannot read the bound {text!r}", hint=hint)
    base = int(match[1])
    exponent = int(match[3] or 0)
    power: int = base**exponent if match[2] == "^" else base * 10**exponent
    return power - 1 if match[4] else power
