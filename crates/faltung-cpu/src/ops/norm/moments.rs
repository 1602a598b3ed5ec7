//! `Σ a` and `Σ a (b - centre)` along the middle of `[outer, length, inner]`, in one pass.
//!
//! For a variance, `a` is `b - centre` too. Each short run of rows is then centred on its own first
//! row, so little cancels, and `f64` moves the runs' sums to a common centre. A run whose first row
//! turns out to be an outlier is summed again, centred on its mean.

use faltung_core::Result;

use super::Call;
use crate::ops::fold::sum;
use crate::runtime::memory::Scratch;
use crate::runtime::share;
use crate::simd::{Float, vectorize_streaming};
use crate::view::{Address, copy::GRAIN};

/// The terms that are summed in their own type.
const RUN: usize = 64;
/// The most columns that are summed at once. Narrow rows are taken several at a time to fill them.
const WIDTH: usize = 256;

/// Up to so many adjacent terms take less time in several passes than to set up columns for.
const SHORT: usize = 1024;

/// The sums of some columns, and what they are centred on.
struct Columns<T> {
    first: [T; WIDTH],
    second: [T; WIDTH],
    centre: [T; WIDTH],
}

impl Call<'_> {
    /// With a `PAIR` of inputs and a centre, the two sums. With one input, its mean and variance.
    ///
    /// # Safety
    /// The arrays hold `T`, and the outputs are writable.
    pub(super) unsafe fn moments<T: Float, const PAIR: bool>(&self) -> Result<()> {
        let shape = self.inputs[0].shape();
        let &[outer, length, inner] = shape else { panic!("moments take three dimensions") };
        let (all, results) = (outer * length * inner, outer * inner);
        // SAFETY: the arrays hold `T`.
        let [a, b, centres] = unsafe {
            if PAIR {
                self.checked::<T, 3>([all, all, results], &[results; 2])
            } else {
                [self.checked::<T, 1>([all], &[results; 2])[0]; 3]
            }
        };
        if !PAIR && inner == 1 && length <= SHORT {
            // SAFETY: the caller's promise, and the lengths are checked.
            return unsafe { self.moments_of_rows(a, length) };
        }
        // Without given centres, a block's sums are centred on its first row.
        let pitch = if PAIR { inner } else { length * inner };
        let centres = |block: usize| &centres[block * pitch..][..inner];
        let cpu = self.cpu.for_work(all, GRAIN);
        let parts = if outer >= 4 * cpu.threads { 1 } else { cpu.threads.min(length) };
        let mut scratch = Scratch::default();
        let partial = scratch.reserve::<[f64; 2]>(parts * results)?;
        let totals = |item: usize| partial.add(item * inner);
        cpu.split(outer * parts, 1, &|items| {
            vectorize_streaming!(cpu.isa, T, |_| for item in items.clone() {
                let (block, rows) = (item / parts, share(length, parts, item % parts));
                let first = block * length;
                let range = (first + rows.start) * inner..(first + rows.end) * inner;
                // SAFETY: each item has its own totals, which are written before they are read.
                let totals = unsafe {
                    Address::new(totals(item).cast::<f64>()).clear(2 * inner);
                    totals(item).slice_mut(inner)
                };
                add_rows::<T, PAIR>(totals, &a[range.clone()], &b[range], centres(block));
            });
            Ok(())
        })?;
        cpu.split(results, GRAIN / 8 / parts, &|range| {
            // SAFETY: each range of the outputs has one thread.
            let outputs = unsafe { [self.output(0, range.clone()), self.output(1, range.clone())] };
            for (i, index) in range.enumerate() {
                let (block, column) = (index / inner, index % inner);
                let (mut first, mut second) = (0.0, 0.0);
                for item in block * parts..(block + 1) * parts {
                    // SAFETY: all the totals are written.
                    let [sum, products] = unsafe { totals(item).add(column).read() };
                    (first, second) = (first + sum, second + products);
                }
                if !PAIR {
                    let (mean, square) = (first / length as f64, second / length as f64);
                    first = centres(block)[column].to_f64() + mean;
                    second = (square - mean * mean).clamp(0.0, f64::INFINITY);
                }
                outputs[0][i].write(T::narrow(first));
                outputs[1][i].write(T::narrow(second));
            }
            Ok(())
        })
    }

    /// The corrected two-pass algorithm, for each `length` elements.
    ///
    /// # Safety
    /// The outputs hold `T`, and are writable.
    unsafe fn moments_of_rows<T: Float>(&self, input: &[T], length: usize) -> Result<()> {
        let count = T::narrow(length as f64);
        self.cpu.split(input.len() / length, (GRAIN / 2).div_ceil(length), &|rows| {
            // SAFETY: each range of the outputs has one thread.
            let [means, variances] = [0, 1].map(|i| unsafe { self.output::<T>(i, rows.clone()) });
            vectorize_streaming!(self.cpu.isa, T, |_| for (i, row) in rows.enumerate() {
                let x = [&input[row * length..][..length]; 3];
                let centre = sum(x, |x, _, _| x) / count;
                let error = sum(x, |x, _, _| x - centre) / count;
                let square = sum(x, |x, _, _| (x - centre) * (x - centre)) / count;
                means[i].write(if error.is_nan() { centre } else { centre + error });
                variances[i].write((square - error * error).maximum(T::ZERO));
            });
            Ok(())
        })
    }
}

