"""`tmagent run` and `tmagent resume`."""

import copy
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from rich.console import Console
from typer import Argument, Exit, Option

import tmagent
from tmagent.cli import options as flags
from tmagent.cli.output import create_console, print_result
from tmagent.errors import InputError, check_name
from tmagent.files import check_writable
from tmagent.options import Options

_EXIT_STATUS = {"accept": 0, "halt": 0, "reject": 1, "limit": 3, "interrupted": 130}

type AgentFactory = Callable[[], tmagent.Agent]


@dataclass
class DisplayOptions:
    """The flags that say how a run is observed and reported."""

    live: flags.LiveOption = None
    break_in: Annotated[
        list[str] | None,
        Option(
            "--break",
            metavar="STATE|LINE",
            help="Pause the live view on entering this state, or at this line of a Python program.",
        ),
    ] = None
    break_at: Annotated[
        list[int] | None,
        Option(min=0, metavar="STEP", help="Pause the live view after this many steps."),
    ] = None
    paused: Annotated[bool, Option("--paused", help="Start the live view paused.")] = False
    trace: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write every event (F.jsonl) or configuration (F.txt)."),
    ] = None
    check: Annotated[
        bool, Option("--check", help="Compare each step with the reference interpreter's.")
    ] = False
    as_json: flags.JsonOption = False

    def resolve_break_states(self, machine: tmagent.Machine) -> list[str]:
        """Return the states of `machine` that `--break` names, or raise `InputError`."""
        states = []
        for name in self.break_in or ():
            if machine.source_map and name.isdecimal():
                states += _get_statement_states(machine.source_map.statement_states, int(name))
            else:
                check_name("state", name, machine.states)
                states.append(name)
        return states


def _get_statement_states(states_by_line: dict[int, list[str]], line: int) -> list[str]:
    """Return the states that start a statement on `line`, or raise `InputError` if none does."""
    if line not in states_by_line:
        nearest_line = min(states_by_line, key=lambda other: abs(other - line), default=None)
        hint = nearest_line and f"the nearest is line {nearest_line}"
        raise InputError(
            f"--break: no reachable statement starts on line {line}", hint=hint or None
        )
    return states_by_line[line]


@flags.with_options("max_steps", *flags.CONTEXT, *flags.ENGINE, "tape", *flags.ORACLES)
def run(
    arguments: flags.MachineArguments,
    options: Options,
    display: DisplayOptions,
    record: Annotated[
        Path | None, Option(metavar="F.npz", help="Save each step's context and output.")
    ] = None,
) -> None:
    """Run a machine or a Python program as a transformer agent.

    Example: tmagent run binary_inc --input 1011
    """
    from tmagent.machine.lint import warn_about_input

    flags.check_file_conflicts(arguments.files, [display.trace, record], options)
    source, text = arguments.read()
    machine = source if isinstance(source, tmagent.Machine) else source.machine
    display.resolve_break_states(machine)  # fails before a stored run is created

    def start_agent() -> tmagent.Agent:
        if machine.nondeterministic:
            agent = _start_with_search_progress(source, text, options)
        else:
            agent = tmagent.start(source, text, options)
        warn_about_input(machine, text)
        return agent

    def restart_agent() -> tmagent.Agent:
        return tmagent.start(source, text, copy.replace(options, tape="memory", engine="auto"))

    _run_and_report(start_agent, display, record, restart_agent)


@flags.with_options("max_steps", *flags.ENGINE, *flags.ORACLES)
def resume(
    url: Annotated[
        str, Argument(metavar="URL", help="The run's tape: sqlite:FILE or redis://HOST.")
    ],
    options: Options,
    display: DisplayOptions,
) -> None:
    """Continue a stored run. Steps and calls count from its start.

    Example: tmagent resume sqlite:run.db --max-steps 0
    """
    flags.check_file_conflicts([], [display.trace], copy.replace(options, tape=url))
    _run_and_report(lambda: tmagent.reopen(url, options), display)


