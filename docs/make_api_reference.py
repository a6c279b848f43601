"""Generate docs/api.md from the docstrings of the public API: python docs/make_api_reference.py

The source is parsed and not imported, so no optional dependency is needed.
"""

import ast
import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).parent.parent

INTRODUCTION = """\
# API reference

This page is generated from the docstrings by `docs/make_api_reference.py`. For examples, start with
[the Python API](python.md).
"""

# Each section has the names that `tmagent` exports from these subpackages and modules.
SECTIONS = {
    "Machines": ("machine", "formats"),
    "Running": ("agent", "options", "oracles"),
    "Weights and engines": ("compiler", "engines", "transformer"),
    "Proofs and grading": ("verification", "grading"),
    "Training and inspection": ("training", "view", "studies"),
    "Exports": ("export", "llama"),
    "Errors": ("errors",),
}

# Classes that public functions return, or that users implement, but that `tmagent` does not export.
OTHER_CLASSES = [
    ("tmagent.agent.inspection", "Inspection"),
    ("tmagent.verification.result", "Verification"),
    ("tmagent.training.learning", "Training"),
    ("tmagent.training.data", "Dataset"),
    ("tmagent.studies.tradeoff.rows", "TradeoffRow"),
    ("tmagent.export.lens", "Lens"),
    ("tmagent.tapes.protocol", "Tape"),
]

# Packages with exports of their own.
OTHER_PACKAGES = {
    "Controllers": "tmagent.controllers",
    "Evaluating language models": "tmagent.studies.evaluation",
}

DOCSTRING_SECTION = re.compile(r"(Args|Attributes|Returns|Yields|Raises):")


def parse_module(module):
    path = ROOT.joinpath(*module.split("."))
    candidates = path / "__init__.pyi", path / "__init__.py", path.with_suffix(".py")
    return ast.parse(next(filter(Path.exists, candidates)).read_text(encoding="utf-8"))


def list_imports(module):
    """Return the module that `module` imports each name from."""
    return {
        alias.name: f"{module}.{node.module}" if node.level else node.module
        for node in parse_module(module).body
        if isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith("tmagent"))
        for alias in node.names
    }


def find_definition(module, name):
    """Return the definition of `name`, following re-exports."""
    for node in reversed(parse_module(module).body):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == name:
            return node
    return find_definition(list_imports(module)[name], name)


def format_signature(name, function, is_method=False):
    arguments = ast.parse(f"def f({ast.unparse(function.args)}): pass").body[0].args
    for argument in ast.walk(arguments):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    if is_method:
        arguments.args.pop(0)
    return f"{name}({ast.unparse(arguments)})"


def format_docstring(node):
    """Return the docstring of `node` as Markdown paragraphs, without its doctest examples."""
    paragraphs = []
    for paragraph in (ast.get_docstring(node) or "").split("\n\n"):
        first_line, _, body = paragraph.partition("\n")
        if DOCSTRING_SECTION.fullmatch(first_line):
            title = first_line.replace("Args", "Parameters")
            entries = re.split(r"\n(?=\S)", textwrap.dedent(body))
            if first_line in ("Returns:", "Yields:"):
                paragraphs.append(f"**{title}** {' '.join(body.split())}")
            else:
                items = [
                    re.sub(r"^(\S+?):", r"`\1`:", " ".join(entry.split())) for entry in entries
                ]
                paragraphs += [f"**{title}**", "\n".join(f"- {item}" for item in items)]
        elif paragraph and not paragraph.lstrip().startswith(">>>"):
            paragraphs.append(paragraph)
    return paragraphs


def format_definition(name, node):
    if isinstance(node, ast.FunctionDef):
        return [f"### `{name}`", f"`{format_signature(name, node)}`", *format_docstring(node)]
    paragraphs = [f"### `{name}`"]
    methods = [member for member in node.body if isinstance(member, ast.FunctionDef)]
    for method in methods:
        if method.name == "__init__":
            paragraphs.append(f"`{format_signature(name, method, is_method=True)}`")
    paragraphs += format_docstring(node)
    for method in methods:
        is_public = not method.name.startswith("_") or method.name == "__call__"
        if is_public and ast.get_docstring(method):
            decorators = " ".join(map(ast.unparse, method.decorator_list))
            title = f"{name}.{method.name}"
            if "property" not in decorators:
                title = format_signature(title, method, "staticmethod" not in decorators)
            paragraphs += [f"#### `{title}`", *format_docstring(method)]
    return paragraphs


def render_reference():
    """Return the text of docs/api.md."""
    paragraphs = [INTRODUCTION.rstrip()]
    exports = list_imports("tmagent")
    subpackages = {name: module.split(".")[1] for name, module in exports.items()}
    assert set(subpackages.values()) <= {name for names in SECTIONS.values() for name in names}
    for title, names in SECTIONS.items():
        paragraphs.append(f"## {title}")
        for name in sorted(exports, key=lambda name: (name[0].isupper(), name)):
            if subpackages[name] in names:
                paragraphs += format_definition(name, find_definition("tmagent", name))
    paragraphs.append("## Returned and implemented types")
    for module, name in OTHER_CLASSES:
        heading, *body = format_definition(name, find_definition(module, name))
        paragraphs += [heading, f"In `{module}`.", *body]
    for title, package in OTHER_PACKAGES.items():
        paragraphs += [f"## {title}", f"These names are in `{package}`."]
        for name in sorted(list_imports(package), key=lambda name: (name[0].isupper(), name)):
            paragraphs += format_definition(name, find_definition(package, name))
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    (ROOT / "docs" / "api.md").write_text(render_reference(), encoding="utf-8")
