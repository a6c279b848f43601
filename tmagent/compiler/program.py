"""A compiled machine: the network for its size, its rule tokens, and the names of its ids."""

from collections.abc import Mapping, Sequence
from copy import replace
from dataclasses import dataclass
from functools import cached_property, lru_cache
from numbers import Integral
from typing import Any, get_args, override

import numpy as np

from tmagent import markup
from tmagent.compiler.context import MAX_WINDOW, Policy, check_context_size, count_context_tokens
from tmagent.compiler.encodings import ENCODINGS, EncodingName, Horizon
from tmagent.compiler.network import Network, NetworkConfig, build_network
from tmagent.compiler.rules import (
    Rules,
    build_rule_tokens,
    check_rule_limits,
    count_max_rules_per_state,
    encode_rules,
)
from tmagent.compiler.schema import Schema
from tmagent.compiler.trained import get_layer_jobs
from tmagent.errors import InputError, check_name, check_range
from tmagent.files import PathLike
from tmagent.formats.load import load
from tmagent.machine.lowering import lower_machine
from tmagent.machine.model import Machine
from tmagent.transformer.frame import Frame
from tmagent.transformer.model import Floats, Layout, Model
from tmagent.transformer.rotation import rotate_model

_CODEBOOK_NAMES = "state_codes", "symbol_codes", "position_codes"


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """A machine with the weights and rule tokens that run it. It is immutable.

    Attributes:
        machine: The machine. It may have added tapes, for choices or for a one-way tape's end.
        network: The model and its codebooks.
        states: The state names by id: ordinary states, then query states, then final states.
        rules: The rules as they were compiled. `schema().rules` has what edited tokens say.
        custom_tokens: The rule tokens, if they were edited or read from a file.
        stored_as: The number type of the weight file that the program was read from, if any.
        general: Whether the weights were trained for every machine of this size.
    """

    machine: Machine
    network: Network
    states: tuple[str, ...]
    rules: Rules
    custom_tokens: Floats | None = None
    stored_as: str | None = None
    general: bool = False

    @override
    def __repr__(self) -> str:
        return (
            f"<Program {self.machine.name!r}: {self.encoding}, d={self.layout.width}, "
            f"{self.context_tokens} tokens, {self.model.parameter_count:,} parameters>"
        )

    def _repr_html_(self) -> str:
        note = (
            f"{self.encoding} encoding, d = {self.layout.width:,}, "
            f"{self.context_tokens:,} tokens, {self.model.parameter_count:,} parameters"
        )
        jobs = get_layer_jobs(self.network)
        rows = []
        for layer in self.model.layers:
            written_slots = self.layout.get_slot_names(layer.written_dimensions)
            rows.append((layer.name, jobs[layer.name], ", ".join(written_slots)))
        header = "layer", "job", "writes"
        return markup.render_table(self.machine.name, note, header, rows, len(rows))

    @cached_property
    def tokens(self) -> Floats:
        """The no-rule token, followed by the rule tokens: an array [1 + rules, d]."""
        if self.custom_tokens is not None:
            return self.custom_tokens
        tokens = build_rule_tokens(self.network, self.rules)
        tokens.setflags(write=False)
        return tokens

    @property
    def custom(self) -> bool:
        """Whether it was edited or read from a file, so that compiling may not reproduce it."""
        return self.custom_tokens is not None or self.general

    @property
    def model(self) -> Model:
        """The transformer's weights."""
        return self.network.model

    @property
    def layout(self) -> Layout:
        """The named slots of the residual stream."""
        return self.network.model.layout

    @property
    def symbols(self) -> tuple[str, ...]:
        """The symbols by id. The blank is first."""
        return self.machine.alphabet

    @property
    def encoding(self) -> EncodingName:
        """`compact` or `paper`."""
        return self.network.encoding.name

    @property
    def window(self) -> int | None:
        """The window size, or None for the six-token context."""
        return self.network.config.window

    @property
    def softness(self) -> float:
        """The `softness` that was passed to `compile`."""
        return self.network.config.softness

    @property
    def rotation(self) -> int | None:
        """The seed of the rotation, if there is one. The matrix is `tensors()["rotation"]`."""
        return self.network.config.rotation

    @property
    def horizon(self) -> Horizon | None:
        """The number of steps and cells for which a run is exact, or None if there is no limit."""
        return self.network.encoding.horizon

    @property
    def context_tokens(self) -> int:
        """The number of tokens in the context."""
        return count_context_tokens(self.window, len(self.rules))

    def schema(self, policy: str | None = None) -> Schema:
        """Return the meaning of the ids that an engine reads and writes.

        Args:
            policy: With a window, `fixed` (the default) or `lazy`.

        Raises:
            InputError: `policy` is unknown, or is `lazy` and there is no window.
        """
        check_name("policy", policy or "six", get_args(Policy))
        if policy == "lazy" and self.window is None:
            raise InputError("the lazy policy needs a window", hint="add --window 16")
        resolved_policy: Policy = "six"
        if self.window is not None:
            resolved_policy = "lazy" if policy == "lazy" else "fixed"
        if resolved_policy not in self._schemas:
            schema = Schema(self.machine, self.network, self.states, self.tokens, resolved_policy)
            self._schemas[resolved_policy] = schema
        return self._schemas[resolved_policy]

    @cached_property
    def _schemas(self) -> dict[Policy, Schema]:
        return {}

    def frame(self, policy: Policy) -> Frame:
        """Return the tables and lookups that embed and decode ids under `policy`."""
        return self.schema(policy).frame

    def get_embeddings(self) -> dict[str, Floats]:
        """Return the rule tokens, the codebooks and any rotation, by tensor name."""
        embeddings = {"rule_tokens": self.tokens[1:], "no_rule_token": self.tokens[:1]}
        embeddings |= {name: getattr(self.network, name) for name in _CODEBOOK_NAMES}
        if self.network.rotation is not None:
            embeddings["rotation"] = self.network.rotation
        return embeddings

    def tensors(self) -> dict[str, Floats]:
        """Return everything that can be edited, by name: matrices, rule tokens and codebooks."""
        return self.model.tensors() | self.get_embeddings()

    def edited(self, changes: Mapping[str, Floats | float]) -> Program:
        """Return a copy in which some of `tensors()` are replaced.

        >>> compile("binary_inc").edited({"read.output": 0}).custom
        True

        Args:
            changes: A new array for each tensor name. A number fills the whole tensor.

        Raises:
            InputError: A name is unknown, or an array has the wrong shape or is not finite.
        """
        tensors = self.tensors()
        for name, value in changes.items():
            check_name("tensor", name, tensors)
            shape = tensors[name].shape
            if np.shape(value) not in ((), shape):
                raise InputError(f"{name} must have shape {shape}, not {np.shape(value)}")
            with np.errstate(over="ignore"):
                tensors[name] = np.full_like(tensors[name], value)
            if not np.isfinite(tensors[name]).all():
                raise InputError(f"{name} holds a number that is not finite")
        model = self.model.edited({name: tensors[name] for name in self.model.tensors()})
        codebooks: dict[str, Any] = {name: tensors[name] for name in _CODEBOOK_NAMES}
        network = replace(self.network, model=model, rotation=tensors.get("rotation"), **codebooks)
        tokens = np.vstack([tensors["no_rule_token"], tensors["rule_tokens"]])
        return replace(self, network=network, custom_tokens=tokens)

    def remove_rotation(self) -> Program:
        """Return a copy in the layout's basis. Weights that are only rounding error become 0."""
        if self.network.rotation is None:
            return self
        model = rotate_model(self.model, self.network.rotation.T)
        cleaned_tensors = {
            name: matrix * (abs(matrix) > 1e-6 * abs(matrix).max())
            for name, matrix in model.tensors().items()
        }
        network = replace(
            self.network,
            config=self.network.config._replace(rotation=None),
            model=model.edited(cleaned_tensors),
            rotation=None,
        )
        return replace(self, network=network)

    def bind_machine(self, machine: Machine) -> Program:
        """Return a program with these weights, and with the codes and rule tokens of `machine`.

        Raises:
            InputError: The weights are not `general`, or `machine` is of another size.
        """
        if not self.general:
            raise InputError(f"these weights are for {self.machine.name} alone")
        config = self.network.config
        compiled = compile(machine, encoding=self.encoding)
        if _get_shape(compiled) != _get_shape(self) or len(compiled.symbols) > config.symbol_count:
            raise InputError(
                f"these weights are for machines of the size of {_describe_size(self)}, "
                f"and not of {_describe_size(compiled)}",
                hint="codes must have as many bits; learn weights with `tmagent train --like`",
            )
        max_rank = count_max_rules_per_state(config.symbol_count, config.tape_count)
        program = assemble_program(
            compiled.machine,
            compiled.states,
            config.encoding,
            config.window,
            config.softness,
            config.rotation,
            min_rank_count=max(config.rank_count, 2 ** max_rank.bit_length()),
        )
        network = _replace_weights(program.network, self.network)
        return replace(program, network=network, stored_as=self.stored_as, general=True)


