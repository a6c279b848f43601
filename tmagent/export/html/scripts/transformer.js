// The forward pass, as defined in transformer/forward.py and frame.py.
//
// It skips the zeros of the weights and of the activations. A matrix [tokens, width] of activations
// is a flat Float64Array, which is allocated once and reused by every pass.

const TOKEN_ROLES = network.groups.flatMap(({ role, size }) => Array(size).fill(role));
const TOKEN_COUNT = TOKEN_ROLES.length;
const MODEL_WIDTH = network.groups[0].constant.length;
const MIN_EXPONENT = -104; // below this, exp underflows to 0 in float32

// The non-zero entries of a matrix, row by row. Rows that are all zeros are left out.
class SparseMatrix {
  constructor(rows) {
    const entries = rows.map((row) => [...row.entries()].filter(([, value]) => value !== 0));
    const usedRows = [...entries.keys()].filter((row) => entries[row].length);
    let entryCount = 0;
    this.rowCount = rows.length;
    this.columnCount = rows[0]?.length ?? 0;
    this.rows = Int32Array.from(usedRows);
    this.rowEnds = Int32Array.from(usedRows, (row) => (entryCount += entries[row].length));
    this.columns = Int32Array.from(entries.flat(), ([column]) => column);
    this.values = Float64Array.from(entries.flat(), ([, value]) => value);
  }

  // output += input × this, for the tokens from `firstToken` on.
  addProduct(input, output, firstToken) {
    const { rows, rowEnds, columns, values, rowCount, columnCount } = this;
    for (let token = firstToken; token < TOKEN_COUNT; token++) {
      const inputStart = token * rowCount;
      const outputStart = token * columnCount;
      for (let index = 0, entry = 0; index < rows.length; entry = rowEnds[index++]) {
        const activation = input[inputStart + rows[index]];
        if (activation === 0) continue;
        for (const end = rowEnds[index]; entry < end; entry++) {
          output[outputStart + columns[entry]] += activation * values[entry];
        }
      }
    }
  }
}

// A matrix together with the buffer [tokens, columns] that holds its product.
class Projection {
  constructor(rows) {
    this.matrix = new SparseMatrix(rows);
    this.output = new Float64Array(TOKEN_COUNT * this.matrix.columnCount);
  }

  projectTokens(input, firstToken = 0) {
    this.output.fill(0);
    this.matrix.addProduct(input, this.output, firstToken);
    return this.output;
  }
}

class AttentionLayer {
  constructor({ name, job, causal, norm, query, key, value, output }) {
    Object.assign(this, { name, job, causal, norm });
    this.query = new Projection(query);
    this.key = new Projection(key);
    this.value = new Projection(value);
    this.output = new SparseMatrix(output);
    this.attended = new Float64Array(this.value.output.length);
    this.weights = new Float64Array(TOKEN_COUNT * causal.length * TOKEN_COUNT); // [to, head, from]
  }

  updateStream(input, stream, firstToken) {
    const { causal, weights, attended } = this;
    const queries = this.query.projectTokens(input, firstToken);
    const keys = this.key.projectTokens(input);
    const values = this.value.projectTokens(input);
    const headCount = causal.length;
    const keyWidth = (this.key.matrix.columnCount / headCount) | 0;
    const valueWidth = (this.value.matrix.columnCount / headCount) | 0;
    attended.fill(0);
    weights.fill(0);
    for (let token = firstToken; token < TOKEN_COUNT; token++) {
      for (let head = 0; head < headCount; head++) {
        const row = token * headCount + head;
        const start = row * TOKEN_COUNT;
        const sourceCount = causal[head] ? token + 1 : TOKEN_COUNT;
        for (let dimension = 0; dimension < keyWidth; dimension++) {
          const query = queries[row * keyWidth + dimension];
          if (query === 0) continue;
          for (let source = 0; source < sourceCount; source++) {
            const key = keys[(source * headCount + head) * keyWidth + dimension];
            weights[start + source] += query * key;
          }
        }
        applySoftmax(weights, start, start + sourceCount);
        for (let source = 0; source < sourceCount; source++) {
          const weight = weights[start + source];
          if (weight === 0) continue;
          const valueStart = (source * headCount + head) * valueWidth;
          for (let dimension = 0; dimension < valueWidth; dimension++) {
            attended[row * valueWidth + dimension] += weight * values[valueStart + dimension];
          }
        }
      }
    }
    this.output.addProduct(attended, stream, firstToken);
  }

  // Returns the last pass's attention from `token`, as arrays [heads][tokens].
  getAttention(token) {
    return this.causal.map((_, head) => {
      const start = (token * this.causal.length + head) * TOKEN_COUNT;
      return [...this.weights.subarray(start, start + TOKEN_COUNT)];
    });
  }
}

