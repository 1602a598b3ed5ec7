//! Softmax and normalisation.

use faltung_core::{Array, Fused, Layout, Reduce, Result, bail, ensure};

use super::map::contiguous;
use super::reduce::{Terms, reduce};
use crate::Gpu;
use crate::kernel::{Kernel, Shader, shader};
use crate::limits::MAX_TURNS;

/// As in `row.wgsl`.
const TEAM: usize = 64;

pub fn fused(gpu: &Gpu, op: Fused, inputs: &[&Array], layouts: &[Layout]) -> Result<Vec<Array>> {
    ensure!(inputs[0].layout.numel() > 0, Unsupported, "fused kernels need something to work on");
    match op {
        Fused::Moments | Fused::CentredSums => moments(gpu, inputs),
        _ => on_rows(gpu, op, inputs, layouts),
    }
}

fn moments(gpu: &Gpu, inputs: &[&Array]) -> Result<Vec<Array>> {
    let (terms, shape) = (Terms::of(inputs[0]), inputs[0].shape());
    let layout = &Layout::contiguous(&[shape[0], 1, shape[2]])?;
    if let &[_, b, centre] = inputs {
        let centre = &contiguous(gpu, centre)?.view(layout.clone());
        let centred = Terms { b: Some(b), centre: Some(centre), ..terms };
        return [terms, centred]
            .map(|terms| reduce(gpu, Reduce::Sum, terms, layout))
            .into_iter()
            .collect();
    }
    let mean = reduce(gpu, Reduce::Mean, terms, layout)?;
    let variance = reduce(gpu, Reduce::Mean, Terms { centre: Some(&mean), ..terms }, layout)?;
    Ok(vec![mean, variance])
}

fn on_rows(gpu: &Gpu, op: Fused, inputs: &[&Array], layouts: &[Layout]) -> Result<Vec<Array>> {
    let (dtype, rows, len) = (inputs[0].dtype, inputs[0].shape()[0], inputs[0].shape()[1]);
    ensure!(len <= TEAM * MAX_TURNS, Unsupported, "the rows are too long for one workgroup");
    let inputs = inputs.iter().map(|input| contiguous(gpu, input)).collect::<Result<Vec<_>>>()?;
    let results =
        layouts.iter().map(|layout| gpu.allocate(dtype, layout)).collect::<Result<Vec<_>>>()?;
    let start = |shader: Shader, result: usize| -> Result<Kernel> {
        let kernel =
            gpu.kernel(shader, dtype)?.output("result", &results[result])?.sizes([rows, len])?;
        ["a", "b", "c", "d"]
            .into_iter()
            .zip(&inputs)
            .try_fold(kernel, |kernel, (name, input)| kernel.input(name, input))
    };
    let kernel = match op {
        Fused::Softmax { log } => start(shader!("softmax", "row"), 0)?.define("LOG", log),
        Fused::SoftmaxGrad { log } => start(shader!("softmax_grad", "row"), 0)?.define("LOG", log),
        Fused::LayerNorm { eps } => {
            start(shader!("layer_norm", "row"), 0)?.output("statistics", &results[1])?.floats([eps])
        }
        Fused::LayerNormGrad => {
            let parts = layouts[1].shape()[0];
            start(shader!("layer_norm_parts"), 1)?
                .sizes([parts])?
                .iterations(rows / parts)
                .run(parts * len)?;
            start(shader!("layer_norm_grad", "row"), 0)?
        }
        _ => bail!(Unsupported, "the GPU has no kernel for {op:?}"),
    };
    kernel.iterations(len / TEAM).run_workgroups(rows)?;
    Ok(results)
}
