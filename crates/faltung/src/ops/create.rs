//! Tensors that are filled by a rule.

use std::borrow::Borrow;

use faltung_core::{DType, Layout, Map, Result, ensure};

use super::elementwise::{map_as, map_into, promoted};
use super::named;
use crate::headroom::check_room;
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

    /// The dtype of a function that makes floats.
    pub(super) fn float_dtype(self) -> Result<DType> {
        let dtype = self.dtype.unwrap_or(DType::F32);
        ensure!(dtype.is_float(), DType, "the dtype must be a float, but it is {dtype}");
        Ok(dtype)
    }

    pub(super) fn fill(self, layout: &Layout, value: &Tensor) -> Result<Tensor> {
        let dtype = self.dtype.unwrap_or_else(|| promoted(&[value]));
        check_fits(value, dtype)?;
        map_into(Map::Copy, &[&value.detach().to_device(self.device)?], dtype, layout)
    }
}

/// Refuses a plain number that is beyond the range of `dtype`.
pub(super) fn check_fits(value: &Tensor, dtype: DType) -> Result<()> {
    let is_wide = matches!(dtype, DType::Bool | DType::F64) || dtype == value.dtype();
    if value.is_number() && !is_wide {
        let (number, stored) = (value.item::<f64>()?, value.to_dtype(dtype)?.item::<f64>()?);
        let fits = if dtype.is_float() {
            stored.is_finite() == number.is_finite()
        } else {
            stored == number.trunc()
        };
        ensure!(fits, Argument, "{dtype} cannot hold {number}");
    }
    Ok(())
}

/// `0, 1, ..` as `i64` on the CPU.
fn iota(len: usize) -> Result<Tensor> {
    progression(0, 1, len, DType::I64)
}

/// `start, start + step, ..` on the CPU, as `i64` or `f64`.
fn progression(start: i64, step: i64, len: usize, dtype: DType) -> Result<Tensor> {
    const ROW: usize = 1024;
    if len <= 4 * ROW {
        let steps = Tensor::new(step)?.expanded(&[len])?;
        return steps.cumsum(0)?.add(start.wrapping_sub(step))?.to_dtype(dtype);
    }
    // A running sum takes one element at a time, so a long one is the sum of two short ones.
    check_room(Layout::contiguous(&[len])?.numel() * size_of::<i64>())?;
    let starts = progression(start, step.wrapping_mul(ROW as i64), len.div_ceil(ROW), dtype)?;
    starts.unsqueeze(1)?.add(progression(0, step, ROW, dtype)?)?.flatten(0, 1)?.narrow(0, 0, len)
}

/// `start + step * index` as `f64`, for `len` indices from `first` on.
fn scaled(first: i64, len: usize, start: f64, step: f64) -> Result<Tensor> {
    let index = progression(first, 1, len, DType::F64)?;
    map_as(Map::AddScaled(step), &[&start.into(), &index], DType::F64)
}

