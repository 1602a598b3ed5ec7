//! Functions of real numbers.
//!
//! Those of `f32` that networks use most are polynomials without branches or calls, so that loops
//! over them vectorise. They use no fused multiply-add, and so give the same bits on every
//! instruction set.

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
    fn abs(self) -> Self;
    fn floor(self) -> Self;
    fn trunc(self) -> Self;
    /// To the even one of two that are equally near.
    fn round(self) -> Self;
    fn sqrt(self) -> Self;
    fn exp(self) -> Self;
    fn expm1(self) -> Self;
    fn log(self) -> Self;
    fn log1p(self) -> Self;
    fn sin(self) -> Self;
    fn cos(self) -> Self;
    fn tan(self) -> Self;
    fn tanh(self) -> Self;
    fn erf(self) -> Self;
    /// `1 - erf(x)` and `exp(-x²)`, for an `x` that is not negative.
    fn erfc_and_bell(self) -> (Self, Self);
    fn pow(self, exponent: Self) -> Self;
    fn fmod(self, divisor: Self) -> Self;
}

macro_rules! real {
    ($type:ident: $erfc_and_bell:expr, $($name:ident = $function:expr),*) => {
        impl Real for $type {
            real!(@unary abs = $type::abs, floor = $type::floor, trunc = $type::trunc,
                round = $type::round_ties_even, sqrt = $type::sqrt, sin = $type::sin,
                    cos = $type::cos,
                tan = $type::tan, $($name = $function),*);

            #[inline(always)]
            fn erfc_and_bell(self) -> (Self, Self) {
                $erfc_and_bell(self)
            }

            fn pow(self, exponent: Self) -> Self {
                self.powf(exponent)
            }

            fn fmod(self, divisor: Self) -> Self {
                self % divisor
            }
        }
    };
    (@unary $($name:ident = $function:expr),*) => {$(
        #[inline(always)]
        fn $name(self) -> Self {
            $function(self)
        }
    )*};
}

real!(f64: |x: f64| (libm::erfc(x), (-x * x).exp()),
    exp = f64::exp, expm1 = f64::exp_m1, log = f64::ln, log1p = f64::ln_1p, tanh = f64::tanh,
        erf = libm::erf);
real!(f32: erfc_and_bell, exp = exp, expm1 = expm1, log = log, log1p = log1p, tanh = tanh,
    erf = erf);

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

#[inline(always)]
fn expm1(x: f32) -> f32 {
    let near = small_tanh(x * 0.5);
    if x.abs() < 1.0 { 2.0 * near / (1.0 - near) } else { exp(x) - 1.0 }
}

/// The last term makes up for the rounding of `1 + x`.
#[inline(always)]
fn log1p(x: f32) -> f32 {
    let sum = 1.0 + x;
    log(sum) + if (sum > 0.0) & (sum < f32::INFINITY) { (x - (sum - 1.0)) / sum } else { 0.0 }
}

/// For `|x|` up to 0.625. Like those below, the coefficients are fitted to the least relative
/// error.
#[inline(always)]
fn small_tanh(x: f32) -> f32 {
    x + x
        * (x * x)
        * polynomial(x * x, [-0.33333328, 0.13332736, -0.05384581, 0.02097322, -0.0060621444])
}

#[inline(always)]
fn tanh(x: f32) -> f32 {
    if x.abs() < 0.625 {
        small_tanh(x)
    } else {
        (1.0 - 2.0 / (exp(2.0 * x.abs()) + 1.0)).copysign(x)
    }
}

/// `erfc(x) exp(x²)` is nearly linear in `1 / (1 + x / 2)`.
#[inline(always)]
fn erfc_and_bell(x: f32) -> (f32, f32) {
    let (t, bell) = (1.0 / (1.0 + 0.5 * x), exp(-x * x));
    (
        bell * t
            * polynomial(
                t,
                [
                    0.28208622,
                    0.2823789,
                    0.2430777,
                    0.20278965,
                    -0.026867535,
                    0.2784165,
                    -0.48750356,
                    0.28472072,
                    -0.05909864,
                ],
            ),
        bell,
    )
}

#[inline(always)]
fn erf(x: f32) -> f32 {
    let near = x * polynomial(
        x * x,
        [
            std::f32::consts::FRAC_2_SQRT_PI,
            -0.37612525,
            0.11282142,
            -0.026778933,
            0.005011971,
            -0.0006090308,
        ],
    );
    if x.abs() < 0.9 { near } else { (1.0 - erfc_and_bell(x.abs()).0).copysign(x) }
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
    fn single_precision_is_within_a_few_units_of_the_last_place() {
        assert!(worst_error(Real::exp, Real::exp) < 2.0);
        assert!(worst_error(Real::log, Real::log) < 2.0);
        assert!(worst_error(Real::log1p, Real::log1p) < 2.0);
        assert!(worst_error(Real::tanh, Real::tanh) < 2.0);
        assert!(worst_error(Real::expm1, Real::expm1) < 4.0);
        assert!(worst_error(Real::erf, Real::erf) < 4.0);
    }
}
