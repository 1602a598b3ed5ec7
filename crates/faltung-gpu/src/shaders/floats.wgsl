// Arithmetic on floats. WGSL's own functions promise little for special or large arguments.

alias T = f32;

fn is_nan(a: T) -> bool { return float_is_nan(a); }
fn plus(a: T, b: T) -> T { return a + b; }
fn times(a: T, b: T) -> T { return a * b; }

fn to_i64(a: T) -> i32 {
    if is_finite(a) && abs(a) >= 0x1p31f {
        report(OVERFLOW, 0, 0);
    }
    return i32(a);
}

// An integer that sorts as the float does, with both zeros equal and NaN largest.
fn sort_key(a: T) -> i32 {
    let size = i32(min(magnitude_bits(a), 0x7f800001u));
    return select(size, -size, less(a, 0.0));
}

fn exponential(a: T) -> T {
    let usual = select(select(exp(a), 0.0, a < -104.0), infinity(), a > 88.7228);
    return select(usual, a, is_nan(a));
}

fn exp_minus_one(a: T) -> T {
    let series = a * (1.0 + a / 2.0 * (1.0 + a / 3.0 * (1.0 + a / 4.0 * (1.0 + a / 5.0 * (1.0 + a / 6.0)))));
    return select(exponential(a) - 1.0, series, less(abs(a), 0.2));
}

fn log_near_one(excess: T) -> T {
    let s = excess / (2.0 + excess);
    let t = s * s;
    return 2.0 * s * (1.0 + t * (1.0 / 3.0 + t * (1.0 / 5.0 + t * (1.0 / 7.0 + t / 9.0))));
}

fn logarithm(a: T) -> T {
    if less(0.0, a) && is_finite(a) {
        return select(log(a), log_near_one(a - 1.0), abs(a - 1.0) < 0.3);
    }
    return select(select(a, nan(), less(a, 0.0)), -infinity(), equal(a, 0.0));
}

fn root(a: T) -> T {
    return select(select(a, nan(), less(a, 0.0)), sqrt(a), less(0.0, a) && is_finite(a));
}

fn sigmoid(a: T) -> T { return 1.0 / (1.0 + exponential(-a)); }

// The cosine and the sine of `quarters * pi / 2 + angle`, where `angle` is within pi / 4 of zero.
fn cos_sin_reduced(quarters: i32, angle: T) -> vec2f {
    let t = angle * angle;
    let cosine = 1.0 - t / 2.0 * (1.0 - t / 12.0 * (1.0 - t / 30.0 * (1.0 - t / 56.0)));
    let sine = angle * (1.0 - t / 6.0 * (1.0 - t / 20.0 * (1.0 - t / 42.0 * (1.0 - t / 72.0))));
    let point = select(vec2(cosine, sine), vec2(-sine, cosine), (quarters & 1) == 1);
    return select(point, -point, (quarters & 2) == 2);
}

// Cody-Waite range reduction: pi / 2 is in three parts, and the products with the first two are
// exact up to 50,000.
// `min` keeps a compiler from adding the parts up first.
fn cos_sin(a: T) -> vec2f {
    let quarters = round(a * 0.63661977);
    let coarse = min(a - quarters * 1.5703125, 1e30);
    let angle = min(coarse - quarters * 4.8351287841796875e-4, 1e30) - quarters * 3.139164786504813e-7;
    return select(vec2(nan()), cos_sin_reduced(i32(quarters), clamp(angle, -1.0, 1.0)), is_finite(a));
}

// The complementary error function of `a >= 0`, by formula 7.1.26 of Abramowitz and Stegun.
fn erfc(a: T) -> T {
    let t = 1.0 / (1.0 + 0.3275911 * a);
    let series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    return series * exponential(-a * a);
}

fn normal_cdf(a: T) -> T {
    let tail = 0.5 * erfc(abs(a) * 0.70710678);
    return select(1.0 - tail, tail, a < 0.0);
}

// GELU's tanh approximation is `a sigmoid(u)`. This gives `u` and its derivative.
fn gelu_argument(a: T) -> vec2f {
    let cubic = 0.044715 * a * a;
    return 1.59576912 * vec2(a * (1.0 + cubic), 1.0 + 3.0 * cubic);
}

// The derivative of `a sigmoid(u)`, given `u` and its derivative.
fn gate_slope(a: T, argument: vec2f) -> T {
    let gate = sigmoid(argument.x);
    return gate * (1.0 + a * (1.0 - gate) * argument.y);
}

// Exact, by long division.
fn fmod(a: T, b: T) -> T {
    if !is_finite(a) || is_nan(b) || b == 0.0 {
        return nan();
    }
    var rest = abs(a);
    if rest >= abs(b) {
        let divisor = frexp(abs(b));
        for (var power = frexp(rest).exp; power >= divisor.exp; power--) {
            let part = ldexp(2.0 * divisor.fract, power - 1);
            rest = select(rest, rest - part, rest >= part);
        }
    }
    return copy_sign(rest, a);
}

