import type { Tensor } from "./tensor.js";

export type DType =
  "bool" | "uint8" | "int32" | "int64" | "float16" | "bfloat16" | "float32" | "float64";

export type Scalar = number | bigint | boolean;

export type Nested<T> = T | readonly Nested<T>[];

/** Values, and the indices that they came from. */
export interface Indexed {
  values: Tensor;
  indices: Tensor;
}

/** Any leading part of the optional parameters by position, and then the others by name. */
export type Optional<ByPosition extends unknown[], ByName> = ByPosition extends [
  ...infer Fewer,
  unknown,
]
  ? [...ByPosition, options?: ByName] | Optional<Fewer, ByName>
  : [options?: ByName];

/** A list, or its items one by one. */
export type Variadic<T, ByName> = [readonly T[], ByName?] | T[] | [...T[], ByName];
