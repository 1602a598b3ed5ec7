//! `w[input, tap] = Σ x[input, position + tap] y[position]`, lane by lane.

use std::ops::Range;

use faltung_core::{Axis, Result};

use super::{Packing, Stager, slide};
use crate::Cpu;
use crate::address::Address;
use crate::conv::blocks::{self, Blocks};
use crate::conv::partial::{self, Summand};
use crate::conv::problem::{AXES, Problem};
use crate::conv::window::{Region, staged_pixels};
use crate::copy::{Matrix, copy_matrix, copy_strided};
use crate::memory::Scratch;
use crate::simd::{Float, Simd, Vector, vectorize};
use crate::threads::{pieces, share};

/// Computes `w`.
///
/// # Safety
/// `x` and `y` are readable, and `w` is writable.
pub(in crate::conv) unsafe fn weight_grad<T: Float>(cpu: Cpu, problem: &Problem) -> Result<()> {
    let packing = Packing::new(cpu.isa.lanes::<T>(), problem).expect("a group fits a vector");
    let chunks = packing.chunks(problem);
    let pitch = packing.pitch::<T>(cpu, problem, packing.vectors.div_ceil(chunks));
    let room = crate::tune("LROOM", cpu.cache / 4);
    let fits =
        |size| staged_pixels(&problem.axes, size).saturating_mul(pitch * size_of::<T>()) <= room;
    let parts = partial::parts(cpu, chunks);
    let blocks = Blocks::new(problem.extent(), &problem.axes, parts, fits)
        .balanced(cpu.with_threads(parts), 1);
    // SAFETY: the caller's promise.
    unsafe {
        partial::sum_units::<T>(
            cpu,
            &Job { cpu, problem, packing, chunks, blocks },
            chunks,
            blocks.count(),
        )
    }
}

/// A unit is a chunk of vectors. Its sums are laid out like their packed weights.
struct Job<'a> {
    cpu: Cpu,
    problem: &'a Problem,
    packing: Packing,
    chunks: usize,
    blocks: Blocks,
}

impl Job<'_> {
    fn vectors(&self, unit: usize) -> Range<usize> {
        share(self.packing.vectors, self.chunks, unit)
    }
}

impl<T: Float> Summand<T> for Job<'_> {
    type Worker = (Stager<T>, Scratch<T>);

    fn worker(&self) -> Result<Self::Worker> {
        Ok((Stager::new()?, Scratch::new(0)?))
    }

    fn len(&self, unit: usize) -> usize {
        self.vectors(unit).len() * self.packing.weights_len(self.problem)
    }

    unsafe fn sum(
        &self,
        (stager, gradient): &mut Self::Worker,
        unit: usize,
        blocks: Range<usize>,
        sums: *mut T,
    ) -> Result<()> {
        let Job { cpu, problem, ref packing, .. } = *self;
        let (vectors, filled) = (self.vectors(unit), packing.groups * problem.outputs);
        let channels = packing.channels(problem, &vectors, problem.outputs);
        // A vector of `y` is loaded whole; lanes that belong to the next one make unused sums.
        let loaded = (vectors.len() - 1) * filled + packing.lanes;
        let (pitch, axes) = (cpu.pitch::<T>(loaded), &problem.extent().map(Axis::pointwise));
        // SAFETY: the caller's promise; the kernel stays within the two staged blocks.
        unsafe {
            sums.write_bytes(0, Summand::<T>::len(self, unit));
            for block in blocks.map(|index| self.blocks.get(index)) {
                let (block, size) = (&block, blocks::size(&block));
                let x = stager.stage(cpu, problem, packing, block, &vectors)?;
                let y = Region { image: &problem.y, axes, block, channels: channels.clone() }
                    .stage(cpu.isa, pitch, gradient)?;
                let (rest, zeros) = (
                    Matrix::with_pitch(y.start, pitch).from(0, channels.len()),
                    Matrix::new(Address::zero(T::DTYPE), 0, 0),
                );
                copy_matrix(cpu.isa, rest, zeros, blocks::volume(size), loaded - channels.len());
                // The taps pass over the same few positions again and again, so those should fit L1.
                let most = crate::tune("LPOS", 192);
                for rows in pieces(0..stager.rows.len(), (most / size[AXES - 1]).max(1)) {
                    for columns in pieces(0..size[AXES - 1], most) {
                        let kernel = Kernel {
                            rows: &stager.rows[rows.clone()],
                            width: columns.len(),
                            taps: problem.axes[AXES - 1].kernel,
                            step: x.position_strides[AXES - 1],
                            tap_step: x.tap_strides[AXES - 1],
                            y_steps: [size[AXES - 1] * pitch, pitch],
                        };
                        let x = x.start.offset(columns.start as isize * kernel.step);
                        let y = y.start.add((rows.start * size[AXES - 1] + columns.start) * pitch);
                        let mut sums = sums;
                        vectorize!(cpu.isa, |simd| for vector in 0..vectors.len() {
                            for &row in &stager.kernel_rows {
                                sums = kernel.row(
                                    simd,
                                    x.add(vector * packing.lanes).offset(row),
                                    y.add(vector * filled),
                                    sums,
                                );
                            }
                        });
                    }
                }
            }
        }
        Ok(())
    }

    unsafe fn finish(&self, _: &mut Self::Worker, unit: usize, sums: *mut T) -> Result<()> {
        for (index, vector) in self.vectors(unit).enumerate() {
            let (to, dims) = self.packing.weights(self.problem, vector);
            let from =
                Address::new(sums.wrapping_add(index * self.packing.weights_len(self.problem)));
            // SAFETY: the vector's weights are this unit's own.
            unsafe {
                copy_strided(
                    self.cpu.isa,
                    to,
                    from,
                    dims.map(|(size, packed, own)| (size, own, packed)),
                )
            };
        }
        Ok(())
    }
}

