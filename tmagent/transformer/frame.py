"""The embedding of integer ids as a context, and the decoding of the last row back into ids.

The numpy and native engines both work from this description, so callers exchange only integers
with them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tmagent.transformer.model import Floats, Integers

Ids = NDArray[np.int64]
Carry = NDArray[np.float64]  # [2, carried]: row 0 enters the context; the pass writes row 1

TOLERANCE = 0.25  # the maximum distance between an output and its code, in any dimension
CARRY_LIMIT = 1024.0  # a carried value of greater magnitude has diverged, and does not decode
SUPPLIED = "supplied"  # the name of the one table that the caller passes with each use of a frame

# The statuses that an engine returns.
DECODED = 0
UNDECODABLE = 1
STAGED = 3  # only from a kernel's `begin_pass`: it succeeded, and its stages are still to be run

_PRODUCTS_PER_BLOCK = 2**22


class Lookup(NamedTuple):
    """An embedding lookup for each member of a token group.

    Member j has `table[ids[address + stride·j] + step·j + offset]` added to `slot`.
    """

    table: str
    slot: slice
    address: int | None = None  # None: the row index includes no id
    stride: int = 0
    step: int = 0
    offset: int = 0


class TokenGroup(NamedTuple):
    """Consecutive tokens that share a role, a constant vector and their lookups."""

    role: str
    size: int
    constant: Floats  # [d]
    lookups: tuple[Lookup, ...] = ()
    carries: bool = False  # whether the carried dimensions are added to these tokens


class Readout(NamedTuple):
    """`slot` of the last row decodes to a row of `codebook`, whose index goes to `ids[address]`."""

    name: str
    slot: slice
    codebook: Floats  # [codes, the slot's width]
    address: int

    def nearest(self, output: Floats) -> Integers:  # [..., d] to [...]
        """Return the index of the code within `TOLERANCE` of `output`'s slot, or -1."""
        return match_code(self.codebook, output[..., self.slot])


Output = Readout | int  # a slot to decode, or a dimension to carry


class Stage(NamedTuple):
    """Readouts that a native kernel may compute together, just before its caller uses them.

    A stage affects only speed. Its outputs come from the weights, like all others.

    Attributes:
        addresses: Those of the readouts.
        frequent_entries: (dimension, value) pairs that the supplied row has in most passes. The
            kernel gets a separate path for that case, in which more of the arithmetic folds away.
    """

    addresses: tuple[int, ...]
    frequent_entries: tuple[tuple[int, float], ...]


class _DynamicLookup(NamedTuple):
    """A lookup whose result varies between contexts, expanded over its group's members."""

    rows: slice
    lookup: Lookup
    addresses: Integers | None  # [members]
    offsets: Integers  # [members]


@np.errstate(all="ignore")
def find_closest_code(codebook: Floats, values: Floats) -> Ids:  # [..., width] to [...]
    """Return the index of the row of `codebook` at the least Euclidean distance from each value."""
    half_norms = np.einsum("ij,ij->i", codebook, codebook) / 2
    if values.size * len(codebook) <= _PRODUCTS_PER_BLOCK:
        return np.asarray((values @ codebook.T - half_norms).argmax(axis=-1))
    # Most values round to a code, and among integer codes that one is the closest.
    rows = values.reshape(-1, values.shape[-1])
    rounded = rows.round()
    powers = 3 ** np.arange(rows.shape[1])  # a polynomial hash, which may wrap around
    row_hashes = rounded.astype(np.int64) @ powers
    code_hashes = codebook.round().astype(np.int64) @ powers
    order = code_hashes.argsort()
    indices = order[np.searchsorted(code_hashes[order], row_hashes) % len(order)]
    is_found = (codebook[indices] == rounded).all(axis=1) & (codebook == codebook.round()).all()
    remaining = np.flatnonzero(~is_found)
    block_count = 1 + len(remaining) * codebook.size // _PRODUCTS_PER_BLOCK
    for block in np.array_split(remaining, block_count):
        indices[block] = (rows[block] @ codebook.T - half_norms).argmax(axis=-1)
    return indices.reshape(values.shape[:-1])


@np.errstate(all="ignore")  # infinities and NaN fail the comparison with the tolerance
def match_code(codebook: Floats, values: Floats) -> Integers:  # [..., width] to [...]
    """Return the index of each value's closest code, or -1 if that is not within `TOLERANCE`."""
    indices = find_closest_code(codebook, values)
    return np.where(np.abs(values - codebook[indices]).max(axis=-1) <= TOLERANCE, indices, -1)


