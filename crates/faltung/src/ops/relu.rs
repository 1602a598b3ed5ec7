//! `relu` and `relu6`, which save one bit of each element for their gradient.

use faltung_core::{Array, DType, Layout, Map, Result, ensure};

use super::elementwise::map;
use super::named;
use super::slope::piecewise_linear_grad;
use super::unary::Save;
use crate::autograd::Record;
use crate::{Tensor, is_grad_enabled};

impl Tensor {
    /// Each element, or 0 where it is negative.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([-1., 2.])?.relu()?, [0., 2.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn relu(&self) -> Result<Tensor> {
        named("relu", || self.relu_or_relu6(Map::Relu))
    }

    /// Each element, held between 0 and 6.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([-1., 2., 7.])?.relu6()?, [0., 2., 6.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn relu6(&self) -> Result<Tensor> {
        named("relu6", || self.relu_or_relu6(Map::Relu6))
    }

    fn relu_or_relu6(&self, op: Map) -> Result<Tensor> {
        self.check_not_bool()?;
        if is_grad_enabled() && self.is_tracked() {
            let mut copy = self.clone();
            if copy.try_relu_with_mask(op)? {
                return Ok(copy);
            }
        }
        let (name, of_gradient) =
            if op == Map::Relu { ("relu", Map::ReluGrad) } else { ("relu6", Map::Relu6Grad) };
        self.with_rule(name, &map(op, &[self])?, Save::Output, move |grad, y| {
            piecewise_linear_grad(of_gradient, grad, y)
        })
    }

    /// Replaces this tracked tensor by `op` of it, and saves only a bit mask for the backward pass.
    /// Returns `false` if the device lacks that kernel.
    pub(super) fn try_relu_with_mask(&mut self, op: Map) -> Result<bool> {
        let (name, ceiling) =
            if op == Map::Relu { ("relu", f64::INFINITY) } else { ("relu6", 6.0) };
        let (device, before) = (self.device(), self.graph_proxy());
        let Some(bits) = self.try_replace(|backend, array| backend.rectify(array, ceiling))? else {
            return Ok(false);
        };
        let words = Array::new(bits, DType::I32, Layout::contiguous(&[self.numel().div_ceil(32)])?);
        // The mask gets the input's autograd edge. With `create_graph`, the gradient then stays
        // connected to the input, and its derivative there is zero and not an error.
        let bits = Tensor::from_array(words, device).with_edge(before.edge().cloned());
        *self =
            record_masked_grad(Record::new(name, self), &before, &bits, self.layout()).finish()?;
        Ok(true)
    }
}

/// Adds the rule that gives `input` the upstream gradient, zeroed by the mask `bits`. The bits are
/// in the memory order of `layout`.
fn record_masked_grad<'a>(
    record: Record<'a>,
    input: &Tensor,
    bits: &Tensor,
    layout: &Layout,
) -> Record<'a> {
    let layout = layout.clone();
    record.consuming(input, [bits], move |mut grad, [bits]| {
        let before = grad.graph_proxy();
        let done = grad.try_replace(|backend, array| backend.mask(array, bits.array(), &layout))?;
        ensure!(done.is_some(), Device, "the device made a mask, but does not apply it");
        record_masked_grad(Record::new("gate", &grad), &before, bits, &layout)
            .input(bits, [], |grad, []| grad.zeros_like())
            .finish()
    })
}
