// One level of a reduction. The terms of each result are dealt out to `parts` threads, each of which
// writes its own result. A term is `a`, or with a centre `(a - centre)²`, or with `b` too,
// `a (b - centre)`. `ORDER` is 0 for a sum, 1 for the largest and -1 for the smallest.

struct Params {
    // Over the results and over the terms, in `a`, `b`, the centre and the result.
    walks: array<Walk, 2>,
    parts: i32,
    // Whether neighbouring threads take parts of one result, and write them side by side.
    parts_inside: i32,
    divisor: f32,
}

fn term(at: vec4i) -> T {
    if has_b {
        return a(at.x) * (b(at.y) - centre(at.z));
    }
    let x = a(at.x) - centre(at.z);
    return select(a(at.x), x * x, has_centre);
}

fn beats(x: T, y: T) -> bool {
    return !is_nan(y) && (is_nan(x) || select(less(x, y), less(y, x), ORDER == 1));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    let step = thread_number(thread);
    let results = p.walks[0].count;
    if step >= results * p.parts {
        return;
    }
    let is_inside = p.parts_inside != 0;
    let part = select(step / results, step % p.parts, is_inside);
    let base = places(0, select(step % results, step / p.parts, is_inside)).low;
    var value = T(0);
    var winner = -1;
    for (var number = part; number < p.walks[1].count; number += p.parts) {
        let at = base + places(1, number).low - p.walks[1].origin.low;
        let x = term(at);
        let position = select(number, positions(at.x), has_positions);
        if ORDER == 0 {
            value = plus(value, x);
        } else if winner < 0 || beats(x, value) || (position < winner && !beats(value, x)) {
            value = x;
            winner = position;
        }
    }
    let place = select(base.w + part * results, base.w * p.parts + part, is_inside);
    set_result(place, select(value / T(p.divisor), value, p.divisor == 1.0 && !float_is_nan(p.divisor)));
    set_winners(place, winner);
}
