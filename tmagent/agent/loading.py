"""Compiling a machine for an input, and encoding that input as tape cells."""

import os
from collections.abc import Sequence

import numpy as np

from tmagent.compiler.cells import pack_unwritten_cell, pack_written_cell, unpack_symbol
from tmagent.compiler.encodings import EncodingName
from tmagent.compiler.program import Program, compile
from tmagent.errors import InputError
from tmagent.files import PathLike
from tmagent.formats.load import load
from tmagent.machine.model import Machine
from tmagent.tapes.protocol import Page

# A path may also be a bundled machine's name or a bbchallenge string.
MachineSource = Program | Machine | PathLike


def prepare_program(
    source: MachineSource,
    input: str | None = None,
    encoding: EncodingName | None = None,
    window: int | None = None,
) -> Program:
    """Return a program for `source` whose alphabet has every symbol of `input`.

    A `Program` that already fits is returned as it is. Custom weights are never recompiled.

    Args:
        source: A program, a machine, or anything that `tmagent.load` takes.
        input: The input text. None uses the machine's own.
        encoding: The encoding. None keeps that of a program.
        window: The window size. None keeps that of a program.

    Raises:
        InputError: `source` or `input` is invalid, or custom weights do not fit the arguments.
    """
    if not isinstance(source, Program | Machine):
        if not isinstance(source, str | os.PathLike):
            cause = f"this takes a Turing machine, not a {type(source).__name__}"
            raise InputError(cause, hint="a controller's weights are saved with save_weights")
        source = load(source)
    _check_input_text(input)
    machine = source.machine if isinstance(source, Program) else source
    input_symbols, _ = machine.parse_input(input)
    extended_machine = machine.extend_alphabet(input_symbols)
    if isinstance(source, Machine):
        return compile(extended_machine, encoding=encoding, window=window)
    encoding = encoding or source.encoding
    window = window or source.window
    if extended_machine is machine and (encoding, window) == (source.encoding, source.window):
        return source
    if not source.custom:
        return compile(
            extended_machine,
            encoding=encoding,
            window=window,
            softness=source.softness,
            rotation=source.rotation,
        )
    if extended_machine is not machine:
        symbol = extended_machine.alphabet[len(machine.alphabet)]
        hint = "list it under `symbols:` in the machine, and compile again"
        raise InputError(f"these weights have no code for the input symbol {symbol!r}", hint=hint)
    context = f"window {source.window}" if source.window else "six tokens"
    cause = f"these weights are for the {source.encoding} encoding and {context}"
    raise InputError(cause, hint="leave out --encoding and --window, or compile again with them")


def encode_input(program: Program, input: str | None) -> Page:
    """Return the first tape's cells for the text `input`. None is the machine's own input."""
    return encode_symbols(program, *program.machine.parse_input(input))


def encode_symbols(program: Program, symbols: Sequence[str], head_index: int = 0) -> Page:
    """Return the first tape's cells, placed so that `symbols[head_index]` is on cell 0."""
    packed = {symbol: pack_unwritten_cell(index) for index, symbol in enumerate(program.symbols)}
    if isinstance(symbols, str):
        # Each character is a symbol, and `translate` maps those ten times faster than a loop.
        table = {ord(symbol): cell for symbol, cell in packed.items() if len(symbol) == 1}
        code_points = np.array(symbols.translate(table)).reshape(1).view(np.uint32)
        cells = code_points[: len(symbols)].astype(np.uint16)
    else:
        cells = np.array([packed[symbol] for symbol in symbols], np.uint16)
    if head_index:
        # The network looks for input only to the right, so cells to the left count as written.
        cells[:head_index] = pack_written_cell(unpack_symbol(cells[:head_index]))
    return Page(0, -head_index, cells)


def _check_input_text(input: object) -> None:
    if not isinstance(input, str | None):
        raise InputError(f"an input is text, not {type(input).__name__}", hint=f"write '{input}'")
    try:
        (input or "").encode()
    except UnicodeEncodeError:
        raise InputError("the input is not UTF-8 text") from None
