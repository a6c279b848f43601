"""The causal circuit: the edges that a program's steps depend on, checked for sufficiency."""

from typing import Any

import numpy as np

from tmagent.agent import MachineSource, prepare_program
from tmagent.compiler.program import Program
from tmagent.compiler.vocabulary import Vocabulary
from tmagent.export.circuit import circuit
from tmagent.export.patching import AblationBatch, Edge, iter_patched_outputs, list_edges
from tmagent.training.data import DEFAULT_PAIR_COUNT, Dataset, dataset
from tmagent.transformer.forward import forward
from tmagent.transformer.frame import Ids
from tmagent.transformer.model import Floats

TIE_MARGIN = 1e-3  # a logit that leads by less does not win, so that rounding decides no edge
CHECK_PAIR_COUNT = 4096

_ELEMENTS_PER_BATCH = 2**18
# Pruning keeps each winning logit's margin over the runner-up above this fraction of its margin in
# the unpruned network, so that the circuit also passes the check on other pairs.
_MIN_MARGIN_FRACTION = 0.5


class _StepDecoder:
    """Reads steps from the last rows [n, d] of the residual stream."""

    def __init__(self, program: Program) -> None:
        vocabulary = Vocabulary(program.schema())
        self.unembedding = vocabulary.build_unembedding()  # [d, outputs]
        self.fields = vocabulary.fields

    def decode_steps(self, rows: Floats) -> tuple[Ids, Floats]:
        """Return each field's winning logit (-1 for a tie) and its margin, both [n, fields]."""
        logits = rows @ self.unembedding
        winners = []
        margins = []
        for outputs in self.fields.values():
            # The padding gives a runner-up to a field that has only one value.
            padded = np.pad(logits[:, outputs], ((0, 0), (0, 1)), constant_values=-np.inf)
            runner_up, best = np.partition(padded, -2)[:, -2:].T
            margins.append(best - runner_up)
            winners.append(np.where(margins[-1] > TIE_MARGIN, padded.argmax(axis=1), -1))
        return np.stack(winners, axis=1), np.stack(margins, axis=1)


