//! The norms in a trace, where the residual and the activation are operations of their own.

use faltung_core::Result;

use super::Norm;
use crate::ops::statistics::composed_moments;
use crate::trace::{self, Op, Statistics};
use crate::{Dims, Tensor};

impl Norm {
    pub(super) fn is_traced<const N: usize>(&self, operands: [&Tensor; N]) -> bool {
        trace::any(operands.into_iter().chain(&self.weight).chain(&self.bias).chain(&self.residual))
    }

    /// `shape` is that of the weight, and `running` has the mean and the variance if they are used.
    pub(super) fn record(
        &self,
        statistics: Statistics,
        input: &Tensor,
        shape: &[usize],
        running: &[Tensor],
    ) -> Result<Tensor> {
        let (wide, eps) = (&input.widened()?, self.eps);
        let [weight, bias] = &self.affine(input, wide, shape)?;
        let normalise = |x: &[Tensor]| {
            let options = Norm::new().eps(eps).weight(&x[1]).bias(&x[2]);
            match statistics {
                Statistics::Running => x[0].batch_norm(&x[3], &x[4], options),
                Statistics::OfInstance => x[0].instance_norm(None, options),
                Statistics::OfGroups(groups) => x[0].group_norm(groups, options),
                Statistics::OfLayer(_) => x[0].layer_norm(shape, options),
            }
        };
        let operands = Vec::from_iter([wide, weight, bias].into_iter().chain(running));
        let normal = trace::record(Op::Norm { statistics, eps }, &operands, &normalise)?;
        self.epilogue().apply(normal)?.to_dtype(input.dtype())
    }

    /// For statistics over the `reduced` dimensions, which no [`Statistics`] stands for.
    pub(super) fn record_composed(
        &self,
        input: &Tensor,
        reduced: &[bool],
        [weight, bias]: [&Tensor; 2],
    ) -> Result<Tensor> {
        let wide = &input.widened()?;
        let [mean, variance] = composed_moments(wide, &Dims::from_mask(reduced))?;
        let normal = wide.sub(mean)?.mul(variance.add(self.eps)?.rsqrt()?.mul(weight)?)?;
        self.epilogue().apply(normal.add(bias)?)?.to_dtype(input.dtype())
    }
}
