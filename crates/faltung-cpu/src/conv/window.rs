//! The part of an image that one block of work reads or writes.
//!
//! A kernel sees plain elements of its own type, channels last, with the padding filled in. Where
//! the image is not like that, the part is staged in scratch memory. That is the only place where
//! memory order, 16-bit floats and borders are dealt with, and it takes the cache's size in scratch
//! however large the image is.

use std::array;
use std::ops::Range;

use faltung_core::{Axis, Result};

use super::blocks::{self, Block};
use super::problem::{AXES, Image};
use crate::Cpu;
use crate::address::Address;
use crate::copy::copy_strided;
use crate::memory::Scratch;
use crate::simd::{Float, Isa};
use crate::walk::fill_offsets;

/// The input that a block of positions reads.
#[derive(Clone, Copy)]
pub(super) struct Window<T> {
    /// The first channel under the first tap of the first position.
    pub start: *const T,
    pub position_strides: [isize; AXES],
    pub tap_strides: [isize; AXES],
    pub channel_stride: isize,
}

/// Which pixels of one axis are staged: `runs` runs of `len` pixels that are `step` apart.
///
/// Usually that is one run over all that the positions reach. With a stride or a dilation that
/// would leave most of it unread, each tap gets its own run instead.
#[derive(Clone, Copy)]
struct Reach {
    runs: usize,
    len: usize,
    step: usize,
    /// The staged pixels from one position to the next, and from one tap to the next.
    strides: [usize; 2],
}

impl Reach {
    fn new(axis: &Axis, positions: usize) -> Reach {
        let covered = (positions - 1) * axis.stride + axis.span();
        if axis.kernel * positions < covered {
            Reach { runs: axis.kernel, len: positions, step: axis.stride, strides: [1, positions] }
        } else {
            Reach { runs: 1, len: covered, step: 1, strides: [axis.stride, axis.dilation] }
        }
    }
}

/// The pixels that are staged for a block of this size.
pub(super) fn staged_pixels(axes: &[Axis; AXES], size: [usize; AXES]) -> usize {
    blocks::volume(array::from_fn(|axis| {
        let reach = Reach::new(&axes[axis], size[axis]);
        reach.runs * reach.len
    }))
}

/// Some channels of an image, under the windows of a block of positions.
pub(super) struct Region<'a> {
    pub image: &'a Image,
    pub axes: &'a [Axis; AXES],
    pub block: &'a Block,
    pub channels: Range<usize>,
}

