"""Files written for JFLAP and turingmachine.io read back, and take the same steps."""

import math
from itertools import combinations
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tmagent import InputError, Machine, Rule, TmagentWarning, load, parse, run, write_tm
from tmagent.formats.jflap_writer import write_jflap
from tmagent.formats.turingmachine_io_writer import write_turingmachine_io
from tmagent.machine.reference import Interpreter

pytestmark = pytest.mark.filterwarnings("ignore:. is written out")
STATES = "q0", "true", "02", "a: [,b]", "<&'\"", "#"


def run_machine(machine, input):
    run = Interpreter(machine, input)
    return run.run(200), run.steps, run.state, run.tapes


@st.composite
def draw_machine_with_special_names(draw, tapes, moves, alphabet):
    """Draw a machine with wildcards, gaps, and names that are special in YAML or XML."""
    symbols = ["_", *draw(st.lists(st.sampled_from(alphabet), min_size=1, max_size=3, unique=True))]
    entry = st.sampled_from([*symbols, None])
    state = st.sampled_from(STATES)
    reads = st.tuples(*[st.sampled_from(symbols)] * (tapes - 1), entry) | st.just((None,) * tapes)
    actions = st.tuples(
        state | st.sampled_from(["yes", None]),
        st.tuples(*[entry] * tapes),
        st.tuples(*[st.sampled_from(moves)] * tapes),
    )
    table = draw(st.dictionaries(st.tuples(state, reads), actions, min_size=8, max_size=30))
    rules = [Rule(*condition, *action) for condition, action in table.items()]
    input = draw(st.text(symbols[1:], max_size=6))
    return Machine(start=rules[0].state, rules=rules, tapes=tapes, accept=["yes"], input=input)


@settings(max_examples=20)
@given(
    st.integers(1, 3).flatmap(
        lambda tapes: draw_machine_with_special_names(tapes, "LRS", "01 <&,*é")
    )
)
def test_jflap_gives_the_same_run(machine):
    reparsed = parse(write_jflap(machine))
    assert not reparsed.nondeterministic
    assert run_machine(reparsed, machine.input) == run_machine(machine, None)


@settings(max_examples=20)
@given(draw_machine_with_special_names(1, "LR", "01 ,'\"~#[:=y\\é"))
def test_turingmachine_io_gives_the_same_run(machine):
    assert (
        run_machine(parse(write_turingmachine_io(machine)), None)[1:]
        == run_machine(machine, None)[1:]
    )


def test_a_last_step_may_stay_where_the_site_cannot():
    machine = parse("q 1 -> q 0 R\nq _ -> accept 1 S")
    actual = run_machine(parse(write_turingmachine_io(machine)), "1")
    assert actual == ("halt", 2, "accept", [["0", "1"]])


def test_halting_becomes_what_the_name_says_or_else_accepting():
    decider = parse(write_jflap(parse("0 a a r halt-accept\n0 b b r halt-reject")))
    assert [run_machine(decider, input)[0] for input in "abc"] == ["accept", "reject", "reject"]
    assert run_machine(parse(write_jflap(load("1RB1LB_1LA1RZ"))), "")[:2] == ("accept", 6)


@pytest.mark.parametrize(
    ("write", "text", "cause"),
    [
        (write_jflap, "q 0 -> q one R", "the symbol 'one'"),
        (write_jflap, "q 0 -> q ~ R", "the symbol '~'"),
        (write_jflap, "q 0 -> q 😀 R", "the symbol"),
        (write_jflap, "stuck: accept\nq 0 -> q 0 R", "accepts where no rule"),
        (write_jflap, "q 0 -> accept 0 R\nq 1 -> halt 1 R", "tells halting from"),
        (write_jflap, "oracle: q prime\nq 0 -> q 0 R", "oracle"),
        (write_turingmachine_io, "q 0,0 -> q 0,0 R,R", "2 tapes"),
        (write_turingmachine_io, "q 0 -> q 1 S", "'q' stays in place on '0'"),
    ],
)
def test_features_that_a_format_lacks_are_refused(write, text, cause):
    with pytest.raises(InputError, match=cause):
        write(parse(text))


@pytest.mark.parametrize("count", [1, 2, 12, 13, 50])
def test_jflap_states_do_not_overlap(count):
    chain = parse("\n".join(f"q{n} 0 -> q{(n + 1) % count} 0 R" for n in range(count)))
    states = ElementTree.fromstring(write_jflap(chain)).iter("state")
    coordinates = [(float(state.findtext("x")), float(state.findtext("y"))) for state in states]
    assert len(coordinates) == count
    assert min(map(min, coordinates)) >= 50
    assert all(math.dist(*pair) >= 150 for pair in combinations(coordinates, 2))


@pytest.mark.slow
def test_convert_selects_the_format_by_suffix_and_writes_nothing_on_error(cli, tmp_path):
    for name, prefix in (("a.JFF", "<?xml"), ("a.yaml", "name: bb2\nsource code")):
        cli("convert", "bb2", "-o", name)
        assert (tmp_path / name).read_text().startswith(prefix)
    assert "3 tapes" in cli("convert", "universal", "-o", "b.yaml", status=2).stderr
    assert not (tmp_path / "b.yaml").exists()


@pytest.mark.parametrize("write", [write_tm, write_jflap, write_turingmachine_io])
@pytest.mark.parametrize("source", ["binary_inc", "1RB1LB_1LA1RZ"])
def test_writers_accept_a_bundled_name_or_a_string(write, source):
    assert write(source) == write(load(source))


@pytest.mark.parametrize(("other", "verdict"), [("halt", "reject"), ("accept", "accept")])
def test_a_branch_that_only_halts_does_not_accept_in_jflap(other, verdict):
    machine = parse(f"nondeterministic: yes\ns a -> halt b R\ns a -> {other} c R")
    for version in machine, parse(write_jflap(machine)):
        assert run(version, "a", engine="numpy").verdict == verdict


def test_nondeterminism_that_jflap_cannot_show_causes_a_warning():
    with pytest.warns(TmagentWarning, match="it is deterministic"):
        write_jflap(parse("nondeterministic: yes\ns a -> s a S\ns b -> accept b S"))
