"""`Schema` and `Vocabulary` convert valid values, and name the cause of an invalid one."""

import numpy as np
import pytest

import tmagent
from tmagent import Action, InputError

SCHEMA = tmagent.compile("binary_inc").schema()
VOCABULARY = tmagent.Vocabulary(SCHEMA)
CARRY = np.zeros((2, 0))
ACTION = Action("carry", ("1",), ("L",), ("_",))


@pytest.mark.parametrize("action", [ACTION, Action(None)])
def test_put_writes_the_action_that_is_decoded(action):
    ids = SCHEMA.allocate_ids()
    SCHEMA.put(ids, action)
    assert SCHEMA.decode_action(ids) == action


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"next_state": "cary"}, r"(?s)unknown state 'cary'.*carry"),
        ({"next_state": 1}, "a state must be a string, got 1"),
        ({"write": ("2",)}, "unknown symbol '2'"),
        ({"write": (None,)}, "a symbol must be a string, got None"),
        ({"next_read": ("x",)}, "unknown symbol 'x'"),
        ({"move": ("up",)}, "unknown move 'up'"),
        ({"move": -1}, r"Action.move must have one move per tape \(1\), got -1"),
        ({"next_read": ()}, r"Action.next_read must have one symbol per tape \(1\), got \(\)"),
        ({"write": ("1", "L"), "move": ()}, "Action.write must have one symbol per tape"),
    ],
)
def test_put_rejects_an_invalid_action_and_writes_nothing(changes, message):
    ids = SCHEMA.allocate_ids()
    with pytest.raises(InputError, match=message):
        SCHEMA.put(ids, ACTION._replace(**changes))
    assert not ids.any()


@pytest.mark.parametrize(
    "convert",
    [
        SCHEMA.parts,
        SCHEMA.context,
        SCHEMA.decode_action,
        VOCABULARY.encode,
        lambda ids: SCHEMA.put(ids, ACTION),
        lambda ids: SCHEMA.embed(ids, CARRY),
        lambda ids: SCHEMA.decode(np.zeros(SCHEMA.tokens.shape[1]), ids, CARRY),
        lambda ids: VOCABULARY.decode(np.zeros(len(VOCABULARY.outputs)), ids),
    ],
)
def test_ids_of_another_shape_or_type_are_rejected(convert):
    convert(SCHEMA.allocate_ids())
    with pytest.raises(InputError, match=r"ids must have shape .*13.*, got \(22,\)"):
        convert(tmagent.compile("palindrome_two_tapes").schema().allocate_ids())
    with pytest.raises(InputError, match="array of integers, got list"):
        convert(SCHEMA.allocate_ids().tolist())


def test_a_batch_is_rejected_where_one_context_is_expected():
    with pytest.raises(InputError, match="one row of the batch"):
        SCHEMA.put(SCHEMA.allocate_ids(20), ACTION)


@pytest.mark.parametrize("value", [-1, 99])
@pytest.mark.parametrize(
    ("field", "convert"),
    [
        *((field, SCHEMA.context) for field in ("state", "rule", "read", "cells")),
        *((field, VOCABULARY.encode) for field in ("state", "rule", "read", "cells")),
        *((field, SCHEMA.decode_action) for field in ("next_state", "write", "move", "next_read")),
    ],
)
def test_an_id_out_of_range_is_rejected(field, convert, value):
    ids = SCHEMA.allocate_ids()
    SCHEMA.put(ids, ACTION)
    getattr(SCHEMA.parts(ids), field)[...] = value
    with pytest.raises(InputError, match="must be from 0 to"):
        convert(ids)


def test_vectors_of_another_shape_are_rejected():
    ids = SCHEMA.allocate_ids()
    with pytest.raises(InputError, match="last token's row"):
        SCHEMA.decode(SCHEMA.embed(ids, CARRY), ids, CARRY)
    with pytest.raises(InputError, match="logits must have shape"):
        VOCABULARY.decode(np.zeros(3), ids)
    with pytest.raises(InputError, match="carry must have shape"):
        SCHEMA.embed(ids, CARRY[0])
    with pytest.raises(InputError, match="beyond its embedding table"):
        SCHEMA.embed(ids + 99, CARRY)
