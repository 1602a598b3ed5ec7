// Writes small ONNX files. The numbers are those of the fields in `onnx.proto`.

export const [FLOAT, INT8, INT64] = [1, 3, 7];

function varint(value) {
  const rest = BigInt.asUintN(64, BigInt(value));
  return rest < 128n ? [Number(rest)] : [Number(rest & 127n) | 128, ...varint(rest >> 7n)];
}

/** A message. A field is a number, a string or bytes, or an array of those if it repeats. */
function message(fields) {
  const encode = (tag, value) => {
    if (typeof value === "number") return Buffer.from([...varint(tag * 8), ...varint(value)]);
    const bytes = Buffer.from(value);
    return Buffer.concat([Buffer.from([...varint(tag * 8 + 2), ...varint(bytes.length)]), bytes]);
  };
  const repeat = ([tag, values]) => [values ?? []].flat().map((value) => encode(tag, value));
  return Buffer.concat(Object.entries(fields).flatMap(repeat));
}

/** An input or an output. A dimension is a size, a name or `null`. */
export function port(name, type, shape) {
  const dim = (size) => message(typeof size === "string" ? { 2: size } : { 1: size });
  const tensor = message({ 1: type, 2: shape && message({ 1: shape.map(dim) }) });
  return message({ 1: name, 2: message({ 1: tensor }) });
}

export function weight(name, shape, values) {
  return message({ 1: shape, 2: FLOAT, 8: name, 9: Float32Array.from(values).buffer });
}

export function externalWeight(name, shape, file) {
  return message({ 1: shape, 2: FLOAT, 8: name, 13: message({ 1: "location", 2: file }), 14: 1 });
}

/** A node, whose attributes are lists of integers. */
export function node(operator, inputs, outputs, attributes = {}) {
  const lists = Object.entries(attributes).map(([key, own]) => message({ 1: key, 8: own, 20: 7 }));
  return message({ 1: inputs, 2: outputs, 3: `the ${operator}`, 4: operator, 5: lists });
}

export function model({ inputs, outputs, nodes, weights }) {
  const graph = message({ 1: nodes, 2: "main", 5: weights, 11: inputs, 12: outputs });
  const property = message({ 1: "labels", 2: "cat,dog" });
  return message({ 1: 8, 2: "writer", 3: "1.0", 7: graph, 8: message({ 2: 17 }), 14: property });
}

/** The weights of `network`, of the shape [4, 3, 3, 3], and its bias. */
export const FILTERS = Array.from({ length: 108 }, (_, at) => Math.sin(at));
export const BIAS = [0.5, -0.5, 0, 1];

/** A convolution with ReLU, which gives its maps and their means. */
export function network() {
  return model({
    inputs: [port("images", FLOAT, ["batch", 3, null, null])],
    outputs: [port("scores", FLOAT, ["batch", 4, 1, 1]), port("/maps:0", FLOAT)],
    weights: [weight("w", [4, 3, 3, 3], FILTERS), weight("b", [4], BIAS)],
    nodes: [
      node("Conv", ["images", "w", "b"], ["sums"], { pads: [1, 1, 1, 1] }),
      node("Relu", ["sums"], ["/maps:0"]),
      node("GlobalAveragePool", ["/maps:0"], ["scores"]),
    ],
  });
}
