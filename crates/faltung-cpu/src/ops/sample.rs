//! Linear interpolation at scattered points, with the channels in the lanes.

use std::mem::MaybeUninit;

use faltung_core::{Array, Buffer, Layout, Result, bail};
use smallvec::SmallVec;

use crate::runtime::Cpu;
use crate::runtime::memory::Scratch;
use crate::simd::{Float, vectorize_streaming, wide, with_float};
use crate::view::copy::{self, GRAIN};
use crate::view::{Address, Output};

/// The inputs are the image, and the positions along each of its spatial axes.
pub(crate) fn interpolate(cpu: Cpu, inputs: &[&Array], layout: &Layout) -> Result<Buffer> {
    let (image, dtype, axes) = (inputs[0], inputs[0].dtype, inputs.len() - 1);
    if dtype != wide(dtype) || !dtype.is_float() || image.layout.numel() == 0 {
        bail!(Unsupported, "interpolation takes f32 or f64, and something to work on");
    }
    let (shape, &[batch, points, channels]) = (image.shape(), layout.shape()) else {
        panic!("the result has three dimensions")
    };
    assert!(shape.len() == axes + 2 && [shape[0], shape[axes + 1]] == [batch, channels]);
    assert!(inputs[1..].iter().all(|own| own.shape() == [batch, points]) && layout.is_contiguous());
    let dense =
        inputs.iter().map(|own| copy::arranged(cpu, own, dtype, &Layout::contiguous(own.shape())?));
    let dense = dense.collect::<Result<SmallVec<[_; 4]>>>()?;
    let output = Output::new(dtype, layout)?;
    // SAFETY: the arrays are dense with these sizes and hold `T`, and the output is new.
    with_float!(dtype, |T| unsafe {
        let slice = |i: usize| Address::of(&dense[i]).cast::<T>().slice(dense[i].layout.numel());
        let (image, to) = (slice(0), output.address());
        match *shape {
            [_, height, width, _] => {
                let sampling = Sampling { image, sizes: [height, width], channels, points };
                sampling.run::<4>(cpu, [1, 2].map(slice), to)?
            }
            [_, depth, height, width, _] => {
                let sampling = Sampling { image, sizes: [depth, height, width], channels, points };
                sampling.run::<8>(cpu, [1, 2, 3].map(slice), to)?
            }
            _ => bail!(Unsupported, "the CPU interpolates along two or three axes"),
        }
        Ok(output.finish())
    })
}

struct Sampling<'a, T, const AXES: usize> {
    image: &'a [T],
    sizes: [usize; AXES],
    channels: usize,
    /// The points of one sample.
    points: usize,
}

impl<T: Float, const AXES: usize> Sampling<'_, T, AXES> {
    /// # Safety
    /// `to` has room for the channels of every point. A point has `2^AXES` `CORNERS`.
    unsafe fn run<const CORNERS: usize>(
        &self,
        cpu: Cpu,
        positions: [&[T]; AXES],
        to: Address,
    ) -> Result<()> {
        let channels = self.channels;
        cpu.split(positions[0].len(), GRAIN.div_ceil(CORNERS * channels), &|points| {
            // What is outside reads zeros. A weight of zero would let NaN through.
            let mut scratch = Scratch::default();
            let zeros = Address::reserve(&mut scratch, T::DTYPE, channels)?;
            // SAFETY: the scratch has so many elements, and each point has one task.
            let (zeros, to) = unsafe {
                zeros.clear(channels);
                let to =
                    to.cast::<T>().add(points.start * channels).uninit(points.len() * channels);
                (zeros.cast::<T>().slice(channels), to)
            };
            vectorize_streaming!(cpu.isa, T, |_| for (point, to) in
                points.zip(to.chunks_mut(channels))
            {
                let mut corners = [(zeros, T::ZERO); CORNERS];
                for (corner, (pixel, weight)) in
                    corners.iter_mut().zip(self.corners::<CORNERS>(&positions, point))
                {
                    let values =
                        pixel.map_or(zeros, |pixel| &self.image[pixel * channels..][..channels]);
                    *corner = (values, weight);
                }
                blend(to, corners);
            });
            Ok(())
        })
    }

    /// The pixels around a point, unless they are outside, and their weights.
    #[inline(always)]
    fn corners<const CORNERS: usize>(
        &self,
        positions: &[&[T]; AXES],
        point: usize,
    ) -> [(Option<usize>, T); CORNERS] {
        let mut corners = [(Some(point / self.points), T::ONE); CORNERS];
        for (axis, (&size, positions)) in self.sizes.iter().zip(positions).enumerate() {
            let below = positions[point].floor();
            let (fraction, below) = (positions[point] - below, below.to_i64());
            for (corner, (pixel, weight)) in corners.iter_mut().enumerate() {
                let is_above = corner >> (AXES - 1 - axis) & 1 == 1;
                let index = below.wrapping_add(is_above.into()) as u64;
                *pixel = pixel
                    .filter(|_| index < size as u64)
                    .map(|outer| outer * size + index as usize);
                *weight = *weight * if is_above { fraction } else { T::ONE - fraction };
            }
        }
        corners
    }
}

#[inline(always)]
fn blend<T: Float, const CORNERS: usize>(to: &mut [MaybeUninit<T>], corners: [(&[T], T); CORNERS]) {
    for (channel, to) in to.iter_mut().enumerate() {
        let mut sum = T::ZERO;
        for (values, weight) in corners {
            sum = sum + weight * values[channel];
        }
        to.write(sum);
    }
}
