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
    /// A faster `exp` for a number that is not positive. A result below 2⁻¹²⁵ may be zero.
    fn decay<S: Simd>(self, simd: S) -> Self;
    fn expm1<S: Simd>(self, simd: S) -> Self;
    fn log<S: Simd>(self, simd: S) -> Self;
    fn log1p<S: Simd>(self, simd: S) -> Self;
    /// This and the next two take angles up to [`MAX_ANGLE`].
    fn sin<S: Simd>(self, simd: S) -> Self;
    fn cos<S: Simd>(self, simd: S) -> Self;
    fn tan<S: Simd>(self, simd: S) -> Self;
    fn atan<S: Simd>(self, simd: S) -> Self;
    fn tanh<S: Simd>(self, simd: S) -> Self;
    fn erf<S: Simd>(self, simd: S) -> Self;
    /// `1 - erf(x)` for an `x` that is not negative, given the `bell` `exp(-x²)`.
    fn erfc<S: Simd>(self, simd: S, bell: Self) -> Self;
    fn pow<S: Simd>(self, simd: S, exponent: Self) -> Self;
    /// For a finite divisor, and a quotient below [`MAX_QUOTIENT`].
    fn fmod<S: Simd>(self, simd: S, divisor: Self) -> Self;
    /// `self * factor + addend`, rounded once.
    fn fused(self, factor: Self, addend: Self) -> Self;
}

pub(super) const MAX_ANGLE: f64 = (1 << 20) as f64;
pub(super) const MAX_QUOTIENT: f64 = (1 << 24) as f64;

