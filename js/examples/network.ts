// The small network of `faltung train`, and its data.

import { nn, noGrad, optim, randn, randperm, scope, type Tensor, tensor, zeros } from "faltung-js";

const F = nn.functional;

export const LAYERS = {
  conv1: [32, 1, 3, 3],
  conv2: [64, 32, 3, 3],
  hidden: [128, 64 * 7 * 7],
  fc: [10, 128],
};

export interface Examples {
  pictures: Tensor;
  labels: Tensor;
}

/** Examples from the unzipped contents of two IDX files. */
export function examples(pictures: Uint8Array, labels: Uint8Array): Examples {
  return scope(() => ({
    pictures: tensor(pictures.subarray(16), { shape: [-1, 1, 28, 28] }),
    labels: tensor(labels.subarray(8), { dtype: "int64" }),
  }));
}

/** Shuffled indices, without those that do not fill a batch. */
export function batches(count: number, size: number): Tensor[] {
  return randperm(count)
    .narrow(0, 0, count - (count % size))
    .split(size);
}

export class Network {
  readonly weights: Record<string, Tensor> = {};
  readonly #optimizer: optim.Optimizer;

  constructor() {
    for (const [name, [outputs, ...inputs]] of Object.entries(LAYERS)) {
      const scale = inputs.reduce((a, b) => a * b) ** -0.5;
      const weight = scope(() => randn(outputs, ...inputs).mul(scale));
      this.weights[`${name}.weight`] = weight.requiresGrad_();
      this.weights[`${name}.bias`] = zeros(outputs, { requiresGrad: true });
    }
    this.#optimizer = new optim.AdamW(this.weights, { lr: 1e-3 });
  }

  forward(pictures: Tensor): Tensor {
    const of = (name: string): [Tensor, Tensor] => [
      this.weights[`${name}.weight`],
      this.weights[`${name}.bias`],
    ];
    let x = pictures.div(255).sub(0.29).div(0.35);
    x = F.maxPool2d(F.conv2d(x, ...of("conv1"), { padding: 1 }), 2).relu();
    x = F.maxPool2d(F.conv2d(x, ...of("conv2"), { padding: 1 }), 2).relu();
    return F.linear(F.linear(x.flatten(1), ...of("hidden")).relu(), ...of("fc"));
  }

  /** Learns from the examples at these indices, and returns their loss. */
  step({ pictures, labels }: Examples, batch: Tensor): number {
    return scope(() => {
      const scores = this.forward(pictures.indexSelect(0, batch));
      const loss = F.crossEntropy(scores, labels.indexSelect(0, batch));
      this.#optimizer.zeroGrad();
      loss.backward();
      this.#optimizer.step();
      return loss.item();
    });
  }

  /** The label that it gives to each picture, and the share of those that are right. */
  test({ pictures, labels }: Examples): { predictions: number[]; accuracy: number } {
    return scope(() => {
      const guesses = noGrad(() => this.forward(pictures).argmax(1));
      const accuracy = guesses.eq(labels).float().mean().item();
      return { predictions: guesses.tolist() as number[], accuracy };
    });
  }
}
