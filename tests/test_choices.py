"""Nondeterministic machines, against a plain search over their rules and against automata-lib."""

import itertools
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tmagent
from tmagent import Machine, Rule


def generate_machine(random, tapes=1, wildcards=False):
    symbols = ["_", "a", "b", *[None] * wildcards]

    def choose_per_tape(options):
        return tuple(random.choice(options) for _ in range(tapes))

    rules = [
        Rule(
            random.choice("pqr"),
            choose_per_tape(symbols),
            random.choice("pqrpqrYN"),
            choose_per_tape(symbols),
            choose_per_tape("LSR"),
        )
        for _ in range(random.randint(4, 14))
    ]
    fields = {"accept": ["Y"], "reject": ["N"], "symbols": ["a", "b"], "nondeterministic": True}
    return Machine(start="p", tapes=tapes, rules=rules, **fields)


def search_with_reference(machine, input, depth):
    """Return the fewest steps to acceptance, or None, and the possible first tapes then."""
    frontier = {
        (
            "p",
            (0,) * machine.tapes,
            frozenset(((0, position), symbol) for position, symbol in enumerate(input)),
        )
    }
    for steps in range(depth + 1):
        if accepted := [dict(cells) for state, _, cells in frontier if state == "Y"]:
            span = range(-depth, depth + len(input))
            return steps, {
                "".join(tape.get((0, position), "_") for position in span).strip("_")
                for tape in accepted
            }
        next_level = set()
        for state, heads, cells in frontier:
            read = [dict(cells).get(cell, "_") for cell in enumerate(heads)]
            rules = [
                rule
                for rule in machine.rules
                if rule.state == state
                and all(
                    pattern in (None, symbol)
                    for pattern, symbol in zip(rule.read, read, strict=True)
                )
            ]
            for rule in rules:
                if rule.specificity == max(other.specificity for other in rules):
                    writes = {
                        cell: symbol
                        for cell, symbol in zip(enumerate(heads), rule.write, strict=True)
                        if symbol
                    }
                    moved = tuple(
                        head + "LSR".index(move) - 1
                        for head, move in zip(heads, rule.move, strict=True)
                    )
                    next_level.add((rule.next, moved, frozenset((dict(cells) | writes).items())))
        frontier = next_level
    return None, set()


@settings(max_examples=60)
@given(st.randoms(use_true_random=True), st.integers(1, 2), st.text("ab", max_size=3))
def test_shortest_accepting_branch_is_found(random, tapes, input):
    machine = generate_machine(random, tapes, wildcards=True)
    steps, first_tapes = search_with_reference(machine, input, 5)
    result = tmagent.run(machine, input, max_steps=5, engine="numpy")
    assert len(result.tapes) == tapes
    if steps is None:
        assert result.verdict in ("reject", "limit")
        assert result.verdict == "limit" or search_with_reference(machine, input, 8)[0] is None
    else:
        assert (result.verdict, result.steps) == ("accept", steps) and result.tape in first_tapes


@pytest.mark.slow
@settings(max_examples=400)
@given(st.randoms(use_true_random=True), st.text("ab", max_size=4))
def test_verdicts_match_automata_lib(random, input):
    ntm = pytest.importorskip("automata.tm.ntm")
    machine = generate_machine(random)
    transitions = {state: {} for state in "pqrN"}
    for state, [read], target, [write], [move] in machine.rules:
        transitions[state].setdefault(read, set()).add((target, write, move.replace("S", "N")))
    reference = ntm.NTM(
        states=set("pqrYN"),
        input_symbols=set("ab"),
        tape_symbols=set("ab_"),
        transitions=transitions,
        initial_state="p",
        blank_symbol="_",
        final_states={"Y"},
    )
    result = tmagent.run(machine, input, max_steps=8)
    frontiers = itertools.takewhile(bool, reference.read_input_stepwise(input))
    states = [
        {configuration.state for configuration in frontier}
        for frontier in itertools.islice(frontiers, 9)
    ]
    accepting_depths = [steps for steps, frontier in enumerate(states) if "Y" in frontier]
    assert accepting_depths[:1] == ([result.steps] if result.verdict == "accept" else [])
    assert len(states) == 9 or result.verdict != "limit"


