//! The softmax and its logarithm.

use faltung_core::{Fused, Result};

use super::along_dim::fused;
use super::unary::Save;
use super::{named, same_floats};
use crate::trace::{self, Op};
use crate::{Tensor, is_grad_enabled, keep};

impl Tensor {
    /// The exponentials along `dim`, scaled to add up to one.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1000., 1000.])?.softmax(0)?, [0.5, 0.5]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn softmax(&self, dim: isize) -> Result<Tensor> {
        self.softmax_or_log("softmax", dim, false)
    }

    /// The logarithm of the softmax along `dim`, without overflow.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1000., 1000.])?.log_softmax(0)?, [-2f64.ln(); 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn log_softmax(&self, dim: isize) -> Result<Tensor> {
        self.softmax_or_log("log_softmax", dim, true)
    }

    fn softmax_or_log(&self, name: &'static str, dim: isize, log: bool) -> Result<Tensor> {
        named(name, || {
            same_floats([("input", self)])?;
            if trace::is_traced(self) {
                return self.traced_along(dim, |dim| Op::Softmax { dim, log }, &|x| {
                    x.softmax_or_log(name, dim, log)
                });
            }
            let result = self.widened()?.along(dim, |lines| {
                let output = &softmax(&lines.detach(), log)?;
                lines.with_rule(name, output, Save::Output, move |grad, y| {
                    softmax_grad(grad, y, log)
                })
            });
            result?.to_dtype(self.dtype())
        })
    }
}

/// Runs a fused softmax kernel on `[rows, len, 1]`. Gives `None` if the softmax dimension is not
/// the innermost, if it is too short to gain from the kernel, or if the device lacks that.
fn on_rows(op: Fused, lines: &[&Tensor]) -> Result<Option<Tensor>> {
    let &[rows, len @ (8..), 1] = lines[0].shape() else { return Ok(None) };
    let flat =
        lines.iter().map(|lines| lines.reshaped(&[rows, len])).collect::<Result<Vec<_>>>()?;
    Ok(fused(op, &Vec::from_iter(&flat), [lines[0].shape()])?.map(|[result]| result))
}

fn softmax(lines: &Tensor, log: bool) -> Result<Tensor> {
    if lines.numel() == 0 {
        return lines.deep_clone();
    }
    if let Some(result) = on_rows(Fused::Softmax { log }, &[lines])? {
        return Ok(result);
    }
    let shifted = lines.sub(lines.amax(keep(1))?)?;
    let powers = shifted.exp()?;
    let total = powers.sum(keep(1))?;
    if log { shifted.sub(total.log()?) } else { powers.div(total) }
}

fn softmax_grad(grad: &Tensor, output: &Tensor, log: bool) -> Result<Tensor> {
    if !is_grad_enabled()
        && let Some(result) = on_rows(Fused::SoftmaxGrad { log }, &[grad, output])?
    {
        return Ok(result);
    }
    match log {
        true => grad.sub(output.exp()?.mul(grad.sum(keep(1))?)?),
        false => output.mul(grad.sub(grad.mul(output)?.sum(keep(1))?)?),
    }
}
