"""`draw -o F.html`, in headless Chromium, against the numpy engine."""

import shutil
from itertools import combinations, pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import machines

import tmagent
from tmagent.compiler.trained import TRAINED
from tmagent.errors import InputError
from tmagent.export.html.diagram import build_diagram
from tmagent.export.html.listing import build_listing
from tmagent.export.html.page import write_page

HOSTILE_NAMES = ["</script>", "<!--<script>", '"&amp;', "\\", "$data", "漢😀", "<img/src=x>"]
DESKTOP, PHONE, SMALL_PHONE = (1280, 800), (390, 720), (360, 600)

# Loads an input, waits for any search, and lists the configurations of the run.
RECORD_RUN = """async (text) => {
    controller.loadInput(text);
    while (!controller.run) await new Promise((resolve) => setTimeout(resolve));
    const { run } = controller;
    const configurations = [run.current];
    while (run.takeStep()) configurations.push(run.current);
    return {
        verdict: run.getVerdict(),
        steps: configurations.map(({ state, tapes }) => [
            machine.stateLabels[state], tapes.map(({ head }) => head),
        ]),
        tapes: run.current.tapes.slice(0, machine.visibleTapeCount).map(formatTape),
    };
}"""
GET_BOXES = "(elements) => elements.map((element) => element.getBoundingClientRect().toJSON())"


@pytest.fixture(scope="module")
def tab():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        flags = ["--disable-background-networking", "--disable-component-update"]
        browser = driver.chromium.launch(executable_path=chromium, args=flags)
        tab = browser.new_page(offline=True, reduced_motion="reduce")
        errors = []
        tab.on("pageerror", errors.append)
        tab.on("console", errors.append)  # where a blocked request is reported
        tab.on("request", lambda request: request.url.startswith("file:") or errors.append(request))
        yield tab
        browser.close()
    assert not errors


@pytest.fixture(scope="module")
def open_page(tab, tmp_path_factory):
    def open_page(source, *arguments, size=DESKTOP):
        path = tmp_path_factory.mktemp("page") / "machine.html"
        path.write_text(write_page(source, *arguments), encoding="utf-8")
        tab.set_viewport_size({"width": size[0], "height": size[1]})
        tab.goto(path.as_uri())
        return tab

    return open_page


def assert_same_run(page, source, text, max_steps=0):
    agent = tmagent.start(source, text, engine="numpy", max_steps=max_steps)
    steps = [[agent.state, agent.heads]] + [[agent.state, agent.heads] for _ in agent]
    result = agent.result()
    tapes = [result.machine.join_symbols(tape) for tape in result.tapes]
    expected = {"verdict": result.verdict, "steps": steps, "tapes": tapes}
    assert page.evaluate(RECORD_RUN, text) == expected, text


def wait_for_status(page, text):
    page.locator("#status", has_text=text).wait_for()


def run_to_end(page, expected_status):
    page.click("#end")
    wait_for_status(page, expected_status)


def is_fully_visible(page, selector):
    size = page.viewport_size
    [box] = page.locator(selector).evaluate_all(GET_BOXES)
    fits = box["right"] <= size["width"] and box["bottom"] <= size["height"]
    return box["left"] >= 0 and box["top"] >= 0 and fits


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bb4", "anbncn", "palindrome_two_tapes", "contains_square"])
def test_bundled_machines_run_as_in_numpy(open_page, name):
    machine = tmagent.load(name)
    page = open_page(name)
    for text in {machine.input, "a", "ab?é", *(case.input for case in machine.tests)}:
        assert_same_run(page, name, text)


@pytest.mark.slow
@settings(max_examples=10)
@given(machines(), st.sampled_from([None, "stay", "reject"]))
def test_random_machines_run_as_in_numpy(open_page, machine, left_end):
    machine = machine.replace(left_end=left_end)
    page = open_page(machine, None, 30)
    for text in machine.input, machine.join_symbols(machine.alphabet[::-1]), "?!":
        assert_same_run(page, machine, text, 30)


