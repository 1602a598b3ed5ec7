//! The formula of each elementwise operation.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
use std::mem::MaybeUninit;

use faltung_core::{Map, Result, ensure};

use super::math::{MAX_ANGLE, MAX_QUOTIENT, Real};
use super::{
    Activation, Flag, Isa, Number, Ptr, Simd, Slope, Stored, is_f32, vectorize, vectorize_streaming,
};

pub(crate) const MAX_OPERANDS: usize = 5;

type Operands<'a, T> = [&'a [T]; MAX_OPERANDS];
type Results<T> = [MaybeUninit<T>];

pub(crate) trait Apply: Stored {
    /// Fills `results` with `op` of the operands, which are as long.
    fn apply(
        isa: Isa,
        op: Map,
        operands: &Operands<Self>,
        results: &mut Results<Self>,
    ) -> Result<()>;
}

/// Turns each row into a loop that the compiler vectorises. Is `false` if no row matches.
macro_rules! table {
    ($op:ident, $operands:ident, $results:ident; $($row:pat => |$($x:ident),+| $formula:expr,)*)
        => {
        match $op {
            $($row => {
                let &[$($x,)+ ..] = $operands;
                $(let $x = &$x[..$results.len()];)+
                for i in 0..$results.len() {
                    $(let $x = $x[i];)+
                    $results[i].write($formula);
                }
                true
            })*
            _ => false,
        }
    };
}

#[inline(always)]
fn flag<T: Number>(condition: bool) -> T {
    if condition { T::ONE } else { T::ZERO }
}

#[inline(always)]
fn on_numbers<T: Number>(op: Map, operands: &Operands<T>, results: &mut Results<T>) -> bool {
    table! { op, operands, results;
        Map::Relu => |a| if a < T::ZERO { T::ZERO } else { a },
        Map::Relu6 => |a| if a < T::ZERO { T::ZERO }
            else if a > T::narrow(6.0) { T::narrow(6.0) } else { a },
        Map::Sign => |a| flag::<T>(a > T::ZERO).minus(flag(a < T::ZERO)),
        Map::Add => |a, b| a.plus(b),
        Map::AddScaled(factor) => |a, b| a.plus(T::narrow(factor).times(b)),
        Map::Sub => |a, b| a.minus(b),
        Map::Mul => |a, b| a.times(b),
        Map::Maximum => |a, b| a.maximum(b),
        Map::Minimum => |a, b| a.minimum(b),
        Map::Clamp => |a, b, c| a.maximum(b).minimum(c),
        Map::Eq => |a, b| flag(a == b),
        Map::Ne => |a, b| flag(a != b),
        Map::Lt => |a, b| flag(a < b),
        Map::Le => |a, b| flag(a <= b),
        Map::Where => |a, b, c| if a != T::ZERO { b } else { c },
    }
}

#[inline(always)]
fn on_reals<T: Real>(op: Map, operands: &Operands<T>, results: &mut Results<T>) -> bool {
    let (of, zero, one) = (T::narrow::<f64>, T::ZERO, T::ONE);
    table! { op, operands, results;
        Map::Neg => |a| -a,
        Map::Abs => |a| a.abs(),
        Map::Sqrt => |a| a.sqrt(),
        Map::Rsqrt => |a| one / a.sqrt(),
        Map::Floor => |a| a.floor(),
        Map::Ceil => |a| -(-a).floor(),
        Map::Round => |a| a.round(),
        Map::Prelu => |a, b| if a > zero { a } else { a * b },
        Map::Div => |a, b| a / b,
        Map::TruncDiv => |a, b| (a / b).trunc(),
        Map::NanToNum => |a, b, c, d| if a.is_nan() { b }
            else if a == T::HIGHEST { c } else if a == T::LOWEST { d } else { a },
        Map::MulScaled(factor) => |a, b| a * b * of(factor),
        Map::MulAdd => |a, b, c| a * b + c,
        Map::MulAddMulAdd => |a, b, c, d, e| a * b + (c * d + e),
        Map::TanhGrad => |a, b| a * (one - b * b),
        Map::SigmoidGrad => |a, b| a * (one - b) * b,
    }
}

