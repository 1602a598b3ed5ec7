export { directConv, manualSeed, memory, noGrad, scope, setDirectConv } from "./context.js";
export { load, save, tensor } from "./data.js";
export * as fft from "./generated/fft.js";
export * from "./generated/top.js";
export * as nn from "./nn.js";
export * as onnx from "./onnx.js";
export * as optim from "./optim.js";
export { Tensor } from "./tensor.js";
export type { DType, Indexed, Nested, Scalar } from "./types.js";
