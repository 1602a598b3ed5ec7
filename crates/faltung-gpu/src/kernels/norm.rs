//! Layer normalisation, and the statistics that the other normalisations use.

use faltung_core::{Array, Layout, Reduce, Result};

use super::elementwise::contiguous;
use super::reduce::{Terms, reduce};
use super::rowwise::Rowwise;
use crate::Gpu;
use crate::kernel::shader;

/// Reduces the middle dimension. For one input it gives the mean and the variance. For `a`, `b` and
/// a centre, which the backward pass has, it gives the sums of `a` and of `a (b - centre)`.
pub fn moments(gpu: &Gpu, inputs: &[&Array]) -> Result<Vec<Array>> {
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

pub fn layer_norm(
    gpu: &Gpu,
    eps: f64,
    inputs: &[&Array],
    layouts: &[Layout],
) -> Result<Vec<Array>> {
    let call = Rowwise::new(gpu, inputs, layouts)?;
    let kernel = call.kernel(shader!("layer_norm", "rowwise"), 0)?;
    call.run(kernel.output("statistics", &call.results[1])?.floats([eps]))?;
    Ok(call.results)
}

/// The input's gradient, and partial sums of the weight's and the bias's gradients.
pub fn layer_norm_grad(gpu: &Gpu, inputs: &[&Array], layouts: &[Layout]) -> Result<Vec<Array>> {
    let (call, splits) = (Rowwise::new(gpu, inputs, layouts)?, layouts[1].shape()[0]);
    let kernel = call.kernel(shader!("layer_norm_weight_grad"), 1)?.sizes([splits])?;
    kernel.iterations(call.rows / splits).run(splits * call.len)?;
    call.run(call.kernel(shader!("layer_norm_grad", "rowwise"), 0)?)?;
    Ok(call.results)
}
