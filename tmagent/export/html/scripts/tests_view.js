// The machine's tests, which run in the background when the page opens.

// A generator that runs the machine on `text`, and returns its verdict and first tape.
function* runTest(text) {
  const input = parseInput(text);
  const branch = machine.choices.length ? yield* new Search(input).findBranch() : null;
  const run = new Run(input, branch);
  yield* run.seekStep(Infinity);
  const tape = getTapeContents(run.current.tapes[0]).map((id) => symbolNames[id]);
  return { verdict: run.getVerdict() ?? "limit", tape };
}

function createOutcomeCell(verdict, tape) {
  const tapeText = tape ? [" ", createCode(joinSymbols(tape) || "(blank)")] : [];
  return createElement("td", "", verdict, ...tapeText);
}

function trimBlanks(names) {
  const isMark = (name) => name !== symbolNames[BLANK];
  return names.slice(names.findIndex(isMark), names.findLastIndex(isMark) + 1);
}

function* runAllTests(rows) {
  let passedCount = 0;
  for (const [index, test] of machine.tests.entries()) {
    let actual;
    try {
      actual = yield* runTest(test.input);
    } catch (error) {
      if (!(error instanceof InputError)) throw error;
      actual = { verdict: error.message, tape: null };
    }
    const isTapeRight =
      !test.tape || JSON.stringify(trimBlanks(test.tape)) === JSON.stringify(actual.tape);
    const hasPassed = actual.verdict === test.verdict && isTapeRight;
    const cell = createOutcomeCell(actual.verdict, test.tape && actual.tape);
    cell.className = hasPassed ? "passed" : "failed";
    cell.prepend(hasPassed ? "✓ " : "✗ ");
    rows[index].lastChild.replaceWith(cell);
    passedCount += hasPassed;
  }
  getElement("test-summary").textContent = `${passedCount} of ${rows.length} pass`;
}

// Fills the table. `onSelect` gets the input of a test whose button is pressed.
function showTests(onSelect) {
  const rows = machine.tests.map(({ input, verdict, tape }) => {
    const button = createElement("button", "test-input", input || "(empty)");
    button.onclick = () => onSelect(input);
    const inputCell = createElement("td", "", button);
    return createElement("tr", "", inputCell, createOutcomeCell(verdict, tape), createOutcomeCell("…"));
  });
  getElement("tests").hidden = !rows.length;
  getElement("test-rows").append(...rows);
  runInSlices(runAllTests(rows), () => {});
}
