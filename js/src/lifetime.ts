// When tensors and models give their memory back.

import { engine } from "./instance.js";

/** What the open scopes will free, the innermost last. */
const scopes: Set<Handle>[] = [];
const collector = new FinalizationRegistry<[Kind, number]>((held) => release(...held));

type Kind = "tensor" | "model";

function release(kind: Kind, index: number): void {
  if (kind === "tensor") engine.release(index);
  else engine.ask({ releaseModel: index });
}

/** The ownership of one of the module's tensors or models. */
export class Handle {
  readonly #kind: Kind;
  #index: number | null;

  constructor(index: number, kind: Kind = "tensor") {
    this.#kind = kind;
    this.#index = index;
    collector.register(this, [kind, index], this);
    scopes.at(-1)?.add(this);
  }

  get index(): number {
    if (this.#index === null) {
      throw new Error(`the ${this.#kind} was freed, by dispose() or at the end of its scope`);
    }
    return this.#index;
  }

  free(): void {
    if (this.#index === null) return;
    collector.unregister(this);
    release(this.#kind, this.#index);
    this.#index = null;
  }

  /** Takes it out of all scopes. */
  keep(): void {
    for (const scope of scopes) scope.delete(this);
  }
}

/** Runs `work`, and frees what that made, but for the `survivors` of its result. */
export function freeing<T>(work: () => T, survivors: (result: T) => Iterable<Handle>): T {
  const made = new Set<Handle>();
  scopes.push(made);
  try {
    const result = work();
    for (const handle of survivors(result)) {
      if (made.delete(handle)) scopes.at(-2)?.add(handle);
    }
    return result;
  } finally {
    scopes.pop();
    for (const handle of made) handle.free();
  }
}
