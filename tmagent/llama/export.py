"""Exporting a machine as a Llama."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import override

from tmagent.compiler.program import Program
from tmagent.errors import InputError, SourceLocation, check_limit, check_range
from tmagent.files import PathLike, write_atomically
from tmagent.formats.load import load
from tmagent.llama import formats, templates
from tmagent.llama.language import Language
from tmagent.llama.lowering import Llama, lower_network
from tmagent.llama.network import NetworkBuilder
from tmagent.llama.vocabulary import Token, build_vocabulary
from tmagent.machine.model import Machine

DEFAULT_STEPS = 2_000
DEFAULT_CELLS = 256
# These keep attention scores exact integers in float32, and rotary angles accurate enough.
MAX_STEPS = 16_000
MAX_CELLS = 2_000
MAX_CONTEXT_LENGTH = 2**19
MAX_VOCABULARY_SIZE = 2**17


@dataclass(frozen=True, eq=False, repr=False)
class LlamaExport:
    """A machine as a Llama, as `to_llama` returns it.

    Attributes:
        language: The format of its prompts and replies.
        tokens: Its vocabulary.
        llama: Its dimensions and tensors.
        steps: The number of steps for which it is exact.
        cells: It is exact while every head is on the cells -`cells` to `cells`.
    """

    language: Language
    tokens: list[Token]
    llama: Llama
    steps: int
    cells: int

    @override
    def __repr__(self) -> str:
        return f"<LlamaExport {self.language.machine.name!r}: {self.format_summary()}>"

    def format_summary(self) -> str:
        """Return the model's size and limits as one line."""
        return (
            f"{self.llama.layer_count} layers of width {self.llama.width:,}, "
            f"{self.llama.parameter_count:,} weights, exact for {self.steps:,} steps "
            f"on cells -{self.cells:,} to {self.cells:,}"
        )

    def to_dict(self) -> dict[str, object]:
        """Return the model's size and limits as JSON values."""
        return {
            "machine": self.language.machine.name,
            "layers": self.llama.layer_count,
            "d_model": self.llama.width,
            "heads": self.llama.head_count,
            "parameters": self.llama.parameter_count,
            "vocabulary": len(self.tokens),
            "context_tokens": self.llama.context_length,
            "exact_for": {"steps": self.steps, "cells": self.cells},
        }

    def prompt(self, input: str | None = None) -> str:
        """Return what the chat template writes for `input`, by default the machine's own.

        The text can be edited, and sent as a plain completion.
        """
        machine = self.language.machine
        symbols, head = machine.parse_input(input)
        return (
            templates.format_prompt_prefix(self.language, self.cells, head)
            + "".join(machine.separator + symbol for symbol in symbols)
            + templates.format_prompt_suffix(self.language)
        )

    def save_hf(self, directory: PathLike) -> None:
        """Write a Hugging Face model to `directory`: config, weights, tokenizer and chat template.

        Raises:
            InputError: The directory or a file in it cannot be written.
        """
        template = templates.build_jinja_template(self.language, self.cells)
        files = formats.build_hf_files(self.llama, self.tokens, template)
        try:
            Path(directory).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            cause = f"cannot create this directory: {error.strerror}"
            raise InputError(cause, SourceLocation(str(directory))) from error
        with ExitStack() as stack:  # no file is replaced until all have been written
            for name, content in files.items():
                stack.enter_context(write_atomically(Path(directory, name))).write_bytes(content)

    def save_gguf(self, path: PathLike) -> Path:
        """Write a GGUF file to `path`, and a Modelfile for Ollama next to it.

        Returns:
            The Modelfile's path, which is `path` with the suffix `.Modelfile`.

        Raises:
            InputError: A file cannot be written, or the `gguf` extra is not installed.
        """
        path = Path(path)
        modelfile_path = path.with_suffix(".Modelfile")
        language = self.language
        template = templates.build_jinja_template(language, self.cells)
        context_length = self.llama.context_length
        modelfile = templates.build_modelfile(language, self.cells, context_length, path.name)
        with (
            write_atomically(path) as temporary_gguf,
            write_atomically(modelfile_path) as temporary_modelfile,
        ):
            name = language.machine.name
            formats.write_gguf(temporary_gguf, name, self.llama, self.tokens, template)
            temporary_modelfile.write_text(modelfile, encoding="utf-8")
        return modelfile_path


def to_llama(
    machine: Program | Machine | PathLike, *, steps: int = DEFAULT_STEPS, cells: int = DEFAULT_CELLS
) -> LlamaExport:
    """Convert a machine to a model with the standard Llama architecture.

    >>> to_llama("binary_inc", steps=100).llama.layer_count
    3

    Args:
        machine: A deterministic machine, its path or bundled name, or an unedited program.
        steps: The number of steps for which the model is exact, up to 16,000.
        cells: The model is exact on the cells -`cells` to `cells`, up to 2,000.

    Returns:
        The model, which can be saved for transformers, llama.cpp or Ollama.

    Raises:
        InputError: The machine is nondeterministic, the program's weights were edited, or the
            model would exceed a limit.
    """
    if isinstance(machine, Program):
        if machine.custom:
            raise InputError("a Llama is built from the rules, and would lose these weights' edits")
        machine = machine.machine
    hint = "`run --engine URL` takes the model through a run of any length"
    check_range("a Llama's number of steps", steps, 1, MAX_STEPS, hint)
    check_range("a Llama's number of cells", cells, 1, MAX_CELLS, hint)
    language = Language(load(machine))
    context_length = _compute_context_length(language, steps, cells)
    hint = "use fewer --steps or --cells, or a smaller machine"
    subject = "this Llama's context would have"
    check_limit(subject, context_length, "tokens", MAX_CONTEXT_LENGTH, hint)
    tokens = build_vocabulary(language, steps, cells)
    subject = "this Llama's vocabulary would have"
    check_limit(subject, len(tokens), "tokens", MAX_VOCABULARY_SIZE, hint)
    network = NetworkBuilder(language, tokens, steps, cells).build_network()
    return LlamaExport(language, tokens, lower_network(network, context_length), steps, cells)


def _compute_context_length(language: Language, max_steps: int, max_cell: int) -> int:
    """Return an upper bound on the number of tokens in a prompt and its reply."""
    machine = language.machine
    rule_tokens = (len(machine.rules) + len(machine.final_states)) * (2 + 2 * machine.tapes)
    step_tokens = (max_steps + 3) * language.tokens_per_step
    input_tokens = 2 * (max_cell + 1)  # the ruler and the symbols
    cell_count = 2 * max_cell + 1
    output_tokens = 2 * cell_count + cell_count // 8  # the latter for `hold` and `peek`
    return rule_tokens + step_tokens + input_tokens + output_tokens + 16  # for single tokens