@dataclass(frozen=True, eq=False)
class Frame:
    """The embedding and decoding around a model.

    Attributes:
        groups: The context's tokens, in order.
        tables: The embedding tables by name, each [entries, width], except the supplied one.
        readouts: The slots of the last row that decode to ids.
        carried: The dimensions that pass undecoded from one output to the next context.
        typical_rows: [rows, d]. They span the usual values of the supplied table, so that one
            native kernel serves many tables.
        stages: A partition of the last readouts, or nothing.
    """

    groups: tuple[TokenGroup, ...]
    tables: Mapping[str, Floats]
    readouts: tuple[Readout, ...]
    carried: tuple[int, ...]
    typical_rows: Floats
    stages: tuple[Stage, ...] = ()

    @property
    def outputs(self) -> list[Output]:
        """The readouts, then the carried dimensions."""
        return [*self.readouts, *self.carried]

    @property
    def decoded_dimensions(self) -> NDArray[np.bool_]:  # [d]
        """A mask of the dimensions of the last row that the outputs are read from."""
        dimensions = np.r_[*(readout.slot for readout in self.readouts), self.carried]
        return np.isin(np.arange(self.typical_rows.shape[1]), dimensions)

    @cached_property
    def roles(self) -> list[str]:
        """The role of each token."""
        return [group.role for group in self.groups for _ in range(group.size)]

    @cached_property
    def group_rows(self) -> list[slice]:
        """The rows of the context that each group occupies."""
        starts = accumulate((group.size for group in self.groups), initial=0)
        return [slice(start, stop) for start, stop in pairwise(starts)]

    def embed(self, ids: Ids, carried: Floats, supplied: Floats) -> Floats:
        """Return the contexts [..., tokens, d] that `ids` describe.

        Args:
            ids: [..., addresses]. The result has the same memory order: in Fortran order,
                the contexts are interleaved.
            carried: [..., carried]. The values of the carried dimensions.
            supplied: [entries, d]. The table named `SUPPLIED`.
        """
        constant, dynamic_lookups = self._embedding_plan
        shape = *ids.shape[:-1], *constant.shape
        context = np.empty(shape, constant.dtype, "F" if ids.flags.fnc else "C")
        context[...] = constant
        for rows, lookup, addresses, offsets in dynamic_lookups:
            table = supplied if lookup.table == SUPPLIED else self.tables[lookup.table]
            indices = offsets if addresses is None else ids.take(addresses, -1) + offsets
            context[..., rows, lookup.slot] += table.take(indices, 0)
        for group, rows in zip(self.groups, self.group_rows, strict=True):
            if group.carries:
                context[..., rows, self.carried] += carried[..., None, :]
        return context

    def decode(self, outputs: Floats, ids: Ids, carry: Carry) -> Ids:
        """Decode last rows `outputs` [..., d] into `ids` and `carry`, and return the statuses.

        A slot that is not within `TOLERANCE` of any code gets the id -1.
        """
        is_decoded: Any = True
        for readout, code_indices in zip(self.readouts, self._code_indices, strict=True):
            index: Integers | int | None = None
            if outputs.ndim == 1:
                # A single row that equals a code needs no search. Adding 0 turns -0 into 0.
                index = code_indices.get((outputs[readout.slot] + 0).tobytes())
            if index is None:
                index = readout.nearest(outputs)
            ids[..., readout.address] = index
            is_decoded &= index >= 0
        if self.carried:
            carry[..., 1, :] = outputs[..., self.carried]
            is_decoded &= (np.abs(carry[..., 1, :]) <= CARRY_LIMIT).all(axis=-1)
        return np.where(is_decoded, DECODED, UNDECODABLE)

    @cached_property
    def _code_indices(self) -> list[dict[bytes, int]]:
        """For each readout, the index of each code by its bytes. The first duplicate is used."""
        numbered = (reversed(list(enumerate(readout.codebook))) for readout in self.readouts)
        return [{code.tobytes(): index for index, code in codes} for codes in numbered]

    @cached_property
    def _embedding_plan(self) -> tuple[Floats, list[_DynamicLookup]]:
        """The part [tokens, d] that all contexts share, and the lookups that remain."""
        sizes = [group.size for group in self.groups]
        constant = np.repeat([group.constant for group in self.groups], sizes, axis=0)
        dynamic_lookups = []
        for group, rows in zip(self.groups, self.group_rows, strict=True):
            members = np.arange(group.size)
            for lookup in group.lookups:
                offsets = lookup.offset + lookup.step * members
                if lookup.address is not None:
                    addresses = lookup.address + lookup.stride * members
                    dynamic_lookups.append(_DynamicLookup(rows, lookup, addresses, offsets))
                elif lookup.table == SUPPLIED:
                    dynamic_lookups.append(_DynamicLookup(rows, lookup, None, offsets))
                else:
                    constant[rows, lookup.slot] += self.tables[lookup.table][offsets]
        return constant, dynamic_lookups
