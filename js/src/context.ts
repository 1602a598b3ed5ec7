// Scopes, modes and the random generator.

import { engine } from "./instance.js";
import { freeing, Handle } from "./lifetime.js";

/**
 * Runs `work`, and frees the tensors and models that it made. Those that it returns, also within
 * arrays, maps and objects, and those that it calls `keep()` on, live on.
 */
export function scope<T>(work: () => T): T {
  return freeing(() => synchronous("scope", work), handlesIn);
}

/** Runs `work` without recording what gradients need. */
export function noGrad<T>(work: () => T): T {
  return inMode("gradMode", false, () => synchronous("noGrad", work));
}

/** Runs `work` with its convolutions, and their gradients, as plain sums of products. */
export function directConv<T>(work: () => T): T {
  return inMode("directScope", true, () => synchronous("directConv", work));
}

/** Makes all convolutions plain sums of products, or takes that back. */
export function setDirectConv(direct: boolean): void {
  engine.ask({ directConv: direct });
}

/** Seeds the random numbers, which are then those of faltung in Rust and Python. */
export function manualSeed(seed: number | bigint): void {
  engine.ask({ seed: String(BigInt.asUintN(64, BigInt(seed))) });
}

/** How many tensors have not been freed, and the size of the module's memory, which only grows. */
export function memory(): { tensors: number; bytes: number } {
  return { tensors: engine.ask("count"), bytes: engine.byteLength };
}

function inMode<T>(mode: string, value: boolean, work: () => T): T {
  const before = engine.ask<boolean>({ [mode]: value });
  try {
    return work();
  } finally {
    engine.ask({ [mode]: before });
  }
}

function synchronous<T>(name: string, work: () => T): T {
  const result = work();
  if (result instanceof Promise) {
    result.catch(() => {});
    throw new TypeError(`${name}: it ends when its function returns, so that cannot be async`);
  }
  return result;
}

function* handlesIn(result: unknown): Iterable<Handle> {
  const found = new Set([result]);
  for (const value of found) {
    if (value instanceof Handle) {
      yield value;
    } else if (typeof value === "object" && value !== null && !ArrayBuffer.isView(value)) {
      const isCollection = value instanceof Map || value instanceof Set;
      for (const part of isCollection ? value.values() : Object.values(value)) found.add(part);
    }
  }
}
