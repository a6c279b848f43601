"""The reader of JFLAP files, against a direct simulation of nested building blocks."""

import warnings
from collections import defaultdict

import pytest
from foreign_runs import FIXTURES, assert_refused, run_source
from hypothesis import given
from hypothesis import strategies as st

import tmagent
from tmagent.formats.jflap_writer import write_jflap
from tmagent.formats.load import parse

pytestmark = pytest.mark.filterwarnings("error")


def format_state(id, marks="", block=None):
    flags_xml = "<initial/>" * ("i" in marks) + "<final/>" * ("f" in marks)
    if block:
        return f'<block id="{id}" name="b"><tag>{block}</tag>{flags_xml}</block>'
    return f'<state id="{id}" name="q">{flags_xml}</state>'  # names may repeat


def format_transition(source, target, *labels):
    """Return the XML of a transition. Each label is `read;write;move`, for one tape."""
    parts = [
        f'<{tag} tape="{tape}">{text}</{tag}>'
        for tape, label in enumerate(labels, 1)
        for tag, text in zip(["read", "write", "move"], label.split(";"), strict=False)
    ]
    return f"<transition><from>{source}</from><to>{target}</to>{''.join(parts)}</transition>"


def format_block(tag, *parts):
    return "\n".join([f"<{tag}>", *parts, f"</{tag}>"])


def format_jff(*parts, tapes=1, kind="turing"):
    """Return a JFLAP file whose parts are on lines 2, 3 and so on."""
    head = f"<structure><type>{kind}</type><tapes>{tapes}</tapes>"
    return head + format_block("automaton", *parts) + "</structure>"


START = format_state(0, "i")
FINAL = format_state(1, "f")


def test_a_machine_with_no_final_state_runs_and_rejects():
    actual = run_source(format_jff(START, format_transition(0, 0, "a;b;R")), "aa")
    assert actual == ("reject", 2, "bb")


def test_a_machine_accepts_on_first_entering_a_final_state():
    text = format_jff(
        START, FINAL, format_transition(0, 1, "a;b;R"), format_transition(1, 0, "a;c;R")
    )
    assert run_source(text, "aa") == ("accept", 1, "ba")
    actual = run_source(format_jff(format_state(0, "if"), format_transition(0, 0, "a;b;R")), "a")
    assert actual == ("accept", 0, "a")


def test_an_empty_write_erases_and_only_empty_or_a_box_is_blank():
    transitions = [
        format_transition(0, 0, label) for label in ["_; ;R", " ;_;R", "a;;R", "b", "*;□;R"]
    ]
    text = format_jff(START, FINAL, *transitions, format_transition(0, 1, ";x;S"))
    assert run_source(text, "_ab* ") == ("accept", 6, " ···_x")


@pytest.mark.parametrize(("label", "steps"), [("!x", 2), ("!xa", 2), ("!", 3), ("!□", 3)])
def test_negation_also_matches_symbols_that_only_the_input_has(label, steps):
    actual = run_source(format_jff(START, format_transition(0, 0, f"{label};~;R")), "a?x")
    assert actual == ("reject", steps, "a?x")


def test_wildcards_on_five_tapes_stay_single_rules():
    text = format_jff(START, format_transition(0, 0, "a;~;R", *["~;b;R"] * 4), tapes=5)
    assert len(parse(text).rules) == 1
    assert run_source(text, "aa") == ("reject", 2, "aa", *["bb"] * 4)


def test_a_building_block_used_twice():
    assert run_source(FIXTURES["two_words.jff"], "ab$c$") == ("accept", 5, "ab·c$")


def test_a_final_block_accepts_without_being_run():
    text = format_jff(
        START,
        format_state(1, "f", "B"),
        format_transition(0, 1, "a;a;S"),
        format_block("B", format_transition(0, 0, "a"), START),
    )
    assert run_source(text, "a") == ("accept", 1, "a")


