//! Softmax and its gradient. A row stays in the cache through all its passes.

use faltung_core::Result;

use super::Call;
use crate::ops::fold::{fold, sum, write};
use crate::simd::{Float, vectorize, vectorize_streaming};

/// The elements whose exponentials are taken between two rounds of prefetches.
const PIECE: usize = 256;

impl Call<'_> {
    /// # Safety
    /// The arrays hold `T`, and the outputs are writable.
    pub(super) unsafe fn softmax<T: Float>(&self, log: bool) -> Result<()> {
        let [.., all] = self.sizes();
        // SAFETY: the arrays hold `T`.
        let [input] = unsafe { self.checked::<T, 1>([all], &[all]) };
        self.each_row(&|range| {
            vectorize!(self.cpu.isa, T, |simd| {
                // SAFETY: each row has one thread.
                let to = unsafe { self.output(0, range.clone()) };
                let x = [&input[range.clone()]; 3];
                // A NaN that this skips still reaches the sum.
                let largest = fold(x, T::LOWEST, |x, _, _| x, |a, b| if b > a { b } else { a });
                for (to, x) in to.chunks_mut(PIECE).zip(x[0].chunks(PIECE)) {
                    // This pass is bound by arithmetic, so memory has time to bring the next row.
                    for line in (0..size_of_val(x)).step_by(64) {
                        simd.prefetch(x.as_ptr().wrapping_add(range.len()).wrapping_byte_add(line));
                    }
                    write(
                        to,
                        [x; 3],
                        #[inline(always)]
                        |x, _, _| (x - largest).decay(simd),
                    );
                }
                // SAFETY: all the pieces were just written.
                let y = unsafe { to.assume_init_mut() };
                let total = sum([&*y; 3], |y, _, _| y);
                if log {
                    let total = total.log(simd);
                    write(to, x, |x, _, _| x - largest - total);
                } else {
                    let scale = T::ONE / total;
                    y.iter_mut().for_each(|y| *y = *y * scale);
                }
            })
        })
    }

    /// # Safety
    /// The arrays hold `T`, and the outputs are writable.
    pub(super) unsafe fn softmax_grad<T: Float>(&self, log: bool) -> Result<()> {
        let [.., all] = self.sizes();
        // SAFETY: the arrays hold `T`.
        let [grad, output] = unsafe { self.checked::<T, 2>([all, all], &[all]) };
        self.each_row(&|range| {
            vectorize_streaming!(self.cpu.isa, T, |simd| {
                // SAFETY: each row has one thread.
                let to = unsafe { self.output(0, range.clone()) };
                let rows = [&grad[range.clone()], &output[range.clone()], &output[range.clone()]];
                if log {
                    let total = sum(rows, |g, _, _| g);
                    write(
                        to,
                        rows,
                        #[inline(always)]
                        |g, y, _| g - y.exp(simd) * total,
                    );
                } else {
                    let total = sum(rows, |g, y, _| g * y);
                    write(to, rows, |g, y, _| y * (g - total));
                }
            })
        })
    }
}
