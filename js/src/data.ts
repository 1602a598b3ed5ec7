// Tensors from JavaScript's arrays, and from the bytes of files.

import { scope } from "./context.js";
import { engine } from "./instance.js";
import { kindOf, settle } from "./options.js";
import { indexOf, type Made, Tensor } from "./tensor.js";
import type { DType, Nested, Scalar } from "./types.js";

type Typed = ArrayBufferView & Iterable<number | bigint> & { length: number };

/** The dtype of each typed array, and what it is converted to first if tensors lack its type. */
const TYPED: Record<string, [DType, ((data: Typed) => Typed)?]> = {
  Uint8Array: ["uint8"],
  Uint8ClampedArray: ["uint8"],
  Int32Array: ["int32"],
  BigInt64Array: ["int64"],
  Float16Array: ["float16"],
  Float32Array: ["float32"],
  Float64Array: ["float64"],
  Int8Array: ["int32", (data) => Int32Array.from(data, Number)],
  Int16Array: ["int32", (data) => Int32Array.from(data, Number)],
  Uint16Array: ["int32", (data) => Int32Array.from(data, Number)],
  Uint32Array: ["int64", integers],
  BigUint64Array: ["int64", integers],
};

/**
 * A copy of a number, nested arrays or a typed array. Without a `dtype`, numbers become `float32`,
 * bigints `int64`, and a typed array keeps its type. One size of `shape` may be -1.
 */
export function tensor(
  data: Nested<Scalar | Typed>,
  options: { shape?: readonly number[]; dtype?: DType; requiresGrad?: boolean } = {},
): Tensor {
  const defaults: typeof options = { shape: undefined, dtype: undefined, requiresGrad: false };
  const { shape, dtype, requiresGrad } = settle("tensor", options, defaults);
  if (data instanceof Tensor) throw new TypeError("tensor: this is a tensor already; clone() it");
  return scope(() => {
    const [exact, usual] = isTyped(data) ? fromTyped(data, [data.length]) : fromNested(data, dtype);
    const shaped = shape ? exact.reshape(shape) : exact;
    return shaped.to({ dtype: dtype ?? usual }).requiresGrad_(requiresGrad);
  });
}

/** The bytes of a safetensors file with these tensors. */
export function save(tensors: Record<string, Tensor>): Uint8Array<ArrayBuffer> {
  const entries: [string, Tensor][] =
    tensors instanceof Map ? [...tensors] : Object.entries(tensors);
  const indices = entries.map(([name, value]) => [name, indexOf(value, `save: ${name}`)]);
  return engine.askForBytes({ save: Object.fromEntries(indices) });
}

/** The tensors in the bytes of a safetensors, `.npz` or PyTorch file. No code in it is run. */
export function load(file: ArrayBuffer | ArrayBufferView): Record<string, Tensor> {
  const entries = engine.ask<[string, Made][]>("load", fileBytes("load", file));
  return Object.fromEntries(entries.map(([name, made]) => [name, Tensor.of(made)]));
}

/** @internal */
export function fileBytes(caller: string, file: ArrayBuffer | ArrayBufferView): Uint8Array {
  if (kindOf(file) === "ArrayBuffer" || ArrayBuffer.isView(file)) return bytesOf(file);
  throw new TypeError(`${caller}: it takes a file's bytes, as an ArrayBuffer or a Uint8Array`);
}

function bytesOf(data: ArrayBuffer | ArrayBufferView): Uint8Array {
  if (!ArrayBuffer.isView(data)) return new Uint8Array(data);
  return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
}

function isTyped(data: unknown): data is Typed {
  return ArrayBuffer.isView(data) && !(data instanceof DataView);
}

function integers(data: Iterable<Scalar>): BigInt64Array {
  return BigInt64Array.from(data, (value) => {
    if (BigInt.asIntN(64, BigInt(value)) === BigInt(value)) return BigInt(value);
    throw new RangeError(`tensor: ${value} does not fit an int64`);
  });
}

/** A tensor that holds the data exactly, and the dtype that such data gets by default. */
function fromTyped(data: Typed, shape: number[]): [Tensor, DType] {
  const [dtype, convert] = TYPED[kindOf(data)];
  const bytes = bytesOf(convert?.(data) ?? data);
  return [Tensor.of(engine.ask({ fromBytes: [dtype, shape] }, bytes)), dtype];
}

function fromNested(data: unknown, dtype?: DType): [Tensor, DType] {
  const isList = (value: unknown): value is unknown[] => Array.isArray(value) || isTyped(value);
  const [shape, elements]: [number[], Scalar[]] = [[], []];
  for (let first = data; isList(first) && shape.length <= 64; first = first[0]) {
    shape.push(first.length);
  }
  const visit = (value: unknown, dim: number): void => {
    if (isList(value) ? value.length !== shape[dim] : dim < shape.length) {
      throw new Error(`tensor: the arrays are ragged; the first have the shape [${shape}]`);
    } else if (isList(value)) {
      for (const item of value) visit(item, dim + 1);
    } else if (["number", "bigint", "boolean"].includes(typeof value)) {
      elements.push(value as Scalar);
    } else {
      throw new TypeError(`tensor: it takes numbers, but an element is ${JSON.stringify(value)}`);
    }
  };
  visit(data, 0);
  const isFloat = (value: Scalar): boolean =>
    typeof value === "number" && !(dtype === "int64" && Number.isInteger(value));
  if (elements.length === 0 || elements.some(isFloat)) {
    return [fromTyped(Float64Array.from(elements, Number), shape)[0], "float32"];
  }
  const areBools = elements.every((value) => typeof value === "boolean");
  return [fromTyped(integers(elements), shape)[0], areBools ? "bool" : "int64"];
}
