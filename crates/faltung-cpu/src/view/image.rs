//! The operands of a convolution, with any strides.

use std::array;

use faltung_core::DType;

use super::copy::copy_strided;
use super::{Address, Prologue};
use crate::simd::{Isa, Ptr};

/// The batch, depth, height and width. The batch is an axis whose kernel has one tap.
pub(crate) const AXES: usize = 4;

/// The strides of a box of `size` in row-major order, whose last axis has the stride `pitch`.
pub(crate) fn dense_strides(size: [usize; AXES], pitch: usize) -> [isize; AXES] {
    let mut strides = [pitch as isize; AXES];
    for axis in (1..AXES).rev() {
        strides[axis - 1] = strides[axis] * size[axis] as isize;
    }
    strides
}

/// Pixels with channels: a batch of images, or a part of one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Image {
    /// The first element of the whole array, and the offset of this part in it.
    array: Address,
    offset: isize,
    pub strides: [isize; AXES],
    pub channel: isize,
    /// What computes the image, if it is not stored. It must then be read through a `Region`.
    prologue: Option<Ptr<Prologue<'static>>>,
}

impl Image {
    pub fn new(start: Address, strides: [isize; AXES], channel: isize) -> Image {
        Image { array: start, offset: 0, strides, channel, prologue: None }
    }

    /// The image that `prologue` computes. It is readable while that lives.
    pub fn computed_by(self, prologue: &Prologue) -> Image {
        Image { prologue: Some(Ptr::new(prologue, 1).cast()), ..self }
    }

    /// Its prologue, if it has one, and the offset of this part in what that computes.
    ///
    /// # Safety
    /// The image is readable.
    #[inline]
    pub(super) unsafe fn prologue(&self) -> Option<(&Prologue<'_>, isize)> {
        // SAFETY: the caller's promise.
        self.prologue.map(|own| (unsafe { &*own.access(1) }, self.offset))
    }

    pub fn is_stored(&self) -> bool {
        self.prologue.is_none()
    }

    /// A channels-last image of `size`, with pixels `pitch` apart.
    pub fn dense(start: Address, size: [usize; AXES], pitch: usize) -> Image {
        Image::new(start, dense_strides(size, pitch), 1)
    }

    pub fn zeros(dtype: DType) -> Image {
        Image::new(Address::zero(dtype), [0; AXES], 0)
    }

    #[inline]
    pub fn start(&self) -> Address {
        self.array.offset(self.offset)
    }

    /// The same part of another array that has this one's layout.
    pub fn in_array(self, array: Address) -> Image {
        Image { array, ..self }
    }

    /// An offset that overflows lies in the padding, and is never used.
    #[inline]
    pub fn offset(self, elements: isize) -> Image {
        Image { offset: self.offset.wrapping_add(elements), ..self }
    }

    /// The part that starts at this pixel, which may lie in the padding.
    #[inline]
    pub fn at(self, pixel: impl Fn(usize) -> isize) -> Image {
        let along = |axis: usize| pixel(axis).wrapping_mul(self.strides[axis]);
        (0..AXES).fold(self, |image, axis| image.offset(along(axis)))
    }

    #[inline]
    pub fn at_channel(self, channel: usize) -> Image {
        self.offset(channel as isize * self.channel)
    }

    /// Every `step`-th pixel along each axis. A step that overflows is never taken.
    #[inline]
    pub fn step_by(self, step: impl Fn(usize) -> usize) -> Image {
        let strides = array::from_fn(|axis| self.strides[axis].wrapping_mul(step(axis) as isize));
        Image { strides, ..self }
    }

    /// # Safety
    /// Both have a box of this size and these channels, as for [`copy_strided`].
    pub unsafe fn copy_from(&self, isa: Isa, from: &Image, size: [usize; AXES], channels: usize) {
        assert!(from.prologue.is_none(), "a computed image is read through a region");
        let mut dims = [(channels, self.channel, from.channel); AXES + 1];
        for axis in 0..AXES {
            dims[axis] = (size[axis], self.strides[axis], from.strides[axis]);
        }
        // SAFETY: the caller's promise.
        unsafe { copy_strided(isa, self.start(), from.start(), &dims) }
    }
}

/// Where weights lie: the first one, and the strides of the groups, channels and taps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Filter {
    pub start: Address,
    pub group: isize,
    pub output: isize,
    pub input: isize,
    pub taps: [isize; AXES],
}

impl Filter {
    pub fn at(self, group: usize, output: usize, input: usize) -> Filter {
        let offset = group as isize * self.group
            + output as isize * self.output
            + input as isize * self.input;
        Filter { start: self.start.offset(offset), ..self }
    }
}

/// A box of weights.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Weights {
    pub filter: Filter,
    pub groups: usize,
    pub outputs: usize,
    pub inputs: usize,
    pub kernel: [usize; AXES],
}

impl Weights {
    /// # Safety
    /// `to` has room for the box, as for [`copy_strided`].
    pub unsafe fn copy_to(&self, isa: Isa, to: Filter) {
        // SAFETY: the caller's promise.
        unsafe { Weights { filter: to, ..*self }.copy_from(isa, self.filter) }
    }

    /// # Safety
    /// `from` has the box, as for [`copy_strided`].
    pub unsafe fn copy_from(&self, isa: Isa, from: Filter) {
        let (to, mut dims) = (self.filter, [(1, 0, 0); AXES + 3]);
        (0..AXES).for_each(|axis| dims[axis] = (self.kernel[axis], to.taps[axis], from.taps[axis]));
        dims[AXES] = (self.inputs, to.input, from.input);
        dims[AXES + 1] = (self.groups, to.group, from.group);
        dims[AXES + 2] = (self.outputs, to.output, from.output);
        // SAFETY: the caller's promise.
        unsafe { copy_strided(isa, to.start, from.start, &dims) }
    }
}
