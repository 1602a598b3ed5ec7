//! Softmax and layer normalisation. A row stays in the cache through all its passes.

use std::mem::MaybeUninit;
use std::ops::Range;

use faltung_core::Result;

use super::Call;
use crate::runtime::share;
use crate::simd::{Float, vectorize, vectorize_streaming};
use crate::view::copy::GRAIN;

/// The independent totals of a fold, which become one or two vectors.
const TOTALS: usize = 16;
/// The elements that are summed in their own type, before `f64` takes over.
const PIECE: usize = 2048;

/// Combines `term` of each triple of elements.
#[inline(always)]
fn fold<T: Float>(
    rows: [&[T]; 3],
    identity: T,
    term: impl Fn(T, T, T) -> T,
    combine: impl Fn(T, T) -> T,
) -> T {
    let [(a, a_rest), (b, b_rest), (c, c_rest)] = [
        rows[0].as_chunks::<TOTALS>(),
        rows[1].as_chunks::<TOTALS>(),
        rows[2].as_chunks::<TOTALS>(),
    ];
    let mut totals = [identity; TOTALS];
    for ((a, b), c) in a.iter().zip(b).zip(c) {
        for (i, total) in totals.iter_mut().enumerate() {
            *total = combine(*total, term(a[i], b[i], c[i]));
        }
    }
    // Without this barrier, the compiler vectorises the loop above to suit the pairwise sum below.
    let mut totals = std::hint::black_box(totals);
    for half in [8, 4, 2, 1] {
        for i in 0..half {
            totals[i] = combine(totals[i], totals[i + half]);
        }
    }
    let mut total = totals[0];
    for ((&a, &b), &c) in a_rest.iter().zip(b_rest).zip(c_rest) {
        total = combine(total, term(a, b, c));
    }
    total
}

#[inline(always)]
fn sum<T: Float>([a, b, c]: [&[T]; 3], term: impl Fn(T, T, T) -> T + Copy) -> T {
    let mut total = 0.0;
    for ((a, b), c) in a.chunks(PIECE).zip(b.chunks(PIECE)).zip(c.chunks(PIECE)) {
        total += fold([a, b, c], T::ZERO, term, T::plus).to_f64();
    }
    T::narrow(total)
}

/// Writes `value` of each triple of elements.
#[inline(always)]
fn write<'a, T: Float>(
    to: &'a mut [MaybeUninit<T>],
    [a, b, c]: [&[T]; 3],
    value: impl Fn(T, T, T) -> T,
) -> &'a mut [T] {
    let (a, b, c) = (&a[..to.len()], &b[..to.len()], &c[..to.len()]);
    for i in 0..to.len() {
        to[i].write(value(a[i], b[i], c[i]));
    }
    // SAFETY: all were just written.
    unsafe { to.assume_init_mut() }
}

impl Call<'_> {
    /// The rows, their length, and all their elements.
    fn sizes(&self) -> [usize; 3] {
        let &[rows, len] = self.shape else { panic!("rows have two dimensions") };
        [rows, len, rows * len]
    }

    fn each_row(&self, job: &(dyn Fn(usize, Range<usize>) + Sync)) -> Result<()> {
        let [rows, len, _] = self.sizes();
        self.cpu.split(rows, (GRAIN / 2).div_ceil(len), &|rows| {
            rows.for_each(|row| job(row, row * len..(row + 1) * len));
            Ok(())
        })
    }

    /// # Safety
    /// The arrays hold `T`, and the outputs are writable.
    pub(super) unsafe fn softmax<T: Float>(&self, log: bool) -> Result<()> {
        let [.., all] = self.sizes();
        // SAFETY: the arrays hold `T`, and each row has one thread.
        unsafe {
            let [input] = self.checked::<T, 1>([all], &[all]);
            self.each_row(&|_, range| {
                vectorize!(self.cpu.isa, T, |simd| {
                    let x = [&input[range.clone()]; 3];
                    // A NaN that this skips still reaches the sum.
                    let largest = fold(x, T::LOWEST, |x, _, _| x, |a, b| if b > a { b } else { a });
                    let y = write(
                        self.output(0, range.clone()),
                        x,
                        #[inline(always)]
                        |x, _, _| (x - largest).exp(simd),
                    );
                    let total = sum([&*y; 3], |y, _, _| y);
                    if log {
                        let total = total.log(simd);
                        write(self.output(0, range.clone()), x, |x, _, _| x - largest - total);
                    } else {
                        let scale = T::ONE / total;
                        y.iter_mut().for_each(|y| *y = *y * scale);
                    }
                })
            })
        }
    }

    /// # Safety
    /// The arrays hold `T`, and the outputs are writable.
    pub(super) unsafe fn softmax_grad<T: Float>(&self, log: bool) -> Result<()> {
        let [.., all] = self.sizes();
        // SAFETY: the arrays hold `T`, and each row has one thread.
        unsafe {
            let [grad, output] = self.checked::<T, 2>([all, all], &[all]);
            self.each_row(&|_, range| {
                vectorize!(self.cpu.isa, T, |simd| {
                    let (rows, to) = (
                        [&grad[range.clone()], &output[range.clone()], &output[range.clone()]],
                        self.output(0, range.clone()),
                    );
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

    /// # Safety
    /// The arrays hold `T`, and the outputs are writable.
    pub(super) unsafe fn layer_norm<T: Float>(&self, eps: f64) -> Result<()> {
        let [rows, len, all] = self.sizes();
        let count = T::narrow(len as f64);
        // SAFETY: the arrays hold `T`, and each row has one thread.
        unsafe {
            let [input, weight, bias] = self.checked::<T, 3>([all, len, len], &[all, 2 * rows]);
            self.each_row(&|row, range| {
                vectorize_streaming!(self.cpu.isa, T, |_| {
                    let x = &input[range.clone()];
                    let mean = sum([x; 3], |x, _, _| x) / count;
                    let scale = T::ONE
                        / (sum([x; 3], |x, _, _| (x - mean) * (x - mean)) / count + T::narrow(eps))
                            .sqrt();
                    write(self.output(0, range.clone()), [x, weight, bias], |x, w, b| {
                        (x - mean) * scale * w + b
                    });
                    self.output(1, 2 * row..2 * row + 2).write_copy_of_slice(&[mean, scale]);
                })
            })
        }
    }

    /// # Safety
    /// The arrays hold `T`, and the outputs are writable.
    pub(super) unsafe fn layer_norm_grad<T: Float>(&self) -> Result<()> {
        let [rows, len, all] = self.sizes();
        let (parts, count) = (self.outputs[1].1 / (2 * len), T::narrow(len as f64));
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
                        let (range, mean, scale) = (
                            row * len..(row + 1) * len,
                            statistics[2 * row],
                            statistics[2 * row + 1],
                        );
                        let rows @ [g, x, _] =
                            [&grad[range.clone()], &input[range.clone()], weight];
                        let shift = sum(rows, |g, _, w| g * w) / count;
                        let slope = sum(rows, |g, x, w| g * w * (x - mean)) * scale * scale / count;
                        write(self.output(0, range), rows, |g, x, w| {
                            scale * (g * w - shift - (x - mean) * slope)
                        });
                        for (((of_weight, of_bias), &g), &x) in
                            of_weight.iter_mut().zip(&mut *of_bias).zip(g).zip(x)
                        {
                            (*of_weight, *of_bias) =
                                (*of_weight + g * ((x - mean) * scale), *of_bias + g);
                        }
                    }
                });
                Ok(())
            })
        }
    }
}
