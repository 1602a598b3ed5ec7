//! The part of an image that one block of work reads.
//!
//! A kernel sees plain elements of the type that it computes in, channels last, with the padding
//! filled in. Where the image is not like that, the part is *staged*: copied to scratch memory.
//! That is the only place where memory order, 16-bit floats, borders and a prologue are dealt with,
//! and it takes the cache's size in scratch however large the image is.

use std::array;
use std::ops::Range;

use faltung_core::{Axis, Result};

use super::blocks::{self, Block};
use super::walk::fill_offsets;
use super::{AXES, Address, Image, dense_strides};
use crate::runtime::Cpu;
use crate::runtime::memory::Scratch;
use crate::simd::{Isa, wide};

/// The input that a block of positions reads.
#[derive(Clone, Copy)]
pub(crate) struct Window {
    /// The first channel under the first tap of the first position.
    pub start: Address,
    pub position_strides: [isize; AXES],
    pub tap_strides: [isize; AXES],
    pub channel_stride: isize,
}

impl Window {
    /// The offset of each position in a block.
    pub fn position_offsets(&self, block: &Block, table: &mut Vec<isize>) {
        fill_offsets(table, &blocks::size(block), &self.position_strides);
    }

    /// The offset of each channel of each tap, from its position.
    pub fn patch_offsets(&self, axes: &[Axis; AXES], channels: usize, table: &mut Vec<isize>) {
        let ([a, b, c, d], [p, q, r, s]) = (axes, self.tap_strides);
        let sizes = [a.kernel, b.kernel, c.kernel, d.kernel, channels];
        fill_offsets(table, &sizes, &[p, q, r, s, self.channel_stride]);
    }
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
    position: usize,
    tap: usize,
}

impl Reach {
    fn new(axis: &Axis, positions: usize) -> Reach {
        let Axis { kernel, stride, dilation, .. } = *axis;
        let covered = (positions - 1).saturating_mul(stride).saturating_add(axis.span());
        if kernel * positions < covered {
            Reach { runs: kernel, len: positions, step: stride, position: 1, tap: positions }
        } else {
            Reach { runs: 1, len: covered, step: 1, position: stride, tap: dilation }
        }
    }
}

/// The pixels that are staged for a block of this size.
pub(crate) fn staged_pixels(axes: &[Axis; AXES], size: [usize; AXES]) -> usize {
    let reach = axes.iter().zip(size).map(|(axis, positions)| Reach::new(axis, positions));
    reach.fold(1, |pixels, reach| pixels.saturating_mul(reach.runs * reach.len))
}

/// Some channels of an image, under the windows of a block of positions.
pub(crate) struct Region<'a> {
    /// The image from the first of the channels on.
    image: Image,
    axes: &'a [Axis; AXES],
    block: &'a Block,
    channels: usize,
}

impl<'a> Region<'a> {
    pub fn new(
        image: Image,
        axes: &'a [Axis; AXES],
        block: &'a Block,
        channels: Range<usize>,
    ) -> Self {
        Region { image: image.at_channel(channels.start), axes, block, channels: channels.len() }
    }

    /// The region in the image's own memory, if it has no padding and needs no conversion.
    pub fn in_place(&self) -> Option<Window> {
        let inside = |(axis, range): (&Axis, &Range<usize>)| {
            axis.source(range.start, 0) >= 0
                && axis.source(range.end - 1, axis.kernel.saturating_sub(1)) < axis.input as isize
        };
        self.axes.iter().zip(self.block).all(inside).then(|| self.unpadded())?
    }

    /// The region in the image's memory, if it needs no conversion. Its padding must not be read.
    pub fn unpadded(&self) -> Option<Window> {
        let Region { image, axes, block, .. } = *self;
        let start = image.at(|axis| axes[axis].source(block[axis].start, 0)).start();
        (start.dtype == wide(start.dtype) && image.is_stored()).then(|| Window {
            start,
            position_strides: image.step_by(|axis| axes[axis].stride).strides,
            tap_strides: image.step_by(|axis| axes[axis].dilation).strides,
            channel_stride: image.channel,
        })
    }

    /// The region in place if its channels are adjacent or few, and otherwise staged.
    ///
    /// # Safety
    /// The image is readable, with these channels and the input sizes of the axes.
    pub unsafe fn open(&self, isa: Isa, scratch: &mut Scratch) -> Result<Window> {
        // A few planes, as of RGB, stay apart: interleaving them would take longer than the work.
        let is_planar = self.channels <= 4 && self.image.channel != 1 && self.image.is_stored();
        match self.in_place() {
            Some(window) if window.channel_stride == 1 || is_planar => Ok(window),
            // SAFETY: the caller's promise.
            _ => unsafe { self.stage_as(isa, self.channels, is_planar, scratch) },
        }
    }

    /// The region in place if its channels are adjacent, and otherwise staged.
    ///
    /// # Safety
    /// As for [`open`](Self::open).
    pub unsafe fn open_channels_last(&self, cpu: Cpu, scratch: &mut Scratch) -> Result<Window> {
        match self.in_place() {
            Some(window) if window.channel_stride == 1 => Ok(window),
            // SAFETY: the caller's promise.
            _ => unsafe { self.stage(cpu, None, scratch) },
        }
    }