@pytest.mark.slow
@pytest.mark.parametrize("symbols", [["#'", "#", "0"], ["ab", "a", "b", " "], ["a b", "'", "10"]])
def test_text_splits_as_on_the_command_line(open_page, symbols):
    machine = tmagent.Machine(start="q", rules=(), symbols=symbols)
    page = open_page(machine)
    split_text = "(text) => { try { return splitText(text) } catch { return null } }"

    @settings(max_examples=60)
    @given(st.lists(st.sampled_from([*symbols, " ", "x", "'a b'"]), max_size=4).map("".join))
    def check_text(text):
        try:
            expected = list(machine.split_symbols(text))
        except InputError:
            expected = None
        assert page.evaluate(split_text, text) == expected
        if expected is not None:
            assert page.evaluate("joinSymbols", expected) == machine.join_symbols(expected)

    check_text()


@pytest.mark.slow
def test_input_can_start_left_of_the_head(open_page):
    machine = tmagent.load("binary_inc").replace(input_style="morphett", start="carry")
    assert_same_run(open_page(machine), machine, "1 1*10")


def add_noise(program):
    """Return dense weights that still compute the machine."""
    random = np.random.default_rng(0)
    tensors = program.model.tensors().items()
    return program.edited({name: w + random.normal(0, 1e-4, w.shape) for name, w in tensors})


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"rotation": 1}, {"rotation": 2, "softness": 1}])
def test_the_page_computes_the_weights_that_it_is_given(open_page, options):
    program = add_noise(tmagent.compile("palindrome_two_tapes", **options))
    page = open_page(program)
    expected = tmagent.start(program, engine="numpy").inspect()
    context, attention = page.evaluate("""() => {
        decideStep(controller.run.current);
        const getRow = (layer) => layer.getAttention(layer.name === "copy" ? 5 : 4);
        const rows = attentionLayers.map((layer) => [layer.name, getRow(layer)]);
        return [[...transformer.embedContext(ids)], rows];
    }""")
    np.testing.assert_allclose(context, expected.context.ravel(), atol=1e-5)
    for layer, weights in attention:
        row = expected.get_target_token(layer)
        np.testing.assert_allclose(weights, expected.attention(layer)[:, row], atol=1e-3)
    assert_same_run(page, program, program.machine.input)


@pytest.mark.slow
def test_broken_weights_take_no_step(open_page):
    page = open_page(tmagent.compile("binary_inc").edited({"read.query": 0}))
    assert "no valid step" in page.inner_text("#status")
    assert page.is_disabled("#step")


@pytest.mark.slow
def test_a_student_types_steps_plays_and_goes_back(open_page):
    page = open_page("binary_inc")
    page.fill("#input", "11")
    for button in ("step", "step", "step", "step", "back"):
        page.click(f"#{button}")
    assert [page.inner_text(part) for part in ("#state", "#status")] == ["carry", "3 steps"]
    assert "carry 1 -> carry 0 L" in " ".join(page.inner_text("#listing .active").split())
    assert page.text_content("svg .state.active") == "carry"
    assert page.text_content("svg .edge.active") == "1 → 0,L"
    assert page.inner_text("#tokens tr:nth-child(2) td:nth-child(3)") == "100"
    page.keyboard.press("ArrowLeft")
    assert page.inner_text("#status") == "2 steps"
    page.click("#play")
    wait_for_status(page, "Accepted after 6 steps")
    assert page.inner_text("#results dd") == "100"
    page.get_by_role("button", name="(empty)").click()
    run_to_end(page, "Accepted after 2 steps")


@pytest.mark.slow
def test_an_unknown_symbol_never_leaves_an_earlier_verdict(open_page):
    page = open_page("anbncn", "abc")
    run_to_end(page, "Accepted after 8 steps")
    page.locator("#input").press_sequentially("x")
    page.fill("#input", "abcx")
    assert page.inner_text("#status") == "0 steps"
    run_to_end(page, f"Rejected after {tmagent.run('anbncn', 'abcx').steps} steps")
    assert page.inner_text("#reason") == "State check has no rule for x."

    page = open_page(tmagent.compile("anbncn").edited({}), "abc")  # with no spare symbol
    run_to_end(page, "Accepted")
    page.fill("#input", "abcx")
    assert page.inner_text("#status") == "Invalid input"
    assert page.get_attribute("#machine", "data-verdict") == page.inner_text("#results") == ""


