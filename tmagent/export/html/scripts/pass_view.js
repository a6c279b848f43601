// One forward pass: the six tokens, each layer's attention on them, and the network's answer.

const TOKEN_NAMES = ["input", "rule", "left cell", "right cell", "current", "next"];
const MOVE_NAMES = ["L", "S", "R"];

const attentionLayers = transformer.layers.filter((layer) => layer instanceof AttentionLayer);
for (const { name, job } of attentionLayers) {
  getElement("layers").append(createElement("th", "attention", name));
  getElement("jobs").append(createElement("dt", "", name), createElement("dd", "", job));
}
getElement("parameters").textContent = formatNumber(network.parameterCount);
getElement("choices-help").hidden = !machine.choices.length;
getElement("markers-help").hidden = !machine.leftEnd;

function describeTokens(configuration) {
  const { state, tapes } = configuration;
  const formatPositions = (offset) => tapes.map(({ head }) => head + offset).join(",");
  const formatSide = (side) => formatSymbols(tapes.map((tape) => tape[side].symbol));
  const inputPosition = tapes[0].head + 1;
  const inputSymbol = isWritten(configuration, inputPosition) ? BLANK : tapes[0].right.symbol;
  const read = formatSymbols(tapes.map(({ symbol }) => symbol));
  return [
    `${getSymbolLabel(inputSymbol)} at ${inputPosition}`,
    machine.tokenLabels[ids[addresses.rule]],
    `${formatSide("left")} at ${formatPositions(-1)}`,
    `${formatSide("right")} at ${formatPositions(1)}${inputSymbol === BLANK ? "" : " (input)"}`,
    `${machine.stateLabels[state]} reads ${read} at ${formatPositions(0)}`,
    "empty, for the answer",
  ];
}

function createVectorStrip(vector) {
  const canvas = createElement("canvas", "vector");
  Object.assign(canvas, { width: vector.length, height: 1 });
  const context = canvas.getContext("2d");
  vector.forEach((value, index) => {
    const colour = value > 0 ? "79 110 230" : "232 131 58";
    context.fillStyle = `rgb(${colour} / ${Math.min(1, Math.abs(value))})`;
    context.fillRect(index, 0, 1, 1);
  });
  return canvas;
}

function createAttentionCell(layer, token) {
  // The last layer writes to the `next` token, and the others to the `current` one.
  const target = TOKEN_COUNT - (layer === transformer.layers.at(-1) ? 1 : 2);
  const marks = layer.getAttention(target).map((weights) => {
    const percent = Math.round(100 * weights[token]);
    const mark = createElement("span", percent ? "weight" : "weight zero", percent || "·");
    mark.style.setProperty("--weight", weights[token]);
    return mark;
  });
  return createElement("td", "attention", ...marks);
}

function describeAnswer(outcome, { tapes }) {
  if (outcome === "error") return ["The network’s output is not a valid step."];
  if (outcome === "stuck") return ["The network answers that no rule applies."];
  const written = displayedTapes.map((tape) => {
    const symbol = ids[addresses.write[tape]];
    return symbol === machine.spareSymbol ? tapes[tape].symbol : symbol;
  });
  return [
    "The network answers: go to ",
    createCode(machine.stateLabels[ids[addresses.next_state]]),
    ", write ",
    createCode(formatSymbols(written)),
    ", move ",
    createCode(displayedTapes.map((tape) => MOVE_NAMES[ids[addresses.move[tape]]]).join(",")),
    ".",
  ];
}

// Shows the pass on `configuration`, which is null if the machine starts in a final state.
// `isLastStep` says that it is the pass which led to the configuration on the screen.
function showPass(configuration, isLastStep) {
  getElement("pass-name").textContent = isLastStep ? "last" : "next";
  if (!configuration) {
    getElement("tokens").replaceChildren();
    getElement("answer").replaceChildren("The machine starts in a final state.");
    return;
  }
  const outcome = decideStep(configuration);
  const context = transformer.embedContext(ids);
  const rows = describeTokens(configuration).map((description, token) => {
    const vector = context.subarray(token * MODEL_WIDTH, (token + 1) * MODEL_WIDTH);
    const name = createElement("b", "", TOKEN_NAMES[token]);
    return createElement(
      "tr",
      "",
      createElement("td", "token", name, createCode(description), createVectorStrip(vector)),
      ...attentionLayers.map((layer) => createAttentionCell(layer, token)),
    );
  });
  getElement("tokens").replaceChildren(...rows);
  getElement("answer").replaceChildren(...describeAnswer(outcome, configuration));
}