fn Neg(v: Operands) -> T { return -v.a; }
fn Abs(v: Operands) -> T { return abs(v.a); }
fn Sqrt(v: Operands) -> T { return root(v.a); }
fn Rsqrt(v: Operands) -> T { return 1.0 / root(v.a); }
fn Exp(v: Operands) -> T { return exponential(v.a); }
fn Log(v: Operands) -> T { return logarithm(v.a); }
fn Log1p(v: Operands) -> T { return select(logarithm(1.0 + v.a), log_near_one(v.a), less(abs(v.a), 0.3)); }
fn Sin(v: Operands) -> T { return cos_sin(v.a).y; }
fn Cos(v: Operands) -> T { return cos_sin(v.a).x; }
fn Tan(v: Operands) -> T { return Sin(v) / Cos(v); }
fn Sigmoid(v: Operands) -> T { return sigmoid(v.a); }
fn Floor(v: Operands) -> T { return floor(v.a); }
fn Ceil(v: Operands) -> T { return ceil(v.a); }
fn Round(v: Operands) -> T { return round(v.a); }
fn Elu(v: Operands) -> T { return select(v.a, v.factor * exp_minus_one(v.a), at_most(v.a, 0.0)); }
fn Gelu(v: Operands) -> T { return v.a * normal_cdf(v.a); }
fn GeluTanh(v: Operands) -> T { return v.a * sigmoid(gelu_argument(v.a).x); }
fn Silu(v: Operands) -> T { return v.a * sigmoid(v.a); }
fn Hardswish(v: Operands) -> T { return v.a * clamp(v.a + 3.0, 0.0, 6.0) / 6.0; }
fn Hardsigmoid(v: Operands) -> T { return clamp(v.a + 3.0, 0.0, 6.0) / 6.0; }
fn Mish(v: Operands) -> T {
    let e = exponential(min(v.a, 20.0));
    let n = e * (e + 2.0);
    return v.a * (n / (n + 2.0));
}
fn LeakyRelu(v: Operands) -> T { return select(v.factor * v.a, v.a, less(0.0, v.a)); }
fn Sub(v: Operands) -> T { return v.a - v.b; }
fn MulScaled(v: Operands) -> T { return v.a * v.b * v.factor; }
fn MulAdd(v: Operands) -> T { return v.a * v.b + v.c; }
fn MulAddMulAdd(v: Operands) -> T { return v.a * v.b + (v.c * v.d + v.e); }
fn Div(v: Operands) -> T { return v.a / v.b; }
fn ReluGrad(v: Operands) -> T { return select(v.a, 0.0, at_most(v.b, 0.0)); }
fn Relu6Grad(v: Operands) -> T { return select(ReluGrad(v), 0.0, at_most(6.0, v.b)); }
fn LeakyReluGrad(v: Operands) -> T { return select(v.factor * v.a, v.a, less(0.0, v.b)); }
fn TanhGrad(v: Operands) -> T { return v.a * (1.0 - v.b * v.b); }
fn SigmoidGrad(v: Operands) -> T { return v.a * (1.0 - v.b) * v.b; }
fn GeluTanhGrad(v: Operands) -> T { return v.a * gate_slope(v.b, gelu_argument(v.b)); }
fn SiluGrad(v: Operands) -> T { return v.a * gate_slope(v.b, vec2(v.b, 1.0)); }

fn GeluGrad(v: Operands) -> T {
    return v.a * (normal_cdf(v.b) + v.b * 0.39894228 * exponential(-0.5 * v.b * v.b));
}

fn HardswishGrad(v: Operands) -> T {
    return select(select(v.a, v.a * (v.b / 3.0 + 0.5), less(v.b, 3.0)), 0.0, at_most(v.b, -3.0));
}

fn Tanh(v: Operands) -> T {
    let e = exp_minus_one(-2.0 * abs(v.a));
    return copy_sign(e / (e + 2.0), v.a);
}

fn Erf(v: Operands) -> T {
    let t = v.a * v.a;
    let series = 1.12837917 * v.a * (1.0 - t * (1.0 / 3.0 - t * (0.1 - t * (1.0 / 42.0 - t * (1.0 / 216.0 - t / 1320.0)))));
    return select(copy_sign(1.0 - erfc(abs(v.a)), v.a), series, less(t, 0.25));
}

// A device's division may be a little off, so a whole quotient is found from the remainder.
fn whole_quotient(v: Operands, remainder: T) -> T {
    return select(v.a / v.b, round((v.a - remainder) / v.b), is_finite(remainder));
}

fn TruncDiv(v: Operands) -> T { return whole_quotient(v, Fmod(v)); }

fn FloorDiv(v: Operands) -> T {
    let remainder = Fmod(v);
    if is_nan(remainder) {
        return select(nan(), v.a / v.b, equal(v.b, 0.0));
    }
    return whole_quotient(v, remainder) - T(floored(remainder, v.b) != remainder);
}

fn Pow(v: Operands) -> T {
    if equal(v.b, 0.0) || equal(v.a, 1.0) || (equal(v.a, -1.0) && equal(abs(v.b), infinity())) {
        return 1.0;
    }
    let is_whole = floor(v.b) == v.b;
    var size = exponential(v.b * logarithm(abs(v.a)));
    if is_whole && less(abs(v.b), 64.0) {
        size = 1.0;
        for (var bit = 32; bit > 0; bit /= 2) {
            size *= size * select(1.0, abs(v.a), (i32(abs(v.b)) & bit) != 0);
        }
        size = select(size, 1.0 / size, v.b < 0.0);
    }
    if less(v.a, 0.0) && is_finite(v.a) && !is_whole {
        return nan();
    }
    return select(size, copy_sign(size, v.a), equal(fract(v.b * 0.5), 0.5));
}
