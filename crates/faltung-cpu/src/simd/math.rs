//! Functions of real numbers.
//!
//! Those of `f32` that networks use most are polynomials without branches or calls, so that loops
//! over them vectorise. They take the instruction set, to fuse multiplications with additions
//! where it can.

use std::ops::{Add, Div, Mul, Neg, Sub};

use super::{Number, Simd};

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
    fn exp<S: Simd>(self, simd: S) -> Self;
    fn expm1<S: Simd>(self, simd: S) -> Self;
    fn log<S: Simd>(self, simd: S) -> Self;
    fn log1p<S: Simd>(self, simd: S) -> Self;
    fn sin(self) -> Self;
    fn cos(self) -> Self;
    fn tan(self) -> Self;
    fn atan(self) -> Self;
    fn tanh<S: Simd>(self, simd: S) -> Self;
    fn erf<S: Simd>(self, simd: S) -> Self;
    /// `1 - erf(x)` for an `x` that is not negative, given the `bell` `exp(-x²)`.
    fn erfc<S: Simd>(self, simd: S, bell: Self) -> Self;
    fn pow(self, exponent: Self) -> Self;
    fn fmod(self, divisor: Self) -> Self;
}

macro_rules! real {
    ($type:ident, |$simd:ident, $x:ident| $($name:ident($($more:ident)?) = $formula:expr;)*) => {
        impl Real for $type {
            real!(@std $type: abs abs, floor floor, trunc trunc, round round_ties_even, sqrt sqrt,
                sin sin, cos cos, tan tan, atan atan);

            $(
                #[inline(always)]
                fn $name<S: Simd>(self, $simd: S $(, $more: Self)?) -> Self {
                    let $x = self;
                    $formula
                }
            )*

            fn pow(self, exponent: Self) -> Self {
                self.powf(exponent)
            }

            fn fmod(self, divisor: Self) -> Self {
                self % divisor
            }
        }
    };
    (@std $type:ident: $($name:ident $function:ident),*) => {$(
        #[inline(always)]
        fn $name(self) -> Self {
            $type::$function(self)
        }
    )*};
}

real! { f64, |_simd, x|
    exp() = f64::exp(x);
    expm1() = x.exp_m1();
    log() = x.ln();
    log1p() = x.ln_1p();
    tanh() = f64::tanh(x);
    erf() = libm::erf(x);
    erfc(_bell) = libm::erfc(x);
}
real! { f32, |_simd, x|
    exp() = exp::<S>(x);
    expm1() = expm1::<S>(x);
    log() = log::<S>(x);
    log1p() = log1p::<S>(x);
    tanh() = tanh::<S>(x);
    erf() = erf::<S>(x);
    erfc(bell) = erfc::<S>(x, bell);
}

/// `ln 2` in two parts. The first has so few bits that its small multiples are exact.
const LN_2: [f32; 2] = [355.0 / 512.0, (std::f64::consts::LN_2 - 355.0 / 512.0) as f32];
/// Adding this rounds a small number to an integer, and leaves that in the low bits.
const ROUNDER: f32 = (3 << 22) as f32;

/// `a * b + c`
#[inline(always)]
fn mul_add<S: Simd>(a: f32, b: f32, c: f32) -> f32 {
    if S::FUSED { a.mul_add(b, c) } else { a * b + c }
}

/// `coefficients[0] + coefficients[1] * x + ..`
#[inline(always)]
fn polynomial<S: Simd, const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[N - 1];
    for i in (0..N - 1).rev() {
        sum = mul_add::<S>(sum, x, coefficients[i]);
    }
    sum
}

#[inline(always)]
fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits((exponent.wrapping_add(127) << 23) as u32)
}

/// `eˣ = 2ⁿ eʳ` with `|r| <= ln 2 / 2`, and `eʳ` by its Taylor series.
#[inline(always)]
fn exp<S: Simd>(x: f32) -> f32 {
    let x = x.clamp(-104.0, 89.0);
    let shifted = mul_add::<S>(x, std::f32::consts::LOG2_E, ROUNDER);
    let n = shifted - ROUNDER;
    let r = mul_add::<S>(n, -LN_2[1], mul_add::<S>(n, -LN_2[0], x));
    let series = [1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0];
    let fraction = 1.0 + mul_add::<S>(r * r, polynomial::<S, _>(r, series), r);
    // Two factors reach the subnormal numbers and infinity, which one exponent field cannot.
    let n = shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32;
    fraction * power_of_two(n >> 1) * power_of_two(n - (n >> 1))
}

