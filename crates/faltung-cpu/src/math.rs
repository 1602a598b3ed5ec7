//! Functions of real numbers.
//!
//! Those of `f32` are polynomials without branches or calls, so that loops over them vectorise.
//! They use no fused multiply-add, and so give the same bits on every instruction set.

use std::ops::{Add, Div, Mul, Neg, Sub};

use crate::number::Number;

pub(crate) trait Real:
    Number
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    fn sqrt(self) -> Self;
    fn exp(self) -> Self;
    fn log(self) -> Self;
}

macro_rules! functions {
    ($($name:ident = $function:expr),*) => {$(
        #[inline(always)]
        fn $name(self) -> Self {
            $function(self)
        }
    )*};
}

impl Real for f64 {
    functions!(sqrt = f64::sqrt, exp = f64::exp, log = f64::ln);
}

impl Real for f32 {
    functions!(sqrt = f32::sqrt, exp = exp, log = log);
}

/// `ln 2` in two parts. The first has so few bits that its small multiples are exact.
const LN_2: [f32; 2] = [355.0 / 512.0, (std::f64::consts::LN_2 - 355.0 / 512.0) as f32];
/// Adding this rounds a small number to an integer, and leaves that in the low bits.
const ROUNDER: f32 = (3 << 22) as f32;

/// `coefficients[0] + coefficients[1] * x + ..`
#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[N - 1];
    for i in (0..N - 1).rev() {
        sum = sum * x + coefficients[i];
    }
    sum
}

#[inline(always)]
fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits((exponent.wrapping_add(127) << 23) as u32)
}

/// `eˣ = 2ⁿ eʳ` with `|r| <= ln 2 / 2`, and `eʳ` by its Taylor series.
#[inline(always)]
fn exp(x: f32) -> f32 {
    let x = x.clamp(-104.0, 89.0);
    let shifted = x * std::f32::consts::LOG2_E + ROUNDER;
    let n = shifted - ROUNDER;
    let r = x - n * LN_2[0] - n * LN_2[1];
    let series = [1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0];
    let fraction = 1.0 + (r + r * r * polynomial(r, series));
    // Two factors reach the subnormal numbers and infinity, which one exponent field cannot.
    let n = shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32;
    fraction * power_of_two(n >> 1) * power_of_two(n - (n >> 1))
}

/// `ln x = n ln 2 + ln m` with `m` between `√½` and `√2`, and `ln m = 2 artanh((m - 1) / (m + 1))`.
#[inline(always)]
fn log(x: f32) -> f32 {
    let subnormal = x < f32::MIN_POSITIVE;
    let bits = (x * if subnormal { power_of_two(23) } else { 1.0 }).to_bits();
    let n = bits.wrapping_sub(std::f32::consts::FRAC_1_SQRT_2.to_bits()) as i32 >> 23;
    let f = f32::from_bits(bits.wrapping_sub((n << 23) as u32)) - 1.0;
    let n = (n - if subnormal { 23 } else { 0 }) as f32;
    let s = f / (2.0 + f);
    let tail = s * s * polynomial(s * s, [2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0]);
    // 2s = f - sf, and f is exact.
    let finite = n * LN_2[0] + (f - (s * (f - tail) - n * LN_2[1]));
    let special = if x == 0.0 {
        f32::NEG_INFINITY
    } else if x < 0.0 {
        f32::NAN
    } else {
        x
    };
    if (x > 0.0) & (x < f32::INFINITY) { finite } else { special }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The largest error, in units of the last place, over a million numbers of every magnitude.
    fn worst_error(ours: fn(f32) -> f32, exact: fn(f64) -> f64) -> f64 {
        let special = [0.0, -0.0, 1.0, -1.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
        let errors = (0..=u32::MAX).step_by(4093).map(f32::from_bits).chain(special).map(|x| {
            let (got, want) = (ours(x), exact(x.into()));
            let rounded = want as f32;
            if !rounded.is_finite() || got.is_nan() {
                assert!(got == rounded || (got.is_nan() && want.is_nan()), "{x}: {got}, {want}");
                return 0.0;
            }
            (f64::from(got) - want).abs() / f64::from(rounded.abs().next_up() - rounded.abs())
        });
        errors.fold(0.0, f64::max)
    }

    #[test]
    fn single_precision_is_within_two_units_of_the_last_place() {
        assert!(worst_error(Real::exp, Real::exp) < 2.0);
        assert!(worst_error(Real::log, Real::log) < 2.0);
    }
}
