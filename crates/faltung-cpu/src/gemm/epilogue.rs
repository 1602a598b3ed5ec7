//! The epilogue of every product and convolution: `activation(sum + bias + residual)`.
//!
//! A task opens a [`Target`] for its block of the result. A micro-kernel that takes the target's
//! [`Sink`] adds the bias and the residual, and applies ReLU or ReLU6, in registers. Whatever is
//! left is done by [`Target::finish`], while the block is in the cache.

use std::ops::Range;

use faltung_core::{DType, Map, Result};

use crate::runtime::memory::Scratch;
use crate::simd::{Activation, Float, Isa, Rows, Simd, Vector, wide};
use crate::view::blocks::{self, Block};
use crate::view::stream::{Elementwise, Stream};
use crate::view::walk::{self, Dim};
use crate::view::{AXES, Address, Image};

#[derive(Clone, Copy, Default)]
pub(crate) struct Epilogue {
    /// A value for each channel of the result, in the dtype that sums have.
    pub bias: Option<Address>,
    /// An array with the result's layout and dtype.
    pub residual: Option<Address>,
    pub activation: Option<Map>,
}

impl Epilogue {
    /// The epilogue of the channels from this one on.
    pub fn at_channel(self, channel: usize) -> Epilogue {
        Epilogue { bias: self.bias.map(|bias| bias.add(channel)), ..self }
    }

    /// The target for some channels of a block of `result`. Its sums are kept in the result itself
    /// if that has their dtype and adjacent channels, and otherwise in `scratch`.
    pub fn target(
        self,
        result: Image,
        block: &Block,
        channels: Range<usize>,
        scratch: &mut Scratch,
    ) -> Result<Target> {
        let (size, dtype) = (blocks::size(block), result.start().dtype);
        let count = channels.len();
        let mut sums = None;
        if dtype != wide(dtype) || (result.channel != 1 && count > 1) {
            let start = Address::reserve(scratch, wide(dtype), blocks::volume(size) * count)?;
            sums = Some(Image::dense(start, size, count));
        }
        Ok(self.target_in(sums, result, block, channels))
    }

    /// The target whose sums are at `sums`, or else in the result.
    pub fn target_in(
        self,
        sums: Option<Image>,
        result: Image,
        block: &Block,
        channels: Range<usize>,
    ) -> Target {
        let result = result.at(|axis| block[axis].start as isize).at_channel(channels.start);
        Target {
            sums: sums.unwrap_or(result),
            result: sums.map(|_| result),
            size: blocks::size(block),
            channels: channels.len(),
            bias: self.at_channel(channels.start).bias,
            residual: self.residual.map(|residual| result.in_array(residual)),
            activation: self.activation,
        }
    }
}

/// A block of the result while it is computed.
pub(crate) struct Target {
    /// Where its sums are kept, with adjacent channels.
    pub sums: Image,
    /// Where it belongs, if that is elsewhere.
    result: Option<Image>,
    pub size: [usize; AXES],
    channels: usize,
    /// The parts of the epilogue that are still to be applied.
    bias: Option<Address>,
    residual: Option<Image>,
    activation: Option<Map>,
}

impl Target {
    /// Hands over what a micro-kernel can do in registers. Every sum must then go through the sink.
    ///
    /// # Safety
    /// The block is writable and this thread's, and the residual is readable.
    pub unsafe fn sink(&mut self, isa: Isa) -> Sink {
        let addend = self.residual.take().map(|residual| {
            if self.result.is_none() {
                return residual.start();
            }
            // SAFETY: the caller's promise.
            unsafe { self.sums.copy_from(isa, &residual, self.size, self.channels) };
            self.sums.start()
        });
        let clamp = self.activation.take_if(|op| matches!(op, Map::Relu | Map::Relu6));
        let ceiling = clamp.map(|op| if op == Map::Relu { f32::INFINITY } else { 6.0 });
        Sink { start: self.sums.start(), bias: self.bias.take(), addend, ceiling }
    }

    /// Starts each sum at its bias, or at zero, for a kernel that adds its terms in memory.
    ///
    /// # Safety
    /// The block is writable and this thread's, and the bias is readable.
    pub unsafe fn start_sums(&mut self, isa: Isa) {
        let zeros = Image::zeros(self.sums.start().dtype);
        let first = self.bias.take().map_or(zeros, |bias| Image::new(bias, [0; AXES], 1));
        // SAFETY: the caller's promise.
        unsafe { self.sums.copy_from(isa, &first, self.size, self.channels) }
    }

    /// Applies the rest of the epilogue, and brings the block to the result.
    ///
    /// # Safety
    /// All sums are written, the block is writable and this thread's, and the epilogue is readable.
    pub unsafe fn finish(self, isa: Isa) -> Result<()> {
        let stream = |image: Image| {
            let ([a, b, c, d], [p, q, r, s]) = (self.size, image.strides);
            let dims = [(a, p), (b, q), (c, r), (d, s), (self.channels, image.channel)];
            Stream::new(image.start(), &dims)
        };
        let apply = |op: Map, term: Option<Image>| {
            let (term, sink) = (term.map(stream), stream(self.sums));
            let pass = Elementwise { isa, op, sources: term.as_slice(), sink, in_place: true };
            let len = blocks::volume(self.size) * self.channels;
            // SAFETY: the caller's promise.
            unsafe { pass.run(self.sums.start().dtype, 0..len) }
        };
        self.bias.map_or(Ok(()), |bias| apply(Map::Add, Some(Image::new(bias, [0; AXES], 1))))?;
        self.residual.map_or(Ok(()), |residual| apply(Map::Add, Some(residual)))?;
        match self.activation.map(|op| (op, Activation::new(op))) {
            Some((_, Some(kernel))) if self.sums.start().dtype == DType::F32 => {
                // SAFETY: the caller's promise.
                unsafe { self.activate(isa, kernel) }
            }
            Some((op, _)) => apply(op, None)?,
            None => {}
        }
        if let Some(result) = self.result {
            // SAFETY: the caller's promise.
            unsafe { result.copy_from(isa, &self.sums, self.size, self.channels) };
        }
        Ok(())
    }