/// These are bound by arithmetic, so they gain from the widest vectors.
#[inline(always)]
fn transcendental<T: Real>(
    simd: impl Simd,
    op: Map,
    operands: &Operands<T>,
    results: &mut Results<T>,
) -> bool {
    let &[a, b, ..] = operands;
    match op {
        Map::Pow if common_power(operands, results) => true,
        _ if !is_within_range(op, a, b) => false,
        _ => table! { op, operands, results;
            Map::Sin => |a| a.sin(simd),
            Map::Cos => |a| a.cos(simd),
            Map::Tan => |a| a.tan(simd),
            Map::Atan => |a| a.atan(simd),
            Map::Pow => |a, b| a.pow(simd, b),
            Map::Fmod => |a, b| a.fmod(simd, b),
            Map::Remainder => |a, b| with_sign_of(a.fmod(simd, b), b),
            Map::FloorDiv => |a, b| floor_div(a, b, a.fmod(simd, b)),
            Map::Exp => |a| a.exp(simd),
            Map::Expm1 => |a| a.expm1(simd),
            Map::Log => |a| a.log(simd),
            Map::Log1p => |a| a.log1p(simd),
            Map::Tanh => |a| a.tanh(simd),
            Map::Erf => |a| a.erf(simd),
            Map::Elu(alpha) => |a| if a <= T::ZERO { T::narrow(alpha) * a.expm1(simd) } else { a },
        },
    }
}

/// The [activations](Activation) and their [slopes](Slope) that `f32` has kernels for.
fn activations<T: Real>(op: Map, operands: &Operands<T>, results: &mut Results<T>) -> bool {
    let (simd, of, zero, x) = (super::PORTABLE, T::narrow::<f64>, T::ZERO, operands[0]);
    let ramp = |a: T| (a + of(3.0)).maximum(zero).minimum(of(6.0));
    if op == Map::Gelu {
        return with_normal(simd, [x, x], results, |_, x, (cdf, _)| x * cdf);
    }
    if op == Map::GeluGrad {
        let formula = |grad, x, (cdf, pdf)| grad * (cdf + x * pdf);
        return with_normal(simd, [x, operands[1]], results, formula);
    }
    table! { op, operands, results;
        Map::LeakyRelu(slope) => |a| if a > zero { a } else { of(slope) * a },
        Map::Hardsigmoid => |a| ramp(a) / of(6.0),
        Map::Hardswish => |a| a * ramp(a) / of(6.0),
        Map::Sigmoid => |a| sigmoid(simd, a),
        Map::Silu => |a| a * sigmoid(simd, a),
        Map::GeluTanh => |a| a * sigmoid(simd, gelu_argument(a).0),
        Map::Mish => |a| a * a.exp(simd).log1p(simd).tanh(simd),
        Map::LeakyReluGrad(slope) => |a, b| if b > zero { a } else { of(slope) * a },
        Map::ReluGrad => |a, b| if b <= zero { zero } else { a },
        Map::Relu6Grad => |a, b| if (b <= zero) | (b >= of(6.0)) { zero } else { a },
        Map::HardswishGrad => |a, b| if b <= of(-3.0) { zero }
            else if b < of(3.0) { a * (b / of(3.0) + of(0.5)) } else { a },
        Map::GeluTanhGrad => |a, b| a * gate_slope(simd, b, gelu_argument(b)),
        Map::SiluGrad => |a, b| a * gate_slope(simd, b, (b, T::ONE)),
    }
}

/// The powers, if all have one exponent for which there is a short formula.
#[inline(always)]
fn common_power<T: Real>(operands: &Operands<T>, results: &mut Results<T>) -> bool {
    let &[first, ..] = operands[1] else { return false };
    let exponent = first.to_f64();
    all_pairs(operands[1], operands[1], |b, _| b == first)
        && table! { exponent, operands, results;
            1.0 => |a| a,
            2.0 => |a| a * a,
            3.0 => |a| a * a * a,
            -1.0 => |a| T::ONE / a,
            0.5 => |a| if a == T::LOWEST { T::HIGHEST } else { a.sqrt().abs() },
            -0.5 => |a| if a == T::LOWEST { T::ZERO } else { T::ONE / a.sqrt().abs() },
        }
}

/// Whether the vectorised form of `op` takes all these operands.
#[inline(always)]
fn is_within_range<T: Real>(op: Map, a: &[T], b: &[T]) -> bool {
    match op {
        Map::Sin | Map::Cos | Map::Tan => all_pairs(a, a, |a, _| a.abs() <= T::narrow(MAX_ANGLE)),
        Map::Fmod | Map::Remainder | Map::FloorDiv => all_pairs(a, b, |a, b| {
            (a.abs() < T::narrow(MAX_QUOTIENT) * b.abs()) & (b.abs() < T::HIGHEST)
        }),
        _ => true,
    }
}

