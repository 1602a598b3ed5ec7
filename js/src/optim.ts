// PyTorch's optimizers, with its defaults.

import { Optimizer, type Parameters } from "./optimizer.js";
import { settle } from "./options.js";

export type { Optimizer };

export interface AdamOptions {
  lr?: number;
  betas?: readonly [number, number];
  eps?: number;
  weightDecay?: number;
}

/** Stochastic gradient descent. */
export class SGD extends Optimizer {
  constructor(
    parameters: Parameters,
    options: { lr?: number; momentum?: number; weightDecay?: number; nesterov?: boolean } = {},
  ) {
    const defaults = { lr: 1e-3, momentum: 0, weightDecay: 0, nesterov: false };
    const { lr, momentum, weightDecay, nesterov } = settle("SGD", options, defaults);
    super("SGD", parameters, [lr, weightDecay, momentum, Number(nesterov)]);
  }
}

/** Adam, whose weight decay is added to the gradient. */
export class Adam extends Optimizer {
  constructor(parameters: Parameters, options: AdamOptions = {}) {
    super("Adam", parameters, adam("Adam", options, 0));
  }
}

/** Adam with a weight decay of its own. */
export class AdamW extends Optimizer {
  constructor(parameters: Parameters, options: AdamOptions = {}) {
    super("AdamW", parameters, adam("AdamW", options, 1e-2));
  }
}

function adam(name: string, options: AdamOptions, decay: number): number[] {
  const defaults = { lr: 1e-3, betas: [0.9, 0.999], eps: 1e-8, weightDecay: decay };
  const { lr, betas, eps, weightDecay } = settle(name, options, defaults);
  return [lr, weightDecay, ...betas, eps];
}