    /// # Safety
    /// As for [`finish`](Self::finish), with sums of `f32`.
    unsafe fn activate(&self, isa: Isa, activation: Activation) {
        let dim = |(size, stride)| Dim { size, strides: [stride] };
        let mut outer = walk::coalesce(self.size.into_iter().zip(self.sums.strides).map(dim));
        let Dim { size: rows, strides: [pitch] } = outer.pop().unwrap_or(Dim::UNIT);
        for line in 0..walk::count(&outer) {
            let start = self.sums.start().offset(walk::locate(&outer, line)[0]).cast();
            // SAFETY: the lines cover the block.
            unsafe {
                match pitch == self.channels as isize {
                    true => activation.apply_flat(isa, start, start, rows * self.channels),
                    false => {
                        activation.apply(isa, &Rows::in_place(start, pitch, rows, self.channels))
                    }
                }
            }
        }
    }
}

/// Where a micro-kernel stores its sums, and the part of the epilogue that it applies to them.
#[derive(Clone, Copy)]
pub(crate) struct Sink {
    pub start: Address,
    bias: Option<Address>,
    /// The residual or the sum of earlier terms, with the strides of the result.
    addend: Option<Address>,
    /// Results are clamped between zero and this.
    ceiling: Option<f32>,
}

impl Sink {
    /// Stores sums as they are.
    #[inline]
    pub fn plain(start: Address) -> Sink {
        Sink { start, bias: None, addend: None, ceiling: None }
    }

    /// The sink from a pixel, which is given by its offset, and from a channel on.
    #[inline]
    pub fn at(self, pixel: isize, channel: usize) -> Sink {
        let moved = |start: Address| start.offset(pixel + channel as isize);
        let bias = self.bias.map(|bias| bias.add(channel));
        Sink { start: moved(self.start), bias, addend: self.addend.map(moved), ..self }
    }

    /// Prefetches what a store at this pixel and channel will touch.
    #[inline(always)]
    pub fn prefetch<T>(&self, simd: impl Simd, pixel: isize, channel: usize) {
        simd.prefetch_for_write(self.start.cast::<T>().offset(pixel).add(channel).unchecked());
        if let Some(addend) = self.addend {
            simd.prefetch(addend.cast::<T>().offset(pixel).add(channel).unchecked());
        }
    }

    /// The bias, for a kernel that starts its sums with it, and the sink without it.
    #[inline(always)]
    pub fn take_bias(self) -> (Option<Address>, Sink) {
        (self.bias, Sink { bias: None, ..self })
    }

    /// The sink for one of several series of terms that add up to the sums.
    #[inline]
    pub fn for_terms(self, is_first: bool, is_last: bool) -> Sink {
        let sink = Sink { ceiling: self.ceiling.filter(|_| is_last), ..self };
        if is_first { sink } else { Sink { bias: None, addend: Some(self.start), ..sink } }
    }

    /// Stores a tile. Each row is a pixel, at its offset in `pixels`, and has adjacent vectors from
    /// `channel` on, of which the last has `last_lanes`. Equal rows may have the same pixel.
    ///
    /// # Safety
    /// The sink holds `T` and has these elements, and no other thread uses them.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices keep the arrays in registers")]
    pub unsafe fn store<T: Float, S: Simd, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        mut tile: [[Vector<T, S>; VECTORS]; ROWS],
        pixels: [isize; ROWS],
        channel: usize,
        last_lanes: usize,
    ) {
        let lanes = Vector::<T, S>::LANES;
        let count = |v: usize| if v == VECTORS - 1 { last_lanes } else { lanes };
        let at = |start: Address, pixel: isize, v: usize| {
            start.cast::<T>().offset(pixel).add(channel + v * lanes)
        };
        // SAFETY: the caller's promise. All loads come before the first store.
        unsafe {
            if let Some(bias) = self.bias {
                for v in 0..VECTORS {
                    let bias = Vector::load_up_to(simd, at(bias, 0, v), count(v));
                    for row in 0..ROWS {
                        tile[row][v] = tile[row][v] + bias;
                    }
                }
            }
            if let Some(addend) = self.addend {
                for row in 0..ROWS {
                    for v in 0..VECTORS {
                        let addend = Vector::load_up_to(simd, at(addend, pixels[row], v), count(v));
                        tile[row][v] = tile[row][v] + addend;
                    }
                }
            }
            if let Some(ceiling) = self.ceiling {
                let (low, high) = (Vector::zero(simd), Vector::splat(simd, T::narrow(ceiling)));
                for row in 0..ROWS {
                    for v in 0..VECTORS {
                        tile[row][v] = tile[row][v].clamp(low, high);
                    }
                }
            }
            let start = self.start;
            for row in 0..ROWS {
                for v in 0..VECTORS {
                    tile[row][v].store_up_to(at(start, pixels[row], v), count(v));
                }
            }
        }
    }
}
