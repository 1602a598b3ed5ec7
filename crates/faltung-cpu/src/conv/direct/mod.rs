//! Convolution as an indirect GEMM: the im2col matrix is read in place, through tables of offsets.

mod col2im;
mod weight_grad;

pub(super) use col2im::Col2im;
use faltung_core::Result;
pub(super) use weight_grad::WeightGrad;

use super::plan::{Context, Step};
use super::problem::Problem;
use super::rounding::{self, Doubt};
use crate::gemm::{Gemm, GemmPlan};
use crate::runtime::{Cpu, Work};
use crate::view::walk::Dim;

/// The forward pass of some problems, which have the same channels. None is larger than the first.
/// Each group is a matrix of the driver's batch.
pub(super) fn forward(cpu: Cpu, work: Work, problems: &[Problem], is_cached: bool) -> GemmPlan {
    let Problem { groups, inputs, outputs, x, w, y, .. } = problems[0];
    let batch = Dim {
        size: groups,
        strides: [inputs as isize * x.channel, w.group, outputs as isize * y.channel],
    };
    let gemm = |own: &Problem| Gemm {
        axes: own.axes,
        channels: inputs,
        columns: outputs,
        a: own.x,
        b: own.w,
        c: own.y,
    };
    GemmPlan::new(
        cpu,
        work,
        problems.iter().map(gemm).collect(),
        [batch].into_iter().collect(),
        is_cached,
    )
}

impl Step for GemmPlan {
    unsafe fn run(&self, Context { epilogue, cache }: Context) -> Result<Doubt> {
        // SAFETY: the caller's promise, and the results are written before they are checked.
        unsafe {
            GemmPlan::run(self, epilogue, cache)?;
            let check = |gemm: &Gemm| {
                rounding::check_corners(&gemm.axes, gemm.c, self.matrices() * gemm.columns)
            };
            Ok(self.gemms.iter().map(check).fold(Doubt::None, Doubt::max))
        }
    }
}
