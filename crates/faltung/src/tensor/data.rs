//! Between Rust's values and tensors.

use std::sync::Arc;

use faltung_core::{Array, Backend, DType, Element, Layout, Result, bf16, ensure, f16};
use faltung_cpu::Cpu;

use super::{Inner, Tensor};
use crate::headroom::zeroed_vec;
use crate::ops::named;
use crate::{Device, trace};

/// What [`Tensor::new`] takes: a number, or arrays, slices or vectors of them, nested to any depth.
pub trait Data: sealed::Nested {}

impl<D: sealed::Nested + ?Sized> Data for D {}

mod sealed {
    use super::*;

    pub trait Nested {
        type Element: Element;

        /// Appends the shape, as measured on the first item at each depth. Inside an empty sequence
        /// there is no item, and the sizes come from the type: `N` for an array, and 0 otherwise.
        fn measure(first: Option<&Self>, shape: &mut Vec<usize>);
        fn flatten(&self, shape: &[usize], elements: &mut Vec<Self::Element>) -> Result<()>;
    }

    macro_rules! elements {
        ($($type:ty),*) => {$(
            impl Nested for $type {
                type Element = $type;

                fn measure(_: Option<&$type>, _: &mut Vec<usize>) {}

                fn flatten(&self, _: &[usize], elements: &mut Vec<$type>) -> Result<()> {
                    elements.push(*self);
                    Ok(())
                }
            }
        )*};
    }

    elements!(bool, u8, i32, i64, f16, bf16, f32, f64);

    macro_rules! sequences {
        ($([$($generics:tt)*] $type:ty, $empty:expr;)*) => {$(
            impl<D: Nested, $($generics)*> Nested for $type {
                type Element = D::Element;

                fn measure(first: Option<&Self>, shape: &mut Vec<usize>) {
                    shape.push(first.map_or($empty, |items| items.len()));
                    D::measure(first.and_then(|items| items.first()), shape);
                }

                fn flatten(&self, shape: &[usize], elements: &mut Vec<D::Element>) -> Result<()> {
                    let (len, first) = (self.len(), shape[0]);
                    ensure!(len == first, Shape,
                        "one row has {first} items, but another has {len}");
                    self.iter().try_for_each(|item| item.flatten(&shape[1..], elements))
                }
            }
        )*};
    }

    sequences! {
        [const N: usize] [D; N], N;
        [const N: usize] &[D; N], N;
        [] &[D], 0;
        [] Vec<D>, 0;
        [] &Vec<D>, 0;
    }
}