def _get_shape(program: Program) -> tuple[int, int, int]:
    """Return the widths of a state's code and a symbol's code, and the number of tapes."""
    network = program.network
    return network.state_codes.shape[1], network.symbol_codes.shape[1], network.config.tape_count


def _describe_size(program: Program) -> str:
    config = program.network.config
    return (
        f"{program.machine.name} ({config.state_count} states including final states, "
        f"{config.symbol_count} symbols, {config.tape_count} tape(s))"
    )


@lru_cache(maxsize=16)  # machines that share a network also share its frames and kernels
def _replace_weights(network: Network, source: Network) -> Network:
    return replace(network, model=source.model, rotation=source.rotation)


def compile(
    machine: Machine | PathLike,
    *,
    encoding: EncodingName | None = None,
    window: int | None = None,
    softness: float = 0.0,
    rotation: int | None = None,
) -> Program:
    """Compile a machine to transformer weights and rule tokens.

    Args:
        machine: A machine, or anything that `load` accepts.
        encoding: `compact` (the default) or `paper`.
        window: The number of steps that one access serves. The context then has at most
            4·window + rules + 2 tokens. By default it has six.
        softness: The softmax's temperature, from 0, where the losing tokens get no attention, to
            1, where they get up to 1%.
        rotation: The seed of a random change of the residual stream's basis.

    Returns:
        The program.

    Raises:
        InputError: The machine cannot be loaded or is too large, or an argument is invalid.
    """
    machine = lower_machine(load(machine))
    live_states = [state for state in machine.states if state not in machine.final_states]
    state_order = [*live_states, *machine.final_states]
    return assemble_program(machine, state_order, encoding or "compact", window, softness, rotation)


