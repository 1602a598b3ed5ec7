// PyTorch's optimizers, with its defaults.

import { Optimizer, type Parameters } from "./optimizer.js";

export type { Optimizer };

interface AdamOptions {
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
    const { lr = 1e-3, momentum = 0, weightDecay = 0, nesterov = false, ...unknown } = options;
    super("SGD", parameters, [lr, weightDecay, momentum, Number(nesterov)], unknown);
  }
}

/** Adam, whose weight decay is added to the gradient. */
export class Adam extends Optimizer {
  constructor(parameters: Parameters, options: AdamOptions = {}) {
    super("Adam", parameters, ...adam(options, 0));
  }
}

/** Adam with a weight decay of its own. */
export class AdamW extends Optimizer {
  constructor(parameters: Parameters, options: AdamOptions = {}) {
    super("AdamW", parameters, ...adam(options, 1e-2));
  }
}

function adam(options: AdamOptions, decay: number): [number[], object] {
  const { lr = 1e-3, betas = [0.9, 0.999], eps = 1e-8, weightDecay = decay, ...unknown } = options;
  return [[lr, weightDecay, ...betas, eps], unknown];
}