@pytest.mark.parametrize("engine", ["numpy", "native"])
def test_contains_square_matches_regular_expression(engine):
    for word in map("".join, itertools.product("abc", repeat=3)):
        result = tmagent.run("contains_square", f"ab{word}", engine=engine)
        assert result.engine == engine
        assert (result.verdict == "accept") == bool(re.search(r"(.+)\1", f"ab{word}"))


def test_repeating_branches_reject_and_growing_branches_reach_the_limit():
    repeating_source = (
        "nondeterministic: yes\na _ -> a _ S\na _ -> b 1 S\nb 1 -> a _ S\nb 0 -> accept 0 S"
    )
    assert tmagent.run(tmagent.parse(repeating_source)).verdict == "reject"
    growing_machine = tmagent.parse("nondeterministic: yes\na _ -> a 0 R\na _ -> a 1 R")
    result = tmagent.run(growing_machine, max_steps=6)
    assert (result.verdict, result.steps, result.loop) == ("limit", 6, None)
    with pytest.MonkeyPatch.context() as patch, pytest.warns(tmagent.TmagentWarning, match="limit"):
        patch.setattr("tmagent.agent.search.MAX_ENTRIES", 200)
        assert tmagent.run(growing_machine).verdict == "limit"


def test_edited_weights_change_the_search(tmp_path):
    program = tmagent.compile("contains_square")
    tokens = program.tensors()["rule_tokens"].copy()
    accepting_rules = program.rules["next_state"] == program.states.index("accept")
    tokens[accepting_rules, program.layout["applies"]] = 0
    tmagent.save_weights(program.edited({"rule_tokens": tokens}), tmp_path / "w.npz")
    edited = tmagent.load_weights(tmp_path / "w.npz", tmagent.load("contains_square"))
    assert [tmagent.run(source, "aa").verdict for source in (program, edited)] == [
        "accept",
        "reject",
    ]


def test_nondeterministic_header_is_required_and_written():
    with pytest.raises(tmagent.InputError, match="nondeterministic: yes"):
        tmagent.parse("a _ -> a 0 R\na _ -> a 1 R")
    machine = tmagent.load("contains_square")
    assert tmagent.parse(tmagent.write_tm(machine)) == machine


@pytest.mark.parametrize("options", [{"window": 2}, {"encoding": "paper"}, {"tape": "sqlite:x.db"}])
def test_unsupported_options_are_rejected(options):
    with pytest.raises(tmagent.InputError, match="nondeterministic machine cannot"):
        tmagent.run("contains_square", **options)


@settings(max_examples=25)
@given(st.randoms(use_true_random=True), st.integers(1, 2), st.sampled_from([1, 4]))
def test_batched_searches_equal_single_runs(random, tape_count, max_steps):
    machine = generate_machine(random, tape_count, wildcards=True)
    jobs = [(machine, input) for input in ("", "a", "b_a", "abba")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tmagent.agent.batch.many._run_single", lambda *_: pytest.fail("not batched"))
        results = tmagent.run_many(jobs, max_steps=max_steps, engine="numpy")
    for job, actual in zip(jobs, results, strict=True):
        expected = tmagent.run(*job, max_steps=max_steps, engine="numpy")
        assert actual.to_dict() | {"seconds": 0} == expected.to_dict() | {"seconds": 0}
        assert actual.tapes == expected.tapes


def test_search_too_large_for_a_batch_runs_singly(monkeypatch):
    monkeypatch.setattr("tmagent.agent.search._MAX_INTERLEAVED_ENTRIES", 10)
    machine = tmagent.parse("nondeterministic: yes\na _ -> a 0 R\na _ -> a 1 R")
    jobs = [(machine, ""), (machine, "0")]
    results = tmagent.run_many(jobs, max_steps=5, engine="numpy")
    assert [(result.verdict, result.steps) for result in results] == [("limit", 5), ("reject", 0)]


def test_search_reports_its_progress():
    machine = tmagent.parse("nondeterministic: yes\na _ -> a 0 R\na _ -> a 1 R")
    reports = []
    tmagent.run(machine, max_steps=4, on_search_progress=lambda *counts: reports.append(counts))
    assert reports == sorted(reports)
    # When it first reaches depth n, it has found the 2^(n+1) - 1 configurations of a binary tree.
    assert {(2 ** (depth + 1) - 1, depth) for depth in range(5)} <= set(reports)
