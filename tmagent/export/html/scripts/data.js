// The data that export/html/page.py embeds in the page.

const { machine, network, diagram, listing, initialInput, maxSteps } = JSON.parse(
  document.getElementById("data").textContent,
);
const { addresses } = network;
