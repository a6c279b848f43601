// The rules as their author wrote them, with the one that applies highlighted.

const ruleLines = new Set(machine.tokenLines);
const listingRows = listing.map((text, index) =>
  createElement(
    "div",
    ruleLines.has(index + 1) ? "line rule" : "line",
    createElement("span", "line-number", index + 1),
    text,
  ),
);
for (const row of listingRows) getElement("listing-lines").append(row);

// Highlights the 1-based `line`, and scrolls it into view. `line` may be null.
function showListingLine(line) {
  const viewport = getElement("listing");
  const row = line ? listingRows[line - 1] : null;
  markActive(viewport, row);
  if (!row) return;
  const top = row.offsetTop - viewport.scrollTop;
  if (top < 0 || top + row.offsetHeight > viewport.clientHeight) {
    viewport.scrollTop = row.offsetTop - viewport.clientHeight / 2;
  }
}
