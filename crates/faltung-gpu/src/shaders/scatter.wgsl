// Adds or writes the source at indices that were sorted, with their positions. The first thread of
// each run of equal indices does all of it in order, so a sum is the same every time.

struct Params {
    // In the source, the sorted indices, and the result without its indexed dimension; and along
    // that dimension, of which this call takes `len`.
    walks: array<Walk, 1>,
    len: i32,
    first: i32,
    size: i32,
    source_stride: i32,
    result_stride: i32,
}

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    let step = thread_number(thread);
    if step >= p.walks[0].count {
        return;
    }
    let at = places(0, step).low;
    let index = keys(at.y);
    if (at.w > 0 && keys(at.y - 1) == index) || !is_index(index, p.size) {
        return;
    }
    let line = at.x - (p.first + at.w) * p.source_stride;
    let place = at.z + index * p.result_stride;
    var value = result(place);
    for (var next = 0; at.w + next < p.len && keys(at.y + next) == index; next++) {
        let term = source(line + positions(at.y + next) * p.source_stride);
        value = plus(select(T(0), value, SUM), term);
    }
    set_result(place, value);
}
