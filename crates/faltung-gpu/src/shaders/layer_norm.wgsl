// `a` is the input, `b` the weight and `c` the bias.

fn on_row(row: i32, lane: i32, start: i32, end: i32) {
    var sum = 0.0;
    for (var at = start; at < end; at += ROW_THREADS) {
        sum += a(at);
    }
    let mean = reduce_workgroup(lane, vec2(sum), true).x / f32(p.len);
    var squares = 0.0;
    for (var at = start; at < end; at += ROW_THREADS) {
        squares += (a(at) - mean) * (a(at) - mean);
    }
    let scale = 1.0 / root(reduce_workgroup(lane, vec2(squares), true).x / f32(p.len) + p.eps);
    for (var at = start; at < end; at += ROW_THREADS) {
        let column = at - row * p.len;
        set_result(at, (a(at) - mean) * scale * b(column) + c(column));
    }
    if lane == 0 {
        set_statistics(2 * row, mean);
        set_statistics(2 * row + 1, scale);
    }
}
