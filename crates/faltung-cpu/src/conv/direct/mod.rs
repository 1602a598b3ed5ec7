//! Convolution as a matrix product whose patch matrix is read in place, through tables of offsets.

mod forward;
mod scatter;
mod weight_grad;

use faltung_core::Result;
pub(super) use forward::forward;
pub(super) use scatter::input_grad;
pub(super) use weight_grad::weight_grad;

use crate::memory::Scratch;
use crate::simd::Float;

/// What a thread keeps from one block to the next.
pub(super) struct Worker<T> {
    /// The three operands of a product, where they are not used in place.
    left: Scratch<T>,
    right: Scratch<T>,
    sums: Scratch<T>,
    /// The tables of the left operand and of the sums.
    rows: Vec<isize>,
    depth: Vec<isize>,
    sum_rows: Vec<isize>,
}

impl<T: Float> Worker<T> {
    fn new() -> Result<Self> {
        let (left, right, sums) = (Scratch::new(0)?, Scratch::new(0)?, Scratch::new(0)?);
        Ok(Worker { left, right, sums, rows: Vec::new(), depth: Vec::new(), sum_rows: Vec::new() })
    }
}
