"""Track the head of the frames tape, so that it can go from one variable straight to the next.

An offset is a number of cells to the left of the blank after the current frame. A call may return
the head to that blank, which `load` and `store` can see. Otherwise it stays where the previous one
of them left it, and this pass tells them where that is.
"""

from tmagent.frontend.ir import Block, Branch, Jump, Primitive
from tmagent.frontend.words import WORD_LENGTH


def get_tag_offset(slot_index: int) -> int:
    """Return the offset of the tag of the variable in `slot_index`."""
    return WORD_LENGTH * slot_index + 1


def add_frame_offsets(blocks: list[Block]) -> None:
    """Append the head's offset to the arguments of each `load` and `store`: None if it varies."""
    jump_targets = {target for block in blocks for target in _list_successors(block)}
    pending = [block for block in blocks if block not in jump_targets]
    entry_offsets: dict[Block, int | None] = dict.fromkeys(pending)
    while pending:
        block = pending.pop()
        offset = _list_offsets(block, entry_offsets[block])[-1]
        for target in _list_successors(block):
            if target not in entry_offsets:
                entry_offsets[target] = offset
                pending.append(target)
            elif entry_offsets[target] not in (offset, None):
                entry_offsets[target] = None
                pending.append(target)
    for block in blocks:
        offsets = _list_offsets(block, entry_offsets.get(block))
        for index, call in enumerate(block.calls):
            if isinstance(call.routine, Primitive) and call.routine.name in ("load", "store"):
                routine = Primitive(call.routine.name, (*call.routine.arguments, offsets[index]))
                block.calls[index] = call._replace(routine=routine)


def _list_successors(block: Block) -> list[Block]:
    match block.terminator:
        case Jump(target):
            return [target]
        case Branch(_, if_true, if_false):
            return [if_true, if_false]
    return []


def _list_offsets(block: Block, entry_offset: int | None) -> list[int | None]:
    """Return the offset before each call of `block`, and after the last."""
    offsets = [entry_offset]
    for call in block.calls:
        match call.routine:
            case Primitive("load", (int(slot_index), *_)):
                offsets.append(get_tag_offset(slot_index))
            case Primitive("store", (int(slot_index), *_)):
                offsets.append(get_tag_offset(slot_index + 1))
            case _:
                offsets.append(offsets[-1])
    return offsets
