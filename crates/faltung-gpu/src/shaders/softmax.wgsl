fn on_row(row: i32, lane: i32, start: i32, end: i32) {
    var largest = -infinity();
    for (var at = start; at < end; at += ROW_THREADS) {
        largest = max(largest, a(at));
    }
    largest = reduce_workgroup(lane, vec2(largest), false).x;
    var total = 0.0;
    for (var at = start; at < end; at += ROW_THREADS) {
        total += exponential(a(at) - largest);
    }
    total = reduce_workgroup(lane, vec2(total), true).x;
    for (var at = start; at < end; at += ROW_THREADS) {
        let shifted = a(at) - largest;
        set_result(at, select(exponential(shifted) / total, shifted - logarithm(total), LOG));
    }
}
