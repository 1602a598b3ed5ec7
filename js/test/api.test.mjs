import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import v8 from "node:v8";
import vm from "node:vm";
import * as faltung from "faltung-js";

const { load, memory, nn, noGrad, ones, optim, save, scope, tensor, zeros } = faltung;
const F = nn.functional;
const holds = (actual, list, dtype = actual.dtype) =>
  assert.deepEqual([actual.tolist(), actual.dtype], [list, dtype]);

test("tensors come from nested and typed arrays", () => {
  holds(tensor([[1, 2.5]]), [[1, 2.5]], "float32");
  holds(tensor(0.1, { dtype: "float64" }), 0.1);
  holds(tensor([true, false]), [true, false], "bool");
  holds(tensor([[], []]), [[], []], "float32");
  holds(tensor(new Int16Array([9, -1, 2]).subarray(1), { shape: [-1, 1] }), [[-1], [2]], "int32");
  holds(tensor(Buffer.from([1, 255])), [1, 255], "uint8");
  holds(tensor([1.5], { dtype: "bfloat16" }), [1.5], "bfloat16");
  assert.deepEqual(
    tensor([2n ** 62n])
      .add(1n)
      .toTypedArray(),
    BigInt64Array.of(2n ** 62n + 1n),
  );
});

test("arguments go by position, by name and one by one", () => {
  const x = faltung.arange(6).reshape(2, 3);
  holds(x.sum(1, { keepdim: true }), [[3], [12]], "int64");
  holds(x.sum(undefined, true, "float64"), [[15]], "float64");
  holds(zeros([1, 2], { dtype: "int32" }), [[0, 0]], "int32");
  holds(faltung.var(tensor([1, 3])), 2);
  holds(x.max(1).indices, [2, 2]);
  holds(faltung.cat(x.unbind(0)), [0, 1, 2, 3, 4, 5]);
  holds(ones(1).mul(-0).reciprocal().clamp({ max: Number.POSITIVE_INFINITY }), [-1 / 0]);
  holds(
    ones(1)
      .maskedFill(tensor([true]), Number.NaN)
      .isnan(),
    [true],
  );
});

test("a whole number is an integer only beside integers", () => {
  holds(tensor(Uint8Array.of(0, 192)).sub(128).div(128), [-1, 0.5], "float32");
  holds(tensor(Uint8Array.of(1)).add_(1).add(1n), [3], "uint8");
  holds(faltung.full([1], 1), [1], "float32");
  holds(faltung.where(tensor([true, false]), 1, 0).clamp(0, 2), [1, 0], "float32");
  holds(faltung.arange(2).add(1), [1, 2], "int64");
  const large = tensor([1, 2n ** 60n + 1n], { dtype: "int64" }).sub(2 ** 60);
  assert.equal(large.toTypedArray()[1], 1n);
});

test("a conversion that changes nothing gives the same tensor", () => {
  const x = tensor([1], { requiresGrad: true });
  const sgd = new optim.SGD([x.float()], vm.runInNewContext("({ lr: 1 })"));
  x.contiguous().dispose();
  x.sum().backward();
  sgd.step();
  assert.equal(JSON.stringify({ x }), '{"x":[0]}');
});

test("errors name their cause", () => {
  const cases = [
    [() => F.conv2d(ones(1, 3, 5, 5), ones(2, 4, 3, 3)), /conv2d: the input has 3 channels/],
    [() => ones(2).sum({ keepDim: true }), /sum: it has no option keepDim, only .*keepdim/],
    [() => ones(2).sum(0, { dim: 0 }), /dim is given twice/],
    [() => ones(2).matmul(), /other is missing/],
    [() => ones(2).exp(1), /at most 1 arguments/],
    [() => ones(2).add(new Float32Array(2)), /this Float32Array/],
    [() => ones(2) + 1, /operators do not take tensors/],
    [() => ones(2.5), /size must be/],
    [() => ones(2 ** 32 + 1), /size must be/],
    [() => ones(2 ** 20, 2 ** 20), /overflows/],
    [() => tensor([[1], [2, 3]]), /ragged/],
    [() => tensor(["1"]), /an element is "1"/],
    [() => tensor([2n ** 63n]), /does not fit/],
    [() => tensor([1], { dtype: "f32" }), /dtype/],
    [() => new optim.AdamW([ones(1)], 0.1), /its options are an object/],
    [() => ones(1).backward(null, { retain_graph: true }), /only retainGraph/],
    [() => load(new Uint8Array(9)), /not a safetensors/],
    [() => new optim.SGD([ones(1)], { learningRate: 1 }), /no option learningRate/],
    [() => scope(async () => ones(1)), /cannot be async/],
  ];
  for (const [work, message] of cases) assert.throws(work, message);
  holds(ones(1).add(1), [2]);
});

