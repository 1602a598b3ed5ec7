import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import v8 from "node:v8";
import vm from "node:vm";
import { memory, nn, ones, onnx, randn, scope, tensor } from "faltung-js";
import * as writer from "./writer.mjs";

const { BIAS, FILTERS, FLOAT, INT8, INT64, model, network, node, port, weight } = writer;

const maps = (images) => {
  const filters = tensor(FILTERS, { shape: [4, 3, 3, 3] });
  return nn.functional.conv2d(images, filters, tensor(BIAS), { padding: 1 }).relu();
};

function assertClose(actual, expected) {
  assert.deepEqual(actual.shape, expected.shape);
  assert.ok(actual.sub(expected).abs().max().item() < 1e-4);
}

/** A file that adds `w` to `x`. */
const adder = (w) =>
  model({
    inputs: [port("x", FLOAT, [null])],
    outputs: [port("y", FLOAT, [null])],
    weights: [w],
    nodes: [node("Add", ["x", "w"], ["y"])],
  });

test("a model describes its inputs, its outputs and itself", () => {
  const { inputs, outputs, metadata } = onnx.load(network());
  const float = { elementType: "float", dtype: "float32" };
  assert.deepEqual(inputs, [{ name: "images", ...float, shape: ["batch", 3, null, null] }]);
  assert.deepEqual(outputs[1], { name: "/maps:0", ...float, shape: null });
  assert.deepEqual(metadata, {
    producerName: "writer",
    producerVersion: "1.0",
    domain: "",
    version: 0,
    description: "",
    graphName: "main",
    graphDescription: "",
    opset: 17,
    properties: { labels: "cat,dog" },
  });
});

test("it gives its outputs by name, for inputs of any size and strides", () => {
  const net = onnx.load(Uint8Array.from(network()).buffer);
  for (const images of [randn(1, 3, 8, 8), randn(2, 5, 11, 3).permute(0, 3, 1, 2)]) {
    const outputs = net.run({ images });
    assert.deepEqual(Object.keys(outputs), ["scores", "/maps:0"]);
    assertClose(outputs["/maps:0"], maps(images));
    assertClose(outputs.scores, maps(images).mean([2, 3], true));
    assertClose(net.run(new Map([["images", images]])).scores, outputs.scores);
  }
});

test("gradients reach its inputs", () => {
  const images = randn(1, 3, 6, 6, { requiresGrad: true });
  onnx.load(network()).run({ images })["/maps:0"].sum().backward();
  const actual = images.grad;
  images.grad = null;
  maps(images).sum().backward();
  assertClose(actual, images.grad);
});

test("integers keep their values, and narrow ones are checked", () => {
  const file = model({
    inputs: [port("ids", INT64, [1]), port("small", INT8, [1])],
    outputs: [port("__proto__", INT64, [1]), port("same", INT8, [1])],
    nodes: [node("Neg", ["ids"], ["__proto__"]), node("Identity", ["small"], ["same"])],
  });
  const net = onnx.load(file);
  assert.deepEqual([net.inputs[1].elementType, net.inputs[1].dtype], ["int8", "int32"]);
  const ids = tensor([2n ** 60n + 1n]);
  const [negated, same] = Object.values(net.run({ ids, small: tensor(Int8Array.of(-128)) }));
  assert.deepEqual([negated.toTypedArray()[0], same.item()], [-(2n ** 60n) - 1n, -128]);
  assert.throws(() => net.run({ ids, small: tensor(Int32Array.of(128)) }), /small/);
});

test("a change to an output reaches neither the input nor the model", () => {
  const file = model({
    inputs: [port("x", FLOAT, [1])],
    outputs: [port("y", FLOAT, [1]), port("z", FLOAT, [1])],
    weights: [weight("w", [1], [5])],
    nodes: [node("Identity", ["x"], ["y"]), node("Identity", ["w"], ["z"])],
  });
  const [net, x] = [onnx.load(file), ones(1)];
  for (const output of Object.values(net.run({ x }))) output.add_(1);
  assert.deepEqual([x.item(), net.run({ x }).z.item()], [1, 5]);
});

test("a file that cannot be loaded is refused with its cause", () => {
  const unknown = model({
    inputs: [port("x", FLOAT)],
    outputs: [port("z", FLOAT)],
    nodes: [node("Levitate", ["x"], ["y"]), node("Vanish", ["y"], ["z"])],
  });
  const pointer = Buffer.from("version https://git-lfs.github.com/spec/v1\n");
  for (const [file, cause] of [
    ["network.onnx", /onnx.load: it takes a file's bytes/],
    [new Uint8Array(), /empty/],
    [network().subarray(0, 100), /damaged/],
    [pointer, /lfs/i],
    [unknown, /Levitate.*Vanish/],
    [adder(writer.externalWeight("w", [1], "weights.bin")), /weights\.bin|external/],
  ]) {
    assert.throws(() => onnx.load(file), cause);
  }
});

test("wrong inputs are named, and so is a node that fails", () => {
  const [net, images] = [onnx.load(network()), randn(1, 3, 4, 4)];
  for (const [inputs, cause] of [
    [images, /an object with a tensor for each input: { images }/],
    [undefined, /an object with a tensor/],
    [{ images: [1] }, /the input images must be a tensor/],
    [{}, /images/],
    [{ images, extra: images }, /extra/],
    [{ images: images.double() }, /images.*f64/],
    [{ images: randn(1, 2, 4, 4) }, /images.*\[1, 2, 4, 4\]/],
  ]) {
    assert.throws(() => net.run(inputs), cause);
  }
  assert.throws(() => onnx.load(adder(weight("w", [2], [1, 2]))).run({ x: ones(3) }), /the Add/);
  assert.deepEqual(net.run({ images }).scores.shape, [1, 4, 1, 1]);
});

test("models and their outputs are freed as tensors are", () => {
  const [file, x] = [adder(weight("w", [1], [2])), ones(1)];
  let [lost, kept] = [];
  const { returned } = scope(() => {
    [lost, kept] = [onnx.load(file), onnx.load(file).keep()];
    return { returned: onnx.load(file) };
  });
  assert.throws(() => lost.run({ x }), /the model was freed/);
  const before = memory().tensors;
  scope(() => assert.equal(kept.run({ x }).y.item(), 3));
  assert.equal(memory().tensors, before);

  const { y } = returned.run({ x });
  returned.dispose();
  returned.dispose();
  assert.throws(() => returned.run({ x }), /the model was freed/);
  assert.deepEqual([y.item(), kept.run({ x }).y.item()], [3, 3]);
});

test("the memory of a freed or forgotten model is used again", async () => {
  v8.setFlagsFromString("--expose-gc");
  const collect = vm.runInNewContext("gc");
  const size = 2 ** 20;
  const file = adder(weight("w", [size], new Float32Array(size)));
  for (const free of [(net) => net.dispose(), () => {}]) {
    const before = memory().bytes;
    for (let round = 0; round < 30; round++) {
      free(onnx.load(file));
      collect();
      await setTimeout(1);
    }
    assert.ok(memory().bytes - before < 15 * file.length);
  }
});