    /// Copies the region to `scratch`, with pixels `pitch` apart, or as far as suits the cache.
    ///
    /// # Safety
    /// As for [`open`](Self::open).
    pub unsafe fn stage(
        &self,
        cpu: Cpu,
        pitch: Option<usize>,
        scratch: &mut Scratch,
    ) -> Result<Window> {
        let dtype = wide(self.image.start().dtype);
        let pitch = pitch.unwrap_or_else(|| cpu.pitch(dtype, self.channels));
        // SAFETY: the caller's promise.
        unsafe { self.stage_as(cpu.isa, pitch, false, scratch) }
    }

    /// The start and the bytes of the memory that the next block is likely to read beyond this
    /// one's, for prefetching. It is empty unless the region has all channels of a dense image.
    ///
    /// # Safety
    /// As for [`open`](Self::open).
    pub unsafe fn following(&self) -> (Address, usize) {
        let Region { image, axes, block, channels } = *self;
        let last = |axis: &Axis, end| {
            axis.source(end - 1, axis.kernel.saturating_sub(1)).clamp(0, axis.input as isize - 1)
        };
        let end = image.at(|axis| last(&axes[axis], block[axis].end));
        let advance = |(axis, range): (&Axis, &Range<usize>)| {
            (range.len() * axis.stride.min(axis.span())).min(axis.input)
        };
        let pixels: usize = axes.iter().zip(block).map(advance).product();
        let is_dense = image.channel == 1 && image.strides[AXES - 1] == channels as isize;
        // SAFETY: the caller's promise.
        let (start, pixel) = match unsafe { end.prologue() } {
            Some((prologue, offset)) => prologue.locate(offset),
            None => (end.start(), channels * end.start().dtype.size()),
        };
        (start, if is_dense { pixels * pixel } else { 0 })
    }

    /// Stages the region with `pitch` elements for each pixel, which are adjacent or in planes.
    ///
    /// # Safety
    /// As for [`open`](Self::open).
    unsafe fn stage_as(
        &self,
        isa: Isa,
        pitch: usize,
        is_planar: bool,
        scratch: &mut Scratch,
    ) -> Result<Window> {
        let Region { axes, block, .. } = *self;
        let reach = array::from_fn(|axis| Reach::new(&axes[axis], block[axis].len()));
        let size = reach.map(|reach| reach.runs * reach.len);
        let (pixels, dtype) = (blocks::volume(size), wide(self.image.start().dtype));
        let start = Address::reserve(scratch, dtype, pixels.saturating_mul(pitch))?;
        let (pitch, channel_stride) = if is_planar { (1, pixels as isize) } else { (pitch, 1) };
        let staged = Image::new(start, dense_strides(size, pitch), channel_stride);
        for mut index in 0..reach.iter().map(|reach| reach.runs).product() {
            let mut run = [0; AXES];
            for axis in (0..AXES).rev() {
                (run[axis], index) = (index % reach[axis].runs, index / reach[axis].runs);
            }
            let to = staged.at(|axis| (run[axis] * reach[axis].len) as isize);
            let first = array::from_fn(|axis| axes[axis].source(block[axis].start, run[axis]));
            // SAFETY: the caller's promise, and the scratch has room for all the runs.
            unsafe { self.pad(isa, to, first, &reach) };
        }
        let position_strides = staged.step_by(|axis| reach[axis].position).strides;
        let tap_strides = staged.step_by(|axis| reach[axis].tap).strides;
        Ok(Window { start, position_strides, tap_strides, channel_stride })
    }

    /// Copies one run on each axis, from the pixel `first` on, with zeros outside the image.
    ///
    /// # Safety
    /// As for [`open`](Self::open), and `to` has room for the runs.
    unsafe fn pad(&self, isa: Isa, mut to: Image, mut first: [isize; AXES], reach: &[Reach; AXES]) {
        let mut size = array::from_fn(|axis| reach[axis].len);
        let zeros = Image::zeros(to.start().dtype);
        // Each axis in turn zeros the slabs at its two ends, and leaves the rest to the next.
        for axis in 0..AXES {
            let Reach { len, step, .. } = reach[axis];
            let before = |end: isize| ((end - first[axis]).max(0) as usize).div_ceil(step).min(len);
            let inside = before(0)..before(self.axes[axis].input as isize);
            for slab in [0..inside.start, inside.end..len].iter().filter(|slab| !slab.is_empty()) {
                size[axis] = slab.len();
                let slab = to.offset(slab.start as isize * to.strides[axis]);
                // SAFETY: the slab lies in the run.
                unsafe { slab.copy_from(isa, &zeros, size, self.channels) };
            }
            if inside.is_empty() {
                return;
            }
            size[axis] = inside.len();
            first[axis] += (inside.start * step) as isize;
            to = to.offset(inside.start as isize * to.strides[axis]);
        }
        let from = self.image.at(|axis| first[axis]).step_by(|axis| reach[axis].step);
        // SAFETY: what is left of the run lies in the image.
        unsafe {
            match from.prologue() {
                Some((prologue, first)) => {
                    prologue.compute(isa, &to, (first, from.strides), size, self.channels)
                }
                None => to.copy_from(isa, &from, size, self.channels),
            }
        }
    }
}
