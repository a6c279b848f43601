// The tapes: numbered cells around each head, which the user can drag sideways.

const SYMBOL_HUES = [325, 215, 42, 150, 275, 12, 185, 85];
const MAX_CELL_CHARACTERS = 10;

// A one-way machine's marker tapes are not shown, but a tape of choices is.
const displayedTapes = [...Array(machine.visibleTapeCount).keys()];
if (machine.choices.length) displayedTapes.push(machine.tapeCount - 1);

const getTapeName = (tape) => (tape < machine.visibleTapeCount ? `tape ${tape + 1}` : "choices");

class TapeView {
  constructor(index) {
    this.index = index;
    this.tape = null;
    this.dragOffset = 0; // in pixels
    this.strip = createElement("div", "strip");
    this.viewport = createElement("div", "viewport", this.strip);
    const labels = displayedTapes.length > 1 ? [getTapeName(index)] : [];
    this.element = createElement(
      "div",
      "tape",
      ...labels.map((label) => createElement("span", "tape-name", label)),
      this.viewport,
    );
    this.viewport.onpointerdown = (event) => this.startDrag(event);
    this.viewport.onwheel = (event) => {
      if (Math.abs(event.deltaX) <= Math.abs(event.deltaY)) return;
      event.preventDefault();
      this.setDragOffset(this.dragOffset - event.deltaX);
    };
  }

  startDrag({ pointerId, clientX }) {
    const origin = clientX - this.dragOffset;
    this.viewport.setPointerCapture(pointerId);
    this.viewport.onpointermove = (event) => this.setDragOffset(event.clientX - origin);
    this.viewport.onlostpointercapture = () => (this.viewport.onpointermove = null);
  }

  setDragOffset(offset) {
    this.dragOffset = offset;
    this.drawCells();
  }

  // Shows `tape` with its head centred. A move of one cell is animated for `milliseconds`.
  showTape(tape, milliseconds) {
    if (tape === this.tape) return;
    const shift = this.tape ? tape.head - this.tape.head : 0;
    this.tape = tape;
    this.setDragOffset(0);
    if (Math.abs(shift) === 1 && milliseconds && !prefersReducedMotion()) {
      const keyframes = { transform: [`translateX(${shift * cellWidth}px)`, "none"] };
      this.strip.animate(keyframes, { duration: milliseconds, easing: "ease-out" });
    }
  }

  drawCells() {
    const { left, symbol, right, head } = this.tape;
    const radius = Math.ceil(innerWidth / cellWidth / 2) + 2;
    const centre = -Math.round(this.dragOffset / cellWidth); // in cells from the head
    const leftSymbols = listSymbols(left, radius - centre);
    const rightSymbols = listSymbols(right, radius + centre);
    const cells = Array.from({ length: 2 * radius + 1 }, (_, index) => {
      const offset = centre - radius + index;
      const id = offset < 0 ? leftSymbols[-offset - 1] : (rightSymbols[offset - 1] ?? symbol);
      return this.createCell(id, head + offset, offset === 0);
    });
    this.strip.style.translate = `${this.dragOffset + centre * cellWidth}px`;
    this.strip.replaceChildren(...cells);
  }

  createCell(id, position, isUnderHead) {
    const name = symbolNames[id];
    const label = id === BLANK && !name.trim() ? "" : getSymbolLabel(id);
    const cell = createElement(
      "span",
      "cell",
      createElement("span", "symbol", label),
      createElement("span", "position", position),
    );
    cell.classList.toggle("blank", id === BLANK);
    cell.classList.toggle("under-head", isUnderHead);
    cell.classList.toggle("missing", Boolean(machine.leftEnd) && position < 0);
    cell.style.setProperty("--hue", SYMBOL_HUES[id % SYMBOL_HUES.length]);
    return cell;
  }
}

const longestSymbolLength = Math.max(...machine.symbols.map((name) => [...name].length));
const cellWidth = 26 + 11 * Math.min(longestSymbolLength, MAX_CELL_CHARACTERS);
const tapeViews = displayedTapes.map((tape) => new TapeView(tape));
getElement("tapes").style.setProperty("--cell-width", `${cellWidth}px`);
getElement("tapes").append(...tapeViews.map(({ element }) => element));
addEventListener("resize", () => tapeViews.forEach((view) => view.tape && view.drawCells()));

function showTapes({ state, tapes }, animationMilliseconds) {
  getElement("state").textContent = machine.stateLabels[state];
  for (const view of tapeViews) view.showTape(tapes[view.index], animationMilliseconds);
}
