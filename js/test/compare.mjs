// Runs beside the installed package, and compares with what native.py wrote.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { gunzipSync } from "node:zlib";
import { arange, load, manualSeed, tensor } from "faltung-js";
import { examples, Network } from "../examples/network.js";

const read = (name) => gunzipSync(readFileSync(`data/train-${name}-ubyte.gz`));
const data = examples(read("images-idx3"), read("labels-idx1"));
manualSeed(0);
const network = new Network();
const own = { scores: network.forward(data.pictures.narrow(0, 0, 64)) };
network.step(data, arange(64));
for (const [name, weight] of Object.entries(network.weights)) own[`grad ${name}`] = weight.grad;
own["loss after a step"] = tensor(network.step(data, arange(64)));

const native = load(readFileSync("native.safetensors"));
assert.deepEqual(Object.keys(native).sort(), Object.keys(own).sort());
for (const [name, expected] of Object.entries(native)) {
  const error = own[name].sub(expected).norm().div(expected.norm()).item();
  console.log(`${name}: ${error.toExponential(1)}`);
  assert.ok(error < 1e-4, name);
}
