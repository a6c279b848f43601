"""Find the blocks that a program can reach, so that only those become rules.

The analysis tracks which tags reachable code creates. A branch on a tag that nothing creates is
dead, so a program without dictionaries links none of the library's code for them.
"""

from collections import defaultdict
from typing import cast

from tmagent.frontend.ir import Block, Branch, Function, Jump, Routine, Switch, TailCall
from tmagent.frontend.words import Tag, Word

# Primitives create these tags without naming them in their arguments.
_IMPLICIT_TAGS = (Tag.NATURAL, Tag.NEGATIVE, Tag.CHARACTER, Tag.CURSOR, Tag.MISSING)
_TAG_TESTS = ("has_tag", "pop_has_tag", "second_has_tag")


def link_blocks(entry: Block, static_words: list[Word]) -> list[Block]:
    """Return the blocks reachable from `entry`, with dead branches replaced by jumps.

    Functions are lowered as they are reached, which may append to `static_words`.
    """
    return _Linker(static_words).link(entry)


def _get_tested_tags(branch: Branch) -> tuple[Tag, ...] | None:
    """Return the tags that `branch` tests for, or None if it has another predicate."""
    routine = branch.call.routine
    if isinstance(routine, Function) or routine.name not in _TAG_TESTS:
        return None
    return cast(tuple[Tag, ...], routine.arguments)


class _Linker:
    def __init__(self, static_words: list[Word]) -> None:
        self._static_words = static_words
        self._reached: dict[Block, None] = {}  # an ordered set
        self._pending: list[Block] = []
        self._routines: set[Routine] = set()
        self._live_tags = set(_IMPLICIT_TAGS)
        self._blocks_by_dead_tag: dict[Tag, list[Block]] = defaultdict(list)
        self._live_codes: dict[int, None] = {}
        self._switches: list[Switch] = []

    def link(self, entry: Block) -> list[Block]:
        self._pending.append(entry)
        while self._pending:
            while self._pending:
                block = self._pending.pop()
                if block not in self._reached:
                    self._reached[block] = None
                    self._visit_block(block)
            for word in self._static_words:
                self._add_tag(word.tag)
        for block in self._reached:
            self._remove_dead_branch(block)
        return list(self._reached)

    def _visit_block(self, block: Block) -> None:
        calls = block.calls
        if isinstance(block.terminator, Branch):
            calls = [*calls, block.terminator.call]
        for call in calls:
            self._visit_routine(call.routine)
            if call.landing_pad:
                self._pending.append(call.landing_pad)
        match block.terminator:
            case Jump(target):
                self._pending.append(target)
            case TailCall(routine):
                self._visit_routine(routine)
            case Branch() as branch:
                self._pending.append(branch.if_false)
                if self._is_dead(branch):
                    for tag in _get_tested_tags(branch) or ():
                        self._blocks_by_dead_tag[tag].append(branch.if_true)
                else:
                    self._pending.append(branch.if_true)
            case Switch() as switch:
                self._switches.append(switch)
                for code in self._live_codes:
                    self._add_case(switch, code)

    def _visit_routine(self, routine: Routine) -> None:
        if routine in self._routines:
            return
        self._routines.add(routine)
        if isinstance(routine, Function):
            self._pending.append(routine.entry)
            return
        for argument in routine.arguments:
            if isinstance(argument, Function):
                self._visit_routine(argument)
            elif isinstance(argument, Word):
                self._add_word(argument)
            elif isinstance(argument, Tag) and routine.name == "set_tag":
                self._add_tag(argument)

    def _add_word(self, word: Word) -> None:
        self._add_tag(word.tag)
        if word.tag == Tag.CODE:
            self._live_codes[word.payload] = None
            for switch in self._switches:
                self._add_case(switch, word.payload)

    def _add_tag(self, tag: Tag) -> None:
        self._live_tags.add(tag)
        self._pending += self._blocks_by_dead_tag.pop(tag, ())

    def _add_case(self, switch: Switch, code: int) -> None:
        if code not in switch.cases and (block := switch.find_case(code)):
            switch.cases[code] = block
            self._pending.append(block)

    def _is_dead(self, branch: Branch) -> bool:
        tags = _get_tested_tags(branch)
        return tags is not None and self._live_tags.isdisjoint(tags)

    def _remove_dead_branch(self, block: Block) -> None:
        branch = block.terminator
        if not isinstance(branch, Branch) or not self._is_dead(branch):
            return
        block.terminator = Jump(branch.if_false)
        if branch.call.routine.name == "pop_has_tag":
            last_call = block.calls[-1] if block.calls else None
            if last_call and last_call.routine.name == "load" and not last_call.line:
                block.calls.pop()  # the library never loads an unbound variable
            else:
                block.calls.append(branch.call)