@pytest.mark.slow
def test_a_long_search_shows_progress_and_can_be_paused(open_page):
    thue_morse = [index.bit_count() % 2 for index in range(201)]
    square_free = "".join("abc"[second - first + 1] for first, second in pairwise(thue_morse))
    page = open_page("contains_square")
    run_to_end(page, "Accepted")
    page.fill("#input", square_free)
    assert page.inner_text("#status") == "Searching the branches…"
    assert page.get_attribute("#machine", "data-verdict") == ""
    page.get_by_role("button", name="Pause").click()
    assert page.inner_text("#status") == "Search paused"
    assert "configurations so far" in page.inner_text("#reason")
    page.fill("#input", square_free[:12])
    run_to_end(page, f"Rejected after {tmagent.run('contains_square', square_free[:12]).steps}")


@pytest.mark.slow
def test_every_tape_is_labelled_and_a_blank_space_is_not_quoted(open_page):
    rules = "a *,*,* -> b 1,x,y R,S,S\nb *,*,* -> c ' ',*,* R,S,S\nc *,*,* -> halt 1,*,* S,S,S"
    page = open_page(tmagent.parse(f"blank: ' '\n{rules}"), size=SMALL_PHONE)
    run_to_end(page, "Halted")
    assert page.locator("#results dt").all_inner_texts() == ["Tape 1", "Tape 2", "Tape 3"]
    assert page.locator("#results dd").all_inner_texts() == ["1 1", "x", "y"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ("a * -> b * R\nb * -> a * L", "It repeats every 2 steps, in place."),
        ("a * -> a 1 L", "It repeats every step, further along the tape."),
    ],
)
def test_an_endless_run_is_reported_in_full_on_a_phone(open_page, rules, expected):
    page = open_page(tmagent.parse(rules), size=SMALL_PHONE)
    run_to_end(page, "Never halts")
    assert page.inner_text("#reason") == expected
    page.mouse.wheel(0, 2000)
    assert is_fully_visible(page, "#status") and is_fully_visible(page, "#reason")


@pytest.mark.slow
@settings(max_examples=10)
@given(machines())
def test_a_run_that_halts_is_never_called_endless(open_page, machine):
    page = open_page(machine, None, 300)
    cycle = page.evaluate(
        "() => { while (controller.run.takeStep()); return controller.run.cycle }"
    )
    verdict = tmagent.run(machine, max_steps=300, engine="numpy").verdict
    assert cycle is None or verdict == "limit"


@pytest.mark.slow
def test_space_does_nothing_after_the_last_step_and_opens_the_explanation(open_page):
    page = open_page("binary_inc", "")
    page.focus("#step")
    for _ in range(4):
        page.keyboard.press("Space")
    page.locator("#step").blur()
    page.keyboard.press("Space")
    assert page.inner_text("#status") == "Accepted after 2 steps"
    page.focus("summary")
    page.keyboard.press("Space")
    assert page.is_visible("#jobs")


@pytest.mark.slow
def test_a_jump_forward_and_back_reaches_the_references_configuration(open_page):
    page = open_page("bb5")
    for step in 5000, 1234, 4999:
        page.fill("#jump-step", str(step))
        page.keyboard.press("Enter")
        wait_for_status(page, f"{step:,} steps")
        with tmagent.start("bb5") as agent:
            agent.advance(step)
            assert page.inner_text("#state") == agent.state
            assert page.inner_text(".under-head .position") == str(agent.heads[0])


@pytest.mark.slow
def test_a_tape_can_be_dragged_and_a_link_keeps_the_input(open_page):
    page = open_page("anbncn", size=PHONE)
    page.fill("#input", "a" * 30 + "& #")
    page.reload()
    assert page.input_value("#input") == "a" * 30 + "& #"
    box = page.locator(".viewport").bounding_box()
    page.mouse.move(360, box["y"] + 10)
    page.mouse.down()
    page.mouse.move(20, box["y"] + 10)
    page.mouse.up()
    assert is_fully_visible(page, ".position:text-is('12')")


@pytest.mark.slow
def test_the_table_of_tests_shows_expected_and_actual_results(open_page):
    tests = "test: 1 -> accept 10\ntest: 1 -> accept 11\ntest: 2 -> accept"
    page = open_page(
        tmagent.parse(tmagent.write_tm(tmagent.load("binary_inc").replace(tests=())) + tests)
    )
    page.get_by_text("1 of 3 pass").wait_for()
    actual = page.locator("#test-rows td:last-child").all_inner_texts()
    assert actual == ["✓ accept 10", "✗ accept 10", "✗ reject"]


