export * as functional from "./generated/functional.js";
export * as grad from "./generated/grad.js";
