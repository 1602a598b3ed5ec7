import { engine } from "./instance.js";
import { indexOf, type Made, Tensor } from "./tensor.js";

export type Parameters = Iterable<Tensor> | Record<string, Tensor>;

/** What all optimizers do. */
export abstract class Optimizer {
  /** The learning rate, which may change between steps. */
  lr: number;
  readonly #name: string;
  readonly #settings: number[];
  /** The parameters. A `scope` that returns the optimizer keeps them. */
  readonly parameters: readonly Tensor[];
  readonly #states: { steps: number; moments: Tensor[] }[];

  /** @internal The settings are those of `faltung_bindings::OptimizerConfig`. */
  constructor(name: string, parameters: Parameters, settings: number[]) {
    const all = Symbol.iterator in parameters ? parameters : Object.values(parameters);
    this.parameters = [...new Set(all)];
    for (const parameter of this.parameters) {
      indexOf(parameter, `${name}: each parameter`);
      if (!parameter.description.isLeaf) throw new Error(`${name}: a parameter is not a leaf`);
    }
    if (this.parameters.length === 0) throw new Error(`${name}: there are no parameters`);
    [this.lr, ...this.#settings] = settings;
    this.#name = name;
    this.#states = this.parameters.map(() => ({ steps: 0, moments: [] }));
  }

  /** Updates each parameter that has a `grad`. After an error, none has changed. */
  step(): void {
    const settings = [this.lr, ...this.#settings];
    if (!settings.every(Number.isFinite)) {
      throw new TypeError(`${this.#name}: its settings must be numbers, but are ${settings}`);
    }
    const parameters = this.#states.map(({ steps, moments }, at) => [
      steps + 1,
      this.parameters[at].handle.index,
      moments.map((moment) => moment.handle.index),
    ]);
    const answers = engine.ask<(Made[] | null)[]>({ step: [this.#name, settings, parameters] });
    for (const [at, state] of this.#states.entries()) {
      const lacking = answers[at];
      if (lacking === null) continue;
      state.steps += 1;
      state.moments.push(...lacking.map((made) => Tensor.of(made).keep()));
    }
  }

  /** Forgets the parameters' gradients. */
  zeroGrad(): void {
    for (const parameter of this.parameters) parameter.grad = null;
  }

  /** Frees the running averages, so that another step would start afresh. */
  dispose(): void {
    for (const state of this.#states) {
      for (const moment of state.moments.splice(0)) moment.dispose();
      state.steps = 0;
    }
  }

  [Symbol.dispose](): void {
    this.dispose();
  }
}
