//! Max pooling, with the channels in the lanes.

use faltung_core::{Array, Axis, Buffer, DType, Layout, Result};

use crate::runtime::Cpu;
use crate::simd::{Number, Ptr, vectorize, wide, with_number};
use crate::view::copy::{self, GRAIN};
use crate::view::{Address, Output};

pub(crate) fn max_pool(
    cpu: Cpu,
    input: &Array,
    spatial: &[Axis],
    layout: &Layout,
) -> Result<[Buffer; 2]> {
    let (leading, sizes) = input.shape().split_at(2);
    assert!(sizes.iter().eq(spatial.iter().map(|axis| &axis.input)));
    let outputs = spatial.iter().map(|axis| &axis.output);
    assert!(layout.shape().iter().eq(leading.iter().chain(outputs)));
    let mut axes = [Axis::pointwise(1); 3];
    axes[3 - spatial.len()..].copy_from_slice(spatial);

    let (dtype, inner) = (wide(input.dtype), Layout::channels_last(layout.shape())?);
    let source = copy::arranged(cpu, input, dtype, &Layout::channels_last(input.shape())?)?;
    let (maxima, positions) = (Output::new(dtype, &inner)?, Output::new(DType::I32, &inner)?);
    let pooling = Pooling {
        axes,
        channels: leading[1],
        input: Address::of(&source),
        maxima: maxima.address(),
        positions: positions.address(),
    };
    let rows = leading[0] * axes[0].output * axes[1].output;
    let taps = axes.iter().map(|axis| axis.kernel.min(axis.input)).product::<usize>();
    let work = (axes[2].output * leading[1]).saturating_mul(taps).max(1);
    cpu.split(rows, GRAIN.div_ceil(work), &|rows| {
        for row in rows {
            // SAFETY: the arrays are dense with the channels last, and each row has one task.
            with_number!(dtype, |T| vectorize!(cpu.isa, T, |_| unsafe { pooling.row::<T>(row) }));
        }
        Ok(())
    })?;

    let arranged = |output: Output, dtype: DType| -> Result<Buffer> {
        let computed = output.address().dtype;
        // SAFETY: all the rows were written.
        let array = Array::new(unsafe { output.finish() }, computed, inner.clone());
        Ok(copy::arranged(cpu, &array, dtype, layout)?.buffer.clone())
    };
    Ok([arranged(maxima, input.dtype)?, arranged(positions, DType::I32)?])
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
    /// # Safety
    /// The arrays hold `T` and have this row of outputs, which no other thread uses.
    #[inline(always)]
    unsafe fn row<T: Number>(&self, row: usize) {
        let [depth, height, width] = &self.axes;
        let (plane, y) = (row / height.output, row % height.output);
        let (sample, z) = (plane / depth.output, plane % depth.output);
        let pixels = depth.input * height.input * width.input;
        let image = self.input.cast::<T>().add(sample * pixels * self.channels);
        let (along_depth, along_height) = (clip(depth, z), clip(height, y));
        for x in 0..width.output {
            let window = [along_depth, along_height, clip(width, x)];
            let (pixel, mut channel) = ((row * width.output + x) * self.channels, 0);
            while channel < self.channels {
                // SAFETY: each branch takes no more channels than are left.
                channel += unsafe {
                    let (image, at) = (image.add(channel), pixel + channel);
                    match self.channels - channel {
                        16.. => self.pixel::<T, 16>(image, window, at),
                        4.. => self.pixel::<T, 4>(image, window, at),
                        _ => self.pixel::<T, 1>(image, window, at),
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
    unsafe fn pixel<T: Number, const N: usize>(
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
                        let wins = (values[i] > maxima[i]) | values[i].is_nan();
                        maxima[i] = if wins { values[i] } else { maxima[i] };
                        positions[i] = if wins { position as i32 } else { positions[i] };
                    }
                }
            }
        }
        // SAFETY: both results have `N` more channels at this pixel.
        unsafe {
            self.maxima.cast::<T>().add(at).cast::<[T; N]>().write(maxima);
            self.positions.cast::<i32>().add(at).cast::<[i32; N]>().write(positions);
        }
        N
    }
}

#[inline(always)]
fn clip(axis: &Axis, output: usize) -> (usize, usize) {
    let taps = axis.taps_inside(output);
    let first = if taps.is_empty() { 0 } else { axis.source(output, taps.start) as usize };
    (first, taps.len())
}
