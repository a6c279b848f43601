"""Training a machine's network, or one for all machines of its size, and proving the result."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from copy import replace
from dataclasses import dataclass
from itertools import count, islice

import numpy as np

from tmagent.agent import MachineSource, prepare_program
from tmagent.compiler.context import count_context_tokens
from tmagent.compiler.program import Program, compile
from tmagent.errors import InputError, check_limit, check_range
from tmagent.machine.random import random_machine
from tmagent.training.data import check_takes_steps
from tmagent.training.fitting import (
    Examples,
    Round,
    TrainingConfig,
    compute_errors,
    fit_model,
    initialize_model,
)
from tmagent.transformer.frame import TOLERANCE
from tmagent.transformer.model import FeedForward
from tmagent.transformer.torch_forward import TorchModel, use_single_thread
from tmagent.verification.contexts import build_context_spaces
from tmagent.verification.proof import verify
from tmagent.verification.result import Verification

MAX_TOKENS = 256
MAX_WIDTH = 1024  # of a head or a ReLU network
MAX_RANDOM_RULES = 1_000_000  # in all the random machines together
UNSEEN_MACHINE_COUNT = 20

# Beyond either limit, a sample of the contexts is trained on.
_MAX_CONTEXTS = 2**16
_MAX_CONTEXT_ELEMENTS = 2**24


@dataclass(frozen=True, eq=False, repr=False)
class Training:
    """The result of `train`.

    Attributes:
        program: The program with the trained weights.
        verification: The result of verifying it.
        machines: The number of random machines trained on, or 0 for the program's own machine.
        contexts: The number of contexts trained on.
        rounds: The loss and the largest error at each evaluation.
        unseen: With a window, the fraction of correct steps on machines that were not trained on.
    """

    program: Program
    verification: Verification
    machines: int
    contexts: int
    rounds: list[Round]
    unseen: float | None

    def __repr__(self) -> str:
        return f"<Training of {self.rounds[-1].updates:,} updates: {self.verification.status}>"


def train(
    machine: MachineSource,
    *,
    random: int = 0,
    seed: int = 0,
    window: int | None = None,
    head_width: int | None = None,
    units: int | None = None,
    learning_rate: float = 0.004,
    max_updates: int = 21_000,
    watch: Callable[[Round], object] = lambda round: None,
    progress: Callable[[int, int], object] = lambda completed, total: None,
) -> Training:
    """Learn a network's matrices by gradient descent from random weights, and verify them.

    The embeddings stay as compiled.

    Args:
        machine: A machine, or anything that `load` accepts.
        random: If not 0, train on this many random machines of the same size instead.
        seed: The seed of the initial weights, the random machines and all samples.
        window: The window size. By default the context has six tokens.
        head_width: The dimensions of each attention head.
        units: The units of each ReLU network.
        learning_rate: AdamW's peak learning rate.
        max_updates: The maximum number of updates.
        watch: Called with a `Round` after each evaluation.
        progress: Called with the number of verified contexts and their total.

    Returns:
        A `Training`. Its `verification` says whether the weights are correct.

    Raises:
        InputError: An argument is out of range, the job exceeds a limit, or torch is missing.
    """
    for name, value, minimum in (
        ("random", random, 0),
        ("seed", seed, 0),
        ("max_updates", max_updates, 1),
    ):
        if value < minimum:
            raise InputError(f"{name} must be at least {minimum}, got {value}")
    if not 0 < learning_rate < math.inf:
        raise InputError(f"learning_rate must be positive and finite, got {learning_rate}")
    source = prepare_program(machine, window=window)
    _check_trainable(source, random)
    program = compile(source.machine, window=source.window)
    if random:
        program = replace(program, general=True).bind_machine(program.machine)
    widths = _choose_layer_widths(program, head_width, units)
    generator = np.random.default_rng(seed)
    random_programs = _iter_random_programs(program, seed)
    training_programs = islice(random_programs, random) if random else [program]
    groups = _build_examples(training_programs, random or 1, seed)
    rounds: list[Round] = []

    def record_round(round: Round) -> None:
        rounds.append(round)
        watch(round)

    initial_model = initialize_model(program.model, *widths, generator)
    config = TrainingConfig(learning_rate, max_updates)
    if random and program.window:  # selecting a rule is learnt late, and needs large scores
        config = config._replace(first_cycle_length=3000, weight_decay=0.05)
    trained_model = fit_model(initial_model, groups, config, generator, record_round)
    network = replace(program.network, model=trained_model)
    program = replace(program, network=network, custom_tokens=program.tokens)
    unseen_accuracy = None
    if program.window and _count_random_rules(program) <= MAX_TOKENS:
        unseen_programs = islice(random_programs, UNSEEN_MACHINE_COUNT)
        unseen_groups = _build_examples(unseen_programs, UNSEEN_MACHINE_COUNT, seed)
        unseen_accuracy = _measure_accuracy(program, unseen_groups)
    all_machines = program.general and not program.window
    verification = verify(program, all_machines=all_machines, seed=seed, progress=progress)
    context_count = sum(len(group.targets) for group in groups)
    return Training(program, verification, random, context_count, rounds, unseen_accuracy)


@use_single_thread()
def _measure_accuracy(program: Program, groups: list[Examples]) -> float:
    """Return the fraction of the examples in `groups` on which `program` takes the right step."""
    network = TorchModel(program.model)
    errors = np.concatenate([compute_errors(network, group) for group in groups])
    return float(np.mean(errors <= TOLERANCE))


def _check_trainable(program: Program, random_machine_count: int) -> None:
    if program.horizon:
        hint = "use the compact encoding"
        raise InputError("training cannot make a carried position exact to 48 bits", hint=hint)
    if program.window and program.machine.nondeterministic:
        hint = "leave out --window"
        raise InputError("a nondeterministic machine runs with no window", hint=hint)
    check_takes_steps(program)
    random_rule_count = _count_random_rules(program)
    subject = f"{random_machine_count:,} random machines have about"
    total_rule_count = random_machine_count * random_rule_count
    check_limit(subject, total_rule_count, "rules", MAX_RANDOM_RULES, "use fewer machines")
    rule_count = random_rule_count if random_machine_count else len(program.rules)
    token_count = count_context_tokens(program.window, rule_count)
    hint = "use a smaller --window, or none"
    check_limit("for training, a context has", token_count, "tokens", MAX_TOKENS, hint)


def _choose_layer_widths(
    program: Program, head_width: int | None, unit_count: int | None
) -> tuple[int, int]:
    """Return `head_width` and `unit_count`, checked and with defaults filled in.

    The defaults are the compiled network's widest, rounded up to a multiple of a vector register.
    """
    for name, width in ("head_width", head_width), ("units", unit_count):
        if width is not None:
            check_range(name, width, 1, MAX_WIDTH)
    widest_head = max(layer.head_width for layer in program.model.attention_layers)
    networks = [layer for layer in program.model.layers if isinstance(layer, FeedForward)]
    widest_network = max(32, *(len(layer.bias) for layer in networks))
    default_head_width = 16 * math.ceil(widest_head / 16)
    default_unit_count = 16 * math.ceil(widest_network / 16)
    return head_width or default_head_width, unit_count or default_unit_count


def _count_state_codes(program: Program) -> int:
    return int(2 ** program.network.state_codes.shape[1])


def _count_random_rules(program: Program) -> int:
    return int(_count_state_codes(program) * len(program.symbols) ** program.machine.tapes)


def _iter_random_programs(program: Program, seed: int) -> Iterator[Program]:
    """Yield random programs of the same size, which use every state code and kind of rule."""
    general_program = replace(program, general=True)
    size = _count_state_codes(program), len(program.symbols), program.machine.tapes
    for number in count():
        machine = random_machine(*size, seed=f"{seed}.{number}", halts=False, irregular=True)
        random_program = general_program.bind_machine(machine)
        if not np.array_equal(random_program.rules, program.rules):
            yield random_program


def _build_examples(programs: Iterable[Program], machine_count: int, seed: int) -> list[Examples]:
    """Return the contexts of `programs`, or a sample, with their target codes, by length."""
    examples_by_length = defaultdict(list)
    for sample_seed, program in enumerate(programs, seed * machine_count):
        spaces = build_context_spaces(program)
        max_context_count = _MAX_CONTEXT_ELEMENTS // (program.context_tokens * program.layout.width)
        sample_size = max(1, min(max_context_count, _MAX_CONTEXTS) // (machine_count * len(spaces)))
        for space in spaces:
            schema = space.schema
            if space.count <= sample_size:
                batches = space.iter_batches(sample_size)
            else:
                batches = space.sample_batches(sample_size, sample_size, sample_seed)
            for ids, carry in batches:
                embedded = schema.embed(ids, carry)
                targets = np.full_like(embedded[:, -1], np.nan)
                for readout in schema.frame.readouts:
                    targets[:, readout.slot] = readout.codebook[ids[:, readout.address]]
                examples_by_length[embedded.shape[1]].append((embedded, targets))
    return [
        Examples(*map(np.concatenate, zip(*group, strict=True)))
        for group in examples_by_length.values()
    ]
