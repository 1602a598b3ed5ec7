// Objects that hold arguments by name.

/** Whether this is an object literal, also from another frame. */
export function isOptions(value: unknown): value is Record<string, unknown> {
  if (typeof value !== "object" || value === null) return false;
  const prototype = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

/** The options over their defaults. Anything that would be ignored is an error. */
export function settle<T extends object>(caller: string, given: unknown, defaults: T): T {
  const known = Object.keys(defaults).join(", ");
  if (!isOptions(given)) throw new TypeError(`${caller}: its options are an object, with ${known}`);
  const entries = Object.entries(given).filter(([, value]) => value !== undefined);
  for (const [name] of entries.filter(([name]) => !Object.hasOwn(defaults, name))) {
    throw new TypeError(`${caller}: it has no option ${name}, only ${known}`);
  }
  return { ...defaults, ...Object.fromEntries(entries) };
}

/** The name of a built-in type, which holds across frames. */
export function kindOf(value: unknown): string {
  return Object.prototype.toString.call(value).slice(8, -1);
}
