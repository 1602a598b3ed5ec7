// Arithmetic on integers. Where they stand for `i64`, `CHECKED` makes an overflow a fault.

alias T = i32;

fn is_nan(a: T) -> bool { return false; }
fn to_i64(a: T) -> i32 { return a; }
fn sort_key(a: T) -> i32 { return a; }

fn check(overflows: bool) {
    if CHECKED && overflows {
        report(OVERFLOW, 0, 0);
    }
}

fn plus(a: T, b: T) -> T {
    let sum = a + b;
    check(((a ^ sum) & (b ^ sum)) < 0);
    return sum;
}

fn minus(a: T, b: T) -> T {
    let difference = a - b;
    check(((a ^ b) & (a ^ difference)) < 0);
    return difference;
}

fn times(a: T, b: T) -> T {
    let product = a * b;
    check(a != 0 && (product / a != b || (a == -1 && b == LOWEST)));
    return product;
}

fn quotient(a: T, b: T) -> T {
    if b == 0 {
        report(ZERO_DIVISOR, 0, 0);
    }
    check(a == LOWEST && b == -1);
    return a / b;
}

// Vulkan leaves `%` undefined for negative operands.
fn fmod(a: T, b: T) -> T { return a - quotient(a, select(b, 1, b == -1)) * select(b, 1, b == -1); }

fn Neg(v: Operands) -> T { return minus(0, v.a); }
fn Abs(v: Operands) -> T { return times(v.a, select(1, -1, v.a < 0)); }
fn Sub(v: Operands) -> T { return minus(v.a, v.b); }
fn TruncDiv(v: Operands) -> T { return quotient(v.a, v.b); }
fn FloorDiv(v: Operands) -> T { return quotient(v.a, v.b) - T(Remainder(v) != Fmod(v)); }

// A negative exponent rounds toward zero.
fn Pow(v: Operands) -> T {
    if v.b < 0 {
        return select(0, select(1, v.a, (v.b & 1) == 1), abs(v.a) == 1);
    }
    var power = 1;
    for (var bit = firstLeadingBit(v.b); bit >= 0; bit--) {
        power = times(times(power, power), select(1, v.a, ((v.b >> u32(bit)) & 1) == 1));
    }
    return power;
}
