// Trains the network, and reports to the page.

import { manualSeed, scope } from "faltung-js";
import { batches, examples, Network } from "../examples/network.js";

const EPOCHS = 4;
const BATCH = 64;

export type Report =
  | { kind: "start"; steps: number; pixels: Uint8Array; labels: Uint8Array }
  | { kind: "step"; loss: number; milliseconds: number }
  | { kind: "test"; predictions: number[]; accuracy: number }
  | { kind: "end"; error?: string };

const report = (message: Report): void => postMessage(message);

async function download(url: string): Promise<Uint8Array> {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`the server answers ${response.status}`);
  const bytes = new Uint8Array(await response.arrayBuffer());
  // An IDX file starts with a zero. It comes so if the server has made the browser unzip it.
  if (bytes[0] === 0) return bytes;
  if (bytes[0] !== 0x1f) throw new Error("the server sends something else in its place");
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

function read(name: string): Promise<Uint8Array> {
  const url = `data/${name}-ubyte.gz`;
  return download(url).catch((error: Error) => {
    throw new Error(`cannot load ${url}: ${error.message}`);
  });
}

async function train(): Promise<void> {
  const names = ["train-images-idx3", "train-labels-idx1", "t10k-images-idx3", "t10k-labels-idx1"];
  const [pictures, labels, testPictures, testLabels] = await Promise.all(names.map(read));
  const [training, testing] = [examples(pictures, labels), examples(testPictures, testLabels)];
  const count = training.labels.numel();
  const steps = EPOCHS * Math.floor(count / BATCH);
  report({
    kind: "start",
    steps,
    pixels: testPictures.subarray(16),
    labels: testLabels.subarray(8),
  });

  manualSeed(0);
  const network = new Network();
  report({ kind: "test", ...network.test(testing) });
  for (let epoch = 0; epoch < EPOCHS; epoch++) {
    scope(() => {
      for (const [at, batch] of batches(count, BATCH).entries()) {
        const start = performance.now();
        const loss = network.step(training, batch);
        report({ kind: "step", loss, milliseconds: performance.now() - start });
        if (at % 26 === 25) report({ kind: "test", ...network.test(testing) });
      }
    });
  }
}

train().then(
  () => report({ kind: "end" }),
  (error: Error) => report({ kind: "end", error: error.message }),
);
