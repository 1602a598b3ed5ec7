//! Tensors that are filled by a rule.

use faltung_core::{DType, Layout, Map, Result, ensure};

use super::elementwise::{map_into, promoted};
use super::named;
use crate::{Device, Tensor};

/// The options of the functions that create tensors.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Create {
    pub(super) dtype: Option<DType>,
    pub(super) device: Device,
}

impl Create {
    /// The function's usual dtype, on the CPU.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::ones_with([2], Create::new())?.dtype(), DType::F32);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new() -> Create {
        Create::default()
    }

    /// The dtype and device of `tensor`.
    ///
    /// ```
    /// # use faltung::*;
    /// let x = Tensor::new([1u8])?;
    /// assert_eq!(Tensor::ones_with([2], Create::like(&x))?.dtype(), DType::U8);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn like(tensor: &Tensor) -> Create {
        Create { dtype: Some(tensor.dtype()), device: tensor.device() }
    }

    /// Sets the dtype.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::ones_with([2], Create::new().dtype(DType::I64))?, [1, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn dtype(self, dtype: DType) -> Create {
        Create { dtype: Some(dtype), ..self }
    }

    /// Sets the device.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::ones_with([2], Create::new().device(Device::cpu()))?, [1., 1.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn device(self, device: Device) -> Create {
        Create { device, ..self }
    }

    fn fill(self, layout: &Layout, value: &Tensor) -> Result<Tensor> {
        let dtype = self.dtype.unwrap_or_else(|| promoted(&[value]));
        if value.is_number() && dtype != DType::Bool && !dtype.is_float() {
            let (number, stored) = (value.item::<f64>()?, value.to_dtype(dtype)?.item::<f64>()?);
            ensure!(number.trunc() == stored, Argument, "{dtype} cannot hold {number}");
        }
        map_into(Map::Copy, &[&value.detach().to_device(self.device)?], dtype, layout)
    }
}

impl Tensor {
    /// A tensor of zeros, in `f32`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::zeros([1, 2])?, [[0., 0.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn zeros(shape: impl AsRef<[usize]>) -> Result<Tensor> {
        Tensor::zeros_with(shape, Create::new())
    }

    /// [`zeros`](Tensor::zeros) with options.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::zeros_with([2], Create::new().dtype(DType::Bool))?, [false, false]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn zeros_with(shape: impl AsRef<[usize]>, options: Create) -> Result<Tensor> {
        named("zeros", || Tensor::full_with(shape, 0f32, options))
    }

    /// Zeros with this tensor's shape, dtype and device.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([3, 4])?.zeros_like()?, [0, 0]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn zeros_like(&self) -> Result<Tensor> {
        named("zeros_like", || self.full_like(0f32))
    }

    /// A tensor of ones, in `f32`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::ones([1, 2])?, [[1., 1.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn ones(shape: impl AsRef<[usize]>) -> Result<Tensor> {
        Tensor::ones_with(shape, Create::new())
    }

    /// [`ones`](Tensor::ones) with options.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::ones_with([2], Create::new().dtype(DType::Bool))?, [true, true]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn ones_with(shape: impl AsRef<[usize]>, options: Create) -> Result<Tensor> {
        named("ones", || Tensor::full_with(shape, 1f32, options))
    }

    /// Ones with this tensor's shape, dtype and device.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([3, 4])?.ones_like()?, [1, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn ones_like(&self) -> Result<Tensor> {
        named("ones_like", || self.full_like(1f32))
    }

    /// A tensor with one value throughout: `f32` for a float, and `i64` for an integer.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::full([2], 7)?, [7, 7]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn full(shape: impl AsRef<[usize]>, value: impl Into<Tensor>) -> Result<Tensor> {
        Tensor::full_with(shape, value, Create::new())
    }

    /// [`full`](Tensor::full) with options.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::full_with([1], 7, Create::new().dtype(DType::F64))?, [7.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn full_with(
        shape: impl AsRef<[usize]>,
        value: impl Into<Tensor>,
        options: Create,
    ) -> Result<Tensor> {
        named("full", || options.fill(&Layout::contiguous(shape.as_ref())?, &value.into()))
    }

    /// One value throughout, with this tensor's shape, dtype and device.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([3., 4.])?.full_like(7)?, [7., 7.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn full_like(&self, value: impl Into<Tensor>) -> Result<Tensor> {
        named("full_like", || {
            Create::like(self).fill(&self.layout().dense_like(self.shape())?, &value.into())
        })
    }
}
