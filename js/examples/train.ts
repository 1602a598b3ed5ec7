// Trains the small network in Node, on a folder of IDX files.

import { readFileSync } from "node:fs";
import { gunzipSync } from "node:zlib";
import { manualSeed, scope } from "faltung-js";
import { batches, examples, Network } from "./network.js";

const folder = process.argv[2] ?? "../crates/faltung-cli/data";
const read = (name: string): Uint8Array => gunzipSync(readFileSync(`${folder}/${name}-ubyte.gz`));
const [training, testing] = ["train", "t10k"].map((part) =>
  examples(read(`${part}-images-idx3`), read(`${part}-labels-idx1`)),
);

manualSeed(0);
const network = new Network();
for (const epoch of [1, 2, 3]) {
  scope(() => {
    for (const batch of batches(training.labels.numel(), 64)) network.step(training, batch);
  });
  const percent = (100 * network.test(testing).accuracy).toFixed(1);
  console.log(`epoch ${epoch}: ${percent}% of the test pictures are right`);
}
