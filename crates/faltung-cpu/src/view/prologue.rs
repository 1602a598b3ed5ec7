//! The prologue of a convolution, whose input is then `activation(cat(parts) * scale + shift)`.
//!
//! That input is never stored. An [`Image`] stands for it with the strides that it would have
//! channels last, and each block is computed as it is [staged](super::window).

use std::ops::Range;

use faltung_core::{Array, DType, Map};
use smallvec::SmallVec;

use super::{AXES, Address, Image};
use crate::simd::{Activation, Isa, Ptr, Rows};

/// A prologue whose operands have been found to suit the kernel.
#[derive(Debug)]
pub struct Prologue<'a> {
    parts: SmallVec<[Part; 2]>,
    batch: usize,
    channels: usize,
    /// The pixels of one sample.
    pixels: usize,
    /// The scale and the shift, each with the distance from one sample's to the next.
    factors: [Option<(Ptr<f32>, isize)>; 2],
    activation: Activation,
    operands: std::marker::PhantomData<&'a Array>,
}

#[derive(Debug)]
struct Part {
    channels: Range<usize>,
    start: Ptr<f32>,
    /// The distance between pixels.
    pitch: isize,
}

impl<'a> Prologue<'a> {
    /// `None` unless all operands are `f32`, the parts differ only in their channels and lie
    /// channels last, and the scale and the shift are `[batch or 1, channels]` with adjacent
    /// channels.
    pub fn new(
        parts: &[&'a Array],
        [scale, shift]: [Option<&'a Array>; 2],
        activation: Option<Map>,
    ) -> Option<Prologue<'a>> {
        let &[batch, _, ref sizes @ ..] = parts.first()?.shape() else { return None };
        let (mut own, mut channels) = (SmallVec::new(), 0);
        for part in parts {
            let shape = part.shape();
            let is_alike = shape.get(2..) == Some(sizes) && shape[0] == batch;
            let pitch = (is_alike && part.dtype == DType::F32).then(|| pitch(part))??;
            let start = Address::of(part).cast();
            own.push(Part { channels: channels..channels + shape[1], start, pitch });
            channels += shape[1];
        }
        let factor = |array: Option<&Array>| {
            let Some(array) = array else { return Some(None) };
            let (&[samples, count], &[step, adjacent]) = (array.shape(), array.layout.strides())
            else {
                return None;
            };
            let fits =
                [1, batch].contains(&samples) && count == channels && (adjacent == 1 || count == 1);
            let factor = (Address::of(array).cast(), if samples == 1 { 0 } else { step });
            (fits && array.dtype == DType::F32).then_some(Some(factor))
        };
        Some(Prologue {
            parts: own,
            batch,
            channels,
            pixels: sizes.iter().product(),
            factors: [factor(scale)?, factor(shift)?],
            activation: Activation::new(activation.unwrap_or(Map::Copy))?,
            operands: std::marker::PhantomData,
        })
    }

    pub(crate) fn has_shape(&self, shape: &[usize]) -> bool {
        [shape[0], shape[1], shape[2..].iter().product()]
            == [self.batch, self.channels, self.pixels]
    }

    /// Computes a box of the input, which starts at the element `first` and has these strides.
    ///
    /// # Safety
    /// The box lies in the input, and `to` is a writable box of its size with adjacent channels.
    pub(super) unsafe fn compute(
        &self,
        isa: Isa,
        to: &Image,
        (first, strides): (isize, [isize; AXES]),
        [samples, layers, rows, len]: [usize; AXES],
        channels: usize,
    ) {
        let all = self.channels as isize;
        let wanted = (first % all) as usize..(first % all) as usize + channels;
        let (first, strides) = (first / all, strides.map(|stride| stride / all));
        let (pixels, step) = (self.pixels as isize, strides[AXES - 1]);
        let varies = self.factors.iter().flatten().any(|&(_, step)| step != 0);
        for line in 0..samples * layers * rows {
            let mut index = [line / rows / layers, line / rows % layers, line % rows, 0];
            while index[AXES - 1] < len {
                let pixel = first
                    + (0..AXES).map(|axis| index[axis] as isize * strides[axis]).sum::<isize>();
                // A line may run through several samples, whose factors differ.
                let (mut count, mut sample) = (len - index[AXES - 1], 0);
                if varies {
                    sample = pixel / pixels;
                    count = count
                        .min(((pixels - pixel % pixels) as usize).div_ceil(step.max(1) as usize));
                }
                let start = to.at(|axis| index[axis] as isize).start().cast::<f32>();
                for part in &self.parts {
                    let own =
                        part.channels.start.max(wanted.start)..part.channels.end.min(wanted.end);
                    if own.is_empty() {
                        continue;
                    }
                    let [scale, shift] = self.factors.map(|factor| {
                        factor.map(|(start, step)| start.offset(sample * step).add(own.start))
                    });
                    let rows = Rows {
                        to: start.add(own.start - wanted.start),
                        from: part
                            .start
                            .offset(pixel * part.pitch)
                            .add(own.start - part.channels.start),
                        pitches: [to.strides[AXES - 1], step.wrapping_mul(part.pitch)],
                        rows: count,
                        columns: own.len(),
                        scale,
                        shift,
                        residual: None,
                    };
                    // SAFETY: the caller's promise; these pixels and channels lie in the part.
                    unsafe { self.activation.apply(isa, &rows) };
                }
                index[AXES - 1] += count;
            }
        }
    }

    /// Where the pixel with the element `offset` lies in the widest part, and the bytes of a pixel.
    pub(super) fn locate(&self, offset: isize) -> (Address, usize) {
        let part = self.parts.iter().max_by_key(|part| part.channels.len()).expect("there is one");
        let start = part.start.offset(offset / self.channels as isize * part.pitch);
        (Address::new(start), 4 * part.pitch.unsigned_abs())
    }
}

/// The distance between the pixels of an image with adjacent channels, if it is the same for all.
fn pitch(image: &Array) -> Option<isize> {
    let dims = image.shape().iter().copied().zip(image.layout.strides().iter().copied());
    let mut dims = dims.enumerate().rev().filter(|&(_, (size, _))| size != 1);
    let (mut pitch, mut pixels) = (None, 1);
    let is_regular = dims.all(|(dim, (size, stride))| {
        if dim == 1 {
            return stride == 1;
        }
        let fits = stride == *pitch.get_or_insert(stride) * pixels;
        pixels *= size as isize;
        fits
    });
    (is_regular && image.layout.numel() > 0).then_some(pitch.unwrap_or(0))
}
