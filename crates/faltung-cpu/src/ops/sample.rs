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
pub(crate) fn grid_sample(cpu: Cpu, inputs: &[&Array], layout: &Layout) -> Result<Buffer> {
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
            let (mut sample, mut own) = (points.start / self.points, points.start % self.points);
            vectorize_streaming!(cpu.isa, T, |_| for i in 0..points.len() {
                let corners = self.corners::<CORNERS>(sample, &positions, points.start + i, zeros);
                blend(&mut to[i * channels..][..channels], corners);
                (sample, own) =
                    if own + 1 == self.points { (sample + 1, 0) } else { (sample, own + 1) };
            });
            Ok(())
        })
    }

    /// The channels of the pixels around a point, or `zeros` for those outside, and their weights.
    #[inline(always)]
    fn corners<'a, const CORNERS: usize>(
        &'a self,
        sample: usize,
        positions: &[&[T]; AXES],
        point: usize,
        zeros: &'a [T],
    ) -> [(&'a [T], T); CORNERS] {
        let (mut below, mut fractions) = ([0; AXES], [T::ZERO; AXES]);
        for axis in 0..AXES {
            let (position, floor) = (positions[axis][point], positions[axis][point].floor());
            (below[axis], fractions[axis]) = (floor.to_i64() as u64, position - floor);
        }
        let mut corners = [(zeros, T::ONE); CORNERS];
        for (corner, (values, weight)) in corners.iter_mut().enumerate() {
            let (mut pixel, mut is_inside) = (sample, true);
            for axis in 0..AXES {
                let is_above = corner >> axis & 1 == 1;
                let index = below[axis].wrapping_add(is_above.into());
                is_inside &= index < self.sizes[axis] as u64;
                pixel = (pixel.wrapping_mul(self.sizes[axis])).wrapping_add(index as usize);
                *weight =
                    *weight * if is_above { fractions[axis] } else { T::ONE - fractions[axis] };
            }
            if is_inside {
                *values = &self.image[pixel * self.channels..][..self.channels];
            }
        }
        corners
    }
}

#[inline(always)]
fn blend<T: Float, const CORNERS: usize>(to: &mut [MaybeUninit<T>], corners: [(&[T], T); CORNERS]) {
    // Runs of a fixed length spare a few channels the setup of a vectorised loop.
    let mut start = 0;
    while start < to.len() {
        start += match to.len() - start {
            8.. => blend_run::<T, CORNERS, 8>(to, &corners, start),
            3.. => blend_run::<T, CORNERS, 3>(to, &corners, start),
            _ => blend_run::<T, CORNERS, 1>(to, &corners, start),
        };
    }
}

/// Blends `N` channels from `start` on, and returns `N`.
#[inline(always)]
fn blend_run<T: Float, const CORNERS: usize, const N: usize>(
    to: &mut [MaybeUninit<T>],
    corners: &[(&[T], T); CORNERS],
    start: usize,
) -> usize {
    let mut sums = [T::ZERO; N];
    for &(values, weight) in corners {
        for (sum, &value) in sums.iter_mut().zip(&values[start..][..N]) {
            *sum = *sum + weight * value;
        }
    }
    to[start..][..N].write_copy_of_slice(&sums);
    N
}
