// The input's gradient. `a` is the output's, `b` the input, `c` the weight and `d` the statistics.

// The weighted gradient, and the normalised input.
fn terms(row: i32, at: i32) -> vec2f {
    return vec2(a(at) * c(at - row * p.len), (b(at) - d(2 * row)) * d(2 * row + 1));
}

fn on_row(row: i32, lane: i32, start: i32, end: i32) {
    var sums = vec2(0.0);
    for (var at = start; at < end; at += ROW_THREADS) {
        let own = terms(row, at);
        sums += own.x * vec2(1.0, own.y);
    }
    let means = reduce_workgroup(lane, sums, true) / f32(p.len);
    for (var at = start; at < end; at += ROW_THREADS) {
        let own = terms(row, at);
        set_result(at, (own.x - means.x - own.y * means.y) * d(2 * row + 1));
    }
}
