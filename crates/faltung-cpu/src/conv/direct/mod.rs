//! Convolution as an indirect GEMM: the im2col matrix is read in place, through tables of offsets.

mod col2im;
mod weight_grad;

pub(super) use col2im::Col2im;
use faltung_core::Result;
pub(super) use weight_grad::WeightGrad;

use super::plan::{Context, Step};
use super::problem::Problem;
use super::rounding::{Doubt, check_corners};
use crate::gemm::{Gemm, GemmPlan};
use crate::runtime::{Cpu, Work};
use crate::view::walk::Dim;

/// The forward pass of some problems, which have the same channels. None is larger than the first.
/// Each group is a matrix of the driver's batch.
pub(super) fn forward(cpu: Cpu, work: Work, problems: &[Problem], is_cached: bool) -> GemmPlan {
    let Problem { groups, inputs: channels, outputs: columns, x, w, y, .. } = problems[0];
    let strides = [channels as isize * x.channel, w.group, columns as isize * y.channel];
    let batch = [Dim { size: groups, strides }].into_iter().collect();
    let gemm = |&Problem { axes, x, w, y, .. }| Gemm { axes, channels, columns, a: x, b: w, c: y };
    GemmPlan::new(cpu, work, problems.iter().map(gemm).collect(), batch, is_cached)
}

impl Step for GemmPlan {
    unsafe fn run(&self, Context { epilogue, cache }: Context) -> Result<Doubt> {
        // SAFETY: the caller's promise, and the results are written before they are checked.
        unsafe {
            GemmPlan::run(self, epilogue, cache)?;
            let check = |own: &Gemm| check_corners(&own.axes, own.c, self.matrices() * own.columns);
            Ok(self.gemms.iter().map(check).fold(Doubt::None, Doubt::max))
        }
    }
}
