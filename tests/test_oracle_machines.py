"""What machines send to oracles, and what happens to a run whose oracle misbehaves."""

import sys

import pytest

import tmagent

EQUAL_SOURCE = """
oracle: ask equal
symbols: 0 1 '#' {}
go  * -> ask    * S
ask 1 -> accept * S
ask 0 -> reject * S
"""


@pytest.mark.parametrize(
    ("symbols", "input", "verdict"),
    [
        ("", "10#10", "accept"),
        ("END", "1 0 # 1 0", "accept"),
        ("END", "1 0 # 1 1", "reject"),
        ("END", "END 1 # END 1", "accept"),
        ("10", "1 0 # 10", "reject"),
    ],
)
def test_long_symbols_do_not_change_builtin_answer(symbols, input, verdict):
    assert tmagent.run(tmagent.parse(EQUAL_SOURCE.format(symbols)), input).verdict == verdict


def test_long_symbols_do_not_change_machine_answer():
    caller = tmagent.parse(EQUAL_SOURCE.format("END a b"))
    oracles = {"equal": "machine:palindrome"}
    verdicts = [tmagent.run(caller, text, oracles=oracles).verdict for text in ("a b a", "a b")]
    assert verdicts == ["accept", "reject"]
    adder = tmagent.parse("oracle: ask f\nsymbols: END 0\ngo 1 -> ask 1 S\nask * -> halt * S")
    assert tmagent.run(adder, "1 1", oracles={"f": "machine:1RZ1RA"}).tape == "111"
    assert tmagent.run(adder.extend_alphabet("#"), "1 # 1", oracles={"f": "add"}).tape == "10"


def test_run_with_extra_oracle_output_is_not_resumed(tmp_path):
    script = "import sys, time\nfor _ in sys.stdin: print(1, flush=True); time.sleep(.05); print(0)"
    (tmp_path / "echo.py").write_text(script)
    url = f"sqlite:{tmp_path}/r.db"
    oracles = {"equal": f"cmd:{sys.executable} {tmp_path}/echo.py"}
    with pytest.raises(tmagent.OracleError):
        tmagent.run(tmagent.parse(EQUAL_SOURCE.format("")), "1", tape=url, oracles=oracles)
    with pytest.raises(tmagent.OracleError, match="extra line"):
        tmagent.resume(url, oracles=oracles)


def test_ambiguous_answer_is_an_oracle_error():
    machine = tmagent.parse(EQUAL_SOURCE.format("10"))
    with pytest.raises(tmagent.OracleError, match=r"'equal' failed on query '1'.*ambiguous"):
        tmagent.run(machine, "1", oracles={"equal": lambda _: "110"})