def test_a_blocks_own_wildcard_comes_before_the_transitions_that_leave_it():
    def format_file(exit_labels):
        inner = format_block("B", START, format_transition(0, 0, "a;~;R", "~;x;R"))
        return format_jff(
            format_state(0, "i", "B"), FINAL, format_transition(0, 1, *exit_labels), inner, tapes=2
        )

    assert run_source(format_file(["a;b;S", ";;S"]), "a") == ("reject", 1, "a", "x")
    assert run_source(format_file(["~;b;S", "~;;S"]), "a") == ("accept", 2, "ab", "x")
    assert_refused(format_file(["~;b;S", ";;S"]), "two different rules")


@pytest.mark.parametrize(
    ("first", "second", "accepted"),
    [
        ("a", "a", "a"),
        ("~", "a", "a"),
        ("a", "~", "abc"),
        ("!a", "b", "b"),
        ("!a", "!b", "ac"),
        ("a|~", "~|", "abc"),
    ],
)
def test_overlapping_transitions_are_choices_with_no_priority(first, second, accepted):
    transitions = (
        format_transition(0, 0, *first.split("|")),
        format_transition(0, 1, *second.split("|")),
    )
    with warnings.catch_warnings(action="ignore"):  # of what JFLAP does with wildcards
        machine = parse(format_jff(START, FINAL, *transitions, tapes=first.count("|") + 1))
        written = write_jflap(machine.extend_alphabet("abc"))
    for version in (machine, parse(written)):
        assert version.nondeterministic
        runs = {input: tmagent.run(version, input, max_steps=1, engine="numpy") for input in "abc"}
        assert "".join(input for input in runs if runs[input].verdict == "accept") == accepted


def test_a_nondeterministic_machine_writes_a_tilde_literally():
    parts = (
        START,
        FINAL,
        format_state(2),
        format_transition(0, 2, "a;~;S"),
        format_transition(0, 2, "a;b;S"),
        format_transition(2, 1, "a"),
    )
    with pytest.warns(tmagent.TmagentWarning, match="writes ~ as an ordinary symbol"):
        machine = parse(format_jff(*parts))
    assert tmagent.run(machine, "a", engine="numpy").verdict == "reject"
    assert (
        assert_refused(
            format_jff(*parts, format_transition(2, 1, "~")), "writes ~ as an ordinary"
        ).line
        == 5
    )


def test_identical_transitions_collapse():
    actual = run_source(format_jff(START, *[format_transition(0, 0, "!;~;R")] * 2), "a")
    assert actual == ("reject", 1, "a")


