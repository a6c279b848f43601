// Configurations, and the agent's step. The environment keeps the tapes and retrieves a rule token;
// the weights decide.
//
// A configuration is immutable. A tape is the symbol under its head with a linked stack of cells on
// each side, so a step costs the same on any tape, and configurations share most of their cells.

const BLANK = 0;
const [LEFT, STAY] = [0, 1];

// The stack of infinitely many blanks. `depth` counts the cells down to the last non-blank one.
const BLANK_STACK = { symbol: BLANK, rest: null, depth: 0, id: 0 };
BLANK_STACK.rest = BLANK_STACK;

function pushCell(symbol, rest) {
  if (symbol === BLANK && rest === BLANK_STACK) return BLANK_STACK;
  return { symbol, rest, depth: rest.depth + 1, id: 0 };
}

// Returns the first `count` symbols of a stack, from the head outwards.
function listSymbols(stack, count = stack.depth) {
  const symbols = [];
  for (; symbols.length < count; stack = stack.rest) symbols.push(stack.symbol);
  return symbols;
}

// Returns the symbol ids of a tape, without its outer blanks.
function getTapeContents({ left, symbol, right }) {
  const symbols = [...listSymbols(left).reverse(), symbol, ...listSymbols(right)];
  return symbols.slice(symbols.findIndex(Boolean), symbols.findLastIndex(Boolean) + 1);
}

function createTape(symbols, headIndex, push) {
  const buildStack = (cells) => cells.reduce((rest, symbol) => push(symbol, rest), BLANK_STACK);
  return {
    left: buildStack(symbols.slice(0, headIndex)),
    symbol: symbols[headIndex] ?? BLANK,
    right: buildStack(symbols.slice(headIndex + 1).reverse()),
    head: 0,
  };
}

// `choices` are the symbols of a nondeterministic machine's last tape.
function createStartConfiguration({ symbols, head }, choices = [], push = pushCell) {
  const tapes = Array.from({ length: machine.tapeCount }, () => createTape([], 0, push));
  if (choices.length) tapes[machine.tapeCount - 1] = createTape(choices, 0, push);
  tapes[0] = createTape(symbols, head, push);
  return {
    steps: 0,
    state: machine.startState,
    read: tapes.map(({ symbol }) => symbol), // from here on, the network's own output
    tapes,
    // Steps have written these cells of the first tape. The network looks for input only to the
    // right, so input to the left of the head counts as written.
    writtenStart: -head,
    writtenEnd: 0,
  };
}

function moveHead({ left, right, head }, symbol, move, push) {
  if (move === STAY) return { left, symbol, right, head };
  if (move === LEFT) {
    return { left: left.rest, symbol: left.symbol, right: push(symbol, right), head: head - 1 };
  }
  return { left: push(symbol, left), symbol: right.symbol, right: right.rest, head: head + 1 };
}

const toNetworkSymbol = (id) => (id < machine.symbols.length ? id : machine.spareSymbol);

const isWritten = ({ writtenStart, writtenEnd }, position) =>
  writtenStart <= position && position < writtenEnd;

// Returns the token of the first rule whose condition matches, or 0 for "no rule".
function retrieveRuleToken(state, symbols) {
  search: for (const { token, read } of machine.conditions[state]) {
    for (let tape = 0; tape < read.length; tape++) {
      if (read[tape] >= 0 && read[tape] !== toNetworkSymbol(symbols[tape])) continue search;
    }
    return token;
  }
  return 0;
}

// The context of the latest forward pass, and the step that it decided on.
const ids = new Int32Array(network.idCount);

// Fills `ids` with the context of `configuration`, and runs the network on it. Returns "step",
// "stuck" if no rule applies, or "error" if the output does not decode.
function decideStep(configuration) {
  const { state, read, tapes } = configuration;
  const packCell = (tape, { symbol }, position) => {
    const isInput = tape === 0 && !isWritten(configuration, position);
    return (isInput ? network.unwrittenCells : network.writtenCells)[toNetworkSymbol(symbol)];
  };
  ids[addresses.state] = state;
  ids[addresses.rule] = retrieveRuleToken(state, read);
  for (let tape = 0; tape < tapes.length; tape++) {
    const { left, right, head } = tapes[tape];
    ids[addresses.read[tape]] = toNetworkSymbol(read[tape]);
    ids[addresses.cells[tape][0]] = packCell(tape, left, head - 1);
    ids[addresses.cells[tape][2]] = packCell(tape, right, head + 1);
  }
  if (!transformer.runPass(ids)) return "error";
  return ids[addresses.applies] ? "step" : "stuck";
}

// Returns the configuration after the step that `decideStep` has just written into `ids`.
function applyStep({ steps, tapes, writtenStart, writtenEnd }, push = pushCell) {
  // No rule names the spare symbol, so the network writes it only to keep the symbol that it read.
  const nextTapes = tapes.map((tape, index) => {
    const symbol = ids[addresses.write[index]];
    const isKept = symbol === machine.spareSymbol;
    return moveHead(tape, isKept ? tape.symbol : symbol, ids[addresses.move[index]], push);
  });
  return {
    steps: steps + 1,
    state: ids[addresses.next_state],
    read: addresses.next_read.map((address) => ids[address]),
    tapes: nextTapes,
    writtenStart: Math.min(writtenStart, tapes[0].head),
    writtenEnd: Math.max(writtenEnd, tapes[0].head + 1),
  };
}
