//! Softmax and its gradient. A row stays in the cache through all its passes.

use faltung_core::Result;

use super::Call;
use super::fold::{fold, sum, write};
use crate::simd::{Float, vectorize, vectorize_streaming};

impl Call<'_> {
    /// # Safety
    /// The arrays hold `T`, and the outputs are writable.
    pub(super) unsafe fn softmax<T: Float>(&self, log: bool) -> Result<()> {
        let [.., all] = self.sizes();
        // SAFETY: the arrays hold `T`.
        let [input] = unsafe { self.checked::<T, 1>([all], &[all]) };
        self.each_row(&|_, range| {
            vectorize!(self.cpu.isa, T, |simd| {
                // SAFETY: each row has one thread.
                let to = unsafe { self.output(0, range.clone()) };
                let x = [&input[range.clone()]; 3];
                // A NaN that this skips still reaches the sum.
                let largest = fold(x, T::LOWEST, |x, _, _| x, |a, b| if b > a { b } else { a });
                let y = write(
                    to,
                    x,
                    #[inline(always)]
                    |x, _, _| (x - largest).exp(simd),
                );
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
        self.each_row(&|_, range| {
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
