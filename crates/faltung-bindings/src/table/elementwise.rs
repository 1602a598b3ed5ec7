use faltung::{DType, Tensor};

use super::{choice, invalid};
use crate::operation::table;
use crate::value::Operand;

table! {
    Pointwise [Top, Method] {
        /// `input + alpha * other`
        add(input: Operand, other: Operand, alpha: f64 = 1)
            => if alpha == 1.0 { input.0.add(other) } else { input.0.add_scaled(other, alpha) };
        /// `input - alpha * other`
        sub(input: Operand, other: Operand, alpha: f64 = 1)
            => if is_plain(alpha, &input.0, &other) { input.0.sub(other) }
                else { input.0.add_scaled(other, -alpha) };
        /// `input * other`
        mul(input: Operand, other: Operand) => input.0.mul(other);
        /// `input / other`, in floats unless the quotient is rounded.
        div(input: Operand, other: Operand, rounding_mode: Option<&str> = None)
            => match rounding_mode {
            None => input.0.div(other),
            Some(mode) if choice("rounding_mode", mode, &[("floor", true), ("trunc", false)])?
                => input.0.div_floor(other),
            Some(_) => input.0.div_trunc(other),
        };
        /// `input // other`
        floor_divide(input: Operand, other: Operand) => input.0.div_floor(other);
        /// `input ** exponent`
        pow(input: Operand, exponent: Operand) => input.0.pow(exponent);
        /// What a division toward zero leaves over.
        fmod(input: &Tensor, other: Operand) => input.fmod(other);
        /// `input % other`
        remainder(input: Operand, other: Operand) => input.0.remainder(other);
        /// The larger of each pair, or NaN if either is.
        maximum(input: &Tensor, other: Operand) => input.maximum(other);
        /// The smaller of each pair, or NaN if either is.
        minimum(input: &Tensor, other: Operand) => input.minimum(other);
        /// Each element held between `min` and `max`.
        clamp(input: &Tensor, min: Option<Operand> = None, max: Option<Operand> = None)
            => match (min, max) {
            (Some(min), Some(max)) => input.clamp(min, max),
            (Some(min), None) => input.clamp_min(min),
            (None, Some(max)) => input.clamp_max(max),
            (None, None) => invalid("it needs a min or a max".into()),
        };
        /// Whether both of each pair are not zero.
        logical_and(input: &Tensor, other: &Tensor) => input.logical_and(other);
        /// Whether either of each pair is not zero.
        logical_or(input: &Tensor, other: &Tensor) => input.logical_or(other);
        /// Whether exactly one of each pair is not zero.
        logical_xor(input: &Tensor, other: &Tensor) => input.logical_xor(other);
        /// `input & other`
        bitwise_and(input: Operand, other: Operand) => input.0.bitwise_and(other);
        /// `input | other`
        bitwise_or(input: Operand, other: Operand) => input.0.bitwise_or(other);
        /// `input ^ other`
        bitwise_xor(input: Operand, other: Operand) => input.0.bitwise_xor(other);
        /// `input << other`
        bitwise_left_shift(input: Operand, other: Operand) => input.0.bitwise_left_shift(other);
        /// `input >> other`
        bitwise_right_shift(input: Operand, other: Operand) => input.0.bitwise_right_shift(other);
        /// `~input`
        bitwise_not(input: &Tensor) => input.bitwise_not();
        /// The tensor with `value` wherever `mask` holds.
        masked_fill(input: &Tensor, mask: &Tensor, value: Operand)
            => input.masked_fill(mask, value);
        /// Each element, with finite numbers for NaN and the infinities.
        nan_to_num(input: &Tensor, nan: Option<f64> = 0.0, posinf: Option<f64> = None,
            neginf: Option<f64> = None)
            => input.nan_to_num_with(nan.unwrap_or(0.0), posinf, neginf);
        /// Each element rounded to so many decimals, or to the even one of two.
        round(input: &Tensor, decimals: i64 = 0)
            => match 10f64.powf(decimals.unsigned_abs() as f64) {
            1.0 => input.round(),
            scale if decimals > 0 => input.mul(scale)?.round()?.div(scale),
            scale => input.div(scale)?.round()?.mul(scale),
        };
        /// The magnitude of each element.
        abs(input: &Tensor) => input.abs();
        /// The sign of each element.
        sign(input: &Tensor) => input.sign();
        /// Each element rounded down.
        floor(input: &Tensor) => input.floor();
        /// Each element rounded up.
        ceil(input: &Tensor) => input.ceil();
        /// `1 / sqrt(input)`
        rsqrt(input: &Tensor) => input.rsqrt();
        /// `1 / input`
        reciprocal(input: &Tensor) => input.reciprocal();
        /// `log(1 + input)`
        log1p(input: &Tensor) => input.log1p();
        /// `exp(input) - 1`
        expm1(input: &Tensor) => input.expm1();
        /// The sine of each element.
        sin(input: &Tensor) => input.sin();
        /// The cosine of each element.
        cos(input: &Tensor) => input.cos();
        /// The tangent of each element.
        tan(input: &Tensor) => input.tan();
        /// The arcsine of each element.
        asin(input: &Tensor) => input.asin();
        /// The arccosine of each element.
        acos(input: &Tensor) => input.acos();
        /// The arctangent of each element.
        atan(input: &Tensor) => input.atan();
        /// The hyperbolic sine of each element.
        sinh(input: &Tensor) => input.sinh();
        /// The hyperbolic cosine of each element.
        cosh(input: &Tensor) => input.cosh();
        /// The inverse hyperbolic sine of each element.
        asinh(input: &Tensor) => input.asinh();
        /// The inverse hyperbolic cosine of each element.
        acosh(input: &Tensor) => input.acosh();
        /// The inverse hyperbolic tangent of each element.
        atanh(input: &Tensor) => input.atanh();
        /// The error function of each element.
        erf(input: &Tensor) => input.erf();
        /// Whether each element is NaN.
        isnan(input: &Tensor) => input.isnan();
        /// Whether each element is neither infinite nor NaN.
        isfinite(input: &Tensor) => input.isfinite();
        /// Whether each element is zero.
        logical_not(input: &Tensor) => input.logical_not();
        /// `input == other`
        eq(input: &Tensor, other: Operand) => input.eq(other);
        /// `input != other`
        ne(input: &Tensor, other: Operand) => input.ne(other);
        /// `input < other`
        lt(input: &Tensor, other: Operand) => input.lt(other);
        /// `input <= other`
        le(input: &Tensor, other: Operand) => input.le(other);
        /// `input > other`
        gt(input: &Tensor, other: Operand) => input.gt(other);
        /// `input >= other`
        ge(input: &Tensor, other: Operand) => input.ge(other);
        /// Each element with the opposite sign.
        neg(input: &Tensor) => input.neg();
        /// The square of each element.
        square(input: &Tensor) => input.square();
        /// The square root of each element.
        sqrt(input: &Tensor) => input.sqrt();
        /// The exponential of each element.
        exp(input: &Tensor) => input.exp();
        /// The natural logarithm of each element.
        log(input: &Tensor) => input.log();
    }
    Pointwise [Top] {
        /// `input` where `condition` holds, and `other` elsewhere.
        r#where(condition: &Tensor, input: Operand, other: Operand)
            => input.0.where_or(condition, other);
    }
    Pointwise [Method] {
        /// This tensor where `condition` holds, and `other` elsewhere.
        r#where(input: &Tensor, condition: &Tensor, other: Operand)
            => input.where_or(condition, other);
    }
    InPlace [Method] {
        /// Adds `alpha * other`.
        add_(input: &Tensor, other: Operand, alpha: f64 = 1)
            => if alpha == 1.0 { input.add_(other) } else { input.add_scaled_(other, alpha) };
        /// Subtracts `alpha * other`.
        sub_(input: &Tensor, other: Operand, alpha: f64 = 1)
            => if is_plain(alpha, input, &other) { input.sub_(other) }
                else { input.add_scaled_(other, -alpha) };
        /// Multiplies by `other`.
        mul_(input: &Tensor, other: Operand) => input.mul_(other);
        /// Divides by `other`.
        div_(input: &Tensor, other: Operand) => input.div_(other);
        /// Takes the elements of `src`.
        copy_(input: &Tensor, src: Operand, non_blocking: bool = false) => input.copy_(src);
        /// Sets every element to `value`.
        fill_(input: &Tensor, value: Operand) => input.copy_(value);
        /// Sets every element to zero.
        zero_(input: &Tensor) => input.copy_(0);
    }
    Track [Method] {
        /// Makes the tensor a leaf whose gradient is computed, or stops that.
        requires_grad_(input: &Tensor, requires_grad: bool = true) => ();
    }
}

/// Whether to use `sub`, and not `add_scaled`: if `alpha` is 1, or for `bool`s, which only `sub`
/// refuses.
fn is_plain(alpha: f64, input: &Tensor, other: &Operand) -> bool {
    alpha == 1.0 || [input, &other.0].iter().any(|operand| operand.dtype() == DType::Bool)
}
