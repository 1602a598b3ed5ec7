// Models from ONNX files.

import { fileBytes } from "./data.js";
import { engine } from "./instance.js";
import { Handle } from "./lifetime.js";
import { isOptions } from "./options.js";
import { indexOf, type Made, Tensor } from "./tensor.js";
import type { DType } from "./types.js";

/** An input or an output of a model. */
export interface Port {
  readonly name: string;
  /** ONNX's name for the type of the elements, such as `float` or `int8`. */
  readonly elementType: string;
  /** The dtype of its tensors. An integer type that tensors lack travels as a wider one. */
  readonly dtype: DType;
  /** An open dimension has a name, or is `null`. If the rank is open, the shape is `null`. */
  readonly shape: readonly (number | string | null)[] | null;
}

/** What a file says about itself. */
export interface Metadata {
  readonly producerName: string;
  readonly producerVersion: string;
  readonly domain: string;
  readonly version: number;
  readonly description: string;
  readonly graphName: string;
  readonly graphDescription: string;
  readonly opset: number;
  readonly properties: Readonly<Record<string, string>>;
}

/** A loaded ONNX file. */
class Model {
  /** @internal */
  readonly handle: Handle;
  readonly inputs: readonly Port[];
  readonly outputs: readonly Port[];
  readonly metadata: Metadata;

  /** @internal */
  constructor(bytes: Uint8Array) {
    type Loaded = Pick<Model, "inputs" | "outputs" | "metadata"> & { handle: number };
    const loaded = engine.ask<Loaded>("loadModel", bytes);
    this.handle = new Handle(loaded.handle, "model");
    this.inputs = loaded.inputs;
    this.outputs = loaded.outputs;
    this.metadata = loaded.metadata;
  }

  /** Computes all outputs, by name. Each input must have the `dtype` of its port. */
  run(inputs: Record<string, Tensor>): Record<string, Tensor> {
    if (!(inputs instanceof Map || isOptions(inputs))) {
      const names = this.inputs.map(({ name }) => name).join(", ");
      throw new TypeError(`run: it takes an object with a tensor for each input: { ${names} }`);
    }
    const entries: [string, Tensor][] =
      inputs instanceof Map ? [...inputs] : Object.entries(inputs);
    const indices = entries.map(([name, own]) => [name, indexOf(own, `run: the input ${name}`)]);
    const outputs = engine.ask<[string, Made][]>({ runModel: [this.handle.index, indices] });
    return Object.fromEntries(outputs.map(([name, made]) => [name, Tensor.of(made)]));
  }

  /** Makes the model outlive every open `scope`, and returns it. */
  keep(): this {
    this.handle.keep();
    return this;
  }

  /** Frees the model. The outputs that it gave keep working. */
  dispose(): void {
    this.handle.free();
  }

  [Symbol.dispose](): void {
    this.dispose();
  }
}

export type { Model };

/** Loads the bytes of an ONNX file, which must hold its own weights. */
export function load(file: ArrayBuffer | ArrayBufferView): Model {
  return new Model(fileBytes("onnx.load", file));
}
