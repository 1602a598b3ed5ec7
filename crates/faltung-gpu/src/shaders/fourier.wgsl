// One stage of Stockham's transform on the lines of `[outer, len, inner]`. It joins `radix`
// transforms of `done` points, and each thread sums one output. Between stages a line has its real
// and imaginary parts in turn, as a spectrum has.

struct Params { count: i32, len: i32, inner: i32, inputs: i32, outputs: i32, done: i32, radix: i32 }

// What a side of the stage holds.
const REAL = 0;
const COMPLEX = 1;
// The bins up to `len / 2`, whose mirror images are the others.
const HALF = 2;

fn point(line: i32, index: i32) -> vec2f {
    if FROM == REAL {
        return vec2(input(line + index * p.inner), 0.0);
    }
    let is_mirrored = FROM == HALF && 2 * index > p.len;
    let at = line + 2 * select(index, p.len - index, is_mirrored) * p.inner;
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
    let line = outer * p.inputs * p.inner + step % p.inner;
    let joined = p.done * p.radix;
    let first = index / joined * p.done + index % p.done;
    var sum = vec2(0.0);
    var phase = 0;
    for (var term = 0; term < p.radix; term++) {
        let quarters = (8 * phase + joined) / (2 * joined);
        var turn = turned(quarters, 1.57079633 * f32(4 * phase - quarters * joined) / f32(joined));
        turn.y *= select(-1.0, 1.0, INVERSE);
        let x = point(line, first + term * (p.len / p.radix));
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
