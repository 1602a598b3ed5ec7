//! Max pooling, with the channels in the lanes, or else the pixels of a row.

use std::mem::MaybeUninit;
use std::ops::Range;

use faltung_core::{Array, Axis, Buffer, DType, Layout, Result};

use super::fold::largest;
use crate::runtime::{Cpu, pieces};
use crate::simd::{Number, Ptr, vectorize, vectorize_streaming, wide, with_number};
use crate::view::copy::{self, GRAIN};
use crate::view::stream::BLOCK;
use crate::view::{Address, Output};

pub(crate) fn max_pool(
    cpu: Cpu,
    input: &Array,
    spatial: &[Axis],
    layout: &Layout,
) -> Result<[Buffer; 2]> {
    let (maxima, positions) = pool(cpu, input, spatial, layout, true)?;
    Ok([maxima, positions.expect("they were asked for")])
}

pub(crate) fn max_pool_values(
    cpu: Cpu,
    input: &Array,
    spatial: &[Axis],
    layout: &Layout,
) -> Result<Buffer> {
    Ok(pool(cpu, input, spatial, layout, false)?.0)
}

/// The maxima, and their positions if `indexed`.
fn pool(
    cpu: Cpu,
    input: &Array,
    spatial: &[Axis],
    layout: &Layout,
    indexed: bool,
) -> Result<(Buffer, Option<Buffer>)> {
    let (leading, sizes) = input.shape().split_at(2);
    assert!(sizes.iter().eq(spatial.iter().map(|axis| &axis.input)));
    let outputs = spatial.iter().map(|axis| &axis.output);
    assert!(layout.shape().iter().eq(leading.iter().chain(outputs)));
    let mut axes = [Axis::pointwise(1); 3];
    axes[3 - spatial.len()..].copy_from_slice(spatial);

    // Channels that come first stay there if a row fills the vectors, or they would not.
    let by_rows = !indexed
        && !input.layout.has_channels_last()
        && (leading[1] < 8 || axes[2].output.max(axes[2].kernel) >= 48);
    let order = if by_rows { Layout::contiguous } else { Layout::channels_last };
    let (dtype, inner) = (wide(input.dtype), order(layout.shape())?);
    let source = copy::arranged(cpu, input, dtype, &order(input.shape())?)?;
    let maxima = Output::new(dtype, &inner)?;
    let positions = indexed.then(|| Output::new(DType::I32, &inner)).transpose()?;
    let pooling = Pooling {
        axes,
        channels: if by_rows { 1 } else { leading[1] },
        input: Address::of(&source),
        maxima: maxima.address(),
        positions: positions.as_ref().map_or(Address::zero(DType::I32), Output::address),
    };
    let (width, pixels) = (axes[2].output, inner.numel() / pooling.channels.max(1));
    let taps = axes.iter().map(|axis| axis.kernel.min(axis.input)).product::<usize>();
    cpu.split(pixels, GRAIN.div_ceil(pooling.channels.saturating_mul(taps).max(1)), &|pixels| {
        for row in pixels.start / width..pixels.end.div_ceil(width) {
            let xs = pixels.start.saturating_sub(row * width)..width.min(pixels.end - row * width);
            // SAFETY: the arrays are dense in the order of the kernel, and each pixel has one task.
            unsafe {
                with_number!(dtype, |T| match (by_rows, indexed) {
                    (true, _) => vectorize_streaming!(cpu.isa, T, |_| pooling.row::<T>(row, xs)),
                    (_, true) => vectorize!(cpu.isa, T, |_| pooling.pixels::<T, true>(row, xs)),
                    _ => vectorize_streaming!(cpu.isa, T, |_| pooling.pixels::<T, false>(row, xs)),
                });
            }
        }
        Ok(())
    })?;

    let arranged = |output: Output, dtype: DType| -> Result<Buffer> {
        let computed = output.address().dtype;
        // SAFETY: all the pixels were written.
        let array = Array::new(unsafe { output.finish() }, computed, inner.clone());
        Ok(copy::arranged(cpu, &array, dtype, layout)?.buffer.clone())
    };
    let positions = positions.map(|positions| arranged(positions, DType::I32)).transpose()?;
    Ok((arranged(maxima, input.dtype)?, positions))
}

struct Pooling {
    axes: [Axis; 3],
    channels: usize,
    input: Address,
    maxima: Address,
    positions: Address,
}

/// The part of a window that lies in the input: on each axis, its first position and its taps.
type Window = [(usize, usize); 3];

impl Pooling {
    /// The image that a row of outputs comes from, and the row's windows along the other two axes.
    #[inline(always)]
    fn source<T>(&self, row: usize) -> (Ptr<T>, (usize, usize), (usize, usize)) {
        let [depth, height, width] = &self.axes;
        let (plane, y) = (row / height.output, row % height.output);
        let (sample, z) = (plane / depth.output, plane % depth.output);
        let pixels = depth.input * height.input * width.input;
        (
            self.input.cast::<T>().add(sample * pixels * self.channels),
            clip(depth, z),
            clip(height, y),
        )
    }

