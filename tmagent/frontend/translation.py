"""Run the stages of the front end in order."""

from tmagent.errors import InputError, SourceLocation
from tmagent.frontend.backend.codegen import generate_machine
from tmagent.frontend.linker import link_blocks
from tmagent.frontend.lowering.entry_point import EntryPoint
from tmagent.frontend.lowering.functions import lower_definition
from tmagent.frontend.lowering.program import Program
from tmagent.frontend.source import find_main, list_examples, parse_module
from tmagent.machine.model import Machine
from tmagent.machine.source_map import SourceMap


def translate_program(text: str, file: str = "<text>") -> Machine:
    """Compile a Python program that defines `main(text)` to a Turing machine.

    Args:
        text: The program's source, with "\\n" as its line separator.
        file: Its path, for error messages and the machine's name.

    Raises:
        InputError: The program is invalid, outside the supported subset, or too large.
    """
    source = SourceMap(file, text)
    try:
        module = parse_module(source)
        main = find_main(module, source)
        program = Program(module, source, lower_definition)
        examples = list_examples(main)
        for example in examples:
            program.add_characters(example.input)
        entry_point = EntryPoint(program, module, main)
        blocks = link_blocks(entry_point.entry, program.static_words)
    except RecursionError:
        cause = "the program's expressions or statements are nested too deeply"
        raise InputError(cause, SourceLocation(file), "split the longest expression") from None
    entry_point.add_static_data()
    machine = generate_machine(blocks, "".join(program.characters), source, examples)
    return machine.set_source_map(source)
