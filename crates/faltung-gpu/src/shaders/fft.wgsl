// One stage of Stockham's transform along the middle dimension of `[outer, len, inner]`. It joins
// `radix` transforms of `done` points, and each thread sums one output. Between stages, real and
// imaginary parts are interleaved, as they are in the spectrum.

struct Params { count: i32, len: i32, inner: i32, inputs: i32, outputs: i32, done: i32, radix: i32 }

// The formats of a stage's input, `FROM`, and of its output, `TO`.
const REAL = 0;
const COMPLEX = 1;
// The bins up to `len / 2`, whose complex conjugates are the others.
const HALF = 2;

fn point(base: i32, index: i32) -> vec2f {
    if FROM == REAL {
        return vec2(input(base + index * p.inner), 0.0);
    }
    let is_mirrored = FROM == HALF && 2 * index > p.len;
    let at = base + 2 * select(index, p.len - index, is_mirrored) * p.inner;
    let is_real = FROM == HALF && (index == 0 || 2 * index == p.len);
    let imaginary = select(input(at + p.inner), 0.0, is_real);
    return vec2(input(at), select(imaginary, -imaginary, is_mirrored));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    let step = thread_number(thread);
    if step >= p.count {
        return;
    }
    let points = select(p.outputs / 2, p.outputs, TO == REAL);
    let index = step / p.inner % points;
    let outer = step / p.inner / points;
    let base = outer * p.inputs * p.inner + step % p.inner;
    let joined = p.done * p.radix;
    let first = index / joined * p.done + index % p.done;
    var sum = vec2(0.0);
    var phase = 0;
    for (var term = 0; term < p.radix; term++) {
        let quarters = (8 * phase + joined) / (2 * joined);
        var turn = cos_sin_reduced(quarters, 1.57079633 * f32(4 * phase - quarters * joined) / f32(joined));
        turn.y *= select(-1.0, 1.0, INVERSE);
        let x = point(base, first + term * (p.len / p.radix));
        sum += x.x * turn + x.y * vec2(-turn.y, turn.x);
        phase = (phase + index) % joined;
    }
    if TO == REAL {
        set_result(step, sum.x);
    } else {
        let at = (outer * p.outputs + 2 * index) * p.inner + step % p.inner;
        set_result(at, sum.x);
        set_result(at + p.inner, sum.y);
    }
}