impl Region<'_> {
    /// The region in the image's own memory, if it has no padding and holds `T`.
    pub fn in_place<T: Float>(&self) -> Option<Window<T>> {
        let inside = |(axis, range): (&Axis, &Range<usize>)| {
            axis.source(range.start, 0) >= 0
                && axis.source(range.end - 1, axis.kernel.saturating_sub(1)) < axis.input as isize
        };
        self.unpadded().filter(|_| self.axes.iter().zip(self.block).all(inside))
    }

    /// The region in the image's own memory, if it holds `T`. Its padding must not be read.
    pub fn unpadded<T: Float>(&self) -> Option<Window<T>> {
        let Region { image, axes, block, .. } = *self;
        let mut start = self.first_channel();
        for ((axis, range), stride) in axes.iter().zip(block).zip(image.strides) {
            start = start.offset(axis.source(range.start, 0).wrapping_mul(stride));
        }
        // A step that overflows is never taken.
        let steps = |step: fn(&Axis) -> usize| {
            array::from_fn(|axis| image.strides[axis].wrapping_mul(step(&axes[axis]) as isize))
        };
        start.holds::<T>().then(|| Window {
            start: start.cast(),
            position_strides: steps(|axis| axis.stride),
            tap_strides: steps(|axis| axis.dilation),
            channel_stride: image.channel,
        })
    }

    /// The region in place if its channels are adjacent or few, and otherwise staged.
    ///
    /// # Safety
    /// As for [`stage`](Self::stage).
    pub unsafe fn open<T: Float>(&self, isa: Isa, scratch: &mut Scratch<T>) -> Result<Window<T>> {
        // A picture's few planes stay apart, since interleaving them would take longer than the work.
        let is_planar = self.channels.len() <= 4 && self.image.channel != 1;
        match self.in_place() {
            Some(window) if window.channel_stride == 1 || self.channels.len() <= 4 => Ok(window),
            // SAFETY: the caller's promise.
            _ => unsafe { self.stage_as(isa, self.channels.len(), is_planar, scratch) },
        }
    }

    /// The region in place if its channels are adjacent, and otherwise staged.
    ///
    /// # Safety
    /// As for [`stage`](Self::stage).
    pub unsafe fn open_adjacent<T: Float>(
        &self,
        cpu: Cpu,
        scratch: &mut Scratch<T>,
    ) -> Result<Window<T>> {
        match self.in_place() {
            Some(window) if window.channel_stride == 1 => Ok(window),
            // SAFETY: the caller's promise.
            _ => unsafe { self.stage(cpu.isa, cpu.pitch::<T>(self.channels.len()), scratch) },
        }
    }

    /// The start and the length of the memory that the block after this one is likely to add to it.
    /// That is as much again as this one advances by, if the channels are a pixel's all.
    pub fn following<T: Float>(&self) -> (*const T, usize) {
        let Region { image, axes, block, .. } = *self;
        let (mut end, mut len) = (self.first_channel(), self.channels.len());
        for ((axis, range), stride) in axes.iter().zip(block).zip(image.strides) {
            let last = axis.source(range.end - 1, axis.kernel.saturating_sub(1));
            end = end.offset(last.clamp(0, axis.input as isize - 1) * stride);
            len *= (range.len() * axis.stride.min(axis.span())).min(axis.input);
        }
        let whole = image.channel == 1 && image.strides[AXES - 1] == self.channels.len() as isize;
        (end.cast(), if whole { len * end.dtype.size() / size_of::<T>() } else { 0 })
    }

    /// Copies the region to `scratch`, with pixels `pitch` apart.
    ///
    /// # Safety
    /// The image is readable, with these channels and the input sizes of the axes.
    pub unsafe fn stage<T: Float>(
        &self,
        isa: Isa,
        pitch: usize,
        scratch: &mut Scratch<T>,
    ) -> Result<Window<T>> {
        // SAFETY: the caller's promise.
        unsafe { self.stage_as(isa, pitch, false, scratch) }
    }

    /// [`stage`](Self::stage), or with room for `pitch` planes.
    unsafe fn stage_as<T: Float>(
        &self,
        isa: Isa,
        pitch: usize,
        is_planar: bool,
        scratch: &mut Scratch<T>,
    ) -> Result<Window<T>> {
        let Region { axes, block, .. } = *self;
        let reach: [Reach; AXES] =
            array::from_fn(|axis| Reach::new(&axes[axis], block[axis].len()));
        let pixels = staged_pixels(axes, blocks::size(block));
        let start = scratch.reserve(pixels.saturating_mul(pitch))?;
        let (pitch, channel_stride) = if is_planar { (1, pixels as isize) } else { (pitch, 1) };
        let strides = dense_strides(reach.map(|reach| reach.runs * reach.len), pitch);
        for mut index in 0..blocks::volume(reach.map(|reach| reach.runs)) {
            let (mut to, mut first) = (Address::new(start), [0; AXES]);
            for axis in (0..AXES).rev() {
                let run = index % reach[axis].runs;
                index /= reach[axis].runs;
                to = to.offset((run * reach[axis].len) as isize * strides[axis]);
                first[axis] = axes[axis].source(block[axis].start, run);
            }
            // SAFETY: the caller's promise, and the scratch has room for all the runs.
            unsafe { self.copy_padded(isa, to, (strides, channel_stride), first, &reach) };
        }
        let steps = |which: usize| {
            array::from_fn(|axis| strides[axis] * reach[axis].strides[which] as isize)
        };
        Ok(Window { start, position_strides: steps(0), tap_strides: steps(1), channel_stride })
    }

    /// Copies one run on each axis, from the pixel `first` on, with zeros outside the image.
    unsafe fn copy_padded(
        &self,
        isa: Isa,
        mut to: Address,
        (strides, channel_stride): ([isize; AXES], isize),
        first: [isize; AXES],
        reach: &[Reach; AXES],
    ) {
        let (image, mut from) = (self.image, self.first_channel());
        let mut size = reach.map(|reach| reach.len);
        let copy =
            |to: Address, from: Address, size: [usize; AXES], steps: [isize; AXES], channel| {
                let pixels = (0..AXES).map(|axis| (size[axis], strides[axis], steps[axis]));
                // SAFETY: the box lies in the run, and is read from the image only where that is
                // inside.
                unsafe {
                    copy_strided(
                        isa,
                        to,
                        from,
                        pixels.chain([(self.channels.len(), channel_stride, channel)]),
                    )
                }
            };
        // Each axis in turn zeros the slabs at its two ends, and leaves the rest to the next.
        for axis in 0..AXES {
            let Reach { len, step, .. } = reach[axis];
            let before = |end: isize| ((end - first[axis]).max(0) as usize).div_ceil(step).min(len);
            let inside = before(0)..before(self.axes[axis].input as isize);
            for slab in
                [0..inside.start, inside.end..len].into_iter().filter(|slab| !slab.is_empty())
            {
                size[axis] = slab.len();
                let to = to.offset(slab.start as isize * strides[axis]);
                copy(to, Address::zero(to.dtype), size, [0; AXES], 0);
            }
            if inside.is_empty() {
                return;
            }
            size[axis] = inside.len();
            to = to.offset(inside.start as isize * strides[axis]);
            from =
                from.offset((first[axis] + (inside.start * step) as isize) * image.strides[axis]);
        }
        let steps =
            array::from_fn(|axis| image.strides[axis].wrapping_mul(reach[axis].step as isize));
        copy(to, from, size, steps, image.channel);
    }

    fn first_channel(&self) -> Address {
        self.image.start.offset(self.channels.start as isize * self.image.channel)
    }
}

