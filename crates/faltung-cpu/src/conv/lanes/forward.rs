//! `y[position] = Σ x[input, position + tap] w[input, tap]`, lane by lane.

use faltung_core::Result;

use super::{Packing, Stager, slide};
use crate::Cpu;
use crate::address::Address;
use crate::conv::Bias;
use crate::conv::blocks::{self, Blocks};
use crate::conv::problem::{AXES, Problem};
use crate::conv::window::{Target, staged_pixels};
use crate::copy::{GRAIN, copy_strided};
use crate::memory::Scratch;
use crate::simd::{Float, Simd, Vector, vectorize};
use crate::threads::share;
use crate::walk::fill_offsets;

/// Computes `y` of each problem. They have the same channels, and none is larger than the first.
///
/// # Safety
/// Each `x` and `w` is readable, and each `y` is writable and shares no element with another.
pub(in crate::conv) unsafe fn forward<T: Float>(
    cpu: Cpu,
    problems: &[Problem],
    bias: Bias,
) -> Result<()> {
    let first = &problems[0];
    let widest = problems.iter().max_by_key(|problem| problem.taps()).unwrap_or(first);
    let packing = Packing::new(cpu.isa.lanes::<T>(), first).expect("a group fits a vector");
    let weights_len = packing.weights_len(widest);
    // SAFETY: the caller's promise.
    let packed = unsafe { pack::<T>(cpu, problems, &packing, weights_len)? };

    let chunks = packing.chunks(widest);
    let pitch = packing.pitch::<T>(cpu, first, packing.vectors.div_ceil(chunks));
    let room = crate::tune("LROOM", cpu.cache / 4);
    let fits =
        |size| staged_pixels(&widest.axes, size).saturating_mul(pitch * size_of::<T>()) <= room;
    let blocks = Blocks::new(first.extent(), &widest.axes, cpu.threads.div_ceil(chunks), fits)
        .balanced(cpu, chunks);
    cpu.run(blocks.count() * chunks, |tasks| {
        let (mut stager, mut results, mut result_rows) =
            (Stager::<T>::new()?, Scratch::new(0)?, Vec::new());
        for task in tasks {
            let vectors = share(packing.vectors, chunks, task % chunks);
            for (number, problem) in problems.iter().enumerate() {
                let Some(block) = &blocks.get_within(task / chunks, problem.extent()) else {
                    continue;
                };
                let (channels, size) =
                    (packing.channels(problem, &vectors, problem.outputs), blocks::size(block));
                let target = Target::<T>::new(&problem.y, block, channels.clone(), &mut results)?;
                fill_offsets(
                    &mut result_rows,
                    (0..AXES - 1).map(|axis| (size[axis], target.strides[axis])),
                );
                // SAFETY: the caller's promise; no other task has these channels of this block.
                unsafe {
                    let window = stager.stage(cpu, problem, &packing, block, &vectors)?;
                    let kernel = Kernel {
                        kernel_rows: &stager.kernel_rows,
                        taps: problem.axes[AXES - 1].kernel,
                        step: window.position_strides[AXES - 1],
                        tap_step: window.tap_strides[AXES - 1],
                        result_step: target.strides[AXES - 1],
                        width: size[AXES - 1],
                        channels: channels.len(),
                        filled: packing.groups * problem.outputs,
                        weights: packed
                            .start()
                            .add((number * packing.vectors + vectors.start) * weights_len),
                        weights_len,
                        bias: bias.from(channels.start),
                    };
                    vectorize!(cpu.isa, |simd| for (&row, &result_row) in
                        stager.rows.iter().zip(&result_rows)
                    {
                        kernel.row(
                            simd,
                            window.start.wrapping_offset(row),
                            target.start.offset(result_row),
                        );
                    });
                    target.finish(cpu.isa);
                }
            }
        }
        Ok(())
    })
}

/// The weights as `[problem][vector]`, each `len` long.
unsafe fn pack<T: Float>(
    cpu: Cpu,
    problems: &[Problem],
    packing: &Packing,
    len: usize,
) -> Result<Scratch<T>> {
    let count = problems.len() * packing.vectors;
    let packed = Scratch::<T>::new(count * len)?;
    cpu.split(count, GRAIN / len.max(1), |indices| {
        // SAFETY: the weights are readable, and each index has its own part of the scratch.
        unsafe {
            packed.start().add(indices.start * len).write_bytes(0, indices.len() * len);
            for index in indices {
                let (from, dims) =
                    packing.weights(&problems[index / packing.vectors], index % packing.vectors);
                copy_strided(cpu.isa, Address::new(packed.start().add(index * len)), from, dims);
            }
        }
        Ok(())
    })?;
    Ok(packed)
}

