//! Four `f32` vectors side by side. A formula is a long chain of dependent instructions, and four
//! such chains keep the processor busy.

#![expect(clippy::needless_range_loop, reason = "constant indices keep the arrays in registers")]

use std::f32::consts::{LN_2, LOG2_E};
use std::ops::{Add, Div, Mul, Sub};

use super::{Ptr, Simd, Vector};

/// The starts of the four rows from `first` on. The last of all `rows` is repeated to make four, so
/// a kernel that works in place must load all four before it stores any.
#[inline(always)]
pub(super) fn four_rows(start: Ptr<f32>, pitch: isize, first: usize, rows: usize) -> [Ptr<f32>; 4] {
    let mut starts = [start; 4];
    for i in 0..4 {
        starts[i] = start.offset((first + i).min(rows - 1) as isize * pitch);
    }
    starts
}

/// Four vectors that go through the same instructions.
#[derive(Clone, Copy)]
pub(super) struct Four<S: Simd>(pub S, pub [Vector<f32, S>; 4]);

/// The `Four` whose vector `$i` is `$each`.
macro_rules! four {
    ($like:expr, |$i:ident| $each:expr) => {{
        let mut result = $like;
        for $i in 0..4 {
            result.1[$i] = $each;
        }
        result
    }};
}
pub(super) use four;

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl<S: Simd> $trait for Four<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                four!(self, |i| self.1[i].$method(other.1[i]))
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

/// Adding this rounds a small number `n`, and leaves the exponent field of `2ⁿ` in the low bits.
pub(super) const ROUNDER: f32 = ((3 << 22) + 127) as f32;

impl<S: Simd> Four<S> {
    /// Up to `count` elements from each start, and zeros after them.
    ///
    /// # Safety
    /// They are readable.
    #[inline(always)]
    pub unsafe fn load(simd: S, starts: [Ptr<f32>; 4], offset: usize, count: usize) -> Self {
        // SAFETY: the caller's promise.
        four!(Four(simd, [Vector::zero(simd); 4]), |i| unsafe {
            Vector::load_up_to(simd, starts[i].add(offset), count)
        })
    }

    /// [`load`](Self::load) with one start for all four.
    ///
    /// # Safety
    /// The elements are readable.
    #[inline(always)]
    pub unsafe fn repeat(simd: S, start: Ptr<f32>, count: usize) -> Self {
        // SAFETY: the caller's promise.
        Four(simd, [unsafe { Vector::load_up_to(simd, start, count) }; 4])
    }

    /// # Safety
    /// `count` elements from each start are writable.
    #[inline(always)]
    pub unsafe fn store(self, starts: [Ptr<f32>; 4], offset: usize, count: usize) {
        for i in 0..4 {
            // SAFETY: the caller's promise.
            unsafe { self.1[i].store_up_to(starts[i].add(offset), count) };
        }
    }

    #[inline(always)]
    pub fn of(self, value: f32) -> Self {
        Four(self.0, [Vector::splat(self.0, value); 4])
    }

    #[inline(always)]
    pub fn mul_add(self, factor: Self, addend: Self) -> Self {
        four!(self, |i| self.1[i].mul_add(factor.1[i], addend.1[i]))
    }

    /// Keeps NaN.
    #[inline(always)]
    pub fn clamp(self, low: f32, high: f32) -> Self {
        four!(self, |i| self.1[i].clamp(self.of(low).1[i], self.of(high).1[i]))
    }

    #[inline(always)]
    pub fn if_positive(self, then: Self, otherwise: Self) -> Self {
        four!(self, |i| self.1[i].if_positive(then.1[i], otherwise.1[i]))
    }

    /// `coefficients[0] + coefficients[1] * self + ..`
    #[inline(always)]
    pub fn polynomial<const N: usize>(self, coefficients: [f32; N]) -> Self {
        let mut sum = self.of(coefficients[N - 1]);
        for k in (0..N - 1).rev() {
            sum = sum.mul_add(self, self.of(coefficients[k]));
        }
        sum
    }

    /// The same in a loop that stays one. Unrolled, the compiler would finish each vector before it
    /// starts the next, and the processor would wait for each result.
    #[inline(always)]
    pub fn long_polynomial(self, coefficients: &[f32]) -> Self {
        let (&highest, others) = coefficients.split_last().expect("there are some");
        let mut sum = self.of(highest);
        for &coefficient in std::hint::black_box(others).iter().rev() {
            sum = sum.mul_add(self, self.of(coefficient));
        }
        sum
    }

    #[inline(always)]
    pub fn sigmoid(self) -> Self {
        self.of(1.0) / (self.of(1.0) + self.exp_times(-1.0))
    }

    /// `2ⁿ`, where this is `n + ROUNDER`. It is 0 for -127, and infinite for 128.
    #[inline(always)]
    pub fn power_of_two(self) -> Self {
        four!(self, |i| self.1[i].low_bits_as_exponent())
    }

    /// `exp(sign * self)`, which has no subnormal results. The coefficients minimise the largest
    /// error.
    #[inline(always)]
    pub fn exp_times(self, sign: f32) -> Self {
        let x = if sign > 0.0 { self.clamp(-88.0, 89.0) } else { self.clamp(-89.0, 88.0) };
        let shifted = x.mul_add(self.of(sign * LOG2_E), self.of(ROUNDER));
        let n = shifted - self.of(ROUNDER);
        // Without a fused multiply-add, only a factor with few bits gives an exact product.
        let leading = if S::FUSED { LN_2 } else { 355.0 / 512.0 };
        let rest = (std::f64::consts::LN_2 - f64::from(leading)) as f32;
        let r = n.mul_add(self.of(-sign * rest), n.mul_add(self.of(-sign * leading), x));
        let terms =
            [1.0, sign * 0.9999997, 0.4999915, sign * 0.16667636, 0.04189793, sign * 0.008290316];
        r.polynomial(terms) * shifted.power_of_two()
    }
}
