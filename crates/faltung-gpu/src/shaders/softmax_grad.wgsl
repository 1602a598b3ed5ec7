// `a` is the gradient of the output `b`.

fn on_row(row: i32, lane: i32, start: i32, end: i32) {
    var total = 0.0;
    for (var at = start; at < end; at += ROW_THREADS) {
        total += select(a(at) * b(at), a(at), LOG);
    }
    total = reduce_workgroup(lane, vec2(total), true).x;
    for (var at = start; at < end; at += ROW_THREADS) {
        set_result(at, select(b(at) * (a(at) - total), a(at) - exponential(b(at)) * total, LOG));
    }
}
