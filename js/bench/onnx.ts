// Times networks of bench/zoo.py on one thread, in turns with onnxruntime-web's WebAssembly.
//
//   npm install --no-save onnxruntime-web && npm run bench:onnx -- [NAME..]

import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { onnx, scope, tensor } from "faltung-js";

process.env.ORT_DISABLE_TELEMETRY = "1";
const ort = createRequire(import.meta.url)("onnxruntime-web");
ort.env.wasm.numThreads = 1;

const FILES = [
  "ocr-detector",
  "ocr-reader",
  "ocr-angle",
  "silero",
  "magika",
  "basic-pitch",
  "piper",
];
const ARRAYS = { float32: Float32Array, int32: Int32Array, int64: BigInt64Array };
const DESCRIBE = `import json, sys, zoo
path, inputs = zoo.onnx_file(sys.argv[1])
print(json.dumps([str(path), [[x.dtype.name, x.shape, x.tobytes().hex()] for x in inputs]]))`;

type Input = [dtype: keyof typeof ARRAYS, shape: number[], hex: string];
type Run = () => Promise<Float32Array> | Float32Array;

async function contenders(name: string): Promise<Run[]> {
  const options = { cwd: new URL("../../bench", import.meta.url), maxBuffer: 1 << 28 };
  const described = execFileSync("python", ["-c", DESCRIBE, name], options).toString();
  const [path, inputs]: [string, Input[]] = JSON.parse(described);
  const file = readFileSync(path);
  const [model, session] = [onnx.load(file), await ort.InferenceSession.create(file)];
  const feed = <T>(
    make: (dtype: string, data: Parameters<typeof tensor>[0], shape: number[]) => T,
  ) =>
    Object.fromEntries(
      inputs.map(([dtype, shape, hex], index) => {
        const data = new ARRAYS[dtype](new Uint8Array(Buffer.from(hex, "hex")).buffer);
        return [model.inputs[index].name, make(dtype, data, shape)];
      }),
    );
  const [theirs, first] = [feed((...parts) => new ort.Tensor(...parts)), model.outputs[0].name];
  const ours = feed((_, data, shape) => tensor(data, { shape }));
  return [
    async () => (await session.run(theirs))[first].data,
    () => scope(() => model.run(ours)[first].toTypedArray() as Float32Array),
  ];
}

/** The median milliseconds of the runs in half a second, and of at least three. */
async function time(run: Run): Promise<number> {
  const [times, end] = [[] as number[], performance.now() + 500];
  while (times.length < 3 || performance.now() < end) {
    const start = performance.now();
    await run();
    times.push(performance.now() - start);
  }
  return times.sort((a, b) => a - b)[times.length >> 1];
}

for (const name of process.argv.length > 2 ? process.argv.slice(2) : FILES) {
  const [theirs, ours] = await contenders(name);
  const [wanted, got] = [await theirs(), await ours()];
  const error = wanted.reduce((sum, value, index) => sum + (value - got[index]) ** 2, 0);
  const size = wanted.reduce((sum, value) => sum + value ** 2, 0);
  if (!(Math.sqrt(error / size) < 3e-3)) throw new Error(`${name}: the results differ`);
  let [peer, own] = [Infinity, Infinity];
  for (let round = 0; round < 2; round++) {
    [peer, own] = [Math.min(peer, await time(theirs)), Math.min(own, await time(ours))];
  }
  const times = `onnxruntime-web ${peer.toFixed(2)} ms, faltung ${own.toFixed(2)} ms`;
  console.log(`${name.padEnd(14)}${times}, ${(peer / own).toFixed(2)}x`);
}
