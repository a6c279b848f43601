// Conversion between text and symbols. `splitText` and `joinSymbols` are ports of machine/text.py.

const { longSymbols, ambiguousSymbols, spacesAlwaysSeparate } = machine.codec;
const quotedForms = new Map(machine.codec.quotedForms);
const unquotedForms = new Map(machine.codec.quotedForms.map(([symbol, quoted]) => [quoted, symbol]));

const buildAlternatives = (texts) =>
  texts.map((text) => text.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&")).join("|") || "(?!)";
const WORD_PATTERN = new RegExp(
  `(?:${buildAlternatives([...unquotedForms.keys()])})(?!\\S)|\\S+`,
  "gu",
);
const SYMBOL_PATTERN = new RegExp(`${buildAlternatives(longSymbols)}|.`, "gu");

// The symbols by id. Those that only an input has are appended as they occur; the network sees each
// of them as the spare symbol.
const symbolNames = [...machine.symbols];
const symbolIds = new Map(symbolNames.map((name, id) => [name, id]));
const isKnownSymbol = (name) => symbolIds.get(name) < machine.symbols.length;

class InputError extends Error {}

function isPerCharacter(text) {
  if ([...unquotedForms.keys()].some((quoted) => longSymbols.length && text.includes(quoted))) {
    return false;
  }
  if (spacesAlwaysSeparate && /\s/.test(text)) return false;
  const joined = text.replace(/\s/g, "");
  return !longSymbols.some((symbol) => joined.includes(symbol));
}

function splitText(text) {
  if (isPerCharacter(text)) return [...text];
  const words = (text.match(WORD_PATTERN) ?? []).map((word) => unquotedForms.get(word) ?? word);
  if (words.length !== 1 || isKnownSymbol(words[0])) return words;
  const names = words[0].match(SYMBOL_PATTERN);
  const longName = names.find((name) => longSymbols.includes(name));
  const ambiguousName = names.find((name) => ambiguousSymbols.includes(name));
  if (ambiguousName || (longName && !names.every(isKnownSymbol))) {
    const name = ambiguousName ?? longName;
    throw new InputError(`“${name}” may be one symbol or several. Put spaces between the symbols.`);
  }
  return names;
}

function joinSymbols(names) {
  const text = names.join("");
  if (!longSymbols.length || ([...text].length === names.length && isPerCharacter(text))) {
    return text;
  }
  return names.map((name) => quotedForms.get(name) ?? name).join(" ");
}

function getSymbolId(name) {
  if (!symbolIds.has(name)) {
    if (machine.spareSymbol === null) {
      const known = machine.symbolLabels.filter((_, id) => id && !machine.choices.includes(id));
      throw new InputError(`“${name}” is not among these weights’ symbols: ${known.join(" ")}`);
    }
    symbolIds.set(name, symbolNames.push(name) - 1);
  }
  return symbolIds.get(name);
}

// Returns the symbol ids of an input, and the index of the one under the head.
function parseInput(text) {
  if (machine.inputStyle !== "morphett") return { symbols: splitText(text).map(getSymbolId), head: 0 };
  const head = Math.max(0, [...text].indexOf("*"));
  if (head && machine.leftEnd) {
    throw new InputError("On a one-way tape the head starts on the first cell. Remove the *.");
  }
  const names = [...text.replaceAll("*", "")].map((name) => (name === " " ? symbolNames[0] : name));
  return { symbols: names.map(getSymbolId), head };
}

// Returns a symbol as messages show it, where a space must be visible.
function getSymbolLabel(id) {
  return machine.symbolLabels[id] ?? (symbolNames[id].trim() || `'${symbolNames[id]}'`);
}

const formatSymbols = (ids) => ids.map(getSymbolLabel).join(",");