test("gradients add up in grad, and can be changed there", () => {
  const x = tensor([1, 2], { requiresGrad: true });
  assert.equal(x.grad, null);
  const y = x.square();
  y.backward(ones(2), { retainGraph: true });
  y.sum().backward();
  holds(x.grad, [4, 8]);
  assert.equal(
    noGrad(() => x.sub_(x.grad)),
    x,
  );
  x.grad.zero_();
  x.sum().backward();
  holds(x, [-3, -6]);
  holds(x.grad, [1, 1]);
  assert.throws(
    () =>
      noGrad(() => x.exp())
        .sum()
        .backward(),
    /backward/,
  );
  assert.throws(() => noGrad(() => x.reshape(3)), /reshape/);
  assert.ok(x.exp().requiresGrad);
});

test("the switch for plain sums holds for a scope or for good", () => {
  const [x, w] = [faltung.randn(4, 64, 20, 20), faltung.randn(64, 64, 3, 3)];
  // Winograd's algorithm rounds differently from a plain sum.
  const run = () => F.conv2d(x, w);
  const differs = (a, b) => a.sub(b).abs().sum().item() > 0;
  const plain = faltung.directConv(run);
  assert.ok(differs(plain, run()));
  faltung.setDirectConv(true);
  assert.ok(!differs(plain, run()));
  faltung.setDirectConv(false);
});

test("batch norm updates its running statistics", () => {
  const [mean, variance] = [zeros(1), ones(1)];
  F.batchNorm(tensor([[1], [3]]), mean, variance, { training: true, momentum: 0.5 });
  holds(faltung.cat([mean, variance]), [1, 1.5]);
});

test("an optimizer keeps its state across scopes", () => {
  const x = tensor([0], { requiresGrad: true });
  const sgd = new optim.SGD({ x, unused: ones(1) }, { lr: 1, momentum: 0.5 });
  for (const _ of [1, 2]) {
    scope(() => {
      sgd.zeroGrad();
      x.sum().backward();
      sgd.step();
    });
  }
  holds(x, [-2.5]);
});

test("Adam keeps the averages of a 16-bit parameter in float32", () => {
  const x = tensor([1], { dtype: "float16", requiresGrad: true });
  const adam = new optim.Adam([x], { lr: 0.01 });
  x.mul(1e-3).sum().backward();
  adam.step();
  adam.step();
  assert.ok(Math.abs(x.item() - 0.98) < 1e-3);
});

test("a step that fails changes no parameter", () => {
  const [x, whole] = [tensor([1], { requiresGrad: true }), tensor([1], { dtype: "int32" })];
  x.sum().backward();
  whole.grad = tensor([1], { dtype: "int32" });
  assert.throws(() => new optim.SGD([x, whole], { lr: 1 }).step(), /must hold floats/);
  holds(x, [1]);
});

test("safetensors go both ways, with any names", () => {
  const entries = [
    ["__proto__", tensor([1n])],
    ['ü"\n', ones(1, 2).half().t()],
  ];
  const loaded = Object.entries(load(save(Object.fromEntries(entries)).buffer));
  assert.deepEqual(loaded.map(String), entries.map(String));
});

test("load warns about what it skips", (context) => {
  const warn = context.mock.method(console, "warn", () => {});
  const header = '{"rope":{"dtype":"C64","shape":[],"data_offsets":[0,8]}}';
  const file = new Uint8Array(16 + header.length);
  file[0] = header.length;
  file.set(new TextEncoder().encode(header), 8);
  assert.deepEqual(load(file), {});
  assert.match(warn.mock.calls[0].arguments[0], /skipped .* rope/);
});

test("memory is freed by scopes, by dispose and by the collector", async () => {
  v8.setFlagsFromString("--expose-gc");
  const collect = async () => {
    for (let round = 0; round < 5; round++) await setTimeout(10, vm.runInNewContext("gc")());
    return memory().tensors;
  };
  const before = await collect();
  let lost;
  const { list } = scope(() => {
    lost = ones(1);
    return scope(() => ({ list: [lost.add(1).add(1)] }));
  });
  assert.throws(() => scope(() => ones(1).reshape(2)), /reshape/);
  assert.throws(() => lost.exp(), /freed/);
  holds(scope(() => list[0].add(1)).keep(), [4]);
  list[0][Symbol.dispose]();
  assert.equal(memory().tensors, before + 1);
  assert.equal(await collect(), before);
});

test("a write through a view reaches the base and its other views", () => {
  const base = ones(2, 2);
  const column = base.select(1, 0);
  base.select(0, 0).zero_();
  assert.deepEqual(base.flatten().tolist(), [0, 0, 1, 1]);
  assert.deepEqual(column.tolist(), [0, 1]);
});