impl<T: Float> Columns<T> {
    /// Sums `own` columns from `start`. Each `pitch` elements hold `at_once` rows.
    #[inline(always)]
    fn sum<const PAIR: bool>(
        &mut self,
        [a, b]: [&[T]; 2],
        [start, own]: [usize; 2],
        [at_once, pitch]: [usize; 2],
    ) {
        let Columns { first, second, centre } = self;
        let width = WIDTH.min(pitch - start);
        for doubling in 0..at_once.ilog2() {
            centre.copy_within(..own << doubling, own << doubling);
        }
        first[..width].fill(T::ZERO);
        second[..width].fill(T::ZERO);
        for (a, b) in a.chunks(pitch).zip(b.chunks(pitch)) {
            let len = width.min(a.len() - start);
            let (a, b) = (&a[start..start + len], &b[start..start + len]);
            for i in 0..len.min(WIDTH) {
                let centred = b[i] - centre[i];
                let factor = if PAIR { a[i] } else { centred };
                (first[i], second[i]) = (first[i] + factor, second[i] + factor * centred);
            }
        }
        for half in (0..at_once.ilog2()).rev().map(|doubling| own << doubling) {
            for sums in [&mut *first, &mut *second] {
                let (low, high) = sums.split_at_mut(half);
                low.iter_mut().zip(&*high).for_each(|(low, &high)| *low = *low + high);
            }
        }
    }

    /// Moves the centres to the means if over 31/32 of some sum of squares would cancel.
    #[inline(always)]
    fn recentre(&mut self, own: usize, count: f64) -> bool {
        let (share, limit) = (T::narrow(1.0 / count), T::narrow(31.0 / 32.0));
        let sums = self.first[..own].iter().zip(&self.second);
        let cancels =
            sums.fold(false, |any, (&sum, &squares)| any | (sum * share * sum > limit * squares));
        if cancels {
            let centres = self.centre[..own].iter_mut().zip(&self.first);
            centres.for_each(|(centre, &sum)| *centre = *centre + sum * share);
        }
        cancels
    }
}

#[inline(always)]
fn add_rows<T: Float, const PAIR: bool>(totals: &mut [[f64; 2]], a: &[T], b: &[T], centres: &[T]) {
    let inner = totals.len();
    let at_once = 1 << (WIDTH / inner).min(a.len() / inner / 4).max(1).ilog2();
    let pitch = at_once * inner;
    let mut columns =
        Columns { first: [T::ZERO; WIDTH], second: [T::ZERO; WIDTH], centre: [T::ZERO; WIDTH] };
    for (a, b) in a.chunks(RUN * pitch).zip(b.chunks(RUN * pitch)) {
        for start in (0..inner).step_by(WIDTH) {
            let (own, count) = (WIDTH.min(inner - start), (a.len() / inner) as f64);
            columns.centre[..own].copy_from_slice(&if PAIR { centres } else { b }[start..][..own]);
            for is_first in [true, false] {
                columns.sum::<PAIR>([a, b], [start, own], [at_once, pitch]);
                if PAIR || !is_first || !columns.recentre(own, count) {
                    break;
                }
            }
            let Columns { first, second, centre } = &columns;
            let totals = totals[start..start + own].iter_mut();
            for (i, (total, common)) in totals.zip(&centres[start..]).enumerate() {
                let (sum, products) = (first[i].to_f64(), second[i].to_f64());
                let shift = if PAIR { 0.0 } else { centre[i].to_f64() - common.to_f64() };
                let moved =
                    if PAIR { products } else { products + shift * (2.0 * sum + count * shift) };
                *total = [total[0] + sum + count * shift, total[1] + moved];
            }
        }
    }
}