    /// Pools the outputs `xs` of a row of one channel.
    ///
    /// # Safety
    /// The arrays hold `T` and have these outputs, which no other thread uses.
    #[inline(always)]
    unsafe fn row<T: Number>(&self, row: usize, xs: Range<usize>) {
        let [depth, height, width] = &self.axes;
        let (image, along_z, along_y) = self.source::<T>(row);
        for xs in pieces(xs, BLOCK) {
            // SAFETY: the caller's promise, and they are written before they are read.
            let maxima = unsafe {
                let maxima = self.maxima.cast().add(row * width.output + xs.start).uninit(xs.len());
                maxima.fill(MaybeUninit::new(T::LOWEST));
                maxima.assume_init_mut()
            };
            for z in 0..along_z.1 {
                for y in 0..along_y.1 {
                    let (z, y) = (along_z.0 + z * depth.dilation, along_y.0 + y * height.dilation);
                    let start = image.add((z * height.input + y) * width.input);
                    // SAFETY: the window is clipped to the image.
                    slide(width, unsafe { start.slice(width.input) }, xs.start, maxima);
                }
            }
        }
    }

    /// Pools the outputs `xs` of a row, with the channels last.
    ///
    /// # Safety
    /// As for [`row`](Self::row).
    #[inline(always)]
    unsafe fn pixels<T: Number, const INDEXED: bool>(&self, row: usize, xs: Range<usize>) {
        let (width, (image, along_z, along_y)) = (&self.axes[2], self.source::<T>(row));
        for x in xs {
            let window = [along_z, along_y, clip(width, x)];
            let (pixel, mut channel) = ((row * width.output + x) * self.channels, 0);
            while channel < self.channels {
                // SAFETY: each branch takes no more channels than are left.
                channel += unsafe {
                    let (image, at) = (image.add(channel), pixel + channel);
                    match self.channels - channel {
                        32.. if !INDEXED => self.pixel::<T, 32, false>(image, window, at),
                        16.. => self.pixel::<T, 16, INDEXED>(image, window, at),
                        8.. if !INDEXED => self.pixel::<T, 8, false>(image, window, at),
                        4.. => self.pixel::<T, 4, INDEXED>(image, window, at),
                        _ => self.pixel::<T, 1, INDEXED>(image, window, at),
                    }
                };
            }
        }
    }

    /// Pools `N` channels into the elements from `at` on, and returns `N`.
    ///
    /// # Safety
    /// As for [`row`](Self::row), and the pixel has `N` more channels.
    #[inline(always)]
    unsafe fn pixel<T: Number, const N: usize, const INDEXED: bool>(
        &self,
        image: Ptr<T>,
        window: Window,
        at: usize,
    ) -> usize {
        let ([depth, height, width], [along_z, along_y, along_x]) = (&self.axes, window);
        let first = (along_z.0 * height.input + along_y.0) * width.input + along_x.0;
        let (mut maxima, mut positions) = ([T::LOWEST; N], [first as i32; N]);
        for z in 0..along_z.1 {
            for y in 0..along_y.1 {
                let rows = z * depth.dilation * height.input + y * height.dilation;
                for x in 0..along_x.1 {
                    let position = first + rows * width.input + x * width.dilation;
                    let pixel = image.add(position * self.channels);
                    // SAFETY: the window is clipped to the image.
                    let values = unsafe { pixel.cast::<[T; N]>().read() };
                    for i in 0..N {
                        if INDEXED {
                            let wins = (values[i] > maxima[i]) | values[i].is_nan();
                            maxima[i] = if wins { values[i] } else { maxima[i] };
                            positions[i] = if wins { position as i32 } else { positions[i] };
                        } else {
                            maxima[i] = maxima[i].maximum(values[i]);
                        }
                    }
                }
            }
        }
        // SAFETY: both results have `N` more channels at this pixel.
        unsafe {
            self.maxima.cast::<T>().add(at).cast::<[T; N]>().write(maxima);
            if INDEXED {
                self.positions.cast::<i32>().add(at).cast::<[i32; N]>().write(positions);
            }
        }
        N
    }
}

/// Raises `maxima`, the outputs from `first` on, to the largest of their windows in `row`.
#[inline(always)]
fn slide<T: Number>(axis: &Axis, row: &[T], first: usize, maxima: &mut [T]) {
    if axis.kernel > maxima.len() && axis.dilation == 1 {
        for (x, maximum) in (first..).zip(maxima) {
            let (start, taps) = clip(axis, x);
            *maximum = maximum.maximum(largest(&row[start..][..taps]));
        }
        return;
    }
    for tap in 0..axis.kernel {
        let inside = axis.outputs_reaching(tap..tap + 1, &(0..axis.input));
        let xs = inside.start.max(first)..inside.end.min(first + maxima.len());
        if !xs.is_empty() {
            let values = &row[axis.source(xs.start, tap) as usize..];
            let maxima = &mut maxima[xs.start - first..xs.end - first];
            // The usual strides are constants, so that their loops vectorise.
            match axis.stride {
                1 => raise(maxima, values, 1),
                2 => raise(maxima, values, 2),
                stride => raise(maxima, values, stride),
            }
        }
    }
}

#[inline(always)]
fn raise<T: Number>(maxima: &mut [T], values: &[T], stride: usize) {
    assert!((maxima.len() - 1) * stride < values.len());
    for (i, maximum) in maxima.iter_mut().enumerate() {
        // SAFETY: the last of these indices was just checked.
        *maximum = maximum.maximum(unsafe { *values.get_unchecked(i * stride) });
    }
}

#[inline(always)]
fn clip(axis: &Axis, output: usize) -> (usize, usize) {
    let taps = axis.taps_inside(output);
    let first = if taps.is_empty() { 0 } else { axis.source(output, taps.start) as usize };
    (first, taps.len())
}