def _start_with_search_progress(
    source: tmagent.Machine | tmagent.Program, text: str | None, options: Options
) -> tmagent.Agent:
    """Start a nondeterministic machine, and show its search's progress on standard error."""
    from tmagent.view.progress import show_progress

    with show_progress(create_console(stderr=True), "configurations") as progress:

        def update_progress(configuration_count: int, step_count: int) -> None:
            progress.update(configuration_count, note=f"branches of {step_count:,} steps")

        return tmagent.start(source, text, options, on_search_progress=update_progress)


def _run_and_report(
    open_agent: AgentFactory,
    display: DisplayOptions,
    record_path: Path | None = None,
    restart_agent: AgentFactory | None = None,
) -> None:
    """Run an agent to its end or to Ctrl-C, print the result, and exit with its status."""
    from tmagent.view.results import describe_missing_rule, iter_json_chunks, render_summary

    console = create_console(stderr=display.as_json or not sys.stdout.isatty())
    is_live = _should_show_live_view(display, console, record_path)
    if record_path:
        check_writable(record_path)
    with ExitStack() as stack:
        agent = _open_observed_agent(open_agent, display, stack)
        break_states = display.resolve_break_states(agent.machine)
        with suppress(KeyboardInterrupt):
            if record_path:
                from tmagent.export.record import record_run

                record_run(agent, record_path)
            elif is_live:
                from tmagent.view.live.playback import run_live_view
                from tmagent.view.live.snapshots import Breakpoints

                # An oracle or another model must not be asked twice, and might answer differently.
                if agent.machine.queries or not agent.engine_instance.uses_program_weights:
                    restart_agent = None
                breakpoints = Breakpoints(break_states, display.break_at or ())
                run_live_view(agent, console, breakpoints, display.paused, restart_agent)
            else:
                agent.advance(sys.maxsize)
        result = agent.result()
        note = None if display.as_json else describe_missing_rule(agent)
    if display.as_json:
        sys.stdout.writelines(iter_json_chunks(result))
    else:
        print_result(render_summary(result, note))
    raise Exit(_EXIT_STATUS[result.verdict])


def _should_show_live_view(
    display: DisplayOptions, console: Console, record_path: Path | None
) -> bool:
    """Return whether to show the live view. Raise `InputError` if the flags conflict."""
    if display.break_in or display.break_at or display.paused:
        from tmagent.view.live.keys import can_read_keys

        if display.live is False or record_path or not can_read_keys(console):
            cause = "--break, --break-at and --paused need the live view and a terminal's keyboard"
            raise InputError(cause, hint="without a terminal, use --max-steps N or --trace F.txt")
        return True
    if display.live and record_path:
        raise InputError("--live and --record cannot be used together")
    if display.live is None:
        return not display.as_json and sys.stdout.isatty()
    return display.live


def _open_observed_agent(
    open_agent: AgentFactory, display: DisplayOptions, stack: ExitStack
) -> tmagent.Agent:
    """Open an agent on `stack`, with the listeners for `--trace` and `--check`."""
    # The trace is opened first, so that a bad path leaves no stored run behind.
    if display.trace is None:
        agent = stack.enter_context(open_agent())
    elif display.trace.suffix.lower() == ".txt":
        from tmagent.view.text_trace import TextTraceWriter
        from tmagent.view.trace import open_trace_file

        file = stack.enter_context(open_trace_file(display.trace))
        agent = stack.enter_context(open_agent())
        agent.listeners.append(TextTraceWriter(agent, file))
    else:
        from tmagent.view.trace import open_json_trace

        write_event = stack.enter_context(open_json_trace(display.trace))
        agent = stack.enter_context(open_agent())
        agent.listeners.append(write_event)
    if display.check:
        from tmagent.verification.run_checker import RunChecker

        agent.listeners.append(RunChecker(agent))
    return agent
