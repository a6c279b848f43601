// A breadth-first search over a nondeterministic machine's choices, which the network reads from
// the last tape. It visits configurations in the order of agent/search.py, and so finds the same
// branch. The search only stores configurations and offers choices: each step is a forward pass.

const MAX_SEARCH_ENTRIES = 2 ** 20; // configurations and cells
const SEARCH_BATCH_SIZE = 1024;

class Search {
  constructor(input) {
    this.stacks = new Map();
    // Equal stacks are one object with one id, so a configuration has a short key.
    this.pushCell = (symbol, rest) => {
      const key = rest.id * symbolCount + symbol;
      if (!this.stacks.has(key)) {
        const stack = pushCell(symbol, rest);
        if (stack === BLANK_STACK) return stack;
        stack.id = this.stacks.size + 1;
        this.stacks.set(key, stack);
      }
      return this.stacks.get(key);
    };
    const symbolCount = symbolNames.length;
    this.visitedKeys = new Set();
    const start = createStartConfiguration(input, [], this.pushCell);
    this.root = { configuration: start, parent: null, choice: null };
    this.markVisited(start);
  }

  // Returns whether `configuration` is new.
  markVisited({ state, tapes }) {
    let key = `${state}`;
    for (const { left, symbol, right } of tapes.slice(0, -1)) {
      key += `,${left.id},${symbol},${right.id}`;
    }
    return this.visitedKeys.size < this.visitedKeys.add(key).size;
  }

  // Yields { node, choice, outcome, next } for each way to continue the nodes of `level`.
  *iterateSuccessors(level) {
    for (let start = 0; start < level.length; start += SEARCH_BATCH_SIZE) {
      let pending = level.slice(start, start + SEARCH_BATCH_SIZE);
      for (const choice of machine.choices) {
        const branching = [];
        for (const node of pending) {
          const { configuration } = node;
          const outcome = decideStep({ ...configuration, read: configuration.read.with(-1, choice) });
          // A later choice without a rule only means that this state has fewer choices.
          if (outcome === "stuck" && choice !== machine.choices[0]) continue;
          const next = outcome === "step" ? applyStep(configuration, this.pushCell) : null;
          const usesChoice = next && ids[addresses.move.at(-1)] !== STAY;
          if (usesChoice) branching.push(node);
          yield { node, choice: usesChoice ? choice : null, outcome, next };
        }
        pending = branching;
      }
    }
  }

  // A generator that yields after each pass. It returns the verdict, and the steps and choices of a
  // shortest accepting branch, or else of a longest one.
  *findBranch() {
    const getVerdict = (node) => machine.finalVerdicts[node.configuration.state];
    for (let level = [this.root]; ; ) {
      const accepting = level.find((node) => getVerdict(node) === "accept");
      if (accepting) return describeBranch("accept", accepting);
      const nextLevel = [];
      const liveNodes = level.filter((node) => !getVerdict(node));
      for (const { node, choice, outcome, next } of this.iterateSuccessors(liveNodes)) {
        if (outcome === "error") return describeBranch("error", node);
        if (!next && machine.stuckVerdict === "accept") return describeBranch("accept", node);
        if (next && this.markVisited(next)) {
          nextLevel.push({ configuration: next, parent: node, choice });
        }
        if (this.visitedKeys.size + this.stacks.size > MAX_SEARCH_ENTRIES) {
          return describeBranch("limit", node);
        }
        yield;
      }
      if (!nextLevel.length) return describeBranch("reject", level[0]);
      if (level[0].configuration.steps === maxSteps) return describeBranch("limit", level[0]);
      level = nextLevel;
    }
  }
}

function describeBranch(verdict, lastNode) {
  const choices = [];
  for (let node = lastNode; node; node = node.parent) {
    if (node.choice !== null) choices.push(node.choice);
  }
  return { verdict, steps: lastNode.configuration.steps, choices: choices.reverse() };
}