/// Sums over `width` positions of some rows. The steps are along a row.
struct Kernel<'a> {
    rows: &'a [isize],
    width: usize,
    /// The taps in a row of the kernel.
    taps: usize,
    step: isize,
    tap_step: isize,
    /// The distances between the rows of `y`, and between its positions.
    y_steps: [usize; 2],
}

impl Kernel<'_> {
    /// Adds to the sums of one row of the kernel, and returns the address of the next row's.
    #[inline(always)]
    unsafe fn row<T: Float, S: Simd>(
        &self,
        simd: S,
        mut x: *const T,
        y: *const T,
        mut sums: *mut T,
    ) -> *mut T {
        let mut left = self.taps;
        while left > 0 {
            // SAFETY: no branch takes more taps than are left. Each has at least eight sums.
            let taken = unsafe {
                match if self.step == self.tap_step { left } else { 1 } {
                    1 => self.add::<T, S, 8, 1>(simd, x, y, sums),
                    2 => self.add::<T, S, 4, 2>(simd, x, y, sums),
                    _ if S::REGISTER_COUNT < 32 => self.add::<T, S, 3, 3>(simd, x, y, sums),
                    3 | 5 | 6 => self.add::<T, S, 4, 3>(simd, x, y, sums),
                    _ => self.add::<T, S, 4, 4>(simd, x, y, sums),
                }
            };
            x = x.wrapping_offset(taken as isize * self.tap_step);
            sums = sums.wrapping_add(taken * Vector::<T, S>::LANES);
            left -= taken;
        }
        sums
    }

    /// Adds to the sums of `TAPS` taps, `N` positions at a time, and returns `TAPS`.
    #[inline(always)]
    unsafe fn add<T: Float, S: Simd, const N: usize, const TAPS: usize>(
        &self,
        simd: S,
        x: *const T,
        y: *const T,
        sums: *mut T,
    ) -> usize {
        let mut partial = [[Vector::<T, S>::zero(simd); TAPS]; N];
        // SAFETY: both blocks have `width` positions in each row, and there are `TAPS` sums.
        unsafe {
            for (index, &row) in self.rows.iter().enumerate() {
                let (mut x, mut y) = (x.offset(row), y.add(index * self.y_steps[0]));
                for _ in 0..self.width / N {
                    let mut gradient = [Vector::zero(simd); N];
                    for value in &mut gradient {
                        *value = Vector::load(simd, y);
                        y = y.wrapping_add(self.y_steps[1]);
                    }
                    slide::<T, S, N, TAPS>(
                        simd,
                        x,
                        self.step,
                        #[inline(always)]
                        |position, tap, x| {
                            partial[position][tap] =
                                x.mul_add(gradient[position], partial[position][tap]);
                        },
                    );
                    x = x.wrapping_offset(N as isize * self.step);
                }
                for _ in 0..self.width % N {
                    let gradient = Vector::load(simd, y);
                    slide::<T, S, 1, TAPS>(
                        simd,
                        x,
                        self.step,
                        #[inline(always)]
                        |_, tap, x| {
                            partial[0][tap] = x.mul_add(gradient, partial[0][tap]);
                        },
                    );
                    (x, y) = (x.wrapping_offset(self.step), y.wrapping_add(self.y_steps[1]));
                }
            }
            for tap in 0..TAPS {
                let (at, mut total) = (sums.add(tap * Vector::<T, S>::LANES), partial[0][tap]);
                for other in &partial[1..] {
                    total = total + other[tap];
                }
                (Vector::load(simd, at) + total).store(at);
            }
        }
        TAPS
    }
}
