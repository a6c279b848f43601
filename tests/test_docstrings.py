"""Every example in a docstring runs, and gives what it shows."""

import doctest
import importlib
from pathlib import Path

import pytest

import tmagent

ROOT = Path(tmagent.__file__).parents[1]
MODULES = [
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for file in sorted((ROOT / "tmagent").rglob("*.py"))
    if ">>> " in file.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("name", MODULES)
def test_docstring_examples_give_their_output(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    try:
        module = importlib.import_module(name)
    except tmagent.InputError as error:
        pytest.skip(error.cause)  # it needs an extra
    failure_count, example_count = doctest.testmod(module, extraglobs={"tmagent": tmagent})
    assert example_count and not failure_count
