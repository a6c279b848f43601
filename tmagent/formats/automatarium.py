"""Turing machines that Automatarium exports as JSON."""

import json
import re
from collections import defaultdict
from string import ascii_lowercase, ascii_uppercase, digits
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field, ValidationError

from tmagent.errors import InputError, SourceLocation
from tmagent.formats.source_file import SourceFile, quote_excerpt
from tmagent.machine.model import Machine
from tmagent.machine.names import NameAllocator
from tmagent.machine.rule import Move, Rule, create_gap

_BLANK = "λ"  # how the site shows an empty label
_RANGE = re.compile(r"\[([0-9a-zA-Z])-([0-9a-zA-Z])\]")
_RANGE_ORDER = digits + ascii_lowercase + ascii_uppercase
_EXCLUSION = re.compile(r"!([^!()[\]&\s])|!\(((?:[^&)\s]&)*[^&)\s])\)|!(\[\w-\w\])")
_OTHER_KINDS = {"FSA": "a finite automaton", "PDA": "a pushdown automaton"}


class _State(BaseModel):
    id: int
    name: str | None = None
    is_final: bool = Field(False, alias="isFinal")


class _Transition(BaseModel):
    source: int = Field(alias="from")
    target: int = Field(alias="to")
    read: str = ""
    write: str = ""
    direction: Literal["L", "S", "R"]


class _Config(BaseModel):
    type: str | None = None
    state_prefix: str = Field("q", alias="statePrefix")


class _Header(BaseModel):
    """What is needed to tell a Turing machine from the site's other automata."""

    project_type: str | None = Field(None, alias="projectType")
    config: _Config = _Config.model_validate({})


class _Project(_Header):
    states: list[_State]
    transitions: list[_Transition]
    initial_state: int | None = Field(None, alias="initialState")


class _Edge(NamedTuple):
    """A transition. If `is_negated`, it reads any symbol except `symbols`."""

    symbols: list[str]
    is_negated: bool
    target: str
    write: str
    move: Move


def read_machine(source: SourceFile) -> Machine:
    """Return the machine in `source`. Transitions that overlap make it nondeterministic."""
    project = _parse_project(source)
    allocator = NameAllocator()
    names = {
        state.id: allocator.allocate(state.name or f"{project.config.state_prefix}{state.id}")
        for state in project.states
    }
    if len(names) < len(project.states):
        raise source.create_error("each state needs an id of its own")
    if project.initial_state is None or project.initial_state not in names:
        hint = "in Automatarium, right-click a state and set it as initial"
        raise source.create_error("no state is marked initial", hint)
    final_states = dict.fromkeys(names[state.id] for state in project.states if state.is_final)
    edges_by_state = defaultdict(list)
    for transition in project.transitions:
        if not {transition.source, transition.target} <= names.keys():
            raise source.create_error("a transition joins a state that is not in the file")
        if names[transition.source] not in final_states:
            edge = _parse_edge(source, transition, names[transition.target])
            edges_by_state[names[transition.source]].append(edge)
    rules: list[Rule] = []
    for state, edges in edges_by_state.items():
        rules += _build_rules(source, state, edges)
        source.check_limit(len(rules))
    location = SourceLocation(source.file)
    return source.build_machine(
        [(rule, location) for rule in rules],
        start=names[project.initial_state],
        accept=list(final_states),
        stuck="reject",
        blank=_BLANK,
        nondeterministic=len({(rule.state, rule.read) for rule in rules}) < len(rules),
    ).set_lines(())


def _parse_project(source: SourceFile) -> _Project:
    try:
        document = json.loads(source.text)
        header = _Header.model_validate(document)
        kind = header.project_type or header.config.type
        if kind != "TM":
            description = _OTHER_KINDS.get(str(kind), "not a single project")
            cause = f"this Automatarium file is {description}, where a Turing machine is expected"
            raise source.create_error(cause)
        return _Project.model_validate(document)
    except json.JSONDecodeError as error:
        location = source.get_location(error.lineno, error.colno)
        raise InputError(f"this is not JSON: {error.msg}", location, "export it again") from error
    except ValidationError as error:
        details = error.errors()[0]
        path = ".".join(map(str, details["loc"])) or "the document"
        cause = f"this is not an Automatarium project: {path}: {details['msg']}"
        raise source.create_error(cause, "export it again") from error
    except (RecursionError, ValueError) as error:
        raise source.create_error(f"this JSON cannot be read: {error}") from error


def _parse_edge(source: SourceFile, transition: _Transition, target: str) -> _Edge:
    """Parse a read label: empty, characters and ranges such as `ab[0-9]`, or one exclusion."""
    label = transition.read
    if len(transition.write) > 1:
        cause = f"the symbol {quote_excerpt(transition.write)} is not one character"
        raise source.create_error(cause)
    if _BLANK in label + transition.write:
        cause = f"a transition has {_BLANK} typed as a symbol, which the site shows like the blank"
        raise source.create_error(cause, "leave the field empty for the blank")
    exclusion = _EXCLUSION.fullmatch(label)
    if exclusion:
        label = exclusion[1] or exclusion[3] or exclusion[2][::2]
    elif "!" in label[:-1]:  # versions of the site read such labels differently
        cause = f"the label {quote_excerpt(label)} is not supported"
        raise source.create_error(cause, "give an exclusion such as !(a&b) a transition of its own")
    symbols = list("".join(_RANGE.sub(_expand_range, label).split())) or [_BLANK]
    return _Edge(symbols, bool(exclusion), target, transition.write or _BLANK, transition.direction)


def _expand_range(match: re.Match[str]) -> str:
    return _RANGE_ORDER[_RANGE_ORDER.index(match[1]) : _RANGE_ORDER.index(match[2]) + 1]


def _build_rules(source: SourceFile, state: str, edges: list[_Edge]) -> list[Rule]:
    """Return, for each symbol that `edges` name and for all others, a rule per matching edge."""
    symbols: list[str | None] = list(dict.fromkeys(s for edge in edges for s in edge.symbols))
    if any(edge.is_negated for edge in edges):
        symbols.append(None)
    source.check_limit(len(symbols) * len(edges), unit="pairs of a symbol and a transition")
    rules: list[Rule] = []
    for symbol in symbols:
        matching_rules = [
            Rule(state, (symbol,), edge.target, (edge.write,), (edge.move,))
            for edge in edges
            if (symbol in edge.symbols) != edge.is_negated
        ]
        rules += dict.fromkeys(matching_rules or [create_gap(state, (symbol,))])
    return rules
