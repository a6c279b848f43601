"""Six-token contexts as token ids, and steps as logits, for tools that expect a language model."""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from tmagent.compiler.cells import is_written, pack_unwritten_cell, pack_written_cell, unpack_symbol
from tmagent.compiler.rules import MAX_TOKEN_ELEMENTS
from tmagent.compiler.schema import Schema
from tmagent.errors import InputError, check_limit, check_range
from tmagent.machine.model import Rule
from tmagent.transformer.frame import Ids
from tmagent.transformer.model import Floats


class _TokenField(NamedTuple):
    """One id that a token depends on. Ids that have the same embedding are one choice."""

    address: int
    choice_names: Sequence[str]
    id_by_choice: Ids
    choice_by_id: Ids


class Vocabulary:
    """The tokens and logits of a language model that takes a machine's steps.

    Each of the six positions has its own tokens. Tape positions count from the head's cell.

    Args:
        schema: The schema of a program that has no window.

    Attributes:
        tokens: The name of each token.
        outputs: The name of each logit.
        fields: The logits that compete for each field of a step.
        rotation: The matrix [d, d] from the layout's basis to the model's.

    Raises:
        InputError: The program has a window, or the vocabulary would be too large.
    """

    def __init__(self, schema: Schema) -> None:
        if schema.policy != "six":
            hint = "compile without a window, or export to ONNX"
            raise InputError("only the six-token context has a token vocabulary", hint=hint)
        self._schema = schema
        self._fields_by_role = _build_token_fields(schema)
        self._shapes = [
            [len(field.choice_names) for field in fields]
            for fields in self._fields_by_role.values()
        ]
        token_counts = [math.prod(shape) for shape in self._shapes]
        width = schema.tokens.shape[1]
        limit = MAX_TOKEN_ELEMENTS // width
        hint = "export to ONNX, which takes vectors"
        check_limit("the vocabulary would have", sum(token_counts), "tokens this wide", limit, hint)
        self._first_tokens = np.cumsum([0, *token_counts[:-1]])
        self.tokens = [
            " ".join([role, *choice_names])
            for role, fields in self._fields_by_role.items()
            for choice_names in product(*(field.choice_names for field in fields))
        ]
        self.rotation = schema.network.to_model_basis(np.eye(width, dtype=schema.tokens.dtype))
        self.outputs: list[str] = []
        self.fields: dict[str, slice] = {}
        for name, _, values in schema.fields:
            self.fields[name] = slice(len(self.outputs), len(self.outputs) + len(values))
            self.outputs += [f"{name} {value}" for value in values]

    def encode(self, ids: Ids) -> Ids:
        """Return the tokens [..., 6] of the contexts in `ids` [..., addresses].

        Raises:
            InputError: `ids` has the wrong shape, or an id is out of range.
        """
        self._schema.check_ids(ids)
        tokens = np.zeros((*ids.shape[:-1], len(self._fields_by_role)), np.int64)
        for position, (role, fields) in enumerate(self._fields_by_role.items()):
            for field in fields:
                values = ids[..., field.address]
                name = f"ids[{field.address}], of the {role} token,"
                for value in (values.min(initial=0), values.max(initial=0)):
                    check_range(name, int(value), 0, len(field.choice_by_id) - 1)
                tokens[..., position] *= len(field.choice_names)
                tokens[..., position] += field.choice_by_id[values]
        return np.asarray(tokens + self._first_tokens)

    def decode(self, logits: Floats, ids: Ids) -> Ids:
        """Write the value with the highest logit in each field to `ids`.

        Args:
            logits: The logits [..., outputs] at the last position.
            ids: The ids [..., addresses].

        Returns:
            A status for each context: 0, or 1 if a logit is not finite.

        Raises:
            InputError: An array has the wrong shape.
        """
        self._schema.check_ids(ids)
        logits = np.asarray(logits)
        expected_shape = *ids.shape[:-1], len(self.outputs)
        if logits.shape != expected_shape:
            cause = f"logits must have shape {expected_shape}, got {logits.shape}"
            raise InputError(cause, hint="pass the logits at the last position of each context")
        for name, address, _ in self._schema.fields:
            ids[..., address] = logits[..., self.fields[name]].argmax(axis=-1)
        return np.asarray(~np.isfinite(logits).all(axis=-1), np.int64)

    def build_embedding(self) -> Floats:
        """Return the embedding matrix [tokens, d]."""
        schema = self._schema
        origin_code = schema.network.position_codes[schema.network.encoding.origin]
        carry = np.resize(origin_code, (2, len(schema.frame.carried)))
        blocks = []
        for position, fields in enumerate(self._fields_by_role.values()):
            shape = self._shapes[position]
            ids = schema.allocate_ids(math.prod(shape))
            schema.parts(ids).start[:] = -1
            for field, choices in zip(fields, np.indices(shape), strict=True):
                ids[:, field.address] = field.id_by_choice[choices.ravel()]
            blocks.append(schema.embed(ids, carry)[:, position].copy())
        return np.vstack(blocks)

    def build_unembedding(self) -> Floats:
        """Return the unembedding matrix [d, outputs].

        A logit is value·code − |code|²/2, so the nearest code wins. `is_next` supplies the bias.
        """
        model = self._schema.network.model
        matrix = np.zeros((model.layout.width, len(self.outputs)), model.dtype)
        for readout in self._schema.frame.readouts:
            columns = self.fields[readout.name]
            matrix[readout.slot, columns] = readout.codebook.T
            matrix[model.layout["is_next"], columns] = -(readout.codebook**2).sum(axis=1) / 2
        return self._schema.network.to_model_basis(matrix.T).T


def _build_token_fields(schema: Schema) -> dict[str, list[_TokenField]]:
    """Return the ids that each of the six tokens depends on, by the token's role."""
    addresses = schema.addresses
    symbols = schema.symbols
    symbol_ids = np.arange(len(symbols))
    cells = np.arange(2 * len(symbols))

    def build_plain_field(address: Ids, names: Sequence[str]) -> _TokenField:
        return _TokenField(int(address), names, np.arange(len(names)), np.arange(len(names)))

    def build_cell_fields(first_address: int, *other_addresses: int) -> list[_TokenField]:
        # A token shows whether a cell is written only for the first tape.
        written_cells = pack_written_cell(symbol_ids)
        first_field = _TokenField(
            first_address,
            choice_names=[*symbols, "(unwritten)"],
            id_by_choice=np.append(written_cells, 0),
            choice_by_id=np.where(is_written(cells), unpack_symbol(cells), len(symbols)),
        )
        other_fields = [
            _TokenField(address, symbols, written_cells, unpack_symbol(cells))
            for address in other_addresses
        ]
        return [first_field, *other_fields]

    input_field = _TokenField(
        addresses.cells[0, -1],
        choice_names=symbols,
        id_by_choice=pack_unwritten_cell(symbol_ids),
        choice_by_id=np.where(is_written(cells), 0, unpack_symbol(cells)),
    )
    conditions = [_format_condition(schema.decode_rule(row)) for row in range(len(schema.tokens))]
    read_fields = [build_plain_field(address, symbols) for address in addresses.read]
    return {
        "input": [input_field],
        "rule": [build_plain_field(addresses.rule, conditions)],
        "left": build_cell_fields(*addresses.cells[:, 0]),
        "right": build_cell_fields(*addresses.cells[:, -1]),
        "current": [build_plain_field(addresses.state, schema.states), *read_fields],
        "next": [],
    }


def _format_condition(rule: Rule | None) -> str:
    if rule is None:
        return "(none)"
    return " ".join([rule.state, *("*" if symbol is None else symbol for symbol in rule.read)])
