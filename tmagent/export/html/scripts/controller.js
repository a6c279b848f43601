// Connects the input, buttons and keys to a run, and redraws every view from that run.

const MAX_ANIMATION_MILLISECONDS = 220;
const KEY_ACTIONS = { ArrowLeft: "back", ArrowRight: "step", " ": "play", Home: "reset", End: "end" };

class Controller {
  constructor() {
    this.input = null; // parsed, or null if it is invalid
    this.inputError = null;
    this.run = null; // null until a nondeterministic machine's search has ended
    this.search = null;
    this.searchGenerator = null;
    this.cancelTask = null; // set while playing, seeking or searching
  }

  // Discards everything about the previous input, and starts on `text`.
  loadInput(text) {
    this.stopTask();
    getElement("input").value = text;
    this.input = this.inputError = this.run = this.search = null;
    try {
      this.input = parseInput(text);
    } catch (error) {
      if (!(error instanceof InputError)) throw error;
      this.inputError = error.message;
    }
    if (this.input && machine.choices.length) {
      this.search = new Search(this.input);
      this.searchGenerator = this.search.findBranch();
      this.continueSearch();
    } else if (this.input) {
      this.run = new Run(this.input);
    }
    this.renderPage();
  }

  continueSearch() {
    this.startTask(this.searchGenerator, (branch) => {
      this.run = new Run(this.input, branch);
      this.search = this.searchGenerator = null;
    });
  }

  startTask(generator, onFinish = () => {}) {
    this.cancelTask = runInSlices(generator, ({ done, value }) => {
      if (done) {
        this.cancelTask = null;
        onFinish(value);
      }
      this.renderPage();
    });
  }

  stopTask() {
    this.cancelTask?.();
    this.cancelTask = null;
  }

  get stepMilliseconds() {
    return 1000 / 2 ** getElement("speed").valueAsNumber;
  }

  playStep() {
    this.cancelTask = null;
    if (this.run.takeStep() && !this.run.getVerdict()) {
      const timer = setTimeout(() => this.playStep(), this.stepMilliseconds);
      this.cancelTask = () => clearTimeout(timer);
    }
    this.renderPage(Math.min(MAX_ANIMATION_MILLISECONDS, 0.9 * this.stepMilliseconds));
  }

  // Returns whether each button does anything now.
  getEnabledActions() {
    const canGoBack = this.run?.current.steps > 0;
    const canStep = Boolean(this.run) && !this.run.getVerdict();
    const canPlay = canStep || Boolean(this.search) || Boolean(this.cancelTask);
    return { reset: canGoBack, back: canGoBack, play: canPlay, step: canStep, end: canStep };
  }

  performAction(name) {
    if (!this.getEnabledActions()[name]) return;
    const wasBusy = Boolean(this.cancelTask);
    this.stopTask();
    const { run } = this;
    if (name === "reset") run.current = run.getCheckpointBefore(0);
    if (name === "back") run.current = run.getPreviousConfiguration();
    if (name === "step") run.takeStep();
    if (name === "end") this.startTask(run.seekStep(Infinity));
    if (name === "play" && !wasBusy) {
      if (run) return this.playStep();
      this.continueSearch();
    }
    this.renderPage(MAX_ANIMATION_MILLISECONDS);
  }

  goToStep(step) {
    if (!this.run || !(step >= 0)) return;
    this.stopTask();
    this.startTask(this.run.seekStep(Math.floor(step)));
    this.renderPage();
  }

  renderPage(animationMilliseconds = 0) {
    // `aria-disabled` keeps the focus on a button, so that another Space there does nothing.
    for (const [name, isEnabled] of Object.entries(this.getEnabledActions())) {
      getElement(name).setAttribute("aria-disabled", !isEnabled);
    }
    getElement("play").textContent = this.cancelTask ? "Pause" : "Play";
    getElement("input").setAttribute("aria-invalid", !this.input);
    getElement("link").href = `#${new URLSearchParams({ input: getElement("input").value })}`;
    if (this.run) this.renderRun(animationMilliseconds);
    else this.renderWithoutRun();
  }

  renderRun(animationMilliseconds) {
    const { run } = this;
    const { current } = run;
    const verdict = run.getVerdict();
    const steps = formatSteps(current.steps);
    if (verdict && !(verdict === "limit" && run.cycle)) {
      showStatus(`${VERDICT_LABELS[verdict]} after ${steps}`, describeEnding(run, verdict), verdict);
    } else if (run.cycle) {
      showStatus(`Never halts (${steps} so far)`, [describeCycle(run.cycle)], "limit");
    } else {
      showStatus(steps, describeNextRule());
    }
    showListingLine(verdict ? null : machine.tokenLines[ids[addresses.rule]]);
    diagramView?.showTransition(current.state, verdict ? null : ids[addresses.next_state]);
    showTapes(current, animationMilliseconds);
    showResults(verdict ? current.tapes : []);
    // A final state has no pass, so the pass that led to it is shown.
    const isFinal = Boolean(machine.finalVerdicts[current.state]);
    showPass(isFinal ? run.getPreviousConfiguration() : current, isFinal);
    getElement("pass").classList.remove("inactive");
  }

  // Shows a neutral screen, for an invalid input or an unfinished search.
  renderWithoutRun() {
    if (this.search) {
      const progress = `${formatNumber(this.search.visitedKeys.size)} configurations so far.`;
      showStatus(this.cancelTask ? "Searching the branches…" : "Search paused", [progress]);
    } else {
      showStatus("Invalid input", [this.inputError]);
    }
    showListingLine(null);
    diagramView?.showTransition(machine.startState, null);
    showTapes(this.search?.root.configuration ?? createStartConfiguration(parseInput("")), 0);
    showResults([]);
    getElement("pass").classList.add("inactive");
  }
}

const controller = new Controller();

function loadInputFromLink() {
  controller.loadInput(new URLSearchParams(location.hash.slice(1)).get("input") ?? initialInput);
}

function changeInput(text) {
  controller.loadInput(text);
  try {
    history.replaceState(null, "", getElement("link").href);
  } catch {
    // A sandboxed frame has no address to change. The link still has the input.
  }
}

for (const name of Object.values(KEY_ACTIONS)) {
  getElement(name).onclick = () => controller.performAction(name);
}
getElement("input").oninput = (event) => changeInput(event.target.value);
getElement("jump").onsubmit = (event) => {
  event.preventDefault();
  controller.goToStep(getElement("jump-step").valueAsNumber);
};
addEventListener("hashchange", loadInputFromLink);
addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  const handlesKeyItself = target.matches(key === " " ? "input, button, summary" : "input");
  const submitsInput = target.id === "input" && key === "Enter";
  const action = submitsInput ? "play" : !handlesKeyItself && KEY_ACTIONS[key];
  if (!action) return;
  event.preventDefault();
  controller.performAction(action);
});

loadInputFromLink();
showTests((text) => {
  changeInput(text);
  getElement("machine").scrollIntoView({ block: "nearest" });
});
