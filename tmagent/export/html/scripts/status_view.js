// The status of the run: its verdict and the reason, or the rule that applies next.

const MAX_RESULT_SYMBOLS = 5000;
const VERDICT_LABELS = {
  accept: "Accepted",
  reject: "Rejected",
  halt: "Halted",
  limit: "Stopped at this page’s limit",
  error: "The weights gave no valid step",
};

// `verdict` selects the colour, and is null while there is none.
function showStatus(headline, details, verdict = null) {
  getElement("machine").dataset.verdict = verdict ?? "";
  getElement("status").textContent = headline;
  getElement("reason").replaceChildren(...details);
}

// Describes the rule that the network has just been given.
function describeNextRule() {
  const token = ids[addresses.rule];
  const line = machine.tokenLines[token];
  return [line ? `Next, line ${line}: ` : "Next: ", createCode(machine.ruleLabels[token])];
}

function describeCycle({ period, isShifted }) {
  const interval = period === 1 ? "step" : formatSteps(period);
  return `It repeats every ${interval}, ${isShifted ? "further along the tape" : "in place"}.`;
}

// Says why `run` ends at its current configuration with `verdict`.
function describeEnding(run, verdict) {
  const { state, tapes } = run.current;
  const stateLabel = createCode(machine.stateLabels[state]);
  if (verdict === "error") return [];
  if (verdict === "limit") return ["It may halt later, or never."];
  if (run.branch && verdict === "reject") return ["No branch accepts. This is a longest one."];
  if (machine.finalVerdicts[state]) return ["It reached the final state ", stateLabel, "."];
  const visibleTapes = tapes.slice(0, machine.visibleTapeCount);
  const symbols = createCode(formatSymbols(visibleTapes.map(({ symbol }) => symbol)));
  // A move off the left end is a gap: a rule token that is retrieved and says "no step".
  const isGap = retrieveRuleToken(state, run.current.read) !== 0;
  if (isGap && machine.leftEnd === "reject" && visibleTapes.some(({ head }) => head === 0)) {
    return ["State ", stateLabel, " has no move for ", symbols, " on the first cell."];
  }
  return ["State ", stateLabel, " has no rule for ", symbols, "."];
}

function formatTape(tape) {
  const symbols = getTapeContents(tape);
  const text = joinSymbols(symbols.slice(0, MAX_RESULT_SYMBOLS).map((id) => symbolNames[id]));
  return symbols.length > MAX_RESULT_SYMBOLS ? `${text}…` : text;
}

// Shows the contents of each of the machine's own `tapes`.
function showResults(tapes) {
  const rows = tapes.slice(0, machine.visibleTapeCount).flatMap((tape, index) => {
    const name = machine.visibleTapeCount > 1 ? `Tape ${index + 1}` : "Tape";
    return [createElement("dt", "", name), createElement("dd", "", formatTape(tape))];
  });
  getElement("results").replaceChildren(...rows);
}
