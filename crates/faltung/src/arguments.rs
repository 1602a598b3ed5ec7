//! The flexible forms that dimensions, sizes and per-axis options are given in.

use std::ops::{Range, RangeFrom, RangeFull, RangeTo};

use faltung_core::{PerDim, Result, bail, ensure};

/// The index of `dim`, which counts from the end if negative. As in PyTorch, a tensor without
/// dimensions takes 0 and -1.
#[inline]
pub(crate) fn resolve_dim(dim: isize, rank: usize) -> Result<usize> {
    let count = rank.max(1) as isize;
    let inside = (-count..count).contains(&dim);
    ensure!(inside, Index, "dimension {dim} is out of range: it must be in {}..{count}", -count);
    Ok(if dim < 0 { dim + count } else { dim } as usize)
}

/// The dimensions to reduce: one, as `-1`, several, as `[0, 2]`, or all, as `..`.
///
/// They disappear from the result, unless they are wrapped in [`keep`].
#[derive(Clone, Debug)]
pub struct Dims {
    /// `None` stands for all.
    list: Option<PerDim<isize>>,
    pub(crate) keep: bool,
}

/// Keeps the reduced dimensions with size 1, as `keepdim=True` does in PyTorch.
///
/// ```
/// # use faltung::*;
/// assert_eq!(Tensor::ones([2, 3])?.sum(keep(1))?, [[3.], [3.]]);
/// # Ok::<(), Error>(())
/// ```
pub fn keep(dims: impl Into<Dims>) -> Dims {
    Dims { keep: true, ..dims.into() }
}

impl Dims {
    pub(crate) fn from_mask(mask: &[bool]) -> Dims {
        Dims {
            list: Some((0..mask.len() as isize).filter(|&dim| mask[dim as usize]).collect()),
            keep: false,
        }
    }

    /// The one dimension that an operation takes.
    pub(crate) fn only(&self) -> Result<isize> {
        match self.list.as_deref() {
            Some(&[dim]) => Ok(dim),
            _ => bail!(Argument, "it takes exactly one dimension"),
        }
    }

    /// Whether each of `rank` dimensions is among these.
    pub(crate) fn mask(&self, rank: usize) -> Result<PerDim<bool>> {
        let mut mask = PerDim::from_elem(self.list.is_none(), rank.max(1));
        for &dim in self.list.iter().flatten() {
            let repeated = std::mem::replace(&mut mask[resolve_dim(dim, rank)?], true);
            ensure!(!repeated, Argument, "dimension {dim} is given twice");
        }
        mask.truncate(rank);
        Ok(mask)
    }
}

impl From<RangeFull> for Dims {
    fn from(_: RangeFull) -> Dims {
        Dims { list: None, keep: false }
    }
}

impl From<&[isize]> for Dims {
    fn from(dims: &[isize]) -> Dims {
        Dims { list: Some(dims.into()), keep: false }
    }
}

/// Indices of one dimension: a range such as `2..5`, `-3..` or `..`, perhaps wrapped in [`step`].
#[derive(Clone, Copy, Debug)]
pub struct Slice {
    start: isize,
    end: isize,
    step: usize,
}

/// Takes only every `step`-th index of a range.
///
/// ```
/// # use faltung::*;
/// assert_eq!(Tensor::new([0, 1, 2, 3, 4])?.slice(0, step(.., 2))?, [0, 2, 4]);
/// # Ok::<(), Error>(())
/// ```
pub fn step(range: impl Into<Slice>, step: usize) -> Slice {
    Slice { step, ..range.into() }
}

impl Slice {
    pub(crate) fn ends(self) -> [isize; 2] {
        [self.start, self.end]
    }

    pub(crate) fn step(self) -> isize {
        position(self.step)
    }

    /// The first index, their number and their distance, on a dimension of `size`.
    pub(crate) fn resolve(self, size: usize) -> Result<(usize, usize, isize)> {
        ensure!(self.step > 0, Argument, "the step must be positive, but it is 0");
        let [start, end] = [self.start, self.end].map(|end| {
            if end < 0 { size.saturating_add_signed(end) } else { size.min(end as usize) }
        });
        Ok((start, end.saturating_sub(start).div_ceil(self.step), self.step.min(size) as isize))
    }
}