def assemble_program(
    machine: Machine,
    state_order: Sequence[str],
    encoding: str,
    window: int | None,
    softness: float = 0.0,
    rotation: int | None = None,
    min_rank_count: int = 0,
) -> Program:
    """Compile `machine` as `compile` does, with the numbering that existing weights require.

    Ordinary states, query states and final states are each numbered in `state_order`, and the
    network's `rank_count` is at least `min_rank_count`.
    """
    _check_settings(encoding, window, softness, rotation)
    final_states = machine.final_states
    query_states = dict(machine.queries)
    states = sorted(
        state_order, key=lambda name: 2 if name in final_states else name in query_states
    )
    rules = encode_rules(machine, states)
    max_rank = int(rules["rank"].max(initial=len(machine.alphabet)))
    config = NetworkConfig(
        encoding=encoding,
        state_count=len(states),
        symbol_count=len(machine.alphabet),
        tape_count=machine.tapes,
        window=None if window is None else int(window),  # JSON cannot store a numpy integer
        rank_count=max(min_rank_count, 2 ** max_rank.bit_length()),
        softness=float(softness),
        rotation=None if rotation is None else int(rotation),
    )
    network = build_network(config)
    check_rule_limits(network, len(rules))
    if window is not None:
        check_context_size(network, len(rules))
    return Program(machine, network, tuple(states), rules)


def _check_settings(
    encoding: str, window: int | None, softness: float, rotation: int | None
) -> None:
    check_name("encoding", encoding, ENCODINGS)
    if window is not None and not (isinstance(window, Integral) and 1 <= window <= MAX_WINDOW):
        raise InputError(f"a window must be from 1 to {MAX_WINDOW:,}, not {window!r}")
    check_range("softness", softness, 0, 1)
    if rotation is not None and (not isinstance(rotation, Integral) or rotation < 0):
        raise InputError(f"rotation must be a non-negative integer seed, got {rotation!r}")
    if encoding == "paper" and (softness or rotation is not None):
        cause = "the paper's encoding carries positions from step to step, so it must not round"
        raise InputError(cause, hint="softness and rotation need --encoding compact")
