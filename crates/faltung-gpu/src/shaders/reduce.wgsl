// One level of a tree reduction. Each result's terms are divided among `splits` threads, and each
// thread writes a partial result. A term is `a`. With a centre it is `(a - centre)²`, and with `b`
// too it is `a (b - centre)`. `ORDER` is 0 for a sum, 1 for a maximum and -1 for a minimum.

struct Params {
    // One walk over the results and one over the terms, each with offsets in `a`,
    // `b`, the centre and the result.
    walks: array<Walk, 2>,
    splits: i32,
    // Whether neighbouring threads take splits of one result, and write them side by side.
    splits_inside: i32,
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
    if step >= results * p.splits {
        return;
    }
    let is_inside = p.splits_inside != 0;
    let split = select(step / results, step % p.splits, is_inside);
    let base = offsets(0, select(step % results, step / p.splits, is_inside)).low;
    var value = T(0);
    var winner = -1;
    for (var number = split; number < p.walks[1].count; number += p.splits) {
        let at = base + offsets(1, number).low - p.walks[1].origin.low;
        let x = term(at);
        let position = select(number, positions(at.x), has_positions);
        if ORDER == 0 {
            value = plus(value, x);
        } else if winner < 0 || beats(x, value) || (position < winner && !beats(value, x)) {
            value = x;
            winner = position;
        }
    }
    let place = select(base.w + split * results, base.w * p.splits + split, is_inside);
    set_result(place, select(value / T(p.divisor), value, p.divisor == 1.0 && !float_is_nan(p.divisor)));
    set_winners(place, winner);
}
