"""Chat templates that write the prompt around the user's last message, and ignore all others.

Names appear in a template only inside string literals, which JSON, Jinja and Go write alike.

Ollama applies a chat template to plain completions too. So both templates pass a message through
unchanged if it starts with the header, as the prompts of `RemoteEngine` do.
"""

import json
import re

from tmagent.llama.language import INPUT, ORACLE, Language
from tmagent.machine.model import Machine

# Sets `chat.input`. Content is a string or a list of parts. llama.cpp rewrites the messages
# according to what a template accesses: it merges a system message into the user's unless its
# content is read, and it joins parts with line feeds unless the content is indexed.
_JINJA_LAST_MESSAGE = """\
{% set chat = namespace(text="", input="", head=0, has_long_symbol=false) -%}
{% for message in messages -%}
{% set chat.text = "" -%}
{% if message.content and message.content[0] is mapping -%}
{% for part in message.content if part.type == "text" -%}
{% set chat.text = chat.text + part.text -%}
{% endfor -%}
{% elif message.content -%}
{% set chat.text = chat.text + message.content -%}
{% endif -%}
{% if message.role == "user" %}{% set chat.input = chat.text %}{% endif -%}
{% endfor -%}
"""
_JINJA_SPLIT_WORDS = r"""{% set words = chat.input.replace("\n", " ").replace("\r", " ")
    .replace("\t", " ").split(" ") | select("ne", "") | list -%}
"""

_GO_LAST_MESSAGE = (
    '{{ $input := "" }}{{ range .Messages }}{{ if eq .Role "user" }}{{ $input = .Content }}'
    "{{ end }}{{ end }}"
)
# Go templates have no trim function. This keeps the text up to the last byte above the space.
_GO_TRIM_END = (
    '{{ $text := $input }}{{ $input = "" }}{{ range $i := len $text }}'
    "{{ if gt (index $text $i) 32 }}"
    "{{ $input = print (slice $text 0 $i) (slice (slice $text $i) 0 1) }}{{ end }}{{ end }}"
)


def format_prompt_prefix(language: Language, max_cell: int, head: int = 0) -> str:
    """Return the text before an input whose symbol at the index `head` is in cell 0."""
    cells = range(-head, max_cell + 1 - head)
    ruler = "".join(language.format_field("cell", cell, 0) for cell in cells)
    return language.format_rules() + ruler + INPUT


def format_prompt_suffix(language: Language) -> str:
    """Return the text after the input. For a machine with oracles, it makes the model refuse."""
    machine = language.machine
    return language.format_start(machine.start) + (ORACLE if machine.queries else "")


def build_jinja_template(language: Language, max_cell: int) -> str:
    """Return the template for transformers, llama.cpp and vLLM, with a ruler to `max_cell`."""
    machine = language.machine
    cell_prefix = _emit_text(language.format_field("cell", "", 0))
    return "".join(
        [
            _JINJA_LAST_MESSAGE,
            f"{{% if chat.input.startswith({_format_literal(language.header)}) %}}",
            "{{ chat.input }}{% else %}",
            _build_head_search(machine) if machine.input_style == "morphett" else "",
            _emit_text(language.format_rules()),
            f"{{% for cell in range({max_cell + 1}) %}}",
            cell_prefix + "{{ cell - chat.head }}{% endfor %}",
            _emit_text(INPUT),
            _build_input_expression(machine),
            _emit_text(format_prompt_suffix(language)),
            "{% endif %}",
        ]
    )


def build_modelfile(language: Language, max_cell: int, context_length: int, gguf_name: str) -> str:
    """Return Ollama's Modelfile for `gguf_name`. Version 0.24 does not read a GGUF's template."""
    machine = language.machine
    has_space_symbol = any(map(str.isspace, machine.alphabet)) or machine.input_style == "morphett"
    header = language.header
    template = "".join(
        [
            _GO_LAST_MESSAGE,
            f'{{{{ if eq (printf "%.{len(header)}s" $input) "{header}" }}}}',
            "{{ $input }}{{ else }}",
            "" if has_space_symbol else _GO_TRIM_END,
            _emit_text(format_prompt_prefix(language, max_cell)),
            "{{ if $input }} {{ end }}" if machine.separator else "",
            "{{ $input }}",
            _emit_text(format_prompt_suffix(language)),
            "{{ end }}",
        ]
    )
    return (
        f'FROM "./{gguf_name}"\n'
        f"PARAMETER num_ctx {context_length}\n"
        "PARAMETER num_thread 1\n"
        "# If a smaller context overflows, the header is dropped first, and the model says so.\n"
        "PARAMETER num_keep 0\n"
        f'TEMPLATE """{template}"""\n'
    )


def _build_head_search(machine: Machine) -> str:
    """Return Jinja that sets `chat.head` to the index of the * in a Morphett input."""
    # llama.cpp measures a string in bytes, so each symbol is first replaced by one byte.
    multibyte_symbols = (symbol for symbol in machine.alphabet if not symbol.isascii())
    replacements = "".join(
        f'.replace({_format_literal(symbol)}, "_")' for symbol in multibyte_symbols
    )
    index = f'chat.input.split("*")[0]{replacements} | length'
    return f'{{% if "*" in chat.input %}}{{% set chat.head = {index} %}}{{% endif %}}'


def _build_input_expression(machine: Machine) -> str:
    """Return Jinja that writes `chat.input` as symbol tokens, as `Machine.parse_input` reads it."""
    if machine.input_style == "morphett":
        return (
            f'{{{{ chat.input.replace("*", "").replace(" ", {_format_literal(machine.blank)}) }}}}'
        )
    if not machine.separator:
        has_space_symbol = any(map(str.isspace, machine.alphabet))
        return "{{ chat.input }}" if has_space_symbol else "{{ chat.input | trim }}"
    # Each symbol's token starts with a space. Where a long symbol touches another symbol, the word
    # matches no token, and the model reports an unknown symbol instead of guessing a boundary.
    long_symbols = [
        _build_string_expression(symbol) for symbol in machine.alphabet if len(symbol) > 1
    ]
    characters = sorted(symbol for symbol in machine.alphabet if len(symbol) == 1)
    space_is_symbol = " " in machine.alphabet[1:]
    text = "chat.input" if space_is_symbol else 'words | join("")'
    replacements = "".join(
        f".replace({_format_literal(character)}, {_format_literal(' ' + character)})"
        for character in characters
        if character == " " or not character.isspace()
    )
    may_be_characters = "true" if space_is_symbol else "words | length == 1"
    return (
        _JINJA_SPLIT_WORDS
        + f'{{% set joined = words | join("") %}}{{% for symbol in [{", ".join(long_symbols)}] %}}'
        + "{% if symbol in joined %}{% set chat.has_long_symbol = true %}{% endif %}{% endfor %}"
        + f"{{% if {may_be_characters} and not chat.has_long_symbol %}}"
        + f"{{{{ ({text}){replacements} }}}}"
        + "{% else %}{% for word in words %} {{ word }}{% endfor %}{% endif %}"
    )


def _split_at_markers(text: str) -> list[str]:
    """Split `text` after each < or [. Servers infer a model's family from markers like <think>."""
    return re.split(r"(?<=[<\[])", text)


def _emit_text(text: str) -> str:
    """Return Jinja or Go template code that outputs `text`."""
    return "".join(f"{{{{ {_format_literal(part)} }}}}" for part in _split_at_markers(text))


def _build_string_expression(text: str) -> str:
    """Return a Jinja expression whose value is `text`."""
    return " + ".join(map(_format_literal, _split_at_markers(text)))


def _format_literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