class ReluLayer {
  constructor({ norm, input, bias, output }) {
    this.norm = norm;
    this.input = new Projection(input);
    this.bias = Float64Array.from(bias);
    this.output = new SparseMatrix(output);
  }

  updateStream(input, stream, firstToken) {
    const { bias } = this;
    const units = this.input.projectTokens(input, firstToken);
    for (let start = firstToken * bias.length; start < units.length; start += bias.length) {
      for (let unit = 0; unit < bias.length; unit++) {
        const activation = units[start + unit] + bias[unit];
        units[start + unit] = activation < 0 ? 0 : activation;
      }
    }
    this.output.addProduct(units, stream, firstToken);
  }
}

function applySoftmax(scores, start, end) {
  let maximum = -Infinity;
  for (let index = start; index < end; index++) {
    if (scores[index] > maximum) maximum = scores[index];
  }
  let total = 0;
  for (let index = start; index < end; index++) {
    const exponent = scores[index] - maximum;
    total += scores[index] = exponent < MIN_EXPONENT ? 0 : exponent === 0 ? 1 : Math.exp(exponent);
  }
  for (let index = start; index < end; index++) scores[index] /= total;
}

// Returns `stream` with a masked RMS norm applied to each token. A row of zeros stays zero.
function applyRmsNorm(mask, stream) {
  const masked = stream.map((value, index) => value * mask[index % MODEL_WIDTH]);
  for (let start = 0; start < masked.length; start += MODEL_WIDTH) {
    const row = masked.subarray(start, start + MODEL_WIDTH);
    const rms = Math.hypot(...row) / Math.sqrt(MODEL_WIDTH) || 1;
    row.set(row.map((value) => value / rms));
  }
  return masked;
}

class Transformer {
  constructor({ layers, groups, tables, rotation, readouts }) {
    const toTypedRows = (rows) => rows.map((row) => Float64Array.from(row));
    const members = groups.flatMap((group) =>
      Array.from({ length: group.size }, (_, member) => ({ ...group, member })),
    );
    const typedTables = Object.fromEntries(
      Object.entries(tables).map(([name, rows]) => [name, toTypedRows(rows)]),
    );
    this.constants = Float64Array.from(members.flatMap(({ constant }) => constant));
    this.lookups = members.flatMap(({ lookups, member }, token) =>
      lookups.map(({ table, slot, address, stride, step, offset }) => ({
        table: typedTables[table],
        start: token * MODEL_WIDTH + slot,
        address: address === null ? -1 : address + stride * member,
        offset: offset + step * member,
      })),
    );
    this.layers = layers.map((layer) => new (layer.causal ? AttentionLayer : ReluLayer)(layer));
    this.readouts = readouts.map((readout) => ({
      ...readout,
      codebook: toTypedRows(readout.codebook),
    }));
    // A rotation is orthogonal, so its transpose is its inverse.
    const transpose = (rows) => rows.map((_, column) => rows.map((row) => row[column]));
    this.rotation = rotation && new Projection(rotation);
    this.inverseRotation = rotation && new Projection(transpose(rotation));
    this.embedding = new Float64Array(this.constants.length);
  }

  // Returns the context [tokens, d] that `ids` describe. The next call overwrites it.
  embedContext(ids) {
    const { embedding } = this;
    embedding.set(this.constants);
    for (const { table, start, address, offset } of this.lookups) {
      const row = table[offset + (address < 0 ? 0 : ids[address])];
      for (let index = 0; index < row.length; index++) embedding[start + index] += row[index];
    }
    return this.rotation ? this.rotation.projectTokens(embedding) : embedding;
  }

  // Runs one pass on `ids`, and writes the step into them. Returns whether the output decodes.
  runPass(ids) {
    const lastToken = TOKEN_COUNT - 1;
    const stream = this.embedContext(ids);
    for (const layer of this.layers) {
      const input = layer.norm ? applyRmsNorm(layer.norm, stream) : stream;
      // Only the last token of the last layer reaches the output.
      layer.updateStream(input, stream, layer === this.layers.at(-1) ? lastToken : 0);
    }
    const output = this.inverseRotation?.projectTokens(stream, lastToken) ?? stream;
    let isDecoded = true;
    for (const { slot, codebook, address } of this.readouts) {
      ids[address] = findCode(codebook, output, lastToken * MODEL_WIDTH + slot);
      isDecoded &&= ids[address] >= 0;
    }
    return isDecoded;
  }
}

// Returns the index of the code within the tolerance of `output` from `start` on, or -1.
function findCode(codebook, output, start) {
  const { tolerance } = network;
  for (let index = 0; index < codebook.length; index++) {
    const code = codebook[index];
    let matched = 0;
    while (matched < code.length && Math.abs(code[matched] - output[start + matched]) <= tolerance) {
      matched++;
    }
    if (matched === code.length) return index;
  }
  return -1;
}

const transformer = new Transformer(network);
