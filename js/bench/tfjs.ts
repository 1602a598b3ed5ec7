// Times a training step of the small network on 16 pictures, in turns with TensorFlow.js on each of
// its back ends that can train it.

import { createRequire } from "node:module";
import type { Scalar, Tensor4D } from "@tensorflow/tfjs";
import { arange, randint } from "faltung-js";
import { LAYERS, Network } from "../examples/network.js";

// Node would get a build for older JavaScript, which takes three times as long.
const require = createRequire(import.meta.url);
const tf: typeof import("@tensorflow/tfjs") = require("@tensorflow/tfjs/dist/tf.es2017.js");
require("@tensorflow/tfjs-backend-wasm");

const BATCH = 16;
const data = { pictures: randint(256, [BATCH, 1, 28, 28]).byte(), labels: randint(10, [BATCH]) };

function ours(): () => number {
  const [network, batch] = [new Network(), arange(BATCH)];
  return () => network.step(data, batch);
}

function theirs(): () => number {
  const [conv1, conv2, hidden, fc] = Object.values(LAYERS).map(([outputs, inputs, ...kernel]) => {
    const shape = [...kernel, inputs, outputs];
    const weight = tf.randomNormal(shape, 0, kernel.reduce((a, b) => a * b, inputs) ** -0.5);
    return { weight: tf.variable(weight), bias: tf.variable(tf.zeros([outputs])) };
  });
  const pictures = tf.tensor(data.pictures.float().toTypedArray() as Float32Array, [
    BATCH,
    28,
    28,
    1,
  ]);
  const labels = tf.oneHot(data.labels.tolist() as number[], 10);
  const loss = (): Scalar => {
    let x = tf.div(tf.sub(tf.div(pictures, 255), 0.29), 0.35);
    for (const { weight, bias } of [conv1, conv2]) {
      const sums = tf.conv2d(x as Tensor4D, weight as Tensor4D, 1, "same");
      x = tf.relu(tf.maxPool(tf.add<Tensor4D>(sums, bias), 2, 2, "valid"));
    }
    x = tf.relu(tf.add(tf.matMul(tf.reshape(x, [BATCH, -1]), hidden.weight), hidden.bias));
    return tf.losses.softmaxCrossEntropy(labels, tf.add(tf.matMul(x, fc.weight), fc.bias));
  };
  const adam = tf.train.adam(1e-3);
  return () => tf.tidy(() => adam.minimize(loss, true)?.dataSync()[0] ?? Number.NaN);
}

function milliseconds(step: () => number): number {
  const start = performance.now();
  if (!Number.isFinite(step())) throw new Error("the loss is not a number");
  return performance.now() - start;
}

const median = (times: number[]): number => times.toSorted((a, b) => a - b)[times.length >> 1];

tf.enableProdMode();
process.exitCode = 1;
for (const backend of ["cpu", "wasm"]) {
  await tf.setBackend(backend);
  const steps = [ours(), theirs()];
  try {
    steps.forEach(milliseconds);
  } catch (error) {
    console.log(`TensorFlow.js ${tf.version_core} on ${backend} cannot train it: ${error}`);
    continue;
  }
  const rounds = Array.from({ length: 5 }, () => steps.map(milliseconds));
  const [own, other] = [0, 1].map((side) => median(rounds.map((round) => round[side])));
  console.log(
    `faltung ${own.toFixed(1)} ms, TensorFlow.js ${tf.version_core} on ${backend} ` +
      `${other.toFixed(0)} ms: ${(other / own).toFixed(1)}x`,
  );
  process.exitCode = 0;
}