/// Unlike `Iterator::all`, this does not stop early, and so vectorises.
#[inline(always)]
fn all_pairs<T: Copy>(a: &[T], b: &[T], holds: impl Fn(T, T) -> bool) -> bool {
    let mut all = true;
    for (&a, &b) in a.iter().zip(b) {
        all &= holds(a, b);
    }
    all
}

/// These call the system's library for each element, so they are compiled only once.
fn beyond_range<T: Real>(op: Map, operands: &Operands<T>, results: &mut Results<T>) -> bool {
    let fmod = |a: T, b: T| T::narrow(a.to_f64() % b.to_f64());
    table! { op, operands, results;
        Map::Sin => |a| T::narrow(f64::sin(a.to_f64())),
        Map::Cos => |a| T::narrow(f64::cos(a.to_f64())),
        Map::Tan => |a| T::narrow(f64::tan(a.to_f64())),
        Map::Fmod => |a, b| fmod(a, b),
        Map::Remainder => |a, b| with_sign_of(fmod(a, b), b),
        Map::FloorDiv => |a, b| floor_div(a, b, fmod(a, b)),
    }
}

/// No divisor is zero.
#[inline(always)]
fn on_integers(op: Map, operands: &Operands<i64>, results: &mut Results<i64>) -> bool {
    table! { op, operands, results;
        Map::Neg => |a| a.wrapping_neg(),
        Map::Abs => |a| a.wrapping_abs(),
        Map::Pow => |a, b| power(a, b),
        Map::BitAnd => |a, b| a & b,
        Map::BitOr => |a, b| a | b,
        Map::BitXor => |a, b| a ^ b,
        Map::ShiftLeft => |a, b| if (0..64).contains(&b) { a << b } else { 0 },
        Map::ShiftRight => |a, b| a >> (b as u64).min(63),
        Map::Fmod => |a, b| a.wrapping_rem(b),
        Map::Remainder => |a, b| with_sign_of(a.wrapping_rem(b), b),
        Map::TruncDiv => |a, b| a.wrapping_div(b),
        Map::FloorDiv
            => |a, b| a.wrapping_div(b) - i64::from(a.wrapping_rem(b) != 0 && (a < 0) != (b < 0)),
    }
}

#[inline(always)]
fn sigmoid<T: Real>(simd: impl Simd, x: T) -> T {
    T::ONE / (T::ONE + (-x).exp(simd))
}

/// Writes `formula` of `a`, `x`, and the standard normal distribution's function and density at
/// `x`. Two short loops are faster than a long one, since the processor overlaps more iterations.
#[inline(always)]
fn with_normal<T: Real>(
    simd: impl Simd,
    [a, x]: [&[T]; 2],
    results: &mut Results<T>,
    formula: impl Fn(T, T, (T, T)) -> T,
) -> bool {
    let (a, x) = (&a[..results.len()], &x[..results.len()]);
    for (bell, &x) in results.iter_mut().zip(x) {
        bell.write((T::narrow(-0.5) * x * x).exp(simd));
    }
    // SAFETY: all were just written.
    for ((result, &a), &x) in unsafe { results.assume_init_mut() }.iter_mut().zip(a).zip(x) {
        let tail = T::narrow(0.5) * (x.abs() * T::narrow(FRAC_1_SQRT_2)).erfc(simd, *result);
        let density = *result * T::narrow(FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0);
        *result = formula(a, x, (if x < T::ZERO { tail } else { T::ONE - tail }, density));
    }
    true
}

/// The argument of the sigmoid that stands in for the normal distribution, and its slope.
#[inline(always)]
fn gelu_argument<T: Real>(x: T) -> (T, T) {
    let scale = T::narrow(2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2);
    let cubic = T::narrow(0.044715) * x * x;
    (scale * x * (T::ONE + cubic), scale * (T::ONE + T::narrow(3.0) * cubic))
}

/// The slope of `x sigmoid(argument)`, from the argument and its slope.
#[inline(always)]
fn gate_slope<T: Real>(simd: impl Simd, x: T, (argument, slope): (T, T)) -> T {
    let gate = sigmoid(simd, argument);
    gate * (T::ONE + x * (T::ONE - gate) * slope)
}

/// The remainder of a division that rounds down, from that of one that rounds toward zero.
#[inline(always)]
fn with_sign_of<T: Number>(remainder: T, divisor: T) -> T {
    if opposes(remainder, divisor) { remainder.plus(divisor) } else { remainder }
}

