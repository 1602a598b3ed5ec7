use faltung_core::{DType, Result, ensure};

use crate::Grads;
use crate::nn::Module;
use crate::ops::named;

/// Scales the gradients of `module` so that together their Euclidean norm is at most `max_norm`,
/// and returns the norm that they had. If that is not finite, they stay as they are.
///
/// ```
/// # use faltung::*;
/// let w = nn::Param::new(Tensor::new([3., 4.])?)?;
/// let mut grads = w.get().square()?.sum(..)?.backward()?;
/// assert_eq!(optim::clip_grad_norm(&w, &mut grads, 1.)?, 10.);
/// assert!((grads.get(&w)?.norm(2., ..)?.item::<f64>()? - 1.).abs() < 1e-6);
/// # Ok::<(), Error>(())
/// ```
pub fn clip_grad_norm(
    module: &(impl Module + ?Sized),
    grads: &mut Grads,
    max_norm: f64,
) -> Result<f64> {
    named("clip_grad_norm", || {
        check_limit(max_norm)?;
        let (params, mut norm) = (module.parameters(), 0.0);
        ensure!(
            !params.iter().any(|param| param.is_shard),
            Argument,
            "the module has a sharded table; use DataParallel::clip_grad_norm"
        );
        for param in &params {
            let Some(values) = grads.values_mut(param).map(|values| values.detach()) else {
                continue;
            };
            let mut own: f64 = values.widened()?.norm(2.0, ..)?.item()?;
            // The squares of an exploding gradient overflow before its norm does.
            if own.is_infinite() {
                own = values.to_dtype(DType::F64)?.norm(2.0, ..)?.item()?;
            }
            norm = own.hypot(norm);
        }
        let factor = max_norm / (norm + 1e-6);
        if factor < 1.0 && norm.is_finite() {
            for param in &params {
                grads.values_mut(param).map_or(Ok(()), |values| values.mul_(factor))?;
            }
        }
        Ok(norm)
    })
}

/// Holds each element of the gradients of `module` within `±limit`.
///
/// ```
/// # use faltung::*;
/// let w = nn::Param::new(Tensor::new([-3., 0.25])?)?;
/// let mut grads = w.get().square()?.sum(..)?.backward()?;
/// optim::clip_grad_value(&w, &mut grads, 1.)?;
/// assert_eq!(grads.get(&w)?, [-1., 0.5]);
/// # Ok::<(), Error>(())
/// ```
pub fn clip_grad_value(
    module: &(impl Module + ?Sized),
    grads: &mut Grads,
    limit: f64,
) -> Result<()> {
    named("clip_grad_value", || {
        check_limit(limit)?;
        for param in &module.parameters() {
            if let Some(values) = grads.values_mut(param) {
                *values = values.clamp(-limit, limit)?;
            }
        }
        Ok(())
    })
}

fn check_limit(limit: f64) -> Result<()> {
    ensure!(limit >= 0.0, Argument, "the limit must not be negative, but it is {limit}");
    Ok(())
}