macro_rules! real {
    ($type:ident, |$simd:ident, $x:ident| $($name:ident($($more:ident)?) = $formula:expr;)*) => {
        impl Real for $type {
            real!(@std $type: abs abs, floor floor, trunc trunc, round round_ties_even, sqrt sqrt);

            #[inline(always)]
            fn fused(self, factor: Self, addend: Self) -> Self {
                self.mul_add(factor, addend)
            }

            $(
                #[inline(always)]
                fn $name<S: Simd>(self, $simd: S $(, $more: Self)?) -> Self {
                    let $x = self;
                    $formula
                }
            )*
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
    decay() = f64::exp(x);
    expm1() = x.exp_m1();
    log() = x.ln();
    log1p() = x.ln_1p();
    sin() = f64::sin(x);
    cos() = f64::cos(x);
    tan() = f64::tan(x);
    atan() = f64::atan(x);
    pow(exponent) = x.powf(exponent);
    fmod(divisor) = x % divisor;
    tanh() = f64::tanh(x);
    erf() = libm::erf(x);
    erfc(_bell) = libm::erfc(x);
}
real! { f32, |_simd, x|
    exp() = exp::<S>(x);
    decay() = decay::<S>(x);
    expm1() = expm1::<S>(x);
    log() = log::<S>(x);
    log1p() = log1p::<S>(x);
    sin() = sin_cos::<S>(x).0;
    cos() = sin_cos::<S>(x).1;
    tan() = { let (sin, cos) = sin_cos::<S>(x); sin / cos };
    atan() = atan::<S>(x);
    pow(exponent) = pow::<S>(x, exponent);
    fmod(divisor) = fmod(x, divisor);
    tanh() = tanh::<S>(x);
    erf() = erf::<S>(x);
    erfc(bell) = erfc::<S>(x, bell);
}

/// `ln 2` in two parts. The first has so few bits that its small multiples are exact.
const LN_2: [f32; 2] = [355.0 / 512.0, (std::f64::consts::LN_2 - 355.0 / 512.0) as f32];
/// Adding this rounds a small number to an integer, and leaves that in the low bits.
const ROUNDER: f32 = (3 << 22) as f32;
/// The same for `f64`.
const WIDE_ROUNDER: f64 = (3u64 << 51) as f64;

/// `a * b + c`
#[inline(always)]
fn mul_add<S: Simd, T: Real>(a: T, b: T, c: T) -> T {
    if S::FUSED { a.fused(b, c) } else { a * b + c }
}

/// `coefficients[0] + coefficients[1] * x + ..`
#[inline(always)]
fn polynomial<S: Simd, T: Real, const N: usize>(x: T, coefficients: [T; N]) -> T {
    let mut sum = coefficients[N - 1];
    for i in (0..N - 1).rev() {
        sum = mul_add::<S, _>(sum, x, coefficients[i]);
    }
    sum
}

#[inline(always)]
fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits((exponent.wrapping_add(127) << 23) as u32)
}

/// `eʳ` and `n`, where `eˣ = 2ⁿ eʳ` with `|r| <= ln 2 / 2`, by the Taylor series.
#[inline(always)]
fn exp_in_parts<S: Simd>(x: f32) -> (f32, i32) {
    let shifted = mul_add::<S, _>(x, std::f32::consts::LOG2_E, ROUNDER);
    let n = shifted - ROUNDER;
    let r = mul_add::<S, _>(n, -LN_2[1], mul_add::<S, _>(n, -LN_2[0], x));
    // Pairs of terms make a shorter chain than Horner's rule, and the chain bounds the speed.
    let low = mul_add::<S, _>(r, 1.0 / 6.0, 1.0 / 2.0);
    let middle = mul_add::<S, _>(r, 1.0 / 120.0, 1.0 / 24.0);
    let high = mul_add::<S, _>(r, 1.0 / 5040.0, 1.0 / 720.0);
    let series = polynomial::<S, _, _>(r * r, [low, middle, high]);
    let fraction = 1.0 + mul_add::<S, _>(r * r, series, r);
    (fraction, shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32)
}

#[inline(always)]
fn exp<S: Simd>(x: f32) -> f32 {
    let (fraction, n) = exp_in_parts::<S>(x.clamp(-104.0, 89.0));
    // Two factors reach the subnormal numbers and infinity, which one exponent field cannot.
    fraction * power_of_two(n >> 1) * power_of_two(n - (n >> 1))
}

#[inline(always)]
fn decay<S: Simd>(x: f32) -> f32 {
    // At -88, `n` is -127, whose exponent field is that of zero.
    let (fraction, n) = exp_in_parts::<S>(if x < -88.0 { -88.0 } else { x });
    fraction * power_of_two(n)
}

/// `m - 1` and `n`, where a positive `x` is `2ⁿ m` with `m` between `√½` and `√2`.
#[inline(always)]
fn log_in_parts(x: f32) -> (f32, f32) {
    let subnormal = x < f32::MIN_POSITIVE;
    let bits = (x * if subnormal { power_of_two(23) } else { 1.0 }).to_bits();
    let n = bits.wrapping_sub(std::f32::consts::FRAC_1_SQRT_2.to_bits()) as i32 >> 23;
    let f = f32::from_bits(bits.wrapping_sub((n << 23) as u32)) - 1.0;
    (f, (n - if subnormal { 23 } else { 0 }) as f32)
}

/// `ln x = n ln 2 + ln m`, and `ln m = 2 artanh((m - 1) / (m + 1))`.
#[inline(always)]
fn log<S: Simd>(x: f32) -> f32 {
    let (f, n) = log_in_parts(x);
    let s = f / (2.0 + f);
    let tail = s * s * polynomial::<S, _, _>(s * s, [2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0]);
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

/// `|x|ʸ = 2^(y log₂|x|)`. The power magnifies the logarithm's error, so both are in `f64`.
#[inline(always)]
fn pow<S: Simd>(x: f32, y: f32) -> f32 {
    const ARTANH: [f64; 6] = [1.0, 1.0 / 3.0, 1.0 / 5.0, 1.0 / 7.0, 1.0 / 9.0, 1.0 / 11.0];
    const EXP: [f64; 9] = {
        let (mut terms, mut k) = ([1.0; 9], 1);
        while k < terms.len() {
            terms[k] = terms[k - 1] * std::f64::consts::LN_2 / k as f64;
            k += 1;
        }
        terms
    };
    let size = x.abs();
    let (f, n) = log_in_parts(size);
    let n = if size == 0.0 {
        f32::NEG_INFINITY
    } else if size < f32::INFINITY {
        n
    } else {
        size
    };
    let s = f64::from(f) / (2.0 + f64::from(f));
    let factor = s * (2.0 * std::f64::consts::LOG2_E);
    let log = mul_add::<S, _>(factor, polynomial::<S, _, _>(s * s, ARTANH), n.into());
    let exponent = (log * f64::from(y)).clamp(-160.0, 130.0);
    let shifted = exponent + WIDE_ROUNDER;
    let scale = f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52);
    let power = (polynomial::<S, _, _>(exponent - (shifted - WIDE_ROUNDER), EXP) * scale) as f32;

    let (is_whole, is_even) = (y.trunc() == y, (0.5 * y).trunc() * 2.0 == y);
    let power = if (y == 0.0) | (x == 1.0) | ((x == -1.0) & is_whole) { 1.0 } else { power };
    let power = if is_whole & !is_even { power.copysign(x) } else { power };
    if (x < 0.0) & (x > f32::NEG_INFINITY) & !is_whole { f32::NAN } else { power }
}

/// Every step is exact in `f64`, but the division, whose error is too small to matter.
#[inline(always)]
fn fmod(x: f32, divisor: f32) -> f32 {
    let (a, b) = (f64::from(x), f64::from(divisor));
    ((a - (a / b).trunc() * b) as f32).copysign(x)
}

/// `x = n π / 2 + r` with `|r| <= π / 4`, and Cephes's polynomials in `r`.
#[inline(always)]
fn sin_cos<S: Simd>(x: f32) -> (f32, f32) {
    /// `π / 2` in two parts. The first has 33 bits, so that its multiples are exact.
    const QUARTER: [f64; 2] = [1.5707963267341256, 6.077100506506192e-11];
    let shifted = mul_add::<S, _>(x.into(), std::f64::consts::FRAC_2_PI, WIDE_ROUNDER);
    let n = shifted - WIDE_ROUNDER;
    let r = mul_add::<S, _>(n, -QUARTER[1], mul_add::<S, _>(n, -QUARTER[0], x.into())) as f32;
    let odd = polynomial::<S, _, _>(r * r, [-0.16666655, 0.008332161, -0.00019515296]);
    let sin = mul_add::<S, _>(r * r * odd, r, r).copysign(r);
    let cos = polynomial::<S, _, _>(r * r, [1.0, -0.5, 0.041666646, -0.0013887316, 2.4433157e-5]);
    let quarters = shifted.to_bits() as u32;
    let (sin, cos) = if quarters & 1 == 0 { (sin, cos) } else { (cos, -sin) };
    let half_turn = (quarters & 2) << 30;
    (f32::from_bits(sin.to_bits() ^ half_turn), f32::from_bits(cos.to_bits() ^ half_turn))
}

/// The angle from the nearest multiple of `π / 4`, by Cephes's polynomial.
#[inline(always)]
fn atan<S: Simd>(x: f32) -> f32 {
    use std::f32::consts::{FRAC_PI_2, FRAC_PI_4, SQRT_2};
    let size = x.abs();
    let (start, rise, run) =
        if size > SQRT_2 - 1.0 { (FRAC_PI_4, size - 1.0, size + 1.0) } else { (0.0, size, 1.0) };
    let (start, rise, run) =
        if size > SQRT_2 + 1.0 { (FRAC_PI_2, -1.0, size) } else { (start, rise, run) };
    let t = rise / run;
    let odd = polynomial::<S, _, _>(t * t, [-0.3333295, 0.19977711, -0.13877685, 0.080537446]);
    (start + mul_add::<S, _>(t * t * odd, t, t)).copysign(x)
}

/// For `|x|` up to 0.625. The coefficients here and below minimise the relative error.
#[inline(always)]
fn small_tanh<S: Simd>(x: f32) -> f32 {
    let terms = [-0.33333328, 0.13332736, -0.05384581, 0.02097322, -0.0060621444];
    x + x * (x * x) * polynomial::<S, _, _>(x * x, terms)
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
    bell * t * polynomial::<S, _, _>(t, TERMS)
}

#[inline(always)]
fn erf<S: Simd>(x: f32) -> f32 {
    let slope = std::f32::consts::FRAC_2_SQRT_PI;
    let terms = [slope, -0.37612525, 0.11282142, -0.026778933, 0.005011971, -0.0006090308];
    let near = x * polynomial::<S, _, _>(x * x, terms);
    if x.abs() < 0.9 { near } else { (1.0 - erfc::<S>(x.abs(), exp::<S>(-x * x))).copysign(x) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::{Isa, vectorize};

    /// The largest error, in units of the last place, over a million numbers of every magnitude.
    fn worst_error(
        ours: &dyn Fn(f32) -> f32,
        takes: fn(f32) -> bool,
        exact: fn(f64) -> f64,
    ) -> f64 {
        let special = [0.0, -0.0, 1.0, -1.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
        let numbers = (0..=u32::MAX).step_by(4093).map(f32::from_bits).chain(special);
        let errors = numbers.filter(|&x| takes(x)).map(|x| {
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
        ($name:ident) => {
            worst_error!($name, |_| true)
        };
        ($name:ident, $takes:expr) => {{
            let on = |isa| {
                let ours = |x: f32| vectorize!(isa, |simd| Real::$name(x, simd));
                worst_error(&ours, $takes, |x| Real::$name(x, crate::simd::PORTABLE))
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
        assert!(worst_error!(atan) < 4.0);
        let is_angle = |x: f32| f64::from(x.abs()) <= MAX_ANGLE;
        assert!(worst_error!(sin, is_angle) < 2.0);
        assert!(worst_error!(cos, is_angle) < 2.0);
        assert!(worst_error!(tan, is_angle) < 4.0);
        assert!(worst_error!(decay, |x: f32| (-86.0..=0.0).contains(&x) || x < -104.0) < 2.0);
    }
}
