// The state diagram, which export/html/diagram.py lays out. It is never shrunk below a readable
// size unless the user asks for that: it scrolls instead, and follows the current state.

const MIN_DIAGRAM_SCALE = 0.85;
const MAX_DIAGRAM_SCALE = 1.15;

class DiagramView {
  constructor({ width, height, states, edges }) {
    this.viewport = getElement("diagram");
    this.isOverview = false;
    this.stateElements = new Map(states.map((state) => [state.id, this.createState(state)]));
    this.edgeElements = new Map(
      edges.map((edge) => [`${edge.source},${edge.target}`, this.createEdge(edge)]),
    );
    this.svg = getElement("diagram-svg");
    this.svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
    this.svg.append(...this.edgeElements.values(), ...this.stateElements.values());
    getElement("zoom").onclick = () => {
      this.isOverview = !this.isOverview;
      this.updateScale();
    };
    addEventListener("resize", () => this.updateScale());
    this.updateScale();
  }

  createState({ id, name, x, y, width }) {
    const verdict = machine.finalVerdicts[id];
    const createOutline = (inset) => {
      const height = diagram.stateHeight - 2 * inset;
      const size = { width: width - 2 * inset, height, rx: Math.min(12, height / 2) };
      return createSvgElement("rect", { x: inset - width / 2, y: -height / 2, ...size });
    };
    const parts = [createOutline(0)];
    if (verdict) parts.push(createOutline(3));
    if (id === machine.startState) {
      parts.push(createSvgElement("path", { d: `M${-width / 2 - 22} 0h22` }));
    }
    const attributes = { class: `state ${verdict ?? ""}`, transform: `translate(${x} ${y})` };
    return createSvgElement("g", attributes, ...parts, createSvgElement("text", {}, name));
  }

  createEdge({ path, label, x, y }) {
    const lines = label.map((line, index) => {
      const position = { x, y: y - (label.length - 1 - index) * diagram.lineHeight };
      return createSvgElement("text", position, line);
    });
    const curve = createSvgElement("path", { d: path });
    return createSvgElement("g", { class: "edge" }, curve, ...lines);
  }

  updateScale() {
    const maxHeight = parseFloat(getComputedStyle(this.viewport).maxHeight);
    const fittingScale = Math.min(
      MAX_DIAGRAM_SCALE,
      (this.viewport.offsetWidth - 2) / diagram.width,
      (maxHeight - 2) / diagram.height,
    );
    const scale = this.isOverview ? fittingScale : Math.max(fittingScale, MIN_DIAGRAM_SCALE);
    this.svg.setAttribute("width", diagram.width * scale);
    this.svg.setAttribute("height", diagram.height * scale);
    getElement("zoom").hidden = fittingScale >= MIN_DIAGRAM_SCALE;
    getElement("zoom").textContent = this.isOverview ? "Zoom in" : "Show all";
    this.scrollToActiveState();
  }

  // Highlights `state`, and its edge to `nextState` unless that is null.
  showTransition(state, nextState) {
    const edge = this.edgeElements.get(`${state},${nextState}`);
    markActive(this.svg, this.stateElements.get(state), edge);
    this.scrollToActiveState();
  }

  // Scrolls only if the current state or its edge's label is hidden, and then centres both.
  scrollToActiveState() {
    const elements = this.svg.querySelectorAll(".edge.active text, .state.active");
    const boxes = [...elements].map((element) => element.getBoundingClientRect());
    const view = this.viewport.getBoundingClientRect();
    const getScrollDistance = (start, end) => {
      const low = Math.min(...boxes.map((box) => box[start]));
      const high = Math.max(...boxes.map((box) => box[end]));
      if (low >= view[start] && high <= view[end]) return 0;
      const distance = (low + high - view[start] - view[end]) / 2;
      const state = boxes.at(-1); // if both do not fit, the state stays visible
      return Math.min(state[start] - view[start], Math.max(distance, state[end] - view[end]));
    };
    if (boxes.length) {
      this.viewport.scrollBy(getScrollDistance("left", "right"), getScrollDistance("top", "bottom"));
    }
  }
}

const diagramView = diagram && new DiagramView(diagram);
if (!diagram) {
  getElement("zoom").hidden = true;
  getElement("diagram").replaceChildren("This machine is too large to draw.");
}