/// `ln x = n ln 2 + ln m` with `m` between `√½` and `√2`, and `ln m = 2 artanh((m - 1) / (m + 1))`.
#[inline(always)]
fn log<S: Simd>(x: f32) -> f32 {
    let subnormal = x < f32::MIN_POSITIVE;
    let bits = (x * if subnormal { power_of_two(23) } else { 1.0 }).to_bits();
    let n = bits.wrapping_sub(std::f32::consts::FRAC_1_SQRT_2.to_bits()) as i32 >> 23;
    let f = f32::from_bits(bits.wrapping_sub((n << 23) as u32)) - 1.0;
    let n = (n - if subnormal { 23 } else { 0 }) as f32;
    let s = f / (2.0 + f);
    let tail = s * s * polynomial::<S, _>(s * s, [2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0]);
    // 2s = f - sf, and f is exact.
    let finite = n * LN_2[0] + (f - (s * (f - tail) - n * LN_2[1]));
    let invalid = if x < 0.0 { f32::NAN } else { x };
    let special = if x == 0.0 { f32::NEG_INFINITY } else { invalid };
    if (x > 0.0) & (x < f32::INFINITY) { finite } else { special }
}

#[inline(always)]
fn expm1<S: Simd>(x: f32) -> f32 {
    let near = small_tanh::<S>(x * 0.5);
    if x.abs() < 1.0 { (2.0 * near / (1.0 - near)).copysign(x) } else { exp::<S>(x) - 1.0 }
}

/// The last term makes up for the rounding of `1 + x`.
#[inline(always)]
fn log1p<S: Simd>(x: f32) -> f32 {
    let sum = 1.0 + x;
    log::<S>(sum) + if (sum > 0.0) & (sum < f32::INFINITY) { (x - (sum - 1.0)) / sum } else { 0.0 }
}

/// For `|x|` up to 0.625. The coefficients here and below minimise the relative error.
#[inline(always)]
fn small_tanh<S: Simd>(x: f32) -> f32 {
    let terms = [-0.33333328, 0.13332736, -0.05384581, 0.02097322, -0.0060621444];
    x + x * (x * x) * polynomial::<S, _>(x * x, terms)
}

#[inline(always)]
fn tanh<S: Simd>(x: f32) -> f32 {
    if x.abs() < 0.625 {
        small_tanh::<S>(x)
    } else {
        (1.0 - 2.0 / (exp::<S>(2.0 * x.abs()) + 1.0)).copysign(x)
    }
}

/// `erfc(x) exp(x²)` is nearly linear in `1 / (1 + x / 2)`.
#[inline(always)]
fn erfc<S: Simd>(x: f32, bell: f32) -> f32 {
    const TERMS: [f32; 9] = [
        0.28208622,
        0.2823789,
        0.2430777,
        0.20278965,
        -0.026867535,
        0.2784165,
        -0.48750356,
        0.28472072,
        -0.05909864,
    ];
    let t = 2.0 / (2.0 + x);
    bell * t * polynomial::<S, _>(t, TERMS)
}

#[inline(always)]
fn erf<S: Simd>(x: f32) -> f32 {
    let slope = std::f32::consts::FRAC_2_SQRT_PI;
    let terms = [slope, -0.37612525, 0.11282142, -0.026778933, 0.005011971, -0.0006090308];
    let near = x * polynomial::<S, _>(x * x, terms);
    if x.abs() < 0.9 { near } else { (1.0 - erfc::<S>(x.abs(), exp::<S>(-x * x))).copysign(x) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::{Isa, vectorize};

    /// The largest error, in units of the last place, over a million numbers of every magnitude.
    fn worst_error(ours: &dyn Fn(f32) -> f32, exact: fn(f64) -> f64) -> f64 {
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

    macro_rules! worst_error {
        ($name:ident) => {{
            let on = |isa| {
                let ours = |x: f32| vectorize!(isa, |simd| Real::$name(x, simd));
                worst_error(&ours, |x| Real::$name(x, crate::simd::PORTABLE))
            };
            Isa::available().map(on).fold(0.0, f64::max)
        }};
    }

    #[test]
    fn single_precision_is_within_a_few_units_of_the_last_place() {
        assert!(worst_error!(exp) < 2.0);
        assert!(worst_error!(log) < 2.0);
        assert!(worst_error!(log1p) < 2.0);
        assert!(worst_error!(tanh) < 2.0);
        assert!(worst_error!(expm1) < 4.0);
        assert!(worst_error!(erf) < 4.0);
    }
}
