// One run of the machine: moving to any step, and proving that it never halts.

const MAX_CHECKPOINTS = 1024;

// Brent's algorithm: compares each configuration with an earlier one, which is replaced whenever
// the step count doubles. It also finds a cycle that repeats further along the tape each time.
class CycleDetector {
  constructor(start) {
    this.setReference(start);
  }

  setReference(configuration) {
    this.reference = configuration;
    this.lowestHeads = configuration.tapes.map(({ head }) => head);
    this.highestHeads = [...this.lowestHeads];
  }

  // Takes the run's next configuration. Returns { period, isShifted } if it closes a cycle.
  findCycle(configuration) {
    const { reference, lowestHeads, highestHeads } = this;
    const { steps, state, tapes } = configuration;
    tapes.forEach(({ head }, tape) => {
      lowestHeads[tape] = Math.min(lowestHeads[tape], head);
      highestHeads[tape] = Math.max(highestHeads[tape], head);
    });
    if (state === reference.state && tapes.every((tape, index) => this.isRepeated(tape, index))) {
      const isShifted = tapes.some(({ head }, tape) => head !== reference.tapes[tape].head);
      return { period: steps - reference.steps, isShifted };
    }
    if (steps >= 2 * reference.steps) this.setReference(configuration);
    return null;
  }

  // The steps since the reference repeat forever if, relative to the head, the tape is unchanged
  // in the cells that they visited and in every cell in the direction of the shift.
  isRepeated(tape, index) {
    const earlier = this.reference.tapes[index];
    const shift = tape.head - earlier.head;
    const leftCount = shift < 0 ? Infinity : earlier.head - this.lowestHeads[index];
    const rightCount = shift > 0 ? Infinity : this.highestHeads[index] - earlier.head;
    if (tape.symbol !== earlier.symbol) return false;
    if (shift < 0 && tape.left.depth !== earlier.left.depth) return false;
    if (shift > 0 && tape.right.depth !== earlier.right.depth) return false;
    return (
      hasEqualCells(tape.left, earlier.left, leftCount) &&
      hasEqualCells(tape.right, earlier.right, rightCount)
    );
  }
}

function hasEqualCells(first, second, count) {
  for (; count > 0 && first !== second; count--, first = first.rest, second = second.rest) {
    if (first.symbol !== second.symbol) return false;
  }
  return true;
}

class Run {
  // `branch` is the result of a nondeterministic machine's search.
  constructor(input, branch = null) {
    this.branch = branch;
    this.current = createStartConfiguration(input, branch?.choices);
    this.cycle = null;
    this.furthestStep = 0;
    // Nothing is claimed for edited weights, whose steps may depend on more than the symbols read.
    this.cycleDetector = network.isCustom || branch ? null : new CycleDetector(this.current);
    // An earlier step is recomputed from the checkpoint before it.
    this.checkpoints = [this.current];
    this.checkpointInterval = 1;
  }

  // Returns the verdict if the run ends at `configuration`. Otherwise it returns null, and `ids`
  // holds the next step.
  getVerdict(configuration = this.current) {
    const { branch } = this;
    const { state, steps } = configuration;
    // Only the search can tell that no branch accepts.
    if (branch && branch.verdict !== "accept" && steps >= branch.steps) return branch.verdict;
    if (machine.finalVerdicts[state]) return machine.finalVerdicts[state];
    const outcome = decideStep(configuration);
    if (outcome === "error") return "error";
    if (outcome === "stuck") return machine.stuckVerdict;
    return steps >= maxSteps ? "limit" : null;
  }

  // Takes one step, unless the run has ended. Returns whether it did.
  takeStep() {
    if (this.getVerdict()) return false;
    this.current = applyStep(this.current);
    if (this.current.steps > this.furthestStep) {
      this.furthestStep = this.current.steps;
      this.cycle ??= this.cycleDetector?.findCycle(this.current) ?? null;
      if (this.current.steps % this.checkpointInterval === 0) this.addCheckpoint();
    }
    return true;
  }

  addCheckpoint() {
    if (this.checkpoints.push(this.current) > MAX_CHECKPOINTS) {
      this.checkpoints = this.checkpoints.filter((_, index) => index % 2 === 0);
      this.checkpointInterval *= 2;
    }
  }

  getCheckpointBefore(step) {
    return this.checkpoints[Math.floor(step / this.checkpointInterval)] ?? this.checkpoints.at(-1);
  }

  // Returns the configuration one step before the current one, or null at the start.
  getPreviousConfiguration() {
    const step = this.current.steps - 1;
    if (step < 0) return null;
    let configuration = this.getCheckpointBefore(step);
    while (configuration.steps < step) {
      decideStep(configuration);
      configuration = applyStep(configuration);
    }
    return configuration;
  }

  // A generator that moves to `step` or to the end of the run, and yields after each pass. With
  // `step` infinite, it also stops once the run is proved never to halt.
  *seekStep(step) {
    const checkpoint = this.getCheckpointBefore(step);
    if (step < this.current.steps || checkpoint.steps > this.current.steps) {
      this.current = checkpoint;
    }
    while (this.current.steps < step && !(this.cycle && step === Infinity) && this.takeStep()) {
      yield;
    }
  }
}