@pytest.mark.parametrize(
    ("text", "cause", "line"),
    [
        (format_jff(START, kind="pda"), "a pushdown automaton, not a Turing machine", 1),
        ('<structure type="turing"/>', "JFLAP 8", 1),
        ('<?xml version="1.0"?>\n<svg/>', "not a JFLAP file", 2),
        (format_jff(FINAL), "no state is marked initial", 1),
        (format_jff(START, format_state(1, "i")), "both 'q' and 'q'", 3),
        (format_jff(START, START), "id of its own", 3),
        (format_jff(START, tapes=6), "1 to 5", 1),
        (format_jff(START, format_transition(0, 0, "a,b}w;w;R")), "variables", 3),
        (format_jff(START, format_transition(0, 0, "!a", "a"), tapes=2), "only for one tape", 3),
        (format_jff(START, format_transition(0, 0, "ab")), "'ab' is not one character", 3),
        (format_jff(START, format_transition(0, 0, "a;a;N")), "'N' is not a move", 3),
        (format_jff(START, format_transition(0, 0, "a", "a")), "no tape '2'", 3),
        (format_jff(START, format_transition(0, 7, "a")), "id '7'", 3),
        (format_jff(format_state(0, "i", "B")), "lacks the building block 'B'", 2),
        (
            format_jff(format_state(0, "i", "B"), format_block("B", FINAL)),
            "has no initial state",
            2,
        ),
        (
            format_jff(format_state(0, "i", "B"), format_block("B", format_state(0, "i", "B"))),
            "contains itself",
            4,
        ),
        ("\n\n" + format_jff(START, "<cut"), "not XML", 6),
        ('<!DOCTYPE s [<!ENTITY a "aaaa">]>' + format_jff(START, "&a;"), "entities", 1),
        ('<!DOCTYPE s SYSTEM "other.dtd">' + format_jff(START), "DOCTYPE", 1),
        (format_jff(START, "<a>" * 20_000), "not XML", 4),
        (format_jff(START, "<a/>" * 1_000_000), "1,000,000 XML tags", None),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_invalid_files_are_refused_at_their_line(text, cause, line):
    assert assert_refused(text, cause).line == line


def test_building_blocks_cannot_expand_without_bound():
    def format_nested_blocks(levels, width, *transitions):
        def format_instances(level):
            return [format_state(n, "" if n else "i", f"B{level}") for n in range(width)]

        inner = [format_block(f"B{level}", *format_instances(level + 1)) for level in range(levels)]
        return format_jff(
            *format_instances(0), *transitions, *inner, format_block(f"B{levels}", START)
        )

    assert_refused(format_nested_blocks(25, 4), "200,000 states")
    assert_refused(
        format_nested_blocks(6, 4, *(format_transition(0, 0, chr(0x4E00 + n)) for n in range(200))),
        "500,000 rules",
    )
    assert_refused(format_nested_blocks(1000, 1), "32 levels")


def create_random_diagrams(random):
    """Return three diagrams, each a list of (inner diagram, transitions); state 0 is initial."""
    reads = [["~"], ["!a"], ["!□"], ["!a", "a"], ["!□", "□"], ["a"], ["b", "□"], ["a", "b"], []]
    return [
        [
            (
                random.choice([None, *range(level + 1, 3)]),
                [
                    (read, random.choice("ab□~"), random.choice("LRRS"), random.randrange(3))
                    for read in random.choice(reads)
                ],
            )
            for _ in range(3)
        ]
        for level in range(3)
    ]


def simulate_nested(diagrams, input, max_steps):
    """Run as JFLAP does: descend into initial states, then search outer blocks for a transition."""
    tape = defaultdict(lambda: "□", enumerate(input))
    head = 0
    path = [(0, 0)]
    for steps in range(max_steps + 1):
        cells = "".join(tape[cell] for cell in sorted(tape)).strip("□").replace("□", "·")
        if path == [(0, 2)]:
            return "accept", steps, cells
        while (inner := diagrams[path[-1][0]][path[-1][1]][0]) is not None:
            path.append((inner, 0))
        matching = []
        while path and not matching:
            level, id = path.pop()
            matching = [
                rest
                for read, *rest in diagrams[level][id][1]
                if (read[1] != tape[head] if read[0] == "!" else read in ("~", tape[head]))
            ]
        if not matching:
            return "reject", steps, cells
        [(write, move, target)] = matching
        tape[head] = tape[head] if write == "~" else write
        head += "LSR".index(move) - 1
        path.append((level, target))
    return "limit", max_steps, cells


@given(st.randoms(use_true_random=True), st.text("abz", max_size=6))
def test_flattened_blocks_run_like_nested_ones(random, input):
    diagrams = create_random_diagrams(random)
    parts = [[], [], []]
    for level, diagram in enumerate(diagrams):
        for id, (inner, transitions) in enumerate(diagram):
            parts[level].append(format_state(id, "i f"[id], inner and f"B{inner}"))
            parts[level] += [
                format_transition(id, target, ";".join(label)) for *label, target in transitions
            ]
    text = format_jff(*parts[0], format_block("B1", *parts[1]), format_block("B2", *parts[2]))
    assert run_source(text, input, max_steps=30) == simulate_nested(diagrams, input, 30)
