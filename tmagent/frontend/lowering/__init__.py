"""Lowering: from syntax trees to the blocks of `tmagent.frontend.ir`.

`Program` holds what all functions share. One function is lowered by a chain of classes, each of
which adds one layer to the one before:

    emitter, variables, expressions, calls, loops, assignments, statements, functions

`operators`, `binding` and `intrinsics` choose or generate the routines that those layers call, and
`entry_point` is the code around `main`.
"""
