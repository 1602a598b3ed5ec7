//! The operations on tensors. Each has its checks, its kernel call and its gradient in one place.

mod activation;
mod along_dim;
mod arithmetic;
mod attention;
mod binary;
mod bitwise;
mod boxes;
mod cast;
mod collapsed;
mod compare;
mod conv;
mod create;
mod determinant;
mod dropout;
mod einsum;
mod elementwise;
mod embedding;
mod epilogue;
mod in_place;
mod index;
mod join;
mod loss;
mod matmul;
mod norm;
mod pad;
mod patches;
mod pool;
mod random;
mod rearrange;
mod reduce;
mod relu;
mod resize;
mod sample;
mod scan;
mod scatter;
mod sequence;
mod slice;
mod slope;
mod softmax;
mod sort;
mod spectrum;
mod statistics;
mod stft;
mod traced;
mod trigonometry;
mod unary;
mod view;

pub use activation::Activation;
pub use attention::Attention;
pub use boxes::RoiAlign;
pub use conv::{Conv, FusedConv, FusedInput};
pub use create::Create;
pub use embedding::Lookup;
use faltung_core::{Result, ensure};
pub use loss::{Loss, Reduction};
pub(crate) use norm::AllReduce;
pub use norm::Norm;
pub use pad::PadMode;
pub use pool::Pool;
pub use resize::{Interpolation, Resize};
pub use sample::{GridPadding, GridSample};
pub use scatter::Combine;
pub use stft::Stft;

use crate::{Tensor, is_grad_enabled};

/// Runs the body of the public operation `name`. It prefixes errors with the name, times the
/// operation for the profiler, and checks that memory is left.
#[inline]
pub(crate) fn named<T>(name: &'static str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    let _span = crate::profile::operation(name);
    crate::headroom::spend(0).and_then(|()| body()).map_err(|error| error.during(name))
}

/// Whether broadcasting the two gives the shape of `target`.
pub fn is_broadcast_to(source: &Tensor, target: &Tensor) -> bool {
    let mut sizes = source.shape().iter().rev().zip(target.shape().iter().rev());
    source.rank() <= target.rank() && sizes.all(|(&own, &full)| own == 1 || own == full)
}

impl Tensor {
    /// Whether an operation on this tensor must record a gradient rule. If not, it may take a
    /// kernel that has none.
    fn needs_rule(&self) -> bool {
        self.is_tracked() && is_grad_enabled()
    }
}

/// Checks that the operands all have one floating-point dtype. Each comes with its name for errors.
fn same_floats<'a>(operands: impl IntoIterator<Item = (&'a str, &'a Tensor)>) -> Result<()> {
    let mut operands = operands.into_iter().map(|(role, tensor)| (role, tensor.dtype()));
    let Some((first, dtype)) = operands.next() else { return Ok(()) };
    ensure!(dtype.is_float(), DType, "the {first} must hold floats, but it is {dtype}");
    for (role, other) in operands {
        ensure!(
            other == dtype,
            DType,
            "the {first} is {dtype}, but the {role} is {other}; convert one of them"
        );
    }
    Ok(())
}

/// Runs `body` on `[batch, channel, ..]` with `rank` spatial axes. If `input` has no batch
/// dimension, one is added for `body`, and removed from the results.
pub(crate) fn batched<const N: usize>(
    input: &Tensor,
    rank: usize,
    body: impl FnOnce(&Tensor) -> Result<[Tensor; N]>,
) -> Result<[Tensor; N]> {
    if input.rank() == rank + 2 {
        return body(input);
    }
    let (shape, dims) = (input.shape(), rank + 2);
    ensure!(
        input.rank() == rank + 1,
        Shape,
        "the input must have {dims} dimensions, or {} without a batch, but its shape is {shape:?}",
        dims - 1
    );
    let mut results = body(&input.unsqueeze(0)?)?;
    for result in &mut results {
        *result = result.squeeze(0)?;
    }
    Ok(results)
}
