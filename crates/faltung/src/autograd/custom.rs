//! Operations whose gradient the user gives.

use faltung_core::{Layout, Result, ensure};

use super::Record;
use crate::trace;
use crate::{Create, Tensor};

/// What the gradient of a [`custom`] operation is computed from.
#[non_exhaustive]
pub struct Upstream<'a> {
    /// The gradient of each output. That of one which was not used is zeros.
    pub gradients: &'a [Tensor],
    /// The tensors that were saved.
    pub saved: &'a [Tensor],
    /// Which inputs need a gradient. The others may get `None`.
    pub needed: &'a [bool],
}

/// Makes `outputs`, however they were computed, an operation on `inputs` with a gradient of its
/// own.
///
/// `backward` returns a gradient for each input. It must get the tensors that it needs through
/// `saved`, and capture none, so that they are freed in time. If it is written in tensor operations
/// on saved inputs and outputs, it can be differentiated in turn.
///
/// ```
/// # use faltung::*;
/// /// Rounds, but lets the gradient through as if it did not.
/// fn round_straight_through(x: &Tensor) -> Result<Tensor> {
///     let rounded = x.detach().round()?;
///     let backward = |up: autograd::Upstream| Ok(vec![Some(up.gradients[0].clone())]);
///     Ok(autograd::custom("round_straight_through", &[x], &[&rounded], &[], backward)?
///         .remove(0))
/// }
///
/// let x = Tensor::new(2.6)?.requires_grad()?;
/// assert_eq!(round_straight_through(&x)?.square()?.backward()?.get(&x)?, 6.);
/// # Ok::<(), Error>(())
/// ```
pub fn custom(
    name: &'static str,
    inputs: &[&Tensor],
    outputs: &[&Tensor],
    saved: &[&Tensor],
    backward: impl Fn(Upstream<'_>) -> Result<Vec<Option<Tensor>>> + Send + Sync + 'static,
) -> Result<Vec<Tensor>> {
    let renewed = |&output: &&Tensor| {
        trace::alias(Tensor::from_array(output.memory().clone(), output.device()), output)
    };
    let fresh: Vec<Tensor> = outputs.iter().map(renewed).collect();
    let as_saved = |&tensor| match outputs.iter().position(|output| output.is(tensor)) {
        Some(index) if !inputs.iter().any(|input| input.is(tensor)) => &fresh[index],
        _ => tensor,
    };
    let metas: Vec<(Layout, Create)> =
        outputs.iter().map(|output| (output.layout().clone(), Create::like(output))).collect();
    let shapes: Vec<Layout> = inputs.iter().map(|input| input.layout().clone()).collect();
    let record = Record::with_outputs(name, &fresh).inputs(
        inputs,
        &saved.iter().map(as_saved).collect::<Vec<_>>(),
        move |ctx| {
            let filled = |(gradient, (layout, options)): (&Option<Tensor>, &(Layout, Create))| {
                gradient.clone().map_or_else(|| Tensor::zeros_with(layout.shape(), *options), Ok)
            };
            let gradients =
                &ctx.gradients.iter().zip(&metas).map(filled).collect::<Result<Vec<_>>>()?;
            let results = backward(Upstream { gradients, saved: ctx.saved, needed: ctx.needed })?;
            ensure!(
                results.len() == shapes.len(),
                Autograd,
                "{name} has {} inputs, but gave {} gradients",
                shapes.len(),
                results.len()
            );
            for (index, (result, input)) in
                results.iter().zip(&shapes).enumerate().filter(|&(index, _)| ctx.needed[index])
            {
                let (own, shape) =
                    (result.as_ref().map_or(input.shape(), Tensor::shape), input.shape());
                ensure!(
                    input.expand(own).is_ok(),
                    Shape,
                    "input {index} of {name} has the shape {shape:?}, but its gradient has {own:?}"
                );
            }
            Ok(results.into())
        },
    );
    Ok(record.finish_all().collect())
}
