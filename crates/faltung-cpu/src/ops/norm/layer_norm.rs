//! Layer normalisation and its gradients. A row stays in the cache through all its passes.

use std::mem::MaybeUninit;

use faltung_core::Result;

use super::Call;
use crate::ops::fold::{TOGETHER, sum, sum_rows, write};
use crate::runtime::share;
use crate::simd::{Float, vectorize_streaming};
use crate::view::copy::GRAIN;

/// Up to this length, several rows fit the L1 cache and go through each pass together. One row's
/// sums then overlap the next one's.
const SHORT: usize = 512;

impl Call<'_> {
    /// # Safety
    /// The arrays hold `T`, and the outputs are writable.
    pub(super) unsafe fn layer_norm<T: Float>(&self, eps: f64) -> Result<()> {
        let [rows, len, all] = self.sizes();
        let count = T::narrow(len as f64);
        // SAFETY: the arrays hold `T`, and each row has one thread.
        unsafe {
            let [input, weight, bias] = self.checked::<T, 3>([all, len, len], &[all, 2 * rows]);
            self.cpu.split(rows, (GRAIN / 2).div_ceil(len), &|own| {
                let at_once = if len <= SHORT { TOGETHER } else { 1 };
                vectorize_streaming!(
                    self.cpu.isa,
                    T,
                    |_| for first in own.clone().step_by(at_once) {
                        let rows = at_once.min(own.end - first);
                        let range = first * len..(first + rows) * len;
                        let (x, to) = (&input[range.clone()], self.output(0, range));
                        let [mut means, mut scales] = [[T::ZERO; TOGETHER]; 2];
                        sum_rows(&mut means[..rows], (x, len), |_, x| x);
                        means = means.map(|total| total / count);
                        let centred = |row: usize, x: T| x - means[row % TOGETHER];
                        sum_rows(&mut scales[..rows], (x, len), |row, x| {
                            centred(row, x) * centred(row, x)
                        });
                        scales =
                            scales.map(|total| T::ONE / (total / count + T::narrow(eps)).sqrt());
                        let statistics = self.output(1, 2 * first..2 * (first + rows));
                        for (row, (&mean, &scale)) in
                            means.iter().zip(&scales).enumerate().take(rows)
                        {
                            let (x, to) = (&x[row * len..], &mut to[row * len..][..len]);
                            write(to, [x, weight, bias], |x, w, b| (x - mean) * scale * w + b);
                            statistics[2 * row..][..2].write_copy_of_slice(&[mean, scale]);
                        }
                    }
                );
                Ok(())
            })
        }
    }

    /// # Safety
    /// The arrays hold `T`, and the outputs are writable.
    pub(super) unsafe fn layer_norm_grad<T: Float>(&self) -> Result<()> {
        let [rows, len, all] = self.sizes();
        let count = T::narrow(len as f64);
        let parts = self.outputs[1].bytes() / size_of::<T>() / (2 * len);
        assert!(parts > 0);
        // SAFETY: the arrays hold `T`, and each part has one thread.
        unsafe {
            let [grad, input, weight, statistics] =
                self.checked::<T, 4>([all, all, len, 2 * rows], &[all, parts * 2 * len]);
            self.cpu.split(parts, (GRAIN / 2 * parts).div_ceil(all), &|own| {
                vectorize_streaming!(self.cpu.isa, T, |_| for part in own.clone() {
                    let sums = self.output(1, part * 2 * len..(part + 1) * 2 * len);
                    sums.fill(MaybeUninit::new(T::ZERO));
                    let (of_weight, of_bias) = sums.assume_init_mut().split_at_mut(len);
                    for row in share(rows, parts, part) {
                        let range = row * len..(row + 1) * len;
                        let (mean, scale) = (statistics[2 * row], statistics[2 * row + 1]);
                        let (g, x) = (&grad[range.clone()], &input[range.clone()]);
                        let (rows, to) = ([g, x, weight], self.output(0, range));
                        let shift = sum(rows, |g, _, w| g * w) / count;
                        let slope = sum(rows, |g, x, w| g * w * (x - mean)) * scale * scale / count;
                        write(to, rows, |g, x, w| scale * (g * w - shift - (x - mean) * slope));
                        let sums = of_weight.iter_mut().zip(&mut *of_bias);
                        for (((dw, db), &g), &x) in sums.zip(g).zip(x) {
                            (*dw, *db) = (*dw + g * ((x - mean) * scale), *db + g);
                        }
                    }
                });
                Ok(())
            })
        }
    }
}
