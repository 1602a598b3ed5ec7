//! Layer normalisation and its gradients. A row stays in the cache through all its passes.

use std::mem::MaybeUninit;

use faltung_core::Result;

use super::Call;
use crate::ops::fold::{sum, write};
use crate::runtime::share;
use crate::simd::{Float, vectorize_streaming};
use crate::view::copy::GRAIN;

/// So many short rows go through each pass together. One row's sums then overlap the next one's.
const TOGETHER: usize = 8;
/// The length up to which those rows fit the L1 cache.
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
                for first in own.clone().step_by(at_once) {
                    let rows = first..own.end.min(first + at_once);
                    let range = rows.start * len..rows.end * len;
                    let (x, to) = (&input[range.clone()], self.output(0, range));
                    let statistics = &mut [[T::ZERO; 2]; TOGETHER][..rows.len()];
                    vectorize_streaming!(self.cpu.isa, T, |_| {
                        for (row, [mean, _]) in statistics.iter_mut().enumerate() {
                            *mean = sum([&x[row * len..][..len]; 3], |x, _, _| x) / count;
                        }
                        for (row, &mut [mean, ref mut scale]) in statistics.iter_mut().enumerate() {
                            let x = [&x[row * len..][..len]; 3];
                            let variance = sum(x, |x, _, _| (x - mean) * (x - mean)) / count;
                            *scale = T::ONE / (variance + T::narrow(eps)).sqrt();
                        }
                        for (row, &[mean, scale]) in statistics.iter().enumerate() {
                            let (x, to) = (&x[row * len..], &mut to[row * len..][..len]);
                            write(to, [x, weight, bias], |x, w, b| (x - mean) * scale * w + b);
                        }
                    });
                    let kept = self.output(1, 2 * rows.start..2 * rows.end);
                    kept.write_copy_of_slice(statistics.as_flattened());
                }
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
