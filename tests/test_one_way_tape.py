"""One-way tapes, in each notation, against an independent simulator."""

from itertools import product
from random import Random

import pytest
import textbook_simulator as textbook
from textbook_simulator import BLANK, simulate

import tmagent
from tmagent.errors import InputError
from tmagent.formats.load import load, parse
from tmagent.machine.reference import Interpreter

pytestmark = pytest.mark.filterwarnings("ignore:.*cannot be reached")


def format_arrow_rules(delta):
    return "\n".join(f"{' '.join(key)} → {' '.join(action)}" for key, action in delta.items())


def format_equations(delta):
    return "\n".join(
        f"δ({', '.join(key)}) = ({', '.join(action)})" for key, action in delta.items()
    )


def format_table(delta):
    symbols = list(dict.fromkeys(symbol for _, symbol in delta))
    rows = [["State", *symbols]]
    for state in dict.fromkeys(state for state, _ in delta):
        actions = [delta.get((state, symbol)) for symbol in symbols]
        rows.append([state, *(f"({', '.join(action)})" if action else "—" for action in actions)])
    return "\n".join(map("  ".join, rows))


def record_agent(machine, text, max_steps=5000):
    """Return what `simulate` does, with every step taken by the compiled weights."""
    history = []
    with tmagent.start(machine, text, engine="numpy", max_steps=max_steps) as agent:
        while True:
            if len(history) == agent.steps:
                tape = agent.cells(0, 0, len(text) + agent.steps + 1)
                history.append((agent.state, agent.heads[0], "".join(tape).rstrip(BLANK)))
            if agent.verdict:
                assert len(agent.result().tapes) == 1
                return agent.verdict, history
            agent.advance(1)


def record_interpreter(machine, text, max_steps=5000):
    run = Interpreter(machine, text)
    history = []
    while True:
        tape = "".join(symbol for _, symbol in sorted(run.cells[0].items()))
        history.append((run.state, run.heads[0], tape.rstrip(BLANK)))
        if run.steps == max_steps or not run.step():
            return run.verdict or "limit", history


def list_words(alphabet, max_length):
    lengths = range(max_length + 1)
    return ["".join(word) for length in lengths for word in product(alphabet, repeat=length)]


def has_equal_halves(word):
    return word.count("#") == 1 and len(set(word.split("#"))) == 1


def has_distinct_elements(word):
    before, *elements = word.split("#")
    return not before and len(set(elements)) == len(elements)


LANGUAGES = {
    "power_of_two": (list_words("0", 17), lambda word: len(word).bit_count() == 1, "0000"),
    "equal_words": (list_words("01#", 5), has_equal_halves, "01#01"),
    "distinct_elements": (list_words("01#", 5), has_distinct_elements, "#0#01#1"),
}


@pytest.mark.parametrize("format_rules", [format_arrow_rules, format_equations, format_table])
@pytest.mark.parametrize("name", LANGUAGES)
def test_textbook_machines_agree_step_for_step(name, format_rules):
    words, is_member, example = LANGUAGES[name]
    delta = getattr(textbook, name.upper())
    machine = parse(f"left-end: stay\n{format_rules(delta)}")
    assert record_agent(machine, example) == simulate(delta, "q1", example, "stay")
    lowered = tmagent.compile(machine).machine
    for word in words:
        expected = simulate(delta, "q1", word, "stay")
        assert expected[0] == ("accept" if is_member(word) else "reject")
        assert record_interpreter(lowered, word) == expected


@pytest.mark.parametrize("name", LANGUAGES)
def test_bundled_textbook_machines_decide_their_languages(name):
    words, is_member, _ = LANGUAGES[name]
    machine = tmagent.compile(name).machine
    accepted_words = [word for word in words if Interpreter(machine, word).run(5000) == "accept"]
    assert accepted_words == list(filter(is_member, words))


@pytest.mark.parametrize("left_end", ["stay", "reject"])
def test_random_machines_agree_step_for_step(left_end):
    for seed in range(60):
        random = Random(seed)
        states = ["q0", "q1", "q2"]
        targets = states[seed % 2 :] * 5 + ["qaccept"]  # half never re-enter the start state
        delta = {
            key: (random.choice(targets), random.choice(f"ab{BLANK}"), random.choice("LLRRS"))
            for key in product(states, f"ab{BLANK}")
        }
        machine = parse(f"left-end: {left_end}\naccept: qaccept\n{format_equations(delta)}")
        text = "".join(random.choices("ab", k=seed % 4))
        record = record_agent if seed < 6 else record_interpreter
        assert record(machine, text, 25) == simulate(delta, "q0", text, left_end, 25)


def test_each_tape_has_its_own_left_end_and_wildcards_keep_their_priority():
    rules = "q a,* -> q *,x R,L\nq *,* -> p *,* L,R\np *,_ -> accept *,y L,L"
    result = tmagent.run(parse(f"left-end: stay\n{rules}"), "aa", engine="numpy")
    assert (result.verdict, result.steps) == ("accept", 4)
    assert result.tapes == [["a", "a"], ["x", "y"]]


def test_moving_off_the_left_end_rejects_in_a_machine_that_otherwise_halts():
    machine = parse("left-end: reject\nq a -> q b L\nq b -> halt b R")
    run = Interpreter(machine, "a")
    assert (run.run(9), run.state, run.tapes[0]) == ("reject", "left_end", ["a"])
    assert Interpreter(machine, "c").run(9) == "halt"


@pytest.mark.parametrize(("left_end", "verdict"), [("stay", "accept"), ("reject", "reject")])
def test_nondeterministic_branches_meet_the_left_end(left_end, verdict):
    machine = parse("δ(q, a) = {(p, b, L), (p, c, R)}\nδ(p, b) = (qaccept, b, R)")
    result = tmagent.run(machine.replace(left_end=left_end), "a", engine="numpy")
    assert (result.verdict, len(result.tapes)) == (verdict, 1)


def test_weight_files_and_written_files_keep_the_left_end(tmp_path):
    machine = parse("left-end: stay\nq a -> p b L\np b -> accept c R")
    assert parse(tmagent.write_tm(machine)) == machine
    tmagent.save_weights(machine, tmp_path / "w.npz")
    for source in (tmagent.load_weights(tmp_path / "w.npz"), parse(tmagent.write_jflap(machine))):
        result = tmagent.run(source, "a", engine="numpy")
        assert (result.verdict, result.steps, result.tape) == ("accept", 2, "c")
    with pytest.raises(InputError, match="number of tapes"):
        tmagent.load_weights(tmp_path / "w.npz", machine.replace(left_end=None))


def test_features_unsupported_on_a_one_way_tape_are_refused():
    with pytest.raises(InputError, match="cannot call an oracle"):
        load("next_prime").replace(left_end="stay")
    with pytest.raises(InputError, match="starts on the first cell"):
        parse("0 a a l halt").replace(left_end="stay").parse_input("a*a")
