// What every kernel includes. Each declares its own `Params`. The host generates a function that
// reads each operand, and one that writes each result.
//
// A thread may run at most 65,535 loop iterations in all. Mesa's software device silently ends its
// loops there, and real devices are reset if a kernel runs for long.

struct Dispatch {
    // Operands of one element whose value the host knows.
    scalars: array<vec4i, 2>,
    // A large kernel is cut into several dispatches, each with a range of its workgroups.
    first_workgroup: i32,
}

@group(0) @binding(0) var<uniform> p: Params;
@group(0) @binding(1) var<uniform> dispatch: Dispatch;
// The first fault since the last read: its kind, and two numbers for its message.
@group(0) @binding(2) var<storage, read_write> fault: array<atomic<i32>, 3>;

const THREADS = 256;
const LOWEST = -2147483647i - 1i;

const BAD_INDEX = 1;
const ZERO_DIVISOR = 2;
const OVERFLOW = 3;

fn group_number(group: vec3u) -> i32 {
    return dispatch.first_workgroup + i32(group.x);
}

fn thread_number(thread: vec3u) -> i32 {
    return dispatch.first_workgroup * THREADS + i32(thread.x);
}

fn report(kind: i32, first: i32, second: i32) {
    if atomicOr(&fault[0], 1 << 8u) == 0 {
        atomicOr(&fault[0], kind);
        atomicStore(&fault[1], first);
        atomicStore(&fault[2], second);
    }
}

fn is_index(index: i32, size: i32) -> bool {
    let is_inside = index >= 0 && index < size;
    if !is_inside {
        report(BAD_INDEX, index, size);
    }
    return is_inside;
}

// A compiler may assume that floats are finite, so these look at the bits.
fn magnitude_bits(x: f32) -> u32 {
    return bitcast<u32>(x) & 0x7fffffffu;
}

fn float_is_nan(x: f32) -> bool {
    return magnitude_bits(x) > 0x7f800000u;
}

fn is_finite(x: f32) -> bool {
    return magnitude_bits(x) < 0x7f800000u;
}

// WGSL rejects infinity and NaN as constants, so they are made at run time.
fn from_bits(bits: u32) -> f32 {
    return bitcast<f32>(bits);
}

fn infinity() -> f32 {
    return from_bits(0x7f800000u);
}

fn nan() -> f32 {
    return from_bits(0x7fc00000u);
}

fn copy_sign(magnitude: f32, signed: f32) -> f32 {
    return from_bits(magnitude_bits(magnitude) | (bitcast<u32>(signed) & 0x80000000u));
}

// Clears the lowest bits, rounding to nearest with ties to even.
fn round_off(x: f32, count: u32) -> f32 {
    let bits = bitcast<u32>(x);
    let rounded = (bits + (1u << (count - 1u)) - 1u + ((bits >> count) & 1u)) >> count << count;
    return from_bits(select(rounded, 0x7fc00000u, float_is_nan(x)));
}

fn round_to_bf16(x: f32) -> f32 {
    return round_off(x, 16u);
}

// A device's own conversion may round toward zero.
fn round_to_f16(x: f32) -> f32 {
    if magnitude_bits(x) < 0x38800000u {
        return round(x * 0x1p24f) * 0x1p-24f;
    }
    let overflows = is_finite(x) && abs(x) >= 65520.0;
    return select(round_off(x, 13u), copy_sign(infinity(), x), overflows);
}

// The formulas have the names that `Map` gives them. These hold for floats and integers alike.
struct Operands { a: T, b: T, c: T, d: T, e: T, factor: T }

fn less(a: T, b: T) -> bool { return a < b && !is_nan(a) && !is_nan(b); }
fn equal(a: T, b: T) -> bool { return a == b && !is_nan(a) && !is_nan(b); }
fn at_most(a: T, b: T) -> bool { return less(a, b) || equal(a, b); }
fn maximum(a: T, b: T) -> T { return select(b, a, is_nan(a) || less(b, a)); }
fn minimum(a: T, b: T) -> T { return select(b, a, is_nan(a) || less(a, b)); }

// The remainder of a division that rounds down, from that of one that rounds toward zero.
fn floored(remainder: T, divisor: T) -> T {
    let differs = remainder != T(0) && (remainder < T(0)) != (divisor < T(0));
    return select(remainder, remainder + divisor, differs);
}

fn Copy(v: Operands) -> T { return v.a; }
fn Sign(v: Operands) -> T { return T(less(T(0), v.a)) - T(less(v.a, T(0))); }
fn Relu(v: Operands) -> T { return maximum(v.a, T(0)); }
fn Relu6(v: Operands) -> T { return minimum(maximum(v.a, T(0)), T(6)); }
fn Add(v: Operands) -> T { return plus(v.a, v.b); }
fn AddScaled(v: Operands) -> T { return plus(v.a, times(v.factor, v.b)); }
fn Mul(v: Operands) -> T { return times(v.a, v.b); }
fn Fmod(v: Operands) -> T { return fmod(v.a, v.b); }
fn Remainder(v: Operands) -> T { return floored(fmod(v.a, v.b), v.b); }
fn Maximum(v: Operands) -> T { return maximum(v.a, v.b); }
fn Minimum(v: Operands) -> T { return minimum(v.a, v.b); }
fn Clamp(v: Operands) -> T { return minimum(maximum(v.a, v.b), v.c); }
fn Eq(v: Operands) -> T { return T(equal(v.a, v.b)); }
fn Ne(v: Operands) -> T { return T(!equal(v.a, v.b)); }
fn Lt(v: Operands) -> T { return T(less(v.a, v.b)); }
fn Le(v: Operands) -> T { return T(at_most(v.a, v.b)); }
fn Where(v: Operands) -> T { return select(v.b, v.c, equal(v.a, T(0))); }