/// Computes the rows of one block. The steps are along a row.
struct Kernel<'a, T> {
    kernel_rows: &'a [isize],
    /// The taps in a row of the kernel.
    taps: usize,
    step: isize,
    tap_step: isize,
    result_step: isize,
    width: usize,
    channels: usize,
    /// The lanes in use.
    filled: usize,
    weights: *const T,
    weights_len: usize,
    bias: Option<*const T>,
}

impl<T: Float> Kernel<'_, T> {
    #[inline(always)]
    unsafe fn row<S: Simd>(&self, simd: S, x: *const T, y: *mut T) {
        // SAFETY: each strip is no wider than the row.
        unsafe {
            match self.width {
                // Two multipliers with a latency of four need eight sums.
                8.. => self.strips::<S, 8>(simd, x, y),
                4.. => self.strips::<S, 4>(simd, x, y),
                _ => self.strips::<S, 1>(simd, x, y),
            }
        }
    }

    /// Covers the row with strips of `N` positions. The last overlaps the one before it.
    #[inline(always)]
    unsafe fn strips<S: Simd, const N: usize>(&self, simd: S, x: *const T, y: *mut T) {
        for first in (0..self.width).step_by(N) {
            let first = first.min(self.width - N) as isize;
            let (mut x, y) =
                (x.wrapping_offset(first * self.step), y.wrapping_offset(first * self.result_step));
            let (mut weights, mut channel) = (self.weights, 0);
            while channel < self.channels {
                let count = self.filled.min(self.channels - channel);
                // SAFETY: the strip lies in the block, and `count` channels are left.
                unsafe {
                    let start = match self.bias {
                        Some(bias) => Vector::load_up_to(simd, bias.add(channel), count),
                        None => Vector::zero(simd),
                    };
                    let mut sums = [start; N];
                    self.add_taps(simd, &mut sums, x, weights);
                    for (position, sum) in sums.into_iter().enumerate() {
                        sum.store_up_to(
                            y.offset(position as isize * self.result_step).add(channel),
                            count,
                        );
                    }
                }
                (x, weights) =
                    (x.wrapping_add(Vector::<T, S>::LANES), weights.wrapping_add(self.weights_len));
                channel += self.filled;
            }
        }
    }

    #[inline(always)]
    unsafe fn add_taps<S: Simd, const N: usize>(
        &self,
        simd: S,
        sums: &mut [Vector<T, S>; N],
        x: *const T,
        mut weights: *const T,
    ) {
        let slides = self.step == self.tap_step;
        for &row in self.kernel_rows {
            let (mut x, mut left) = (x.wrapping_offset(row), self.taps);
            while left > 0 {
                // SAFETY: no branch takes more taps than are left.
                let taken = unsafe {
                    match if slides { left } else { 1 } {
                        1 => self.add::<S, N, 1>(simd, sums, x, weights),
                        2 => self.add::<S, N, 2>(simd, sums, x, weights),
                        3 | 5 | 6 => self.add::<S, N, 3>(simd, sums, x, weights),
                        _ => self.add::<S, N, 4>(simd, sums, x, weights),
                    }
                };
                x = x.wrapping_offset(taken as isize * self.tap_step);
                weights = weights.wrapping_add(taken * Vector::<T, S>::LANES);
                left -= taken;
            }
        }
    }

    /// Adds `TAPS` taps, and returns that number.
    #[inline(always)]
    unsafe fn add<S: Simd, const N: usize, const TAPS: usize>(
        &self,
        simd: S,
        sums: &mut [Vector<T, S>; N],
        x: *const T,
        weights: *const T,
    ) -> usize {
        let mut w = [Vector::zero(simd); TAPS];
        // SAFETY: the caller has this many taps.
        unsafe {
            for (tap, w) in w.iter_mut().enumerate() {
                *w = Vector::load(simd, weights.add(tap * Vector::<T, S>::LANES));
            }
            slide::<T, S, N, TAPS>(
                simd,
                x,
                self.step,
                #[inline(always)]
                |position, tap, x| {
                    sums[position] = x.mul_add(w[tap], sums[position]);
                },
            );
        }
        TAPS
    }
}