impl Tensor {
    /// A tensor of a number, or of nested arrays, slices or vectors. Its dtype is theirs, so
    /// literals without a suffix make `f64` or `i32`.
    ///
    /// ```
    /// # use faltung::*;
    /// let x = Tensor::new([[1f32, 2., 3.], [4., 5., 6.]])?;
    /// assert_eq!((x.shape(), x.dtype()), (&[2, 3][..], DType::F32));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new<D: Data>(data: D) -> Result<Tensor> {
        named("new", || Tensor::from_nested(&data))
    }

    fn from_nested<D: Data>(data: &D) -> Result<Tensor> {
        let (mut shape, mut elements) = (Vec::new(), Vec::new());
        D::measure(Some(data), &mut shape);
        data.flatten(&shape, &mut elements)?;
        Tensor::from_slice(&elements, shape)
    }

    /// A tensor of `shape` with a copy of `elements`, which are in row-major order.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::from_slice(&[1, 2, 3, 4], [2, 2])?, [[1, 2], [3, 4]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn from_slice<T: Element>(elements: &[T], shape: impl AsRef<[usize]>) -> Result<Tensor> {
        named("from_slice", || Tensor::from_bytes(bytemuck::cast_slice(elements), T::DTYPE, shape))
    }

    /// [`from_slice`](Tensor::from_slice) for a dtype that is known only at run time. The elements
    /// have this machine's byte order, and need no alignment.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::from_bytes(&1.5f32.to_ne_bytes(), DType::F32, [1])?, [1.5]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn from_bytes(bytes: &[u8], dtype: DType, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        named("from_bytes", || {
            let layout = Layout::contiguous(shape.as_ref())?;
            let (shape, numel, given) =
                (layout.shape(), layout.numel(), bytes.len() as f64 / dtype.size() as f64);
            let fits = numel * dtype.size() == bytes.len();
            ensure!(
                fits,
                Shape,
                "the shape {shape:?} takes {numel} elements, but there are {given}"
            );
            Ok(Tensor::from_array(upload(bytes, dtype, layout)?, Device::cpu()))
        })
    }

    /// The elements in row-major order, converted to `T` as by [`to_dtype`](Tensor::to_dtype).
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[1, 2], [3, 4]])?.to_vec::<f32>()?, [1., 2., 3., 4.]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        trace::check_readable(self).map_err(|error| error.during("to_vec"))?;
        named("to_vec", || {
            let mut raw = zeroed_vec::<T::Raw>(self.numel())?;
            let own = self.detach().to_device(Device::cpu())?;
            own.to_dtype(T::DTYPE)?.download(bytemuck::cast_slice_mut(&mut raw))?;
            Ok(raw.into_iter().map(T::from_raw).collect())
        })
    }

    /// The elements as [`from_bytes`](Tensor::from_bytes) takes them.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1.5f32])?.to_bytes()?, 1.5f32.to_ne_bytes());
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        trace::check_readable(self).map_err(|error| error.during("to_bytes"))?;
        named("to_bytes", || {
            let mut bytes = zeroed_vec(self.numel() * self.dtype().size())?;
            self.detach().to_device(Device::cpu())?.download(&mut bytes)?;
            Ok(bytes)
        })
    }

    pub(crate) fn download(&self, bytes: &mut [u8]) -> Result<()> {
        let plain = self.contiguous()?;
        let Array { buffer, dtype, layout, .. } = plain.array();
        let start = if bytes.is_empty() { 0 } else { layout.offset() };
        plain.device().with_backend(|backend| backend.download(buffer, *dtype, start, bytes))
    }

    /// The only element, converted to `T`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::ones([2, 3])?.sum(..)?.item::<f32>()?, 6.);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn item<T: Element>(&self) -> Result<T> {
        trace::check_readable(self).map_err(|error| error.during("item"))?;
        named("item", || {
            let shape = self.shape();
            ensure!(
                self.numel() == 1,
                Shape,
                "the tensor must have one element, but its shape is {shape:?}"
            );
            Ok(self.to_vec()?[0])
        })
    }
}

#[inline]
fn upload(bytes: &[u8], dtype: DType, layout: Layout) -> Result<Array> {
    Ok(Array::new(Cpu::PORTABLE.upload(dtype, bytes)?, dtype, layout))
}

macro_rules! numbers {
    ($($type:ty as $element:ty),*) => {$(
        /// A plain number. With a tensor it takes on that tensor's dtype, unless that would lose
        /// its kind: a float with integers gives `f32`, and an integer with `bool`s gives `i64`.
        impl From<$type> for Tensor {
            fn from(number: $type) -> Tensor {
                let array = upload(bytemuck::bytes_of(&(number as $element)), <$element>::DTYPE,
                    Layout::SCALAR);
                let array = array.expect("there is memory for one number");
                Tensor(Arc::new(Inner { array, device: Device::cpu(), edge: None,
                    is_number: true, mark: None }))
            }
        }
    )*};
}

numbers!(bool as bool, u8 as i64, i32 as i64, i64 as i64, usize as i64, f32 as f32, f64 as f64);

/// Tensors are equal if their shapes and all their elements are. For a comparison of each element,
/// see [`Tensor::eq`].
impl PartialEq for Tensor {
    #[track_caller]
    fn eq(&self, other: &Tensor) -> bool {
        if trace::check_readable(self).and(trace::check_readable(other)).is_err() {
            return false;
        }
        let differences = || Tensor::ne(self, other)?.sum(..)?.item::<i64>();
        self.shape() == other.shape() && differences().is_ok_and(|count| count == 0)
    }
}

/// Compares with numbers or nested arrays, which are first rounded to the tensor's precision.
impl<D: Data> PartialEq<D> for Tensor {
    #[track_caller]
    fn eq(&self, data: &D) -> bool {
        let rounded = |other: Tensor| {
            if self.dtype().is_float() { other.to_dtype(self.dtype()) } else { Ok(other) }
        };
        let other = Tensor::from_nested(data)
            .and_then(rounded)
            .and_then(|other| other.to_device(self.device()));
        matches!(other, Ok(other) if *self == other)
    }
}
