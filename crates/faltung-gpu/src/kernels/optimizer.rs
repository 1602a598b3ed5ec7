//! An optimizer's step on one parameter.

use faltung_core::{Array, DType, Descent, Result, bail, ensure};

use super::elementwise::in_layout;
use crate::Gpu;
use crate::kernel::shader;

pub fn step(gpu: &Gpu, op: Descent, targets: &mut [&mut Array], gradient: &Array) -> Result<()> {
    let layout = &targets[0].layout.dense_like(gradient.shape())?;
    let has_layout = |own: &&mut Array| {
        own.dtype == DType::F32 && own.layout.offset() == 0 && own.layout.lies_as(layout)
    };
    ensure!(
        targets.iter().all(has_layout),
        Unsupported,
        "a fused step takes f32 in one dense order"
    );
    let settings = match op {
        Descent::Sgd { lr, weight_decay, momentum, nesterov } => {
            [lr, weight_decay, momentum, nesterov.into(), 1.0, 0.0, 0.0, 0.0]
        }
        Descent::Adam { lr, weight_decay, shrink, betas, eps } => {
            [lr, weight_decay, 0.0, 0.0, shrink, 1.0 - betas[0], 1.0 - betas[1], eps]
        }
        _ => bail!(Unsupported, "the GPU has no kernel for {op:?}"),
    };
    targets.iter_mut().try_for_each(|target| gpu.prepare_write(target))?;
    let gradient = &in_layout(gpu, gradient, layout)?;
    let mut kernel = gpu.kernel(shader!("optimizer"), DType::F32)?.input("gradient", gradient)?;
    for (index, name) in ["value", "first", "second"].into_iter().enumerate() {
        kernel = kernel.output(name, targets.get(index).map(|target| &**target))?;
    }
    kernel.sizes([layout.numel()])?.floats(settings).run(layout.numel())
}