class _SufficiencyTest:
    """Runs a circuit alone on pairs of contexts: every other edge carries the corrupt value."""

    def __init__(self, program: Program, seed: int) -> None:
        data = dataset(program, max_pairs=CHECK_PAIR_COUNT // 2, seed=seed)
        random = np.random.default_rng(seed)
        # Half of the pairs differ in one field. The others are unrelated, which is a harder test.
        unrelated_pair_count = CHECK_PAIR_COUNT - len(data.pairs)
        clean_rows = np.resize(random.permutation(len(data.context)), unrelated_pair_count)
        corrupt_rows = random.integers(len(data.context), size=unrelated_pair_count)
        pairs = np.vstack([data.pairs, np.column_stack([clean_rows, corrupt_rows])])
        clean, corrupt = data.context[pairs.T]
        self._batch = AblationBatch(program.model, clean, corrupt)
        self._decoder = _StepDecoder(program)
        self._winners, self._margins = self._decoder.decode_steps(
            forward(program.model, clean)[:, -1]
        )

    def measure_agreement(self, edges: set[Edge], min_margin_fraction: float = 0) -> float:
        """Return the fraction of pairs on which `edges` alone give the unpruned network's step."""
        winners, margins = self._decoder.decode_steps(self._batch.run_circuit(edges))
        is_reproduced = (winners == self._winners) & ~(
            margins < min_margin_fraction * self._margins
        )
        return float(is_reproduced.all(axis=1).mean())


@np.errstate(all="ignore")  # edited weights may overflow
def causal_circuit(
    machine: MachineSource, *, max_pairs: int = DEFAULT_PAIR_COUNT, seed: int = 0
) -> dict[str, Any]:
    """Find the edges that a program's steps depend on, and check that they suffice.

    Each edge is first patched alone on the pairs of `dataset`: one input of its target gets what
    its source wrote for the corrupt context. Edges that change no step are then removed, the
    weakest first, as long as the remaining circuit reproduces the steps. Last, the circuit runs
    alone on new pairs.

    >>> edges = causal_circuit("bb2")["edges"]
    >>> [edge["source"] for edge in edges if edge["target"] == "unembed"]
    ['copy.0']

    Args:
        machine: A machine or a six-token program, whose weights may be edited or trained.
        max_pairs: The maximum number of pairs on which each edge is patched.
        seed: The seed of all samples.

    Returns:
        JSON values: the `nodes` of `circuit`; the `edges`, each with its effect; `faithfulness`,
        the fraction of the new pairs on which the circuit alone gave the network's step; and
        `ground_truth`, which is true only if that fraction is 1.

    Raises:
        InputError: The program has a window or takes no step, or an argument is out of range.
    """
    program = prepare_program(machine)
    effects = _measure_effects(program, dataset(program, max_pairs=max_pairs, seed=seed))
    candidates = [edge for edge, effect in effects.items() if not effect["effect"]]
    candidates.sort(key=lambda edge: effects[edge]["logit_change"])
    edges = _prune_edges(set(effects), candidates, _SufficiencyTest(program, seed + 1))
    edges = _remove_disconnected_edges(edges, list(effects))
    faithfulness = _SufficiencyTest(program, seed + 2).measure_agreement(edges)
    return {
        "nodes": circuit(program)["nodes"],
        "edges": [edge._asdict() | effect for edge, effect in effects.items() if edge in edges],
        "faithfulness": faithfulness,
        "ground_truth": faithfulness == 1,
    }


def _measure_effects(program: Program, data: Dataset) -> dict[Edge, dict[str, Any]]:
    """Return the effect of patching each edge alone on the pairs of `data`, as JSON values."""
    decoder = _StepDecoder(program)
    edges = list_edges(program.model)
    pair_count = len(data.pairs)
    changed_fields = {edge: np.zeros((pair_count, len(data.fields)), bool) for edge in edges}
    logit_changes = {edge: np.zeros(pair_count) for edge in edges}
    batch_size = max(1, _ELEMENTS_PER_BATCH // data.context[0].size)
    for start in range(0, pair_count, batch_size):
        clean, corrupt = data.context[data.pairs[start : start + batch_size].T]
        clean_outputs = forward(program.model, clean)[:, -1]
        clean_winners, _ = decoder.decode_steps(clean_outputs)
        for edge, rows, outputs in iter_patched_outputs(program.model, clean, corrupt):
            winners, _ = decoder.decode_steps(outputs)
            changed_fields[edge][start + rows] = winners != clean_winners[rows]
            differences = (outputs - clean_outputs[rows]) @ decoder.unembedding
            logit_changes[edge][start + rows] = np.nan_to_num(np.abs(differences).max(axis=1))

    effects = {}
    for edge in edges:
        changed_pairs = np.flatnonzero(changed_fields[edge].any(axis=1))
        fractions = zip(data.fields, changed_fields[edge].mean(axis=0).tolist(), strict=True)
        effects[edge] = {
            "effect": len(changed_pairs) / pair_count,
            "pair": int(changed_pairs[0]) if len(changed_pairs) else None,
            "fields": {field: fraction for field, fraction in fractions if fraction},
            "logit_change": float(logit_changes[edge].mean()),
            "standard_error": float(logit_changes[edge].std() / np.sqrt(max(1, pair_count - 1))),
        }
    return effects


def _prune_edges(edges: set[Edge], candidates: list[Edge], test: _SufficiencyTest) -> set[Edge]:
    """Remove all `candidates` from `edges` if the rest passes `test`, or else try each half."""
    remaining_edges = edges.difference(candidates)
    if test.measure_agreement(remaining_edges, _MIN_MARGIN_FRACTION) == 1:
        return remaining_edges
    if len(candidates) <= 1:
        return edges
    middle = len(candidates) // 2
    return _prune_edges(_prune_edges(edges, candidates[:middle], test), candidates[middle:], test)


def _remove_disconnected_edges(edges: set[Edge], order: list[Edge]) -> set[Edge]:
    """Return the `edges` on some path from `embed` to `unembed`. `order` is topological."""
    descendants = {"embed"}
    ancestors = {"unembed"}
    for edge in order:
        if edge in edges and edge.source in descendants:
            descendants.add(edge.target)
    for edge in reversed(order):
        if edge in edges and edge.target in ancestors:
            ancestors.add(edge.source)
    return {edge for edge in edges if edge.source in descendants and edge.target in ancestors}
