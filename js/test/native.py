"""Write what the native library computes for the network of examples/network.ts."""

import sys
from pathlib import Path

import faltung
import faltung.nn.functional as F

sys.path.append(str(Path(__file__).parents[2] / "python/examples"))
import train  # noqa: E402

faltung.manual_seed(0)
weights = train.initial_weights()
pictures, labels = (data[:64] for data in train.read(train.BUILT_IN, "train"))
results = {"scores": train.forward(weights, pictures)}
F.cross_entropy(results["scores"], labels).backward()
results |= {f"grad {name}": weight.grad for name, weight in weights.items()}
optimizer = faltung.optim.AdamW(weights.values(), lr=1e-3)
optimizer.step()
results["loss after a step"] = F.cross_entropy(train.forward(weights, pictures), labels)
faltung.save(results, sys.argv[1])