impl<T> Window<T> {
    /// The offset of each position in a block of this size.
    pub fn position_offsets(&self, size: [usize; AXES], table: &mut Vec<isize>) {
        fill_offsets(table, size.into_iter().zip(self.position_strides));
    }

    /// The offset of each channel of each tap, from its position.
    pub fn patch_offsets(&self, axes: &[Axis; AXES], channels: usize, table: &mut Vec<isize>) {
        let taps = axes.iter().map(|axis| axis.kernel).zip(self.tap_strides);
        fill_offsets(table, taps.chain([(channels, self.channel_stride)]));
    }
}

/// Where the results for some channels of a block go: the image itself, or scratch memory first.
pub(super) struct Target<T> {
    pub start: *mut T,
    pub strides: [isize; AXES],
    size: [usize; AXES],
    channels: usize,
    /// The block's place in the image, if that is not `start`.
    home: Option<Image>,
}

impl<T: Float> Target<T> {
    pub fn new(
        image: &Image,
        block: &Block,
        channels: Range<usize>,
        scratch: &mut Scratch<T>,
    ) -> Result<Self> {
        let corner =
            block.iter().zip(image.strides).map(|(range, stride)| range.start as isize * stride);
        let start =
            image.start.offset(corner.sum::<isize>() + channels.start as isize * image.channel);
        let (size, channels) = (blocks::size(block), channels.len());
        if start.holds::<T>() && (image.channel == 1 || channels == 1) {
            return Ok(Target {
                start: start.cast(),
                strides: image.strides,
                size,
                channels,
                home: None,
            });
        }
        let home = Some(Image { start, ..*image });
        let start = scratch.reserve(blocks::volume(size) * channels)?;
        Ok(Target { start, strides: dense_strides(size, channels), size, channels, home })
    }

    /// The offset of each pixel.
    pub fn pixel_offsets(&self, table: &mut Vec<isize>) {
        fill_offsets(table, self.size.into_iter().zip(self.strides));
    }

    /// The size and the stride of each dimension.
    pub fn dims(&self) -> impl Iterator<Item = (usize, isize)> + Clone {
        self.size.into_iter().zip(self.strides).chain([(self.channels, 1)])
    }

    /// Sets every pixel to the bias, or to zero.
    ///
    /// # Safety
    /// The block is writable, and the bias has a value for each of the target's channels.
    pub unsafe fn fill(&self, isa: Isa, bias: Option<*const T>) {
        let (from, step) =
            bias.map_or((Address::zero(T::DTYPE), 0), |bias| (Address::new(bias), 1));
        let pixels = (0..AXES).map(|axis| (self.size[axis], self.strides[axis], 0));
        // SAFETY: the caller's promise.
        unsafe {
            copy_strided(
                isa,
                Address::new(self.start),
                from,
                pixels.chain([(self.channels, 1, step)]),
            )
        }
    }

    /// Brings the results to the image.
    ///
    /// # Safety
    /// All are written, and the block is writable.
    pub unsafe fn finish(self, isa: Isa) {
        let Some(home) = self.home else { return };
        let pixels =
            (0..AXES).map(|axis| (self.size[axis], home.strides[axis], self.strides[axis]));
        let dims = pixels.chain([(self.channels, home.channel, 1)]);
        // SAFETY: the caller's promise.
        unsafe { copy_strided(isa, home.start, Address::new(self.start), dims) }
    }
}

pub(super) fn dense_strides(size: [usize; AXES], pitch: usize) -> [isize; AXES] {
    let mut strides = [pitch as isize; AXES];
    for axis in (1..AXES).rev() {
        strides[axis - 1] = strides[axis] * size[axis] as isize;
    }
    strides
}