impl Tensor {
    /// The numbers from `start` up to but without `end`, `step` apart: `i64` if all three are
    /// integers, and else `f32`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert!(Tensor::arange(0, 5, 2)? == [0, 2, 4] && Tensor::arange(1, 0, -0.5)? == [1., 0.5]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn arange(
        start: impl Into<Tensor>,
        end: impl Into<Tensor>,
        step: impl Into<Tensor>,
    ) -> Result<Tensor> {
        Tensor::arange_with(start, end, step, Create::new())
    }

    /// [`arange`](Tensor::arange) with options.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::arange_with(0, 2, 1, Create::new().dtype(DType::F64))?, [0., 1.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn arange_with(
        start: impl Into<Tensor>,
        end: impl Into<Tensor>,
        step: impl Into<Tensor>,
        options: Create,
    ) -> Result<Tensor> {
        let numbers = [start.into(), end.into(), step.into()];
        named("arange", || {
            let [start, end, step] =
                [numbers[0].item::<f64>()?, numbers[1].item()?, numbers[2].item()?];
            let is_whole = numbers.iter().all(|number| !number.dtype().is_float());
            let whole = |index: usize| numbers[index].item::<i64>().map(i128::from);
            let steps = if is_whole { (whole(1)? - whole(0)?) as f64 } else { end - start } / step;
            ensure!(
                steps.is_finite() && steps >= 0.0,
                Argument,
                "steps of {step} do not lead from {start} to {end}"
            );
            let len = steps.ceil() as usize;
            let (values, dtype) = match is_whole {
                true => {
                    (progression(whole(0)? as i64, whole(2)? as i64, len, DType::I64)?, DType::I64)
                }
                false => (scaled(0, len, start, step)?, DType::F32),
            };
            values.to_dtype(options.dtype.unwrap_or(dtype))?.to_device(options.device)
        })
    }

    /// So many numbers, evenly spaced from `start` to `end`, both included, in `f32`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::linspace(0., 1., 3)?, [0., 0.5, 1.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn linspace(start: f64, end: f64, steps: usize) -> Result<Tensor> {
        Tensor::linspace_with(start, end, steps, Create::new())
    }

    /// [`linspace`](Tensor::linspace) with options.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::linspace_with(0., 4., 3, Create::new().dtype(DType::I64))?, [0, 2, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn linspace_with(start: f64, end: f64, steps: usize, options: Create) -> Result<Tensor> {
        named("linspace", || {
            let (step, half) = ((end - start) / (steps.max(2) - 1) as f64, steps / 2);
            // Each half counts from its own end, so that both ends are exact.
            let dtype = options.dtype.unwrap_or(DType::F32);
            let low = scaled(0, steps - half, start, step)?.to_dtype(dtype)?;
            let high = scaled(1 - half as i64, half, end, step)?.to_dtype(dtype)?;
            Tensor::cat(&[low, high], 0)?.to_device(options.device)
        })
    }

    /// The identity matrix, in `f32`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::eye(2)?, [[1., 0.], [0., 1.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn eye(size: usize) -> Result<Tensor> {
        Tensor::eye_with(size, size, Create::new())
    }

    /// [`eye`](Tensor::eye) in any shape, with options.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::eye_with(1, 2, Create::new().dtype(DType::Bool))?, [[true, false]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn eye_with(rows: usize, columns: usize, options: Create) -> Result<Tensor> {
        named("eye", || {
            Layout::contiguous(&[rows, columns])?;
            iota(rows)?
                .unsqueeze(1)?
                .eq(iota(columns)?)?
                .to_dtype(options.dtype.unwrap_or(DType::F32))?
                .to_device(options.device)
        })
    }

    /// For each vector, a view that runs along its own dimension of the grid that all of them span.
    /// This is PyTorch's `indexing="ij"`.
    ///
    /// ```
    /// # use faltung::*;
    /// let grid = Tensor::meshgrid(&[Tensor::new([1, 2])?, Tensor::new([7, 8])?])?;
    /// assert_eq!(grid, [[[1, 1], [2, 2]], [[7, 8], [7, 8]]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn meshgrid(vectors: &[impl Borrow<Tensor>]) -> Result<Vec<Tensor>> {
        named("meshgrid", || {
            ensure!(!vectors.is_empty(), Argument, "it needs at least one vector");
            let shape: Vec<usize> = vectors.iter().map(|vector| vector.borrow().numel()).collect();
            let spread = |(dim, vector): (usize, &Tensor)| {
                let (own, first, dtype) =
                    (vector.shape(), vectors[0].borrow().dtype(), vector.dtype());
                ensure!(
                    vector.rank() <= 1,
                    Shape,
                    "it takes vectors, but one has the shape {own:?}"
                );
                ensure!(
                    dtype == first,
                    DType,
                    "the first vector is {first}, but another is {dtype}"
                );
                super::index::expand_along(vector, dim, &shape)
            };
            vectors.iter().map(Borrow::borrow).enumerate().map(spread).collect()
        })
    }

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
