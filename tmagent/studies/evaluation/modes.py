"""Memory modes: what a prompt shows of the run so far."""

import pkgutil
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args, override

from tmagent.errors import InputError, RunError, check_name

RuleDisplay = Literal["all", "matching"]

_MODE_NAMES = "direct", "full", "retrieval", "window", "last:K", "python:MODULE:FUNCTION"


@dataclass(frozen=True)
class HistoryStep:
    """One step that the model took. Tuples have an entry per tape; `str` gives its prompt text.

    Attributes:
        number: The step's number, from 1.
        state: The state before the step.
        cell: The cell under each head, where the step wrote.
        read: The symbols read.
        write: The symbols written.
        move: The moves.
        text: The step's line in a prompt, preceded by that of an oracle call just before it.
    """

    number: int
    state: str
    cell: tuple[int, ...]
    read: tuple[str, ...]
    write: tuple[str, ...]
    move: tuple[str, ...]
    text: str = field(repr=False)

    @override
    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class History(Sequence[HistoryStep]):
    """The steps so far, oldest first, as a read-only sequence.

    Attributes:
        state: The current state.
        cell: The cell under each head now.
        read: The symbol under each head now.
    """

    _steps: Sequence[HistoryStep]
    state: str
    cell: tuple[int, ...]
    read: tuple[str, ...]

    @override
    def __getitem__(self, index: Any) -> Any:
        return self._steps[index]

    @override
    def __len__(self) -> int:
        return len(self._steps)


type MemoryPolicy = Callable[[History], str | Iterable[HistoryStep | str]]
type ModeSpecs = str | MemoryPolicy | Sequence[str | MemoryPolicy]


@dataclass(frozen=True)
class Mode:
    """One way to prompt a model.

    Attributes:
        memory: Its name in `--memory`.
        window: The steps that one call returns, in the mode `window`.
        policy: Selects what the prompt shows, in the modes that show the history.
        history_description: How the instructions describe that selection.
    """

    memory: str
    window: int | None = None
    policy: MemoryPolicy | None = field(default=None, compare=False)
    history_description: str = ""

    def render_history(self, history: History) -> list[str]:
        """Return the lines that the policy selects. Raises `RunError` if a user's policy fails."""
        assert self.policy is not None
        try:
            selection = self.policy(history)
            items = [selection] if isinstance(selection, str | HistoryStep) else list(selection)
            for item in items:
                if not isinstance(item, str | HistoryStep):
                    raise TypeError(f"it returned a {type(item).__name__} in place of a step")
        except Exception as error:
            raise RunError(
                f"the memory policy {self.memory} failed at step {len(history) + 1:,}: "
                f"{type(error).__name__}: {error}",
                hint="it takes the history, and returns text or a list of steps and lines",
            ) from error
        return [str(item) for item in items if item]


def format_mode(memory: str, window: int | None) -> str:
    """Return a mode's name in reports, such as "full" or "window 4"."""
    return f"{memory} {window}" if window else memory


def check_rule_display(rules: str) -> None:
    """Raise `InputError` unless `rules` is a value of `--rules`."""
    check_name("value of --rules", rules, get_args(RuleDisplay))


def parse_modes(specs: ModeSpecs, windows: Iterable[int] = ()) -> list[Mode]:
    """Return the distinct modes that `specs` name, then a `window` mode for each of `windows`.

    Raises:
        InputError: A name is unknown, a policy cannot be imported, or there is no mode.
    """
    modes = [_parse_mode(spec) for spec in _list_specs(specs)]
    window_modes = [Mode("window", window) for window in sorted(set(windows))]
    if Mode("window") in modes and not window_modes:
        raise InputError("the mode `window` needs a size", hint="such as: --window 1,4,16")
    custom_modes = [mode for mode in modes if mode.memory.startswith("python:")]
    # Modes compare by name, so there are more policies than modes only if two share a name.
    if len({mode.policy for mode in custom_modes}) > len(set(custom_modes)):
        raise InputError("two memory policies have the same name", hint="define each with `def`")
    return [mode for mode in dict.fromkeys(modes) if mode != Mode("window")] + window_modes


def _list_specs(specs: ModeSpecs) -> Sequence[str | MemoryPolicy]:
    if isinstance(specs, str) or not isinstance(specs, Sequence):
        return [specs]
    return specs or [""]  # reported as an unknown name


def _parse_mode(spec: str | MemoryPolicy) -> Mode:
    if callable(spec):
        return _create_custom_mode(getattr(spec, "__name__", type(spec).__name__), spec)
    kind, _, argument = str(spec).partition(":")
    match kind.lower(), argument:
        case "full", "":
            return Mode("full", None, lambda history: history[:], "every step so far")
        case ("direct" | "retrieval" | "window") as name, "":
            return Mode(name)
        case "last", _:
            return _create_last_steps_mode(argument)
        case "python", _:
            return _create_custom_mode(argument, _import_policy(argument))
    check_name("memory", spec, _MODE_NAMES)
    raise AssertionError(spec)


def _create_last_steps_mode(argument: str) -> Mode:
    if not re.fullmatch(r"[0-9]{1,9}", argument):
        cause = f"last:K needs a number of steps, not {argument!r}"
        raise InputError(cause, hint="such as: --memory last:16")
    count = int(argument)
    return Mode(
        f"last:{count}",
        policy=lambda history: history[max(0, len(history) - count) :],
        history_description=f"the last {count} steps or as many as there are",
    )


def _create_custom_mode(name: str, policy: MemoryPolicy) -> Mode:
    return Mode(f"python:{name}", None, policy, "what is remembered of the earlier steps")


def _import_policy(target: str) -> MemoryPolicy:
    """Import MODULE:FUNCTION, where MODULE is a .py file or is found from the working directory."""
    hint = "write python:MODULE:FUNCTION, such as python:policies:keep_nearby for policies.py"
    module, _, function_name = target.rpartition(":")
    if not module or not function_name:
        raise InputError(f"{target!r} does not name a module and a function", hint=hint)
    directory = Path.cwd()
    if module.endswith(".py"):
        directory /= Path(module).parent
        module = Path(module).stem
    sys.path.insert(0, str(directory))
    try:
        policy: MemoryPolicy = pkgutil.resolve_name(f"{module}:{function_name}")
    except Exception as error:
        cause = f"cannot import the memory policy {target}: {type(error).__name__}: {error}"
        raise InputError(cause, hint=hint) from error
    finally:
        sys.path.remove(str(directory))
    if not callable(policy):
        raise InputError(f"the memory policy {target} is not a function", hint=hint)
    return policy
