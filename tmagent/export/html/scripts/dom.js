// Helpers for building the page. Text from the machine only ever becomes text nodes.

const SLICE_MILLISECONDS = 30;

const getElement = (id) => document.getElementById(id);
const formatNumber = (number) => number.toLocaleString("en");
const formatSteps = (count) => `${formatNumber(count)} step${count === 1 ? "" : "s"}`;
const prefersReducedMotion = () => matchMedia("(prefers-reduced-motion)").matches;

function createElement(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

const createCode = (text) => createElement("code", "", text);

function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// Gives the class "active" to `elements`, and to nothing else in `container`.
function markActive(container, ...elements) {
  for (const element of container.querySelectorAll(".active")) element.classList.remove("active");
  for (const element of elements) element?.classList.add("active");
}

// Runs `generator` in short slices, so that the page stays responsive. After each slice it calls
// `onSlice` with the generator's last result. Returns a function that cancels the rest.
function runInSlices(generator, onSlice) {
  let timer;
  const runSlice = () => {
    const deadline = performance.now() + SLICE_MILLISECONDS;
    let result = generator.next();
    for (let count = 1; !result.done && (count % 16 || performance.now() < deadline); count++) {
      result = generator.next();
    }
    if (!result.done) timer = setTimeout(runSlice);
    onSlice(result);
  };
  timer = setTimeout(runSlice);
  return () => clearTimeout(timer);
}
