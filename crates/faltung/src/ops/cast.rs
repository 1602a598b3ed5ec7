//! The same values in another dtype, memory order or device.

use faltung_core::{DType, Layout, Map, Result};

use super::elementwise::map_into;
use super::named;
use crate::autograd::Record;
use crate::device::transfer;
use crate::trace::{self, Op};
use crate::{Device, Tensor};

impl Tensor {
    /// The elements as `dtype`. Floats are rounded toward zero to become integers.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1.9, -1.9])?.to_dtype(DType::I64)?, [1, -1]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn to_dtype(&self, dtype: DType) -> Result<Tensor> {
        if dtype == self.dtype() {
            return Ok(self.clone());
        }
        named("to_dtype", || {
            self.copy_into("to_dtype", dtype, &self.layout().dense_like(self.shape())?)
        })
    }

    /// The elements on `device`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::ones([2])?.to_device(Device::cpu())?, [1., 1.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn to_device(&self, device: Device) -> Result<Tensor> {
        if device == self.device() {
            return Ok(self.clone());
        }
        named("to_device", || {
            if trace::is_traced(self) {
                return Ok(trace::alias(self.clone().with_mark(None).to_device(device)?, self));
            }
            // A transfer copies all the memory that a view spans, so first compact a view that is
            // mostly gaps.
            let has_gaps = self.layout().trimmed().1.extent() > 2 * self.numel();
            let source = if has_gaps { self.detach().deep_clone()? } else { self.clone() };
            let moved =
                Tensor::from_array(transfer(source.array(), self.device(), device)?, device);
            Record::new("to_device", &moved).input(self, [], |grad, []| Ok(grad.clone())).finish()
        })
    }

    /// The elements in row-major order, copied only if they are not. No operation needs this.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::ones([2, 3])?.transpose(0, 1)?.contiguous()?.strides(), [2, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn contiguous(&self) -> Result<Tensor> {
        if self.layout().is_contiguous() {
            return Ok(self.clone());
        }
        named("contiguous", || {
            self.copy_into("contiguous", self.dtype(), &Layout::contiguous(self.shape())?)
        })
    }

    /// The elements in memory of their own, as PyTorch's `clone`. That lets a small view outlive a
    /// large tensor without keeping its memory.
    ///
    /// ```
    /// # use faltung::*;
    /// let x = Tensor::ones([2])?;
    /// assert!(!x.deep_clone()?.shares_memory(&x));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn deep_clone(&self) -> Result<Tensor> {
        named("deep_clone", || {
            self.copy_into("clone", self.dtype(), &self.layout().dense_like(self.shape())?)
        })
    }

    pub(super) fn copy_into(
        &self,
        name: &'static str,
        dtype: DType,
        layout: &Layout,
    ) -> Result<Tensor> {
        if trace::is_traced(self) {
            let copy = |x: &[Tensor]| x[0].copy_into(name, dtype, layout);
            // Whether a copy is made can depend on strides, which a graph does not have.
            return match dtype == self.dtype() {
                true => Ok(trace::alias(copy(&[self.clone().with_mark(None)])?, self)),
                false => trace::record(Op::Cast, &[self], &copy),
            };
        }
        Record::new(name, &map_into(Map::Copy, &[self], dtype, layout)?)
            .input(self, [], |grad, []| Ok(grad.clone()))
            .finish()
    }

    /// Sixteen-bit floats as `f32`, for operations that would otherwise round at each of their
    /// steps.
    pub(crate) fn widened(&self) -> Result<Tensor> {
        let narrow = self.dtype().is_float() && self.dtype().size() == 2;
        self.to_dtype(if narrow { DType::F32 } else { self.dtype() })
    }
}
