/// <reference lib="esnext.disposable" preserve="true" />

// The tensor class, most of whose methods come from the table of operations.

import { type Methods, rows } from "./generated/methods.js";
import { engine } from "./instance.js";
import { Handle } from "./lifetime.js";
import { isOptions, kindOf, settle } from "./options.js";
import type { DType, Nested } from "./types.js";

const ARRAYS = {
  bool: Uint8Array,
  uint8: Uint8Array,
  int32: Int32Array,
  int64: BigInt64Array,
  float32: Float32Array,
  float64: Float64Array,
};

interface Description {
  shape: number[];
  dtype: DType;
  requiresGrad: boolean;
  isLeaf: boolean;
}

/** How an answer names a new tensor. */
export interface Made {
  tensor: number;
}

export interface Tensor extends Methods {}

/** An array of numbers, which may be tracked for gradients. */
// biome-ignore lint/suspicious/noUnsafeDeclarationMerging: the loop below defines the methods
export class Tensor {
  /** @internal */
  readonly handle: Handle;

  private constructor(made: Made) {
    if (typeof made?.tensor !== "number") throw new TypeError("make a tensor with tensor(data)");
    this.handle = new Handle(made.tensor);
  }

  /** @internal */
  static of(made: Made): Tensor {
    return new Tensor(made);
  }

  /** The size of each dimension. */
  get shape(): number[] {
    return this.description.shape;
  }

  /** The type of the elements. */
  get dtype(): DType {
    return this.description.dtype;
  }

  /** Whether this is a leaf whose gradient is computed, or was computed from one. */
  get requiresGrad(): boolean {
    return this.description.requiresGrad;
  }

  /** @internal */
  get description(): Description {
    return engine.ask({ describe: this.handle.index });
  }

  /** The sum of the gradients that `backward` has found for this leaf. */
  get grad(): Tensor | null {
    const made = engine.ask<Made | null>({ grad: this.handle.index });
    return made && new Tensor(made);
  }

  set grad(grad: Tensor | null) {
    engine.ask({ setGrad: [this.handle.index, grad == null ? null : indexOf(grad, "the grad")] });
  }

  /** Adds to the `grad` of each leaf. A tensor with several elements needs its own `gradient`. */
  backward(gradient?: Tensor | null, options: { retainGraph?: boolean } = {}): void {
    const { retainGraph } = settle("backward", options, { retainGraph: false });
    const upstream = gradient == null ? null : indexOf(gradient, "backward: the gradient");
    engine.ask({ backward: [this.handle.index, upstream, Boolean(retainGraph)] });
  }

  /** The number of elements. */
  numel(): number {
    return this.shape.reduce((product, size) => product * size, 1);
  }

  /** The only element, as a number. */
  item(): number {
    if (this.numel() !== 1) throw new Error(`item: the shape [${this.shape}] is not one element`);
    return Number(this.toTypedArray()[0]);
  }

  /** A copy of the elements in row-major order. Sixteen-bit floats become `float32`. */
  toTypedArray(): Uint8Array | Int32Array | BigInt64Array | Float32Array | Float64Array {
    const own = this.dtype;
    const dtype = own === "float16" || own === "bfloat16" ? "float32" : own;
    return new ARRAYS[dtype](engine.askForBytes({ toBytes: [this.handle.index, dtype] }).buffer);
  }

  /** The elements in nested arrays. */
  tolist(): Nested<number | boolean> {
    const [{ shape, dtype }, elements] = [this.description, this.toTypedArray()];
    const convert = dtype === "bool" ? Boolean : Number;
    let next = 0;
    const nest = (dim: number): Nested<number | boolean> =>
      dim === shape.length
        ? convert(elements[next++])
        : Array.from({ length: shape[dim] }, () => nest(dim + 1));
    return nest(0);
  }

  toJSON(): Nested<number | boolean> {
    return this.tolist();
  }

  toString(): string {
    return engine.ask({ print: this.handle.index });
  }

  /** Makes the tensor outlive every open `scope`, and returns it. */
  keep(): this {
    this.handle.keep();
    return this;
  }

  /** Frees the tensor. Its views, and gradients that need it, keep working. */
  dispose(): void {
    this.handle.free();
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  /** @internal */
  [Symbol.for("nodejs.util.inspect.custom")](): string {
    return this.toString();
  }

  /** @internal */
  [Symbol.toPrimitive](hint: string): string {
    if (hint === "string") return this.toString();
    throw new TypeError("operators do not take tensors; use a method such as add() or item()");
  }
}

for (const [name, row] of Object.entries(rows)) {
  const value = function (this: Tensor, ...rest: unknown[]): unknown {
    return call(row, [this, ...rest]);
  };
  Object.defineProperty(Tensor.prototype, name, { value, writable: true, configurable: true });
}

/** @internal */
export function indexOf(value: unknown, subject: string): number {
  if (value instanceof Tensor) return value.handle.index;
  throw new TypeError(`${subject} must be a tensor`);
}

/** @internal Calls a row of the table. A plain object at the end holds arguments by name. */
export function call<T>(row: number, given: unknown[]): T {
  const last = given.at(-1);
  const hasOptions = isOptions(last);
  const named = Object.entries(hasOptions ? last : {}).filter(([, value]) => value !== undefined);
  const byName = Object.fromEntries(named.map(([name, value]) => [name, encode(value)]));
  const byPosition = (hasOptions ? given.slice(0, -1) : given).map(encode);
  return decode(engine.ask({ call: [row, byPosition, byName] }), given) as T;
}

function encode(value: unknown): unknown {
  if (value instanceof Tensor) return { tensor: value.handle.index };
  if (Array.isArray(value)) return Array.from(value, encode);
  if (Object.is(value, -0)) return { number: "-0.0" };
  if (value === undefined) return { absent: true };
  const isNumber = typeof value === "number" || typeof value === "bigint";
  if (isNumber && !Number.isFinite(value)) return { number: String(value) };
  if (value === null || isNumber || ["string", "boolean"].includes(typeof value)) return value;
  const kind = kindOf(value);
  throw new TypeError(`no operation takes this ${kind}; options come last, and data in a tensor()`);
}

function decode(value: unknown, given: unknown[]): unknown {
  if (typeof value !== "object" || value === null) return value;
  if (Array.isArray(value)) return value.map((item) => decode(item, given));
  if ("argument" in value) return given[0];
  if ("tensor" in value) return Tensor.of(value as Made);
  return Object.fromEntries(Object.entries(value).map(([key, own]) => [key, decode(own, given)]));
}