@pytest.mark.slow
@pytest.mark.parametrize("size", [DESKTOP, PHONE, SMALL_PHONE])
def test_a_large_diagram_is_readable_and_touch_targets_are_large(open_page, size):
    page = open_page("universal", size=size)
    for _ in range(30):
        page.keyboard.press("ArrowRight")
    [view] = page.locator("#diagram").evaluate_all(GET_BOXES)
    [state] = page.locator("svg .state.active text").evaluate_all(GET_BOXES)
    assert view["left"] <= state["left"] < state["right"] <= view["right"]
    assert state["height"] >= 12
    for first, second in combinations(page.locator("svg text").evaluate_all(GET_BOXES), 2):
        overlap_x = min(first["right"], second["right"]) - max(first["left"], second["left"])
        overlap_y = min(first["bottom"], second["bottom"]) - max(first["top"], second["top"])
        assert overlap_x <= 0 or overlap_y <= 1
    targets = page.locator(":is(button, input, a, summary, .viewport):visible")
    assert min(min(box["width"], box["height"]) for box in targets.evaluate_all(GET_BOXES)) >= 44
    assert not page.locator("[title]").count()  # nothing is only in a tooltip
    assert page.evaluate("document.documentElement.scrollWidth") <= size[0]


@pytest.mark.slow
def test_names_stay_text_and_fit_a_phone(open_page):
    rules = [(state, ("_",), target, (state,), ("R",)) for state, target in pairwise(HOSTILE_NAMES)]
    name = "</title></script><b>$title"
    machine = tmagent.Machine(name=name, start=HOSTILE_NAMES[0], rules=rules)
    page = open_page(machine, size=(320, 600))
    assert page.title() == page.inner_text("h1") == name
    assert_same_run(page, machine, "_ </script>")
    page.fill("#input", "")
    run_to_end(page, "Halted after 6 steps")
    assert page.inner_text("#results dd") == " ".join(HOSTILE_NAMES[:-1])
    assert page.inner_text("#state") == HOSTILE_NAMES[-1]
    assert not page.locator("img").count()
    assert page.evaluate("document.documentElement.scrollWidth") <= 320


def test_the_command_writes_one_file_and_refuses_what_a_page_cannot_run(cli, tmp_path):
    size = cli.json("draw", "binary_inc", "-o", "m.html")["bytes"]
    assert [path.stat().st_size for path in tmp_path.iterdir()] == [size]
    with pytest.raises(InputError, match="oracles"):
        write_page("next_prime")
    with pytest.raises(InputError, match="six tokens"):
        write_page(tmagent.compile("binary_inc", window=2))


def test_a_layer_with_other_weights_loses_its_compiled_label():
    program = tmagent.compile(tmagent.load("bb2"))
    layer = program.model.layers[0]
    noise = np.random.default_rng(0).normal(size=layer.query.shape)
    assert TRAINED not in write_page(program)
    assert TRAINED in write_page(program.edited({f"{layer.name}.query": noise}))


def test_the_listing_is_the_authors_text_with_its_description(tmp_path):
    path = tmp_path / "m.tm"
    path.write_text(
        "# Flips bits,\n# once.\n\n# state read -> next\nq 0|1 -> q * R\nq _ -> halt _ S"
    )
    listing = build_listing(tmagent.load(path), str(path))
    assert listing.description == "Flips bits, once."
    assert [listing.lines[line - 1][:5] for line in listing.rule_lines] == [
        "q 0|1",
        "q 0|1",
        "q _ -",
    ]
    assert build_listing(tmagent.load("1RB1LB_1LA1RZ"), "1RB1LB_1LA1RZ").lines[0] == "A 0 → B 1 R"


@settings(max_examples=30)
@given(machines())
def test_every_state_and_edge_is_inside_the_diagram(machine):
    diagram = build_diagram(machine, machine.states)
    assert sorted(state["id"] for state in diagram["states"]) == list(range(len(machine.states)))
    for item in diagram["states"] + diagram["edges"]:
        assert 0 < item["x"] < diagram["width"] and 0 < item["y"] < diagram["height"]
