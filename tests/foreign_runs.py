"""Running other simulators' files in tests."""

import warnings
from pathlib import Path

import pytest

from tmagent.errors import InputError
from tmagent.formats.load import parse
from tmagent.formats.tm_writer import write_tm
from tmagent.machine.reference import Interpreter

FIXTURES = {
    path.name: path.read_text("utf-8") for path in Path(__file__).with_name("foreign").iterdir()
}


def run_source(text, input=None, format=None, max_steps=100):
    """Return the verdict, steps and tapes (inner blanks as ·), which conversion must keep."""
    machine = parse(text, format)
    with warnings.catch_warnings(action="ignore"):  # .tm has warnings of its own
        converted = parse(write_tm(machine))
    outcomes = set()
    for version in (machine, converted):
        run = Interpreter(version, input)
        verdict = run.run(max_steps)
        outcomes.add(
            (verdict, run.steps, *("".join(symbol or "·" for symbol in tape) for tape in run.tapes))
        )
    assert len(outcomes) == 1
    return outcomes.pop()


def assert_refused(text, cause, format=None):
    """Return the location of the error, whose message must match `cause`."""
    with pytest.raises(InputError, match=cause) as caught:
        parse(text, format)
    return caught.value.place