/// Whether a remainder is not zero, and its sign is not the divisor's.
#[inline(always)]
fn opposes<T: Number>(remainder: T, divisor: T) -> bool {
    remainder != T::ZERO && (remainder < T::ZERO) != (divisor < T::ZERO)
}

/// Agrees with the remainder even where `a / b` rounds up to a whole number.
#[inline(always)]
fn floor_div<T: Real>(a: T, b: T, remainder: T) -> T {
    let below = opposes(remainder, b);
    if b == T::ZERO { a / b } else { ((a - remainder) / b - flag(below)).round() }
}

/// A negative exponent rounds toward zero.
fn power(base: i64, exponent: i64) -> i64 {
    if exponent < 0 && base.unsigned_abs() != 1 {
        return 0;
    }
    let (exponent, mut result) = (exponent.unsigned_abs(), 1i64);
    for bit in (0..64 - exponent.leading_zeros()).rev() {
        let factor = if exponent >> bit & 1 == 1 { base } else { 1 };
        result = result.wrapping_mul(result).wrapping_mul(factor);
    }
    result
}

impl Apply for i64 {
    fn apply(
        isa: Isa,
        op: Map,
        operands: &Operands<i64>,
        results: &mut Results<i64>,
    ) -> Result<()> {
        let divides = matches!(op, Map::Fmod | Map::Remainder | Map::TruncDiv | Map::FloorDiv);
        ensure!(!(divides && operands[1].contains(&0)), Argument, "an integer is divided by zero");
        let is_done = vectorize_streaming!(isa, |_| on_numbers(op, operands, results)
            || on_integers(op, operands, results));
        ensure!(is_done, Unsupported, "{op:?} is not defined on i64");
        Ok(())
    }
}

impl Flag {
    /// Whether `op` runs on `bool`s as they are, and not as `i64`.
    pub fn takes(op: Map) -> bool {
        use Map::*;
        matches!(op, BitAnd | Minimum | BitOr | Maximum | BitXor | Ne | Eq)
    }
}

impl Apply for Flag {
    fn apply(
        _: Isa,
        op: Map,
        operands: &Operands<Flag>,
        results: &mut Results<Flag>,
    ) -> Result<()> {
        let is_done = table! { op, operands, results;
            Map::BitAnd | Map::Minimum => |a, b| Flag::narrow(a.widen() & b.widen()),
            Map::BitOr | Map::Maximum => |a, b| Flag::narrow(a.widen() | b.widen()),
            Map::BitXor | Map::Ne => |a, b| Flag::narrow(a.widen() ^ b.widen()),
            Map::Eq => |a, b| Flag::narrow(a.widen() ^ b.widen() ^ 1),
        };
        ensure!(is_done, Unsupported, "{op:?} is not defined on bool");
        Ok(())
    }
}

impl<T: Real> Apply for T {
    fn apply(isa: Isa, op: Map, operands: &Operands<T>, results: &mut Results<T>) -> Result<()> {
        if let Some(activation) = Activation::new(op).filter(|_| is_f32::<T>()) {
            let len = results.len();
            let [to, from] =
                [results.as_mut_ptr().cast_const().cast(), operands[0][..len].as_ptr()];
            let [to, from] = [to, from].map(|start| Ptr::new(start, len).cast());
            // SAFETY: `T` is `f32`, and the two slices have `len` elements.
            unsafe { activation.apply_flat(isa, to, from, len) };
            return Ok(());
        }
        if let Some(slope) = Slope::new(op).filter(|_| is_f32::<T>()) {
            let len = results.len();
            let to = results.as_mut_ptr().cast_const().cast();
            let starts = [to, operands[0][..len].as_ptr(), operands[1][..len].as_ptr()];
            // SAFETY: `T` is `f32`, and the three slices have `len` elements.
            unsafe { slope.apply_flat(isa, starts.map(|start| Ptr::new(start, len).cast()), len) };
            return Ok(());
        }
        let is_done = vectorize_streaming!(isa, T, |_| on_numbers(op, operands, results)
            || on_reals(op, operands, results))
            || vectorize!(isa, T, |simd| transcendental(simd, op, operands, results))
            || (const { !is_f32::<T>() } && activations(op, operands, results))
            || beyond_range(op, operands, results);
        ensure!(is_done, Unsupported, "{op:?} is not defined on {}", T::DTYPE);
        Ok(())
    }
}
