"""Space-time diagrams, state diagrams, weight plots and notebook tables."""

import re
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import tmagent
from tmagent.formats.dot_writer import write_dot
from tmagent.machine.reference import Interpreter
from tmagent.view.figures import prepare_plot
from tmagent.view.inspection.matrices import draw_weights
from tmagent.view.spacetime import history as spacetime
from tmagent.view.spacetime.diagram import (
    choose_columns,
    draw_space_time,
    get_symbol_colour,
    render_pixels,
)

SPECIAL_NAMES = ['a"b', "c\\", "<b>&amp;</b>", "\\N", "node", "$\\frac$", "漢"]
SPECIAL_NAMES_MACHINE = tmagent.Machine(
    name='"]; $\\x$ <script>',
    start=SPECIAL_NAMES[0],
    rules=[
        (state, ("_",), next_state, (state,), ("R",))
        for state, next_state in pairwise(SPECIAL_NAMES)
    ],
)


@pytest.mark.parametrize(("name", "max_rows"), [("bb4", 1024), ("bb4", 16), ("next_prime", 1024)])
def test_each_row_equals_the_reference_tape_at_its_step(name, max_rows, monkeypatch):
    monkeypatch.setattr(spacetime, "MAX_ROWS", max_rows)
    oracles = {"prime": lambda query: str(int(query == "1111111"))}
    history = spacetime.record_space_time(name, engine="numpy")
    rows = history.rows
    machine = history.result.machine
    steps = history.result.steps
    assert [row.step for row in rows] == [*range(0, steps, history.interval), steps]
    assert len(rows) <= max_rows + 1 and (history.interval == 1) == (steps < max_rows)
    greys = np.linspace(0, 1, len(machine.alphabet))[:, None].repeat(3, axis=1)
    for tape in range(machine.tapes):
        reference = Interpreter(machine, None, oracles)
        columns = choose_columns(rows, tape)
        for row, line in zip(rows, render_pixels(rows, tape, columns, greys), strict=True):
            reference.run(row.step)
            cells = [reference.cells[tape].get(position, machine.blank) for position in columns]
            np.testing.assert_allclose(line, greys[list(map(machine.alphabet.index, cells))])
            assert row.heads == reference.heads


@pytest.mark.parametrize("cell_count", [3_000, 40_000, 600_000])
def test_a_wide_tape_is_bounded_and_keeps_its_mean_colour(cell_count):
    rows = spacetime.record_space_time("binary_inc", "01" * (cell_count // 2), max_steps=2).rows
    assert len(rows[0].tape_samples[0].symbols) <= spacetime.MAX_SAMPLES
    columns = choose_columns(rows, 0)
    assert len(columns) <= 1024 and columns.stop == pytest.approx(cell_count, rel=0.01)
    image = render_pixels(rows, 0, columns, np.array([[1.0, 0, 0], [0, 1, 0], [0, 0, 1]]))
    np.testing.assert_allclose(image.mean(axis=(0, 1)), [0, 0.5, 0.5], atol=0.03)


def test_labels_are_text_in_a_diagram(tmp_path):
    pytest.importorskip("matplotlib")
    draw_space_time(SPECIAL_NAMES_MACHINE, tmp_path / "run.svg")
    assert ElementTree.parse(tmp_path / "run.svg").getroot().tag.endswith("svg")


@pytest.mark.slow
def test_a_small_diagram_has_each_symbol_and_state_as_text(tmp_path):
    pytest.importorskip("matplotlib")
    draw_space_time("binary_inc", tmp_path / "run.svg", "11")
    texts = re.findall("<!-- (.*) -->", (tmp_path / "run.svg").read_text(encoding="utf-8"))
    states = [text for text in texts if text in ("right", "carry", "done")]
    assert states == ["right"] * 3 + ["carry"] * 3 + ["done"]
    cells = "".join(text for text in texts if len(text) == 1)
    assert (
        "".join(["11", "11", "_11", "11", "10", "_00", "100"]) in cells
    )  # the cell under the head is drawn first


@pytest.mark.slow
def test_a_symbol_has_one_colour_and_common_symbols_differ_in_greyscale():
    pytest.importorskip("matplotlib")
    for symbols in ("012", "abc", "01x", "ABC", "XYZ"):
        greys = sorted(np.dot(get_symbol_colour(symbol), (0.3, 0.59, 0.11)) for symbol in symbols)
        assert np.diff([*greys, 1]).min() > 0.05
    code = "from tmagent.view.spacetime.diagram import get_symbol_colour"
    code += "; print(get_symbol_colour('word'))"
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output == f"{get_symbol_colour('word')}\n"


def test_edges_are_labelled_as_in_textbooks():
    one_tape_dot, two_tape_dot = (
        write_dot(tmagent.load(name)) for name in ("binary_inc", "contains_square")
    )
    assert re.findall(r'-> s\d \[label="(.*)"', one_tape_dot) == [
        "0,1 → R",
        "_ → L",
        "1 → 0,L",
        "0,_ → 1,S",
    ]
    assert r"a → R | _ → a,R\nb → R | _ → b,R" in two_tape_dot


def test_graphviz_shows_names_literally():
    if not shutil.which("dot"):
        pytest.skip("Graphviz is not installed")
    svg = subprocess.check_output(["dot", "-Tsvg"], input=write_dot(SPECIAL_NAMES_MACHINE).encode())
    texts = {node.text for node in ElementTree.fromstring(svg).findall(".//{*}text")}
    assert texts >= {*SPECIAL_NAMES, SPECIAL_NAMES_MACHINE.name}


def test_draw_command_selects_the_format_by_suffix(cli, tmp_path):
    cli("draw", "bb2", "-o", "bb2.dot")
    assert (tmp_path / "bb2.dot").read_text(encoding="utf-8").count("→") == 4
    assert ".png" in cli("draw", "bb2", "-o", "bb2.txt", status=2).stderr


@pytest.mark.slow
def test_the_command_draws_an_oracle_machine(cli, tmp_path):
    pytest.importorskip("matplotlib")
    assert cli.json("draw", "next_prime", "--input", "11", "-o", "run.png")["oracle_calls"] == 2
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"encoding": "paper", "window": 2}])
@pytest.mark.parametrize("machine", [SPECIAL_NAMES_MACHINE, tmagent.Machine(start="q", rules=())])
def test_the_weights_are_plotted_with_named_slots(machine, options, tmp_path):
    pytest.importorskip("matplotlib")
    program = tmagent.compile(machine, **options)
    prepare_plot(tmp_path / "weights.svg")(draw_weights, program)
    svg = (tmp_path / "weights.svg").read_text(encoding="utf-8")
    assert "<!-- is_input -->" in svg and "<!-- transition.query -->" in svg


def test_notebook_html_is_escaped():
    machine = SPECIAL_NAMES_MACHINE
    for value, expected_text in (
        (machine, "<b>&amp;</b>"),
        (tmagent.compile(machine), "new.state"),
        (tmagent.run(machine), "<b>&amp;</b>"),
    ):
        text = "".join(ElementTree.fromstring(value._repr_html_()).itertext())
        assert machine.name in text and expected_text in text


@pytest.mark.slow
def test_the_readme_pictures_can_be_made(tmp_path):
    pytest.importorskip("matplotlib")
    pytest.importorskip("playwright")
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    docs = Path(__file__).parent.parent / "docs"
    subprocess.run([sys.executable, docs / "make_pictures.py", tmp_path], check=True)
    assert {path.name for path in tmp_path.iterdir()} == {"live.png", "bb5.png", "page.png"}