macro_rules! ranges {
    ($($(<$integer:ident>)? for $type:ty: |$range:pat_param| $start:expr, $end:expr;)*) => {$(
        impl$(<$integer: Integer>)? From<$type> for Slice {
            fn from($range: $type) -> Slice {
                Slice { start: $start, end: $end, step: 1 }
            }
        }
    )*};
}

ranges! {
    <I> for Range<I>: |range| position(range.start), position(range.end);
    <I> for RangeFrom<I>: |range| position(range.start), isize::MAX;
    <I> for RangeTo<I>: |range| 0, position(range.end);
    for RangeFull: |_| 0, isize::MAX;
}

/// An option of a convolution or a pooling: one number for all spatial axes, or one for each.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PerAxis(pub(crate) PerDim<usize>);

impl From<&[usize]> for PerAxis {
    fn from(values: &[usize]) -> PerAxis {
        PerAxis(values.into())
    }
}

impl PerAxis {
    /// One value for each of `rank` axes. The option is called `name` in errors.
    pub(crate) fn get(&self, name: &str, rank: usize) -> Result<PerDim<usize>> {
        for_each_axis(name, &self.0, rank)
    }
}

pub(crate) fn for_each_axis<T: Copy>(name: &str, values: &[T], rank: usize) -> Result<PerDim<T>> {
    match values.len() {
        1 => Ok(PerDim::from_elem(values[0], rank)),
        len if len == rank => Ok(values.into()),
        len => bail!(
            Argument,
            "the {name} takes one value, or one for each of {rank} axes, but has {len}"
        ),
    }
}

/// Implements `From` for a number, an array and a vector, by way of the conversion from a slice.
macro_rules! like_a_slice {
    ($($type:ty: $element:ty),*) => {$(
        impl From<$element> for $type {
            fn from(value: $element) -> $type {
                [value].as_slice().into()
            }
        }

        impl<const N: usize> From<[$element; N]> for $type {
            fn from(values: [$element; N]) -> $type {
                values.as_slice().into()
            }
        }

        impl From<Vec<$element>> for $type {
            fn from(values: Vec<$element>) -> $type {
                values.as_slice().into()
            }
        }
    )*};
}

like_a_slice!(Dims: isize, PerAxis: usize);

/// A shape or a padding, whose numbers may be negative: an array, slice or vector of integers, or a
/// tuple, which can mix their types, as in `(batch, -1)`.
#[derive(Clone, Debug)]
pub struct Sizes(pub(crate) PerDim<i128>);

/// A position, which may be any of `usize`, `isize`, `i32` and `i64`.
pub trait Integer: sealed::Widen {}

/// Converts to `isize`, saturating. An index that saturates is out of range for every tensor
/// anyway.
pub(crate) fn position(index: impl Integer) -> isize {
    index.widen().clamp(isize::MIN as i128, isize::MAX as i128) as isize
}

mod sealed {
    pub trait Widen: Copy {
        fn widen(self) -> i128;
    }
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Integer for $type {}

        impl sealed::Widen for $type {
            fn widen(self) -> i128 {
                self as i128
            }
        }
    )*};
}

integers!(usize, isize, i32, i64);

impl<I: Integer> From<&[I]> for Sizes {
    fn from(sizes: &[I]) -> Sizes {
        Sizes(sizes.iter().map(|size| size.widen()).collect())
    }
}

impl<I: Integer, const N: usize> From<[I; N]> for Sizes {
    fn from(sizes: [I; N]) -> Sizes {
        sizes.as_slice().into()
    }
}

impl<I: Integer> From<Vec<I>> for Sizes {
    fn from(sizes: Vec<I>) -> Sizes {
        sizes.as_slice().into()
    }
}

macro_rules! tuples {
    ($(($($type:ident $field:tt),*))*) => {$(
        impl<$($type: Integer),*> From<($($type),*)> for Sizes {
            fn from(sizes: ($($type),*)) -> Sizes {
                Sizes([$(sizes.$field.widen()),*].into_iter().collect())
            }
        }
    )*};
}

tuples! {
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}
